"""Which ASE field goes to which MolRec name. Both directions and the docs follow this table."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal, NamedTuple

from molrec_bridge.model.conventions import FORCE, POSITION, RESIDUE_INDEX, SEGMENT_NAME, VELOCITY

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
#: Each field by its first stored name.
BY_NAME = {field.names[0]: field for field in FIELDS}

#: The per-step string that lists a frame's ASE fields, and the keys and column beside it.
MANIFEST, CONSTRAINTS, PARAMETERS = "ase_fields", "ase_constraints", "ase_parameters"
ELECTRONIC, MOMENTA_CORRECTION = "ase_electronic", "ase_momenta_ulp"

#: The `info` entry that holds bonds and other relations, and the array of labels that it refers to.
RELATIONS, LABELS = "mrec_relations", "mrec_label"
