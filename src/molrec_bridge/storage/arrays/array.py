"""Reading a Zarr array chunk by chunk, with every chunk checked."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import DamageError, FormatError, LimitError, MolRecError, StorageError
from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.codecs import BYTES, CRC32C, chunk_decoder
from molrec_bridge.storage.arrays.compressors import CRC_RESIDUE, Oversized, crc32c, is_intact
from molrec_bridge.storage.arrays.metadata import (
    FILL_CHECKSUM,
    ArrayMetadata,
    Coordinates,
    fill_checksum,
    parsing,
)
from molrec_bridge.storage.arrays.shards import Shard
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.blobs import Blob, FileBlob, MemoryBlob, mapped
from molrec_bridge.storage.stores.store import Store

_LARGEST_SHARD_READ_WHOLE = 64 << 10

_read_entry = shards.ENTRY.unpack_from


class StoredArray(ArrayMetadata):
    """One array. Chunks come back read-only, and may be shared."""

    def __init__(self, store: Store, key: str, document: Document) -> None:
        self._shards: shards.OpenShards = {}
        super().__init__(store, key, document)
        #: Set by the sequence that owns the array: how to name rows, and whether it still exists.
        self.describe_rows: Callable[[int, int], str] = lambda start, stop: ""
        self.unchanged: Callable[[], bool] = lambda: True
        self._successor: StoredArray | None = None
        self._most = store.limits.chunk_bytes
        with parsing(store, key):
            self._decode = chunk_decoder(document, self.codecs, self.chunks, self.dtype, self._most)
        self._zeros = (0,) * (len(self.shape) - 1)
        # How many chunks a shard holds, where they lie along the first axis alone.
        per_shard = self._per_shard or (0,)
        self._stacked = per_shard[0] if math.prod(per_shard) == per_shard[0] else 0
        is_plain = self.codecs == [BYTES, CRC32C] and self.dtype == self.dtype.newbyteorder("<")
        is_plain &= self._stacked > 0 and self.dtype.kind in "biufc"
        self._plain_length = math.prod(self.chunks) * self.dtype.itemsize + 4 if is_plain else 0

    def __del__(self) -> None:
        # The pool of open shards refers to this cache, and would keep its files open.
        self._shards.clear()

    def close(self) -> None:
        self._shards.clear()
        self._successor = None

    @property
    def plain_chunks_per_shard(self) -> int:
        """0 unless the chunks are uncompressed numbers, along the first axis of their shards."""
        return self._stacked if self._plain_length else 0

    def take_shard(self, chunk: int) -> Shard | None:
        """Hand over the shard that has a chunk, unless it is absent or outdated."""
        if not self._stacked:
            return None
        self.slab(chunk, self.chunks)
        shard = self._shards.pop(chunk // self._stacked, None)
        return shard if shard is not None and shard.lacks_from is None else None

    def _plain_bytes(self, number: int) -> bytes | None:
        """A chunk of uncompressed numbers, with its checksum, if its shard is open.

        These are most of all reading. If anything about one is amiss, `_load` says what.
        """
        shard = self._shards.get(number // self._stacked) if self._plain_length else None
        if shard is None or shard.lacks_from is not None:
            return None
        start, length = _read_entry(shard.entries, 16 * (number % self._stacked))
        try:
            data = shard.blob.read(start, length) if length == self._plain_length else b""
        except (OSError, OverflowError, MolRecError):
            return None
        return data if len(data) == self._plain_length and crc32c(data) == CRC_RESIDUE else None

    def slab(self, number: int, shape: tuple[int, ...]) -> NDArray[Any]:
        """Chunk `number` of an array that is one chunk wide, in the given shape.

        It is cut short where an outdated shard ends; `chunk` raises the error for that.
        """
        if data := self._plain_bytes(number):
            return np.ndarray(shape, self.dtype, data)
        values, lacks_from = self._load((number, *self._zeros))
        if lacks_from is None:
            return values.reshape(shape)
        return values[: max(0, lacks_from - number * self.chunks[0])].reshape(-1, *shape[1:])

    def joined(
        self, chunks: NDArray[Any], lows: NDArray[Any], highs: NDArray[Any]
    ) -> NDArray[Any] | None:
        """A new flat array of the bytes `lows[i]:highs[i]` of each plain chunk `chunks[i]`.

        None if one of them is absent or amiss, so that `slab` must give it or say why not.
        """
        pieces, last, data = [], -1, None
        for number, low, high in zip(chunks.tolist(), lows.tolist(), highs.tolist(), strict=True):
            if number != last:
                last, data = number, self._plain_bytes(number)
            if data is None:
                self.slab(number, self.chunks)  # opens its shard
                if (data := self._plain_bytes(number)) is None:
                    return None
            pieces.append(memoryview(data)[low:high])
        return np.frombuffer(bytearray().join(pieces), self.dtype)

    def filler(
        self, target: NDArray[Any], rows: int, otherwise: Callable[[int], None]
    ) -> Callable[[int], None]:
        """A function that fills `target` with the plain chunk that starts at a given row.

        The array has `rows` rows. Whatever is no such chunk, or is amiss, is left to `otherwise`.
        This runs for each column of each frame, so all that can be is looked up beforehand.
        """
        open_shard, per_shard, length = self._shards.get, self._stacked, self._plain_length
        chunk_rows, last_row = len(target), rows - len(target)
        needs_copy = not target.flags.c_contiguous or target.dtype != self.dtype
        values = np.empty(target.shape, self.dtype) if needs_copy else target
        stored_checksum = bytearray(4)
        buffers = values.data, stored_checksum

        def fill(row: int) -> None:
            number = row // chunk_rows
            shard = open_shard(number // per_shard)
            if shard is None or row % chunk_rows or row > last_row:
                return otherwise(row)
            blob, entries, lacks_from = shard
            start, stored_length = _read_entry(entries, 16 * (number % per_shard))
            if stored_length != length or lacks_from is not None or type(blob) is not FileBlob:
                return otherwise(row)
            try:
                is_whole = blob.read_into(start, buffers) == length
            except (OSError, OverflowError):
                is_whole = False
            if not is_whole or crc32c(values).to_bytes(4, "little") != stored_checksum:
                return otherwise(row)
            if needs_copy:
                target[...] = values
            return None

        return fill

    def chunk(self, coordinates: Coordinates, until: int | None = None) -> NDArray[Any]:
        """One whole chunk, with its padding. Rows of the array from `until` are not needed."""
        values, lacks_from = self._load(coordinates)
        if lacks_from is not None:
            stop = min((coordinates[0] + 1) * self.chunks[0], self.shape[0])
            if lacks_from < (stop if until is None else min(stop, until)):
                shard_rows = self.chunks[0] * (self._per_shard or (1,))[0]
                end = (lacks_from // shard_rows + 1) * shard_rows
                reason = "its file is older than its metadata, as in a copy made during a commit"
                raise self._damage((lacks_from, end), reason)
        return values

    def _load(self, coordinates: Coordinates) -> tuple[NDArray[Any], int | None]:
        """A chunk, and the row from which it may hold padding in place of data, if any."""
        try:
            return self._load_unexplained(coordinates)
        except DamageError as error:
            reason = str(error).removeprefix(f"{self.store.name}: ")
            # A successor's error says all that there is to say.
            if reason.startswith(f"{self.key} is damaged"):
                raise
        except MolRecError:
            raise
        except Oversized as error:
            self._check("chunk_bytes", error.args[0], "a decoded chunk")
            reason = "it decodes to more than a chunk holds"
        except ImportError as error:
            raise FormatError(f"{self.store.name}: reading {self.key} fails: {error}") from None
        except MemoryError:
            raise LimitError(f"{self.store.name}: a chunk of {self.key} exceeds memory") from None
        except OSError as error:
            raise StorageError(f"{self.store.name}: cannot read {self.key}: {error}") from error
        except Exception as error:  # each compressor fails in a way of its own
            reason = str(error)
        raise self._damage(self._rows_of(coordinates) if coordinates else None, reason)

    def _load_unexplained(self, coordinates: Coordinates) -> tuple[NDArray[Any], int | None]:
        data, shard = self._stored_bytes(coordinates)
        lacks_from = None if shard is None else shard.lacks_from
        # An intact index vouches for what it leaves out, unless its writer left out nothing.
        is_left_out = shard is not None and self.written.gaps is not None
        is_lost = data is None and not is_left_out and self._was_written(coordinates)
        if (is_lost or lacks_from is not None) and (successor := self._find_successor()):
            values, lacks_from = successor._load(coordinates)
            return values, successor.shape[0] if lacks_from is None else lacks_from
        if is_lost:
            raise ValueError("a chunk is missing")
        if data is not None:
            return self._decode(data), lacks_from
        if FILL_CHECKSUM in self.notes and self.notes[FILL_CHECKSUM] != fill_checksum(self.fill):
            raise ValueError("checksum mismatch in its fill value")
        return np.broadcast_to(self.fill, self.chunks), lacks_from

    def _find_successor(self) -> StoredArray | None:
        """The array as it is now, if a live writer has since moved or cut back its chunks."""
        if self._successor is None and self.shape:
            current = open_array(self.store, self.key)
            if current is None or current.document == self.document:
                return None
            if (current.chunks, current.dtype) == (self.chunks, self.dtype):
                current.describe_rows, current.unchanged = self.describe_rows, self.unchanged
                self._successor = current
        return self._successor

    def _open(self, place: Coordinates) -> Blob | None:
        blob = self.store.open(self.file_key(place))
        if not self.unchanged():
            raise StorageError(
                f"{self.store.name} was replaced or restructured after it was opened; "
                "call refresh(), or open it again"
            )
        return blob

    def _open_shard(self, place: Coordinates) -> Shard | None:
        blob = self._open(place)
        if blob is None:
            return None
        is_small = self._stacked == shards.CHUNKS_PER_SMALL_SHARD and isinstance(blob, FileBlob)
        if is_small and blob.size() <= _LARGEST_SHARD_READ_WHOLE:
            # Each commit replaces this file, which Windows allows only while it is closed.
            blob = MemoryBlob(blob.read(0, blob.size()))
        index, stamped_rows = shards.read_index(blob, *self._index_form)
        if stamped_rows is not None and self._per_shard:
            end = (place[0] + 1) * self._per_shard[0] * self.chunks[0]
            if stamped_rows < min(end, self.written.last):
                return Shard(blob, index, stamped_rows)
        return Shard(blob, index, None)

    def _stored_bytes(self, coordinates: Coordinates) -> tuple[bytes | None, Shard | None]:
        """A chunk's bytes unless it is absent, and its shard if it has one that exists."""
        per_shard, shard = self._per_shard, None
        if per_shard is None:
            blob = self._open(coordinates)
            if blob is None:
                return None, None
            offset, length = 0, blob.size()
        else:
            key: Hashable
            if self._stacked and coordinates[1:] == self._zeros:
                key, slot = divmod(coordinates[0], self._stacked)
                place = (key, *self._zeros)
            else:
                place, inner = zip(*map(divmod, coordinates, per_shard), strict=True)
                key, slot = place, int(np.ravel_multi_index(inner, per_shard))
            shard = self._shards.get(key)
            if shard is None:
                shard = self._open_shard(place)
                if shard is None:
                    return None, None
                shards.keep_open(self._shards, key, shard)
            blob = shard.blob
            offset, length = _read_entry(shard.entries, 16 * slot)
            if offset == length == shards.ABSENT:
                return None, shard
        if length > self._most + 1024:
            self._check("chunk_bytes", length, "a stored chunk")
        data = blob.read(offset, length)
        if len(data) != length:
            raise ValueError("the file is cut short")
        return data, shard

    def _rows_of(self, coordinates: Coordinates) -> tuple[int, int]:
        if not coordinates:
            return 0, 1
        return coordinates[0] * self.chunks[0], (coordinates[0] + 1) * self.chunks[0]

    def _was_written(self, coordinates: Coordinates) -> bool:
        """Whether we wrote this chunk, so that its absence is damage and not fill values."""
        start, stop = self._rows_of(coordinates)
        # Another writer that grew the array may have dropped our partly filled last chunk.
        has_grown = self.written.last < min((stop, *self.shape[:1])) and bool(self.shape)
        return self.written.needs_file(start, stop) and not has_grown

    def _damage(self, rows: tuple[int, int] | None, reason: str) -> DamageError:
        where = "" if rows is None else self.describe_rows(rows[0], min(rows[1], self.shape[0]))
        place, semicolon, advice = where.partition(";")
        return DamageError(
            f"{self.store.name}: {self.key} is damaged{place} ({reason}){semicolon}{advice}"
        )

    def read(self, *bounds: tuple[int, int]) -> NDArray[Any]:
        """A new array of the given ranges of the first axes; the whole array if none is given."""
        spans = [*bounds, *((0, length) for length in self.shape[len(bounds) :])]
        shape = [stop - start for start, stop in spans]
        pieces = (-(-length // size) for length, size in zip(shape, self.chunks, strict=True))
        self._check("chunks", math.prod(pieces), "one read")
        try:
            values = np.empty(shape, self.dtype)
        except (MemoryError, ValueError):
            raise LimitError(f"{self.store.name}: {shape} of {self.key} exceeds memory") from None
        for coordinates in self.grid(*spans):
            source: list[slice | EllipsisType] = []
            target: list[slice | EllipsisType] = []
            for index, size, (start, stop) in zip(coordinates, self.chunks, spans, strict=True):
                low, high = max(start, index * size), min(stop, (index + 1) * size)
                source.append(slice(low - index * size, high - index * size))
                target.append(slice(low - start, high - start))
            chunk = self.chunk(coordinates, spans[0][1] if spans else None)
            # Without the ellipsis, an array of no axes would give a scalar.
            source.append(...)
            target.append(...)
            values[tuple(target)] = chunk[tuple(source)]
        return values

    def read_whole(self) -> NDArray[Any]:
        self._check("frame_bytes", math.prod(self.shape) * self._item_bytes, "the whole")
        return self.read()


def open_array(store: Store, key: str) -> StoredArray | None:
    document = store.node(key)
    if document is None or document["node_type"] != "array":
        return None
    return StoredArray(store, key, document)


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
