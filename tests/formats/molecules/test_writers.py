"""What is written for structures, judged by its text or by another program's reader."""

from pathlib import Path

import numpy as np
import pytest
from MDAnalysisTests import datafiles as md
from places import INPUTS

import molrec_bridge as mrec


def atom_lines(name):
    return [line for line in Path(name).read_text().splitlines() if line.startswith("ATOM")]


def test_openmm_finds_in_a_written_psf_what_it_finds_in_the_original(command):
    from openmm.app import CharmmPsfFile

    def contents(path):
        psf = CharmmPsfFile(path)
        atoms = [
            (a.system, a.residue.idx, a.residue.resname, a.name, a.attype, a.charge, a.mass)
            for a in psf.atom_list
        ]

        def rows(name):
            found = []
            for term in getattr(psf, f"{name}_list"):
                ends = [
                    getattr(term, f"atom{n}").idx for n in range(1, 6) if hasattr(term, f"atom{n}")
                ]
                found.append(ends if name == "cmap" else min(ends, ends[::-1]))
            return sorted(found)

        return atoms, *map(rows, ("bond", "angle", "dihedral", "improper", "cmap"))

    original = contents(md.PSF_cmap)
    Path("a.xyz").write_text(f"{len(original[0])}\n\n" + "X 1 2 3\n" * len(original[0]))
    command("convert", "a.xyz", "a.mrec", "-t", md.PSF_cmap)
    assert "warning" not in command("convert", "a.mrec", "a.psf")
    assert contents("a.psf") == original and all(original)


def test_a_psf_keeps_insertion_codes(command):
    folder = INPUTS / "charmm-insertion-codes"
    command("convert", folder / "loop.xyz", "a.psf", "-t", folder / "loop.psf")
    rows = [line.split() for line in Path("a.psf").read_text().splitlines() if "GLY" in line]
    assert [row[2] for row in rows] == ["52", "52A", "52B", "53"]
    command("convert", folder / "loop.psf", "b.psf")
    assert " 52A " in Path("b.psf").read_text()


def test_a_title_does_not_tell_where_the_input_was(command):
    command("convert", INPUTS / "psf-serials/water.crd", "a.crd")
    assert str(INPUTS) not in Path("a.crd").read_text()


def test_a_pdb_without_occupancies_gives_whole_atoms(command):
    Path("a.pdb").write_text("ATOM      1  CA  GLY A   1       1.000   2.000   3.000\nEND\n")
    command("convert", "a.pdb", "a.mrec")
    assert not {"occupancy", "b_factor"} & mrec.open("a.mrec").frame["atoms"].keys()
    command("convert", "a.mrec", "b.pdb")
    assert atom_lines("b.pdb")[0][54:66] == "  1.00  0.00"


def test_a_pqr_keeps_its_values_and_names_what_stands_in(command):
    assert "warning" not in command("convert", INPUTS / "touching-columns/far.pqr", "a.pqr")
    expected = "ATOM 2 CA GLY A 1000 -98.000 -100.500 -102.000 -0.025200 1.9080"
    assert " ".join(atom_lines("a.pqr")[1].split()) == expected
    Path("a.xyz").write_text("2\n\nO 0 0 0\nH 0.96 0 0\n")
    printed = command("convert", "a.xyz", "b.pqr")
    assert "partial charges" in printed and "radii" in printed
    assert [line.split()[-1] for line in atom_lines("b.pqr")] == ["1.5200", "1.2000"]
    command.fails("convert", "a.xyz", "c.pqr", "--strict")


def test_g96_has_every_frame_and_the_velocities_of_massless_sites(command):
    atoms = {"name": ["OW", "MW"], "mass": [16.0, 0.0], "x": [5.0, 6.0], "vx": [1.0, 2.0]}
    atoms |= {name: [0.0, 0.0] for name in ("y", "z", "vy", "vz")}
    with mrec.open("a.mrec", "w", units={"length": "angstrom", "time": "ps"}) as record:
        for step in (0, 500):
            box = mrec.Box(20 * np.eye(3))
            record.trajectory.append(
                mrec.Frame({"atoms": atoms}, box=box, step=step, time=step / 500)
            )
    command("convert", "a.mrec", "a.g96", "--verify")
    last = Path("a.g96").read_text().split("TITLE")[2]
    assert last.partition("TIMESTEP")[2].split()[:2] == ["500", "1.000000"]
    rows = last.partition("VELOCITYRED\n")[2].splitlines()[:2]
    assert [float(row[:15]) for row in rows] == pytest.approx([0.1, 0.2])
    command("convert", "a.mrec", "one.g96", "-n", "-1")
    assert "VELOCITY\n    1 UNK   OW         1    0.100000000" in Path("one.g96").read_text()
