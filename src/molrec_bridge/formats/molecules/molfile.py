"""The connection table of an MDL molfile, in its V2000 or its V3000 form."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ase.data import atomic_masses, atomic_numbers

_HEADER_LINES = 3
#: The charge for each code on a V2000 atom's line. The code 4 is a radical.
_CHARGE_CODES = {1: 3, 2: 2, 3: 1, 5: -1, 6: -2, 7: -3}
_HYDROGEN_ISOTOPES = {"D": 2, "T": 3}
#: How a bond is drawn, by its code. Of V2000's two for "either", 3 is for a double bond.
_V2000_WEDGES = {"1": "up", "3": "either", "4": "either", "6": "down"}
_V3000_WEDGES = {"1": "up", "2": "either", "3": "down"}


@dataclass
class Molecule:
    symbols: list[str] = field(default_factory=list)
    positions: list[list[float]] = field(default_factory=list)
    charges: list[int] = field(default_factory=list)
    #: Mass numbers, or 0 for the natural mixture.
    isotopes: list[int] = field(default_factory=list)
    #: The rows of the two atoms, and the type of the bond.
    bonds: list[tuple[int, int, int]] = field(default_factory=list)
    #: For each bond, its wedge as seen from its first atom, or "".
    wedges: list[str] = field(default_factory=list)

    def add_atom(self, symbol: str, position: list[str], charge: int, isotope: int) -> None:
        self.symbols.append("H" if symbol in _HYDROGEN_ISOTOPES else symbol)
        self.positions.append([float(number) for number in position])
        self.charges.append(charge)
        self.isotopes.append(_HYDROGEN_ISOTOPES.get(symbol, isotope))

    def row(self, number: int) -> int:
        if not 1 <= number <= len(self.symbols):
            raise ValueError(f"there is no atom {number} among its {len(self.symbols)}")
        return number - 1


def read_molecule(lines: list[str], too_few: type[Exception]) -> Molecule:
    """Read the lines before ``M  END``. `too_few` is what to raise if some are missing."""
    if len(lines) <= _HEADER_LINES:
        raise too_few("the molecule ends in its header")
    counts, *table = lines[_HEADER_LINES:]
    if "V3000" in counts.upper():
        return _v3000(table, too_few)
    return _v2000(int(counts[:3]), int(counts[3:6]), table, too_few)


def _v2000(atoms: int, bonds: int, table: list[str], too_few: type[Exception]) -> Molecule:
    if len(table) < atoms + bonds:
        raise too_few(f"it has {len(table)} lines for {atoms} atoms and {bonds} bonds")
    molecule = Molecule()
    for line in table[:atoms]:
        words = line.split()  # some programs do not keep to the columns
        if line[5:30:10] == "...":  # those that do may leave no space between numbers
            words = [line[:10], line[10:20], line[20:30], *line[30:].split()]
        if len(words) < 4:
            raise too_few(f"{line.strip()!r} is not a whole atom")
        symbol, shift, code, *_ = *words[3:], "0", "0"
        isotope = _shifted_mass(symbol, int(shift))
        molecule.add_atom(symbol, words[:3], _CHARGE_CODES.get(int(code), 0), isotope)
    for line in table[atoms : atoms + bonds]:
        if not line[6:9].strip():
            raise too_few(f"{line.strip()!r} is not a whole bond")
        first, second, kind = int(line[:3]), int(line[3:6]), int(line[6:9])
        molecule.bonds.append((molecule.row(first), molecule.row(second), kind))
        molecule.wedges.append(_V2000_WEDGES.get(line[9:12].strip(), ""))
    for mark, values in (("M  CHG", molecule.charges), ("M  ISO", molecule.isotopes)):
        listed = [line[9:].split() for line in table[atoms + bonds :] if line.startswith(mark)]
        if listed:  # they supersede all that the atoms' own lines say
            values[:] = [0] * atoms
        for words in listed:
            for number, value in zip(words[::2], words[1::2], strict=True):
                values[molecule.row(int(number))] = int(value)
    return molecule


def _shifted_mass(symbol: str, shift: int) -> int:
    if not shift or symbol not in atomic_numbers:
        return 0
    return round(float(atomic_masses[atomic_numbers[symbol]])) + shift


def _v3000(table: list[str], too_few: type[Exception]) -> Molecule:
    text = "\n".join(line.removeprefix("M  V30 ").rstrip() for line in table)
    text = text.replace("-\n", "")  # a dash continues a line
    counts = re.search(r"(?m)^COUNTS +(\d+) +(\d+)", text)
    if counts is None or "END CTAB" not in text:
        raise too_few("its connection table is not whole")
    molecule = Molecule()
    rows: dict[str, int] = {}
    for number, symbol, x, y, z, *rest in _block(text, "ATOM"):
        keys = _keys(rest)
        rows[number] = len(rows)
        molecule.add_atom(symbol, [x, y, z], int(keys.get("CHG", 0)), int(keys.get("MASS", 0)))
    for number, kind, first, second, *rest in _block(text, "BOND"):
        if first not in rows or second not in rows:
            raise ValueError(f"bond {number} joins an atom that the molecule does not have")
        molecule.bonds.append((rows[first], rows[second], int(kind)))
        molecule.wedges.append(_V3000_WEDGES.get(_keys(rest).get("CFG", ""), ""))
    if (len(rows), len(molecule.bonds)) != (int(counts[1]), int(counts[2])):
        raise ValueError(f"it does not have the {counts[1]} atoms and {counts[2]} bonds it counts")
    return molecule


def _keys(words: list[str]) -> dict[str, str]:
    return dict(word.upper().partition("=")[::2] for word in words)


def _block(text: str, name: str) -> list[list[str]]:
    inside = text.partition(f"BEGIN {name}\n")[2].partition(f"END {name}")[0]
    return [line.split() for line in inside.splitlines() if line.strip()]
