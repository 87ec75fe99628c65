"""Files that ASE writes."""

from __future__ import annotations

from collections.abc import Iterable

import ase.io
from ase import Atoms
from ase.io.formats import ioformats

from molrec_bridge.ase import fields
from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.formats.source import Job, Stream, only_one
from molrec_bridge.formats.writers import in_units
from molrec_bridge.formats.xyz import writing
from molrec_bridge.record.host import ASE

# Their writers take frames one at a time; the others want a list.
_STREAMING = {"extxyz", "xyz", "traj", "bundletrajectory"}


def write_with_ase(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    frames = in_units(stream, ASE.units, job)
    decoder = AtomsDecoder(name, job.notices)
    images = (_for_files(decoder.decode(parts), format_name) for parts in frames)
    given: Atoms | Iterable[Atoms] = images
    if ioformats[format_name].single:
        given = only_one(images, format_name)
    elif format_name not in _STREAMING:
        given = list(images)
    ase.io.write(path, given, format_name, parallel=False)


def _for_files(atoms: Atoms, format_name: str) -> Atoms:
    """Without what would bloat the file or break its columns. The list of losses names it."""
    atoms.info.pop(fields.RELATIONS, None)
    atoms.arrays.pop(fields.LABELS, None)
    if format_name == "extxyz":
        writing.prepare(atoms)
    return atoms
