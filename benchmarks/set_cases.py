"""Training sets: shuffled batches and selections, beside the stores that people train from."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from measuring import size

from molrec_bridge import Limits
from molrec_bridge.ase import Trajectory
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.write.arrays import GrowingArrays
from molrec_bridge.options import Options
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.stores.locations import Location

LABELS = ["numbers", "positions", "cell", "pbc", "energy", "forces", "stress"]
STRUCTURES, BATCH = 20_000, 64
QUERY = "Cu>5,fmax<3"


def structures(count):
    """5 to 60 atoms, with cell, energy, forces and stress."""
    rng, images = np.random.default_rng(0), []
    for natoms in rng.integers(5, 61, count):
        cell = np.diag(rng.uniform(6, 14, 3)) + rng.normal(0, 0.3, (3, 3))
        numbers = rng.choice([1, 6, 7, 8, 14, 29], natoms)
        atoms = Atoms(numbers, rng.random((natoms, 3)) @ cell, cell=cell, pbc=True)
        forces, stress = rng.normal(size=(natoms, 3)), rng.normal(size=6)
        atoms.calc = SinglePointCalculator(atoms, energy=rng.normal(), forces=forces, stress=stress)
        images.append(atoms)
    return images


def batches(length, count, seed=0):
    order = np.random.default_rng(seed).permutation(length)[: count * BATCH]
    return order.reshape(-1, BATCH).tolist()


def each(read, all_batches):
    def action():
        for batch in all_batches:
            read(batch)

    return action


def repeat_record(path, times):
    """Make a record `times` as long, array by array, which is far quicker than frame by frame.

    The files are those that the writer would make, because its own appenders write them.
    """
    workspace = Workspace(Location.of(path), "a", Options(sync=False))
    layout = Layout(workspace.view(), "trajectory")
    growth, frames = GrowingArrays(workspace, "trajectory", "none", packed=False), layout.length
    atoms = layout.tracks["atoms"].span(frames - 1)[1]
    for name, array in layout.arrays.items():
        values, appender = array.read(), growth.resume(array, array.shape[0])
        for copy in range(1, times):
            if name.endswith("offset"):
                appender.append(values[1:] + np.uint64(copy * atoms))
            elif name.endswith(("step", "step_index")):
                appender.append(values + values.dtype.type(copy * frames))
            else:
                appender.append(values)
    growth.flush()
    attributes = workspace.view().attributes("trajectory")
    attributes["nstep"] = attributes["molrec_bridge"]["nstep"] = frames * times
    workspace.put_group("trajectory", attributes)
    workspace.release()


def write_atompack(path, images):
    import atompack

    writer = atompack.Database(str(path))
    writer.add_molecules([atompack.from_ase(atoms) for atoms in images])
    writer.flush()


def against_peers(bench):
    import asebytes
    import atompack

    images, path = structures(STRUCTURES), bench.folder / "set.mrec"
    ase.io.write(path, images)
    write_atompack(bench.folder / "set.atp", images)
    packed = atompack.Database.open(str(bench.folder / "set.atp"))
    lmdb = asebytes.ASEIO(str(bench.folder / "set.lmdb"))
    lmdb.extend(images)
    with ase.db.connect(bench.folder / "set.aselmdb") as writer:
        for atoms in images:
            writer.write(atoms)
    database = ase.db.connect(bench.folder / "set.aselmdb")
    del images

    plain = Trajectory(path)
    some = batches(STRUCTURES, 50)
    contestants = {
        "mrec": plain.__getitems__,
        "one by one": lambda batch: [plain[i] for i in batch],
        "atompack": packed.to_ase_batch,
        "asebytes": lambda batch: list(lmdb[batch]),
        ".aselmdb": lambda batch: [database.get_atoms(i + 1) for i in batch],
    }
    seconds = bench.race({name: each(read, some) for name, read in contestants.items()})
    for ours in ("mrec", "one by one"):
        for peer in ("atompack", "asebytes", ".aselmdb"):
            bench.ratio("training set", "Atoms", seconds, ours, peer, len(some) * BATCH)


def selecting(bench):
    """Each contestant opens its file, and finds the numbers of the rows."""
    images, path = structures(STRUCTURES // 2), bench.folder / "set.mrec"
    ase.io.write(path, images)
    repeat_record(path, 10)
    with ase.db.connect(bench.folder / "set.db") as database:
        rows = [ase.db.row.AtomsRow(atoms) for atoms in images]
        for number, row in enumerate(rows * 10):
            row.unique_id, row.ctime, row.user = f"{number:032x}", 0.0, ""
            database.write(row)

    def select():
        database = ase.db.connect(bench.folder / "set.db")
        return [row.id for row in database.select(QUERY, columns=["id"], include_data=False)]

    contestants = {
        "mrec": lambda: Trajectory(path).where(QUERY),
        "ase.db's select": select,
        "ase.db's count": lambda: ase.db.connect(bench.folder / "set.db").count(QUERY),
    }
    if len(contestants["mrec"]()) != len(select()):
        raise SystemExit("the record and the database disagree")
    seconds = bench.race(contestants)
    for peer in ("ase.db's select", "ase.db's count"):
        bench.ratio("100,000 structures", f"where {QUERY}", seconds, "mrec", peer, 1)


def held_megabytes():
    """The memory of this process that no file stands behind. It takes Linux to say."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1e3


def at_scale(small, large, options, rounds):
    """In a process of its own, so that its memory and files are the readers' alone."""
    before, files = held_megabytes(), 0
    readers = [Trajectory(large, **options), Trajectory(small, limits=Limits(cache_bytes=1 << 40))]

    def timed(frames, some):
        start = time.process_time()
        each(lambda batch: frames.gather(batch, LABELS), some)()
        return (time.process_time() - start) / len(some)

    first = []
    for frames in readers:
        epoch = np.random.default_rng(0).permutation(len(frames))
        first.append(timed(frames, np.array_split(epoch, len(frames) // BATCH)))
        if frames is readers[0]:
            del epoch
            held, files = held_megabytes() - before, len(os.listdir("/proc/self/fd"))
    later = [
        [timed(frames, batches(len(frames), 300, seed)) for frames in readers]
        for seed in range(1, rounds + 1)
    ]
    return first, [statistics.median(seconds) for seconds in zip(*later, strict=True)], held, files


def as_main_process():
    """The only worker of its pool, which so has the whole bound."""
    os.cpu_count = lambda: 1


def a_million(bench):
    small, large = bench.folder / "small.mrec", bench.folder / "large.mrec"
    images = structures(STRUCTURES)
    for path in (small, large):
        ase.io.write(path, images)
    repeat_record(large, 1_000_000 // STRUCTURES)
    tenth = Limits(cache_bytes=size(large) // 10)
    for setting, options in {
        "": {},
        ", ten times the bound": {"limits": tenth},
        ", ten times the bound, mapped": {"limits": tenth, "mmap": True},
    }.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), as_main_process) as pool:
            first, later, held, files = pool.submit(
                at_scale, small, large, options, bench.rounds
            ).result()
        workload = f"a million structures{setting}"
        for epoch, (many, few) in {"first epoch": first, "later epochs": later}.items():
            detail = f"{many * 1e6:,.0f} µs vs {few * 1e6:,.0f} µs"
            bench.row(
                workload,
                f"time per batch over that at 20,000, {epoch}",
                f"{many / few:.2f}x",
                detail,
            )
        bench.row(workload, "memory held beyond the maps", f"{held:.0f} MB")
        bench.row(workload, "open files", files)


CASES = [(against_peers,), (selecting,), (a_million,)]
