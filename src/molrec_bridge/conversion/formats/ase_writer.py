"""Files that ASE writes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import ase.io
from ase.io.formats import ioformats

from molrec_bridge.ase import fields
from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.conversion.formats.xyz import writing
from molrec_bridge.conversion.source import Job, only_one
from molrec_bridge.model import Parts

# Their writers take frames one at a time; the others want a list.
_STREAMING = {"extxyz", "xyz", "traj", "bundletrajectory"}


def write_with_ase(
    path: str, format_name: str, frames: Iterable[Parts], name: str, job: Job
) -> None:
    """`frames` are in ASE's units."""
    decoder = AtomsDecoder(name, job.notices)
    images: Any = (_for_files(decoder.decode(parts), format_name) for parts in frames)
    if ioformats[format_name].single:
        images = only_one(images, format_name)
    elif format_name not in _STREAMING:
        images = list(images)
    ase.io.write(path, images, format_name, parallel=False)


def _for_files(atoms: Any, format_name: str) -> Any:
    """Without what would bloat the file or break its columns. The list of losses names it."""
    atoms.info.pop(fields.RELATIONS, None)
    atoms.arrays.pop(fields.LABELS, None)
    if format_name == "extxyz":
        writing.prepare(atoms)
    return atoms
