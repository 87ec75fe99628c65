"""VASP's files, against the numbers in their text."""

import gzip
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from places import INPUTS

CELL = "1\n4 0 0\n1 5 0\n0 0 6\n"
KILOBAR = 1 / 1602.1766208

TOP = """ vasp.6.4.2 20Jul23 complex
 INCAR:
   ISPIN=1
   ML_LMLFF = .TRUE.
 POTCAR:    PAW_PBE Na_pv 19Sep2006
 POTCAR:    PAW_PBE Cl 06Sep2000
 POTCAR:    PAW_PBE Na_pv 19Sep2006
 POTCAR:    PAW_PBE Cl 06Sep2000
   ions per type =               1   1
   ENCUT  =  300.0 eV  22.05 Ry    4.70 a.u.
   NSW    =      3    number of steps for IOM
   IBRION =      0    ionic relax: 0-MD 1-quasi-New 2-CG
   POTIM  = 2.0000    time-step for ionic-motion
   ISMEAR =     1;   SIGMA  =   0.10  broadening in eV
"""
ITERATION = "------------- Iteration      {}(   1)  -------------\n"
STEP_END = "     LOOP+:  cpu time      0.1: real time      0.1\n"


def results(x, energy, ml=""):
    return f"""
  {ml}FORCE on cell =-STRESS in cart. coord. units (eV/cell)
  in kB       1.00000     2.00000     3.00000     4.00000     5.00000     6.00000
      direct lattice vectors                 reciprocal lattice vectors
     8.0 0.0 0.0  0.1 0.0 0.0
     0.0 8.0 0.0  0.0 0.1 0.0
     0.0 0.0 8.0  0.0 0.0 0.1

  POSITION                                       TOTAL-FORCE (eV/Angst) {ml and "(ML)"}
 ------------------------------------
      0.00000      0.00000      0.00000         {energy:.6f}      0.000000      0.000000
      {x:.5f}      0.00000      0.00000         0.000000      0.000000      0.000000
 ------------------------------------

  {ml}FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  ---------------------------------------------------
  free  energy {ml or "  "}TOTEN  =       {energy:.8f} eV

  {ml}energy  without entropy=      {energy:.8f}  {ml}energy(sigma->0) =      {energy:.8f}

"""


#: The force field knows nothing at first, and is sure of itself only in the second step.
LEARNING = [
    results(2.1, 0, "ML ") + ITERATION.format(1) + results(2.1, -1) + STEP_END,
    results(2.2, -2, "ML ") + STEP_END,
    results(2.3, -9, "ML ") + ITERATION.format(3) + results(2.3, -3) + STEP_END,
]


def test_a_calculated_step_replaces_its_prediction(command):
    Path("run.out").write_text(TOP + "".join(LEARNING))
    frames, printed, method, _ = converted(command, "run.out")
    assert [frame.meta["pe"] for frame in frames] == [-1, -2, -3]
    assert [frame["atoms"]["fx"][0] for frame in frames] == [-1, -2, -3]
    assert [frame.meta["machine_learned"] for frame in frames] == [False, True, False]
    assert [(frame.step, frame.time) for frame in frames] == [(1, 0), (2, 0.002), (3, 0.004)]
    assert close(frames[1].meta["stress"], -KILOBAR * np.array([1, 2, 3, 5, 6, 4]), 1e-9)
    assert "machine-learned" in printed
    assert method["engine"] == {"name": "vasp", "version": "6.4.2"}
    assert (method["parameters"]["encut"], method["parameters"]["sigma"]) == (300, 0.1)


THERMOSTAT = """  ENERGY OF THE ELECTRON-ION-THERMOSTAT SYSTEM (eV)
  ---------------------------------------------------
% ion-electron   TOTEN  =        -1.000000  see above
  kinetic energy EKIN   =         {}
  kin. lattice  EKIN_LAT=         0.003516  (temperature{:>8} K)
  ---------------------------------------------------
  total energy   ETOTAL =        {} eV
"""


def test_each_md_step_has_its_own_temperature_and_kinetic_energy(command):
    printed = [(0.25, "300.50", -0.75), (0.5, "12345.67", -1.5), (0.125, "********", -2.875)]
    steps = (
        step.replace(STEP_END, THERMOSTAT.format(*numbers) + STEP_END)
        for step, numbers in zip(LEARNING, printed, strict=True)
    )
    text = TOP + "".join(steps)
    Path("OUTCAR").write_text(text)
    frames = converted(command, "OUTCAR").frames
    found = [[frame.meta[key] for key in ("ke", "temp", "etotal")] for frame in frames]
    expected = [[0.25, 300.5, -0.75], [0.5, 12345.67, -1.5], [0.125, np.nan, -2.875]]
    np.testing.assert_array_equal(found, expected)
    Path("OUTCAR").write_text(text[: text.rindex("0.125") + 3])
    assert [f.meta.get("ke") for f in converted(command, "OUTCAR").frames] == [0.25, 0.5, None]


def test_vasprun_has_the_kinetic_energy_of_md(command):
    dynamics = '<i name="kinetic"> 0.5 </i><i name="lattice kinetic">9</i><i name="total">-6.2</i>'
    text = (INPUTS / "vasprun-mlff/vasprun.xml").read_text()
    Path("vasprun.xml").write_text(text.replace("</energy>\n<time", dynamics + "</energy><time"))
    frames = converted(command, "vasprun.xml").frames
    assert [(frame.meta["ke"], frame.meta["etotal"]) for frame in frames] == [(0.5, -6.2)] * 5


def test_the_clock_reaches_ase(command):
    Path("OUTCAR").write_text(TOP + "".join(LEARNING))
    command("convert", "OUTCAR", "a.xyz")
    info = ase.io.read("a.xyz").info
    assert (info["step"], info["time"], info["time_unit"]) == (3, 0.004, "ps")


def test_steps_that_cannot_be_counted_are_announced(command):
    Path("OUTCAR").write_text(TOP + " ML_OUTBLOCK = 10\n" + results(2, -1, "ML ") * 2)
    frames, printed, _, _ = converted(command, "OUTCAR")
    assert [frame.time for frame in frames] == [None, None] and "have no times" in printed


def test_a_run_with_the_force_field_alone(command):
    steps = (f"---- Ionic step {n} ----\n" + results(2, -n, "ML ") for n in (10, 20))
    Path("OUTCAR").write_text(TOP + "".join(steps))
    frames = converted(command, "OUTCAR").frames
    assert [(frame.step, frame.meta["pe"]) for frame in frames] == [(10, -10), (20, -20)]


def test_a_prediction_is_no_result_when_the_job_dies_calculating_it(command):
    text = TOP + "".join(LEARNING)
    Path("OUTCAR").write_text(text[: text.rindex("(   1)") + 30])
    assert [frame.meta["pe"] for frame in converted(command, "OUTCAR").frames] == [-1, -2]
    Path("OUTCAR").write_text(text[: text.rindex("-3.00000000") + 5])
    assert "-n :2" in command.fails("convert", "OUTCAR", "a.mrec")


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
def test_steps_without_positions_are_named_and_the_others_keep_their_numbers(command):
    frames, printed, _, _ = converted(command, INPUTS / "outcar-nwrite0/OUTCAR")
    assert [(frame.step, frame.meta["pe"]) for frame in frames] == [(1, -6.7), (3, -6.72)]
    assert "NWRITE=0" in printed


def test_vasprun_has_its_machine_learned_steps(command):
    frames = converted(command, INPUTS / "vasprun-mlff/vasprun.xml").frames
    assert [frame.meta["pe"] for frame in frames] == [-6.7, -6.71, -6.72, -6.73, -6.74]
    assert close([frame["atoms"]["x"][1] for frame in frames], [0.8, 0.792, 0.784, 0.776, 0.768])
    assert [frame.meta["machine_learned"] for frame in frames] == [False, True, True, False, True]
    assert [frame.step for frame in frames] == [1, 2, 3, 4, 5]


def test_a_long_vasprun_that_was_cut_keeps_its_whole_steps(command):
    text = (INPUTS / "vasprun-mlff/vasprun.xml").read_text()
    start, end = text.index("<calculation>"), text.index('<structure name="finalpos"')
    Path("vasprun.xml").write_text(text[:start] + (text[start:end] * 20)[:-100])
    assert "-n :99" in command.fails("convert", "vasprun.xml", "a.mrec")
    assert converted(command, "vasprun.xml", "-n", ":99").frames[-1].meta["pe"] == -6.73


def test_broken_xml_is_not_taken_for_the_end_of_a_step(command):
    text = (INPUTS / "vasprun-mlff/vasprun.xml").read_text()
    Path("vasprun.xml").write_text(text.replace("-0.25 0 0</v>", "-0.25 0 0</w>", 1))
    assert "mismatched tag" in command.fails("convert", "vasprun.xml", "a.mrec")


FIRST, SECOND = "0.0 0.0 0.0\n0.5 0.5 0.5\n", "0.0 0.0 0.0\n0.25 0.5 0.5\n"
HEAD = f"salt\n{CELL}Na Cl\n1 1\n"
NUMBERED = "Direct configuration= {}\n".format


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (f"{HEAD}{NUMBERED(5)}{FIRST}{NUMBERED(10)}{SECOND}", [5, 10]),
        (f"{HEAD}\n{FIRST}\n{SECOND}\n\n", [0, 1]),
        (f"{HEAD}Direct\n{FIRST}Direct\n{SECOND}", [0, 1]),
        (f"{HEAD}{NUMBERED(1)}{FIRST}\n{HEAD}{NUMBERED(2)}{SECOND}", [1, 2]),
        (f"{HEAD}{NUMBERED(1)}{FIRST}{HEAD}{NUMBERED(2)}{SECOND}".replace("salt", ""), [1, 2]),
        (f"{HEAD}{NUMBERED(1)}{SECOND}".replace("Na Cl", "Na_pv/1a2b CL/5e6f"), [1]),
        (f"{HEAD}{NUMBERED(1)}{SECOND}".replace("salt\n1\n", "salt\n-120\n"), [1]),
        (f"{HEAD}Cartesian configuration= 3\n0 0 0\n1.5 2.5 3\n", [3]),
        (f"{HEAD}{NUMBERED(1)}0.0-10.0-10.0\n0.25 0.5 0.5\n", [1]),
        (
            HEAD + SECOND.join([*map(NUMBERED, (999990, 999995, "*" * 6)), ""]),
            [999990, 999995, 10**6],
        ),
        (
            f"2 2 2\n60 4e-10 5e-10 6e-10 1e-15\n300\nCAR\nsalt\n\n{FIRST} Konfig= 2\n{SECOND}",
            [0, 2],
        ),
    ],
    ids=range(11),
)
def test_the_layouts_of_xdatcar(command, text, steps):
    Path("POSCAR").write_text(f"{HEAD}Direct\n{FIRST}")
    Path("XDATCAR").write_text(text)
    frames = converted(command, "XDATCAR").frames
    assert [frame.step for frame in frames] == steps
    assert frames[-1]["atoms"]["element"].tolist() == ["Na", "Cl"]
    assert close(rows(frames[-1])[1], [1.5, 2.5, 3])


VASP_4 = f"B N or not\n{CELL}1 1\nSelective dynamics\nDirect\n0 0 0 F F F\n0.5 0.5 0.5 T T T\n"


def test_a_vasp_4_poscar_takes_its_species_from_the_run(command):
    Path("POSCAR").write_text(VASP_4.replace("B N or not", "salt"))
    assert "does not name its species" in command.fails("convert", "POSCAR", "a.mrec")
    Path("POSCAR").write_text(VASP_4)
    frames, printed, _, _ = converted(command, "POSCAR")
    assert frames[0]["atoms"]["element"].tolist() == ["B", "N"] and "its title" in printed
    Path("outcar.gz").write_bytes(gzip.compress((TOP + LEARNING[0]).encode()))
    frames, printed, _, _ = converted(command, "POSCAR")
    assert frames[0]["atoms"]["element"].tolist() == ["Na", "Cl"] and "outcar.gz" in printed
    Path("POSCAR_2").write_text(VASP_4)
    Path("POTCAR_2").write_text("   TITEL  = PAW_PBE K_sv 06Sep2000\n   TITEL  = PAW_PBE H.75\n")
    assert converted(command, "POSCAR_2").frames[0]["atoms"]["element"].tolist() == ["K", "H"]


def test_an_outcar_takes_constraints_only_from_a_poscar_that_fits(command):
    Path("OUTCAR.relax").write_text(TOP + LEARNING[0])
    Path("POSCAR").write_text(VASP_4.replace("B N or not", "salt"))
    Path("CONTCAR").write_text(VASP_4[:-30])
    assert converted(command, "OUTCAR.relax").frames[0]["atoms"]["free"].tolist() == [False, True]
    Path("POSCAR").write_text(VASP_4.replace("1 1\n", "K Br\n1 1\n"))
    frames, printed, _, _ = converted(command, "OUTCAR.relax")
    assert "free" not in frames[0]["atoms"] and "no fixed atoms" in printed


def grid(number, width=5):
    values = [f"{100 * number + n:18.11E}" for n in range(12)]
    lines = ("".join(values[at : at + width]) + "\n" for at in range(0, 12, width))
    return "    2    3    2\n" + "".join(lines)


def augmentation(number):
    blocks = (
        f"augmentation occupancies   {ion}   2\n  0.{number}000E+00  0.{ion}000E+00\n"
        for ion in (1, 2)
    )
    return "".join(blocks)


STRUCTURE = f"{HEAD}Direct\n{FIRST}\n"
GRIDS = ["density", "spin_density_x", "spin_density_y", "spin_density_z"]


def field(number):
    return (100 * number + np.arange(12).reshape(2, 3, 2).T) / 120


def test_a_non_collinear_density_keeps_each_grid_and_its_augmentation(command):
    moments = "  0.600000000000E+00  0.600000000000E+00\n"
    texts = [augmentation(n) + moments * (n < 3) for n in range(4)]
    given = "".join(grid(n) + texts[n] for n in range(4))
    Path("CHGCAR").write_text(STRUCTURE + given)
    (frame,) = converted(command, "CHGCAR").frames
    for number, name in enumerate(GRIDS):
        assert close(frame["grid"][name], field(number), 1e-12)
        assert frame.meta["vasp_" + name.replace("density", "augmentation")] == texts[number]
    command("convert", "out.mrec", "CHGCAR.new", "--verify")
    written = Path("CHGCAR.new").read_text().split("\n\n")[1]
    words = [re.findall(r"\S*\d\S*", text) for text in (written, given)]
    assert close(*np.array(words, float), 1e-8) and all(text in written for text in texts)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_chg_file_with_several_frames(command, count):
    steps = ("".join(grid(4 * step + n, 10) for n in range(count)) for step in range(2))
    Path("CHG").write_text("".join(STRUCTURE + text for text in steps))
    last = converted(command, "CHG").frames[1]["grid"]
    names = ["density", "spin_density"] if count == 2 else GRIDS[:count]
    assert close([last[name] for name in names], [field(4 + n) for n in range(count)], 1e-12)


@pytest.mark.parametrize(
    "tail", [augmentation(0)[:-14], grid(1)[:-20], grid(1) + grid(2)], ids="abc"
)
def test_a_density_that_was_cut(command, tail):
    Path("CHGCAR").write_text(STRUCTURE + grid(0) + tail)
    assert "cut short" in command.fails("convert", "CHGCAR", "a.mrec")


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
def test_a_run_that_finished_is_not_called_cut_short(command):
    response = results(2.1, 0).partition("FREE ENERGIE")[0]
    Path("OUTCAR").write_text(TOP + LEARNING[0] + response + "\n General timing and accounting\n")
    frames, printed, _, _ = converted(command, "OUTCAR")
    assert len(frames) == 1 and "forces after its last energy" in printed


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
@pytest.mark.parametrize(
    ("between", "is_read"),
    [(" \n", True), ("Lattice velocities\n1\n" + "0 0 0\n" * 6 + "\n", True), ("Direct\n", False)],
    ids=["plain", "after the lattice's", "direct"],
)
def test_velocities_of_a_contcar(command, between, is_read):
    Path("CONTCAR").write_text(f"{HEAD}Direct\n{FIRST}{between}0.001 0 0\n-0.002 0 0\n\n1\n2.0\n")
    (frame,), printed, _, _ = converted(command, "CONTCAR")
    if is_read:
        assert close(frame["atoms"]["vx"], [1, -2])
    else:
        assert "vx" not in frame["atoms"] and "warning" not in printed
        assert frame["atoms"]["vasp_direct_velocities"][:, 0].tolist() == [0.001, -0.002]
