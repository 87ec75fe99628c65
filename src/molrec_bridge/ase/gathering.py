"""Labels of many frames of one record, read without building any `Atoms`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.ase import labels
from molrec_bridge.ase.decoder import AtomsDecoder, OpenFrame
from molrec_bridge.ase.fields import PlaceName
from molrec_bridge.ase.getters import getter
from molrec_bridge.ase.labels import BOX_NAMES, PLACES, Group, Label, Wish
from molrec_bridge.ase.stacking import AtomsStack, Order, Sorter, order_for, read_stack
from molrec_bridge.codec.read import stacks
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.model import Array
from molrec_bridge.record.reader import FrameSource

_DEFAULT_MASSES = Entry("masses", "mass", Form.FOREIGN_COLUMN)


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


class Gatherer:
    """It sees all of a record, whatever `keys` its `Atoms` are limited to."""

    def __init__(self, source: FrameSource) -> None:
        self._source = source = copy.copy(source)
        if source.reader is not None:
            source.reader = SequenceReader(source.reader.layout, source.reader.system)
        self._is_reduced = source.units.is_reduced
        self.decoder = AtomsDecoder(source.name, source.notices, None, self._is_reduced)
        self._sorter: Sorter[_Recipe] = Sorter(source)

    def open(self, number: int) -> OpenFrame:
        parts = self._source.read(number)
        if parts.atom_count() is None:
            raise self._source.no_atoms(parts)
        with self.decoder.reporting():
            return self.decoder.open(parts)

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
                opened = self.open(int(frames[slot]))
                with self.decoder.reporting():
                    found = labels.frame_labels(opened, wishes)
                yield Group(np.array([slot]), np.array([opened.frame["atoms"].count]), found)

    def _recipe(self, number: int, wishes: tuple[Wish, ...]) -> _Recipe | None:
        assert self._source.reader is not None
        sample = self.open(number)
        is_typical = stacks.is_typical(self._source.reader, number)
        with self.decoder.reporting():
            examples = labels.frame_labels(sample, wishes)
        box_wishes = tuple((name, only) for name, only in wishes if not only and name in BOX_NAMES)
        fields = []
        for wish in (wish for wish in wishes if wish not in box_wishes):
            name, only = wish
            found = sample.entry(name, [only] if only else PLACES)
            # Only a frame's own list of ASE's fields vouches for frames that are not all alike.
            if not is_typical and not (found and sample.lists(found[1])):
                return None
            if wish not in examples:
                continue
            if found is None and name != "masses":
                return None
            place, entry = found or ("arrays", _DEFAULT_MASSES)
            if entry.is_per_step and entry.packing == "json":
                return None
            form = None
            if entry.is_per_step:
                row = labels.as_row(sample.value(place, entry))
                form = row.dtype, row.shape[1:]
            fields.append(_Field(wish, place, entry, form))
        box_parts = [BOX_NAMES[name] for name, _ in box_wishes]
        order = order_for(self._source, number, sample, [f.entry for f in fields], box_parts)
        return order and _Recipe(order, tuple(fields), box_wishes)

    def _labels(self, stack: AtomsStack, recipe: _Recipe) -> dict[Wish, Label]:
        found = {}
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
