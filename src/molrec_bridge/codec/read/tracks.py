"""Where each frame's rows, cell, step and time are, in either layout."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from molrec_bridge.codec.keys import BOX_PARTS
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.foreign import Padding, malformed
from molrec_bridge.codec.read.row_cache import Runs
from molrec_bridge.errors import MolRecError
from molrec_bridge.model import Array, Block, Box
from molrec_bridge.model.block import repeated
from molrec_bridge.storage.seals import Document

Span = tuple[int, int]

_NO_ROWS = np.empty(0)
_FEW_FRAMES = 8
_MOST_UPDATES_HELD = 1 << 21


class Updates:
    """The frames at which something changed. Without an index, update j is at frame j."""

    def __init__(self, index: Column | None, count: int, frames: int) -> None:
        self.index, self.count = index, count
        if index is not None:
            # Entries that a crash left past the commit marker do not count.
            self.count = index.length
            if index.length and index.item(index.length - 1) >= frames:
                self.count = bisect.bisect_left(range(index.length), frames, key=index.item)
            if self.count > frames:
                raise malformed(index, "does not ascend")
        self._skipped = frames - self.count
        self.is_dense = not self._skipped
        self._last = 0, 0, -1
        self._whole_index: Array | None = None

    def find(self, frame: int) -> int:
        """The latest update at or before `frame`, or -1."""
        if self.index is None or not self._skipped:
            return min(frame, self.count - 1)
        start, stop, update = self._last
        if start <= frame < stop:
            return update
        at = self.index.item
        if frame == stop and update + 1 < self.count and at(update + 1) == frame:
            update += 1
        else:
            low, high = max(0, frame - self._skipped), min(frame + 1, self.count)
            update = bisect.bisect_right(range(self.count), frame, low, high, key=at) - 1
        start = at(update) if update >= 0 else 0
        stop = at(update + 1) if update + 1 < self.count else self.count + self._skipped
        if not start <= frame < stop or (update > 0 and at(update - 1) >= start):
            raise malformed(self.index, "does not ascend")
        self._last = start, stop, update
        return update

    def find_all(self, frames: Array) -> Array:
        if self.index is None or not self._skipped:
            return np.asarray(np.minimum(frames, self.count - 1))
        if len(frames) < _FEW_FRAMES or self.count > _MOST_UPDATES_HELD:
            return np.array([self.find(frame) for frame in frames.tolist()], np.int64)
        if self._whole_index is None:
            whole = self.index.rows(0, self.count).astype(np.int64)
            if (whole[1:] <= whole[:-1]).any() or (whole[:1] < 0).any():
                raise malformed(self.index, "does not ascend")
            self._whole_index = whole
        return np.asarray(self._whole_index.searchsorted(frames, side="right") - 1)

    def frames_of(self, first: int, last: int) -> Span:
        """The frames that use the updates from `first` to `last`, both included."""
        at = self.index.item if self.index else int
        frames = self.count + self._skipped
        return at(first), at(last + 1) if last + 1 < self.count else frames


class Track:
    """One block through the run: `rows` rows in every update, or else as `offset` says."""

    def __init__(
        self, template: Block, updates: Updates, rows: int | None, offset: Column | None = None
    ) -> None:
        #: An empty block with the shape, targets and units that every frame's has.
        self.template = template
        self.updates, self.rows, self.offset = updates, rows, offset
        self.columns: dict[str, Column] = {}
        self.padding: Padding | None = None

    @property
    def is_padded(self) -> bool:
        return self.padding is not None

    def span(self, frame: int) -> Span | None:
        """The frame's rows, or None before the block's first update."""
        update = frame if self.updates.is_dense else self.updates.find(frame)
        if update < 0:
            return None
        if self.offset is None:
            rows = self.rows or 0
            return update * rows, (update + 1) * rows
        start, stop = self.offset.item(update), self.offset.item(update + 1)
        if not 0 <= start <= stop:
            raise malformed(self.offset, "does not ascend")
        return start, stop

    def spans(self, frames: Array) -> tuple[Array, Array]:
        """Where each frame's rows start, and how many it has: none where the block is absent."""
        updates, present = frames, None
        if not self.updates.is_dense:
            updates = self.updates.find_all(frames)
            present, updates = updates >= 0, np.maximum(updates, 0)
        if self.offset is None:
            starts = updates * (self.rows or 0)
            counts = np.full(len(frames), self.rows or 0)
        elif not self.updates.count:
            return updates, updates
        else:
            bounds = self.offset.pick(Runs(np.concatenate([updates, updates + 1]))).astype(np.int64)
            starts, stops = bounds.reshape(2, -1)
            counts = stops - starts
            if np.count_nonzero((stops < starts) | (starts < 0)):
                raise malformed(self.offset, "does not ascend")
        return starts, counts if present is None else counts * present

    def frames_of_rows(self, start: int, stop: int) -> Span:
        if self.offset is None:
            first, last = start // (self.rows or 1), (stop - 1) // (self.rows or 1)
        else:
            entries = range(self.updates.count + 1)
            first = bisect.bisect_right(entries, start, key=self.offset.item) - 1
            last = bisect.bisect_left(entries, stop, key=self.offset.item) - 1
        end = self.updates.count - 1
        return self.updates.frames_of(min(first, end), min(last, end))


class BoxTrack:
    """The cell through the run. Each part is a column of updates, or the same in all of them."""

    def __init__(self, updates: Updates, fixed: Box, columns: dict[str, Column]) -> None:
        self.updates, self.fixed, self.columns = updates, fixed, columns
        self._last: tuple[int, Box | None] = -1, None
        self._vectors, self._origin, self._boundary = (
            self._getter(name, getattr(fixed, name)) for name in ("vectors", "origin", "boundary")
        )

    def _getter(self, name: str, default: Array) -> Callable[[int], Array]:
        column = self.columns.get(name)
        if column is None:
            return lambda update: default
        if column.trailing != default.shape or column.array.dtype.kind not in "biuf":
            raise ValueError(f"{column.array.key} must hold numbers of shape {default.shape}")
        if column.array.dtype == default.dtype:
            return column.row
        return lambda update: column.row(update).astype(default.dtype)

    def box(self, frame: int) -> Box | None:
        update = frame if self.updates.is_dense else self.updates.find(frame)
        last, box = self._last
        if update != last:
            box = None
            if update >= 0:
                box = Box.of(self._vectors(update), self._origin(update), self._boundary(update))
            self._last = update, box
        return box

    def boxes(self, frames: Runs, parts: Collection[str], default: Box) -> Box:
        """Like `repeated_box`, with each frame's own. Before the first update it is `default`."""
        if not self.updates.count:
            return repeated_box(default, frames.total, parts)
        updates, early = frames, []
        if not self.updates.is_dense:
            found = self.updates.find_all(frames.rows)
            updates, early = Runs(np.maximum(found, 0)), np.flatnonzero(found < 0).tolist()
        boxes = repeated_box(self.fixed, frames.total, set(parts) - self.columns.keys())
        for name in parts:
            if name in self.columns:
                dtype = getattr(self.fixed, name).dtype
                setattr(boxes, name, self.columns[name].pick(updates).astype(dtype, copy=False))
            if early:
                getattr(boxes, name)[early] = getattr(default, name)
        return boxes


def repeated_box(box: Box, count: int, parts: Collection[str]) -> Box:
    """A box in which the given parts have a row for each of `count` frames, and others none."""
    rows = {name: repeated(getattr(box, name)[None], count) for name in parts}
    return Box.of(**dict.fromkeys(BOX_PARTS, _NO_ROWS) | rows)


def set_box(boxes: Box, row: int, box: Box) -> None:
    for name in BOX_PARTS:
        getattr(boxes, name)[row] = getattr(box, name)


class Series:
    """`step` or `time`: an array, or a progression that stands for one."""

    def __init__(
        self, column: Column | None, progression: Document | None = None, kind: type = int
    ) -> None:
        self.column, self.progression, self._kind = column, progression, kind
        self._start, self._stride = 0, 0
        if progression is not None:
            self._start, self._stride = (kind(progression.get(k, 0)) for k in ("start", "stride"))
            if kind is int and max(abs(self._start), abs(self._stride)) >= 2**63:
                raise ValueError("the step progression does not fit 64 bits")
        elif column is not None and column.array.dtype == kind and not column.trailing:
            self.at = column.item  # type: ignore[method-assign,assignment]
        elif column is not None and (column.trailing or column.array.dtype.kind not in "iuf"):
            raise ValueError(f"{column.array.key} must hold one number for each frame")

    def at(self, frame: int) -> Any:
        if self.column is None:
            return self._start + frame * self._stride
        value = self.column.item(frame)
        return self._kind(value) if math.isfinite(value) or self._kind is float else None

    def last_known(self, frames: int) -> Any:
        """The value of the latest frame that has one, or None."""
        return next((v for v in map(self.at, reversed(range(frames))) if v == v), None)

    def at_all(self, frames: Array) -> Array:
        if self.column is None:
            return np.asarray(self._start + frames * self._stride, self._kind)
        return self.column.pick(Runs(frames)).astype(self._kind)


def damaged_frames(
    name: str, length: int, frames_of: Callable[[int, int], Span], start: int, stop: int
) -> str:
    """For a message: which of `length` frames have these rows, and how to save the others."""
    try:
        first, end = frames_of(start, stop)
    except MolRecError:  # the index that would place the damage is damaged too
        return ""
    end = min(end, length)
    place = f" in frame {first}" if end - first <= 1 else f" in frames {first}-{end - 1}"
    if not first and end >= length:
        return place
    ranges = [f":{first}"] if first else []
    if end < length:
        ranges.append(f"{end}:")
    flags = " and ".join(f"-n {frames}" for frames in ranges)
    return f"{place}; the other frames can be saved with: mrec convert {name} out.mrec {flags}"
