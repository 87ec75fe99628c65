"""Observables, and how the rows of a series go with frames.

Whatever cuts, picks, reorders or joins frames asks this module for the series that go with the
result. Times must be in one unit by then.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError
from molrec_bridge.model.block import Array
from molrec_bridge.model.quantities import TIME_TOLERANCE
from molrec_bridge.model.units import factor

#: Keys of `Observable.extra`: what tells a series from those of another run in the same record,
#: and the thermodynamic state that its file states, such as a λ window.
RUN, STATE = "run", "state"
#: The observable with GROMACS's sums over the steps between the samples of its terms.
SUMS = "Sums between samples"


@dataclass(eq=False)
class Observable:
    """A result kept with the record.

    Parameters
    ----------
    values : array_like
        A single value, or an array of any shape.
    description : str
    unit : str, optional
    time_dependent : bool, default False
        Whether the first axis is time. Without `times` or `steps`, it has a row for each frame,
        or for the first ones if more were appended.
    axes : list of str, optional
        The names of the trailing axes.
    target : str, optional
        The block whose rows the values belong to, such as ``/system/atoms``.
    kind : str, optional
        ``scalar`` or ``vector``. By default it follows from the shape.
    extra : dict, optional
        Further keys for the observable's document.
    times : array_like, optional
        For a series on a clock of its own: the time of each row, in the record's unit of time.
    steps : array_like, optional
        Likewise, the step of each row. Either of the two makes the observable time-dependent.
    """

    values: Array
    description: str
    unit: str | None = None
    time_dependent: bool = False
    axes: list[str] | None = None
    target: str | None = None
    kind: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    times: Array | None = None
    steps: Array | None = None


def rows_of(observable: Observable, rows: slice | Array) -> Observable:
    """Some rows of a time-dependent observable, with their times and steps."""
    times, steps = observable.times, observable.steps
    return replace(
        observable,
        values=observable.values[rows],
        times=None if times is None else times[rows],
        steps=None if steps is None else steps[rows],
    )


class Timing(Enum):
    """What ties an observable to the frames."""

    CLOCKED = "has times or steps of its own"
    PER_FRAME = "has a row for each frame"
    UNALIGNED = "depends on time, but nothing says how"
    FIXED = "does not depend on time"


class Ticks(NamedTuple):
    """The times and the steps of some frames. Either is None if the frames cannot be told by it."""

    times: Array | None
    steps: Array | None

    @classmethod
    def of(cls, times: Sequence[float | None], steps: Sequence[int | None]) -> Ticks:
        """From each frame's own time and step. A clock counts only if every frame has it."""
        return cls(*(np.array(c) if c and None not in c else None for c in (times, steps)))

    def shared_with(self, series: Observable) -> tuple[Array, Array] | None:
        """The series' ticks and the frames', on a clock that both have. Times come first."""
        for samples, frames in (series.times, self.times), (series.steps, self.steps):
            if samples is not None and frames is not None:
                return samples, frames
        return None


def within(ticks: ArrayLike, low: float, high: float) -> Array:
    """Which times lie from `low` to `high`, even if rounding has put them just outside."""
    given = np.asarray(ticks, np.float64)
    narrow = given.astype(np.float32)
    margin = np.where(narrow == given, np.spacing(np.abs(narrow)), TIME_TOLERANCE * np.abs(given))
    inside: Array = (given + margin >= low) & (given - margin <= high)
    return inside


def rows_among(
    series: Observable, frames: Ticks, cuts_start: bool = True, cuts_end: bool = True
) -> Array | None:
    """Which rows lie from the earliest of the frames to the latest. None without a shared clock.

    At an end that is not cut, the rows beyond the frames count too.
    """
    if (shared := frames.shared_with(series)) is None:
        return None
    samples, ticks = shared
    low, high = ticks.min() if cuts_start else -math.inf, ticks.max() if cuts_end else math.inf
    if samples is series.times:
        return within(samples, low, high)
    return np.asarray((samples >= low) & (samples <= high))


def rows_up_to(series: Observable, frames: Ticks, length: int) -> Array | None:
    """Which rows come no later than the first `length` of all the frames. None if nothing tells.

    In runs that were put end to end, each part starts its own clock.
    """
    if not length or not len(series.values):
        return np.zeros(len(series.values), bool)
    if frames.times is not None and np.isnan(frames.times[length - 1]):
        frames = Ticks(None, frames.steps)
    if (shared := frames.shared_with(series)) is None:
        return None
    samples, ticks = shared
    end = ticks[length - 1]
    # A time that was stored in single precision may fall just short of the same instant.
    is_early: Array = samples <= end + (abs(end) * TIME_TOLERANCE if samples is series.times else 0)
    frame_parts, sample_parts = _part_numbers(ticks), _part_numbers(samples)
    last_part = frame_parts[length - 1]
    if frame_parts[-1] == 0 or last_part == sample_parts[-1] == 0:
        return is_early
    if frame_parts[-1] != sample_parts[-1]:
        return None
    return np.where(sample_parts == last_part, is_early, sample_parts < last_part)


def _part_numbers(ticks: Array) -> Array:
    """For each tick, how often the clock has run backwards so far."""
    known = np.flatnonzero(~np.isnan(ticks))
    starts = known[1:][ticks[known[1:]] < ticks[known[:-1]]]
    return np.searchsorted(starts, np.arange(len(ticks)), side="right")


def end_to_end(pieces: Sequence[Observable]) -> Observable:
    """One series, described as the first piece is. It keeps a clock only if all pieces have it."""
    return replace(
        pieces[0],
        values=np.concatenate([piece.values for piece in pieces]),
        times=joined_clock([piece.times for piece in pieces]),
        steps=joined_clock([piece.steps for piece in pieces]),
    )


def joined_clock(pieces: Sequence[Array | None]) -> Array | None:
    """The times or the steps of the pieces of a series, end to end; None unless all have them."""
    known = [piece for piece in pieces if piece is not None]
    return np.concatenate(known) if len(known) == len(pieces) else None


def for_frames(series: Observable, origins: Array) -> Observable:
    """A series with a row for each frame, once the frames have been picked, reordered or added to.

    `origins` has the old row of each frame. A frame whose origin is -1 gets NaN or a blank.
    """
    values, is_known = series.values, origins >= 0
    if is_known.all():
        return rows_of(series, origins)
    shape = len(origins), *values.shape[1:]
    if is_numeric(series):
        rows = np.full(shape, np.nan, np.result_type(values.dtype, 1.0))
    else:
        rows = np.full(shape, "", values.dtype)
    rows[is_known] = values[origins[is_known]]
    return replace(series, values=rows)


def for_edited_run(series: Observable, old: Ticks, new: Ticks, origins: Array) -> Observable | None:
    """A series on a clock of its own, after an edit of the frames. None if it stays as it is.

    `origins` is as for `for_frames`. Rows that were all taken at frames go where those go. A
    series with rows between the frames keeps its order, and is cut where their span is.
    """
    if old.times is not None and np.isnan(old.times).any():
        old = Ticks(None, old.steps)
    if (shared := old.shared_with(series)) is None or not len(series.values):
        return None
    (samples, ticks), (places,) = shared, (origins >= 0).nonzero()
    kept = origins[places]
    if (rows := _row_at_each_tick(samples, ticks, samples is series.times)) is not None:
        is_sampled = rows[kept] >= 0
        places, kept = places[is_sampled], kept[is_sampled]
        moved = rows_of(series, rows[kept])
        times, steps = (
            own
            if own is None or then is None or now is None
            else own + np.nan_to_num(now[places] - then[kept])
            for own, then, now in zip((moved.times, moved.steps), old, new, strict=True)
        )
        return replace(moved, times=times, steps=steps)
    if np.array_equal(origins, np.arange(len(origins))) and len(origins) < len(ticks):
        inside = rows_up_to(series, old, len(origins))
    elif len(kept) and not _part_numbers(samples)[-1]:
        span = Ticks(*(None if clock is None else clock[kept] for clock in old))
        cuts = ticks[kept].min() > ticks.min(), ticks[kept].max() < ticks.max()
        inside = rows_among(series, span, *cuts)
    else:
        return None
    return None if inside is None or inside.all() else rows_of(series, inside)


def _row_at_each_tick(samples: Array, ticks: Array, are_times: bool) -> Array | None:
    """The row taken at each frame, or -1. None unless each row is the only one of one frame."""

    def coincide(first: Array, second: Array) -> bool:
        return bool(np.allclose(first, second, rtol=TIME_TOLERANCE if are_times else 0, atol=0))

    if len(samples) == len(ticks) and coincide(samples, ticks):
        return np.arange(len(ticks))
    distinct, frames = np.unique(ticks, return_index=True)
    nearest = frames[np.searchsorted((distinct[1:] + distinct[:-1]) / 2, samples)]
    is_ambiguous = len(distinct) < len(ticks) or len(np.unique(nearest)) < len(samples)
    if is_ambiguous or not coincide(samples, ticks[nearest]):
        return None
    rows = np.full(len(ticks), -1)
    rows[nearest] = np.arange(len(samples))
    return rows


def is_numeric(series: Observable) -> bool:
    return np.asarray(series.values).dtype.kind in "biufc"


def continuing(series: Observable, first: Observable) -> Observable | None:
    """The series in the unit of `first`, or None if the two cannot be one series."""
    is_alike = np.shape(series.values)[1:] == np.shape(first.values)[1:]
    if not is_alike or is_numeric(series) != is_numeric(first):
        return None
    if series.unit == first.unit:
        return series
    if not (series.unit and first.unit and is_numeric(series)):
        return None
    try:
        scale = factor(series.unit, first.unit)
    except InputError:
        return None
    return replace(series, values=np.multiply(series.values, scale), unit=first.unit)
