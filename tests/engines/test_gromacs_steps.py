"""Wrapping, references, index groups and restarts, against GROMACS's own tools."""

import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile
from numpy.testing import assert_allclose
from places import FIXTURES
from run_files import frames_of, vectors

import molrec_bridge as mrec

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore::molrec_bridge.LossWarning")]

SAMPLE = runpy.run_path(FIXTURES / "gromacs/make.py")
gmx = SAMPLE["gmx"]
#: Without a thermostat's random numbers, a run that is continued retraces the first.
MDP = """\
dt = 0.002
nsteps = 200
nstxout-compressed = 10
compressed-x-grps = Protein
nstxout = 20
nstvout = 50
nstlist = 10
rvdw = 0.7
rcoulomb = 0.7
comm-mode = none
"""


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gromacs")
    (folder / "topol.top").write_text(SAMPLE["topology"]())
    (folder / "conf.gro").write_text(SAMPLE["structure"]())
    (folder / "md.mdp").write_text(MDP + "gen-vel = yes\ngen-temp = 300\ngen-seed = 1\n")
    (folder / "more.mdp").write_text(MDP.replace("200", "100") + "continuation = yes\n")
    gmx(folder, "grompp -f md.mdp -o md.tpr -maxwarn 1")
    gmx(folder, "mdrun -nt 1 -deffnm md")
    gmx(folder, "make_ndx -f md.tpr -o index.ndx", "r 2-4 & a CA C\nq\n")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished_run, tmp_path / "run"))


def ours(source="md.trr", **keywords):
    keywords |= {"topology": "md.tpr", "index": "index.ndx", "having": "positions"}
    mrec.convert(source, "ours.mrec", force=True, **keywords)
    return np.array([vectors(frame) for frame in frames_of("ours.mrec")]) / 10


def trjconv(flags, answers, source="md.trr"):
    gmx(".", f"trjconv -f {source} -ndec 5 -o theirs.xtc {flags}", answers)
    with XTCFile("theirs.xtc") as file:
        return np.array([frame.x for frame in file])


@pytest.mark.parametrize("centres", [False, True])
def test_wrap_is_as_with_trjconv_in_a_triclinic_cell(centres):
    flags = "-s md.tpr -pbc mol -ur compact" + " -center" * centres
    theirs = trjconv(flags, "Protein\n" * centres + "System\n")
    center = "protein" if centres else None
    assert np.abs(ours(whole=True, center=center) - theirs).max() > 2, "some molecule must move"
    assert_allclose(ours(wrap=True, center=center), theirs, atol=3e-5)


@pytest.mark.parametrize("reference", ["md.tpr", "conf.gro"])
def test_a_fit_to_a_reference_is_as_with_trjconv(reference):
    theirs = trjconv("-s md.tpr -fit rot+trans", "Backbone\nSystem\n")
    fitted = ours(whole=True, fit="group Backbone", reference=reference)
    assert_allclose(fitted[:, :18], theirs[:, :18], atol=1e-4)


def test_groups_are_those_of_gromacs():
    name = "r_2-4_&_CA_C"
    theirs = trjconv("-n index.ndx", f"{name}\n")
    assert_allclose(ours(select=f"group {name}"), theirs, atol=3e-5)
    ours(select="not resid 1 7")
    mrec.convert("ours.mrec", "part.ndx")
    mrec.convert("ours.mrec", "part.trr")
    assert_allclose(trjconv("-n part.ndx", f"{name}\n", "part.trr"), theirs, atol=3e-5)


def test_a_trajectory_of_the_protein_alone():
    theirs = trjconv("-s md.tpr -pbc whole", "Protein\n")
    assert_allclose(ours("md.xtc", select="group Protein", whole=True)[::2], theirs, atol=6e-4)


def test_a_killed_run_goes_on_from_its_record():
    with TRRFile("md.trr") as file:
        end = list(file)[-1]
    os.truncate("md.trr", os.path.getsize("md.trr") - 300)
    os.truncate("md.xtc", os.path.getsize("md.xtc") - 30)
    # Step 200 is cut short, 180 and 160 have no velocities, and 150 has nothing else.
    for output in "last.gro", "last.trr":
        with pytest.warns(mrec.AssumptionWarning, match="cut short"):
            mrec.convert("md.trr", output, topology="md.tpr", having="velocities", frames=-1)
    assert len(Path("last.gro").read_text().splitlines()[2].split()) == 9
    gmx(".", "grompp -f more.mdp -c last.gro -t last.trr -o more.tpr -maxwarn 1")
    gmx(".", "mdrun -nt 1 -deffnm more")
    with TRRFile("more.trr") as file:
        again = list(file)[-1]
    assert (end.step, again.step) == (200, 100)
    assert_allclose(again.x, end.x, atol=1e-4)
    assert_allclose(again.v, end.v, atol=2e-3)
