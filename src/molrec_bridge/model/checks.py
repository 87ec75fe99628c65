"""The conventions that a frame must meet before it is written."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model.block import Array, Block
from molrec_bridge.model.box import Box
from molrec_bridge.model.frame import Frame
from molrec_bridge.model.quantities import COLUMN_DTYPES, SHIFTABLE
from molrec_bridge.model.tagged import PLAIN

_INT64_RANGE = range(-(2**63), 2**63)


def is_text(value: str) -> bool:
    """Whether UTF-8 can hold the string, which a lone surrogate prevents."""
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


def short_label(state: Frame, atoms: int | None) -> str | None:
    """What is wrong, if a frame has forces for another number of atoms than it has.

    Those fit no column, and so can only be a key of the frame.
    """
    stored = state.meta.get("forces")
    forces = PLAIN.decode(stored) if isinstance(stored, dict) else stored
    if not isinstance(forces, np.ndarray) or forces.size % 3 or atoms in (None, forces.size // 3):
        return None
    # An entry of ASE's `info` may have that name too, and hold anything.
    _, has_list, results = str(state.meta.get("ase_fields")).partition('"results":')
    if has_list and '["forces",' not in results:
        return None
    return f"it has forces for {forces.size // 3} of its {atoms} atoms"


def conform_column(name: str, values: Array) -> Array:
    """`values` in the dtype that the name calls for, where that changes no value.

    Narrow floats stay narrow and negative ids stay negative: storing those is the codec's job.
    """
    if type(values) is not np.ndarray:
        nulls = np.ma.getmaskarray(values)
        rows = nulls.reshape(len(nulls), -1 if nulls.size else 0)
        if (rows.any(axis=1) != rows.all(axis=1)).any() and nulls.size:
            raise InputError(f"column {name!r} masks part of a row; only whole rows can be null")
        filled = np.array(np.ma.getdata(values))
        filled[nulls] = "" if filled.dtype.kind in "OUT" else 0
        return np.ma.MaskedArray(conform_column(name, filled), nulls)
    wanted = COLUMN_DTYPES.get(name)
    if wanted and values.shape[1:] != ((3,) if name == "xyz" else ()):
        per_row = "three values" if name == "xyz" else "one value"
        raise InputError(f"column {name!r} must have {per_row} in each row, not {values.shape}")
    kind = values.dtype.kind
    if wanted == "string" and (kind in "iu" or not values.size):
        return values.astype(str).astype(object)
    if kind in "OUT" and wanted in (None, "string"):
        return _strings(name, values)
    if wanted is None:
        if kind not in "biufc" or values.dtype.itemsize > (16 if kind == "c" else 8):
            raise InputError(f"column {name!r} has dtype {values.dtype}, which MolRec lacks")
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if wanted == "string" or kind not in "biuf":
        raise InputError(f"column {name!r} must be {wanted}, not {values.dtype}")
    if wanted == "float64" and kind == "f" and values.dtype.itemsize <= 8:
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if name in SHIFTABLE and values.size and values.min() < 0:
        wanted = "int64"
    return _exactly(name, values, wanted)


def _strings(name: str, values: Array) -> Array:
    values = values.astype(object, copy=False)
    items = values.ravel().tolist()
    try:
        if is_text("".join(items)):
            if set(map(type, items)) <= {str}:
                return values
            plain = [item.encode().decode() for item in items]  # from subclasses, such as np.str_
            return np.array(plain, object).reshape(values.shape)
    except TypeError:
        raise InputError(f"column {name!r} holds objects that are not strings") from None
    raise InputError(f"column {name!r} holds text that UTF-8 cannot encode")


def _exactly(name: str, values: Array, dtype: str) -> Array:
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
        changed = (cast.astype(values.dtype) != values) | ((cast < 0) != (values < 0))
    if changed.any():
        raise InputError(f"column {name!r} must be {dtype}, which cannot hold {values[changed][0]}")
    return cast


def check_references(frame: Frame, around: Frame | None = None) -> None:
    """Check row indices and alignment against the frame's own blocks, or else those `around` it."""
    blocks: Mapping[str, Block] = frame.blocks if around is None else around.blocks | frame.blocks
    for name, block in frame.blocks.items():
        partner = blocks.get(block.aligned_with or "")
        if partner is not None and partner.count != block.count:
            raise InputError(
                f"block {name!r} has {block.count} rows, but {block.aligned_with!r}, "
                f"with which it is aligned, has {partner.count}"
            )
        if name == "atoms" and not block.targets:
            continue
        for column, target in block.references().items():
            rows = _target(target, blocks, around)
            indices = np.ma.compressed(block[column])
            if rows is None or not indices.size:
                continue
            if indices.dtype.kind not in "iuf":
                raise InputError(f"{name}/{column} must hold row numbers, not {indices.dtype}")
            low, high = indices.min(), indices.max()
            if low < 0 or not high < rows.count:
                raise InputError(
                    f"{name}/{column} refers to row {low if low < 0 else high}, "
                    f"but {target} has {rows.count} rows"
                )


def _target(path: str, blocks: Mapping[str, Block], system: Frame | None) -> Block | None:
    if path.startswith("/system/") and system is not None:
        return system.blocks.get(path.removeprefix("/system/"))
    return blocks.get(path)


def different_element(a: Mapping[str, Array], b: Mapping[str, Array]) -> int | None:
    """The first row in which two sets of atoms name different elements. Blanks agree with any."""
    if "element" not in a or "element" not in b:
        return None
    ours, theirs = a["element"], b["element"]
    is_named = (ours != "") & (ours != "X") & (theirs != "") & (theirs != "X")
    rows = np.flatnonzero((ours != theirs) & is_named)
    return int(rows[0]) if len(rows) else None


def check_labels(frame: object) -> None:
    """Check the parts of a frame that are plain attributes, and so can hold anything."""
    if not isinstance(frame, Frame):
        raise InputError(f"expected a molrec_bridge.Frame, not {type(frame).__name__}")
    if frame.box is not None and not isinstance(frame.box, Box):
        raise InputError(f"a frame's box must be a molrec_bridge.Box, not {type(frame.box)}")
    step, time = frame.step, frame.time
    if step is not None and not (isinstance(step, int | np.integer) and int(step) in _INT64_RANGE):
        raise InputError(f"step must be a 64-bit integer, not {step!r}")
    if time is not None and not isinstance(time, int | float | np.integer | np.floating):
        raise InputError(f"time must be a number, not {time!r}")
    for key in frame.meta:
        if not isinstance(key, str):
            raise InputError(f"a meta key must be a string, not {key!r}")


def checked_copy(frame: Frame) -> Frame:
    """A copy that a writer can queue while its caller goes on changing the frame."""
    check_labels(frame)
    return frame.copy()


def conform(frame: Frame) -> Frame:
    """The frame with every column in its conventional dtype."""
    check_labels(frame)
    blocks = {}
    for name, block in frame.blocks.items():
        blocks[name] = Block.of({}, block.count, block)
        for column, values in block.rows().items():
            blocks[name][column] = conform_column(column, values)
    return frame.with_blocks(blocks)
