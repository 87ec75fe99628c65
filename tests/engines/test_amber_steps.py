"""Wrapping against cpptraj, and a run that saves only its solute."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from run_files import frames_of, vectors
from scipy.io import netcdf_file

import molrec_bridge as mrec

pytestmark = pytest.mark.engines

SOLUTE = "resname ACE ALA NME"


def run(command, script=None):
    done = subprocess.run(command.split(), input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module", autouse=True, params=["solvateOct", "solvateBox"])
def in_water(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("amber"))
        Path("leap.in").write_text(
            "source leaprc.protein.ff14SB\nsource leaprc.water.tip3p\n"
            f"m = sequence {{ACE ALA NME}}\n{request.param} m TIP3PBOX 7\n"
            "saveAmberParm m a.prmtop a.rst7\nquit\n"
        )
        run("tleap -f leap.in")
        yield


def coordinates(path):
    with netcdf_file(path, mmap=False) as file:
        return file.variables["coordinates"][:]


def cpptraj(source, actions, output):
    run("cpptraj -p a.prmtop", f"trajin {source}\n{actions}\ntrajout {output}\nrun\n")


def test_wrap_is_as_with_autoimage():
    cpptraj("a.rst7", "translate x 9 y 7 z -8\nimage byatom", "broken.nc")
    cpptraj("broken.nc", "fiximagedbonds\nautoimage", "theirs.nc")
    [theirs] = coordinates("theirs.nc")

    def wrapped(path, **flags):
        mrec.convert(path, "ours.mrec", topology="a.prmtop", wrap=True, force=True, **flags)
        return frames_of("ours.mrec")[0]

    # cpptraj centres the solute by its mass, and trjconv by its extremes, so some waters differ.
    frame = wrapped("broken.nc", center=SOLUTE)
    distances = np.abs(vectors(frame) - vectors(frame)[0] - theirs + theirs[0]).max(axis=1)
    assert distances[:22].max() < 1e-3 and (distances < 1e-3).mean() > 0.9
    # Around the same point, every water is in the same image.
    centre = np.average(vectors(frame)[:22], axis=0, weights=frame["atoms"]["mass"][:22])
    expected = theirs - theirs[0] + vectors(frame)[0] - centre + frame.box.vectors.sum(axis=1) / 2
    x, y, z = expected[0] - theirs[0]
    cpptraj("theirs.nc", f"translate x {x} y {y} z {z}\nimage byatom", "moved.nc")
    assert_allclose(vectors(wrapped("moved.nc")), expected, atol=1e-3)


@pytest.mark.parametrize("output", ["md.nc", "md.mdcrd"])
def test_ntwprt(output):
    settings = f"nstlim=2, ntwx=1, ntwprt=22, ioutfm={int(output == 'md.nc')}, cut=6"
    Path("md.in").write_text(f"solute only\n&cntrl {settings} /\n")
    run(f"sander -O -i md.in -p a.prmtop -c a.rst7 -x {output}")
    with pytest.raises(mrec.InputError, match="--select"):
        mrec.convert(output, "run.mrec", topology="a.prmtop", force=True)
    mrec.convert(output, "run.mrec", topology="a.prmtop", select=SOLUTE, force=True)
    cpptraj("restrt", "", "end.nc")
    _, last = frames_of("run.mrec")
    assert set(last["atoms"]["res_name"]) == {"ACE", "ALA", "NME"}
    assert_allclose(vectors(last), coordinates("end.nc")[0, :22], atol=1e-3)
