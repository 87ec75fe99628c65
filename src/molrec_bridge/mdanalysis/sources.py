"""Where a Universe's frames come from: a record, or frames in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from molrec_bridge.codec.sections.frames import Wanted
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Parts
from molrec_bridge.model.units import MDANALYSIS_UNITS
from molrec_bridge.options import OPTION_NAMES, Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.storage.locations import Location, PathLike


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
