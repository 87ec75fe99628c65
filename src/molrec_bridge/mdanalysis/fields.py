"""Which MDAnalysis field goes to which MolRec name. Both directions and the docs follow this."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from molrec_bridge.model.conventions import FORCE, POSITION, SEGMENT_NAME, VELOCITY

#: A Timestep's `data`.
Data = dict[Hashable, Any]


class Field(NamedTuple):
    attribute: str
    #: The block of the attribute's level. Every one of these also gets a column in `atoms`.
    block: str
    column: str
    dtype: str


TOPOLOGY = (
    Field("ids", "atoms", "id", "int64"),
    Field("names", "atoms", "name", "string"),
    Field("types", "atoms", "type", "string"),
    Field("elements", "atoms", "element", "string"),
    Field("masses", "atoms", "mass", "float64"),
    Field("charges", "atoms", "charge", "float64"),
    Field("formalcharges", "atoms", "formal_charge", "int64"),
    Field("chainIDs", "atoms", "chain", "string"),
    Field("altLocs", "atoms", "altloc", "string"),
    Field("occupancies", "atoms", "occupancy", "float64"),
    Field("tempfactors", "atoms", "b_factor", "float64"),
    Field("resids", "residues", "res_id", "int64"),
    Field("resnames", "residues", "res_name", "string"),
    Field("icodes", "residues", "icode", "string"),
    Field("molnums", "residues", "mol_id", "int64"),
    Field("segids", "segments", SEGMENT_NAME, "string"),
)
BY_ATTRIBUTE = {field.attribute: field for field in TOPOLOGY}
RELATIONS = {"bonds": 2, "angles": 3, "dihedrals": 4, "impropers": 4, "ureybradleys": 2, "cmaps": 5}


class MotionField(NamedTuple):
    """One of the Timestep's arrays, its columns, and the flag that says whether it is there."""

    attribute: str
    columns: tuple[str, ...]
    flag: str


POSITIONS = MotionField("positions", POSITION, "has_positions")
MOTION = (
    POSITIONS,
    MotionField("velocities", VELOCITY, "has_velocities"),
    MotionField("forces", FORCE, "has_forces"),
)

#: The strings that list a topology's attributes and a frame's `ts.data`, and the keys beside them.
TOPOLOGY_MANIFEST, MANIFEST = "mda_topology", "mda_fields"
SOURCE_FRAME, RAW_DIMENSIONS = "mda_frame", "mda_dimensions"
#: The packing of a time that was given as an int.
AS_INTEGER = "int"

#: `ts.data` entries for what a Timestep has no field for.
ORIGIN, ROTATION = "box_origin", "cell_rotation"
