"""The sources of a conversion: opened, given their topology, and put end to end."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.salvaging import SalvagedSource
from molrec_bridge.conversion.timeline import picoseconds, quick_clock_of
from molrec_bridge.conversion.topology import Topology
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.checks import checked_frames
from molrec_bridge.formats.contract import (
    WHOLE,
    Format,
    InputFile,
    Job,
    Source,
    Stream,
    StreamFrame,
)
from molrec_bridge.formats.detection import input_format, runs_among
from molrec_bridge.formats.gromacs.ndx import read_index
from molrec_bridge.formats.lammps.data import LAMMPS_DATA
from molrec_bridge.formats.lammps.dump import LAMMPS_DUMP
from molrec_bridge.formats.mrec import RECORD, RecordSource
from molrec_bridge.formats.table import open_source
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.groups import groups_in, with_groups
from molrec_bridge.model.quantities import GROUP_MEMBERS, GROUPS, TIME_TOLERANCE
from molrec_bridge.storage.stores.locations import is_occupied

# Their unit style, clock and force field hold for the other LAMMPS files of the conversion.
_OPENED_FIRST = ("lammps-log", "lammps-script")


class Inputs:
    """Each input with its topology: the one given, or for bare coordinates the input before."""

    def __init__(self, request: Request, job: Job) -> None:
        self.request, self.job = request, job
        #: The record that the frames are added to.
        self.continued = self._open_continued() if request.append else None
        self._companions = runs_among(request.inputs)
        paths = [path for path in request.inputs if path in self._companions]
        rows = [input_format(path, request.input_format, request.engine) for path in paths]
        if request.salvage and RECORD not in rows:
            raise InputError("--salvage is for damaged records, and no input is a record")
        logs = {
            place: self._open(paths[place], row)
            for place, row in enumerate(rows)
            if row.name in _OPENED_FIRST
        }
        self._groups = Grouping(read_index(request.index) if request.index else {})
        self._given = given = None
        if (path := request.topology) is not None:
            row = input_format(path, None, None)
            source = open_source(path, path, row, job, frames=False)
            self._given = given = Topology(source, job, self._groups.groups)
        self._topologies: dict[Source, Topology | None] = {}
        named: Source | None = None
        inherited: Topology | None = None
        earlier: Source | None = self.continued
        for place, row in enumerate(rows):
            if not given and not inherited and named is not None and row.bare:
                inherited = Topology(named, job, self._groups.groups, last=True)
            own = given or (inherited if row.bare else None)
            source = logs.get(place) or self._open(paths[place], row, own, earlier)
            if row in (RECORD, LAMMPS_DATA) or (row == LAMMPS_DUMP and earlier is None):
                earlier = source
            self._topologies[source] = own
            if source.has_frames and source.names_atoms:
                named, inherited = source, None
        #: All inputs in the order given, and those of them that are not files of series.
        self.sources = list(self._topologies)
        self.with_frames = [source for source in self.sources if source.has_frames]
        #: Those that say what the atoms are.
        self.naming = [given.source] if given else self.with_frames

    @property
    def selected_rows(self) -> Array | None:
        """The atoms of `--select`, if the frames come with only those."""
        return None if self._given is None else self._given.rows

    def reference(self) -> StreamFrame | None:
        """The first frame of `--reference`. Bare coordinates are of the topology's atoms."""
        if (path := self.request.reference) is None:
            return None
        row = input_format(path, None, None)
        topology = self._given if row.bare else None
        source = open_source(path, path, row, self.job, topology.atoms if topology else None)
        if (parts := next(source.read(slice(1)), None)) is None:
            raise InputError(f"--reference: {path} has no positions to fit to")
        if topology is not None:
            return StreamFrame(source, topology.applied(source, parts))
        is_indexed = self._given is not None and self._given.atoms == parts.atom_count()
        return StreamFrame(source, self._groups.added_to(parts) if is_indexed else parts)

    def _open_continued(self) -> RecordSource | None:
        output = self.request.output
        if not is_occupied(output.address):
            return None
        # These two describe the inputs.
        options = replace(self.job.options, section=None, units=None)
        job = replace(self.job, options=options, consulted=set())
        return RecordSource(InputFile(output.name, output.name, RECORD, job))

    def _open(
        self, path: str, row: Format, own: Topology | None = None, earlier: Source | None = None
    ) -> Source:
        if self.request.salvage and row == RECORD:
            return SalvagedSource(InputFile(path, path, RECORD, self.job))
        # A restart's dump takes its bonds, masses and unit style from what came before.
        atoms_from = own.source if own else earlier if row == LAMMPS_DUMP else None
        name = self.request.names.get(path, path)
        opener = functools.partial(
            open_source,
            path,
            name,
            row,
            self.job,
            topology=atoms_from,
            companions=self._companions[path],
        )
        if own is None or own is not self._given:
            return opener(own.atoms if own else None)
        return self._open_under(own, opener)

    def _open_under(self, topology: Topology, opener: Callable[[int | None], Source]) -> Source:
        """Open an input that has the atoms of the topology, or only those of `--select`."""
        selection = self.request.select

        def counts() -> Iterator[int | None]:
            # Most files say how many atoms they have, and the others must be told.
            yield from (topology.atoms, None)
            if selection is not None:
                yield len(topology.selected(selection))

        failure = None
        for count in counts():
            try:
                source = opener(count)
                is_in_doubt = source.has_frames and (failure or selection is not None)
                first = next(source.read(slice(1)), None) if is_in_doubt else None
            except InputError as error:
                failure = failure or error
                continue
            if first is not None and not topology.fits(source, first):
                atoms = first.atom_count() or 0
                if selection is None:
                    raise topology.mismatch(source.name, atoms)
                rows = topology.selected(selection)
                if atoms != len(rows):
                    raise topology.mismatch(source.name, atoms, len(rows))
                topology.narrow(rows)
            return source
        assert failure is not None
        raise failure

    def without_topology(self) -> list[Source]:
        return [s for s in self.with_frames if not s.names_atoms and not self._topologies[s]]

    def with_topology(self, source: Source, parts: Parts) -> Parts:
        topology = self._topologies[source]
        return topology.applied(source, parts) if topology else self._groups.added_to(parts)

    def read(self, source: Source, frames: slice) -> Stream:
        numbers = itertools.count(frames.start or 0, frames.step or 1)
        for parts in checked_frames(source, frames):
            yield StreamFrame(source, self.with_topology(source, parts), ((source, next(numbers)),))


class Grouping:
    """Gives frames some index groups. Frames that shared a system still do."""

    def __init__(self, groups: Mapping[str, Array], gives_way: bool = False) -> None:
        """With `gives_way`, a frame's own group of the same name is the one that stays."""
        self.groups, self._gives_way = groups, gives_way
        self._last: tuple[Frame, Frame] | None = None

    def added_to(self, parts: Parts) -> Parts:
        if not self.groups or parts.atom_count() is None:
            return parts
        system, state = parts if parts.system else Parts.split(parts.state)
        assert system is not None
        if self._last is None or (system is not self._last[0] and system != self._last[0]):
            atoms = {"atoms": Block(count=parts.atom_count())}
            others = {name: b for name, b in system.items() if name not in (GROUPS, GROUP_MEMBERS)}
            own = groups_in(system)
            groups = {**self.groups, **own} if self._gives_way else {**own, **self.groups}
            self._last = system, with_groups(system.with_blocks(atoms | others), groups)
        return Parts(self._last[1], state)


class EndToEnd:
    """The frames of the inputs in the order given, which is what there is without `--join`."""

    dropped = 0

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._sources = inputs, inputs.with_frames

    @property
    def length(self) -> int | None:
        lengths = [source.length for source in self._sources]
        return None if None in lengths else sum(filter(None, lengths))

    def count(self) -> int:
        return sum(source.count() for source in self._sources)

    def times(self) -> Array | None:
        """The time of each frame as in a `Clock`, if that is known without reading them."""
        known = []
        for source in self._sources:
            clock = quick_clock_of(source)
            if clock is None or clock.times is None:
                return None
            if clock.failure and source is not self._sources[-1]:
                return None
            known.append(clock.times)
        return np.concatenate(known) if known else None

    def read(self, frames: slice) -> Stream:
        if (frames.step or 1) < 0:
            yield from self._backwards(frames)
            return
        record = self._inputs.continued
        before = frame_of(record, record.length - 1) if record and record.length else None
        for source, own in self._pieces(frames):
            frame = None
            for frame in self._inputs.read(source, own):
                if before is not None:
                    self._check_clock(before, frame)
                    before = None
                yield frame
            if frame is None and frames == WHOLE:
                raise source.no_frames()
            before = frame or before

    def _backwards(self, frames: slice) -> Stream:
        for source, own in reversed(self._pieces(frames)):
            if source.length is None:  # it can only be read forwards
                yield from reversed(list(self._inputs.read(source, own)))
            else:
                for number in range(source.length)[own][::-1]:
                    yield from self._inputs.read(source, slice(number, number + 1))

    def _pieces(self, frames: slice) -> list[tuple[Source, slice]]:
        """For each input, the frames that a slice of all of them picks, in rising order."""
        is_forward = all((bound or 0) >= 0 for bound in (frames.start, frames.stop, frames.step))
        if frames == WHOLE or (is_forward and len(self._sources) == 1):
            return [(source, frames) for source in self._sources]
        counts = [source.count() for source in self._sources]
        numbers, offset, pieces = range(sum(counts))[frames], 0, []
        rising = numbers if numbers.step > 0 else numbers[::-1]
        for source, count in zip(self._sources, counts, strict=True):
            if not count:
                raise source.no_frames()
            before = [
                len(range(rising.start, min(end, rising.stop), rising.step))
                for end in (offset, offset + count)
            ]
            if own := rising[before[0] : before[1]]:
                pieces.append((source, slice(own[0] - offset, own[-1] - offset + 1, own.step)))
            offset += count
        return pieces

    def _check_clock(self, before: StreamFrame, after: StreamFrame) -> None:
        names, notices = (before.source.name, after.source.name), self._inputs.job.notices
        ours, theirs = before.parts.state, after.parts.state
        # With --timestep the times of the inputs are to be replaced, and so count for nothing.
        by_step = self._inputs.request.asks_for("timestep")
        # A record numbers the frames that came without a step.
        is_counted = isinstance(before.source, RecordSource) and ours.step == before.origins[0][1]
        if ours.time is not None and theirs.time is not None and not by_step:
            end = ours.time * picoseconds(before.source.units)
            start = theirs.time * picoseconds(after.source.units)
            warn_of_clock(names, "time", end, start, notices)
        elif ours.step is not None and theirs.step is not None and not is_counted:
            warn_of_clock(names, "step", ours.step, theirs.step, notices)
            if ours.time is not None and not by_step:
                warn_of_missing_times(*names, notices)


def frame_of(record: RecordSource, number: int) -> StreamFrame:
    return StreamFrame(record, record.frame(number), ((record, number),))


def warn_of_missing_times(timed: str, untimed: str, notices: Notices) -> None:
    notices.assumed(
        f"{timed} has times, and {untimed} only steps, so some frames will have no time; "
        "--timestep makes times of steps, and so does a LAMMPS log among the inputs",
        kind="missing times",
    )


def warn_of_clock(
    names: tuple[str, str], clock: str, end: float, start: float, notices: Notices
) -> None:
    """Warn if the second of two inputs does not start after the first one ends."""
    tolerance = TIME_TOLERANCE * end if clock == "time" else 0
    # Structures that are no part of a run all say zero.
    if end > 0 and start <= end + tolerance:
        notices.assumed(
            f"{names[0]} ends at {clock} {end:.7g}, and {names[1]} starts at {start:.7g}, yet they "
            "are put end to end, which is right if each starts its own clock, as VASP runs do; "
            "for parts on one clock, use --join time",
            kind="clock",
        )
