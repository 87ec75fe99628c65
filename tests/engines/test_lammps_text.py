"""LAMMPS's XYZ dumps and chatty logs against its text dump, and our dumps as it reads them."""

import subprocess
from pathlib import Path

import ase.io
import numpy as np
import pytest
from engine_outputs import close, rows

import molrec_bridge as mrec

pytestmark = pytest.mark.engines

RUN = '''
units {style}
region cell prism -1 9 0 10 2 12 1 0 0
create_box 2 cell
create_atoms 1 single 1 1 4
create_atoms 2 single 4 1 4
mass * 40
pair_style lj/cut 4
pair_coeff * * 0.2 3
timestep "0.002"
print "timestep 7"
print """
units si
"""
velocity all create 3 1
fix 1 all nve
{fix}
variable s equal step
fix 2 all print 1 "$s 1 2 3 4"
dump 1 all extxyz 4 a.extxyz
dump_modify 1 element Ar Ne mass yes
dump 2 all xyz 4 a.xyz
dump 3 all custom 4 a.dump id type x y z vx vy vz fx fy fz
dump_modify 3 sort id time yes
thermo_style custom step time temp pe pxx
thermo_modify norm no
thermo 4
run 8
'''
READ_BACK = """
units metal
read_data a.data
read_dump a.dump 1 x y z vx vy vz box yes purge yes replace no add keep
write_dump all custom b.dump id type x y z vx vy vz modify sort id format float %.15g
"""
VELOCITY, FORCE = ("vx", "vy", "vz"), ("fx", "fy", "fz")


def lmp(script):
    Path("in.lmp").write_text(script)
    subprocess.run(["lmp", "-in", "in.lmp", "-screen", "none"], check=True)


def columns(frame, names):
    return np.column_stack([frame["atoms"][name] for name in names])


@pytest.mark.parametrize(
    ("style", "fix"),
    [
        *((style, "") for style in ("real", "metal", "nano", "lj")),
        ("real", "fix 3 all dt/reset 1 0.1 10 0.01 units box"),
    ],
)
def test_xyz_dumps_agree_with_the_text_dump(command, style, fix):
    lmp(RUN.format(style=style, fix=fix))
    names = "a.extxyz", "a.xyz", "a.dump"
    for name in names:
        command("convert", name, "log.lammps", f"{name}.mrec", "--verify")
    extended, plain, text = (list(mrec.open(f"{name}.mrec").trajectory) for name in names)
    for got, bare, given in zip(extended, plain, text, strict=True):
        for frame in (got, bare):
            assert close(rows(frame), rows(given)) and frame.step == given.step
            assert frame.time == pytest.approx(given.time, rel=1e-5)
        assert close(got.box.vectors, given.box.vectors)
        for names in (VELOCITY, FORCE):
            assert np.allclose(columns(got, names), columns(given, names), rtol=1e-9, atol=0)


def test_the_keys_of_extxyz_are_those_of_the_log(command):
    lmp(RUN.format(style="real", fix=""))
    assert "--lammps-units" in command.fails("convert", "a.extxyz", "a.mrec")
    command("convert", "a.extxyz", "log.lammps", "a.mrec", "--verify", "--strict")
    atoms, series = ase.io.read("a.mrec"), mrec.open("a.mrec").observables
    assert series["Temp"].steps.tolist() == [0, 4, 8]
    assert atoms.get_potential_energy() == pytest.approx(series["PotEng"].values[-1] / 23.060548)
    assert atoms.get_stress()[0] == pytest.approx(-series["Pxx"].values[-1] * 101325 / 1.6021766e11)
    assert atoms.get_temperature() * 2 == pytest.approx(atoms.info["temp"], rel=1e-4)


def test_lammps_reads_our_dump(command):
    cell = [(0, 5, 5), (6, 1, 5), (5, 5, 0.5)]
    images = [ase.Atoms("NaClNa", cell=cell, pbc=True) for _ in range(2)]
    for seed, atoms in enumerate(images):
        atoms.set_scaled_positions(np.random.default_rng(seed).random((3, 3)))
        atoms.set_velocities(atoms.positions / 100)
    ase.io.write("a.traj", images)
    command("convert", "a.traj", "a.data", "-n", "0", "--lammps-units", "metal")
    command("convert", "a.traj", "a.dump", "--verify")
    lmp(READ_BACK)
    found = ase.io.read("b.dump", format="lammps-dump-text", specorder=["Na", "Cl"])
    assert list(found.symbols) == ["Na", "Cl", "Na"]
    assert np.allclose(found.get_scaled_positions(), images[1].get_scaled_positions())
    assert np.allclose(found.cell.cellpar(), images[1].cell.cellpar())
    assert np.allclose(found.get_velocities(), found.positions / 100)
