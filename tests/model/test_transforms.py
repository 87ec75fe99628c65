"""A rigid motion reaches each quantity as its nature demands."""

import numpy as np
import pytest

from molrec_bridge.model import Box, Frame
from molrec_bridge.model.transforms import Motion

# A quarter turn about z takes x to y, and y to -x.
TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
SHIFT = np.array([10.0, 20, 30])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x y z", [8, 21, 33]),
        ("xu yu zu", [8, 21, 33]),
        ("x0 y0 z0", [8, 21, 33]),
        ("vx vy vz", [-2, 1, 3]),
        ("omegax omegay omegaz", [-2, 1, 3]),
        ("shapex shapey shapez", [1, 2, 3]),
        ("xs ys zs", [1, 2, 3]),
    ],
)
def test_columns_of_one_axis_each(names, expected):
    given = dict(zip(names.split(), np.float32([[1], [2], [3]]), strict=True))
    moved = Motion(TURN, SHIFT).columns(given)
    assert [moved[name][0] for name in given] == expected
    assert {column.dtype for column in moved.values()} == {np.dtype(np.float32)}


def test_a_frame_with_its_keys_and_box():
    frame = Frame(
        {"atoms": {"magmoms": [1.0, 2, 3], "MACE_forces": np.eye(3), "colour": np.eye(3)}},
        meta={"stress": np.arange(1.0, 7), "dipole": np.array([1.0, 2, 3]), "pe": 1.5},
        box=Box(np.diag([4, 5, 6]), origin=(1, 0, 0)),
    )
    motion = Motion(TURN, SHIFT)
    moved = motion.frame(frame)
    assert moved["atoms"]["magmoms"].tolist() == [1, 2, 3]  # collinear, though of three atoms
    assert moved["atoms"]["MACE_forces"].tolist() == [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]
    assert moved.meta["stress"].tolist() == [2, 1, 3, 5, -4, -6]
    assert moved.meta["dipole"].tolist() == [-2, 1, 3]
    assert moved.box.vectors.T.tolist() == [[0, 4, 0], [-5, 0, 0], [0, 0, 6]]
    assert moved.box.origin.tolist() == [10, 21, 30]
    assert motion.unturned == ["colour"]


def test_nulls_stay_null():
    column = np.ma.MaskedArray([1.0, 2], [False, True])
    moved = Motion(TURN).columns(dict.fromkeys(("vx", "vy", "vz"), column))
    assert [moved[name].tolist() for name in moved] == [[-1, None], [1, None], [1, None]]
