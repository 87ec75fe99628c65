"""Which rows of which inputs make up a run. This works on clocks alone, for frames and series.

An input is cut into *parts* wherever its clock fails to advance. A part gives way to any later
part of the same *stream* over the span of that one. Parts of different streams, such as an XTC
file and a TRR file, stand side by side, and their rows for one *instant* belong together.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from molrec_bridge.conversion.joining.clock import Clock
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.model.quantities import TIME_TOLERANCE

_RECORD = "mrec"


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
        ranked = [
            ranked_part
            for owner, own in enumerate(np.split(instants, ends[:-1]))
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
