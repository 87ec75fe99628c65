"""Tinker's coordinates, which end in .xyz, and its archives of them."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format, Sample
from molrec_bridge.formats.mdanalysis_files import as_timestep
from molrec_bridge.formats.molecules.atoms import (
    Attributes,
    NamedAtomsSource,
    by_column,
    elements_in,
    rows_of,
    state_of,
)
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Parts
from molrec_bridge.model.box import box_of_dimensions

_NUMBER = r"[ \t]*(-?\d*\.\d+)"
_CELL = re.compile(rf"{_NUMBER * 6}[ \t]*\n")
# Its number, name, position and type, and the atoms that it is bonded to.
_ATOM = re.compile(rf"[ \t]*(\d+)[ \t]+(\S+?){_NUMBER * 3}[ \t]+(\d+)([ \t\d]*)$", re.MULTILINE)


class TinkerSource(NamedAtomsSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            lines = filter(str.strip, stream)
            for number, title in enumerate(lines):
                count, first = int(title.split()[0]), next(lines, "")
                self.job.check_rows(count, self.name)
                cell = _CELL.fullmatch(first)
                rows = [] if cell or not first else [first]
                rows += itertools.islice(lines, count - len(rows))
                if len(rows) < count or not (rows[-1].endswith("\n") or _ATOM.match(rows[-1])):
                    raise EOFError(f"it ends before the last of its {count} atoms does")
                yield functools.partial(self._parts, rows, cell, number)

    def _parts(self, rows: list[str], cell: re.Match[str] | None, number: int) -> Parts:
        atoms = list(map(_fields, rows))
        box = box_of_dimensions(list(map(float, cell.groups()))) if cell else None
        state = state_of(np.array([atom[2:5] for atom in atoms], np.float64), box)
        labels = [atom[:2] + atom[5:] for atom in atoms]
        system = self._system_for(labels, len(atoms), lambda: _attributes(labels))
        return Parts(system, as_timestep(state, number))


def _fields(row: str) -> tuple[str, ...]:
    if found := _ATOM.match(row):
        return found.groups()
    raise ValueError(f"{row.strip()!r} is not an atom with a position and a type")


def _attributes(labels: list[tuple[str, ...]]) -> Attributes:
    found = by_column("ids names types partners", labels)
    listed = zip(found["ids"], found["partners"], strict=True)
    pairs = ((atom, other) for atom, others in listed for other in others.split() if int(other))
    found["bonds"] = sorted({tuple(sorted(pair)) for pair in rows_of(pairs, found["ids"])})
    # The names are a force field's, so one such as CA or HO shows that none is sure to be a symbol.
    symbols = [name.rstrip("+-") for name in found["names"]]
    elements = elements_in(symbols)
    return found | elements if elements.get("elements") == symbols else found


def _is_tinker(file: Sample) -> bool:
    """An XYZ file's second line is free, so it takes the first two atoms to be sure."""
    title, _, rest = file.text.partition("\n")
    if file.suffix not in ("xyz", "arc") or not re.match(r"\s*\d+(\s|$)", title):
        return False
    cell = _CELL.match(rest)
    rows = rest[cell.end() if cell else 0 :].split("\n", 2)[: min(2, int(title.split()[0]))]
    return bool(rows) and all(map(_ATOM.match, rows))


TINKER = Format(
    MDANALYSIS,
    "TXYZ",
    "Tinker coordinates",
    aliases=("tinker",),
    suffixes=("txyz",),
    recognises=_is_tinker,
    precedence=1,
    reader=TinkerSource,
    checked_against="ParmEd",
    checked_by="tests/formats/molecules/test_spellings.py::test_a_system_reads_as_itself",
    note="Also as `.xyz`, told by its content.",
)
TINKER_ARCHIVE = replace(
    TINKER,
    name="ARC",
    title="Tinker archive",
    aliases=(),
    suffixes=("arc",),
    recognises=None,
    note="",
)
