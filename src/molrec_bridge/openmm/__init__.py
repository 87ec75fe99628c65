"""OpenMM and MolRec: a reporter that writes a record, and a restart from one."""

try:
    import openmm as _openmm  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "molrec_bridge.openmm needs OpenMM: pip install 'molrec-bridge[openmm]'", name="openmm"
    ) from error

from molrec_bridge.openmm.reporter import Reporter
from molrec_bridge.openmm.restoring import restore

__all__ = ["Reporter", "restore"]
