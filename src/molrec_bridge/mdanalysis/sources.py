"""Where a Universe's frames come from: a record, or frames in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from MDAnalysis.coordinates.timestep import Timestep

from molrec_bridge.codec.frames import Wanted
from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.column_view import ColumnView
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.conventions import POSITION
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import MDANALYSIS_UNITS
from molrec_bridge.options import OPTION_NAMES, Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.storage.stores.locations import Location, PathLike


class MemorySource:
    """Frames in memory, in MDAnalysis's units, standing where a record's would."""

    reader = None

    def __init__(self, frames: Sequence[Parts], name: str, notices: Notices) -> None:
        self._frames, self.name, self.length, self.notices = frames, name, len(frames), notices

    def __repr__(self) -> str:
        return self.name

    def read(self, number: int) -> Parts:
        return self._frames[number]

    def first(self, frames: range) -> Parts:
        return self._frames[frames[0]]

    def same_count_until(self, frames: range) -> int:
        counts = [self._frames[number].atom_count() for number in frames]
        return next((at for at, count in enumerate(counts) if count != counts[0]), len(counts))

    def reopened(self) -> MemorySource:
        return self

    def close(self) -> None:
        """Nothing is open."""


class DirectPositions:
    """Reads the frames of a record that has `xyz`, putting those straight into the Timestep."""

    def __init__(self, reader: SequenceReader, rescaler: Rescaler) -> None:
        self._rescale = rescaler
        self._reader = SequenceReader(
            reader.layout, reader.system, lambda block, name: (block, name) != ("atoms", "xyz")
        )

    @classmethod
    def of(cls, source: FrameSource | MemorySource) -> DirectPositions | None:
        """None unless every frame has its positions as a float32 `xyz` column."""
        if isinstance(source, MemorySource) or source.reader is None:
            return None
        if any(track.template.aligned_with for track in source.reader.layout.tracks.values()):
            return None
        column = source.reader.plain_column("atoms", "xyz")
        # Wider numbers would be rounded before any rotation or unwrapping, and not after it.
        is_narrow = column is not None and column.rows(0, 0).dtype == np.float32
        return cls(source.reader, source.rescaler) if is_narrow else None

    def read(self, number: int, ts: Timestep) -> Parts:
        """The frame, whose `xyz` is the Timestep's own array. NumPy skips a copy onto itself."""
        parts = self._reader.read(number)
        ts.has_positions = True
        positions = ts.positions
        try:
            self._reader.read_into(number, "atoms", "xyz", positions)
        except BaseException:
            positions[...] = np.nan  # what was read may have failed its checksum
            raise
        parts.state.blocks["atoms"].columns["xyz"] = positions
        return self._rescale(parts)


def stored_positions(
    source: FrameSource | MemorySource | None, frames: Array, rows: Array | slice, atoms: int
) -> Array | None:
    """Those `rows` of the `atoms` in many frames; None if each frame needs work of its own."""
    if not isinstance(source, FrameSource) or source.reader is None or not len(frames):
        return None
    reader = source.reader
    stored = bulk.column_names(reader, "atoms")
    names = POSITION if set(POSITION) <= set(stored) else ("xyz",)
    if names[0] not in stored or _needs_rotation(reader, frames):
        return None
    positions = np.empty((len(frames), len(np.arange(atoms)[rows]), 3), np.float32)
    for axis, name in enumerate(names):
        values = ColumnView(reader, frames, "atoms", name)[:, rows]
        if np.ma.isMaskedArray(values):
            return None
        if (scale := source.rescaler.factor("length", name)) != 1:
            values = np.multiply(values, scale, dtype=float)
        positions[..., slice(None) if name == "xyz" else axis] = values
    return positions


def _needs_rotation(reader: SequenceReader, frames: Array) -> bool:
    """Whether any of the frames has a cell that MDAnalysis cannot take as it lies."""
    vectors, _, boundary = bulk.box_arrays(reader, frames)
    is_upper = ~np.tril(vectors, -1).any(axis=(1, 2))
    is_standard = is_upper & (np.diagonal(vectors, 0, 1, 2) > 0).all(axis=1)
    is_periodic, is_open = boundary.all(axis=1), ~boundary.any(axis=1)
    return not ((is_standard & is_periodic) | is_open).all()


def open_source(
    filename: PathLike | MemorySource, keywords: Mapping[str, Any], wanted: Wanted | None = None
) -> FrameSource | MemorySource:
    if isinstance(filename, MemorySource):
        return filename
    # Every keyword of a Universe reaches its parser and its reader.
    options = Options.of({name: keywords[name] for name in keywords.keys() & OPTION_NAMES})
    return FrameSource(Location.of(filename), options, MDANALYSIS_UNITS, None, wanted)


def frames_asked(source: FrameSource | MemorySource, asked: slice | None) -> range:
    if not isinstance(asked, slice | None):
        raise InputError(f"frames must be a slice, such as slice(0, 10), not {asked!r}")
    frames = range(source.length)[asked or slice(None)]
    if source.length and not frames:
        raise InputError(f"{source.name} has {source.length} frames, and none in {asked}")
    return frames
