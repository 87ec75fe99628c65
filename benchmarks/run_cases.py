"""Converting an XTC file: against only reading it, and with `whole` against `gmx trjconv`."""

import shutil
import subprocess

import MDAnalysis as mda
from MDAnalysisTests import datafiles
from measuring import remove

import molrec_bridge as mrec

#: The atoms of a protein in water, whose ten frames are repeated, and the number of frames.
WORKLOADS = {"protein alone": ("protein", 5000), "protein in water": ("all", 500)}


def gmx(*arguments, group="System"):
    subprocess.run(["gmx", *arguments], input=group.encode(), capture_output=True, check=True)


def long_trajectory(bench, workload):
    selection, frames = WORKLOADS[workload]
    path = bench.folder / "long.xtc"
    mda.Universe(datafiles.GRO, datafiles.XTC).select_atoms(selection).write(path, frames="all")
    path.write_bytes(path.read_bytes() * (frames // 10))
    return path, frames


def converting(bench, workload):
    """Without a topology, which both would spend the same time on."""
    path, frames = long_trajectory(bench, workload)
    output = bench.folder / "out.mrec"

    def read():
        for _ in mda.coordinates.XTC.XTCReader(str(path)):
            pass

    contestants = {"mrec": lambda: mrec.convert(path, output), "only reading": read}
    seconds = bench.race(contestants, before=lambda name: remove(output))
    bench.ratio(workload, "XTC to a record", seconds, "mrec", "only reading", frames)


def making_whole(bench, workload):
    if shutil.which("gmx") is None:
        bench.row(workload, "XTC to whole molecules", "not measured", "gmx is not installed")
        return
    path, frames = long_trajectory(bench, workload)
    topology = bench.folder / "run.tpr"
    group = "System" if WORKLOADS[workload][0] == "all" else "Protein"
    gmx("convert-tpr", "-s", datafiles.TPR, "-o", topology, group=group)
    outputs = {"mrec": bench.folder / "out.mrec", "gmx trjconv": bench.folder / "out.xtc"}
    contestants = {
        "mrec": lambda: mrec.convert(path, outputs["mrec"], topology=topology, whole=True),
        "gmx trjconv": lambda: gmx(
            "trjconv", "-s", topology, "-f", path, "-pbc", "whole", "-o", outputs["gmx trjconv"]
        ),
    }
    seconds = bench.race(contestants, before=lambda name: remove(outputs[name]))
    bench.ratio(workload, "XTC to whole molecules", seconds, "mrec", "gmx trjconv", frames)


CASES = [(case, workload) for case in (converting, making_whole) for workload in WORKLOADS]
