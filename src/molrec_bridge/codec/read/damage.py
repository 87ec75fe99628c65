"""Saying where in a sequence damaged rows are."""

from __future__ import annotations

from collections.abc import Callable

from molrec_bridge.codec.read.tracks import Span
from molrec_bridge.errors import MolRecError


def damaged_frames(
    name: str, length: int, frames_of: Callable[[int, int], Span], start: int, stop: int
) -> str:
    """For a message: which of `length` frames have these rows, and how to save the others."""
    try:
        first, end = frames_of(start, stop)
    except MolRecError:  # the index that would place the damage is damaged too
        return ""
    end = min(end, length)
    place = f" in frame {first}" if end - first <= 1 else f" in frames {first}-{end - 1}"
    if not first and end >= length:
        return place
    ranges = [f":{first}"] if first else []
    if end < length:
        ranges.append(f"{end}:")
    flags = " and ".join(f"-n {frames}" for frames in ranges)
    return f"{place}; the other frames can be saved with: mrec convert {name} out.mrec {flags}"
