"""Which OpenMM field goes to which MolRec name. Both directions and the docs follow this table."""

from __future__ import annotations

from typing import NamedTuple

from molrec_bridge.model.conventions import FORCE, POSITION, VELOCITY
from molrec_bridge.model.units import Units
from molrec_bridge.record.host import Host

#: OpenMM's own, so that a restart gets back the very numbers that were reported.
UNITS = {
    "length": "nm",
    "time": "ps",
    "energy": "kJ/mol",
    "force": "kJ/mol/nm",
    "mass": "amu",
    "charge": "e",
    "pressure": "bar",
    "temperature": "K",
}
# Everything that is stored has a conventional name, so there is no module.
OPENMM = Host("OpenMM", module=None, prefix="", units=Units(UNITS))


class Field(NamedTuple):
    """A vector for each atom."""

    #: What a reporter asks for it by.
    name: str
    columns: tuple[str, ...]
    #: The method of a `State` that gives it, and the method of a `Context` that takes it.
    getter: str
    setter: str | None


POSITIONS = Field("positions", POSITION, "getPositions", "setPositions")
FIELDS = (
    POSITIONS,
    Field("velocities", VELOCITY, "getVelocities", "setVelocities"),
    Field("forces", FORCE, "getForces", None),
)
