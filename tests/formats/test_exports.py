"""What exports keep, and what they say of the rest."""

from pathlib import Path

import ase.db
import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from comparing import assert_identical, assert_same_atoms
from MDAnalysis.lib.formats.libmdaxdr import TRRFile

import molrec_bridge as mrec
from molrec_bridge.ase import to_frame


@pytest.mark.parametrize("suffix", ["db", "json", "aselmdb"])
def test_a_database_comes_back_whole(command, suffix):
    if suffix == "aselmdb":
        pytest.importorskip("ase_db_backends")
    atoms = bulk("Cu", cubic=True)
    atoms.constraints = FixAtoms([1])
    atoms.set_tags([1, 2, 3, 4])
    atoms.calc = SinglePointCalculator(atoms, energy=-1.5, forces=np.ones((4, 3)))
    row = ase.db.row.AtomsRow(atoms)
    row.ctime, row.user, row.calculator, row.calculator_parameters = (
        20.5,
        "ada",
        "vasp",
        {"xc": "PBE"},
    )
    data = {"dos": np.arange(6.0).reshape(2, 3), "notes": {"a": ["x", None]}, "count": 3}
    with ase.db.connect(f"a.{suffix}") as database:
        database.write(row, {"gap": 0.5, "label": "two\nlines", "relaxed": True, "step": 7}, data)
        database.write(molecule("H2O"), split="test")
    with ase.db.connect(f"a.{suffix}") as database:
        database.metadata = {"title": "a set"}
    command("convert", f"a.{suffix}", "a.mrec", "--strict")
    assert '"ada"' not in repr(mrec.open("a.mrec").trajectory[0].meta)
    command("convert", "a.mrec", f"b.{suffix}", "--strict", "--verify")
    with ase.db.connect(f"a.{suffix}") as given, ase.db.connect(f"b.{suffix}") as got:
        assert got.metadata == {"title": "a set"}
        for ours, theirs in zip(got.select(), given.select(), strict=True):
            assert_same_atoms(ours.toatoms(), theirs.toatoms())
            assert_identical(dict(ours.data), dict(theirs.data))
            assert_identical(ours.key_value_pairs, theirs.key_value_pairs)
            for fact in ("id", "unique_id", "ctime", "calculator", "calculator_parameters"):
                assert ours.get(fact) == theirs.get(fact), fact
    command("convert", "a.mrec", "a.mrec", f"twice.{suffix}")


def test_what_cannot_be_a_pair_goes_in_data(command):
    atoms = molecule("H2")
    atoms.info = {"gap": np.float64(1), "formula": "x", "code": "007", "two words": 2, "k": [1, 2]}
    atoms.arrays |= {"REF_forces": np.ones((2, 3)), "atomtypes": np.array(["a", "b"])}
    atoms.calc = SinglePointCalculator(atoms, energies=[1, 2])
    ase.io.write("a.mrec", atoms)
    command("convert", "a.mrec", "a.db", "--strict")
    row = ase.db.connect("a.db").get(gap=1)
    assert {key: np.array(value).tolist() for key, value in row.data.items()} == {
        "formula": "x",
        "code": "007",
        "two words": 2,
        "k": [1, 2],
        "REF_forces": [[1] * 3] * 2,
        "atomtypes": ["a", "b"],
        "energies": [1, 2],
    }


def test_selecting_warns_of_totals_and_empty_frames(command):
    Path("a.xyz").write_text("2\nenergy=1 REF_stress=2\nH 0 0 1\nO 0 0 2\n1\n\nO 0 0 1\n")
    printed = command("convert", "a.xyz", "a.mrec", "--select", "element H")
    assert "energy, REF_stress are those of the whole system" in printed
    assert "no atoms in 1 of the 2 frames" in printed and "the first is frame 1" in printed
    assert "whole system" not in command("convert", "a.xyz", "b.mrec", "--select", "all")


@pytest.mark.parametrize(
    ("chains", "segments", "lost"),
    [
        (["A", "B"], ["PROA", "PROB"], []),
        (["AA", "AB"], ["PROA", "PROB"], ["chain identifiers"]),
        (["A", "B"], ["seg_0_A", "seg_1_B"], ["segment names"]),
    ],
)
def test_pdb_keeps_chains_and_segments_or_says_so(command, chains, segments, lost):
    atoms = molecule("H2")
    atoms.arrays |= {"chain": np.array(chains), "segid": np.array(segments)}
    ase.io.write("a.mrec", atoms)
    printed = command("convert", "a.mrec", "a.pdb")
    assert [what for what in ("chain identifiers", "segment names") if what in printed] == lost
    lines = [line for line in Path("a.pdb").read_text().splitlines() if line.startswith("ATOM")]
    kept = [line[21] for line in lines] == chains, [line[72:76] for line in lines] == segments
    assert all(kept) == (not lost)


@pytest.mark.parametrize("name", ["a.xtc", "a.trr", "a.dcd"])
def test_made_up_times_are_announced(command, name):
    Path("a.xyz").write_text("1\n\nH 0 0 1\n" * 3)
    assert "made up" in command("convert", "a.xyz", name)
    assert "made up" not in command("convert", "solvated.xtc", name, "--force")
    assert "made up" not in command("convert", "a.xyz", "a.pdb")


def test_a_dcd_file_gets_the_steps(command):
    frames = (f"1\nstep={step} time={step / 500} time_unit=ps\nH 0 0 1\n" for step in (100, 150))
    Path("a.xyz").write_text("".join(frames))
    command("convert", "a.xyz", "a.dcd")
    assert np.frombuffer(Path("a.dcd").read_bytes()[8:20], "i4").tolist() == [2, 100, 50]


def test_trr_keeps_the_velocities_of_a_frame_without_positions(command):
    cell = "# CELL(abcABC): 10 20 30 90 90 90 cell{angstrom}"
    units = "positions{angstrom}", "velocities{m/s}", "forces{ev/ang}"
    Path("a.xyz").write_text(
        "".join(f"1\n{cell} Step: {n}0 {u}\nH 1 2 3\n" for n, u in enumerate(units))
    )
    command("convert", "a.xyz", "a.trr")
    with TRRFile("a.trr") as file:
        first, second, third = list(file)
    assert (first.hasv, second.hasx, second.hasf, third.step) == (False, False, False, 20)
    assert first.x[0] == pytest.approx([0.1, 0.2, 0.3]) and first.box == pytest.approx(
        np.diag([1, 2, 3])
    )
    assert second.v[0] == pytest.approx([0.001, 0.002, 0.003])
    assert third.f[0] == pytest.approx(np.array([1, 2, 3]) * 964.85333)


def test_any_text_comes_back_from_extended_xyz(command):
    texts = ["a\nb", "a\r\n", "", " ", "C:\\new", "007", "T", 'say "a\\"', "=", "\u2028", "_JSON 1"]
    atoms = molecule("H2")
    atoms.info = {f"k{n}": text for n, text in enumerate(texts)} | {"deep": {"a": texts}}
    expected = dict(atoms.info)
    atoms.info["a\nkey"] = 1
    ase.io.write("a.mrec", [atoms, atoms])
    assert "does not hold: a\\nkey" in command("convert", "a.mrec", "a.xyz", "--verify")
    command("convert", "a.xyz", "b.mrec")
    assert ase.io.read("a.xyz").info == ase.io.read("b.mrec").info == expected


@pytest.mark.parametrize("name", ["a.pdb", "a.gro"])
def test_line_breaks_in_names_become_blanks(command, name):
    atoms = molecule("H2", vacuum=3, pbc=True)
    atoms.arrays["atomtypes"] = np.array(["H\n1", "H2"])
    ase.io.write("a.mrec", atoms)
    assert "line breaks in name" in command("convert", "a.mrec", name, "--verify")
    assert mda.Universe(name, to_guess=()).atoms.names.tolist() == ["H 1", "H2"]


def test_an_origin_survives_extended_xyz(command):
    atoms = bulk("Cu")
    atoms.set_celldisp([[1.0], [2.0], [3.0]])
    ase.io.write("a.mrec", atoms)
    command("convert", "a.mrec", "a.xyz", "--strict")
    assert 'Origin="1.0 2.0 3.0"' in Path("a.xyz").read_text()


def test_a_cif_export_lists_its_losses(command):
    printed = command("convert", "copper.xyz", "a.cif", "-n", ":3", "--verify")
    assert "does not hold: " in printed and "forces" in printed


def test_the_numbers_of_picked_frames_are_not_listed_as_lost_steps(command):
    images = [Atoms("H", [(0, 0, n)], info={"n": n}) for n in range(6)]
    ase.io.write("set.mrec", images)
    assert "step" not in command("convert", "set.mrec", "a.xyz", "-n", "1::2")
    with mrec.open("run.mrec", "w") as record:
        for n, atoms in enumerate(images):
            frame = to_frame(atoms)
            frame.step = 10 * n
            record.trajectory.append(frame)
    assert "step" in command("convert", "run.mrec", "b.xyz", "-n", "1::2")


def test_external_tables_are_named_as_lost(command):
    with ase.db.connect("a.db") as database:
        database.write(bulk("Cu"), kind="bulk", external_tables={"features": {"a": 0.5}})
    printed = command("convert", "a.db", "a.mrec")
    assert "external table 'features'" in printed and printed.count("external table") == 1
