"""The header of a shard, and the pool of shards that readers hold open.

Our shards start with Zarr's index, and then a stamp: the length of the array as far as the shard
holds it, and a checksum of that with the index. Zarr readers pass over the stamp, and a Zarr
writer that changes the shard drops or invalidates it.
"""

from __future__ import annotations

import contextlib
import os
import struct
import time
from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from molrec_bridge.storage.arrays.compressors import checksum, is_intact
from molrec_bridge.storage.stores.blobs import Blob

#: 255 entries, their checksum and the stamp are one page, so a kill cannot leave half of them.
CHUNKS_PER_SHARD = 255
#: The only shard of a small array, which is always written and read whole.
CHUNKS_PER_SMALL_SHARD = 4
ENTRY = struct.Struct("<QQ")
ABSENT = 2**64 - 1
_CHECKSUM_BYTES, _STAMP_BYTES = 4, 12

# Half of the descriptors that a process may have, and well inside the 1024 that select() takes.
_DESCRIPTORS = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1  # -1: no known limit
_MOST_OPEN = _DESCRIPTORS // 2 if 0 < _DESCRIPTORS < 1792 else 896


class Shard(NamedTuple):
    """An open shard."""

    blob: Blob
    entries: bytes
    #: If it is older than its array's metadata: the first row that it lacks.
    lacks_from: int | None


OpenShards = dict[Hashable, Shard]
_opened: deque[tuple[OpenShards, Hashable]] = deque()


def empty_index(entries: int) -> bytearray:
    return bytearray(b"\xff" * (ENTRY.size * entries))


def header_bytes(entries: int) -> int:
    return ENTRY.size * entries + _CHECKSUM_BYTES + _STAMP_BYTES


def header(index: bytes, rows: int | None) -> bytes:
    """What starts a shard that holds its array up to `rows`. With None, it has no stamp."""
    if rows is None:
        return index + checksum(index)
    count = rows.to_bytes(8, "little")
    return index + checksum(index) + count + checksum(index + count)


def pack(chunks: Sequence[bytes | None], entries: int, rows: int) -> bytes:
    """A whole shard of encoded chunks. None leaves one out."""
    index, end = empty_index(entries), header_bytes(entries)
    for slot, chunk in enumerate(chunks):
        if chunk is not None:
            ENTRY.pack_into(index, slot * ENTRY.size, end, len(chunk))
            end += len(chunk)
    return b"".join([header(bytes(index), rows), *filter(None, chunks)])


def read_index(
    blob: Blob, entries: int, at_start: bool = True, checked: bool = True
) -> tuple[bytes, int | None]:
    """The entries of a shard's index, and the rows in its stamp if it has one."""
    size = ENTRY.size * entries
    length = size + (_CHECKSUM_BYTES if checked else 0)
    with_stamp = length + (_STAMP_BYTES if at_start else 0)
    for retry in (False, True):
        if retry:
            # A live writer may have been in the middle of this very page.
            time.sleep(0.002)
        offset = 0 if at_start else blob.size() - length
        data = blob.read(offset, with_stamp) if offset >= 0 else b""
        if len(data) < length:
            raise ValueError("the shard is cut short")
        if not checked or is_intact(data[:length]):
            index, stamp = data[:size], data[length:]
            is_stamped = len(stamp) == _STAMP_BYTES and is_intact(index + stamp)
            return index, int.from_bytes(stamp[:8], "little") if is_stamped else None
    raise ValueError("checksum mismatch in the shard index")


def keep_open(cache: OpenShards, key: Hashable, shard: Shard) -> None:
    """Put a shard in its array's cache, and drop the one that this process opened longest ago."""
    if isinstance(key, int) and len(cache) == 1:
        cache.pop(key - 1, None)  # reading in order never comes back
    cache[key] = shard
    _opened.append((cache, key))
    if len(_opened) > _MOST_OPEN:
        with contextlib.suppress(IndexError):
            owner, oldest = _opened.popleft()
            owner.pop(oldest, None)
