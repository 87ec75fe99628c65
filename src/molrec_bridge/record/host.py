"""What the core needs to know of a program whose frames it stores."""

from __future__ import annotations

from dataclasses import dataclass, replace

from molrec_bridge.model.units import ASE_UNITS, MDANALYSIS_UNITS, Units
from molrec_bridge.storage.seals import Document


@dataclass(frozen=True)
class Host:
    """A source of frames, such as ASE."""

    #: What messages call it.
    name: str
    #: The MolRec module for what it stores beyond the conventions. None if it stores nothing such.
    module: str | None
    #: What the columns and keys of that module start with.
    prefix: str
    units: Units
    #: Columns and keys that say nothing about the physics, so that leaving them out is no loss.
    bookkeeping: frozenset[str] = frozenset()

    def declaration(self) -> Document:
        """Its entry in `meta.modules`, by which `host_module` tells it from other modules."""
        if self.module in _KNOWN:
            return {"version": [1, 0]}
        return {"version": [1, 0], "host": self.name}


ASE = Host("ASE", "ase", "ase_", Units(ASE_UNITS), frozenset({"ase_fields", "ase_momenta_ulp"}))
MDANALYSIS = Host(
    "MDAnalysis",
    "mdanalysis",
    "mda_",
    Units(MDANALYSIS_UNITS),
    frozenset({"mda_fields", "mda_frame", "mda_topology"}),
)
# Records name these two without marking them as hosts. Any other host needs no row here.
_KNOWN = {host.module: host for host in (ASE, MDANALYSIS)}


def host_module(modules: Document) -> str | None:
    """Among the modules of a record, that of the host which made it."""
    for name, declaration in modules.items():
        if name in _KNOWN or (isinstance(declaration, dict) and "host" in declaration):
            return name
    return None


def host_of(module: str | None, units: Units) -> Host:
    """The host of frames that come from a file, with that module's fields and in those units."""
    if module in _KNOWN:
        return replace(_KNOWN[module], units=units)
    return Host(module or "a file", module, "", units)
