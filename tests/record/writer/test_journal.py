"""A frame that has been written survives its process."""

import os
import shutil
import threading
import time
import zipfile

import ase.io
import fsspec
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
from molrec_bridge.codec import journal
from molrec_bridge.record import sequence
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.seals import OURS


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


@pytest.mark.parametrize(("name", "atoms"), [("a.mrec", 3), ("a.mrec", 5000), ("a.mrec.zip", 3)])
def test_an_mdanalysis_writer(tmp_path, killed, name, atoms):
    def work():
        universe = mda.Universe.empty(atoms, trajectory=True)
        writer = mda.Writer(str(tmp_path / name), format="MREC")
        for number in range(4):
            universe.atoms.positions = np.arange(3 * atoms).reshape(atoms, 3) + number
            writer.write(universe)
        return writer

    killed(work)
    last_values = [ts.positions[-1, -1] for ts in bridge.universe(tmp_path / name).trajectory]
    assert last_values == [3 * atoms - 1 + number for number in range(4)]


def test_a_journal_stays_small(path, killed, monkeypatch):
    monkeypatch.setattr(journal, "MOST_BYTES", 2000)
    killed(lambda: opened(path, waters(12), sync=False))
    assert 1 < len(read_plain(path, "trajectory/atoms/x")) < 12 and frames_at(path) == waters(12)


def test_sections_survive_as_frames_do(path, killed):
    def work():
        record = opened(path, waters(3))
        record.observables["gap"] = mrec.Observable([1.0, 2.0], "gap")
        for name in ("heat", "work"):
            record.observables[name] = mrec.Observable([3.0], name, steps=[len(name)])
        record.observables["late"] = mrec.Observable([4.0], "late", steps=[9])
        record.attachments["in.txt"] = b"run 3"
        record["notes"] = {"by": "me"}
        record.status = {"state": "halfway"}
        return record

    killed(work)
    record = mrec.open(path)
    assert record.observables["gap"].values.tolist() == [1, 2] and len(record.trajectory) == 3
    assert (record.attachments["in.txt"], record["notes"]) == (b"run 3", {"by": "me"})
    assert record.status == {"state": "halfway"} and mrec.validate(path).errors == []
    assert [record.observables[name].steps[0] for name in ("heat", "work", "late")] == [4, 4, 9]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_zip_is_a_folder_until_it_is_closed(path, killed, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "exchange", lambda first, second: False)
    packed = path.with_name("a.mrec.zip")
    opened(packed, [water(9)]).close()
    killed(lambda: opened(packed, waters(4)))
    assert frames_at(packed) == waters(4)
    opened(packed, [water(4)], "a").close()
    with zipfile.ZipFile(packed) as archive:
        archive.extractall(path)
    assert read_plain(path, "trajectory/meta/pe").tolist() == [0, -1, -2, -3, -4]
    assert not [*path.glob("__*"), *path.parent.glob(".*")]


def test_a_loop_of_appends(path, killed):
    images = [molecule(name) for name in ["H2O"] * 4 + ["CH4", "NH3", "H2O"]]

    def work():
        for atoms in images:
            ase.io.write(path, atoms, append=True)

    killed(work)
    assert (path / "__journal").exists() and not list(path.parent.glob(".*"))
    assert ase.io.read(path, ":") == images


@pytest.mark.parametrize("place", ["folder", "zip", "url"])
def test_reading_writes_nothing(left, command, place):
    source = left if place == "folder" else shutil.make_archive(left, "zip", left)
    if place == "url":
        fsspec.filesystem("memory").put(str(left), "/killed.mrec", recursive=True)
        source = "memory://killed.mrec"
    before = files_in(left.parent), left.parent.stat().st_mtime_ns
    record = mrec.open(source)
    assert list(record.trajectory) == waters(5) and mrec.validate(source).ok
    assert record.trajectory.values("pe").tolist() == [0, -1, -2, -3, -4]
    assert record.trajectory.steps.tolist() == [0, 10, 20, 30, 40]
    command("info", source)
    assert (files_in(left.parent), left.parent.stat().st_mtime_ns) == before
    for salvage in (False, True):
        copy = left.with_name(f"{salvage}.mrec")
        mrec.convert(source, copy, salvage=salvage)
        assert read_plain(copy, "trajectory/meta/pe").tolist() == [0, -1, -2, -3, -4]
        assert not (copy / "__journal").exists()


def test_the_next_writer_commits_it(left):
    mrec.open(left, "a").close()
    assert read_plain(left, "trajectory/meta/pe").tolist() == [0, -1, -2, -3, -4]
    assert not [*left.glob("__*"), *left.parent.glob(".*")] and mrec.validate(left).ok


def test_it_goes_with_the_record_that_is_replaced(left):
    with pytest.raises(mrec.InputError):
        ase.io.write(left, [None])
    assert frames_at(left) == waters(5)
    reader = mrec.open(left)
    opened(left, [water(9)]).close()
    assert list(reader.trajectory) == [water(9)] and not (left / "__journal").exists()


def test_a_journal_is_never_applied_twice(left):
    spent = (left / "__journal").read_bytes()
    mrec.open(left, "a").close()
    (left / "__journal").write_bytes(spent)
    assert frames_at(left) == waters(5)
    mrec.open(left, "a").close()
    assert frames_at(left) == waters(5) and not (left / "__journal").exists()


def killed_as_in_0_2_0(killed, path, frames):
    """That release also journaled the frames for which it had to rewrite the trajectory."""

    def work():
        record = opened(path, frames[:1])
        Workspace.has_staged = False
        record.trajectory.extend(frames[1:])
        return record

    killed(work)
    assert attributes(path, "trajectory")["nstep"] == 1
    # Nor did it list the record's parts.
    meta = {key: value for key, value in attributes(path, "meta").items() if key != OURS}
    nodes.write_group(str(path / "meta"), meta)


def with_sites(frame, count):
    frame["sites"] = {"weight": np.arange(count, dtype=float)}
    return frame


@pytest.mark.parametrize(
    "frames",
    [[*waters(2), water(2, 4), water(3)], [with_sites(water(n), n + 1) for n in range(3)]],
    ids=["other atoms", "other rows"],
)
def test_frames_that_outgrow_the_committed_layout(path, killed, frames):
    killed_as_in_0_2_0(killed, path, frames)
    assert frames_at(path) == frames and mrec.validate(path).ok


@pytest.mark.parametrize("last", [water(2), water(2, 4)], ids=["in place", "rewritten"])
def test_a_kill_at_each_step_of_a_recovery(path, killed, monkeypatch, last):
    killed_as_in_0_2_0(killed, path, [*waters(2), last])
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
        mrec.open(path, "a", sync=False).close()
    assert len(copies) >= 2
    for copy in copies:
        assert frames_at(copy, sync=False) == [*waters(2), last]


def test_a_journal_is_never_applied_to_another_record(left):
    other = left.with_name("b.mrec")
    opened(other, waters(1)).close()
    shutil.copy(left / "__journal", other)
    with pytest.warns(mrec.LossWarning, match="written for another record"):
        assert frames_at(other) == waters(1)


@pytest.mark.parametrize("is_damaged", [False, True], ids=["of another record", "damaged"])
def test_a_writer_sets_aside_a_journal_that_it_cannot_add(left, is_damaged):
    entries = bytearray((left / "__journal").read_bytes())
    if is_damaged:
        entries[-1] ^= 1
    else:
        opened(left, waters(4)).close()
    (left / "__journal").write_bytes(entries)
    (error,) = mrec.validate(left).errors
    assert "__journal" in error and "not added" in error
    with pytest.raises(mrec.InputError, match="not added"):
        mrec.open(left, "a", strict=True)
    with pytest.warns(mrec.LossWarning) as caught:
        opened(left, [water(9)], "a").close()
    (aside,) = left.parent.glob("a.mrec.journal-*")
    assert aside.read_bytes() == entries and aside.name in str(caught[-1].message)
    assert frames_at(left) == [*waters(4), water(9)]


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


@pytest.mark.parametrize("mode", "ra")
def test_a_journal_past_a_limit_is_kept(left, mode):
    with pytest.raises(mrec.LimitError, match="__journal.*frame_bytes=300"):
        mrec.open(left, mode, limits=mrec.Limits(frame_bytes=300))
    assert frames_at(left) == waters(5)


def test_a_running_writers_frames_are_all_seen(path, fork, no_timer):
    ours, theirs = fork.Pipe()

    def job():
        with opened(path, waters(3)) as record:
            theirs.send("written")
            theirs.recv()
            record.trajectory.extend(waters(900, 3))

    process = fork.Process(target=job, daemon=True)
    process.start()
    assert ours.poll(30)
    early, late = mrec.open(path).trajectory, mrec.open(path)
    assert early[0] == water(0)
    with pytest.raises(mrec.LockedError):
        mrec.open(path, "a")
    ours.send("go on")
    process.join()
    assert list(early) == list(late.trajectory) == waters(3)
    late.refresh()
    assert len(late.trajectory) == 900


@pytest.mark.parametrize("copy_file", [os.link, shutil.copy])
def test_a_copy_of_a_running_record_is_a_record_of_its_own(path, no_timer, copy_file):
    with opened(path, waters(3)) as record:
        copy = shutil.copytree(path, path.with_name("b.mrec"), copy_function=copy_file)
        opened(copy, [water(9)], "a").close()
        record.trajectory.append(water(3))
    assert frames_at(path) == waters(4) and frames_at(copy) == [*waters(3), water(9)]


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
