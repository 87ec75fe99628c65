"""`Atoms` that are read together are those that are read one by one."""

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from comparing import assert_same_atoms, assert_same_images
from places import PROJECT
from training_sets import plain_set, varied_set

import molrec_bridge
from molrec_bridge import Box, Frame
from molrec_bridge.ase import Trajectory
from molrec_bridge.codec.read.reader import SequenceReader


def check(frames, images):
    # With each frame three times, even a kind of frame that occurs once is stacked.
    order = np.random.default_rng(0).permutation(3 * len(images)) % len(images)
    expected = [images[i] for i in order]
    assert_same_images(frames.__getitems__(order.tolist()), expected)
    assert_same_images(list(frames[order]), expected)


@pytest.mark.parametrize(("numbers", "mmap"), [(None, False), (None, True), ([29, 79], True)])
def test_a_varied_set(here, numbers, mmap):
    images = varied_set(30, seed=1, numbers=numbers)
    images[3].info["nested"] = {"list": [1, 2.5], "array": np.arange(4)}
    images[4].arrays["note"] = np.array(["abc"] * len(images[4]))
    images[5].calc = EMT(asap_cutoff=True)
    images[5].get_forces()
    images[6].set_celldisp([1.0, 2, 3])
    ase.io.write("set.mrec", images)
    check(Trajectory("set.mrec", mmap=mmap), images)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", sorted(PROJECT.glob("fixtures/archive/*/*.mrec*")), ids=str)
def test_archived_records(path):
    single = Trajectory(path)
    check(Trajectory(path, mmap=True), [single[i] for i in range(len(single))])


def test_frames_of_the_core_in_other_units(here):
    with molrec_bridge.open("nm.mrec", "w") as record:
        for step in range(5):
            count = 1 + step % 3
            columns = {name: np.arange(count) / 7 for name in ("x", "y", "z", "vx", "vy", "vz")}
            columns |= {"element": ["C"] * count, "name": ["C" * (1 + step)] * count}
            meta = {"pe": step, "count": np.int32(step), "options": {"a": [step]}}
            units = {"length": "nm", "energy": "kJ/mol", "time": "fs"}
            frame = Frame({"atoms": columns}, box=Box(np.eye(3) * 2), meta=meta, units=units)
            frame.step, frame.time = step, 2.0 * step
            record.trajectory.append(frame)
    for keys in (None, ["energy", "time", "momenta", "count", "options"]):
        frames = Trajectory("nm.mrec", keys=keys)
        assert frames.__getitems__([4, 4, 4])[0].info["time"] == pytest.approx(0.008)
        check(frames, [frames[i] for i in range(5)])


def test_repeats_share_nothing(here):
    images = plain_set(4)
    images[1].info["virial"] = np.eye(3)
    ase.io.write("set.mrec", images)
    first, *others = Trajectory("set.mrec").__getitems__([1, 1, 1])
    for values in (*first.arrays.values(), first.cell.array, first.info["virial"]):
        values[...] = 1
    first.calc.results["forces"][...] = first.calc.results["stress"][...] = 0
    assert first.calc.check_state(first)
    for atoms in others:
        assert_same_atoms(atoms, images[1])
        assert atoms.positions.flags.owndata


def test_a_batch_is_not_read_frame_by_frame(here, monkeypatch):
    ase.io.write("set.mrec", plain_set(100))
    frames, reads, read = Trajectory("set.mrec"), [], SequenceReader.read
    monkeypatch.setattr(SequenceReader, "read", lambda *a: reads.append(a[1]) or read(*a))
    order = list(range(99, 0, -1))
    assert len(frames.__getitems__(order)) == len(list(frames[order])) == 99
    assert len(frames.gather(order, ["numbers", "forces", "cell", "stress"])["natoms"]) == 99
    assert len(frames.where("Cu>0,fmax<100,volume>1")) > 0
    assert len(reads) < 10
