"""The small values of many frames, read in bulk, so that a frame costs little but its atoms."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from MDAnalysis.coordinates.timestep import Timestep

from molrec_bridge.codec.keys import BOX_PARTS
from molrec_bridge.errors import MALFORMED, MolRecError
from molrec_bridge.mdanalysis import fields
from molrec_bridge.mdanalysis.decoder import StepValues, TimestepDecoder
from molrec_bridge.mdanalysis.fields import Data
from molrec_bridge.model import Array, Box
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import FITTED_KEY
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.record.sequence import frame_numbers

if TYPE_CHECKING:
    from molrec_bridge.codec.read.columns import Column

_FRAMES_PER_TABLE = 1024
# A table takes about half a megabyte.
_MOST_TABLES = 32
# How many of its frames are decoded one by one first: with room for it, and with none.
_VISITS, _VISITS_TO_DISPLACE = 16, 256


class _Vectors:
    """One of the Timestep's arrays, and the one column or the three that fill it."""

    def __init__(self, attribute: str, columns: tuple[Column, ...]) -> None:
        self.attribute, self._columns = attribute, columns
        self.target: Array | None = None
        self.fillers: list[Callable[[int], None]] = []

    def aim_at(self, target: Array) -> None:
        parts = [target] if len(self._columns) == 1 else target.T
        self.target = target
        self.fillers = [c.filler(part) for c, part in zip(self._columns, parts, strict=True)]


#: A frame's flags, its arrays, its first row in their columns, its `ts.data` and its dimensions.
_Row = tuple[tuple[bool, ...], list[_Vectors], int, Data, Array]


def can_tabulate(source: FrameSource) -> bool:
    return source.reader is not None and source.reader.can_stack and source.rescaler.idle


class FrameTables:
    """Fills a Timestep as the decoder would, for frames that are just as they are stored."""

    def __init__(
        self, source: FrameSource, frames: range, decoder: TimestepDecoder, stride: int
    ) -> None:
        assert source.reader is not None
        self._reader, self._frames = source.reader, frames
        self._decoder, self._stride = decoder, stride
        self._tables: dict[int, list[_Row | None]] = {}
        self._visits = collections.Counter[int]()
        # Tables share these, since each has room for a frame.
        self._vectors = functools.cache(_Vectors)

    def fill(self, ts: Timestep, frame: int) -> bool:
        """False if the frame is left to the decoder."""
        table = self._tables.get(frame // _FRAMES_PER_TABLE) or self._visit(frame, ts.frame)
        row = table and table[frame % _FRAMES_PER_TABLE]
        if not row:
            return False
        flags, arrays, start, data, dimensions = row
        ts.has_positions, ts.has_velocities, ts.has_forces = flags
        for vectors in arrays:
            target = getattr(ts, vectors.attribute)
            if target is not vectors.target:
                vectors.aim_at(target)
            try:
                for fill in vectors.fillers:
                    fill(start)
            except BaseException:
                target[...] = np.nan  # what was read may have failed its checksum
                raise
        ts.data.clear()
        ts.data.update(data)
        ts.dimensions, ts.frame = dimensions, frame
        return True

    def _visit(self, frame: int, previous: int) -> list[_Row | None] | None:
        """The frame's table, once that is likely to save more time than it takes to make."""
        number = frame // _FRAMES_PER_TABLE
        # Reading in order never comes back.
        is_next = False
        if frame == previous + 1:
            is_next = bool(self._tables.pop(previous // _FRAMES_PER_TABLE, None))
        is_full = len(self._tables) >= _MOST_TABLES
        self._visits[number] += 1
        if not is_next and self._visits[number] < (_VISITS_TO_DISPLACE if is_full else _VISITS):
            return None
        if is_full:
            del self._tables[next(iter(self._tables))]
        del self._visits[number]
        first = number * _FRAMES_PER_TABLE
        frames = frame_numbers(self._frames[first : first + _FRAMES_PER_TABLE])
        table: list[_Row | None] = [None] * len(frames)
        # The decoder reports a fault at the frame that has it.
        with contextlib.suppress(MolRecError, *MALFORMED):
            kinds, kind_of_frame = self._reader.kinds(frames, [fields.MANIFEST])
            for kind in range(len(kinds)):
                slots = np.flatnonzero(kind_of_frame == kind)
                for slot, row in self._rows(frames[slots], first + slots):
                    table[slot - first] = row
        self._tables[number] = table
        return table

    def _rows(self, frames: Array, numbers: Array) -> Iterator[tuple[int, _Row]]:
        """For frames of one kind, which have these `numbers` in the Universe."""
        reader, first = self._reader, frames.item(0)
        if len(frames) < _VISITS or not reader.plan(first).is_plain:
            return iter([])
        sample = reader.read(first)
        layout = self._decoder.plain_layout(sample)
        if layout is None or FITTED_KEY in sample.state.meta:
            return iter([])
        present = columns_of(sample.state)
        names = [f.columns if f.columns[0] in present else ("xyz",) for f in layout.motion]
        keys = sample.state.meta.keys() & layout.step_names
        plan = reader.stack_plan(first, [name for axes in names for name in axes], keys, BOX_PARTS)
        stack = plan and reader.stack(frames, plan._replace(columns=()))
        if plan is None or stack is None or stack.frame.box is None:
            return iter([])
        stored = {column.name: column for column, _ in plan.columns}
        arrays = [
            self._vectors(field.attribute, tuple(stored[name] for name in axes))
            for field, axes in zip(layout.motion, names, strict=True)
        ]
        flags = tuple(is_present for _, is_present in layout.flags)
        meta = {
            key.column.name: reader.step_values(key, stack.frame.meta[key.column.name])
            for key in plan.keys
        }
        values = StepValues(numbers.tolist(), *reader.clocks(frames), meta)
        data = self._decoder.step_data(layout, values, self._stride)
        starts = reader.layout.tracks["atoms"].spans(frames)[0].tolist()
        dimensions, is_plain = _dimensions(stack.frame.box)
        rows = zip(itertools.repeat(flags), itertools.repeat(arrays), starts, data, dimensions)
        return itertools.compress(zip(values.numbers, rows, strict=True), is_plain.tolist())


def _dimensions(boxes: Box) -> tuple[Array, Array]:
    """The six numbers of each box, or zeros for none; and which need no rotation or origin."""
    (ax, bx, cx), (ay, by, cy), (az, bz, cz) = boxes.vectors.transpose(1, 2, 0)
    is_standard = (ay == 0) & (az == 0) & (bz == 0) & (ax > 0) & (by > 0) & (cz > 0)
    is_open = ~boxes.boundary.any(axis=1)
    with np.errstate(all="ignore"):
        alpha = np.arctan2(np.hypot(np.hypot(by, bx) * cz, bx * cy - by * cx), bx * cx + by * cy)
        angles = np.degrees([alpha, np.arctan2(np.hypot(cy, cz), cx), np.arctan2(by, bx)])
        lengths = ax, np.hypot(bx, by), np.hypot(cx, np.hypot(cy, cz))
        dimensions = np.stack([*lengths, *angles], axis=1, dtype=np.float32)
    dimensions[is_open] = 0
    is_plain = (is_standard & boxes.boundary.all(axis=1)) | is_open
    return dimensions, is_plain & ~boxes.origin.any(axis=1)
