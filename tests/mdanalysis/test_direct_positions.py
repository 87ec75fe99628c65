"""Positions stored as `xyz` go straight into the Timestep."""

import pickle

import numpy as np
import pytest

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.storage.arrays.array import StoredArray

POSITIONS = np.random.default_rng(0).random((3, 2000, 3), "f4")


def universe_of(path, cell=None, units="metal"):
    with mrec.open(path, "w", coordinates="xyz", units=units) as record:
        box = None if cell is None else mrec.Box(np.transpose(cell))
        record.trajectory.extend(mrec.Frame({"atoms": {"xyz": xyz}}, box=box) for xyz in POSITIONS)
    return bridge.universe(path)


def test_the_file_is_read_into_the_timesteps_own_array(tmp_path, monkeypatch):
    universe, targets = universe_of(tmp_path / "a.mrec"), []
    read_slab_into = StoredArray.read_slab_into

    def watched(array, number, target):
        targets.append(read_slab_into(array, number, target) and target)
        return targets[-1] is target

    monkeypatch.setattr(StoredArray, "read_slab_into", watched)
    for reader in (universe.trajectory, pickle.loads(pickle.dumps(universe.trajectory))):
        for number in (2, 0, 1, 1):
            targets.clear()
            ts = reader[number]
            assert np.array_equal(ts.positions, POSITIONS[number])
            assert np.shares_memory(targets[0], ts.positions)
            ts.positions += 1


def test_positions_are_still_turned_and_converted(tmp_path):
    turned = universe_of(tmp_path / "a.mrec", [[0, 5, 0], [-5, 0, 0], [0, 0, 5]])
    expected = POSITIONS[1][:, [1, 0, 2]] * [1, -1, 1]
    assert turned.trajectory[1].positions == pytest.approx(expected, abs=1e-6)
    in_nm = universe_of(tmp_path / "b.mrec", units="nano")
    assert in_nm.trajectory[1].positions == pytest.approx(10 * POSITIONS[1])


def test_damaged_positions_are_not_left_in_the_timestep(tmp_path):
    universe = universe_of(tmp_path / "a.mrec")
    files = [
        path for path in (tmp_path / "a.mrec/trajectory/atoms/xyz").rglob("*") if path.is_file()
    ]
    shard = max(files, key=lambda path: path.stat().st_size)
    with shard.open("r+b") as file:
        file.seek(shard.read_bytes().index(POSITIONS[2].tobytes()))
        file.write(b"oops")
    with pytest.raises(mrec.DamageError):
        universe.trajectory[2]
    assert np.isnan(universe.atoms.positions).all()
    assert np.array_equal(universe.trajectory[1].positions, POSITIONS[1])
