"""Growing a sharded array along its first axis without ever overwriting committed bytes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import DamageError
from molrec_bridge.storage import files, nodes, shards
from molrec_bridge.storage.array import StoredArray
from molrec_bridge.storage.blobs import FileBlob
from molrec_bridge.storage.codecs import COMPRESSIONS, codecs_for, compression_of
from molrec_bridge.storage.compressors import Buffer, checksum
from molrec_bridge.storage.parallel import Background, map_in_two_threads
from molrec_bridge.storage.pipeline import chunk_encoder
from molrec_bridge.storage.shards import ABSENT, CHUNKS_PER_SHARD, ENTRY, INDEX_BYTES
from molrec_bridge.storage.store import METADATA, Document
from molrec_bridge.storage.workspace import Workspace

_DEAD_BYTES_TOLERATED = 64 << 10
_EARLY_SYNC_BYTES = 2 << 20
# From this size, joining chunks costs more than writing them one by one.
_LARGE_CHUNK_BYTES = 128 << 10
# Below this, starting a thread costs more than it saves.
_PARALLEL_BYTES = 256 << 10


def appendable_document(
    dtype: np.dtype[Any],
    chunks: Sequence[int],
    attributes: Document,
    compression: str = "none",
    dimensions: Sequence[str | None] | None = None,
    fill: Any = None,
) -> Document:
    """The metadata of an empty array that an `Appender` can grow."""
    codecs = codecs_for(dtype, compression)
    shape = (0, *chunks[1:])
    document = nodes.array_document(shape, dtype, chunks, codecs, attributes, dimensions, fill)
    return nodes.sharded(document, (CHUNKS_PER_SHARD * chunks[0], *chunks[1:]))


def is_appendable(array: StoredArray) -> bool:
    if not array.shape or array.chunks[1:] != array.shape[1:] or "written" not in array.notes:
        return False
    keys = ("chunk_grid", "chunk_key_encoding", "codecs")
    return any(
        all(array.document[key] == ours[key] for key in keys)
        for ours in (appendable_document(array.dtype, array.chunks, {}, c) for c in COMPRESSIONS)
    )


class Appender:
    """Takes rows, and makes them part of the array in two steps: `flush`, then `declare`."""

    def __init__(self, workspace: Workspace, array: StoredArray, rows: int, new: bool) -> None:
        """Continue `array` after `rows` rows. A `new` array has no chunks for them."""
        self._workspace, self.key, self._document = workspace, array.key, array.document
        self._fill, self._length = array.fill, array.chunks[0]
        self._encode_chunk = chunk_encoder(array.codecs, array.chunks, array.dtype)
        self._is_slow_to_encode = (
            array.dtype.kind in "fc" and compression_of(array.codecs) != "none"
        )
        self._chunk_shape = array.chunks
        #: Applied to each chunk as it is encoded. Applying it again must change nothing.
        self.rounding: Callable[[NDArray[Any]], NDArray[Any]] | None = None
        self.rows = self._flushed = rows
        self._declared = None if new else array.shape[0]
        self._first = rows if new else min(array.notes["written"][0], rows)
        self._number, self._held = divmod(rows, self._length)
        self._tail: NDArray[Any] | None = None
        self._waiting: list[Buffer] = []
        self._unsynced: list[int] = []
        self._unsynced_bytes, self._early_sync = 0, Background()
        self._start_shard()
        if new:
            files.remove(workspace.path(self.key))
        else:
            self._resume(array)
        self._rollback = self._shard, self._end if self._indexed else 0

    def _start_shard(self) -> None:
        self._shard = self._number // CHUNKS_PER_SHARD
        self._index = bytearray(shards.EMPTY_INDEX)
        self._end = INDEX_BYTES
        self._indexed = False

    def _resume(self, array: StoredArray) -> None:
        if self._held:
            self._new_tail()[: self._held] = array.read((self.rows - self._held, self.rows))
        kept = self._number % CHUNKS_PER_SHARD + bool(self._held)
        if not kept or self._first == self.rows:
            return
        try:
            index = shards.read_index(
                FileBlob(self._path(self._shard)), CHUNKS_PER_SHARD, True, True
            )
        except (ValueError, FileNotFoundError) as error:
            raise DamageError(
                f"{array.store.name}: cannot append, because {self.key} is damaged at its end "
                f"({error}); mrec validate names the frames that can be saved"
            ) from None
        self._index[: kept * ENTRY.size] = index[: kept * ENTRY.size]
        self._end = max((start + size for start, size in self._live()), default=INDEX_BYTES)
        self._indexed = True

    def _live(self) -> list[tuple[int, int]]:
        return [entry for entry in ENTRY.iter_unpack(self._index) if entry[0] != ABSENT]

    def _path(self, shard: int) -> str:
        return self._workspace.path(f"{self.key}/c/{shard}" + "/0" * (len(self._chunk_shape) - 1))

    def _new_tail(self) -> NDArray[Any]:
        self._tail = np.full(self._chunk_shape, self._fill, self._fill.dtype)
        return self._tail

    def append(self, *pieces: NDArray[Any]) -> None:
        """Add rows. Whole chunks go to the file now, though no index points at them yet."""
        length, chunks = self._length, []
        for rows in pieces:
            self.rows += len(rows)
            done = 0
            while done < len(rows):
                if not self._held and len(rows) - done >= length:
                    chunks.append(rows[done : done + length])
                    done += length
                    continue
                tail = self._new_tail() if self._tail is None else self._tail
                taken = min(length - self._held, len(rows) - done)
                tail[self._held : self._held + taken] = rows[done : done + taken]
                done += taken
                self._held += taken
                if self._held == length:
                    self._tail, self._held = None, 0
                    chunks.append(tail)
        is_heavy = self._is_slow_to_encode and sum(c.nbytes for c in chunks) > _PARALLEL_BYTES
        for encoded in (map_in_two_threads if is_heavy else map)(self._encode, chunks):
            self._queue(*encoded)
            self._number += 1
            if not self._number % CHUNKS_PER_SHARD:
                self._write_index()
                self._start_shard()
        self._write_waiting()

    def _encode(self, chunk: NDArray[Any]) -> tuple[Buffer, bytes]:
        return self._encode_chunk(self.rounding(chunk) if self.rounding else chunk)

    def _queue(self, data: Buffer, check: bytes) -> None:
        slot = self._number % CHUNKS_PER_SHARD
        ENTRY.pack_into(self._index, slot * ENTRY.size, self._end, len(data) + 4)
        self._waiting += (data, check)
        self._end += len(data) + 4

    def _write_waiting(self) -> None:
        if not self._waiting:
            return
        pieces, self._waiting = self._waiting, []
        size = sum(map(len, pieces))
        if len(pieces[0]) < _LARGE_CHUNK_BYTES:
            pieces = [b"".join(pieces)]
        path, start = self._path(self._shard), self._end - size
        flags = 0
        if start == INDEX_BYTES and not self._indexed:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            flags = os.O_CREAT | os.O_TRUNC
        with files.writing(path, flags) as descriptor:
            files.write_at(descriptor, start, *pieces)
        self._unsynced_bytes += size
        if self._unsynced_bytes > _EARLY_SYNC_BYTES and self._early_sync.is_done:
            # The disk works while the next frames are made, so the commit has less to wait for.
            self._unsynced_bytes = 0
            self._early_sync.start(lambda: files.sync(path))

    def _write_index(self) -> None:
        self._write_waiting()
        path = self._path(self._shard)
        live = sum(size for _, size in self._live())
        if self._end - live > max(live, _DEAD_BYTES_TOLERATED) and self._compact(path):
            return
        with files.writing(path) as descriptor:
            if self._indexed and self._workspace.is_public(self.key):
                # Committed rows are about to be pointed at these bytes.
                os.fsync(descriptor)
            files.write_at(descriptor, 0, bytes(self._index) + checksum(bytes(self._index)))
        self._indexed = True
        self._unsynced.append(self._shard)

    def _compact(self, path: str) -> bool:
        """Rewrite the shard without the superseded versions of its growing last chunk."""
        self._early_sync.finish()
        blob, index, chunks, end = FileBlob(path), bytearray(self._index), [], INDEX_BYTES
        for slot, (start, size) in enumerate(ENTRY.iter_unpack(self._index)):
            if start != ABSENT:
                ENTRY.pack_into(index, slot * ENTRY.size, end, size)
                chunks.append(blob.read(start, size))
                end += size
        del blob
        try:
            files.replace(path, b"".join([index, checksum(bytes(index)), *chunks]))
        except PermissionError:  # Windows, while a reader has the shard open
            return False
        self._index, self._end, self._indexed = index, end, True
        return True

    def flush(self) -> None:
        """Put every row on disk, where the index finds it."""
        self._early_sync.finish()
        if self.rows != self._flushed:
            if self._tail is not None:
                self._queue(*self._encode(self._tail))
            if self._end > INDEX_BYTES:
                self._write_index()
            self._flushed = self.rows
        if self._workspace.is_public(self.key):
            for shard in self._unsynced:
                files.sync(self._path(shard))
            last, length = self._rollback
            new = [shard for shard in self._unsynced if shard != last or not length]
            self._workspace.sync_parents(*map(self._path, new))
        self._unsynced.clear()
        self._rollback = self._shard, self._end if self._indexed else 0

    def declare(self) -> None:
        """Give the array its new length."""
        if self._declared == self.rows:
            return
        self._document = self._document | {
            "shape": [self.rows, *self._chunk_shape[1:]],
            "attributes": nodes.with_written(self._document["attributes"], self._first, self.rows),
        }
        self._workspace.put(f"{self.key}/{METADATA}", nodes.serialize(self._document))
        self._declared = self.rows

    def discard(self) -> None:
        """Give back the space of rows that were never flushed."""
        with contextlib.suppress(OSError):
            self._early_sync.finish()
        if self._declared is None:
            files.remove(self._workspace.path(self.key))
            return
        first, end = self._rollback
        for shard in range(first + bool(end), self._shard + 1):
            path = self._path(shard)
            files.remove(path)
            with contextlib.suppress(OSError):
                os.removedirs(os.path.dirname(path))
        if end:
            # The index on disk, not ours, says which bytes are in use.
            index = shards.read_index(FileBlob(self._path(first)), CHUNKS_PER_SHARD, True, True)
            used = [
                start + size for start, size in ENTRY.iter_unpack(index[:-4]) if start != ABSENT
            ]
            os.truncate(self._path(first), max(used, default=INDEX_BYTES))
