"""A simulation's states as frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import openmm
from openmm import app, unit

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.openmm.fields import Field
from molrec_bridge.openmm.topology import system_of

_GAS_CONSTANT = unit.MOLAR_GAS_CONSTANT_R.value_in_unit(unit.kilojoule_per_mole / unit.kelvin)
# The settings that some integrators have, by the method that gives each.
_SETTINGS = {
    "getStepSize": "timestep_ps",
    "getTemperature": "temperature_K",
    "getFriction": "friction_per_ps",
}


def numbers(quantity: unit.Quantity) -> Array:
    """The quantity in nm, ps and kJ/mol."""
    return np.asarray(quantity.value_in_unit_system(unit.md_unit_system), np.float64)


class StateEncoder:
    """Makes frames of the states of one simulation."""

    def __init__(
        self, simulation: app.Simulation, fields: Sequence[Field], notices: Notices
    ) -> None:
        self.simulation, self._fields = simulation, fields
        self._system = system_of(simulation, notices)
        # Every Context has box vectors, but they mean something only where a force uses them.
        self._is_periodic = simulation.system.usesPeriodicBoundaryConditions()
        self._freedoms = _degrees_of_freedom(simulation.system, self._system["atoms"]["mass"])

    def encode(self, state: openmm.State) -> Parts:
        columns: dict[str, Array] = {}
        for field in self._fields:
            values = getattr(state, field.getter)(asNumpy=True)
            columns |= vector_columns(field.columns, numbers(values))
        frame = Frame.of({"atoms": Block.of(columns, self._system["atoms"].count)}, {})
        frame.step, frame.time = state.getStepCount(), float(numbers(state.getTime()))
        potential = float(numbers(state.getPotentialEnergy()))
        kinetic = float(numbers(state.getKineticEnergy()))
        frame.meta |= {"pe": potential, "ke": kinetic, "etotal": potential + kinetic}
        integrator = self.simulation.integrator
        if hasattr(integrator, "computeSystemTemperature"):
            # A Drude integrator keeps its shells cold, and leaves them out of the temperature.
            frame.meta["temp"] = float(numbers(integrator.computeSystemTemperature()))
        elif self._freedoms > 0:
            frame.meta["temp"] = 2 * kinetic / (self._freedoms * _GAS_CONSTANT)
        if self._is_periodic:
            frame.box = Box(numbers(state.getPeriodicBoxVectors(asNumpy=True)).T)
            frame.meta["volume"] = frame.box.volume
        return Parts(self._system, frame)


def _degrees_of_freedom(system: openmm.System, masses: Array) -> int:
    moves = masses > 0
    count = 3 * int(moves.sum())
    for index in range(system.getNumConstraints()):
        first, second, _ = system.getConstraintParameters(index)
        if moves[first] or moves[second]:
            count -= 1
    if any(isinstance(force, openmm.CMMotionRemover) for force in system.getForces()):
        count -= 3
    return count


def method_document(simulation: app.Simulation) -> dict[str, object]:
    """A summary for the `method` section."""
    integrator = simulation.integrator
    parameters: dict[str, object] = {
        "integrator": type(integrator).__name__,
        "forces": [type(force).__name__ for force in simulation.system.getForces()],
        "platform": simulation.context.getPlatform().getName(),
    }
    for method, name in _SETTINGS.items():
        setting = getattr(integrator, method, lambda: None)()
        # An integrator that chooses its own steps starts with a step size of zero.
        if unit.is_quantity(setting) and numbers(setting):
            parameters[name] = float(numbers(setting))
    return {
        "type": "classical",
        "description": "OpenMM simulation",
        "engine": {"name": "OpenMM", "version": openmm.__version__},
        "parameters": parameters,
    }
