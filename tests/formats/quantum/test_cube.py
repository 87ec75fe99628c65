"""Cube and CHGCAR files, against numbers worked out by hand."""

from pathlib import Path

import numpy as np
import pytest
from ase.io.cube import read_cube_data
from ase.units import Bohr

import molrec_bridge as mrec

# Sample (i, j, k) of a 2 x 3 x 4 grid is 100 i + 10 j + k.
FIELD = np.tensordot([100.0, 10, 1], np.indices((2, 3, 4)), 1)
CUBE = """A field
with z running fastest
1 1.0 2.0 3.0
2 2.0 0.0 0.0
3 0.5 1.0 0.0
4 0.0 0.0 1.5
8 0.0 2.0 3.0 4.0
"""
CHGCAR = """O
1.0
2.0 0.0 0.0
1.0 4.0 0.0
0.0 0.0 5.0
O
1
Direct
0.5 0.25 0.2

2 3 4
"""


def text_of(values):
    rows = (values[start : start + 5] for start in range(0, len(values), 5))
    return "".join(" ".join(f"{value:.6E}" for value in row) + "\n" for row in rows)


def last_numbers(name):
    return np.array(Path(name).read_text().split()[-FIELD.size :], float)


def test_cube_there_and_back(command):
    Path("a.cube").write_text(CUBE + text_of(FIELD.ravel()))
    command("convert", "a.cube", "a.mrec", "--verify")
    frame = mrec.open("a.mrec").frame
    assert np.array_equal(frame["grid"]["density"], FIELD) and not frame["grid"].units
    assert np.allclose(frame.box.vectors.T / Bohr, [(4, 0, 0), (1.5, 3, 0), (0, 0, 6)])
    assert np.allclose(frame.box.origin / Bohr, (1, 2, 3))
    assert frame["atoms"]["x"] == pytest.approx([2 * Bohr])
    command("convert", "a.mrec", "b.cube", "--verify")
    assert np.array_equal(last_numbers("b.cube"), FIELD.ravel())
    assert np.array(Path("b.cube").read_text().splitlines()[2].split(), float).tolist() == [
        1,
        1,
        2,
        3,
    ]
    assert "taken to be e/bohr^3" in command("convert", "a.mrec", "CHGCAR")
    assert np.allclose(last_numbers("CHGCAR"), FIELD.ravel("F") * 4 * 3 * 6)
    command("convert", "CHGCAR", "b.mrec")
    assert mrec.open("b.mrec").frame["atoms"]["z"] == pytest.approx([Bohr], abs=1e-5)


def test_a_cube_in_angstrom(command):
    """A negative number of samples says so."""
    header = CUBE.replace("\n2 2.0", "\n-2 2.0").replace("\n3 0.5", "\n-3 0.5")
    Path("a.cube").write_text(header.replace("\n4 0.0", "\n-4 0.0") + text_of(FIELD.ravel()))
    assert "negative" in command.fails("convert", "a.cube", "a.mrec")


def test_chgcar_is_divided_by_the_volume(command):
    Path("CHGCAR").write_text(CHGCAR + text_of(FIELD.ravel("F")))
    command("convert", "CHGCAR", "a.mrec", "--verify")
    grid = mrec.open("a.mrec").frame["grid"]
    assert np.allclose(grid["density"], FIELD / 40) and grid.units == {"density": "e/angstrom^3"}
    command("convert", "a.mrec", "CHGCAR.new", "--verify")
    assert np.allclose(last_numbers("CHGCAR.new"), FIELD.ravel("F"))
    command("convert", "a.mrec", "a.cube")
    assert np.allclose(last_numbers("a.cube"), FIELD.ravel() / 40 * Bohr**3, rtol=1e-5)
    assert "does not hold: density" in command("convert", "a.mrec", "a.xyz")


def test_spin_density(command):
    text = CHGCAR + text_of(FIELD.ravel("F")) + "2 3 4\n" + text_of(-FIELD.ravel("F"))
    Path("CHGCAR").write_text(text)
    command("convert", "CHGCAR", "a.mrec")
    assert np.allclose(mrec.open("a.mrec").frame["grid"]["spin_density"], FIELD / -40)
    command("convert", "a.mrec", "CHGCAR.new")
    assert np.allclose(last_numbers("CHGCAR.new"), -FIELD.ravel("F"))


@pytest.mark.parametrize(("name", "header"), [("a.cube", CUBE), ("CHGCAR", CHGCAR)], ids="ab")
def test_a_cut_grid(command, name, header):
    Path(name).write_text(header + text_of(FIELD.ravel()[:-7]))
    assert "cut short" in command.fails("convert", name, "a.mrec")


def test_chgcar_to_cube_and_back_is_the_identity(command):
    Path("CHGCAR").write_text(CHGCAR + text_of(FIELD.ravel("F") / 7))
    command("convert", "CHGCAR", "a.cube", "--verify", "--strict")
    command("convert", "a.cube", "CHGCAR.new", "--verify", "--strict")
    assert last_numbers("CHGCAR.new") == pytest.approx(last_numbers("CHGCAR"), rel=1e-9)
    values, atoms = read_cube_data("a.cube")
    electrons = values.mean() * atoms.get_volume() / Bohr**3
    assert electrons == pytest.approx(FIELD.mean() / 7)


@pytest.mark.parametrize("stated", ["", " 1", " 2"])
def test_several_orbitals(command, stated):
    header = CUBE.replace("1 1.0 2.0 3.0", f"-1 1.0 2.0 3.0{stated}") + "2 5\n6\n"
    Path("a.cube").write_text(header + text_of(np.stack([FIELD, -FIELD], -1).ravel()))
    command("convert", "a.cube", "a.mrec", "--verify")
    grid = mrec.open("a.mrec").frame["grid"]
    assert np.array_equal(grid["orbital_5"], FIELD) and np.array_equal(grid["orbital_6"], -FIELD)


def test_a_locpot_is_not_divided_by_the_volume(command):
    up, down = text_of(FIELD.ravel("F")), text_of(-FIELD.ravel("F"))
    # Between the spins VASP writes a number for each atom.
    Path("LOCPOT").write_text(f"{CHGCAR}{up} 0.1E+01\n2 3 4\n{down}")
    command("convert", "LOCPOT", "a.mrec", "--verify")
    grid = mrec.open("a.mrec").frame["grid"]
    assert np.array_equal(grid["potential_up"], FIELD) and grid.units["potential_up"] == "eV"
    assert np.array_equal(grid["potential_down"], -FIELD)
    assert "potential_down" in command("convert", "LOCPOT", "a.cube")
    assert np.allclose(last_numbers("a.cube"), FIELD.ravel() / 27.211386)
    assert "holds a density" in command.fails("convert", "a.cube", "CHGCAR")
