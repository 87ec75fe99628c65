"""`Trajectory` in the places where `ase.io.Trajectory` goes."""

import concurrent.futures
import multiprocessing
import operator

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLengths
from ase.filters import FrechetCellFilter
from ase.md.verlet import VelocityVerlet
from ase.mep import NEB
from ase.optimize import BFGS
from comparing import assert_same_images

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory


def copper():
    atoms = bulk("Cu", cubic=True) * (2, 1, 1)
    atoms.rattle(0.05, seed=2)
    atoms.set_momenta(np.random.default_rng(0).normal(size=(8, 3)))
    atoms.calc = EMT()
    return atoms


def band():
    images = [copper() for _ in range(3)]
    images[2].positions[0] += 0.3
    neb = NEB(images, method="improvedtangent")
    neb.interpolate()
    return neb


DYNAMICS = {
    "optimiser": lambda **k: BFGS(copper(), logfile=None, **k).run(fmax=1e-9, steps=3),
    "cell filter": lambda **k: BFGS(FrechetCellFilter(copper()), logfile=None, **k).run(
        fmax=1e-9, steps=3
    ),
    "band": lambda **k: BFGS(band(), logfile=None, **k).run(fmax=1e-9, steps=2),
    "MD": lambda **k: VelocityVerlet(copper(), units.fs, **k).run(3),
}


@pytest.mark.parametrize("name", DYNAMICS)
def test_it_records_what_a_traj_file_does(tmp_path, name):
    with ase.io.Trajectory(tmp_path / "a.traj", "w") as theirs:
        DYNAMICS[name](trajectory=theirs)
    ours = Trajectory(tmp_path / "a.mrec", "w")
    DYNAMICS[name](trajectory=ours)
    expected, found = (ase.io.read(tmp_path / f"a.{suffix}", ":") for suffix in ("traj", "mrec"))
    assert len(found) == len(expected) == len(ours) > 3
    for a, b in zip(found, expected, strict=True):
        assert a == b
        assert a.calc.results.get("energy") == b.calc.results.get("energy")
    assert Trajectory(tmp_path / "a.mrec").description["type"] == theirs.description["type"]
    assert mrec.open(tmp_path / "a.mrec").status == {"state": "running"}
    ours.close()
    assert mrec.open(tmp_path / "a.mrec").status == {"state": "succeeded"}


def run_md(path, mode, atoms, steps):
    dynamics = VelocityVerlet(atoms, 2 * units.fs)
    with Trajectory(path, mode, atoms, dynamics=dynamics) as trajectory:
        dynamics.attach(trajectory, interval=5)
        dynamics.run(steps)


def test_a_restart_ends_on_the_same_bits_and_its_clock_keeps_rising(tmp_path):
    atoms, path = copper(), tmp_path / "a.mrec"
    atoms.set_constraint([FixAtoms([7]), FixBondLengths([(0, 1)])])
    run_md(path, "w", atoms, 10)
    from_copy, from_record = atoms.copy(), ase.io.read(path)
    from_copy.calc, from_record.calc = EMT(), EMT()
    VelocityVerlet(from_copy, 2 * units.fs).run(10)
    run_md(path, "a", from_record, 10)
    assert_same_images([from_record, ase.io.read(path)], [from_copy, from_copy])
    # This start is not the state that the record ends on, so it is a frame of its own.
    run_md(path, "a", copper(), 5)
    trajectory = mrec.open(path).trajectory
    assert trajectory.steps.tolist() == [0, 5, 10, 15, 20, 21, 26]
    np.testing.assert_allclose(trajectory.times, 0.002 * trajectory.steps, 1e-12)
    assert mrec.open(path).method["engine"] == {"name": "emt"}


def test_a_failure_keeps_the_frames_and_says_so(tmp_path):
    with pytest.raises(ZeroDivisionError), Trajectory(tmp_path / "a.mrec", "w") as trajectory:
        trajectory.write(Atoms("H"), energy=1.5)
        trajectory.write(Atoms("H"))
        raise ZeroDivisionError
    first, second = Trajectory(tmp_path / "a.mrec")
    assert (first.get_potential_energy(), second.calc) == (1.5, None)
    assert mrec.open(tmp_path / "a.mrec").status == {"state": "failed"}


def test_properties_are_calculated_and_nothing_else_is_kept(tmp_path):
    with Trajectory(tmp_path / "a.mrec", "w", copper(), properties=["energy"]) as trajectory:
        trajectory.write()
    assert ase.io.read(tmp_path / "a.mrec").calc.results == {
        "energy": copper().get_potential_energy()
    }


def test_only_rank_0_writes(tmp_path):
    class SecondRank:
        rank = 1

        def sum_scalar(self, own):
            return own + 7

    with Trajectory(tmp_path / "a.mrec", "w", comm=SecondRank()) as trajectory:
        trajectory.write(copper())
        assert len(trajectory) == 7
    assert not list(tmp_path.iterdir())


def test_slices_go_to_workers_and_batches_build_no_atoms(tmp_path):
    images = [Atoms("H" * (n + 1), np.full((n + 1, 3), n), info={"n": n}) for n in range(9)]
    ase.io.write(tmp_path / "a.mrec", images)
    view = Trajectory(tmp_path / "a.mrec")[1::2][::-1]
    assert_same_images(list(view), images[7::-2])
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_images([pool.submit(operator.getitem, view, 1).result()], [images[5]])
    got = view.gather(slice(2, None), ["positions", "n"])
    assert (got["natoms"].tolist(), got["n"].tolist()) == ([4, 2], [3, 1])
    assert got["positions"][:, 0].tolist() == [3, 3, 3, 3, 1, 1]


@pytest.mark.slow
def test_everything_may_change_at_frame_100000(tmp_path):
    def images():
        atoms = Atoms("H2")
        for number in range(100_000):
            atoms.info["n"] = atoms.positions[0, 0] = number
            yield atoms
        yield late

    late = Atoms("OHH", cell=[3, 4, 0], momenta=np.ones((3, 3)), info={"n": "last", "new": (1, 2)})
    ase.io.write(tmp_path / "a.mrec", images())
    trajectory = Trajectory(tmp_path / "a.mrec")
    assert_same_images([trajectory[100_000]], [late])
    assert (trajectory[70_001].info, trajectory[70_001].has("momenta")) == ({"n": 70_001}, False)
    assert np.array_equal(trajectory[:-1].values("positions")[::2, 0], np.arange(100_000))
    assert sum(path.is_file() for path in tmp_path.rglob("*")) < 100


def test_momenta_bring_their_masses(tmp_path):
    atoms = ase.Atoms("H", masses=[2.014], velocities=[(1, 0, 0)])
    ase.io.write(tmp_path / "a.mrec", atoms)
    assert ase.io.read(tmp_path / "a.mrec", keys=["momenta"]).get_velocities()[0, 0] == 1
