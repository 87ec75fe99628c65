"""MDAnalysis's fields and units against MolRec's. Both directions and the docs follow this."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from MDAnalysis.coordinates.base import ProtoReader

from molrec_bridge.model.quantities import COLUMN_DTYPES, FORCE, POSITION, SEGMENT_NAME, VELOCITY
from molrec_bridge.model.units import PRESETS, REDUCED, Units
from molrec_bridge.record.host import MDANALYSIS, Host

#: A Timestep's `data`.
Data = dict[Hashable, Any]


class TopologyField(NamedTuple):
    attribute: str
    #: The block of the attribute's level. Every one of these also gets a column in `atoms`.
    block: str
    column: str

    @property
    def dtype(self) -> str:
        """The column's conventional one, but signed, as MDAnalysis's numbers are."""
        return COLUMN_DTYPES.get(self.column, "string").removeprefix("u")


TOPOLOGY = (
    TopologyField("ids", "atoms", "id"),
    TopologyField("names", "atoms", "name"),
    TopologyField("types", "atoms", "type"),
    TopologyField("elements", "atoms", "element"),
    TopologyField("masses", "atoms", "mass"),
    TopologyField("charges", "atoms", "charge"),
    TopologyField("formalcharges", "atoms", "formal_charge"),
    TopologyField("chainIDs", "atoms", "chain"),
    TopologyField("altLocs", "atoms", "altloc"),
    TopologyField("occupancies", "atoms", "occupancy"),
    TopologyField("tempfactors", "atoms", "b_factor"),
    TopologyField("resids", "residues", "res_id"),
    TopologyField("resnames", "residues", "res_name"),
    TopologyField("icodes", "residues", "icode"),
    TopologyField("molnums", "residues", "mol_id"),
    TopologyField("segids", "segments", SEGMENT_NAME),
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
#: The lattice vectors of a fitted frame, as rows. Six numbers could not say where they point.
TURNED_CELL = "turned_cell"


_IN_REDUCED_UNITS = replace(MDANALYSIS, units=Units(PRESETS[REDUCED]))


def host_for(reader: ProtoReader | None) -> Host:
    """A Universe that reads a record in reduced units holds its numbers, and not Å and ps."""
    return _IN_REDUCED_UNITS if getattr(reader, "_is_reduced", False) else MDANALYSIS
