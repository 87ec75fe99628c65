"""Several inputs, ranges, selections, appending, and what guards the output."""

import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.constraints import FixAtoms, FixCartesian
from comparing import assert_same_images
from MDAnalysisTests import datafiles as md

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.codec.write import tracks
from molrec_bridge.formats import ase_files

MREC = [sys.executable, "-m", "molrec_bridge.cli"]

pytestmark = pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")


@pytest.mark.parametrize("text", [":", "2:9:3", "-4:", "::-3", "5", "-1", "7:2:-2"])
def test_a_range_counts_over_all_inputs(command, text):
    images = ase.io.read("copper.xyz", ":10")
    for name, part in (("a.xyz", images[:3]), ("b.mrec", images[3:7]), ("c.traj", images[7:])):
        ase.io.write(name, part)
    command("convert", "a.xyz", "b.mrec", "c.traj", "all.mrec", "-n", text, "--verify")
    got, given = ase.io.read("all.mrec", ":"), list(ase.io.iread("copper.xyz", ":10"))
    index = ase.io.formats.string2index(text)
    given = given[index] if isinstance(index, slice) else [given[index]]
    assert [atoms.positions.tolist() for atoms in got] == [a.positions.tolist() for a in given]


def test_bad_ranges(command):
    assert "none of the 40 frames" in command.fails("convert", "copper.xyz", "a.mrec", "-n", "50:")
    assert "such as 10:100:5" in command.fails("convert", "copper.xyz", "a.mrec", "-n", "1-5")
    assert "pick one with -n" in command.fails("convert", "copper.xyz", "a.gro")


def test_many_single_structures(command):
    images = [molecule("H2O"), bulk("Si"), molecule("CH4")]
    for number, atoms in enumerate(images):
        ase.io.write(f"{number}.traj", atoms)
    printed = command("convert", "0.traj", "1.traj", "2.traj", "a.mrec", "--verify")
    assert "3 frames, 2-5 atoms, ragged" in printed
    assert_same_images(ase.io.read("a.mrec", ":"), images)
    assert "-n :1" in command.fails("convert", "a.mrec", "a.dcd")


def test_restart_parts_at_once_or_appended(command):
    for name, frames in (("1.xtc", ":6"), ("2.xtc", "5:")):
        command("convert", "solvated.xtc", name, "-n", frames)
    command("convert", "1.xtc", "2.xtc", "a.mrec", "-t", "solvated.pdb", "--verify")
    command("convert", "1.xtc", "b.mrec", "-t", "solvated.pdb")
    assert "5 frames added" in command("convert", "2.xtc", "b.mrec", "--append", "--verify")
    assert "do not belong together" in command.fails("convert", md.DCD, "b.mrec", "--append")
    chain = mda.Universe("solvated.pdb", "1.xtc", "2.xtc")
    for name in ("a.mrec", "b.mrec"):
        universe = bridge.universe(name)
        assert mrec.open(name).trajectory.layout == "packed" and len(universe.bonds) == 52
        for got, given in zip(universe.trajectory, chain.trajectory, strict=True):
            assert np.array_equal(got.positions, given.positions)
            assert got.data["step"] == given.data["step"]


def test_coordinates_continue_a_single_structure(command):
    command("convert", "solvated.pdb", "solvated.xtc", "a.mrec", "--verify")
    command("convert", "solvated.pdb", "b.mrec")
    command("convert", "solvated.xtc", "b.mrec", "--append", "--verify")
    for name in ("a.mrec", "b.mrec"):
        universe = bridge.universe(name)
        assert mrec.open(name).trajectory.layout == "packed"
        assert (len(universe.trajectory), len(universe.bonds)) == (11, 52)


def test_selecting_renumbers_bonds(command):
    flags = "-t", "solvated.pdb", "--verify", "--select"
    command("convert", "solvated.xtc", "a.mrec", *flags, "resid 5 7")
    group = mda.Universe("solvated.pdb", "solvated.xtc").select_atoms("resid 5 7")
    universe = bridge.universe("a.mrec")
    assert universe.bonds.indices.tolist() == [[0, 1], [0, 2], [3, 4], [3, 5]]
    assert universe.residues.resids.tolist() == [5, 7]
    assert np.array_equal(universe.atoms.positions, group.positions)
    assert "matches no atoms" in command.fails(
        "convert", "solvated.xtc", "b.mrec", *flags, "protein"
    )
    assert "cannot select" in command.fails("convert", "solvated.xtc", "b.mrec", *flags, "nme O")


def test_selecting_in_an_ase_source_renumbers_constraints(command):
    atoms = molecule("CH3CH2OH")
    atoms.constraints = [FixAtoms([0, 4]), FixCartesian([5], (True, False, True))]
    ase.io.write("a.traj", atoms)
    command("convert", "a.traj", "a.mrec", "--select", "element H", "--verify")
    got = ase.io.read("a.mrec")
    assert np.array_equal(got.positions, atoms.positions[3:])
    assert [constraint.index.tolist() for constraint in got.constraints] == [[1], [2]]


def test_write_options(command):
    flags = "--coordinates", "xyz", "--compression", "zstd", "--layout", "ragged"
    command("convert", "copper.xyz", "a.mrec.zip", *flags, "--precision", "0.01", "--verify")
    got, given = ase.io.read("a.mrec.zip"), ase.io.read("copper.xyz")
    assert np.array_equal(got.positions, np.rint(given.positions * 128) / 128)
    assert np.array_equal(got.get_forces(), given.get_forces())
    frames = mrec.open("a.mrec.zip").trajectory
    assert frames.layout == "ragged" and "xyz" in frames[0]["atoms"]
    assert "mrec convert a.mrec.zip a.mrec" in command.fails(
        "convert", "copper.xyz", "a.mrec.zip", "--append"
    )
    assert "output is a record" in command.fails("convert", "copper.xyz", "a.dcd", *flags)
    assert "strict" in command.fails("convert", "copper.xyz", "a.dcd", "--strict")


def test_series_access_reads_the_same_and_can_be_continued(command):
    command("convert", "copper.xyz", "a.mrec", "--access", "series", "--verify")
    images = ase.io.read("copper.xyz", ":")
    column = mrec.open("a.mrec").trajectory.column("atoms", "y")
    assert column[3::5, 2:4].tolist() == [
        atoms.positions[2:4, 1].tolist() for atoms in images[3::5]
    ]
    command("convert", "copper.xyz", "a.mrec", "--append")
    assert_same_images(ase.io.read("a.mrec", ":"), images * 2)


def test_an_existing_output(command):
    for name in ("a.mrec", "a.traj"):
        command("convert", "copper.xyz", name)
        assert "--force" in command.fails("convert", "copper.xyz", name)
        command("convert", name, name, "--force", "-n", "::4", "--verify")
        assert len(ase.io.read(name, ":")) == 10
    Path("work.mrec").mkdir()
    Path("work.mrec/thesis.tex").write_text("years of it")
    assert "never replaced" in command.fails("convert", "copper.xyz", "work.mrec", "--force")
    assert "does not exist" in command.fails("convert", "copper.xyz", "nowhere/a.mrec")


def test_verify_sees_a_wrong_record(command, monkeypatch):
    monkeypatch.setattr(tracks, "quantize", lambda values, precision: values)
    error = command.fails("convert", "copper.xyz", "a.mrec", "--precision", "0.1", "--verify")
    assert "verification failed at frame 0: atoms/" in error


def test_verify_sees_a_mirrored_export(command, monkeypatch):
    def mirrored(atoms, format_name, prepare=ase_files._for_files):
        atoms.positions[:, 0] *= -1
        return prepare(atoms, format_name)

    monkeypatch.setattr(ase_files, "_for_files", mirrored)
    assert "positions or cell differ" in command.fails(
        "convert", "solvated.pdb", "a.xyz", "--verify"
    )


def test_a_traceback_only_with_debug(command):
    with pytest.raises(mrec.InputError, match="no such file"):
        command("convert", "absent.xyz", "a.mrec", "--debug")


def test_memory_is_flat(here):
    def peak(frames):
        positions = np.random.default_rng(0).random((3000, 3)) * 30
        universe = mda.Universe.empty(3000, trajectory=True).load_new(positions)
        with mda.Writer("a.dcd", 3000) as writer:
            for _ in range(frames):
                writer.write(universe)
        tracemalloc.start()
        mrec.convert("a.dcd", "a.mrec", force=True, verify=True)
        mrec.convert("a.mrec", "b.mrec", force=True, layout="ragged")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(150) * 1.3 > peak(600)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal and SIGTERM")
def test_a_progress_bar_and_a_clean_stop(here):
    import termios

    Path("long.xyz").write_text(Path("copper.xyz").read_text() * 300)
    before = sorted(os.listdir())
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    job = subprocess.Popen([*MREC, "convert", "long.xyz", "a.mrec"], stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"converting" not in shown:
        shown += os.read(screen, 4096)
    time.sleep(0.2)
    job.terminate()
    assert job.wait() == 128 + signal.SIGTERM
    os.close(screen)
    assert sorted(os.listdir()) == before


def test_a_file_written_beside_the_output_needs_force_too(command):
    Path("a.ini").write_text("mine")
    assert "a.ini, which exists" in command.fails("convert", "copper.xyz", "a.pov", "-n", "0")
    assert Path("a.ini").read_text() == "mine" and not Path("a.pov").exists()
    command("convert", "copper.xyz", "a.pov", "-n", "0", "--force")
    assert "Input_File_Name" in Path("a.ini").read_text()
