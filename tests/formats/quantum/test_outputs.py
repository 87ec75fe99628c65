"""Formats that a host reads once it is told which they are, or is helped with."""

import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from places import INPUTS

import molrec_bridge as mrec

AIMS = Path(ase.__file__).parent / "test" / "testdata" / "aims"


def test_aims_velocities_give_the_kinetic_energy_that_it_prints(command):
    text = (AIMS / "md.out").read_text()
    printed = [float(value) for value in re.findall(r"Nuclear kinetic energy +: +(\S+)", text)]
    command("convert", AIMS / "md.out", "a.mrec", "--verify")
    found = [atoms.get_kinetic_energy() for atoms in ase.io.read("a.mrec", ":")]
    assert found == pytest.approx(printed, rel=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["md.out", "relax.out", "numerical_stress.out", "socket.out"])
def test_a_finished_aims_run_has_the_steps_that_ase_finds(command, name):
    command("convert", AIMS / name, "a.mrec")
    expected = ase.io.read(AIMS / name, ":", "aims-output")
    for ours, theirs in zip(ase.io.read("a.mrec", ":"), expected, strict=True):
        assert ours == theirs
        assert ours.get_potential_energy() == theirs.get_potential_energy()


def test_a_killed_aims_run_gives_its_whole_steps(command):
    killed = INPUTS / "aims-killed/killed.out"
    assert "-n :2" in command.fails("convert", killed, "a.mrec")
    command("convert", killed, "a.mrec", "-n", ":2")
    steps = ase.io.read("a.mrec", ":")
    assert [(a.positions[1, 0], a.get_potential_energy()) for a in steps] == [
        (0.75, -31.5),
        (0.76, -31.6),
    ]
    text = (AIMS / "md.out").read_text()
    Path("md.out").write_text(text[: text.rindex("Total atomic forces")])
    assert "-n :4" in command.fails("convert", "md.out", "b.mrec")


@pytest.mark.parametrize(("name", "end"), [("pw.in", "\n"), ("a.inp", "\r\n"), ("in.scf", "\r")])
def test_a_pw_input_is_told_by_its_content(command, name, end):
    text = (INPUTS / "qe-input-empty/pw.in").read_text()
    Path(name).write_text("! salt\n" + text.replace("&control", " &CONTROL"), newline=end)
    command("convert", name, "a.mrec")
    atoms = ase.io.read("a.mrec")
    assert (str(atoms.symbols), atoms.positions[1].tolist()) == ("NaCl", [2.05, 2.1, 2.15])
    assert np.array_equal(atoms.cell, np.diag([4.1, 4.2, 4.3]))


def test_an_aims_geometry_is_still_read(command):
    Path("geometry.in").write_text("atom 0 0 0 H\natom 0.75 0 0 H\n")
    command("convert", "geometry.in", "a.mrec")
    assert mrec.open("a.mrec").frame["atoms"]["x"].tolist() == [0, 0.75]


def test_mdanalysis_does_not_take_bohrs_for_angstroms_in_silence(command):
    with pytest.warns(mrec.LossWarning) as caught:
        mrec.convert(INPUTS / "ipi-bohr-cell/sim.pos_0.xyz", "a.mrec", engine="mdanalysis")
    assert any("i-PI's units" in str(warning.message) for warning in caught)


def test_aims_states_its_functional_and_which_steps_converged(command):
    failure = "* WARNING! SELF-CONSISTENCY CYCLE DID NOT CONVERGE"
    text = (AIMS / "md.out").read_text()
    Path("aims.out").write_text(text.replace("Self-consistency cycle converged.", failure, 1))
    command("collect", "aims.out", "set.mrec")
    frames = ase.io.read("set.mrec", ":")
    assert [atoms.info["source_frame"] for atoms in frames] == [1, 2, 3, 4]
    assert frames[0].info["program"] == "aims" and frames[0].info["functional"].endswith("LDA")
