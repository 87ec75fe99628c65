"""Files are replaced whole and never changed, with and without waiting for the disk."""

import itertools
import os
import shutil
import threading

import numpy as np
import pytest
from plain_zarr import files_in, read_plain

import molrec_bridge as mrec
from molrec_bridge.storage import files
from molrec_bridge.storage.parallel import map_in_threads

FRAMES = [mrec.Frame({"atoms": {"xyz": np.eye(3) * (n + 0.5)}}, step=n) for n in range(3)]


def append(path, frames, **options):
    with mrec.open(path, "a", **options) as record:
        record.trajectory.extend(frames)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_stop_without_sync_leaves_a_whole_record(can_exchange, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(files, "_renameat2", lambda *arguments: -1)
    path, copies = tmp_path / "a.mrec", []
    append(path, FRAMES[:2])

    def after_copying(call):
        def step(*arguments, **keywords):
            copies.append(shutil.copytree(path, tmp_path / f"{len(copies)}.mrec"))
            return call(*arguments, **keywords)

        return step

    with monkeypatch.context() as patch:
        for name in ("write", "replace", "unlink"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        append(path, FRAMES[2:], sync=False)
    outcomes = [list(mrec.open(copy).trajectory) for copy in copies]
    assert [found for found, _ in itertools.groupby(outcomes)] == [FRAMES[:2], FRAMES]
    assert read_plain(path, "trajectory/atoms/xyz")[:, 0, 0].tolist() == [0.5, 1.5, 2.5]
    assert not list(path.rglob(f"*{files.TEMPORARY_SUFFIX}"))


@pytest.mark.parametrize("sync", [True, False])
def test_what_a_kill_left_may_be_shared_with_a_copy(sync, tmp_path):
    path = tmp_path / "a.mrec"
    append(path, FRAMES[:2])
    copy = shutil.copytree(path, tmp_path / "copy.mrec", copy_function=os.link)
    before = files_in(copy)
    marker = "trajectory/zarr.json"
    os.link(copy / marker, path / f"{marker}{files.TEMPORARY_SUFFIX}")
    append(path, FRAMES[2:], sync=sync)
    assert list(mrec.open(path).trajectory) == FRAMES
    assert files_in(copy) == before


def test_a_failure_in_another_thread_is_raised_once_all_have_ended():
    caller, together, ended = threading.get_ident(), threading.Barrier(4, timeout=30), []

    def fail_elsewhere(item):
        together.wait()
        ended.append(item)
        if threading.get_ident() != caller:
            raise OSError("full")

    with pytest.raises(OSError, match="full"):
        map_in_threads(fail_elsewhere, range(4), threads=4)
    assert sorted(ended) == [0, 1, 2, 3]
