"""Numbers in JSON: a change is a warning, and a contradiction is an error."""

import json
import shutil
import warnings
from pathlib import Path

import ase.io
import numpy as np
import pytest
import zarr
from damaging import (
    editing,
    flipped,
    no_warnings,
    remove_checksums,
    replace_text,
    state,
    write_run,
)
from places import FIXTURES
from plain_zarr import files_in

import molrec_bridge as mrec
from molrec_bridge.errors import ChangeWarning

ARCHIVE = FIXTURES / "archive" / "0.1.0"
pytestmark = pytest.mark.usefixtures("here")


def write_everything(**options):
    with mrec.open("a.mrec", "w", units="metal", **options) as record:
        record.trajectory.extend(map(state, range(6)))
        record.frame = state(0)
        record.system = mrec.Frame({"atoms": {"res_id": [-1, 2, 3], "name": ["a", "é", "c"]}})
        record.status = {"state": "running"}
        record.observables["gap"] = mrec.Observable(np.arange(4.0), "a gap", "eV")
    return Path("a.mrec")


def read_everything(path="a.mrec"):
    with mrec.open(path) as record:
        gap = record.observables["gap"]
        facts = gap.values.tolist(), gap.unit, record.meta["units"], record.status
        return list(record.trajectory), record.frame, record.system, facts


@pytest.mark.parametrize(
    ("node", "old", "new"),
    [
        ("frame", "-1.25", "-3.25"),
        ("trajectory/box", "9.0", "8.0"),
        ("trajectory", '"stride":10', '"stride":11'),
        ("meta", '"eV"', '"aV"'),
        ("status", "running", "runninf"),
        ("observables/meta/gap", '"eV"', '"aV"'),
        ("system/atoms/res_id", '"shift":1', '"shift":3'),
        ("trajectory/atoms", '"uniform_rows":3', '"uniform_rows":3,"note":1'),
    ],
)
def test_a_change_is_a_warning_that_names_the_file(node, old, new):
    record = write_everything(layout="ragged")
    with no_warnings():
        read_everything()
    replace_text(record / node / "zarr.json", old, new)
    message = f"a.mrec: {node}/zarr.json has changed"
    with pytest.warns(ChangeWarning, match=message) as caught:
        read_everything()
    assert len(caught) == 1 and caught[0].filename == __file__
    with no_warnings():
        report = mrec.validate(record)
    assert report.ok and sum(message in text for text in report.departures) == 1


@pytest.mark.parametrize("node", ["frame", "status", "system/atoms/res_id"])
def test_no_bit_of_a_file_changes_a_value_in_silence(node):
    file = write_everything() / node / "zarr.json"
    section, data = node.partition("/")[0], file.read_bytes()
    expected = mrec.open("a.mrec")[section]
    for byte in range(len(data)):
        file.write_bytes(flipped(data, 8 * byte + byte % 3))
        try:
            with no_warnings():
                assert mrec.open("a.mrec")[section] == expected, file.read_bytes()
        except (ChangeWarning, mrec.FormatError):
            pass


@pytest.mark.parametrize("options", [{}, {"layout": "ragged", "compression": "zstd"}])
def test_the_same_values_in_another_text_are_no_change(options):
    record = write_everything(**options)
    mrec.convert("solvated.xtc", "b.mrec", topology="solvated.pdb", access="series")
    expected, before = read_everything(), files_in(record)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path in ("a.mrec", "b.mrec"):
            for _, node in zarr.open_group(path, mode="r+").members(max_depth=None):
                node.update_attributes(dict(reversed(list(node.attrs.items()))))
    assert files_in(record)["frame/zarr.json"] != before["frame/zarr.json"]
    with no_warnings():
        assert read_everything() == expected
    assert mrec.validate(record).departures == mrec.validate("b.mrec").departures == []


def test_the_checksum_is_not_among_the_users_keys():
    own = {"molrec_bridge": {"a": 1}, "_meta_types": {"b": 2}}
    with mrec.open("a.mrec", "w") as record:
        record.meta["title"] = "mine"
        record.status = {"state": "running", **own}
        record["notes"] = {"molrec_bridge": "text", 10: "ten", 9: "nine"}
        record.forcefield = mrec.Frame(meta={"name": "x"})
        record.frame = mrec.Frame(meta={"pe": 1.0, "molrec_bridge": {}})
    with no_warnings(), mrec.open("a.mrec") as record:
        assert set(record.meta) == {"molrec_version", "creator", "created_at", "title"}
        assert record.status == {"state": "running", **own}
        assert record["notes"] == {"molrec_bridge": "text", "10": "ten", "9": "nine"}
        assert record.forcefield.meta == {"name": "x"}
        assert record.frame.meta == {"pe": 1.0, "molrec_bridge": {}}
    assert set(zarr.open_group("a.mrec/frame").attrs) == {"pe", "molrec_bridge", "_meta_types"}
    assert dict(zarr.open_group("a.mrec").attrs) == {}


@pytest.mark.parametrize("added", [state(6), state(6, count=4)])
def test_appending_does_not_make_a_changed_number_ours(added):
    record = write_run(layout="ragged")
    replace_text(record / "trajectory/zarr.json", '"start":100', '"start":101')
    message = "a.mrec: trajectory/zarr.json has changed"
    with pytest.warns(ChangeWarning, match=message), mrec.open(record, "a") as writer:
        writer.trajectory.append(added)
    with pytest.warns(ChangeWarning, match=message):
        assert len(mrec.open(record).trajectory) == 7
    assert any(message in text for text in mrec.validate(record).departures)


def test_a_structure_that_becomes_a_trajectory_stays_suspect():
    atoms = ase.io.read("copper.xyz")
    atoms.info["gap"] = 1.25
    ase.io.write("a.mrec", atoms)
    replace_text("a.mrec/frame/zarr.json", '"gap":1.25', '"gap":3.25')
    with pytest.warns(ChangeWarning):
        ase.io.write("a.mrec", atoms, append=True)
    with pytest.warns(ChangeWarning, match="frame/zarr.json"):
        ase.io.read("a.mrec", 0)


def test_converting_accepts_a_change_and_says_so():
    record = write_everything()
    replace_text(record / "observables/meta/gap/zarr.json", '"eV"', '"meV"')
    replace_text(record / "trajectory/zarr.json", '"nstep"', '"mine":1,"nstep"')
    with pytest.warns(ChangeWarning), mrec.open(record, "a") as writer:
        writer.trajectory.append(state(6))
    with pytest.warns(ChangeWarning) as caught:
        mrec.convert(record, "b.mrec")
    named = {str(warning.message).split()[1] for warning in caught}
    assert named == {"observables/meta/gap/zarr.json", "trajectory/zarr.json"}
    with no_warnings():
        assert mrec.open("b.mrec").observables["gap"].unit == "meV"
    assert mrec.validate("b.mrec").departures == []


def test_records_of_the_first_release_raise_no_warning():
    for source in ARCHIVE.glob("*.mrec"):
        record = shutil.copytree(source, source.name)
        with no_warnings(), mrec.open(record, "a") as writer:
            if len(writer.trajectory):
                writer.trajectory.append(writer.trajectory[0])
        assert not [text for text in mrec.validate(record).departures if "changed" in text]


def changing_run():
    """Its atoms have an index and change on every frame, and its cell on every other."""
    frames = [state(number, 2 + number % 3) for number in range(6)]
    for number, frame in enumerate(frames):
        frame.box = mrec.Box(np.eye(3) * (5 + number // 2))
    return write_run(frames=frames, layout="ragged")


def assert_refused(record, message):
    before = files_in(record)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ChangeWarning)
        with pytest.raises(mrec.DamageError, match=message):
            list(mrec.open(record).trajectory)
        with pytest.raises(mrec.DamageError, match=message), mrec.open(record, "a") as writer:
            writer.trajectory.append(state(6))
    assert not mrec.validate(record).ok
    assert files_in(record) == before


@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize("nstep", [0, 2, 7])
def test_another_number_of_frames_is_an_error(layout, nstep):
    record = write_run(layout=layout)
    remove_checksums(record)
    with editing(record / "trajectory") as document:
        document["attributes"]["nstep"] = nstep
    assert_refused(record, f"trajectory is damaged .*nstep is {nstep}.*--salvage")


@pytest.mark.parametrize("path", ["atoms/step_index", "atoms/offset", "box/step_index", "atoms/x"])
def test_a_shortened_array_is_an_error(path):
    record = changing_run()
    remove_checksums(record)
    with editing(record / "trajectory" / path) as document:
        document["shape"][0] -= 1
    assert_refused(record, f"trajectory/{path} is damaged")


@pytest.mark.parametrize("block", ["atoms", "box"])
def test_an_index_from_an_earlier_commit_is_an_error(block):
    record = changing_run()
    file = record / "trajectory" / block / "step_index/zarr.json"
    earlier = file.read_bytes()
    with mrec.open(record, "a") as writer:
        writer.trajectory.append(state(6, 7))
    file.write_bytes(earlier)
    assert_refused(record, f"trajectory/{block} is damaged")


@pytest.mark.parametrize("path", ["atoms", "atoms/step_index", "box", "box/vectors"])
def test_appending_does_not_sweep_away_what_lost_its_metadata(path):
    record = changing_run()
    (record / "trajectory" / path / "zarr.json").unlink()
    assert_refused(record, f"trajectory/{path.partition('/')[0]} is damaged")


def test_other_rows_for_each_frame_are_an_error():
    record = write_run(layout="ragged")
    replace_text(record / "trajectory/atoms/zarr.json", '"uniform_rows":3', '"uniform_rows":2')
    assert_refused(record, "trajectory/atoms is damaged")


def test_what_a_kill_before_the_commit_leaves_is_in_order():
    record = changing_run()
    marker = record / "trajectory/zarr.json"
    committed, expected = marker.read_bytes(), list(mrec.open(record).trajectory)
    with mrec.open(record, "a") as writer:
        writer.trajectory.extend([state(6, 7), state(7, 8)])
    marker.write_bytes(committed)
    assert mrec.validate(record) == mrec.Report()
    with no_warnings():
        with mrec.open(record, "a") as writer:
            writer.trajectory.append(state(8))
        assert list(mrec.open(record).trajectory) == [*expected, state(8)]
    assert json.loads(marker.read_bytes())["attributes"]["nstep"] == 7


def test_an_array_that_zarr_python_copied_is_no_change():
    record = write_everything()
    expected, folder = read_everything(), record / "trajectory/atoms/x"
    original = zarr.open_array(folder.rename("x"))
    zarr.from_array(
        str(folder), data=original, attributes=dict(original.attrs), fill_value=original.fill_value
    )
    with no_warnings():
        assert read_everything() == expected
