"""The column engine: runs of rows from a stored array, for either layout."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from molrec_bridge.codec.frames import given_name
from molrec_bridge.codec.read.row_cache import Coded, HeldRows, Runs
from molrec_bridge.errors import DamageError, damaged
from molrec_bridge.limits import reserve_cache
from molrec_bridge.model import Array
from molrec_bridge.storage.arrays.array import MappedChunks, StoredArray

_LARGEST_SLAB = 256 << 20
_KEPT_SLABS = 256
_KEPT_TEXT_SLABS = 48
# How often a column's chunks are read, on average, before it is held. One pass never gets there.
_READS_BEFORE_HOLDING = 2
# Nor do fewer picks than this, by when a host may hold the values in a better form.
_FEWEST_PICKS = 5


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
        self._furthest = 0
        #: Reaches 1 when scattered rows are worth holding. None once that is settled.
        self._demand: float | None = 0.0
        self._held: HeldRows | None = None
        self._is_plain = bool(
            self._is_one_chunk and self.row_bytes and array.plain_chunks_per_shard
        )
        self._fill_chunks: set[int] = set()
        self._maps: MappedChunks | None = None
        # One tuple, so that threads never see the bounds of one slab with the rows of another.
        self._last: tuple[int, int, Array] = (0, 0, np.empty((0, *self.trailing), array.dtype))

    def map_files(self) -> None:
        """Read through memory maps, where the chunks are uncompressed. Earlier maps are let go."""
        self._maps = MappedChunks.of(self.array) if self._is_plain else None
        self._last = 0, 0, self._last[2][:0].copy()
        if self._kept is not None:
            self._kept.clear()

    def rows(self, start: int, stop: int) -> Array:
        low, high, slab = self._last
        if low <= start and stop <= high:
            return slab[start - low : stop - low]
        size = self._slab_rows
        if self._is_direct and start < stop <= self.length:
            low = start - start % size
            if stop <= low + size:
                slab = (self._maps or self.array).slab(low // size, self._slab_shape)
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

    def filler(self, target: Array) -> Callable[[int], None]:
        """A function, for one thread, that fills `target` with the rows from a given one on."""

        def copy(start: int) -> None:
            target[...] = self.rows(start, start + len(target))

        # A frame is often one plain chunk, which needs no cache.
        if self._is_plain and self._maps is None and target.shape == self._slab_shape:
            return self.array.filler(target, self.length, copy)
        return copy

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

    def pick(self, runs: Runs) -> Array:
        """The runs of rows, joined in a new array. All bulk reading comes through here."""
        if self.array.dtype.kind == "O":
            coded = self._held_codes(runs)
            return self._read(runs) if coded is None else coded.words[coded.codes]
        values = self._held_rows(runs)
        return self._read(runs) if values is None else values

    def coded(self, runs: Runs) -> Coded:
        """Like `pick`, for strings of which few are different."""
        return self._held_codes(runs) or Coded.of(self._read(runs))

    def _held_codes(self, runs: Runs) -> Coded | None:
        codes = self._held_rows(runs)
        if codes is None:
            return None
        assert self._held is not None and self._held.vocabulary is not None
        return Coded(codes, self._held.vocabulary.words())

    def _held_rows(self, runs: Runs) -> Array | None:
        if runs.total and self._demand is not None and self._is_worth_holding(runs):
            self._demand = None
            self._held = self._new_held()
        if self._held is None or runs.end > self.length:
            return None
        return self._held.take(runs, self._chunk_rows)

    def _is_worth_holding(self, runs: Runs) -> bool:
        if self.array.dtype.kind == "O":
            return True  # codes take little room, and spare making the strings
        if runs.is_one_run or not self.row_bytes or (self._maps and self._kept is None):
            return False
        chunks = runs.pieces(self._slab_rows).chunks
        rows_read = (1 + np.count_nonzero(chunks[1:] != chunks[:-1])) * self._slab_rows
        share = rows_read / (_READS_BEFORE_HOLDING * max(self.length, self._slab_rows))
        self._demand = demand = (self._demand or 0) + min(share, 1 / _FEWEST_PICKS)
        return bool(demand >= 1)

    def _new_held(self) -> HeldRows | None:
        dtype, shape = self.array.dtype, (self.length, *self.trailing)
        if dtype.kind == "O":
            dtype = np.dtype(np.uint8 if self._kept is None else np.uint16)
        size = math.prod(shape) * dtype.itemsize
        if not size or not reserve_cache(self, size, self.array.store.limits):
            return None
        return HeldRows(self.array, shape, dtype, self._slab_rows)

    def _chunk_rows(self, number: int) -> Array:
        return self._load(number, may_keep=False)[2]

    def _read(self, runs: Runs) -> Array:
        if runs.end > self.length:
            raise self._too_short(runs.end)
        if runs.total and self._is_all_fill(runs):
            return np.full((runs.total, *self.trailing), self.array.fill)
        if runs.total and self._is_plain:
            pieces = runs.pieces(self._slab_rows, self.row_bytes)
            flat = (self._maps or self.array).joined(*pieces)
            if flat is not None:
                return flat.reshape(-1, *self.trailing)
        values = np.empty((runs.total, *self.trailing), self.array.dtype)
        if not values.size:
            return values
        size, done = self._slab_rows, 0
        chunks, lows, highs = runs.pieces(size)
        starts, stops = (chunks * size + lows).tolist(), (chunks * size + highs).tolist()
        for start, stop in zip(starts, stops, strict=True):
            values[done : done + stop - start] = self.rows(start, stop)
            done += stop - start
        return values

    def _is_all_fill(self, runs: Runs) -> bool:
        """A column that never changes has no chunks, unless another writer has added some."""
        if self.array.written.first < self.array.written.last or not self.array.notes:
            return False
        for number in set(runs.pieces(self._slab_rows).chunks.tolist()) - self._fill_chunks:
            low, high, slab = self._load(number, may_keep=False)
            if any(slab.strides) or high < min(low + self._slab_rows, self.length):
                return False
            self._fill_chunks.add(number)
        return True

    def _load(self, number: int, may_keep: bool = True) -> tuple[int, int, Array]:
        slab = None if self._kept is None else self._kept.get(number)
        if slab is None:
            if self._maps is not None and self._kept is not None:
                # A frame's cell is remembered, and must not keep a map alive.
                slab = self._maps.slab(number, self._slab_shape)
                slab = slab.copy() if any(slab.strides) else slab
                slab.flags.writeable = False
            elif self._is_one_chunk:
                slab = (self._maps or self.array).slab(number, self._slab_shape)
            else:
                length = self.array.chunks[0]
                span = number * length, min((number + 1) * length, self.array.shape[0])
                slab = self.array.read(span).reshape(-1, *self.trailing)
            # Reading in order never comes back, so a slab that is wanted again is worth keeping.
            is_in_order = number > self._furthest and number * self._slab_rows == self._last[1]
            self._furthest = max(self._furthest, number)
            if self._kept is not None and may_keep and not is_in_order:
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
        reason = f"it has {self.length} rows, and the frames need at least {needed}"
        return damaged(self.array.store.name, self.array.key, reason)
