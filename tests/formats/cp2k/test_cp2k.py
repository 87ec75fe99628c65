"""CP2K's output, and the files of a run."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.units import Hartree
from calculations import CALCULATIONS, frames_of, method_of

import molrec_bridge as mrec


@pytest.fixture
def run(here):
    shutil.copytree(CALCULATIONS / "cp2k-md", "run")
    return sorted(Path("run").iterdir())


def keep_steps(path, steps):
    lines = Path(path).read_text().splitlines(keepends=True)
    Path(path).write_text("".join(line for step in steps for line in lines[5 * step :][:5]))


def test_an_output_has_the_labels_of_the_run_files(run):
    """Both begin with the same geometry, so the stress agrees once the motion is taken out."""
    [static], moving = frames_of(CALCULATIONS / "cp2k-force.out"), frames_of(*run)[0]
    assert static == moving
    for name in ("energy", "forces", "stress"):
        np.testing.assert_allclose(moving.calc.results[name], static.calc.results[name], atol=1e-6)


def test_the_files_of_a_run_are_joined_by_step(run):
    keep_steps("run/w-frc-1.xyz", [0, 4])
    frames = frames_of(*run, verify=True)
    assert ["forces" in atoms.calc.results for atoms in frames] == [True, False, False, False, True]
    assert frames[4].get_forces()[0, 0] == pytest.approx(-11.69271459)
    for atoms in frames:
        assert atoms.get_kinetic_energy() == pytest.approx(atoms.info["ke"], rel=1e-4)
        assert atoms.info["converged"] is True


def test_a_restart_may_repeat_steps(run):
    keep_steps("run/w-pos-1.xyz", [0, 1, 2, 3, 2, 3, 4])
    keep_steps("run/w-frc-1.xyz", [0, 1, 2, 2, 3, 4])
    frames = frames_of("run/w-pos-1.xyz", "run/w-frc-1.xyz")
    assert [n for n, atoms in enumerate(frames) if "forces" not in atoms.calc.results] == [3]


def test_without_velocities_the_pressure_is_no_label(run):
    with pytest.warns(mrec.AssumptionWarning, match="atoms' motion"):
        atoms = frames_of("run/w-pos-1.xyz", "run/w-1.stress")[0]
    assert "stress" not in atoms.calc.results
    assert atoms.info["pressure_tensor"][0, 0] == pytest.approx(21268.473 / 1.602176634e6)


def test_files_of_other_runs_and_parts_without_atoms_are_refused(command, run):
    forces = Path("run/w-frc-1.xyz")
    forces.write_text(forces.read_text().replace("-17.05138", "-17.15138"))
    assert "different energies for step 1" in command.fails("convert", *run, "a.mrec")
    for name in ("w-1.ener", "cp2k.out"):
        assert "w-pos-1.xyz" in command.fails("convert", f"run/{name}", "a.mrec")


def test_collect_finds_the_files_of_a_run_together(run):
    shutil.copy(CALCULATIONS / "cp2k-force.out", "run")
    done = mrec.collect("run", "set.mrec", require="energy,forces,stress")
    assert (done.frames, done.skipped) == (6, [])
    assert ase.io.read("set.mrec").info["source"] == "w-pos-1.xyz"


def test_conjugate_gradients_get_the_energy_of_their_own_geometry(run):
    """CELL_OPT with a 2PNT line search writes step 1 with the energy of the start."""
    keep_steps("run/w-pos-1.xyz", [1])
    top = Path("run/cp2k.out").read_text().partition(" ENERGY|")[0]
    energy = " ENERGY| Total FORCE_EVAL ( QS ) energy [a.u.]: {}\n".format
    search = " OPTIMIZATION STEP: 1\n" + energy(-17.25) + energy(-17.5)
    start = " *** CONJUGATE GRADIENTS ***\n" + energy(-17.051386488027649)
    Path("run/cp2k.out").write_text(top + start + search)
    [atoms] = frames_of("run/w-pos-1.xyz", "run/cp2k.out")
    assert atoms.get_potential_energy() == -17.25 * Hartree


def test_variants_of_pbe_damping_and_hubbard_u_are_named(here):
    functional = (
        " FUNCTIONAL| PBE:\n FUNCTIONAL| revPBE, Zhang and Yang\n"
        " vdW POTENTIAL|  DFT-D3 (Version 3.1)\n vdW POTENTIAL|  BJ Damping: Grimme"
    )
    text = (CALCULATIONS / "cp2k-force.out").read_text().replace(" FUNCTIONAL| PADE:", functional)
    hubbard = "SZV-GTH\n   U(eff) = (U - J) value in [eV]:   2.000"
    Path("cp2k.out").write_text(text.replace("SZV-GTH", hubbard, 1))
    frames_of("cp2k.out")
    expected = {"functional": "REVPBE", "dispersion": "DFT-D3BJ", "hubbard_u": {"O": 2.0}}
    assert expected.items() <= method_of()["settings"].items()
