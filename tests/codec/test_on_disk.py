"""What plain zarr-python finds in our records, against numbers worked out by hand."""

import json
import zipfile

import numpy as np
import pytest
from generators import water, write
from plain_zarr import attributes, files_in, read_plain

import molrec_bridge as mrec
from molrec_bridge import Block, Box, Frame


def test_packed(tmp_path):
    path = write(tmp_path / "a.mrec", map(water, range(3)))
    meta = attributes(path, "meta")
    assert meta["molrec_version"] == 1
    assert meta["creator"] == {"name": "molrec-bridge", "version": mrec.__version__}
    assert meta["created_at"][-6] in "+-"
    assert meta["modules"]["packed"] == {"version": [1, 0]}
    assert attributes(path, "") == {}
    assert attributes(path, "trajectory")["sequence_schema"] == "packed"
    assert read_plain(path, "system/atoms/element").tolist() == ["O", "H", "H"]
    assert read_plain(path, "trajectory/atoms/y")[2].tolist() == [1.25, 2.25, 3.25]
    assert read_plain(path, "trajectory/step").tolist() == [0, 10, 20]
    assert read_plain(path, "trajectory/time").tolist() == [0, 0.25, 0.5]
    assert read_plain(path, "trajectory/meta/pe").tolist() == [0, -1, -2]
    assert read_plain(path, "trajectory/box/vectors")[:, 0, 0].tolist() == [10, 11, 12]
    document = json.loads((path / "trajectory/atoms/x/zarr.json").read_text())
    assert document["dimension_names"] == ["frame", "atom"]


def test_regular_ragged_run_has_no_index_step_or_box_arrays(tmp_path):
    frames = [water(n) for n in range(4)]
    for frame in frames:
        frame.box = Box([[5, 1, 0], [0, 6, 0], [0, 0, 7]])
    path = write(tmp_path / "a.mrec", frames, layout="ragged")
    marker = attributes(path, "trajectory")
    assert marker["step_progression"] == {"start": 0, "stride": 10}
    assert marker["time_progression"] == {"start": 0.0, "stride": 0.25}
    assert attributes(path, "trajectory/atoms") == {"uniform_rows": 3, "dense_updates": True}
    assert attributes(path, "trajectory/box")["vectors"] == [[5, 1, 0], [0, 6, 0], [0, 0, 7]]
    assert {f.name for f in (path / "trajectory").iterdir()} == {
        "atoms",
        "box",
        "meta",
        "zarr.json",
    }

    late = water(9)
    late.time = 1.1
    with mrec.open(path, "a") as record:
        record.trajectory.extend([frames[3], late])
    marker = attributes(path, "trajectory")
    assert not {"step_progression", "time_progression"} & marker.keys()
    assert read_plain(path, "trajectory/step").tolist() == [0, 10, 20, 30, 31, 90]
    assert read_plain(path, "trajectory/time").tolist() == [0, 0.25, 0.5, 0.75, 0.75, 1.1]
    assert read_plain(path, "trajectory/atoms/step_index").tolist() == [0, 1, 2, 3, 5]
    assert read_plain(path, "trajectory/atoms/offset").tolist() == [0, 3, 6, 9, 12, 15]
    assert read_plain(path, "trajectory/box/step_index").tolist() == [0, 5]
    assert attributes(path, "trajectory/atoms") == attributes(path, "trajectory/box") == {}
    assert [frame.step for frame in mrec.open(path).trajectory] == [0, 10, 20, 30, 30, 90]


def test_auto_climbs_and_packed_refuses(tmp_path):
    frames = [water(0), water(1), water(2, count=5)]
    path = write(tmp_path / "a.mrec", frames)
    assert not (path / "system").exists()
    assert "packed" not in attributes(path, "meta")["modules"]
    assert read_plain(path, "trajectory/atoms/offset").tolist() == [0, 3, 6, 11]
    assert "".join(read_plain(path, "trajectory/atoms/element")) == "OHHOHHOHHOH"
    with pytest.raises(mrec.InputError, match="frame 2 does not fit layout='packed'"):
        write(tmp_path / "b.mrec", frames, layout="packed")
    assert list(mrec.open(tmp_path / "b.mrec").trajectory) == frames[:2]


def test_float_width(tmp_path):
    narrow = Frame({"atoms": {"name": ["a"], "x": np.array([0.1], "f4")}}, step=0)
    wide = Frame({"atoms": {"name": ["a"], "x": [0.1]}}, step=1)
    assert read_plain(write(tmp_path / "a.mrec", [narrow]), "trajectory/atoms/x").dtype == "f4"
    path = write(tmp_path / "b.mrec", [narrow, wide])
    assert read_plain(path, "trajectory/atoms/x").tolist() == [float(np.float32(0.1)), 0.1]
    assert [f["atoms"]["x"].dtype for f in mrec.open(path).trajectory] == ["f4", "f8"]


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_a_column_that_comes_and_goes_is_null_to_other_readers(tmp_path, layout):
    frames = [water(n) for n in range(4)]
    frames[2]["atoms"]["fx"] = [1.0, 2.0, 3.0]
    frames[2].meta["tries"] = 0
    del frames[1]["atoms"]["z"]
    path = write(tmp_path / "a.mrec", frames, layout=layout)
    valid = {
        n: read_plain(path, f"trajectory/atoms/_validity/{n}").reshape(4, 3) for n in ("fx", "z")
    }
    assert valid["fx"].all(axis=1).tolist() == valid["fx"].any(axis=1).tolist() == [0, 0, 1, 0]
    assert valid["z"].all(axis=1).tolist() == [1, 0, 1, 1]
    assert np.isnan(read_plain(path, "trajectory/atoms/fx").reshape(4, 3)[[0, 1, 3]]).all()
    assert read_plain(path, "trajectory/meta/tries").tolist() == [-(2**63), -(2**63), 0, -(2**63)]
    trajectory = mrec.open(path).trajectory
    assert trajectory.values("tries").tolist() == [None, None, 0, None]
    assert trajectory.column("atoms", "fx")[:, 1].tolist() == [None, None, 2.0, None]


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_precision(tmp_path, layout):
    x = np.array([0.013, -1.0039, np.nan, -np.inf, 1e308])
    frame = Frame({"atoms": {"x": x, "fx": x, "vx": x}})
    options = {"precision": {"positions": 0.01, "forces": 0.5}, "layout": layout}
    path = write(tmp_path / "a.mrec", [frame], **options)
    stored = {name: read_plain(path, f"trajectory/atoms/{name}").ravel() for name in frame["atoms"]}
    np.testing.assert_array_equal(stored["x"], [2 / 128, -1.0, np.nan, -np.inf, 1e308])
    np.testing.assert_array_equal(stored["fx"], [0, -1.0, np.nan, -np.inf, 1e308])
    np.testing.assert_array_equal(stored["vx"], x)
    with mrec.open(path, "a") as record:
        record.trajectory.append(Frame({"atoms": {"x": x + 1}}))
        assert record.trajectory[1]["atoms"]["x"][0] == 1 + 2 / 128
    with (
        pytest.raises(mrec.InputError, match="precision 0.01"),
        mrec.open(path, "a", precision=1) as r,
    ):
        r.trajectory.append(frame)


def test_coordinates_option_and_appending_in_the_records_form(tmp_path):
    path = write(tmp_path / "a.mrec", [water(0)], coordinates="xyz")
    with mrec.open(path, "a") as record:
        record.trajectory.append(water(8))
    assert read_plain(path, "trajectory/atoms/xyz")[:, 1].tolist() == [[1, 2, 3], [2, 3, 4]]
    assert set(mrec.open(path).trajectory[0]["atoms"]) == {"element", "xyz"}


def test_snapshot(tmp_path):
    frame = Frame(
        {
            "atoms": {"x": [1, 2], "res_id": [-2, 5], "type": [1, 2], "E": [1, 1], "e": [2, 2]},
            "bonds": {"atomi": [0], "atomj": [1], "order": [2]},
            "grid": Block({"density": np.arange(24.0).reshape(2, 3, 4)}, shape=(2, 3, 4)),
        },
        box=Box([[3, 0, 0], [0, 4, 0], [0, 0, 0]]),
        meta={"gap": float("nan"), "big": 2**60},
    )
    path = tmp_path / "a.mrec"
    with mrec.open(path, "x") as record:
        record.frame = frame
    found = {
        key: read_plain(path, f"frame/{key}")
        for key in ("atoms/x", "atoms/res_id", "bonds/atomj", "bonds/order")
    }
    assert {key: (v.dtype.name, v.tolist()) for key, v in found.items()} == {
        "atoms/x": ("float64", [1, 2]),
        "atoms/res_id": ("uint64", [0, 7]),
        "bonds/atomj": ("uint64", [1]),
        "bonds/order": ("float64", [2]),
    }
    assert read_plain(path, "frame/grid/density").tolist() == list(range(24))
    assert read_plain(path, "frame/box/vectors").tolist() == [[3, 0, 0], [0, 4, 0], [0, 0, 1]]
    assert read_plain(path, "frame/box/boundary").tolist() == [True, True, False]
    assert (attributes(path, "frame")["gap"], attributes(path, "frame")["big"]) == (
        "NaN",
        str(2**60),
    )
    names = [folder.name.casefold() for folder in (path / "frame/atoms").iterdir()]
    assert len(set(names)) == len(names)
    back = mrec.open(path).frame
    assert (back["atoms"]["res_id"].tolist(), back["atoms"]["type"].tolist()) == (
        [-2, 5],
        ["1", "2"],
    )
    assert (back.box, back["grid"]["density"][1, 2, 0]) == (frame.box, 20)


def test_zip_is_stored_flat_and_closed(tmp_path):
    path = write(tmp_path / "a.mrec.zip", map(water, range(2)))
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
    assert "zarr.json" in names and len(set(names)) == len(names)
    assert not any(name.endswith("/") for name in names)
    with pytest.raises(mrec.InputError, match=r"mrec convert \S+a.mrec.zip \S+a.mrec$"):
        mrec.open(path, "a")


def test_file_count_does_not_follow_frames_or_key_sets(tmp_path):
    def frames(count):
        return (water(n, 3 + n % 2, **{f"key{n}": n}) for n in range(count))

    few, many = (len(files_in(write(tmp_path / f"{n}.mrec", frames(n)))) for n in (400, 3000))
    assert few == many
    assert mrec.open(tmp_path / "3000.mrec").trajectory[2999].meta == {"pe": -2999, "key2999": 2999}


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({"atoms": {"x": [1.0], "y": [1.0, 2.0]}}, "'y' has 2 rows, but the block has 1"),
        ({"atoms": {"x": [1.0]}, "bonds": {"atomi": [0], "atomj": [1]}}, "row 1, but atoms has 1"),
        ({"atoms": {"x": [1.0]}, "bonds": {"atomi": [-1], "atomj": [0]}}, "-1"),
        ({"atoms": {"x": ["a"]}}, "'x' must be float64"),
        ({"atoms": {"id": [1.5]}}, "cannot hold 1.5"),
        ({"atoms": {"mass": [[1.0, 2.0]]}}, "one value in each row"),
        ({"atoms": {"thing": [object()]}}, "not strings"),
        ({"box": {"a": [1]}}, "'box' cannot name a block"),
    ],
)
def test_frames_against_the_conventions_are_refused(tmp_path, blocks, message):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        with pytest.raises(mrec.InputError, match=message):
            record.frame = Frame(blocks)
        record.trajectory.append(water(0))
        with pytest.raises(mrec.InputError, match=message):
            record.trajectory.append(Frame(blocks))
        record.trajectory.append(water(1))
    assert list(mrec.open(tmp_path / "a.mrec").trajectory) == [water(0), water(1)]
