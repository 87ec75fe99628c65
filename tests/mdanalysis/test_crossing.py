"""The physics is the same on both sides of the bridge."""

import itertools

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.md.verlet import VelocityVerlet
from MDAnalysis.lib.distances import distance_array
from MDAnalysisTests.datafiles import DCD, GRO, PSF, TPR, TRR
from places import PROJECT

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory
from molrec_bridge.ase.elements import guess_symbol

EV = 96.48533288249877  # kJ/mol
VELOCITY = 98.22694788464064  # Å/ps


def structure(name):
    atoms = bulk("Cu") * (3, 2, 2)
    if name in ("rotated", "left-handed"):
        atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    if name == "left-handed":
        atoms.cell = atoms.cell[[1, 0, 2]]
    if "slab" in name:
        atoms = fcc111("Cu", (2, 2, 4), vacuum=0.5 if name == "thin slab" else None)
        atoms.rotate(20, "x", rotate_cell=True)
    if name == "wire":
        atoms.pbc = (False, True, False)
    atoms.rattle(0.1, seed=1)
    atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)))
    atoms.calc = EMT()
    atoms.get_forces()
    return atoms


def nearest_images(atoms):
    """By brute force: ASE's own search can miss the nearest image when an axis is open."""
    steps = [range(-3, 4) if periodic else [0] for periodic in atoms.pbc]
    shifts = np.array(list(itertools.product(*steps))) @ atoms.cell
    between = atoms.positions[:, None] - atoms.positions
    return np.linalg.norm(between[:, :, None] + shifts, axis=-1).min(axis=-1)


def handedness(positions):
    return np.sign(np.linalg.det(positions[[1, 2, 5]] - positions[0]))


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
@pytest.mark.parametrize("route", ["memory", "file"])
@pytest.mark.parametrize("name", ["fcc", "rotated", "left-handed", "slab", "thin slab", "wire"])
def test_distances_and_power_agree(tmp_path, name, route):
    atoms = structure(name)
    if route == "file":
        ase.io.write(tmp_path / "a.mrec", [atoms, atoms])
    universe = bridge.universe(tmp_path / "a.mrec" if route == "file" else atoms)
    group, ts = universe.atoms, universe.trajectory.ts
    distances = nearest_images(atoms)
    power = (atoms.get_forces() * atoms.get_velocities()).sum(axis=1)
    np.testing.assert_allclose(distance_array(group, group, ts.dimensions), distances, atol=2e-5)
    np.testing.assert_allclose(
        (group.forces * group.velocities).sum(axis=1) / EV / VELOCITY, power, atol=1e-7
    )
    assert ts.data["pe"] == pytest.approx(atoms.get_potential_energy() * EV, 1e-14)
    assert handedness(group.positions) == handedness(atoms.positions)
    assert np.array_equal(universe.trajectory.timeseries()[0], group.positions)

    back = group.convert_to("ASE")
    assert back.get_chemical_symbols() == atoms.get_chemical_symbols()
    np.testing.assert_allclose(nearest_images(back), distances, atol=2e-5)
    np.testing.assert_allclose(
        (back.get_forces() * back.get_velocities()).sum(axis=1), power, atol=1e-7
    )
    assert back.get_kinetic_energy() == pytest.approx(atoms.get_kinetic_energy(), 1e-6)
    assert back.get_potential_energy() == pytest.approx(atoms.get_potential_energy(), 1e-14)
    # Forces turned with the positions only if they are still those of the positions.
    np.testing.assert_allclose(EMT().get_forces(back), back.get_forces(), atol=1e-4)


def test_stress_turns_with_the_cell():
    atoms = structure("rotated")
    atoms.get_stress()
    back = bridge.universe(atoms).atoms.convert_to("ASE")
    assert np.abs(back.get_stress() - atoms.get_stress()).max() > 1e-3
    np.testing.assert_allclose(EMT().get_stress(back), back.get_stress(), atol=1e-6)


def test_a_slab_is_announced_and_a_molecule_has_no_box():
    with pytest.warns(mrec.AssumptionWarning, match="open axis") as caught:
        list(bridge.universe([structure("slab")] * 3).trajectory)
    assert sum(issubclass(w.category, mrec.AssumptionWarning) for w in caught) == 1
    assert bridge.universe(molecule("H2O", vacuum=1)).dimensions is None


def test_a_list_is_a_trajectory_with_its_values():
    images = [Atoms("CO", [(0, 0, 0), (0, 0, n)], info={"n": n, "time": "noon"}) for n in range(3)]
    universe = bridge.universe(images)
    assert [(ts.positions[1, 2], ts.data["n"]) for ts in universe.trajectory] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]
    assert "time" not in universe.trajectory.ts.data
    assert universe.select_atoms("name O").masses.tolist() == [15.999]
    with pytest.raises(mrec.InputError, match="changes at frame 3"):
        bridge.universe([*images, Atoms("H")])


def test_a_charmm_protein_has_only_its_five_elements():
    universe = mda.Universe(PSF, DCD)
    with pytest.warns(mrec.AssumptionWarning, match="guessed from masses and names"):
        atoms = universe.atoms.convert_to("ASE")
    assert atoms.get_chemical_formula() == "C1040H1685N289O320S7"
    assert not atoms.pbc.any()


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_names_alone_give_the_elements_of_the_full_topology():
    from_names = mda.Universe(GRO).atoms.convert_to("ASE")
    full = mda.Universe(TPR)
    assert from_names.get_chemical_symbols() == [e or "X" for e in full.atoms.elements]
    assert set(from_names.symbols[full.atoms.names == "MW"]) == {"X"}


@pytest.mark.parametrize(
    ("name", "mass", "residue", "symbol"),
    [
        ("CA", 12.011, "ALA", "C"),
        ("CA", None, "ALA", "C"),
        ("CA", 40.08, "CA", "Ca"),
        ("CA", None, "CA", "Ca"),
        ("CB", 14.027, "ALA", "C"),
        ("HG1", 3.024, "SER", "H"),
        ("CD", 7.979, "PRO", "C"),
        ("SOD", 22.98977, "SOD", "Na"),
        ("MW", 0.0, "SOL", "X"),
        ("BB", 72.0, "ALA", "X"),
        ("SC1", 45.0, "PHE", "X"),
    ],
)
def test_guesses(name, mass, residue, symbol):
    assert guess_symbol(name, mass, residue) == symbol


@pytest.fixture(scope="module")
def peptide():
    return mda.Universe(TPR, TRR).select_atoms("resid 1:6")


def test_names_residues_and_bonds_ride_through_a_sliced_atoms(tmp_path, peptide):
    peptide.universe.trajectory[3]
    atoms, rows = peptide.convert_to("ASE"), np.arange(70, 10, -1)
    ase.io.write(tmp_path / "whole.mrec", atoms)
    assert np.array_equal(
        bridge.universe(tmp_path / "whole.mrec").bonds.indices, peptide.intra_bonds.indices
    )
    with pytest.warns(mrec.LossWarning, match="bonds are dropped"):
        ase.io.write(tmp_path / "a.mrec", atoms[rows])
    back, part = bridge.universe(tmp_path / "a.mrec"), peptide[rows]
    for name in (
        "names",
        "types",
        "resnames",
        "resids",
        "segids",
        "charges",
        "masses",
        "positions",
    ):
        assert getattr(back.atoms, name).tolist() == getattr(part, name).tolist()
    assert len(back.residues) == len(part.residues)
    for name in ("bonds", "angles", "dihedrals"):
        ours = {min(tuple(r), tuple(r[::-1])) for r in rows[getattr(back, name).indices].tolist()}
        assert ours == set(map(tuple, getattr(part, f"intra_{name}").indices.tolist()))
    assert back.trajectory.ts.time == peptide.ts.time > 0
    with pytest.warns(mrec.LossWarning, match="missing or repeated"):
        twice = bridge.universe(atoms * (2, 1, 1))
    assert (len(twice.bonds), len(twice.residues)) == (0, 12)


def test_the_other_host_appends_in_the_records_units(tmp_path, peptide):
    path = tmp_path / "a.mrec"
    bridge.save(peptide, path, frames=slice(2))
    atoms = ase.io.read(path)
    atoms.calc = ase.calculators.singlepoint.SinglePointCalculator(
        atoms, energy=2.0, forces=np.ones((len(atoms), 3))
    )
    atoms.info["mine"] = 1
    atoms.arrays["spread"] = np.arange(len(atoms)) / 4
    ase.io.write(path, [atoms, atoms], append=True)
    universe = bridge.universe(path)
    ts, last = universe.trajectory[3], ase.io.read(path)
    assert ts.data["mine"] == last.info["mine"] == 1
    assert ts.data["spread"][2] == last.arrays["spread"][2] == 0.5
    assert (ts.data["pe"], ts.forces[0, 0]) == (pytest.approx(2 * EV), np.float32(EV))
    assert len(universe.bonds) == len(peptide.intra_bonds)
    assert mrec.open(path).system is not None
    assert np.array_equal(
        universe.trajectory[1].positions, peptide.universe.trajectory[1].positions[peptide.ix]
    )


def test_atoms_from_a_pdb_file_go_on_to_extended_xyz(tmp_path):
    universe = mda.Universe(PROJECT / "fixtures/solvated.pdb")
    bridge.save(universe.atoms, tmp_path / "a.mrec")
    ase.io.write(tmp_path / "a.xyz", ase.io.read(tmp_path / "a.mrec"))
    atoms = ase.io.read(tmp_path / "a.xyz")
    np.testing.assert_allclose(atoms.positions, universe.atoms.positions, atol=1e-6)
    assert atoms.arrays["chain"].tolist() == universe.atoms.chainIDs.tolist()


@pytest.fixture
def waters(tmp_path):
    """A record from MDAnalysis of one molecule at step 10 and 2 ps, with guessed masses."""
    universe = mda.Universe.empty(3, trajectory=True)
    universe.add_TopologyAttr("names", ["OW", "H1", "H2"])
    universe.add_TopologyAttr("elements", ["O", "H", "H"])
    universe.add_TopologyAttr("charges", [-0.8, 0.4, 0.4])
    universe.guess_TopologyAttrs(to_guess=["masses"])
    universe.atoms.positions, universe.dimensions = molecule("H2O").positions, [9, 9, 9, 90, 90, 80]
    universe.trajectory.ts.data.update(step=10, time=2.0, dt=0.5)
    with mda.Writer(str(tmp_path / "a.mrec")) as writer:
        writer.write(universe.atoms)
    return tmp_path / "a.mrec"


@pytest.mark.filterwarnings("error::molrec_bridge.LossWarning")
def test_the_other_hosts_masses_charges_and_fixed_atoms_are_kept(waters):
    atoms = ase.io.read(waters)
    atoms.set_constraint(FixAtoms([0]))
    ase.io.write(waters, atoms, append=True)
    assert mrec.open(waters).system is not None
    atoms.set_masses([16, 2, 2])
    atoms.set_initial_charges([-1, 0.5, 0.5])
    ase.io.write(waters, atoms, append=True)
    first, fixed, heavy = Trajectory(waters)
    assert [len(each.constraints) for each in (first, fixed, heavy)] == [0, 1, 1]
    assert [each.get_masses()[1] for each in (first, fixed, heavy)] == [1.008, 1.008, 2]
    assert [each.get_initial_charges()[0] for each in (first, fixed, heavy)] == [-0.8, -0.8, -1]
    assert heavy.arrays["atomtypes"].tolist() == ["OW", "H1", "H2"]
    with pytest.warns(mrec.LossWarning, match="changed atom columns are in ts.data"):
        assert mda.Universe(waters).trajectory[2].data["mass"].tolist() == [16, 2, 2]


@pytest.mark.filterwarnings("ignore:.*left out. parameters")
def test_restarts_on_the_other_hosts_record_continue_its_clock(waters):
    keys = []
    for _ in range(3):
        atoms = ase.io.read(waters)
        atoms.calc = EMT()
        dynamics = VelocityVerlet(atoms, 0.001 * VELOCITY)
        with Trajectory(waters, "a", atoms, dynamics=dynamics) as trajectory:
            dynamics.attach(trajectory)
            dynamics.run(1)
        keys.append(set(ase.io.read(waters).info))
    frames = list(mrec.open(waters).trajectory)
    # The first frame is there twice, since the run gave it velocities.
    assert [frame.step for frame in frames] == [10, 11, 12, 13, 14]
    assert [frame.time for frame in frames] == pytest.approx([2, 2.001, 2.002, 2.003, 2.004])
    assert keys[0] == keys[2] and not {"ase_info_step", "ase_info_time"} & keys[2]


def test_a_turned_cell_takes_every_known_direction_with_it():
    # With a along y and b along -x, the standard orientation takes y to x, and x to -y.
    atoms = Atoms("H", [[0, 1, 0]], cell=[[0, 4, 0], [-5, 0, 0], [0, 0, 6]], pbc=True)
    atoms.info |= {"virial": np.diag([1.0, 2, 3]), "dipole": [1, 0, 0]}
    atoms.arrays["MACE_forces"] = np.array([[0.0, 2, 0]])
    data = bridge.universe(atoms).trajectory.ts.data
    in_ev = data["virial"].reshape(3, 3) / 96.485333
    np.testing.assert_allclose(in_ev, np.diag([2, 1, 3]), atol=1e-7)
    np.testing.assert_allclose(data["ase_info_dipole"], [0, -1, 0], atol=1e-12)
    np.testing.assert_allclose(data["MACE_forces"], [[2, 0, 0]], atol=1e-12)
