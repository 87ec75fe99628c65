"""Amber's coordinate files, against the numbers in their text."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from engine_outputs import close, converted, rows
from MDAnalysisTests import datafiles as md
from places import INPUTS
from run_files import frame, write_record
from scipy.io import netcdf_file

from molrec_bridge.formats.methods import merged_methods

OCTAHEDRON = INPUTS / "amber-mdcrd-octahedron"
POSITIONS = [[1, 1, 1], [1.96, 1, 1], [0.76, 1.93, 1], [4, 4, 4]]


def columns(values, form, per_line):
    words = [format(value, form) for value in np.ravel(values)]
    return "".join(
        "".join(words[at : at + per_line]) + "\n" for at in range(0, len(words), per_line)
    )


def write_netcdf_restart(path):
    with netcdf_file(path, "w", version=2) as file:
        file.Conventions, file.program, file.programVersion = "AMBERRESTART", "pmemd", "22.0"
        for name, size in (("atom", 4), ("spatial", 3), ("one", 1)):
            file.createDimension(name, size)
        for name, shape, values in (
            ("coordinates", ("atom", "spatial"), POSITIONS),
            ("velocities", ("atom", "spatial"), [0.1, 0, 0]),
            ("cell_lengths", ("spatial",), [20, 21, 22]),
            ("cell_angles", ("spatial",), 90),
            ("time", ("one",), 250),
        ):
            file.createVariable(name, "d", shape)[:] = values
        file.variables["velocities"].scale_factor = np.float64(20.455)


@pytest.mark.parametrize("name", ["a.rst7", "a.ncrst", "a.crd", "a.nc", "A.RST.gz", "restrt"])
@pytest.mark.parametrize("kind", ["text", "netcdf"])
def test_a_restart_under_any_suffix(command, name, kind):
    write_netcdf_restart("netcdf")
    shutil.copy(INPUTS / "amber-rst7-box/md.rst7", "text")
    Path(name).write_bytes((gzip.compress if ".gz" in name else bytes)(Path(kind).read_bytes()))
    (frame,), _, method, _ = converted(command, name)
    assert rows(frame).tolist() == POSITIONS and close(rows(frame, "v"), [[2.0455, 0, 0]] * 4)
    assert frame.time == 250 and close(frame.box.vectors, np.diag([20, 21, 22]))
    assert kind == "text" or method["engine"] == {"name": "Amber pmemd", "version": "22.0"}


@pytest.mark.parametrize("atoms", [1, 2, 3])
@pytest.mark.parametrize(("moves", "has_box"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_what_follows_the_coordinates_of_a_restart(command, atoms, moves, has_box):
    positions = -100.1234567 - np.arange(3 * atoms).reshape(-1, 3)  # they fill their columns
    blocks = [positions, *[positions / 1000] * moves, *[[9, 9, 9, 90, 90, 90]] * has_box]
    Path("a.rst7").write_text(f"\n{atoms:6d}\n" + "".join(columns(b, "12.7f", 6) for b in blocks))
    (frame,) = converted(command, "a.rst7").frames
    assert close(rows(frame), positions, 1e-9)
    assert ("vx" in frame["atoms"], frame.box is not None) == (moves, has_box)


@pytest.mark.parametrize("lines", [3, 5])
def test_a_restart_that_was_cut(command, lines):
    text = (INPUTS / "amber-rst7-box/md.rst7").read_text().splitlines(keepends=True)
    Path("a.rst7").write_text("".join(text[:lines]))
    assert "cut short" in command.fails("convert", "a.rst7", "a.mrec")


@pytest.mark.parametrize(
    ("beta", "angles", "is_sure"),
    [(109.471219, [109.471219] * 3, True), (90, [90] * 3, True), (100, [90, 100, 90], False)],
)
def test_box_angles_come_from_the_topology(command, beta, angles, is_sure):
    text = (OCTAHEDRON / "argon.parm7").read_text()
    Path("a.prmtop").write_text(text.replace("1.09471219E+02", f"{beta:.8E}"))
    shutil.copy(OCTAHEDRON / "run.mdcrd", "run.crd")
    frames, printed, _, _ = converted(command, "run.crd", "-t", "a.prmtop")
    a, b, c = frames[1].box.vectors.T / 25
    assert close(np.degrees(np.arccos([b @ c, a @ c, a @ b])), angles)
    assert close(rows(frames[1]), POSITIONS) and ("taken to be" not in printed) == is_sure


def test_a_text_trajectory_with_whole_boxes_that_was_cut(command):
    frame = columns(POSITIONS, "8.3f", 10) + columns([9, 9, 9, 90, 90, 120], "8.3f", 10)
    Path("a.mdcrd").write_text("title\n" + (frame * 3)[:-4])
    flags = ["-t", OCTAHEDRON / "argon.parm7"]
    assert "-n :2" in command.fails("convert", "a.mdcrd", "a.mrec", *flags)
    frames = converted(command, "a.mdcrd", "-n", ":2", *flags).frames
    assert close(frames[1].box.vectors[0], [9, -4.5, 0])


def test_a_text_trajectory_of_other_atoms(command):
    flags = ["-t", OCTAHEDRON / "argon.parm7"]
    assert "not make frames of 4 atoms" in command.fails("convert", md.TRJ, "a.mrec", *flags)


def test_a_netcdf_trajectory_named_like_a_text_one(command):
    shutil.copy(md.NCDFtruncoct, "a.mdcrd")
    (frame,) = converted(command, "a.mdcrd", "-n", 1).frames
    with netcdf_file("a.mdcrd", mmap=False) as file:
        assert np.array_equal(rows(frame), file.variables["coordinates"][1])


def test_a_netcdf_trajectory_names_its_engine(command):
    method = converted(command, md.NCDF, "-n", 0).method
    assert method["engine"] == {"name": "Amber sander", "version": "9.0"}


def test_a_trajectory_and_its_mdout_are_of_one_engine():
    trajectory = {"engine": {"name": "Amber sander"}}
    mdout = {"engine": {"name": "Amber", "version": "26"}, "parameters": {"timestep": "2 fs"}}
    assert merged_methods([trajectory, mdout])["parameters"] == {"timestep": "2 fs"}


def as_saved(text, rng):
    """With other line ends, blanks after the lines, or blank lines at the end."""
    text = text.replace("\n", rng.choice(["\n", "\r\n", "  \n"]))
    return (text + rng.choice(["", "\n", "\n\n"])).encode()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_restart_reads_as_itself(command, seed):
    rng = np.random.default_rng(seed)
    atoms, moves, has_box = rng.integers(3, 9), seed % 2, seed % 3 > 0
    positions = rng.uniform(-999, 9999, (atoms, 3)).round(7)
    velocities, lengths = rng.normal(size=(atoms, 3)).round(7), rng.uniform(9, 99, 3).round(7)
    count = rng.choice(["{:5d}{:15.7E}", "{:6d}{:15.7e}", "{} {}"]).format(atoms, 12.5)
    blocks = [positions, *[velocities] * moves, *[[*lengths, 90, 90, 90]] * has_box]
    text = f"title\n{count}\n" + "".join(columns(block, "12.7f", 6) for block in blocks)
    Path("a.rst7").write_bytes(as_saved(text, rng))
    (frame,) = converted(command, "a.rst7").frames
    assert np.array_equal(rows(frame), positions) and frame.time == 12.5
    assert close(rows(frame, "v"), velocities * 20.455) if moves else "vx" not in frame["atoms"]
    assert close(frame.box.vectors, np.diag(lengths)) if has_box else frame.box is None
    # Written again, the numbers are the same text.
    command("convert", "out.mrec", "b.rst7")
    assert Path("b.rst7").read_text().splitlines()[2:] == text.splitlines()[2:]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_text_trajectory_reads_as_itself(command, seed):
    rng = np.random.default_rng(seed)
    kinds = [("a.mdcrd", "", 1), ("mdvel", "v", 20.455), ("a.frc", "f", 4.184)]
    name, prefix, scale = kinds[seed % 3]
    values = rng.uniform(-999, 9999, (3, rng.integers(3, 12), 3)).round(3)
    box = ["", "  20.000  21.000  22.000\n", "  20.000   21.000   22.000\n"][seed // 3 % 3]
    text = "title\n" + "".join(columns(frame, "8.3f", 10) + box for frame in values)
    Path(name).write_bytes(as_saved(text, rng))
    Path("a.xyz").write_text(f"{len(values[0])}\n\n" + "Ar 1 1 1\n" * len(values[0]))
    frames = converted(command, name, "-t", "a.xyz").frames
    assert close([rows(frame, prefix) / scale for frame in frames], values, 1e-3)
    assert close(frames[2].box.vectors, np.diag([20, 21, 22])) if box else frames[2].box is None


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
def test_what_a_restart_cannot_hold(command):
    assert "one frame" in command.fails("convert", "solvated.xtc", "a.rst7")
    Path("far.xyz").write_text("1\n\nAr -1000.5 0 0\n")
    assert ".ncrst" in command.fails("convert", "far.xyz", "a.rst7")
    command("convert", "far.xyz", "a.ncrst")
    assert rows(converted(command, "a.ncrst").frames[0]).tolist() == [[-1000.5, 0, 0]]


@pytest.mark.parametrize("name", ["a.rst7", "a.ncrst"])
def test_a_restart_has_whole_molecules(command, name):
    split = frame([[0.5, 1, 1], [9.5, 1, 1], [15, 1, 1]], np.eye(3) * 10, bonds=[(0, 1)])
    command("convert", write_record("split.mrec", [split]), name, "--verify")
    assert close(rows(converted(command, name).frames[0])[:, 0], [0.5, -0.5, 15], 1e-6)
