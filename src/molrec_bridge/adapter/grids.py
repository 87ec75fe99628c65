"""Finding the volumetric field in a frame.

Sample (i, j, k) is at origin + vectors @ (i/nx, j/ny, k/nz).
"""

from __future__ import annotations

from typing import NamedTuple

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array, Box, Frame

BLOCK, DENSITY, SPIN_DENSITY = "grid", "density", "spin_density"


class GridField(NamedTuple):
    frame: Frame
    box: Box
    values: Array
    unit: str | None


def the_grid(frame: Frame | None, where: str, column: str | None = None) -> GridField:
    """The field asked for, or else the main one."""
    fields = {
        name: (values, block.units.get(name))
        for block in (frame or Frame()).values()
        for name, values in block.items()
        if block.shape is not None and values.ndim == len(block.shape) == 3
    }
    if frame is None or not fields or frame.box is None:
        raise InputError(f"{where} has no three-dimensional grid with a box")
    name = column or (DENSITY if DENSITY in fields else next(iter(fields)))
    if name not in fields:
        raise InputError(f"{where} has no field {name!r}; {suggestion(name, fields)}")
    return GridField(frame, frame.box, *fields[name])
