"""A Universe's auxiliaries, such as EDR and XVG files, as observables with their own times."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from MDAnalysis.auxiliary.core import auxreader
from MDAnalysis.coordinates.base import ProtoReader

from molrec_bridge.codec.observables import Observable, rows_of
from molrec_bridge.mdanalysis.host import in_record_time
from molrec_bridge.model import Array, Frame
from molrec_bridge.record.writer import Writer

# Frame times are mostly float32, and those of an auxiliary are not.
_TIME_TOLERANCE = 1e-6


class Auxiliaries:
    """Watches which of a reader's frames are written, to store the series that go with them."""

    def __init__(self, reader: ProtoReader) -> None:
        self._reader = reader
        self._count = 0
        self._start, self._end = math.inf, -math.inf

    def note(self, frame: Frame) -> None:
        self._count += 1
        if frame.time is not None:
            self._start, self._end = min(self._start, frame.time), max(self._end, frame.time)

    def store(self, writer: Writer, appends: bool) -> None:
        """Store each series, cut to the span of the frames unless all of those were written."""
        if not self._count:
            return
        found = {}
        for name, series in _all_series(self._reader):
            series = self._cut(series)
            assert series.times is not None
            if not len(series.times):
                continue
            series = replace(series, times=in_record_time(series.times, writer))
            earlier = writer.sections.observables().get(name) if appends else None
            if earlier is None:
                found[name] = series
            elif _can_continue(earlier, series):
                found[name] = _continued(earlier, series)
            else:
                writer.notices.lost(
                    f"the auxiliary {name!r} is not stored: {writer.location.name} has an "
                    "observable of that name with another shape, unit or clock"
                )
        if found:
            writer.put_observables(found)

    def _cut(self, series: Observable) -> Observable:
        if self._count >= len(self._reader) or self._start > self._end:
            return series
        assert series.times is not None
        slack = _TIME_TOLERANCE * max(abs(self._start), abs(self._end))
        is_inside = (series.times >= self._start - slack) & (series.times <= self._end + slack)
        return rows_of(series, is_inside)


def _all_series(reader: ProtoReader) -> Iterator[tuple[str, Observable]]:
    for description in reader.get_aux_descriptions():
        name = description["auxname"]
        if description["format"] == "EDR":
            yield from _energy_terms(reader, name, description)
            continue
        # A reader of its own, since stepping through the Universe's would move it.
        with auxreader(**description) as steps:
            times, values = zip(*((step.time, np.array(step.data)) for step in steps), strict=True)
        yield name, _series(name, np.array(values), np.array(times, float), None)


def _energy_terms(
    reader: ProtoReader, name: str, description: dict[str, Any]
) -> Iterator[tuple[str, Observable]]:
    """An EDR auxiliary is one term or all of them, and has its arrays and their units at hand."""
    arrays = reader.get_aux_attribute(name, "data_dict")
    units = reader.get_aux_attribute(name, "unit_dict")
    selected, clock = description["data_selector"], description["time_selector"]
    terms = {f"{name}.{term}": term for term in arrays} if selected is None else {name: selected}
    for label, term in terms.items():
        if term != clock:
            yield label, _series(term, arrays[term], arrays[clock], units.get(term) or None)


def _series(name: str, values: Array, times: Array, unit: str | None) -> Observable:
    description = f"{name}, from an MDAnalysis auxiliary"
    return Observable(values, description, unit, time_dependent=True, times=times)


def _can_continue(earlier: Observable, series: Observable) -> bool:
    has_only_times = earlier.times is not None and earlier.steps is None
    is_alike = earlier.unit == series.unit and earlier.values.shape[1:] == series.values.shape[1:]
    return has_only_times and is_alike


def _continued(earlier: Observable, series: Observable) -> Observable:
    """The earlier rows, and then those of the new ones that are not among them."""
    assert earlier.times is not None and series.times is not None
    stored = set(_rows(earlier))
    is_new = np.array([row not in stored for row in _rows(series)])
    values = np.concatenate([earlier.values, series.values[is_new]])
    times = np.concatenate([earlier.times, series.times[is_new]])
    return replace(earlier, values=values, times=times)


def _rows(series: Observable) -> Iterator[tuple[float, bytes]]:
    assert series.times is not None
    for time, value in zip(series.times.tolist(), series.values, strict=True):
        yield time, value.tobytes()
