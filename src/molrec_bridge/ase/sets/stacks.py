"""Many frames of one record, read in a few large reads: as `Atoms`, or as their labels.

One frame of each kind is decoded as a sample. It gives a recipe for all frames of that kind, which
are then read as one long frame, a stack. Frames that have no recipe are read one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.ase import fields
from molrec_bridge.ase.decoder import (
    CLOCK_KEYS,
    AtomsDecoder,
    Getter,
    Getters,
    OpenFrame,
    getter,
)
from molrec_bridge.ase.fields import PLACES, PlaceName
from molrec_bridge.ase.identity import IdentityArrays
from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.labels import BOX_NAMES, CALCULATOR, FlatLabel, Group, Lookup
from molrec_bridge.codec.keys import BOX_PARTS
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.frame import columns_of, guessed_columns
from molrec_bridge.model.quantities import GUESSED_KEY, VELOCITY
from molrec_bridge.record.reader import FrameSource

if TYPE_CHECKING:
    from molrec_bridge.codec.read.reader import StackPlan

_KIND_KEYS = fields.MANIFEST, GUESSED_KEY
_OWN_KEYS = fields.CONSTRAINTS, fields.PARAMETERS, fields.ELECTRONIC
_FREE = Entry("free", "free", Form.COLUMN)
# Fewer `Atoms` are built faster one by one.
_FEWEST_STACKED = 3


class _Fetch(NamedTuple):
    """What to read of some frames, and how their atomic numbers are found."""

    plan: StackPlan
    guessed: str
    #: As bytes, where all frames share them and they are needed.
    numbers: bytes | None


class _AtomsStack(NamedTuple):
    """Frames as one long frame, in ASE's units."""

    counts: Array
    frame: Frame
    identity: IdentityArrays


class _LabelRecipe(NamedTuple):
    """Kinds that differ only in what is not asked for get equal recipes, and are read together."""

    fetch: _Fetch
    per_atom: tuple[tuple[Lookup, Getter], ...]
    #: With each one's place, its stored name, and its dtype and shape in an `Atoms`.
    per_step: tuple[tuple[Lookup, PlaceName, str, np.dtype[Any], tuple[int, ...]], ...]
    of_box: tuple[Lookup, ...]
    calculator: str | None


class _AtomsRecipe:
    """Per-atom values are made for a whole stack, and `getters` give each frame its rows."""

    def __init__(
        self, fetch: _Fetch, sample: OpenFrame, entries: list[tuple[PlaceName, Entry]]
    ) -> None:
        self.fetch = fetch
        #: What makes each per-atom value, by the name of the column that a frame finds it in.
        self.columns: dict[str, Getter] = {}
        own: dict[PlaceName, list[tuple[Hashable, Getter]]] = {place: [] for place in PLACES}
        for place, entry in entries:
            get = getter(place, entry, sample.is_reduced)
            if not entry.is_per_step:
                name = str(len(self.columns))
                self.columns[name], get = get, _column_getter(name)
            own[place].append((entry.key, get))
        if "free" in columns_of(sample.frame):
            self.columns["free"] = _column_getter("free")
        self.getters = Getters(sample.getters.placement, **own)


_Recipe = TypeVar("_Recipe", _LabelRecipe, _AtomsRecipe)


class AtomsReader:
    """With `keys`, its `Atoms` have only those arrays, `info` entries and results."""

    def __init__(self, source: FrameSource, keys: Collection[str] | None = None) -> None:
        self._source = source
        self.decoder = AtomsDecoder(source.name, source.notices, keys, source.units.is_reduced)
        self._reader = source.reader if source.reader and source.reader.can_stack else None
        self._recipes: dict[Hashable, Any] = {}

    def read(self, number: int) -> Atoms:
        return self.decoder.decode(self._source.read_atoms(number))

    def open(self, number: int) -> OpenFrame:
        with self.decoder.reporting():
            return self.decoder.open(self._source.read_atoms(number))

    def sizes(self, frames: Array) -> Array | int:
        """The atoms of each frame, or 0 if frames cannot be stacked."""
        return self._reader.counts(frames) if self._reader else 0

    def read_many(self, frames: Array) -> Iterator[Atoms]:
        """The arrays are read now, and each `Atoms` is built when it is asked for.

        A calculator refers to itself, so one that waited its turn would be collected late.
        """
        if len(frames) < _FEWEST_STACKED:
            return map(self.read, frames.tolist())
        images: dict[int, Iterator[Atoms]] = {}
        for recipe, slots in self._sorted(frames, None, self._atoms_recipe):
            numbers = frames[slots]
            some: Iterator[Atoms] = map(self.read, numbers.tolist())
            is_worth_it = len(slots) >= _FEWEST_STACKED
            if recipe and is_worth_it and (stack := self._stack(numbers, recipe.fetch)):
                some = self._images(stack, numbers, recipe)
            images |= dict.fromkeys(slots.tolist(), some)
        return (next(images[slot]) for slot in range(len(frames)))

    def groups(self, frames: Array, lookups: tuple[Lookup, ...]) -> Iterator[Group]:
        """The frames in groups that have the same labels, without building any `Atoms`."""
        for recipe, slots in self._sorted(
            frames, lookups, lambda n: self._label_recipe(n, lookups)
        ):
            with self.decoder.reporting():
                if recipe and (stack := self._stack(frames[slots], recipe.fetch)):
                    yield Group(slots, stack.counts, _labels(stack, recipe))
                    continue
                for slot in slots.tolist():
                    yield labels.group_of_one(self.open(frames.item(slot)), lookups, slot)

    def _sorted(
        self, frames: Array, purpose: Hashable, make: Callable[[int], _Recipe | None]
    ) -> list[tuple[_Recipe | None, Array]]:
        """Each recipe, with the places in `frames` that it serves. None means: one by one."""
        if self._reader is None:
            return [(None, np.arange(len(frames)))]
        kinds, kind_of_frame = self._reader.kinds(frames, _KIND_KEYS)
        recipes: dict[_Recipe | None, int] = {}
        recipe_of_kind = []
        for kind, first in kinds.items():
            try:
                recipe = self._recipes[kind, purpose]
            except KeyError:
                recipe = remember(self._recipes, (kind, purpose), make(first))
            recipe_of_kind.append(recipes.setdefault(recipe, len(recipes)))
        if len(recipes) == 1:
            return [(recipe, np.arange(len(frames)))]
        recipe_of_frame = np.array(recipe_of_kind)[kind_of_frame]
        return [(each, np.flatnonzero(recipe_of_frame == n)) for each, n in recipes.items()]

    def _fetch(
        self, number: int, sample: OpenFrame, entries: Iterable[Entry], box_parts: Collection[str]
    ) -> _Fetch | None:
        """How to read these entries of frames like `sample`, if they can be stacked."""
        assert self._reader is not None
        present = columns_of(sample.frame)
        columns: list[str] = []
        step_keys = []
        needs_numbers = False
        for entry in entries:
            if entry.form is Form.LAMMPS:
                return None
            if entry.is_per_step:
                step_keys.append(entry.name)
            else:
                columns += [name for name in _columns_for(entry) if name in present]
                needs_numbers |= entry.name in ("element", "mass", VELOCITY[0])
        numbers = coded = None
        if needs_numbers and sample.identity.is_shared:
            numbers = sample.identity.numbers().astype(np.int64).tobytes()
        elif needs_numbers:
            is_text = "element" in present and present["element"].dtype == object
            if not is_text or "element" in guessed_columns(sample.frame):
                return None
            coded = "element"
        plan = self._reader.stack_plan(number, dict.fromkeys(columns), step_keys, box_parts, coded)
        return plan and _Fetch(plan, str(sample.frame.meta.get(GUESSED_KEY, "")), numbers)

    def _stack(self, frames: Array, fetch: _Fetch) -> _AtomsStack | None:
        """None if the frames must be read one by one after all."""
        source = self._source
        stack = self._reader.stack(frames, fetch.plan) if self._reader else None
        if stack is None:
            return None
        numbers = None
        if fetch.numbers is not None:
            numbers = np.tile(np.frombuffer(fetch.numbers, np.int64), len(frames))
        elif stack.coded is not None:
            table = [atomic_numbers.get(word, -1) for word in stack.coded.words.tolist()]
            numbers = np.array(table, np.int64).take(stack.coded.codes)
            if -1 in table and (numbers < 0).any():
                return None
        frame = source.rescaler(Parts(source.system, stack.frame)).state
        frame.meta[GUESSED_KEY] = fetch.guessed
        identity = IdentityArrays(frame, source.name, source.notices, False, numbers)
        return _AtomsStack(stack.counts, frame, identity)

    def _label_recipe(self, number: int, lookups: tuple[Lookup, ...]) -> _LabelRecipe | None:
        assert self._reader is not None
        sample, is_typical = self.open(number), self._reader.is_typical(number)
        with self.decoder.reporting():
            examples = labels.group_of_one(sample, lookups).labels
        of_box = tuple((name, only) for name, only in lookups if not only and name in BOX_NAMES)
        entries, per_atom, per_step = [], [], []
        for lookup in (lookup for lookup in lookups if lookup not in of_box):
            found = labels.entry_for(sample, lookup)
            if not is_typical and not _is_settled_by_kind(sample, lookup, found):
                return None
            # Which frames have a time is no part of their kind.
            if found is None and lookup[0] in CLOCK_KEYS and not sample.getters.placement.is_listed:
                return None
            if lookup not in examples or lookup == CALCULATOR:
                continue
            if found is None or (found[1].is_per_step and found[1].packing == "json"):
                return None
            place, entry = found
            entries.append(entry)
            if entry.is_per_step:
                row = labels.as_row(sample.value(place, entry))
                per_step.append((lookup, place, entry.name, row.dtype, row.shape[1:]))
            else:
                per_atom.append((lookup, getter(place, entry, sample.is_reduced)))
        fetch = self._fetch(number, sample, entries, [BOX_NAMES[name] for name, _ in of_box])
        if fetch is None or fetch.plan.has_json:
            return None
        calculator = labels.calculator_name(sample) if CALCULATOR in lookups else None
        return _LabelRecipe(fetch, tuple(per_atom), tuple(per_step), of_box, calculator)

    def _atoms_recipe(self, number: int) -> _AtomsRecipe | None:
        reader, sample = self._reader, self.open(number)
        assert reader is not None
        # Bonds are left to frames read one by one, which share the work on them.
        may_have_relations = len(sample.frame.blocks) > 1 or (
            len(reader.layout.tracks) > 1 and not reader.plan(number).is_listed
        )
        if may_have_relations or not (sample.has_positions() and reader.is_typical(number)):
            return None
        placed = [
            (place, entry)
            for place, entries in sample.getters.placement.entries.items()
            for entry in entries
            if self.decoder.is_wanted(entry.key)
        ]
        entries, shared = [entry for _, entry in placed], columns_of(self._source.system)
        if any(_differs_in_a_stack(e, sample) and e.name not in shared for e in entries):
            return None
        entries += [Entry(key, key, Form.VALUE) for key in _OWN_KEYS if key in sample.frame.meta]
        fetch = self._fetch(number, sample, [*entries, _FREE], BOX_PARTS)
        return fetch and _AtomsRecipe(fetch, sample, placed)

    def _images(self, stack: _AtomsStack, numbers: Array, recipe: _AtomsRecipe) -> Iterator[Atoms]:
        source, reader = self._source, self._reader
        whole, boxes, stops = stack.frame, stack.frame.box, stack.counts.cumsum().tolist()
        assert boxes is not None and reader is not None
        with self.decoder.reporting():
            columns = [(name, get(whole, stack.identity)) for name, get in recipe.columns.items()]
            keys = [
                (key.column.name, reader.step_values(key, whole.meta[key.column.name]))
                for key in recipe.fetch.plan.keys
            ]
        is_reduced, is_listed = source.units.is_reduced, recipe.getters.placement.is_listed

        def build(row: int, start: int, stop: int) -> Atoms:
            block = Block.of({name: c[start:stop].copy() for name, c in columns}, stop - start)
            meta = {name: values[row] for name, values in keys}
            box = Box.of(boxes.vectors[row], boxes.origin[row], boxes.boundary[row])
            frame = Frame.of({"atoms": block}, meta, box)
            if not is_listed:
                stored = Frame.of({}, {}, None, *reader.clock(numbers.item(row)))
                clock = source.rescaler(Parts(source.system, stored)).state
                frame.step, frame.time = clock.step, clock.time
            opened = OpenFrame(frame, recipe.getters, stack.identity, is_reduced)
            return self.decoder.assemble(opened)

        def images() -> Iterator[Atoms]:
            with self.decoder.reporting():
                yield from map(build, range(len(stops)), [0, *stops], stops)

        return images()


def _labels(stack: _AtomsStack, recipe: _LabelRecipe) -> dict[Lookup, FlatLabel]:
    frame = stack.frame
    found = {lookup: FlatLabel(get(frame, stack.identity), True) for lookup, get in recipe.per_atom}
    for lookup, place, name, dtype, shape in recipe.per_step:
        rows = frame.meta[name].astype(dtype).reshape(-1, *shape)
        found[lookup] = FlatLabel(labels.as_given(place, lookup[0], rows), False)
    for lookup in recipe.of_box:
        assert frame.box is not None
        found[lookup] = labels.box_label(lookup[0], frame.box)
    if recipe.calculator:
        found[CALCULATOR] = FlatLabel(np.full(len(stack.counts), recipe.calculator, object), False)
    return found


def _column_getter(name: str) -> Getter:
    return lambda frame, _: frame.blocks["atoms"].columns[name]


def _columns_for(entry: Entry) -> tuple[str, ...]:
    if entry.name == "element":
        return ()
    if entry.form not in (Form.VECTORS, Form.MOMENTA):
        return (entry.name,)
    if entry.name == VELOCITY[0]:
        return *VELOCITY, "mass", fields.MOMENTA_CORRECTION
    return *fields.BY_NAME[entry.name].names, *(["xyz"] if entry.name == "x" else [])


def _is_settled_by_kind(
    sample: OpenFrame, lookup: Lookup, found: tuple[PlaceName, Entry] | None
) -> bool:
    """Whether frames that differ in their rare keys must still agree in having this label."""
    if not sample.getters.placement.is_listed:
        return False
    if found is None:
        return lookup in (CALCULATOR, ("free", "own"))
    return found[1].form not in (Form.FOREIGN_VALUE, Form.FOREIGN_COLUMN)


def _differs_in_a_stack(entry: Entry, sample: OpenFrame) -> bool:
    """Whether the type of an array depends on its values, and so on the frames read with it."""
    if entry.form is Form.FOREIGN_COLUMN and entry.name != "element":
        return columns_of(sample.frame)[entry.name].dtype in (object, np.uint64)
    return entry.packing == "masked"
