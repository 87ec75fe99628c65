"""Cutting a trajectory short, and going on from there."""

import numpy as np
import pytest
from generators import random_sequence, water
from plain_zarr import read_plain

import molrec_bridge as mrec
from molrec_bridge.storage.arrays.shards import CHUNKS_PER_SHARD


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_any_frames_at_any_length(tmp_path, seed):
    path, same_atoms = tmp_path / "a.mrec", seed % 3 > 0
    frames, more = random_sequence(seed, same_atoms), random_sequence(seed + 99, same_atoms)
    length = 1 + seed % len(frames)
    for frame in (*frames, *more):
        # A frame appended to an existing record inherits the topology that it leaves out.
        frame.setdefault("bonds", {"atomi": np.zeros(0, "u8"), "atomj": np.zeros(0, "u8")})
    with mrec.open(path, "w", layout="ragged" if seed % 2 else "auto", sync=False) as record:
        record.trajectory.extend(frames)
    with mrec.open(path, "a", sync=False) as record:
        record.trajectory.truncate(length)
        assert list(mrec.open(path).trajectory) == frames[:length]
        assert mrec.validate(path).errors == []
        record.trajectory.extend(more)
    assert list(mrec.open(path).trajectory) == frames[:length] + more
    assert mrec.validate(path).errors == []


@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize("length", [CHUNKS_PER_SHARD, 300])
def test_whole_shards_are_not_copied_and_no_committed_byte_changes(tmp_path, layout, length):
    path, rows = tmp_path / "a.mrec", np.random.default_rng(0).random((600, 1024))

    def frames(numbers):
        return (mrec.Frame({"atoms": {"x": rows[number]}}) for number in numbers)

    def shards():
        folder = path / "trajectory/atoms/x"
        return sorted(file for file in folder.iterdir() if file.name != "zarr.json")

    with mrec.open(path, "w", layout=layout, sync=False) as record:
        record.trajectory.extend(frames(range(600)))
    assert len(shards()) == 3
    first_inode = shards()[0].stat().st_ino
    held = [(file.open("rb"), file.read_bytes()) for file in shards()]
    reader = mrec.open(path).trajectory
    reader[0]

    with mrec.open(path, "a", sync=False) as record:
        record.trajectory.truncate(length)
        assert len(shards()) == -(-length // CHUNKS_PER_SHARD)
        record.trajectory.extend(frames([0, 1]))

    assert shards()[0].stat().st_ino == first_inode
    for file, data in held:
        with file:
            assert file.read() == data
    stored = read_plain(path, "trajectory/atoms/x").reshape(-1, 1024)
    assert np.array_equal(stored, rows[[*range(length), 0, 1]])
    with pytest.raises(mrec.StorageError, match="replaced or restructured"):
        reader[length]


def test_an_observable_that_cannot_be_cut_with_the_frames_is_named(tmp_path):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.trajectory.extend(map(water, range(5)))
        for name, rows in {"long": 6, "lagging": 4, "short": 2}.items():
            record.observables[name] = mrec.Observable([0.5] * rows, "x", time_dependent=True)
        with pytest.warns(mrec.LossWarning, match="cut to 3 frames.*its 5: long$"):
            record.trajectory.truncate(3)
        rows = {name: len(each.values) for name, each in record.observables.items()}
        assert rows == {"long": 6, "lagging": 3, "short": 2}


def write_parts(path, frame_clock, sample_clock):
    with mrec.open(path, "w", sync=False) as record:
        for tick in frame_clock:
            record.trajectory.append(mrec.Frame({"atoms": {"x": [0.0]}}, step=tick, time=tick / 2))
        values, ticks = np.arange(len(sample_clock)), np.array(sample_clock)
        record.observables["timed"] = mrec.Observable(values, "", times=ticks / 2)
        record.observables["stepped"] = mrec.Observable(values, "", steps=ticks)


@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize(("length", "samples"), [(2, 3), (3, 5), (4, 7), (5, 9), (6, 10)])
def test_runs_put_end_to_end_keep_the_samples_of_the_kept_frames(tmp_path, layout, length, samples):
    path = tmp_path / "a.mrec"
    write_parts(path, [0, 2, 4, 0, 2, 0, 2], [*range(6), *range(3), *range(3)])
    with mrec.open(path, "a", sync=False, layout=layout) as record:
        record.trajectory.truncate(length)
    for series in mrec.open(path).observables.values():
        assert series.values.tolist() == list(range(samples))


def test_a_series_whose_parts_are_not_the_frames_is_kept_and_named(tmp_path):
    write_parts(path := tmp_path / "a.mrec", [0, 2, 4, 0, 2], range(6))
    with mrec.open(path, "a", sync=False) as record:
        with pytest.warns(mrec.LossWarning, match="kept whole.*: stepped, timed$"):
            record.trajectory.truncate(4)
        assert len(record.observables["timed"].values) == 6
