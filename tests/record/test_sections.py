"""What is assigned to a record is saved, and comes back as what it was."""

import time

import numpy as np
import pytest
from generators import water
from plain_zarr import attributes

import molrec_bridge as mrec
from molrec_bridge import Frame, Observable
from molrec_bridge.record import lifecycle


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


def test_assigning_meta_keeps_what_the_frames_need(path):
    with mrec.open(path, "w", units={"length": "nm"}) as record:
        record.trajectory.append(water(0))
    with mrec.open(path, "a") as record:
        record.meta = {
            "author": "A",
            "molrec_version": np.int64(1),
            "modules": {"mine": {"version": [1, 0]}},
        }
    meta = attributes(path, "meta")
    assert (meta["author"], meta["units"], meta["molrec_version"]) == ("A", {"length": "nm"}, 1)
    assert sorted(meta["modules"]) == ["fields", "mine", "packed"]


@pytest.mark.parametrize("name", ["params", "metrics"])
@pytest.mark.parametrize("value", [{"nstep": 1000}, Frame({"loss": {"n": [1.5]}}), Frame()])
def test_a_section_comes_back_as_its_kind(path, name, value):
    with mrec.open(path, "w") as record:
        record[name] = value
    found = mrec.open(path)[name]
    assert type(found) is type(value) and found == value


def test_what_would_come_back_as_another_kind_is_refused(path):
    with mrec.open(path, "w") as record:
        with pytest.raises(mrec.InputError, match="marks another kind"):
            record["params"] = {"sequence_schema": "mine"}
        with pytest.raises(mrec.InputError, match="must be a mapping, not Frame"):
            record["observables"] = water(0)


def test_changes_to_any_document_are_saved(path):
    with mrec.open(path, "w") as record:
        record["notes"] = {"a": 1}
        record["notes"]["a"] = 2
    with mrec.open(path, "a") as record:
        record["notes"]["b"] = np.int64(3)
    assert attributes(path, "notes") == {"a": 2, "b": 3}
    with mrec.open(path, "a") as record:
        record["notes"]["b"] = 4
        record["notes"] = {"c": 5}
    assert attributes(path, "notes") == {"c": 5}


def test_a_mistyped_section_is_named(path):
    with mrec.open(path, "w") as record:
        with pytest.warns(mrec.LossWarning, match="did you mean 'observables'") as caught:
            record.observable = {}
        record.observables = {"gap": Observable(1.5, "the gap")}
    assert caught[0].filename == __file__
    assert list(mrec.open(path).observables) == ["gap"]


def test_a_mistyped_mode_is_not_offered_one_that_erases(path):
    with pytest.raises(mrec.InputError, match="'a' to read and add") as caught:
        mrec.open(path, "rw")
    assert "did you mean" not in str(caught.value)


def test_the_timer_commits_a_section(path, monkeypatch):
    monkeypatch.setattr(lifecycle, "COMMIT_INTERVAL", 0.01)
    with mrec.open(path, "w") as record:
        record.observables["gap"] = Observable(1.5, "the gap")
        deadline = time.monotonic() + 20
        while not (path / "observables/gap").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        record.frame = water(0)
    assert mrec.open(path).sections == ["frame", "meta", "observables"]
