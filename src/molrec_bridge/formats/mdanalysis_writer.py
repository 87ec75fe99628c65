"""Files that MDAnalysis writes."""

from __future__ import annotations

import contextlib
import itertools
import math
import struct
from fractions import Fraction
from typing import Any

import numpy as np
from MDAnalysis import AtomGroup, Universe
from MDAnalysis.coordinates.base import WriterBase
from MDAnalysis.coordinates.timestep import Timestep

from molrec_bridge.errors import InputError
from molrec_bridge.formats.mdanalysis_files import PDB
from molrec_bridge.formats.source import Job, Stream, only_one
from molrec_bridge.formats.writers import in_units
from molrec_bridge.mdanalysis import internals
from molrec_bridge.mdanalysis.decoder import TimestepDecoder
from molrec_bridge.mdanalysis.reader import MemorySource, MRECReader
from molrec_bridge.mdanalysis.topology import decode_topology
from molrec_bridge.model import Frame, Parts
from molrec_bridge.record.host import MDANALYSIS

# Each has the same arrays on every frame, and must be told which.
_DECLARING = ("NCDF", "NC", "H5MD")


def universe_of(parts: Parts, name: str, job: Job) -> Universe:
    """A Universe at one frame, which is in MDAnalysis's units."""
    topology = decode_topology(parts.joined(), name, job.notices)
    source = MemorySource([parts], name, job.notices)
    return Universe(topology, source, format=MRECReader, to_guess=())


def write_with_mdanalysis(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    _, _, single, multi = internals.format_tables()
    rest = in_units(stream, MDANALYSIS.units, job)
    if format_name in multi:
        first = list(itertools.islice(rest, 2))
    else:
        first = [only_one(rest, format_name)]
    universe = universe_of(first[0], name, job)
    if hasattr(universe.atoms, "resnames"):
        # A GSD file's are numbers, which the writers cannot cut to width.
        universe.residues.resnames = list(map(str, universe.residues.resnames))
    ts, decoder = universe.trajectory.ts, TimestepDecoder(first[0], name, job.notices)
    declared = {"velocities": ts.has_velocities, "forces": ts.has_forces}
    keywords: dict[str, Any] = declared if format_name in _DECLARING else {}
    needed = [] if format_name == "TRR" else ["positions"]
    needed += [array for array, is_declared in keywords.items() if is_declared]
    if format_name in PDB:
        keywords = {"multiframe": len(first) > 1}
    if format_name in ("DCD", "LAMMPS"):
        keywords = _dcd_clock(first[0].state, first[-1].state, ts)
    kind = _TrrWriter if format_name == "TRR" else multi.get(format_name) or single[format_name]
    with kind(path, n_atoms=ts.n_atoms, **keywords) as writer:
        for number, parts in enumerate(itertools.chain(first, rest)):
            if parts.atom_count() != ts.n_atoms:
                raise InputError(
                    f"{format_name} needs one number of atoms, and it changes at frame {number}; "
                    f"pick a range with -n, such as -n :{number}, or write extxyz"
                )
            decoder.fill(ts, parts, number, 1)
            if missing := [array for array in needed if not getattr(ts, f"has_{array}")]:
                raise InputError(
                    f"{format_name} needs {missing[0]} on every frame, and frame {number} has "
                    "none; pick frames with -n, or write TRR"
                )
            if format_name in PDB:
                _prepare_model(universe, writer, number)
            writer.write(universe.atoms)


class _TrrWriter(contextlib.AbstractContextManager["_TrrWriter"]):
    """MDAnalysis's own writes zeros for the velocities and forces of a frame without positions."""

    def __init__(self, path: str, n_atoms: int) -> None:
        self._file, self._count = open(path, "wb"), n_atoms  # noqa: SIM115

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, atoms: AtomGroup) -> None:
        ts = atoms.ts
        # GROMACS counts in nm. An array that the frame lacks has the size 0.
        vectors = [
            getattr(ts, name) * np.float32(scale) if getattr(ts, f"has_{name}") else np.empty(0)
            for name, scale in (("positions", 0.1), ("velocities", 0.1), ("forces", 10))
        ]
        cell = np.zeros((3, 3)) if ts.dimensions is None else ts.triclinic_dimensions / 10
        sizes = 0, 0, 36, 0, 0, 0, 0, *(4 * array.size for array in vectors)
        counts = self._count, ts.data.get("step", ts.frame), 0
        self._file.write(struct.pack(">3i12s13i", 1993, 13, 12, b"GMX_trn_file", *sizes, *counts))
        for numbers in ([ts.time, ts.data.get("lambda", 0)], cell, *vectors):
            self._file.write(np.asarray(numbers, ">f4").tobytes())


def _dcd_clock(first: Frame, second: Frame, ts: Timestep) -> dict[str, Any]:
    """Frame n of a DCD file is at step istart + n * nsavc, and time (n + istart / nsavc) * dt."""
    steps = {}
    if first.step is not None and second.step is not None and 0 <= first.step < second.step < 2**31:
        steps = {"istart": first.step, "nsavc": second.step - first.step}
    if first.time is None or second.time is None:
        return steps
    interval = second.time - first.time if second.time > first.time else ts.dt
    if steps:
        times = first.time * steps["nsavc"], steps["istart"] * interval
        if math.isclose(*times, rel_tol=1e-5):
            return {"dt": interval, **steps}
    start = Fraction(first.time / interval if interval else 0).limit_denominator(1000)
    if abs(start.numerator) >= 2**31:
        return {"dt": interval}
    return {"dt": interval, "istart": start.numerator, "nsavc": start.denominator}


def _prepare_model(universe: Universe, writer: WriterBase, number: int) -> None:
    """The writer would give every model the first one's B-factors, and only the first a cell."""
    ts = universe.trajectory.ts
    for key, attribute in (("tempfactor", "tempfactors"), ("occupancy", "occupancies")):
        if key in ts.data and hasattr(universe.atoms, attribute):
            setattr(universe.atoms, attribute, ts.data[key])
    if number:
        writer.CRYST1((1, 1, 1, 90, 90, 90) if ts.dimensions is None else ts.dimensions)
