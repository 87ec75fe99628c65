"""The frames of one record or of several, numbered through."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms

from molrec_bridge.ase import labels
from molrec_bridge.ase.keys import known_keys, may_have_rare_keys
from molrec_bridge.ase.labels import BOX_NAMES, Group, Label, Wish
from molrec_bridge.ase.rows import Rows
from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.stacks import can_stack
from molrec_bridge.errors import InputError, MolRecError, StorageError, suggestion
from molrec_bridge.model import Array

if TYPE_CHECKING:
    from molrec_bridge.ase.query import Query
    from molrec_bridge.ase.reading import AtomsSource

# Frames of more atoms are read as fast one by one.
_LARGEST_SMALL_FRAME = 500
_FRAMES_PER_ITERATION = 128
_FRAMES_PER_SCAN, _ATOMS_PER_SCAN = 1 << 14, 1 << 16


class Chain:
    def __init__(
        self, sources: Sequence[AtomsSource], versions: list[object] | None = None
    ) -> None:
        """With `versions`, the records must still be those that frames were selected from."""
        self.sources, self._versions = list(sources), versions
        for source, version in zip(sources, versions or (), strict=False):
            if source.version != version:
                raise StorageError(
                    f"{source.frames.name} was replaced or restructured after frames were "
                    "selected from it; open it again, and repeat the selection"
                )
        self._starts = [0, *itertools.accumulate(source.frames.length for source in sources)]
        self.length = self._starts[-1]
        others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
        self.name = sources[0].frames.name + others
        self._examples: dict[Wish, Label] = {}

    def __reduce__(self) -> tuple[type[Chain], tuple[object, ...]]:
        return Chain, (self.sources, self._versions)

    @functools.cached_property
    def pinned(self) -> Chain:
        """These records, which in a worker or after a refresh may have grown but not changed."""
        return Chain(self.sources, [source.version for source in self.sources])

    def reopened(self) -> Chain:
        return Chain([source.reopened() for source in self.sources], self._versions)

    @functools.cached_property
    def known_names(self) -> set[str]:
        """What `gather` may be asked for, as far as can be told without reading every frame."""
        return {*BOX_NAMES, "natoms"}.union(*(known_keys(source.frames) for source in self.sources))

    def renumbered(self, frames: range | Array, earlier: Chain) -> range | Array:
        """The numbers here of frames of the same records, from before some of them grew."""
        if self._starts[:-1] == earlier._starts[:-1]:
            return frames
        frames = bulk.numbers(frames)
        records = np.searchsorted(earlier._starts, frames, side="right") - 1
        numbers = frames - np.take(earlier._starts, records)
        if (numbers >= np.diff(self._starts)[records]).any():
            raise InputError(f"some of these frames are no longer in {self.name}")
        return np.asarray(numbers + np.take(self._starts, records))

    def locate(self, number: int) -> tuple[AtomsSource, int]:
        """The record that has a frame, and the frame's number there."""
        self._check(number)
        record = bisect.bisect_right(self._starts, number) - 1
        return self.sources[record], number - self._starts[record]

    def split(self, frames: Array) -> Iterator[tuple[AtomsSource, Array, Array]]:
        """Each record that has some of the frames, their places in `frames`, and their numbers."""
        if len(frames):
            self._check(frames.item(frames.argmax()))
        if len(self.sources) == 1:
            yield self.sources[0], np.arange(len(frames)), frames
            return
        records = np.searchsorted(self._starts, frames, side="right") - 1
        for record in np.unique(records).tolist():
            slots = np.flatnonzero(records == record)
            yield self.sources[record], slots, frames[slots] - self._starts[record]

    def _check(self, number: int) -> None:
        """A selection of frames may be older than a record that has since been shortened."""
        if number >= self.length:
            raise InputError(f"{self.name} has {self.length} frames, and no longer frame {number}")

    def read(self, number: int) -> Atoms:
        source, number = self.locate(number)
        return source.read(number)

    def read_many(self, frames: Array) -> Iterator[Atoms]:
        records: dict[int, Iterator[Atoms]] = {}
        for source, slots, numbers in self.split(frames):
            records |= dict.fromkeys(slots.tolist(), source.builder.read_many(numbers))
        return (next(records[slot]) for slot in range(len(frames)))

    def iterate(self, frames: range | Array) -> Iterator[Atoms]:
        """Small frames are read some at a time. A fault is raised at the frame that has it."""
        done, length = 0, 1
        while done < len(frames):
            largest = 0
            for atoms in self._next_frames(frames[done : done + length]):
                largest = max(largest, len(atoms))
                yield atoms
            done += length
            length = 1 if largest > _LARGEST_SMALL_FRAME else min(4 * length, _FRAMES_PER_ITERATION)

    def _next_frames(self, frames: range | Array) -> Iterable[Atoms]:
        if len(frames) > 1:
            numbers = bulk.numbers(frames)
            with contextlib.suppress(MolRecError):
                if self._sizes(numbers).mean() <= _LARGEST_SMALL_FRAME:
                    return self.read_many(numbers)
        return map(self.read, map(int, frames))

    def _sizes(self, frames: Array) -> Array:
        """The atoms of each frame that can be read in bulk, and 0 for any other."""
        sizes = np.zeros(len(frames), np.int64)
        for source, slots, numbers in self.split(frames):
            reader = source.frames.reader
            if reader is not None and can_stack(reader):
                sizes[slots] = bulk.row_counts(reader, numbers, "atoms")
        return sizes

    def groups(self, frames: Array, wishes: tuple[Wish, ...]) -> Iterator[Group]:
        for source, slots, numbers in self.split(frames):
            for group in source.gatherer.groups(numbers, wishes):
                yield Group(slots[group.slots], group.counts, group.labels)

    def scan(self, frames: range | Array, wishes: tuple[Wish, ...]) -> Iterator[Group]:
        """Like `groups`, for any number of frames, with few atoms in memory at a time."""
        for first in range(0, len(frames), _FRAMES_PER_SCAN):
            numbers = bulk.numbers(frames[first : first + _FRAMES_PER_SCAN])
            portions = self._sizes(numbers).cumsum() // _ATOMS_PER_SCAN
            for slots in np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(portions)) + 1):
                for group in self.groups(numbers[slots], wishes):
                    yield group._replace(slots=first + slots[group.slots])

    def rows(self, frames: range | Array, wishes: tuple[Wish, ...]) -> Iterator[Rows]:
        """What `scan` gives, as rows of a database of these frames."""

        def atoms(slots: Array, row: int) -> Atoms:
            source, number = self.locate(int(frames[slots[row]]))
            return source.gatherer.decoder.build(source.gatherer.open(number))

        for group in self.scan(frames, wishes):
            yield Rows(group, group.slots + 1, functools.partial(atoms, group.slots))

    def where(self, frames: range | Array, query: Query) -> Array:
        """Those of the frames that match."""
        is_match = np.zeros(len(frames), bool)
        for rows in self.rows(frames, query.wishes):
            is_match[rows.group.slots] = query.matches(rows)
        for doubt in query.doubts(lambda: self.known_names) if len(frames) else ():
            self.sources[0].frames.notices.assumed(doubt)
        return np.asarray(bulk.numbers(frames)[is_match])

    def gather(self, frames: Array, names: Sequence[str]) -> dict[str, Label]:
        wishes = tuple((name, None) for name in dict.fromkeys(names) if name != "natoms")
        groups = list(self.groups(frames, wishes))
        natoms = labels.natoms_of(groups, len(frames))
        found = {wish[0]: labels.joined(groups, natoms, wish, self._example) for wish in wishes}
        return found | {"natoms": Label(natoms, False)}

    def _example(self, wish: Wish) -> Label:
        """The label as the first frame that has it gives it."""
        if wish not in self._examples:
            self._examples[wish] = self._find_example(wish)
        return self._examples[wish]

    def _find_example(self, wish: Wish) -> Label:
        name = wish[0]
        if name in self.known_names or any(may_have_rare_keys(s.frames) for s in self.sources):
            for group in self.scan(range(self.length), (wish,)):
                if wish in group.labels:
                    values, is_per_atom = group.labels[wish]
                    return Label(values[:0].copy(), is_per_atom)
        advice = suggestion(name, self.known_names - {name})
        raise InputError(f"no frame of {self.name} has {name!r}; {advice}")
