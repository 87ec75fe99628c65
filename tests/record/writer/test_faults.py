"""A stop or a full disk at each step of each kind of write leaves the old or the new record."""

import errno
import itertools
import os
import shutil

import numpy as np
import pytest
from plain_zarr import files_in, read_plain

import molrec_bridge as mrec
from molrec_bridge.codec.write import arrays
from molrec_bridge.record import sequence
from molrec_bridge.record.writer import live


def frame(number, count=2, **columns):
    atoms = {"element": ["H"] * count, "xyz": np.full((count, 3), number + 0.5), **columns}
    return mrec.Frame({"atoms": atoms}, step=number)


OLD = [frame(0), frame(1)]
LATE = frame(3, fx=[1.0, 2.0])
LATE.box, LATE.meta, LATE.time = mrec.Box(np.eye(3) * 9), {"pe": -1.0}, 0.5
#: What is there before, with which layout; then the mode, and the frames of its one commit.
CASES = {
    "create": (None, None, "w", [frame(5)]),
    "replace": (OLD, "packed", "w", [frame(5, 3)]),
    "append packed": (OLD, "packed", "a", [frame(2), frame(3)]),
    "append ragged": (OLD, "ragged", "a", [frame(2), frame(7)]),
    "add columns packed": (OLD, "packed", "a", [frame(2), LATE]),
    "add columns ragged": (OLD, "ragged", "a", [frame(2), LATE]),
    "add an index": ([frame(0, 1), frame(1)], "ragged", "a", [frame(2, 4)]),
    "restructure": (OLD, "packed", "a", [frame(2), frame(3, 3)]),
    "replace a zip": (OLD, "packed", "w", [frame(5)]),
}
QUICK = ("create", "replace", "append packed", "append ragged", "add an index", "replace a zip")
STEPS = ("open", "write", "mkdir", "replace", "unlink", "rmdir", "truncate")


class Disk:
    """Calls `before_step` ahead of everything that changes a file or a folder."""

    def __init__(self, monkeypatch):
        self.before_step = None
        for name in STEPS:
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))
        # Syncing is checked by a test of its own, and would be most of the time of these.
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        monkeypatch.setattr(arrays, "SYNCING_THREADS", 1)
        monkeypatch.setattr(sequence, "_BULK_ROWS", 0)  # so that `extend` is one commit
        monkeypatch.setattr(live, "COMMIT_INTERVAL", float("inf"))
        monkeypatch.setattr(live.LiveTransaction, "start_timer", lambda self: None)

    def _watched(self, name, call):
        def watched(*arguments, **keywords):
            hook = self.before_step
            if hook and (name != "open" or arguments[1] & os.O_CREAT):
                self.before_step = None
                try:
                    hook(name)
                finally:
                    self.before_step = hook
            return call(*arguments, **keywords)

        return watched


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


def write(path, mode, frames, layout=None):
    with mrec.open(path, mode, layout=layout) as record:
        record.trajectory.extend(frames)


def frames_at(path):
    return list(mrec.open(path).trajectory) if path.exists() else None


def prepared(case, folder):
    old, layout, mode, given = CASES[case]
    folder.mkdir()
    path = folder / ("a.mrec.zip" if "zip" in case else "a.mrec")
    if old:
        write(path, "w", old, layout)
    return path, old, mode, given, old + given if mode == "a" else given


def assert_can_go_on(path, found):
    """The next writer needs no repair, and clears up after the last."""
    mode, kept = ("w", []) if path.suffix == ".zip" else ("a", found or [])
    count = kept[-1]["atoms"].count if kept else 2
    more = frame(9, count, fx=[7.0] * count)
    write(path, mode, [more])
    assert frames_at(path) == [*kept, more]
    assert mrec.validate(path).errors == []
    assert os.listdir(path.parent) == [path.name]
    assert not [p for p in path.rglob("*") if p.name.startswith("__") or "-tmp" in p.name]
    if path.is_dir():
        rows = np.concatenate([each["atoms"]["xyz"] for each in [*kept, more]])
        assert np.array_equal(read_plain(path, "trajectory/atoms/xyz").reshape(-1, 3), rows)


def published(folder):
    hidden = ("__staging", ".partial", ".packing")
    return {k: v for k, v in files_in(folder).items() if not any(word in k for word in hidden)}


@pytest.mark.parametrize("case", CASES)
def test_a_stop_at_each_step(case, disk, tmp_path):
    """A copy of the folder, taken just before a step, is what a kill there would leave."""
    path, old, mode, given, new = prepared(case, tmp_path / "live")
    outcomes, seen = [], []

    def stop_here(_):
        copy = shutil.copytree(path.parent, tmp_path / "stopped") / path.name
        outcomes.append(frames_at(copy))
        assert outcomes[-1] in (old, new)
        state = published(copy.parent)
        if state not in seen or len(outcomes) % 16 == 0:
            seen.append(state)
            assert not outcomes[-1] or mrec.validate(copy).errors == []
            assert_can_go_on(copy, outcomes[-1])
        shutil.rmtree(copy.parent)

    disk.before_step = stop_here
    write(path, mode, given)
    disk.before_step = None
    assert [found for found, _ in itertools.groupby(outcomes)] == [old, new]


@pytest.mark.parametrize(
    "case", [c if c in QUICK else pytest.param(c, marks=pytest.mark.slow) for c in CASES]
)
def test_a_full_disk_at_each_step(case, disk, tmp_path):
    original, old, mode, given, new = prepared(case, tmp_path / "original")
    for fails_at in itertools.count():
        path = shutil.copytree(original.parent, tmp_path / "full") / original.name
        steps = itertools.count()

        def fill_up(name, steps=steps, fails_at=fails_at):
            if name in ("open", "write", "mkdir", "replace") and next(steps) == fails_at:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        disk.before_step = fill_up
        try:
            write(path, mode, given)
        except mrec.StorageError as error:
            assert f"{path}: cannot write it: No space left" in str(error)
            allowed = [old, new]
        else:
            allowed = [new]
        disk.before_step = None
        found = frames_at(path)
        assert found in allowed
        assert os.listdir(path.parent) == [path.name] * (found is not None)
        if found == old and (mode == "w" or fails_at == 0):
            assert files_in(path.parent) == files_in(original.parent)
        elif fails_at % 3 == 0:
            assert_can_go_on(path, found)
        shutil.rmtree(path.parent)
        if next(steps) <= fails_at:
            break
    assert fails_at > 5


@pytest.mark.parametrize("case", CASES)
def test_what_is_committed_is_synced_first(case, tmp_path, monkeypatch):
    path, _, mode, given, _ = prepared(case, tmp_path / "live")
    unsynced, real = set(), {name: getattr(os, name) for name in ("write", "fsync", "replace")}

    def assert_synced(folder):
        files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
        # The journal is no part of a commit, and has only a kill to outlast.
        files = (file for file in files if file.name != "__journal")
        assert not [file for file in files if file.stat().st_ino in unsynced]

    def write_(descriptor, data):
        unsynced.add(os.fstat(descriptor).st_ino)
        return real["write"](descriptor, data)

    def replace(source, target):
        if target == f"{path}/trajectory/zarr.json" or target in (str(path), f"{path}/__next"):
            assert_synced(path.parent if path.suffix != ".zip" else tmp_path / "none")
            commits.append(target)
        real["replace"](source, target)

    commits = []
    monkeypatch.setattr("molrec_bridge.storage.files.exchange", lambda first, second: False)
    monkeypatch.setattr(os, "write", write_)
    monkeypatch.setattr(os, "fsync", lambda file: unsynced.discard(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", replace)
    write(path, mode, given)
    assert commits
    assert_synced(path.parent)


def test_many_commits_across_shards(tmp_path, disk):
    """A last chunk that grows is written anew each time, until its shard is compacted."""
    rows = np.random.default_rng(0).random((520, 500, 3))
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        for number, values in enumerate(rows):
            record.trajectory.append(mrec.Frame({"atoms": {"xyz": values}}, meta={"pe": number}))
            if number % 7 == 0 or number % 255 in (0, 1, 254):
                record.flush()
    assert np.array_equal(read_plain(tmp_path / "a.mrec", "trajectory/atoms/xyz"), rows)
    assert read_plain(tmp_path / "a.mrec", "trajectory/meta/pe").tolist() == list(range(520))
    assert sum(map(len, files_in(tmp_path / "a.mrec").values())) < rows.nbytes + 100_000
