"""CHARMM's coordinate cards, standard and extended."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format
from molrec_bridge.formats.mdanalysis_files import as_timestep
from molrec_bridge.formats.molecules.atoms import Attributes, NamedAtomsSource, by_column, state_of
from molrec_bridge.formats.text import open_text, take_rows
from molrec_bridge.model import Parts

#: Where each field begins: the atom's and the residue's counts, their names, the position, the
#: segment, the residue's own number, and a weight.
_STANDARD = (0, 5, 10, 15, 20, 30, 40, 50, 55, 60, 70)
_EXTENDED = (0, 10, 20, 30, 40, 60, 80, 100, 110, 120, 140)
_FIELDS = "ids resnums resnames names x y z segids residues weights"


class CrdSource(NamedAtomsSource):
    widths, length = (5, 4), 1

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            lines = filter(str.strip, stream)
            heading = next((line for line in lines if not line.lstrip().startswith("*")), None)
            if heading is None:
                raise EOFError("it ends after its title")
            count = int(heading.split()[0])  # 0 stands for all that follow
            rows = take_rows(lines, count, self.job, self.name) if count else list(lines)
        yield functools.partial(self._parts, rows)

    def _parts(self, rows: list[str]) -> Parts:
        found = by_column(_FIELDS, map(_fields, rows))
        state = state_of(np.array([found[axis] for axis in "xyz"], np.float64).T)
        system = self._system_for(None, len(rows), lambda: _attributes(found))
        return Parts(system, as_timestep(state, 0))


def _fields(row: str) -> list[str]:
    """By the columns where the row keeps to them, since fields may touch, and else by blanks."""
    for starts, points in ((_STANDARD, row[24:45:10]), (_EXTENDED, row[49:90:20])):
        if points == "..." and row[starts[2]] == " ":
            fields = [row[start:stop] for start, stop in itertools.pairwise(starts)]
            if not row[starts[-1] :].strip():
                return fields
    fields = re.sub(r"(\.\d+)-", r"\1 -", row).split()
    if len(fields) not in (7, 10):
        raise ValueError(f"{row.strip()!r} is not an atom")
    return fields + [""] * (10 - len(fields))


def _attributes(found: Attributes) -> Attributes:
    residues = [
        own or count for own, count in zip(found["residues"], found["resnums"], strict=True)
    ]
    codes = [text[-1] if text[-1].isalpha() else "" for text in residues]
    found["resids"] = list(map(str.removesuffix, residues, codes))
    if any(found["weights"]):
        found["tempfactors"] = np.array([text or "0" for text in found["weights"]], np.float64)
    return found | {"icodes": codes} if any(codes) else found


CRD = Format(
    MDANALYSIS,
    "CRD",
    "CHARMM coordinates",
    suffixes=("crd", "cor"),
    reader=CrdSource,
    checked_against="ParmEd",
    checked_by="tests/formats/molecules/test_spellings.py::test_a_system_reads_as_itself",
)
