"""`--join time`: the frames of the inputs as one run, with one frame for each instant."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from molrec_bridge.conversion.inputs import Inputs
from molrec_bridge.conversion.joining.clock import Clock, clock_of, picoseconds
from molrec_bridge.conversion.joining.end_to_end import Numbered, warn_of_missing_times
from molrec_bridge.conversion.joining.merging import Merger, Pair, check_same_atoms
from molrec_bridge.conversion.joining.review import is_taken_over, review
from molrec_bridge.conversion.joining.timeline import Timeline
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.source import Source
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.record.host import MDANALYSIS


class Joined:
    """It plans from the inputs' clocks, and then holds one frame of each stream at a time.

    `continued` is the record that the frames are added to. It is in the plan, as the earliest
    part, but its frames are not among those read: `Continuation` puts them back in.
    """

    def __init__(
        self, inputs: Inputs, continued: RecordSource | None, by_step: bool, notices: Notices
    ) -> None:
        self._inputs, self._sources = inputs, inputs.with_frames
        self._merger = Merger(notices)
        has_record = continued is not None and bool(continued.length)
        everything = [*self._sources, continued] if continued and has_record else self._sources
        clocks = [clock_of(source) for source in everything]
        _refuse_numbered_records(everything, clocks)
        yielding = len(self._sources) if has_record else None
        self.timeline = timeline = Timeline(clocks, by_step, yielding)
        self.counts_are_fixed = all(clock.atoms is not None for clock in clocks)
        self.record_parts = [part for part in timeline.parts if part.owner == yielding]
        self._check_atoms()
        review(timeline, notices, yielding)
        timed = [clock.name for clock in clocks if clock.times is not None]
        untimed = [clock.name for clock in clocks if clock.times is None]
        if timed and untimed and not by_step:
            warn_of_missing_times(timed[0], untimed[0], notices)
        self._cut_parts = [
            part
            for part in timeline.parts
            if part.clock.failure and part.rows[-1] == part.clock.count - 1
            if not is_taken_over(timeline, part, notices)
        ]
        instants, places, rows = timeline.entries()
        owners = np.array([part.owner for part in timeline.parts])[places]
        is_input = owners < len(self._sources)
        self._places, self._owners, self._rows = places[is_input], owners[is_input], rows[is_input]
        #: The instant of each frame. Its entries in the arrays above start at its edge.
        self.instants, edges = np.unique(instants[is_input], return_index=True)
        self._edges = np.append(edges, is_input.sum())
        self.length = len(self.instants)
        self.dropped = timeline.dropped(p for p in timeline.parts if p.owner != yielding)
        self._interval = None
        if timeline.by_time and self.length > 1:
            self._interval = float(np.median(np.diff(timeline.ticks[self.instants])))

    def _check_atoms(self) -> None:
        firsts = ((s, next(self._inputs.read(s, slice(1)))) for s in self._sources)
        first = next(firsts)
        for other in firsts:
            check_same_atoms(first, other, self.counts_are_fixed)

    def count(self) -> int:
        return self.length

    def times(self) -> Array | None:
        """The time of each frame as in a `Clock`."""
        return self.timeline.ticks[self.instants] if self.timeline.by_time else None

    def origins(self, source: Source, number: int) -> Sequence[tuple[Source, int]]:
        """The inputs that a frame is from, each with the frame's number there."""
        entries = range(self._edges[number], self._edges[number + 1])
        return [(self._sources[self._owners[entry]], int(self._rows[entry])) for entry in entries]

    def read(self, frames: slice) -> Iterator[Numbered]:
        self._refuse_cut_end(frames)
        numbers = range(self.length)[frames]
        is_chosen = np.zeros(self.length, bool)
        is_chosen[frames] = True
        is_needed = np.repeat(is_chosen, np.diff(self._edges))
        direction = 1 if numbers.step > 0 else -1
        readers = [
            self._read_rows(source, self._rows[is_needed & (self._owners == owner)][::direction])
            for owner, source in enumerate(self._sources)
        ]
        systems = _SharedSystems()
        for number in numbers:
            entries = range(self._edges[number], self._edges[number + 1])
            pairs = [next(readers[self._owners[entry]]) for entry in entries]
            starts = [self.timeline.parts[self._places[entry]].first for entry in entries]
            source, (system, state) = self._merger.merged(pairs, starts)
            parts = Parts(systems.shared(source, system), self._renumbered(source, state, number))
            yield Numbered(source, parts, number)

    def _refuse_cut_end(self, frames: slice) -> None:
        for part in self._cut_parts:
            whole = int(np.searchsorted(self.instants, part.last, side="right"))
            if (frames.step or 1) < 0 or frames.stop is None or not 0 <= frames.stop <= whole:
                raise InputError(
                    f"{part.clock.name} is cut short or unreadable after "
                    f"{self.timeline.label(part.last)}, and no later part takes over; "
                    f"keep the whole frames before that with -n :{whole}"
                ) from part.clock.failure

    def _read_rows(self, source: Source, rows: Array) -> Iterator[Pair]:
        """These frames of an input, going through it once for each stretch in which they rise."""
        for stretch in np.split(rows, np.flatnonzero(np.diff(rows) < 0) + 1):
            first, last = int(stretch[0]), int(stretch[-1])
            stride = int(np.gcd.reduce(stretch - first)) or 1
            is_wanted = np.isin(np.arange(first, last + 1, stride), stretch)
            passing = self._inputs.read(source, slice(first, last + 1, stride))
            yield from ((source, parts) for parts in itertools.compress(passing, is_wanted))

    def _renumbered(self, source: Source, state: Frame, number: int) -> Frame:
        """MDAnalysis works out `dt` from these keys, which must speak of the joined run."""
        if source.host != MDANALYSIS.module:
            return state
        from molrec_bridge.mdanalysis.fields import SOURCE_FRAME

        meta = state.meta | {SOURCE_FRAME: number}
        if self._interval is not None and "dt" in meta:
            interval = self._interval / picoseconds(source.units)
            if not math.isclose(meta["dt"], interval, rel_tol=1e-3):
                meta["dt"] = interval
        return Frame.of(state.blocks, meta, state.box, state.step, state.time)


class _SharedSystems:
    """One object for equal systems, so that what comes after does its work on them once."""

    def __init__(self) -> None:
        self._latest: Frame | None = None
        self._known: dict[Source, tuple[Frame | None, Frame | None]] = {}

    def shared(self, source: Source, system: Frame | None) -> Frame | None:
        if source not in self._known or system is not self._known[source][0]:
            self._known[source] = system, self._latest if system == self._latest else system
        self._latest = self._known[source][1]
        return self._latest


def _refuse_numbered_records(sources: Sequence[Source], clocks: Sequence[Clock]) -> None:
    """A record numbers the frames that came without a step, and such numbers are no clock."""
    numbered = [
        source.name
        for source, clock in zip(sources, clocks, strict=True)
        if isinstance(source, RecordSource) and clock.times is None
        if np.array_equal(clock.steps, np.arange(clock.count))  # type: ignore[arg-type]
    ]
    if len(numbered) > 1:
        raise InputError(
            f"--join needs times or steps, and {' and '.join(numbered[:2])} only number their "
            "frames; without --join they go end to end"
        )
