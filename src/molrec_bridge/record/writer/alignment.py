"""Keeping observables in step with the frames."""

from __future__ import annotations

from collections.abc import Collection

from molrec_bridge.codec.sections.observables import Observable, ObservableSection, rows_of
from molrec_bridge.model import Frame
from molrec_bridge.model.conventions import TIME_TOLERANCE


def cut_with_frames(
    section: ObservableSection, old_length: int, new_length: int, last: Frame | None
) -> dict[str, Observable]:
    """The observables that change when the trajectory is cut to end on the frame `last`."""
    cut = {}
    for name, rows in section.without_clock().items():
        if rows == old_length:
            cut[name] = rows_of(section[name], slice(new_length))
    for name in section.with_own_clock():
        series = section[name]
        if last is None:
            cut[name] = rows_of(series, slice(0))
        elif series.times is not None and last.time is not None:
            # A time that was stored in single precision may fall just short of the same instant.
            cut[name] = rows_of(series, series.times <= last.time + abs(last.time) * TIME_TOLERANCE)
        elif series.steps is not None and last.step is not None:
            cut[name] = rows_of(series, series.steps <= last.step)
    return cut


def left_too_long(section: ObservableSection, old_length: int, new_length: int) -> list[str]:
    """The observables that a cut leaves with more rows than frames, as they had no row for each."""
    series = section.without_clock().items()
    return [name for name, rows in series if rows != old_length and (rows or 0) > new_length]


def left_behind(section: ObservableSection, earlier_lengths: Collection[int]) -> list[str]:
    """The observables that had a row for each frame when there were fewer or more frames."""
    return [name for name, rows in section.without_clock().items() if rows in earlier_lengths]
