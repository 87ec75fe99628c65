"""Quantum ESPRESSO, CASTEP and ABINIT, and what holds for every program's output."""

import contextlib
import re
import warnings
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import Bohr, Hartree, Rydberg
from calculations import CALCULATIONS, frames_of, method_of

import molrec_bridge as mrec
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import WHOLE, Job
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.table import open_source
from molrec_bridge.options import Options

pytestmark = pytest.mark.usefixtures("here")
ASE_TESTS = Path(ase.__file__).parent / "test"
CASTEP = ASE_TESTS / "testdata/castep/md.castep"


def test_smearing_tells_the_energy_from_the_free_energy():
    first = frames_of(CALCULATIONS / "qe-total-moment.out")[0]
    free, internal = -104.17893844 * Rydberg, -104.13724566 * Rydberg
    assert first.get_potential_energy(force_consistent=True) == pytest.approx(free, rel=1e-6)
    assert first.get_potential_energy() == pytest.approx((free + internal) / 2, rel=1e-6)
    assert method_of()["settings"] == {
        "functional": "LDA",
        "cutoff": 408.171,
        "kpoints": "2 points",
        "smearing": "gaussian",
        "smearing_width": 0.680285,
        "pseudopotentials": {"Fe": "Fe.pz-n-nc.UPF"},
    }
    assert method_of()["engine"] == {"name": "espresso", "version": "7.5"}


@pytest.mark.parametrize(("name", "labelled"), [("", [False]), ("-goes-on", [True] * 3)])
def test_unconverged_steps_are_kept_marked_and_announced(command, name, labelled):
    said = command("convert", CALCULATIONS / f"qe-unconverged{name}.out", "a.mrec")
    assert "frame 0 did not converge" in said
    frames = ase.io.read("a.mrec", ":")
    assert [atoms.info["converged"] for atoms in frames] == [False] * len(labelled)
    assert [atoms.calc is not None for atoms in frames] == labelled


def test_settings_that_change_within_a_file_go_with_the_frames():
    texts = [(CALCULATIONS / f"qe-{name}.out").read_text() for name in ("total-moment", "hybrid")]
    Path("pw.out").write_text("".join(texts))
    first, _, last = frames_of("pw.out")
    assert "functional" not in first.info and method_of()["settings"]["functional"] == "LDA"
    assert (last.info["functional"], last.info["smearing_width"]) == ("PBE0", 0)


def labels(path, row):
    source = open_source(str(path), "x", row, Job(Options(), Notices(silent=True)))
    found = []
    with contextlib.suppress(mrec.InputError):
        for parts in source.read(WHOLE):
            stress = np.asarray(parts.state.meta.get("stress", ())).tolist()
            found.append(
                (parts.state.meta.get("pe"), np.asarray(parts.column("fz")).tolist(), stress)
            )
    return found


@pytest.mark.parametrize(
    "name", ["qe-md.out", "qe-hybrid.out", "nwchem.out", "cp2k-force.out", "abinit-relax.abo"]
)
def test_wherever_an_output_is_cut_its_frames_are_whole(name):
    path = CALCULATIONS / name
    row, text = input_format(str(path), None, None), path.read_text()
    whole, counts = labels(path, row), set()
    for end in range(0, len(text), 173):
        Path("cut").write_text(text[:end])
        found = labels("cut", row)
        assert found == whole[: len(found)], end
        counts.add(len(found))
    assert counts >= set(range(len(whole) - 1))


def test_a_killed_run_gives_its_whole_steps_and_says_so(command):
    text = (CALCULATIONS / "qe-md.out").read_text()
    Path("pw.out").write_text(text[: [m.start() for m in re.finditer("atom    2 type", text)][2]])
    with pytest.warns(mrec.LossWarning, match="cut short"):
        assert len(frames_of("pw.out")) == 2
    Path("pw.out").write_text(text[: text.index("atom    2 type")])
    assert "cut short in its first frame" in command.fails("convert", "pw.out", "a.mrec")


def test_forces_for_too_few_atoms_pass_neither_a_reader_nor_validate(command):
    atoms = Atoms("H2", [[0, 0, 0], [0, 0, 1]])
    atoms.calc = SinglePointCalculator(atoms, energy=1.0, forces=np.ones((1, 3)))
    ase.io.write("short.traj", atoms)
    assert "forces for 1 of its 2 atoms" in command.fails("convert", "short.traj", "a.mrec")
    ase.io.write("short.mrec", [atoms, atoms])
    assert "forces for 1 of its 2 atoms" in mrec.validate("short.mrec").errors[0]


def test_castep_agrees_with_ase_and_has_the_times_of_its_dynamics():
    with warnings.catch_warnings(action="ignore"):
        expected = ase.io.read(CASTEP, ":")
    frames = frames_of(CASTEP)
    for ours, theirs in zip(frames, expected, strict=True):
        np.testing.assert_allclose(ours.positions, theirs.positions, atol=1e-12)
        for name in theirs.calc.results.keys() & {"energy", "forces", "stress", "charges"}:
            np.testing.assert_allclose(ours.calc.results[name], theirs.calc.results[name])
    assert [atoms.info["time"] for atoms in frames] == [0, 0.001, 0.002]


def test_castep_energies_have_their_dispersion_correction():
    corrected = """NB est. 0K energy (E-0.5TS)      =  -1351.294716003     eV

Dispersion corrected final energy*, Ecor          =  -1351.794716003     eV
Dispersion corrected final free energy* (Ecor-TS) =  -1351.794716003     eV
"""
    text = CASTEP.read_text().replace(corrected.partition("\n")[0], corrected)
    Path("a.castep").write_text(text)
    results = frames_of("a.castep")[-1].calc.results
    assert [results["energy"], results["free_energy"]] == pytest.approx([-1351.794716003] * 2)


def castep_frame(time):
    rows = {
        "": [f"{time}"],
        "E": ["-7.5 -7.4 0.000511964"],
        "T": ["1.0E-003"],
        "h": ["10 0 0", "0 10 0", "0 0 10"],
        "S": ["-1.0E-5 0 0", "0 0 0", "0 0 0"],
        "R": ["Si 1 0 0 0", "Si 2 2 2 2"],
        "V": ["Si 1 1.0E-004 0 0", "Si 2 -1.0E-004 0 0"],
        "F": ["Si 1 0.01 0 0", "Si 2 -0.01 0 0"],
    }
    return "".join(f" {row}{tag and '  <-- '}{tag}\n" for tag in rows for row in rows[tag]) + "\n"


def test_a_castep_md_file_has_times_and_energies(command):
    text = " BEGIN header\n\n END header\n\n" + castep_frame(0) + castep_frame(41.341374575751)
    Path("si.md").write_text(text)
    last = frames_of("si.md")[1]
    assert last.info["time"] == pytest.approx(0.001)
    assert last.get_potential_energy() == -7.5 * Hartree
    assert last.get_kinetic_energy() == pytest.approx(last.info["ke"], rel=1e-4)
    np.testing.assert_allclose(last.get_stress(), ase.io.read("si.md").get_stress(), rtol=1e-5)
    Path("si.md").write_text(text[:-12])
    assert "-n :1" in command.fails("convert", "si.md", "a.mrec")


def test_abinit_scales_its_cell_by_acell():
    first, second, _ = frames_of(CALCULATIONS / "abinit-relax.abo")
    expected = np.array([[0, 5.1, 5.1], [5.2, 0, 5.2], [5.15, 5.15, 0]]) * Bohr
    np.testing.assert_allclose(first.cell, expected, atol=1e-9)
    assert second.cell[0, 1] == pytest.approx(5.36030041393221 * Bohr)
    assert second.get_potential_energy() == pytest.approx(-7.54388972826128 * Hartree)
    assert second.get_stress()[3] == pytest.approx(-2.11749545e-4 * Hartree / Bohr**3)
    # A single point of ABINIT 8, with no lattice vectors but those of the input.
    sample = re.search(
        r'(?s)outfile = """\\(.*?)"""', (ASE_TESTS / "fio/test_abinit.py").read_text()
    )
    Path("a.out").write_text(sample[1].replace("   natom", "   acell  2 3 4 Bohr\n   natom"))
    [atoms] = frames_of("a.out")
    np.testing.assert_allclose(atoms.cell / Bohr, [[10, 0, 0.2], [0, 18, 0], [0, 0, 28]])
    assert atoms.get_potential_energy() == -42.5 * Hartree


def pw_md(before_first_step=""):
    text = (CALCULATIONS / "qe-md.out").read_text()
    start = "     Self-consistent Calculation"
    Path("pw.out").write_text(text.replace(start, f"{before_first_step}\n{start}", 1))
    return frames_of("pw.out")


@pytest.mark.parametrize(
    "sign", ["Atomic positions from file used, from input discarded", "New effective cutoffs"]
)
def test_a_pw_restart_does_not_label_the_geometry_of_its_input(sign):
    whole = pw_md()
    with pytest.warns(mrec.LossWarning, match="geometry that it does not print"):
        assert pw_md(sign) == whole[1:]


def test_pw_dynamics_have_the_kinetic_energy_of_their_own_step():
    frames = pw_md()
    assert frames[1].info["ke"] == pytest.approx(0.00031673 * Rydberg, rel=1e-6)
    for atoms in frames:
        total = atoms.get_potential_energy() + atoms.info["ke"]
        assert total == pytest.approx(atoms.info["etotal"], abs=1e-6)


@pytest.mark.parametrize(
    ("line", "setting", "value"),
    [
        ("Parameters for Dispersion (Grimme-D2) Correction:", "dispersion", "Grimme-D2"),
        ("DFT-D3 Dispersion Correction (3-body terms):", "dispersion", "DFT-D3"),
        ("TS-vdW initialization", "dispersion", "TS-vdW"),
        ("EXX fraction changed:   0.40", "functional", "PZ FRACTION 0.4"),
        ("EXX Screening parameter changed:    0.2000000", "functional", "PZ SCREENING 0.2"),
    ],
)
def test_pw_settings_that_change_the_energy_are_named(line, setting, value):
    pw_md(line)
    assert method_of()["settings"][setting] == value


def test_a_run_that_ended_before_any_result_says_so(command):
    top = (CALCULATIONS / "qe-md.out").read_text().partition("Self-consistent")[0]
    Path("pw.out").write_text(top + "Maximum CPU time exceeded\nJOB DONE.\n")
    assert "no step with both" in command.fails("convert", "pw.out", "a.mrec")
