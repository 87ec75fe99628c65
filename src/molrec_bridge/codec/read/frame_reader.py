"""Reading one frame of a sequence, by a plan that is made once for each list of fields."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.frames import Wanted, read_frame
from molrec_bridge.codec.keys import LEGACY
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.foreign import legacy_parts
from molrec_bridge.codec.read.layouts import Key, Layout
from molrec_bridge.codec.read.tracks import Track
from molrec_bridge.codec.storable import AS_STORED, NO_CELL, Restore, restore_box, with_nulls
from molrec_bridge.errors import DamageError, FormatError, InputError, damaged
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.checks import check_references
from molrec_bridge.model.frame import block_of, merged, subset
from molrec_bridge.model.tagged import PLAIN, load_json
from molrec_bridge.model.transforms import select_atoms
from molrec_bridge.storage.arrays.metadata import parsing

Fetch = Callable[[int, int], Array | None]
#: Single values of these tags stay NumPy scalars, so that they keep their tag when rewritten.
NUMPY_TAGS = "i32", "u32", "u64"


class _BlockPlan(NamedTuple):
    name: str
    track: Track
    template: Block | None
    columns: list[tuple[str, Fetch]]
    most_rows: int
    system_rows: int | None
    #: For each stored column; None where no list of fields says.
    restores: dict[str, Restore | None]


class ReadPlan(NamedTuple):
    """How to read every frame that has one list of fields."""

    blocks: list[_BlockPlan]
    counts: dict[str, int]
    keys: list[tuple[str, Callable[[int], Any]]]
    stored_keys: frozenset[str]
    has_box: bool
    #: Whether frames need more than their arrays: see `FrameReader._finish`.
    is_plain: bool
    is_listed: bool


class FrameReader:
    """Frames by number. Their arrays may be read-only views of cached chunks."""

    def __init__(self, layout: Layout, system: Frame | None, wanted: Wanted | None = None) -> None:
        self.layout, self.system, self.length = layout, system, layout.length
        self._wanted = wanted or (lambda block, name: True)
        self._is_legacy = layout.kind == LEGACY
        self._plans: dict[str, ReadPlan] = {}
        fields = layout.keys.get(keys.FIELDS)
        self._fields = fields.column.item if fields and fields.tag == "string" else lambda i: ""
        self._step: Callable[[int], Any] | None = layout.steps.at if layout.steps else None
        self._time: Callable[[int], Any] | None = layout.times.at if layout.times else None

    def limited_to(self, wanted: Wanted | None) -> Self:
        """A reader of the same open arrays, whose frames have other fields. None means all."""
        return type(self)(self.layout, self.system, wanted)

    def plan(self, frame: int) -> ReadPlan:
        text = self._fields(frame)
        plan = self._plans.get(text)
        if plan is None:
            with parsing(self.layout.store, f"{self.layout.key}/meta/{keys.FIELDS}"):
                plan = self._listed_plan(text) if text else self._full_plan()
            remember(self._plans, text, plan)
        return plan

    def read(self, frame: int) -> Parts:
        if self._is_legacy:
            return self._read_legacy(frame)
        plan = self._plans.get(self._fields(frame)) or self.plan(frame)
        blocks = {}
        for name, track, template, fetches, most_rows, system_rows, _ in plan.blocks:
            span = track.span(frame)
            if span is None:
                if plan.is_listed:
                    raise self._damage(name, f"frame {frame} has no rows in it")
                continue
            start, stop = span
            if stop - start > most_rows or system_rows not in (None, stop - start):
                self._refuse_count(name, stop - start, frame)
            columns: Any = {column: fetch(start, stop) for column, fetch in fetches}
            blocks[name] = Block.of(columns, stop - start, template)
        meta = {name: get(frame) for name, get in plan.keys}
        box = self.layout.box.box(frame) if plan.has_box and self.layout.box else None
        step, time = self.clock(frame)
        state = Frame.of(blocks, meta, box, step, time)
        return Parts(self.system, state) if plan.is_plain else self._finish(plan, state, frame)

    def clock(self, frame: int) -> tuple[int | None, float | None]:
        time = self._time(frame) if self._time else None
        step = self._step(frame) if self._step else None
        return step, time if time == time else None  # NaN stands for a frame without a time

    def _damage(self, name: str, reason: str) -> DamageError:
        return damaged(self.layout.store.name, f"{self.layout.key}/{name}", reason)

    def _refuse_count(self, name: str, count: int, frame: int) -> None:
        where = f"{self.layout.store.name}: {self.layout.key}/{name} in frame {frame}"
        limits = self.layout.store.limits
        limits.check("rows", count, where)
        limits.check("frame_bytes", count * self._row_bytes(), where)
        assert self.system is not None
        raise FormatError(f"{where} has {count} rows, but system has {self.system[name].count}")

    @functools.cached_property
    def most_rows(self) -> int:
        """The most rows that the limits allow a block in one frame."""
        limits = self.layout.store.limits
        return min(limits.rows, limits.frame_bytes // max(1, self._row_bytes()))

    def _row_bytes(self) -> int:
        tracks = self.layout.tracks.values()
        return max(sum(column.row_bytes for column in t.columns.values()) for t in tracks)

    def _block_plan(self, name: str, restores: dict[str, Restore | None]) -> _BlockPlan:
        track = self.layout.tracks[name]
        columns = [
            (track.columns[stored].name, _fetcher(track.columns[stored], restore))
            for stored, restore in restores.items()
            if self._wanted(name, track.columns[stored].name)
        ]
        template: Block | None = subset(track.template, dict(columns))
        if template == Block.of({}, 0):
            template = None
        shared = block_of(self.system, name)
        system_rows = None if shared is None else shared.count
        return _BlockPlan(name, track, template, columns, self.most_rows, system_rows, restores)

    def _key_plan(self, stored: list[str]) -> list[tuple[str, Callable[[int], Any]]]:
        """The codec's own keys keep their stored names; a user's key of such a name is marked."""
        found = []
        for name in stored:
            key = self.layout.keys[name]
            if name in keys.CODEC_KEYS:
                found.append((name, self._getter(key)))
            elif self._wanted(None, key.column.name):
                found.append((key.column.name, self._getter(key)))
        return found

    def _getter(self, key: Key) -> Callable[[int], Any]:
        column = key.column
        if key.tag == "json":
            return lambda frame: self._parsed(column, column.item(frame))
        if column.trailing or key.tag in NUMPY_TAGS:
            return column.row
        return column.item

    def _parsed(self, column: Column, text: str) -> Any:
        store = self.layout.store
        return load_json(text, f"{store.name}: a value of {column.array.key}", store.limits)

    def _listed_plan(self, text: str) -> ReadPlan:
        store = self.layout.store
        listed = load_json(text, f"{store.name}: a frame's list of fields", store.limits)
        if missing := listed["blocks"].keys() - self.layout.tracks.keys():
            raise self._damage(min(missing), "its metadata is missing")
        if listed["box"] and self.layout.box is None:
            raise self._damage("box", "its metadata is missing")
        blocks = [
            self._block_plan(name, {n: Restore.from_json(notes) for n, notes in columns.items()})
            for name, columns in listed["blocks"].items()
        ]
        counts = {name: int(count) for name, count in listed.get("counts", {}).items()}
        for name, count in counts.items():
            store.limits.check("rows", abs(count), f"{store.name}: block {name}")
        stored = frozenset(listed["meta"])
        has_grid = any(block.track.template.shape is not None for block in blocks)
        is_plain = not (counts or stored & keys.CODEC_KEYS or has_grid)
        return ReadPlan(
            blocks, counts, self._key_plan(listed["meta"]), stored, listed["box"], is_plain, True
        )

    def _full_plan(self) -> ReadPlan:
        """For frames that another tool wrote, which have whatever the arrays hold."""
        blocks = [
            self._block_plan(name, dict.fromkeys(track.columns))
            for name, track in self.layout.tracks.items()
        ]
        stored = [name for name in self.layout.keys if name not in keys.CODEC_KEYS]
        return ReadPlan(blocks, {}, self._key_plan(stored), frozenset(stored), True, False, False)

    def _finish(self, plan: ReadPlan, state: Frame, frame: int) -> Parts:
        """Everything that the usual frame does not need."""
        store, blocks, meta = self.layout.store, state.blocks, state.meta
        used_atoms = None
        with parsing(store, f"{self.layout.key} at frame {frame}"):
            for name, block in blocks.items():
                block.columns = {n: c for n, c in block.columns.items() if c is not None}
                if block.shape is not None and block.count:
                    shaped = Block.of({}, block.count, block)
                    shaped.update(block.columns)
                    block.columns = shaped.columns
                elif block.shape is not None:
                    block.shape = None
                track = self.layout.tracks[name]
                if track.padding is None:
                    continue
                used = track.padding.used_rows(frame, track.rows or 0)
                if name == "atoms":
                    used_atoms = used
                else:
                    columns = {column: values[used] for column, values in block.items()}
                    blocks[name] = Block.of(columns, len(used), block)
            blocks |= {name: Block(count=count) for name, count in plan.counts.items()}
            if plan.is_listed:
                self._restore(plan, state)
            else:
                state.box = None if state.box == NO_CELL else state.box
                for name in plan.stored_keys:
                    column, tag = self.layout.keys[name]
                    if "written" in column.array.notes and _is_absent(meta.get(column.name), tag):
                        meta.pop(column.name, None)
        try:
            check_references(state, self.system)
        except InputError as error:
            raise FormatError(
                f"{store.name}: {self.layout.key} at frame {frame}: {error}"
            ) from None
        parts = Parts(self.system, state)
        return parts if used_atoms is None else select_atoms(parts, used_atoms)

    def _restore(self, plan: ReadPlan, state: Frame) -> None:
        meta = state.meta
        if keys.SOURCE_STEP in meta:
            state.step = int(meta.pop(keys.SOURCE_STEP))
        state.box = restore_box(state.box, meta)
        if keys.SPILL not in meta:
            return
        spilled = PLAIN.loads(meta.pop(keys.SPILL), self.layout.store.limits)
        meta |= {key: value for key, value in spilled["meta"].items() if self._wanted(None, key)}
        for name, parts in spilled["blocks"].items():
            block = Block(**parts)
            block = subset(block, [column for column in block if self._wanted(name, column)])
            if name in state.blocks and state.blocks[name].count != block.count:
                raise ValueError(f"the spilled columns of {name} do not match its rows")
            state.blocks[name] = merged(state.blocks[name], block) if name in state else block

    def _read_legacy(self, frame: int) -> Parts:
        state = read_frame(self.layout.store, f"{self.layout.key}/frames/{frame}", self.system)
        if state is None:
            raise self._damage(f"frames/{frame}", "it is missing")
        state.step, state.time = self.clock(frame)
        return legacy_parts(state, self.system)


def _is_absent(value: Any, tag: str | None) -> bool:
    """Whether another writer, appending to our arrays, left a key at our declared fill."""
    if tag is None or tag == "json":
        return value is None
    return bool(np.all((value != value) | (value == keys.absent_value(tag))))


def _fetcher(column: Column, restore: Restore | None) -> Fetch:
    """`restore` is None where no list of fields says which rows have values."""
    validity = column.validity
    if restore == AS_STORED or (restore is None and validity is None):
        return column.rows
    if restore is not None and restore.masked and validity is None:
        raise ValueError(f"{column.array.key} has nulls but no validity")

    def fetch(start: int, stop: int) -> Array | None:
        values = (restore or AS_STORED).apply(column.rows(start, stop))
        if validity is None or (restore is not None and not restore.masked):
            return values
        valid = validity.rows(start, stop).astype(bool)
        if restore is None and valid.all():
            return values
        return with_nulls(values, valid) if restore is not None or valid.any() else None

    return fetch
