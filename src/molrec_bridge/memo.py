"""Caches of work that is done once for each kind of frame."""

from __future__ import annotations

from typing import Any, TypeVar

Value = TypeVar("Value")

_MOST_ENTRIES = 4096


def remember(cache: dict[Any, Value], key: Any, value: Value) -> Value:
    """Store and return `value`. Where every frame is of a new kind, memory still stays flat."""
    if len(cache) >= _MOST_ENTRIES:
        cache.clear()
    cache[key] = value
    return value
