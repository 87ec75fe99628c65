"""Small records, and ways to spoil their files."""

import contextlib
import json
import warnings
from pathlib import Path

import numpy as np

import molrec_bridge as mrec

CELL = np.array([(9.0, 1.5, -2), (0, 8, 0.5), (0, 0, 7)])


def state(number, count=3):
    x = np.arange(count) + number / 8
    frame = mrec.Frame({"atoms": {"x": x, "y": x + 1, "z": x + 2}}, box=mrec.Box(CELL))
    frame.meta = {"pe": -1.25 - number, "dt": 0.002}
    frame.step, frame.time = 100 + 10 * number, number / 4
    return frame


def write_run(path="a.mrec", frames=None, **options):
    with mrec.open(path, "w", units="metal", **options) as record:
        record.trajectory.extend(map(state, range(6)) if frames is None else frames)
    return Path(path)


def replace_text(file, old, new):
    data = Path(file).read_bytes()
    assert old.encode() in data
    Path(file).write_bytes(data.replace(old.encode(), new.encode(), 1))


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


@contextlib.contextmanager
def editing(folder):
    file = Path(folder, "zarr.json")
    document = json.loads(file.read_bytes())
    yield document
    file.write_text(json.dumps(document))


def remove_checksums(path):
    """Make the metadata that of release 0.1.0, so that only its other notes can tell."""
    for file in Path(path).rglob("zarr.json"):
        with editing(file.parent) as document:
            attributes = document["attributes"]
            for holder in ("molrec_bridge", "_meta_types"):
                attributes.get(holder, {}).pop("mrec_checksum", None)
            if attributes.get("molrec_bridge") == {}:
                del attributes["molrec_bridge"]


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", mrec.errors.ChangeWarning)
        yield
