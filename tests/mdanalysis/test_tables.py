"""Frames that are read from tables are those that the decoder gives one by one."""

import pickle

import MDAnalysis as mda
import numpy as np
import pytest
from MDAnalysis.lib.mdamath import triclinic_box

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.mdanalysis import tables
from molrec_bridge.mdanalysis.decoder import TimestepDecoder

FRAMES = 80
POSITIONS = np.random.default_rng(0).random((FRAMES, 2000, 3), "f4")


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr(tables, "_FRAMES_PER_TABLE", 16)
    monkeypatch.setattr(tables, "_MOST_TABLES", 2)
    monkeypatch.setattr(tables, "_VISITS", 2)
    monkeypatch.setattr(tables, "_VISITS_TO_DISPLACE", 4)


@pytest.fixture
def decoded(monkeypatch):
    """The frames that no table served."""
    numbers, fill = [], TimestepDecoder.fill
    monkeypatch.setattr(TimestepDecoder, "fill", lambda *a: numbers.append(a[3]) or fill(*a))
    return numbers


def facts(ts):
    arrays = [getattr(ts, n, None) if getattr(ts, f"has_{n}") else None for n in ARRAYS]
    arrays.append(ts.dimensions)
    data = {key: repr(value) for key, value in ts.data.items()}
    return ts.frame, data, [None if array is None else array.tobytes() for array in arrays]


ARRAYS = "positions", "velocities", "forces"


def write_run(path, atoms, **options):
    """With velocities on some frames, and a cell that is square, skewed or absent."""
    universe, expected = mda.Universe.empty(atoms, trajectory=True), []
    ts = universe.trajectory.ts
    with mda.Writer(str(path), format="MREC", **options) as writer:
        for number, positions in enumerate(POSITIONS[:, :atoms]):
            ts.frame, ts.positions, ts.has_velocities = number, positions, False
            if number % 4 == 0:
                ts.velocities = -positions
            angles = (90, 90, 90) if number % 3 else (60, 70 + number / 9, 80)
            ts.dimensions = None if number % 7 == 6 else (9 + number / 7, 8, 7, *angles)
            ts.data |= {"step": 50 * number, "time": number / 3, "dt": 0.5}
            ts.data |= {"lambda": np.float32(number / 9), "stage": "ab"[number % 2]}
            writer.write(universe.atoms)
            expected.append(facts(ts))
    return expected


@pytest.mark.parametrize(
    ("name", "atoms", "options"),
    [
        ("a.mrec", 2000, {}),
        ("a.mrec", 7, {}),
        ("a.mrec", 2000, {"coordinates": "xyz"}),
        ("a.mrec.zip", 2000, {"coordinates": "xyz"}),
        ("a.mrec", 1000, {"layout": "ragged", "coordinates": "xyz"}),
        ("a.mrec", 50, {"compression": "zstd"}),
    ],
)
def test_every_frame_is_as_written(tmp_path, decoded, name, atoms, options):
    expected = write_run(tmp_path / name, atoms, **options)
    reader = bridge.universe(tmp_path / name).trajectory
    assert [facts(ts) for ts in reader] == expected
    assert len(decoded) < FRAMES / 4
    mapped = bridge.universe(tmp_path / name, mmap=True).trajectory
    for each in (reader, mapped, pickle.loads(pickle.dumps(reader))):
        for number in np.random.default_rng(0).integers(FRAMES, size=100).tolist():
            ts = each[number]
            assert facts(ts) == expected[number]
            ts.positions += 1
            ts.data["stage"] = "changed"
    assert len(reader._tables._tables) <= 2


def test_a_slice_of_the_frames(tmp_path):
    expected = write_run(tmp_path / "a.mrec", 7)[70:3:-2]
    reader = bridge.universe(tmp_path / "a.mrec", frames=slice(70, 3, -2)).trajectory
    assert [facts(ts)[2] for ts in reader] == [arrays for *_, arrays in expected]
    assert [(ts.frame, ts.dt) for ts in reader] == [(n, 1.0) for n in range(len(expected))]


def universe_of(path, cell=None, origin=None, units="metal"):
    with mrec.open(path, "w", coordinates="xyz", units=units) as record:
        box = None if cell is None else mrec.Box(np.transpose(cell), origin)
        record.trajectory.extend(mrec.Frame({"atoms": {"xyz": xyz}}, box=box) for xyz in POSITIONS)
    return bridge.universe(path)


def last_of(universe):
    return [ts.copy() for ts in universe.trajectory][-1]


def test_cells_that_need_work_still_get_it(tmp_path):
    turned = last_of(universe_of(tmp_path / "a.mrec", [[0, 5, 0], [-5, 0, 0], [0, 0, 5]]))
    assert turned.positions == pytest.approx(POSITIONS[-1][:, [1, 0, 2]] * [1, -1, 1], abs=1e-6)
    in_nm = last_of(universe_of(tmp_path / "b.mrec", units="nano"))
    assert np.allclose(in_nm.positions, 10 * POSITIONS[-1])
    cell = [[5, 0, 0], [1, 6, 0], [-2, 3, 7]]
    moved = last_of(universe_of(tmp_path / "c.mrec", cell, (1, 2, 3)))
    assert moved.data["box_origin"].tolist() == [1, 2, 3]
    assert moved.dimensions == pytest.approx(triclinic_box(*cell))


def test_damaged_positions_are_not_left_in_the_timestep(tmp_path):
    write_run(tmp_path / "a.mrec", 2000, coordinates="xyz")
    shard = tmp_path / "a.mrec/trajectory/atoms/xyz/c.0.0.0"
    with shard.open("r+b") as file:
        file.seek(shard.read_bytes().index(POSITIONS[9].tobytes()))
        file.write(b"oops")
    universe = bridge.universe(tmp_path / "a.mrec")
    with pytest.raises(mrec.DamageError, match="in frame 9 "):
        list(universe.trajectory)
    assert np.isnan(universe.atoms.positions).all()
    assert np.array_equal(universe.trajectory[10].positions, POSITIONS[10])
