"""The net under every reader, and what its messages advise."""

import importlib.util
import re
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from places import INPUTS

import molrec_bridge as mrec

SDF = (INPUTS / "sdf-many-molecules/three.sdf").read_text()


def h2(second=(0.75, 0, 0), **keywords):
    return Atoms("H2", [(0, 0, 0), second], **keywords)


@pytest.mark.parametrize("name", ["a.traj", "a.xyz"])
@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (h2((0, 0, 0)), "all coordinates of frame 1 are zero"),
        (h2((np.nan, 0, 0)), "frame 1 has coordinates that are not finite"),
        (h2((0, 0, -np.inf)), "frame 1 has coordinates that are not finite"),
        (h2(cell=[4, 0, 4], pbc=True), "frame 1 is periodic along b, whose length is zero"),
    ],
)
def test_suspect_frames_are_kept_and_named(command, name, odd, message):
    ase.io.write(name, [h2(), odd, odd])
    printed = command("convert", name, "a.mrec")
    assert printed.count("warning") == 1 and message in printed and "3 frames" in printed


@pytest.mark.parametrize(
    "images",
    [
        [Atoms("Cu", cell=[3, 3, 3], pbc=True)],
        [Atoms("He")],
        [h2(cell=[4, 4, 0], pbc=[True, True, False])],
        [h2((1e200, 0, 0))],
        [h2((1e-200, 0, 0))],
        [Atoms(), h2()],
    ],
    ids=["one at the origin", "no cell", "slab", "far", "near", "empty at first"],
)
def test_what_is_only_unusual_passes_in_silence(command, images):
    ase.io.write("a.traj", images)
    assert "warning" not in command("convert", "a.traj", "a.mrec")


def test_no_atoms(command):
    Path("control.in").write_text("xc pbe\nspin none\n")
    assert "has no atoms when read as aims" in command.fails("convert", "control.in", "a.mrec")
    ase.io.write("cell.traj", Atoms(cell=[3, 3, 3]))
    assert "has no atoms" in command("convert", "cell.traj", "a.mrec")


def test_fewer_frames_than_the_file_begins(command):
    text = (INPUTS / "pdb-models-other-elements/set.pdb").read_text()
    Path("a.pdb").write_text(text.replace("ENDMDL\n", "", 1))
    error = command.fails("convert", "a.pdb", "a.mrec", "--engine", "ase")
    assert "begins 2 frames, but only 1" in error
    assert "2 frames" in command("convert", "a.pdb", "a.mrec")


def test_a_known_omission_is_a_loss_only_if_the_file_has_it(here):
    with pytest.warns(mrec.LossWarning) as caught:
        mrec.convert("copper.xyz", "a.mrec", engine="mdanalysis")
    assert any("copper.xyz has a cell" in str(warning.message) for warning in caught)
    with pytest.raises(mrec.InputError, match="strict"):
        mrec.convert("copper.xyz", "b.mrec", engine="mdanalysis", strict=True)
    Path("plain.xyz").write_text("2\n\nH 0 0 0\nH 0.75 0 0\n")
    mrec.convert("plain.xyz", "b.mrec", engine="mdanalysis", strict=True)


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("a.sdf", SDF.replace("1.1000", "1.x000"), []),
        ("a.pdb", (INPUTS / "pdb-vmd-frames/vmd.pdb").read_text().replace("1.200", "1.x00"), []),
        ("a.xyz", "1\n\nH 1 0 0\n1\n\nH x 0 0\n1\n\nH 3 0 0\n", ["--engine", "mdanalysis"]),
    ],
    ids=["sdf", "pdb", "through MDAnalysis"],
)
def test_a_bad_frame_in_the_middle_is_not_called_a_cut(command, name, text, flags):
    Path(name).write_text(text)
    error = command.fails("convert", name, "a.mrec", *flags)
    assert "cut short" not in error and "-n :1" in error and "-n 2:" in error
    assert "1 frame" in command("convert", name, "a.mrec", "-n", "2:", *flags)


def test_a_malformed_file_is_not_called_cut(command):
    Path("a.crd").write_text("* title\n*\n1\nnot an atom\n")
    error = command.fails("convert", "a.crd", "a.mrec")
    assert "malformed" in error and "cut short" not in error


def test_a_file_that_a_library_gives_up_on_is_not_called_malformed(command):
    Path("a.xsf").write_text("MOLECULE\nATOMS\n")
    error = command.fails("convert", "a.xsf", "a.mrec")
    assert "cannot be read as xsf" in error and not re.search("malformed|cut short", error)


def test_a_missing_extra_is_named(command, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "gsd" else find_spec(name)
    )
    Path("a.gsd").write_text("x")
    assert "pip install '.[gsd]'" in command.fails("convert", "a.gsd", "a.mrec")


def test_a_package_that_a_host_misses_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    Path("a.nc").write_bytes(b"CDF\x01" + bytes(40))
    error = command.fails("convert", "a.nc", "a.mrec", "--engine", "ase")
    assert "pip install netCDF4" in error and "malformed" not in error


def test_the_types_of_a_binary_lammps_dump_are_not_taken_for_elements(command):
    Path("dump.bin").write_bytes(bytes(range(64)))
    flags = "--input-format", "lammps-dump-binary"
    assert "binary2txt" in command.fails("convert", "dump.bin", "a.mrec", *flags)
