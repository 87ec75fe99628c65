"""The sources of a conversion: opened, given their topology, and put end to end."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.salvaging import SalvagedSource
from molrec_bridge.conversion.timeline import picoseconds, quick_clock_of
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.checks import checked_frames
from molrec_bridge.formats.contract import (
    ASE,
    WHOLE,
    Format,
    InputFile,
    Job,
    Source,
    Stream,
    StreamFrame,
    mismatch,
)
from molrec_bridge.formats.detection import input_format, runs_among
from molrec_bridge.formats.lammps.data import LAMMPS_DATA
from molrec_bridge.formats.lammps.dump import LAMMPS_DUMP
from molrec_bridge.formats.mrec import RECORD, RecordSource
from molrec_bridge.formats.table import open_source
from molrec_bridge.model import Array, Frame, Parts, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.frame import columns_of, subset
from molrec_bridge.model.quantities import TIME_TOLERANCE
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.storage.stores.locations import is_occupied

# Their unit style, clock and force field hold for the other LAMMPS files of the conversion.
_OPENED_FIRST = ("lammps-log", "lammps-script")


class Topology:
    """The `system` of one file, to go with the frames of others."""

    def __init__(self, source: Source, job: Job, last: bool = False) -> None:
        """Where the source has no `system`, its first frame speaks for it, or else its `last`."""
        self._job, self.source, system = job, source, source.system
        if system is None and source.names_atoms:
            number = max(0, source.count() - 1) if last else 0
            parts = next(source.read(slice(number, number + 1)), None)
            system = parts and (parts.system or Parts.split(parts.state).system)
        if system is None or "atoms" not in system:
            raise InputError(
                f"{source.name} does not say what its atoms are, so it cannot be the topology"
            )
        self._system, self.atoms = conform(system), system["atoms"].count
        self._has_lammps_ids = source.format_name == LAMMPS_DATA.name
        #: For each input, the last system of its own, and that with this one merged in.
        self._last: dict[Source, tuple[Frame, Frame]] = {}

    def applied(self, source: Source, parts: Parts) -> Parts:
        system, state = parts if parts.system else Parts.split(parts.state)
        assert system is not None
        if parts.atom_count() != self.atoms:
            raise mismatch(source.name, parts.atom_count() or 0, self.atoms)
        if source not in self._last or system is not self._last[source][0]:
            self._last[source] = system, self._merged(source, conform(system))
        merged = self._last[source][1]
        moving, fixed = columns_of(state).keys(), columns_of(merged).keys()
        if not moving.isdisjoint(fixed):
            state = state.with_blocks(
                state.blocks | {"atoms": subset(state["atoms"], moving - fixed)}
            )
        return Parts(merged, state)

    def _merged(self, source: Source, own: Frame) -> Frame:
        rescale = Rescaler(self.source.units, source.units, self.source.name, self._job.notices)
        given = rescale(Parts(None, self._system)).state
        ours, theirs = columns_of(own), given["atoms"]
        if (at := different_element(ours, theirs)) is not None:
            raise InputError(
                f"atom {at} is {ours['element'][at]} in {source.name}, but "
                f"{theirs['element'][at]} in the topology {self.source.name}"
            )
        if (
            self._has_lammps_ids
            and source.format_name == LAMMPS_DUMP.name
            and "id" in ours
            and not same_array(ours["id"], theirs["id"])
        ):
            raise InputError(
                f"{source.name} and the topology {self.source.name} have different atom ids"
            )
        # ASE's own columns stay, since its frames list them with their exact types. So do a
        # dump's, whose charges and types may have changed since the data file was written.
        own_wins = source.host == ASE or (source.format == LAMMPS_DUMP and "type_id" in theirs)
        return (Parts(given, own) if own_wins else Parts(own, given)).joined()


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
        given = None
        if (path := request.topology) is not None:
            row = input_format(path, None, None)
            given = Topology(open_source(path, path, row, job, frames=False), job)
        self._topologies: dict[Source, Topology | None] = {}
        named: Source | None = None
        inherited: Topology | None = None
        earlier: Source | None = self.continued
        for place, row in enumerate(rows):
            if not given and not inherited and named is not None and row.bare:
                inherited = Topology(named, job, last=True)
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
        name, atoms = self.request.names.get(path, path), own.atoms if own else None
        # A restart's dump takes its bonds, masses and unit style from what came before.
        atoms_from = own.source if own else earlier if row == LAMMPS_DUMP else None
        companions = self._companions[path]
        return open_source(path, name, row, self.job, atoms, True, atoms_from, companions)

    def without_topology(self) -> list[Source]:
        return [s for s in self.with_frames if not s.names_atoms and not self._topologies[s]]

    def with_topology(self, source: Source, parts: Parts) -> Parts:
        topology = self._topologies[source]
        return topology.applied(source, parts) if topology else parts

    def read(self, source: Source, frames: slice) -> Stream:
        numbers = itertools.count(frames.start or 0, frames.step or 1)
        for parts in checked_frames(source, frames):
            yield StreamFrame(source, self.with_topology(source, parts), ((source, next(numbers)),))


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
