"""Looking at what the converter makes of a simulation program's file."""

from typing import NamedTuple

import numpy as np

import molrec_bridge as mrec


class Converted(NamedTuple):
    frames: list
    printed: str
    method: dict
    units: dict


def converted(command, path, *flags):
    """`path` may be a list of inputs."""
    paths = path if isinstance(path, list) else [path]
    printed = command("convert", *paths, "out.mrec", "--force", "--verify", *flags)
    with mrec.open("out.mrec") as record:
        frames = list(record.trajectory or [record.frame])
        return Converted(
            frames, printed, dict(record.method or {}), dict(record.meta.get("units", {}))
        )


def rows(frame, prefix=""):
    """Positions, or with a prefix such as `v` other vectors, with a row for each atom."""
    return np.column_stack([frame["atoms"][prefix + axis] for axis in "xyz"])


def close(found, expected, tolerance=1e-6):
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, 0, tolerance)
