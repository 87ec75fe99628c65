"""LAMMPS files, against numbers worked out by hand."""

from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from MDAnalysisTests import datafiles as md

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

pytestmark = pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")

CUBE = "pp pp pp\n-5 5\n-5 5\n-5 5"
# The cell a = (10, 0, 0), b = (2, 8, 0), c = (-1, 3, 6) at (1, 2, 3), by its enclosing box.
TILTED = "xy xz yz pp ff pp\n0 13 2\n2 13 -1\n3 9 3"
DATA = """LAMMPS data file

3 atoms
2 atom types
2 bonds
1 bond types

1 11 xlo xhi
2 10 ylo yhi
3 9 zlo zhi
2 -1 3 xy xz yz

Masses

1 15.999
2 1.008 # H

Bond Coeffs # harmonic

1 450 0.9572

Atoms # full

30 1 2 0.4 5.0 5.9 5.0 0 0 1
10 1 1 -0.8 5.0 5.0 5.0 0 0 0
20 1 2 0.4 5.9 5.0 5.0 0 0 0

Velocities

20 0.002 0 0
30 0.003 0 0
10 0.001 0 0

Bonds

1 1 10 20
2 1 10 30
"""


def snapshot(columns, *rows, box=CUBE, step=0):
    head = f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{len(rows)}\nITEM: BOX BOUNDS {box}\n"
    return f"{head}ITEM: ATOMS {columns}\n" + "".join(f"{row}\n" for row in rows)


def converted(command, text, *flags):
    Path("a.dump").write_text(text)
    command("convert", "a.dump", "a.mrec", "--verify", *flags)
    record = mrec.open("a.mrec")
    return record.frame or record.trajectory


def test_scaled_coordinates_start_at_the_origin(command):
    frame = converted(command, snapshot("id type xs ys zs", "1 2 0.6 0.5 0.25"))
    assert [frame["atoms"][axis][0] for axis in "xyz"] == [1, 0, -2.5]
    atoms = ase.io.read("a.mrec")
    assert atoms.positions.tolist() == [[1, 0, -2.5]] and str(atoms.symbols) == "X"
    assert atoms.get_celldisp().ravel().tolist() == [-5, -5, -5]
    assert bridge.universe("a.mrec").atoms.positions.tolist() == [[1, 0, -2.5]]


@pytest.mark.parametrize("suffix", ["s", "su"])
def test_tilt_and_boundaries(command, suffix):
    columns = f"id type x{suffix} y{suffix} z{suffix}"
    frame = converted(command, snapshot(columns, "1 1 1.5 0.5 0.5", box=TILTED))
    assert frame.box.vectors.T.tolist() == [[10, 0, 0], [2, 8, 0], [-1, 3, 6]]
    assert frame.box.origin.tolist() == [1, 2, 3]
    assert frame.box.boundary.tolist() == [True, False, True]
    assert [frame["atoms"][axis][0] for axis in "xyz"] == [16.5, 7.5, 6]


def test_rows_by_id_with_true_steps_and_extra_columns(command):
    columns = "id type element xu yu zu c_pe"
    frames = converted(
        command,
        snapshot(columns, "7 2 O 17 0 0 -1.5", "3 1 C 3 0 0 -0.5", step=1000)
        + snapshot(columns, "3 1 C 4 0 0 -0.25", "7 2 O 18 0 0 -1.25", step=1250),
    )
    assert frames.layout == "packed" and frames.steps.tolist() == [1000, 1250]
    assert frames.times is None and frames[0]["atoms"]["id"].tolist() == [3, 7]
    assert frames.column("atoms", "x")[:].tolist() == [[3, 17], [4, 18]]
    atoms = ase.io.read("a.mrec")
    assert str(atoms.symbols) == "CO" and atoms.arrays["c_pe"].tolist() == [-0.25, -1.25]


def test_units_are_asked_for_and_no_energy_is_invented(command):
    text = snapshot("id type x y z vx vy vz fx fy fz", "1 1 0 0 0 0.002 0 0 1 0 0")
    Path("a.dump").write_text(text)
    assert "--lammps-units" in command.fails("convert", "a.dump", "a.mrec")
    assert "did you mean 'metal'" in command.fails(
        "convert", "a.dump", "a.mrec", "--lammps-units", "metall"
    )
    frame = converted(command, text, "--lammps-units", "real")
    assert frame["atoms"]["vx"][0] == pytest.approx(2)
    assert list(ase.io.read("a.mrec").calc.results) == ["forces"]
    assert ase.io.read("a.mrec").get_forces()[0, 0] == pytest.approx(0.0433641, rel=1e-5)
    assert bridge.universe("a.mrec").atoms.forces[0, 0] == pytest.approx(4.184)


def test_units_that_the_dump_states(command):
    text = "ITEM: UNITS\nreal\nITEM: TIME\n500\n" + snapshot("id type x y z", "1 1 0 0 0")
    assert converted(command, text).time == 0.5
    assert "says that its units are real" in command.fails(
        "convert", "a.dump", "b.mrec", "--lammps-units", "metal"
    )


def test_reduced_units_are_never_taken_for_angstrom(command):
    frame = converted(command, snapshot("id type x y z", "1 1 2 0 0"), "--lammps-units", "lj")
    assert frame["atoms"]["x"][0] == 2
    assert mrec.open("a.mrec").meta["units"]["length"] == "lj"
    with pytest.warns(mrec.AssumptionWarning, match="reduced"):
        assert ase.io.read("a.mrec").positions[0, 0] == 2


@pytest.mark.parametrize("output", ["a.xyz", "a.db", "a.pdb"])
def test_the_advice_for_exporting_reduced_units_works(command, output):
    text = snapshot("id type x y z xu yu zu vx vy vz radius", "1 1 2 0 0 12 0 0 1 0 0 0.5")
    converted(command, text, "--lammps-units", "lj")
    error = command.fails("convert", "a.dump", output, "--lammps-units", "lj")
    assert "a record made from it with --units metal" in error
    for flags in ([], ["--units", "length=angstrom"]):
        assert "a.mrec with --units metal" in command.fails("convert", "a.mrec", output, *flags)
    command("convert", "a.mrec", output, "--units", "metal")
    assert ase.io.read(output).positions[0, 0] == 2


def test_a_changing_count(command):
    rows = ["1 1 0 0 0", "2 1 1 0 0"]
    text = "".join(snapshot("id type x y z", *rows[:n], step=n) for n in (0, 1, 2))
    assert [frame["atoms"].count for frame in converted(command, text)] == [0, 1, 2]


def assert_is_the_water(frame):
    atoms = frame["atoms"]
    assert atoms["id"].tolist() == [10, 20, 30] and "element" not in atoms
    assert atoms["x"].tolist() == [5, 5.9, 5] and atoms["iz"].tolist() == [0, 0, 1]
    assert atoms["vx"] == pytest.approx([1, 2, 3])
    assert atoms["mass"].tolist() == [15.999, 1.008, 1.008]
    assert atoms["charge"].tolist() == [-0.8, 0.4, 0.4]
    assert [frame["bonds"][end].tolist() for end in ("atomi", "atomj")] == [[0, 0], [1, 2]]
    assert frame.box.vectors.T.tolist() == [[10, 0, 0], [2, 8, 0], [-1, 3, 6]]
    assert frame.box.origin.tolist() == [1, 2, 3]


def test_data_file_there_and_back(command):
    Path("a.data").write_text(DATA)
    assert "--lammps-units" in command.fails("convert", "a.data", "a.mrec")
    command("convert", "a.data", "a.mrec", "--lammps-units", "real", "--verify")
    assert_is_the_water(mrec.open("a.mrec").frame)
    assert str(ase.io.read("a.mrec").symbols) == "OH2"
    command("convert", "a.mrec", "b.data", "--lammps-units", "real", "--verify")
    assert "1 450 0.9572" in Path("b.data").read_text()
    assert mda.Universe("b.data").bonds.indices.tolist() == [[0, 1], [0, 2]]
    command("convert", "b.data", "b.mrec")
    assert_is_the_water(mrec.open("b.mrec").frame)
    command("convert", "a.mrec", "c.data", "--engine", "ase", "--verify")


def test_data_file_as_the_topology_of_a_dump(command):
    Path("a.data").write_text(DATA)
    rows = ["20 2 2 0 0", "10 1 1 0 0", "30 2 3 0 0"]
    text = "".join(snapshot("id type x y z", *rows, step=step) for step in (0, 5))
    converted(command, text, "-t", "a.data")
    universe = bridge.universe("a.mrec")
    assert universe.atoms.positions[:, 0].tolist() == [1, 2, 3] and len(universe.bonds) == 2
    Path("b.dump").write_text(text.replace("30 2", "31 2"))
    assert "different atom ids" in command.fails("convert", "b.dump", "b.mrec", "-t", "a.data")


def test_real_files(command):
    command("convert", md.LAMMPSdata, "a.mrec", "--lammps-units", "real", "--verify")
    source, universe = mda.Universe(md.LAMMPSdata), bridge.universe("a.mrec")
    assert np.array_equal(universe.atoms.positions, source.atoms.positions)
    assert np.array_equal(universe.dihedrals.indices, source.dihedrals.indices)
    command("convert", md.LAMMPSDUMP, "b.mrec", "--verify")
    assert mrec.open("b.mrec").trajectory.steps.tolist() == [0, 500, 1000]


def test_a_lammps_dcd_has_times_in_its_unit_style(command):
    flags = "-t", md.LAMMPSdata2
    assert "--lammps-units" in command.fails("convert", md.LAMMPSdcd2, "a.mrec", *flags)
    for style, interval in (("real", 0.5), ("metal", 500)):
        command("convert", md.LAMMPSdcd2, "a.mrec", *flags, "--lammps-units", style, "-f")
        assert np.diff(mrec.open("a.mrec").trajectory.times) == pytest.approx(interval)


def test_image_flags_follow_a_left_handed_cell(command):
    atoms = {"element": ["H"], "x": [1], "y": [1], "z": [-1], "ix": [0], "iy": [1], "iz": [2]}
    with mrec.open("a.mrec", "w", units={"length": "angstrom"}) as record:
        record.frame = mrec.Frame({"atoms": atoms}, box=mrec.Box(np.diag([4, 5, -6])))
    command("convert", "a.mrec", "a.data", "--lammps-units", "metal")
    text = Path("a.data").read_text()
    # The unwrapped height is still -1 - 2 x 6.
    assert "0.0 6.0 zlo zhi" in text and text.endswith("1 1 1.0 1.0 -1.0 0 1 -2\n")
