"""LAMMPS logs: their thermo output as series, and the time of each step as LAMMPS counts it."""

from __future__ import annotations

import bisect
import fnmatch
import functools
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import OWN, Format, Job, Sample, Source
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.thermo import Log, Table
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.series import EnergySource, series, whole_lines
from molrec_bridge.formats.text import READ_ERRORS, split_compression
from molrec_bridge.model import Array
from molrec_bridge.model.series import Observable, joined_clock
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

# A log prints eight digits.
_TOLERANCE = 1e-6


class Span(NamedTuple):
    """Steps that share one timestep. Times are in the unit of the run's unit style."""

    first_step: float
    last_step: float
    first_time: float
    timestep: float

    def time_at(self, step: float) -> float:
        elapsed = step - self.first_step
        return self.first_time + (elapsed * self.timestep if elapsed else 0)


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
    known = list(history.recorded)
    for name, tables in sorted(history.logs.items(), key=lambda log: _first_step(log[1][0])):
        previous: Span | None = None
        is_lost = False
        for table in tables:
            step = _first_step(table)
            if table.is_restart:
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
            if table.is_timestep_variable:
                # Only a printed time says where the clock stands after it.
                printed = _printed_times(table)
                known += [Span(step, step, math.nan, math.nan), *printed]
                previous = printed[-1] if printed else None
            elif span is not None:
                known.append(span)
    return spans


def _printed_times(table: Table) -> list[Span]:
    """A span of one step for each row that has its time."""
    steps, times = table.column("step"), table.column("time")
    rows = () if steps is None or times is None else zip(steps, times, strict=True)
    return [Span(step, step, time, math.nan) for step, time in rows]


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
        start = table.stated_time
    elif previous is not None:
        start = previous.time_at(first)
    else:
        start = math.nan if is_lost and first else first * timestep
    return None if math.isnan(start + timestep) else Span(first, last, start, timestep)


class DumpClock:
    """Gives the frames of one dump their times."""

    def __init__(self, spans: list[Span], name: str, notices: Notices) -> None:
        self._spans, self._name, self._notices = spans, name, notices
        self._last_step = max(span.last_step for span in spans)

    @classmethod
    def of(
        cls, name: str, history: History, notices: Notices, steps: Iterable[int]
    ) -> DumpClock | None:
        """None unless the logs give each of the `steps` of the dump `name` one time.

        They are gone through only if a run has no fixed timestep.
        """
        known = spans_of(history, notices)
        tables = _while_dumping(name, itertools.chain(*history.logs.values()))
        spans = [known[table] for table in tables if table in known]
        uneven = [_printed_times(table) for table in tables if table not in known]
        points = list(itertools.chain(*uneven))
        printed = {point.first_step for point in points}

        def is_timed(step: int) -> bool:
            return step in printed or any(s.first_step <= step <= s.last_step for s in spans)

        is_complete = not uneven or (all(uneven) and all(map(is_timed, steps)))
        spans = sorted(spans + points)
        if not is_complete:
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


# By quantity, the keywords of `thermo_style` and the titles that LAMMPS prints for them.
_COLUMNS = {
    "energy": "pe ke etotal evdwl ecoul epair ebond eangle edihed eimp emol elong etail enthalpy "
    "ecouple econserve poteng kineng toteng e_vdwl e_coul e_pair e_bond e_angle e_dihed e_impro "
    "e_mol e_long e_tail",
    "temperature": "temp",
    "pressure": "press pxx pyy pzz pxy pxz pyz",
    "length": "lx ly lz xlo xhi ylo yhi zlo zhi xy xz yz xlat ylat zlat cella cellb cellc "
    "avecx avecy avecz bvecx bvecy bvecz cvecx cvecy cvecz",
    "volume": "vol volume",
    "density": "density",
    "force": "fmax fnorm",
    "time": "dt",
    "angle": "cellalpha cellbeta cellgamma",
    "processor time": "cpu cpuremain cpuleft",
}
_QUANTITIES = {word: quantity for quantity, words in _COLUMNS.items() for word in words.split()}
_FIXED_UNITS = {"angle": "degree", "processor time": "s"}


class _Piece(NamedTuple):
    """What one table adds to a series."""

    values: Array
    steps: Array | None
    times: Array | None
    keyword: str
    is_per_atom: bool


class LogSource(EnergySource):
    def _set_up(self) -> None:
        try:
            log = Log(whole_lines(self.path))
        except READ_ERRORS as error:
            raise InputError(f"{self.name} cannot be read as a LAMMPS log: {error}") from error
        if not log.tables:
            raise InputError(
                f"{self.name} has no thermo table: no run or minimization printed a row"
            )
        if len(log.unit_styles) > 1:
            raise InputError(
                f"{self.name} has runs in {' and '.join(sorted(log.unit_styles))} units; "
                "split it, and convert each part by itself"
            )
        self.tables = log.tables
        steps = log.tables[-1].column("step")
        end = "its last whole row" if steps is None else f"step {steps[-1]:.0f}"
        if log.error:
            self.job.notices.lost(f"{self.name}: the run failed after {end} ({log.error[:200]})")
        elif log.is_cut:
            self._announce_cut(end)
        for style in log.unit_styles:
            lammps.share_style(self.name, style, self.job)
        self.job.lammps_logs.append(self)
        self.method = method_document("LAMMPS", log.settings.version, log.settings.parameters())

    # A restart's log seldom states its units, and an input that is opened later may.
    @functools.cached_property
    def units(self) -> Units:  # type: ignore[override]
        return lammps.stored_units(self.job.lammps_units)

    def observables(self) -> dict[str, Observable]:
        if lammps.known_style(self.name, None, self.job) is None:
            self.job.notices.lost(
                f"{self.name} does not state its unit style, so its series have no units or times; "
                "give it with --lammps-units (real, metal, lj, ...)"
            )
        spans = spans_of(history_of(self.job), self.job.notices)
        found = {}
        for suffix, tables in _stages(self.tables).items():
            for name, pieces in self._pieces(tables, spans).items():
                found[name + suffix] = self._series(name, pieces)
        return found

    def _pieces(self, tables: list[Table], spans: dict[Table, Span]) -> dict[str, list[_Piece]]:
        pieces: dict[str, list[_Piece]] = defaultdict(list)
        is_default_per_atom = self.job.lammps_units == REDUCED
        for table in tables:
            steps, times = table.column("step"), self._times(table, spans.get(table))
            is_per_atom = is_default_per_atom if table.is_per_atom is None else table.is_per_atom
            columns = zip(table.names, table.keywords, table.rows().T, strict=True)
            by_name = {
                name: _Piece(values, steps, times, keyword, is_per_atom)
                for name, keyword, values in columns
                if keyword not in ("step", "time")
            }
            for name, piece in by_name.items():
                pieces[name].append(piece)
        for name in list(pieces):
            self._part_by_norm(name, pieces)
        return pieces

    def _part_by_norm(self, name: str, pieces: dict[str, list[_Piece]]) -> None:
        """Totals and values per atom must not share a series."""
        per_atom = [piece for piece in pieces[name] if piece.is_per_atom]
        totals = [piece for piece in pieces[name] if not piece.is_per_atom]
        if not (per_atom and totals):
            return
        if _QUANTITIES.get(totals[0].keyword) == "energy":
            pieces[name], pieces[f"{name} (per atom)"] = totals, per_atom
        elif totals[0].keyword.startswith(("c_", "f_")):
            self.job.notices.assumed(
                f"{self.name}: thermo_modify norm changes between runs; {name} is kept as printed, "
                "so if it is extensive, some of it is per atom"
            )

    def _times(self, table: Table, span: Span | None) -> Array | None:
        style = self.job.lammps_units
        if style is None or table.is_minimization:
            return None
        times, steps = table.column("time"), table.column("step")
        if span is not None and steps is not None:
            times = span.first_time + (steps - span.first_step) * span.timestep
        scale = factor(lammps.unit_of("time", style), self.units.labels["time"])
        return None if times is None else times * scale

    def _series(self, name: str, pieces: list[_Piece]) -> Observable:
        style, first = self.job.lammps_units, pieces[0]
        quantity = _QUANTITIES.get(first.keyword, "")
        unit = _FIXED_UNITS.get(quantity)
        if quantity and style and not unit:
            unit = lammps.unit_of(quantity, style)
        description = f"LAMMPS thermo column {name}"
        if quantity == "energy" and first.is_per_atom:
            description, unit = f"{description}, per atom", unit and f"{unit}/atom"
        elif first.keyword.startswith(("c_", "f_")) and first.is_per_atom:
            description += ", per atom if it is extensive"
        kept = _without_closing_repeats(pieces)
        times = joined_clock([piece.times for piece in pieces])
        steps = joined_clock([piece.steps for piece in pieces])
        return series(
            np.concatenate([piece.values for piece in pieces])[kept],
            description,
            unit,
            times=None if times is None else times[kept],
            steps=None if steps is None else steps[kept],
        )


def history_of(job: Job) -> History:
    """The LAMMPS logs of the conversion, and the records that a dump has put among them."""
    history = History({}, [])
    for source in job.lammps_logs:
        if isinstance(source, LogSource):
            history.logs[source.name] = source.tables
        elif job.lammps_units and (span := span_of_frames(source, job.lammps_units)):
            history.recorded.append(span)
    return history


def _stages(tables: list[Table]) -> dict[str, list[Table]]:
    """The tables that share a clock, under the suffix for the names of their series.

    Minimizations are kept apart from dynamics, and so are runs between which the step was set
    back. The last dynamics, or else the last minimization, needs no suffix.
    """
    stages: dict[bool, list[list[Table]]] = {True: [], False: []}
    last_steps = {True: 0.0, False: 0.0}
    for table in tables:
        kind, steps = table.is_minimization, table.column("step")
        is_set_back = steps is not None and steps[0] < last_steps[kind] and not table.is_restart
        if is_set_back or not stages[kind]:
            stages[kind].append([])
        stages[kind][-1].append(table)
        last_steps[kind] = 0.0 if steps is None else steps[-1]
    named = {"": (stages[False] or stages[True]).pop()}
    for number, stage in enumerate(stages[False], 1):
        named[f" (stage {number})"] = stage
    for number, stage in enumerate(stages[True], 1):
        named[" (minimization)" if number == 1 else f" (minimization {number})"] = stage
    return named


def _without_closing_repeats(pieces: list[_Piece]) -> Array:
    """Which rows to keep. A run opens on the step that closed the one before, and wins it.

    A `run 0` replaces nothing, since a script may make many on one step, each in a new state.
    """
    masks = [np.ones(len(piece.values), bool) for piece in pieces]
    for mask, piece, following in zip(masks, pieces, pieces[1:], strict=False):
        if piece.steps is not None and following.steps is not None and len(following.steps) > 1:
            mask[-1] = piece.steps[-1] != following.steps[0]
    return np.concatenate(masks)


def is_log(file: Sample) -> bool:
    """A log that the `log` command began has no banner, and is known by its first table."""
    banner = r"\s*LAMMPS \(\d+ \w+ \d{4}[^)\n]*\)\s"
    table = r"(?m)^(Per MPI rank memory allocation \(|Memory usage per processor =)"
    return bool(re.match(banner, file.text) or re.search(table, file.text))


LAMMPS_LOG = Format(
    OWN,
    "lammps-log",
    "LAMMPS log",
    patterns=("LOG.LAMMPS*",),
    recognises=is_log,
    reader=LogSource,
    checked_against="values that LAMMPS computes",
    checked_by="tests/engines/test_lammps_runs.py::"
    "test_each_thermo_style_gives_what_lammps_computed",
    note="Thermo output as observables. Gives its unit style and times to dumps beside it.",
)
