"""What is assigned to a record is saved, and comes back as what it was."""

import re
import time

import numpy as np
import pytest
from generators import water
from plain_zarr import attributes

import molrec_bridge as mrec
from molrec_bridge import Frame, Observable
from molrec_bridge.record.sections import Section
from molrec_bridge.record.sections.table import SECTIONS
from molrec_bridge.record.writer import live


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
        with pytest.raises(mrec.InputError, match="did you mean 'observables'"):
            record.observable = {}
        record.observables = {"gap": Observable(1.5, "the gap")}
    assert list(mrec.open(path).observables) == ["gap"]


def test_a_mistyped_mode_is_not_offered_one_that_erases(path):
    with pytest.raises(mrec.InputError, match="'a' to read and add") as caught:
        mrec.open(path, "rw")
    assert "did you mean" not in str(caught.value)


def test_the_timer_commits_a_section(path, monkeypatch):
    monkeypatch.setattr(live, "COMMIT_INTERVAL", 0.01)
    with mrec.open(path, "w") as record:
        record.observables["gap"] = Observable(1.5, "the gap")
        deadline = time.monotonic() + 20
        while not (path / "observables/gap").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        record.frame = water(0)
    assert mrec.open(path).sections == ["frame", "meta", "observables"]


class Motto(Section):
    """A section of one line of text, which must end with a full stop."""

    kind = "motto"

    def read(self, access, name):
        return access.contents().document(name)["text"]

    def write(self, writer, name, value):
        writer.sections.put_document(name, {"text": value})

    def summarize(self, contents, name):
        return {"words": contents.document(name)["text"].split()}

    def check(self, validation, name):
        if not validation.contents.document(name)["text"].endswith("."):
            validation.fails(f"{name} has no full stop")

    def salvage(self, salvage, name):
        salvage.store.leave_out(name)


def test_a_new_section_is_one_row(command, monkeypatch):
    monkeypatch.setitem(SECTIONS, "motto", Motto(standard=True))
    with mrec.open("a.mrec", "w") as record:
        record.frame = water(0)
        record["motto"] = "measure twice"
    assert mrec.open("a.mrec")["motto"] == "measure twice"
    assert re.search(r"motto +motto\n +words +measure, twice", command("info", "a.mrec"))
    assert mrec.validate("a.mrec").errors == ["a.mrec: motto has no full stop"]
    with pytest.warns(mrec.LossWarning, match="left out motto"):
        mrec.convert("a.mrec", "b.mrec", salvage=True)
    assert "motto" not in mrec.open("b.mrec")


def test_a_section_that_lost_its_only_array_is_salvaged_empty(here):
    with mrec.open("a.mrec", "w") as record:
        record.frame = water(0)
        record["results"] = {"gap": Observable([1.5], "the gap", steps=[3])}
    (here / "a.mrec/results/gap/zarr.json").unlink()
    with pytest.warns(mrec.LossWarning, match="left out results/gap"):
        mrec.convert("a.mrec", "b.mrec", salvage=True)
    assert list(mrec.open("b.mrec")["results"]) == []
    assert not (here / "b.mrec/results/meta/gap").exists()
