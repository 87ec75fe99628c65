"""Appending a batch of frames to `step` or `time`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from molrec_bridge.codec.read.tracks import Series
from molrec_bridge.codec.write.growth import Growth
from molrec_bridge.model import Array, same_array
from molrec_bridge.storage.arrays.appender import Appender
from molrec_bridge.storage.seals import Document


class SeriesWriter:
    """`step` or `time`: a progression for as long as that gives every value bit for bit."""

    def __init__(self, growth: Growth, name: str, kind: type, short_form: bool) -> None:
        self._growth, self._name, self._kind, self._short_form = growth, name, kind, short_form
        self.progression: Document | None = None
        self._array: Appender | None = None

    @property
    def exists(self) -> bool:
        return self._array is not None or self.progression is not None

    def resume(self, series: Series, frames: int) -> None:
        self.progression = series.progression
        if series.column is not None:
            self._array = self._growth.resume(series.column.array, frames)

    def add(self, first_frame: int, given: Sequence[float]) -> None:
        values: Array = np.array(given, self._kind)
        if self._array is None:
            if not self.exists and np.isnan(values).all():
                return
            extended = self._extended(first_frame, values)
            if extended is not None:
                self.progression = extended
                return
            start = 0 if self.progression else first_frame
            self._array = self._growth.create(
                self._name, values.dtype, (), start, dimensions=["frame"]
            )
            if self.progression:
                self._array.append(self._expand(self.progression, 0, first_frame))
            self.progression = None
        self._array.append(values)

    def _extended(self, first_frame: int, values: Array) -> Document | None:
        """The progression that covers these values too, if there is one."""
        if not self._short_form or (first_frame and self.progression is None):
            return None
        progression = dict(self.progression or {"start": values[0].item()})
        frames = first_frame + len(values)
        if "stride" not in progression and frames > 1:
            progression["stride"] = values[1 - first_frame].item() - progression["start"]
        reach = abs(progression["start"]) + abs(progression.get("stride", 0)) * frames
        if not (math.isfinite(reach) and reach < 2**53):
            return None
        is_exact = same_array(self._expand(progression, first_frame, frames), values)
        return progression if is_exact else None

    def _expand(self, progression: Document, start: int, stop: int) -> Array:
        return Series(None, progression, self._kind).at_all(np.arange(start, stop))
