"""Files that ASE reads."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator

import ase.io
from ase import Atoms

from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.model import Parts
from molrec_bridge.record.host import ASE

# In these a blank line ends a frame, the last one included.
_END_IN_BLANK_LINE = {"castep-md", "castep-geom"}


class EncodedAtoms(Source):
    """An input whose frames are made as `Atoms`, and so have the fields and the units of ASE."""

    host = ASE.module
    units = ASE.units

    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        self._encoder = AtomsEncoder(job.notices)


class AseSource(EncodedAtoms):
    """A file that is left to `ase.io.iread`."""

    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        if format_name == "lammps-dump-binary":
            job.notices.assumed(
                f"{name} is read by ASE, which assumes metal units and takes types for elements"
            )
        self._stops_early = False
        if os.path.isfile(path):
            blank_lines = 1 if format_name in _END_IN_BLANK_LINE else 0
            self.path, self._stops_early = plain_copy(path, job, blank_lines)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        # ASE reads a relative path that starts like a database's URL as one.
        path = os.path.abspath(self.path)
        images = ase.io.iread(path, ":", self.format_name, do_not_split_by_at_sign=True)
        if self._stops_early:
            images = (atoms for atoms, _ in itertools.pairwise(images))
        for atoms in images:
            yield functools.partial(self._encode, atoms)
        if self._stops_early:
            raise EOFError("its last line stops early")

    def _encode(self, atoms: Atoms) -> Parts:
        parts = self._encoder.encode(atoms)
        self.method = self._encoder.method
        return parts
