"""Growing an array along its first axis."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import DamageError
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays import forms, shards
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import Encoder, chunk_encoder
from molrec_bridge.storage.arrays.forms import ArraySpec
from molrec_bridge.storage.arrays.metadata import Written, chunk_key, fill_value, is_all
from molrec_bridge.storage.arrays.shard_writer import LargeAppender
from molrec_bridge.storage.arrays.shards import CHUNKS_PER_SMALL_SHARD
from molrec_bridge.storage.arrays.xtc_grid import XtcGrid
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.files import replacing
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA

Rows = NDArray[Any]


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
        self._chunk_rows = spec.chunks[0]
        self._flushed_rows: int | None = None
        self._written = Written(rows, rows)
        #: The metadata on disk, if there is any, and the form that the next will have.
        self._declared: Document | None = None
        self._document = self._small_document = spec.document(small=True, padded=True)
        self._fill = fill_value(spec.fill, spec.dtype)
        #: The last chunk while it is not full, and how many rows it has.
        self._tail: Rows | None = None
        self._tail_rows = 0
        #: A small array keeps its whole chunks in memory, and a large one passes them on.
        self._whole_chunks: list[Rows] = []
        self._encoded_chunks: list[bytes] = []
        self._large: LargeAppender | None = None
        self._may_have_small_file = True
        #: Chunks of the fill value before those, too many for the small form.
        self._skipped_chunks = 0

    @classmethod
    def create(cls, workspace: Workspace, key: str, spec: ArraySpec, start: int) -> Appender:
        """A new array whose first `start` rows read as its fill value."""
        files.remove(workspace.path(key))
        self = cls(workspace, key, spec, start)
        chunks, self._tail_rows = divmod(start, self._chunk_rows)
        if self._tail_rows:
            self._tail = self._blank_chunk()
        if self._fits_small:
            self._whole_chunks = [self._blank_chunk() for _ in range(chunks)]
        else:
            self._skipped_chunks = chunks
        return self

    @classmethod
    def resume(cls, workspace: Workspace, array: StoredArray, rows: int) -> Appender:
        """Continue an array after `rows` rows, whatever a crash left beyond them."""
        self = cls(workspace, array.key, ArraySpec.of(array), rows)
        self._declared = self._document = array.document
        self._flushed_rows, self._written = rows, array.written.until(rows)
        if forms.is_small(array.document):
            self._whole_chunks = self._cut(array.read((0, rows)))
            return self
        chunks = rows // self._chunk_rows
        large = self._start_large(array.document, chunks)
        self._cut(array.read((chunks * self._chunk_rows, rows)))
        try:
            large.resume(array.written, rows)
        except (ValueError, FileNotFoundError) as error:
            raise DamageError(
                f"{array.store.name}: cannot append, because {self.key} is damaged at its end "
                f"({error}); mrec validate names the frames that can be saved"
            ) from None
        return self

    def _encoder(self, document: Document) -> Encoder:
        codecs = document["codecs"][0]["configuration"]["codecs"]
        encode = chunk_encoder(codecs, self._spec.chunks, self._spec.dtype)
        return lambda chunk: encode(self.rounding(chunk) if self.rounding else chunk)

    def _start_large(self, document: Document, number: int) -> LargeAppender:
        self._document = document
        self._fill = fill_value(document["fill_value"], self._spec.dtype)
        self._large = LargeAppender(
            self._workspace, self.key, self._spec, document, self._encoder(document), number
        )
        return self._large

    @property
    def _small_file(self) -> str:
        name = chunk_key(self._small_document, (0,) * len(self._spec.chunks))
        return self._workspace.path(f"{self.key}/{name}")

    @property
    def _padding(self) -> Rows | int:
        """What follows the last row in its chunk. No integer stands for NaN."""
        return 0 if isinstance(self._spec.compression, XtcGrid) else self._fill

    def _blank_chunk(self) -> Rows:
        return np.full(self._spec.chunks, self._padding, self._spec.dtype)

    def _rows_in_memory(self) -> list[Rows]:
        tail = [] if self._tail is None else [self._tail[: self._tail_rows]]
        return self._whole_chunks + tail

    def append(self, *pieces: Rows) -> None:
        """Add rows that nobody will change."""
        if self._declared is not None and self._declared["shape"][0] > self.rows:
            # A crash left the array too long, and its shards would come to look outdated.
            self.declare()
        self.rows += sum(map(len, pieces))
        chunks = self._cut(*pieces)
        if self._large is not None:
            self._large.add(chunks)
            return
        self._whole_chunks += chunks
        if not self._fits_small:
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
    def _fits_small(self) -> bool:
        return self._spec.can_be_small and self.rows <= CHUNKS_PER_SMALL_SHARD * self._chunk_rows

    def _constant(self) -> Rows | None:
        """The value of every row so far, if it can serve as the fill value."""
        has_every_row = self.rows and not self._skipped_chunks and self._spec.can_be_small
        if self.allows_constant and has_every_row and not self.rounding:
            return forms.constant_of(self._rows_in_memory())
        return None

    def _become_large(self) -> None:
        is_padded = self._spec.is_plain and forms.is_padded(self._rows_in_memory(), self._fill)
        document = self._spec.document(small=False, padded=is_padded, constant=self._constant())
        large = self._start_large(document, self._skipped_chunks)
        if self._tail is not None:
            self._tail[self._tail_rows :] = self._padding
        large.add(self._whole_chunks)
        self._whole_chunks, self._encoded_chunks = [], []

    @property
    def has_changes(self) -> bool:
        return self._declared is None or self._declared["shape"][0] != self.rows

    @property
    def is_declared(self) -> bool:
        """Whether readers can find the array."""
        return self._declared is not None

    def commit(self) -> None:
        """Make every row part of the array."""
        self.flush()
        self.declare()

    def flush(self) -> None:
        """Put every row on disk, where a reader of the next metadata finds it."""
        if self.rows == self._flushed_rows:
            return
        if self._large is None and not self._fits_small:
            self._become_large()
        if self._large is None:
            self._written = self._flush_small()
        else:
            self._written = self._large.flush(self._tail, self.rows)
        self._flushed_rows = self.rows

    def _flush_small(self) -> Written:
        constant = self._constant()
        if constant is not None:
            self._document = self._spec.document(small=True, padded=True, constant=constant)
            return Written(self.rows, self.rows)
        self._document = self._small_document
        if all(is_all(rows, self._fill) for rows in self._rows_in_memory()):
            return Written(self.rows, self.rows)
        encode = self._encoder(self._document)
        for chunk in self._whole_chunks[len(self._encoded_chunks) :]:
            self._encoded_chunks.append(b"".join(encode(chunk)))
        tail = [] if self._tail is None else [b"".join(encode(self._tail))]
        data = shards.pack(self._encoded_chunks + tail, CHUNKS_PER_SMALL_SHARD, self.rows)
        # Declaring syncs the folder.
        is_durable = self._workspace.is_durable(self.key)
        with replacing(self._small_file, is_durable) as temporary:
            files.write(temporary, data, is_durable)
        return Written(0, self.rows)

    def declare(self) -> None:
        """Give the array the length that was flushed."""
        document = self._document | {
            "shape": [self.rows, *self._spec.chunks[1:]],
            "attributes": self._written.noted_in(self._document["attributes"]),
        }
        self._workspace.put(f"{self.key}/{METADATA}", nodes.serialize(document))
        self._declared = document
        if self._large is None and self._written.first < self.rows:
            self._may_have_small_file = True
        elif self._may_have_small_file:
            self._remove_small_file()

    def _remove_small_file(self) -> None:
        if os.path.lexists(self._small_file):
            files.remove(self._small_file)
            if self._workspace.is_durable(self.key):
                self._workspace.sync_parents(self._small_file)
        self._may_have_small_file = False

    def discard(self) -> None:
        """Give back the space of rows that were never flushed."""
        if self._large is not None:
            self._large.discard()
        if self._declared is None:
            files.remove(self._workspace.path(self.key))
