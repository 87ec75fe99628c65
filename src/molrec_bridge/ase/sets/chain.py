"""The frames of one record or of several, numbered through, and the keys that they have."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import RENAMED
from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.held import HeldLabels
from molrec_bridge.ase.sets.labels import BOX_NAMES, FlatLabel, Group, Lookup
from molrec_bridge.ase.sets.query import Query, Rows, with_record_settings
from molrec_bridge.ase.sets.stacks import AtomsReader
from molrec_bridge.codec.frames import Wanted
from molrec_bridge.codec.keys import SPILL
from molrec_bridge.errors import (
    InputError,
    MolRecError,
    StorageError,
    likely_meant,
    suggestion,
    warn,
)
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import GUESSED_KEY, POSITION, is_private, unescaped
from molrec_bridge.model.settings import Keys, settings_keys
from molrec_bridge.model.units import ASE_UNITS
from molrec_bridge.options import Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.record.sequence import frame_numbers
from molrec_bridge.storage.stores.locations import Location

# Frames of more atoms are read as fast one by one.
_LARGEST_SMALL_FRAME = 500
_FRAMES_PER_ITERATION = 128
_FRAMES_PER_SCAN, _ATOMS_PER_SCAN = 1 << 14, 1 << 16

_FOR_ELEMENTS = {"element", "atomic_number", "mass", "name", "type", "res_name", "bead_type"}
_ALWAYS_READ = {*POSITION, "xyz", "free", *_FOR_ELEMENTS, GUESSED_KEY}
_ALWAYS_READ |= {fields.MANIFEST, fields.CONSTRAINTS, fields.PARAMETERS}
_ALWAYS_GIVEN = ("numbers", "positions")


class Chain:
    """Records end to end. Its methods take the numbers of frames in the whole."""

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
        #: The number of each record's first frame, and last the length.
        self.starts = [0, *itertools.accumulate(source.frames.length for source in sources)]
        self.length = self.starts[-1]
        others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
        self.name = sources[0].frames.name + others
        self._held = HeldLabels(sources[0].frames.contents.store.limits)
        self._examples: dict[Lookup, FlatLabel] = {}

    def __reduce__(self) -> tuple[type[Chain], tuple[object, ...]]:
        return Chain, (self.sources, self._versions)

    @functools.cached_property
    def pinned(self) -> Chain:
        """These records, which in a worker or after a refresh may have grown but not changed."""
        chain = Chain(self.sources, [source.version for source in self.sources])
        chain._held = self._held
        return chain

    def reopened(self) -> Chain:
        return Chain([source.reopened() for source in self.sources], self._versions)

    @functools.cached_property
    def known_names(self) -> set[str]:
        """What `gather` may be asked for, as far as can be told without reading every frame."""
        return {*BOX_NAMES, "natoms"}.union(
            *(_known_keys(source.frames) | source.settings.keys() for source in self.sources)
        )

    def renumbered(self, frames: range | Array, starts: list[int]) -> range | Array:
        """The numbers here of frames of the same records, from when those had these `starts`."""
        if self.starts[:-1] == starts[:-1]:
            return frames
        frames = frame_numbers(frames)
        records = np.searchsorted(starts, frames, side="right") - 1
        numbers = frames - np.take(starts, records)
        if (numbers >= np.diff(self.starts)[records]).any():
            raise InputError(f"some of these frames are no longer in {self.name}")
        return np.asarray(numbers + np.take(self.starts, records))

    def _locate(self, number: int) -> tuple[AtomsSource, int]:
        """The record that has a frame, and the frame's number there."""
        self._check(number)
        record = bisect.bisect_right(self.starts, number) - 1
        return self.sources[record], number - self.starts[record]

    def _split(self, frames: Array) -> Iterator[tuple[AtomsSource, Array, Array]]:
        """Each record that has some of the frames, their places in `frames`, and their numbers."""
        if len(frames):
            self._check(frames.item(frames.argmax()))
        if len(self.sources) == 1:
            yield self.sources[0], np.arange(len(frames)), frames
            return
        records = np.searchsorted(self.starts, frames, side="right") - 1
        for record in np.unique(records).tolist():
            slots = np.flatnonzero(records == record)
            yield self.sources[record], slots, frames[slots] - self.starts[record]

    def _check(self, number: int) -> None:
        """A selection of frames may be older than a record that has since been shortened."""
        if number >= self.length:
            raise InputError(f"{self.name} has {self.length} frames, and no longer frame {number}")

    def read(self, number: int) -> Atoms:
        source, number = self._locate(number)
        return source.reader.read(number)

    def read_many(self, frames: Array) -> Iterator[Atoms]:
        records: dict[int, Iterator[Atoms]] = {}
        for source, slots, numbers in self._split(frames):
            records |= dict.fromkeys(slots.tolist(), source.reader.read_many(numbers))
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
            numbers = frame_numbers(frames)
            with contextlib.suppress(MolRecError):
                if self.sizes(numbers).mean() <= _LARGEST_SMALL_FRAME:
                    return self.read_many(numbers)
        return map(self.read, map(int, frames))

    def sizes(self, frames: Array) -> Array:
        """The atoms of each frame that can be read in bulk, and 0 for any other."""
        sizes = np.zeros(len(frames), np.int64)
        for source, slots, numbers in self._split(frames):
            sizes[slots] = source.reader.sizes(numbers)
        return sizes

    def _groups(self, frames: Array, lookups: tuple[Lookup, ...]) -> Iterator[Group]:
        for source, slots, numbers in self._split(frames):
            groups = functools.partial(source.whole.groups, numbers)
            for group in with_record_settings(groups, lookups, source.settings):
                yield Group(slots[group.slots], group.counts, group.labels)

    def scan(self, frames: range | Array, lookups: tuple[Lookup, ...]) -> Iterator[Group]:
        """The frames in groups that have the same labels, with few atoms in memory at a time."""
        for first in range(0, len(frames), _FRAMES_PER_SCAN):
            numbers = frame_numbers(frames[first : first + _FRAMES_PER_SCAN])
            portions = self.sizes(numbers).cumsum() // _ATOMS_PER_SCAN
            for slots in np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(portions)) + 1):
                for group in self._groups(numbers[slots], lookups):
                    yield group._replace(slots=first + slots[group.slots])

    def rows(self, frames: range | Array, lookups: tuple[Lookup, ...]) -> Iterator[Rows]:
        """What `scan` gives, as rows of a database of these frames."""

        def atoms(slots: Array, row: int) -> Atoms:
            source, number = self._locate(int(frames[slots[row]]))
            return source.whole.read(number)

        for group in self.scan(frames, lookups):
            yield Rows(group, group.slots + 1, functools.partial(atoms, group.slots))

    def where(self, frames: range | Array, query: Query) -> Array:
        """Those of the frames that match."""
        is_match = np.zeros(len(frames), bool)
        for rows in self.rows(frames, query.lookups):
            is_match[rows.group.slots] = query.matches(rows)
        for doubt in query.doubts(lambda: self.known_names) if len(frames) else ():
            self.sources[0].frames.notices.assumed(doubt)
        return np.asarray(frame_numbers(frames)[is_match])

    def gather(self, frames: Array, names: Sequence[str]) -> dict[str, FlatLabel]:
        """The labels in the order of `names`, and `natoms` last."""
        if len(frames):
            self._check(frames.item(frames.argmax()))
        found = self._held.take(frames, names)
        missing = [name for name in names if name not in found]
        if found and not missing:
            return found
        read = self._read_labels(frames, missing)
        self._held.note(self, frames, read)
        found |= read
        return {name: found[name] for name in names if name != "natoms"} | {
            "natoms": read["natoms"]
        }

    def _read_labels(self, frames: Array, names: Sequence[str]) -> dict[str, FlatLabel]:
        lookups = tuple((name, None) for name in dict.fromkeys(names) if name != "natoms")
        groups = list(self._groups(frames, lookups))
        natoms = labels.natoms_of(groups, len(frames))
        found = {
            lookup[0]: labels.joined(groups, natoms, lookup, self._example) for lookup in lookups
        }
        return found | {"natoms": FlatLabel(natoms, False)}

    def has(self, name: str) -> bool:
        """Whether any frame has this label."""
        return self._first_with((name, None)) is not None

    def _first_with(self, lookup: Lookup) -> FlatLabel | None:
        """The label, without its rows, as the first frame that has it gives it."""
        if lookup in self._examples:
            return self._examples[lookup]
        name = lookup[0]
        if name in self.known_names or any(_may_have_rare_keys(s.frames) for s in self.sources):
            for group in self.scan(range(self.length), (lookup,)):
                if lookup in group.labels:
                    values, is_per_atom = group.labels[lookup]
                    self._examples[lookup] = FlatLabel(values[:0].copy(), is_per_atom)
                    break
        return self._examples.get(lookup)

    def _example(self, lookup: Lookup) -> FlatLabel:
        if (example := self._first_with(lookup)) is None:
            advice = suggestion(lookup[0], self.known_names - {lookup[0]})
            raise InputError(f"no frame of {self.name} has {lookup[0]!r}; {advice}")
        return example


class AtomsSource:
    """The frames of a record as `Atoms`, by number."""

    def __init__(self, location: Location, options: Options, keys: Collection[str] | None) -> None:
        if keys is not None:
            keys = [keys] if isinstance(keys, str) else list(keys)
        self._arguments = location, options, keys
        if keys is not None and "momenta" in keys:
            keys = [*keys, "masses"]  # without which they would mean other velocities
        wanted = None if keys is None else _wanted_for(keys)
        self.frames = frames = FrameSource(location, options, ASE_UNITS, wanted)
        self.reader = AtomsReader(frames, keys)
        if keys:
            _warn_of_unknown_keys(keys, frames)
        if frames.section == "system":
            self.reader.decoder.decode(frames.first(range(0)))
            frames.length = 1

    @functools.cached_property
    def whole(self) -> AtomsReader:
        """Labels and selections see all of a record, whatever `keys` its `Atoms` have."""
        return AtomsReader(self.frames.unlimited())

    @functools.cached_property
    def settings(self) -> Keys:
        """Those of the calculation, for the frames that have none of their own."""
        return settings_keys(self.frames.contents.document("method"))

    @property
    def version(self) -> object:
        """What stays the same while frames are added, and changes when they are rewritten."""
        return self.frames.reader and self.frames.reader.layout.notes.get("id")

    def reopened(self) -> AtomsSource:
        return AtomsSource(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return AtomsSource, self._arguments


def _wanted_for(keys: Collection[str]) -> Wanted:
    """The stored names that the ASE keys may be under, and those that any `Atoms` needs."""
    names = {*_ALWAYS_READ, *keys}
    names |= {key.removeprefix(RENAMED) for key in keys if isinstance(key, str)}
    for place in fields.PLACES.values():
        names |= {place.escaped(key) for key in (*keys, *_ALWAYS_GIVEN)}
    names |= {name for field in fields.FIELDS if field.key in keys for name in field.names}
    if "momenta" in keys:
        names.add(fields.MOMENTA_CORRECTION)
    return lambda block, name: block not in (None, "atoms") or name in names


def _warn_of_unknown_keys(keys: Collection[str], source: FrameSource) -> None:
    """This is no error, because one program may read many records, not all with the key."""
    if _stored_keys(source).issuperset(keys):
        return
    known = _known_keys(source)
    for key in keys:
        name = key if isinstance(key, str) else repr(key)
        if name not in known and (not _may_have_rare_keys(source) or likely_meant(name, known)):
            warn(f"{source.name} has nothing for {key!r} in keys; {suggestion(name, known)}")


def _known_keys(source: FrameSource) -> set[str]:
    """The keys that the record's `Atoms` may have, by its arrays and by its first frame."""
    known = _stored_keys(source)
    if not source.length and source.system is None:
        return known
    first = source.first(range(source.length if source.section != "system" else 0)).joined()
    known |= _keys_for([*columns_of(first), *first.meta])
    if len(first.blocks) > 1:
        known |= {*first.blocks, fields.RELATIONS, fields.LABELS} - {"atoms"}
    if first.step is not None:
        known.add("step")
    if first.time is not None:
        known |= {"time", "time_unit"}
    return known


def _may_have_rare_keys(source: FrameSource) -> bool:
    """These are spilled into one string for each frame, and only reading them all would tell."""
    return source.reader is not None and SPILL in source.reader.layout.keys


def _stored_keys(source: FrameSource) -> set[str]:
    known = {*_ALWAYS_GIVEN, "masses"}  # any atoms have masses, stored or not
    if (reader := source.reader) is not None:
        known |= _keys_for([*reader.column_names(), *reader.key_names()])
    return known


def _keys_for(names: Iterable[str]) -> set[str]:
    """The ASE keys under which stored names are given."""
    key_of = {name: field.key for field in fields.FIELDS for name in field.names}
    keys = set()
    for name in names:
        if name in key_of:
            keys.add(key_of[name])
        elif not is_private(name):
            keys.add(unescaped(name))
            if name in fields.ARRAYS:
                keys.add(RENAMED + name)
    if "type_name" in keys:
        keys.add("type")  # an array `type` of strings is stored in the same column
    return keys
