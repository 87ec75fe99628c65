"""Whether VASP's steps converged, with which settings, and the dynamics of its learned steps."""

import re
from pathlib import Path

import ase
import pytest
from calculations import frames_of, method_of
from places import INPUTS

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:.*converge")]
VASP = Path(ase.__file__).parent / "test/testdata/vasp"


@pytest.mark.parametrize(
    ("spare", "tolerance", "converged"), [(1, "1E-9", True), (0, "1E-9", False), (0, "1E-4", True)]
)
def test_a_step_that_reaches_nelm_has_converged_only_within_ediff(spare, tolerance, converged):
    text = (VASP / "OUTCAR_example_1").read_text()
    text = re.sub(r"NELM   = *\d+", f"NELM   = {text.count('- Iteration') + spare}", text)
    Path("OUTCAR").write_text(re.sub(r"EDIFF  = \S+", f"EDIFF  = {tolerance}", text))
    assert frames_of("OUTCAR")[0].info["converged"] is converged


@pytest.mark.skipif(not (VASP / "vasprun_pstress.xml").exists(), reason="this ASE lacks the file")
@pytest.mark.parametrize(("most", "converged"), [(9, False), (10, True)])
def test_vasprun_counts_its_electronic_steps(most, converged):
    text = (VASP / "vasprun_pstress.xml").read_text()
    Path("vasprun.xml").write_text(re.sub(r'"NELM"> *\d+', f'"NELM">{most}', text, count=1))
    assert frames_of("vasprun.xml")[0].info["converged"] is converged
    assert method_of()["settings"] == {
        "functional": "LDA",
        "cutoff": 400,
        "kpoints": "4x4x4",
        "smearing": "methfessel-paxton",
        "smearing_width": 0.2,
        "pseudopotentials": {"C": "PAW C 22Mar2012"},
    }


def test_hybrids_dispersion_and_hubbard_u_are_named():
    tags = " LHFCALC = T\n AEXX = 0.2500\n HFSCREEN= 0.2000\n IVDW = 12\n"
    tags += " LDA+U is selected\n   U (eV) for each species LDAUU =   6.2\n"
    text = (VASP / "OUTCAR_example_1").read_text()
    Path("OUTCAR").write_text(re.sub(r"(?m)^(?=-+ Iteration)", tags, text, count=1))
    frames_of("OUTCAR")
    expected = {"functional": "HSE06", "dispersion": "D3BJ", "hubbard_u": {"Ni": 6.2}}
    assert method_of()["settings"].items() >= expected.items()


@pytest.mark.filterwarnings("ignore:.*machine-learned")
def test_a_learned_step_prints_its_timing_before_its_dynamics():
    dynamics = (
        " LOOP+: cpu time 0.1\n kinetic energy EKIN = 0.03\n total energy ETOTAL = -6.69 eV\n"
    )
    Path("OUTCAR").write_text((INPUTS / "outcar-mlff/OUTCAR").read_text() + dynamics)
    info = frames_of("OUTCAR")[-1].info
    assert (info["machine_learned"], info["ke"], info["etotal"]) == (True, 0.03, -6.69)
