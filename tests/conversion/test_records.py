"""From one record to another, with everything that it holds."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
import zarr
from comparing import assert_same_images
from generators import water
from plain_zarr import attributes, edit_attributes, files_in, read_plain

import molrec_bridge as mrec


@pytest.fixture
def annotated(here):
    """A record to which another tool has added things of its own."""
    path = Path("a.mrec")
    with mrec.open(path, "w", units="metal") as record:
        for number in range(6):
            frame = water(number)
            frame["atoms"]["spin"] = [0.5, 1.5, 2.5]
            frame["contacts"] = mrec.Block(
                {"site": np.array([0, 2], "u8"), "weight": [0.1, 0.2]}, targets={"site": "atoms"}
            )
            record.trajectory.append(frame)
        record.observables["rmsd"] = mrec.Observable(np.arange(6.0), "RMSD", time_dependent=True)
        record.forcefield = mrec.Frame({"pairs": {"epsilon": [0.1]}}, meta={"style": "lj"})
    zarr.create_array(path, name="metrics/loss", data=np.arange(4.0))
    zarr.create_array(path, name="theirs/table", data=np.eye(2), attributes={"note": None})
    for key in ("", "meta", "system/atoms", "trajectory", "trajectory/atoms/x"):
        edit_attributes(path, key, remark=None)
    for name in ("NOTES.txt", "trajectory/input.inp"):
        (path / name).write_text("by hand")
    return path


def test_unknown_content_survives_both_layouts_and_a_zip(command, annotated):
    command("convert", "a.mrec", "b.mrec.zip", "--layout", "ragged", "--verify")
    command("convert", "b.mrec.zip", "c.mrec", "--layout", "packed", "--verify")
    copy = Path("c.mrec")
    assert [mrec.open(p).trajectory.layout for p in ("b.mrec.zip", copy)] == ["ragged", "packed"]
    assert list(mrec.open(copy).trajectory) == list(mrec.open(annotated).trajectory)
    for section in ("metrics", "theirs", "observables", "forcefield"):
        assert files_in(copy / section) == files_in(annotated / section) != {}
    for key in ("", "meta", "system/atoms", "trajectory", "trajectory/atoms/x"):
        assert attributes(copy, key)["remark"] is None
    for name in ("NOTES.txt", "trajectory/input.inp"):
        assert (copy / name).read_text() == "by hand"


def test_a_range_cuts_observables_and_a_selection_renumbers_references(command, annotated):
    command("convert", "a.mrec", "b.mrec", "-n", "1::2", "--select", "element H", "--verify")
    assert read_plain("b.mrec", "observables/rmsd").tolist() == [1, 3, 5]
    frame = mrec.open("b.mrec").trajectory[0]
    assert frame["atoms"]["spin"].tolist() == [1.5, 2.5]
    assert {n: c.tolist() for n, c in frame["contacts"].items()} == {"site": [1], "weight": [0.2]}


def test_references_that_cannot_be_renumbered_refuse_a_selection(command, annotated):
    edit_attributes(annotated, "theirs", targets={"table": "/system/atoms"})
    error = command.fails("convert", "a.mrec", "b.mrec", "--select", "element H")
    assert "theirs" in error and "renumbered" in error


def test_what_an_appended_record_leaves_behind_is_named(command, annotated):
    command("convert", "a.mrec", "b.mrec")
    said = command("convert", "a.mrec", "b.mrec", "--append")
    assert "theirs" in said.partition("not its")[2]
    assert "force" not in said  # the record has the same force field


def test_what_cannot_be_packed(command):
    images = ase.io.read("copper.xyz", ":2")
    del images[1][0]
    ase.io.write("a.mrec", images)
    assert "frame 1 does not fit" in command.fails(
        "convert", "a.mrec", "b.mrec", "--layout", "packed"
    )
    command("convert", "a.mrec", "b.mrec", "--layout", "packed", "-n", "1:")
    assert_same_images(ase.io.read("b.mrec", ":"), images[1:])


def test_a_record_without_atoms(command):
    with mrec.open("a.mrec", "w") as record:
        record.status = {"state": "failed"}
    command("convert", "a.mrec", "b.mrec.zip")
    assert mrec.open("b.mrec.zip").status == {"state": "failed"}
    assert "it holds the sections meta, status" in command.fails("convert", "a.mrec", "a.xyz")


@pytest.mark.parametrize("options", [{}, {"fit": "all"}])
def test_rows_follow_their_frames_though_more_frames_came_since(here, options):
    atoms = ase.io.read("copper.xyz")
    ase.io.write("a.mrec", [atoms] * 3)
    with mrec.open("a.mrec", "a") as record:
        record.observables["dipole"] = mrec.Observable(np.eye(3), "", time_dependent=True)
    with pytest.warns(mrec.LossWarning, match="no longer have a value for each"):
        ase.io.write("a.mrec", atoms, append=True)
    with pytest.warns(mrec.LossWarning, match="no value for 1 of the 3 frames"):
        mrec.convert("a.mrec", "b.mrec", frames=slice(1, None), **options)
    found = mrec.open("b.mrec").observables["dipole"].values
    np.testing.assert_allclose(found, [[0, 1, 0], [0, 0, 1], [np.nan] * 3], atol=1e-12)
