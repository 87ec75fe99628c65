"""`--rename`, on the way in and on the way out."""

import shutil
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from comparing import assert_identical
from MDAnalysisTests import datafiles as md
from places import INPUTS

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge


@pytest.fixture
def gpumd(here):
    return shutil.copy(INPUTS / "gpumd-force-energy-vel/train.xyz", "train.xyz")


def test_the_hint_is_given_once_and_can_be_followed(command, gpumd):
    (hint,) = [
        line for line in command("convert", gpumd, "a.mrec").splitlines() if "rename" in line
    ]
    kept = ase.io.read("a.mrec")
    assert kept.calc is None and kept.info["Energy"] == -6.25 and "force" in kept.arrays
    printed = command("convert", gpumd, "b.mrec", "--verify", *hint.split()[-2:])
    assert "vel is taken to be in angstrom/fs" in printed and "--rename" not in printed
    frame, atoms = mrec.open("b.mrec").frame, ase.io.read("b.mrec")
    assert (frame.time, frame["atoms"]["vx"].tolist()) == (0.02, [4, -1])
    assert atoms.get_potential_energy() == -6.25 and atoms.info["time"] == 0.02
    assert atoms.get_forces()[:, 0].tolist() == [0.11, -0.11]
    assert atoms.get_masses().tolist() == [2.014, 35.45]
    assert atoms.get_velocities()[:, 0] * ase.units.fs == pytest.approx([0.004, -0.001])
    assert atoms.arrays.keys() == {"numbers", "positions", "masses", "momenta"}
    back = "energy=Energy,forces=force,masses=mass,velocities=vel,time=Time"
    command("convert", "b.mrec", "b.xyz", "--rename", back)
    written = ase.io.read("b.xyz")
    assert (written.calc, written.info["Energy"], written.info["Time"]) == (None, -6.25, 20)
    for name in ("force", "mass", "vel"):
        assert_identical(written.arrays[name], kept.arrays[name])


def test_labels_reach_an_export_under_their_new_names(command):
    renames = {"energy": "REF_energy", "forces": "REF_forces"}
    mrec.convert("copper.xyz", "a.mrec", frames=":3")
    mrec.convert("a.mrec", "a.xyz", rename=renames)
    for got, given in zip(ase.io.read("a.xyz", ":"), ase.io.read("copper.xyz", ":3"), strict=True):
        assert not renames.keys() & getattr(got.calc, "results", {})
        assert got.info["REF_energy"] == given.calc.results["energy"]
        assert_identical(got.arrays["REF_forces"], given.calc.results["forces"])


def test_forces_in_other_units_leave_in_electronvolts(command):
    command(
        "convert",
        md.TRR_xvf,
        "a.xyz",
        "-t",
        md.TPR_xvf,
        "-n",
        0,
        "--select",
        "index 0:5",
        "--rename",
        "forces=REF_forces",
    )
    forces = mda.Universe(md.TPR_xvf, md.TRR_xvf).atoms[:6].forces
    assert ase.io.read("a.xyz").arrays["REF_forces"] == pytest.approx(forces / 96.485333, abs=1e-6)


def test_a_dump_column_becomes_a_quantity_in_the_dump_s_units(command):
    box = "ITEM: BOX BOUNDS pp pp pp\n0 5\n0 5\n0 5\n"
    Path("a.dump").write_text(
        f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n1\n{box}"
        "ITEM: ATOMS id element x y z c_pe\n1 Ar 1 2 3 -23.060548\n"
    )
    command("convert", "a.dump", "a.mrec", "--lammps-units", "real", "--rename", "c_pe=energies")
    assert ase.io.read("a.mrec").calc.results["energies"] == pytest.approx([-1])


def test_a_topology_still_opens_with_its_columns_renamed(command):
    command("convert", md.PSF, "a.mrec", "--rename", "charge=q")
    charges = mda.Universe(md.PSF).atoms.charges
    assert np.allclose(mrec.open("a.mrec").system["atoms"]["q"], charges)
    assert not hasattr(bridge.universe("a.mrec").atoms, "charges")
    command("convert", "a.mrec", "b.mrec", "--rename", "q=charge")
    assert np.allclose(bridge.universe("b.mrec").atoms.charges, charges)


def test_swaps_and_names_that_only_some_frames_have(command):
    Path("a.xyz").write_text("1\nenergy=1.5 dft=2.5 a=x\nH 0 0 1\n2\ndft=3.5\nH 0 0 1\nH 0 0 2\n")
    command("convert", "a.xyz", "a.mrec", "--verify", "--rename", "energy=dft, dft=energy,a=b")
    first, second = ase.io.read("a.mrec", ":")
    assert (first.get_potential_energy(), first.info) == (2.5, {"dft": 1.5, "b": "x"})
    assert (second.get_potential_energy(), second.info) == (3.5, {})


def test_a_virial_becomes_a_stress_and_back(command):
    Path("a.xyz").write_text(
        '1\nLattice="2 0 0 0 2 0 0 0 2" virial="8 4 0 4 16 0 0 0 24"\nH 0 0 1\n'
    )
    assert "over the volume" in command("convert", "a.xyz", "a.mrec", "--rename", "virial=stress")
    assert ase.io.read("a.mrec").calc.results["stress"].tolist() == [-1, -2, -3, 0, 0, -0.5]
    command("convert", "a.mrec", "b.xyz", "--rename", "stress=virial")
    assert ase.io.read("b.xyz").info["virial"].tolist() == [[8, 4, 0], [4, 16, 0], [0, 0, 24]]


def test_new_masses_leave_the_file_s_momenta_alone(command):
    Path("a.xyz").write_text(
        "1\nProperties=species:S:1:pos:R:3:momenta:R:3:m:R:1\nH 0 0 1 3 0 0 2\n"
    )
    command("convert", "a.xyz", "a.mrec", "--rename", "m=masses")
    assert ase.io.read("a.mrec").get_velocities()[0] == pytest.approx([1.5, 0, 0])


@pytest.mark.parametrize(
    ("renames", "message"),
    [
        ("forse=forces", "there is no 'forse' to rename; did you mean 'force'"),
        ("force", "pairs such as"),
        ("force=a,force=b", "both 'a' and 'b'"),
        ("force=a,vel=a", "'force' of the same frame"),
        ("force=vel", "free it with vel=old_vel"),
        ("mass=forces", "has the shape (2,)"),
        ("mass=energy", "one value for the frame"),
        ("Time=step", "whole number"),
        ("force=positions", "cannot take part"),
    ],
)
def test_refusals(command, gpumd, renames, message):
    assert message in command.fails("convert", gpumd, "a.mrec", "--rename", renames)
