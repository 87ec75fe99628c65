"""Random appends, commits, crashes and cuts of one array, against NumPy and plain Zarr."""

import numpy as np
import pytest
import zarr

from molrec_bridge.options import Options
from molrec_bridge.storage import nodes
from molrec_bridge.storage.arrays.appender import Appender
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.arrays.forms import ArraySpec, is_appendable
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.stores.locations import Location

KEY = "section/array"


def random_rows(rng, dtype, fill):
    count = rng.choice([1, 2, 3, 7, 254, 510], p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.1])
    rows = rng.integers(0, 100, (count, 2)).astype(dtype)
    return [rows, np.full_like(rows, fill), np.full_like(rows, 5)][rng.integers(3)]


@pytest.mark.parametrize("seed", range(16))
def test_an_array_holds_what_was_committed(tmp_path, seed):
    rng, dtype = np.random.default_rng(seed), np.dtype(["f8", "i4"][seed % 2])
    fill = np.nan if dtype.kind == "f" else nodes.blank(dtype)
    spec = ArraySpec(dtype, (1 + seed // 2 % 2, 2), "none", nodes.blank(dtype), {})
    workspace = Workspace(Location.of(tmp_path / "a.mrec"), "w", Options(sync=False))
    nodes.write_group(workspace.stage("section"))
    workspace.publish(is_last=False)
    expected = np.full((rng.choice([0, 0, 3, 600]), 2), fill, dtype)
    appender = Appender.create(workspace, KEY, spec, len(expected))
    for _ in range(14):
        rows = random_rows(rng, dtype, fill)
        appender.append(rows)
        appender.flush()
        appender.declare()
        expected = np.concatenate([expected, rows])
        np.testing.assert_array_equal(open_array(workspace.view(), KEY).read(), expected)
        if rng.random() < 0.6:
            # The writer stops somewhere in its next commit, and the next one may go further back.
            appender.append(random_rows(rng, dtype, fill))
            for step in (appender.flush, appender.declare)[: rng.integers(3)]:
                step()
            if rng.random() < 0.3:
                appender.discard()
            expected = expected[: max(0, len(expected) - rng.choice([0, 0, 1, 300]))]
            array = open_array(workspace.view(), KEY)
            assert is_appendable(array)
            appender = Appender.resume(workspace, array, len(expected))
    stored = zarr.open_array(tmp_path / "a.mrec" / KEY, mode="r")[: len(expected) : 97]
    np.testing.assert_array_equal(stored, expected[::97])
    workspace.release()
