"""Growing an array of the large form by whole chunks, and noting which files it needs."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from molrec_bridge.storage.arrays.codecs import Encoder
from molrec_bridge.storage.arrays.forms import ArraySpec
from molrec_bridge.storage.arrays.metadata import chunk_key, fill_value
from molrec_bridge.storage.arrays.shard_writer import Encoded, ShardWriter
from molrec_bridge.storage.arrays.shards import CHUNKS_PER_SHARD
from molrec_bridge.storage.arrays.written import Span, Written, is_all, with_gap
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.parallel import Background, map_in_threads
from molrec_bridge.storage.seals import Document

Chunk = NDArray[Any]

# Below this, starting a thread costs more than it saves.
_BACKGROUND_BYTES = 256 << 10
# A column this large is most of its batch, so no other column keeps a second core busy.
_TWO_THREAD_BYTES = 1 << 20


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
        self._encoded: list[tuple[Chunk, Encoded]] = []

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
            encoded = map_in_threads(self._encode_unless_blank, chunks, threads)
            self._encoded = list(zip(chunks, encoded, strict=True))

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
        for chunk, data in encoded:
            self._put(chunk, data)
            if (self._number + 1) % CHUNKS_PER_SHARD == 0:
                end = self._shard_start + self._shard_rows
                self._writer.write_index(end)
                self._writer.next_shard()
                self._earlier_gaps, self._shard_is_blank = self._gaps(end), True
            self._number += 1
        self._writer.write_waiting()

    def _put(self, chunk: Chunk, data: Encoded) -> None:
        if data is not None:
            self._shard_is_blank = False
            if self._first_stored_row is None:
                self._first_stored_row = self._number * self._spec.chunks[0]
        elif self._first_stored_row is not None and not self._spec.is_plain:
            # It compresses to a few bytes, and release 0.1.0 would call its absence damage.
            data = self._encode(chunk)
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
            self._put(tail, self._encode_unless_blank(tail))
        if rows > self._shard_start:
            self._writer.write_index(rows)
        self._writer.sync()
        first = rows if self._first_stored_row is None else self._first_stored_row
        return Written(first, rows, self._gaps(rows))

    def discard(self) -> None:
        self._writer.discard()
