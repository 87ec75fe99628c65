"""Keeping observables in step with the frames."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.observables import ObservableSection
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.model import Array
from molrec_bridge.model.quantities import TIME_TOLERANCE
from molrec_bridge.model.series import Observable, rows_of


def cut_with_frames(
    section: ObservableSection, frames: SequenceReader, length: int
) -> tuple[dict[str, Observable], list[str]]:
    """The observables that change when only `length` frames are kept, and those that cannot."""
    cut: dict[str, Observable] = {}
    unmatched: list[str] = []
    for name, count in section.without_clock().items():
        if count == frames.length:
            cut[name] = rows_of(section[name], slice(length))
    if not section.with_own_clock():
        return cut, unmatched
    times, steps = _clocks_of(frames)
    has_time = length > 0 and not np.isnan(times[length - 1])
    for name in section.with_own_clock():
        series = section[name]
        rows: slice | Array | None = None
        if not length or not len(series.values):
            rows = slice(0)
        elif series.times is not None and has_time:
            # A time that was stored in single precision may fall just short of the same instant.
            rows = _rows_up_to(series.times, times, length, TIME_TOLERANCE)
        elif series.steps is not None and steps is not None:
            rows = _rows_up_to(series.steps, steps, length, 0)
        if rows is None:
            unmatched.append(name)
        else:
            cut[name] = rows_of(series, rows)
    return cut, unmatched


def _clocks_of(frames: SequenceReader) -> tuple[Array, Array | None]:
    """Each frame's time or NaN, and its step as it was given, which need not rise."""
    layout, numbers = frames.layout, np.arange(frames.length)
    times = layout.times.at_all(numbers) if layout.times else np.full(frames.length, np.nan)
    steps = layout.steps.at_all(numbers) if layout.steps else None
    if steps is not None and keys.SOURCE_STEP in layout.keys:
        given = frames.values(numbers, keys.SOURCE_STEP)
        steps = np.where(np.ma.getmaskarray(given), steps, np.ma.getdata(given))
    return times, steps


def _rows_up_to(samples: Array, frames: Array, length: int, tolerance: float) -> Array | None:
    """Which samples come no later than the last of `length` frames. None if there is no telling.

    In runs that were put end to end, each part starts its own clock.
    """
    end = frames[length - 1]
    is_early: Array = samples <= end + abs(end) * tolerance
    frame_parts, sample_parts = _part_numbers(frames), _part_numbers(samples)
    last_part = frame_parts[length - 1]
    if frame_parts[-1] == 0 or last_part == sample_parts[-1] == 0:
        return is_early
    if frame_parts[-1] != sample_parts[-1]:
        return None
    return np.where(sample_parts == last_part, is_early, sample_parts < last_part)


def _part_numbers(clock: Array) -> Array:
    """For each tick, how often the clock has run backwards so far."""
    known = np.flatnonzero(~np.isnan(clock))
    starts = known[1:][clock[known[1:]] < clock[known[:-1]]]
    return np.searchsorted(starts, np.arange(len(clock)), side="right")


def left_too_long(section: ObservableSection, old_length: int, new_length: int) -> list[str]:
    """The observables that a cut leaves with more rows than frames, as they had no row for each."""
    series = section.without_clock().items()
    return [name for name, rows in series if rows != old_length and (rows or 0) > new_length]


def left_behind(section: ObservableSection, earlier_lengths: Collection[int]) -> list[str]:
    """The observables that had a row for each frame when there were fewer or more frames."""
    return [name for name, rows in section.without_clock().items() if rows in earlier_lengths]
