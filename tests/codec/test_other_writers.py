"""Stores in the forms that other writers use."""

import shutil
import zipfile

import ase.io
import numpy as np
import pytest
import zarr
from plain_zarr import CELL, UNITS, attributes, edit_attributes, files_in, make_store, read_plain

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.model.units import PRESETS, factor

XYZ = np.arange(27.0).reshape(3, 3, 3) / 4
SYSTEM = {
    "system/atoms/element": ["C", "O", "O"],
    "system/atoms/res_id": np.array([-1, 4, 4], "i4"),
    "system/bonds/atomi": np.array([0, 0], "u4"),
    "system/bonds/atomj": np.array([1, 2], "u4"),
}
PACKED = SYSTEM | {"trajectory/atoms/xyz": XYZ.astype("f4"), "trajectory/box/vectors": CELL.T}


def assert_reads_as_carbon_dioxide(path):
    images, universe = ase.io.read(path, ":"), bridge.universe(path)
    assert [atoms.get_chemical_formula() for atoms in images] == ["CO2"] * 3
    assert np.array_equal([atoms.positions for atoms in images], XYZ)
    assert np.array_equal(images[2].cell, CELL)
    assert np.array_equal(universe.trajectory.timeseries(), XYZ)
    assert universe.bonds.indices.tolist() == [[0, 1], [0, 2]]
    assert universe.residues.resids.tolist() == [-1, 4]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": zarr.codecs.BloscCodec()},
        {"compressors": zarr.codecs.GzipCodec(), "chunk_key_encoding": {"name": "v2"}},
        {"serializer": zarr.codecs.BytesCodec(endian="big"), "compressors": None},
    ],
    ids=["zstd", "blosc", "gzip", "big-endian"],
)
def test_packed_without_markers(tmp_path, options):
    assert_reads_as_carbon_dioxide(make_store(tmp_path / "a.mrec", PACKED, **options))


@pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:.*specification")
@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (2, 2, 1), "shards": (2, 4, 2)},
        {"chunks": (2, 2, 3), "filters": [zarr.codecs.TransposeCodec(order=(1, 2, 0))]},
        {
            "chunks": (2, 3, 3),
            "filters": [{"name": "numcodecs.delta", "configuration": {"dtype": "<f8"}}],
        },
    ],
    ids=["sharded", "transposed", "delta"],
)
def test_any_chunking_and_codec(tmp_path, options):
    path = make_store(tmp_path / "a.mrec", PACKED)
    form = {"shape": XYZ.shape, "dtype": XYZ.dtype, "overwrite": True}
    zarr.create_array(path, name="trajectory/atoms/xyz", **form, **options)[...] = XYZ
    assert_reads_as_carbon_dioxide(path)


def test_zip_of_the_folder_itself(tmp_path):
    make_store(tmp_path / "a.mrec", PACKED)
    assert_reads_as_carbon_dioxide(
        shutil.make_archive(tmp_path / "a.mrec", "zip", tmp_path, "a.mrec")
    )


def test_names_in_a_zip_are_utf8_even_without_the_flag(tmp_path):
    make_store(tmp_path / "a.mrec", PACKED | {"system/atoms/__": [1.0, 2.0, 3.0]})
    path = tmp_path / "a.mrec.zip"
    shutil.make_archive(tmp_path / "a.mrec", "zip", tmp_path / "a.mrec")
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"atoms/__", "atoms/µ".encode()))
    with zipfile.ZipFile(path) as archive:
        assert not any(entry.flag_bits & 0x800 for entry in archive.infolist())
    with mrec.open(path) as record:
        assert record.system["atoms"]["µ"].tolist() == [1, 2, 3]
    path.write_bytes(whole.replace(b"atoms/__", "atoms/µm".encode("latin-1")))
    with pytest.raises(mrec.FormatError, match="name is not UTF-8"):
        mrec.open(path)


def test_before_version_1(tmp_path):
    nodes = SYSTEM | {"trajectory/step": [5, 6, 9]}
    for number, positions in enumerate(XYZ):
        frame = f"trajectory/frames/{number}"
        nodes |= {f"{frame}/atoms/{axis}": positions[:, at] for at, axis in enumerate("xyz")}
        nodes |= {f"{frame}/atoms/element": ["C", "O", "O"], f"{frame}/simbox/h": CELL.T}
        nodes[f"{frame}/simbox/pbc"] = np.ones(3, "u1")
    path = make_store(tmp_path / "a.mrec", nodes, meta={})
    with pytest.warns(mrec.AssumptionWarning, match="length in angstrom.*units="):
        assert_reads_as_carbon_dioxide(path)
    with mrec.open(path, "a") as record:
        assert record.trajectory.layout == "legacy"
        record.trajectory.append(record.trajectory[0])
    assert [frame.step for frame in mrec.open(path).trajectory] == [5, 6, 9, 5]
    assert mrec.validate(path).ok


def test_padding_by_mask_renumbers_bonds(tmp_path):
    mask = np.array([(1, 1, 1), (1, 0, 1), (1, 1, 0)], bool)
    padding = {"trajectory/atoms/mask": mask, "trajectory/atoms/count": mask.sum(axis=1)}
    path = make_store(tmp_path / "a.mrec", PACKED | padding)
    frame = mrec.open(path).trajectory[1]
    assert frame["atoms"]["xyz"].tolist() == XYZ[1, [0, 2]].tolist()
    assert (frame["bonds"]["atomi"].tolist(), frame["bonds"]["atomj"].tolist()) == ([0], [1])
    with pytest.raises(mrec.InputError, match=r"changes at frame 1.*slice\(0, 1\)"):
        bridge.universe(path)
    assert mrec.open(path).trajectory.batch(["element"]).offsets.tolist() == [0, 3, 5, 7]


def test_ragged_carry_forward_empty_absent_aligned_and_uncommitted(tmp_path):
    def columns(**dtypes):
        return {name: {"dtype": dtype, "trailing": []} for name, dtype in dtypes.items()}

    blocks = {
        "atoms": {"columns": columns(x="f64", y="f64", z="f64")},
        "kinds": {"columns": columns(element="string"), "aligned_with": "atoms"},
        "bonds": {"columns": columns(atomi="u64", atomj="u64")},
        "unused": {"columns": columns(a="i8")},
    }
    nodes = {
        "trajectory": {
            "nstep": 4,
            "sequence_schema": {"blocks": blocks, "meta": {}},
            "step_progression": {"start": 7, "stride": 2},
        },
        "trajectory/atoms": {"uniform_rows": 2, "dense_updates": True},
        **{f"trajectory/atoms/{axis}": np.arange(7.0) for axis in "xyz"},
        "trajectory/kinds/element": ["H", "H", "H", "F"],
        "trajectory/kinds/step_index": np.array([0, 2], "u8"),
        "trajectory/kinds/offset": np.array([0, 2, 4], "u8"),
        "trajectory/bonds/atomi": np.array([0, 0], "u8"),
        "trajectory/bonds/atomj": np.array([1, 1], "u8"),
        "trajectory/bonds/step_index": np.array([1, 3, 4], "u8"),
        "trajectory/bonds/offset": np.array([0, 1, 1, 2], "u8"),
        "trajectory/undeclared/a": [1],
    }
    path = make_store(tmp_path / "a.mrec", nodes)
    frames = list(mrec.open(path).trajectory)
    assert [f["atoms"]["x"].tolist() for f in frames] == [[0, 1], [2, 3], [4, 5], [4, 5]]
    assert [f["bonds"].count if "bonds" in f else None for f in frames] == [None, 1, 1, 0]
    assert [f.step for f in frames] == [7, 9, 11, 13]
    assert {name for frame in frames for name in frame} == {"atoms", "kinds", "bonds"}
    assert [str(atoms.symbols) for atoms in ase.io.read(path, ":")] == ["H2", "H2", "HF", "HF"]
    with mrec.open(path, "a") as record:
        record.trajectory.append(frames[0])
    assert list(mrec.open(path).trajectory) == [*frames, frames[0]]
    declared = attributes(path, "trajectory")["sequence_schema"]["blocks"]
    assert (declared["kinds"]["aligned_with"], declared["unused"]) == ("atoms", blocks["unused"])
    assert read_plain(path, "trajectory/undeclared/a").tolist() == [1]


def test_units_are_converted_both_ways(tmp_path):
    nodes = {
        "frame": {"pe": 96.48533288249877},
        "frame/atoms/element": ["Ar"],
        **{f"frame/atoms/{name}": [1.0] for name in ("x", "y", "vx", "vy", "vz", "fx", "fy", "fz")},
        "frame/atoms/z": ([1.0], {"unit": "pm"}),
    }
    units = {"length": "nm", "time": "fs", "energy": "kJ/mol", "force": "kcal/mol/angstrom"}
    path = make_store(tmp_path / "a.mrec", nodes, meta={"units": units})
    atoms, ts = ase.io.read(path), bridge.universe(path).trajectory.ts
    assert atoms.positions.tolist() == [[10, 10, 0.01]]
    assert atoms.get_potential_energy() == pytest.approx(1, 1e-14)
    assert atoms.get_forces()[0, 0] == pytest.approx(4.184 / 96.48533288249877, 1e-14)
    assert atoms.get_velocities()[0, 0] == pytest.approx(1e4 / 98.22694788464064, 1e-14)
    assert (ts.velocities[0, 0], ts.forces[0, 0]) == (1e4, np.float32(4.184))
    atoms.info["note"] = "x"
    ase.io.write(path, atoms, append=True)
    assert ase.io.read(path).info["note"] == "x"
    for name in ("x", "z", "vx", "fx"):
        np.testing.assert_allclose(read_plain(path, f"trajectory/atoms/{name}"), 1, 1e-14)
    assert attributes(path, "trajectory/atoms/z")["unit"] == "pm"


def test_unstated_and_unknown_units(tmp_path):
    path = make_store(tmp_path / "a.mrec", PACKED, meta={})
    with pytest.warns(mrec.AssumptionWarning) as caught:
        ase.io.read(path, ":")
    assert len(caught) == 1
    assert np.array_equal(ase.io.read(path, units={"length": "nm"}).positions, 10 * XYZ[2])
    edit_attributes(path, "meta", units={"preset": "electron"})
    assert ase.io.read(path).cell[0, 0] == pytest.approx(9 * 0.529177210564)
    edit_attributes(path, "meta", units={"length": "furlong"})
    with pytest.raises(mrec.InputError, match="'furlong'"):
        ase.io.read(path)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("eV", "kJ/mol", 96.48533288249877),
        ("kJ/(mol*nm)", "kJ/mol/angstrom", 0.1),
        ("kJ mol^-1 nm^-1", "kJ/mol/Å", 0.1),
        ("eV/Ang**3", "GPa", 160.21766208),
        ("g/mol", "amu", 1),
        (PRESETS["nano"]["force"], "N", 1e-12),
        (PRESETS["micro"]["energy"], "J", 1e-15),
    ],
)
def test_unit_factors(source, target, expected):
    assert factor(source, target) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize(("source", "target"), [("MeV", "eV"), ("nm", "ps"), ("", "eV")])
def test_units_that_do_not_convert(source, target):
    with pytest.raises(mrec.InputError, match=repr(source)):
        factor(source, target)


@pytest.mark.parametrize(
    ("version", "shown"),
    [(None, "null"), (0, "0"), ("1", '"1"'), (1.0, "1.0"), (True, "true"), (2, "2 is newer")],
)
def test_versions_that_are_refused(tmp_path, version, shown):
    path = make_store(tmp_path / "a.mrec", PACKED, meta={"molrec_version": version})
    for mode in "ra":
        with pytest.raises(mrec.FormatError, match=f"molrec_version.*{shown}"):
            mrec.open(path, mode)


def test_modules_as_subgroups(tmp_path):
    path = make_store(tmp_path / "a.mrec", PACKED | {"meta/modules/packed": {"version": [2, 0]}})
    with pytest.raises(mrec.FormatError, match="module 'packed'"):
        mrec.open(path)


def test_unknown_content_survives_append_and_restructuring(tmp_path):
    unknown = {
        "docking/poses/score": np.ones(2, "f4"),
        "metrics": {"best": None},
        "trajectory": {"note": None},
        "trajectory/atoms": {"origin_of_data": "x"},
        "trajectory/atoms/spin": (np.ones((3, 3), "i2"), {"long_name": "spin"}),
        "trajectory/time": (np.arange(3.0), {"clock": "wall"}),
        "system/atoms/element": (["C", "O", "O"], {"checked": True}),
        "system/sites/weight": [1.5],
    }
    meta = {"units": UNITS, "extra": None, "content_hash": "abc"}
    path = make_store(tmp_path / "a.mrec", PACKED | unknown, meta)
    plain = ["README", "metrics/log.jsonl", "trajectory/notes.txt", "system/atoms/notes.txt"]
    for name in plain:
        (path / name).write_text(name)
    section = files_in(path / "docking")
    with mrec.open(path, "a") as record:
        record.trajectory.append(record.trajectory[0])
        record.trajectory.append(mrec.Frame({"atoms": {"element": ["H"], "xyz": [(0, 0, 0)]}}))
    assert files_in(path / "docking") == section
    for name in plain:
        assert (path / name.replace("system", "trajectory")).read_text() == name
    assert attributes(path, "meta").keys() & {"extra", "content_hash"} == {"extra"}
    assert attributes(path, "trajectory")["note"] is None
    kept = {
        "atoms": "origin_of_data",
        "atoms/spin": "long_name",
        "atoms/element": "checked",
        "time": "clock",
    }
    assert all(name in attributes(path, f"trajectory/{key}") for key, name in kept.items())
    frame = mrec.open(path).trajectory[2]
    assert (frame["sites"]["weight"].tolist(), frame["atoms"]["spin"].dtype) == ([1.5], "i2")
    assert mrec.validate(path).errors == []


def test_beads(tmp_path):
    nodes = {
        "frame/atoms/bead_type": ["P4", "C1", "Na"],
        "frame/atoms/xyz": XYZ[0],
        "frame/atoms/mass": [72.0] * 3,
    }
    path = make_store(tmp_path / "a.mrec", nodes)
    atoms, universe = ase.io.read(path), bridge.universe(path)
    assert (str(atoms.symbols), atoms.arrays["bead_type"].tolist()) == ("X3", ["P4", "C1", "Na"])
    assert universe.select_atoms("type C1").masses.tolist() == [72]
    assert not hasattr(universe.atoms, "elements")
