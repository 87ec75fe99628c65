"""OpenMM and MolRec: a reporter that writes a record, and a restart from one."""

from molrec_bridge.errors import how_to_install

try:
    import openmm as _openmm  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"molrec_bridge.openmm needs OpenMM; {how_to_install('openmm')}", name="openmm"
    ) from error

from molrec_bridge.openmm.reporter import Reporter
from molrec_bridge.openmm.states import restore

__all__ = ["Reporter", "restore"]
