"""The names in a stored sequence, and single values under MolRec's sixteen tags."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from molrec_bridge.model.checks import is_text
from molrec_bridge.model.quantities import STEP_SCALARS
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.storage.arrays.codecs import STRING

#: The layouts of a sequence. The last is that of records from before version 1.
PACKED, RAGGED, LEGACY = "packed", "ragged", "legacy"
RESERVED_BLOCKS = ("step", "time", "meta", "box")
BOX_PARTS = ("origin", "boundary", "vectors")

#: The dtype tags of columns. `f32` appears only in the packed layout.
DTYPE_TAGS: dict[str, np.dtype[Any]] = {
    **{f"{k}{bits}": np.dtype(f"{k}{bits // 8}") for k in "iu" for bits in (8, 16, 32, 64)},
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "c64": np.dtype("c8"),
    "c128": np.dtype("c16"),
    "bool": np.dtype(bool),
    "string": STRING,
}
TAG_OF_DTYPE = {dtype: tag for tag, dtype in DTYPE_TAGS.items()}

#: The dtype and shape of each tag for single values.
KEY_TAGS: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {
    **{tag: (DTYPE_TAGS[tag], ()) for tag in ("bool", "i32", "i64", "u32", "u64", "f64", "string")},
    **{f"{tag}x3": (DTYPE_TAGS[tag], (3,)) for tag in ("i32", "i64", "u32", "u64", "f64")},
    "bool3": (DTYPE_TAGS["bool"], (3,)),
    "f64x6": (DTYPE_TAGS["f64"], (6,)),
    "f64x9": (DTYPE_TAGS["f64"], (9,)),
    "json": (STRING, ()),
}
_TAG_OF_FORM = {form: tag for tag, form in KEY_TAGS.items() if tag not in ("string", "json")}

# Keys that the codec keeps for itself. A user's key of the same name is stored under another.
FIELDS, SPILL, SOURCE_STEP = "mrec_fields", "mrec_spill", "mrec_step"
RAW_CELL, RAW_BOUNDARY = "mrec_cell", "mrec_boundary"
CODEC_KEYS = frozenset({FIELDS, SPILL, SOURCE_STEP, RAW_CELL, RAW_BOUNDARY})

_INT64 = range(-(2**63), 2**63)
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_SPELLED_OUT = {
    "f": re.compile("NaN|-?Infinity"),
    "i": re.compile(r"-?\d+"),
    "u": re.compile(r"\d+"),
}


def tag_of(key: str, value: Any) -> str | None:
    """The tag that holds `value` exactly, or None if there is none."""
    kind = type(value)
    if kind is float:
        return "f64"
    if isinstance(value, str):
        return "string" if is_text(value) else None
    if kind is bool:
        return "bool"
    if kind is int or isinstance(value, np.integer):
        if key in STEP_SCALARS and abs(int(value)) <= 2**53:
            return "f64"
        if kind is int:
            return "i64" if value in _INT64 else "u64" if 0 <= value < 2**64 else None
    if kind is np.ndarray:
        return _TAG_OF_FORM.get((value.dtype, value.shape)) if value.ndim else None
    if isinstance(value, np.generic):
        widened = {"f": "f64", "i": "i64", "u": "u32"}.get(value.dtype.kind)
        return _TAG_OF_FORM.get((value.dtype, ()), widened if value.itemsize < 8 else None)
    return "json" if _is_json(value, 0) else None


def _is_json(value: Any, depth: int) -> bool:
    kind = type(value)
    if depth > 185:
        return False
    if kind is list:
        return all(_is_json(item, depth + 1) for item in value)
    if kind is dict:
        return all(
            type(key) is str and is_text(key) and _is_json(item, depth + 1)
            for key, item in value.items()
        )
    return kind in (type(None), bool, int, float, str) and PLAIN.encode(value) is value


def absent_value(tag: str) -> Any:
    """What a per-step array holds on frames without the key: no value that real data would."""
    dtype = KEY_TAGS[tag][0]
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max)
    return {"f": math.nan, "b": False, "O": "null" if tag == "json" else ""}[dtype.kind]


def to_json(tag: str, value: Any) -> Any:
    """A tagged value in the specification's typed JSON form."""
    if tag in ("json", "string"):
        return str(value) if tag == "string" else value
    dtype, shape = KEY_TAGS[tag]
    items = np.broadcast_to(np.array(value, dtype), shape).ravel().tolist()
    if dtype.kind == "f":
        items = [_NON_FINITE.get(str(item), item) for item in items]
    elif dtype.kind != "b":
        items = [item if abs(item) <= 2**53 else str(item) for item in items]
    return items if shape else items[0]


def from_json(tag: str | None, value: Any) -> Any:
    if tag in (None, "json", "string"):
        return value
    dtype, shape = KEY_TAGS[tag or ""]
    parse: Any = {"f": float, "b": bool}.get(dtype.kind, int)
    values = np.array([parse(item) for item in (value if shape else [value])], dtype).reshape(shape)
    if shape:
        return values
    # Narrow and unsigned integers stay NumPy scalars, so that they keep their tag when rewritten.
    return values.item() if tag in ("f64", "i64", "bool") else values[()]


def fits_tag(tag: str, value: Any) -> bool:
    """Whether a JSON value is of the kind that its tag says."""
    if tag in ("json", "string"):
        return tag == "json" or isinstance(value, str)
    dtype, shape = KEY_TAGS[tag]
    return all(_is_of_kind(dtype.kind, item) for item in (value if shape else [value]))


def _is_of_kind(kind: str, item: Any) -> bool:
    if kind == "b" or isinstance(item, bool):
        return kind == "b" and isinstance(item, bool)
    if isinstance(item, str):
        return _SPELLED_OUT[kind].fullmatch(item) is not None
    return kind == "f" or item == int(item)


def tagged_value(tag: str | None, value: Any) -> Any:
    """The value in its tag's type, or as it stands where that type would change it."""
    typed = from_json(tag, value)
    return typed if tag is None or fits_tag(tag, value) else value
