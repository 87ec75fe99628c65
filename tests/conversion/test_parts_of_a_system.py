"""Trajectories that hold only some atoms, and index groups."""

from pathlib import Path

import ase.io
import MDAnalysis
import numpy as np
import pytest
from numpy.testing import assert_allclose
from run_files import copy_sample_run, frames_of, vectors

import molrec_bridge as mrec
import molrec_bridge.mdanalysis

INDEX = (
    "[ Chain ]\r\n 3 2\r\n1 ; in this order\r\n\r\n[r_1_&_C-alpha]\r\n2\r\n"
    "[ Two words ]\r\n19 23 4\r\n[ Empty ]\r\n"
)
GROUPS = {"Chain": [2, 1, 0], "r_1_&_C-alpha": [1], "Two words": [18, 22, 3], "Empty": []}
RUN = "md.part0001.xtc", "run.mrec", "-t", "md.tpr"


@pytest.fixture(autouse=True)
def sample_run(here):
    copy_sample_run()
    Path("index.ndx").write_bytes(INDEX.encode())


def groups_of(path):
    found = molrec_bridge.mdanalysis.groups(MDAnalysis.Universe(path, to_guess=()))
    return {name: group.indices.tolist() for name, group in found.items()}


def write_part(path, rows):
    universe = MDAnalysis.Universe("md.tpr", "md.part0001.xtc", to_guess=())
    universe.atoms[rows].write(path, frames=universe.trajectory[:12])
    return universe


def test_a_trajectory_of_the_selected_atoms_gets_their_topology(command):
    universe = write_part("part.xtc", slice(3, 9))
    arguments = "convert", "part.xtc", "run.mrec", "-t", "md.tpr"
    assert "6 atoms, but the topology has 66; if it holds only some" in command.fails(*arguments)
    assert "has 66, of which --select picks 18" in command.fails(*arguments, "--select", "protein")
    command(*arguments, "--select", "index 3:8", "--index", "index.ndx", "--verify")
    last = frames_of("run.mrec")[-1]
    assert last["atoms"]["res_id"].tolist() == universe.atoms.resids[3:9].tolist()
    assert last["bonds"]["atomi"].tolist() == [0, 1, 2, 3, 4]
    assert_allclose(vectors(last), universe.trajectory[11].positions[3:9], atol=1e-5)
    assert groups_of("run.mrec")["Two words"] == [0]


def test_it_joins_a_stream_that_has_all_the_atoms():
    write_part("protein.xtc", slice(18))
    inputs = ["protein.xtc", "md.part0001.trr"]
    mrec.convert(inputs, "run.mrec", topology="md.tpr", select="protein", join="time")
    at_100 = frames_of("run.mrec")[10]
    exact = MDAnalysis.Universe("md.tpr", inputs[1], to_guess=()).trajectory[2]
    assert at_100.step == exact.data["step"] == 100
    assert_allclose(vectors(at_100, "vx vy vz"), exact.velocities[:18], atol=1e-5)


def test_a_lammps_group_is_matched_by_its_ids(command):
    Path("system.data").write_text(
        "title\n\n4 atoms\n2 bonds\n2 atom types\n1 bond types\n"
        "0 9 xlo xhi\n0 9 ylo yhi\n0 9 zlo zhi\n"
        "\nMasses\n\n1 12\n2 16\n\nAtoms # full\n\n"
        "1 1 1 0.1 1 1 1\n2 1 2 0.2 2 1 1\n5 2 1 0.3 4 1 1\n7 2 2 0.4 5 1 1\n"
        "\nBonds\n\n1 1 1 2\n2 1 5 7\n"
    )
    head = (
        "ITEM: NUMBER OF ATOMS\n3\nITEM: BOX BOUNDS pp pp pp\n0 9\n0 9\n0 9\nITEM: ATOMS id x y z\n"
    )
    rows = "7 5 2 2\n2 2 2 2\n5 4 2 2\n"
    Path("group.dump").write_text("".join(f"ITEM: TIMESTEP\n{n}\n{head}{rows}" for n in (0, 5)))
    flags = "-t", "system.data", "--lammps-units", "real"
    assert "warning" not in command("convert", "group.dump", "run.mrec", *flags)
    last = frames_of("run.mrec")[1]
    assert np.array_equal(
        vectors(last, "x mass charge"), [[2, 16, 0.2], [4, 12, 0.3], [5, 16, 0.4]]
    )
    assert (last["bonds"]["atomi"].tolist(), last["bonds"]["atomj"].tolist()) == ([1], [2])
    Path("other.dump").write_text(Path("group.dump").read_text().replace("7 5", "8 5"))
    assert "3 atoms" in command.fails("convert", "other.dump", "other.mrec", *flags)


def test_groups_are_stored_follow_a_selection_and_come_out(command):
    command("convert", *RUN, "--index", "index.ndx", "-n", ":2")
    assert groups_of("run.mrec") == GROUPS
    assert mrec.open("run.mrec").system["groups"]["name"].tolist() == list(GROUPS)
    selection = "(group 'Two words' or group chain) and not group r_1_&_C-alpha"
    command("convert", "run.mrec", "part.mrec", "--select", selection)
    assert "warning" not in command("convert", "part.mrec", "part.ndx")
    expected = "[ Chain ] 2 1 [ r_1_&_C-alpha ] [ Two words ] 4 5 3 [ Empty ]"
    assert Path("part.ndx").read_text().split() == expected.split()
    said = command.fails("convert", "run.mrec", "b.mrec", "--center", "group Chian")
    assert "no group 'Chian'; did you mean 'Chain'" in said


def test_groups_hold_for_all_frames_whichever_part_brings_them(command):
    Path("more.ndx").write_text("[ More ]\n5\n")
    for n, flags in enumerate([[], ["--index", "index.ndx"], [], ["--index", "more.ndx"]]):
        frames = f"{2 * n}:{2 * n + 2}"
        assert "packed" in command("convert", *RUN, "-n", frames, "--append", *flags)
    assert groups_of("run.mrec") == GROUPS | {"More": [4]}


@pytest.mark.filterwarnings("ignore:.*gives no element")
def test_groups_pass_through_both_hosts(command):
    command("convert", *RUN, "--index", "index.ndx", "-n", ":2")
    molrec_bridge.mdanalysis.save(molrec_bridge.mdanalysis.universe("run.mrec").atoms[1:], "a.mrec")
    assert groups_of("a.mrec")["Chain"] == [1, 0]
    ase.io.write("b.mrec", ase.io.read("run.mrec"))
    assert groups_of("b.mrec") == GROUPS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3", "not an index file"),
        ("[ A ]\n1 two", "the group A must list the numbers"),
        ("[ A ]\n0", "counted from 1"),
        ("[ A ]\n67", "has atom 67, and there are 66"),
    ],
)
def test_a_bad_index_file_is_refused(command, text, message):
    Path("index.ndx").write_text(text)
    assert message in command.fails("convert", *RUN, "--index", "index.ndx")


def test_an_export_does_not_list_what_its_format_is_not_for(command):
    command("convert", "md.part0001.trr", "md.part0001.edr", *RUN[1:], "--index", "index.ndx")
    flags = "--having", "positions"
    assert "warning" not in command("convert", "run.mrec", "a.xtc", *flags)
    assert "holds only frames" in command.fails("convert", "run.mrec", "b.xtc", *flags, "--strict")
