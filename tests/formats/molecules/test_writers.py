"""What is written for structures, judged by its text or by another program's reader."""

from pathlib import Path

import numpy as np
import pytest
from MDAnalysisTests import datafiles as md
from places import INPUTS, PROJECT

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


def test_a_pqr_keeps_its_values_and_makes_up_none(command):
    assert "warning" not in command("convert", INPUTS / "touching-columns/far.pqr", "a.pqr")
    expected = "ATOM 2 CA GLY A 1000 -98.000 -100.500 -102.000 -0.025200 1.9080"
    assert " ".join(atom_lines("a.pqr")[1].split()) == expected
    Path("a.xyz").write_text("2\n\nO 0 0 0\nH 0.96 0 0\n")
    assert "lacks partial charges and radii," in command.fails("convert", "a.xyz", "b.pqr")
    gro, top = (PROJECT / f"fixtures/forcefield/ethanol.{suffix}" for suffix in ("gro", "top"))
    assert "lacks radii," in command.fails("convert", gro, "b.pqr", "-t", top)
    assert not Path("b.pqr").exists()


def test_a_prmtop_gives_its_charges_and_radii_to_a_pqr_and_to_a_prmtop(command):
    def sections(path):
        text = Path(path).read_text()
        parts = {name: text.split(f"%FLAG {name}")[1] for name in ("CHARGE", "RADII", "SCREEN")}
        rows = {name: part.split(")")[1].split("%")[0].split() for name, part in parts.items()}
        return {name: list(map(float, words)) for name, words in rows.items()}

    run, prmtop = PROJECT / "fixtures/amber/md1.nc", PROJECT / "fixtures/amber/peptide.prmtop"
    command("convert", run, "a.mrec", "-t", prmtop, "-n", "0", "--units", "length=nm")
    command("convert", "a.mrec", "a.pqr")
    command("convert", "a.mrec", "a.prmtop")
    given, written = sections(prmtop), sections("a.prmtop")
    charges, radii = np.array([line.split()[-2:] for line in atom_lines("a.pqr")], float).T
    assert charges * 18.2223 == pytest.approx(given["CHARGE"], abs=2e-5)
    assert radii.tolist() == given["RADII"] == written["RADII"]
    assert given["SCREEN"] == written["SCREEN"]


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


ENTRY = """\
CRYST1   10.000   11.000   12.000  90.00 100.00  90.00 P 1 21 1      1
ATOM     17  CA AGLY    -3A      1.000   2.000   3.000  0.50 12.25           C
ANISOU   17  CA AGLY    -3A    2406   1892   1614    198    519   -328       C
TER
HETATM   40 CA    CA B 101       4.000   5.000   6.000  1.001234.5          CA2+
HETATM   31  OH2 TIP3B 102       7.000   5.000   6.000  1.00  0.00           O
CONECT   31   40
CONECT   40   31
END
"""


def test_a_pdb_comes_back_with_its_own_serials_chains_and_symmetry(command):
    Path("a.pdb").write_text(ENTRY)
    assert "warning" not in command("convert", "a.pdb", "a.mrec")
    assert mrec.open("a.mrec").frame["atoms"]["anisou"][0, 2].tolist() == [0.0519, -0.0328, 0.1614]
    assert "warning" not in command("convert", "a.mrec", "b.pdb", "--verify")
    assert list(map(str.rstrip, Path("b.pdb").read_text().splitlines())) == ENTRY.splitlines()


def test_pdb_models_have_their_own_atoms_bonds_and_clock(command):
    with mrec.open("a.mrec", "w", units={"length": "angstrom", "time": "ps"}) as record:
        for step, elements in ((10, ["C", "O"]), (30, ["Cl", "H", "H"])):
            count = len(elements)
            atoms = {"element": elements} | {axis: np.arange(1.0 * count) for axis in "xyz"}
            blocks = {"atoms": atoms, "bonds": {"atomi": [0], "atomj": [count - 1]}}
            record.trajectory.append(mrec.Frame(blocks, step=step, time=step / 4))
    assert "warning" not in command("convert", "a.mrec", "a.pdb", "--verify")
    first, second, _ = Path("a.pdb").read_text().split("ENDMDL")
    assert "t= 2.500000 step= 10" in first and "CONECT    1    2" in first
    assert "t= 7.500000 step= 30" in second and "CONECT    1    3" in second
    assert [line[12:16] for line in atom_lines("a.pdb")] == [" C  ", " O  ", "Cl  ", " H  ", " H  "]


def test_a_psf_keeps_its_donors_acceptors_and_groups(command):
    def section(path, name):
        text = Path(path).read_text().partition(f"!{name}")[2].partition("\n")[2]
        return [int(word) for word in text.partition("\n\n")[0].split()]

    command("convert", md.PSF, "a.psf")
    for name in ("NDON", "NACC", "NGRP"):
        assert section("a.psf", name) == section(md.PSF, name) != []
