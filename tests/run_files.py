"""Tiny runs for the tests of joining and of the steps."""

import shutil
from pathlib import Path

import numpy as np
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile

import molrec_bridge as mrec

GROMACS = Path(__file__).parent.parent / "fixtures/gromacs"
CUBE = np.diag([10.0, 10.0, 10.0])


def copy_sample_run():
    shutil.copytree(GROMACS, ".", dirs_exist_ok=True)


def write_xtc(path, steps, mark=0.0, atoms=12, start=0.0, timestep=0.002):
    """Every coordinate is `mark` nm, rounded to three decimals."""
    with XTCFile(path, "w") as file:
        for step in steps:
            positions = np.full((atoms, 3), mark, np.float32)
            file.write(positions, CUBE / 2, step, start + step * timestep, 1000)
    return path


def write_trr(path, steps, mark=0.0, without_positions=()):
    """The velocities are the step, in nm/ps."""
    with TRRFile(path, "w") as file:
        for step in steps:
            positions = None if step in without_positions else np.full((12, 3), mark, np.float32)
            velocities = np.full((12, 3), step, np.float32)
            file.write(positions, velocities, None, CUBE / 2, step, step * 0.002, 0, 12)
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
    return list(mrec.open(path).trajectory)
