"""Timing contestants in turn, so that a busy machine slows all of them alike."""

import gc
import os
import shutil
import statistics
import time
import tracemalloc
from pathlib import Path


def remove(path):
    shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink(missing_ok=True)


def size(path):
    path = Path(path)
    return sum(f.stat().st_size for f in path.rglob("*") if f.is_file()) or path.stat().st_size


def peak_megabytes(action):
    """The most memory that Python and NumPy hold at once, above what they held before."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


class Bench:
    def __init__(self, folder, rounds, clock=time.perf_counter):
        self.folder, self.rounds, self.clock = Path(folder), rounds, clock

    def race(self, contestants, before=lambda name: None):
        """Each contestant's seconds in each round. `before` runs outside the clock."""
        seconds = {name: [] for name in contestants}
        for _ in range(self.rounds):
            for name, action in contestants.items():
                before(name)
                # Otherwise whoever syncs next waits for what the others left unwritten.
                os.sync()
                gc.collect()
                start = self.clock()
                action()
                seconds[name].append(self.clock() - start)
        return seconds

    def row(self, workload, measure, result, detail=""):
        print(f"| {workload} | {measure} | {result} | {detail} |", flush=True)

    def ratio(self, workload, measure, seconds, ours, peer, count, target=None):
        """The median, over the rounds, of the peer's time over ours."""
        ratio = statistics.median(b / a for a, b in zip(seconds[ours], seconds[peer], strict=True))
        each = [
            f"{statistics.median(seconds[name]) / count * 1e6:,.1f} µs" for name in (ours, peer)
        ]
        label = "" if ours == "mrec" else f", {ours}"
        detail = " vs ".join(each)
        if target is not None:
            detail += f"; at least {target}: {'met' if ratio >= target else 'MISSED'}"
        self.row(workload, f"{measure}{label}, against {peer}", f"{ratio:.3g}x", detail)

    def sizes(self, workload, measure, ours, peer, most=None):
        """The size of our file over the peer's."""
        own, other = size(ours), size(peer)
        detail = f"{own / 1e3:,.0f} vs {other / 1e3:,.0f} kB"
        if most is not None:
            detail += f"; at most {most}: {'met' if own / other <= most else 'MISSED'}"
        self.row(workload, f"size, {measure}", f"{own / other:.2f}x", detail)

    def scaling(self, workload, measure, action, frames):
        """`action(n)` handles n frames. Compares ten times the frames with the usual number."""
        seconds = self.race({n: lambda n=n: action(n) for n in (frames, 10 * frames)})
        ratio = statistics.median(b / a / 10 for a, b in zip(*seconds.values(), strict=True))
        few, many = (peak_megabytes(lambda n=n: action(n)) for n in (frames, 10 * frames))
        detail = f"peak {many:.1f} vs {few:.1f} MB"
        self.row(workload, f"{measure} at 10x the frames, time per frame", f"{ratio:.2f}x", detail)
