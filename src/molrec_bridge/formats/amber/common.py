"""What Amber's coordinate files share: columns of fixed width, and boxes without angles."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from molrec_bridge.formats.source import Source
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array, Box
from molrec_bridge.model import box as cells

_OCTAHEDRAL = 109.4712206
_AMBER_TOPOLOGIES = ("TOP", "PRMTOP", "PARM7")


def fixed_width(rows: list[str], width: int) -> Array:
    """The numbers in these lines. They may touch each other, so spaces cannot tell them apart."""
    rows = [row.rstrip() for row in rows]
    for row in rows:
        if len(row) % width:
            raise ValueError(f"{row[:80]!r} is not in columns of {width} characters")
    text = "".join(rows)
    if "*" in text:
        raise ValueError("a number was too large for its column, and Amber wrote stars for it")
    return np.frombuffer(text.encode("ascii"), f"S{width}").astype(np.float64)


def checked_box(dimensions: Sequence[float]) -> Box | None:
    """The cell of three lengths and three angles. Zero lengths mean that there is none."""
    if not any(dimensions[:3]):
        return None
    if (box := cells.box_of_dimensions(dimensions)) is None:
        raise ValueError(f"the lengths and angles {list(dimensions)} describe no cell")
    return box


def box_angles(source: Source, topology: Source | None) -> list[float]:
    """The angles for a file that gives only the lengths of its box."""
    beta = None
    if topology is not None and topology.format_name in _AMBER_TOPOLOGIES:
        beta = _angle_in_topology(topology.path)
    elif topology is not None:
        for parts in topology.read(slice(0, 1)):
            box = parts.joined().box
            if dimensions := box and cells.standard_dimensions(box):
                return list(dimensions[3:])
    if beta == 90:
        return [90, 90, 90]
    if beta is not None and abs(beta - _OCTAHEDRAL) < 0.01:
        return [beta, beta, beta]
    # The topology has room for one angle. Amber's other usual shape is the rhombic dodecahedron.
    angles = [60.0, 90.0, 60.0] if beta == 60 else [90, beta or 90, 90]
    source.job.notices.assumed(
        f"{source.name} gives the lengths of its box and no angles, and its topology gives "
        f"{'none' if beta is None else 'one'}; they are taken to be "
        + ", ".join(f"{angle:g}°" for angle in angles)
    )
    return angles


def _angle_in_topology(path: str) -> float | None:
    with open_text(path) as lines:
        for line in lines:
            if re.match(r"%FLAG\s+BOX_DIMENSIONS", line):
                values = next((line for line in lines if not line.startswith("%")), "")
                return float(values.split()[0]) if values.strip() else None
    return None
