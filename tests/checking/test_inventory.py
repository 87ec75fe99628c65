"""A part that is gone whole, as after an interrupted copy, is named."""

import shutil

import ase.io
import numpy as np
import pytest
import zarr
from ase import Atoms
from places import FIXTURES

import molrec_bridge as mrec


@pytest.fixture
def run(tmp_path):
    path = tmp_path / "run.mrec"
    ase.io.write(path, [Atoms("H", masses=[2.014], cell=[3, 3, 3])] * 2)
    with mrec.open(path, "a") as record:
        record.observables["gap"] = mrec.Observable(np.zeros(2), "gap", steps=np.arange(2))
        record.observables["band"] = mrec.Observable(1.0, "band", steps=None)
        record.attachments["md.mdp"] = b"dt = 0.002"
        record["poses"] = mrec.Frame({"poses": {"score": np.ma.masked_equal([1.0, 2.0], 2.0)}})
    return path


def test_every_lost_folder_is_an_error(run):
    assert mrec.validate(run) == mrec.Report()
    for folder in sorted(path for path in run.rglob("*") if path.is_dir()):
        folder.rename(aside := run.with_name("aside"))
        assert mrec.validate(run).errors, folder
        aside.rename(folder)


@pytest.mark.parametrize(
    "part", ["trajectory", "observables", "observables/gap", "attachments", "system/atoms/mass"]
)
def test_it_is_named_and_the_rest_is_saved(run, part):
    shutil.rmtree(run / part)
    (run / part).mkdir() if "/" in part else None  # a copy makes the folder first
    assert any(f": {part} is missing" in error for error in mrec.validate(run).errors)
    with pytest.warns(mrec.LossWarning, match=part):
        mrec.convert(run, run.with_name("saved.mrec"), salvage=True)
    assert mrec.validate(run.with_name("saved.mrec")).ok


def test_a_record_that_plain_zarr_edited_opens_and_an_append_does_not_hide_the_gap(run):
    root = zarr.open_group(run)
    del root["observables/band"], root["observables/meta/band"]
    root.create_group("notes")
    with pytest.warns(mrec.ChangeWarning, match="observables/band is missing"):
        assert list(mrec.open(run).observables) == ["gap"]
        with mrec.open(run, "a") as record:
            record.observables["other"] = mrec.Observable(1.0, "other")
        assert "observables/band is missing" in mrec.validate(run).errors[0]
        mrec.convert(run, run.with_name("accepted.mrec"))
    assert mrec.validate(run.with_name("accepted.mrec")) == mrec.Report()


def test_what_we_remove_is_not_missed_even_by_an_earlier_reader(run, recwarn):
    reader = mrec.open(run)
    with mrec.open(run, "a") as record:
        del record.observables["band"], record.attachments["md.mdp"]
        assert "molrec_bridge" not in record.meta
    assert list(reader.observables) == ["gap"] and "molrec_bridge" not in reader.meta
    assert mrec.validate(run) == mrec.Report() and not recwarn.list


def test_energies_alone_have_no_trajectory_until_frames_come(tmp_path):
    part, path = FIXTURES / "gromacs/md.part0001", tmp_path / "run.mrec"
    mrec.convert(f"{part}.edr", path)
    assert sorted(p.name for p in path.iterdir() if p.is_dir()) == [
        "meta",
        "method",
        "observables",
        "status",
    ]
    assert mrec.validate(path) == mrec.Report()
    mrec.convert(f"{part}.xtc", path, topology=FIXTURES / "gromacs/md.tpr", append=True)
    with mrec.open(path) as record:
        assert record.status is None and record.trajectory.layout == "packed"


@pytest.mark.filterwarnings("ignore::molrec_bridge.ChangeWarning")
def test_appending_does_not_hide_a_lost_trajectory(run):
    frame = mrec.open(run).trajectory[0]
    shutil.rmtree(run / "trajectory")
    with pytest.raises(mrec.DamageError, match="trajectory is missing"), mrec.open(run, "a") as new:
        new.trajectory.append(frame)
    assert "trajectory is missing" in mrec.validate(run).errors[0]
    with mrec.open(run, "w") as new:
        new.trajectory.append(frame)
    assert mrec.validate(run).ok
