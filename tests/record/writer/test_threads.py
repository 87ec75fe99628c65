"""Several threads that use one writer."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ase.io
import MDAnalysis as mda
import pytest
from ase import Atoms

import molrec_bridge as mrec
import molrec_bridge.mdanalysis
from molrec_bridge.ase import Trajectory

FRAMES = 600


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(write):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(FRAMES)))


def test_the_core(tmp_path):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        in_threads(
            lambda n: record.trajectory.append(mrec.Frame({"a": {"n": [n] * (1 + n // 99)}}))
        )
    stored = [frame["a"]["n"].tolist() for frame in mrec.open(tmp_path / "a.mrec").trajectory]
    assert sorted(stored) == [[n] * (1 + n // 99) for n in range(FRAMES)]


def test_ase(tmp_path):
    images = [Atoms([1 + n % 7] * (1 + n % 3), info={"n": n}) for n in range(FRAMES)]
    with Trajectory(tmp_path / "a.mrec", "w") as trajectory:
        in_threads(lambda n: trajectory.write(images[n]))
    assert sorted(ase.io.read(tmp_path / "a.mrec", ":"), key=lambda a: a.info["n"]) == images


def test_mdanalysis(tmp_path):
    universes = [mda.Universe.empty(2, trajectory=True) for _ in range(FRAMES)]
    for number, universe in enumerate(universes):
        universe.atoms.positions = number
    with mda.Writer(str(tmp_path / "a.mrec"), 2) as writer:
        in_threads(lambda n: writer.write(universes[n]))
    stored = mrec.open(tmp_path / "a.mrec").trajectory.column("atoms", "x")[:, 1]
    assert sorted(stored) == list(range(FRAMES))


# In a process of its own, since a deadlock would also hang the exit.
REOPENED_WHILE_COLLECTED = """
import gc, sys, threading, time
import molrec_bridge as mrec
from ase import Atoms
from molrec_bridge.ase import Trajectory
from molrec_bridge.storage.commit.workspace import Workspace

path, committing, publish = sys.argv[1], threading.Event(), Workspace.publish

def collect_in_the_background_commit(workspace, readers):
    if threading.current_thread() is not threading.main_thread():
        committing.set()
        time.sleep(0.3)  # until the main thread waits to close this writer
        gc.collect()
    publish(workspace, readers)

Workspace.publish = collect_in_the_background_commit
gc.disable()
if sys.argv[2] == "core":
    writer = mrec.open(path, "w")
    writer.trajectory.extend([mrec.Frame({"a": {"n": [1]}})] * 2)
else:
    writer = Trajectory(path, "w")
    for _ in range(2):
        writer.write(Atoms("H"))
writer._cycle = writer
del writer
committing.wait()
print(len(mrec.open(path, "a").trajectory))
"""


@pytest.mark.parametrize("kind", ["core", "ase"])
def test_reopening_while_a_commit_collects_the_dropped_writer(tmp_path, kind):
    command = [sys.executable, "-c", REOPENED_WHILE_COLLECTED, tmp_path / "a.mrec", kind]
    assert subprocess.check_output(command, text=True, timeout=30) == "2\n"
