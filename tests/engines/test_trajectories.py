"""Trajectories and restarts, as the programs write them and as they read ours."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from engine_outputs import close, converted, rows
from places import FIXTURES
from run_files import GROMACS

from molrec_bridge.model.box import standard_dimensions

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")]


def run(command, typed=None):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command.split(), input=typed, capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]
    return done.stdout


def test_gromacs_reads_long_runs_as_we_do(command):
    first = 2**32 - 6
    shutil.copy(GROMACS / "md.tpr", ".")
    run("gmx editconf -f md.tpr -o start.gro")
    Path("a.top").write_text(
        "[ defaults ]\n1 2\n[ atomtypes ]\nAr 40 0 A 0.05 0.1\n[ moleculetype ]\nAr 1\n"
        "[ atoms ]\n1 Ar 1 Ar Ar 1\n[ system ]\nargon\n[ molecules ]\nAr 66\n"
    )
    Path("a.mdp").write_text(
        f"init-step={first}\nnsteps=20\ndt=0.002\nnstxout=10\nnstvout=10\nnstxout-compressed=10\n"
        "compressed-x-precision=100000\ngen-vel=yes\nrvdw=0.4\nrcoulomb=0.4\n"
    )
    run("gmx grompp -f a.mdp -c start.gro -p a.top -o a.tpr -maxwarn 5")
    run("gmx mdrun -deffnm a -nt 1")
    for suffix in ("xtc", "trr"):
        frames = converted(command, f"a.{suffix}").frames
        assert [frame.step for frame in frames] == [first, first + 10, first + 20]
        command("convert", "out.mrec", f"b.{suffix}")
        theirs, ours = (run(f"gmx dump -f {name}.{suffix}") for name in "ab")
        clocks = [re.findall(r"step=.*?time=\S+", text) for text in (theirs, ours)]
        assert len(clocks[0]) == 3 and clocks[0] == clocks[1]
        for text in (theirs, ours):
            printed = [row.split(",") for row in re.findall(r" x\[.*=\{(.*)\}", text)]
            assert close(np.array(printed, float)[-66:] * 10, rows(frames[2]), 6e-5)


def sander(name, start, settings, more=""):
    Path(f"{name}.in").write_text(
        f"run\n&cntrl dt=0.001, ntpr=5, cut=6, ntc=2, ntf=2, {settings} /\n"
    )
    files = f"-i {name}.in -o {name}.out -r {name}.rst -x {name}.nc"
    run(f"sander -O -p a.prmtop -c {start} {files} {more}")
    return Path(f"{name}.out").read_text().partition("A V E R A G E S")[0]


@pytest.fixture
def water(here):
    """An octahedron of water, as a.prmtop and a.rst7."""
    script = "source leaprc.water.tip3p\nm = copy TP3\n"
    Path("leap.in").write_text(
        script + "solvateOct m TIP3PBOX 11\nsaveAmberParm m a.prmtop a.rst7\nquit\n"
    )
    run("tleap -f leap.in")


@pytest.mark.parametrize("restart", ["b.rst7", "b.ncrst"])
def test_sander_goes_on_from_our_restart(command, water, restart):
    import parmed

    sander("first", "a.rst7", "nstlim=5, tempi=300, ig=1")
    (last,) = converted(command, "first.rst", "-t", "a.prmtop").frames
    command("convert", "out.mrec", restart)
    theirs, ours = (sander("next", s, "nstlim=5, irest=1, ntx=5") for s in ("first.rst", restart))
    for term in (r"TIME\(PS\)", r"TEMP\(K\)", "EPtot"):
        found, expected = (float(re.findall(term + r" *= *(\S+)", t)[-1]) for t in (ours, theirs))
        assert found == pytest.approx(expected, abs=1e-3 if restart == "b.rst7" else 0), term
    read = parmed.amber.Rst7.open(restart)
    assert close(np.reshape(read.vels, (-1, 3)), rows(last, "v"), 2e-6)
    assert close(read.box, standard_dimensions(last.box))


def test_cpptraj_finds_the_temperature_in_our_netcdf(command, water):
    sander("a", "a.rst7", "nstlim=5, tempi=300, ig=1, ntwx=5, ntwv=-1")
    converted(command, "a.nc", "-t", "a.prmtop")
    command("convert", "out.mrec", "b.nc")
    run("cpptraj -p a.prmtop", "trajin a.nc\ntrajin b.nc\ntemperature out t\nvolume out t\nrun\n")
    theirs, ours = np.loadtxt("t")[:, 1:]
    assert 100 < theirs[0] < 600 and close(ours, theirs, 1e-3)


def test_sanders_text_files_agree_with_its_netcdf(command, water):
    for form in (0, 1):
        settings = f"nstlim=2, tempi=300, ig=1, ntwx=1, ntwv=1, ntwf=1, ioutfm={form}"
        sander("a", "a.rst7", settings, f"-v mdvel.{form} -frc mdfrc.{form}")
        Path("a.nc").rename(f"mdcrd.{form}")
    for name, prefix, scale in (("mdcrd", "", 1), ("mdvel", "v", 20.455), ("mdfrc", "f", 4.184)):
        text, binary = (converted(command, f"{name}.{n}", "-t", "a.prmtop").frames for n in "01")
        assert close(rows(text[1], prefix), rows(binary[1], prefix), 6e-4 * scale)


def test_each_of_cpptrajs_files_has_the_cell_and_no_clock(command):
    shutil.copytree(FIXTURES / "amber", ".", dirs_exist_ok=True)
    run("cpptraj -p peptide.prmtop -y md1.nc -x plain.crd")
    outputs = ["a.dcd", "b.dcd namdcell", "c.dcd charmmcell title mine", "a.nc", "a.trr", "a.crd"]
    script = "trajin plain.crd\nbox x 30 y 35 z 40 alpha 70 beta 80 gamma 100\n"
    run("cpptraj -p peptide.prmtop", script + "".join(f"trajout {o}\n" for o in outputs) + "run\n")
    expected = rows(converted(command, "md1.nc").frames[2])
    for output in outputs:
        frame = converted(command, output.split()[0], "-t", "peptide.prmtop").frames[2]
        assert close(standard_dimensions(frame.box), [30, 35, 40, 70, 80, 100], 1e-4), output
        assert frame.time is None and close(rows(frame), expected, 1e-3), output


@pytest.mark.parametrize("style", ["real", "metal", "lj", "nano"])
def test_lammps_binary_dumps_agree_with_the_text(command, style):
    """The timestep changes before the dumps begin, so only the log knows their times."""
    columns = "id type x y z vx vy vz fx fy fz"
    Path("in").write_text(
        f"units {style}\nregion r block 1 11 -2 9 0 12\ncreate_box 2 r\n"
        "create_atoms 2 single 5 2 3\ncreate_atoms 1 single 7 5 6\nmass * 10\n"
        "pair_style lj/cut 5\npair_coeff * * 0.2 3\nvelocity all set 0.01 0 0\nfix 1 all nve\n"
        "timestep 0.001\nrun 10\ntimestep 0.004\n"
        f"dump 1 all custom 10 a.dump {columns}\ndump_modify 1 format float %.12g\n"
        f"dump 2 all netcdf 10 a.nc {columns}\ndump 3 all netcdf 10 b.nc id type xs ys zs\n"
        "dump 6 all xtc 10 a.xtc\n"
        "dump 4 all dcd 10 a.dcd\ndump 5 all h5md 10 a.h5 position velocity species\nrun 20\n"
    )
    run("lmp -in in")
    expected = converted(command, ["a.dump", "log.lammps"]).frames[2]
    if style != "lj":
        xtc = converted(command, ["a.xtc", "log.lammps"]).frames[2]
        assert xtc.time == pytest.approx(expected.time) and np.allclose(rows(xtc), rows(expected))
    for name in ("a.nc", "b.nc", "a.dcd", "a.h5"):
        frame = converted(command, [name, "log.lammps"]).frames[2]
        assert frame.step == 30 and frame.time == pytest.approx(expected.time), name
        assert np.allclose(frame.box.vectors, expected.box.vectors), name
        for prefix in {"a.nc": ["", "v", "f"], "a.h5": ["", "v"]}.get(name, [""]):
            assert np.allclose(rows(frame, prefix), rows(expected, prefix), atol=0), name
