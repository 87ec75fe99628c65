"""Runs of rows in any order, against plain zarr."""

import numpy as np
import pytest
import zarr

import molrec_bridge
from molrec_bridge import Frame
from molrec_bridge.codec.read.row_cache import short_strings
from molrec_bridge.limits import Limits
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.stores.store import DirectoryStore

WORDS = {
    "elements": ["H", "Cu", "X", "é"],
    "blank": ["H", "Cu", ""],
    "long": ["H", "Cu", "Uuo"],
    "like a length": ["H", "\x01", "\x02a"],
    "ending in zero": ["H", "H\0"],
    "many": [a + b for a in "abcdefghijklmnopqrst" for b in "abcdefghijklmnopqrst"],
}


@pytest.mark.parametrize("kind", WORDS)
def test_shuffled_strings_are_those_that_zarr_reads(here, kind):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 100, 40)
    with molrec_bridge.open("a.mrec", "w", layout="ragged") as record:
        for count in (3, *counts):
            labels = rng.choice(np.array(WORDS[kind], object), count)
            record.trajectory.append(Frame({"atoms": {"label": labels, "x": rng.random(count)}}))
    stored = zarr.open_array("a.mrec/trajectory/atoms/label")[:].tolist()
    starts = np.cumsum([0, 3, *counts])
    with molrec_bridge.open("a.mrec") as record:
        for frames in ([40], rng.integers(41, size=9), rng.integers(41, size=300), range(41)):
            got = record.trajectory[list(frames)].batch(["label"]).columns["label"]
            assert got.tolist() == [s for i in frames for s in stored[starts[i] : starts[i + 1]]]
    array = open_array(DirectoryStore("a.mrec", "a.mrec", Limits()), "trajectory/atoms/label")
    assert (short_strings(array, 0) is not None) == (kind in ("elements", "ending in zero", "many"))
