"""Giving the atoms and bonds of any frame the numbered types that a data file needs."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from molrec_bridge.errors import Notices
from molrec_bridge.formats.lammps.data_text import TITLE
from molrec_bridge.formats.lammps.declared import MOST_TYPES, Types
from molrec_bridge.model import Array, Block

_LABEL = re.compile(r"[^\s\d*#][^\s#]*")
# The kind of type that each section of coefficients has a row for.
_KINDS_OF_COEFFICIENTS = {
    "atom": "pair pairij",
    "bond": "bond",
    "angle": "angle bondbond bondangle",
    "dihedral": "dihedral middlebondtorsion endbondtorsion angletorsion angleangletorsion "
    "bondbond13",
    "improper": "improper angleangle",
}
_KINDS = {
    title: kind for kind, titles in _KINDS_OF_COEFFICIENTS.items() for title in titles.split()
}


@dataclass
class Numbering:
    #: The type of each row, from 1.
    numbers: Array
    #: What each type is called: its label, the name that it was made from, or its number.
    names: list[str]
    #: Whether these are LAMMPS's own types, and not made from other names.
    is_original: bool

    def labels(self) -> list[str]:
        """A label for each type, or none: LAMMPS takes no partial list."""
        usable = set(filter(_LABEL.fullmatch, self.names))
        return self.names if self.is_original and len(usable) == len(self.names) else []


def numbered(block: Block, declared: Types, *fallbacks: str) -> Numbering:
    """Number the rows by their type, or else by the first of the `fallbacks` columns."""
    column = next((name for name in ("type_id", "type", *fallbacks) if name in block), None)
    words = ["1"] * block.count if column is None else list(map(str, block[column].tolist()))
    names = declared.labels or [str(number + 1) for number in range(declared.count)]
    if not all(word.isdecimal() and 0 < int(word) <= MOST_TYPES for word in set(words)):
        names = list(dict.fromkeys([*declared.labels, *words]))
        numbers = {name: number for number, name in enumerate(names, 1)}
        return Numbering(np.array([numbers[word] for word in words]), names, bool(declared.labels))
    types = np.array(words, int)
    names = [*names, *map(str, range(len(names) + 1, types.max(initial=0) + 1))]
    if column == "type_id" and "type" in block:
        for number, label in dict(zip(types.tolist(), block["type"].tolist(), strict=True)).items():
            if not str(label).isdecimal():
                names[number - 1] = str(label)
    return Numbering(types, names, is_original=True)


def split_by_element(types: Numbering, elements: Array, notices: Notices) -> None:
    """A substitution in ASE leaves the old type, under which LAMMPS would take it for the host."""
    pairs = Counter(zip(types.numbers.tolist(), elements.tolist(), strict=True))
    owners: dict[int, str] = {}
    for (number, element), _ in pairs.most_common():
        if element not in ("", "X") and owners.setdefault(number, element) != element:
            types.names.append(element)
            types.numbers[(types.numbers == number) & (elements == element)] = len(types.names)
            notices.assumed(
                f"atom type {types.names[number - 1]} has both {owners[number]} and {element}, "
                f"so {element} gets the new type {len(types.names)}"
            )


@dataclass
class Coefficients:
    """One `Coeffs` section."""

    title: str
    lines: list[str]

    @property
    def kind(self) -> str | None:
        return _KINDS.get(self.title.split()[0].lower())

    @property
    def type_count(self) -> int:
        """How many types it has coefficients for."""
        rows = (line.partition("#")[0].split() for line in self.lines[1:])
        return len({words[0] for words in rows if words})


def coefficient_sections(text: str) -> list[Coefficients]:
    sections: list[Coefficients] = []
    for line in text.split("\n"):
        title = line.partition("#")[0].strip()
        if TITLE.fullmatch(title):
            sections.append(Coefficients(title, []))
        if sections:
            sections[-1].lines.append(line)
    return sections
