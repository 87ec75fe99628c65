"""The clock, and the first frame, where one run follows another."""

import ase.io
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.md.verlet import VelocityVerlet

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory


def copper():
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.05)
    return atoms


def run(atoms, steps, calculator=EMT, trajectory=None):
    atoms.calc = calculator()
    dynamics = VelocityVerlet(atoms, units.fs)
    writer = Trajectory("a.mrec", "a") if trajectory is None else trajectory
    writer.dynamics = dynamics
    dynamics.attach(writer, interval=5)
    dynamics.run(steps)
    return writer


def clock():
    return [(frame.step, round(frame.time * 1000)) for frame in mrec.open("a.mrec").trajectory]


@pytest.mark.parametrize("change", ["element", "cell", "calculator"])
def test_a_restart_in_another_state_is_stored(here, change):
    run(copper(), 5).close()
    atoms = ase.io.read("a.mrec")
    atoms.symbols[0] = "Ni" if change == "element" else "Cu"
    atoms.set_masses([63.546] * 4 if change == "element" else None)
    atoms.cell[2, 2] += change == "cell"
    run(atoms, 0, LennardJones if change == "calculator" else EMT).close()
    last = ase.io.read("a.mrec")
    assert last == atoms and last.get_potential_energy() == atoms.get_potential_energy()
    assert clock()[-2:] == [(5, 5), (5, 5) if change == "calculator" else (6, 6)]


def test_a_second_stage_continues_the_clock(here):
    atoms = copper()
    writer = run(atoms, 5)
    run(atoms, 7, trajectory=writer)
    run(atoms, 5, trajectory=writer).close()
    assert clock() == [(n, n) for n in (0, 5, 10, 12, 17)]


def test_time_continues_past_frames_that_have_none(here):
    atoms = copper()
    run(atoms, 5).close()
    ase.io.write("a.mrec", atoms, append=True)
    run(atoms, 5).close()
    assert mrec.open("a.mrec").trajectory.times[-1] == pytest.approx(0.010)


def test_a_clock_read_from_another_record_does_not_stand_still(here):
    atoms = copper()
    atoms.info = given = {"step": 18, "time": 0.018, "time_unit": "ps", "label": "x"}
    run(atoms, 5).close()
    assert ase.io.read("a.mrec").info == given | {"step": 5, "time": pytest.approx(0.005)}
    assert atoms.info["step"] == 18
