"""Bounds on memory: what a record may ask a reader to allocate, and what a cache may hold."""

from __future__ import annotations

import os
import sys
import weakref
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
    cache_bytes : int
        The memory in which shuffled reading holds labels and columns, for all of a process's
        readers together. The workers of a data loader each get an equal part.
    """

    metadata_bytes: int = 64 << 20
    metadata_depth: int = 200
    rows: int = 100_000_000
    frames: int = 2_000_000_000
    chunks: int = 1_000_000
    chunk_bytes: int = 512 << 20
    frame_bytes: int = 2 << 30
    cache_bytes: int = 2 << 30

    def check(self, limit: str, asked: int, what: str) -> None:
        allowed = getattr(self, limit)
        if asked > allowed:
            raise LimitError(
                f"{what} needs {asked:,}, past the limit {limit}={allowed:,}; if you trust it, "
                f"raise the limit with limits=Limits({limit}=...) or --limit {limit}=N"
            )


DEFAULT_LIMITS = Limits()

#: By the id of what holds the memory: the process that reserved it, and how many bytes.
_reserved: dict[int, tuple[int, int]] = {}


def cache_room(limits: Limits) -> int:
    """What this process may still hold. What it inherited is shared with its fellow workers."""
    reserved, process = list(_reserved.values()), os.getpid()
    own = sum(size for owner, size in reserved if owner == process)
    inherited = sum(size for _, size in reserved) - own
    return (limits.cache_bytes - inherited) // _workers() - own


def reserve_cache(holder: object, size: int, limits: Limits) -> bool:
    """Count `size` bytes for as long as `holder` lives, if there is room for them."""
    if size > cache_room(limits):
        return False
    _reserved[id(holder)] = os.getpid(), size
    weakref.finalize(holder, _reserved.pop, id(holder), None).atexit = False
    return True


def _workers() -> int:
    """How many processes share the limit. Only PyTorch tells; other pools fill the processors."""
    torch, pools = sys.modules.get("torch.utils.data"), sys.modules.get("multiprocessing")
    if worker := torch and torch.get_worker_info():
        return int(worker.num_workers)
    return (os.cpu_count() or 1) if pools and pools.parent_process() else 1


Value = TypeVar("Value")

_MOST_ENTRIES = 4096


def remember(cache: dict[Any, Value], key: Any, value: Value) -> Value:
    """Store and return `value`. Where every frame is of a new kind, memory still stays flat."""
    if len(cache) >= _MOST_ENTRIES:
        cache.clear()
    cache[key] = value
    return value
