"""JSON for Python and NumPy values that plain JSON would change.

What JSON holds exactly is written as it is. Anything else becomes an object whose `$` names
one of the types listed here; nothing outside that list is ever built.
"""

from __future__ import annotations

import base64
import datetime as dt
import json
import math
import re
import struct
import zoneinfo
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from molrec_bridge.errors import FormatError, InputError
from molrec_bridge.limits import DEFAULT_LIMITS, Limits

# Three levels of JSON for each level of a value keeps what we write inside the reading limit.
_MAX_NESTING = 60
_EXACT_INTEGERS = range(-(2**53), 2**53 + 1)
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class Tag(NamedTuple):
    """How one type is taken apart into simpler values, and put together again."""

    kind: type
    parts: Callable[[Any], Any]
    build: Callable[[Any], Any]


def _array_parts(array: NDArray[Any]) -> list[Any]:
    if array.dtype.kind in "OT":
        return [array.dtype.kind, list(array.shape), array.ravel().tolist()]
    if array.dtype.hasobject:
        raise InputError("a structured array that holds objects")
    return [dtype_to_descr(array.dtype), list(array.shape), array.tobytes()]


def plain_dtype(description: Any) -> np.dtype[Any]:
    """The dtype described, unless raw bytes would give it pointers to follow."""
    dtype: np.dtype[Any] = descr_to_dtype(description)
    if dtype.hasobject or not dtype.itemsize:
        raise ValueError(f"dtype {description!r} is not plain data")
    return dtype


def _build_array(parts: list[Any]) -> NDArray[Any]:
    description, shape, data = parts
    if description in ("O", "T"):
        array = np.fromiter(data, object, len(data))
        return array.astype(description).reshape(shape)
    return np.frombuffer(data, plain_dtype(description)).reshape(shape).copy()


def _clock_parts(value: dt.datetime | dt.time) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


def _clock(kind: type[dt.datetime | dt.time]) -> Tag:
    return Tag(
        kind, _clock_parts, lambda p: kind.fromisoformat(p[0]).replace(tzinfo=p[1], fold=p[2])
    )


def _pairs(mapping: Mapping[Any, Any]) -> list[list[Any]]:
    return [[key, value] for key, value in mapping.items()]


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


TAGS = {
    "int": Tag(int, hex, lambda text: int(text, 16)),
    "float": Tag(
        float,
        lambda value: struct.pack(">d", value).hex(),
        lambda text: struct.unpack(">d", bytes.fromhex(text))[0],
    ),
    "str": Tag(
        str,
        lambda value: value.encode(errors="surrogatepass"),
        lambda data: data.decode(errors="surrogatepass"),
    ),
    "complex": Tag(complex, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    "bytes": Tag(bytes, _text, lambda text: base64.b64decode(text, validate=True)),
    "tuple": Tag(tuple, list, tuple),
    "set": Tag(set, list, set),
    "frozenset": Tag(frozenset, list, frozenset),
    "dict": Tag(dict, _pairs, dict),
    "OrderedDict": Tag(OrderedDict, _pairs, OrderedDict),
    "array": Tag(np.ndarray, _array_parts, _build_array),
    "masked": Tag(
        np.ma.MaskedArray,
        lambda array: [np.asarray(array), np.ma.getmaskarray(array)],
        lambda parts: np.ma.MaskedArray(parts[0], parts[1]),
    ),
    "scalar": Tag(np.generic, np.array, lambda array: array[()]),
    "datetime": _clock(dt.datetime),
    "time": _clock(dt.time),
    "date": Tag(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "timedelta": Tag(
        dt.timedelta, lambda d: [d.days, d.seconds, d.microseconds], lambda p: dt.timedelta(*p)
    ),
    "timezone": Tag(dt.timezone, lambda zone: zone.utcoffset(None), dt.timezone),
    "ZoneInfo": Tag(zoneinfo.ZoneInfo, lambda zone: zone.key, zoneinfo.ZoneInfo),
}


class TaggedJson:
    """Encodes the types in `TAGS`, and those that a host adds."""

    def __init__(self, extra: Mapping[str, Tag] | None = None) -> None:
        self._tags = TAGS | dict(extra or {})
        self._names = {tag.kind: name for name, tag in self._tags.items()}

    def encode(self, value: Any, depth: int = 0) -> Any:
        """`value` as plain JSON values. Raises InputError, naming the type, if it has no form."""
        kind = type(value)
        if (
            value is None
            or kind is bool
            or (kind is int and value in _EXACT_INTEGERS)
            or (kind is float and math.isfinite(value))
            or (kind is str and (value.isascii() or not _SURROGATE.search(value)))
        ):
            return value
        if depth > 3 * _MAX_NESTING:
            raise InputError("a value that contains itself, or is nested too deeply")
        if kind is list:
            return [self.encode(item, depth + 1) for item in value]
        if kind is dict and all(type(k) is str and k != "$" and k.isprintable() for k in value):
            return {key: self.encode(item, depth + 1) for key, item in value.items()}
        name = self._names.get(np.generic if isinstance(value, np.generic) else kind)
        if name is None:
            raise InputError(f"a value of type {kind.__name__}")
        return {"$": name, "v": self.encode(self._tags[name].parts(value), depth + 1)}

    def decode(self, document: Any) -> Any:
        try:
            return self._decode(document)
        except Exception as error:  # the builders are given whatever the record holds
            raise FormatError(f"a stored value is malformed ({error!r:.200})") from None

    def _decode(self, document: Any) -> Any:
        if type(document) is list:
            return [self._decode(item) for item in document]
        if type(document) is not dict:
            return document
        if "$" in document:
            return self._tags[document["$"]].build(self._decode(document["v"]))
        return {key: self._decode(item) for key, item in document.items()}

    def dumps(self, value: Any) -> str:
        return dump_json(self.encode(value))

    def loads(self, text: str, limits: Limits = DEFAULT_LIMITS) -> Any:
        return self.decode(load_json(text, "a stored value", limits))


dump_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def load_json(text: str | bytes, what: str, limits: Limits = DEFAULT_LIMITS) -> Any:
    """Parse JSON from a record, refusing deep nesting before the parser meets it."""
    try:
        data = text if isinstance(text, bytes) else text.encode()
        if data.count(b"[") + data.count(b"{") > limits.metadata_depth:
            signs = np.frombuffer(_STRING.sub(b"", data), np.uint8) | 0x20  # folds [] onto {}
            steps = (signs == ord("{")).astype(np.int8) - (signs == ord("}"))
            depth = steps[steps != 0].cumsum(dtype=np.int32).max(initial=0)
            limits.check("metadata_depth", int(depth), f"the nesting of {what}")
        return json.loads(data.decode("utf-8-sig"))
    except (ValueError, AttributeError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON ({error})") from None


PLAIN = TaggedJson()
