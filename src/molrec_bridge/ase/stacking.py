"""Reading many frames of a record at once: sorting them by kind, and stacking each kind."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from ase.data import atomic_numbers

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.ase import fields
from molrec_bridge.ase.decoder import IdentityArrays, OpenFrame
from molrec_bridge.codec.read import stacks
from molrec_bridge.codec.read.stacks import Request
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.frame import columns_of, guessed_columns
from molrec_bridge.model.quantities import GUESSED_KEY, VELOCITY
from molrec_bridge.record.reader import FrameSource

Recipe = TypeVar("Recipe")


class Order(NamedTuple):
    """What to read of some frames, and how their atomic numbers are found."""

    request: Request
    guessed: str
    #: As bytes, where all frames share them and they are needed.
    numbers: bytes | None


class AtomsStack(NamedTuple):
    """A `Stack` in ASE's units."""

    counts: Array
    frame: Frame
    identity: IdentityArrays


class Sorter(Generic[Recipe]):
    """Sorts frames by a recipe, which is made once for each kind of frame and each purpose."""

    def __init__(self, source: FrameSource) -> None:
        reader = source.reader
        self._reader = reader if reader is not None and stacks.can_stack(reader) else None
        self._recipes: dict[Hashable, Recipe | None] = {}

    def sorted(
        self, frames: Array, purpose: Hashable, make: Callable[[int], Recipe | None]
    ) -> Iterator[tuple[Recipe | None, Array]]:
        """Each recipe, with the places in `frames` that it serves. None means: one by one."""
        if not len(frames):
            return
        if self._reader is None:
            yield None, np.arange(len(frames))
            return
        kinds, kind_of_frame = stacks.kinds_of(self._reader, frames, (fields.MANIFEST, GUESSED_KEY))
        recipes: dict[Recipe | None, int] = {}
        recipe_of_kind = []
        for number, kind in enumerate(kinds):
            try:
                recipe = self._recipes[kind, purpose]
            except KeyError:
                first = 0 if kind_of_frame is None else (kind_of_frame == number).argmax()
                recipe = remember(self._recipes, (kind, purpose), make(int(frames[first])))
            recipe_of_kind.append(recipes.setdefault(recipe, len(recipes)))
        if kind_of_frame is None or len(recipes) == 1:
            yield next(iter(recipes)), np.arange(len(frames))
            return
        recipe_of_frame = np.array(recipe_of_kind)[kind_of_frame]
        for recipe, number in recipes.items():
            yield recipe, np.flatnonzero(recipe_of_frame == number)


def order_for(
    source: FrameSource,
    number: int,
    sample: OpenFrame,
    entries: Iterable[Entry],
    box_parts: Iterable[str],
) -> Order | None:
    """How to read these entries of frames like `sample`, if they can be stacked."""
    assert source.reader is not None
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
    request = stacks.request_for(
        source.reader, number, dict.fromkeys(columns), step_keys, tuple(box_parts), coded
    )
    return request and Order(request, str(sample.frame.meta.get(GUESSED_KEY, "")), numbers)


def _columns_for(entry: Entry) -> tuple[str, ...]:
    if entry.name == "element":
        return ()
    if entry.form not in (Form.VECTORS, Form.MOMENTA):
        return (entry.name,)
    if entry.name == VELOCITY[0]:
        return *VELOCITY, "mass", fields.MOMENTA_CORRECTION
    return *fields.BY_NAME[entry.name].names, *(["xyz"] if entry.name == "x" else [])


def read_stack(source: FrameSource, frames: Array, order: Order) -> AtomsStack | None:
    """None if the frames must be read one by one after all."""
    assert source.reader is not None
    stack = stacks.read_stack(source.reader, frames, order.request)
    if stack is None:
        return None
    numbers = None
    if order.numbers is not None:
        numbers = np.tile(np.frombuffer(order.numbers, np.int64), len(frames))
    elif stack.coded is not None:
        table = [atomic_numbers.get(word, -1) for word in stack.coded.words.tolist()]
        numbers = np.array(table, np.int64).take(stack.coded.codes)
        if -1 in table and (numbers < 0).any():
            return None
    frame = source.rescaler(Parts(source.system, stack.frame)).state
    frame.meta[GUESSED_KEY] = order.guessed
    identity = IdentityArrays(frame, source.name, source.notices, False, numbers)
    return AtomsStack(stack.counts, frame, identity)


def read_with_atoms(source: FrameSource, number: int) -> Parts:
    parts = source.read(number)
    if parts.atom_count() is None:
        raise source.no_atoms(parts)
    return parts
