"""The keys of a frame-shaped section, against the tags that it gives them."""

from __future__ import annotations

import re
from typing import Any

from molrec_bridge.codec import keys

_SPELLED_OUT = {
    "f": re.compile("NaN|-?Infinity"),
    "i": re.compile(r"-?\d+"),
    "u": re.compile(r"\d+"),
}


def fits_tag(tag: str, value: Any) -> bool:
    """Whether a JSON value is of the kind that its tag says."""
    if tag in ("json", "string"):
        return tag == "json" or isinstance(value, str)
    dtype, shape = keys.KEY_TAGS[tag]
    return all(_is_of_kind(dtype.kind, item) for item in (value if shape else [value]))


def _is_of_kind(kind: str, item: Any) -> bool:
    if kind == "b" or isinstance(item, bool):
        return kind == "b" and isinstance(item, bool)
    if isinstance(item, str):
        return _SPELLED_OUT[kind].fullmatch(item) is not None
    return kind == "f" or item == int(item)


def tagged_value(tag: str | None, value: Any) -> Any:
    """The value in its tag's type, or as it stands where that type would change it."""
    typed = keys.from_json(tag, value)
    return typed if tag is None or fits_tag(tag, value) else value
