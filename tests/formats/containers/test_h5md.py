"""H5MD files, written here with h5py."""

import ase.io
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from MDAnalysisTests import datafiles as md

import molrec_bridge as mrec

h5py = pytest.importorskip("h5py")

POSITIONS = 1 + np.arange(18.0).reshape(3, 2, 3)


def element(group, name, values, steps=(0, 10, 20), unit=None, **options):
    node = group.create_group(name)
    node.create_dataset("value", data=values, **options)
    node["step"], node["time"] = steps, np.multiply(steps, 2.0)
    if unit:
        node["value"].attrs["unit"], node["time"].attrs["unit"] = np.bytes_(unit), "fs"
    return node


@pytest.fixture
def group(here):
    """The particle group of a.h5, which the test closes."""
    with h5py.File("a.h5", "w") as file:
        file.create_group("h5md/creator").attrs.update(name="HALMD", version="1.0")
        group = file.create_group("particles/fluid")
        group.create_group("box").attrs["boundary"] = np.array([b"periodic", b"periodic", b"none"])
        yield group


def read(command, group, *flags):
    group.file.close()
    return converted(command, "a.h5", *flags)


def test_units_and_a_fixed_box(command, group):
    element(group, "position", POSITIONS, unit="nm")
    element(group, "velocity", POSITIONS, unit="100 m s-1")
    element(group, "force", POSITIONS, unit="kcal mol-1 Angstrom-1")
    group["box/edges"] = [2, 3, 4]
    frames, printed, method, _ = read(command, group)
    last = frames[2]
    assert (last.step, last.time) == (20, 0.04) and close(rows(last), POSITIONS[2] * 10)
    assert close(rows(last, "v"), POSITIONS[2]) and close(rows(last, "f"), POSITIONS[2] * 4.184)
    assert close(last.box.vectors, np.diag([20, 30, 40]))
    assert last.box.boundary.tolist() == [True, True, False]
    assert method["engine"] == {"name": "HALMD", "version": "1.0"} and "no units" not in printed


def test_each_element_has_its_own_clock(command, group):
    element(group, "position", POSITIONS, unit="A")
    element(group, "velocity", POSITIONS[:2], (0, 20), "A ps-1")
    element(group, "box/edges", [[[9, 0, 0], [n, 9, 0], [0, 0, 9]] for n in range(3)], unit="A")
    element(group.file, "observables/fluid/temperature", [5.0, 6, 7, 8], (0, 5, 10, 15), "K")
    element(group, "species", [[3, 4]], [0])
    frames = read(command, group).frames
    assert frames[2]["atoms"]["type_id"].tolist() == [3, 4]
    assert ["vx" in frame["atoms"] for frame in frames] == [True, False, True]
    assert close(rows(frames[2], "v"), POSITIONS[1]) and frames[2].box.vectors[0, 1] == 2
    with mrec.open("out.mrec") as record:
        series = record.observables["fluid_temperature"]
        assert (series.values.tolist(), series.unit) == ([5, 6, 7, 8], "K")
        assert series.steps.tolist() == [0, 5, 10, 15] and close(
            series.times, [0, 0.01, 0.02, 0.03]
        )


def test_a_clock_of_fixed_interval_in_two_dimensions_and_reduced_units(command, group):
    element(group, "position", POSITIONS[..., :2], 10)["step"].attrs["offset"] = 100
    group["box/edges"], group["box"].attrs["boundary"] = [20, 30], ["periodic"] * 2
    frames, _, _, units = read(command, group, "--units", "lj")
    assert [(frame.step, frame.time) for frame in frames] == [(100, 0), (110, 20), (120, 40)]
    assert close(rows(frames[0]), [[1, 2, 0], [4, 5, 0]]) and units["length"] == "lj"
    assert frames[0].box.boundary.tolist() == [True, True, False]


def test_particles_go_by_id_and_may_leave(command, group):
    element(group, "position", POSITIONS, unit="A")
    element(group, "id", [[0, 7], [7, 0], [-1, 7]], fillvalue=-1)
    element(group, "species", [[1, 2], [2, 1], [0, 2]])
    group.file["connectivity/bonds"] = [[0, 7]]
    frames = read(command, group).frames
    assert [frame["atoms"]["x"].tolist() for frame in frames] == [[1, 4], [10, 7], [16]]
    assert [frame["atoms"]["type_id"].tolist() for frame in frames] == [[1, 2], [1, 2], [2]]
    assert frames[1]["bonds"]["atomj"].tolist() == [1]


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
def test_other_groups_are_named(command, group):
    element(group, "position", POSITIONS, unit="A")
    element(group.file, "particles/colloid/position", POSITIONS[:, :1], unit="A")
    frames, printed, _, _ = read(command, group)
    assert frames[0]["atoms"].count == 2 and "colloid" in printed


def test_units_that_are_not_stated_are_not_stored(command, group):
    element(group, "position", POSITIONS)
    element(group, "force", POSITIONS)
    frames, printed, _, units = read(command, group)
    assert not units and "without units" in printed and close(rows(frames[0], "f"), POSITIONS[0])


def test_only_some_units_are_stated(command, group):
    element(group, "position", POSITIONS, unit="nm")
    element(group, "velocity", POSITIONS, unit="nm/ps")["value"].attrs.pop("unit")
    group["mass"] = [1.0, 2]
    group.file.close()
    assert "velocity" in command.fails("convert", "a.h5", "a.mrec")
    frames, _, _, units = converted(command, "a.h5", "--units", "length=nm,time=ps")
    assert close(rows(frames[0], "v"), POSITIONS[0] * 10) and "mass" not in units


@pytest.mark.parametrize(("interval", "time"), [(1.0, None), (0.5, 0.0005)])
def test_todays_znh5md(command, interval, time):
    nan = [np.nan] * 3
    elements = {
        "position": [[[0, 0, 0], [1, 0, 0], nan], np.eye(3)],
        "species": [[1, 1, np.nan], [8, 1, 1]],
        "velocity": [[[0.1, 0, 0]] * 2, [nan] * 2],
        "force": [[[1, 2, 3]] * 2],
        "box/edges": [np.zeros((3, 3)), 5 * np.eye(3)],
        "box/pbc": [[0, 0, 0], [1, 1, 0]],
        "/observables/atoms/potential_energy": [-1.0, -2],
        "/observables/atoms/stress": [np.arange(6), nan * 2],
        "/observables/atoms/name": [b'"first"', b""],
    }
    with h5py.File("a.h5", "w") as file:
        file.create_group("h5md/creator").attrs["name"] = "znh5md"
        atoms = file.create_group("particles/atoms")
        for name, values in elements.items():
            node = atoms.create_group(name)
            node["value"], node["step"], node["time"] = values, 1, interval
            node["time"].attrs["unit"] = "fs"
        atoms["velocity/value"].attrs["unit"] = "Angstrom/fs"
    frames = converted(command, "a.h5").frames
    # ASE's unit of time is 10.1805 fs.
    assert close(frames[0]["atoms"]["vx"], [100 / 10.180506] * 2) and frames[1].time == time
    first, second = ase.io.read("out.mrec", ":")
    assert (str(first.symbols), str(second.symbols), first.info["name"]) == ("H2", "OH2", "first")
    assert close(first.get_forces(), [[1, 2, 3]] * 2) and close(first.get_stress(), range(6))
    assert second.calc.results == {"energy": -2} and second.pbc.tolist() == [True, True, False]
    assert not second.has("momenta") and "name" not in second.info


def test_a_unit_that_is_unknown(command, group):
    element(group, "position", POSITIONS, unit="furlong")
    group.file.close()
    assert "furlong" in command.fails("convert", "a.h5", "a.mrec")


def test_the_atoms_that_znh5md_stores(command):
    (frame,), _, _, units = converted(command, md.H5MD_energy, "-n", 3)
    with h5py.File(md.H5MD_energy) as file:
        assert np.array_equal(rows(frame, "f"), file["particles/atoms/forces/value"][3])
        energy = file["observables/atoms/energy/value"][3]
    assert frame.meta["pe"] == energy and units["energy"] == "eV"
    assert set(frame["atoms"]["element"]) == {"Cu"}
