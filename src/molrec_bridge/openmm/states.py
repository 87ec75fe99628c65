"""A simulation's state as a frame, and a stored frame as a simulation's state."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex, Unpack

import numpy as np
import openmm
from openmm import app, unit
from scipy.sparse import csgraph

from molrec_bridge.adapter.packing import vector_columns, vectors
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.forcefields.potential import graph
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY
from molrec_bridge.model.units import Units
from molrec_bridge.openmm.forces import constraints_of, sites_of
from molrec_bridge.openmm.topology import check_same_atoms, masses_of
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.host import Host
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.storage.stores.locations import Location, PathLike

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


class StateVector(NamedTuple):
    """A vector for each atom. Both directions and the docs follow the table `FIELDS`."""

    #: What a reporter asks for it by.
    name: str
    columns: tuple[str, ...]
    #: The method of a `State` that gives it, and the method of a `Context` that takes it.
    getter: str
    setter: str | None


POSITIONS = StateVector("positions", POSITION, "getPositions", "setPositions")
FIELDS = (
    POSITIONS,
    StateVector("velocities", VELOCITY, "getVelocities", "setVelocities"),
    StateVector("forces", FORCE, "getForces", None),
)


#: The ways of summing a `NonbondedForce`, by their numbers.
METHODS = ("NoCutoff", "CutoffNonPeriodic", "CutoffPeriodic", "Ewald", "PME", "LJPME")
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
    """Makes frames of the states of one simulation, with the atoms `rows` or all of them."""

    def __init__(
        self, simulation: app.Simulation, fields: Sequence[StateVector], rows: Array | None
    ) -> None:
        self.simulation, self._fields = simulation, fields
        self._rows = slice(None) if rows is None else rows
        # Every Context has box vectors, but they mean something only where a force uses them.
        self._is_periodic = simulation.system.usesPeriodicBoundaryConditions()
        self._freedoms = _degrees_of_freedom(simulation.system)

    def encode(self, state: openmm.State) -> Frame:
        columns: dict[str, Array] = {}
        for field in self._fields:
            values = getattr(state, field.getter)(asNumpy=True)
            columns |= vector_columns(field.columns, numbers(values)[self._rows])
        frame = Frame.of({"atoms": Block.of(columns, len(columns["x"]))}, {})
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
        return frame


def _degrees_of_freedom(system: openmm.System) -> int:
    moves = masses_of(system) > 0
    count = 3 * int(moves.sum())
    for index in range(system.getNumConstraints()):
        first, second, _ = system.getConstraintParameters(index)
        if moves[first] or moves[second]:
            count -= 1
    if any(isinstance(force, openmm.CMMotionRemover) for force in system.getForces()):
        count -= 3
    return count


def _conditions(simulation: app.Simulation, settings: dict[str, object]) -> dict[str, str]:
    """The time step, the baths and the cutoff, under the names that they have for every engine."""
    stated = {}
    if "timestep_ps" in settings:
        stated["timestep"] = f"{settings['timestep_ps']:g} ps"
    if "temperature_K" in settings:
        stated["thermostat"] = type(simulation.integrator).__name__.removesuffix("Integrator")
        stated["temperature"] = f"{settings['temperature_K']:g} K"
    # The Context has the present targets, and a force only those that it started with.
    target, cutoffs = simulation.context.getParameter, set()
    for force in simulation.system.getForces():
        name = type(force).__name__
        if isinstance(force, openmm.AndersenThermostat):
            stated["thermostat"] = "Andersen"
            stated["temperature"] = f"{target(force.Temperature()):g} K"
        elif name.endswith("Barostat") and force.getFrequency():
            stated["barostat"] = name.removesuffix("Barostat")
            keys = ("Pressure", "PressureX", "PressureY", "PressureZ")
            values = (f"{target(getattr(force, key)()):g}" for key in keys if hasattr(force, key))
            stated["pressure"] = " ".join([*values, "bar"])
        elif hasattr(force, "getCutoffDistance") and force.getNonbondedMethod() != force.NoCutoff:
            cutoffs.add(f"{numbers(force.getCutoffDistance()):g}")
    return stated | ({"cutoff": " ".join([*sorted(cutoffs), "nm"])} if cutoffs else {})


def method_document(simulation: app.Simulation) -> dict[str, object]:
    """A summary for the `method` section."""
    integrator = simulation.integrator
    parameters: dict[str, object] = {
        "integrator": type(integrator).__name__,
        "forces": [type(force).__name__ for force in simulation.system.getForces()],
        "platform": simulation.context.getPlatform().getName(),
    }
    # A Nose-Hoover integrator has a temperature only once it has a chain.
    has_no_bath = getattr(integrator, "getNumThermostats", lambda: 1)() == 0
    for method, name in _SETTINGS.items():
        if has_no_bath and method == "getTemperature":
            continue
        setting = getattr(integrator, method, lambda: None)()
        # An integrator that chooses its own steps starts with a step size of zero.
        if unit.is_quantity(setting) and numbers(setting):
            parameters[name] = float(numbers(setting))
    parameters |= _conditions(simulation, parameters)
    for force in simulation.system.getForces():
        if isinstance(force, openmm.NonbondedForce):
            parameters["nonbonded_method"] = METHODS[force.getNonbondedMethod()]
            if force.getNonbondedMethod() != force.NoCutoff:
                parameters["cutoff_nm"] = float(numbers(force.getCutoffDistance()))
            if force.getUseSwitchingFunction():
                parameters["switch_nm"] = float(numbers(force.getSwitchingDistance()))
    return {
        "type": "classical",
        "description": "OpenMM simulation",
        "engine": {"name": "OpenMM", "version": openmm.__version__},
        "parameters": parameters,
    }


def restore(
    simulation: app.Simulation,
    path: PathLike,
    frame: SupportsIndex = -1,
    **options: Unpack[OptionArguments],
) -> None:
    """Set a simulation's positions, velocities, box, step and time from a record.

    The record may come from any program, and molecules that its box splits are made whole. What
    the frame lacks stays as it is, with a warning for velocities and the box. Unlike a
    checkpoint, a record holds neither the random number generator nor the Context's parameters.

    Parameters
    ----------
    simulation : openmm.app.Simulation
        With the record's atoms, in the same order.
    path : str or path
    frame : int
        Which frame. By default the last.
    **options
        The read options.
    """
    source = FrameSource(Location.of(path), Options.of(options), UNITS)
    try:
        if not -source.length <= operator.index(frame) < source.length:
            raise IndexError(f"{source.name} has {source.length} frames, and no frame {frame}")
        stored = source.read(operator.index(frame) % source.length).joined()
    finally:
        source.close()
    where, notices = f"frame {frame} of {source.name}", source.notices
    check_same_atoms(simulation, stored, where)
    arrays = _arrays(stored, where, notices)
    molecules = Molecules(simulation.system, simulation.topology)
    arrays["setPositions"] = molecules.whole(arrays["setPositions"], stored.box)
    cell = None
    if simulation.system.usesPeriodicBoundaryConditions():
        cell, rotation = _cell(stored.box, where, notices)
        if rotation is not None:
            arrays = {setter: values @ rotation for setter, values in arrays.items()}

    # Nothing changes until everything has been read and checked.
    context = simulation.context
    if cell is not None:
        context.setPeriodicBoxVectors(*cell)
    for setter, values in arrays.items():
        getattr(context, setter)(values)
    context.computeVirtualSites()  # a file's rounding leaves them off their places
    if stored.step is not None:
        context.setStepCount(stored.step)
    if stored.time is not None:
        context.setTime(stored.time)


def _arrays(stored: Frame, where: str, notices: Notices) -> dict[str, Array]:
    """The frame's vectors, by the method of the Context that takes them."""
    columns, arrays = columns_of(stored), {}
    for field in FIELDS:
        if field.setter is None:
            continue
        if field.columns[0] in columns or (field is POSITIONS and "xyz" in columns):
            arrays[field.setter] = vectors(columns, field.columns)
        elif field is POSITIONS:
            raise InputError(f"{where} has no positions; pick a frame that has them")
        else:
            notices.assumed(
                f"{where} has no {field.name}, so the simulation keeps its own; "
                f"to continue a run, write it with {field.name}=True"
            )
    return arrays


def _cell(box: Box | None, where: str, notices: Notices) -> tuple[Array | None, Array | None]:
    """The lattice vectors as rows, in the form that OpenMM demands, and any rotation to it."""
    if box is None or not box.boundary.all() or not 0 < box.volume < np.inf:
        notices.assumed(f"{where} has no fully periodic box, so the simulation keeps its own")
        return None, None
    cell, rotation = reduced_cell(box)
    if np.array_equal(rotation, np.eye(3)):
        return cell, None
    notices.assumed(f"{where} is turned, so that a lies along x and b in the xy plane")
    return cell, rotation


def reduced_cell(box: Box) -> tuple[Array, Array]:
    """The lattice vectors as rows, in the form that OpenMM demands, and the rotation to it."""
    rotation, columns = standard_form(box.vectors)
    a, b, c = columns.T
    # No vector may lean by more than half of an earlier one.
    c = c - b * round(c[1] / b[1])
    c = c - a * round(c[0] / a[0])
    b = b - a * round(b[0] / a[0])
    return np.array([a, b, c]), rotation


class Molecules:
    """OpenMM takes a bond to be as long as it looks, so it must be given whole molecules."""

    def __init__(self, system: openmm.System, topology: app.Topology | None) -> None:
        count = system.getNumParticles()
        links = [constraints_of(system).atoms.tolist()]
        links += [[(atoms[0], atom) for atom in atoms[1:]] for atoms, _ in sites_of(system)]
        if topology is not None and topology.getNumAtoms() == count and topology.getNumBonds():
            links.append([(first.index, second.index) for first, second in topology.bonds()])
        else:
            for force in system.getForces():
                if isinstance(force, openmm.HarmonicBondForce):
                    links.append(
                        [force.getBondParameters(n)[:2] for n in range(force.getNumBonds())]
                    )
        pairs = np.array([pair for part in links for pair in part], int).reshape(-1, 2)
        firsts = np.unique(csgraph.connected_components(graph(pairs, count))[1], return_index=True)[
            1
        ]
        # With their first atoms tied to one root, a single search covers all molecules.
        tied = np.vstack([pairs, np.column_stack([firsts, np.full(len(firsts), count)])])
        self._parents = csgraph.breadth_first_order(graph(tied, count + 1), count)[1][:count]
        self._parents[firsts] = firsts

    def whole(self, positions: Array, box: Box | None) -> Array:
        """Each atom in the image nearest to its parent. Whole molecules keep every bit."""
        if box is None or not box.volume:
            return positions
        steps = (positions[self._parents] - positions) @ np.linalg.inv(box.vectors).T
        images, ancestors = np.rint(steps) * box.boundary, self._parents
        while images[ancestors].any() or (ancestors != ancestors[ancestors]).any():
            images, ancestors = images + images[ancestors], ancestors[ancestors]
        return np.where(images.any(axis=1)[:, None], positions + images @ box.vectors.T, positions)
