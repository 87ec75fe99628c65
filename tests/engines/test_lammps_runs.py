"""Logs and dumps of real LAMMPS runs, against what LAMMPS itself computed."""

from pathlib import Path

import MDAnalysis as mda
import numpy as np
import pytest
from energy_files import opened
from real_lammps import lammps

import molrec_bridge as mrec
import molrec_bridge.mdanalysis

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("here")]

ARGON = """
units real
lattice fcc 5.8 origin 0.1 0.1 0.1
region box block -1 2 -1 2 -1 2
create_box 1 box
create_atoms 1 box
mass 1 39.95
pair_style lj/cut 8
pair_coeff * * 0.238 3.4
displace_atoms all random 0.03 0.03 0.03 4
"""
# Beside the log, LAMMPS writes its own step, time and energy to a plain table.
WITNESS = """
fix witness all print 10 "$(step) $(time) $(pe) $(temp)" append witness.txt screen no title "#"
"""


@pytest.mark.parametrize("output", ["log.lammps", "screen.txt"])
def test_each_thermo_style_gives_what_lammps_computed(output):
    screen = lammps(f"""{ARGON}
thermo 10
minimize 0 0 20 200
variable dt equal 4
timestep ${{dt}}
velocity all create 150 1
fix 1 all nvt temp 150 150 $(100*dt)
{WITNESS}
thermo_style custom step temp pe
run 30
thermo_style multi
run 30 post no
timestep 2.5
thermo_style yaml
run 30
thermo_style custom pe vol step temp
run 60 every 30 "print 'half way'"
""")
    Path("screen.txt").write_text(screen)
    witness = np.loadtxt("witness.txt")
    steps, times, energies, temperatures = witness[np.unique(witness[:, 0], True)[1]].T
    found = opened(output)[0].observables()
    energy = found["PotEng"]
    assert energy.steps.tolist() == steps.tolist() == list(range(20, 171, 10))
    assert energy.values == pytest.approx(energies, abs=1e-4) and energy.unit == "kcal/mol"
    assert found["Temp"].values == pytest.approx(temperatures, abs=1e-4)
    assert found["Volume"].values == pytest.approx(17.4**3) and found["Volume"].unit == "angstrom^3"
    assert found["E_pair (minimization)"].steps.tolist() == [0, 10, 20]
    # The screen does not show the timestep that LAMMPS counted during the minimization.
    offset = 0 if output == "log.lammps" else energy.times[0] - times[0] / 1000
    assert energy.times - offset == pytest.approx(times / 1000)


def test_a_dump_gets_the_times_that_lammps_would_have_written():
    lammps(f"""{ARGON}
fix 1 all nve
run 30
reset_timestep 5
timestep 3
dump 1 all custom 10 bare.dump id type x y z vx vy vz
dump 2 all custom 10 timed.dump id type x y z vx vy vz
dump_modify 2 time yes units yes
run 25
timestep 0.5
run 20
""")
    bare, timed = opened("log.lammps", "bare.dump")[1], opened("timed.dump")[0]
    frames = [[parts.state for parts in dump.read(slice(None))] for dump in (bare, timed)]
    assert len(frames[0]) == 5 and frames[0] == frames[1]


@pytest.fixture
def restarted_gas():
    """Two parts of a hot gas that overlap from step 1000 to 1300, and a thermostat that differs."""
    output = """
fix 1 all nve
fix 2 all langevin 900 900 2000 {seed}
compute msd all msd
thermo 50
thermo_style custom step temp pe c_msd[4]
dump 1 all custom 100 {part}.dump id type x y z ix iy iz vx vy vz
dump_modify 1 format float %.15g
"""
    start = f"{ARGON.replace('5.8', '7')}timestep 5\nvelocity all create 900 1\nwrite_data gas.data"
    first = output.format(seed=1, part="first") + "restart 1000 gas.*.restart\nrun 1300\n"
    lammps(start + first, "first.log")
    second = output.format(seed=2, part="second") + "run 2500 upto\n"
    lammps("read_restart gas.1000.restart" + second, "second.log")
    first_rows, second_rows = printed_table("first.log"), printed_table("second.log")
    assert first_rows[-1, 0] == second_rows[6, 0] and first_rows[-1, 1] != second_rows[6, 1]
    return np.concatenate([first_rows[first_rows[:, 0] < 1000], second_rows])


def printed_table(log):
    rows = Path(log).read_text().partition("c_msd[4]   ")[2].partition("Loop time")[0]
    return np.loadtxt(rows.splitlines())


def mean_squared_displacement(positions):
    return ((positions - positions[0]) ** 2).sum(axis=2).mean(axis=1)


def test_a_joined_restart_has_lammps_own_thermo_and_displacements(restarted_gas):
    steps, temperatures, energies, displacements = restarted_gas.T
    inputs = ["second.dump", "second.log", "first.dump", "first.log"]
    mrec.convert(inputs, "run.mrec", topology="gas.data", join="time")
    record = mrec.open("run.mrec")
    assert record.trajectory.steps.tolist() == list(range(0, 2501, 100))
    assert record.trajectory.times == pytest.approx(np.arange(26) * 0.5)
    for name, printed in {"Temp": temperatures, "PotEng": energies}.items():
        series = record.observables[name]
        assert series.values.tolist() == printed.tolist()
        assert series.steps.tolist() == steps.tolist()
        assert series.times == pytest.approx(steps * 0.005)
    universe = mda.Universe("run.mrec", unwrap_images=True, to_guess=())
    positions = np.array([step.positions.astype(float) for step in universe.trajectory])
    assert displacements[-1] > 15**2, "many atoms have left the box of 21 Å"
    assert mean_squared_displacement(positions) == pytest.approx(displacements[::2], rel=1e-5)
    mrec.convert("run.mrec", "unwrapped.mrec", unwrap=True)
    frames = mrec.open("unwrapped.mrec").trajectory
    positions = np.stack([frames.column("atoms", axis)[:] for axis in "xyz"], axis=2)
    assert mean_squared_displacement(positions) == pytest.approx(displacements[::2], rel=1e-7)
