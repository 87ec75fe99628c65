"""Growing an array along its first axis."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import DamageError
from molrec_bridge.storage import files, forms, nodes, shards
from molrec_bridge.storage.array import StoredArray
from molrec_bridge.storage.forms import ArraySpec
from molrec_bridge.storage.metadata import chunk_key, fill_value
from molrec_bridge.storage.parallel import map_in_two_threads
from molrec_bridge.storage.pipeline import chunk_encoder
from molrec_bridge.storage.shard_writer import Encoded, ShardWriter, replacing
from molrec_bridge.storage.shards import CHUNKS_PER_SHARD, CHUNKS_PER_SMALL_SHARD
from molrec_bridge.storage.store import METADATA, Document
from molrec_bridge.storage.workspace import Workspace
from molrec_bridge.storage.written import Span, Written, is_all, with_gap

Rows = NDArray[Any]

# Below this, starting a thread costs more than it saves.
_PARALLEL_BYTES = 256 << 10


class Appender:
    """Takes rows, and makes them part of the array in two steps: `flush`, then `declare`."""

    def __init__(self, workspace: Workspace, key: str, spec: ArraySpec, rows: int) -> None:
        """Use `create` or `resume`."""
        self._workspace, self.key, self._spec = workspace, key, spec
        #: Applied to each chunk as it is encoded. Applying it again must change nothing.
        self.rounding: Callable[[Rows], Rows] | None = None
        #: Whether a value that never changes may be stored as the fill value, with no chunks.
        self.allows_constant = True
        self.rows = rows
        self._flushed_rows: int | None = None
        #: The metadata on disk, if there is any.
        self._declared: Document | None = None
        self._chunk_rows = spec.chunks[0]
        #: The number of the first chunk that is not in a shard, and how full the last chunk is.
        self._number, self._tail_rows = divmod(rows, self._chunk_rows)
        self._tail: Rows | None = None
        #: A small array keeps its whole chunks here. A large one has `_shards`.
        self._early: list[Rows] = []
        self._shards: ShardWriter | None = None
        #: The first row in a file, the gaps before this shard, and whether it is one so far.
        self._first_row: int | None = None
        self._gaps: tuple[Span, ...] = ()
        self._shard_is_blank = True

    @classmethod
    def create(cls, workspace: Workspace, key: str, spec: ArraySpec, start: int) -> Appender:
        """A new array whose first `start` rows read as its fill value."""
        files.remove(workspace.path(key))
        self = cls(workspace, key, spec, start)
        self._use(spec.document(small=True, padded=True))
        if self._tail_rows:
            self._tail = self._blank_chunk()
        if self._number < CHUNKS_PER_SMALL_SHARD and spec.can_be_small:
            self._early, self._number = [self._blank_chunk() for _ in range(self._number)], 0
        return self

    @classmethod
    def resume(cls, workspace: Workspace, array: StoredArray, rows: int) -> Appender:
        """Continue an array after `rows` rows, whatever a crash left beyond them."""
        spec = ArraySpec.of(array)
        self = cls(workspace, array.key, spec, rows)
        self._declared, self._flushed_rows = array.document, rows
        self._written = array.written
        is_small = forms.is_small(array.document)
        self._use(spec.document(small=True, padded=True) if is_small else array.document)
        if is_small:
            self._number, self._tail_rows = 0, 0
            self._early = self._cut(array.read((0, rows)))
            self._document = array.document
            return self
        if self._tail_rows:
            self._tail = self._blank_chunk()
            self._tail[: self._tail_rows] = array.read((rows - self._tail_rows, rows))
        try:
            self._resume_shard(array.written)
        except (ValueError, FileNotFoundError) as error:
            raise DamageError(
                f"{array.store.name}: cannot append, because {self.key} is damaged at its end "
                f"({error}); mrec validate names the frames that can be saved"
            ) from None
        return self

    def _resume_shard(self, written: Written) -> None:
        shard, slot = divmod(self._number, CHUNKS_PER_SHARD)
        start = self._shard_start
        self._first_row = written.first if written.first < self.rows else None
        self._gaps = tuple((a, min(b, start)) for a, b in written.gaps or () if a < start)
        self._shard_is_blank = not written.needs_file(start, self.rows)
        self._shards = ShardWriter(self._workspace, self.key, self._file_key, shard)
        if self.rows > start:
            self._shards.resume(slot + bool(self._tail_rows), self.rows, not self._shard_is_blank)

    def _use(self, document: Document) -> None:
        """From here on, write chunks as this metadata says."""
        spec = self._spec
        codecs = document["codecs"][0]["configuration"]["codecs"]
        self._document = document
        self._fill = fill_value(document["fill_value"], spec.dtype)
        self._encode_chunk = chunk_encoder(codecs, spec.chunks, spec.dtype)

    def _file_key(self, shard: int) -> str:
        place = (shard, *(0 for _ in self._spec.chunks[1:]))
        return f"{self.key}/{chunk_key(self._document, place)}"

    @property
    def _small_file(self) -> str:
        return self._workspace.path(f"{self.key}/{'.'.join('0' * len(self._spec.chunks))}")

    @property
    def _shard_start(self) -> int:
        return (self._number - self._number % CHUNKS_PER_SHARD) * self._chunk_rows

    def _blank_chunk(self) -> Rows:
        return np.full(self._spec.chunks, self._fill, self._spec.dtype)

    def _rows_in_memory(self) -> list[Rows]:
        return self._early if self._tail is None else [*self._early, self._tail[: self._tail_rows]]

    def append(self, *pieces: Rows) -> None:
        """Add rows. The whole chunks of a large array go to its file now."""
        if self._declared is not None and self._declared["shape"][0] > self.rows:
            # Otherwise the shards would come to look older than the metadata.
            self.flush()
            self.declare()
        self.rows += sum(map(len, pieces))
        chunks = self._cut(*pieces)
        if self._shards is not None:
            self._write(chunks)
            return
        self._early += chunks
        if self._has_outgrown_small:
            self._become_large()

    def _cut(self, *pieces: Rows) -> list[Rows]:
        """The chunks that these rows complete. The rest stay in the tail."""
        length, chunks = self._chunk_rows, []
        for rows in pieces:
            done = 0
            while done < len(rows):
                if not self._tail_rows and len(rows) - done >= length:
                    chunks.append(rows[done : done + length])
                    done += length
                    continue
                if self._tail is None:
                    self._tail = self._blank_chunk()
                taken = min(length - self._tail_rows, len(rows) - done)
                self._tail[self._tail_rows : self._tail_rows + taken] = rows[done : done + taken]
                done += taken
                self._tail_rows += taken
                if self._tail_rows == length:
                    chunks.append(self._tail)
                    self._tail, self._tail_rows = None, 0
        return chunks

    @property
    def _has_outgrown_small(self) -> bool:
        room = CHUNKS_PER_SMALL_SHARD * self._chunk_rows
        return bool(self._number) or self.rows > room or not self._spec.can_be_small

    def _constant(self) -> Rows | None:
        """The value of every row so far, if it can serve as the fill value."""
        has_every_row = self.rows and not self._number and self._spec.can_be_small
        if self.allows_constant and has_every_row and not self.rounding:
            return forms.constant_of(self._rows_in_memory())
        return None

    def _become_large(self) -> None:
        spec = self._spec
        is_padded = spec.is_plain and forms.is_padded(self._rows_in_memory(), self._fill)
        self._use(spec.document(small=False, padded=is_padded, constant=self._constant()))
        if self._tail is not None:
            self._tail[self._tail_rows :] = self._fill
        shard = self._number // CHUNKS_PER_SHARD
        self._shards = ShardWriter(self._workspace, self.key, self._file_key, shard)
        chunks, self._early, self._flushed_rows = self._early, [], None
        self._write(chunks)

    def _write(self, chunks: list[Rows]) -> None:
        assert self._shards is not None
        is_slow = self._spec.compression != "none"
        is_heavy = is_slow and sum(chunk.nbytes for chunk in chunks) > _PARALLEL_BYTES
        encoded = (map_in_two_threads if is_heavy else map)(self._encode_unless_blank, chunks)
        for chunk, data in zip(chunks, encoded, strict=True):
            self._put(chunk, data)
            self._number += 1
            if not self._number % CHUNKS_PER_SHARD:
                self._finish_shard(self._shards)
        self._shards.write_waiting()

    def _encode(self, chunk: Rows) -> tuple[Any, bytes]:
        return self._encode_chunk(self.rounding(chunk) if self.rounding else chunk)

    def _encode_unless_blank(self, chunk: Rows) -> Encoded:
        return None if is_all(chunk, self._fill) else self._encode(chunk)

    def _put(self, chunk: Rows, data: Encoded) -> None:
        assert self._shards is not None
        if data is not None:
            self._shard_is_blank = False
            if self._first_row is None:
                self._first_row = self._number * self._chunk_rows
        elif self._first_row is not None and not self._spec.is_plain:
            # It compresses to a few bytes, and release 0.1.0 would call its absence damage.
            data = self._encode(chunk)
        self._shards.put(self._number % CHUNKS_PER_SHARD, data)

    def _finish_shard(self, writer: ShardWriter) -> None:
        stop = self._number * self._chunk_rows
        writer.write_index(stop)
        writer.next_shard()
        if self._shard_is_blank and self._first_row is not None:
            self._gaps = with_gap(self._gaps, stop - CHUNKS_PER_SHARD * self._chunk_rows, stop)
        self._shard_is_blank = True

    def flush(self) -> None:
        """Put every row on disk, where a reader of the next metadata finds it."""
        if self._shards is None and self._has_outgrown_small:
            self._become_large()
        if self.rows == self._flushed_rows:
            first, last, gaps = self._written
            gaps = gaps and tuple((a, min(b, self.rows)) for a, b in gaps if a < self.rows)
            self._written = Written(min(first, self.rows), min(last, self.rows), gaps)
        elif self._shards is None:
            self._written = self._flush_small()
        else:
            self._written = self._flush_large(self._shards)
        self._flushed_rows = self.rows

    def _flush_small(self) -> Written:
        constant = self._constant()
        self._document = self._spec.document(small=True, padded=True, constant=constant)
        is_blank = all(is_all(rows, self._fill) for rows in self._rows_in_memory())
        if is_blank or constant is not None:
            return Written(self.rows, self.rows)
        chunks = self._early if self._tail is None else [*self._early, self._tail]
        encoded = [b"".join(self._encode(chunk)) for chunk in chunks]
        data = shards.pack(encoded, CHUNKS_PER_SMALL_SHARD, self.rows)
        # Declaring syncs the folder.
        with replacing(self._small_file, self._workspace.is_durable(self.key)) as temporary:
            files.write(temporary, data)
        return Written(0, self.rows)

    def _flush_large(self, writer: ShardWriter) -> Written:
        if self._tail is not None:
            self._put(self._tail, self._encode_unless_blank(self._tail))
        gaps = self._gaps
        if self.rows > self._shard_start:
            writer.write_index(self.rows)
            if self._shard_is_blank and self._first_row is not None:
                gaps = with_gap(gaps, self._shard_start, self.rows)
        writer.sync()
        return Written(self.rows if self._first_row is None else self._first_row, self.rows, gaps)

    def declare(self) -> None:
        """Give the array the length that was flushed."""
        document = self._document | {
            "shape": [self.rows, *self._spec.chunks[1:]],
            "attributes": self._written.noted_in(self._document["attributes"]),
        }
        if document == self._declared:
            return
        self._workspace.put(f"{self.key}/{METADATA}", nodes.serialize(document))
        self._declared = document
        needs_small_file = self._shards is None and self._written.first < self.rows
        if not needs_small_file and os.path.lexists(self._small_file):
            files.remove(self._small_file)
            if self._workspace.is_durable(self.key):
                self._workspace.sync_parents(self._small_file)

    def discard(self) -> None:
        """Give back the space of rows that were never flushed."""
        if self._shards is not None:
            self._shards.discard()
        if self._declared is None:
            files.remove(self._workspace.path(self.key))
