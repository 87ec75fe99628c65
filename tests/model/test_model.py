"""Frames, blocks and boxes in memory."""

import copy
import pickle

import numpy as np
import pytest

import molrec_bridge as mrec
from molrec_bridge import Block, Box, Frame


def full_frame():
    atoms = Block(
        {"x": [0.0, 1.0], "element": np.array(["H", "O"], object), "q": np.ma.array([1, 2])},
        units={"x": "nm"},
    )
    return Frame(
        {
            "atoms": atoms,
            "bonds": Block({"atomi": [0], "atomj": [1]}, targets={"atomi": "atoms"}),
            "grid": Block({"density": np.zeros((1, 2, 3))}, shape=(1, 2, 3)),
            "empty": Block(count=2),
        },
        box=Box(np.eye(3)),
        meta={"zero": 0.0, "one": 1, "nan": np.nan, "deep": {"a": [0.0, 1]}, "row": np.zeros(3)},
        step=0,
        time=0.0,
        units={"length": "angstrom"},
    )


def setting(name, value, of=lambda frame: frame):
    return lambda frame: setattr(of(frame), name, value)


def column(name, values):
    return lambda frame: frame["atoms"].update({name: values})


def key(name, value):
    return lambda frame: frame.meta.update({name: value})


CHANGES = {
    "step": setting("step", 1),
    "no step": setting("step", None),
    "time": setting("time", 1e-300),
    "sign of the time": setting("time", -0.0),
    "no time": setting("time", None),
    "units": setting("units", {"length": "nm"}),
    "no box": setting("box", None),
    "vectors": setting("box", Box(np.eye(3)[::-1])),
    "origin": setting("box", Box(np.eye(3), origin=[0, 0, 1])),
    "boundary": setting("box", Box(np.eye(3), boundary=[1, 1, 0])),
    "a block more": lambda frame: frame.update(angles=Block()),
    "count": lambda frame: frame.update(empty=Block(count=3)),
    "grid shape": setting("shape", (3, 2, 1), lambda frame: frame["grid"]),
    "alignment": setting("aligned_with", "atoms", lambda frame: frame["empty"]),
    "target": lambda frame: frame["bonds"].targets.update(atomi="empty"),
    "a column's unit": lambda frame: frame["atoms"].units.update(x="pm"),
    "a column more": column("y", [0.0, 0.0]),
    "last bit of a value": column("x", [0.0, np.nextafter(1, 2)]),
    "sign of a zero in a column": column("x", [-0.0, 1.0]),
    "dtype": column("x", np.array([0, 1], "f4")),
    "string": column("element", np.array(["H", "N"], object)),
    "null": column("q", np.ma.array([1, 2], mask=[0, 1])),
    "a key more": key("other", None),
    "sign of a zero": key("zero", -0.0),
    "sign of a NumPy zero": key("zero", np.float32(-0.0)),
    "False for 0.0": key("zero", False),
    "True for 1": key("one", True),
    "NumPy's True for 1": key("one", np.True_),
    "1.0 for 1": key("one", 1.0),
    "a number for NaN": key("nan", 0.0),
    "sign of a nested zero": key("deep", {"a": [-0.0, 1]}),
    "nested True for 1": key("deep", {"a": [0.0, True]}),
    "sign of a zero in an array": key("row", -np.zeros(3)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_frames_that_differ_in_one_part_are_unequal(change):
    changed = full_frame()
    assert changed == full_frame()
    CHANGES[change](changed)
    assert changed != full_frame()
    assert full_frame() != changed


def test_a_frame_equals_itself_as_read_from_a_record(tmp_path):
    frames = [
        Frame({"atoms": {"x": [0.0]}}, meta={"pe": 1, "n": n, "w": np.float32(2)}, step=at, time=at)
        for at, n in enumerate([1, 1.0, True, -0.0, np.int32(1)])
    ]
    with mrec.open(tmp_path / "a.mrec", "w", units="real") as record:
        record.trajectory.extend(frames)
    assert list(mrec.open(tmp_path / "a.mrec").trajectory) == frames


def test_a_label_on_one_block_reaches_no_other(tmp_path):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.trajectory.extend([Frame({"atoms": {"x": [1.0], "y": [2.0], "z": [3.0]}})] * 2)
    trajectory = mrec.open(tmp_path / "a.mrec").trajectory
    trajectory[0]["atoms"].units["x"] = "nm"
    trajectory[0]["atoms"].targets["x"] = "other"
    for frame in (trajectory[0], trajectory[1], mrec.open(tmp_path / "a.mrec").trajectory[0]):
        assert (frame["atoms"].units, frame["atoms"].targets) == ({}, {})


def test_a_copy_has_labels_of_its_own():
    frame = full_frame()
    frame["atoms"].copy().units["x"] = "pm"
    frame.copy()["bonds"].targets.clear()
    assert frame == full_frame()


@pytest.mark.parametrize(
    "copied", [Frame.copy, copy.deepcopy, lambda frame: pickle.loads(pickle.dumps(frame))]
)
def test_a_copy_keeps_the_units(copied):
    assert copied(full_frame()).units == {"length": "angstrom"}


@pytest.mark.parametrize(
    "boundary",
    [["p", "p", "f"], ["pp", "PP", "fm"], [b"p", b"p", b"s"], ["T", "true", "False"], [1, "p", 0]],
)
def test_a_boundary_in_words_means_what_it_says(boundary):
    assert Box(np.eye(3), boundary=boundary).boundary.tolist() == [True, True, False]
    assert Box(np.eye(3), boundary=np.array(boundary)).boundary.tolist() == [True, True, False]


@pytest.mark.parametrize("word", ["pf", "wall", ""])
def test_an_unknown_boundary_is_refused(word):
    with pytest.raises(mrec.InputError, match=f"not {word!r}"):
        Box(np.eye(3), boundary=["p", "p", word])
