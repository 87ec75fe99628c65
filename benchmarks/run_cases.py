"""Converting an XTC file: against only reading it, and with `whole` against `gmx trjconv`."""

import shutil
import subprocess

import MDAnalysis as mda
from MDAnalysisTests import datafiles
from measuring import remove

import molrec_bridge as mrec

#: A protein in water, whose ten frames are repeated.
TOPOLOGY, TRAJECTORY, REPEATS = datafiles.TPR, datafiles.XTC, 30


def long_trajectory(bench):
    path = bench.folder / "long.xtc"
    with open(TRAJECTORY, "rb") as frames:
        path.write_bytes(frames.read() * REPEATS)
    return path, 10 * REPEATS


def converting(bench):
    path, frames = long_trajectory(bench)
    output = bench.folder / "out.mrec"

    def read():
        for _ in mda.Universe(TOPOLOGY, path, to_guess=()).trajectory:
            pass

    contestants = {"mrec": lambda: mrec.convert(path, output, topology=TOPOLOGY), "reading": read}
    seconds = bench.race(contestants, before=lambda name: remove(output))
    bench.ratio("large MD", "XTC to a record", seconds, "mrec", "reading", frames)


def making_whole(bench):
    if shutil.which("gmx") is None:
        bench.row("large MD", "whole molecules", "not measured", "gmx is not installed")
        return
    path, frames = long_trajectory(bench)
    outputs = {"mrec": bench.folder / "out.mrec", "gmx trjconv": bench.folder / "out.xtc"}
    trjconv = ["gmx", "trjconv", "-s", TOPOLOGY, "-f", path, "-pbc", "whole"]
    contestants = {
        "mrec": lambda: mrec.convert(path, outputs["mrec"], topology=TOPOLOGY, whole=True),
        "gmx trjconv": lambda: subprocess.run(
            [*trjconv, "-o", outputs["gmx trjconv"]], input=b"0\n", capture_output=True, check=True
        ),
    }
    seconds = bench.race(contestants, before=lambda name: remove(outputs[name]))
    bench.ratio("large MD", "XTC to whole molecules", seconds, "mrec", "gmx trjconv", frames)


CASES = [(converting,), (making_whole,)]
