"""Bounds on memory: what a record may ask a reader to allocate, and what a cache may hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from molrec_bridge.errors import LimitError


@dataclass(frozen=True)
class Limits:
    """Reading limits. Pass `limits=Limits(rows=...)` to any reader to change one.

    Parameters
    ----------
    metadata_bytes, metadata_depth : int
        The size of one JSON document, and how deeply it may nest.
    rows : int
        The rows of one block in one frame.
    frames : int
        The frames of a sequence.
    chunks : int
        The chunks of one array that are handled at once.
    chunk_bytes, frame_bytes : int
        What one chunk, and one frame, may decode to.
    """

    metadata_bytes: int = 64 << 20
    metadata_depth: int = 200
    rows: int = 100_000_000
    frames: int = 2_000_000_000
    chunks: int = 1_000_000
    chunk_bytes: int = 512 << 20
    frame_bytes: int = 2 << 30

    def check(self, limit: str, asked: int, what: str) -> None:
        allowed = getattr(self, limit)
        if asked > allowed:
            raise LimitError(
                f"{what} needs {asked:,}, past the limit {limit}={allowed:,}; if you trust it, "
                f"raise the limit with limits=Limits({limit}=...) or --limit {limit}=N"
            )


DEFAULT_LIMITS = Limits()


Value = TypeVar("Value")

_MOST_ENTRIES = 4096


def remember(cache: dict[Any, Value], key: Any, value: Value) -> Value:
    """Store and return `value`. Where every frame is of a new kind, memory still stays flat."""
    if len(cache) >= _MOST_ENTRIES:
        cache.clear()
    cache[key] = value
    return value
