"""MDL molfiles and SD files, V2000 and V3000, with each molecule's bonds, charges and data."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from ase.data import atomic_numbers

from molrec_bridge.adapter.packing import is_free_key, vector_columns
from molrec_bridge.formats.molecules.isotopes import isotope_masses
from molrec_bridge.formats.molecules.molfile import Molecule, read_molecule
from molrec_bridge.formats.source import Source
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Block, Frame, Parts
from molrec_bridge.model.quantities import KEY_QUANTITIES, POSITION
from molrec_bridge.model.units import ASE_UNITS, Units

_END_OF_TABLE, _END_OF_MOLECULE = "M  END", "$$$$"
#: The order of each type of bond. The other types are queries, or bonds without an order.
_ORDERS = {1: 1.0, 2: 2.0, 3: 3.0, 4: 1.5}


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
        # Bytes that are not UTF-8 cannot be stored as text.
        record = [line.encode(errors="replace").decode() for line in record]
        ends = (n for n, line in enumerate(record) if n > 3 and line.startswith(_END_OF_TABLE))
        end = next(ends, len(record))
        molecule = read_molecule(record[:end], too_few)
        if record[1][20:22].upper() == "2D" and not any(z for _, _, z in molecule.positions):
            self.job.notices.assumed(
                f"{self.name} has 2D drawings, whose coordinates are taken as positions in Å"
            )
        system = _system(molecule)
        if any(molecule.isotopes):
            system["atoms"]["mass"] = isotope_masses(
                system["atoms"]["element"], molecule.isotopes, self.name, self.job.notices
            )
        if system != self._last_system:
            self._last_system = system
        positions = np.array(molecule.positions, np.float64).reshape(-1, 3)
        atoms = Block.of(vector_columns(POSITION, positions), len(positions))
        meta = {"title": record[0].strip()} if record[0].strip() else {}
        return Parts(self._last_system, Frame({"atoms": atoms}, meta=meta | _data(record[end:])))


def _system(molecule: Molecule) -> Frame:
    symbols = molecule.symbols
    elements = [s.capitalize() if s.capitalize() in atomic_numbers else "" for s in symbols]
    atoms = Block({"element": np.array(elements, object)})
    if "" in elements:  # such as R# or *
        atoms["name"] = np.array(symbols, object)
    for column, values in (("formal_charge", molecule.charges), ("isotope", molecule.isotopes)):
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
