"""A group's dump, and going on from a run that was killed, with LAMMPS itself."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from real_lammps import lammps
from run_files import frames_of, vectors

import molrec_bridge as mrec

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("here")]

FORCES = """
pair_style lj/cut 7
pair_coeff * * 0.238 3.4
timestep 5
fix 1 all nve
"""
DUMP = """
dump all all custom 20 {} id type x y z vx vy vz ix iy iz
dump_modify all format float %.15g sort id
"""


@pytest.fixture(autouse=True)
def first_run(here):
    lammps(f"""
units real
lattice fcc 5.8
region box prism 0 3 0 3 0 3 1 0 -1
create_box 2 box
create_atoms 1 box
group heavy id 5:90:7
set group heavy type 2
mass 1 39.95
mass 2 83.8
velocity all create 200 1
write_data start.data
{FORCES}{DUMP.format("all.dump")}
dump heavy heavy custom 20 heavy.dump id x y z
run 60
""")


def converted(path, output, **keywords):
    mrec.convert(path, output, topology="start.data", lammps_units="real", **keywords)
    return output


def test_a_group_gets_the_types_and_masses_of_its_ids():
    last = frames_of(converted("heavy.dump", "heavy.mrec"))[-1]
    assert last["atoms"]["id"].tolist() == list(range(5, 91, 7))
    assert_allclose(last["atoms"]["mass"], 83.8)
    everything = np.loadtxt("all.dump", skiprows=3 * (108 + 9) + 9)
    assert_allclose(vectors(last), everything[4:90:7, 2:5], atol=1e-4)


def test_a_killed_run_goes_on_from_its_last_whole_frame():
    end = np.loadtxt("all.dump", skiprows=3 * (108 + 9) + 9)
    os.truncate("all.dump", os.path.getsize("all.dump") - 2000)
    with pytest.warns(mrec.AssumptionWarning, match="cut short"):
        converted("all.dump", "last.data", having="velocities", frames=-1)
    lammps(f"units real\nread_data last.data\n{FORCES}{DUMP.format('more.dump')}run 20\n")
    again = np.loadtxt("more.dump", skiprows=108 + 9 + 9)
    # The two runs wrap their atoms at different steps.
    cell = 5.8 * np.array([[3, 0, 0], [1, 3, 0], [0, -1, 3]])
    assert_allclose(*(rows[:, 2:5] + rows[:, 8:] @ cell for rows in (again, end)), atol=1e-9)
    assert_allclose(again[:, 5:8], end[:, 5:8], atol=1e-12)
