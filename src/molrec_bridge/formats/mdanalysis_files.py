"""Files that MDAnalysis reads."""

from __future__ import annotations

from collections.abc import Iterator

import MDAnalysis
from MDAnalysis.coordinates.base import ProtoReader
from MDAnalysis.coordinates.timestep import Timestep

from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.source import Job, mismatch
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.timesteps import TimestepSource
from molrec_bridge.mdanalysis import internals
from molrec_bridge.mdanalysis.encoder import GroupEncoder, each_frame
from molrec_bridge.model import Block, Frame, Parts

PDB = ("PDB", "ENT")
# These name other files relative to themselves, so a copy elsewhere would lose them.
_READ_IN_PLACE = {"ITP"}


class MDAnalysisSource(TimestepSource):
    def __init__(
        self, path: str, name: str, format_name: str, job: Job, atoms: int | None, frames: bool
    ) -> None:
        """With a number of `atoms` from another topology, the file's own is not parsed."""
        super().__init__(path, name, format_name, job)
        self._encoder = GroupEncoder(job.notices)
        readers, parsers, _, _ = internals.format_tables()
        reader, parser = readers.get(format_name), parsers.get(format_name)
        self.names_atoms = parser is not None
        with self.parsing():
            stops_early = False
            if format_name not in _READ_IN_PLACE:
                self.path, stops_early = plain_copy(path, job)
            if parser is not None and (atoms is None or reader is None):
                with parser(self.path) as topology_file:
                    self._universe = MDAnalysis.Universe(topology_file.parse(), to_guess=())
                atoms = len(self._universe.atoms)
                self.system = self._encoder.system(self._universe.atoms)
            self.length = 0
            if reader is not None and frames:
                self._load(internals.without_offset_files(reader), atoms, stops_early)

    def _load(self, kind: type[ProtoReader], atoms: int | None, stops_early: bool) -> None:
        try:
            keywords = {"n_atoms": atoms or kind.parse_n_atoms(self.path)}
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

    def read(self, frames: slice) -> Iterator[Parts]:
        numbers = range(self.length or 0)[frames]
        if not numbers:
            return
        bare = None if self.system else Frame({"atoms": Block(count=len(self._universe.atoms))})
        steps = each_frame(self._universe.trajectory, frames, self.name)
        for number in range(self._whole)[frames]:
            self._advance(steps, number)
            system, state = self._encoder.encode(self._universe.atoms)
            yield Parts(bare or system, state)
        if numbers[-1] >= self._whole:
            raise cut_short(self.name, self._whole, self.length)

    def _advance(self, steps: Iterator[Timestep], number: int) -> None:
        try:
            next(steps)
        except InputError:
            if number < self._whole - 1:  # the file does not end here
                try:
                    self._universe.trajectory[number]
                except Exception as error:  # each of the host's readers fails in its own way
                    raise self.damaged(number, error) from error
            raise
