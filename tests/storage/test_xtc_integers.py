"""Coordinates from XTC files are stored as their integers, and no other number is rounded."""

import json
import os
import subprocess
import sys

import MDAnalysis as mda
import numpy as np
import pytest
from MDAnalysis.lib.formats.libmdaxdr import XTCFile
from MDAnalysisTests.datafiles import XTC
from plain_zarr import files_in, read_plain

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.storage.arrays.codecs import chunk_encoder, codecs_for
from molrec_bridge.storage.arrays.xtc_grid import XtcGrid

pytestmark = pytest.mark.filterwarnings("ignore:.*no topology")


def make_xtc(path, frames=5, atoms=600, precision=1000, first=0):
    """A random walk, and the positions that MDAnalysis reads from it."""
    rng = np.random.default_rng(first)
    walk = rng.uniform(-1, 3, (atoms, 3)) + rng.normal(0, 0.02, (frames, atoms, 3)).cumsum(axis=0)
    with XTCFile(str(path), "w") as file:
        for number, positions in enumerate(walk, first):
            file.write(positions.astype("f4"), 4 * np.eye(3), number, float(number), precision)
    return mda.coordinates.XTC.XTCReader(str(path)).timeseries(order="fac")


def form_of(path, column="x"):
    text = (path / "trajectory/atoms" / column / "zarr.json").read_text()
    return "integers" if "fixedscaleoffset" in text else "pcodec" if "pcodec" in text else "plain"


def assert_holds(path, positions):
    """By our reader, and by zarr-python alone."""
    if (path / "trajectory/atoms/xyz").exists():
        plain = read_plain(path, "trajectory/atoms/xyz")
    else:
        plain = np.stack([read_plain(path, f"trajectory/atoms/{name}") for name in "xyz"], -1)
    ours = np.array([ts.positions.copy() for ts in bridge.universe(path).trajectory])
    assert plain.astype("f4").tobytes() == ours.tobytes() == positions.tobytes()
    assert not mrec.validate(path).errors


def test_a_real_run_takes_little_more_room_than_its_xtc_file(tmp_path):
    mrec.convert(XTC, path := tmp_path / "a.mrec")
    assert sum(map(len, files_in(path).values())) < 1.15 * os.path.getsize(XTC)
    assert_holds(path, mda.coordinates.XTC.XTCReader(XTC).timeseries(order="fac"))


@pytest.mark.parametrize("precision", [10, 100, 500, 1024, 1234, 10_000, 100_000])
def test_any_precision(tmp_path, precision):
    positions = make_xtc(tmp_path / "a.xtc", precision=precision)
    mrec.convert(tmp_path / "a.xtc", path := tmp_path / "a.mrec")
    assert form_of(path) == "integers"
    assert_holds(path, positions)


@pytest.mark.parametrize("precision", [143, 0.5, 333.3, 1e7])
def test_precisions_that_the_filters_cannot_repeat_lose_nothing(tmp_path, precision):
    positions = make_xtc(tmp_path / "a.xtc", precision=precision)
    mrec.convert(tmp_path / "a.xtc", path := tmp_path / "a.mrec")
    assert_holds(path, positions)


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({"coordinates": "xyz"}, "integers"),
        ({"access": "series"}, "integers"),
        ({"access": "series", "coordinates": "xyz"}, "integers"),
        ({"compression": "pcodec"}, "integers"),
        ({"compression": "none"}, "plain"),
        ({"compression": "zstd"}, "plain"),
        ({"layout": "ragged"}, "plain"),
    ],
)
def test_options_and_appending(tmp_path, options, form):
    first = make_xtc(tmp_path / "a.xtc", 35, 1500)
    later = make_xtc(tmp_path / "b.xtc", 3, 1500, first=35)
    path, column = tmp_path / "a.mrec", "xyz" if "coordinates" in options else "x"
    mrec.convert(tmp_path / "a.xtc", path, **options)
    assert form_of(path, column) == form
    assert_holds(path, first)
    mrec.convert(tmp_path / "b.xtc", path, append=True)
    mrec.convert(path, copy := tmp_path / "copy.mrec")
    assert form_of(path, column) == form_of(copy, column) == form
    assert_holds(path, np.concatenate([first, later]))


@pytest.mark.parametrize("options", [{"compression": "none"}, {"layout": "ragged"}])
def test_a_record_of_integers_can_be_unpacked_for_other_readers(tmp_path, options):
    first, later = make_xtc(tmp_path / "a.xtc"), make_xtc(tmp_path / "b.xtc", first=5)
    mrec.convert(tmp_path / "a.xtc", path := tmp_path / "a.mrec")
    mrec.convert(path, copy := tmp_path / "copy.mrec", **options)
    mrec.convert(tmp_path / "b.xtc", path, append=True, **options)
    assert form_of(copy) == form_of(path) == "plain"
    assert_holds(path, np.concatenate([first, later]))


@pytest.mark.parametrize("stray", [np.nan, np.inf, -0.0, 1.2345678, 3e9])
@pytest.mark.parametrize("reopened", [False, True])
def test_one_number_off_the_grid_is_kept(tmp_path, stray, reopened):
    positions = make_xtc(tmp_path / "a.xtc")
    positions[3, 599, 2] = stray
    frames = [mrec.Frame({"atoms": dict(zip("xyz", p.T, strict=True))}) for p in positions]
    with mrec.open(path := tmp_path / "a.mrec", "w", units="real") as record:
        record.trajectory.extend(frames[:3])
        record.trajectory.flush()
        assert form_of(path) == "integers"
        record.trajectory.extend([] if reopened else frames[3:])
    with mrec.open(path, "a") as record:
        record.trajectory.extend(frames[3:] if reopened else [])
    assert form_of(path) == "pcodec"
    assert_holds(path, positions)


def test_a_later_part_of_another_precision(tmp_path):
    first = make_xtc(tmp_path / "a.xtc")
    later = make_xtc(tmp_path / "b.xtc", precision=10_000, first=5)
    mrec.convert([tmp_path / "a.xtc", tmp_path / "b.xtc"], path := tmp_path / "a.mrec")
    assert_holds(path, np.concatenate([first, later]))


@pytest.mark.parametrize(
    ("atoms", "form"),
    [
        ({"vx": np.ones(600, "f4")}, "pcodec"),
        (dict.fromkeys("xyz", np.full(600, 0.1)), "plain"),
        (dict.fromkeys("xyz", np.zeros(7, "f4")), "plain"),
    ],
)
def test_a_later_frame_without_positions_or_of_another_shape(tmp_path, atoms, form):
    positions = make_xtc(tmp_path / "a.xtc")
    first = mrec.Frame({"atoms": dict(zip("xyz", positions[0].T, strict=True))})
    frames = [first, mrec.Frame({"atoms": atoms})]
    with mrec.open(path := tmp_path / "a.mrec", "w") as record:
        record.trajectory.extend(frames)
    assert [f["atoms"] for f in mrec.open(path).trajectory] == [f["atoms"] for f in frames]
    assert form_of(path) == form


def test_other_numbers_stay_uncompressed(tmp_path):
    lattice = np.arange(300, dtype="f4").reshape(100, 3) / 2
    for positions in (lattice, np.random.default_rng(0).normal(0, 9, (100, 3)).astype("f4")):
        universe = mda.Universe.empty(100).load_new(np.array([positions] * 2))
        bridge.save(universe, tmp_path / "a.mrec")
        assert form_of(tmp_path / "a.mrec") == "plain"


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(("start", "form"), [(0, "integers"), (1 / 3, "plain")])
def test_a_run_that_starts_on_a_lattice(tmp_path, is_live, start, form):
    positions, path = make_xtc(tmp_path / "a.xtc"), tmp_path / "a.mrec"
    positions[0] = start
    universe = mda.Universe.empty(600).load_new(positions.copy())
    if is_live:
        with mda.Writer(str(path)) as writer:
            for _ in universe.trajectory:
                writer.write(universe)
    else:
        bridge.save(universe, path)
    assert form_of(path) == form
    assert_holds(path, positions)


def test_a_chunk_that_would_change_is_never_encoded():
    dtype, grid = np.dtype("f4"), XtcGrid(float(np.float32(0.001)))
    codecs = json.loads(json.dumps(codecs_for(dtype, grid)))
    with pytest.raises(ValueError, match="would not return exactly"):
        chunk_encoder(codecs, (2,), dtype)(np.array([0, 0.004], dtype))


KILLED = """
import os, numpy as np, molrec_bridge as mrec
record = mrec.open("a.mrec", "w", units="real")
for number, positions in enumerate(np.load("positions.npy")):
    record.trajectory.append(mrec.Frame({"atoms": dict(zip("xyz", positions.T))}))
    if number == 1:
        record.trajectory.flush()
os._exit(0)
"""


@pytest.mark.parametrize("form", ["integers", "pcodec"])
def test_a_killed_writer_loses_no_frame(here, form):
    positions = make_xtc(here / "a.xtc")
    if form == "pcodec":
        positions[3, 0, 0] = 1.2345678
    np.save("positions.npy", positions)
    subprocess.run([sys.executable, "-c", KILLED], check=True)
    assert (
        bridge.universe("a.mrec").trajectory.timeseries(order="fac").tobytes()
        == positions.tobytes()
    )
    mrec.open("a.mrec", "a").close()
    assert form_of(here / "a.mrec") == form
    assert_holds(here / "a.mrec", positions)


def test_a_damaged_chunk_of_integers_costs_only_its_frames(here, command):
    positions = make_xtc(here / "a.xtc", 6, 12_000)
    command("convert", "a.xtc", "a.mrec")
    with open("a.mrec/trajectory/atoms/y/c.0.0", "r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"oops")
    with pytest.raises(mrec.DamageError, match="atoms/y is damaged in frame 5"):
        bridge.universe("a.mrec").trajectory[5]
    with pytest.warns(mrec.LossWarning):
        mrec.convert("a.mrec", "b.mrec", salvage=True)
    assert_holds(here / "b.mrec", positions[:5])
