"""Where each of a frame's columns and keys goes in an `Atoms`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from molrec_bridge.adapter.field_list import Entry, Form, unlisted
from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import Field, Holds, PlaceName
from molrec_bridge.ase.objects import TAGGED
from molrec_bridge.ase.relations import LAMMPS_STRINGS
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import guessed_columns

#: The start of the key of a column whose own name means something else to ASE.
RENAMED = "mrec_"

_PLACES: tuple[PlaceName, ...] = ("arrays", "info", "results")
_VECTOR_FIELDS = [field for field in fields.FIELDS if len(field.names) == 3]
# These become elements, vectors and constraints, and not arrays of their own.
_ASSEMBLED = {"element", "xyz", "free", *(name for f in _VECTOR_FIELDS for name in f.names)}
_SIZES = {Holds.NUMBER: (1,), Holds.TENSOR: (6, 9)}
_USUAL_CELLDISP = [[3, 1], "<f8"]


class Placement(NamedTuple):
    """The entries for each of the three dicts, and what else the frame's field list says."""

    entries: dict[PlaceName, list[Entry]]
    #: Whether this adapter wrote the frame, so that it has a field list.
    is_listed: bool
    calculator: str | None
    #: The shape and dtype of `celldisp`, unless they are ASE's usual ones.
    celldisp: tuple[list[int], str] | None
    #: The relation blocks that arrays stand for, and that so need no place in `info`.
    relations_in_arrays: frozenset[str]


def placement_of(frame: Frame) -> Placement:
    """The frame's field list, checked against what it has, and then whatever else it has."""
    text = frame.meta.get(fields.MANIFEST)
    document = TAGGED.loads(text) if text else {}
    listed: list[Entry] = []
    entries: dict[PlaceName, list[Entry]] = {}
    for place in _PLACES:
        unnamed = Form.IDENTITY if place == "arrays" else Form.VALUE
        parsed = [Entry.parse(row, unnamed) for row in document.get(place, ())]
        entries[place] = [entry for entry in parsed if entry.is_in(frame)]
        listed += parsed
    taken = {(place, entry.key) for place in _PLACES for entry in entries[place]}
    for place, entry in _foreign_fields(frame, listed, bool(document)):
        if (place, entry.key) not in taken:
            entries[place].append(entry)
    celldisp = None
    if document.get("celldisp", _USUAL_CELLDISP) != _USUAL_CELLDISP:
        shape, dtype = document["celldisp"]
        celldisp = shape, np.dtype(dtype).str
    in_arrays = frozenset(key for key, _, _ in document.get("arrays", ()) if key in LAMMPS_STRINGS)
    return Placement(entries, bool(document), document.get("calculator"), celldisp, in_arrays)


def _foreign_fields(
    frame: Frame, listed: list[Entry], is_listed: bool
) -> Iterator[tuple[PlaceName, Entry]]:
    """The place and the entry for everything that no field list speaks for."""
    block = frame.blocks["atoms"]
    yield "arrays", Entry("numbers", "element", Form.FOREIGN_COLUMN)
    for field in _VECTOR_FIELDS:
        # A two-dimensional run has no third column.
        if field.key == "positions" or (field.names[0] in block and field.names[1] in block):
            yield field.place, Entry(field.key, field.names[0], Form.VECTORS)
    skipped = _ASSEMBLED | {"mass", "type"}.intersection(guessed_columns(frame))
    if is_listed and "type_id" in block:
        skipped.add("type")  # an integer `type` array fills this column too
    for entry in unlisted(frame, listed):
        if not entry.is_per_step and entry.name in skipped:
            continue
        conventional = fields.BY_NAME.get(entry.name)
        if conventional is not None and _fits(conventional, entry, frame):
            yield conventional.place, entry._replace(key=conventional.key)
        elif entry.is_per_step:
            yield "info", entry
        elif entry.name in fields.ARRAYS:
            yield "arrays", entry._replace(key=RENAMED + entry.name)
        else:
            yield "arrays", entry


def _fits(field: Field, entry: Entry, frame: Frame) -> bool:
    """Whether what is stored under a field's name is what the field holds."""
    if field.is_per_step != entry.is_per_step:
        return False
    if not field.is_per_step:
        return True
    value = frame.meta[entry.name]
    is_number = isinstance(value, float | int | np.ndarray | np.number)
    return is_number and np.size(value) in _SIZES[field.holds]
