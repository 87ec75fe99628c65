"""Observables: their names, their clocks, and how they stay with the frames."""

import os
import warnings

import ase.io
import numpy as np
import pytest
from generators import water
from plain_zarr import attributes, edit_attributes, files_in, read_plain

import molrec_bridge as mrec
from molrec_bridge import Observable
from molrec_bridge.record.writer import live

NAMES = ["Kinetic En.", "Pres-XX", "#Surf*SurfTen", "c_msd[4]", "a/b", "E", "e", "meta", "_clocks"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


@pytest.fixture
def run(path):
    """Six frames at steps 0, 10, ... and times 0, 0.25, ..., with each kind of observable."""
    with mrec.open(path, "w", units="metal") as record:
        record.trajectory.extend(map(water, range(6)))
        record.observables.update(
            rmsd=Observable(np.arange(6.0), "follows the frames", time_dependent=True),
            timed=Observable(np.arange(11.0), "by time", times=np.arange(11) / 8),
            stepped=Observable(np.arange(11.0), "by step", steps=np.arange(11) * 5),
            rdf=Observable(np.arange(6.0), "not a series"),
        )
    return path


def test_any_name_and_one_clock_for_many_series(path):
    times, steps = [0.0, 0.5, 1.0], np.array([0, 250, 500], "i4")
    with mrec.open(path, "w") as record:
        for number, name in enumerate(NAMES):
            record.observables[name] = Observable([number] * 3, name, times=times, steps=steps)
    stored = mrec.open(path).observables
    assert list(stored) == sorted(NAMES)
    for number, name in enumerate(NAMES):
        series = stored[name]
        assert (series.values.tolist(), series.description) == ([number] * 3, name)
        assert (series.times.tolist(), series.steps.tolist()) == (times, [0, 250, 500])
        assert series.time_dependent
    folders = [name.casefold() for name in os.listdir(path / "observables")]
    assert len(set(folders)) == len(folders)
    clocks = sorted(p.name for p in (path / "observables/_clocks").iterdir() if p.is_dir())
    found = [read_plain(path, f"observables/_clocks/{name}").tolist() for name in clocks]
    assert found == [[0, 250, 500], times]
    assert mrec.validate(path).errors == []


def test_a_clock_goes_with_its_last_series(run):
    with mrec.open(run, "a") as record:
        record.observables["copy"] = record.observables["timed"]
        del record.observables["timed"]
        record.observables["stepped"] = Observable([1.0], "no clock")
    assert mrec.open(run).observables["copy"].times[-1] == 1.25
    assert len([p for p in (run / "observables/_clocks").iterdir() if p.is_dir()]) == 1


@pytest.mark.parametrize(
    ("clock", "message"),
    [
        ({"times": [0, 1]}, "one for each row"),
        ({"steps": [0, 0.5, 1]}, "whole numbers"),
        ({"times": list("abc")}, "must be numbers"),
    ],
)
def test_a_clock_that_does_not_fit_is_refused(run, clock, message):
    before = files_in(run)
    with mrec.open(run, "a") as record, pytest.raises(mrec.InputError, match=message):
        record.observables["rmsd"] = Observable([1.0, 2, 3], "", **clock)
    assert files_in(run) == before


def test_axes_name_only_the_trailing_axes(run):
    dipole = np.zeros((6, 3))
    with mrec.open(run, "a") as record:
        record.observables["a"] = Observable(dipole, "", time_dependent=True, axes=["xyz"])
        record.observables["b"] = Observable(dipole, "", time_dependent=True, axes=["lag", "xyz"])
    stored = [
        attributes(run, f"observables/meta/{name}").get("axes") for name in ("rmsd", "a", "b")
    ]
    assert stored == [None, ["xyz"], ["xyz"]]
    edit_attributes(run, "observables/meta/rmsd", axes=["timestep"])  # as release 0.1.0 wrote it
    found = [mrec.open(run).observables[name].axes for name in ("rmsd", "a", "b")]
    assert found == [["timestep"], ["xyz"], ["lag", "xyz"]]


def test_work_grows_with_the_number_of_observables(tmp_path, monkeypatch):
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda *a, **k: opened.append(a) or real_open(*a, **k))
    monkeypatch.setattr(live.LiveTransaction, "start_timer", lambda self: None)

    def files_opened(count):
        opened.clear()
        with mrec.open(tmp_path / f"{count}.mrec", "w", sync=False) as record:
            for number in range(count):
                record.observables.setdefault(f"n{number}", Observable(number, ""))
        stored = mrec.open(tmp_path / f"{count}.mrec").observables
        assert sum(each.values for each in stored.values()) == sum(range(count))
        return len(opened)

    assert files_opened(40) < 4.5 * files_opened(10)


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_truncating_for_a_restart(run, layout):
    mrec.convert(run, path := run.with_name("b.mrec"), layout=layout)
    edit_attributes(path, "trajectory/atoms/x", remark="mine")
    old_files = {f: (f.open("rb"), f.read_bytes()) for f in path.rglob("*") if f.is_file()}
    with mrec.open(path, "a") as record:
        record.trajectory.truncate(np.int64(3))
        assert attributes(path, "trajectory")["nstep"] == 3
        lengths = {name: len(each.values) for name, each in record.observables.items()}
        assert lengths == {"rmsd": 3, "timed": 5, "stepped": 5, "rdf": 6}
        record.trajectory.append(water(7))
        record.observables["rmsd"] = Observable(np.arange(4.0), "", time_dependent=True)
    for file, data in old_files.values():
        with file:
            assert file.read() == data
    trajectory = mrec.open(path).trajectory
    assert (trajectory.layout, list(trajectory)) == (layout, list(map(water, (0, 1, 2, 7))))
    assert attributes(path, "trajectory/atoms/x")["remark"] == "mine"
    assert mrec.validate(path).errors == []


def test_truncating_to_nothing_and_too_far(run):
    with mrec.open(run, "a") as record:
        for wrong in (7, -1, 2.0, True):
            with pytest.raises(mrec.InputError, match="has 6 frames, and cannot be truncated"):
                record.trajectory.truncate(wrong)
        record.trajectory.truncate(0)
        assert (len(record.trajectory), len(record.observables["timed"].times)) == (0, 0)
        record.trajectory.append(water(1))
    assert list(mrec.open(run).trajectory) == [water(1)]


def test_a_truncation_that_fails_changes_nothing(run, monkeypatch):
    before, real_open = files_in(run), os.open

    def full_for_observables(path, flags, *rest, **keywords):
        if flags & os.O_CREAT and "observables" in str(path):
            raise OSError(28, "No space left on device")
        return real_open(path, flags, *rest, **keywords)

    monkeypatch.setattr(os, "open", full_for_observables)
    with pytest.raises(mrec.StorageError, match="No space"), mrec.open(run, "a") as record:
        record.trajectory.truncate(2)
    assert files_in(run) == before


def test_an_append_names_the_observables_that_it_leaves_behind(run):
    atoms, before = ase.io.read(run), files_in(run)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mrec.AssumptionWarning)
        with pytest.raises(mrec.InputError, match="strict"):
            ase.io.write(run, ase.Atoms(atoms.symbols, atoms.positions), append=True, strict=True)
    assert files_in(run) == before
    with pytest.warns(mrec.LossWarning, match="for each: rmsd$"), mrec.open(run, "a") as record:
        record.trajectory.append(water(6))
