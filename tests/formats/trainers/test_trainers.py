"""The formats of DeePMD-kit, MLIP and n2p2."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import bar
from calculations import frames_of

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:.*does not")]


def labelled(*formulas):
    """A formula that ends in a dot is of a molecule."""
    random, frames = np.random.default_rng(0), []
    for formula in formulas:
        atoms = Atoms(formula.rstrip("."))
        atoms.positions = random.random((len(atoms), 3))
        results = {"energy": random.normal(), "forces": random.normal(size=(len(atoms), 3))}
        if not formula.endswith("."):
            atoms.cell, atoms.pbc = 4 * np.eye(3) + np.tril(random.random((3, 3))), True
            results["stress"] = random.normal(size=6)
        atoms.calc = SinglePointCalculator(atoms, **results)
        frames.append(atoms)
    ase.io.write("set.mrec", frames)
    return frames


def assert_same(found, expected, name, tolerance=1e-12):
    for ours, theirs in zip(found, expected, strict=True):
        assert (str(ours.symbols), ours.pbc.all()) == (str(theirs.symbols), theirs.pbc.all())
        np.testing.assert_allclose(ours.positions, theirs.positions, atol=tolerance)
        np.testing.assert_allclose(ours.cell, theirs.cell, atol=tolerance)
        for label in theirs.calc.results.keys() - ({"stress"} if name == "n2p2" else set()):
            values = ours.calc.results[label], theirs.calc.results[label]
            np.testing.assert_allclose(*values, atol=tolerance, err_msg=label)


@pytest.mark.parametrize("name", ["deepmd", "mtp", "n2p2"])
def test_a_mixed_set_comes_back_in_its_order(name):
    frames = labelled("CuO2", "H2O.", "OCuO", "Cu", "OH2")
    mrec.convert("set.mrec", "out", output_format=name, verify=True)
    assert_same(frames_of("out"), frames, name)


def test_deepmd_has_one_system_for_a_composition_and_collect_finds_them():
    labelled("CuO2", "H2O.", "OCuO")
    mrec.convert("set.mrec", "out", output_format="deepmd")
    assert Path("out/Cu1O2/type_map.raw").read_text().split() == ["H", "O", "Cu"]
    assert np.load("out/Cu1O2/set.000/force.npy").shape == (2, 9)
    assert Path("out/H2O1/nopbc").exists()
    assert mrec.collect("out", "again.mrec", require="forces").frames == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "theirs"), [("deepmd", "deepmd/npy"), ("deepmd", "deepmd/raw"), ("n2p2", "n2p2")]
)
def test_dpdata_agrees_in_both_directions(name, theirs):
    import dpdata

    frames = labelled("CuO2", "CuO2")
    mrec.convert("set.mrec", "ours", output_format=name)
    system = dpdata.LabeledSystem("ours", theirs.replace("raw", "npy"))
    assert_same(system.to("ase/structure"), frames, name, 1e-5)
    system.to(theirs, "theirs")
    assert_same(frames_of("theirs"), frames, name, 1e-4)


COPPER = """BEGIN_CFG
 Size
    1
 SuperCell
    3.8 0 0
    0 3.8 0
    0 0 3.8
 AtomData:  id type  direct_x direct_y direct_z  fx fy fz
    1 0  0.5 0 0  0.1 0.2 0.3
 Energy -3.5
 PlusStress:  xx yy zz yz xz xy
    -2.65141 -2.65141 -2.65141 1 2 3
 Feature   EFS_by\tVASP
END_CFG
"""


def test_plus_stress_is_pressure_times_volume(command):
    """For this cell and PlusStress, LAMMPS with MLIP-2 is reported to print -77417 bar."""
    Path("train.cfg").write_text(COPPER)
    [atoms] = frames_of("train.cfg")
    assert -atoms.get_stress()[:3] / bar == pytest.approx([-77417] * 3, rel=1e-4)
    assert -atoms.get_stress()[3:] * 3.8**3 == pytest.approx([1, 2, 3])
    assert (atoms.positions[0, 0], atoms.get_potential_energy()) == (1.9, -3.5)
    assert atoms.info["EFS_by"] == "VASP" and atoms.arrays["type"].tolist() == [0]
    mrec.convert("read.mrec", "out.cfg", output_format="mtp")
    written = Path("out.cfg").read_text().partition("xz xy\n")[2].split()[:6]
    assert list(map(float, written)) == pytest.approx([-2.65141] * 3 + [1, 2, 3])
    Path("train.cfg").write_text(COPPER + COPPER[:150])
    assert "-n :1" in command.fails("convert", "train.cfg", "a.mrec")


def test_n2p2_is_given_no_made_up_labels(command):
    ase.io.write("h.xyz", Atoms("H"))
    assert "lacks its energy" in command.fails(
        "convert", "h.xyz", "input.data", "--output-format", "n2p2"
    )


@pytest.mark.parametrize("height", [0, 3])
def test_a_slab_is_kept_from_its_copies(height):
    slab = Atoms("Cu2", [[0, 0, 0], [1, 1, 2]], cell=[4, 4, height], pbc=[True, True, False])
    slab.calc = SinglePointCalculator(slab, energy=1.0, forces=np.ones((2, 3)))
    ase.io.write("slab.mrec", slab)
    mrec.convert("slab.mrec", "out", output_format="deepmd", verify=True)
    assert np.load(next(Path("out").rglob("box.npy"))).tolist() == [[4, 0, 0, 0, 4, 0, 0, 0, 22]]


@pytest.mark.parametrize(("length", "size"), [("angstrom", 1), ("nm", 10)])
def test_n2p2_in_other_units(command, length, size):
    Path("input.data").write_text("begin\natom 0 0 2 H 0 0 0 0 5\nenergy -3\nend\n")
    units = f"length={length},energy=eV"
    assert "warning" not in command("convert", "input.data", "a.mrec", "--units", units)
    atoms = ase.io.read("a.mrec")
    found = atoms.positions[0, 2], atoms.get_forces()[0, 2], atoms.get_potential_energy()
    assert found == pytest.approx((2 * size, 5 / size, -3))


@pytest.mark.parametrize(("file", "name"), [("train.cfg", "mtp"), ("input.data", "n2p2")])
def test_a_suffix_that_another_format_has_leads_to_the_flag(command, file, name):
    labelled("Cu", "CuO")
    assert f"--output-format {name}" in command.fails("convert", "set.mrec", file)


def test_a_structure_without_its_first_line_is_not_passed_over(command):
    structure = "atom 0 0 2 H 0 0 0 0 5\nenergy -3\nend\n"
    Path("input.data").write_text(f"begin\n{structure}{structure}")
    assert "no 'begin'" in command.fails("convert", "input.data", "a.mrec")
