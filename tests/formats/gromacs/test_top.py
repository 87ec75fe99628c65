"""GROMACS topologies, against OpenMM's reader of them and numbers worked out here."""

import MDAnalysis
import numpy as np
import pytest
from MDAnalysisTests import datafiles
from openmm import app
from potentials import energy, ethanol, ethanol_record, positions_in, record_energy

import molrec_bridge as mrec
from molrec_bridge.mdanalysis import universe

GRID = " ".join(f"{np.sin(n * n):.3f}" for n in range(64))
VARIANTS = {
    "plain": (),
    "geometric": ("1 2 yes", "1 3 yes"),
    "nbfix": ("[ bondtypes ]", "[ nonbond_params ]\nOH OW 1 0.28 1.5\n[ bondtypes ]"),
    "pairtypes": ("[ bondtypes ]", "[ pairtypes ]\nHC OH 1 0.25 0.3\n[ bondtypes ]"),
    "urey-bradley": ("1 5 8 1", "1 5 8 5 109 440 0.25 9000"),
    "polynomial": ("2 1 5 8 9", "2 1 5 8 3 1 2 3 4 5 6"),
    "impropers": ("7 5 8 9 9", "7 5 8 9 9\n5 1 6 8 2 0 30\n1 6 5 8 4 180 4 2"),
    "cmap": (
        *("[ moleculetype ]", f"[ cmaptypes ]\nHC CT CT OH HO 1 8 8\\\n{GRID}\n[ moleculetype ]"),
        *("#ifdef POSRES", "[ cmap ]\n2 1 5 8 9 1\n#ifdef POSRES"),
    ),
}


def by_openmm(top, positions):
    return energy(app.GromacsTopFile(str(top)).createSystem(), positions)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(changes, id=name, marks=[pytest.mark.slow] * (name != "cmap"))
        for name, changes in VARIANTS.items()
    ],
)
def test_in_and_out_with_the_energy_that_openmm_finds(tmp_path, changes):
    path = ethanol_record(tmp_path, *changes)
    positions = positions_in(path)
    expected = by_openmm(tmp_path / "ethanol.top", positions)
    assert record_energy(path) == pytest.approx(expected, abs=1e-6)
    mrec.convert(path, tmp_path / "out.top")
    mrec.convert(tmp_path / "out.top", tmp_path / "again.mrec")
    assert record_energy(tmp_path / "again.mrec", positions) == pytest.approx(expected, abs=1e-5)
    assert by_openmm(tmp_path / "out.top", positions) == pytest.approx(expected, abs=1e-5)
    assert (tmp_path / "out.top").read_text().count("[ settles ]") == 1
    with pytest.warns(mrec.AssumptionWarning, match="ntc=2"):
        mrec.convert(path, tmp_path / "out.prmtop")
    amber = app.AmberPrmtopFile(str(tmp_path / "out.prmtop")).createSystem()
    # OpenMM reads chamber's charges with Amber's constant.
    assert energy(amber, positions) == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_a_pair_that_is_not_listed_does_not_count(tmp_path):
    path = ethanol_record(tmp_path)
    whole, positions = record_energy(path), positions_in(path)
    pair = 0.8 * 1389.35457644 * -0.18 * 0.42 / np.linalg.norm(positions[0] - positions[8])
    assert record_energy(ethanol_record(tmp_path, "1 9 1\n", "")) == pytest.approx(whole - pair)


@pytest.mark.slow
def test_the_entry_with_fewest_wildcards_wins_wherever_it_is(tmp_path):
    expected = record_energy(ethanol_record(tmp_path))
    wild = "X  CT OH X  9 0 0.70 3\n"
    moved = ethanol_record(tmp_path, wild, "", "[ moleculetype ]", f"{wild}[ moleculetype ]")
    assert record_energy(moved) == expected


@pytest.mark.slow
def test_defines_letter_case_and_line_ends(tmp_path):
    expected = mrec.open(ethanol_record(tmp_path)).forcefield
    gro, top = ethanol(
        tmp_path,
        *("[ defaults ]", "#define CC 0.153 250000\n#define OLD\n#undef OLD\n[DEFAULTS] ; upper"),
        *("CT CT 1 0.153 250000", "#ifndef OLD\nCT CT 1 \\\n CC\n#else\nCT CT 1 9 9\n#endif"),
    )
    top.write_bytes(top.read_bytes().replace(b"\n", b"\r\n"))
    mrec.convert(gro, tmp_path / "b.mrec", topology=top)
    assert mrec.open(tmp_path / "b.mrec").forcefield == expected


def test_includes_are_looked_for_in_gmxlib(tmp_path, monkeypatch):
    gro, top = ethanol(tmp_path, '"water.itp"', '"mine.ff/water.itp"')
    (tmp_path / "library/mine.ff").mkdir(parents=True)
    (tmp_path / "water.itp").rename(tmp_path / "library/mine.ff/water.itp")
    with pytest.raises(mrec.InputError, match=r"mine\.ff/water\.itp.*GMXLIB"):
        mrec.convert(gro, tmp_path / "a.mrec", topology=top)
    monkeypatch.setenv("GMXLIB", str(tmp_path / "library"))
    mrec.convert(gro, tmp_path / "a.mrec", topology=top)
    assert mrec.open(tmp_path / "a.mrec").forcefield.name == "mine"


@pytest.mark.parametrize(
    ("old", "new", "term"),
    [
        ("#ifdef POSRES", "#ifndef POSRES", r"\[ position_restraints \] in ethanol"),
        pytest.param(
            "1 2 yes", "1 1 yes", "combination rule for C6 and C12", marks=pytest.mark.slow
        ),
        pytest.param(
            "8 9 1\n", "8 9 2 0.1 1e7\n", r"\[ bonds \] of function 2", marks=pytest.mark.slow
        ),
        ("8 9 1\n", "8 9 1 0.1 1e5 0.2 1e5\n", "B state"),
        pytest.param("HO 1  0.42", "HO 1 0.42 1.008 HO 0 1.008", "B state", marks=pytest.mark.slow),
        pytest.param(
            "7 5 8 9 9",
            "5 1 6 8 2 35 30",
            "improper whose minimum is not at 0° or 180°",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "OH HO 1 0.096 460000", "", "OH-HO without parameters", marks=pytest.mark.slow
        ),
        ("[ defaults ]", '#include "gone.itp"\n[ defaults ]', r"gone\.itp"),
    ],
)
def test_a_term_that_does_not_fit_leaves_the_frames(tmp_path, old, new, term):
    with pytest.raises(mrec.InputError, match=term):
        ethanol_record(tmp_path, old, new, strict=True)
    with pytest.warns(mrec.LossWarning, match=term) as said:
        record = mrec.open(ethanol_record(tmp_path, old, new))
    assert (len(said), record.forcefield, record.frame["bonds"].count) == (1, None, 12)
    assert "type" not in record.frame["bonds"]


def test_a_file_that_includes_itself(tmp_path):
    with pytest.raises(mrec.InputError, match="without end"):
        ethanol_record(tmp_path, "water.itp", "ethanol.top")


def test_too_many_molecules_are_refused_before_any_is_made(tmp_path):
    with pytest.raises(mrec.LimitError):
        ethanol_record(tmp_path, "SOL 2", "SOL 99999999999")


@pytest.mark.slow
def test_an_itp_file_has_the_atoms_that_mdanalysis_finds(tmp_path):
    mrec.convert(datafiles.ITP, tmp_path / "a.mrec")
    ours, theirs = universe(tmp_path / "a.mrec"), MDAnalysis.Universe(datafiles.ITP, to_guess=())
    for name in ("names", "types", "resnames", "resids", "moltypes", "segids", "chargegroups"):
        assert getattr(ours.atoms, name).tolist() == getattr(theirs.atoms, name).tolist(), name
    assert np.allclose(ours.atoms.charges, theirs.atoms.charges)
    for name in ("bonds", "angles", "dihedrals", "impropers"):
        assert np.array_equal(getattr(ours, name).indices, getattr(theirs, name).indices), name
