"""`--join time`: the frames of the inputs as one run, with one frame for each instant."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Sequence

import numpy as np

from molrec_bridge.conversion.inputs import Inputs, frame_of, warn_of_missing_times
from molrec_bridge.conversion.resuming import Earlier
from molrec_bridge.conversion.steps.geometry import cell_of, positions_of, stacked, unstacked
from molrec_bridge.conversion.timeline import (
    Clock,
    Part,
    Timeline,
    clock_of,
    is_taken_over,
    picoseconds,
    review,
)
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import Source, Stream, StreamFrame
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.model import Array, Block, Frame, Parts, same_array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import IMAGE, POSITION
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import REDUCED, factor
from molrec_bridge.record.host import MDANALYSIS

#: In Å, or in reduced units. It allows for the rounding of a coarse XTC file.
_SAME_PLACE = 0.1
_MOST_DECIMALS = 5


class Joined:
    """It plans from the inputs' clocks, and then holds one frame of each stream at a time.

    The record that the frames are added to is in the timeline, as the earliest part, but its
    frames are not among those read: `Continuation` puts them back in.
    """

    #: Whether frames can be taken from beyond a part that is cut short.
    passes_cut_ends = False
    #: The number that the first frame has in the whole run.
    first_number = 0

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._sources = inputs, inputs.with_frames
        continued, notices = inputs.continued, inputs.job.notices
        by_step = inputs.request.asks_for("timestep")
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
        for part in timeline.parts:
            if part.owner != yielding and isinstance(
                source := everything[part.owner], RecordSource
            ):
                _refuse_sparser_stream(source, part, timeline)
        self._refuse_replicas([part for part in timeline.parts if part.owner != yielding])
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
        firsts = (next(self._inputs.read(source, slice(1))) for source in self._sources)
        first = next(firsts)
        for other in firsts:
            _check_same_atoms(first, other, self.counts_are_fixed)

    def _refuse_replicas(self, parts: Sequence[Part]) -> None:
        """Of two parts that start together, one replaces the other only as a copy or a rerun."""
        for earlier, later in itertools.combinations(parts, 2):
            if earlier.first != later.first or earlier.owner == later.owner:
                continue
            if not self.timeline.gives_way(earlier, later):
                continue
            # Replicas may start from one structure, so the last instant that both have tells.
            last = np.intersect1d(earlier.instants, later.instants)[-1]
            if self._agree(earlier, later, last):
                continue
            names = earlier.clock.name, later.clock.name
            folders = {os.path.dirname(os.path.abspath(name)) for name in names}
            is_killed = earlier.last < later.last or earlier.clock.failure is not None
            # A rerun repeats the frame at time 0. Amber writes none, and may differ at once.
            is_at_zero = self.timeline.ticks[earlier.first] == 0
            starts_alike = self._agree(earlier, later, earlier.first)
            if len(folders) == 1:
                is_rerun = starts_alike or not is_at_zero
            else:
                is_rerun = starts_alike and earlier.first > 0
            if not (is_killed and is_rerun):
                raise _replicas(*names, self.timeline.label(earlier.first))

    def _agree(self, one: Part, other: Part, instant: int) -> bool:
        def frame_in(part: Part) -> StreamFrame:
            row = int(part.rows[part.instants == instant][0])
            return next(self._inputs.read(self._sources[part.owner], slice(row, row + 1)))

        return _are_alike(frame_in(one), frame_in(other), self._inputs.job.notices)

    def count(self) -> int:
        return self.length

    def times(self) -> Array | None:
        """The time of each frame as in a `Clock`."""
        return self.timeline.ticks[self.instants] if self.timeline.by_time else None

    def instant_of(self, frame: StreamFrame) -> int:
        source, number = frame.origins[0]
        return int(self.timeline.instants[self._sources.index(source)][number])

    def read(self, frames: slice) -> Stream:
        if not self.passes_cut_ends:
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
            streams = [next(readers[self._owners[entry]]) for entry in entries]
            starts = [self.timeline.parts[self._places[entry]].first for entry in entries]
            source, (system, state), origins = self._merger.merged(streams, starts)
            parts = Parts(systems.shared(source, system), self._renumbered(source, state, number))
            yield StreamFrame(source, parts, origins)

    def _refuse_cut_end(self, frames: slice) -> None:
        for part in self._cut_parts:
            whole = int(np.searchsorted(self.instants, part.last, side="right"))
            if (frames.step or 1) < 0 or frames.stop is None or not 0 <= frames.stop <= whole:
                raise InputError(
                    f"{part.clock.name} is cut short or unreadable after "
                    f"{self.timeline.label(part.last)}, and no later part takes over; "
                    f"keep the whole frames before that with -n :{whole}"
                ) from part.clock.failure

    def _read_rows(self, source: Source, rows: Array) -> Stream:
        """These frames of an input, going through it once for each stretch in which they rise."""
        for stretch in np.split(rows, np.flatnonzero(np.diff(rows) < 0) + 1):
            first, last = int(stretch[0]), int(stretch[-1])
            stride = int(np.gcd.reduce(stretch - first)) or 1
            is_wanted = np.isin(np.arange(first, last + 1, stride), stretch)
            passing = self._inputs.read(source, slice(first, last + 1, stride))
            yield from itertools.compress(passing, is_wanted)

    def _renumbered(self, source: Source, state: Frame, number: int) -> Frame:
        """MDAnalysis works out `dt` from these keys, which must speak of the joined run."""
        if source.host != MDANALYSIS.module:
            return state
        from molrec_bridge.mdanalysis.fields import SOURCE_FRAME

        meta = state.meta | {SOURCE_FRAME: self.first_number + number}
        if self._interval is not None and "dt" in meta:
            interval = self._interval / picoseconds(source.units)
            if not math.isclose(meta["dt"], interval, rel_tol=1e-3):
                meta["dt"] = interval
        return Frame.of(state.blocks, meta, state.box, state.step, state.time)


def _replicas(one: str, other: str, start: str) -> InputError:
    return InputError(
        f"{one} and {other} both start at {start} and have different positions, so they are two "
        "runs, and --join would lose one; give each a record of its own, or leave out the one "
        "that was run again"
    )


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


def _columns(part: Part, frame: StreamFrame) -> frozenset[str]:
    """Those of a part's changing atom columns that a frame has."""
    names = {*columns_of(frame.parts.system), *columns_of(frame.parts.state)}
    names.update(POSITION if "xyz" in names else ())
    return part.clock.columns & names


def _refuse_sparser_stream(record: RecordSource, part: Part, timeline: Timeline) -> None:
    """A TRR file must not take the place of the frames that a record has from an XTC file."""
    later = timeline.parts[timeline.parts.index(part) + 1 :]
    if part.kept.all() or any(each.stream == part.stream for each in later):
        return
    is_renewed = np.isin(part.instants, np.concatenate([each.instants for each in later]))
    for at in np.flatnonzero(~part.kept & ~is_renewed):
        columns = _columns(part, frame_of(record, int(part.rows[at])))
        if all(columns < each.clock.columns for each in later):
            raise InputError(
                f"{record.name} would lose frames of another stream than {later[0].clock.name}, "
                f"the first at {timeline.label(part.instants[at])}; give all streams of the part "
                "together"
            )


def _check_same_atoms(first: StreamFrame, second: StreamFrame, counts_are_fixed: bool) -> None:
    """Refuse two frames that are not of one run."""
    ours, theirs = first.parts, second.parts
    problem = None
    if ours.atom_count() != theirs.atom_count():
        if counts_are_fixed:
            problem = f"it has {theirs.atom_count()} atoms, and not {ours.atom_count()}"
    elif counts_are_fixed:
        for name in ("element", "name"):
            a, b = ours.column(name), theirs.column(name)
            if a is not None and b is not None and not same_array(a, b):
                differing = np.flatnonzero((a != b) & (a != "") & (b != ""))
                if len(differing):
                    at = differing[0]
                    problem = f"its atom {at} is {b[at]}, and not {a[at]}"
    if problem:
        raise InputError(f"{second.source.name} cannot be joined to {first.source.name}: {problem}")


class Merger:
    """Makes one frame of those that several streams of a run have for the same instant."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._rescaler = functools.cache(self._new_rescaler)

    def _new_rescaler(self, given: Source, wanted: Source) -> Rescaler:
        return Rescaler(given.units, wanted.units, given.name, self._notices)

    def merged(self, frames: Sequence[StreamFrame], starts: Sequence[int]) -> StreamFrame:
        """`starts` has the instant at which the part of each frame begins; the latest is last."""
        merged = frames[0]
        for later, (start, later_start) in zip(frames[1:], itertools.pairwise(starts), strict=True):
            source, parts, _ = self._two_merged(merged, later, later_start > start)
            merged = StreamFrame(source, parts, merged.origins + later.origins)
        return merged

    def _two_merged(
        self, earlier: StreamFrame, later: StreamFrame, may_be_restart: bool
    ) -> StreamFrame:
        if earlier.parts.atom_count() != later.parts.atom_count():
            _check_same_atoms(earlier, later, counts_are_fixed=True)
        # Of two equals the later one leads, since the sort is stable.
        (other_source, other, _), (source, main, _) = sorted((earlier, later), key=_precision)
        other = self._rescaler(other_source, source)(other)
        if not _same_places(source, main, other):
            taken = later.source if may_be_restart else source
            self._notices.assumed(
                f"{earlier.source.name} and {later.source.name} have different positions for the "
                f"same time, so they may not be of one run; those of {taken.name} are taken"
            )
            if may_be_restart:
                return later
        steps = main.state.step, other.state.step
        if None not in steps and steps[0] != steps[1]:
            self._notices.assumed(
                f"{source.name} and {other_source.name} have different steps for the same time, "
                f"so one may only count its frames; those of {source.name} are taken where both "
                "have a frame",
                kind="steps of streams",
            )
        return StreamFrame(source, Parts(main.system, _filled(main, other)))


def _precision(frame: StreamFrame) -> tuple[bool, bool, int, int]:
    """Sorts frames by how much their positions say."""
    source, parts, _ = frame
    positions = parts.column("x") if parts.column("x") is not None else parts.column("xyz")
    if positions is None:
        return False, False, 0, 0
    return True, source.format_name != "XTC", _decimals(positions), positions.dtype.itemsize


def _decimals(positions: Array) -> int:
    """The decimals that a text file or a compressed one has rounded to."""
    sample = np.asarray(positions).ravel()[:100].astype(np.float64)
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(sample.round(decimals), sample, rtol=3e-7, atol=0):
            return decimals
    return _MOST_DECIMALS


def _are_alike(one: StreamFrame, other: StreamFrame, notices: Notices) -> bool:
    rescale = Rescaler(other.source.units, one.source.units, other.source.name, notices)
    has_same_count = one.parts.atom_count() == other.parts.atom_count()
    return has_same_count and _same_places(one.source, one.parts, rescale(other.parts))


def _same_places(source: Source, first: Parts, second: Parts) -> bool:
    ours, theirs = positions_of(first), positions_of(second)
    if ours is None or theirs is None:
        return True
    distances = ours - theirs
    if cell := cell_of(first):
        rows, images = cell.nearest_images(distances)
        distances[:, rows] += cell.vectors @ images
    unit = source.units.label("length")[0]
    tolerance = _SAME_PLACE * (1 if unit == REDUCED else factor("angstrom", unit))
    return not (np.abs(distances) > tolerance).any()


def _image_flags(main: Parts, other: Parts) -> dict[str, Array]:
    """The flags of `other` for the positions of `main`, whose atoms may be in other images."""
    columns, cell = columns_of(other.state), cell_of(main) or cell_of(other)
    flags, ours, theirs = stacked(columns, IMAGE), positions_of(main), positions_of(other)
    if flags is None or ours is None or theirs is None or cell is None:
        return {}
    return unstacked(flags + np.rint(cell.to_fractions @ (theirs - ours)), IMAGE, columns)


def _filled(main: Parts, lesser: Parts) -> Frame:
    """The state of `main`, with whatever it lacks taken from `lesser`."""
    state, other = main.state, lesser.state
    blocks = other.blocks | state.blocks
    if "atoms" in state and "atoms" in other:
        taken = {*state["atoms"], *columns_of(main.system)}
        if taken & {"x", "xyz"}:
            taken |= {*POSITION, "xyz"}
        offered = other["atoms"].columns | _image_flags(main, lesser)
        added = {name: values for name, values in offered.items() if name not in taken}
        blocks["atoms"] = Block.of(
            state["atoms"].columns | added, state["atoms"].count, state["atoms"]
        )
    return Frame.of(
        blocks,
        other.meta | state.meta,
        state.box or other.box,
        other.step if state.step is None else state.step,
        other.time if state.time is None else state.time,
    )


class Continuation:
    """`--join time --append`: the record's own frames, around and among the new ones.

    The record is cut where the new frames start, and what stays of the rest is written again.
    This comes after the steps, which the record's frames have been through once already.
    """

    def __init__(
        self, record: RecordSource, joined: Joined, notices: Notices, takes_span: bool
    ) -> None:
        """With `takes_span`, only some span of the new parts is wanted, and replaces no more."""
        self._record, self._joined, self._notices = record, joined, notices
        self._takes_span = takes_span
        self._part, *others = joined.record_parts
        if others:
            raise InputError(
                f"the clock of {record.name} runs backwards at frame {others[0].rows[0]}; "
                "convert it with --join time before adding to it"
            )
        self._merger = Merger(notices)
        #: How many of the record's frames stay where they are. Known from the first frame on.
        self.untouched = len(self._part.rows)
        self.dropped = 0

    def earlier(self, memory: Frame) -> Earlier:
        instants, first = self._part.instants, self._joined.instants[0]
        before = int(np.searchsorted(instants, first))
        meets = before < len(instants) and instants[before] == first
        goes_on = self._part.kept[instants > first].any()
        return Earlier(self._record, memory, before, bool(meets), bool(goes_on))

    def lead(self, stride: int) -> tuple[int, int]:
        """A frame of the record, and how many frames of the run lie from it to the first new one.

        The record has every `stride`th frame of the run, and the last number may be negative.
        """
        own, new, ticks = self._part.instants, self._joined.instants, self._joined.timeline.ticks
        shared, rows, places = np.intersect1d(own, new, return_indices=True)
        if len(shared):
            return int(rows[0]), -int(places[0])
        row = max(0, int(np.searchsorted(own, new[0])) - 1)
        spacings = np.diff(ticks[new]) if len(new) > 1 else np.diff(ticks[own]) / stride
        distance = ticks[new[0]] - ticks[own[row]]
        return row, round(distance / np.median(spacings)) if len(spacings) else stride

    def around(self, stream: Stream) -> Stream:
        record, instants, kept = self._record, self._part.instants, self._part.kept
        row = None
        # The rows that give way, each with whether a new frame is of its instant.
        dropped: dict[int, bool] = {}
        kinds: set[frozenset[str]] = set()
        # The first and the last of those rows that a new frame replaces, each with that frame.
        replaced: list[tuple[int, StreamFrame]] = []
        for frame in stream:
            instant, is_first = self._joined.instant_of(frame), row is None
            kinds.add(_columns(self._part, frame))
            if row is None:
                start = instant if self._takes_span else self._joined.instants[0]
                row = self.untouched = int(np.searchsorted(instants, start))
                nearest = frame_of(record, min(row, len(instants) - 1))
                _check_same_atoms(nearest, frame, self._joined.counts_are_fixed)
            while row < len(instants) and instants[row] <= instant:
                meets = bool(instants[row] == instant)
                if not kept[row] and not (is_first and meets and self._completes(row, frame)):
                    dropped[row] = meets
                    replaced = [*replaced[:1], (row, frame)] if meets else replaced
                elif meets:
                    frame = self._merger.merged([frame_of(record, row), frame], [0, 0])
                else:
                    yield frame_of(record, row)
                row += 1
            yield frame
        rest = range(0) if row is None else range(row, len(instants))
        later = [row for row in rest if kept[row] or self._takes_span]
        dropped |= dict.fromkeys(sorted(set(rest).difference(later)), False)
        self._refuse_other_streams(dropped, kinds)
        self._refuse_replica(replaced)
        self.dropped = len(dropped)
        if later and dropped:
            self._notices.assumed(
                f"the frames added end before {self._record.name} does; from "
                f"{self._joined.timeline.label(instants[later[0]])} it goes on with its own"
            )
        yield from (frame_of(record, row) for row in later)

    def _completes(self, row: int, first: StreamFrame) -> bool:
        """Whether a restart repeats this frame, with less than the record has of it."""
        own = frame_of(self._record, row)
        if _columns(self._part, own) <= _columns(self._part, first):
            return False
        return _are_alike(own, first, self._notices)

    def _refuse_replica(self, replaced: Sequence[tuple[int, StreamFrame]]) -> None:
        """A rerun of a killed record starts as that does, and may differ later if it is longer."""
        new, own = self._joined.instants, self._part.instants
        if new[0] != own[0] or len(own) == 1:
            return
        for row, frame in replaced[:1] if new[-1] > own[-1] else replaced:
            if not _are_alike(frame_of(self._record, row), frame, self._notices):
                start = self._joined.timeline.label(own[0])
                raise _replicas(self._record.name, frame.source.name, start)

    def _refuse_other_streams(self, dropped: dict[int, bool], kinds: set[frozenset[str]]) -> None:
        """A record merges streams, so it would lose one that the new frames do not renew.

        `kinds` has each combination of columns that the new frames have.
        """
        given = frozenset[str]().union(*kinds)
        for row, is_renewed in dropped.items():
            columns = _columns(self._part, frame_of(self._record, row))
            if columns - given:
                loss = f"the {', '.join(sorted(columns - given))} of its frame"
            elif not is_renewed and columns not in kinds:
                loss = "frames of another stream than those added, the first"
            else:
                continue
            raise InputError(
                f"{self._record.name} would lose {loss} at "
                f"{self._joined.timeline.label(self._part.instants[row])}; give all streams of "
                f"the part together, or first call record.trajectory.truncate({self.untouched})"
            )
