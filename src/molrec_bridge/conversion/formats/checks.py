"""The net under every reader: what no input may pass on in silence."""

from __future__ import annotations

from collections.abc import Iterator

from molrec_bridge.conversion.formats.table import RECORD
from molrec_bridge.conversion.source import Source
from molrec_bridge.errors import InputError
from molrec_bridge.model import Parts


def checked_frames(source: Source, frames: slice) -> Iterator[Parts]:
    """As `source.read`, with each frame checked."""
    for parts in source.read(frames):
        if source.format != RECORD and parts.atom_count() == 0 and source.length == 1:
            raise InputError(f"{source.name} has no atoms when read as {source.format_name}")
        yield parts
