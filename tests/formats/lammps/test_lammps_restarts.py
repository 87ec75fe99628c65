"""Dumps that go on with the atoms of a data file or a record, and their image flags."""

from pathlib import Path

import numpy as np
import pytest
from places import FIXTURES, INPUTS

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

LAMMPS_INPUTS = INPUTS / "lammps"
DATA = LAMMPS_INPUTS / "type-labels.data"
MOVING = ["1 1 1 1 1 0.002 0 0", "2 2 2 1 1 0.002 0 0"]


def dump(name, *snapshots, columns="x y z vx vy vz", first_step=0, units=None, tilt=""):
    text = f"ITEM: UNITS\n{units}\n" if units else ""
    for number, rows in enumerate(snapshots):
        text += f"ITEM: TIMESTEP\n{first_step + 10 * number}\nITEM: NUMBER OF ATOMS\n{len(rows)}\n"
        text += f"ITEM: BOX BOUNDS {tilt and 'xy xz yz '}pp pp pp\n" + f"0 10 {tilt}\n" * 3
        text += f"ITEM: ATOMS id type {columns}\n" + "".join(f"{row}\n" for row in rows)
    Path(name).write_text(text)
    return name


def assert_is_the_molecule(frame):
    assert frame["bonds"]["type"].tolist() == ["OH"] and frame.meta["lammps_units"] == "real"
    assert frame["atoms"]["mass"].tolist() == [16, 1]
    assert frame["atoms"]["type"].tolist() == ["OW", "HW"]
    assert frame["atoms"]["vx"] == pytest.approx(2)


@pytest.mark.parametrize("start", ["dump", "data"])
def test_an_appended_dump_keeps_bonds_masses_and_unit_style(start):
    if start == "dump":
        mrec.convert(dump("a.dump", MOVING, MOVING), "a.mrec", topology=DATA)
    else:
        mrec.convert(DATA, "a.mrec")
    mrec.convert(dump("b.dump", MOVING, MOVING, first_step=20), "a.mrec", append=True, verify=True)
    record = mrec.open("a.mrec")
    assert record.trajectory.layout == "packed" and "bonds" in record.system
    assert_is_the_molecule(record.trajectory[-1])
    mrec.convert("a.mrec", "last.data", frames=-1)
    assert "units = real" in Path("last.data").read_text()


@pytest.mark.parametrize("with_dump", [True, False])
def test_a_restarts_log_takes_up_the_units_and_clock_of_the_record(with_dump):
    run = FIXTURES / "lammps"
    mrec.convert([run / "part1.dump", run / "part1.log"], "a.mrec", topology=run / "nitrogen.data")
    added = [run / "part2.log", run / "part2.dump"][: 1 + with_dump]
    mrec.convert(added, "a.mrec", append=True, join="time")
    record = mrec.open("a.mrec")
    # The script has a timestep of 2 fs, a dump every 100 steps and thermo output every 50.
    assert record.trajectory.times == pytest.approx(np.arange(6 if with_dump else 4) * 0.2)
    assert record.observables["PotEng"].times == pytest.approx(np.arange(11) * 0.1)
    assert record.observables["PotEng"].unit == "kcal/mol" and len(record.observables) == 3


def test_dumps_go_on_from_the_input_before_them():
    dumps = [dump(f"{step}.dump", MOVING, first_step=step) for step in (10, 20)]
    mrec.convert([DATA, *dumps], "a.mrec")
    assert_is_the_molecule(mrec.open("a.mrec").trajectory[-1])


def test_other_atoms_inherit_nothing():
    mrec.convert(dump("a.dump", MOVING, MOVING), "a.mrec", topology=DATA)
    other = dump("b.dump", [MOVING[0], "2 1 2 1 1 0.002 0 0"], first_step=20)
    with pytest.raises(mrec.InputError, match="--lammps-units"):
        mrec.convert(other, "a.mrec", append=True)
    mrec.convert([DATA, other], "b.mrec", lammps_units="real")
    assert "bonds" not in mrec.open("b.mrec").trajectory[1]


def test_atoms_that_come_later_are_announced():
    mrec.convert(dump("a.dump", MOVING, MOVING), "a.mrec", topology=DATA)
    growing = dump("b.dump", MOVING, [*MOVING, "3 1 5 5 5 0 0 0"], first_step=20)
    with pytest.warns(mrec.LossWarning, match="atoms come or go.*no bonds, charge, mass"):
        mrec.convert(growing, "a.mrec", append=True)
    frames = mrec.open("a.mrec").trajectory
    assert_is_the_molecule(frames[2])
    assert frames[3]["atoms"].count == 3


def test_charges_and_types_that_change_are_the_dumps():
    snapshots = ["1 1 1 1 1 0", "2 2 2 1 1 0"], ["1 2 1 1 1 0.5", "2 2 2 1 1 -0.5"]
    mrec.convert(dump("a.dump", *snapshots, columns="x y z q"), "a.mrec", topology=DATA)
    atoms = mrec.open("a.mrec").trajectory[1]["atoms"]
    assert atoms["charge"].tolist() == [0.5, -0.5] and atoms["type"].tolist() == ["HW", "HW"]
    assert atoms["mass"].tolist() == [1, 1]


def test_a_topology_is_in_the_units_that_its_dump_states():
    Path("a.data").write_text(DATA.read_text().replace(", units = real", ""))
    mrec.convert(dump("a.dump", MOVING, MOVING, units="nano"), "a.mrec", topology="a.data")
    # An attogram is 602,214 amu.
    assert mrec.open("a.mrec").system["atoms"]["mass"] == pytest.approx([16 * 602214, 602214])


def test_unwrapped_coordinates_are_not_unwrapped_again():
    mrec.convert(LAMMPS_INPUTS / "unwrapped-with-images.dump", "a.mrec")
    atoms = mrec.open("a.mrec").trajectory[-1]["atoms"]
    assert atoms["x"][0] == -18.7983252039139 and atoms["lammps_ix"].tolist() == [-3, 0, -1, 2, 2]
    assert not np.any([atoms[name] for name in ("ix", "iy", "iz")])


@pytest.mark.parametrize(("columns", "scale"), [("xu yu zu", 1), ("xsu ysu zsu", 0.1)])
def test_unwrapped_coordinates_without_flags_keep_their_long_moves(columns, scale):
    snapshots = ([f"1 1 {x * scale} 0.5 0.5"] for x in (1, 8, 15))
    mrec.convert(dump("a.dump", *snapshots, columns=columns, units="metal"), "a.mrec")
    mrec.convert("a.mrec", "b.mrec", unwrap=True)
    found = [frame["atoms"]["x"][0] for frame in mrec.open("b.mrec").trajectory]
    assert found == pytest.approx([1, 8, 15])
    with pytest.warns(UserWarning) as caught:
        mrec.convert("a.mrec", "a.xtc")
    assert not any("ix, iy" in str(warning.message) for warning in caught)


def test_each_axis_has_its_own_kind_of_coordinate():
    rows = ["1 1 12 0.5 3 1 1 1"]
    mrec.convert(dump("a.dump", rows, columns="xu ys z ix iy iz", units="metal"), "a.mrec")
    atoms = mrec.open("a.mrec").frame["atoms"]
    assert [atoms[name][0] for name in ("x", "y", "z", "ix", "iy", "iz")] == [12, 5, 3, 0, 1, 1]
    tilted = dump("b.dump", rows, columns="x y zu ix iy iz", units="metal", tilt="1")
    with pytest.raises(mrec.InputError, match="x y zu.*tilted"):
        mrec.convert(tilted, "b.mrec")


def test_further_lengths_are_in_the_unit_of_the_positions():
    columns = "x y z xu yu zu radius mux tqx"
    mrec.convert(
        dump("a.dump", ["1 1 1 1 1 11 1 1 2 3 4"], columns=columns, units="electron"), "a.mrec"
    )
    atoms, bohr, hartree = mrec.open("a.mrec").frame["atoms"], 0.52917721, 27.211386
    expected = {"x": bohr, "xu": 11 * bohr, "radius": 2 * bohr, "mux": 3 * bohr, "tqx": 4 * hartree}
    assert {name: atoms[name][0] for name in expected} == pytest.approx(expected)
    assert (atoms.units["radius"], atoms.units["tqx"]) == ("angstrom", "eV")
