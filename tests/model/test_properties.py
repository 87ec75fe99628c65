"""Arbitrary frames and sequences come back as they were given."""

import numpy as np
import pytest
from generators import random_frame, random_sequence, seeds

import molrec_bridge as mrec


@pytest.mark.parametrize("suffix", [".mrec", ".mrec.zip"])
@pytest.mark.parametrize("seed", range(20))
def test_frame_sections(tmp_path, seed, suffix):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng, int(rng.integers(5)), str(rng.choice(["f4", "f8"])))
    path = tmp_path / f"one{suffix}"
    with mrec.open(path, "w") as record:
        record.frame = frame
    with mrec.open(path) as record:
        assert record.frame == frame
        assert record.trajectory is None
    assert mrec.validate(path).errors == []


@pytest.mark.parametrize(
    ("layout", "same_atoms", "suffix"),
    [
        ("packed", True, ".mrec"),
        ("packed", True, ".mrec.zip"),
        ("ragged", True, ".mrec"),
        ("ragged", False, ".mrec.zip"),
        ("auto", False, ".mrec"),
    ],
)
@pytest.mark.parametrize("seed", seeds(range(10), 4))
def test_sequences(tmp_path, seed, layout, same_atoms, suffix):
    frames = random_sequence(seed, same_atoms)
    path = tmp_path / f"run{suffix}"
    compression = "zstd" if seed % 2 else "none"
    with mrec.open(path, "w", layout=layout, compression=compression) as record:
        record.trajectory.extend(frames)
    with mrec.open(path) as record:
        assert list(record.trajectory) == frames
        assert list(record.trajectory[::-1]) == frames[::-1]
        assert layout in ("auto", record.trajectory.layout)
        assert (np.diff(record.trajectory.steps) > 0).all()
    assert mrec.validate(path).errors == []


@pytest.mark.parametrize("layout", ["auto", "ragged"])
@pytest.mark.parametrize("seed", seeds(range(100, 108), 2))
def test_sequences_appended_one_frame_at_a_time(tmp_path, seed, layout):
    frames = random_sequence(seed, same_atoms=seed % 2 == 0)
    for frame in frames[1:]:
        # A frame appended to an existing record inherits the topology that it leaves out.
        if "bonds" in frames[0]:
            frame.setdefault("bonds", {"atomi": np.zeros(0, "u8"), "atomj": np.zeros(0, "u8")})
    path = tmp_path / "run.mrec"
    for frame in frames:
        with mrec.open(path, "a", layout=layout) as record:
            record.trajectory.append(frame)
    with mrec.open(path) as record:
        assert list(record.trajectory) == frames
    assert mrec.validate(path).errors == []
