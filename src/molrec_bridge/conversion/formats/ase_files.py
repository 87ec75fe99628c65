"""Files that ASE reads."""

from __future__ import annotations

import functools
import io
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import ase.io

from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.ase.io import HOST
from molrec_bridge.conversion.formats.text import open_bytes, open_text, plain_copy, take_rows
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.model import Parts
from molrec_bridge.model.units import ASE_UNITS, Units

# ASE passes over an unfinished last frame of these in silence. Each frame starts with the marker.
_FRAME_MARKERS = {
    "vasp-out": b" POSITION                ",
    "vasp-xml": b"<calculation>",
}
# In these a blank line ends a frame, the last one included.
_END_IN_BLANK_LINE = {"castep-md", "castep-geom"}
# ASE takes the constraints of an OUTCAR from these.
_NEIGHBOURS = {"vasp-out": ("CONTCAR", "POSCAR")}


def _xdatcar_frames(lines: Iterator[str], job: Job, name: str) -> Iterator[list[str]]:
    """The seven lines of the header come again only if the cell changes."""
    header: list[str] = []
    for line in lines:
        if "configuration=" not in line or not header:
            header = [line, *itertools.islice(lines, 6)]
            line = next(lines, "")
        if not line.strip() and not "".join(header).strip():
            continue
        if "configuration=" not in line:
            raise EOFError("its header is not followed by a configuration")
        yield [*header, line, *take_rows(lines, sum(map(int, header[6].split())), job, name)]


# ASE goes through the whole of these files first, so one cut frame would cost all the others.
_SPLITTERS = {"vasp-xdatcar": _xdatcar_frames}


class AseSource(Source):
    host = HOST
    units = Units(ASE_UNITS)

    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        self._encoder = AtomsEncoder(job.notices)
        if format_name == "lammps-dump-binary":
            job.notices.assumed(
                f"{name} is read by ASE, which assumes metal units and takes types for elements"
            )
        self._split = _SPLITTERS.get(format_name)
        self._stops_early = False
        if self._split is None and os.path.isfile(path):
            self.path, self._stops_early = plain_copy(path, job, format_name in _END_IN_BLANK_LINE)
            for neighbour in _NEIGHBOURS.get(format_name, ()):
                if os.path.isfile(beside := os.path.join(os.path.dirname(path), neighbour)):
                    shutil.copy(beside, os.path.dirname(self.path))

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        if self._split is not None:
            with open_text(self.path) as lines:
                for rows in self._split(lines, self.job, self.name):
                    yield functools.partial(self._parse, rows)
            return
        count = 0
        # ASE reads a relative path that starts like a database's URL as one.
        path = os.path.abspath(self.path)
        images = ase.io.iread(path, ":", self.format_name, do_not_split_by_at_sign=True)
        if self._stops_early:
            images = (atoms for atoms, _ in itertools.pairwise(images))
        for atoms in images:
            count += 1
            yield functools.partial(self._encode, atoms)
        if self._stops_early:
            raise EOFError("its last line stops early")
        if marker := _FRAME_MARKERS.get(self.format_name):
            with open_bytes(self.path) as lines:
                begun = sum(marker in line for line in lines)
            if begun > count:
                raise EOFError(f"it begins {begun} frames, and only {count} are whole")

    def _parse(self, rows: list[str]) -> Parts:
        return self._encode(ase.io.read(io.StringIO("".join(rows)), format=self.format_name))

    def _encode(self, atoms: Any) -> Parts:
        parts = self._encoder.encode(atoms)
        self.method = self._encoder.method
        return parts
