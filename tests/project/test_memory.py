"""Reading and writing hold little more than the frame in hand."""

import gc
import tracemalloc

import ase.io
import MDAnalysis as mda
import numpy as np
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator

import molrec_bridge.mdanalysis as bridge


def peak_bytes(action):
    action()  # imports and caches
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_frame_is_not_copied_without_need(tmp_path):
    universe, path = mda.Universe.empty(1_000_000, trajectory=True), str(tmp_path / "a.mrec")
    universe.atoms.positions = np.random.default_rng(0).random((1_000_000, 3))
    frame_bytes = universe.atoms.positions.nbytes

    def write():
        with mda.Writer(path) as writer:
            writer.write(universe.atoms)

    assert peak_bytes(write) < 4 * frame_bytes
    assert peak_bytes(lambda: bridge.universe(path)) < 4 * frame_bytes


def test_frames_read_in_order_are_built_in_turn(tmp_path):
    """Those built ahead would outlive the collector's young passes, and pile up."""
    atoms = molecule("H2O")
    atoms.calc = SinglePointCalculator(atoms, energy=-1.0)
    ase.io.write(tmp_path / "a.mrec", [atoms] * 300)

    def calculators():
        gc.collect()
        return sum(type(each) is SinglePointCalculator for each in gc.get_objects())

    before, frames = calculators(), ase.io.iread(tmp_path / "a.mrec")
    for _ in range(100):
        next(frames)
    assert calculators() - before <= 1
