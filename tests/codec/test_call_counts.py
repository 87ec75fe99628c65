"""The calls and file reads of one frame and one batch, so that a slide fails without a timer.

Each bound is about a fifth above today's count.
"""

import collections
import sys

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from training_sets import LABELS, plain_set

import molrec_bridge.mdanalysis  # noqa: F401
from molrec_bridge import Limits
from molrec_bridge.ase import Trajectory

Counts = collections.namedtuple("Counts", "calls reads")
BATCHES = np.random.default_rng(0).integers(1000, size=(12, 64)).tolist()


def counted(action):
    """The calls that this package makes, to Python and to C. Other libraries' own vary."""
    names = []

    def note(frame, event, function):
        caller = frame.f_back if event == "call" else frame
        is_ours = caller.f_globals.get("__name__", "").startswith("molrec_bridge")
        if is_ours and event in ("call", "c_call"):
            names.append(getattr(function, "__name__", ""))

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return Counts(len(names), names.count("pread") + names.count("preadv"))


def run_of(path, **options):
    positions = np.random.default_rng(0).random((40, 3000, 3), "f4")
    cells = [[30 + number / 9] * 3 + [90] * 3 for number in range(40)]
    universe = mda.Universe.empty(3000).load_new(positions, dimensions=np.array(cells))
    with mda.Writer(str(path), **options) as writer:
        for _ in universe.trajectory:
            writer.write(universe.atoms)
    return mda.Universe.empty(3000).load_new(str(path)).trajectory


@pytest.mark.parametrize(("coordinates", "calls", "reads"), [("split", 40, 3), ("xyz", 20, 1)])
def test_a_frame_for_mdanalysis(tmp_path, coordinates, calls, reads):
    reader = run_of(tmp_path / "a.mrec", coordinates=coordinates)
    first = counted(lambda: reader[30])
    assert first.calls < 125 and first.reads == reads
    for _ in reader:
        pass
    reader[16]
    for step in (lambda: reader[17], reader.next):
        later = counted(step)
        assert later.calls <= calls and later.reads == reads


def test_a_first_pass_with_the_making_of_its_table(tmp_path):
    reader = run_of(tmp_path / "a.mrec", coordinates="xyz")
    whole_pass = counted(lambda: [ts.frame for ts in reader])
    assert whole_pass.calls < 2650


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    path = tmp_path_factory.mktemp("counts") / "set.mrec"
    ase.io.write(path, plain_set(500, count=20) + plain_set(500, count=45))
    return path


def last_batch(read):
    for batch in BATCHES[1:]:
        read(batch)
    return counted(lambda: read(BATCHES[0]))


def test_a_batch_from_memory(training_set):
    frames = Trajectory(training_set)
    calls, reads = last_batch(lambda batch: frames.gather(batch, LABELS))
    assert calls < 95 and reads == 0


def test_a_batch_beyond_the_bound(training_set):
    frames = Trajectory(training_set, limits=Limits(cache_bytes=200_000))
    calls, reads = last_batch(lambda batch: frames.gather(batch, LABELS))
    assert calls < 4200 and 64 * 5 < reads < 64 * 6.5


def test_a_batch_of_atoms(training_set):
    calls, reads = last_batch(Trajectory(training_set).__getitems__)
    assert calls < 64 * 84 and reads == 0
