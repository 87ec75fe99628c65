"""Runs of rows, and the arithmetic on them that all columns of a batch share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from molrec_bridge.model import Array

# Among more runs than this, it pays to join those that adjoin.
_FEW_RUNS = 256


class Pieces(NamedTuple):
    """Runs cut at the ends of chunks: piece i is the rows `lows[i]:highs[i]` of `chunks[i]`."""

    chunks: Array
    lows: Array
    highs: Array


class Runs:
    """`counts[i]` rows from `starts[i]`, for each i in turn. Without `counts`, single rows.

    A batch is small, so each call of NumPy counts, and nothing is worked out twice.
    """

    def __init__(self, starts: Array, counts: Array | None = None) -> None:
        if counts is not None and np.count_nonzero(counts) < len(counts):
            starts, counts = starts[counts > 0], counts[counts > 0]
        self._starts, self._counts = starts, counts
        self._stops = starts + (1 if counts is None else counts)
        self._rows = starts if counts is None else None
        self._pieces: dict[tuple[int, int], Pieces] = {}
        self.total = len(starts) if counts is None else int(np.add.reduce(counts))
        #: How many rows a column needs to have them all.
        self.end = int(self._stops[self._stops.argmax()]) if self.total else 0

    @property
    def rows(self) -> Array:
        """The number of every row."""
        if self._rows is None:
            assert self._counts is not None
            self._rows = _expanded(self._stops, self._counts)
        return self._rows

    @property
    def is_one_run(self) -> bool:
        if not self.total or self._starts[0] + self.total != self._stops[-1]:
            return False
        return bool((self._starts[1:] == self._stops[:-1]).all())

    def pieces(self, chunk_rows: int, row_bytes: int = 1) -> Pieces:
        """With `row_bytes`, the bounds are in bytes."""
        key = chunk_rows, row_bytes
        if key not in self._pieces:
            chunks, lows, highs = self._cut(chunk_rows)
            self._pieces[key] = Pieces(chunks, lows * row_bytes, highs * row_bytes)
        return self._pieces[key]

    def _cut(self, chunk_rows: int) -> Pieces:
        starts, stops = self._starts, self._stops
        if len(starts) > _FEW_RUNS:
            is_break = starts[1:] != stops[:-1]
            starts, stops = starts[np.append(True, is_break)], stops[np.append(is_break, True)]
        elif self._counts is None:
            chunks, lows = np.divmod(starts, chunk_rows)
            return Pieces(chunks, lows, lows + 1)
        ends = (stops + (chunk_rows - 1)) // chunk_rows
        touched = ends - starts // chunk_rows
        chunks = _expanded(ends, touched)
        first_rows = chunks * chunk_rows
        lows = np.maximum(starts.repeat(touched) - first_rows, 0)
        return Pieces(chunks, lows, np.minimum(stops.repeat(touched) - first_rows, chunk_rows))


def _expanded(stops: Array, counts: Array) -> Array:
    """The `counts[i]` numbers below `stops[i]`, for each i in turn."""
    numbers: Array = (stops - counts.cumsum()).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers
