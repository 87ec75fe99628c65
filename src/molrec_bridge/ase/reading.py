"""A record's frames as `Atoms`, for `ase.io.read` and `Trajectory`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterator
from typing import Any, SupportsIndex

from ase import Atoms
from ase.io.formats import string2index

from molrec_bridge.ase.building import Builder
from molrec_bridge.ase.chain import Chain
from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.gathering import Gatherer
from molrec_bridge.ase.keys import wanted_for, warn_of_unknown_keys
from molrec_bridge.errors import InputError
from molrec_bridge.model.units import ASE_UNITS
from molrec_bridge.options import Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.storage.stores.locations import Location, PathLike


class AtomsSource:
    """The frames of a record as `Atoms`, by number."""

    def __init__(self, location: Location, options: Options, keys: Collection[str] | None) -> None:
        if keys is not None:
            keys = [keys] if isinstance(keys, str) else list(keys)
        self._arguments = location, options, keys
        if keys is not None and "momenta" in keys:
            keys = [*keys, "masses"]  # without which they would mean other velocities
        wanted = None if keys is None else wanted_for(keys)
        self.frames = frames = FrameSource(location, options, ASE_UNITS, wanted)
        decoder = AtomsDecoder(location.name, frames.notices, keys, frames.units.is_reduced)
        self.builder = Builder(frames, decoder)
        self.read = self.builder.read
        if keys:
            warn_of_unknown_keys(keys, frames)
        if frames.section == "system":
            decoder.decode(frames.first(range(0)))
            frames.length = 1

    @functools.cached_property
    def gatherer(self) -> Gatherer:
        return Gatherer(self.frames)

    @property
    def version(self) -> object:
        """What stays the same while frames are added, and changes when they are rewritten."""
        return self.frames.reader and self.frames.reader.layout.notes.get("id")

    def reopened(self) -> AtomsSource:
        return AtomsSource(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return AtomsSource, self._arguments


def read(
    path: PathLike,
    index: SupportsIndex | slice | str,
    keys: Collection[str] | None = None,
    **options: Any,
) -> Iterator[Atoms]:
    """What `ase.io.read` and `ase.io.iread` do with a record."""
    source = AtomsSource(Location.of(path), Options.of(options), keys)
    try:
        asked, length = _as_slice(index, path), source.frames.length
        numbers = range(length)[asked]
        # ase.io.read would turn an empty result into StopIteration.
        if not numbers and _is_one_frame(asked):
            raise IndexError(f"{path} has {length} frames, and no frame {asked.start}")
        yield from Chain([source]).iterate(numbers)
    finally:
        source.frames.close()


def _as_slice(index: SupportsIndex | slice | str, path: PathLike) -> slice:
    parsed = string2index(index) if isinstance(index, str) else index
    if isinstance(parsed, slice):
        return parsed
    if not isinstance(parsed, SupportsIndex):
        raise InputError(f"{path}: {index!r} is not a frame number or a range a:b:c")
    number = operator.index(parsed)
    return slice(number, number + 1 or None)


def _is_one_frame(asked: slice) -> bool:
    """Whether this is the slice into which ASE turns a frame number."""
    if asked.start is None or asked.step is not None:
        return False
    return bool(asked.stop == (int(asked.start) + 1 or None))
