"""The `Atoms` of many frames of one record, built from a few large reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.ase import fields
from molrec_bridge.ase.decoder import AtomsDecoder, Getter, Getters, OpenFrame, getter
from molrec_bridge.ase.fields import PLACES, PlaceName
from molrec_bridge.ase.stacking import (
    AtomsStack,
    Order,
    Sorter,
    order_for,
    read_stack,
    read_with_atoms,
)
from molrec_bridge.codec.read import stacks
from molrec_bridge.codec.read.layouts import BOX_PARTS
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.reader import FrameSource

_OWN_KEYS = fields.CONSTRAINTS, fields.PARAMETERS, fields.ELECTRONIC
_FREE = Entry("free", "free", Form.COLUMN)
# Fewer frames are read faster one by one.
_FEWEST_STACKED = 3


class _Recipe:
    """How to build the `Atoms` of one kind of frame.

    Per-atom values are made for a whole stack, and `getters` give each frame its rows of them.
    """

    def __init__(self, order: Order, sample: OpenFrame, entries: list[_Placed]) -> None:
        self.order = order
        #: What makes each per-atom value, by the name of the column that a frame finds it in.
        self.columns: dict[str, Getter] = {}
        own: dict[PlaceName, list[tuple[Hashable, Getter]]] = {p: [] for p in PLACES}
        for place, entry in entries:
            get = getter(place, entry, sample.is_reduced)
            if not entry.is_per_step:
                name = str(len(self.columns))
                self.columns[name], get = get, _column_getter(name)
            own[place].append((entry.key, get))
        if "free" in columns_of(sample.frame):
            self.columns["free"] = _column_getter("free")
        self.getters = Getters(sample.getters.placement, **own)


class _Placed(NamedTuple):
    place: PlaceName
    entry: Entry


def _column_getter(name: str) -> Getter:
    return lambda frame, _: frame.blocks["atoms"].columns[name]


class Builder:
    def __init__(self, source: FrameSource, decoder: AtomsDecoder) -> None:
        self._source, self._decoder = source, decoder
        self._sorter: Sorter[_Recipe] = Sorter(source)

    def read(self, number: int) -> Atoms:
        return self._decoder.decode(read_with_atoms(self._source, number))

    def read_many(self, frames: Array) -> Iterator[Atoms]:
        """The arrays are read now, and each `Atoms` is built when it is asked for.

        A calculator refers to itself, so one that waited its turn would be collected late.
        """
        if len(frames) < _FEWEST_STACKED:
            return map(self.read, frames.tolist())
        groups: dict[int, Iterator[Atoms]] = {}
        for recipe, slots in self._sorter.sorted(frames, None, self._recipe):
            numbers = frames[slots]
            stack = None
            if recipe and len(slots) >= _FEWEST_STACKED:
                stack = read_stack(self._source, numbers, recipe.order)
            if recipe and stack:
                images = self._build(stack, numbers, recipe)
            else:
                images = map(self.read, numbers.tolist())
            groups |= dict.fromkeys(slots.tolist(), images)
        return (next(groups[slot]) for slot in range(len(frames)))

    def _recipe(self, number: int) -> _Recipe | None:
        reader = self._source.reader
        assert reader is not None
        with self._decoder.reporting():
            sample = self._decoder.open(read_with_atoms(self._source, number))
        # Bonds are left to frames read one by one, which share the work on them.
        may_have_relations = len(sample.frame.blocks) > 1 or (
            len(reader.layout.tracks) > 1 and not reader.plan(number).is_listed
        )
        if may_have_relations:
            return None
        if not (sample.has_positions() and stacks.is_typical(reader, number)):
            return None
        placed = [
            _Placed(place, entry)
            for place, entries in sample.getters.placement.entries.items()
            for entry in entries
            if self._decoder.is_wanted(entry.key)
        ]
        entries = [entry for _, entry in placed]
        shared = columns_of(self._source.system)
        if any(
            _differs_in_a_stack(entry, sample) and entry.name not in shared for entry in entries
        ):
            return None
        entries += [Entry(key, key, Form.VALUE) for key in _OWN_KEYS if key in sample.frame.meta]
        order = order_for(self._source, number, sample, [*entries, _FREE], BOX_PARTS)
        return order and _Recipe(order, sample, placed)

    def _build(self, stack: AtomsStack, numbers: Array, recipe: _Recipe) -> Iterator[Atoms]:
        whole, boxes = stack.frame, stack.frame.box
        assert boxes is not None and self._source.reader is not None
        with self._decoder.reporting():
            columns = [(name, get(whole, stack.identity)) for name, get in recipe.columns.items()]
            keys = stacks.step_values(self._source.reader, whole, recipe.order.request)
        is_reduced, is_listed = self._source.units.is_reduced, recipe.getters.placement.is_listed

        def build(row: int, start: int, stop: int) -> Atoms:
            block = Block.of({name: c[start:stop].copy() for name, c in columns}, stop - start)
            meta = {name: values[row] for name, values in keys}
            box = Box.of(boxes.vectors[row], boxes.origin[row], boxes.boundary[row])
            frame = Frame.of({"atoms": block}, meta, box)
            if not is_listed:
                frame.step, frame.time = self._clock(int(numbers[row]))
            opened = OpenFrame(frame, recipe.getters, stack.identity, is_reduced)
            return self._decoder.assemble(opened)

        def images() -> Iterator[Atoms]:
            stops = stack.counts.cumsum().tolist()
            with self._decoder.reporting():
                yield from map(build, range(len(stops)), [0, *stops], stops)

        return images()

    def _clock(self, number: int) -> tuple[int | None, float | None]:
        source = self._source
        assert source.reader is not None
        stored = Frame.of({}, {}, None, *source.reader.clock(number))
        frame = source.rescaler(Parts(source.system, stored)).state
        return frame.step, frame.time


def _differs_in_a_stack(entry: Entry, sample: OpenFrame) -> bool:
    """Whether the type of an array depends on its values, and so on the frames read with it."""
    if entry.form is Form.FOREIGN_COLUMN and entry.name != "element":
        dtype = columns_of(sample.frame)[entry.name].dtype
        return dtype in (object, np.uint64)
    return entry.packing == "masked"
