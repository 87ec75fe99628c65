"""A real run with an overlapping restart, against what GROMACS's own tools make of it."""

import runpy
import shutil

import numpy as np
import pyedr
import pytest
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile
from places import FIXTURES

import molrec_bridge as mrec

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore::molrec_bridge.LossWarning")]

SAMPLE = runpy.run_path(FIXTURES / "gromacs/make.py")
gmx = SAMPLE["gmx"]
CHAIN = slice(len(SAMPLE["CHAIN"]))
XTC = ["md.part0002.xtc", "md.part0001.xtc"]
TRR = ["md.part0002.trr", "md.part0001.trr"]
EDR = ["md.part0002.edr", "md.part0001.edr"]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gromacs")
    SAMPLE["simulate"](folder)
    gmx(folder, f"trjcat -f {' '.join(XTC)} -o all.xtc")
    gmx(folder, f"trjcat -f {' '.join(TRR)} -o all.trr")
    gmx(folder, f"eneconv -f {' '.join(EDR)} -o all.edr")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished_run, tmp_path / "run"))


def frames_of(path):
    with (XTCFile if path.endswith("xtc") else TRRFile)(path) as file:
        return list(file)


def nanometres(frame, names=("x", "y", "z")):
    return np.stack([frame["atoms"][name] for name in names], axis=1) / 10


def ours(source="all.xtc", **keywords):
    mrec.convert(source, "ours.mrec", topology="md.tpr", force=True, **keywords)
    return np.array([nanometres(frame) for frame in mrec.open("ours.mrec").trajectory])


def trjconv(flags, answers="System\n", source="all.xtc", output="theirs.xtc"):
    gmx(".", f"trjconv -f {source} -ndec 5 -o {output} {flags}", answers)
    return np.array([frame.x for frame in frames_of(output)])


def test_parts_join_as_with_trjcat():
    done = mrec.convert(XTC, "run.mrec", topology="md.tpr", join="time", verify=True)
    theirs, joined = frames_of("all.xtc"), mrec.open("run.mrec").trajectory
    assert (done.frames, done.dropped) == (len(theirs), 11) == (61, 11)
    assert joined.steps.tolist() == [frame.step for frame in theirs]
    np.testing.assert_allclose([nanometres(f) for f in joined], [f.x for f in theirs], atol=1e-6)
    assert np.abs(frames_of("md.part0001.xtc")[-1].x - theirs[35].x).max() > 0.002


def test_streams_merge_and_the_full_precision_wins():
    mrec.convert([*XTC, *TRR], "run.mrec", topology="md.tpr", join="time")
    merged = {frame.step: frame for frame in mrec.open("run.mrec").trajectory}
    assert list(merged) == list(range(0, 601, 10))
    exact = frames_of("all.trr")
    assert [step for step in merged if "vx" in merged[step]["atoms"]] == [f.step for f in exact]
    for theirs in exact:
        frame = merged[theirs.step]
        np.testing.assert_allclose(nanometres(frame, ("vx", "vy", "vz")), theirs.v, atol=1e-6)
        if theirs.hasx:
            np.testing.assert_allclose(nanometres(frame), theirs.x, atol=1e-6)
            forces = nanometres(frame, ("fx", "fy", "fz")) * 100
            np.testing.assert_allclose(forces, theirs.f, rtol=1e-6)


@pytest.mark.parametrize("appending", [False, True])
def test_energies_join_as_with_eneconv(appending):
    if appending:
        for part in (1, 0):
            files = [XTC[part], EDR[part]]
            mrec.convert(files, "run.mrec", topology="md.tpr", join="time", append=True)
    else:
        mrec.convert([*XTC, *EDR], "run.mrec", topology="md.tpr", join="time")
    theirs, record = pyedr.edr_to_dict("all.edr"), mrec.open("run.mrec")
    times = theirs.pop("Time")
    assert set(record.observables) == set(theirs) and len(record.trajectory) == 61
    for name, values in theirs.items():
        np.testing.assert_allclose(record.observables[name].values, values, rtol=1e-6, err_msg=name)
        np.testing.assert_allclose(record.observables[name].times, times, rtol=1e-6)


def test_whole_is_as_with_trjconv():
    theirs, whole = trjconv("-s md.tpr -pbc whole"), ours(whole=True)
    assert np.ptp(theirs[:, CHAIN], axis=1).max() > 1.5, "the chain is longer than half the box"
    assert np.abs(ours() - theirs).max() > 2, "the input is broken"
    np.testing.assert_allclose(whole, theirs, atol=3e-5)


def test_center_is_as_with_trjconv():
    theirs = trjconv("-s md.tpr -pbc whole -center", "Protein\nSystem\n")
    np.testing.assert_allclose(ours(whole=True, center="protein"), theirs, atol=3e-5)


def test_fit_is_as_with_trjconv_also_in_an_exported_file():
    theirs = trjconv("-s md.tpr -fit rot+trans", "Backbone\nSystem\n")
    fitted = ours(whole=True, fit="backbone")
    # Their reference is the run input file, and ours the first frame, which XTC has rounded.
    np.testing.assert_allclose(fitted[:, CHAIN], theirs[:, CHAIN], atol=3e-3)
    assert np.abs(fitted - ours(whole=True))[:, CHAIN].max() > 0.1
    mrec.convert("all.xtc", "fit.xtc", topology="md.tpr", whole=True, fit="backbone")
    np.testing.assert_allclose([frame.x for frame in frames_of("fit.xtc")], fitted, atol=1e-3)


def test_unwrap_is_as_with_trjconv():
    # With a fixed box: where it changes, trjconv adds up old box vectors, and we use the frame's.
    trjconv("-s md.tpr -box 2.8 2.4 2.2 -pbc atom", output="fixed.xtc")
    theirs = trjconv("-pbc nojump", source="fixed.xtc")
    assert np.abs(ours("fixed.xtc") - theirs).max() > 2, "some atom jumps"
    np.testing.assert_allclose(ours("fixed.xtc", unwrap=True), theirs, atol=3e-5)


def test_a_span_of_time_is_as_with_trjconv():
    theirs = trjconv("-b 0.28 -e 1.32")
    np.testing.assert_allclose(ours(time="280fs:1.32ps"), theirs, atol=3e-5)


def test_mdrun_reruns_the_extracted_input_on_exported_frames(tmp_path):
    inputs = [*XTC, *TRR, *EDR]
    mrec.convert(inputs, "run.mrec", topology="md.tpr", join="time", attach=["md.tpr"])
    again = tmp_path / "again"
    mrec.open("run.mrec").attachments.extract(again)
    mrec.convert("run.mrec", again / "frames.trr", having="forces")
    gmx(again, "mdrun -nt 1 -s md.tpr -rerun frames.trr -e rerun.edr")
    rerun = pyedr.edr_to_dict(str(again / "rerun.edr"))
    stored = mrec.open("run.mrec").observables["Potential"]
    assert len(rerun["Time"]) == 7
    np.testing.assert_allclose(
        rerun["Potential"], stored.values[stored.steps % 100 == 0], atol=0.02
    )
