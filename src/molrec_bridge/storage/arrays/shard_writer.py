"""Growing an array of the large form by whole chunks, never overwriting committed bytes."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from molrec_bridge.storage import files
from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.codecs import Encoder
from molrec_bridge.storage.arrays.compressors import Buffer
from molrec_bridge.storage.arrays.forms import ArraySpec
from molrec_bridge.storage.arrays.metadata import (
    Span,
    Written,
    chunk_key,
    fill_value,
    is_all,
    with_gap,
)
from molrec_bridge.storage.arrays.shards import ABSENT, CHUNKS_PER_SHARD, ENTRY
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.parallel import Background, map_in_threads
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.blobs import FileBlob

#: A chunk's bytes and their checksum, or None for a chunk that is left out.
Encoded = tuple[Buffer, bytes] | None

_HEADER_BYTES = shards.header_bytes(CHUNKS_PER_SHARD)
_DEAD_BYTES_TOLERATED = 64 << 10
_EARLY_SYNC_BYTES = 2 << 20
# From this size, joining chunks costs more than writing them one by one.
_LARGE_CHUNK_BYTES = 128 << 10
Chunk = NDArray[Any]

# Below this, starting a thread costs more than it saves.
_BACKGROUND_BYTES = 256 << 10
# A column this large is most of its batch, so no other column keeps a second core busy.
_TWO_THREAD_BYTES = 1 << 20


def _is_linked(path: str) -> bool:
    """Whether another record may share the file, as after `cp -al`."""
    status = os.lstat(path)
    return status.st_nlink > 1 or stat.S_ISLNK(status.st_mode)


def _stored_entries(index: bytes | bytearray) -> list[tuple[int, int]]:
    return [entry for entry in ENTRY.iter_unpack(index) if entry[0] != ABSENT]


class ShardWriter:
    """New chunks go past the end of a shard, and count once its index is rewritten."""

    def __init__(
        self, workspace: Workspace, key: str, file_key: Callable[[int], str], shard: int
    ) -> None:
        """Write the array at `key` from the start of `shard`, whose file `file_key` names."""
        self._workspace, self._key, self._file_key = workspace, key, file_key
        self._waiting: list[Buffer] = []
        self._unsynced: list[int] = []
        self._created: list[int] = []
        self._unsynced_bytes, self._early_sync = 0, Background()
        self._start(shard)
        #: Where `discard` goes back to: a shard, and whether that had a file.
        self._synced = shard, False

    def _start(self, shard: int) -> None:
        self._shard = shard
        self._index = shards.empty_index(CHUNKS_PER_SHARD)
        self._end = _HEADER_BYTES
        self._has_file = False
        #: Where readers already take the shard's missing file for the fill value: up to which row.
        self._blank_until: int | None = None
        self._supersedes_a_chunk = False

    def resume(self, chunks: int, rows: int, needs_file: bool) -> None:
        """Keep the first `chunks` of the shard, which must hold the array up to `rows`.

        Raises `ValueError` or `FileNotFoundError` if the shard is damaged.
        """
        path = self._path(self._shard)
        if not needs_file and not os.path.exists(path):
            self._blank_until = rows
            return
        index, stamped_rows = shards.read_index(FileBlob(path), CHUNKS_PER_SHARD)
        if stamped_rows is not None and stamped_rows < rows:
            raise ValueError("the shard is older than its metadata")
        self._index[: chunks * ENTRY.size] = index[: chunks * ENTRY.size]
        ends = [start + size for start, size in _stored_entries(self._index)]
        self._end = max([_HEADER_BYTES, *ends])
        self._has_file = True
        self._synced = self._shard, True

    def _path(self, shard: int) -> str:
        return self._workspace.path(self._file_key(shard))

    @property
    def _is_durable(self) -> bool:
        return self._workspace.is_durable(self._key)

    def put(self, slot: int, chunk: Encoded) -> None:
        """Queue a chunk of the current shard, in place of any earlier version of it."""
        place = slot * ENTRY.size
        self._supersedes_a_chunk |= ENTRY.unpack_from(self._index, place)[0] != ABSENT
        if chunk is None:
            ENTRY.pack_into(self._index, place, ABSENT, ABSENT)
            return
        size = sum(map(len, chunk))
        ENTRY.pack_into(self._index, place, self._end, size)
        self._waiting += chunk
        self._end += size

    def write_waiting(self) -> None:
        """Put the queued chunks in the file, though no index points at them yet."""
        if not self._waiting:
            return
        pieces, self._waiting = self._waiting, []
        size = sum(map(len, pieces))
        if len(pieces[0]) < _LARGE_CHUNK_BYTES:
            pieces = [b"".join(pieces)]
        path = self._path(self._shard)
        with self._opened(path) as descriptor:
            files.write_at(descriptor, self._end - size, *pieces)
        self._unsynced_bytes += size
        is_due = self._workspace.syncs and self._unsynced_bytes > _EARLY_SYNC_BYTES
        if is_due and self._early_sync.is_done:
            # The disk works while the next frames are made, so the commit has less to wait for.
            self._unsynced_bytes = 0
            self._early_sync.start(lambda: files.sync(path))

    def _opened(self, path: str) -> contextlib.AbstractContextManager[int]:
        """The current shard's file, made if there is none and copied if it is not ours alone."""
        if not self._has_file and self._blank_until is not None:
            # Committed rows are read from this file once it exists, so it starts with an index.
            index = bytes(shards.empty_index(CHUNKS_PER_SHARD))
            with self._replacing(path) as temporary:
                files.write(temporary, shards.header(index, self._blank_until))
            self._has_file = True
        elif not self._has_file:
            files.remove(path)  # what a killed writer left
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self._has_file = True
            self._created.append(self._shard)
            return files.writing(path, os.O_CREAT)
        elif _is_linked(path):
            with self._replacing(path) as temporary:
                shutil.copyfile(path, temporary)
        return files.writing(path)

    @contextlib.contextmanager
    def _replacing(self, path: str) -> Iterator[str]:
        self._early_sync.finish()
        with files.replacing(path) as temporary:
            yield temporary
            if self._is_durable:
                files.sync(temporary)
        self._created.append(self._shard)

    def write_index(self, rows: int) -> None:
        """Make the current shard's chunks readable. They hold the array up to `rows`."""
        self.write_waiting()
        path = self._path(self._shard)
        if not self._has_file:
            self._blank_until = rows
            if os.path.lexists(path):
                # A killed writer's chunks would be read in place of the fill value.
                files.remove(path)
                self._created.append(self._shard)
            return
        entries = _stored_entries(self._index)
        live = sum(size for _, size in entries)
        has_room_for_stamp = all(start >= _HEADER_BYTES for start, _ in entries)
        if self._end - live > max(live, _DEAD_BYTES_TOLERATED) or not has_room_for_stamp:
            # Windows refuses this while a reader has the shard open.
            with contextlib.suppress(PermissionError):
                self._compact(path, rows)
                return
        header = shards.header(bytes(self._index), rows if has_room_for_stamp else None)
        with self._opened(path) as descriptor:
            if self._supersedes_a_chunk and self._is_durable:
                # Committed rows are about to be pointed at the new bytes.
                os.fsync(descriptor)
            files.write_at(descriptor, 0, header)
        self._supersedes_a_chunk = False
        self._unsynced.append(self._shard)

    def _compact(self, path: str, rows: int) -> None:
        """Rewrite the shard without the superseded versions of its growing last chunk."""
        index, end = bytearray(self._index), _HEADER_BYTES
        with (
            self._replacing(path) as temporary,
            files.writing(temporary, os.O_CREAT | os.O_TRUNC) as descriptor,
            open(path, "rb") as old,
        ):
            for slot, (start, size) in enumerate(ENTRY.iter_unpack(self._index)):
                if start != ABSENT:
                    old.seek(start)
                    files.write_at(descriptor, end, old.read(size))
                    ENTRY.pack_into(index, slot * ENTRY.size, end, size)
                    end += size
            files.write_at(descriptor, 0, shards.header(bytes(index), rows))
        self._index, self._end, self._supersedes_a_chunk = index, end, False

    def next_shard(self) -> None:
        self._start(self._shard + 1)

    def sync(self) -> None:
        """Wait until the disk has every index that was written, with its chunks."""
        self._early_sync.finish()
        if self._is_durable:
            for shard in self._unsynced:
                files.sync(self._path(shard))
            self._workspace.sync_parents(*map(self._path, self._created))
        self._unsynced.clear()
        self._created.clear()
        self._synced = self._shard, self._has_file

    def discard(self) -> None:
        """Give back the space of the chunks since the last `sync`."""
        with contextlib.suppress(OSError):
            self._early_sync.finish()
        first, had_file = self._synced
        first_new = first + 1 if had_file else first
        for shard in range(first_new, self._shard + 1):
            path = self._path(shard)
            files.remove(path)
            with contextlib.suppress(OSError):
                os.removedirs(os.path.dirname(path))
        path = self._path(first)
        if had_file and not _is_linked(path):
            # The index on disk, not ours, says which bytes are in use.
            index, _ = shards.read_index(FileBlob(path), CHUNKS_PER_SHARD)
            ends = [start + size for start, size in _stored_entries(index)]
            os.truncate(path, max(ends, default=_HEADER_BYTES))


class LargeAppender:
    """Chunks of nothing but the fill value take no room."""

    def __init__(
        self,
        workspace: Workspace,
        key: str,
        spec: ArraySpec,
        document: Document,
        encode: Encoder,
        number: int,
    ) -> None:
        """Write the array that `document` describes, from chunk `number` on."""
        self._spec, self._encode, self._number = spec, encode, number
        self._fill = fill_value(document["fill_value"], spec.dtype)
        self._shard_rows = CHUNKS_PER_SHARD * spec.chunks[0]
        zeros = (0,) * (len(spec.chunks) - 1)
        self._writer = ShardWriter(
            workspace,
            key,
            lambda shard: f"{key}/{chunk_key(document, (shard, *zeros))}",
            number // CHUNKS_PER_SHARD,
        )
        self._first_stored_row: int | None = None
        self._earlier_gaps: tuple[Span, ...] = ()
        self._shard_is_blank = True
        self._background = Background()
        self._encoded: list[Encoded] = []

    @property
    def _shard_start(self) -> int:
        return self._number // CHUNKS_PER_SHARD * self._shard_rows

    def resume(self, written: Written, rows: int) -> None:
        """Take over the first `rows` rows from disk. Raises as `ShardWriter.resume` does."""
        start = self._shard_start
        self._first_stored_row = written.first if written.first < rows else None
        self._earlier_gaps = written.until(start).gaps or ()
        self._shard_is_blank = not written.needs_file(start, rows)
        if rows > start:
            chunks = -(-(rows - start) // self._spec.chunks[0])
            self._writer.resume(chunks, rows, needs_file=not self._shard_is_blank)

    def add(self, chunks: list[Chunk]) -> None:
        """Take whole chunks. Slow compression goes on while the caller makes the next ones."""
        if not chunks:
            return
        self._write_encoded()
        size = sum(chunk.nbytes for chunk in chunks) if self._spec.compression != "none" else 0

        def encode_all() -> None:
            threads = 2 if size > _TWO_THREAD_BYTES else 1
            self._encoded = map_in_threads(self._encode_unless_blank, chunks, threads)

        if size > _BACKGROUND_BYTES:
            self._background.start(encode_all)
        else:
            encode_all()
            self._write_encoded()

    def _encode_unless_blank(self, chunk: Chunk) -> Encoded:
        return None if is_all(chunk, self._fill) else self._encode(chunk)

    def _write_encoded(self) -> None:
        self._background.finish()
        encoded, self._encoded = self._encoded, []
        for data in encoded:
            self._put(data)
            if (self._number + 1) % CHUNKS_PER_SHARD == 0:
                end = self._shard_start + self._shard_rows
                self._writer.write_index(end)
                self._writer.next_shard()
                self._earlier_gaps, self._shard_is_blank = self._gaps(end), True
            self._number += 1
        self._writer.write_waiting()

    def _put(self, data: Encoded) -> None:
        if data is not None:
            self._shard_is_blank = False
            if self._first_stored_row is None:
                self._first_stored_row = self._number * self._spec.chunks[0]
        self._writer.put(self._number % CHUNKS_PER_SHARD, data)

    def _gaps(self, rows: int) -> tuple[Span, ...]:
        is_a_gap = self._shard_is_blank and self._first_stored_row is not None
        if is_a_gap and rows > self._shard_start:
            return with_gap(self._earlier_gaps, self._shard_start, rows)
        return self._earlier_gaps

    def flush(self, tail: Chunk | None, rows: int) -> Written:
        """Put all `rows` rows on disk. The last of them are in `tail`, a chunk that will grow."""
        self._write_encoded()
        if tail is not None:
            self._put(self._encode_unless_blank(tail))
        if rows > self._shard_start:
            self._writer.write_index(rows)
        self._writer.sync()
        first = rows if self._first_stored_row is None else self._first_stored_row
        return Written(first, rows, self._gaps(rows))

    def discard(self) -> None:
        self._writer.discard()
