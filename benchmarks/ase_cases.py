"""Against `.traj`, through ASE's own interfaces."""

import itertools
import re
import statistics
import subprocess
import sys

import ase.io
import numpy as np
import workloads
from ase.build import molecule
from measuring import remove, size

from molrec_bridge.ase import Trajectory

WORKLOADS = {"ASE MD": workloads.ase_md, "dataset": workloads.dataset}
OPENERS = {"mrec": Trajectory, ".traj": ase.io.Trajectory}
LABELS = ("positions", "forces", "numbers", "energy")


def write_one_by_one(opener, path, images):
    with opener(path, "w") as trajectory:
        for atoms in images:
            trajectory.write(atoms)


def read_in_order(path):
    for _ in ase.io.iread(path):
        pass


def read_at(opener, path, numbers):
    with opener(path) as trajectory:
        for number in numbers:
            trajectory[number]


def our_batch(path):
    with Trajectory(path) as trajectory:
        return trajectory.gather(slice(None), LABELS)


def their_batch(path):
    with ase.io.Trajectory(path) as trajectory:
        rows = [
            (a.positions, a.calc.results["forces"], a.numbers, [a.calc.results["energy"]])
            for a in trajectory
        ]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def against_traj(bench, name):
    images = WORKLOADS[name]()
    paths = {"mrec": bench.folder / "run.mrec", ".traj": bench.folder / "run.traj"}
    order = np.random.default_rng(0).permutation(len(images))[:5000].tolist()

    def compare(measure, action, count=len(images), before=lambda label: None):  # noqa: B008
        seconds = bench.race({label: lambda label=label: action(label) for label in paths}, before)
        bench.ratio(name, measure, seconds, "mrec", ".traj", count)

    def clear(label):
        remove(paths[label])

    compare(
        "Trajectory.write", lambda n: write_one_by_one(OPENERS[n], paths[n], images), before=clear
    )
    compare("ase.io.write of a list", lambda n: ase.io.write(paths[n], images), before=clear)
    compare("ase.io.iread", lambda n: read_in_order(paths[n]))
    compare("random index", lambda n: read_at(OPENERS[n], paths[n], order), len(order))
    compare("batch of columns", lambda n: (our_batch if n == "mrec" else their_batch)(paths[n]))
    a, b = (size(path) / sum(map(len, images)) for path in paths.values())
    bench.row(name, "size, against .traj", f"{a / b:.2f}x", f"{a:.1f} vs {b:.1f} bytes per atom")


def scaling(bench, name):
    images = WORKLOADS[name]()
    paths = {n: bench.folder / f"{n}.mrec" for n in (len(images), 10 * len(images))}
    bench.scaling(
        name,
        "write",
        lambda n: ase.io.write(paths[n], itertools.islice(itertools.cycle(images), n)),
        len(images),
    )
    bench.scaling(name, "read in order", lambda n: read_in_order(paths[n]), len(images))
    orders = {n: np.random.default_rng(0).permutation(n)[: n // 4].tolist() for n in paths}
    bench.scaling(
        name, "read at random", lambda n: read_at(Trajectory, paths[n], orders[n]), len(images)
    )
    for path in paths.values():
        remove(path)


def one_structure(bench):
    atoms, path = molecule("C6H6"), bench.folder / "one.mrec"
    seconds = bench.race(
        {"write": lambda: ase.io.write(path, atoms), "read": lambda: ase.io.read(path)}
    )
    for label, times in seconds.items():
        bench.row("benzene", label, f"{statistics.median(times) * 1e3:.0f} ms")
    script = (
        "import ase.io, sys, time; start = time.perf_counter(); "
        "ase.io.read(sys.argv[1]); print(time.perf_counter() - start)"
    )
    first = [
        float(subprocess.check_output([sys.executable, "-c", script, path]))
        for _ in range(bench.rounds)
    ]
    bench.row(
        "benzene",
        "first read in a process, with our imports",
        f"{statistics.median(first) * 1e3:.0f} ms",
    )


def entry_point(bench):
    """`-X importtime` leaves out what ASE loads with importlib, so it is imported directly."""
    script = "import ase.utils.plugins, molrec_bridge._ase_plugin"
    times = []
    for _ in range(bench.rounds):
        log = subprocess.run(
            [sys.executable, "-X", "importtime", "-c", script], capture_output=True, text=True
        ).stderr
        times.append(int(re.search(r"(\d+) \|\s*molrec_bridge._ase_plugin", log)[1]))
    bench.row(
        "import ase.io", "added by the entry point", f"{statistics.median(times) / 1e3:.1f} ms"
    )
