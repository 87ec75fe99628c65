"""NetCDF trajectories in each variant, written here with netCDF4. SciPy reads ours."""

from pathlib import Path

import ase.io
import netCDF4
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from MDAnalysisTests import datafiles as md
from run_files import frame, write_record
from scipy.io import netcdf_file

VALUES = 1 + np.arange(36.0).reshape(3, 4, 3)
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
SHAPES = {1: ("frame",), 2: ("frame", "atom"), 3: ("frame", "atom", "spatial")}


def write(variant=CLASSIC[1], program="sander", attributes=(), **variables):
    with netCDF4.Dataset("a.nc", "w", format=variant) as file:
        file.Conventions, file.program = "AMBER", program
        for name, size in {"frame": None, "atom": 4, "spatial": 3}.items():
            file.createDimension(name, size)
        for name, values in variables.items():
            shape = ("frame", "spatial") if "cell" in name else SHAPES[np.ndim(values)]
            file.createVariable(name, "i4" if name in ("id", "type") else "f4", shape)[:] = values
        for name, stated in dict(attributes).items():
            file[name].setncatts(stated)


@pytest.mark.parametrize("variant", [*CLASSIC, "NETCDF4"])
def test_each_variant(command, variant):
    write(variant, time=[1, 2, 3], coordinates=VALUES, temp0=[300, 310, 320])
    last = converted(command, "a.nc").frames[2]
    assert close(rows(last), VALUES[2]) and (last.time, last.meta["temp0"]) == (3, 320)


@pytest.mark.parametrize("variant", CLASSIC)
def test_a_cut_file_keeps_its_whole_frames_and_gets_no_zeros(command, variant):
    write(variant, time=[1, 2, 3], coordinates=VALUES, temp0=[300, 310, 320])
    Path("a.nc").write_bytes(Path("a.nc").read_bytes()[:-1])
    assert "-n :2" in command.fails("convert", "a.nc", "a.mrec")
    assert close(rows(converted(command, "a.nc", "-n", ":2").frames[1]), VALUES[1])


def test_a_frame_that_was_begun_and_never_written(command):
    write(time=[1, 2, 3], coordinates=VALUES[:2])
    assert "-n :2" in command.fails("convert", "a.nc", "a.mrec")


def test_files_of_velocities_and_of_forces_join_that_of_positions(command):
    scales = {"velocities": {"scale_factor": 20.455}}
    for name in ("coordinates", "velocities", "forces"):
        write(time=[1, 2, 3], attributes=scales if name in scales else (), **{name: VALUES})
        Path("a.nc").rename(name)
    last = converted(command, ["coordinates", "velocities", "forces"], "--join", "time").frames[2]
    for prefix, scale in (("", 1), ("v", 20.455), ("f", 4.184)):
        assert close(rows(last, prefix), VALUES[2] * scale, 1e-4)


def test_times_that_are_all_zero_are_no_clock(command):
    assert converted(command, md.NCDFtruncoct, "-n", 1).frames[0].time is None


def test_what_is_written_has_ambers_own_numbers(command):
    converted(command, md.TRJ_NCBOX, "-n", ":2")
    command("convert", "out.mrec", "b.nc")
    with netcdf_file(md.TRJ_NCBOX, mmap=False) as given, netcdf_file("b.nc", mmap=False) as ours:
        assert ours.variables["velocities"].scale_factor == 20.455
        for name in ("time", "coordinates", "velocities", "forces", "cell_lengths", "cell_angles"):
            assert np.allclose(ours.variables[name][:], given.variables[name][:2], 2e-7, 0), name


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
@pytest.mark.parametrize("atoms", [1, 2, 3])
def test_a_file_of_few_atoms_is_not_taken_for_cut(command, atoms):
    Path("a.xyz").write_text((f"{atoms}\n\n" + "Ar 1 2 3\n" * atoms) * 3)
    command("convert", "a.xyz", "b.nc")
    assert close(rows(converted(command, "b.nc").frames[2]), [[1, 2, 3]] * atoms)


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
def test_velocities_that_only_later_frames_have(command):
    moving = {"vx": [1.0] * 4, "vy": [0.0] * 4, "vz": [0.0] * 4}
    write_record("a.mrec", [frame(VALUES[0]), frame(VALUES[1], **moving)])
    assert "--having velocities" in command("convert", "a.mrec", "b.nc")


def test_no_time_is_made_up(command):
    write(coordinates=VALUES)
    command("convert", "a.nc", "b.nc")
    with netcdf_file("b.nc", mmap=False) as file:
        assert "time" not in file.variables


@pytest.mark.parametrize(
    ("time", "length", "per_step", "speed"),
    [
        ("femtosecond", "angstrom", 0.002, 1000),
        ("picosecond", "angstrom", 2, 1),
        ("lj", "lj", 2, 1),
    ],
)
def test_lammps_states_its_unit_style(command, time, length, per_step, speed):
    attributes = {"time": {"units": time, "scale_factor": 2.0}, "cell_lengths": {"units": length}}
    cell = {"cell_origin": [-1, 0, 0], "cell_lengths": [9, 9, 0], "cell_angles": [90] * 3}
    variables = {name: [values] * 3 for name, values in cell.items()}
    variables |= {"id": [[4, 3, 2, 1]] * 3, "type": [[2, 1, 1, 1]] * 3, "time": [0, 10, 20]}
    write(CLASSIC[2], "LAMMPS", attributes, coordinates=VALUES, velocities=VALUES, **variables)
    frames, _, _, units = converted(command, "a.nc")
    last = frames[2]
    assert (last.step, last.time, units["length"]) == (20, 20 * per_step, length)
    assert close(rows(last), VALUES[2, ::-1]) and close(rows(last, "v"), VALUES[2, ::-1] * speed)
    assert last["atoms"]["type_id"].tolist() == [1, 1, 1, 2]
    assert last.box.origin[0] == -1 and last.box.boundary.tolist() == [True, True, False]


def test_ases_own_files_keep_their_elements_and_velocities(command):
    given = ase.Atoms("CuO", np.eye(3)[:2], cell=[5, 5, 5], pbc=True, velocities=[[0.1, 0, 0]] * 2)
    ase.io.write("a.nc", given, "netcdftrajectory")
    (frame,) = converted(command, "a.nc").frames
    assert frame["atoms"]["element"].tolist() == ["Cu", "O"]
    assert close(frame["atoms"]["vx"], [100 / 10.180506] * 2, 1e-5)
