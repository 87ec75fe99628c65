"""One column over all frames, as a lazy array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from molrec_bridge.codec.read.bulk import joined_rows, pick, row_counts, stored_column
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.layouts import PACKED
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array


class ColumnView:
    """A column as a lazy array of frames by rows, which are indexed independently."""

    def __init__(
        self, reader: SequenceReader, frames: range | Array, block: str, name: str
    ) -> None:
        self._reader, self._frames, self._block, self._name = reader, frames, block, name
        self._stored = stored_column(reader, block, name)
        # A stored array shows its type without a frame being read.
        probed = frames[:0] if self._stored else frames[:1]
        first = joined_rows(reader, np.array(probed, np.int64), block, name)
        self.dtype, self._trailing = first.dtype, first.shape[1:]
        sample = frames[:1] if len(frames) else range(reader.length)[:1]
        self._rows = int(row_counts(reader, np.array(sample, np.int64), block).sum())
        self.shape = (len(frames), self._rows, *self._trailing)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"ColumnView({self._block}/{self._name}, shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values = self[:]
        if np.ma.isMaskedArray(values):
            raise InputError(f"{self._name} has nulls; index it with [:] to get a masked array")
        return np.asarray(values, dtype)

    def __getitem__(self, index: Any) -> Array:
        indices = index if isinstance(index, tuple) else (index,)
        frame_index, *others = indices or (slice(None),)
        row_index, *rest = others or [slice(None)]
        if frame_index is Ellipsis or row_index is Ellipsis:
            return self[:][index]  # type: ignore[no-any-return]
        frames = pick(self._frames, frame_index)
        values = self._read(np.atleast_1d(np.asarray(frames, np.int64)), row_index)
        if rest:
            leading = (slice(None),) * (values.ndim - len(self._trailing))
            values = values[(*leading, *rest)]
        return values[0] if isinstance(frames, int) else values

    def _read(self, frames: Array, row_index: Any) -> Array:
        counts = row_counts(self._reader, frames, self._block)
        if (counts != counts[:1]).any():
            raise InputError(
                f"the rows of {self._block} change from frame to frame; use batch() for those"
            )
        count = int(counts[0]) if len(counts) else self._rows
        layout = self._reader.layout
        layout.store.limits.check("rows", count, f"{layout.store.name}: {self._block}")
        rows = np.arange(count)[row_index]
        values: Array = np.empty((len(frames), *rows.shape, *self._trailing), self.dtype)
        if self._stored and rows.size and self._is_tiled(self._stored[1], count):
            return _from_tiles(self._stored[1], frames, rows, values)
        # A few frames at a time, so that picking a few rows never holds all of them.
        step = max(1, (1 << 18) // max(1, count))
        for start in range(0, len(frames), step):
            some = frames[start : start + step]
            piece = joined_rows(self._reader, some, self._block, self._name)
            if np.ma.isMaskedArray(piece):
                values = np.ma.asarray(values)
            if np.result_type(piece.dtype, values.dtype) != values.dtype:
                values = values.astype(np.result_type(piece.dtype, values.dtype))
            by_frame = piece.reshape(len(some), count, *self._trailing)
            values[start : start + step] = by_frame[:, row_index]
        return values

    def _is_tiled(self, column: Column, count: int) -> bool:
        array = column.array
        return (
            self._reader.layout.kind == PACKED
            and column.validity is None
            and array.shape[1:] == (count, *self._trailing)
            and array.chunks[1] < count
        )


def _from_tiles(column: Column, frames: Array, rows: Array, values: Array) -> Array:
    """Read only the tiles that hold the rows."""
    array, low, high = column.array, int(rows.min()), int(rows.max()) + 1
    if len(frames) and frames.max() >= array.shape[0]:
        column.rows(column.length, column.length + 1)  # raises, and says that the array is short
    bands = frames // array.chunks[0]
    for places in np.split(np.arange(len(frames)), np.flatnonzero(np.diff(bands)) + 1):
        if len(places):
            first, last = int(frames[places].min()), int(frames[places].max())
            band = array.read((first, last + 1), (low, high))
            values[places] = band[frames[places] - first][:, rows - low]
    return values
