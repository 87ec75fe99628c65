"""Systems from records and records from systems, against OpenMM's own."""

import ase.io
import numpy as np
import openmm
import pytest
from ase.calculators.fd import calculate_numerical_forces
from ase.optimize import BFGS
from openmm import app, unit
from potentials import (
    CHARMM_GRID,
    charmm_ethanol,
    energy,
    energy_in,
    ethanol_record,
    positions_in,
    record_energy,
    simulation_of,
)

import molrec_bridge as mrec
from molrec_bridge.openmm import Calculator, Reporter, create_system, create_topology, restore

KJ_PER_EV = 96.485332
CMAP = (
    "[ cmaptypes ]\nHC CT CT OH HO 1 8 8 " + " ".join(f"{np.sin(n * n):.3f}" for n in range(64)),
    "[ cmap ]\n2 1 5 8 9 1\n[ dihedrals ]\n5 1 6 8 2 0 30\n1 6 5 8 4 180 4 2",
)
CHARMM_LIKE = (
    *("[ moleculetype ]", f"[ pairtypes ]\nHC OH 1 0.25 0.3\n{CMAP[0]}\n[ moleculetype ]"),
    *("#ifdef POSRES", f"{CMAP[1]}\n#ifdef POSRES"),
    *("1 5 8 1", "1 5 8 5 109 440 0.25 9000"),
    *("[ bondtypes ]", "[ nonbond_params ]\nOH OW 1 0.28 1.5\n[ bondtypes ]"),
)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return ethanol_record(tmp_path_factory.mktemp("sample"))


def openmms_own(folder, **keywords):
    top = app.GromacsTopFile(str(folder / "ethanol.top"), unitCellDimensions=(3, 3, 3))
    return top.topology, top.createSystem(**keywords)


def reported(path, simulation, **keywords):
    with Reporter(path, 1, **keywords) as reporter:
        simulation.reporters[:] = [reporter]
        simulation.step(1)
    return mrec.open(path)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"nonbondedMethod": app.PME, "nonbondedCutoff": 0.6, "ewaldErrorTolerance": 0.01},
        {"nonbondedMethod": app.CutoffPeriodic, "nonbondedCutoff": 0.5, "switchDistance": 0.3},
        {"constraints": app.HBonds, "removeCMMotion": False},
        {"constraints": app.AllBonds, "hydrogenMass": 3 * unit.dalton},
        {"constraints": app.HAngles},
    ],
)
def test_keywords_mean_what_they_mean_to_openmm(sample, keywords):
    def facts(system):
        masses = [system.getParticleMass(n).value_in_unit(unit.dalton) for n in range(15)]
        removers = [isinstance(force, openmm.CMMotionRemover) for force in system.getForces()]
        total = energy(system, positions_in(sample))
        return [total, system.getNumConstraints(), sum(removers), *masses]

    theirs = openmms_own(sample.parent, **keywords)[1]
    assert facts(create_system(sample, **keywords)) == pytest.approx(facts(theirs))


@pytest.mark.parametrize(
    "changes", [pytest.param(("1 2 yes", "1 3 yes"), marks=pytest.mark.slow), CHARMM_LIKE]
)
def test_the_reporter_stores_its_system(tmp_path, changes):
    positions = positions_in(ethanol_record(tmp_path, *changes))
    simulation = simulation_of(*openmms_own(tmp_path, constraints=app.HBonds), positions)
    record = reported(tmp_path / "a.mrec", simulation)
    assert record_energy(tmp_path / "a.mrec") == pytest.approx(record.trajectory[0].meta["pe"])
    assert create_system(record).getNumConstraints() == simulation.system.getNumConstraints()
    assert mrec.validate(tmp_path / "a.mrec") == mrec.Report([], [])
    styles = {style.key for style in record.forcefield.styles}
    assert (styles >= {"angle.charmm", "improper.periodic"}) == (changes == CHARMM_LIKE)


@pytest.mark.slow
def test_four_site_water_with_pme(tmp_path):
    field, water = app.ForceField("tip4pew.xml"), app.Modeller(app.Topology(), [])
    water.addSolvent(field, "tip4pew", boxSize=openmm.Vec3(1, 1, 1))
    keywords = {"nonbondedMethod": app.PME, "nonbondedCutoff": 0.45}
    positions = np.array(water.positions.value_in_unit(unit.angstrom))
    system = field.createSystem(water.topology, **keywords)
    record = reported(tmp_path / "a.mrec", simulation_of(water.topology, system, positions))
    assert record.forcefield.style("pair.coul/long/pme").params["cutoff"] == 4.5
    again = simulation_of(create_topology(record), create_system(record, **keywords), positions)
    with pytest.warns(mrec.AssumptionWarning, match="no velocities"):
        restore(again, tmp_path / "a.mrec")
    assert energy_in(again.context) == pytest.approx(record.trajectory[0].meta["pe"])


def test_a_force_that_does_not_fit_leaves_the_frames(sample, tmp_path):
    topology, system = openmms_own(sample.parent)
    system.addForce(openmm.CustomExternalForce("x^2"))
    with pytest.warns(mrec.LossWarning, match=r"CustomExternalForce 'x\^2'"):
        record = reported(
            tmp_path / "a.mrec", simulation_of(topology, system, positions_in(sample))
        )
    assert (record.forcefield, len(record.trajectory)) == (None, 1)
    with pytest.raises(mrec.InputError, match="has no force field"):
        create_system(record)


def test_a_run_continues_from_the_record_alone_with_its_molecules_whole(tmp_path):
    path = ethanol_record(tmp_path)
    keywords = {"nonbondedMethod": app.CutoffPeriodic}
    expected, stored = record_energy(path, **keywords), mrec.open(path).forcefield
    with mrec.open(path, "a") as record:
        frame = record.frame
        for axis in "xyz":
            frame["atoms"][axis] = (frame["atoms"][axis] + 15) % 30
        record.frame = frame
    system = create_system(path, **keywords)
    simulation = simulation_of(create_topology(path), system, np.zeros((15, 3)))
    restore(simulation, path)
    assert energy_in(simulation.context) == pytest.approx(expected, abs=1e-3)
    record = reported(path, simulation, append=True)
    assert (record.forcefield, len(record.trajectory)) == (stored, 2)
    assert record_energy(path, **keywords) == pytest.approx(energy_in(simulation.context), abs=0.01)


def test_a_nose_hoover_integrator_without_a_chain(tmp_path):
    system = openmm.System()
    system.addParticle(40)
    integrator = openmm.NoseHooverIntegrator(0.001)
    simulation = simulation_of(app.Topology(), system, np.zeros((1, 3)), integrator)
    record = reported(tmp_path / "a.mrec", simulation)
    assert record.trajectory[0].time == pytest.approx(0.001)


def test_a_subset_of_whole_molecules_keeps_the_force_field(sample, tmp_path):
    simulation = simulation_of(*openmms_own(sample.parent), positions_in(sample))
    rows = [12, 13, 14, *range(9)]
    reported(tmp_path / "a.mrec", simulation, atomSubset=rows)
    record = reported(tmp_path / "a.mrec", simulation, atomSubset=rows, append=True)
    now = simulation.context.getState(getPositions=True).getPositions(asNumpy=True)
    assert positions_in(tmp_path / "a.mrec") == pytest.approx(
        now.value_in_unit(unit.angstrom)[rows]
    )
    assert record.system["atoms"]["element"].tolist() == list("OHHCHHHCHHOH")
    mrec.convert(sample, tmp_path / "b.mrec", select="not resid 2")
    same_atoms = np.roll(positions_in(tmp_path / "a.mrec"), -3, axis=0)
    expected = record_energy(tmp_path / "b.mrec", same_atoms)
    assert record_energy(tmp_path / "a.mrec") == pytest.approx(expected)


@pytest.mark.slow
def test_other_subsets(sample, tmp_path):
    simulation = simulation_of(*openmms_own(sample.parent), positions_in(sample))
    with pytest.warns(mrec.LossWarning, match="only a part of some molecule"):
        record = reported(tmp_path / "a.mrec", simulation, atomSubset=[0, 4, 7])
    assert (record.forcefield, record.system["bonds"].count) == (None, 2)
    for subset in ([], [1, 1], [-1], [0.5], [15]):
        with pytest.raises(mrec.InputError, match="atomSubset"):
            reported(tmp_path / "b.mrec", simulation, atomSubset=subset)


def test_ase_relaxes_under_the_force_field_and_water_stays_rigid(sample):
    atoms = ase.io.read(sample)
    atoms.calc = Calculator(sample, platform="Reference")
    before = atoms.get_potential_energy()
    assert before * KJ_PER_EV == pytest.approx(
        energy(openmms_own(sample.parent)[1], atoms.positions)
    )
    slopes = calculate_numerical_forces(atoms, 1e-4, iatoms=[0, 7])
    assert atoms.get_forces()[[0, 7]] == pytest.approx(slopes, abs=1e-5)
    BFGS(atoms, logfile=None).run(steps=5)
    assert atoms.get_potential_energy() < before - 0.01
    assert atoms.get_distances(10, [9, 11]) == pytest.approx([1.0, 1.6], abs=1e-6)
    with pytest.raises(mrec.InputError, match="another element"):
        ase.io.read(sample)[::-1].calc = atoms.calc


@pytest.mark.parametrize("constraints", [pytest.param(None, marks=pytest.mark.slow), app.HBonds])
def test_the_reporter_stores_a_system_from_charmms_files(tmp_path, constraints):
    topology, system, positions = charmm_ethanol(tmp_path, constraints=constraints)
    path = tmp_path / "a.mrec"
    record = reported(path, simulation_of(topology, system, positions))
    again = create_system(record, flexibleConstraints=True)  # as is CharmmPsfFile's default
    assert energy(again, positions) == pytest.approx(energy(system, positions))
    assert again.getNumConstraints() == system.getNumConstraints()
    assert mrec.validate(path) == mrec.Report([], [])
    style = record.forcefield.style
    angles, lj, pairs = (
        style("angle.charmm").table,
        style("pair.lj/cut").table,
        record.system["pairs"],
    )
    assert [*angles["k_ub"], *angles["r_ub"]] == pytest.approx([22.0, 2.18])
    assert style("cmap.charmm").table["grid"][0].ravel() == pytest.approx(CHARMM_GRID)
    # CHARMM gives the distance of the minimum. The first is NBFIX, and the second a 1-4 value.
    is_fixed = lj["itom"] != lj["jtom"]
    assert lj["sigma"][is_fixed] * 2 ** (1 / 6) == pytest.approx([3.3])
    is_h1_to_o = (pairs["atomi"] == 1) & (pairs["atomj"] == 7)
    assert pairs["sigma"][is_h1_to_o].tolist() == pytest.approx([(1.3 + 1.5) / 2 ** (1 / 6)])


@pytest.mark.filterwarnings("ignore:.*does not hold")
def test_the_tail_is_that_of_the_force_with_lennard_jones(tmp_path):
    keywords = {"nonbondedMethod": app.PME, "nonbondedCutoff": 0.9, "ewaldErrorTolerance": 0.01}
    topology, system, positions = charmm_ethanol(tmp_path, **keywords)
    [custom] = [f for f in system.getForces() if isinstance(f, openmm.CustomNonbondedForce)]
    custom.setUseLongRangeCorrection(True)
    record = reported(tmp_path / "a.mrec", simulation_of(topology, system, positions))
    expected = {"mixing": "arithmetic", "cutoff": 9, "tail": 1}
    assert record.forcefield.style("pair.lj/cut").params == expected
    with pytest.warns(mrec.AssumptionWarning, match="switched off .* no tail correction"):
        mrec.convert(tmp_path / "a.mrec", tmp_path / "out.data")
