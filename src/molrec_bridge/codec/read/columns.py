"""The column engine: runs of rows from a stored array, for either layout."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Any, NoReturn

import numpy as np

from molrec_bridge.codec.sections.frames import given_name
from molrec_bridge.errors import DamageError
from molrec_bridge.model import Array
from molrec_bridge.storage.array import StoredArray

_LARGEST_SLAB = 256 << 20
_KEPT_SLABS = 256
_KEPT_TEXT_SLABS = 48


class Column:
    """An array whose first `lead` axes count as one axis of rows.

    That makes a packed chunk of k frames the same thing as a ragged chunk of k x count rows.
    Rows come back as read-only views of the last slab, which is all chunks of one row range.
    """

    def __init__(self, array: StoredArray, lead: int = 1, keep: bool = False) -> None:
        """With `keep`, many slabs are cached: for the small arrays that every frame consults."""
        if len(array.shape) < lead:
            raise ValueError(f"{array.key} needs at least {lead} axes, and has {array.shape}")
        self.array, self.name, self.trailing = array, given_name(array), array.shape[lead:]
        self.validity: Column | None = None
        self._per_index = math.prod(array.shape[1:lead])
        self.length = array.shape[0] * self._per_index
        self.row_bytes = math.prod(self.trailing) * array.dtype.itemsize
        self._slab_rows = array.chunks[0] * self._per_index
        self._slab_shape = (self._slab_rows, *self.trailing)
        self._is_one_chunk = array.chunks[1:] == array.shape[1:]
        self._kept: OrderedDict[int, Array] | None = None
        if keep and self._slab_rows * self.row_bytes <= 64 << 10:
            self._kept = OrderedDict()
        self._is_direct = (
            self._is_one_chunk and self._kept is None and self._slab_rows * self.row_bytes > 0
        )
        # One tuple, so that threads never see the bounds of one slab with the rows of another.
        self._last: tuple[int, int, Array] = (0, 0, np.empty((0, *self.trailing), array.dtype))

    def rows(self, start: int, stop: int) -> Array:
        low, high, slab = self._last
        if low <= start and stop <= high:
            return slab[start - low : stop - low]
        size = self._slab_rows
        if self._is_direct and start < stop <= self.length:
            low = start - start % size
            if stop <= low + size:
                slab = self.array.slab(low // size, self._slab_shape)
                high = min(low + len(slab), self.length)
                self._last = low, high, slab
                if stop <= high:
                    return slab[start - low : stop - low]
        return self._joined(start, stop)

    def _joined(self, start: int, stop: int) -> Array:
        low, high, slab = self._last
        if stop > self.length:
            raise self._too_short(stop)
        if stop == start or not self.row_bytes:
            return np.empty((stop - start, *self.trailing), slab.dtype)
        size = self._slab_rows
        if not self._is_one_chunk and size * self.row_bytes > _LARGEST_SLAB:
            first, last = start // self._per_index, -(-stop // self._per_index)
            values = self.array.read((first, last)).reshape(-1, *self.trailing)
            return values[start - first * self._per_index :][: stop - start]
        store = self.array.store
        store.limits.check("chunks", (stop - start) // size, f"{store.name}: {self.array.key}")
        pieces = []
        for number in range(start // size, -(-stop // size)):
            if not low <= number * size < high:
                low, high, slab = self._load(number)
            if high < min(stop, low + size):
                self._refuse_outdated(number)
            pieces.append(slab[max(start - low, 0) : stop - low])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def read_into(self, start: int, stop: int, target: Array) -> None:
        """Put the rows in `target`, straight from the file where they are one plain chunk."""
        number, rest = divmod(start, self._slab_rows or 1)
        is_a_chunk = self._is_direct and not rest and stop == start + self._slab_rows <= self.length
        is_same_shape = target.shape == self._slab_shape
        if not (is_a_chunk and is_same_shape and self.array.read_slab_into(number, target)):
            target[...] = self.rows(start, stop)

    def item(self, row: int) -> Any:
        """One single value, as a Python object."""
        low, high, slab = self._last
        if not low <= row < high:
            low, high, slab = self._holding(row)
        return slab.item(row - low)

    def row(self, row: int) -> Any:
        low, high, slab = self._last
        if not low <= row < high:
            low, high, slab = self._holding(row)
        return slab[row - low]

    def _holding(self, row: int) -> tuple[int, int, Array]:
        if self._kept is not None and row < self.length:
            low, high, slab = self._load(row // self._slab_rows)
            if row < high:
                return low, high, slab
        return row, row + 1, self.rows(row, row + 1)

    def gather(self, starts: Array, stops: Array) -> Array:
        """The given runs of rows, joined in a new array. Runs that adjoin are read as one."""
        values = np.empty((int((stops - starts).sum()), *self.trailing), self.array.dtype)
        if not len(starts):
            return values
        breaks = np.flatnonzero(starts[1:] != stops[:-1])
        done = 0
        runs = starts[np.r_[0, breaks + 1]].tolist(), stops[np.r_[breaks, -1]].tolist()
        for start, stop in zip(*runs, strict=True):
            while start < stop:
                end = min(stop, (start // self._slab_rows + 1) * self._slab_rows)
                values[done : done + end - start] = self.rows(start, end)
                done, start = done + end - start, end
        return values

    def _load(self, number: int) -> tuple[int, int, Array]:
        slab = None if self._kept is None else self._kept.get(number)
        if slab is None:
            if self._is_one_chunk:
                slab = self.array.slab(number, self._slab_shape)
            else:
                length = self.array.chunks[0]
                span = number * length, min((number + 1) * length, self.array.shape[0])
                slab = self.array.read(span).reshape(-1, *self.trailing)
            # Reading in order never comes back.
            if self._kept is not None and (not number or number * self._slab_rows != self._last[1]):
                self._keep(self._kept, number, slab)
        low = number * self._slab_rows
        self._last = last = low, min(low + len(slab), self.length), slab
        return last

    def _keep(self, kept: OrderedDict[int, Array], number: int, slab: Array) -> None:
        # Strings that differ can be of any size, where one repeated string costs nothing.
        varied = slab.dtype.kind == "O" and slab.size and slab.flat[0] is not slab.flat[-1]
        if not varied or len(slab.flat[0]) < 1024:
            kept[number] = slab
        if len(kept) > (_KEPT_TEXT_SLABS if varied else _KEPT_SLABS):
            kept.popitem(last=False)

    def _refuse_outdated(self, number: int) -> NoReturn:
        """Have the array say why a slab ends early."""
        self.array.chunk((number, *(0 for _ in self.array.shape[1:])))
        raise self._too_short(self.length + 1)

    def _too_short(self, needed: int) -> DamageError:
        return DamageError(
            f"{self.array.store.name}: {self.array.key} is damaged (it has {self.length} rows, "
            f"and the frames need at least {needed})"
        )
