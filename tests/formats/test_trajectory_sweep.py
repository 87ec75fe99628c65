"""Every trajectory and restart that other packages install, against MDTraj, ParmEd, h5py or gsd."""

import importlib.util
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from engine_outputs import close, rows

from molrec_bridge import convert
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import WHOLE, Job
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.table import open_source
from molrec_bridge.formats.text import open_bytes, split_compression
from molrec_bridge.model.units import factor
from molrec_bridge.options import Options

pytestmark = pytest.mark.slow

NAME = r".*\.(xtc|trr|dcd|nc|ncdf|ncrst|rst7|inpcrd|restrt|mdcrd|trj|h5md|gsd)(\.gz|\.bz2)?"
FILES = [
    path
    for package in ("MDAnalysisTests", "gsd", "mdtraj", "parmed", "openmm", "ase")
    if (spec := importlib.util.find_spec(package))
    for path in sorted(Path(spec.origin).parent.rglob("*"))
    if re.fullmatch(NAME, path.name) and "gromos" not in path.name
]
#: A text trajectory does not say how many atoms it has.
ATOMS = {"ache.mdcrd": 252, "WIN_ache.mdcrd": 252, "bala.trj": 2661}
ATOMS |= {"anti_md1.mdcrd": 8923, "capped-ala.mdcrd": 5071}
REFUSED = {"empty.dcd": "is empty", "test_gsd_v1.gsd": "schema"}
#: MDTraj takes the diagonal of CHARMM's matrix for the lengths. The tests of DCD prove our cell.
CELL_MISREAD = {"tip125_tric_C36.dcd"}


def by_mdtraj(path, atoms):
    """For each frame: positions, the lengths of the cell, and the time."""
    import mdtraj

    topology = mdtraj.Topology()
    residue = topology.add_residue("X", topology.add_chain())
    for _ in range(atoms):
        topology.add_atom("X", None, residue)
    load = mdtraj.load_mdcrd if path.endswith((".trj", ".mdcrd")) else mdtraj.load
    read = load(path, top=topology)
    lengths = [None] * len(read) if read.unitcell_lengths is None else read.unitcell_lengths * 10
    times = [None] * len(read) if path.endswith(".dcd") else read.time  # it numbers a DCD's frames
    return list(zip(read.xyz * 10, lengths, times, strict=True))


def by_parmed(path, atoms):
    import parmed

    read = parmed.amber.Rst7.open(path)
    lengths = None if read.box is None else read.box[:3]
    return [(np.reshape(read.coordinates, (-1, 3)), lengths, read.time)]


def by_gsd(path, atoms):
    import gsd.hoomd

    with gsd.hoomd.open(path) as file:
        return [(frame.particles.position, None, None) for frame in file]


def by_h5py(path, atoms):
    import h5py

    with h5py.File(path) as file:
        (group,) = file["particles"].values()
        values = group["position/value"]
        scale = factor(values.attrs.get("unit", "angstrom"), "angstrom")
        return [(positions * scale, None, None) for positions in values]


ORACLES = dict.fromkeys((".rst7", ".inpcrd", ".restrt", ".ncrst"), by_parmed)
ORACLES |= {".gsd": by_gsd, ".h5md": by_h5py}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_an_installed_file(path, tmp_path):
    if path.name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[path.name]):
            convert(path, tmp_path / "a.mrec")
        return
    plain = tmp_path / split_compression(path.name)[0]
    with open_bytes(str(path)) as given, plain.open("wb") as copy:
        shutil.copyfileobj(given, copy)
    job, row = Job(Options(), Notices(silent=True), "real"), input_format(str(path), None, None)
    with job.cleanup:
        source = open_source(str(path), path.name, row, job, ATOMS.get(plain.name))
        frames = [parts.state for parts in source.read(WHOLE)]
    expected = ORACLES.get(plain.suffix, by_mdtraj)(str(plain), frames[0]["atoms"].count)
    for frame, (positions, lengths, time) in zip(frames, expected, strict=True):
        assert close(rows(frame), positions, 1e-4)
        if lengths is not None and np.any(lengths) and path.name not in CELL_MISREAD:
            assert close(np.linalg.norm(frame.box.vectors, axis=0), lengths, 1e-4)
        if None not in (time, frame.time):
            assert frame.time == pytest.approx(time)
