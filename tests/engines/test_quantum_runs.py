"""Tiny runs of electronic-structure programs, against what those say of them elsewhere."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from ase.units import Bohr, Hartree
from calculations import frames_of

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("here")]
WATER = "O 0 0 0\nH 1.0 0.05 0\nH -0.3 0.95 0.1\n"


def run(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def write_pseudopotential():
    """Of hydrogen: a softened Coulomb potential, with no projectors."""
    radii = np.exp(np.linspace(-7, 4, 801))

    def listed(tag, values):
        return f"<{tag}>\n" + "\n".join(f"{value:.12e}" for value in values) + f"\n</{tag}>\n"

    header = (
        'element="H" pseudo_type="NC" relativistic="no" is_ultrasoft="F" is_paw="F" '
        'core_correction="F" functional="PZ" z_valence="1.0" l_max="-1" mesh_size="801" '
        'number_of_wfc="0" number_of_proj="0"'
    )
    mesh = listed("PP_R", radii) + listed("PP_RAB", radii * 11 / 800)
    Path("H.UPF").write_text(
        f'<UPF version="2.0.1">\n<PP_HEADER {header}/>\n<PP_MESH>\n{mesh}</PP_MESH>\n'
        + listed("PP_LOCAL", -2 * np.tanh(2 * radii) / radii)
        + "<PP_NONLOCAL>\n</PP_NONLOCAL>\n<PP_PSWFC>\n</PP_PSWFC>\n"
        + listed("PP_RHOATOM", 4 * radii**2 * np.exp(-2 * radii))
        + "</UPF>\n"
    )


def test_pw_x_agrees_with_its_own_xml():
    write_pseudopotential()
    Path("pw.in").write_text(
        "&control\ncalculation='vc-relax', pseudo_dir='.', outdir='.', nstep=3\n/\n"
        "&system\nibrav=0, nat=2, ntyp=1, ecutwfc=10, occupations='smearing', degauss=0.1\n/\n"
        "&electrons\n/\n&ions\n/\n&cell\n/\nATOMIC_SPECIES\nH 1 H.UPF\n"
        "CELL_PARAMETERS angstrom\n2 0 0\n0.2 2.1 0\n0 0.1 2.2\n"
        "ATOMIC_POSITIONS crystal\nH 0 0 0\nH 0.4 0.2 0.1\nK_POINTS automatic\n2 1 1 0 0 0\n"
    )
    Path("pw.out").write_text(run("pw.x", "-in", "pw.in"))
    steps = ElementTree.parse("pwscf.xml").findall("step")
    for atoms, step in zip(frames_of("pw.out"), steps, strict=True):
        expected = {
            "total_energy/etot": atoms.get_potential_energy(force_consistent=True) / Hartree,
            ".//atom": atoms.positions / Bohr,
            ".//cell/*": atoms.cell.array / Bohr,
            "forces": atoms.get_forces() * Bohr / Hartree,
            "stress": -atoms.get_stress(voigt=False) * Bohr**3 / Hartree,
        }
        for path, ours in expected.items():
            theirs = np.array(" ".join(each.text for each in step.findall(path)).split(), float)
            np.testing.assert_allclose(np.ravel(ours), theirs, atol=1e-5, rtol=1e-6, err_msg=path)


def test_nwchem_steps_are_those_of_its_summary():
    job = "basis\n * library sto-3g\nend\ntask scf optimize\n"
    Path("w.nw").write_text(f"start w\ngeometry\n{WATER}end\n{job}")
    Path("w.out").write_text(text := run("nwchem", "w.nw"))
    summary = dict(re.findall(r"(?m)^@ +(\d+) +(\S+)", text))
    energies = [atoms.get_potential_energy() / Hartree for atoms in frames_of("w.out")]
    assert energies == pytest.approx(list(map(float, summary.values())), abs=1e-8)


def test_xtb_velocities_give_the_kinetic_energy_that_it_prints():
    Path("w.xyz").write_text(f"3\n\n{WATER}")
    Path("md.inp").write_text("$md\ntime=0.01\nstep=1\ndump=5\nshake=0\nhmass=1\nvelo=true\n$end\n")
    printed = re.search(r"Etot\n +0 +\S+ +\S+ +(\S+)", run("xtb", "w.xyz", "--md", "-I", "md.inp"))
    atoms = frames_of("xtb.trj")[0]
    # The file does not say that xtb was asked for hydrogens of mass 1.
    masses = atoms.get_masses() - [-0.016, 0.008, 0.008]
    kinetic = masses @ (atoms.get_velocities() ** 2).sum(axis=1) / 2 / Hartree
    assert kinetic == pytest.approx(float(printed[1]), abs=1e-4)


def test_dftb_velocities_give_the_kinetic_energy_that_it_prints():
    Path("dftb_in.hsd").write_text(
        "Geometry = GenFormat {\n2 S\nSi\n1 1 0 0 0\n2 1 1.4 1.3 1.35\n"
        "0 0 0\n0 2.7 2.7\n2.7 0 2.7\n2.7 2.8 0\n}\n"
        'Hamiltonian = xTB {\nMethod = "GFN1-xTB"\nKPointsAndWeights = { 0 0 0 1 }\n}\n'
        "Driver = VelocityVerlet {\nTimeStep [fs] = 1\nSteps = 2\nMDRestartFrequency = 2\n"
        "Thermostat = None { InitialTemperature [K] = 300 }\n}\n"
    )
    run("dftb+")
    frames = frames_of("geo_end.xyz", "md.out")
    assert [atoms.info["step"] for atoms in frames] == [0, 2]
    for atoms in frames:
        assert atoms.get_kinetic_energy() == pytest.approx(atoms.info["ke"], rel=1e-3)
        assert atoms.cell[2] == pytest.approx([2.7, 2.8, 0])
