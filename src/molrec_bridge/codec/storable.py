"""The changes that make a value storable, and their inverses."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec.keys import RAW_BOUNDARY, RAW_CELL
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.block import side_by_side
from molrec_bridge.model.quantities import POSITION, SHIFTABLE
from molrec_bridge.storage.names import Folder

#: What stands for "no cell" where the layout cannot leave one out.
NO_CELL = Box(np.eye(3), None, (False, False, False))
#: What ASE has for "no cell".
ABSENT_BOX = Box(np.zeros((3, 3)), None, (False, False, False))
RESERVED_COLUMNS = ("offset", "step_index", "_validity")


class Restore(NamedTuple):
    """How stored values become the ones that were given."""

    dtype: str | None = None
    shift: int = 0
    masked: bool = False

    @classmethod
    def from_json(cls, notes: dict[str, Any]) -> Restore:
        restore = cls(notes.get("dtype"), int(notes.get("shift", 0)), notes.get("masked") is True)
        if restore.dtype not in (None, "float16", "float32") or not 0 <= restore.shift <= 2**63:
            raise ValueError(f"{notes!r:.80} is not a way to restore a column")
        return restore

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}

    def apply(self, values: Array) -> Array:
        if self.shift and values.dtype == np.uint64:
            return (values - np.uint64(self.shift)).view(np.int64)
        if self.dtype and values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return values.astype(self.dtype)
        return values


AS_STORED = Restore()


def storable_column(name: str, values: Array, narrowest: int = 8) -> tuple[Array, Restore]:
    """A conforming column with floats at least `narrowest` bytes wide, and no negative ids."""
    masked = type(values) is not np.ndarray
    if values.dtype.kind == "f" and values.dtype.itemsize < narrowest:
        return values.astype(f"f{narrowest}"), Restore(values.dtype.name, 0, masked)
    if name in SHIFTABLE and values.dtype.kind == "i":
        shift = -int(np.asarray(values).min(initial=0))
        return values.view(np.uint64) + np.uint64(shift), Restore(None, shift, masked)
    return values, Restore(None, 0, True) if masked else AS_STORED


def valid_rows(values: Array) -> Array:
    nulls = np.ma.getmaskarray(values)
    return np.array(~nulls.any(axis=tuple(range(1, nulls.ndim))))


def with_nulls(values: Array, valid: Array) -> Array:
    by_row = valid.reshape(valid.shape + (1,) * (values.ndim - valid.ndim))
    nulls = np.broadcast_to(~by_row, values.shape)
    return np.ma.MaskedArray(values, nulls.copy())


def quantize(values: Array, precision: float) -> Array:
    """Round to the largest power of two that is no coarser than `precision`."""
    quantum = 2.0 ** (math.frexp(precision)[1] - 1)
    # A quantum that float32 cannot hold, with its inverse, needs the arithmetic in float64.
    work = values if 2.0**-100 < quantum < 2.0**100 else values.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded: Array = work * (1 / quantum) if work is values else work / quantum
        np.rint(rounded, out=rounded)
        rounded *= quantum
        rounded = rounded.astype(values.dtype, copy=False)
    # From 2^52 quanta up every value is a multiple already, unless the arithmetic overflowed.
    finite = np.isfinite(rounded)
    return rounded if finite.all() else np.where(finite, rounded, values)


def storable_box(box: Box) -> tuple[Box, dict[str, Array]]:
    """A box with a volume, which molrs insists on, and the keys that restore the given one."""
    volume = box.volume
    if 0 < volume < math.inf and (volume != 1 or box != NO_CELL):
        return box, {}
    return box.completed(), {RAW_CELL: box.vectors.ravel(), RAW_BOUNDARY: box.boundary}


def restore_box(box: Box | None, meta: dict[str, Any]) -> Box | None:
    """Undo `storable_box`, unless another tool has changed the box since."""
    vectors, boundary = meta.pop(RAW_CELL, None), meta.pop(RAW_BOUNDARY, None)
    if box is None or np.shape(vectors) != (9,) or np.shape(boundary) != (3,):
        return box
    raw = Box(np.reshape(vectors, (3, 3)), box.origin, boundary)
    return raw if np.abs(raw.completed().vectors - box.vectors).max() < 1e-12 else box


def with_coordinates(frame: Frame, form: str | None) -> Frame:
    """The frame with its positions as `x y z` (split) or as one `xyz` column."""
    atoms = frame.blocks.get("atoms")
    if atoms is None or form is None or ("xyz" in atoms.columns) == (form == "xyz"):
        return frame
    columns, units = dict(atoms.columns), dict(atoms.units)
    if form == "xyz" and all(name in columns for name in POSITION):
        if len({units.get(name) for name in POSITION}) > 1:
            raise InputError("x, y and z have different units, so they cannot become one column")
        parts = [columns.pop(name) for name in POSITION]
        columns = {"xyz": side_by_side(parts)} | columns
        units |= {"xyz": units["x"]} if "x" in units else {}
    elif form == "split" and not any(name in columns for name in POSITION):
        if columns["xyz"].shape[1:] != (3,):
            return frame
        columns = dict(zip(POSITION, columns.pop("xyz").T.copy(), strict=True)) | columns
        units |= {name: units["xyz"] for name in POSITION if "xyz" in units}
    block = Block.of(columns, atoms.count, atoms)
    block.units = {name: unit for name, unit in units.items() if name in columns}
    return frame.with_blocks(frame.blocks | {"atoms": block})


def claim_block(folder: Folder, name: str) -> None:
    """Blocks keep their names on disk, since other writers may erase a note on the group."""
    if not folder.is_free(name):
        raise InputError(
            f"{name!r} cannot name a block here: it is reserved, is no legal folder name, "
            "or differs from another name only in case"
        )
    folder.take(name)
