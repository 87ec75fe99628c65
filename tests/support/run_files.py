"""Tiny runs for the tests of joining and of the steps."""

import shutil
import struct

import numpy as np
from MDAnalysis.lib.formats.libmdaxdr import XTCFile
from places import FIXTURES

import molrec_bridge as mrec

GROMACS = FIXTURES / "gromacs"
CUBE = np.diag([10.0, 10.0, 10.0])


def copy_sample_run():
    shutil.copytree(GROMACS, ".", dirs_exist_ok=True)


def write_xtc(path, steps, mark=0.5, atoms=12, start=0.0, timestep=0.002):
    """Every coordinate is `mark` nm, rounded to three decimals."""
    with XTCFile(path, "w") as file:
        for step in steps:
            positions = np.full((atoms, 3), mark, np.float32)
            file.write(positions, CUBE / 2, step, start + step * timestep, 1000)
    return path


def write_trr(path, steps, mark=0.5, without_positions=()):
    """The velocities are the step, in nm/ps."""
    # By hand, because MDAnalysis writes zeros for the velocities of a frame without positions.
    with open(path, "wb") as file:
        for step in steps:
            positions = [] if step in without_positions else [mark] * 36
            sizes = 0, 0, 36, 0, 0, 0, 0, 4 * len(positions), 144, 0
            file.write(struct.pack(">3i12s13i", 1993, 13, 12, b"GMX_trn_file", *sizes, 12, step, 0))
            numbers = [step * 0.002, 0, *(CUBE / 2).flat, *positions, *[step] * 36]
            file.write(np.array(numbers, ">f4").tobytes())
    return path


def columns(names, rows):
    return dict(zip(names.split(), np.transpose(rows), strict=True))


def frame(positions, cell=CUBE, bonds=(), meta=None, step=None, time=None, **atoms):
    """`cell` has the lattice vectors as rows."""
    blocks = {"atoms": columns("x y z", np.array(positions, float)) | atoms}
    if len(bonds):
        blocks["bonds"] = columns("atomi atomj", bonds)
    box = cell if isinstance(cell, mrec.Box | None) else mrec.Box(np.transpose(cell))
    return mrec.Frame(blocks, box=box, meta=meta, step=step, time=time)


def write_record(path, frames, units="metal", **observables):
    with mrec.open(path, "w", units=units) as record:
        record.trajectory.extend(frames)
        for name, observable in observables.items():
            record.observables[name] = observable
    return path


def vectors(frame, names="x y z"):
    return np.stack([frame["atoms"][name] for name in names.split()], axis=1)


def frames_of(path):
    record = mrec.open(path)
    return [record.frame] if record.trajectory is None else list(record.trajectory)
