"""How much work writing a frame takes, counted and not timed."""

import collections
import gc
import sys

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from molrec_bridge.ase import Trajectory


@pytest.fixture
def atoms():
    atoms = bulk("Cu", cubic=True)
    atoms.set_momenta(np.full((4, 3), 0.3))
    atoms.calc = SinglePointCalculator(atoms, energy=-1.0, forces=np.ones((4, 3)))
    return atoms


def effort(work):
    """The calls of our functions by module, and those to the operating system by name."""
    ours, system = collections.Counter(), collections.Counter()

    def note(frame, event, function):
        module = frame.f_globals.get("__name__", "")
        if event == "call" and module.startswith("molrec_bridge"):
            ours[module] += 1
        elif event == "c_call" and function.__module__ in ("posix", "nt"):
            system[function.__name__] += 1

    gc.collect()  # so that nothing of another test is finalized meanwhile
    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return ours, system


def test_a_frame_of_a_trajectory(tmp_path, atoms, no_timer):
    with Trajectory(tmp_path / "a.mrec", "w", sync=False) as trajectory:
        for _ in range(2):
            trajectory.write(atoms)
        ours, system = effort(lambda: trajectory.write(atoms))
    assert ours.total() <= 62 and system == {"stat": 1, "write": 1}


def test_a_call_in_a_loop_of_appends(tmp_path, atoms, no_timer):
    def append():
        ase.io.write(tmp_path / "a.mrec", atoms, append=True, sync=False)

    for _ in range(3):
        append()
    ours, system = effort(append)
    assert ours.total() <= 122 and system["write"] == 1 and system["open"] <= 3
    assert not {"replace", "fsync", "scandir"} & system.keys()


def test_one_structure_passes_through_few_modules(tmp_path, atoms):
    ase.io.write(tmp_path / "imports.mrec", atoms)
    ours, _ = effort(lambda: ase.io.write(tmp_path / "a.mrec", atoms))
    assert len(ours) <= 40, sorted(ours)
