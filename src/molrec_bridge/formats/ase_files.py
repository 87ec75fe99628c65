"""Files that ASE reads and writes, and the base of every source whose frames are `Atoms`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OutputFile, Source, Stream
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.writers import in_units, only_one
from molrec_bridge.formats.xyz.comments import make_writable
from molrec_bridge.model import Parts
from molrec_bridge.record.host import ASE

if TYPE_CHECKING:
    from ase import Atoms

    from molrec_bridge.ase.encoder import AtomsEncoder

# In these a blank line ends a frame, the last one included.
_END_IN_BLANK_LINE = {"castep-md", "castep-geom"}


class EncodedAtoms(Source):
    """An input whose frames are made as `Atoms`, and so have the fields and the units of ASE."""

    host = ASE.module
    units = ASE.units

    @functools.cached_property
    def _encoder(self) -> AtomsEncoder:
        from molrec_bridge.ase.encoder import AtomsEncoder

        return AtomsEncoder(self.job.notices)

    def _encode(self, atoms: Atoms) -> Parts:
        parts = self._encoder.encode(atoms)
        self.method = self._encoder.method
        return parts


class AseSource(EncodedAtoms):
    """A file that is left to `ase.io.iread`."""

    def _set_up(self) -> None:
        if self.format_name == "lammps-dump-binary":
            # ASE would take its types for elements, and its units for metal ones.
            raise InputError(
                f"{self.name} is a binary LAMMPS dump, which is not read; "
                "make a text dump of it with LAMMPS's binary2txt"
            )
        self._stops_early = False
        if os.path.isfile(self.path):
            blank_lines = 1 if self.format_name in _END_IN_BLANK_LINE else 0
            self.path, self._stops_early = plain_copy(self.file, blank_lines)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        import ase.io

        # ASE reads a relative path that starts like a database's URL as one.
        path = os.path.abspath(self.path)
        images = ase.io.iread(path, ":", self.format_name, do_not_split_by_at_sign=True)
        if self._stops_early:
            images = (atoms for atoms, _ in itertools.pairwise(images))
        for atoms in images:
            yield functools.partial(self._encode, atoms)
        if self._stops_early:
            raise EOFError("its last line stops early")


# Their writers take frames one at a time; the others want a list.
_STREAMING = {"extxyz", "xyz", "traj", "bundletrajectory"}


def write_with_ase(file: OutputFile, stream: Stream) -> None:
    import ase.io
    from ase.io.formats import ioformats

    from molrec_bridge.ase.decoder import AtomsDecoder

    format_name, job = file.format.name, file.job
    frames = in_units(stream, ASE.units, job)
    decoder = AtomsDecoder(file.input_name, job.notices)
    images = (_for_files(decoder.decode(parts), format_name) for parts in frames)
    given: Atoms | Iterable[Atoms] = images
    if ioformats[format_name].single:
        given = only_one(images, format_name)
    elif format_name not in _STREAMING:
        given = list(images)
    ase.io.write(file.path, given, format_name, parallel=False)


def _for_files(atoms: Atoms, format_name: str) -> Atoms:
    """Without what would bloat the file or break its columns. The list of losses names it."""
    from molrec_bridge.ase import fields

    atoms.info.pop(fields.RELATIONS, None)
    atoms.arrays.pop(fields.LABELS, None)
    if format_name == "extxyz":
        make_writable(atoms)
    return atoms
