"""Real runs, lengthened by cycling with a small rotation and shift so that no frame repeats."""

import MDAnalysis as mda
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet
from MDAnalysis.coordinates.memory import MemoryReader
from MDAnalysisTests import datafiles

MD = {
    "large MD": (datafiles.GRO, datafiles.TRR, 200),
    "small MD": (datafiles.PSF, datafiles.DCD, 2000),
}


def moved(positions, cycle):
    cos, sin = np.cos(0.01 * cycle), np.sin(0.01 * cycle)
    return positions @ np.array([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)]) + 0.013 * cycle


def md_universe(name):
    """In memory, so that a writer's time is its own."""
    topology, trajectory, frames = MD[name]
    universe = mda.Universe(topology, trajectory)
    real = [(ts.positions.copy(), ts.copy().dimensions) for ts in universe.trajectory]
    cycled = [(number // len(real), *real[number % len(real)]) for number in range(frames)]
    positions = np.array([moved(xyz, cycle) for cycle, xyz, _ in cycled], np.float32)
    boxes = None if real[0][1] is None else np.array([box for *_, box in cycled])
    return universe.load_new(positions, format=MemoryReader, dimensions=boxes)


def copper_dynamics(repeat, timestep_fs):
    atoms = bulk("Cu", cubic=True).repeat(repeat)
    spread = np.sqrt(atoms.get_masses()[:, None] * units.kB * 600)
    atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)) * spread)
    atoms.calc = EMT()
    return atoms, VelocityVerlet(atoms, timestep_fs * units.fs)


def finely_sampled_universe():
    """128 consecutive 2 fs steps of 864 copper atoms, with no cycling."""
    atoms, dynamics = copper_dynamics(6, 2)
    positions = np.array([atoms.get_positions() for _ in dynamics.irun(127)], np.float32)
    return mda.Universe.empty(len(atoms)).load_new(
        positions, format=MemoryReader, dimensions=atoms.cell.cellpar()
    )


def water_universe():
    """128 consecutive frames, 0.1 ps apart, of 346 rigid waters at 300 K, with no cycling."""
    import openmm
    from openmm import app

    field, water = app.ForceField("tip3p.xml"), app.Modeller(app.Topology(), [])
    water.addSolvent(field, boxSize=openmm.Vec3(2.2, 2.2, 2.2))
    system = field.createSystem(water.topology, app.CutoffPeriodic, nonbondedCutoff=0.9)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    simulation = app.Simulation(water.topology, system, integrator)
    simulation.context.setPositions(water.positions)
    simulation.minimizeEnergy(maxIterations=50)
    simulation.context.setVelocitiesToTemperature(300)
    simulation.step(500)
    frames = []
    for _ in range(128):
        simulation.step(50)
        state = simulation.context.getState(getPositions=True, enforcePeriodicBox=True)
        frames.append(state.getPositions(asNumpy=True).value_in_unit(openmm.unit.angstrom))
    return mda.Universe.empty(len(frames[0])).load_new(
        np.array(frames, np.float32), format=MemoryReader, dimensions=[22, 22, 22, 90, 90, 90]
    )


def ase_md(frames=10_000):
    atoms, dynamics = copper_dynamics(3, 5)
    real = [
        (atoms.copy(), atoms.get_potential_energy(), atoms.get_forces()) for _ in dynamics.irun(99)
    ]
    images = []
    for number in range(frames):
        cycle, (source, energy, forces) = number // len(real), real[number % len(real)]
        image = source.copy()
        image.positions = moved(source.positions, cycle)
        image.set_momenta(moved(source.get_momenta(), cycle))
        image.calc = SinglePointCalculator(
            image, energy=energy + 1e-6 * cycle, forces=moved(forces, cycle)
        )
        images.append(image)
    return images


def dataset(structures=20_000):
    rng, images = np.random.default_rng(0), []
    for number in range(structures):
        count = rng.integers(5, 61)
        cell = np.diag(rng.uniform(6, 14, 3)) + rng.normal(0, 0.3, (3, 3))
        image = Atoms(
            rng.choice([1, 6, 7, 8, 14, 29], count),
            rng.random((count, 3)) @ cell,
            cell=cell,
            pbc=True,
        )
        image.info = {
            "config_type": f"family_{number % 7}",
            "index": number,
            "weight": rng.random(),
        }
        image.calc = SinglePointCalculator(
            image, energy=rng.normal(), forces=rng.normal(size=(count, 3))
        )
        images.append(image)
    return images
