"""XDATCAR files, in the layouts of VASP 4 to 6."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np
from ase import Atoms

from molrec_bridge.errors import InputError
from molrec_bridge.formats.text import open_text, take_rows
from molrec_bridge.formats.vasp.structures import (
    Header,
    VaspSource,
    neighbours,
    read_header,
)
from molrec_bridge.model import Array, Parts

_NUMBERED = re.compile(r"(?i)\s*(?:direct|cartesian)?\s*(?:configuration|konfig)\s*=\s*(\d+|\*+)?")
# A number that fills its twelve columns touches the one before it.
_TOUCHING = re.compile(r"(?<=\d)-")


def _table(rows: list[str]) -> Array:
    try:
        values = np.loadtxt(rows, usecols=(0, 1, 2), ndmin=2)
    except ValueError:
        values = np.loadtxt([_TOUCHING.sub(" -", row) for row in rows], usecols=(0, 1, 2), ndmin=2)
    if len(values) < len(rows):
        raise ValueError("a line of its coordinates is blank")
    return values


def _scale_and_cell(header: Header) -> tuple[Array, Array]:
    cell = _table(header.lattice[1:])
    scale = np.array(header.lattice[0].split(), float)
    if scale[0] < 0:  # it is the volume
        scale = np.cbrt(-scale / abs(np.linalg.det(cell)))
    return scale, cell * scale


class XdatcarSource(VaspSource):
    """The header comes again before each frame only if the cell changes."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        steps: list[int] = []
        with open_text(self.path) as stream:
            start = list(itertools.islice(stream, 5))
            lines: Iterator[str] = stream
            if [line.strip() for line in start[3:4]] == ["CAR"]:
                header = self._header_of_vasp_4(start)
            else:
                lines = itertools.chain(start, stream)
                header = self._with_species(read_header(lines))
            while opening := _opening(lines):
                separator, first = opening
                if len(first.split()) == 1 and not _NUMBERED.match(separator):
                    header = self._with_species(read_header(itertools.chain(opening, lines)))
                    separator, first = _opening(lines) or ("", "")
                given = itertools.chain([first] if first else [], lines)
                rows = take_rows(given, sum(header.counts), self.job, self.name)
                step = _step(separator, steps)
                steps = [] if step is None else [*steps[-1:], step]
                is_cartesian = separator.lstrip().lower().startswith("cart")
                yield functools.partial(self._parts, header, rows, is_cartesian, step)

    def _header_of_vasp_4(self, start: list[str]) -> Header:
        """That layout has neither lattice vectors nor species."""
        for path in neighbours(self.path, "POSCAR", "CONTCAR"):
            with open_text(path) as lines:
                header = read_header(lines)
            if sum(header.counts) == int(start[0].split()[0]):
                self.job.notices.assumed(
                    f"{self.name} has no cell, as in VASP 4; every frame gets that of {path}"
                )
                return self._with_species(header)
        raise InputError(f"{self.name} has no cell, as in VASP 4; put its POSCAR beside it")

    def _parts(
        self, header: Header, rows: list[str], is_cartesian: bool, step: int | None
    ) -> Parts:
        scale, cell = _scale_and_cell(header)
        atoms = Atoms(header.species, cell=cell, pbc=True)
        atoms = atoms[np.repeat(np.arange(len(atoms)), header.counts)]
        atoms.positions = _table(rows) * scale if is_cartesian else _table(rows) @ cell
        parts = self._encoder.encode(atoms)
        parts.state.step = step
        return parts


def _opening(lines: Iterator[str]) -> list[str]:
    """The two lines that open a frame: a title and a scale, or a separator and an atom."""
    opening = [next(lines, ""), next(lines, "")]
    while opening[1] and not opening[0].strip() and _is_filler(opening[1]):
        opening = [opening[1], next(lines, "")]
    return opening if "".join(opening).strip() else []


def _is_filler(line: str) -> bool:
    """Whether a blank line above this one is only spacing, as no number opens this one."""
    return re.match(r"\s*[-+.\d]", line) is None


def _step(separator: str, earlier: list[int]) -> int | None:
    found = _NUMBERED.match(separator)
    if found is None or not found[1]:
        return None
    if found[1].isdecimal():
        return int(found[1])
    # Past 999999 VASP 5 prints stars, and goes on at the same stride.
    return 2 * earlier[1] - earlier[0] if len(earlier) == 2 else None
