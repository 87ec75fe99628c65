"""Which rows of which inputs make up a run. This works on clocks alone, for frames and series.

An input is cut into *parts* wherever its clock fails to advance. A part gives way to any later
part of the same *stream* over the span of that one. Parts of different streams, such as an XTC
file and a TRR file, stand side by side, and their rows for one *instant* belong together.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.checks import checked_frames
from molrec_bridge.formats.contract import WHOLE, Source
from molrec_bridge.formats.gromacs.xdr import XdrSource
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import IDENTITY_COLUMNS, POSITION, TIME_TOLERANCE
from molrec_bridge.model.units import REDUCED, Units, factor

_RECORD = "mrec"


def picoseconds(units: Units) -> float:
    """What turns times in `units` into ps. Reduced times stay as they are."""
    label = units.label("time", "time")[0]
    return 1.0 if label == REDUCED else factor(label, "ps")


@dataclass(frozen=True, eq=False)
class Clock:
    """The times and the steps of an input's rows; each is None unless every row has it."""

    name: str
    count: int
    #: In ps, unless `unit` is empty, as it is for reduced units.
    times: Array | None
    steps: Array | None
    unit: str = "ps"
    #: The format, and the atom columns that any frame has. These tell the streams of a run apart.
    format_name: str = ""
    columns: frozenset[str] = frozenset()
    #: The number of atoms, if that never changes.
    atoms: int | None = None
    #: Why no more rows could be read, if the input is cut short.
    failure: InputError | None = None

    @classmethod
    def of(
        cls, name: str, count: int, times: Array | None, steps: Array | None, units: Units
    ) -> Clock:
        if times is not None:
            times = np.multiply(times, picoseconds(units), dtype=np.float64)
            # Some programs write zero for the time of every frame.
            is_stopped = count > 1 and (times == times[0]).all()
            times = None if is_stopped or not np.isfinite(times).all() else times
        is_reduced = units.label("time", "time")[0] == REDUCED
        return cls(name, count, times, steps, "" if is_reduced else "ps")


def quick_clock_of(source: Source) -> Clock | None:
    """The clock, if the format gives it without its frames being read."""
    if isinstance(source, RecordSource):
        return _record_clock(source) if source.is_intact else None
    if not isinstance(source, XdrSource):
        return None
    whole = source.count() - (source.failure is not None)
    return _described(
        source, whole, source.times, source.steps, source.columns, {source.atoms}, source.failure
    )


def _record_clock(source: RecordSource) -> Clock | None:
    reader = source.reader
    # Steps that do not rise are kept with the frames, and not in the array of steps.
    if reader is None or not reader.length or keys.SOURCE_STEP in reader.layout.keys:
        return None
    numbers, layout = np.arange(reader.length), reader.layout
    return _described(
        source,
        reader.length,
        layout.times.at_all(numbers) if layout.times else None,
        layout.steps.at_all(numbers) if layout.steps else None,
        set(reader.column_names()) - columns_of(reader.system).keys(),
        set(reader.counts(numbers).tolist()),
    )


def clock_of(source: Source) -> Clock:
    if clock := quick_clock_of(source):
        return clock
    times, steps, failure = [], [], None
    columns: set[str] = set()
    atoms: set[int] = set()
    try:
        for parts in checked_frames(source, WHOLE):
            times.append(parts.state.time)
            steps.append(parts.state.step)
            columns.update(columns_of(parts.state))
            atoms.add(parts.atom_count() or 0)
    except InputError as error:
        if not times:
            raise
        failure = error
    if not times:
        raise source.no_frames()
    known = [None if None in values else np.array(values) for values in (times, steps)]
    return _described(source, len(times), known[0], known[1], columns, atoms, failure)


def _described(
    source: Source,
    count: int,
    times: Array | None,
    steps: Array | None,
    columns: Iterable[str],
    atoms: set[int],
    failure: InputError | None = None,
) -> Clock:
    names = {name for column in columns for name in (POSITION if column == "xyz" else [column])}
    return replace(
        Clock.of(source.name, count, times, steps, source.units),
        format_name=source.format_name,
        columns=frozenset(names - IDENTITY_COLUMNS),
        atoms=min(atoms) if len(atoms) == 1 else None,
        failure=failure,
    )


@dataclass(eq=False)
class Part:
    #: The place of its input among the clocks.
    owner: int
    clock: Clock
    #: Its rows in the input, and for each the instant, and whether it stays.
    rows: Array
    instants: Array
    kept: Array

    @property
    def stream(self) -> tuple[str, frozenset[str]]:
        return self.clock.format_name, self.clock.columns

    @property
    def first(self) -> int:
        return int(self.instants[0])

    @property
    def last(self) -> int:
        return int(self.instants[-1])


class Timeline:
    """`yielding` is the place of a clock that counts as the earliest, wherever it starts."""

    def __init__(
        self, clocks: Sequence[Clock], by_step: bool = False, yielding: int | None = None
    ) -> None:
        self.by_time = not by_step and all(clock.times is not None for clock in clocks)
        self._unit = clocks[0].unit
        instants, self.ticks = _instants(clocks, self.by_time)
        ends = np.cumsum([clock.count for clock in clocks])
        #: For each clock, the instant of each of its rows.
        self.instants = np.split(instants, ends[:-1])
        ranked = [
            ranked_part
            for owner, own in enumerate(self.instants)
            for ranked_part in _ranked_parts(owner, clocks[owner], own, owner != yielding)
        ]
        #: From the earliest to the latest.
        self.parts = [part for _, part in sorted(ranked, key=lambda pair: pair[0])]
        self._starts: dict[tuple[str, frozenset[str]], int] = {}
        for part in self.parts:
            self._starts[part.stream] = min(part.first, self._starts.get(part.stream, part.first))
        self._drop_overlaps()

    def _drop_overlaps(self) -> None:
        covered = {stream: np.zeros(len(self.ticks), bool) for stream in self._starts}
        examples = {part.stream: part for part in self.parts}
        for part in reversed(self.parts):
            for stream, other in examples.items():
                if self.gives_way(part, other):
                    part.kept &= ~covered[stream][part.instants]
            covered[part.stream][part.first : part.last + 1] = True

    def gives_way(self, earlier: Part, later: Part) -> bool:
        """Whether two parts are of one stream, so that the later one replaces the earlier."""
        if earlier.stream == later.stream:
            return True
        (our_format, ours), (their_format, theirs) = earlier.stream, later.stream
        if ours != theirs and self._starts[earlier.stream] == self._starts[later.stream]:
            return False
        # A record may hold several streams of a run, from any format.
        if our_format == _RECORD and theirs <= ours:
            return True
        if their_format == _RECORD and ours <= theirs:
            return True
        return our_format == their_format and not ours.isdisjoint(theirs)

    def entries(self) -> tuple[Array, Array, Array]:
        """Instant, place in `parts` and row of all that stays, by instant and the latest last."""
        places = [np.full(part.kept.sum(), place) for place, part in enumerate(self.parts)]
        instants = np.concatenate([part.instants[part.kept] for part in self.parts])
        rows = np.concatenate([part.rows[part.kept] for part in self.parts])
        order = np.argsort(instants, kind="stable")
        return instants[order], np.concatenate(places)[order], rows[order]

    def dropped(self, parts: Iterable[Part]) -> int:
        """How many rows of these parts gave way. An instant's several streams count as one."""
        counts = {stream: np.zeros(len(self.ticks), int) for stream in self._starts}
        for part in parts:
            counts[part.stream][part.instants[~part.kept]] += 1
        return int(np.max(list(counts.values()), axis=0).sum())

    def label(self, instant: int) -> str:
        tick = self.ticks[instant]
        return f"{tick:.7g} {self._unit}".strip() if self.by_time else f"step {tick}"


def _ranked_parts(
    owner: int, clock: Clock, instants: Array, competes: bool
) -> list[tuple[tuple[bool, int, str], Part]]:
    """The parts of an input, each with a key that sorts it after the parts that it replaces."""
    edges = [0, *(np.flatnonzero(np.diff(instants) <= 0) + 1).tolist(), len(instants)]
    ranked, start = [], 0
    for begin, end in itertools.pairwise(edges):
        rows = np.arange(begin, end)
        part = Part(owner, clock, rows, instants[begin:end], np.ones(len(rows), bool))
        # Within a file, what was written later is later, however far back it starts.
        start = max(start, part.first)
        ranked.append(((competes, start, clock.name), part))
    return ranked


def _instants(clocks: Sequence[Clock], by_time: bool) -> tuple[Array, Array]:
    """For all rows end to end, the number of their instant; and each instant's time or step."""
    known_steps = [clock.steps for clock in clocks if clock.steps is not None]
    steps = np.concatenate(known_steps) if len(known_steps) == len(clocks) else None
    if not by_time:
        if steps is None:
            raise _no_common_clock(clocks)
        ticks, instants = np.unique(steps, return_inverse=True)
        return instants, ticks
    known_times = [clock.times for clock in clocks if clock.times is not None]
    times = np.concatenate(known_times)
    if steps is not None and _count_one_run(steps, times):
        _, firsts, instants = np.unique(steps, return_index=True, return_inverse=True)
        return instants, times[firsts]
    spacings = np.concatenate([np.diff(own) for own in known_times])
    closest = spacings[spacings > 0].min(initial=np.inf)
    order = np.argsort(times, kind="stable")
    tolerance = TIME_TOLERANCE * np.abs(times[order][1:])
    if closest < np.inf:
        # Text files round more than float32 does; yet no two rows of a file are one instant.
        tolerance = tolerance.clip(closest / 1000, closest / 4)
    is_new = np.concatenate([[True], np.diff(times[order]) > tolerance])
    instants = np.empty(len(times), np.intp)
    instants[order] = np.cumsum(is_new) - 1
    return instants, times[order][is_new]


def _count_one_run(steps: Array, times: Array) -> bool:
    """Whether steps tell the same story as times. They are exact, where float32 times are not."""
    order = np.lexsort((times, steps))
    steps, times = steps[order], times[order]
    if steps[0] == steps[-1]:
        return False
    advances, elapsed = np.diff(steps), np.diff(times)
    tolerance = TIME_TOLERANCE * np.abs(times[1:])
    per_step = (times[-1] - times[0]) / (steps[-1] - steps[0])
    # Two steps share a time only where a float32 is too coarse to tell them apart.
    may_tie = advances * per_step <= 4 * tolerance
    is_later = (elapsed > tolerance) & (advances > 0)
    return bool((is_later | (may_tie & (np.abs(elapsed) <= tolerance))).all())


def _no_common_clock(clocks: Sequence[Clock]) -> InputError:
    stepless = next(clock for clock in clocks if clock.steps is None)
    timeless = next((clock for clock in clocks if clock.times is None), stepless)
    if stepless.times is None:
        advice = "; if it is the topology, give it with -t" if stepless.count == 1 else ""
        return InputError(f"--join needs times or steps, and {stepless.name} has neither{advice}")
    if timeless is stepless:
        return InputError(f"--timestep needs steps, and {stepless.name} has none")
    return InputError(
        f"--join cannot compare {timeless.name}, which has only steps, with {stepless.name}, "
        "which has only times"
    )


def review(timeline: Timeline, notices: Notices, yielding: int | None = None) -> None:
    """Warn of gaps and of overlaps that no restart explains."""
    parts = timeline.parts
    formats = {part.clock.format_name for part in parts}
    # A part may be missing from one stream while another goes on.
    for group in (parts, *([p for p in parts if p.clock.format_name == f] for f in formats)):
        _warn_of_gaps(timeline, group, notices)
    contested = [part for part in parts if not part.kept.all() and part.owner != yielding]
    for part in contested:
        _warn_of_odd_overlap(timeline, part, notices)


def _spacing(ticks: Array, part: Part) -> float:
    """The usual distance between rows. In a TRR file with several intervals, one of the longest."""
    distances = np.diff(ticks[part.instants])
    return float(np.quantile(distances, 0.9, method="higher")) if len(distances) else 0.0


def _is_gap(timeline: Timeline, before: Part, after: Part) -> bool:
    distance = timeline.ticks[after.first] - timeline.ticks[before.last]
    return bool(0 < 1.5 * max(_spacing(timeline.ticks, p) for p in (before, after)) < distance)


def _warn_of_gaps(timeline: Timeline, parts: Sequence[Part], notices: Notices) -> None:
    furthest, *others = sorted(parts, key=lambda part: part.first)
    for part in others:
        if part.first > furthest.last and _is_gap(timeline, furthest, part):
            notices.assumed(
                f"there is a gap from {timeline.label(furthest.last)}, where "
                f"{furthest.clock.name} ends, to {timeline.label(part.first)}, where "
                f"{part.clock.name} starts; is a part missing?",
                kind=f"gap before {part.clock.name}",
            )
        furthest = max(furthest, part, key=lambda each: each.last)


def _later_rivals(timeline: Timeline, part: Part) -> list[Part]:
    later = itertools.dropwhile(lambda each: each is not part, timeline.parts)
    return [each for each in later if each is not part and timeline.gives_way(part, each)]


def _warn_of_odd_overlap(timeline: Timeline, part: Part, notices: Notices) -> None:
    name = part.clock.name
    rivals = (each for each in _later_rivals(timeline, part) if each.first <= part.last)
    rival = next(rivals, None)
    if rival is None:
        return
    if rival.first == part.first and rival.owner != part.owner:
        notices.assumed(
            f"{name} and {rival.clock.name} both start at {timeline.label(part.first)}; "
            f"{rival.clock.name} is taken to be the later one, and replaces the other",
            kind=f"same start as {name}",
        )
    if part.kept[-1]:
        resumes = part.instants[np.flatnonzero(~part.kept)[-1] + 1]
        notices.assumed(
            f"{rival.clock.name} ends before {name}, which it restarts; "
            f"from {timeline.label(resumes)} the run goes on with {name}",
            kind=f"return to {name}",
        )


def is_taken_over(timeline: Timeline, cut: Part, notices: Notices) -> bool:
    """A killed job leaves half a frame, which is no loss if its restart writes that one again."""
    next_frame = timeline.ticks[cut.last] + 1.5 * _spacing(timeline.ticks, cut)
    for later in _later_rivals(timeline, cut):
        if timeline.ticks[later.first] <= next_frame and later.last > cut.last:
            notices.assumed(
                f"{cut.clock.name} is cut short after {timeline.label(cut.last)}, "
                f"and {later.clock.name} takes over"
            )
            return True
    return False
