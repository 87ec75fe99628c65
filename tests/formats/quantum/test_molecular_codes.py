"""Gaussian, ORCA and DFTB+."""

from pathlib import Path

import numpy as np
import pytest
from ase.units import Bohr, Debye, Hartree
from calculations import CALCULATIONS, frames_of, method_of

import molrec_bridge as mrec

pytestmark = pytest.mark.usefixtures("here")

RULE = " " + "-" * 60 + "\n"
TOP = f""" Entering Gaussian System, Link 0=g16
 Gaussian 16:  ES64L-G16RevC.01  3-Jul-2019
{RULE} #p b3lyp/6-31g force EmpiricalDispersion=GD3BJ
{RULE} Charge =  1 Multiplicity = 2
"""
ECHO = " O     1.   2.   3.\n H     2.   2.   3.\n\n"
ARCHIVE = " 1\\1\\GINC-A\\Force\\\\1,2\\O,0,1.,2.,3.\\H,0,2.,\n 2.,3.\\\\Version=1\\\\@\n"
END = " Normal termination of Gaussian 16\n"


def orientation(name, first, second):
    heading = f"      {name} orientation:\n{RULE} Center Atomic\n Number Number\n{RULE}"
    return f"{heading}   1   8   0   {first}\n   2   1   0   {second}\n{RULE}"


INPUT = orientation("Input", "1.0 2.0 3.0", "2.0 2.0 3.0")
# The bond lies along x in the input, and along z here.
STANDARD = orientation("Standard", "0.0 0.0 0.0", "0.0 0.0 1.0")
ENERGY = " SCF Done:  E(UB3LYP) =  -75.25     A.U. after   9 cycles\n"
RESULTS = f"""{ENERGY} Mulliken charges and spin densities:
               1          2
     1  O    0.600000   1.100000
     2  H    0.400000  -0.100000
 Dipole moment (field-independent basis, Debye):
    X=   0.0000    Y=   0.0000    Z=   2.0000  Tot=   2.0000
 ***** Axes restored to original set *****
{RULE} Center     Atomic                   Forces (Hartrees/Bohr)
 Number     Number              X              Y              Z
{RULE}   1   8    0.020000000    0.000000000    0.000000000
   2   1   -0.020000000    0.000000000    0.000000000
{RULE}"""


def gaussian(*pieces):
    Path("job.log").write_text("".join([TOP, *pieces]))
    return frames_of("job.log")


@pytest.mark.parametrize(("before", "after"), [(INPUT, ""), (ECHO, ""), ("", ARCHIVE)])
def test_gaussian_forces_share_their_axes_with_the_positions(before, after):
    [atoms] = gaussian(before, STANDARD, RESULTS, after, END)
    assert atoms.positions.tolist() == [[1, 2, 3], [2, 2, 3]]
    assert atoms.get_forces()[0] == pytest.approx([0.02 * Hartree / Bohr, 0, 0])
    assert atoms.get_dipole_moment() == pytest.approx([1 + 2 * Debye, 2, 3])
    assert atoms.info == {"charge": 1, "multiplicity": 2, "converged": True}
    assert atoms.get_magnetic_moments().tolist() == [1.1, -0.1]
    assert method_of()["settings"] == {"functional": "B3LYP", "dispersion": "GD3BJ"}


def test_gaussian_forces_on_unknown_axes_are_left_out():
    with pytest.warns(mrec.LossWarning, match="NoSymm"):
        [atoms] = gaussian(STANDARD, RESULTS, END)
    assert "forces" not in atoms.calc.results


def test_gaussian_gives_its_last_energy_and_no_step_that_it_left_before_that():
    correlated = " E2 =    -0.25D+00 EUMP2 =    -0.755D+02\n"
    [atoms] = gaussian(INPUT, ENERGY, correlated, END)
    assert atoms.get_potential_energy() == -75.5 * Hartree
    assert method_of()["settings"]["functional"] == "MP2"
    with pytest.raises(mrec.InputError, match="cut short"):
        gaussian(INPUT, ENERGY)


def test_gaussian_failure_is_marked_unless_a_second_attempt_succeeds():
    failed = " >>>>>>>>>> Convergence criterion not met.\n" + ENERGY
    with pytest.warns(mrec.AssumptionWarning, match="did not converge"):
        [atoms] = gaussian(INPUT, failed, " Convergence failure -- run terminated.\n")
    assert atoms.info["converged"] is False
    assert gaussian(INPUT, failed, ENERGY, END)[0].info["converged"] is True


def orca_point(length, energy, remark=""):
    return f"""                TRAJECTORY STEP
CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
  H      0.000000    0.000000    0.000000
  F      {length:.6f}    0.000000    0.000000

 Total Charge           Charge          ....   -1
 Multiplicity           Mult            ....    2
               *           SCF CONVERGED AFTER  13 CYCLES          *
FINAL SINGLE POINT ENERGY      {energy:.9f} {remark}
CARTESIAN GRADIENT
------------------

   1   H   :   -0.010000000    0.000000000    0.000000000
   2   F   :    0.010000000    0.000000000    0.000000000

"""


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_an_orca_scan_gives_each_point():
    top = "   * O   R   C   A *\n Program Version 5.0.3\n|  1> ! PBE0 D4 def2-SVP def2/J\n"
    points = orca_point(0.9, -100.1) + orca_point(1.0, -100.2)
    points += orca_point(1.1, -100.0, "(Wavefunction not fully converged!)")
    Path("scan.out").write_text(top + points + "****ORCA TERMINATED NORMALLY****\n")
    frames = frames_of("scan.out")
    assert [atoms.positions[1, 0] for atoms in frames] == [0.9, 1.0, 1.1]
    assert [a.get_potential_energy() / Hartree for a in frames] == pytest.approx(
        [-100.1, -100.2, -100]
    )
    assert frames[0].get_forces()[0, 0] == pytest.approx(0.01 * Hartree / Bohr)
    assert frames[2].info == {"charge": -1, "multiplicity": 2, "converged": False}
    assert method_of()["settings"] == {"functional": "PBE0", "dispersion": "D4"}


def test_dftb_takes_its_energies_from_md_out():
    frames = frames_of(CALCULATIONS / "md.out", CALCULATIONS / "geo_end.xyz")
    energies = [atoms.get_potential_energy() for atoms in frames]
    np.testing.assert_allclose(energies, [-137.9024, -137.8558, -137.8748], atol=1e-4)


@pytest.mark.parametrize(("tag", "element"), [("bqO", "X"), ("silicon", "Si")])
def test_nwchem_tags_may_be_ghosts_or_whole_names(tag, element):
    Path("m.out").write_text((CALCULATIONS / "nwchem.out").read_text().replace("1 O ", f"1 {tag} "))
    assert frames_of("m.out")[0].symbols[0] == element
