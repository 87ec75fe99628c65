"""Real OpenMM runs, checked against OpenMM's own reporters and against numbers worked out here."""

import io

import ase.io
import MDAnalysis as mda
import numpy as np
import openmm
import pytest
import zarr
from ase.build import bulk
from ase.calculators.lj import LennardJones
from openmm import app, unit

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.openmm import Reporter, restore

KJ_PER_MOL = 1 / 96.48533288249877  # in eV
CELL = np.array([[2.0, 0, 0], [0.3, 2.1, 0], [-0.2, 0.4, 2.2]])  # rows, in nm
WATER = np.array([[0, 0, 0], [0.09572, 0, 0], [-0.024, 0.09266, 0]])
REFERENCE = openmm.Platform.getPlatformByName("Reference")


def waters(count=4, periodic=True, barostat=False):
    topology = app.Topology()
    chain = topology.addChain("W")
    for number in range(count):
        residue = topology.addResidue("HOH", chain, id=str(10 + number))
        oxygen = topology.addAtom("O", app.element.oxygen, residue)
        for name in ("H1", "H2"):
            topology.addBond(oxygen, topology.addAtom(name, app.element.hydrogen, residue))
    topology.setPeriodicBoxVectors(CELL)
    method = app.CutoffPeriodic if periodic else app.NoCutoff
    system = app.ForceField("tip3p.xml").createSystem(topology, method, nonbondedCutoff=0.7)
    if barostat:
        system.addForce(openmm.MonteCarloBarostat(1, 300, 1))
    simulation = app.Simulation(topology, system, openmm.VerletIntegrator(0.002), REFERENCE)
    # The first molecule starts outside the box.
    corners = np.arange(count)[:, None] * [0.3, 0.1, 0.05] - [0.2, 0, 0]
    simulation.context.setPositions((corners[:, None] + WATER).reshape(-1, 3))
    simulation.context.applyConstraints(1e-8)
    simulation.context.setVelocitiesToTemperature(300, 1)
    return simulation


def state_of(simulation):
    state = simulation.context.getState(getPositions=True, getVelocities=True)
    return {
        "positions": state.getPositions(True).value_in_unit(unit.nanometer).tolist(),
        "velocities": np.array(
            state.getVelocities(True) / (unit.nanometer / unit.picosecond)
        ).tolist(),
        "box": state.getPeriodicBoxVectors(True).value_in_unit(unit.nanometer).tolist(),
        "step": simulation.currentStep,
        "time": state.getTime().value_in_unit(unit.picosecond),
    }


def run(simulation, path, steps, **options):
    with Reporter(path, 5, velocities=True, **options) as reporter:
        simulation.reporters.append(reporter)
        simulation.step(steps)
    simulation.reporters.remove(reporter)
    return simulation


def frames_in(path):
    return list(mrec.open(path).trajectory)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mrec"


@pytest.mark.filterwarnings("error::molrec_bridge.AssumptionWarning")
def test_a_run_agrees_with_openmms_own_reporters(path, tmp_path):
    simulation, table = waters(barostat=True), io.StringIO()
    asked = ("step", "time", "potentialEnergy", "kineticEnergy", "totalEnergy", "temperature")
    simulation.reporters += [
        app.StateDataReporter(table, 5, volume=True, **dict.fromkeys(asked, True)),
        app.XTCReporter(str(tmp_path / "run.xtc"), 5, enforcePeriodicBox=False),
    ]
    run(simulation, path, 20)
    rows = np.loadtxt(table.getvalue().splitlines(), delimiter=",")
    stored = zarr.open_group(path, mode="r")
    names = ("step", "time", "meta/pe", "meta/ke", "meta/etotal", "meta/temp", "meta/volume")
    record = mrec.open(path)
    ours = [record.trajectory.steps, record.trajectory.times]
    ours += [stored[f"trajectory/{name}"][...] for name in names[2:]]
    assert np.transpose(ours) == pytest.approx(rows, rel=1e-12)
    assert len(set(rows[:, -1])) > 1, "the barostat must change the box"
    assert stored["meta"].attrs["units"]["length"] == "nm"

    universe = bridge.universe(path)
    with mda.coordinates.XTC.XTCReader(str(tmp_path / "run.xtc")) as theirs:
        for ts, expected in zip(universe.trajectory, theirs, strict=True):
            assert ts.positions == pytest.approx(expected.positions, abs=0.006)
            assert ts.dimensions == pytest.approx(expected.dimensions, abs=1e-4)
    assert universe.atoms.names[:3].tolist() == ["O", "H1", "H2"]
    assert universe.residues.resids.tolist() == [10, 11, 12, 13]
    assert set(universe.atoms.chainIDs) == {"W"}
    assert universe.atoms.charges[:3] == pytest.approx([-0.834, 0.417, 0.417])
    assert universe.bonds.indices[:4].tolist() == [[0, 1], [0, 2], [3, 4], [3, 5]]
    assert universe.bonds.values() == pytest.approx([0.9572] * 8, abs=1e-3)
    assert record.status["state"] == "succeeded"
    assert record.method["parameters"]["timestep_ps"] == 0.002
    assert mrec.validate(path).errors == []


def argon(atoms, periodic):
    """Lennard-Jones particles, with no topology."""
    system, force = openmm.System(), openmm.NonbondedForce()
    for _ in atoms:
        system.addParticle(39.948)
        force.addParticle(0, 0.34, 1.0)
    if periodic:
        force.setNonbondedMethod(force.CutoffPeriodic)
        force.setCutoffDistance(0.45)
    system.addForce(force)
    integrator = openmm.LangevinMiddleIntegrator(100, 1, 0.002)
    return app.Simulation(app.Topology(), system, integrator, REFERENCE)


@pytest.mark.filterwarnings("ignore:.*no element")
def test_ase_finds_the_same_physics_in_its_own_units(path):
    cluster = bulk("Ar", cubic=True)
    simulation = argon(cluster, periodic=False)
    simulation.context.setPositions(cluster.positions / 10)
    run(simulation, path, 10, forces=True)
    atoms, frame = ase.io.read(path), frames_in(path)[-1]
    assert frame.box is None and not atoms.pbc.any()
    energy, forces = atoms.get_potential_energy(), atoms.get_forces()
    atoms.calc = LennardJones(sigma=3.4, epsilon=KJ_PER_MOL, rc=1e4)
    assert energy == pytest.approx(atoms.get_potential_energy(), rel=1e-9)
    assert forces == pytest.approx(atoms.get_forces(), rel=1e-7, abs=1e-12)
    assert atoms.get_kinetic_energy() == pytest.approx(frame.meta["ke"] * KJ_PER_MOL, rel=1e-6)


def test_a_restored_run_continues_as_the_original_does(path):
    original, restored = run(waters(), path, 20), waters()
    restored.context.setPeriodicBoxVectors(*(2 * CELL))
    restore(restored, path)
    assert state_of(restored) == state_of(original)
    original.step(15)
    restored.step(15)
    assert state_of(restored) == state_of(original)


@pytest.mark.parametrize("start", ["frame", "checkpoint between frames", "same reporter"])
def test_an_overlapping_restart_gives_the_unbroken_run(path, tmp_path, start):
    run(waters(), tmp_path / "unbroken.mrec", 40)
    simulation = run(waters(), path, 12)
    checkpoint = simulation.context.createCheckpoint()
    with Reporter(path, 5, velocities=True, append=True) as reporter:
        simulation.reporters.append(reporter)
        simulation.step(18)
        if start == "same reporter":
            simulation.context.loadCheckpoint(checkpoint)
            with pytest.warns(mrec.LossWarning, match="at step 12, so 4 later frames are replaced"):
                simulation.step(28)
    if start != "same reporter":
        simulation = waters()
        if start == "frame":
            restore(simulation, path, frame=np.int64(1))
        else:
            simulation.context.loadCheckpoint(checkpoint)
        with pytest.warns(mrec.LossWarning, match="ends at step 30.* 4 later frames are replaced"):
            run(simulation, path, 40 - simulation.currentStep, append=True)
    assert [frame.step for frame in frames_in(path)] == list(range(5, 45, 5))
    assert frames_in(path) == frames_in(tmp_path / "unbroken.mrec")
    assert mrec.open(path).trajectory.layout == "packed"


@pytest.mark.parametrize("step", [0, 10])
def test_another_run_never_costs_stored_frames(path, step):
    run(waters(), path, 20)
    before, other = frames_in(path), waters()
    other.context.setPositions(np.array(state_of(other)["positions"]) + 0.5)
    other.currentStep = step
    with pytest.warns(mrec.AssumptionWarning, match="no point of the stored run"):
        run(other, path, 10, append=True)
    assert frames_in(path)[:4] == before
    assert [frame.step for frame in frames_in(path)[4:]] == [step + 5, step + 10]


def test_frames_stay_until_there_is_one_to_replace_them(path):
    simulation = run(waters(), path, 20)
    restore(simulation, path, 0)
    with pytest.warns(mrec.LossWarning):
        run(simulation, path, 2, append=True)
    assert len(frames_in(path)) == 4


def test_frames_are_there_before_the_run_ends_and_after_it_fails(path):
    simulation = waters()
    with pytest.raises(ZeroDivisionError), Reporter(path, 5) as reporter:
        simulation.reporters.append(reporter)
        simulation.step(10)
        reporter.flush()
        assert (len(frames_in(path)), mrec.open(path).status["state"]) == (2, "running")
        simulation.step(5)
        raise ZeroDivisionError
    assert (len(frames_in(path)), mrec.open(path).status["state"]) == (3, "failed")
    with pytest.warns(mrec.AssumptionWarning, match="no velocities"):
        restore(waters(), path)


@pytest.mark.parametrize("handedness", [1, -1])
def test_restoring_from_ase_keeps_the_physics_of_a_turned_cell(path, handedness):
    atoms = bulk("Ar") * (4, 4, 4)
    atoms.rattle(0.05, seed=1)
    atoms.cell[2] *= handedness
    atoms.cell[1] += atoms.cell[0]
    atoms.set_velocities(np.full((64, 3), 0.01))
    ase.io.write(path, atoms)
    simulation = argon(atoms, periodic=True)
    with pytest.warns(mrec.AssumptionWarning, match="turned"):
        restore(simulation, path)
    state = state_of(simulation)
    ours = ase.Atoms("Ar64", np.array(state["positions"]) * 10, cell=np.array(state["box"]) * 10)
    ours.pbc = True
    others = range(1, 64)
    expected = atoms.get_distances(0, others, mic=True)
    assert ours.get_distances(0, others, mic=True) == pytest.approx(expected)
    assert np.linalg.norm(state["velocities"][0]) == pytest.approx(0.01 * 3**0.5 * 9.822694788)
    # Speeds keep their direction relative to the atoms, and nothing is mirrored.
    triple = [state["velocities"][0], *(ours.positions[1:3] - ours.positions[0])]
    given = [atoms.get_velocities()[0] * 9.822694788, *(atoms.positions[1:3] - atoms.positions[0])]
    assert np.linalg.det(triple) == pytest.approx(np.linalg.det(given))


def test_other_atoms_are_refused_and_nothing_changes(path, tmp_path):
    run(waters(), path, 10)
    before, other = frames_in(path), waters(3)
    with pytest.raises(mrec.InputError, match="has 12 atoms, and the simulation has 9"):
        run(other, path, 10, append=True)
    assert frames_in(path) == before
    assert mrec.open(path).status["state"] == "succeeded"
    reordered, simulation = ase.io.read(path)[::-1], waters()
    ase.io.write(tmp_path / "reordered.mrec", reordered)
    with pytest.raises(mrec.InputError, match="atom 0 is H there, and O here"):
        restore(simulation, tmp_path / "reordered.mrec")
    with pytest.raises(IndexError, match="has 2 frames, and no frame 2"):
        restore(simulation, path, 2)
    assert state_of(simulation) == state_of(waters())


@pytest.mark.parametrize("interval", [0, -5, 2.5, "5"])
def test_a_bad_interval_is_refused(path, interval):
    with pytest.raises(mrec.InputError, match="interval"):
        Reporter(path, interval)
    assert not path.exists()


def test_method_has_the_baths_that_forces_give():
    from molrec_bridge.openmm.states import method_document

    system, pairs = openmm.System(), openmm.CustomNonbondedForce("0")
    system.addParticle(1), pairs.addParticle([])
    pairs.setNonbondedMethod(pairs.CutoffPeriodic), pairs.setCutoffDistance(0.8)
    for force in pairs, openmm.AndersenThermostat(300, 1), openmm.MonteCarloBarostat(2, 300):
        system.addForce(force)
    platform = openmm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(app.Topology(), system, openmm.VerletIntegrator(0.002), platform)
    simulation.context.setParameter("AndersenTemperature", 310)
    stated = method_document(simulation)["parameters"]
    keys = "timestep", "thermostat", "temperature", "barostat", "pressure", "cutoff"
    expected = ["0.002 ps", "Andersen", "310 K", "MonteCarlo", "2 bar", "0.8 nm"]
    assert [stated[key] for key in keys] == expected
