"""Series from real runs, in and out, against the programs' own tools."""

import json
import re
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from energy_files import opened
from numpy.testing import assert_allclose

import molrec_bridge as mrec

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("here")]

ARGON = """[ defaults ]
1 2
[ atomtypes ]
AR 18 39.9 0 A 0.34 1.0
[ moleculetype ]
A 1
[ atoms ]
1 AR 1 A AR 1 0
[ moleculetype ]
B 1
[ atoms ]
1 AR 1 B AR 1 0
[ system ]
argon
[ molecules ]
A 1
B 26
"""
WINDOW = """integrator=sd dt=0.002 nsteps=1100 nstcalcenergy=10 nstenergy=20 nstdhdl=10 rvdw=0.7
rcoulomb=0.7 tc-grps=system tau-t=1 ref-t=120 ld-seed=1 free-energy=yes couple-moltype=A
couple-lambda0=vdw couple-lambda1=none sc-alpha=0.5"""
STATES = """coul-lambdas=0 1 1
vdw-lambdas=0 0.3 1
calc-lambda-neighbors=-1
dhdl-print-energy=total
init-lambda-state="""


def run(line, answers=""):
    done = subprocess.run(line.split(), input=answers, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def run_window(name, settings):
    atoms = (
        f"{n:5d}{'A' if n == 1 else 'B':5}   AR{n:5d}{x:8.3f}{y:8.3f}{z:8.3f}\n"
        for n, (x, y, z) in enumerate(product([0, 0.4, 0.8], repeat=3), 1)
    )
    Path("a.gro").write_text(f"argon\n27\n{''.join(atoms)}2 2 2\n")
    Path("a.top").write_text(ARGON)
    Path("a.mdp").write_text("\n".join([*WINDOW.split(), settings, ""]))
    run(f"gmx grompp -f a.mdp -c a.gro -p a.top -o {name} -maxwarn 2")
    run(f"gmx mdrun -nt 1 -deffnm {name}")


def test_exported_windows_give_the_free_energy_of_the_originals(command):
    from alchemlyb.parsing.gmx import extract_dHdl, extract_u_nk

    for state, is_separate in enumerate(["yes", "no", "yes"]):
        run_window(f"w{state}", f"separate-dhdl-file={is_separate}\n{STATES}{state}")
    run_window("same", f"{STATES}1")
    command("convert", "w0.xvg", "w1.edr", "w2.xvg", "all.mrec")
    for state, original in enumerate(["w0.xvg", "same.xvg", "w2.xvg"]):
        command("convert", "all.mrec", f"out{state}.xvg", "--observables", f"dhdl{state}")
        for extract in (extract_u_nk, extract_dHdl):
            ours, theirs = extract(f"out{state}.xvg", 120), extract(original, 120)
            assert ours.index.equals(theirs.index) and ours.columns.equals(theirs.columns)
            assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
    ours, theirs = (
        re.findall(r"DG.*", run(f"gmx bar -f {files} -prec 4"))
        for files in ("out0.xvg out1.xvg out2.xvg", "w0.xvg same.xvg w2.xvg")
    )
    assert ours == theirs and len(ours) > 2


@pytest.mark.parametrize(
    "lambdas",
    ["vdw-lambdas=0 0.5 1\ninit-lambda-state=1", "init-lambda=0.5\nfep-lambdas=0 1"],
)
def test_the_blocks_of_an_edr_file_are_the_dhdl_file(lambdas):
    run_window("apart", lambdas)
    run_window("within", f"{lambdas}\nseparate-dhdl-file=no")
    from_edr, from_xvg = (each.observables() for each in opened("within.edr", "apart.xvg"))
    assert len(from_xvg) >= 3
    for name, series in from_xvg.items():
        assert from_edr[name].extra == series.extra
        assert_allclose(from_edr[name].times, series.times)
        assert_allclose(from_edr[name].values, series.values, rtol=1e-6, atol=1e-6)


def test_stats_are_those_of_gmx_energy(command):
    run_window("w", f"{STATES}0")
    command("convert", "w.edr", "all.mrec")
    command("convert", "all.mrec", "late.mrec", "--time", "0.4:")
    for record, start in ("all.mrec", 0), ("late.mrec", 0.4):
        printed = run(f"gmx energy -f w.edr -b {start}", "Potential\nPressure\nTemperature\n\n")
        found = json.loads(command("stats", record, "--json"))["observables"]
        for name in ("Potential", "Pressure", "Temperature"):
            words = re.search(rf"(?m)^{name} .*", printed)[0].split()
            mean, error, std, drift = map(float, words[1:5])
            ours = found[name]
            assert_allclose([ours["mean"], ours["std"], ours["drift"]], [mean, std, drift], 1e-5)
            assert float(f"{ours['error']:.2g}") == error
    command("convert", "late.mrec", "e.xvg", "--observables", "Potential")
    mean = re.search(r"SS1 +(\S+)", run("gmx analyze -f e.xvg"))[1]
    assert_allclose(float(mean), np.loadtxt("energy.xvg", comments=("#", "@"))[:, 1].mean(), 1e-5)


def test_plumed_s_tables_in_the_units_of_its_input():
    Path("plumed.dat").write_text(
        "UNITS LENGTH=A TIME=fs ENERGY=kcal/mol\nd: DISTANCE ATOMS=1,2\n"
        "TORSION ...\n LABEL=t\n ATOMS=1,2,3,4\n... TORSION\n"
        "m: METAD ARG=d,t SIGMA=1,0.3 HEIGHT=2 PACE=2\nPRINT ARG=d,t,m.bias FILE=COLVAR\n"
    )
    frames = (f"4\n9 9 9\nX 0 0 0\nX {1 + n / 10} 0 0\nX 1 1 0\nX 1 1 1\n" for n in range(5))
    Path("a.xyz").write_text("".join(frames))
    run("plumed driver --ixyz a.xyz --length-units nm --timestep 0.002")
    with pytest.warns(mrec.AssumptionWarning, match=r"'d \(HILLS\)'"):
        mrec.convert(["COLVAR", "HILLS"], "run.mrec")
    found = mrec.open("run.mrec").observables
    assert_allclose(found["d"].values, [10, 11, 12, 13, 14])
    assert_allclose(found["d"].times, np.arange(5) * 0.002)
    assert_allclose(found["d (HILLS)"].values, [12, 14])
    assert_allclose(found["height"].times, [0.004, 0.008])
    units = [found[name].unit for name in ("d", "t", "m.bias", "height", "sigma_d")]
    assert units == ["angstrom", "rad", "kcal/mol", "kcal/mol", "angstrom"]


def test_lammps_s_averages_agree_with_its_log():
    Path("in.lmp").write_text(
        "units real\nlattice fcc 5.3\nregion b block 0 2 0 2 0 2\ncreate_box 1 b\n"
        "create_atoms 1 box\nmass 1 39.9\npair_style lj/cut 5.0\npair_coeff 1 1 0.2 3.4\n"
        "velocity all create 100 1\ntimestep 2\nfix 1 all nve\ncompute r all rdf 3\n"
        "compute c all chunk/atom bin/1d z lower 5.3 units box\n"
        "fix a all ave/time 5 2 10 c_thermo_temp file t.dat\n"
        "fix b all ave/time 5 2 10 c_r[*] file rdf.dat mode vector\n"
        "fix c all ave/chunk 5 2 10 c density/mass file z.txt\n"
        "thermo_style custom step temp density\nthermo 5\nrun 20\n"
    )
    run("lmp -in in.lmp")
    mrec.convert(["t.dat", "rdf.dat", "z.txt", "log.lammps"], "run.mrec")
    found = mrec.open("run.mrec").observables
    average, density = found["c_thermo_temp"], found["density/mass"]
    assert_allclose(average.values, found["Temp"].values[1:].reshape(2, 2).mean(axis=1), 1e-5)
    assert_allclose(average.times, [0.02, 0.04])
    assert_allclose(density.values.mean(axis=1), found["Density"].values[0], 1e-5)
    assert_allclose(found["Coord1"].values, [[2.65, 7.95]] * 2)
    units = [each.unit for each in (average, density, found["Coord1"], found["c_r[1]"])]
    assert units == ["K", "g/cm^3", "angstrom", "angstrom"]
    assert found["c_r[2]"].values.shape == (2, 3)


def test_mden_agrees_with_the_output_of_its_run():
    Path("leap.in").write_text(
        "source leaprc.protein.ff14SB\nm = sequence {ACE NME}\nsetbox m vdw 10\n"
        "saveamberparm m a.prmtop a.rst7\nquit\n"
    )
    Path("mdin").write_text("x\n&cntrl nstlim=6, ntpr=2, ntwe=2, tempi=100, cut=6, ntp=1 /\n")
    run("tleap -f leap.in")
    run("sander -p a.prmtop -c a.rst7")
    with pytest.warns(mrec.AssumptionWarning, match=r"'Etot \(mden\)'"):
        mrec.convert(["mdout", "mden"], "run.mrec")
    found = mrec.open("run.mrec").observables
    terms = {"Etot (mden)": "Etot", "Temp": "TEMP(K)", "E_14el": "1-4 EEL", "volume": "VOLUME"}
    for ours, printed in terms.items():
        assert_allclose(found[ours].values, found[printed].values[1:], atol=0.006)
        assert_allclose(found[ours].times, found[printed].times[1:])
        assert found[ours].unit == found[printed].unit
