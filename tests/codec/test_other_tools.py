"""Records that other tools made, edited or go on to read."""

import json
import shutil
import warnings

import ase.io
import numpy as np
import pytest
import zarr
from generators import water
from plain_zarr import UNITS, attributes, edit_attributes, make_store, read_plain

import molrec_bridge as mrec
from molrec_bridge.errors import ChangeWarning

XYZ = {f"atoms/{axis}": np.array([0.25, 1.5]) for axis in "xyz"}
FRAME = {"frame/atoms": {"count": 2}, **{f"frame/{key}": XYZ[key] for key in XYZ}}
PACKED = {f"trajectory/{key}": np.array([XYZ[key]] * 3) for key in XYZ}


def frame_store(here, nodes=(), **options):
    return make_store(here / "a.mrec", FRAME | dict(nodes), **options)


def copy_of(path, **options):
    mrec.convert(path, "b.mrec", force=True, **options)
    assert mrec.validate("b.mrec").errors == []
    return path.with_name("b.mrec")


def add_frames(record):
    record.trajectory.extend(water(number) for number in range(3, 6))


def add_observable(record):
    record.observables["late"] = mrec.Observable(2.0, "")


@pytest.mark.parametrize(
    "change",
    [
        add_frames,
        add_observable,
        lambda record: record.trajectory.truncate(2),
        lambda record: record.meta.update(title="new"),
    ],
)
def test_no_change_leaves_consolidated_metadata_stale(here, change):
    def seen(key, **options):
        members = zarr.open_group("a.mrec", path=key, mode="r", **options).members(max_depth=None)
        return {name: (dict(node.attrs), getattr(node, "shape", None)) for name, node in members}

    with mrec.open("a.mrec", "w", units="metal") as record:
        record.trajectory.extend(map(water, range(3)))
        record.observables["early"] = mrec.Observable(1.0, "")
    groups = ["trajectory/atoms", "trajectory", "observables", ""]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", ChangeWarning)
        for key in groups:
            zarr.consolidate_metadata("a.mrec", path=key)
        with mrec.open("a.mrec", "a") as record:
            change(record)
        for key in groups:
            assert seen(key) == seen(key, use_consolidated=False)
    assert mrec.validate("a.mrec") == mrec.Report()


@pytest.mark.parametrize("node", ["", "frame", "frame/atoms/x"])
def test_an_extension_must_be_understood_unless_it_says_otherwise(here, node):
    file = frame_store(here) / node / "zarr.json"
    document = json.loads(file.read_bytes())
    for extension in ({"must_understand": True}, {"name": "scale"}, 2):
        file.write_text(json.dumps(document | {"scale": extension}))
        with pytest.raises(mrec.FormatError, match="unknown field 'scale'.*must_understand"):
            _ = mrec.open("a.mrec").frame
    file.write_text(json.dumps(document | {"scale": {"must_understand": False}}))
    assert mrec.open("a.mrec").frame["atoms"]["x"].tolist() == [0.25, 1.5]


@pytest.mark.parametrize("section", ["frame", "system"])
def test_a_copy_keeps_the_precision_of_a_column(here, section):
    column = np.array([0.25, -0.5]), {"precision": 0.01}
    nodes = {f"{section}/atoms": {"count": 2}, f"{section}/atoms/charge": column}
    copy = copy_of(frame_store(here, nodes))
    assert attributes(copy, f"{section}/atoms/charge")["precision"] == 0.01
    assert read_plain(copy, f"{section}/atoms/charge").tolist() == [0.25, -0.5]


def test_a_precision_that_no_longer_holds_is_not_claimed(here):
    nodes = {"frame/atoms/x": (XYZ["atoms/x"], {"precision": 0.25}), "frame/box": {}}
    nodes["frame/box/vectors"] = np.eye(3) * 9.1
    copy = copy_of(frame_store(here, nodes), center="all")
    assert "precision" not in attributes(copy, "frame/atoms/x")


def test_a_copy_keeps_the_json_tags_of_a_frame(here):
    values = {"a": 5, "b": "text", "c": 1.5, "d": True}
    tags = dict.fromkeys(values, "json")
    copy = copy_of(frame_store(here, {"frame": values | {"_meta_types": tags}}))
    assert attributes(copy, "frame")["_meta_types"].items() >= tags.items()
    assert mrec.open(copy).frame.meta == values


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_a_copy_keeps_the_json_tags_of_a_trajectory(here, layout):
    texts = ["5", '"text"', "[1.5]"]
    nodes = PACKED | {"trajectory/meta/any": (texts, {"meta_dtype": "json"})}
    copy = copy_of(make_store(here / "a.mrec", nodes), layout=layout)
    with mrec.open(copy, "a") as record:
        last = record.trajectory[0]
        last.meta["any"], last.step = True, None
        record.trajectory.append(last)
    assert attributes(copy, "trajectory/meta/any")["meta_dtype"] == "json"
    assert read_plain(copy, "trajectory/meta/any").tolist() == [*texts, "true"]


def test_a_copy_keeps_the_origin_of_an_undefined_cell(here):
    box = {"box": {"cell_defined": False}, "box/vectors": np.eye(3), "box/origin": [1.0, 2, 3]}
    copy = copy_of(frame_store(here, {f"frame/{key}": box[key] for key in box}))
    assert read_plain(copy, "frame/box/origin").tolist() == [1, 2, 3]
    assert attributes(copy, "frame/box")["cell_defined"] is False
    undefined = mrec.Box(np.zeros((3, 3)), [1, 2, 3], [False] * 3)
    assert mrec.open(copy).frame.box == undefined

    copy = copy_of(make_store(here / "c.mrec", PACKED | {f"trajectory/{k}": box[k] for k in box}))
    assert read_plain(copy, "trajectory/box/origin").tolist() == [[1, 2, 3]] * 3
    assert mrec.open(copy).trajectory[2].box == undefined


def test_a_copy_keeps_names_that_resemble_conventional_ones(here):
    copy = copy_of(frame_store(here, {"frame/atoms/Charge": np.array([1, 2], "i1")}))
    assert read_plain(copy, "frame/atoms/Charge").tolist() == [1, 2]
    nodes = {"trajectory/atoms/Mass": np.ones((3, 2)), "trajectory/meta/Temp": np.arange(3.0)}
    copy = copy_of(make_store(here / "c.mrec", PACKED | nodes))
    assert read_plain(copy, "trajectory/atoms/Mass").shape == (3, 2)
    assert read_plain(copy, "trajectory/meta/Temp").tolist() == [0, 1, 2]


def test_names_that_differ_in_case_never_share_a_folder(here):
    first = mrec.Frame({"atoms": {"Z": [1], "z": [0.5], "Mass": [2]}}, meta={"PE": 1, "pe": 2.0})
    first.meta["Temp"], first.step = "hot", 0
    second = mrec.Frame({"atoms": {"z": [1.5], "mass": [3.0]}}, meta={"temp": 300.0}, step=1)
    for frame in (first, second, first):
        with mrec.open("a.mrec", "a") as record:
            record.trajectory.append(frame)
    assert list(mrec.open("a.mrec").trajectory) == [first, second, first]
    assert read_plain("a.mrec", "trajectory/atoms/z").ravel().tolist() == [0.5, 1.5, 0.5]
    assert read_plain("a.mrec", "trajectory/meta/pe")[0] == 2
    paths = [str(path).lower() for path in (here / "a.mrec").rglob("*")]
    assert len(paths) == len(set(paths))


def test_a_record_without_meta_is_read(here):
    path = frame_store(here, {"frame/atoms/element": ["H", "H"]})
    shutil.rmtree(path / "meta")
    assert mrec.open(path).frame["atoms"].count == 2
    with pytest.warns(mrec.AssumptionWarning):
        assert ase.io.read(path).positions[1].tolist() == [1.5] * 3
    report = mrec.validate(path)
    assert report.ok and any("has no meta section" in text for text in report.departures)
    assert "units" not in mrec.open(copy_of(path)).meta


def test_one_of_ours_without_meta_has_lost_its_units(here):
    with mrec.open("a.mrec", "w", units="nano") as record:
        record.frame = water(1)
    shutil.rmtree("a.mrec/meta")
    with pytest.warns(ChangeWarning, match="meta/zarr.json"):
        mrec.open("a.mrec")
    assert not mrec.validate("a.mrec").ok


def test_further_keys_among_the_units_are_kept(here):
    extra = {"version": 2, "source": {"program": "x"}, "dipole": "debye", "note": None}
    units = {"length": "nm"} | extra
    path = frame_store(here, {"frame/atoms/element": ["H", "H"]}, meta={"units": units})
    assert ase.io.read(path).positions[1].tolist() == [15] * 3
    assert mrec.validate(path).ok
    assert mrec.open(copy_of(path, units={"time": "fs"})).meta["units"] == units | {"time": "fs"}
    ase.io.write(path, ase.io.read(path), append=True)
    assert mrec.open(path).meta["units"].items() >= units.items()


def test_a_block_may_be_named_aux(here):
    copy = copy_of(frame_store(here, {"frame/aux": {"count": 1}, "frame/aux/k": [1.5]}))
    assert read_plain(copy, "frame/aux/k").tolist() == [1.5]
    copy = copy_of(make_store(here / "c.mrec", PACKED | {"trajectory/aux/k": np.ones((3, 1))}))
    assert read_plain(copy, "trajectory/aux/k").shape == (3, 1)


def links(targets, rows=(0, 1), section="frame"):
    group = {"count": 2, "targets": targets}
    return {f"{section}/links": group, f"{section}/links/to": np.array(rows, "u8")}


def tagged(value, tag):
    return {"frame": {"k": value, "_meta_types": {"k": tag}}}


def observable(target, rows):
    facts = {"kind": "vector", "description": "", "time_dependent": False, "target": target}
    return {"observables/q": np.ones(rows), "observables/meta/q": facts}


SYSTEM = {"system/atoms": {"count": 2}, "system/atoms/id": np.array([1, 2], "u8")}
INVALID = [
    ({"frame/atoms/_validity/x": [True]}, "frame/atoms/_validity/x"),
    ({"frame/atoms/_validity/x": [True] * 3}, "frame/atoms/_validity/x"),
    (PACKED | {"trajectory/atoms/_validity/x": np.ones((3, 3), bool)}, "_validity/x"),
    (PACKED | {"trajectory/atoms/_validity/x": np.ones((2, 2), bool)}, "_validity/x"),
    (tagged(1.5, "i64"), "'k' is 1.5, but its tag is i64"),
    (tagged("no", "bool"), "its tag is bool"),
    (tagged(3, "string"), "its tag is string"),
    (tagged(True, "f64"), "its tag is f64"),
    (tagged([1, 2, 3.5], "i32x3"), "its tag is i32x3"),
    (PACKED | {"trajectory/meta/k": (np.ones(3), {"meta_dtype": "i64"})}, "its tag is i64"),
    (links({"to": "sites"}), "frame/links/to refers to sites, which does not exist"),
    (links({"to": "/system/atoms"}), "refers to /system/atoms, which does not exist"),
    (links({"from": "atoms"}), "frame/links has a target for 'from'"),
    (links({"to": "/frame/atoms"}, (0, 2)), "refers to row 2"),
    (SYSTEM | links({"to": "/system/atoms"}, (0, 2), "system"), "refers to row 2"),
    (links({"to": "/frame/atoms"}, (0, 2), "mine"), "refers to row 2"),
    (
        PACKED
        | {"trajectory/links": {"targets": {"to": "sites"}}}
        | {"trajectory/links/to": np.zeros((3, 1), "u8")},
        "trajectory/links/to refers to sites, which does not exist",
    ),
    (observable("/system/atoms", 2), "refers to /system/atoms, which does not exist"),
    (observable("/frame/atoms", 3), "has 3 rows, but /frame/atoms has 2"),
    (SYSTEM | {"frame/atoms/id": np.array([2, 1], "u8")}, "frame/atoms/id differs"),
    (
        SYSTEM | PACKED | {"trajectory/atoms/id": np.array([[1, 2], [1, 2], [1, 3]], "u8")},
        "trajectory/atoms/id differs from system/atoms/id",
    ),
]


@pytest.mark.parametrize(("nodes", "message"), INVALID)
def test_validate_finds(here, nodes, message):
    assert message in "\n".join(mrec.validate(frame_store(here, nodes)).errors)


def test_validate_passes_the_same_things_done_right(here):
    nodes = SYSTEM | PACKED | links({"to": "/system/atoms"}) | observable("/frame/atoms", 2)
    nodes |= tagged(["NaN", 1, 2.5], "f64x3") | {"frame/atoms/_validity/x": [True, False]}
    nodes["trajectory/atoms/id"] = np.array([[1, 2]] * 3, "u8")
    assert mrec.validate(frame_store(here, nodes, meta={"units": UNITS})).errors == []


def test_a_value_is_not_bent_to_fit_its_tag(here):
    path = frame_store(here, tagged(1.5, "i64"))
    assert mrec.open(path).frame.meta == {"k": 1.5}
    edit_attributes(path, "frame", k="no", _meta_types={"k": "bool"})
    assert mrec.open(path).frame.meta == {"k": "no"}
