"""XTC and TRR files, against MDAnalysis's readers and against their bytes."""

import struct
from pathlib import Path

import MDAnalysis as mda
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile
from run_files import GROMACS, frame, write_record

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

POSITIONS = np.random.default_rng(0).uniform(0, 5, (30, 3))


def write(path, steps, times=None, cell=(5, 5, 5), precision=1000):
    """As GROMACS does, with the low 32 bits of each step."""
    times = np.multiply(steps, 0.002) if times is None else times
    cell = np.diag(cell) if np.ndim(cell) == 1 else cell
    with (XTCFile if path.endswith("xtc") else TRRFile)(path, "w") as file:
        for step, time in zip(np.array(steps).astype(np.int32).tolist(), times, strict=True):
            if path.endswith("xtc"):
                file.write(POSITIONS, cell, step, time, precision)
            else:
                file.write(POSITIONS, POSITIONS, None, cell, step, time, 0, len(POSITIONS))
    return path


@pytest.mark.parametrize("name", ["md.part0002.xtc", "md.part0002.trr"])
def test_a_universe_is_as_mdanalysis_gives_it(command, name):
    Path(name).write_bytes((GROMACS / name).read_bytes())
    converted(command, name)
    given = mda.coordinates.core.reader(name)
    for ours, theirs in zip(bridge.universe("out.mrec").trajectory, given, strict=True):
        assert ours == theirs and ours.data == theirs.data
        assert np.array_equal(ours.dimensions, theirs.dimensions)


def test_a_cell_keeps_its_own_axes(command):
    cell = np.array([[0, 2, 1], [3, 0, 0], [0, 1, 4]])
    found = converted(command, write("a.xtc", [0], cell=cell)).frames[0]
    assert close(found.box.vectors.T, cell * 10)


@pytest.mark.parametrize("path", ["a.xtc", "a.trr"])
@pytest.mark.parametrize("first", [2**31 - 700, 2**32 - 700, 5 * 10**9, 5 * 10**10])
def test_steps_past_32_bits_come_in_and_go_out(command, path, first):
    steps = [first + 500 * n for n in range(4)]
    assert [f.step for f in converted(command, write(path, steps)).frames] == steps
    command("convert", "out.mrec", "b" + path)
    with (XTCFile if path.endswith("xtc") else TRRFile)("b" + path) as file:
        assert [f.step % 2**32 for f in file] == [step % 2**32 for step in steps]


def test_the_parts_of_a_long_run_are_joined(command):
    steps = 2**32 + 500 * np.arange(-3, 5)
    parts = write("2.xtc", steps[4:]), write("1.xtc", steps[:5]), write("1.trr", steps[4:5])
    frames = converted(command, list(parts), "--join", "time").frames
    assert [f.step for f in frames] == steps.tolist() and "vx" in frames[4]["atoms"]


@pytest.mark.parametrize("steps", [[0, 500, 1000], [3 * 10**9, 0, 500]])
def test_a_late_time_or_a_new_start_invents_no_steps(command, steps):
    write("a.xtc", steps, [1e7, 1e7 + 1, 1e7 + 2])
    assert [f.step for f in converted(command, "a.xtc").frames] == steps


@pytest.mark.parametrize("times", [[0, 0, 0], [0, 1, 2]])
def test_a_filler_is_no_clock(command, times):
    assert converted(command, write("a.trr", [0, 0, 0], times)).frames[2].time is None


def test_double_precision_is_kept(command):
    sizes = 0, 0, 72, 0, 0, 0, 0, 720, 0, 720
    header = struct.pack(">3i12s13i", 1993, 13, 12, b"GMX_trn_file", *sizes, 30, 5, 0)
    numbers = [0.01, 0.25, *np.eye(3).flat, *POSITIONS.flat, *POSITIONS.flat]
    Path("a.trr").write_bytes(header + np.array(numbers, ">f8").tobytes())
    (found,) = converted(command, "a.trr").frames
    assert close(rows(found), POSITIONS * 10, 1e-13) and close(
        rows(found, "f"), POSITIONS / 10, 1e-15
    )
    assert (found.step, found.time, found.meta["lambda"]) == (5, 0.01, 0.25)


@pytest.mark.parametrize("precision", [1e3, 1e4, 1e5])
def test_an_xtc_comes_back_byte_for_byte(command, precision):
    converted(command, write("a.xtc", [0, 500], precision=precision))
    command("convert", "out.mrec", "b.xtc")
    assert Path("b.xtc").read_bytes() == Path("a.xtc").read_bytes()


def test_later_frames_may_have_more_digits(command):
    write_record("a.mrec", [frame((POSITIONS * 10).round(digits)) for digits in (2, 9)])
    command("convert", "a.mrec", "a.xtc")
    with XTCFile("a.xtc") as file:
        first, second = file
    assert (first.prec, second.prec) == (1e3, 1e6) and close(second.x, POSITIONS, 1.5e-6)


def test_a_precision_may_be_asked_for(command):
    write_record("a.mrec", [frame(POSITIONS * 10)])
    command("convert", "a.mrec", "a.xtc", "--precision", 0.01)
    with XTCFile("a.xtc") as file:
        assert file.read().prec == 1000


def test_positions_that_xtc_cannot_hold(command):
    write_record("a.mrec", [frame(POSITIONS), frame(POSITIONS * np.nan)])
    assert "-n :1" in command.fails("convert", "a.mrec", "a.xtc")


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize(
    ("place", "value"),
    [(0, 7), (4, 9 * 10**7), (52, 31), (56, 0), (60, -(10**6)), (72, -9), (84, 3), (84, 40),
     (84, 900), (88, 9 * 10**7), (88, -4), (88, 100)],
)  # fmt: skip
def test_a_damaged_header_is_an_error(command, number, place, value):
    data = bytearray(Path("solvated.xtc").read_bytes())
    with XTCFile("solvated.xtc") as file:
        struct.pack_into(">i", data, int(file.offsets[number]) + place, value)
    Path("a.xtc").write_bytes(data)
    with pytest.raises(mrec.InputError, match="frame 1" if number else "damaged|frame 0"):
        mrec.convert("a.xtc", "a.mrec")
    assert not Path("a.mrec").exists()


def test_a_gro_file_has_the_clock_in_its_title(command):
    given = frame([[1, 2, 3]], step=125, time=250.0)
    command("convert", write_record("a.mrec", [given], units="real"), "a.gro")
    assert Path("a.gro").read_text().startswith("molrec-bridge t= 0.250000 step= 125\n    1\n")
