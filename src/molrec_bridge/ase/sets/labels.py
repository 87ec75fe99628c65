"""Values under ASE's names as flat arrays: those of one frame, and joining those of many."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.ase.decoder import OpenFrame
from molrec_bridge.ase.fields import CONSTRAINTS, PLACES, UNNAMED, PlaceName
from molrec_bridge.codec.storable import ABSENT_BOX
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Box
from molrec_bridge.model.block import concatenated, object_array

#: What makes a frame an exact repeat of another.
GEOMETRY = "numbers", "positions", "cell"
#: The part of the box that each name needs.
BOX_NAMES = {"cell": "vectors", "pbc": "boundary"}

#: A name, and the only place in which to look for it, if there is one. The place "own" has
#: ``calculator``, ``free`` (the atoms that no `FixAtoms` holds) and ``other constraints``.
Lookup = tuple[str, PlaceName | Literal["own"] | None]

CALCULATOR: Lookup = "calculator", "own"

_OWN_ENTRIES: dict[str, tuple[PlaceName, Entry]] = {
    "free": ("arrays", Entry("free", "free", Form.COLUMN)),
    "other constraints": ("info", Entry("other constraints", CONSTRAINTS, Form.VALUE)),
}
_DEFAULT_MASSES = Entry("masses", "mass", Form.FOREIGN_COLUMN)


class FlatLabel(NamedTuple):
    """A row for each atom of some frames, or else a row for each frame."""

    values: Array
    is_per_atom: bool


class Group(NamedTuple):
    """Some frames of a batch, with the labels that all of them have."""

    #: Where in the batch they are, ascending.
    slots: Array
    counts: Array
    labels: dict[Lookup, FlatLabel]


def group_of_one(opened: OpenFrame, lookups: Iterable[Lookup], slot: int = 0) -> Group:
    """One frame, with those of the labels that it has."""
    found = {
        lookup: label for lookup in lookups if (label := _frame_label(opened, lookup)) is not None
    }
    return Group(np.array([slot]), np.array([opened.frame["atoms"].count]), found)


def entry_for(opened: OpenFrame, lookup: Lookup) -> tuple[PlaceName, Entry] | None:
    name, only = lookup
    if only == "own":
        found = _OWN_ENTRIES.get(name)
        return found if found and found[1].is_in(opened.frame) else None
    if name == "positions" and not opened.has_positions():
        return None
    for place in [only] if only else list(PLACES):
        for entry in opened.getters.placement.entries[place]:
            if entry.key == name:
                return place, entry
    return ("arrays", _DEFAULT_MASSES) if lookup == ("masses", None) else None


def calculator_name(opened: OpenFrame) -> str | None:
    placement = opened.getters.placement
    return placement.calculator or (UNNAMED if placement.entries["results"] else None)


def _frame_label(opened: OpenFrame, lookup: Lookup) -> FlatLabel | None:
    name, only = lookup
    if only is None and name in BOX_NAMES:
        box = opened.frame.box or ABSENT_BOX
        return box_label(name, Box.of(box.vectors[None], box.origin[None], box.boundary[None]))
    if found := entry_for(opened, lookup):
        place, entry = found
        value = opened.value(place, entry)
        if entry.is_per_step:
            return FlatLabel(as_given(place, name, as_row(value)), False)
        return FlatLabel(value, True)
    if lookup == CALCULATOR and (calculator := calculator_name(opened)):
        return FlatLabel(as_row(calculator), False)
    if only in (None, "info") and name in (clock := opened.clock()):
        return FlatLabel(as_row(clock[name]), False)
    return None


def box_label(name: str, boxes: Box) -> FlatLabel:
    return FlatLabel(
        (boxes.vectors.swapaxes(1, 2) if name == "cell" else boxes.boundary).copy(), False
    )


def as_given(place: PlaceName, name: str, rows: Array) -> Array:
    """A stress has six components, as from `get_stress`, so that every batch has one shape."""
    if (place, name) == ("results", "stress") and rows.shape[1:] == (3, 3):
        return np.ascontiguousarray(full_3x3_to_voigt_6_stress(rows))
    return rows


def as_row(value: object) -> Array:
    """An array of one row: of numbers if the value is made of them, and else of the object."""
    if isinstance(value, int | float | complex | list | tuple | np.generic | np.ndarray):
        try:
            numbers = np.array([value])
        except ValueError:  # lists of unequal lengths
            numbers = np.empty(0, object)
        if numbers.dtype.kind in "biufc" and not np.ma.isMaskedArray(value):
            return numbers
    return object_array([value])


def natoms_of(groups: Sequence[Group], length: int) -> Array:
    if len(groups) == 1:
        return groups[0].counts
    natoms = np.zeros(length, np.int64)
    for group in groups:
        natoms[group.slots] = group.counts
    return natoms


def joined(
    groups: Sequence[Group], natoms: Array, lookup: Lookup, example: Callable[[Lookup], FlatLabel]
) -> FlatLabel:
    """One label of a whole batch. `example` shows its form, if none of these frames has it."""
    having = [group for group in groups if lookup in group.labels]
    if len(having) == len(groups) == 1 and type(having[0].labels[lookup].values) is np.ndarray:
        return having[0].labels[lookup]
    if not having:
        values, is_per_atom = example(lookup)
        nothing = np.empty(0, np.int64)
        having = [Group(nothing, nothing, {lookup: FlatLabel(values[:0], is_per_atom)})]
    values, is_per_atom = _end_to_end(having, lookup)
    slots = np.concatenate([group.slots for group in having])
    if not is_per_atom:
        return FlatLabel(placed(values, slots, len(natoms)), False)
    counts = natoms[slots]
    shifts = natoms.cumsum()[slots] - counts.cumsum()
    rows = np.arange(len(values)) + shifts.repeat(counts)
    return FlatLabel(placed(values, rows, natoms.sum()), True)


def _end_to_end(groups: Sequence[Group], lookup: Lookup) -> FlatLabel:
    labels = [group.labels[lookup] for group in groups]
    arrays = [label.values for label in labels]
    if not all(label.is_per_atom for label in labels):
        # A result that happens to be as long as its frame has atoms was stored as a column.
        arrays = [
            part
            for group, (values, is_per_atom) in zip(groups, labels, strict=True)
            for part in (_by_frame(values, group.counts) if is_per_atom else [values])
        ]
        if _go_together(arrays):
            return FlatLabel(np.concatenate(arrays), False)
        values = [row for a in arrays for row in (a.tolist() if a.ndim == 1 else a)]
        return FlatLabel(object_array(values), False)
    if not _go_together(arrays):
        forms = sorted({f"{a.dtype} of shape {a.shape[1:]}" for a in arrays})
        raise InputError(
            f"{lookup[0]!r} does not make one array: for each atom, some frames have {forms[0]} "
            f"and others {forms[-1]}"
        )
    return FlatLabel(concatenated(arrays), True)


def _by_frame(values: Array, counts: Array) -> list[Array]:
    return [part[None] for part in np.split(values, counts.cumsum()[:-1])]


def _go_together(arrays: Sequence[Array]) -> bool:
    """Whether one array holds them all, with no number rounded or turned into text."""
    forms = {(array.shape[1:], array.dtype) for array in arrays}
    kinds = {dtype.kind for _, dtype in forms}
    if len({shape for shape, _ in forms}) > 1:
        return False
    if len(kinds) == 1 or kinds <= set("OU"):
        return True
    return kinds <= set("biufc") and all(map(_fits_a_float, arrays))


def _fits_a_float(values: Array) -> bool:
    return values.dtype.kind not in "iu" or not (np.abs(values.astype(float)) >= 2**53).any()


def placed(values: Array, rows: Array, length: int) -> Array:
    """`values` at `rows`. Other rows are masked, and stay no numbers if the mask is dropped."""
    shape = length, *values.shape[1:]
    if len(rows) == length and not np.ma.is_masked(values):
        whole = np.empty(shape, values.dtype)
        whole[rows] = values
        return whole
    if values.dtype.kind in "biu":
        values = values.astype(float if _fits_a_float(values) else object)
    blank = {"f": np.nan, "c": np.nan, "O": None}.get(values.dtype.kind, np.zeros((), values.dtype))
    data, mask = np.full(shape, blank, values.dtype), np.ones(shape, bool)
    data[rows], mask[rows] = values, np.ma.getmaskarray(values)
    if np.ma.is_masked(values):
        data[mask] = blank
    return np.ma.MaskedArray(data, mask, fill_value=np.nan if data.dtype.kind == "f" else None)


def digests_of(group: Group) -> list[bytes]:
    """16 bytes for each frame, equal for repeats. The order of the atoms counts."""
    numbers, *places = (group.labels[name, None].values for name in GEOMETRY)
    numbers = np.ascontiguousarray(numbers, np.int64)
    # Adding zero turns -0.0 into 0.0, which is the same place.
    positions, cells = (np.ascontiguousarray(values, float) + 0.0 for values in places)
    found, start = [], 0
    for cell, stop in zip(cells, group.counts.cumsum().tolist(), strict=True):
        data = cell.tobytes() + numbers[start:stop].tobytes() + positions[start:stop].tobytes()
        found.append(hashlib.blake2b(data, digest_size=16).digest())
        start = stop
    return found
