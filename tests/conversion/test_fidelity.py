"""Where a host's reader or writer would lose or change something without a word."""

from pathlib import Path

import ase.db
import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.constraints import FixAtoms, FixBondLength

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

pytestmark = pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")


def test_a_selection_means_the_axes_of_the_file(command):
    atoms = bulk("Cu") * 3
    ase.io.write("a.traj", atoms)
    command("convert", "a.traj", "a.mrec", "--select", "prop z > 3 and prop mass > 60")
    above = atoms.positions[atoms.positions[:, 2] > 3]
    assert len(above) == 18 and (ase.io.read("a.mrec").positions == above).all()
    assert "12 atoms" in command("convert", "a.traj", "b.mrec", "--select", "around 2.6 index 0")
    assert "both distances and" in command.fails(
        "convert", "a.traj", "c.mrec", "--select", "point 0 0 0 3"
    )


def test_each_kind_of_constraint_counts_as_a_loss(command):
    atoms = bulk("Cu", cubic=True)
    atoms.constraints = [FixAtoms([0]), FixBondLength(1, 2)]
    ase.io.write("a.traj", atoms)
    assert "hold: FixBondLengths constraints\n" in command("convert", "a.traj", "a.vasp")
    command("convert", "a.traj", "b.traj", "--strict")


def test_losses_are_looked_for_in_the_frames_that_have_them(command):
    images = [molecule(name, cell=[9, 9, 9], pbc=True) for name in ("H2O", "H2O", "H2O", "CO2")]
    images[2].info["late"] = 1.5
    ase.io.write("a.mrec", images)
    command("convert", "a.mrec", "a.xyz", "--strict")
    assert "elements that change between frames, late" in command("convert", "a.mrec", "a.xsf")


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_the_labels_of_database_rows(command, name):
    with ase.db.connect(name) as database:
        database.write(molecule("H2O"), gap=1.5, data={"dos": [1, 2]})
        database.write(molecule("CO"), gap=2.5)
    command("convert", name, "a.mrec", "--strict")
    assert mrec.open("a.mrec").trajectory.values("gap").tolist() == [1.5, 2.5]
    assert list(ase.io.read("a.mrec", 0).info["data"]["dos"]) == [1, 2]


def test_the_cells_of_pdb_models(command):
    ase.io.write("a.traj", [bulk("Cu", a=a, cubic=True) for a in (3.5, 3.6, 3.7)])
    command("convert", "a.traj", "a.pdb")
    assert [a.cell[0, 0] for a in ase.io.read("a.pdb", ":3")] == [3.5, 3.6, 3.7]
    lines = Path("a.pdb").read_text().splitlines(keepends=True)
    later_cells = [line for line in lines if line.startswith("CRYST1")][1:]
    Path("b.pdb").write_text("".join(line for line in lines if line not in later_cells))
    for name, expected in (("a", [3.5, 3.6, 3.7]), ("b", [3.5, 3.5, 3.5])):
        command("convert", f"{name}.pdb", f"{name}.mrec")
        lengths = [frame.box.vectors[0, 0] for frame in mrec.open(f"{name}.mrec").trajectory]
        assert lengths == pytest.approx(expected)


def test_the_b_factors_of_pdb_models(command):
    atom = "ATOM      1  CA  ALA A   1       0.000   0.000   0.000  1.00  {}.00           C\n"
    Path("a.pdb").write_text("".join(f"MODEL {n}\n{atom.format(n)}ENDMDL\n" for n in (1, 2, 3)))
    command("convert", "a.pdb", "a.mrec")
    command("convert", "a.mrec", "b.pdb", "-n", "1:")
    rows = [line for line in Path("b.pdb").read_text().splitlines() if line.startswith("ATOM")]
    assert [float(row[60:66]) for row in rows] == [2, 3]


def test_every_frame_of_a_gro_file(command):
    frame = (
        "Ar t= {0}.50000 step= {0}00\n 1\n    1AR      AR    1   0.{0}00   0.000   0.000\n 2 2 2\n"
    )
    text = "".join(frame.format(n) for n in (1, 2, 3))
    Path("a.gro").write_text(text + "\n\n\n")
    assert "3 frames" in command("convert", "a.gro", "a.mrec", "--verify")
    universe = bridge.universe("a.mrec")
    got = [(ts.positions[0, 0], ts.time, ts.data["step"]) for ts in universe.trajectory]
    assert np.allclose(got, [(1, 1.5, 100), (2, 2.5, 200), (3, 3.5, 300)])
    assert list(universe.atoms.names) == ["AR"] and universe.dimensions[0] == 20
    Path("b.gro").write_text(text[:-20])
    assert "-n :2" in command.fails("convert", "b.gro", "b.mrec")


def test_times_in_a_dcd_file(command):
    command("convert", "solvated.xtc", "a.mrec", "-t", "solvated.pdb")
    assert "time" not in command("convert", "a.mrec", "a.dcd", "-n", "1::3")
    times = [ts.time for ts in mda.Universe("solvated.pdb", "a.dcd").trajectory]
    assert times == pytest.approx([0.002, 0.008, 0.014])
    assert "step, time" in command("convert", "a.mrec", "a.mrec", "b.dcd")


def test_arrays_that_only_some_frames_have(command):
    ase.io.write("a.traj", [ase.io.read("copper.xyz"), bulk("Cu", cubic=True) * 2])
    assert "needs velocities on every frame, and frame 1" in command.fails(
        "convert", "a.traj", "a.ncdf"
    )


def test_lammps_gets_each_bond_once(command):
    command("convert", "solvated.pdb", "a.data")
    assert "\n52 bonds\n" in Path("a.data").read_text()


def test_a_substituted_element_gets_a_lammps_type_of_its_own(command):
    atoms = bulk("NaCl", "rocksalt", a=5.6, cubic=True)
    atoms.arrays["type"] = np.where(atoms.numbers == 11, 1, 2)
    atoms.symbols[0] = "K"
    ase.io.write("a.mrec", atoms)
    assert "K gets the new type 3" in command("convert", "a.mrec", "a.data")
    written = mda.Universe("a.data", atom_style="id type x y z").atoms
    assert "".join(written.types) == "32121212" and written.masses[0] == pytest.approx(39.0983)


@pytest.mark.parametrize("output", ["a.mrec", "a.gro", "a.xyz"])
def test_bare_coordinates_continue_the_input_before_them(command, output):
    printed = command(
        "convert", "solvated.pdb", "solvated.xtc", output, "-n", "-1", "--select", "name OW"
    )
    assert "no topology" not in printed and "1 frame, 26 atoms" in printed
    assert set(ase.io.read(output).symbols) == {"O"}


def test_an_observable_that_appending_left_short(command):
    command("convert", "copper.xyz", "a.mrec")
    with mrec.open("a.mrec", "a") as record:
        record.observables["q"] = mrec.Observable(np.arange(40), "q", time_dependent=True)
    command("convert", "copper.xyz", "a.mrec", "--append")
    assert "observables/q is (40,), for 80 frames" in command("validate", "a.mrec")
    assert "no value for 20 of the 40 frames" in command("convert", "a.mrec", "b.mrec", "-n", "::2")
    assert mrec.open("b.mrec").observables["q"].values[:20].tolist() == list(range(0, 40, 2))
