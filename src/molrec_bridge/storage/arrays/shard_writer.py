"""Adding encoded chunks to the shards of one array without ever overwriting committed bytes."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator

from molrec_bridge.storage import files
from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.compressors import Buffer
from molrec_bridge.storage.arrays.shards import ABSENT, CHUNKS_PER_SHARD, ENTRY
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.parallel import Background
from molrec_bridge.storage.stores.blobs import FileBlob

#: A chunk's bytes and their checksum, or None for a chunk that is left out.
Encoded = tuple[Buffer, bytes] | None

_HEADER_BYTES = shards.header_bytes(CHUNKS_PER_SHARD)
_DEAD_BYTES_TOLERATED = 64 << 10
_EARLY_SYNC_BYTES = 2 << 20
# From this size, joining chunks costs more than writing them one by one.
_LARGE_CHUNK_BYTES = 128 << 10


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
