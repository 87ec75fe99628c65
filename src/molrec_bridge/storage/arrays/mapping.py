"""Uncompressed chunks read from memory maps, each checked the first time that it is touched."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.compressors import is_intact
from molrec_bridge.storage.stores.blobs import mapped

_UNCHECKED = 0
_MOST_CHUNKS = 1 << 27


class _MappedShard(NamedTuple):
    """A file, with the index that was read from that very file."""

    data: NDArray[np.uint8]
    entries: bytes


class MappedChunks:
    """The chunks of an array that is one chunk wide.

    A chunk that is absent, damaged or outdated is not given, and the array's own reading copes.
    """

    def __init__(self, array: StoredArray) -> None:
        self._array, self._per_shard = array, array.plain_chunks_per_shard
        self._chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        self._shards: dict[int, _MappedShard | None] = {}
        self._views: dict[int, memoryview] = {}
        #: Where the values of each checked chunk end in its shard.
        self._ends = np.zeros(-(-array.shape[0] // array.chunks[0]), np.int64)

    @classmethod
    def of(cls, array: StoredArray) -> MappedChunks | None:
        is_fit = array.plain_chunks_per_shard and array.shape[0] < _MOST_CHUNKS * array.chunks[0]
        return cls(array) if is_fit else None

    def slab(self, number: int, shape: tuple[int, ...]) -> NDArray[Any]:
        """As `StoredArray.slab`."""
        if self._ends.item(number) == _UNCHECKED and not self._check(number):
            return self._array.slab(number, shape)
        view = self._views[number // self._per_shard]
        start = self._ends.item(number) - self._chunk_bytes
        return np.ndarray(shape, self._array.dtype, view, start)

    def joined(
        self, chunks: NDArray[Any], lows: NDArray[Any], highs: NDArray[Any]
    ) -> NDArray[Any] | None:
        """As `StoredArray.joined`."""
        ends = self._ends[chunks]
        if np.count_nonzero(ends) < len(ends):
            if not all(map(self._check, set(chunks[ends == _UNCHECKED].tolist()))):
                return None
            ends = self._ends[chunks]
        starts = ends - self._chunk_bytes
        views = map(self._views.__getitem__, (chunks // self._per_shard).tolist())
        spans = map(slice, (starts + lows).tolist(), (starts + highs).tolist())
        pieces: Iterator[Any] = map(operator.getitem, views, spans)
        data = bytearray().join(pieces)
        return np.frombuffer(data, self._array.dtype)

    def _check(self, chunk: int) -> bool:
        number, slot = divmod(chunk, self._per_shard)
        if number not in self._shards:
            self._map(number, chunk)
        shard = self._shards[number]
        if shard is None:
            return False
        start, length = shards.ENTRY.unpack_from(shard.entries, shards.ENTRY.size * slot)
        if length != self._chunk_bytes + 4 or start + length > len(shard.data):
            return False
        if not is_intact(shard.data[start : start + length]):
            return False
        self._views[number] = shard.data.data
        self._ends[chunk] = start + self._chunk_bytes
        return True

    def _map(self, number: int, chunk: int) -> None:
        shard = self._array.take_shard(chunk)
        data = None if shard is None else mapped(shard.blob)
        # If two threads get here, both go on with the first one's map.
        self._shards.setdefault(
            number, None if shard is None or data is None else _MappedShard(data, shard.entries)
        )
