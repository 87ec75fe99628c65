"""Labels of many frames of one record, read without building any `Atoms`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.ase.decoder import CLOCK_KEYS, AtomsDecoder, OpenFrame, getter
from molrec_bridge.ase.fields import PlaceName
from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.labels import BOX_NAMES, CALCULATOR, Group, Label, Wish
from molrec_bridge.ase.stacking import (
    AtomsStack,
    Order,
    Sorter,
    order_for,
    read_stack,
    read_with_atoms,
)
from molrec_bridge.codec.read import stacks
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.model import Array
from molrec_bridge.record.reader import FrameSource


class _Field(NamedTuple):
    wish: Wish
    place: PlaceName
    entry: Entry
    #: For a per-step value: its dtype and shape in an `Atoms`.
    form: tuple[np.dtype[Any], tuple[int, ...]] | None


class _Recipe(NamedTuple):
    order: Order
    fields: tuple[_Field, ...]
    box_wishes: tuple[Wish, ...]
    calculator: str | None


class Gatherer:
    """It sees all of a record, whatever `keys` its `Atoms` are limited to."""

    def __init__(self, source: FrameSource) -> None:
        self._source = source = _unrestricted(source)
        self._is_reduced = source.units.is_reduced
        self.decoder = AtomsDecoder(source.name, source.notices, None, self._is_reduced)
        self._sorter: Sorter[_Recipe] = Sorter(source)

    def open(self, number: int) -> OpenFrame:
        with self.decoder.reporting():
            return self.decoder.open(read_with_atoms(self._source, number))

    def groups(self, frames: Array, wishes: tuple[Wish, ...]) -> Iterator[Group]:
        """The frames in groups that have the same labels."""
        for recipe, slots in self._sorter.sorted(frames, wishes, lambda n: self._recipe(n, wishes)):
            stack = recipe and read_stack(self._source, frames[slots], recipe.order)
            if recipe and stack:
                with self.decoder.reporting():
                    found = self._labels(stack, recipe)
                yield Group(slots, stack.counts, found)
                continue
            for slot in slots.tolist():
                with self.decoder.reporting():
                    group = labels.group_of_one(self.open(int(frames[slot])), wishes, slot)
                yield group

    def _recipe(self, number: int, wishes: tuple[Wish, ...]) -> _Recipe | None:
        assert self._source.reader is not None
        sample = self.open(number)
        is_typical = stacks.is_typical(self._source.reader, number)
        with self.decoder.reporting():
            examples = labels.group_of_one(sample, wishes).labels
        box_wishes = tuple((name, only) for name, only in wishes if not only and name in BOX_NAMES)
        fields = []
        for wish in (wish for wish in wishes if wish not in box_wishes):
            found = labels.entry_for(sample, wish)
            if not is_typical and not _is_vouched_for(sample, wish, found):
                return None
            # Which frames have a time is no part of their kind.
            if found is None and wish[0] in CLOCK_KEYS and not sample.getters.placement.is_listed:
                return None
            if wish not in examples or wish == CALCULATOR:
                continue
            if found is None or (found[1].is_per_step and found[1].packing == "json"):
                return None
            place, entry = found
            form = None
            if entry.is_per_step:
                with self.decoder.reporting():
                    row = labels.as_row(sample.value(place, entry))
                form = row.dtype, row.shape[1:]
            fields.append(_Field(wish, place, entry, form))
        box_parts = [BOX_NAMES[name] for name, _ in box_wishes]
        order = order_for(self._source, number, sample, [f.entry for f in fields], box_parts)
        if order is None or stacks.has_json(self._source.reader, order.request):
            return None
        calculator = labels.calculator_name(sample) if CALCULATOR in wishes else None
        return _Recipe(order, tuple(fields), box_wishes, calculator)

    def _labels(self, stack: AtomsStack, recipe: _Recipe) -> dict[Wish, Label]:
        found = {}
        if recipe.calculator:
            found[CALCULATOR] = Label(np.full(len(stack.counts), recipe.calculator, object), False)
        for wish in recipe.box_wishes:
            assert stack.frame.box is not None
            found[wish] = labels.box_label(wish[0], stack.frame.box)
        for wish, place, entry, form in recipe.fields:
            if form is None:
                get = getter(place, entry, self._is_reduced)
                found[wish] = Label(get(stack.frame, stack.identity), True)
            else:
                dtype, shape = form
                rows = stack.frame.meta[entry.name].astype(dtype).reshape(-1, *shape)
                found[wish] = Label(labels.as_given(place, wish[0], rows), False)
        return found


def _unrestricted(source: FrameSource) -> FrameSource:
    """The same open record. `copy.copy` would open whatever is at its path by now."""
    twin = object.__new__(FrameSource)
    vars(twin).update(vars(source))
    if source.reader is not None:
        twin.reader = SequenceReader(source.reader.layout, source.reader.system)
    return twin


def _is_vouched_for(sample: OpenFrame, wish: Wish, found: tuple[PlaceName, Entry] | None) -> bool:
    """Whether frames that differ in their rare keys must still agree in having this label."""
    if not sample.getters.placement.is_listed:
        return False
    if found is None:
        return wish in (CALCULATOR, ("free", "own"))
    return found[1].form not in (Form.FOREIGN_VALUE, Form.FOREIGN_COLUMN)
