"""What an append may and may not do to the record that is there."""

import os
import shutil
import warnings

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from generators import frames_at, water, write
from plain_zarr import attributes, edit_attributes, files_in, read_plain

import molrec_bridge as mrec
from molrec_bridge import Block, Frame
from molrec_bridge.ase import to_atoms
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.model import Parts
from molrec_bridge.model.units import ASE_UNITS, Units
from molrec_bridge.options import Options
from molrec_bridge.record.host import Host, host_of
from molrec_bridge.record.writer import Writer, appending
from molrec_bridge.storage.stores.locations import Location


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


def codec_names(path, key):
    return (path / key / "zarr.json").read_text()


@pytest.mark.parametrize("kind", ["one structure", "made ragged", "series", "packed"])
def test_a_precision_never_rounds_stored_frames(path, kind):
    atoms, options = molecule("H2O"), {}
    if kind == "series":
        ase.io.write(path.with_name("b.mrec"), [atoms] * 2)
        mrec.convert(path.with_name("b.mrec"), path, access="series")
    else:
        ase.io.write(path, [atoms] * (1 if kind == "one structure" else 2))
        options = {"layout": "ragged"} if kind == "made ragged" else {}
    before = files_in(path)
    with pytest.raises(mrec.InputError, match="precision None, which appending cannot change"):
        ase.io.write(path, atoms, append=True, precision=0.5, **options)
    assert files_in(path) == before


def test_a_record_keeps_its_precision_through_rewrites(path):
    atoms = molecule("H2O")
    ase.io.write(path, atoms, precision=0.25)
    ase.io.write(path, atoms, append=True)
    ase.io.write(path, atoms + atoms, append=True)
    heights = [image.positions[:3, 2].tolist() for image in ase.io.read(path, ":")]
    assert heights == [[0, -0.5, -0.5]] * 3


def test_compression_on_an_append_takes_effect(path):
    frames = [water(number, count=20_000) for number in range(4)]
    write(path, frames[:2])
    assert "zstd" not in codec_names(path, "trajectory/atoms/x")
    write(path, frames[2:3], "a", compression="zstd")
    write(path, frames[3:], "a")
    assert "zstd" in codec_names(path, "trajectory/atoms/x")
    assert attributes(path, "trajectory")["molrec_bridge"]["compression"] == "zstd"
    assert frames_at(path) == frames


def test_options_that_cannot_take_effect_are_named(path):
    with pytest.warns(mrec.LossWarning, match="units= has no effect"):
        ase.io.write(path, [molecule("H2O")] * 2, units={"length": "nm"})
    with pytest.warns(mrec.LossWarning, match="coordinates='xyz' has no effect"):
        ase.io.write(path, molecule("H2O"), append=True, coordinates="xyz")
    with pytest.raises(mrec.InputError, match="length in angstrom, not nm"):
        ase.io.write(path, molecule("H2O"), append=True, units={"length": "nm"})
    assert len(ase.io.read(path, ":")) == 3


def test_a_unit_that_the_record_lacks_is_stored(path):
    write(path, [water(0)], units={"length": "nm"})
    write(path, [water(1)], "a", units={"energy": "kJ/mol"})
    assert attributes(path, "meta")["units"] == {"length": "nm", "energy": "kJ/mol"}


def test_frames_carry_the_units_of_their_record(path):
    frame = water(0)
    frame["atoms"].update(fx=[96.48533288, 0, 0], fy=[0.0] * 3, fz=[0.0] * 3)
    with mrec.open(path, "w", units={"length": "nm", "force": "kJ/mol/angstrom"}) as record:
        record.trajectory.append(frame)
        record["best"] = frame
    record = mrec.open(path)
    for stored in (record.trajectory[0], record["best"]):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mrec.AssumptionWarning)
            atoms = to_atoms(stored)
        assert atoms.get_forces()[0, 0] == pytest.approx(1)
        assert atoms.positions[1, 0] == 10
    assert record.system.units["length"] == "nm"


def test_a_frame_brings_its_units_to_another_record(path):
    write(path, [water(0)], units={"length": "nm", "time": "ps", "energy": "eV"})
    other = path.with_name("b.mrec")
    write(other, frames_at(path))
    assert attributes(other, "meta")["units"]["length"] == "nm"
    with pytest.warns(mrec.AssumptionWarning, match="are converted"):
        write(other, frames_at(path), units={"length": "angstrom"})
    assert read_plain(other, "trajectory/atoms/x").tolist() == [[0, 10, 20]]


@pytest.mark.parametrize("argon", [{"element": ["Ar"] * 3}, {"atomic_number": [18] * 3}])
def test_other_atoms_inherit_nothing_after_reopening(path, argon):
    first = water(0)
    first["atoms"].update(mass=[16.0, 1, 1], charge=[-0.8, 0.4, 0.4])
    first["bonds"] = {"atomi": [0, 0], "atomj": [1, 2]}
    write(path, [first])
    write(path, [Frame({"atoms": {"x": [0.0, 1, 2]}}), Frame({"atoms": argon})], "a")
    _, bare, last = frames_at(path)
    assert bare["atoms"]["mass"].tolist() == [16, 1, 1]
    assert (list(last), list(last["atoms"])) == (["atoms"], list(argon))


def test_one_structure_becomes_the_first_frame_of_a_core_append(path):
    ase.io.write(path, molecule("CH4"))
    write(path, [water(1)], "a")
    assert [str(atoms.symbols) for atoms in ase.io.read(path, ":")] == ["CH4", "OH2"]


def refused_frames():
    bad_bond = water(9, count=4)
    bad_bond["bonds"] = {"atomi": [0], "atomj": [7]}
    bad_column = water(9, count=4)
    bad_column["atoms"]["vx"] = ["fast"] * 4
    bad_key = water(9, thing=object())
    bad_key["extra"] = {"n": [1, 2]}
    # Only the frames before show that this one is wrong.
    other_unit = water(9, count=4)
    other_unit["atoms"] = Block(other_unit["atoms"], units={"x": "nm"})
    return [bad_bond, bad_column, bad_key, other_unit]


@pytest.mark.parametrize("refused", refused_frames())
def test_a_refused_frame_leaves_no_trace(path, refused):
    good = [water(number) for number in range(3)]
    good[2]["extra"] = {"n": [0.5]}
    with mrec.open(path, "w") as record:
        record.trajectory.extend(good[:2])
        with pytest.raises(mrec.InputError):
            record.trajectory.append(refused)
        record.trajectory.append(good[2])
    assert (mrec.open(path).trajectory.layout, frames_at(path)) == ("packed", good)
    assert read_plain(path, "trajectory/extra/n")[2].tolist() == [0.5]


@pytest.mark.parametrize("refused", refused_frames()[:3])
def test_a_refused_first_frame_changes_nothing(path, refused):
    ase.io.write(path, molecule("H2O"))
    before = files_in(path)
    with mrec.open(path, "a") as record, pytest.raises(mrec.InputError):
        record.trajectory.append(refused)
    assert files_in(path) == before


def test_looking_at_a_trajectory_does_not_store_one(path):
    ase.io.write(path, molecule("H2O"))
    before = files_in(path)
    with mrec.open(path, "a") as record:
        assert (record.trajectory.steps, record.trajectory.layout) == (None, "packed")
    assert files_in(path) == before


def test_write_protected_sections_stop_a_write_before_it_commits(path, monkeypatch):
    write(path, [water(0)])
    before, access = files_in(path), os.access
    protected = path / "trajectory" / "atoms"
    protected.chmod(0o555)
    # The superuser may write anywhere, so this answers as for anyone else.
    monkeypatch.setattr(
        os, "access", lambda p, mode: access(p, mode) and os.stat(p).st_mode & 0o200
    )
    with pytest.raises(mrec.StorageError, match="trajectory.atoms is write-protected"):
        ase.io.write(path, molecule("CH4"))
    protected.chmod(0o755)
    assert files_in(path) == before


def test_a_third_host_needs_only_a_description(path):
    units = Units({"length": "nm", "time": "ps", "energy": "kJ/mol"})
    host = Host("Toy", "toy", "toy_", units, frozenset({"toy_fields"}))

    def add(path, number):
        frame = water(number, toy_fields="x", toy_seed=number)
        with Writer(Location.of(path), "a", Options(), host) as writer:
            writer.add(Parts.split(frame))

    add(path, 0)
    add(path, 1)
    assert mrec.open(path).trajectory.values("toy_seed").tolist() == [0, 1]
    assert attributes(path, "meta")["modules"]["toy"]["version"] == [1, 0]
    atoms = molecule("H2O")
    atoms.info["note"] = 1
    ase.io.write(path, atoms, append=True)
    assert ase.io.read(path).info["note"] == 1
    assert np.allclose(read_plain(path, "trajectory/atoms/z")[2], atoms.positions[:, 2] / 10)

    ase.io.write(path, molecule("H2O"))
    with pytest.warns(mrec.LossWarning, match="left out: seed$"):
        add(path, 0)
    assert ase.io.read(path).positions[1, 0] == 10


def test_replacing_frames_is_all_or_nothing(path):
    with mrec.open(path, "w") as record:
        record.trajectory.extend(map(water, range(3)))
        record["notes"] = {"kept": True}
    before = files_in(path)

    def failing(frames):
        yield from frames
        raise KeyboardInterrupt

    with Writer(Location.of(path), "a", Options()) as writer, pytest.raises(KeyboardInterrupt):
        writer.frames.replace(failing(writer.frames.stored()))
    assert files_in(path) == before

    with Writer(Location.of(path), "a", Options()) as writer:
        old = list(writer.frames.stored())
        writer.frames.replace([Parts.split(water(0, count=5)), *old[1:]])
        assert frames_at(path) == list(map(water, range(3)))
    assert frames_at(path) == [water(0, count=5), water(1), water(2)]
    assert mrec.open(path)["notes"] == {"kept": True}
    assert mrec.validate(path).errors == []


def test_without_sync_nothing_waits_for_the_disk(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    images = [molecule(name) for name in ("H2O", "H2O", "H2O", "CH4")]
    for atoms in images:
        ase.io.write(path, atoms, append=True, sync=False)
    assert (synced, ase.io.read(path, ":")) == ([], images)
    ase.io.write(path, images[0], append=True)
    assert synced


def append_in_one_call(path, number):
    with appending(
        Location.of(path), Options(sync=False), host_of(None, Units(ASE_UNITS))
    ) as writer:
        writer.add(Parts.split(water(number)))


def test_a_loop_of_appends_does_not_reopen_the_arrays(path, monkeypatch):
    for number in range(2):
        append_in_one_call(path, number)
    monkeypatch.setattr(Layout, "__init__", None)
    append_in_one_call(path, 2)
    assert os.listdir(path.parent) == [path.name]
    monkeypatch.undo()
    assert mrec.open(path).trajectory.steps.tolist() == [0, 10, 20]


@pytest.mark.parametrize("change", ["append", "replace", "remove", "annotate", "fail"])
def test_a_loop_of_appends_sees_what_happens_between_its_calls(path, change):
    for number in range(2):
        append_in_one_call(path, number)
    expected = {"append": [0, 1, 2], "replace": [2], "remove": []}.get(change, [0, 1])
    if change == "remove":
        shutil.rmtree(path)
    elif change == "annotate":
        edit_attributes(path, "trajectory/atoms/x", remark="mine")
    elif change == "fail":
        host = host_of(None, Units(ASE_UNITS))
        with (
            pytest.raises(KeyError),
            appending(Location.of(path), Options(sync=False), host) as writer,
        ):
            writer.add(Parts.split(water(2)))
            raise KeyError
    else:
        write(path, [water(2)], "a" if change == "append" else "w", units=ASE_UNITS)
    for number in (3, 4):
        append_in_one_call(path, number)
    assert frames_at(path) == list(map(water, [*expected, 3, 4]))
    assert ("remark" in attributes(path, "trajectory/atoms/x")) == (change == "annotate")


def test_the_first_frames_of_a_record_of_energies_keep_their_fields(path):
    with mrec.open(path, "w", units={"time": "fs"}) as record:
        record.observables["T"] = mrec.Observable([300.0], "temperature", times=[0.0])
    atoms = molecule("H2O")
    atoms.info["note"] = "kept"
    ase.io.write(path, atoms, append=True, strict=True)
    assert ase.io.read(path).info["note"] == "kept"
    assert mrec.open(path).meta["units"] == ASE_UNITS | {"time": "fs"}


@pytest.mark.parametrize("how", ["append", "replace"])
def test_a_structure_beside_the_trajectory_keeps_its_atoms_when_those_change(path, how):
    with mrec.open(path, "w") as record:
        record.trajectory.append(water(0))
        record.frame = Frame({"atoms": {"x": [5.0, 6, 7]}})
    argon = Frame({"atoms": {"element": ["Ar"] * 3, "x": [0.0, 1, 2]}})
    with Writer(Location.of(path), "a", Options()) as writer:
        if how == "append":
            writer.frames.append(argon)
        else:
            writer.frames.replace([Parts.split(argon)])
    record = mrec.open(path)
    structure = Parts(record.system, record.frame).joined()["atoms"]
    assert (structure["element"].tolist(), structure["x"].tolist()) == (["O", "H", "H"], [5, 6, 7])
