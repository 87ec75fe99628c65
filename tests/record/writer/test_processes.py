"""Real processes, killed, ended without closing, or writing while others read."""

import os
import subprocess
import sys
import time

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from generators import water
from places import SUPPORT
from plain_zarr import files_in

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory
from molrec_bridge.codec.write.sequence import SequenceWriter
from molrec_bridge.storage.commit import ownership
from molrec_bridge.storage.stores.locations import Location

PRELUDE = f"""
import sys, time
sys.path.insert(0, {str(SUPPORT)!r})
import molrec_bridge as mrec
from generators import water
path = sys.argv[1]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


@pytest.fixture
def start(path):
    jobs = []

    def start(script):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [sys.executable, "-u", "-c", PRELUDE + script, path]
        jobs.append(subprocess.Popen(arguments, text=True, **pipes))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()
        job.communicate()


def growing(number):
    """A key comes at every third frame, and the atoms change at the eighth."""
    return water(number, 3 + number // 8 % 2, **{f"key{number // 3 % 9}": number})


GROWING = """
record = mrec.open(path, "a")
for number in range(len(record.trajectory), 10**6):
    key = f"key{number // 3 % 9}"
    record.trajectory.append(water(number, 3 + number // 8 % 2, **{key: number}))
    record.flush()
    print(number + 1)
"""


def test_kills_at_random_moments(start, path):
    for delay in np.random.default_rng(0).random(10) * 0.15:
        job = start(GROWING)
        printed = job.stdout.readline()
        time.sleep(delay)
        job.kill()
        flushed = int((printed + job.stdout.read()).split()[-1])
        frames = list(mrec.open(path).trajectory)
        assert len(frames) in (flushed, flushed + 1)
        assert frames == [growing(number) for number in range(len(frames))]
        assert mrec.validate(path).errors == []
    assert mrec.open(path).trajectory.layout == "ragged"


def test_kills_while_replacing(start, path):
    script = """
for number in range(10**6):
    with mrec.open(path, "w") as record:
        record.trajectory.append(water(number, 3 + number))
    print(number)
"""
    for delay in np.random.default_rng(1).random(5) * 0.1:
        job = start(script)
        job.stdout.readline()
        time.sleep(delay)
        job.kill()
        job.wait()
        (frame,) = mrec.open(path).trajectory
        assert frame == water(frame.step // 10, 3 + frame.step // 10)


def test_a_frame_is_committed_with_no_other_call(start, path):
    job = start("""
record = mrec.open(path, "w")
record.trajectory.extend(water(number) for number in range(5))
print("given")
input()
""")
    job.stdout.readline()
    time.sleep(2)
    job.kill()
    assert list(mrec.open(path).trajectory) == [water(number) for number in range(5)]


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("1 / 0", 1), ("sys.exit(3)", 3)])
def test_an_exit_without_close(start, path, ending, status):
    script = 'record = mrec.open(path, "w")\nrecord.trajectory.extend(map(water, range(5)))\n'
    assert start(script + ending).wait() == status
    assert len(mrec.open(path).trajectory) == 5 and os.listdir(path.parent) == ["a.mrec"]


def test_a_second_writer_and_a_dead_one(start, path):
    job = start('r = mrec.open(path, "w"); r.trajectory.append(water(0)); print(); input()')
    job.stdout.readline()
    for mode in "wa":
        with pytest.raises(mrec.LockedError, match="a.mrec is being written by another process"):
            mrec.open(path, mode)
    job.kill()
    job.wait()
    with mrec.open(path, "a") as record:
        record.trajectory.append(water(1))
    assert len(mrec.open(path).trajectory) == 2 and os.listdir(path.parent) == ["a.mrec"]


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_reading_beside_a_busy_writer(start, path, layout):
    job = start(f"""
record = mrec.open(path, "w", layout={layout!r})
for number in range(10**6):
    record.trajectory.append(water(number, **{{f"key{{number // 3 % 9}}": number}}))
    record.flush()
    print() if not number else None
""")
    job.stdout.readline()
    record, seen = mrec.open(path), 0
    while seen < 40:
        assert job.poll() is None, job.stderr.read()
        record.refresh()
        assert len(record.trajectory) >= seen
        seen = len(record.trajectory)
        for number in (0, seen - 1):
            assert record.trajectory[number] == water(number, **{f"key{number // 3 % 9}": number})


def test_a_failed_background_commit_is_raised_by_the_next_call(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    record = mrec.open(path, "w")
    frames = record.trajectory
    frames.extend([water(0), water(1)])
    monkeypatch.setattr(SequenceWriter, "commit", full)
    ownership.writer_of(Location.of(path))._transaction._timer.join()
    with pytest.raises(mrec.StorageError, match="No space left"):
        frames.append(water(2))
    monkeypatch.undo()
    assert list(mrec.open(path).trajectory) == [water(0), water(1)]


def test_a_notebook_cell_run_again(path):
    first = Trajectory(path, "w")
    for _ in range(3):
        first.write(molecule("H2O"))
    assert len(ase.io.read(path, ":")) == 3
    second = Trajectory(path, "a")
    second.write(molecule("H2O"))
    with pytest.raises(mrec.InputError, match="opened again"):
        first.write(molecule("H2O"))
    assert len(bridge.universe(path).trajectory) == 4
    second.close()


def test_a_reader_never_mixes_two_records(path):
    def write(numbers):
        with mrec.open(path, "w") as record:
            record.trajectory.extend(map(water, numbers))

    write(range(3))
    reader = mrec.open(path)
    assert len(reader.trajectory) == 3
    write(range(100, 103))
    with pytest.raises(mrec.StorageError, match="replaced.*refresh"):
        reader.trajectory[1]
    reader.refresh()
    assert reader.trajectory[1] == water(101)


@pytest.mark.parametrize("append", [False, True])
def test_an_interrupted_write_changes_nothing(path, append):
    def images():
        yield from [molecule("H2O")] * 600
        yield molecule("CH4")
        raise KeyboardInterrupt

    ase.io.write(path, [molecule("H2O")] * 2)
    with pytest.raises(KeyboardInterrupt):
        ase.io.write(path, images(), append=append)
    assert len(ase.io.read(path, ":")) == 2 and os.listdir(path.parent) == ["a.mrec"]
    assert mrec.validate(path) == mrec.Report() and not list(path.glob("__*"))


def test_writing_what_is_being_read(path):
    images = [molecule("H2O") for _ in range(600)]
    ase.io.write(path, images)
    ase.io.write(path, ase.io.iread(path, "::2"))
    ase.io.write(path, ase.io.iread(path), append=True)
    assert ase.io.read(path, ":") == images


@pytest.mark.parametrize("inside", ["notes.txt", "zarr.json", "meta/zarr.json"])
def test_a_directory_that_is_no_record_is_never_replaced(path, inside):
    (path / inside).parent.mkdir(parents=True)
    (path / inside).write_text("{}")
    for append in (False, True):
        with pytest.raises(mrec.RecordExistsError, match="never replaced"):
            ase.io.write(path, molecule("H2O"), append=append)
    assert files_in(path.parent) == {f"a.mrec/{inside}": b"{}"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_read_only_folder(start, path):
    with mrec.open(path, "w", units="metal") as record:
        record.trajectory.append(water(0))
    # Permissions do not bind root, so the job, once it has imported all it needs, stops being root.
    job = start("""
import os, tempfile, shutil
folder = tempfile.mkdtemp()
copy = shutil.copytree(path, f"{folder}/a.mrec")
with mrec.open(copy, "a") as record:
    assert record.trajectory[0] == water(0) and mrec.validate(copy).ok
os.chmod(folder, 0o555)
user = os.geteuid()
os.seteuid(user or 65534)
try:
    assert mrec.open(copy).trajectory[0] == water(0) and mrec.validate(copy).ok
    mrec.open(copy, "a")
finally:
    os.seteuid(user)
    os.chmod(folder, 0o755)
    shutil.rmtree(folder)
""")
    assert job.communicate()[1].endswith("a.mrec: cannot write it: Permission denied\n")


def test_reading_writes_nothing(path):
    ase.io.write(path, [molecule("H2O")] * 2)

    def stamps():
        return {file: file.stat().st_mtime_ns for file in [path.parent, *path.parent.rglob("*")]}

    before = stamps()
    assert len(ase.io.read(path, ":")) == len(list(bridge.universe(path).trajectory)) == 2
    assert mrec.validate(path).ok and mrec.open(path)._repr_html_()
    assert stamps() == before
