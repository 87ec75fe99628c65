"""Runs of rows, and the arithmetic on them that all columns of a batch share."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from molrec_bridge.model import Array


class Pieces(NamedTuple):
    """Runs cut at the ends of chunks: piece i is the rows `lows[i]:highs[i]` of `chunks[i]`."""

    chunks: Array
    lows: Array
    highs: Array


class Runs:
    """`counts[i]` rows from `starts[i]`, for each i in turn. Without `counts`, single rows."""

    def __init__(self, starts: Array, counts: Array | None = None) -> None:
        self._starts, self._counts = starts, counts
        self.total = len(starts) if counts is None else int(counts.sum())
        self._pieces: dict[int, Pieces] = {}

    @cached_property
    def rows(self) -> Array:
        """The number of every row."""
        if self._counts is None:
            return self._starts
        before = self._counts.cumsum() - self._counts
        return np.asarray((self._starts - before).repeat(self._counts) + np.arange(self.total))

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """Starts and stops, without the empty runs, and with runs that adjoin made one."""
        starts, counts = self._starts, self._counts
        if counts is not None and not counts.all():
            starts, counts = starts[counts > 0], counts[counts > 0]
        stops = starts + (1 if counts is None else counts)
        is_break = starts[1:] != stops[:-1]
        if is_break.all():
            return starts, stops
        return starts[np.append(True, is_break)], stops[np.append(is_break, True)]

    @cached_property
    def end(self) -> int:
        """How many rows a column needs to have them all."""
        return int(self.spans[1].max()) if self.total else 0

    def pieces(self, chunk_rows: int) -> Pieces:
        if chunk_rows not in self._pieces:
            self._pieces[chunk_rows] = self._cut(chunk_rows)
        return self._pieces[chunk_rows]

    def _cut(self, chunk_rows: int) -> Pieces:
        starts, stops = self.spans
        chunks, lows = np.divmod(starts, chunk_rows)
        highs = lows + (stops - starts)
        if highs.max(initial=0) <= chunk_rows:
            return Pieces(chunks, lows, highs)
        touched = (highs + (chunk_rows - 1)) // chunk_rows
        chunks = Runs(chunks, touched).rows
        first_rows = chunks * chunk_rows
        lows = np.maximum(starts.repeat(touched) - first_rows, 0)
        return Pieces(chunks, lows, np.minimum(stops.repeat(touched) - first_rows, chunk_rows))
