"""DL_POLY's files, against the numbers in their text. 9648.533 of its forces are 1 eV/Å."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from places import INPUTS

import molrec_bridge as mrec

CONFIG = (INPUTS / "dlpoly-units/CONFIG").read_text()
HISTORY = (INPUTS / "dlpoly-units/HISTORY").read_text()
TRIMMED = "".join(line.rstrip() + "\n" for line in HISTORY.splitlines())
CLASSIC = TRIMMED.replace(" 2 26", "").replace(" 0.200000", "").replace(" 0.400000", "")


@pytest.mark.parametrize(
    "text",
    [HISTORY, TRIMMED, CLASSIC, TRIMMED.split("\n", 2)[2], HISTORY.replace("\n", "\r\n")],
    ids="abcde",
)
def test_history_has_units_and_a_clock(command, text):
    Path("run.txt").write_bytes(text.encode())
    frames, _, method, _ = converted(command, "run.txt")
    assert [(frame.step, frame.time) for frame in frames] == [(100, 0.2), (200, 0.4)]
    assert close(frames[1]["atoms"]["vx"], [2, -2]) and close(frames[1]["atoms"]["fx"], [1, -1])
    assert close(frames[1].box.origin, [-5, -5.5, -6])
    assert method["parameters"]["timestep"] == 0.002


def test_a_history_that_was_cut(command):
    Path("HISTORY").write_text(TRIMMED[:-30])
    assert "-n :1" in command.fails("convert", "HISTORY", "a.mrec")


def test_a_revcon_has_units_and_a_clock(command):
    text = CONFIG.replace(" 2 2 2\n", " 2 2 2 500 0.2D-02 1.0\n").replace(
        "9648.533", "9.648533D+03"
    )
    Path("REVCON").write_text(text)
    (frame,) = converted(command, "REVCON").frames
    assert (frame.step, frame.time) == (500, 1)
    assert close(frame["atoms"]["vx"], [2, -2]) and close(frame["atoms"]["fx"], [1, -1])


def test_mdanalysis_gives_the_same_forces(command):
    (frame,) = converted(command, INPUTS / "dlpoly-units/CONFIG", "--engine", "mdanalysis").frames
    assert close(frame["atoms"]["fx"], [96.48533, -96.48533], 1e-4)


def test_a_config_with_fewer_atoms_than_it_announces(command):
    Path("CONFIG").write_text(CONFIG[: CONFIG.index("Ar 2")])
    assert "cut short" in command.fails("convert", "CONFIG", "a.mrec")


def test_atoms_go_by_their_index_and_names_need_not_be_symbols(command):
    Path("CONFIG").write_text("\n0 0\nCL 4\n4 0 0\nOS 2\n2 0 0\nNA+ 3\n3 0 0\nCT 1\n1 0 0\n")
    (frame,), printed, _, _ = converted(command, "CONFIG")
    assert frame["atoms"]["element"].tolist() == ["C", "O", "Na", "Cl"] and "CL as Cl" in printed
    assert rows(frame)[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("key", "edges", "volume", "nearest"),
    [
        (4, [10, 10, 10], 500, 75**0.5),
        (5, [10, 10, 200**0.5], 500 * 2**0.5, 10),
        (7, [300**0.5, 10, 20], 1000 * 3**0.5, 10),
    ],
)
def test_boundaries_that_are_no_parallelepipeds(command, key, edges, volume, nearest):
    cell = "".join(f"{x} {y} {z}\n" for x, y, z in np.diag(edges))
    Path("CONFIG").write_text(f"title\n0 {key}\n{cell}Ar 1\n1 1 1\n")
    box = converted(command, "CONFIG").frames[0].box
    assert close([box.volume, np.linalg.norm(box.vectors, axis=0).min()], [volume, nearest])


def test_the_clock_of_a_history_reaches_ase(command):
    command("convert", INPUTS / "dlpoly-units/HISTORY", "a.mrec")
    info = ase.io.read("a.mrec").info
    assert (info["step"], info["time"], info["time_unit"]) == (200, 0.4, "ps")


def test_a_site_without_mass_keeps_its_velocity(command):
    cell = "9 0 0\n0 9 0\n0 0 9\n"
    atoms = "O 1 16.0 0.0\n0 0 0\n1 2 3\nH 2 0.0 0.0\n0 0 1\n4 5 6\n"
    Path("HISTORY").write_text(f"title\n1 1 2\ntimestep 10 2 1 1 0.001\n{cell}{atoms}")
    assert "warning" not in command("convert", "HISTORY", "a.mrec", "--verify")
    with mrec.open("a.mrec") as record:
        frame = record.frame or record.trajectory[0]
    assert frame["atoms"]["vx"].tolist() == [1, 4]
