"""The figures that a release must reach with default settings, each beside its target."""

import functools
import subprocess
import sys
from pathlib import Path

import ase.io
import ase_cases
import numpy as np
import set_cases
import workloads
import xyz_cases
from ase.calculators.singlepoint import SinglePointCalculator
from mdanalysis_cases import read_at, read_in_order, reader_of, write
from MDAnalysisTests import datafiles
from measuring import remove, size

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory

LABELS, STRUCTURES, BATCH = set_cases.LABELS, set_cases.STRUCTURES, set_cases.BATCH


def assert_same_positions(record, xtc, atoms):
    ours, theirs = (reader_of(path, atoms).timeseries(order="fac") for path in (record, xtc))
    assert ours.tobytes() == theirs.tobytes()


def run_from_xtc(bench):
    name, universe = "large MD", workloads.md_universe("large MD")
    atoms, frames = len(universe.atoms), len(universe.trajectory)
    paths = {"mrec": bench.folder / "run.mrec", "XTC": bench.folder / "run.xtc"}
    write(universe, paths["XTC"])
    mrec.convert(paths["XTC"], paths["mrec"], topology=datafiles.GRO)
    assert_same_positions(*paths.values(), atoms)
    bench.sizes(name, "converted from XTC", *paths.values(), most=1.15)
    readers = {label: reader_of(path, atoms) for label, path in paths.items()}
    seconds = bench.race({n: lambda r=r: read_in_order(r) for n, r in readers.items()})
    bench.ratio(name, "read that in order", seconds, "mrec", "XTC", frames, target=2)


def series_from_xtc(bench):
    universe, xtc, record = (
        workloads.water_universe(),
        bench.folder / "w.xtc",
        bench.folder / "w.mrec",
    )
    write(universe, xtc)
    mrec.convert(xtc, record, access="series")
    assert_same_positions(record, xtc, len(universe.atoms))
    measure = "converted from XTC with access=series"
    bench.sizes("water every 0.1 ps", measure, record, xtc, most=0.9)


def small_frames(bench, has_cell):
    """The cell changes, as at constant pressure. Without one, NCDF is little more than a copy."""
    name = "small MD, with a cell" if has_cell else "small MD, no cell"
    universe = workloads.md_universe("small MD")
    atoms, frames = len(universe.atoms), len(universe.trajectory)
    for number, ts in enumerate(universe.trajectory if has_cell else ()):
        ts.dimensions = [*np.full(3, 80 + np.sin(number)), 90, 90, 90]
    files = {"mrec": "a.mrec", "xyz": "b.mrec", "XTC": "a.xtc", "NCDF": "a.ncdf"}
    readers = {}
    for label, file in files.items():
        write(universe, bench.folder / file, **({"coordinates": "xyz"} if label == "xyz" else {}))
        readers[label] = reader_of(bench.folder / file, atoms)
    order = np.random.default_rng(0).permutation(frames).tolist()
    seconds = bench.race({n: lambda n=n: read_at(readers[n], order) for n in ("mrec", "XTC")})
    bench.ratio(name, "read at random", seconds, "mrec", "XTC", frames, target=6)
    seconds = bench.race({n: lambda n=n: read_in_order(readers[n]) for n in ("xyz", "NCDF")})
    bench.ratio(name, "read in order", seconds, "xyz", "NCDF", frames, target=0.9)


def shuffled_batches(bench):
    import atompack

    name, images = "training set", set_cases.structures(STRUCTURES)
    record, peer = bench.folder / "set.mrec", str(bench.folder / "set.atp")
    ase.io.write(record, images)
    set_cases.write_atompack(peer, images)
    del images
    epoch = set_cases.batches(STRUCTURES, STRUCTURES // BATCH)

    def epoch_of(frames):
        return set_cases.each(lambda batch: frames.gather(batch, LABELS), epoch)

    def their_epoch(database):
        return set_cases.each(database.get_molecules_flat, epoch)

    frames, database = Trajectory(record), atompack.Database.open(peer)
    contestants = {"mrec": epoch_of(frames), "atompack": their_epoch(database)}
    for first_epoch in contestants.values():
        first_epoch()
    count = len(epoch) * BATCH
    seconds = bench.race(contestants)
    bench.ratio(name, "shuffled batches, later epochs", seconds, *contestants, count, target=1)
    del frames, contestants  # what they hold would count against the readers below

    tenth = mrec.Limits(cache_bytes=size(record) // 10)
    contestants = {
        "mrec": epoch_of(Trajectory(record, limits=tenth)),
        "mapped": epoch_of(Trajectory(record, limits=tenth, mmap=True)),
        "atompack": their_epoch(database),
    }
    seconds = bench.race(contestants)
    for ours in ("mrec", "mapped"):
        bench.ratio(name, "batches at ten times the bound", seconds, ours, "atompack", count)

    contestants = {
        "mrec": lambda: epoch_of(Trajectory(record))(),
        "atompack": lambda: their_epoch(atompack.Database.open(peer))(),
    }
    seconds = bench.race(contestants)
    bench.ratio(name, "opening and the first epoch", seconds, *contestants, count, target=0.3)

    contestants = {
        "mrec": set_cases.each(Trajectory(record).__getitems__, epoch[:50]),
        "atompack": set_cases.each(database.to_ase_batch, epoch[:50]),
    }
    seconds = bench.race(contestants)
    bench.ratio(name, "shuffled Atoms", seconds, *contestants, 50 * BATCH, target=1.7)


def frame_by_frame(bench):
    openers = ase_cases.OPENERS
    paths = {"mrec": bench.folder / "run.mrec", ".traj": bench.folder / "run.traj"}
    for name, workload in ase_cases.WORKLOADS.items():
        write_all = functools.partial(ase_cases.write_one_by_one, images=workload(10_000))
        seconds = bench.race(
            {n: functools.partial(write_all, openers[n], paths[n]) for n in paths},
            before=lambda n: remove(paths[n]),
        )
        bench.ratio(name, "Trajectory.write", seconds, "mrec", ".traj", 10_000, target=4.5)


def append_loop(bench):
    atoms, dynamics = workloads.copper_dynamics(2, 5)
    images = []
    for _ in dynamics.irun(299):
        images.append(atoms.copy())
        images[-1].calc = SinglePointCalculator(
            images[-1], energy=atoms.get_potential_energy(), forces=atoms.get_forces()
        )
    paths = {"mrec": bench.folder / "loop.mrec", ".traj": bench.folder / "loop.traj"}

    def log(path):
        for image in images:
            ase.io.write(path, image, append=True)

    seconds = bench.race(
        {n: functools.partial(log, paths[n]) for n in paths}, before=lambda n: remove(paths[n])
    )
    assert ase.io.read(paths["mrec"], ":") == images
    measure = "300 calls of ase.io.write(append=True)"
    bench.ratio("32 atoms", measure, seconds, "mrec", ".traj", len(images), target=0.7)


def showing_help(bench):
    commands = {
        "mrec": [Path(sys.executable).with_name("mrec"), "--help"],
        "import numpy": [sys.executable, "-c", "import numpy"],
    }
    run = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    seconds = bench.race({name: functools.partial(run, each) for name, each in commands.items()})
    bench.ratio("the command", "--help", seconds, *commands, 1, target=1)


CASES = [
    (frame_by_frame,),
    (append_loop,),
    (run_from_xtc,),
    (series_from_xtc,),
    (small_frames, True),
    (small_frames, False),
    (shuffled_batches,),
    (xyz_cases.converting, "dataset", 6),
    (showing_help,),
]
