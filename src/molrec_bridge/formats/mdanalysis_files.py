"""Files that MDAnalysis reads and writes, and the bases of sources with frames like its own."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from molrec_bridge.errors import InputError, MolRecError, cut_short
from molrec_bridge.formats.contract import Job, OutputFile, Source, Stream, mismatch
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.timesteps import require, require_same_atoms
from molrec_bridge.formats.writers import in_units, only_one
from molrec_bridge.model import Block, Frame, Parts
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.record.host import MDANALYSIS

if TYPE_CHECKING:
    from MDAnalysis import Universe
    from MDAnalysis.coordinates.base import ProtoReader
    from MDAnalysis.coordinates.timestep import Timestep

    from molrec_bridge.mdanalysis.encoder import GroupEncoder


class TimestepSource(Source):
    """An input whose frames have the fields and the units of MDAnalysis."""

    host = MDANALYSIS.module
    units = MDANALYSIS.units

    @functools.cached_property
    def _encoder(self) -> GroupEncoder:
        from molrec_bridge.mdanalysis.encoder import GroupEncoder

        return GroupEncoder(self.job.notices)

    def _unnamed_atoms(self, count: int) -> Frame:
        """The `system` of a file with `count` atoms that says nothing else about them."""
        if count < 0:
            raise ValueError(f"it gives {count} as its number of atoms")
        self.job.check_rows(count, self.name)
        if self.file.atoms not in (None, count):
            raise mismatch(self.name, count, self.file.atoms or 0)
        return Frame({"atoms": Block(count=count)})

    def _needs_topology(self) -> InputError:
        return InputError(
            f"{self.name} does not say how many atoms it has; give its topology with -t"
        )


class IndexedSource(TimestepSource):
    """An input that knows its `length`, and can go straight to any frame."""

    def _parts(self, number: int) -> Parts:
        raise NotImplementedError

    def read(self, frames: slice) -> Iterator[Parts]:
        for number in range(self.count())[frames]:
            try:
                parts = self._parts(number)
            except MolRecError:
                raise
            except Exception as error:  # each library fails in a way of its own
                explain = self.unreadable if number == self.count() - 1 else self.damaged
                raise explain(number, error) from error
            yield parts


def as_timestep(state: Frame, number: int, columns: Mapping[str, str] | None = None) -> Frame:
    """Mark frame `number` of a file as the MDAnalysis adapter would.

    A Universe then has its clock in `ts.data`, and `columns` there under the keys given.
    """
    from molrec_bridge.mdanalysis import fields

    clock = {"step": state.step, "dt": state.meta.get("dt"), "time": state.time}
    listed = [(key, key, "clock:") for key, value in clock.items() if value is not None]
    listed += [(key, column, "column:") for key, column in (columns or {}).items()]
    state.meta |= {fields.SOURCE_FRAME: number, fields.MANIFEST: _manifest(*listed)}
    return state


@functools.lru_cache
def _manifest(*listed: tuple[str, str, str]) -> str:
    return PLAIN.dumps([list(entry) for entry in listed])


class MDAnalysisSource(TimestepSource):
    """A file that is left to MDAnalysis. Given another topology, the file's own is not parsed."""

    def _set_up(self) -> None:
        from MDAnalysis import Universe

        from molrec_bridge.mdanalysis import internals

        readers, parsers, _, _ = internals.format_tables()
        reader, parser = readers.get(self.format_name), parsers.get(self.format_name)
        if self.format_name == "TNG":  # without it, the reader leaves a traceback as it is deleted
            importlib.import_module("pytng")
        self.names_atoms = parser is not None
        atoms = self.file.atoms
        self.path, stops_early = plain_copy(self.file._replace(path=self.path))
        if parser is not None and (atoms is None or reader is None):
            with parser(self.path) as topology_file:
                self._universe = Universe(topology_file.parse(), to_guess=())
            atoms = len(self._universe.atoms)
            self.system = self._encoder.system(self._universe.atoms)
        self.length = 0
        if reader is not None and self.file.frames:
            self._load(reader, atoms, stops_early)

    def _load(self, kind: type[ProtoReader], atoms: int | None, stops_early: bool) -> None:
        from MDAnalysis import Universe

        from molrec_bridge.mdanalysis import internals

        try:
            keywords = {"n_atoms": atoms or kind.parse_n_atoms(self.path)}
        except NotImplementedError:
            raise self._needs_topology() from None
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
            self._universe = Universe.empty(reader.n_atoms)
        self._universe.trajectory = reader

    def read(self, frames: slice) -> Iterator[Parts]:
        from molrec_bridge.mdanalysis.encoder import each_frame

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


def universe_of(parts: Parts, name: str, job: Job) -> Universe:
    """A Universe at one frame, which is in MDAnalysis's units."""
    from MDAnalysis import Universe

    from molrec_bridge.mdanalysis.reader import MemorySource, MRECReader
    from molrec_bridge.mdanalysis.topology import decode_topology

    topology = decode_topology(parts.joined(), name, job.notices)
    # Some writers put this name into their title, where a folder would be a leak.
    source = MemorySource([parts], os.path.basename(name), job.notices)
    return Universe(topology, source, format=MRECReader, to_guess=())


def write_with_mdanalysis(file: OutputFile, stream: Stream) -> None:
    from molrec_bridge.mdanalysis import internals
    from molrec_bridge.mdanalysis.decoder import TimestepDecoder

    format_name, name, job = file.format.name, file.input_name, file.job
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
    # H5MD's writer has the same arrays on every frame, and must be told which.
    keywords: dict[str, Any] = declared if format_name == "H5MD" else {}
    needed = ["positions", *(array for array, is_declared in keywords.items() if is_declared)]
    if format_name in ("DCD", "LAMMPS"):
        keywords = _dcd_clock(first[0].state, first[-1].state, ts)
    kind = multi.get(format_name) or single[format_name]
    with kind(file.path, n_atoms=ts.n_atoms, **keywords) as writer:
        for number, parts in enumerate(itertools.chain(first, rest)):
            require_same_atoms(parts, ts, number, file)
            decoder.fill(ts, parts, number, 1)
            require(needed, ts, file)
            writer.write(universe.atoms)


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
