"""The fast path, guarded by counting system calls rather than by timing them."""

import collections
import os

import ase.io
import numpy as np
import pytest
from ase import Atoms
from generators import water

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.stores import blobs


@pytest.fixture
def reads(monkeypatch):
    """The length of every read."""
    lengths, real = [], blobs._read_at
    monkeypatch.setattr(blobs, "_read_at", lambda d, n, at: lengths.append(n) or real(d, n, at))
    return lengths


def write(path, frames, count, **options):
    with mrec.open(path, "w", units="metal", **options) as record:
        record.trajectory.extend(water(n, count) for n in range(frames))
    return path


def test_a_frame_is_one_read_for_each_column(tmp_path, reads):
    trajectory = bridge.universe(write(tmp_path / "a.mrec", 40, 3000)).trajectory
    reads.clear()
    for number in (30, 7, 19):
        trajectory[number]
    assert reads == [3000 * 8 + 4] * 9


def test_small_frames_share_their_reads(tmp_path, reads):
    path = write(tmp_path / "a.mrec", 1000, 30)
    reads.clear()
    assert len(ase.io.read(path, ":")) == 1000
    assert len(reads) < 200


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_opening_does_not_read_more_for_more_frames(tmp_path, reads, layout):
    counts = []
    for frames in (4200, 9000):
        path = write(tmp_path / f"{frames}.mrec", frames, 3, layout=layout)
        reads.clear()
        bridge.universe(path)
        counts.append(len(reads))
    assert counts[0] == counts[1]


def test_frames_are_written_in_batches(tmp_path, monkeypatch):
    calls = collections.Counter()
    for name in ("write", "replace"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, n=name, real=real: calls.update([n]) or real(*a))
    ase.io.write(tmp_path / "a.mrec", (Atoms("H30", np.full((30, 3), n)) for n in range(3000)))
    assert calls["write"] < 150
    assert calls["replace"] < 20


def test_a_late_column_does_not_rewrite_earlier_frames(tmp_path):
    path = write(tmp_path / "a.mrec", 600, 3000)
    shard = path / "trajectory/atoms/x/c.0.0"
    before = shard.stat()
    frame = water(600, 3000)
    frame["atoms"]["fx"] = np.ones(3000)
    with mrec.open(path, "a") as record:
        record.trajectory.append(frame)
    assert (shard.stat().st_ino, shard.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert sorted(os.listdir(path / "trajectory/atoms/fx")) == ["c.2.0", "zarr.json"]


def test_keys_limit_what_is_read(tmp_path, reads):
    atoms = Atoms("H3000", momenta=np.ones((3000, 3)), info={"a": 1, "b": 2})
    ase.io.write(tmp_path / "a.mrec", [atoms] * 3)
    reads.clear()
    back = ase.io.read(tmp_path / "a.mrec", keys=["b"])
    assert (list(back.arrays), back.info) == (["numbers", "positions"], {"b": 2})
    assert reads.count(3000 * 8 + 4) == 3


def test_a_series_of_few_atoms_reads_few_tiles(tmp_path, reads):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 8192))
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.trajectory.extend(mrec.Frame({"atoms": {"x": row}}) for row in x)
    mrec.convert(tmp_path / "a.mrec", tmp_path / "b.mrec", access="series")
    column = mrec.open(tmp_path / "b.mrec").trajectory.column("atoms", "x")
    reads.clear()
    assert np.array_equal(column[:, 2100:2180], x[:, 2100:2180])
    assert sum(reads) < x.nbytes / 7


def test_reading_without_pread(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "_read_at", blobs.seek_and_read)
    assert mrec.open(write(tmp_path / "a.mrec", 3, 3)).trajectory[2] == water(2)


def test_jumping_between_two_chunks_of_steps_decodes_each_at_most_twice(tmp_path, monkeypatch):
    trajectory = mrec.open(write(tmp_path / "a.mrec", 1100, 3)).trajectory
    decoded, real = collections.Counter(), StoredArray.slab

    def counting(array, number, shape):
        decoded[array.key, number] += 1
        return real(array, number, shape)

    monkeypatch.setattr(StoredArray, "slab", counting)
    for number in [1000, 1050] * 10:
        trajectory[number]
    assert (decoded["trajectory/step", 0], decoded["trajectory/step", 1]) == (1, 2)
