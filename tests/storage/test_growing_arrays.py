"""Small and large arrays, the step between them, and what copies and other tools do to them."""

import functools
import json
import os
import shutil
import warnings

import generators
import numpy as np
import pytest
import zarr
from generators import frames_at, water
from places import FIXTURES
from plain_zarr import files_in, make_store, read_plain

import molrec_bridge as mrec

ARCHIVE = FIXTURES / "archive/0.1.0"
# With 256 atoms a chunk holds 4 frames, so the columns are small up to 16 frames.
ATOMS = 256


write = functools.partial(generators.write, sync=False)


def run(start, stop, count=ATOMS):
    return [water(number, count) for number in range(start, stop)]


def chunk_files(folder):
    return sorted(set(os.listdir(folder)) - {"zarr.json"})


def size(path):
    return sum(map(len, files_in(path).values()))


def test_a_small_record_is_small(tmp_path):
    frames = [water(number, 4, dt=0.002) for number in range(6)]
    path = write(tmp_path / "a.mrec", frames)
    assert size(path) < 12_000
    assert not [folder for folder in path.rglob("c") if folder.is_dir()]
    for constant in ("box/origin", "box/boundary", "meta/dt", "meta/mrec_fields"):
        assert chunk_files(path / "trajectory" / constant) == []
    assert read_plain(path, "trajectory/meta/dt").tolist() == [0.002] * 6
    assert read_plain(path, "trajectory/box/boundary").tolist() == [[True] * 3] * 6
    assert frames_at(path) == frames


@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize("compression", ["none", "pcodec"])
def test_growing_past_the_small_form_under_a_reader(tmp_path, layout, compression):
    path, frames = tmp_path / "a.mrec", run(0, 10, 3000 if compression == "pcodec" else 1024)
    readers = []
    for start, stop in ((0, 1), (1, 4), (4, 10)):
        write(path, frames[start:stop], "a", layout=layout, compression=compression)
        readers.append(mrec.open(path).trajectory)
        assert len(readers[-1]) == stop
        x = [frame["atoms"]["x"] for frame in frames[:stop]]
        assert np.array_equal(read_plain(path, "trajectory/atoms/x").ravel(), np.ravel(x))
        assert chunk_files(path / "trajectory/atoms/x")[0].startswith("0" if stop < 10 else "c.")
    assert len(chunk_files(path / "trajectory/atoms/x")) == 1
    assert [list(reader) for reader in readers] == [frames[:1], frames[:4], frames]


@pytest.mark.parametrize("alike", [2, 4100])
def test_a_constant_that_changes_after_all(tmp_path, alike):
    def frame(value):
        return mrec.Frame({"atoms": {"x": [value]}}, meta={"dt": value, "label": str(value)})

    path = write(tmp_path / "a.mrec", [frame(0.0)] * alike)
    assert chunk_files(path / "trajectory/meta/dt") == []
    write(path, [frame(-0.0), frame(0.0)], "a")
    assert np.flatnonzero(np.signbit(read_plain(path, "trajectory/meta/dt"))).tolist() == [alike]
    assert read_plain(path, "trajectory/meta/label")[-3:].tolist() == ["0.0", "-0.0", "0.0"]
    assert mrec.open(path).trajectory.values("label")[-3:].tolist() == ["0.0", "-0.0", "0.0"]


def test_a_changed_constant_is_damage(tmp_path):
    path = write(tmp_path / "a.mrec", [water(number, dt=0.002) for number in range(2)])
    file = path / "trajectory/meta/dt/zarr.json"
    file.write_text(file.read_text().replace("0.002", "0.003"))
    with pytest.raises(mrec.DamageError, match="dt is damaged .*checksum mismatch in its fill"):
        frames_at(path)


def with_velocities(number, count, has_them):
    rng = np.random.default_rng(number)
    names = ["x", "vx"] if has_them else ["x"]
    return mrec.Frame({"atoms": {name: rng.random(count) for name in names}}, step=number)


@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize("count", [100, 2000])
def test_what_a_frame_lacks_takes_no_room(tmp_path, layout, count):
    frames = [with_velocities(number, count, number % 10 == 3) for number in range(100)]
    path = write(tmp_path / "a.mrec", frames, layout=layout)
    assert size(path / "trajectory/atoms/vx") < 10 * count * 8 + 6000
    assert frames_at(path) == frames
    stored = read_plain(path, "trajectory/atoms/vx").reshape(100, count)
    assert np.flatnonzero(~np.isnan(stored).all(axis=1)).tolist() == list(range(3, 100, 10))
    assert np.array_equal(stored[93], frames[93]["atoms"]["vx"])


def copied_by_zarr(source, target):
    """Array by array, which leaves out every chunk that holds only the fill value."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for file in source.rglob("zarr.json"):
            key = file.parent.relative_to(source)
            (target / key).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target / key)
            if json.loads(file.read_text())["node_type"] == "array":
                zarr.open_array(target / key, mode="r+")[...] = zarr.open_array(file.parent)[...]
    return target


def test_chunks_that_zarr_leaves_out_are_no_damage_but_lost_ones_are(tmp_path):
    # A shard holds 255 frames. The second has no velocities at all, and the third has a few.
    frames = [with_velocities(number, 700, number in (0, 512)) for number in range(515)]
    for frame in frames:
        frame["atoms"]["name"] = [""] * 700
    path = write(tmp_path / "a.mrec", frames[:300])
    write(path, frames[300:], "a")
    copy = copied_by_zarr(path, tmp_path / "b.mrec")
    assert chunk_files(copy / "system/atoms/name") == []
    assert chunk_files(copy / "trajectory/atoms/vx") == ["c.0.0", "c.2.0"]
    assert mrec.validate(copy).errors == []
    write(copy, [with_velocities(515, 700, True)], "a")
    assert frames_at(copy)[:515] == frames
    (copy / "trajectory/atoms/vx/c.2.0").unlink()
    with pytest.raises(mrec.DamageError, match="vx is damaged in frame 512 .a chunk is missing"):
        frames_at(copy)


def test_edits_by_zarr_are_read(tmp_path):
    frames = run(0, 20)
    for frame in frames:
        frame["atoms"]["type_id"] = np.arange(ATOMS)
    path = write(tmp_path / "a.mrec", frames)
    zarr.open_array(path / "trajectory/atoms/x", mode="r+")[4:8] = np.nan
    zarr.open_array(path / "trajectory/box/boundary", mode="r+")[:] = False
    zarr.open_array(path / "system/atoms/type_id", mode="r+")[:] = 0
    back = frames_at(path)
    assert [n for n, frame in enumerate(back) if np.isnan(frame["atoms"]["x"][0])] == [4, 5, 6, 7]
    assert not back[0].box.boundary.any() and not back[0]["atoms"]["type_id"].any()
    assert mrec.validate(path).errors == []


@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize(("before", "after"), [(2, 3), (18, 19), (20, 30), (1018, 1022)])
def test_an_older_file_beside_newer_metadata(tmp_path, layout, before, after):
    """As in a copy that was made during a commit."""
    frames = run(0, after)
    path = write(tmp_path / "a.mrec", frames[:before], layout=layout)
    folder = path / "trajectory/atoms/x"
    (file,) = (folder / name for name in chunk_files(folder))
    older = file.read_bytes()
    write(path, frames[before:], "a")
    file.write_bytes(older)
    trajectory, message = mrec.open(path).trajectory, f"x is damaged in frames? {before}.*older"
    assert trajectory[before - 1] == frames[before - 1]
    with pytest.raises(mrec.DamageError, match=message):
        trajectory[before]
    with pytest.raises(mrec.DamageError, match=message):
        trajectory.column("atoms", "x")[:]
    assert "older than its metadata" in mrec.validate(path).errors[0]
    if after < 1020:
        with pytest.raises(mrec.DamageError, match="older than its metadata"):
            write(path, run(after, after + 1), "a")


def test_an_older_file_of_per_step_values(tmp_path):
    path = write(tmp_path / "a.mrec", run(0, 2))
    older = (path / "trajectory/meta/pe/0").read_bytes()
    write(path, run(2, 3), "a")
    (path / "trajectory/meta/pe/0").write_bytes(older)
    trajectory = mrec.open(path).trajectory
    assert trajectory[1].meta["pe"] == -1
    with pytest.raises(mrec.DamageError, match="pe is damaged in frame 2"):
        trajectory[2]


@pytest.mark.parametrize("frames", [2, 18])
def test_appending_leaves_a_hard_linked_copy_alone(tmp_path, frames):
    def linked(name):
        return shutil.copytree(path, tmp_path / name, copy_function=os.link)

    path = write(tmp_path / "a.mrec", run(0, frames))
    copy = linked("b.mrec")
    original = files_in(copy)
    with mrec.open(path, "a") as record:
        record.trajectory.extend(run(frames, frames + 3))
        record.flush()
        during = linked("c.mrec")
        snapshot = files_in(during)
        record.trajectory.extend(run(frames + 3, frames + 9))
    assert (files_in(copy), files_in(during)) == (original, snapshot)
    write(copy, run(50, 51), "a")
    assert frames_at(path) == run(0, frames + 9)
    assert frames_at(copy) == run(0, frames) + run(50, 51)


def test_a_record_of_the_first_release_grows_in_place_and_gains_stamps(tmp_path):
    path = shutil.copytree(ARCHIVE / "mdanalysis-packed.mrec", tmp_path / "a.mrec")
    frames, file = frames_at(path), path / "trajectory/atoms/xyz/c/0/0/0"
    write(path, frames[:1], "a")
    older = file.read_bytes()
    write(path, frames[1:2], "a")
    assert [frame.blocks for frame in frames_at(path)] == [f.blocks for f in frames + frames[:2]]
    assert np.array_equal(read_plain(path, "trajectory/atoms/xyz")[11], frames[1]["atoms"]["xyz"])
    file.write_bytes(older)
    with pytest.raises(mrec.DamageError, match="frame 11 .*older"):
        frames_at(path)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("c8", ["0x3fc00000", "0xc0000000"]), ("c16", ["0x3ff8000000000000", -2])],
)
def test_a_hexadecimal_complex_fill(tmp_path, dtype, fill):
    nodes = {"frame/atoms": {"count": 2}, "frame/atoms/psi": np.zeros(2, dtype)}
    path = make_store(tmp_path / "a.mrec", nodes)
    file = path / "frame/atoms/psi/zarr.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"fill_value": fill}))
    assert mrec.open(path).frame["atoms"]["psi"].tolist() == [1.5 - 2j] * 2


def test_reading_into_a_given_array(tmp_path):
    frames = run(0, 3, 1000)
    path = write(tmp_path / "a.mrec", frames, coordinates="xyz")
    column = mrec.open(path).trajectory._reader.stored_column("atoms", "xyz")
    for dtype in ("f8", "f4"):
        target = np.zeros((1000, 3), dtype)
        for number, frame in enumerate(frames):
            column.filler(target)(1000 * number)
            assert np.array_equal(target.T, [frame["atoms"][axis] for axis in "xyz"])
    with open(path / "trajectory/atoms/xyz/c.0.0.0", "r+b") as file:
        file.seek(30_000)
        file.write(b"damage")
    with pytest.raises(mrec.DamageError, match="frame 1 .checksum mismatch"):
        column.filler(np.zeros((1000, 3)))(1000)
