"""How much room records take, and what making them small costs in time."""

import os

import ase.io
import MDAnalysis as mda
import numpy as np
import workloads
from ase.build import molecule
from ase.calculators.emt import EMT
from mdanalysis_cases import read_in_order, reader_of, write
from MDAnalysisTests import datafiles
from measuring import remove, size

import molrec_bridge as mrec

FIXTURES = os.path.join(os.path.dirname(__file__), "..", "fixtures")


def from_xtc(path, atoms):
    """The numbers that an XTC file holds, in memory."""
    universe = mda.Universe.empty(atoms).load_new(str(path))
    universe.transfer_to_memory()
    return universe


def pcodec_against_xtc(bench):
    name, source = "large MD", workloads.md_universe("large MD")
    atoms, frames = len(source.atoms), len(source.trajectory)
    paths = {"mrec": bench.folder / "run.mrec", "XTC": bench.folder / "run.xtc"}
    write(source, paths["XTC"])
    write(source, bench.folder / "lossy.mrec", compression="pcodec", precision=0.01)
    universe = from_xtc(paths["XTC"], atoms)
    writes = {
        "mrec": lambda: write(universe, paths["mrec"]),
        "XTC": lambda: write(universe, paths["XTC"]),
    }
    seconds = bench.race(writes, before=lambda label: remove(paths[label]))
    bench.ratio(name, "write XTC's numbers", seconds, "mrec", "XTC", frames)
    measure = "precision=0.01 with pcodec, against XTC"
    bench.sizes(name, measure, bench.folder / "lossy.mrec", paths["XTC"])


def converting_xtc(bench, name):
    universe = workloads.md_universe(name)
    xtc, record = bench.folder / "run.xtc", bench.folder / "run.mrec"
    write(universe, xtc)
    # With no topology, whose parsing would hide the cost of each frame on both sides.
    contestants = {
        "mrec": lambda: mrec.convert(xtc, record),
        "reading": lambda: read_in_order(reader_of(xtc, len(universe.atoms))),
    }
    seconds = bench.race(contestants, before=lambda label: remove(record))
    ratio = np.median(np.divide(seconds["mrec"], seconds["reading"]))
    each = (np.median(s) / len(universe.trajectory) * 1e6 for s in seconds.values())
    detail = " vs ".join(f"{microseconds:,.0f} µs" for microseconds in each)
    bench.row(name, "time to convert XTC, against only reading it", f"{ratio:.2f}x", detail)


def set_from_text(bench):
    text, plain, small = (bench.folder / name for name in ("set.xyz", "a.mrec", "b.mrec"))
    ase.io.write(text, workloads.dataset(5000))
    mrec.convert(text, plain)
    mrec.convert(text, small, compression="pcodec")
    measure = "from extended XYZ with pcodec, against our default"
    bench.sizes("dataset", measure, small, plain)


def mixed_intervals(bench, atoms):
    """Positions on every frame, velocities on every fifth, and forces on every tenth."""
    group = mda.Universe(datafiles.GRO, datafiles.TRR).atoms[:atoms]
    step, rng = group.universe.trajectory.ts, np.random.default_rng(0)
    trr, topology, record = (bench.folder / name for name in ("a.trr", "a.gro", "a.mrec"))
    group.write(topology)
    start = group.positions
    with mda.Writer(str(trr), atoms) as writer:
        for number in range(max(100, 1_000_000 // atoms)):
            step.has_velocities, step.has_forces = not number % 5, not number % 10
            step.time, step.data["step"] = 0.1 * number, 50 * number
            group.positions = workloads.moved(start, number)
            if step.has_velocities:
                group.velocities = rng.normal(0, 5, (atoms, 3))
            if step.has_forces:
                group.forces = rng.normal(0, 50, (atoms, 3))
            writer.write(group)
    mrec.convert(trr, record, topology=topology)
    bench.sizes(f"{atoms:,} atoms, mixed intervals", "against TRR", record, trr)


def small_records(bench):
    images = [molecule("NH3", vacuum=4, calculator=EMT()) for _ in range(6)]
    for number, atoms in enumerate(images):
        atoms.rattle(0.05, seed=number)
        atoms.get_forces()
    folder, zipped, example = (bench.folder / n for n in ("a.mrec", "a.mrec.zip", "b.mrec"))
    ase.io.write(folder, images)
    ase.io.write(zipped, images)
    bench.row("six frames of four atoms", "size, zipped", f"{size(zipped) / 1e3:.0f} kB")
    bench.row("six frames of four atoms", "inodes", 1 + len(list(folder.rglob("*"))))
    xtc, topology = (os.path.join(FIXTURES, f"solvated.{suffix}") for suffix in ("xtc", "pdb"))
    mrec.convert(xtc, example, topology=topology)
    bench.row("the README's example", "size", f"{size(example) / 1e3:.0f} kB")


CASES = [
    (pcodec_against_xtc,),
    *((converting_xtc, name) for name in workloads.MD),
    (set_from_text,),
    (mixed_intervals, 20_000),
    (mixed_intervals, 300),
    (small_records,),
]
