"""What a user should hear about the parts of a run before they are joined."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from molrec_bridge.conversion.joining.timeline import Part, Timeline
from molrec_bridge.errors import Notices
from molrec_bridge.model import Array


def review(timeline: Timeline, notices: Notices, yielding: int | None = None) -> None:
    """Warn of gaps and of overlaps that no restart explains."""
    parts = timeline.parts
    formats = {part.clock.format_name for part in parts}
    # A part may be missing from one stream while another goes on.
    for group in (parts, *([p for p in parts if p.clock.format_name == f] for f in formats)):
        _warn_of_gaps(timeline, group, notices)
    contested = [part for part in parts if not part.kept.all() and part.owner != yielding]
    for part in contested:
        _warn_of_odd_overlap(timeline, part, notices)


def _spacing(ticks: Array, part: Part) -> float:
    """The usual distance between rows. In a TRR file with several intervals, one of the longest."""
    distances = np.diff(ticks[part.instants])
    return float(np.quantile(distances, 0.9, method="higher")) if len(distances) else 0.0


def _is_gap(timeline: Timeline, before: Part, after: Part) -> bool:
    distance = timeline.ticks[after.first] - timeline.ticks[before.last]
    return bool(0 < 1.5 * max(_spacing(timeline.ticks, p) for p in (before, after)) < distance)


def _warn_of_gaps(timeline: Timeline, parts: Sequence[Part], notices: Notices) -> None:
    furthest, *others = sorted(parts, key=lambda part: part.first)
    for part in others:
        if part.first > furthest.last and _is_gap(timeline, furthest, part):
            notices.assumed(
                f"there is a gap from {timeline.label(furthest.last)}, where "
                f"{furthest.clock.name} ends, to {timeline.label(part.first)}, where "
                f"{part.clock.name} starts; is a part missing?",
                kind=f"gap before {part.clock.name}",
            )
        furthest = max(furthest, part, key=lambda each: each.last)


def _later_rivals(timeline: Timeline, part: Part) -> list[Part]:
    later = itertools.dropwhile(lambda each: each is not part, timeline.parts)
    return [each for each in later if each is not part and timeline.gives_way(part, each)]


def _warn_of_odd_overlap(timeline: Timeline, part: Part, notices: Notices) -> None:
    name = part.clock.name
    rivals = (each for each in _later_rivals(timeline, part) if each.first <= part.last)
    rival = next(rivals, None)
    if rival is None:
        return
    if rival.first == part.first and rival.owner != part.owner:
        notices.assumed(
            f"{name} and {rival.clock.name} both start at {timeline.label(part.first)}; "
            f"{rival.clock.name} is taken to be the later one, and replaces the other",
            kind=f"same start as {name}",
        )
    if part.kept[-1]:
        resumes = part.instants[np.flatnonzero(~part.kept)[-1] + 1]
        notices.assumed(
            f"{rival.clock.name} ends before {name}, which it restarts; "
            f"from {timeline.label(resumes)} the run goes on with {name}",
            kind=f"return to {name}",
        )


def is_taken_over(timeline: Timeline, cut: Part, notices: Notices) -> bool:
    """A killed job leaves half a frame, which is no loss if its restart writes that one again."""
    next_frame = timeline.ticks[cut.last] + 1.5 * _spacing(timeline.ticks, cut)
    for later in _later_rivals(timeline, cut):
        if timeline.ticks[later.first] <= next_frame and later.last > cut.last:
            notices.assumed(
                f"{cut.clock.name} is cut short after {timeline.label(cut.last)}, "
                f"and {later.clock.name} takes over"
            )
            return True
    return False
