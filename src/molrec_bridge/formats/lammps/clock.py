"""The time of each step of a LAMMPS run, worked out from its logs as LAMMPS itself counts it."""

from __future__ import annotations

import bisect
import fnmatch
import itertools
import math
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from molrec_bridge.errors import Notices
from molrec_bridge.formats.lammps.thermo import Table
from molrec_bridge.formats.source import Source
from molrec_bridge.formats.text import split_compression
from molrec_bridge.model.units import PRESETS, factor

# A log prints eight digits.
_TOLERANCE = 1e-6


class Span(NamedTuple):
    """Steps that share one timestep. Times are in the unit of the run's unit style."""

    first_step: float
    last_step: float
    first_time: float
    timestep: float

    def time_at(self, step: float) -> float:
        return self.first_time + (step - self.first_step) * self.timestep


class History(NamedTuple):
    """What a conversion knows of a run."""

    #: By its name, the tables of each log.
    logs: dict[str, list[Table]]
    #: The end of each record that the logs go on from.
    recorded: list[Span]


def span_of_frames(source: Source, style: str) -> Span | None:
    """The clock at the end of a record, if its last frames agree on a timestep."""
    count = source.length or 0
    numbers = sorted({0, *range(count)[-3:]}) if count > 1 else []
    states = [source.frame(number).state for number in numbers]
    known = [(s.step, s.time) for s in states if s.step is not None and s.time is not None]
    if not states or len(known) < len(states) or known[-2][0] >= known[-1][0]:
        return None
    steps, times = np.array(known, float).T
    times *= factor(source.units.label("time")[0], PRESETS[style]["time"])
    # Rounding gives back the number that the script had.
    timestep = float(f"{(times[-1] - times[-2]) / (steps[-1] - steps[-2]):.10g}")
    expected = times[-1] + (steps - steps[-1]) * timestep
    is_on_line = abs(times - expected) <= _TOLERANCE * times[-1]
    if not is_on_line[-3:].all():
        return None
    first = int(is_on_line.argmax())
    return Span(steps[first], steps[-1], times[first], timestep)


def spans_of(history: History, notices: Notices) -> dict[Table, Span]:
    """The span of each table that has one. A restart takes up the clock of the part before it."""
    spans: dict[Table, Span] = {}
    for name, tables in sorted(history.logs.items(), key=lambda log: _first_step(log[1][0])):
        previous: Span | None = None
        is_lost = False
        for table in tables:
            step = _first_step(table)
            if table.is_restart:
                known = [*history.recorded, *spans.values()]
                earlier = (span for span in reversed(known) if span.first_step <= step)
                previous, is_lost = next(earlier, None), False
            elif previous is not None and step < previous.last_step:
                previous = Span(step, step, 0.0, previous.timestep)  # as reset_timestep does
            span = _span(table, previous, is_lost)
            if span is not None:
                spans[table] = span
                is_after_gap = previous is None or step > previous.last_step
                if table.is_restart and is_after_gap and "time" not in table.keywords:
                    notices.assumed(
                        f"{name} begins at step {step:.0f} of an earlier run, whose timestep is "
                        "taken to be the same; give that run's log too if it was not"
                    )
            previous, is_lost = span, span is None
    return spans


def _first_step(table: Table) -> float:
    steps = table.column("step")
    return 0.0 if steps is None else float(steps[0])


def _span(table: Table, previous: Span | None, is_lost: bool) -> Span | None:
    """`is_lost` says that the time before this table is not known to follow from its steps."""
    steps, times = table.column("step"), table.column("time")
    if steps is None or table.is_timestep_variable:
        return None
    first, last = float(steps[0]), float(steps[-1])
    timestep = table.timestep or (previous.timestep if previous else None)
    if times is not None:
        if table.timestep is None and last > first:
            timestep = float(times[-1] - times[0]) / (last - first)
        span = Span(first, last, float(times[0]), timestep or math.nan)
        expected = span.first_time + (steps - first) * span.timestep
        return span if np.allclose(times, expected, rtol=_TOLERANCE, atol=0) else None
    if timestep is None:
        return None
    if table.stated_time is not None:
        return Span(first, last, table.stated_time, timestep)
    if previous is not None:
        return Span(first, last, previous.time_at(first), timestep)
    return None if is_lost and first else Span(first, last, first * timestep, timestep)


class DumpClock:
    """Gives the frames of one dump their times."""

    def __init__(self, spans: list[Span], name: str, notices: Notices) -> None:
        self._spans, self._name, self._notices = spans, name, notices
        self._last_step = max(span.last_step for span in spans)

    @classmethod
    def of(cls, name: str, history: History, notices: Notices) -> DumpClock | None:
        """None unless the logs give each step of the dump `name` one time."""
        known = spans_of(history, notices)
        tables = _while_dumping(name, itertools.chain(*history.logs.values()))
        spans = sorted(known[table] for table in tables if table in known)
        if len(spans) < len(tables):
            problem = "does not give one timestep for each run"
        elif not _agree(spans):
            problem = "has the same steps at different times"
        else:
            return cls(spans, name, notices)
        notices.assumed(
            f"{name} gets no times from the log, which {problem}; --timestep can give them"
        )
        return None

    def time_at(self, step: int) -> float:
        later = bisect.bisect_right(self._spans, float(step), key=lambda span: span.first_step)
        if not later or step > self._last_step:
            self._notices.assumed(
                f"{self._name} has steps outside its log; the timestep is taken to be the same"
            )
        return self._spans[max(0, later - 1)].time_at(step)


def _while_dumping(name: str, tables: Iterable[Table]) -> list[Table]:
    """The runs that wrote a dump of this name; failing that, any dump; failing that, all."""
    file_name = split_compression(os.path.basename(name))[0]

    def wrote_it(table: Table) -> bool:
        patterns = (split_compression(dump)[0].replace("%", "*") for dump in table.dumps)
        return any(fnmatch.fnmatchcase(file_name, pattern) for pattern in patterns)

    every = list(tables)
    return list(filter(wrote_it, every)) or [table for table in every if table.dumps] or every


def _agree(spans: list[Span]) -> bool:
    """Whether spans, in order of their first steps, give the steps they share the same times."""
    furthest = spans[0]
    for span in spans[1:]:
        if span.first_step <= furthest.last_step:
            for step in (span.first_step, min(span.last_step, furthest.last_step)):
                if not math.isclose(span.time_at(step), furthest.time_at(step), rel_tol=_TOLERANCE):
                    return False
        furthest = max(furthest, span, key=lambda each: each.last_step)
    return True
