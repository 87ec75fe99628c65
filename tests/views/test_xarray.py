"""xarray and Dask."""

import pickle

import MDAnalysis as mda
import numpy as np
import pytest
import xarray
from dask.distributed import Client, LocalCluster
from generators import water
from MDAnalysis.analysis.rms import RMSD
from MDAnalysisTests.datafiles import DCD, PSF

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.storage.arrays.array import StoredArray

X = np.arange(6) + np.arange(20)[:, None] / 8


@pytest.fixture(params=["packed", "ragged"])
def path(request, tmp_path):
    frames = [water(n, 6, **({"tries": n} if n % 2 else {})) for n in range(20)]
    frames[3]["atoms"]["spin"] = np.arange(12).reshape(6, 2)
    with mrec.open(tmp_path / "a.mrec", "w", layout=request.param, units="real") as record:
        record.trajectory.extend(frames)
    return tmp_path / "a.mrec"


def test_dataset(path, monkeypatch):
    read, slab = set(), StoredArray.slab
    monkeypatch.setattr(StoredArray, "slab", lambda self, *a: read.add(self.key) or slab(self, *a))
    data = xarray.open_dataset(path, engine="mrec", chunks={})
    assert not [key for key in read if key.startswith("trajectory/atoms/")]
    assert (data.x.dims, data.element.dims, data.pe.dims) == (
        ("frame", "atom"),
        ("atom",),
        ("frame",),
    )
    assert data.x.chunks == ((20,), (6,))
    assert [data[n].attrs["units"] for n in ("x", "pe", "time")] == ["angstrom", "kcal/mol", "fs"]
    assert (data.step[3], data.time[3], data.element[3]) == (30, 0.75, "O")
    assert np.array_equal(data.x.mean("atom"), X.mean(axis=1))
    np.testing.assert_array_equal(data.tries[:4], [np.nan, 1, np.nan, 3])
    np.testing.assert_array_equal(data.spin[2:4, 1], [[np.nan, np.nan], [2, 3]])
    assert data.box_vectors[5].values.tolist() == [[15, 0, 0], [0, 11, 0], [0, 0, 12]]


def test_frames_before_the_first_cell_have_the_open_identity(tmp_path):
    frames = [water(n, 6) for n in range(12)]
    frames[0].box = frames[1].box = None
    with mrec.open(tmp_path / "a.mrec", "w", layout="ragged") as record:
        record.trajectory.extend(frames)
    data = xarray.open_dataset(tmp_path / "a.mrec", engine="mrec")
    assert data.box_vectors.values[:, 0, 0].tolist() == [1, 1, *range(12, 22)]
    assert data.box_boundary.values.any(axis=1).tolist() == [False] * 2 + [True] * 10


@pytest.mark.parametrize(
    "index", [(3, 2), (slice(None, None, -3), [4, 0]), ([1, 7], slice(2, 4)), (slice(0), 1)]
)
def test_indexing_without_dask(path, index):
    assert np.array_equal(xarray.open_dataset(path).x[index], X[index])


def test_a_changing_count_is_explained(path):
    with mrec.open(path, "a") as record:
        record.trajectory.append(water(20, 2))
    with pytest.raises(mrec.InputError, match="changes at frame 20"):
        xarray.open_dataset(path)


def test_workers_get_paths_not_data(tmp_path):
    source = mda.Universe(PSF, DCD)
    bridge.save(source, tmp_path / "a.mrec")
    data = xarray.open_dataset(tmp_path / "a.mrec", engine="mrec", chunks={"frame": 49})
    universe, record = mda.Universe(str(tmp_path / "a.mrec")), mrec.open(tmp_path / "a.mrec")
    assert len(pickle.dumps(data.x.data)) < 10_000 > len(pickle.dumps(record.trajectory))
    # A reader also takes along its one current Timestep, as MDAnalysis requires.
    assert len(pickle.dumps(universe.trajectory)) < 1.2 * universe.atoms.positions.nbytes
    expected = source.trajectory.timeseries(order="fac")[..., 0]
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        assert np.array_equal(data.x.max("atom").compute(), expected.max(axis=1))
        last = client.submit(lambda frames: frames[-1]["atoms"]["x"], record.trajectory[::97])
        assert np.array_equal(last.result(), expected[97])
        assert (
            client.submit(lambda reader: reader[5].positions[0, 0], universe.trajectory).result()
            == expected[5, 0]
        )
    parallel = RMSD(universe, select="name CA").run(backend="dask", n_workers=2)
    assert np.array_equal(parallel.results.rmsd, RMSD(source, select="name CA").run().results.rmsd)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([1, 0.5, 2.75], float),
        ([True, 2], int),
        ([np.array([1, 2, 3]), np.array([0.5, 1, 2])], float),
        ([1, "x"], object),
        ([2**60 + 1, 0.5], object),
        ([np.zeros(3), np.ones(6)], object),
    ],
)
def test_a_key_that_changes_its_type(tmp_path, given, dtype):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.trajectory.extend(mrec.Frame({"atoms": {"x": [0.0]}}, meta={"w": w}) for w in given)
    key = xarray.open_dataset(tmp_path / "a.mrec", engine="mrec", cache=False).w
    assert key.dtype == dtype
    for values in (key.values, [key[n : n + 1].values[0] for n in range(len(given))]):
        assert all(np.array_equal(a, b) for a, b in zip(values, given, strict=True))
