"""Series with times or steps of their own, such as energies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from molrec_bridge.conversion.inputs import warn_of_clock
from molrec_bridge.conversion.plan import Run
from molrec_bridge.conversion.steps.times import TimeRange, Timestep, within
from molrec_bridge.conversion.timeline import Clock, Timeline, picoseconds, review
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.energies.series import joined_clock
from molrec_bridge.formats.source import Source
from molrec_bridge.model import Array
from molrec_bridge.model.series import Observable, rows_of
from molrec_bridge.model.units import REDUCED, Units, factor


class Piece(NamedTuple):
    """What one input has of an observable."""

    source: Source
    observable: Observable


class ClockedSeries:
    """Does to series what the run did to its frames. Times come out in `units`."""

    def __init__(self, run: Run, units: Units, notices: Notices) -> None:
        self._run, self._units, self._notices = run, units, notices
        #: The most samples that one series lost to a later part.
        self.dropped = 0

    def joined(self, name: str, pieces: Sequence[Piece]) -> Observable:
        own = [piece for piece in pieces if piece.source is self._run.continued]
        new = [self._timed(piece) for piece in pieces if piece.source is not self._run.continued]
        if not new:
            return own[0].observable
        # Overlaps go first, or a cut could bare rows that a later part has replaced.
        series = self._in_one(name, new, has_record=False)
        series = rows_of(series, self._chosen_rows(name, series))
        if not own:
            return series
        added = Piece(new[0].source, series)
        return self._in_one(name, [self._timed(own[0]), added], has_record=True)

    def _timed(self, piece: Piece) -> Piece:
        """The piece with its times in the output's unit, and from its steps if that is asked."""
        source, series = piece
        timestep = self._run.steps.get("timestep")
        times = series.times
        is_new = source is not self._run.continued
        if is_new and isinstance(timestep, Timestep) and series.steps is not None:
            times = series.steps * timestep.length.in_units(source.units, source.name)
        elif is_new and isinstance(timestep, Timestep) and timestep.changes_times:
            self._notices.lost(
                f"--timestep changes the times of the frames, but the observables of "
                f"{source.name} that have no steps keep their own"
            )
        if times is not None:
            given, wanted = (u.label("time", "time")[0] for u in (source.units, self._units))
            if (given == REDUCED) != (wanted == REDUCED):
                raise InputError(
                    f"{source.name} has its times in {given} units, and the output in {wanted}; "
                    "reduced units cannot be mixed with others, so give the frames in a format "
                    "that takes a unit style, such as a dump, or convert the series by themselves"
                )
            times = np.multiply(times, factor(given, wanted), dtype=np.float64)
        return Piece(source, replace(series, times=times))

    def _in_one(self, name: str, pieces: Sequence[Piece], has_record: bool) -> Observable:
        filled = [piece for piece in pieces if len(piece.observable.values)] or pieces[:1]
        series = _concatenated(name, filled)
        if not len(series.values):
            return series
        clocks = [
            Clock.of(source.name, len(each.values), each.times, each.steps, self._units)
            for source, each in filled
        ]
        if not self._run.join:
            self._check_order(clocks)
            return series
        yielding = 0 if has_record and filled[0] is pieces[0] else None
        timeline = Timeline(clocks, yielding=yielding)
        review(timeline, self._notices, yielding)
        _, places, rows = timeline.entries()
        offsets = np.cumsum([0, *(clock.count for clock in clocks)])
        starts = np.array([offsets[part.owner] for part in timeline.parts])
        self.dropped = max(self.dropped, len(series.values) - len(rows))
        return rows_of(series, starts[places] + rows)

    def _check_order(self, clocks: Sequence[Clock]) -> None:
        for before, after in itertools.pairwise(clocks):
            names = before.name, after.name
            if before.times is not None and after.times is not None:
                warn_of_clock(names, "time", before.times[-1], after.times[0], self._notices)
            elif before.steps is not None and after.steps is not None:
                warn_of_clock(names, "step", before.steps[-1], after.steps[0], self._notices)

    def _chosen_rows(self, name: str, series: Observable) -> Array:
        run, chosen = self._run, np.ones(len(series.values), bool)
        span = run.steps.get("time")
        at_start, at_end = run.cut_ends
        if isinstance(span, TimeRange) and series.times is not None:
            chosen &= within(series.times, *span.bounds(self._units, name))
        elif isinstance(span, TimeRange):
            at_start, at_end = at_start or span.low is not None, at_end or span.high is not None
        if at_start or at_end:
            chosen &= self._among_frames(name, series, at_start, at_end)
        return chosen

    def _among_frames(self, name: str, series: Observable, at_start: bool, at_end: bool) -> Array:
        """Which samples lie between the first frame and the last, on the sides that were cut."""
        ends = self._run.ends
        times = [
            parts.state.time * picoseconds(source.units) / picoseconds(self._units)
            for source, parts in ends
            if parts.state.time is not None
        ]
        steps = [parts.state.step for _, parts in ends if parts.state.step is not None]
        if ends and series.times is not None and len(times) == len(ends):
            low, high = min(times), max(times)
            return within(
                series.times, low if at_start else -math.inf, high if at_end else math.inf
            )
        if ends and series.steps is not None and len(steps) == len(ends):
            is_before = at_start & (series.steps < min(steps))
            return ~(is_before | (at_end & (series.steps > max(steps))))
        if not ends:
            raise InputError(
                f"--time needs times, and {name!r} has only steps; --timestep makes times of them"
            )
        self._notices.lost(
            f"the observable {name!r} shares no clock with the frames, so it is kept whole, and "
            "does not follow the frames chosen",
            kind="series without a shared clock",
        )
        return np.ones(len(series.values), bool)


def _concatenated(name: str, pieces: Sequence[Piece]) -> Observable:
    series = [piece.observable for piece in pieces]
    times = joined_clock([each.times for each in series])
    steps = joined_clock([each.steps for each in series])
    if times is None and steps is None:
        names = ", ".join(piece.source.name for piece in pieces)
        raise InputError(
            f"{name!r} has only times in some of {names}, and only steps in others; "
            "--timestep makes times of steps"
        )
    values = np.concatenate([each.values for each in series])
    return replace(series[0], values=values, times=times, steps=steps)
