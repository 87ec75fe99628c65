"""Finding the volumetric field in a frame.

Sample (i, j, k) is at origin + vectors @ (i/nx, j/ny, k/nz).
"""

from __future__ import annotations

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array, Frame

BLOCK, DENSITY, SPIN_DENSITY = "grid", "density", "spin_density"


def the_grid(
    frame: Frame | None, where: str, column: str | None = None
) -> tuple[Frame, str, Array, str | None]:
    """The frame, and the name, values and unit of the field asked for, or else the main one."""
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
    return frame, name, *fields[name]
