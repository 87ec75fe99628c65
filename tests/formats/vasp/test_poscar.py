"""A random structure, in each lawful spelling of a POSCAR, reads as itself."""

import random
from pathlib import Path

import ase.io
import numpy as np
import pytest

import molrec_bridge as mrec

SALT = "salt\n1\n4 0 0\n0 4 0\n0 0 4\nNa Cl\n1 1\n"
FLAGS = [("F", "T"), ("f", "t"), (".FALSE.", ".TRUE."), (".f.", ".t."), ("False", "True")]
NOTES = ["", "\n", "\nrelaxed last week\n", "last one\nof the 3 runs", "\n! 1 2 3\n", "Done\n\n"]


def spelled(seed, plainly=False):
    """The text, and the cell, positions and fixed axes that it stands for."""
    numbers, choose = np.random.default_rng(seed), random.Random(seed).choice
    cell = np.diag(numbers.uniform(4, 8, 3)) + numbers.uniform(-1, 1, (3, 3))
    fractions, fixed = numbers.uniform(-0.5, 1.5, (5, 3)), numbers.random((5, 3)) < 0.6
    volume = np.linalg.det(cell)
    scales = [("1.0", 1), ("2.5", 2.5), (f"{-volume}", 1), ("2 3 4", [2, 3, 4]), ("2 ! Å", 2)]
    scale_line, scale = choose(scales[:2] if plainly else scales)
    mode = choose(["Direct", "d", "Cartesian", "k", "cart"] + ([] if plainly else ["", "  C"]))
    is_cartesian = mode.strip()[:1] in ("C", "c", "k")
    flags = FLAGS[0] if plainly else choose(FLAGS)
    gap, exponent = (" ", "e") if plainly else (choose([" ", "\t", ", "]), choose("eEdD"))

    def row(values):
        return gap.join(f"{value:.15e}".replace("e", exponent) for value in values)

    lines = ["title", scale_line, *map(row, cell / scale), "Si O", "2 3"]
    lines += [choose(["Selective dynamics", "s"]), mode]
    places = fractions @ cell / scale if is_cartesian else fractions
    for place, axes in zip(places, fixed, strict=True):
        words = [flags[not axis] for axis in axes]
        if len(set(words)) == 1 and not plainly:
            words = choose([words, [f"3*{words[0]}"]])
        lines.append(gap.join([row(place), *words]) + choose(["", " Si1", " ! top", " # F"]))
    text = "\n".join(lines) + "\n" + ("" if plainly else choose(NOTES))
    return text, cell, fractions @ cell, fixed


def read(text):
    Path("POSCAR").write_text(text, encoding="utf-8")
    mrec.convert("POSCAR", "a.mrec", force=True)
    atoms = ase.io.read("a.mrec")
    fixed = np.zeros((len(atoms), 3), bool)
    for constraint in atoms.constraints:
        fixed[constraint.index] = getattr(constraint, "mask", True)
    return atoms, fixed


@pytest.mark.parametrize("seed", range(25))
def test_each_spelling(here, seed):
    text, cell, positions, fixed = spelled(seed)
    atoms, found = read(text)
    assert atoms.get_chemical_formula() == "O3Si2" and not atoms.has("momenta")
    assert np.allclose(atoms.cell, cell) and np.allclose(atoms.positions, positions)
    assert np.array_equal(found, fixed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_pymatgen_agrees(here, seed):
    from pymatgen.io.vasp import Poscar

    text = spelled(seed, plainly=True)[0]
    theirs = Poscar.from_str(text)
    atoms, fixed = read(text)
    assert np.allclose(atoms.positions, theirs.structure.cart_coords)
    assert np.array_equal(~fixed, theirs.selective_dynamics)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("S\nDirect\n0 0 0 T T T\n.5 .5 .5 0 0 1\n", "three flags"),
        ("Direct\n0 0 0\n1/2 1/2 1/2\n", "three numbers"),
        ("Direct\n0 0 0\n.5 .5 .5\n.1 .1 .1\n.2 .2 .2\n.3 .3 .3\n", "more lines of positions"),
    ],
)
def test_what_cannot_be_meant_is_named(command, body, message):
    Path("POSCAR").write_text(SALT + body)
    assert message in command.fails("convert", "POSCAR", "a.mrec")


def test_step_1_of_an_xdatcar_is_at_time_0(command):
    frames = (f"Direct configuration= {step}\n0 0 0\n.5 .5 .5\n" for step in (1, 2, 3))
    Path("XDATCAR").write_text(SALT + "".join(frames))
    command("convert", "XDATCAR", "steps.mrec")
    for name in ("XDATCAR", "steps.mrec"):
        command("convert", name, "a.mrec", "--timestep", "2fs", "-n", "1:", "--force")
        assert mrec.open("a.mrec").trajectory.times == pytest.approx([0.002, 0.004])


def test_velocities_along_fixed_axes_stay_as_printed(tmp_path):
    cell = "Cu\n1\n3 0.4 0\n0 3 0\n0 0 3\nCu\n1\n"
    (tmp_path / "POSCAR").write_text(cell + "Selective\nDirect\n0 0 0 T F T\n\n0.01 0.02 0.03\n")
    mrec.convert(tmp_path / "POSCAR", tmp_path / "a.mrec")
    atoms = mrec.open(tmp_path / "a.mrec").frame["atoms"]
    assert [atoms[name][0] for name in ("vx", "vy", "vz")] == pytest.approx([10, 20, 30])
