"""Observables that have a direction or a place, under `--fit` and `--center`.

A sample is moved as its frame was. Where no frame says how, a series stays as it is, under a
name that says so.
"""

from __future__ import annotations

import functools
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Step
from molrec_bridge.conversion.timeline import picoseconds
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import Source, StreamFrame
from molrec_bridge.model import Array
from molrec_bridge.model.quantities import (
    POINT,
    SCALAR,
    TIME_TOLERANCE,
    UNKNOWN,
    Components,
    Nature,
    components_among,
    nature_of,
)
from molrec_bridge.model.series import Observable, Timing, is_numeric, rows_of
from molrec_bridge.model.transforms import Motion
from molrec_bridge.model.units import REDUCED, factor

UNFITTED, UNCENTRED = " (unfitted)", " (uncentred)"
_MOST_NAMES = 3
#: A frame's place among those written, its time in ps and its step; its rotation; its shift in Å.
_ROW = np.dtype(
    [("place", "f8"), ("time", "f8"), ("step", "f8"), ("turn", "f8", (3, 3)), ("shift", "f8", 3)]
)


def _angstroms(unit: str) -> float:
    return 1.0 if unit == REDUCED else factor(unit, "angstrom")


class MotionLog:
    """What was done to each frame."""

    def __init__(self) -> None:
        self._numbers = array("d")

    def add(self, place: int, frame: StreamFrame, steps: Iterable[Step]) -> None:
        motions = (step.motion for step in steps if step.motion is not None)
        motion = functools.reduce(Motion.then, motions, Motion(None))
        state, units = frame.parts.state, frame.source.units
        time = np.nan if state.time is None else state.time * picoseconds(units)
        self._numbers.extend((place, time, np.nan if state.step is None else state.step))
        self._numbers.extend(motion.rotation.flat)
        self._numbers.extend(motion.shift * _angstroms(units.label("length")[0]))

    @property
    def rows(self) -> Array:
        return np.frombuffer(self._numbers, _ROW)

    def by_place(self, places: Array) -> Array:
        """The rows of the frames at these places."""
        return np.searchsorted(self.rows["place"], places)

    def by_clock(self, series: Observable, source: Source, by_step: bool) -> tuple[Array, Array]:
        """For each sample, the row of its frame or -1; and whether it lies among the frames."""
        rows, nowhere = self.rows, np.full(len(series.values), -1)
        has_times = series.times is not None and np.isfinite(rows["time"]).any()
        if series.times is not None and has_times and not (by_step and series.steps is not None):
            samples, ticks = np.multiply(series.times, picoseconds(source.units)), rows["time"]
            margins = 2 * TIME_TOLERANCE * np.abs(samples)
        elif series.steps is not None and len(rows):
            samples, ticks, margins = series.steps, rows["step"], np.zeros(len(series.steps))
        else:
            return nowhere, nowhere < 0
        order = np.argsort(ticks, kind="stable")
        first = np.searchsorted(ticks[order], samples - margins)
        beyond = np.searchsorted(ticks[order], samples + margins, side="right")
        found, last = (order[np.clip(at, 0, len(order) - 1)] for at in (first, beyond - 1))
        # Runs that each start their own clock have several frames for one time.
        is_alike = np.isclose(rows["turn"][found], rows["turn"][last], atol=1e-3).all(axis=(1, 2))
        return np.where((first < beyond) & is_alike, found, -1), (beyond > 0) & (first < len(order))


class _Directed(NamedTuple):
    """One observable with a direction, or several that are the numbers of one such quantity."""

    names: list[str]
    nature: Nature
    components: Components | None = None


def _directed_among(observables: Mapping[str, Observable]) -> Iterator[_Directed]:
    single = []
    for name, series in observables.items():
        shape = np.shape(series.values)[int(series.time_dependent) :]
        if name.endswith((UNFITTED, UNCENTRED)) or not is_numeric(series):
            continue
        if not shape:
            single.append(name)
        # There may be one value for each atom, or for each bin.
        natures = [
            nature_of(text, shape[-n:]) for text in (name, series.description) for n in (2, 1)
        ]
        if known := [nature for nature in natures if nature not in (SCALAR, UNKNOWN)]:
            yield _Directed([name], known[0])
        elif shape[-1:] == (3,):
            yield _Directed([name], UNKNOWN)
    for components in components_among(tuple(single), per_atom=False):
        yield _Directed([n for n in components.names if n in single], components.nature, components)


class MovedObservables:
    """The observables of one input, with their timings, once its frames have been moved."""

    def __init__(self, source: Source, timings: Mapping[str, Timing]) -> None:
        self._source, self._given = source, source.observables()
        self.timings = dict(timings)
        #: Those that are not as the input has them.
        self.changed: dict[str, Observable] = {}

    def __getitem__(self, name: str) -> Observable:
        return self.changed[name] if name in self.changed else self._given[name]

    def follow(
        self,
        log: MotionLog,
        taken: tuple[Array, Array],
        request: Request,
        is_turned: bool,
        notices: Notices,
    ) -> None:
        """`taken` has the places in the output of the input's frames, and their numbers."""
        suffix, flag = (UNFITTED, "--fit") if is_turned else (UNCENTRED, "--center")
        is_cut = request.asks_for("time") or (request.frames.start, request.frames.stop) != (
            None,
            None,
        )
        unmoved, unknown = [], []
        for directed in _directed_among(self._given):
            if not is_turned and directed.nature is not POINT:
                continue
            if directed.nature is UNKNOWN:
                unknown += directed.names
                continue
            first, timing = self._given[directed.names[0]], self.timings[directed.names[0]]
            moved, is_whole = {}, False
            if timing is Timing.PER_FRAME:
                has_row = taken[1] < len(first.values)
                places, numbers = (each[has_row] for each in taken)
                moved = self._moved(directed, numbers, log.rows[log.by_place(places)])
                is_whole = bool(moved)
            elif timing is Timing.CLOCKED:
                rows, is_among = log.by_clock(first, self._source, request.asks_for("timestep"))
                numbers = np.flatnonzero(rows >= 0)
                moved = (
                    self._moved(directed, numbers, log.rows[rows[numbers]]) if len(numbers) else {}
                )
                moved = {name: rows_of(series, numbers) for name, series in moved.items()}
                is_whole = bool(moved and (rows[is_among | (not is_cut)] >= 0).all())
            for name in () if is_whole else directed.names:
                self.changed[name + suffix], self.timings[name + suffix] = self._given[name], timing
                unmoved.append(name)
                if name not in moved:
                    del self.timings[name]
            self.changed |= moved
        if unmoved:
            notices.assumed(
                f"{flag} can move only the samples that have a frame, so {listed(unmoved)} of "
                f"{self._source.name} are kept as they were, as NAME{suffix}",
                kind=suffix,
            )
        if unknown:
            notices.lost(
                f"--fit does not turn {listed(unknown)} of {self._source.name}, as neither name "
                "nor description says that it is a vector or a tensor"
            )

    def _moved(self, directed: _Directed, numbers: Array, motions: Array) -> dict[str, Observable]:
        """The series with these rows moved, each by its own motion; none if that cannot be."""
        series = {name: self._given[name] for name in directed.names}
        values = {n: np.array(s.values, np.result_type(s.values, 1.0)) for n, s in series.items()}
        unit = series[directed.names[0]].unit or self._source.units.label("length")[0]
        try:
            scale = _angstroms(unit) if directed.nature is POINT else 1
        except InputError:
            return {}
        if len({each.shape for each in values.values()}) > 1:
            return {}
        for number, turn, shift in zip(numbers, motions["turn"], motions["shift"], strict=True):
            motion, at = Motion(turn, shift / scale), slice(number, number + 1)
            own = {name: rows[at] for name, rows in values.items()}
            if directed.components is None:
                moved = {name: motion.moved(row, directed.nature) for name, row in own.items()}
            elif (moved := motion.components(directed.components, own)).keys() != own.keys():
                return {}
            for name, row in moved.items():
                values[name][at] = row
        return {name: replace(series[name], values=values[name]) for name in series}


def listed(names: list[str]) -> str:
    shown, more = ", ".join(map(repr, names[:_MOST_NAMES])), len(names) - _MOST_NAMES
    return f"{shown} and {more} more" if more > 0 else shown
