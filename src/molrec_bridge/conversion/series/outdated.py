"""Warnings for observables that are kept as they are, while their frames change."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from molrec_bridge.conversion.plan import Run
from molrec_bridge.conversion.steps.times import within
from molrec_bridge.conversion.timeline import picoseconds
from molrec_bridge.errors import Notices
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.source import Source
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.series import Observable

_TENSOR = re.compile(r"stress|virial|tensor", re.I)
_MOST_NAMES = 3


def warn_of_replaced_frames(
    run: Run, record: RecordSource, staying: Iterable[str], notices: Notices
) -> None:
    """`staying` are the observables of the continued record that no input renews."""
    # A restart repeats the frame that it starts from, so that one alone changes nothing.
    if run.continuation is None or run.continuation.dropped < 2:
        return
    section = record.observables()
    clocked = sorted(set(staying).intersection(section.with_own_clock()))
    [old_end] = record.read(slice(record.count() - 1, record.count()))
    marks = [run.ends[0], run.ends[-1], (record, old_end)]
    if names := [name for name in clocked if _is_of_replaced_frames(section[name], record, marks)]:
        notices.lost(
            f"{record.name} keeps the values of {_listed(names)} from the frames that were "
            "replaced; add the new part's energies with --join time, or repeat the analysis"
        )


def _is_of_replaced_frames(
    series: Observable, record: Source, marks: list[tuple[Source, Parts]]
) -> bool:
    """`marks` are the first new frame, the last new frame, and the last that the record had."""
    times = [
        parts.state.time * picoseconds(source.units) / picoseconds(record.units)
        for source, parts in marks
        if parts.state.time is not None
    ]
    steps = [float(parts.state.step) for _, parts in marks if parts.state.step is not None]
    for ticks, known in ((series.times, times), (series.steps, steps)):
        if ticks is not None and len(known) == len(marks):
            start, end, old_end = known
            # Energies that were added ahead of their frames are the new part's own.
            is_renewed = end > old_end and within(ticks, end, math.inf).any()
            return not is_renewed and bool(within(ticks, start, end).any())
    return False


def warn_of_changed_atoms(run: Run, source: Source, notices: Notices) -> None:
    """`--fit` and `--select` work on frames, and leave an input's observables as they are."""
    if run.steps.keys().isdisjoint(("fit", "select")):
        return
    observables = source.observables()
    shapes = {name: _shape_of_sample(observables[name]) for name in observables}
    if "fit" in run.steps and (names := _with_direction(shapes)):
        notices.lost(
            f"--fit does not turn observables, so any vectors in {_listed(names)} of "
            f"{source.name} keep the axes of the input"
        )
    if "select" in run.steps and source.has_frames and shapes:
        first = next(source.read(slice(1)), Parts(source.system, Frame()))
        count = first.atom_count()
        names = [name for name, shape in shapes.items() if shape[:1] == (count,)]
        if names and run.atoms != (count, count):
            notices.lost(
                f"--select does not cut observables, so {_listed(names)} of {source.name} will "
                f"have values for all {count} atoms"
            )


def _shape_of_sample(observable: Observable) -> tuple[int, ...]:
    shape = np.shape(observable.values)
    return shape[1:] if observable.time_dependent else shape


def _with_direction(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    return [
        name
        for name, shape in shapes.items()
        if shape[-1:] == (3,) or (shape[-1:] in ((6,), (9,)) and _TENSOR.search(name))
    ]


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(map(repr, names[:_MOST_NAMES])), len(names) - _MOST_NAMES
    return f"{shown} and {more} more" if more > 0 else shown
