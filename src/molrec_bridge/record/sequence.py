"""The lazy sequence of frames that `record.trajectory` is, and its lazy columns."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike

from molrec_bridge.codec.keys import PACKED
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import checked_copy
from molrec_bridge.record.access import Access
from molrec_bridge.record.writer import LiveWriter

# From this many rows, one commit costs less than writing each frame to the journal as well.
_BULK_ROWS = 1_000_000


class Batch(NamedTuple):
    """Columns and keys of several frames.

    Attributes
    ----------
    offsets : ndarray
        Frame i owns the rows ``offsets[i]:offsets[i + 1]`` of each column.
    columns : dict of ndarray
        The rows of all the frames, end to end.
    keys : dict of ndarray
        A row for each frame.
    """

    offsets: Array
    columns: dict[str, Array]
    keys: dict[str, Array]


class FrameSequence:
    """Frames, read when indexed. A slice or a list of indices gives a view."""

    def __init__(self, access: Access, section: str, frames: range | Array | None = None) -> None:
        self._access, self._section, self._view = access, section, frames

    @property
    def _reader(self) -> SequenceReader:
        return self._access.sequence(self._section)

    @property
    def _frames(self) -> range | Array:
        if self._view is not None:
            return self._view
        return range(self._access.sequence_length(self._section))

    @property
    def _numbers(self) -> Array:
        return frame_numbers(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Frame: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> FrameSequence: ...
    def __getitem__(self, index: SupportsIndex | slice | Iterable[int]) -> Frame | FrameSequence:
        picked = pick_frames(self._frames, index)
        if not isinstance(picked, int):
            return FrameSequence(self._access, self._section, picked)
        system, state = self._reader.read(picked)
        # The system's arrays are read-only and shared; everything else is the caller's own.
        frame = Parts(system and system.shallow_copy(), state.copy()).joined()
        frame.units = self._access.units(self._section)
        return frame

    def __iter__(self) -> Iterator[Frame]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<FrameSequence of {len(self)} frames in {self._access.location.name}>"

    @property
    def layout(self) -> str:
        """`packed`, `ragged`, or `legacy` for a store from before version 1."""
        return self._reader.layout.kind

    @property
    def steps(self) -> Array | None:
        """The stored, strictly rising step of each frame."""
        series = self._reader.layout.steps
        return series.at_all(self._numbers) if series else None

    @property
    def times(self) -> Array | None:
        """The time of each frame, NaN where one has none."""
        series = self._reader.layout.times
        return series.at_all(self._numbers) if series else None

    def column(self, block: str, name: str) -> ColumnView:
        """One column, as a lazy array of frames by rows.

        Parameters
        ----------
        block : str
            Such as ``"atoms"``.
        name : str
            The column, such as ``"x"``.
        """
        return ColumnView(self._reader, self._frames, block, name)

    def values(self, key: str) -> Array:
        """A per-step key on every frame, masked where a frame lacks it.

        Parameters
        ----------
        key : str
            Its stored name, such as ``"pe"``. The values are in the record's units.
        """
        return self._reader.values(self._numbers, key)

    def batch(
        self, columns: Iterable[str] = (), keys: Iterable[str] = (), block: str = "atoms"
    ) -> Batch:
        """Columns end to end with per-frame offsets, and per-step keys, in the record's units.

        Parameters
        ----------
        columns : iterable of str
            Stored names, such as ``"x"``. For ASE's names, see `TrajectoryReader.gather`.
        keys : iterable of str
            The names that `values` takes.
        block : str, default "atoms"
            The block that has the columns.
        """
        reader, frames = self._reader, self._numbers
        columns, keys = ([given] if isinstance(given, str) else given for given in (columns, keys))
        return Batch(
            np.concatenate([[0], reader.counts(frames, block).cumsum()]),
            {name: reader.rows(frames, block, name) for name in columns},
            {name: reader.values(frames, name) for name in keys},
        )

    def _writer(self) -> LiveWriter:
        if self._view is not None or self._section != "trajectory":
            raise InputError("only record.trajectory itself can be appended to or truncated")
        return self._access.writer()

    def append(self, frame: Frame) -> None:
        """Add a copy of a frame. If the record held one structure, that becomes the frame before.

        Parameters
        ----------
        frame : Frame
            If it states other units than the record's, it is converted.
        """
        writer = self._writer()
        writer.frames.append(checked_copy(frame))
        writer.edits.assigned(frame)

    def extend(self, frames: Iterable[Frame]) -> None:
        """Add each of some frames.

        Parameters
        ----------
        frames : iterable of Frame
        """
        with self._writer().committing_at_end() if _is_bulk(frames) else contextlib.nullcontext():
            for frame in frames:
                self.append(frame)

    def truncate(self, n: int) -> None:
        """Keep only the first frames, as for a restart. The record changes all at once.

        Observables with a row for each frame are cut with them, and series on a clock of their
        own end at the last frame that is kept. Where runs were put end to end, the series of
        earlier runs stay whole.

        Parameters
        ----------
        n : int
            How many frames to keep, from 0 to the number that there are.
        """
        writer = self._writer()
        is_integer = isinstance(n, SupportsIndex) and not isinstance(n, bool)
        if not is_integer or not 0 <= operator.index(n) <= len(self):
            raise InputError(
                f"{writer.location.name} has {len(self)} frames, and cannot be truncated to {n!r}"
            )
        writer.truncate(operator.index(n))

    def flush(self) -> None:
        """Make everything written so far durable."""
        self._writer().commit()


def _is_bulk(frames: Iterable[Frame]) -> bool:
    """Whether the frames exist already, and are large together. A generator may be a long run."""
    if not isinstance(frames, list | tuple | FrameSequence) or not len(frames):
        return False
    first = frames[0]
    rows = sum(block.count for block in first.values()) if isinstance(first, Frame) else 0
    return rows * len(frames) >= _BULK_ROWS


class ColumnView:
    """A column as a lazy array of frames by rows, which are indexed independently."""

    def __init__(
        self, reader: SequenceReader, frames: range | Array, block: str, name: str
    ) -> None:
        self._reader, self._frames, self._block, self._name = reader, frames, block, name
        self._stored = reader.stored_column(block, name)
        # A stored array shows its type without a frame being read.
        probed = frames[:0] if self._stored else frames[:1]
        first = reader.rows(np.array(probed, np.int64), block, name)
        self.dtype, self._trailing = first.dtype, first.shape[1:]
        sample = frames[:1] if len(frames) else range(reader.length)[:1]
        self._rows = int(reader.counts(np.array(sample, np.int64), block).sum())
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
        frames = pick_frames(self._frames, frame_index)
        values = self._read(np.atleast_1d(np.asarray(frames, np.int64)), row_index)
        if rest:
            leading = (slice(None),) * (values.ndim - len(self._trailing))
            values = values[(*leading, *rest)]
        return values[0] if isinstance(frames, int) else values

    def _read(self, frames: Array, row_index: Any) -> Array:
        counts = self._reader.counts(frames, self._block)
        if (counts != counts[:1]).any():
            raise InputError(
                f"the rows of {self._block} change from frame to frame; use batch() for those"
            )
        count = int(counts[0]) if len(counts) else self._rows
        layout = self._reader.layout
        layout.store.limits.check("rows", count, f"{layout.store.name}: {self._block}")
        rows = np.arange(count)[row_index]
        values: Array = np.empty((len(frames), *rows.shape, *self._trailing), self.dtype)
        if self._stored and rows.size and self._is_tiled(self._stored, count):
            return _from_tiles(self._stored, frames, rows, values)
        # A few frames at a time, so that picking a few rows never holds all of them.
        step = max(1, (1 << 18) // max(1, count))
        for start in range(0, len(frames), step):
            some = frames[start : start + step]
            piece = self._reader.rows(some, self._block, self._name)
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


def frame_numbers(frames: range | Array) -> Array:
    if isinstance(frames, range):
        return np.arange(frames.start, frames.stop, frames.step)
    return frames


def pick_frames(frames: range | Array, index: Any) -> int | range | Array:
    """The frame numbers that an integer, a slice, a list of integers or a mask selects."""
    if isinstance(index, slice):
        return frames[index]
    if type(index) is not int and (not hasattr(index, "__index__") or np.ndim(index)):
        chosen = np.asarray(index)
        if chosen.dtype == bool and chosen.shape == (len(frames),):
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise TypeError(
                f"frames are indexed by integers, slices or lists, not by {index!r:.60}"
            )
        return _pick_many(frames, chosen)
    number = operator.index(index)
    if not -len(frames) <= number < len(frames):
        raise IndexError(f"there is no frame {number} among {len(frames)} frames")
    return int(frames[number])


def _pick_many(frames: range | Array, chosen: Array) -> Array:
    if not len(chosen):
        return np.empty(0, np.int64)
    lowest, highest = chosen.item(chosen.argmin()), chosen.item(chosen.argmax())
    for extreme in (lowest, highest):
        pick_frames(frames, extreme)  # raises if there is no such frame
    chosen = chosen.astype(np.int64)
    if lowest < 0:
        chosen %= len(frames)
    if not isinstance(frames, range):
        return frames[chosen]
    return chosen if (frames.start, frames.step) == (0, 1) else frames.start + frames.step * chosen
