"""A host's values and arrays in MolRec's few types, each with a packing that brings it back."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr

from molrec_bridge.codec.keys import CODEC_KEYS
from molrec_bridge.errors import FormatError, InputError
from molrec_bridge.model import Array
from molrec_bridge.model.checks import is_text
from molrec_bridge.model.quantities import (
    COLUMN_DTYPES,
    COLUMN_QUANTITIES,
    CUSTOMARY_NAMES,
    GUESSED_KEY,
    HOST_PREFIXES,
    KEY_QUANTITIES,
    STEP_SCALARS,
)
from molrec_bridge.model.tagged import PLAIN, TaggedJson, plain_dtype

#: What was done to store a value. "" needs no undoing; the rest are listed in docs/format.md.
Packing = str

_INT64 = range(-(2**63) + 1, 2**63)
_VECTOR_SHAPES = {"f": ((3,), (6,), (9,), (3, 3)), "i": ((3,),), "b": ((3,),)}
_WIDE = {"f": np.float64, "i": np.int64, "b": np.bool_}
_TAKEN_KEYS = CODEC_KEYS | {"step", "time", "dt", "time_offset", GUESSED_KEY}
_TAKEN_KEYS |= {"pe", *(KEY_QUANTITIES.keys() - STEP_SCALARS - CUSTOMARY_NAMES)}
_TAKEN_COLUMNS = (COLUMN_DTYPES.keys() | COLUMN_QUANTITIES.keys()) - CUSTOMARY_NAMES


def is_free_key(key: object, value: object) -> bool:
    """Whether a user's key can keep its name without passing for something conventional."""
    return (
        type(key) is str
        and key not in _TAKEN_KEYS
        and not key.startswith(HOST_PREFIXES)
        and (key not in STEP_SCALARS or isinstance(value, float | np.floating))
    )


def is_free_column(name: object, also_taken: Container[str] = ()) -> bool:
    return (
        type(name) is str
        and name not in _TAKEN_COLUMNS
        and name not in also_taken
        and not name.startswith(HOST_PREFIXES)
    )


def is_plain_value(value: Any) -> bool:
    """Whether a typed per-step array gives the value back as it is."""
    kind = type(value)
    if kind is int:
        return value in _INT64
    return kind is float or kind is bool or (kind is str and is_text(value))


def pack_value(value: Any, tagged: TaggedJson = PLAIN) -> tuple[Any, Packing]:
    """A typed per-step value where one will do, and tagged JSON otherwise."""
    kind = type(value)
    if kind is not np.ndarray and is_plain_value(value):
        return value, ""
    if kind is np.float64:
        return float(value), "<f8"
    if kind is np.ndarray:
        dtype = value.dtype
        if value.shape in _VECTOR_SHAPES.get(dtype.kind, ()) and dtype.itemsize <= 8:
            packed = value.astype(_WIDE[dtype.kind]).ravel()
            return packed, _array_packing(dtype, value.shape)
    elif isinstance(value, np.number | np.bool_ | np.str_) and value.dtype.kind in "fiubU":
        plain = value.item()  # a long double stays one, and is not plain
        if is_plain_value(plain):
            return plain, "<U" if value.dtype.kind == "U" else value.dtype.str
    return tagged.encode(value), "json"


@functools.cache
def _array_packing(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Packing:
    return f"{dtype.str}[{','.join(map(str, shape))}]"


def unpack_value(stored: Any, packing: Packing, tagged: TaggedJson = PLAIN) -> Any:
    if not packing:
        return stored
    if packing == "<f8":
        return np.float64(stored)
    if packing == "json":
        return tagged.decode(stored)
    if packing == "<U":
        return np.str_(stored)
    dtype, is_array, shape = packing.partition("[")
    values = np.array(stored, plain_dtype(dtype))
    return values.reshape((3, 3) if shape == "3,3]" else -1) if is_array else values[()]


def foreign_value(stored: Any) -> Any:
    """A per-step value that another host wrote, as a value of the caller's own."""
    if isinstance(stored, dict | list):
        try:
            return PLAIN.decode(stored)
        except FormatError:  # a type that only that host builds, or a `$` that means something else
            return stored
    return stored.copy() if isinstance(stored, np.ndarray) else stored


def pack_column(values: Array, tagged: TaggedJson = PLAIN) -> tuple[Array, Packing]:
    """A new column that MolRec can store."""
    dtype = values.dtype
    if type(values) is not np.ndarray:
        if not np.ma.isMaskedArray(values):
            raise InputError(f"an array of type {type(values).__name__}")
        rows = np.array([tagged.dumps(values[i : i + 1]) for i in range(len(values))], object)
        return rows, "masked"
    if dtype.kind in "biufc" and dtype.isnative and dtype.char not in "gG":
        return values.copy(), ""
    if dtype.kind in "OUT":
        items = values.ravel().tolist()
        if set(map(type, items)) <= {str} and is_text("".join(items)):
            return values.astype(object), {"O": "", "T": "T"}.get(dtype.kind, dtype.str)
        if dtype.kind == "O":
            return _as_json(items, tagged).reshape(values.shape), "json"
    if dtype.hasobject or not dtype.itemsize:
        raise InputError(f"an array of dtype {dtype}")
    raw = np.frombuffer(values.tobytes(), np.uint8).reshape(*values.shape, dtype.itemsize)
    return raw, "bytes:" + PLAIN.dumps(dtype_to_descr(dtype))


def _as_json(items: list[Any], tagged: TaggedJson) -> Array:
    # Such columns mostly repeat a few objects, like the types of bonds.
    distinct = {id(item): item for item in items}
    texts = {identity: tagged.dumps(item) for identity, item in distinct.items()}
    return np.array([texts[id(item)] for item in items], object)


def unpack_column(stored: Array, packing: Packing, tagged: TaggedJson = PLAIN) -> Array:
    """A new, writable array."""
    if not packing:
        return stored.copy()
    if packing == "json":
        simple: dict[str, Any] = {}

        def load(text: str) -> Any:
            if text in simple:
                return simple[text]
            value = tagged.loads(text)
            # Only what cannot be changed may be shared between rows.
            return simple.setdefault(text, value) if text[0] not in "[{" else value

        values = np.fromiter(map(load, stored.ravel().tolist()), object, stored.size)
        return values.reshape(stored.shape)
    if packing == "masked":
        rows: Array = np.ma.concatenate([tagged.loads(text) for text in stored] or [np.ma.empty(0)])
        return rows
    if packing.startswith("bytes:"):
        dtype = plain_dtype(PLAIN.loads(packing.removeprefix("bytes:")))
        return np.frombuffer(stored.tobytes(), dtype).reshape(stored.shape[:-1]).copy()
    dtype = np.dtype("T") if packing == "T" else plain_dtype(packing)
    if dtype.itemsize * math.prod(stored.shape) > max(1 << 30, 64 * stored.nbytes):
        raise ValueError(f"{packing} is too wide a type for its column")
    return stored.astype(dtype)


def without_nulls(values: Array) -> Array:
    """A new array in which nulls are NaN or blank. Other types keep their mask."""
    if not np.ma.isMaskedArray(values) or values.dtype.kind not in "fcO":
        return values.copy()
    return np.array(np.ma.filled(values, "" if values.dtype.kind == "O" else np.nan))


def vector_columns(names: tuple[str, ...], values: Array) -> dict[str, Array]:
    rows = values.T.copy()
    return {names[0]: rows[0], names[1]: rows[1], names[2]: rows[2]}


def vectors(
    columns: Mapping[str, Array], names: tuple[str, ...], out: Array | None = None
) -> Array:
    """Three columns, or `xyz` for the positions, as rows of `out` or of a new float64 array."""
    x, y, z = map(columns.get, names)
    if x is None:
        whole = columns["xyz"] if "xyz" in columns else np.zeros((0, 3))
        out = np.empty(whole.shape) if out is None else out
        out[...] = whole if type(whole) is np.ndarray else _floats(whole)
        return out
    out = np.empty((len(x), 3)) if out is None else out
    if type(x) is type(y) is type(z) is np.ndarray:
        axes = out.T
        axes[0], axes[1], axes[2] = x, y, z
    else:
        # A two-dimensional run has no third column.
        for axis, column in enumerate((x, y, z)):
            out[:, axis] = 0 if column is None else _floats(column)
    return out


def _floats(values: Array) -> Array:
    return without_nulls(values.astype(float))
