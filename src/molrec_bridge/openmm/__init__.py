"""OpenMM and MolRec: a reporter that writes a record, and a simulation or a calculator from one."""

from molrec_bridge.errors import how_to_install

try:
    import openmm as _openmm  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"molrec_bridge.openmm needs OpenMM; {how_to_install('openmm')}", name="openmm"
    ) from error

from molrec_bridge.openmm.calculator import Calculator
from molrec_bridge.openmm.reporter import Reporter
from molrec_bridge.openmm.states import restore
from molrec_bridge.openmm.system import create_system, create_topology

__all__ = ["Calculator", "Reporter", "create_system", "create_topology", "restore"]
