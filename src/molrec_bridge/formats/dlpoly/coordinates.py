"""DL_POLY's CONFIG, REVCON and HISTORY files, from Classic and from versions 4 and 5."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.contract import ASE, MDANALYSIS, Format, Sample
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import check_unended_table, open_text, take_rows
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.quantities import FORCE, VELOCITY
from molrec_bridge.model.units import factor

if TYPE_CHECKING:
    from ase import Atoms

# DL_POLY works in Å, ps and dalton, which makes its unit of energy 10 J/mol.
_FORCE = 10 * factor("J/mol", "eV")
_SLAB = 6
# For these boundaries the file has the box around the cell: each becomes a primitive lattice.
_BODY_CENTRED = np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5]])
_PRIMITIVE = {
    4: _BODY_CENTRED,  # truncated octahedron
    5: _BODY_CENTRED,  # rhombic dodecahedron
    7: np.array([[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]]),  # hexagonal prism
}
_FORTRAN_EXPONENTS = str.maketrans("Dd", "EE")
_NUMBERS = re.compile(r"\s*[-+.\d][-+.\dEeDd]*\s+[-+.\d]\S*\s+[-+.\d]")


class _Snapshot(NamedTuple):
    boundary_key: int
    cell: list[str]
    #: For each atom, a line with its name and then `vectors` lines of three numbers.
    rows: list[str]
    vectors: int
    step: int | None = None
    time: float | None = None


def _real(word: str) -> float:
    return float(word.translate(_FORTRAN_EXPONENTS))


def _table(rows: list[str]) -> Array:
    rows = [row.translate(_FORTRAN_EXPONENTS) for row in rows]
    return np.loadtxt(rows, usecols=(0, 1, 2), ndmin=2, comments=None)


def _keys(line: str) -> tuple[int, int]:
    """How many vectors each atom has, and the kind of boundary."""
    level, boundary = map(int, line.split()[:2])
    if level not in range(3) or boundary not in range(8):
        raise ValueError(f"{line.strip()[:40]!r} does not start with the keys levcfg and imcon")
    return level + 1, boundary


class _DlPolySource(EncodedAtoms):
    _has_masses = False

    def _describe(self, timestep: float) -> None:
        self.method = method_document("DL_POLY", None, {"timestep": timestep, "time_unit": "ps"})

    def _atom_rows(self, lines: Iterator[str], atoms: int, vectors: int) -> list[str]:
        self.job.check_rows(atoms, self.name)
        count = atoms * (vectors + 1)
        rows = list(itertools.islice(lines, count))
        if len(rows) < count:
            raise EOFError(f"it has {len(rows)} of its {count} lines of atoms")
        if not rows[-1].endswith("\n"):
            check_unended_table(rows[vectors :: vectors + 1], self.job, self.name)
        return rows

    def _parts(self, snapshot: _Snapshot) -> Parts:
        from ase import Atoms
        from ase.calculators.singlepoint import SinglePointCalculator
        from ase.io.dlp4 import DLP4_DISP_KEY, DLP4_LABELS_KEY
        from ase.units import fs

        stride = snapshot.vectors + 1
        records = [row.split() for row in snapshot.rows[::stride]]
        order = _order(records)
        records = [records[at] for at in order]
        positions, *motion = (_table(snapshot.rows[n::stride])[order] for n in range(1, stride))
        # A HISTORY file has the mass, the charge and perhaps the displacement after the index.
        facts = np.zeros((0, len(records)))
        if self._has_masses:
            facts = np.array([list(map(_real, words[2:5])) for words in records]).T
        names = [words[0] for words in records]
        symbols = self._symbols(names, facts[0].tolist() if len(facts) else [None] * len(names))
        atoms = Atoms(symbols, positions)
        _set_cell(atoms, snapshot)
        if len(facts):
            atoms.set_masses(facts[0])
            atoms.set_array(DLP4_DISP_KEY, facts[2] if len(facts) > 2 else facts[0] * np.nan)
            atoms.set_initial_charges(facts[1])
        atoms.set_array(DLP4_LABELS_KEY, np.array(list(map(_label, names, symbols))))
        if motion:
            atoms.set_velocities(motion[0] * (1 / (1000 * fs)))
        if len(motion) > 1:
            atoms.calc = SinglePointCalculator(atoms, forces=motion[1] * _FORCE)
        if snapshot.step is not None:
            atoms.info["step"] = snapshot.step
        if snapshot.time is not None:
            atoms.info |= {"time": snapshot.time, "time_unit": "ps"}
        parts = self._encoder.encode(atoms)
        if motion and not atoms.get_masses().all():  # ASE keeps momenta, which such sites lack
            for name, column in vector_columns(VELOCITY, motion[0]).items():
                parts.state["atoms"][name] = column
        return parts

    def _symbols(self, names: list[str], masses: Sequence[float | None]) -> list[str]:
        """Names are the user's own, and may or may not be symbols."""
        from ase.data import atomic_numbers

        from molrec_bridge.ase.elements import guess_symbol

        kinds = dict(zip(names, masses, strict=True))
        letters = {name: re.split("[^A-Za-z]", name)[0] for name in kinds}
        # Among a force field's types, such as CT and OW, an OS is oxygen and not osmium.
        are_types = any(word.capitalize() not in atomic_numbers for word in letters.values())
        guesses = {
            name: guess_symbol(name, mass, "MOL" if are_types and name[-1] not in "+-" else "")
            for name, mass in kinds.items()
            if letters[name] not in atomic_numbers
        }
        if guesses:
            listed = ", ".join(f"{name} as {guesses[name]}" for name in list(guesses)[:20])
            self.job.notices.assumed(f"{self.name} gives names and no elements; taking {listed}")
        return [guesses.get(name) or letters[name] for name in names]


def _label(name: str, symbol: str) -> str:
    """ASE keeps what follows the symbol, and writes the two back as the name."""
    return name[len(symbol) :] if name.upper().startswith(symbol.upper()) else name


def _order(records: list[list[str]]) -> Array:
    """A parallel run may write its atoms in any order, each with its index."""
    indices = [words[1] for words in records if len(words) > 1 and words[1].isdecimal()]
    if len(set(indices)) < len(records):
        return np.arange(len(records))
    return np.argsort(list(map(int, indices)))


def _set_cell(atoms: Atoms, snapshot: _Snapshot) -> None:
    key = snapshot.boundary_key
    cell = _table(snapshot.cell) if snapshot.cell else np.zeros((3, 3))
    atoms.cell = _PRIMITIVE[key] @ cell if key in _PRIMITIVE else cell
    atoms.pbc = key > 0, key > 0, key not in (0, _SLAB)
    atoms.set_celldisp(-atoms.cell.array.sum(axis=0) / 2)


class ConfigSource(_DlPolySource):
    """A CONFIG or a REVCON."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            stream.readline()
            lines = filter(str.strip, stream)
            keys, first = next(lines, ""), next(lines, "")
            is_history = first.lower().startswith("timestep")
            rows = [] if is_history else [first, *lines]
        if not first:
            raise EOFError("it ends before its atoms")
        if is_history:
            yield from HistorySource(self.file)._stream()
            return
        vectors, boundary = _keys(keys)
        cell, rows = (rows[:3], rows[3:]) if boundary else ([], rows)
        # With four words, the third is the number of atoms in some files and the step in others.
        stated = keys.split()[2:]
        announced = int(stated[0]) if len(stated) in (1, 4) and stated[0].isdecimal() else 1
        begun = math.ceil(len(rows) / (vectors + 1))
        rows = self._atom_rows(iter(rows), max(announced, begun), vectors)
        snapshot = _Snapshot(boundary, cell, rows, vectors)
        if len(stated) == 4:
            snapshot = snapshot._replace(step=int(stated[1]), time=_real(stated[3]))
            self._describe(_real(stated[2]))
        yield functools.partial(self._parts, snapshot)


class HistorySource(_DlPolySource):
    """A formatted HISTORY file. One that a restart began has no header."""

    _has_masses = True

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        keys = None
        with open_text(self.path) as stream:
            first = stream.readline()
            lines: Iterator[str] = filter(str.strip, stream)
            if re.match(r"(?i)\s*timestep\s*\d+\s+\d", first):
                lines = itertools.chain([first], lines)
            else:
                keys = _keys(next(lines, ""))
            for line in lines:
                yield functools.partial(self._parts, self._snapshot(line, lines, keys))

    def _snapshot(self, line: str, lines: Iterator[str], keys: tuple[int, int] | None) -> _Snapshot:
        if not line.endswith("\n"):
            raise EOFError("it ends before the atoms of a frame")
        if not line.lstrip().lower().startswith("timestep"):
            raise ValueError(f"expected a timestep line, and found {line.strip()[:40]!r}")
        words = line.lstrip()[len("timestep") :].split()
        step, atoms, timestep = int(words[0]), int(words[1]), _real(words[4])
        if atoms < 1:
            raise ValueError(f"it gives {atoms} as its number of atoms")
        vectors, boundary = keys or _keys(" ".join(words[2:4]))
        self._describe(timestep)
        # Classic leaves out the cell of an open system, and the time.
        (first,) = take_rows(lines, 1, self.job, self.name)
        lines = itertools.chain([first], lines)
        cell = take_rows(lines, 3, self.job, self.name) if _NUMBERS.match(first) else []
        rows = self._atom_rows(lines, atoms, vectors)
        time = _real(words[5]) if len(words) > 5 else step * timestep
        return _Snapshot(boundary, cell, rows, vectors, step, time)


class DlPolyUniverseSource(MDAnalysisSource):
    """For `--engine mdanalysis`, which takes forces in 10 J/mol/Å to be in kJ/mol/Å."""

    def read(self, frames: slice) -> Iterator[Parts]:
        for parts in super().read(frames):
            atoms = parts.state["atoms"]
            atoms.update({name: atoms[name] / 100 for name in FORCE if name in atoms})
            yield parts


def _is_history(file: Sample) -> bool:
    return re.match(r"(.*\n *\d +\d .*\n)?timestep *\d+ +\d+ +\d +\d ", file.text) is not None


HISTORY = Format(
    ASE,
    "dlp-history",
    "DL_POLY HISTORY",
    suffixes=("history",),
    patterns=("HISTORY", "HISTORY[._-]*"),
    recognises=_is_history,
    reader=HistorySource,
    checked_by="tests/formats/dlpoly/test_coordinates.py::test_history_has_units_and_a_clock",
)
CONFIG = Format(
    ASE,
    "dlp4",
    "DL_POLY CONFIG and REVCON",
    suffixes=("config", "revcon"),
    patterns=("*REVCON*", "CFGMIN", "CONFIG", "CONFIG[._-]*"),
    reader=ConfigSource,
    checked_by="tests/formats/dlpoly/test_coordinates.py::test_a_revcon_has_units_and_a_clock",
)
CONFIG_BY_MDANALYSIS, HISTORY_BY_MDANALYSIS = (
    Format(
        MDANALYSIS,
        name,
        f"DL_POLY {name}, with `--engine mdanalysis`",
        precedence=-1,
        reader=DlPolyUniverseSource,
    )
    for name in ("CONFIG", "HISTORY")
)
