"""Readers and writers of one path that overlap in one process."""

import functools
import os
import signal
import threading

import ase.io
import generators
import numpy as np
import pytest
from ase.build import molecule
from generators import water

import molrec_bridge as mrec
from molrec_bridge.ase.writer import write as write_images
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.stores.store import DirectoryStore

write = functools.partial(generators.write, sync=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


def test_opening_does_not_cut_short_a_write_in_another_thread(path):
    halfway, tried = threading.Event(), threading.Event()

    def images():
        for number in range(10):
            if number == 5:
                halfway.set()
                tried.wait(20)
            yield molecule("H2O")

    thread = threading.Thread(target=write_images, args=(path, images(), False))
    thread.start()
    halfway.wait(20)
    try:
        with pytest.raises(mrec.LockedError, match="being written"):
            mrec.open(path, "a")
    finally:
        tried.set()
        thread.join()
    assert len(ase.io.read(path, ":")) == 10


def test_thinning_in_place(path):
    # Enough frames for a second shard, which the reader opens after the first commit.
    def frame(number):
        return mrec.Frame({"atoms": {"x": np.full(1100, number / 2)}}, step=number)

    write(path, map(frame, range(300)))
    with mrec.open(path) as old, mrec.open(path, "w") as new:
        new.trajectory.extend(old.trajectory[::50])
    assert list(mrec.open(path).trajectory) == list(map(frame, range(0, 300, 50)))
    assert os.listdir(path.parent) == [path.name]


def argon(number):
    frame = water(number)
    frame["atoms"]["element"] = ["Ar"] * 3
    return frame


def test_a_reader_never_joins_the_parts_of_two_records(path):
    write(path, [water(0)], units={"length": "nm"})
    saw_system, saw_frames, saw_nothing = (mrec.open(path) for _ in range(3))
    assert saw_system.system["atoms"]["element"][0] == "O"
    assert saw_frames.trajectory[0] == water(0)
    write(path, [argon(1)], units={"length": "angstrom"})
    for look in (lambda: saw_system.trajectory[0], lambda: saw_frames.meta):
        with pytest.raises(mrec.StorageError, match="replaced or restructured"):
            look()
    assert saw_nothing.trajectory[0] == argon(1)
    assert saw_nothing.trajectory[0].units["length"] == "angstrom"
    saw_system.refresh()
    assert saw_system.trajectory[0] == argon(1)


@pytest.mark.parametrize("change", ["restructure", "replace"])
def test_a_change_at_any_moment_of_a_read_is_not_called_damage(tmp_path, monkeypatch, change):
    real_open, old = DirectoryStore.open, [water(0), water(1)]
    new = [*old, water(2, count=4)] if change == "restructure" else [argon(5)]
    outcomes = set()
    for moment in range(0, 200, 3):
        path, calls = tmp_path / f"{moment}.mrec", []
        write(path, old)

        def open_during_change(store, key, path=path, calls=calls, moment=moment):
            calls.append(key)
            if len(calls) == moment + 1:
                write(path, new[-1:], "a" if change == "restructure" else "w")
            return real_open(store, key)

        with monkeypatch.context() as patch:
            patch.setattr(DirectoryStore, "open", open_during_change)
            try:
                found = list(mrec.open(path).trajectory)
            except mrec.StorageError as error:
                assert "replaced or restructured" in str(error)
                outcomes.add("told")
            else:
                assert found in (old, new)
                outcomes.add("old" if found == old else "new")
        if len(calls) <= moment:
            break
    assert outcomes == {"new", "told", "old"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_commit_is_told_and_does_not_hang(path, monkeypatch):
    committing, forked, publish = threading.Event(), threading.Event(), Workspace.publish

    def slow_publish(*arguments):
        committing.set()
        forked.wait(20)
        publish(*arguments)

    with mrec.open(path, "w") as record:
        frames = record.trajectory
        monkeypatch.setattr(Workspace, "publish", slow_publish)
        thread = threading.Thread(target=frames.append, args=[water(0)])
        thread.start()
        committing.wait(20)
        child = os.fork()
        if not child:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            try:
                frames[0]
            except mrec.StorageError:
                record.close()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        forked.set()
        thread.join()
    assert (status, list(mrec.open(path).trajectory)) == (0, [water(0)])
