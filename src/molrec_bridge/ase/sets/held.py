"""The labels of a whole set in memory, once shuffled batches have asked for them often enough.

They are held as `gather` gives them, so a batch is one `take` for each, whatever records, kinds
of frame, units and codecs they came from.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.labels import FlatLabel, Group, Lookup
from molrec_bridge.errors import MolRecError
from molrec_bridge.limits import Limits, cache_room, reserve_cache
from molrec_bridge.model import Array
from molrec_bridge.model.block import expanded

# The kinds of dtype that are held. Objects are of any size, and the caller may change them.
_NUMBERS = "biufc"
_FEWEST_BATCHES = 3
# Frames of n atoms are loaded once n / (n + this) of them were asked for: 1% at 30 atoms.
# Small frames gain most, since each costs a whole chunk of every column.
_ATOMS_AT_HALF = 3000


class Frames(Protocol):
    """What labels are loaded from."""

    length: int

    def sizes(self, frames: Array) -> Array: ...

    def scan(self, frames: range, lookups: tuple[Lookup, ...]) -> Iterator[Group]: ...


class _Label:
    """Has a row for every atom or every frame, though only `has` says which mean anything."""

    def __init__(self, name: str, first: FlatLabel, frames: int, atoms: int) -> None:
        self.is_per_atom, self.dtype = first.is_per_atom, first.values.dtype
        shape = atoms if self.is_per_atom else frames, *first.values.shape[1:]
        self.values = np.empty(shape, _held_dtype(name, first))
        self.has = np.zeros(frames, bool)
        self.is_complete = False

    def put(self, label: FlatLabel, slots: Array, rows: Array | slice) -> bool:
        """False if these values have another form than the first, or would change."""
        values = label.values
        form = type(values), label.is_per_atom, values.dtype, values.shape[1:]
        if values.dtype.kind not in _NUMBERS:
            return False
        if form != (np.ndarray, self.is_per_atom, self.dtype, self.values.shape[1:]):
            return False
        held = values.astype(self.values.dtype, copy=False)
        self.values[rows if self.is_per_atom else slots] = held
        self.has[slots] = True
        return held is values or np.array_equal(held, values)


class HeldLabels:
    """Stays within the limit `cache_bytes`. What is not held is read from the files."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._labels: dict[str, _Label] = {}
        self._tried = {"natoms"}
        self._batches = self._frames_asked = 0
        #: How many atoms each frame has, and where their rows end.
        self._counts = self._stops = np.empty(0, np.int64)

    def take(self, frames: Array, names: Iterable[str]) -> dict[str, FlatLabel]:
        """Those of the labels that are held, and `natoms` if any are."""
        if not self._labels:
            return {}
        found, counts = {}, self._counts.take(frames)
        spans: list[slice] = []
        atoms = int(np.add.reduce(counts))
        for name in names:
            label = self._labels.get(name)
            if label is None:
                continue
            if label.is_per_atom:
                spans = spans or _spans(self._stops.take(frames), counts)
                values = _joined(label.values, spans, atoms)
            else:
                values = label.values.take(frames, axis=0)
            values = values.astype(label.dtype, copy=False)
            if not label.is_complete and not (has := label.has.take(frames)).all():
                given = np.flatnonzero(has.repeat(counts) if label.is_per_atom else has)
                values = labels.placed(values[given], given, len(values))
            found[name] = FlatLabel(values, label.is_per_atom)
        found["natoms"] = FlatLabel(counts, False)
        return found

    def note(self, source: Frames, frames: Array, batch: dict[str, FlatLabel]) -> None:
        """Count a batch that was read from the files, and load its labels when that is due."""
        is_in_order = len(frames) != 1 and bool((frames[1:] == frames[:-1] + 1).all())
        if is_in_order or batch.keys() <= self._tried:
            return
        self._batches += 1
        self._frames_asked += len(frames)
        atoms = int(batch["natoms"].values.sum()) / len(frames)
        due = source.length * atoms / (atoms + _ATOMS_AT_HALF)
        if self._batches < _FEWEST_BATCHES or self._frames_asked < due:
            return
        wanted = {
            name: label
            for name, label in batch.items()
            if name not in self._tried and label.values.dtype.kind in _NUMBERS
        }
        self._tried |= batch.keys()
        self._batches = self._frames_asked = 0
        # The estimate spares counting the atoms of a set that is far too large.
        estimate = _size(wanted, source.length, atoms * source.length)
        if 0 < estimate < 2 * cache_room(self._limits):
            # A fault is reported by the batch that has it.
            with contextlib.suppress(MolRecError, MemoryError):
                self._load(source, wanted)

    def _load(self, source: Frames, wanted: dict[str, FlatLabel]) -> None:
        counts = source.sizes(np.arange(source.length))
        stops, atoms = counts.cumsum(), int(counts.sum())
        if _size(wanted, source.length, atoms) + 2 * stops.nbytes > cache_room(self._limits):
            return
        loaded: dict[str, _Label] = {}
        misfits = set()
        for group in source.scan(range(source.length), tuple((name, None) for name in wanted)):
            slots = group.slots
            if not np.array_equal(group.counts, counts[slots]):
                return  # such frames can only be read one by one
            start, stop = stops[slots[0]] - counts[slots[0]], stops[slots[-1]]
            is_one_run = slots[-1] - slots[0] + 1 == len(slots)
            rows = slice(start, stop) if is_one_run else expanded(stops[slots], group.counts)
            for (name, _), label in group.labels.items():
                if name not in loaded:
                    held = loaded[name] = _Label(name, label, source.length, atoms)
                    if not reserve_cache(held, held.values.nbytes + held.has.nbytes, self._limits):
                        return
                if not loaded[name].put(label, slots, rows):
                    misfits.add(name)
        for held in loaded.values():
            held.is_complete = bool(held.has.all())
        if reserve_cache(stops, 2 * stops.nbytes, self._limits):
            self._counts, self._stops = counts, stops
            self._labels = self._labels | {name: loaded[name] for name in loaded.keys() - misfits}


def _spans(stops: Array, counts: Array) -> list[slice]:
    return list(map(slice, (stops - counts).tolist(), stops.tolist()))


def _joined(values: Array, spans: list[slice], rows: int) -> Array:
    """Copies each span in one piece, where `take` would go row by row."""
    pieces = map(values.data.__getitem__, spans)
    return np.ndarray((rows, *values.shape[1:]), values.dtype, bytearray().join(pieces))


def _held_dtype(name: str, label: FlatLabel) -> np.dtype[np.generic]:
    return np.dtype(np.uint8) if name == "numbers" else label.values.dtype


def _size(examples: dict[str, FlatLabel], frames: int, atoms: float) -> float:
    """The bytes that labels like these take for a whole set."""
    return sum(
        (atoms if label.is_per_atom else frames)
        * math.prod(label.values.shape[1:])
        * _held_dtype(name, label).itemsize
        + frames
        for name, label in examples.items()
    )
