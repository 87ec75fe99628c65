"""The observables of a conversion: which the output gets, joined and cut as its frames are."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from molrec_bridge.conversion.inputs import frame_of, warn_of_clock
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.conversion.resuming import flags_of
from molrec_bridge.conversion.runs import Piece, Runs
from molrec_bridge.conversion.steps.times import TimeRange, Timestep
from molrec_bridge.conversion.timeline import Clock, Timeline, picoseconds, review
from molrec_bridge.conversion.turning import MovedObservables, listed
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import Source, StreamFrame
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.series import (
    SUMS,
    Observable,
    Ticks,
    Timing,
    continuing,
    end_to_end,
    for_frames,
    is_numeric,
    rows_among,
    rows_of,
    within,
)
from molrec_bridge.model.units import REDUCED, Units, factor


def _timings_in(source: Source) -> dict[str, Timing]:
    """The observables of an input. The values of a record's are not read for this."""
    if not isinstance(source, RecordSource):
        return {
            name: Timing.FIXED if each.times is None and each.steps is None else Timing.CLOCKED
            for name, each in source.observables().items()
        }
    section = source.observables()
    timings = dict.fromkeys(section, Timing.FIXED)
    timings |= dict.fromkeys(section.with_own_clock(), Timing.CLOCKED)
    for name, rows in section.without_clock().items():
        # Frames that were appended since have no rows.
        timings[name] = Timing.PER_FRAME if rows <= (source.length or 0) else Timing.UNALIGNED
    return timings


def _placed_in_runs(
    plan: Plan, found: dict[Source, MovedObservables], notices: Notices
) -> dict[Source, dict[str, tuple[str, Observable]]]:
    """What `Runs.placed` says of each input. A lone one's series are not read for this."""
    clocked = {
        source: names
        for source, own in found.items()
        if (names := [name for name, timing in own.timings.items() if timing == Timing.CLOCKED])
    }
    if len(clocked) < 2:
        return {}
    runs = Runs(list(clocked), plan.dropped > 1, notices)
    return {
        source: runs.placed(source, {name: found[source][name] for name in names})
        for source, names in clocked.items()
    }


class OutputObservables:
    """The observables to write, once the frames of `plan` have been.

    `base` is the record whose observables the output has already: the one that it continues, or
    is a copy of. `units` are the output's.
    """

    def __init__(
        self, plan: Plan, base: RecordSource | None, units: Units, notices: Notices
    ) -> None:
        self._plan, self._base, self._notices = plan, base, notices
        self.clocked = ClockedSeries(plan, units, notices)
        self._groups: dict[str, tuple[Timing, list[Piece]]] = {}
        self._staying: set[str] = set()
        others = [source for source in plan.inputs.sources if source is not base]
        found = {source: self._moved(source) for source in ([base] if base else []) + others}
        given = {name for source in others for name in found[source].timings}
        #: Those of the base that the output must not have under their names.
        self.renamed = set(base.observables()) - found[base].timings.keys() if base else set()
        self._changed = set(found[base].changed) if base else set()
        given |= self._changed
        placed = _placed_in_runs(plan, found, notices)
        given |= {name for source in others for name, _ in placed.get(source, {}).values()}
        for source, own in found.items():
            for name, timing in own.timings.items():
                if source is base and name not in given and self._stays(source, name, timing):
                    self._staying.add(name)
                elif name in placed.get(source, {}):
                    stored_name, series = placed[source][name]
                    self._add(stored_name, timing, Piece(source, series))
                else:
                    self._add(
                        self._name_for(source, name, timing), timing, Piece(source, own[name])
                    )

    def _moved(self, source: Source) -> MovedObservables:
        plan, own = self._plan, MovedObservables(source, _timings_in(source))
        # Energies that come after their frames are too late to be turned with them.
        is_late = plan.continued is not None and not plan.inputs.with_frames
        flags = flags_of(plan.continued) if plan.continued and is_late else plan.steps.keys()
        if source is not plan.continued and "fit" in flags:  # sums over steps cannot be turned
            own.timings = {n: t for n, t in own.timings.items() if not n.startswith(SUMS)}
        if source is not plan.continued and ("fit" in flags or "center" in flags):
            taken = plan.frames_taken(source)
            own.follow(plan.motions, taken, plan.request, "fit" in flags, self._notices)
        return own

    def _stays(self, base: Source, name: str, timing: Timing) -> bool:
        """Whether an observable that only the base has is right as it is."""
        plan = self._plan
        if base is plan.continued:
            return timing != Timing.PER_FRAME or plan.continuation is None
        if timing == Timing.UNALIGNED and not plan.keeps_every_frame:
            self._notices.lost(
                f"{base.name}: the observable {name!r} has more values than frames, so it is kept "
                "whole, and does not follow the frames chosen"
            )
        if timing in (Timing.UNALIGNED, Timing.FIXED):
            return True
        return plan.keeps_every_frame and len(plan.inputs.with_frames) == 1

    def _name_for(self, source: Source, name: str, timing: Timing) -> str:
        """A result of one record is not true of a merged one, so its name says whose it is."""
        is_merged = isinstance(source, RecordSource) and source is not self._base
        if is_merged and timing not in (Timing.CLOCKED, Timing.PER_FRAME):
            return f"{name} ({os.path.basename(os.path.normpath(source.name))})"
        return name

    def _add(self, name: str, timing: Timing, piece: Piece) -> None:
        own_name = name
        while name in self._groups or name in self._staying:
            known_timing, pieces = self._groups.get(name, (None, []))
            is_series = known_timing == timing and timing in (Timing.CLOCKED, Timing.PER_FRAME)
            if is_series and (alike := continuing(piece.observable, pieces[0].observable)):
                pieces.append(Piece(piece.source, alike))
                return
            name = f"{name} ({os.path.basename(piece.source.name)})"
        if name != own_name:
            self._notices.assumed(
                f"{own_name!r} in {piece.source.name} does not continue the observable of that "
                f"name before it, so it is stored as {name!r}"
            )
        self._groups[name] = timing, [piece]

    def observables(self) -> dict[str, Observable]:
        found = {}
        for name, (timing, pieces) in self._groups.items():
            if timing == Timing.CLOCKED:
                found[name] = self.clocked.joined(name, pieces)
            elif timing == Timing.PER_FRAME:
                found[name] = self._per_frame(name, pieces)
            elif pieces[0].source is not self._base or name in self._changed:
                found[name] = pieces[0].observable
        is_empty = not any(np.size(observable.values) for observable in found.values())
        if is_empty and "time" in self._plan.steps and not self._plan.inputs.with_frames:
            raise InputError("--time picks none of the samples")
        _warn_of_replaced_frames(self._plan, self._staying, self._notices)
        for source in self._plan.inputs.sources:
            _warn_of_changed_atoms(self._plan, source, self._notices)
        return found

    def staying(self) -> dict[str, Observable]:
        """Those of the base that are right as they are, and so are not among `observables`."""
        stored = self._base.observables() if self._base else dict[str, Observable]()
        return {name: stored[name] for name in sorted(self._staying)}

    def _per_frame(self, name: str, pieces: Sequence[Piece]) -> Observable:
        """The series with a row for each frame of the output, from that frame's own input."""
        origins, start = np.full(self._plan.length_of_output, -1), 0
        for source, observable in pieces:
            places, numbers = self._plan.frames_taken(source)
            origins[places] = np.where(numbers < len(observable.values), start + numbers, -1)
            start += len(observable.values)
        series = for_frames(end_to_end([piece.observable for piece in pieces]), origins)
        if missing := np.sum(origins < 0):
            self._notices.lost(
                f"the observable {name!r} has no value for {missing} of the {len(origins)} frames, "
                f"whose inputs lack it; it is {'NaN' if is_numeric(series) else 'empty'} there"
            )
        return series

    def count_from_inputs(self) -> int:
        if self._base is not self._plan.continued:
            return len(self._groups) + len(self._staying)
        groups = (pieces for _, pieces in self._groups.values())
        return sum(pieces[-1].source is not self._base for pieces in groups)


class ClockedSeries:
    """Does to series what the run did to its frames. Times come out in `units`."""

    def __init__(self, plan: Plan, units: Units, notices: Notices) -> None:
        self._plan, self._units, self._notices = plan, units, notices
        #: The most samples that one series lost to a later part.
        self.dropped = 0

    def joined(self, name: str, pieces: Sequence[Piece]) -> Observable:
        own = [piece for piece in pieces if piece.source is self._plan.continued]
        new = [self._timed(piece) for piece in pieces if piece.source is not self._plan.continued]
        if not new:
            return own[0].observable
        # Overlaps go first, or a cut could bare rows that a later part has replaced.
        series = self._in_one(name, new, has_record=False)
        series = rows_of(series, self._chosen_rows(name, series))
        if not own:
            return series
        added = Piece(new[0].source, series)
        return self._in_one(name, [self._timed(own[0]), added], has_record=True)

    def cut(self, name: str, source: Source, series: Observable) -> Observable:
        return self.joined(name, [Piece(source, series)]) if series.steps is not None else series

    def _timed(self, piece: Piece) -> Piece:
        """The piece with its times in the output's unit, and from its steps if that is asked."""
        source, series = piece
        timestep = self._plan.steps.get("timestep")
        times = series.times
        is_new = source is not self._plan.continued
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
        series = end_to_end([piece.observable for piece in filled])
        if series.times is None and series.steps is None:
            names = ", ".join(piece.source.name for piece in filled)
            raise InputError(
                f"{name!r} has only times in some of {names}, and only steps in others; "
                "--timestep makes times of steps"
            )
        if not len(series.values):
            return series
        clocks = [
            Clock.of(source.name, len(each.values), each.times, each.steps, self._units)
            for source, each in filled
        ]
        if not self._plan.request.join:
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
        plan, chosen = self._plan, np.ones(len(series.values), bool)
        span = plan.steps.get("time")
        at_start, at_end = plan.cut_ends
        if isinstance(span, TimeRange) and series.times is not None:
            chosen &= within(series.times, *span.bounds(self._units, name))
        elif isinstance(span, TimeRange):
            at_start, at_end = at_start or span.low is not None, at_end or span.high is not None
        if at_start or at_end:
            chosen &= self._among_frames(name, series, at_start, at_end)
        return chosen

    def _among_frames(self, name: str, series: Observable, at_start: bool, at_end: bool) -> Array:
        """Which samples lie between the first frame and the last, on the sides that were cut."""
        rows = rows_among(series, _ticks(self._plan.ends, self._units), at_start, at_end)
        if rows is not None:
            return rows
        if not self._plan.ends:
            raise InputError(
                f"--time needs times, and {name!r} has only steps; --timestep makes times of them"
            )
        self._notices.lost(
            f"the observable {name!r} shares no clock with the frames, so it is kept whole, and "
            "does not follow the frames chosen",
            kind="series without a shared clock",
        )
        return np.ones(len(series.values), bool)


def _ticks(frames: Sequence[StreamFrame], units: Units) -> Ticks:
    """The clock of some frames, with the times in `units`."""
    times = [
        parts.state.time and parts.state.time * picoseconds(source.units) / picoseconds(units)
        for source, parts, _ in frames
    ]
    return Ticks.of(times, [frame.parts.state.step for frame in frames])


def _warn_of_replaced_frames(plan: Plan, staying: set[str], notices: Notices) -> None:
    """`staying` are the observables of the continued record that no input renews."""
    record = plan.continued
    # A restart repeats the frame that it starts from, so that one alone changes nothing.
    if record is None or plan.continuation is None or plan.continuation.dropped < 2:
        return
    section = record.observables()
    clocked = sorted(staying.intersection(section.with_own_clock()))
    old_end = frame_of(record, record.count() - 1)
    marks = _ticks([plan.ends[0], plan.ends[-1], old_end], record.units)
    if names := [name for name in clocked if _is_of_replaced_frames(section[name], marks)]:
        notices.lost(
            f"{record.name} keeps the values of {listed(names)} from the frames that were "
            "replaced; add the new part's energies with --join time, or repeat the analysis"
        )


def _is_of_replaced_frames(series: Observable, marks: Ticks) -> bool:
    """`marks` are the first new frame, the last new frame, and the last that the record had."""
    if (shared := marks.shared_with(series)) is None:
        return False
    samples, (start, end, old_end) = shared
    # Energies that were added ahead of their frames are the new part's own.
    is_renewed = end > old_end and within(samples, end, math.inf).any()
    return not is_renewed and bool(within(samples, start, end).any())


def _warn_of_changed_atoms(plan: Plan, source: Source, notices: Notices) -> None:
    """`--select` works on frames, and leaves an input's observables as they are."""
    if "select" not in plan.steps:
        return
    shapes = {
        name: np.shape(observable.values)[int(observable.time_dependent) :]
        for name, observable in source.observables().items()
    }
    if source.has_frames and shapes:
        first = next(source.read(slice(1)), Parts(source.system, Frame()))
        count = first.atom_count()
        names = [name for name, shape in shapes.items() if shape[:1] == (count,)]
        if names and plan.atoms != (count, count):
            notices.lost(
                f"--select does not cut observables, so {listed(names)} of {source.name} will "
                f"have values for all {count} atoms"
            )
