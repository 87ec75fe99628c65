"""The index of a shard, and the pool of shards that readers hold open."""

from __future__ import annotations

import contextlib
import os
import struct
import time
from collections import deque
from collections.abc import Hashable
from typing import Any

from molrec_bridge.storage import compressors
from molrec_bridge.storage.blobs import Blob

#: 255 entries and a checksum fit one page, so a kill cannot leave an index half written.
CHUNKS_PER_SHARD = 255
ENTRY = struct.Struct("<QQ")
ABSENT = 2**64 - 1
EMPTY_INDEX = b"\xff" * (ENTRY.size * CHUNKS_PER_SHARD)
INDEX_BYTES = len(EMPTY_INDEX) + 4

# Half of the descriptors that a process may have, and well inside the 1024 that select() takes.
_DESCRIPTORS = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1  # -1: no known limit
_MOST_OPEN = _DESCRIPTORS // 2 if 0 < _DESCRIPTORS < 1024 else 512
_opened: deque[tuple[dict[Any, Any], Hashable]] = deque()


def read_index(blob: Blob, entries: int, at_start: bool, checked: bool) -> bytes:
    length = ENTRY.size * entries + 4 * checked
    for retry in (False, True):
        if retry:
            # A live writer may have been in the middle of this very page.
            time.sleep(0.002)
        offset = 0 if at_start else blob.size() - length
        index = blob.read(offset, length) if offset >= 0 else b""
        if len(index) < length:
            raise ValueError("the shard is cut short")
        if not checked or compressors.is_intact(index):
            return index
    raise ValueError("checksum mismatch in the shard index")


def keep_open(cache: dict[Any, Any], key: Hashable, shard: Any) -> None:
    """Put a shard in its array's cache, and drop the one that this process opened longest ago."""
    if isinstance(key, int) and len(cache) == 1:
        cache.pop(key - 1, None)  # reading in order never comes back
    cache[key] = shard
    _opened.append((cache, key))
    if len(_opened) > _MOST_OPEN:
        with contextlib.suppress(IndexError):
            owner, oldest = _opened.popleft()
            owner.pop(oldest, None)
