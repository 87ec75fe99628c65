"""Files that MDAnalysis reads and writes."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import MDAnalysis

from molrec_bridge.conversion import lammps
from molrec_bridge.conversion.source import Job, Source, mismatch, only_one
from molrec_bridge.conversion.text import first_bytes, plain_copy
from molrec_bridge.errors import InputError, MolRecError, cut_short
from molrec_bridge.mdanalysis import fields, internals
from molrec_bridge.mdanalysis.decoder import TimestepDecoder
from molrec_bridge.mdanalysis.encoder import GroupEncoder, each_frame
from molrec_bridge.mdanalysis.reader import MemorySource, MRECReader
from molrec_bridge.mdanalysis.topology_decoder import decode_topology
from molrec_bridge.model import Block, Frame, Parts
from molrec_bridge.units import MDANALYSIS_UNITS, Units

# These name other files relative to themselves, so a copy elsewhere would lose them.
_READ_IN_PLACE = {"ITP"}
# The unit styles of a LAMMPS DCD file that MDAnalysis can convert from.
_DCD_STYLES = {
    "real": {"timeunit": "fs", "lengthunit": "Angstrom"},
    "metal": {"timeunit": "ps", "lengthunit": "Angstrom"},
    "nano": {"timeunit": "ns", "lengthunit": "nm"},
}


class MDAnalysisSource(Source):
    host = fields.HOST
    units = Units(MDANALYSIS_UNITS)

    def __init__(
        self, path: str, name: str, format_name: str, job: Job, atoms: int | None, frames: bool
    ) -> None:
        """With a number of `atoms` from another topology, the file's own is not parsed."""
        super().__init__(path, name, format_name, job)
        self._encoder = GroupEncoder(job.notices)
        readers, parsers, _, _ = internals.format_tables()
        reader, parser = readers.get(format_name), parsers.get(format_name)
        self.names_atoms = parser is not None
        try:
            stops_early = False
            if format_name not in _READ_IN_PLACE:
                self.path, stops_early = plain_copy(path, job)
            if parser is not None and (atoms is None or reader is None):
                with parser(self.path) as parsing:
                    self._universe = MDAnalysis.Universe(parsing.parse(), to_guess=())
                atoms = len(self._universe.atoms)
                self.system = self._encoder.system(self._universe.atoms)
            self.length = 0
            if reader is not None and frames:
                self._load(internals.without_offset_files(reader), atoms, stops_early)
        except MolRecError:
            raise
        except Exception as error:  # each of the host's parsers fails in a way of its own
            raise self.unreadable(0, error) from error

    def _load(self, kind: Any, atoms: int | None, stops_early: bool) -> None:
        try:
            keywords = {"n_atoms": atoms or kind.parse_n_atoms(self.path), **self._lammps_units()}
        except NotImplementedError:
            raise InputError(
                f"{self.name} does not say how many atoms it has; give its topology with -t"
            ) from None
        reader = self.job.cleanup.enter_context(kind(self.path, **keywords))
        if atoms not in (None, reader.n_atoms):
            raise mismatch(self.name, reader.n_atoms, atoms or 0)
        self.length = self._whole = len(reader)
        try:
            if internals.has_unread_end(reader):
                self.length += 1
            elif stops_early:
                self._whole -= 1
            reader.rewind()
        except (OSError, EOFError, ValueError):
            # The last frame that it counts is itself cut, which reading will report.
            reader = self.job.cleanup.enter_context(kind(self.path, **keywords))
        if self.system is None:
            self._universe = MDAnalysis.Universe.empty(reader.n_atoms)
        self._universe.trajectory = reader
        if self.format_name in ("DCD", "LAMMPS"):
            self._compare_with_header()

    def _lammps_units(self) -> dict[str, str]:
        if self.format_name != "LAMMPS":
            return {}
        style = lammps.style_of(self.name, None, ["times"], self.job)
        if style not in _DCD_STYLES:
            raise InputError(
                f"{self.name}: a DCD file can be read in {', '.join(_DCD_STYLES)} units, "
                f"and not in {style}"
            )
        return _DCD_STYLES[style]

    def _compare_with_header(self) -> None:
        """CHARMM writes the planned number of frames there, so fewer need not mean a loss."""
        start = first_bytes(self.path)
        if start[4:8] == b"CORD":
            planned = struct.unpack_from("<i" if start[0] else ">i", start, 8)[0]
            if planned > (self.length or 0):
                self.job.notices.assumed(
                    f"{self.name} has {self._whole} whole frames, though its header says "
                    f"{planned}; the run is taken to have stopped early"
                )

    def read(self, frames: slice) -> Iterator[Parts]:
        numbers = range(self.length or 0)[frames]
        if not numbers:
            return
        bare = None if self.system else Frame({"atoms": Block(count=len(self._universe.atoms))})
        steps = each_frame(self._universe.trajectory, frames, self.name)
        for _ in itertools.islice(steps, len(range(self._whole)[frames])):
            system, state = self._encoder.encode(self._universe.atoms)
            yield Parts(bare or system, state)
        if numbers[-1] >= self._whole:
            raise cut_short(self.name, self._whole, self.length)


def universe_of(parts: Parts, name: str, job: Job) -> Any:
    """A Universe at one frame, which is in MDAnalysis's units."""
    topology = decode_topology(parts.joined(), name, job.notices)
    source = MemorySource([parts], name, job.notices)
    return MDAnalysis.Universe(topology, source, format=MRECReader, to_guess=())


def write_with_mdanalysis(
    path: str, format_name: str, frames: Iterable[Parts], name: str, job: Job
) -> None:
    """`frames` are in MDAnalysis's units."""
    _, _, single, multi = internals.format_tables()
    rest = iter(frames)
    first = (
        list(itertools.islice(rest, 2)) if format_name in multi else [only_one(rest, format_name)]
    )
    universe = universe_of(first[0], name, job)
    ts, decoder = universe.trajectory.ts, TimestepDecoder(first[0], name, job.notices)
    keywords: dict[str, Any] = {"n_atoms": ts.n_atoms}
    if format_name in ("NCDF", "NC", "H5MD"):
        keywords |= {"velocities": ts.has_velocities, "forces": ts.has_forces}
    if format_name in ("PDB", "ENT"):
        keywords["multiframe"] = len(first) > 1
    times = [parts.state.time for parts in first]
    if format_name in ("DCD", "LAMMPS") and times[0] is not None and times[-1] is not None:
        interval = times[-1] - times[0] if times[-1] > times[0] else ts.dt
        keywords |= {"dt": interval, "istart": round(times[0] / interval) if interval else 0}
    with (multi.get(format_name) or single[format_name])(path, **keywords) as writer:
        for number, parts in enumerate(itertools.chain(first, rest)):
            if parts.atom_count() != ts.n_atoms:
                raise InputError(
                    f"{format_name} needs one number of atoms, and it changes at frame {number}; "
                    f"pick a range with -n, such as -n :{number}, or write extxyz"
                )
            decoder.fill(ts, parts, number, 1)
            writer.write(universe.atoms)
