"""MDL molfiles and SD files, V2000 and V3000, with each molecule's bonds, charges and data."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from molrec_bridge.adapter.packing import is_free_key, vector_columns
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import ASE, Format, Omission, Source
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.quantities import BOND_TYPES, KEY_QUANTITIES, POSITION
from molrec_bridge.model.units import ASE_UNITS, Units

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
    #: The multiplicity of an atom that is a radical, or else 0.
    radicals: list[int] = field(default_factory=list)
    #: The rows of the two atoms, and the type of the bond.
    bonds: list[tuple[int, int, int]] = field(default_factory=list)
    #: For each bond, its wedge as seen from its first atom, or "".
    wedges: list[str] = field(default_factory=list)

    def add_atom(
        self, symbol: str, position: list[str], charge: int, isotope: int, radical: int
    ) -> None:
        self.radicals.append(radical)
        self.symbols.append("H" if symbol in _HYDROGEN_ISOTOPES else symbol)
        self.positions.append([float(number) for number in position])
        self.charges.append(charge)
        self.isotopes.append(_HYDROGEN_ISOTOPES.get(symbol, isotope))

    def row(self, number: int) -> int:
        if not 1 <= number <= len(self.symbols):
            raise ValueError(f"there is no atom {number} among its {len(self.symbols)}")
        return number - 1


def _read_molecule(lines: list[str], too_few: type[Exception]) -> Molecule:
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
        charge, radical = _CHARGE_CODES.get(int(code), 0), 2 if int(code) == 4 else 0
        molecule.add_atom(symbol, words[:3], charge, isotope, radical)
    for line in table[atoms : atoms + bonds]:
        if not line[6:9].strip():
            raise too_few(f"{line.strip()!r} is not a whole bond")
        first, second, kind = int(line[:3]), int(line[3:6]), int(line[6:9])
        molecule.bonds.append((molecule.row(first), molecule.row(second), kind))
        molecule.wedges.append(_V2000_WEDGES.get(line[9:12].strip(), ""))
    properties = {"M  CHG": molecule.charges, "M  ISO": molecule.isotopes}
    for mark, values in (properties | {"M  RAD": molecule.radicals}).items():
        listed = [line[9:].split() for line in table[atoms + bonds :] if line.startswith(mark)]
        if listed:  # they supersede all that the atoms' own lines say
            values[:] = [0] * atoms
        for words in listed:
            for number, value in zip(words[::2], words[1::2], strict=True):
                values[molecule.row(int(number))] = int(value)
    return molecule


def _shifted_mass(symbol: str, shift: int) -> int:
    from ase.data import atomic_masses, atomic_numbers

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
        facts = (int(keys.get(key, 0)) for key in ("CHG", "MASS", "RAD"))
        molecule.add_atom(symbol, [x, y, z], *facts)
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


_END_OF_TABLE, _END_OF_MOLECULE = "M  END", "$$$$"
#: The order of each type of bond. The other types are queries, or bonds without an order.
_ORDERS = {kind: order for order, kind in BOND_TYPES.items()}


class SdfSource(Source):
    units = Units(ASE_UNITS)
    _last_system: Frame | None = None

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        record: list[str] = []
        is_first = True
        with open_text(self.path) as lines:
            for line in lines:
                if line.startswith(_END_OF_MOLECULE):
                    yield functools.partial(self._parts, record, ValueError)
                    record, is_first = [], False
                else:
                    record.append(line.rstrip("\n"))
        if not any(map(str.strip, record)):
            return
        if not is_first:  # a molfile has no end mark, but an SD file's molecules do
            if not any(line.startswith(_END_OF_TABLE) for line in record):
                raise EOFError(f"its last molecule has no {_END_OF_TABLE!r}")
            self.job.notices.assumed(
                f"{self.name} has no {_END_OF_MOLECULE} after its last molecule, "
                "whose data are taken to be whole"
            )
        yield functools.partial(self._parts, record, EOFError)

    def _parts(self, record: list[str], too_few: type[Exception]) -> Parts:
        """`too_few` is what to raise if lines are missing."""
        ends = (n for n, line in enumerate(record) if n > 3 and line.startswith(_END_OF_TABLE))
        end = next(ends, len(record))
        molecule = _read_molecule(record[:end], too_few)
        if record[1][20:22].upper() == "2D" and not any(z for _, _, z in molecule.positions):
            self.job.notices.assumed(
                f"{self.name} has 2D drawings, whose coordinates are taken as positions in Å"
            )
        system = _system(molecule)
        if any(molecule.isotopes):
            system["atoms"]["mass"] = _isotope_masses(
                system["atoms"]["element"], molecule.isotopes, self.name, self.job.notices
            )
        if system != self._last_system:
            self._last_system = system
        positions = np.array(molecule.positions, np.float64).reshape(-1, 3)
        atoms = Block.of(vector_columns(POSITION, positions), len(positions))
        meta = {"title": record[0].strip()} if record[0].strip() else {}
        return Parts(self._last_system, Frame({"atoms": atoms}, meta=meta | _data(record[end:])))


def _system(molecule: Molecule) -> Frame:
    from ase.data import atomic_numbers

    symbols = molecule.symbols
    elements = [s.capitalize() if s.capitalize() in atomic_numbers else "" for s in symbols]
    atoms = Block({"element": np.array(elements, object)})
    if "" in elements:  # such as R# or *
        atoms["name"] = np.array(symbols, object)
    columns = {"formal_charge": molecule.charges, "isotope": molecule.isotopes}
    for column, values in (columns | {"radical": molecule.radicals}).items():
        if any(values):
            atoms[column] = np.array(values, np.int64)
    system = Frame({"atoms": atoms})
    if molecule.bonds:
        first, second, kinds = zip(*molecule.bonds, strict=True)
        system["bonds"] = {
            "atomi": np.array(first, np.uint64),
            "atomj": np.array(second, np.uint64),
            "order": np.array([_ORDERS.get(kind, np.nan) for kind in kinds]),
        }
        if set(kinds) <= _ORDERS.keys():
            system["bonds"]["bond_type"] = np.array(kinds, np.uint64)
        if any(molecule.wedges):
            system["bonds"]["wedge"] = np.array(molecule.wedges, object)
    return system


def _data(lines: Iterable[str]) -> dict[str, str | int | float]:
    """The data items. Each is a line with its <name>, then its value, then a blank line."""
    items: dict[str, str | int | float] = {}
    text = "\n".join(line.rstrip() for line in lines)
    for name, lines_of_value in re.findall(r"(?m)^>[^<\n]*<(.+)>.*((?:\n.+)*)", text):
        value = _typed(lines_of_value.strip())
        # The file does not say the unit, so an item must not pass for an energy in eV.
        is_free = is_free_key(name, value) and name not in (*KEY_QUANTITIES, "energy", "title")
        items[name if is_free else f"sdf_{name}"] = value
    return items


def _typed(text: str) -> str | int | float:
    """A number, unless it may be an identifier such as 007 or 1E12."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|-?[0-9]e[-+][0-9]+", text):
        return float(text)
    return text


def _isotope_masses(elements: Array, isotopes: Sequence[int], name: str, notices: Notices) -> Array:
    """A mass number of 0 stands for the natural mixture."""
    import periodictable

    from molrec_bridge.ase.elements import standard_masses

    masses = standard_masses(elements)
    for row in np.flatnonzero(isotopes).tolist():
        element, number = elements[row], isotopes[row]
        try:
            masses[row] = periodictable.elements.symbol(element)[number].mass
        except (KeyError, ValueError):
            masses[row] = number
            notices.assumed(
                f"{name} has the isotope {element}-{number}, whose mass is taken to be {number} amu"
            )
    return masses


SDF = Format(
    ASE,
    "sdf",
    "MDL SD file",
    suffixes=("sdf", "sd"),
    reader=SdfSource,
    omissions=(Omission("S-groups", rb"^M  STY|^M  V30 BEGIN SGROUP"),),
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_sdf_molecules_have_their_own_atoms_bonds_and_data",
    note="Data items become per-frame keys.",
)
MOLFILE = replace(SDF, name="mol", title="MDL molfile", suffixes=("mol",), note="V2000 or V3000.")
