"""A frame that has been written survives its process."""

import os
import platform
import shutil
import threading
import time
import warnings

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from generators import random_sequence, water
from plain_zarr import attributes, edit_attributes, files_in, read_plain

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory
from molrec_bridge.record import sequence
from molrec_bridge.storage import files
from molrec_bridge.storage.commit import ownership


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


def waters(stop, start=0):
    return [water(number) for number in range(start, stop)]


def opened(path, frames, mode="w", **options):
    record = mrec.open(path, mode, **options)
    record.trajectory.extend(frames)
    return record


def frames_at(path, **options):
    return list(mrec.open(path, **options).trajectory)


@pytest.fixture
def left(path, killed):
    """A record with one committed frame, and four in the journal of a dead writer."""
    killed(lambda: opened(path, waters(5)))
    assert len(read_plain(path, "trajectory/atoms/x")) == 1
    return path


_left_open = []


def relax(path):
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1, seed=1)
    atoms.calc = EMT()
    _left_open.append(Trajectory(path, "w", atoms) if ".mrec" in path else path)
    BFGS(atoms, trajectory=_left_open[-1], logfile=None).run(fmax=0.01)


def test_a_relaxation_in_a_pool_keeps_what_traj_keeps(tmp_path, fork, no_timer):
    paths = [str(tmp_path / name) for name in ("a.mrec", "a.traj")]
    with fork.Pool(1) as pool:
        pool.map(relax, paths)
    ours, theirs = (ase.io.read(path, ":") for path in paths)
    assert len(theirs) > 5 and ours == theirs
    for a, b in zip(ours, theirs, strict=True):
        assert a.get_potential_energy() == b.get_potential_energy()
        assert np.array_equal(a.get_forces(), b.get_forces())


def test_a_long_list_is_committed_and_not_written_twice(path, killed, monkeypatch):
    monkeypatch.setattr(sequence, "_BULK_ROWS", 12)

    def write():
        record = opened(path, waters(4))
        record.trajectory.extend(iter(waters(9, 4)))
        return record

    killed(write)
    assert len(read_plain(path, "trajectory/atoms/x")) == 4
    assert frames_at(path) == waters(9)


def test_a_relaxation_is_whole_while_its_pool_still_runs(tmp_path, fork):
    paths = [str(tmp_path / name) for name in ("a.traj", "a.mrec")]
    with fork.Pool(1) as pool:
        pool.map(relax, paths)
        theirs, ours = (ase.io.read(path, ":") for path in paths)
    assert len(theirs) > 5 and ours == theirs


def test_a_reader_does_not_wait_for_a_writer_that_goes_on(left, monkeypatch):
    def write_more(seconds):
        with open(left / "__journal", "ab") as file:
            file.write(b"more")

    monkeypatch.setattr(ownership, "QUIET_SECONDS", 600)
    monkeypatch.setattr(time, "sleep", write_more)
    assert ownership.moves_on(str(left))


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(("mode", "old"), [("w", 0), ("w", 1), ("x", 0), ("a", 0), ("a", 1)])
def test_every_mode(path, killed, mode, old, count):
    images = [molecule(name) for name in ("H2O", "H2O", "CH4", "H2O")][:count]
    if old:
        ase.io.write(path, molecule("NH3"))

    def work():
        trajectory = Trajectory(path, mode)
        for atoms in images:
            trajectory.write(atoms)
        return trajectory

    killed(work)
    assert ase.io.read(path, ":") == [molecule("NH3")] * (old and mode == "a") + images
    assert mrec.open(path).status["state"] == "running"


@pytest.mark.parametrize("seed", range(8))
def test_recovered_frames_are_those_of_a_closed_record(path, killed, seed):
    frames = random_sequence(seed, same_atoms=seed % 2)
    killed(lambda: opened(path, frames, sync=False))
    opened(path.with_name("closed.mrec"), frames, sync=False).close()
    assert frames_at(path, sync=False) == frames_at(path.with_name("closed.mrec"))


def test_frames_after_a_flush_and_a_truncation(path, killed):
    def work():
        record = opened(path, waters(4))
        record.flush()
        record.trajectory.extend(waters(6, 4))
        record.trajectory.truncate(2)
        record.trajectory.extend(waters(10, 7))
        return record

    killed(work)
    assert frames_at(path) == waters(2) + waters(10, 7)


def test_frames_written_while_commits_run(path, killed):
    def work():
        record = opened(path, waters(1), sync=False)

        def commit_for_ever():
            while True:
                record.flush()
                time.sleep(0.001)

        threading.Thread(target=commit_for_ever, daemon=True).start()
        for frame in waters(60, 1):
            record.trajectory.append(frame)
            time.sleep(0.0005)
        return record

    killed(work)
    assert frames_at(path) == waters(60)


def test_precision_reaches_a_column_that_only_the_journal_has(path, killed):
    late = water(1)
    late["atoms"].update(fx=[0.123] * 3, fy=[0.0] * 3, fz=[0.0] * 3)
    killed(lambda: opened(path, [water(0), late], precision={"forces": 0.25}))
    opened(path.with_name("b.mrec"), [water(0), late], precision={"forces": 0.25}).close()
    assert frames_at(path) == frames_at(path.with_name("b.mrec")) != [water(0), late]


def test_an_mdanalysis_writer(path, killed):
    def work():
        universe, writer = mda.Universe.empty(3, trajectory=True), mda.Writer(str(path))
        for number in range(4):
            universe.atoms.positions = np.full((3, 3), number)
            writer.write(universe)
        return writer

    killed(work)
    assert [ts.positions[0, 0] for ts in bridge.universe(path).trajectory] == [0, 1, 2, 3]


@pytest.mark.parametrize("opener", ["read", "append", "command", "failed overwrite"])
def test_any_opener_folds_it_in(left, opener, command):
    if opener == "command":
        command("info", left)
    elif opener == "failed overwrite":
        with pytest.raises(mrec.InputError):
            ase.io.write(left, [None])
    else:
        mrec.open(left, opener[0]).close()
    assert read_plain(left, "trajectory/meta/pe").tolist() == [0, -1, -2, -3, -4]
    assert not [*left.glob("__*"), *left.parent.glob(".*")] and mrec.validate(left).ok


def test_a_journal_is_never_applied_twice(left):
    spent = (left / "__journal").read_bytes()
    assert frames_at(left) == waters(5)
    (left / "__journal").write_bytes(spent)
    assert frames_at(left) == waters(5) and not (left / "__journal").exists()


@pytest.mark.parametrize("last", [water(2), water(2, 4)], ids=["in place", "rewritten"])
def test_a_kill_at_each_step_of_a_recovery(path, killed, monkeypatch, last):
    killed(lambda: opened(path, [*waters(2), last]))
    copies = []

    def copying_first(call):
        def step(*paths, **keywords):
            if ("__" in str(paths) and "__staging/" not in str(paths[-1])) or is_marker(paths[-1]):
                copies.append(shutil.copytree(path, path.with_name(f"{len(copies)}.mrec")))
            return call(*paths, **keywords)

        return step

    def is_marker(name):
        return str(name).endswith("trajectory/zarr.json")

    with monkeypatch.context() as patch:
        for module, name in [(os, "replace"), (os, "unlink"), (files, "exchange")]:
            patch.setattr(module, name, copying_first(getattr(module, name)))
        mrec.open(path, sync=False)
    assert len(copies) >= 2
    for copy in copies:
        assert frames_at(copy, sync=False) == [*waters(2), last]


def test_a_journal_is_never_applied_to_another_record(left):
    other = left.with_name("b.mrec")
    opened(other, waters(1)).close()
    shutil.copy(left / "__journal", other)
    with pytest.warns(mrec.LossWarning, match="written for another record"):
        assert frames_at(other) == waters(1)


def test_frames_that_another_tool_added_are_not_taken_for_the_journals(left):
    entries = (left / "__journal").read_bytes()
    (left / "__journal").unlink()
    notes = attributes(left, "trajectory")["molrec_bridge"]
    opened(left, waters(15, 10), "a").close()
    edit_attributes(left, "trajectory", molrec_bridge=notes)
    (left / "__journal").write_bytes(entries)
    with pytest.warns(mrec.LossWarning, match="its frames are not added"):
        assert frames_at(left) == [water(0), *waters(15, 10)]


@pytest.mark.parametrize(("keep", "frames"), [(-1, 4), (-200, 4), (30, 1), (3, 1), (0, 1)])
def test_a_torn_tail(left, keep, frames):
    (left / "__journal").write_bytes((left / "__journal").read_bytes()[:keep])
    opened(left, [water(9)], "a").close()
    assert frames_at(left) == [*waters(frames), water(9)]


def test_a_damaged_journal_gives_no_wrong_frame(left):
    data, kept = (left / "__journal").read_bytes(), set()
    for place in [0, 7, 9, 13, *range(20, len(data), len(data) // 9), len(data) - 1]:
        copy = shutil.copytree(left, left.with_name(f"{place}.mrec"))
        (copy / "__journal").write_bytes(
            data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]
        )
        with pytest.warns(mrec.LossWarning, match="__journal is damaged"):
            frames = frames_at(copy, sync=False)
        assert frames == waters(len(frames))
        kept.add(len(frames))
    assert kept == {1, 2, 3, 4}


def test_a_journal_past_a_limit_is_kept(left):
    limits = mrec.Limits(frame_bytes=300)
    with pytest.warns(mrec.LossWarning, match="frame_bytes=300"):
        assert len(mrec.open(left, limits=limits).trajectory) == 1
    with pytest.raises(mrec.LimitError, match="__journal"):
        mrec.open(left, "a", limits=limits)
    assert frames_at(left) == waters(5)


def test_a_reader_that_cannot_write_is_warned(left, monkeypatch):
    def refuse(self, seconds=0):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(ownership.FileLock, "acquire", refuse)
    before = files_in(left.parent)
    with pytest.warns(mrec.LossWarning, match="last frames.*__journal.*Permission denied"):
        assert frames_at(left) == waters(1)
    with pytest.raises(mrec.InputError, match="strict"):
        mrec.open(left, strict=True)
    assert files_in(left.parent) == before


def test_a_zip_of_a_killed_run_warns_and_its_journal_is_not_copied(left):
    packed = shutil.make_archive(left, "zip", left)
    with pytest.warns(mrec.LossWarning, match="last frames.*zip"):
        mrec.convert(packed, left.with_name("b.mrec"))
    assert not (left.with_name("b.mrec") / "__journal").exists()


@pytest.mark.parametrize("lock", [True, False])
def test_a_live_writers_journal_is_left_alone(path, fork, no_timer, lock):
    ours, theirs = fork.Pipe()

    def job():
        with opened(path, waters(3), lock=lock):
            theirs.send("written")
            theirs.recv()

    process = fork.Process(target=job, daemon=True)
    process.start()
    assert ours.poll(30)
    os.utime(path / "__journal", (0, 0))
    before = files_in(path.parent), path.parent.stat().st_mtime_ns
    with pytest.warns(mrec.LossWarning, match="last frames.*still runs"):
        assert frames_at(path) == waters(1)
    with pytest.raises(mrec.LockedError):
        mrec.open(path, "a", lock=False)
    assert (files_in(path.parent), path.parent.stat().st_mtime_ns) == before
    process.kill()
    process.join()
    assert frames_at(path, lock=lock) == waters(3)


@pytest.mark.parametrize("lock", [True, False])
def test_openers_at_once_all_see_every_frame(left, fork, lock):
    barrier = fork.Barrier(4)

    def job(mode):
        barrier.wait()
        with mrec.open(left, mode, lock=lock) as record:
            assert list(record.trajectory) == waters(5)

    processes = [fork.Process(target=job, args=(mode,)) for mode in "rrar"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert frames_at(left) == waters(5)


@pytest.mark.parametrize("copy_file", [os.link, shutil.copy])
def test_a_copy_of_a_running_record_is_a_record_of_its_own(path, no_timer, copy_file):
    with opened(path, waters(3)) as record:
        copy = shutil.copytree(path, path.with_name("b.mrec"), copy_function=copy_file)
        opened(copy, [water(9)], "a").close()
        record.trajectory.append(water(3))
    assert frames_at(path) == waters(4) and frames_at(copy) == [*waters(3), water(9)]


def test_another_machines_journal_is_given_time_to_go(left, monkeypatch):
    """Its writer may be alive, behind a lock that this node cannot see."""
    monkeypatch.setattr(platform, "node", lambda: "another node")
    monkeypatch.setattr(ownership, "QUIET_SECONDS", 600)
    data = (left / "__journal").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds: (left / "__journal").unlink())
        assert frames_at(left) == waters(1)
    (left / "__journal").write_bytes(data)
    os.utime(left / "__journal", (0, 0))
    assert frames_at(left) == waters(5)


def test_another_machines_unlocked_journal_waits_for_a_writer(path, killed, monkeypatch):
    killed(lambda: opened(path, waters(3), lock=False))
    monkeypatch.setattr(platform, "node", lambda: "another node")
    os.utime(path / "__journal", (0, 0))
    with pytest.warns(mrec.LossWarning, match="may still run on another machine"):
        assert frames_at(path) == waters(1)
    mrec.open(path, "a", lock=False).close()
    assert frames_at(path) == waters(3)


def warnings_of_writing(path, in_with_block):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trajectory = Trajectory(path, "w")
        if in_with_block:
            trajectory.__enter__()
        trajectory.write(molecule("H2O"))
        trajectory.write(molecule("H2O"))
        trajectory.close()
    return [str(each.message) for each in caught if each.category is mrec.LossWarning]


def test_a_zip_in_a_worker_warns_unless_a_with_block_closes_it(path, fork):
    packed = path.with_name("a.mrec.zip")
    with fork.Pool(1) as pool:
        (message,) = pool.apply(warnings_of_writing, (packed, False))
        assert "a.mrec.zip is a zip" in message and "worker" in message
        assert pool.apply(warnings_of_writing, (packed, True)) == []
        assert pool.apply(warnings_of_writing, (path, False)) == []
    assert warnings_of_writing(packed, False) == []


def test_collecting_a_killed_run_does_not_make_it_a_changed_file(path, killed):
    def run():
        trajectory = Trajectory(path, "w")
        for _ in range(3):
            trajectory.write(molecule("H2O"))
        return trajectory

    killed(run)
    output = path.with_name("set.mrec")
    assert mrec.collect(path, output).frames == 3
    assert mrec.collect(path, output, append=True).changed == []
