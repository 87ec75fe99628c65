"""Which ASE field goes to which MolRec name. Both directions and the docs follow this table."""

from __future__ import annotations

from typing import NamedTuple

from molrec_bridge.model.conventions import FORCE, POSITION, RESIDUE_INDEX, SEGMENT_NAME, VELOCITY

#: A velocity in ASE's units times this is in Å/ps.
VELOCITY_TO_ANGSTROM_PER_PS = 98.22694788464064


class Field(NamedTuple):
    #: `arrays`, `results` or `info`
    place: str
    key: str
    names: tuple[str, ...]
    #: NumPy's kinds that the conventional name can take
    kinds: str
    unit: str = ""


FIELDS = (
    Field("arrays", "numbers", ("element",), "iu"),
    Field("arrays", "positions", POSITION, "f", "Å"),
    Field("arrays", "momenta", VELOCITY, "f", "Å/ps"),
    Field("arrays", "masses", ("mass",), "fi", "amu"),
    Field("arrays", "initial_charges", ("charge",), "f", "e"),
    Field("arrays", "atomtypes", ("name",), "UO"),
    Field("arrays", "residuenames", ("res_name",), "UO"),
    Field("arrays", "residuenumbers", ("res_id",), "i"),
    Field("arrays", "occupancy", ("occupancy",), "f"),
    Field("arrays", "bfactor", ("b_factor",), "f"),
    Field("arrays", "id", ("id",), "i"),
    Field("arrays", "type", ("type_id",), "i"),
    Field("arrays", "type_name", ("type",), "UO"),
    Field("arrays", "mol-id", ("mol_id",), "i"),
    *(
        Field("arrays", n, (n,), "UO")
        for n in ("chain", "icode", "altloc", "bead_type", SEGMENT_NAME)
    ),
    *(Field("arrays", n, (n,), "i") for n in ("formal_charge", RESIDUE_INDEX)),
    Field("results", "forces", FORCE, "f", "eV/Å"),
    Field("results", "energies", ("energies",), "f", "eV"),
    Field("results", "stresses", ("stresses",), "f", "eV/Å³"),
    Field("results", "energy", ("pe",), "f", "eV"),
    Field("results", "free_energy", ("free_energy",), "f", "eV"),
    Field("results", "stress", ("stress",), "f", "eV/Å³"),
)
ARRAYS = {field.key: field for field in FIELDS if field.place == "arrays"}
RESULTS = {field.key: field for field in FIELDS if field.place == "results"}

#: The per-step string that lists a frame's ASE fields, and the keys and column beside it.
MANIFEST, CONSTRAINTS, PARAMETERS = "ase_fields", "ase_constraints", "ase_parameters"
ELECTRONIC, MOMENTA_CORRECTION = "ase_electronic", "ase_momenta_ulp"

#: The `info` entry in which relations ride, and the array of labels that it refers to.
RIDING_RELATIONS, LABELS = "mrec_relations", "mrec_label"

#: One line of the manifest: ASE's key, the name that it is stored under, and how.
Entry = tuple[object, str, str]


def escaped(place: str, key: object) -> str:
    """The name for a key whose own is taken."""
    return f"ase_{place}_{key}" if type(key) is str else f"ase_{place}:{key!r}"
