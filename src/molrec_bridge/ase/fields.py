"""Where each field of an `Atoms` is stored, and where each column and key of a frame goes back.

Both directions and the docs follow the table `FIELDS`. What it does not have keeps its own name
unless that is taken, and each frame lists what it holds under the key `MANIFEST`.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from ase.calculators.calculator import all_properties

from molrec_bridge.adapter.field_list import Entry, Form, Place, Row, unlisted
from molrec_bridge.ase.internals import TAGGED
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import guessed_columns
from molrec_bridge.model.quantities import (
    FORCE,
    IDENTITY_COLUMNS,
    POSITION,
    QUANTITY_OF,
    RESIDUE_INDEX,
    SEGMENT_NAME,
    VELOCITY,
    Quantity,
    Shape,
)

#: A velocity in ASE's units times this is in Å/ps.
VELOCITY_TO_ANGSTROM_PER_PS = 98.22694788464064

PlaceName = Literal["arrays", "info", "results"]


class Holds(StrEnum):
    """What a field must hold to be stored under its conventional name."""

    #: These three say what each atom is. They are arrays, and are stored once, in `system`.
    ATOM_TEXT = "a string for each atom"
    ATOM_INTEGER = "an integer for each atom"
    ATOM_FLOAT = "a number for each atom"
    #: The rest are stored with each frame.
    VECTORS = "a vector for each atom"
    MOMENTA = "a momentum for each atom"
    ROWS = "numbers for each atom"
    NUMBER = "one number"
    TENSOR = "6 or 3x3 numbers"


class Field(NamedTuple):
    place: PlaceName
    key: str
    names: tuple[str, ...]
    holds: Holds

    @property
    def is_identity(self) -> bool:
        return self.holds in (Holds.ATOM_TEXT, Holds.ATOM_INTEGER, Holds.ATOM_FLOAT)

    @property
    def is_per_step(self) -> bool:
        return self.holds in (Holds.NUMBER, Holds.TENSOR)


FIELDS = (
    Field("arrays", "numbers", ("element",), Holds.ATOM_INTEGER),
    Field("arrays", "positions", POSITION, Holds.VECTORS),
    Field("arrays", "momenta", VELOCITY, Holds.MOMENTA),
    Field("arrays", "masses", ("mass",), Holds.ATOM_FLOAT),
    Field("arrays", "initial_charges", ("charge",), Holds.ATOM_FLOAT),
    Field("arrays", "atomtypes", ("name",), Holds.ATOM_TEXT),
    Field("arrays", "residuenames", ("res_name",), Holds.ATOM_TEXT),
    Field("arrays", "residuenumbers", ("res_id",), Holds.ATOM_INTEGER),
    Field("arrays", "occupancy", ("occupancy",), Holds.ATOM_FLOAT),
    Field("arrays", "bfactor", ("b_factor",), Holds.ATOM_FLOAT),
    Field("arrays", "id", ("id",), Holds.ATOM_INTEGER),
    Field("arrays", "type", ("type_id",), Holds.ATOM_INTEGER),
    Field("arrays", "type_name", ("type",), Holds.ATOM_TEXT),
    Field("arrays", "mol-id", ("mol_id",), Holds.ATOM_INTEGER),
    Field("arrays", "chain", ("chain",), Holds.ATOM_TEXT),
    Field("arrays", "icode", ("icode",), Holds.ATOM_TEXT),
    Field("arrays", "altloc", ("altloc",), Holds.ATOM_TEXT),
    Field("arrays", "bead_type", ("bead_type",), Holds.ATOM_TEXT),
    Field("arrays", SEGMENT_NAME, (SEGMENT_NAME,), Holds.ATOM_TEXT),
    Field("arrays", "formal_charge", ("formal_charge",), Holds.ATOM_INTEGER),
    Field("arrays", RESIDUE_INDEX, (RESIDUE_INDEX,), Holds.ATOM_INTEGER),
    Field("results", "forces", FORCE, Holds.VECTORS),
    Field("results", "energies", ("energies",), Holds.ROWS),
    Field("results", "stresses", ("stresses",), Holds.ROWS),
    Field("results", "energy", ("pe",), Holds.NUMBER),
    Field("results", "free_energy", ("free_energy",), Holds.NUMBER),
    Field("results", "stress", ("stress",), Holds.TENSOR),
)
ARRAYS = {field.key: field for field in FIELDS if field.place == "arrays"}
INFO = {field.key: field for field in FIELDS if field.place == "info"}
RESULTS = {field.key: field for field in FIELDS if field.place == "results"}
BY_KEY: dict[tuple[PlaceName, str], Field] = {(field.place, field.key): field for field in FIELDS}
#: Each field by its first stored name.
BY_NAME = {field.names[0]: field for field in FIELDS}


class Extent(NamedTuple):
    """The shapes that a value may have in a frame, by the model's table of quantities."""

    is_per_atom: bool
    #: Of one row, if it is per atom.
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, names: tuple[str, ...]) -> Extent:
        """For what is stored under these names. One that the table lacks is a plain column."""
        quantity = QUANTITY_OF.get(names[0], Quantity(names[0]))
        return cls(not quantity.per_frame, ((3,),) if len(names) == 3 else quantity.shapes)

    def shapes_for(self, count: int) -> list[Shape]:
        return [(count, *shape) if self.is_per_atom else shape for shape in self.shapes]


#: The extent of each result that both ASE and the table of quantities know.
RESULT_EXTENTS = {
    key: Extent.of(names)
    for key in all_properties
    if (names := RESULTS[key].names if key in RESULTS else (key,))[0] in QUANTITY_OF
}

#: The per-step string that lists a frame's ASE fields, and the keys and column beside it.
MANIFEST, CONSTRAINTS, PARAMETERS = "ase_fields", "ase_constraints", "ase_parameters"
ELECTRONIC, MOMENTA_CORRECTION = "ase_electronic", "ase_momenta_ulp"

#: The `info` entry that holds bonds and other relations, and the array of labels that it refers to.
RELATIONS, LABELS = "mrec_relations", "mrec_label"
#: The `info` entry that marks atoms whose numbers are in reduced units, and not in ASE's.
UNITS = "mrec_units"


#: The name of a calculator that has none.
UNNAMED = "unknown"
#: The start of the key of a column whose own name means something else to ASE.
RENAMED = "mrec_"
#: ASE's LAMMPS reader keeps each relation in a string on one of its atoms: arity, and which atom.
LAMMPS_STRINGS = {"bonds": (2, 0), "angles": (3, 1), "dihedrals": (4, 0)}

_TAKEN_KEYS = frozenset(field.names[0] for field in FIELDS if field.is_per_step)
_TAKEN_COLUMNS = IDENTITY_COLUMNS | {"positions", "momenta", "numbers"}
_TAKEN_COLUMNS |= {name for field in FIELDS if not field.is_per_step for name in field.names}
# Kept for the calculator, so that a name means one thing on every frame.
_RESULT_NAMES = frozenset(all_properties) - {"energy", "forces"}

#: The three dicts of an `Atoms`, in the order in which a name is looked for.
PLACES: dict[PlaceName, Place] = {
    "results": Place(
        "results",
        "ase_results",
        TAGGED,
        taken_keys=_TAKEN_KEYS | {key for key, f in RESULTS.items() if f.is_per_step},
        taken_columns=_TAKEN_COLUMNS | {key for key, f in RESULTS.items() if not f.is_per_step},
    ),
    "arrays": Place("arrays", "ase_arrays", TAGGED, taken_columns=_TAKEN_COLUMNS | _RESULT_NAMES),
    "info": Place("info", "ase_info", TAGGED, taken_keys=_TAKEN_KEYS.union(_RESULT_NAMES, INFO)),
}

_VECTOR_FIELDS = [field for field in FIELDS if len(field.names) == 3]
# These become elements, vectors and constraints, and not arrays of their own.
_ASSEMBLED = {"element", "xyz", "free", *(name for f in _VECTOR_FIELDS for name in f.names)}
_SIZES = {Holds.NUMBER: (1,), Holds.TENSOR: (6, 9)}
_USUAL_CELLDISP = [[3, 1], "<f8"]


def manifest_document(
    arrays: list[Row],
    info: list[Row],
    results: list[Row],
    calculator: str | None,
    celldisp_shape: tuple[int, ...],
    celldisp_dtype: np.dtype[Any],
) -> dict[str, object]:
    """What the key `MANIFEST` holds."""
    return {
        "arrays": arrays,
        "info": info,
        "results": results,
        "calculator": calculator,
        "celldisp": [list(celldisp_shape), celldisp_dtype.str],
    }


def parse_manifest(text: str | None) -> tuple[dict[str, Any], dict[PlaceName, list[Entry]]]:
    """The document, which is empty for another program's frame, and its rows as entries."""
    document = TAGGED.loads(text) if text else {}
    entries = {}
    for place in PLACES:
        unnamed = Form.IDENTITY if place == "arrays" else Form.VALUE
        entries[place] = [Entry.parse(row, unnamed) for row in document.get(place, ())]
    return document, entries


class AtomsPlacement(NamedTuple):
    """The entries for each of the three dicts, and what else the frame's field list says."""

    entries: dict[PlaceName, list[Entry]]
    #: Whether this adapter wrote the frame, so that it has a field list.
    is_listed: bool
    calculator: str | None
    #: The shape and dtype of `celldisp`, unless they are ASE's usual ones.
    celldisp: tuple[list[int], str] | None
    #: The relation blocks that arrays stand for, and that so need no place in `info`.
    relations_in_arrays: frozenset[str]


def placement_of(frame: Frame) -> AtomsPlacement:
    """The frame's field list, checked against what it has, and then whatever else it has."""
    document, parsed = parse_manifest(frame.meta.get(MANIFEST))
    listed = [entry for place in PLACES for entry in parsed[place]]
    entries = {place: [entry for entry in parsed[place] if entry.is_in(frame)] for place in PLACES}
    taken = {(place, entry.key) for place in PLACES for entry in entries[place]}
    for place, entry in _foreign_fields(frame, listed, bool(document)):
        if (place, entry.key) not in taken:
            entries[place].append(entry)
    celldisp = None
    if document.get("celldisp", _USUAL_CELLDISP) != _USUAL_CELLDISP:
        shape, dtype = document["celldisp"]
        celldisp = shape, np.dtype(dtype).str
    in_arrays = frozenset(LAMMPS_STRINGS).intersection(entry.key for entry in parsed["arrays"])
    return AtomsPlacement(entries, bool(document), document.get("calculator"), celldisp, in_arrays)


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
        conventional = BY_NAME.get(entry.name)
        if conventional is not None and _fits(conventional, entry, frame):
            yield conventional.place, entry._replace(key=conventional.key)
        elif entry.is_per_step:
            yield "info", entry
        elif entry.name in ARRAYS:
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
