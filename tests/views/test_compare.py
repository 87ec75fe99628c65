"""`mrec compare`, against errors that can be worked out by hand."""

import json
from math import sqrt

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from molrec_bridge.views import comparison
from molrec_bridge.views.plotting import draw_parity


def structure(count, kind, **results):
    atoms = Atoms(f"Cu{count}", np.eye(3)[:count] - 0.5, cell=[4, 4, 4], pbc=True)
    atoms.info["kind"] = kind
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


@pytest.fixture
def images(here):
    """Off by 0.1, -0.2 and 0.4 eV an atom, by 3 and 4 in two forces, and by 0.6 in one shear."""
    images = [
        structure(count, kind, energy=-1.0 * count, forces=np.ones((count, 3)))
        for count, kind in [(1, "a"), (2, "a"), (3, "b")]
    ]
    for atoms, energy in zip(images, [-0.9, -2.4, -1.8], strict=True):
        atoms.info["MACE_energy"] = energy
        atoms.arrays["MACE_forces"] = np.ones((len(atoms), 3))
    images[0].arrays["MACE_forces"][0, 1] += 3
    images[2].arrays["MACE_forces"][2, 0] -= 4
    images[1].calc.results["stress"] = np.array([1.0, 2, 3, 4, 5, 6])
    images[1].info["MACE_stress"] = np.array([[1, 6.6, 5], [6.6, 2, 4], [5, 4, 3]])
    ase.io.write("set.mrec", images)
    return images


def errors_in(found):
    return [found[name][figure] for name in ("energy", "forces") for figure in ("mae", "rmse")]


EXPECTED = [0.7 / 3, sqrt(0.21 / 3), 7 / 18, sqrt(25 / 18)]


@pytest.mark.parametrize("atoms_per_step", [2, 1000])
def test_errors_against_a_prefix(images, command, monkeypatch, atoms_per_step):
    monkeypatch.setattr(comparison, "_ATOMS_PER_STEP", atoms_per_step)
    found = json.loads(
        command("compare", "set.mrec", "--against", "MACE_", "--by", "kind", "--json")
    )
    assert errors_in(found) == pytest.approx(EXPECTED)
    stress = found["stress"]
    assert (stress["mae"], stress["rmse"]) == pytest.approx((0.1, sqrt(0.06)))
    assert (stress["frames"], stress["missing"]) == (1, 2)
    assert [worst["frame"] for worst in found["energy"]["worst"]] == [2, 1, 0]
    assert [worst["error"] for worst in found["forces"]["worst"]] == pytest.approx(
        [3**0.5, 4 / 3, 0]
    )
    first, second = found["groups"]
    assert errors_in(first) == pytest.approx([0.15, sqrt(0.025), 1 / 3, 1])
    assert (second["value"], second["stress"]["mae"]) == ("b", None)


def test_errors_against_a_second_set(images, command):
    for atoms in images:
        atoms.wrap()
        results = {"energy": atoms.info["MACE_energy"], "forces": atoms.arrays["MACE_forces"]}
        atoms.calc = SinglePointCalculator(atoms, **results)
    ase.io.write("other.mrec", images)
    found = json.loads(command("compare", "set.mrec", "--against", "other.mrec", "--json"))
    assert errors_in(found) == pytest.approx(EXPECTED) and "stress" not in found
    images[1].positions[0, 0] += 0.01
    for wrong, message in (
        (images, "frame 1 of"),
        (images, "with other positions"),
        (images[::-1], "frame 0 of"),
        (images[::-1], "with another number of atoms"),
        (images[:2], "has 2"),
    ):
        ase.io.write("other.mrec", wrong)
        assert message in command.fails("compare", "set.mrec", "--against", "other.mrec")


def test_vacuum_along_an_open_axis_matters_only_to_a_stress(images, command):
    def write(frame, axis):
        others = ase.io.read("set.mrec", ":")
        others[frame].cell[axis] *= 5
        others[frame].calc.atoms.cell = others[frame].cell
        ase.io.write("other.mrec", others)

    for atoms in images:
        atoms.pbc = atoms.calc.atoms.pbc = [True, True, False]
    ase.io.write("set.mrec", images)
    arguments = "compare", "set.mrec", "--against", "other.mrec"
    write(0, 2)
    assert errors_in(json.loads(command(*arguments, "--json"))) == [0, 0, 0, 0]
    write(0, 1)
    assert "another cell" in command.fails(*arguments)
    write(1, 2)
    assert "depth of vacuum" in command.fails(*arguments)


def test_what_is_left_out_is_said(images, command):
    images[2].info["MACE_energy"] = np.nan
    ase.io.write("set.mrec", images)
    printed = " ".join(command("compare", "set.mrec", "--against", "MACE_").split())
    assert (
        "(meV/atom) frames MAE RMSE all 2 150.000 158.114 left out: 1 frame not finite" in printed
    )
    assert "left out: 2 frames without both values" in printed
    assert "did you mean 'MACE_'" in command.fails("compare", "set.mrec", "--against", "MACE")
    assert "no record" in command.fails("compare", "set.mrec", "--against", "copper.xyz")


def test_the_parity_plot_has_each_pair(images, command, here):
    energy, *_ = draw_parity(comparison.compare("set.mrec", "MACE_")).axes
    np.testing.assert_allclose(energy.lines[0].get_xydata(), [[-1, -0.9], [-1, -1.2], [-1, -0.6]])
    assert energy.get_xlim() == energy.get_ylim()
    command("compare", "set.mrec", "--against", "MACE_", "--by", "kind", "-o", "parity.png")
    assert (here / "parity.png").read_bytes().startswith(b"\x89PNG")
