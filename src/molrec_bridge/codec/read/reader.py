"""Reading many frames of a sequence at once, as arrays.

Frames are sorted into kinds, the work is planned once for each kind, and each column is then one
`Column.pick`. Frames that the arrays do not simply hold are read one by one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.keys import BOX_PARTS, LEGACY
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.frame_reader import NUMPY_TAGS, FrameReader
from molrec_bridge.codec.read.layouts import Key
from molrec_bridge.codec.read.row_cache import Coded, Runs
from molrec_bridge.codec.read.tracks import repeated_box, set_box
from molrec_bridge.codec.storable import (
    ABSENT_BOX,
    AS_STORED,
    NO_CELL,
    Restore,
    restore_box,
    with_nulls,
)
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.block import concatenated, repeated
from molrec_bridge.model.frame import block_of, columns_of
from molrec_bridge.model.quantities import COLUMN_DTYPES, KEY_QUANTITIES, SHIFTABLE

_FRAMES_PER_COUNT = 4096


class StackPlan(NamedTuple):
    """What to read, and where it is. Frames with equal plans can be read together."""

    columns: tuple[tuple[Column, Restore], ...]
    system_columns: tuple[str, ...]
    keys: tuple[Key, ...]
    #: An atom column of strings, which comes as codes.
    coded: Column | None
    box_parts: tuple[str, ...]
    has_box: bool
    has_raw_cell: bool
    is_listed: bool

    @property
    def has_json(self) -> bool:
        """Whether any of the keys comes as text that is still to be parsed."""
        return any(key.tag == "json" for key in self.keys)


class Stack(NamedTuple):
    """In `frame` the atoms are end to end, and each key and part of the box has a row per frame.

    A frame without a box has zero vectors, and no periodic axis.
    """

    counts: Array
    frame: Frame
    coded: Coded | None


class SequenceReader(FrameReader):
    """One frame, or columns, keys and cells of many. `wanted` limits only single frames."""

    def column_names(self, block: str = "atoms") -> list[str]:
        track = self.layout.tracks.get(block)
        names = [column.name for column in track.columns.values()] if track else []
        if self.layout.kind == LEGACY and self.length:
            names = list(self.read(0).state.get(block, ()))
        return list(dict.fromkeys([*columns_of(self.system, block), *names]))

    def key_names(self) -> list[str]:
        stored = self.layout.keys
        return [stored[name].column.name for name in stored if name not in keys.CODEC_KEYS]

    def _is_direct(self, block: str) -> bool:
        """Whether the block's rows in its arrays are those of its frames."""
        track = self.layout.tracks.get(block)
        return self.layout.kind != LEGACY and not (track and track.is_padded)

    def stored_column(self, block: str, name: str) -> Column | None:
        """The array that holds the column for frames of every kind, if there is one."""
        track = self.layout.tracks.get(block)
        may_spill = keys.SPILL in self.layout.keys and name not in COLUMN_DTYPES
        if track is None or not self._is_direct(block) or may_spill or name in SHIFTABLE:
            return None
        return next((column for column in track.columns.values() if column.name == name), None)

    def counts(self, frames: Array, block: str = "atoms") -> Array:
        """How many rows the block has in each frame."""
        if self._is_direct(block):
            if (shared := block_of(self.system, block)) is not None:
                return np.full(len(frames), shared.count)
            if block in self.layout.tracks:
                return self.layout.tracks[block].spans(frames)[1]
        found = (self.read(frame).joined().get(block) for frame in frames.tolist())
        return np.array([0 if rows is None else rows.count for rows in found], np.int64)

    def fixed_count(self, frames: range) -> tuple[int, int]:
        """The first frame's atom count, and how many of the frames have it before one does not."""
        first = int(self.counts(np.array(frames[:1]))[0])
        track, is_shared = self.layout.tracks.get("atoms"), "atoms" in (self.system or ())
        if self._is_direct("atoms") and (is_shared or (track and track.offset is None)):
            return first, len(frames)
        for start in range(0, len(frames), _FRAMES_PER_COUNT):
            changes = self.counts(np.array(frames[start : start + _FRAMES_PER_COUNT])) != first
            if changes.any():
                return first, start + int(changes.argmax())
        return first, len(frames)

    def _runs(self, frames: Array, block: str, most_rows: int) -> tuple[Array, Runs] | None:
        """The frames' counts and rows. None if one has too many, or not as many as the system."""
        starts, counts = self.layout.tracks[block].spans(frames)
        shared = block_of(self.system, block)
        if len(counts) and counts[counts.argmax()] > most_rows:
            return None
        if shared is not None and (counts != shared.count).any():
            return None
        return counts, Runs(starts, counts)

    def kinds(
        self, frames: Array, text_keys: Iterable[str] = ()
    ) -> tuple[dict[tuple[str, ...], int], Array]:
        """The kinds among some frames, each with its first frame; and the number of each frame's.

        Frames are of one kind if they have the same fields, and agree in the given keys.
        """
        if not len(frames):
            return {}, frames
        rows, stored = Runs(frames), self.layout.keys
        coded = [
            stored[name].column.coded(rows)
            for name in (keys.FIELDS, *text_keys)
            if name in stored and stored[name].tag == "string"
        ]
        if all(len(words) == 1 for _, words in coded):
            kind = tuple(words[0] for _, words in coded)
            return {kind: frames.item(0)}, np.zeros(len(frames), np.intp)
        combined = np.ravel_multi_index([c.codes for c in coded], [len(c.words) for c in coded])
        _, firsts, kind_of_frame = np.unique(combined, return_index=True, return_inverse=True)
        kinds = zip(*(words[codes[firsts]].tolist() for codes, words in coded), strict=True)
        return dict(zip(kinds, frames[firsts].tolist(), strict=True)), kind_of_frame

    def rows(self, frames: Array, block: str, name: str) -> Array:
        """A column's rows of all the frames, end to end. Frames without the column give nulls."""
        column, shared = self.stored_column(block, name), block_of(self.system, block)
        if column is not None:
            if found := self._runs(frames, block, self.layout.store.limits.rows):
                values = column.pick(found[1])
                valid = column.validity.pick(found[1]) if column.validity else None
                return values if valid is None or valid.all() else with_nulls(values, valid)
        elif shared is not None and name in shared and self._is_direct(block):
            return repeated(shared.rows()[name], len(frames))
        blocks = [frame.get(block) for frame in self._one_by_one(frames, block, name)]
        pieces = [None if rows is None else rows.rows().get(name) for rows in blocks]
        given = [piece for piece in pieces if piece is not None]
        if not given and name not in self.column_names(block):
            raise self._missing(f"{block} column", name, self.column_names(block))
        if len({(piece.shape[1:], piece.dtype.kind == "O") for piece in given}) > 1:
            raise InputError(f"{block}/{name} changes its shape or type; read it frame by frame")
        empty = given[0][:0] if given else column.rows(0, 0) if column else np.empty(0)
        filled = [empty]
        for rows, piece in zip(blocks, pieces, strict=True):
            shape = 0 if rows is None else rows.count, *empty.shape[1:]
            filled.append(np.ma.masked_all(shape, empty.dtype) if piece is None else piece)
        return concatenated(filled)

    def values(self, frames: Array, name: str) -> Array:
        """A per-step key, with a row for each frame, masked on frames that lack it."""
        stored = next((n for n, key in self.layout.keys.items() if key.column.name == name), None)
        present = None if stored is None else self._having_key(frames, stored)
        if stored is not None and present is not None:
            values = self.layout.keys[stored].column.pick(Runs(frames))
        else:
            metas = [frame.meta for frame in self._one_by_one(frames, None, name)]
            present = np.array([name in meta for meta in metas], bool)
            if stored is None and not present.any():
                raise self._missing("per-step key", name, self.key_names())
            values = _key_array(name, metas)
        return values if present.all() else with_nulls(values, present)

    def _having_key(self, frames: Array, stored: str) -> Array | None:
        """Which frames have the key. None unless their kinds tell, and its array holds it as is."""
        column, tag = self.layout.keys[stored]
        if tag == "json":
            return None
        kinds, kind_of_frame = self.kinds(frames)
        plans = [self.plan(first) for first in kinds.values()]
        for plan in plans:
            may_be_fill = "written" in column.array.notes and not plan.is_listed
            if may_be_fill or (keys.SPILL in plan.stored_keys and stored not in plan.stored_keys):
                return None
        has_key: Array = np.array([stored in plan.stored_keys for plan in plans], bool)
        return has_key[kind_of_frame]

    def clocks(self, frames: Array) -> tuple[list[int | None], list[float]]:
        """The stored steps, and the times, which are NaN for frames without one."""
        steps, times = self.layout.steps, self.layout.times
        return (
            steps.at_all(frames).tolist() if steps else [None] * len(frames),
            times.at_all(frames).tolist() if times else [np.nan] * len(frames),
        )

    def boxes(self, frames: Array) -> tuple[Array, Array, Array]:
        """Vectors, origins and boundaries as stored: the open identity stands for no cell."""
        default = (self.system and self.system.box) or NO_CELL
        if self.layout.box is not None:
            boxes = self.layout.box.boxes(Runs(frames), BOX_PARTS, default)
        else:
            boxes = repeated_box(default, len(frames), BOX_PARTS)
        if self.layout.kind == LEGACY:
            for row, frame in enumerate(frames.tolist()):
                set_box(boxes, row, self.read(frame).joined().box or default)
        return boxes.vectors, boxes.origin, boxes.boundary

    def _one_by_one(self, frames: Array, block: str | None, name: str) -> list[Frame]:
        """The frames with only one column, or without a block only one key."""
        narrow = self.limited_to(lambda *field: field == (block, name))
        found = map(narrow.read, frames.tolist())
        return [parts.joined() if block else parts.state for parts in found]

    def _missing(self, kind: str, name: str, known: Iterable[str]) -> InputError:
        advice = suggestion(name, known)
        return InputError(f"{self.layout.store.name} has no {kind} {name!r}; {advice}")

    @property
    def can_stack(self) -> bool:
        atoms = self.layout.tracks.get("atoms")
        is_plain = atoms is not None and self._is_direct("atoms") and not atoms.template.shape
        return is_plain and not self.layout.has_aligned_blocks

    def is_typical(self, frame: int) -> bool:
        """Whether all frames of this one's kind are sure to have the same columns and keys."""
        plan, layout = self.plan(frame), self.layout
        if plan.is_listed:
            return keys.SPILL not in plan.stored_keys
        # Another writer says what a frame lacks with nulls, or with the fill values of our arrays.
        has_nulls = any(column.validity for column in layout.tracks["atoms"].columns.values())
        has_our_keys = any("written" in key.column.array.notes for key in layout.keys.values())
        return not (has_nulls or has_our_keys)

    def stack_plan(
        self,
        frame: int,
        columns: Collection[str],
        step_keys: Collection[str],
        box_parts: Collection[str],
        coded: str | None = None,
    ) -> StackPlan | None:
        """How to stack frames of this one's kind. None if an array does not simply hold a field."""
        plan, layout = self.plan(frame), self.layout
        atoms = next((block for block in plan.blocks if block.name == "atoms"), None)
        if atoms is None:
            return None
        own = {}
        for stored, restore in atoms.restores.items():
            column = atoms.track.columns[stored]
            has_nulls = column.validity is not None if restore is None else restore.masked
            own[column.name] = None if has_nulls else (column, restore or AS_STORED)
        shared = [name for name in columns if name not in own and name in columns_of(self.system)]
        picked = [own.get(name) for name in columns if name not in shared]
        coded_column = own.get(coded) if coded else None
        own_keys = {
            layout.keys[stored].column.name: layout.keys[stored]
            for stored in plan.stored_keys - keys.CODEC_KEYS
            # Numbers inside JSON would escape the conversion of units.
            if layout.keys[stored].tag != "json" or stored not in KEY_QUANTITIES
        }
        if None in picked or (coded and not coded_column) or set(step_keys) - own_keys.keys():
            return None
        has_raw_cell = bool(box_parts) and {keys.RAW_CELL, keys.RAW_BOUNDARY} <= plan.stored_keys
        if has_raw_cell or (box_parts and not plan.is_listed):
            box_parts = BOX_PARTS
        return StackPlan(
            tuple(filter(None, picked)),
            tuple(shared),
            tuple(own_keys[name] for name in step_keys),
            coded_column[0] if coded_column else None,
            tuple(box_parts),
            plan.has_box,
            has_raw_cell,
            plan.is_listed,
        )

    def stack(self, frames: Array, plan: StackPlan) -> Stack | None:
        """None if a frame is out of the ordinary. Reading one by one then copes, or says why."""
        updates = self.layout.tracks["atoms"].updates
        has_atoms = updates.is_dense or updates.find(int(frames.min())) >= 0
        found = self._runs(frames, "atoms", self.most_rows) if has_atoms else None
        if found is None:
            return None
        (counts, rows), steps = found, Runs(frames)
        columns = {
            column.name: restore.apply(column.pick(rows)) for column, restore in plan.columns
        }
        for name in plan.system_columns:
            columns[name] = repeated(columns_of(self.system)[name], len(frames))
        meta = {column.name: column.pick(steps) for column, _ in plan.keys}
        box = self._given_boxes(steps, plan) if plan.box_parts else None
        coded = plan.coded.coded(rows) if plan.coded else None
        return Stack(counts, Frame.of({"atoms": Block.of(columns, rows.total)}, meta, box), coded)

    def _given_boxes(self, frames: Runs, plan: StackPlan) -> Box:
        default = (self.system and self.system.box) or ABSENT_BOX
        if not plan.has_box or self.layout.box is None:
            return repeated_box(default, frames.total, plan.box_parts)
        boxes = self.layout.box.boxes(frames, plan.box_parts, default)
        if plan.has_raw_cell:
            names = keys.RAW_CELL, keys.RAW_BOUNDARY
            raw = {name: self.layout.keys[name].column.pick(frames) for name in names}
            for row in range(frames.total):
                given = restore_box(_box_at(boxes, row), {name: raw[name][row] for name in names})
                set_box(boxes, row, given or default)
        elif not plan.is_listed:
            for row in np.flatnonzero(~boxes.boundary.any(axis=1)).tolist():
                if _box_at(boxes, row) == NO_CELL:
                    set_box(boxes, row, default)
        return boxes

    def step_values(self, key: Key, rows: Array) -> list[Any]:
        """The rows of a stack's key, in the types that single frames have them in."""
        if key.tag == "json":
            return [self._parsed(key.column, text) for text in rows.tolist()]
        is_numpy = key.column.trailing or (key.tag in NUMPY_TAGS and rows.dtype.kind != "f")
        return list(rows if is_numpy else rows.tolist())


def _box_at(boxes: Box, row: int) -> Box:
    return Box.of(boxes.vectors[row], boxes.origin[row], boxes.boundary[row])


def _key_array(name: str, metas: list[dict[str, Any]]) -> Array:
    """The key's values in one array. From text files, one key is often 1 and then 0.5."""
    given = {row: meta[name] for row, meta in enumerate(metas) if name in meta}
    forms = {keys.KEY_TAGS[keys.tag_of(name, value) or "json"] for value in given.values()}
    dtypes, shapes = {dtype for dtype, _ in forms}, {shape for _, shape in forms}
    dtype, shape = keys.KEY_TAGS["json"]
    if len(shapes) == 1 and dtype not in dtypes:
        common = np.result_type(*dtypes)
        whole = (v for v in map(np.asarray, given.values()) if v.dtype.kind in "iu")
        if common.kind != "f" or all(np.abs(v.astype(float)).max() < 2**53 for v in whole):
            dtype, shape = common, shapes.pop()
    values = np.zeros((len(metas), *shape), dtype)
    for row, value in given.items():
        values[row] = value
    return values
