"""PDB files, and their relatives PDBQT and PQR."""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, MDANALYSIS, Format, Omission, may_end_early
from molrec_bridge.formats.molecules.models import (
    ANISOTROPY,
    SYMMETRY,
    ModelSource,
    PdbIndex,
    PdbModel,
    parsed,
    stream_of,
)
from molrec_bridge.model import Array

if TYPE_CHECKING:
    from MDAnalysis import Universe
    from MDAnalysis.coordinates.base import ProtoReader

_SERIAL, _ATOM_LABEL, _RESIDUE_NUMBER = slice(6, 11), slice(12, 27), slice(22, 26)
_WIDE_RESIDUE_NUMBER = slice(22, 27)
_OCCUPANCY, _B_FACTOR = slice(54, 60), slice(60, 66)
_CELL_COLUMNS = (6, 15, 24, 33, 40, 47, 54)
_END_OF_COORDINATES = 54
_CRYST1_SYMMETRY = Omission(SYMMETRY, rb"CRYST1.{49}(?!P ?1(?: {2}| ?$))[ABCFHIPR] ?-?\d")
_PDB_OMISSIONS = (Omission(ANISOTROPY, rb"\nANISOU"), _CRYST1_SYMMETRY)


class _PdbLikeSource(ModelSource[PdbModel]):
    @staticmethod
    def _label(line: bytes) -> bytes:
        """The part of an atom's line that says what the atom is."""
        raise NotImplementedError

    def _find_models(self, lines: Iterable[bytes]) -> list[PdbModel]:
        index = PdbIndex(lines, self._label, may_end_early(self.file))
        if index.announced > len(index.models) > 0:
            self.job.notices.assumed(
                f"{self.name} announces {index.announced} models, and has atoms for "
                f"{len(index.models)}; the others are taken to have been left out"
            )
        if index.may_be_cut:
            self.job.notices.assumed(
                f"{self.name} has no ENDMDL after its last model, which is taken to be whole"
            )
        if index.has_short_atom:
            self.job.notices.assumed(
                f"{self.name} ends in an atom whose line is shorter than the one above; "
                "the file may be cut short, and is taken to be whole"
            )
        if index.has_cut_bonds:
            self.job.notices.lost(
                f"{self.name} stops in the middle of a CONECT record, so it lacks some bonds"
            )
        return index.models

    def _universe_of(self, model: PdbModel, lines: list[str]) -> Universe:
        from molrec_bridge.mdanalysis.internals import format_tables

        return parsed(format_tables()[1][self.format_name], _atom_lines(lines))

    def _reader_of(self, model: PdbModel, lines: list[str]) -> ProtoReader:
        from molrec_bridge.mdanalysis.internals import format_tables

        kind = format_tables()[0][self.format_name]
        reader = kind(stream_of(_atom_lines(lines)), n_atoms=model.atoms)
        reader.ts.dimensions = _cell(model.cell)
        reader.ts.data.update(model.clock)
        return reader


class PdbqtSource(_PdbLikeSource):
    @staticmethod
    def _label(line: bytes) -> bytes:
        return line[:30] + line[_END_OF_COORDINATES:].rstrip()


class PqrSource(_PdbLikeSource):
    @staticmethod
    def _label(line: bytes) -> bytes:
        return re.sub(rb"(\s*-?\d+\.\d+){3}", b"", line.rstrip(), count=1)


class PdbSource(_PdbLikeSource):
    _held: ProtoReader | None = None

    @staticmethod
    def _label(line: bytes) -> bytes:
        # Without the serial number, which some programs count on from one model to the next.
        return line[:6] + line[_ATOM_LABEL] + line[72:80].rstrip()

    def _reader_of(self, model: PdbModel, lines: list[str]) -> ProtoReader:
        from MDAnalysis.coordinates.PDB import PDBReader

        if model is self._models[-1] and len(lines[-1].rstrip()) < _END_OF_COORDINATES:
            raise EOFError("its last atom's coordinates stop early")
        atoms = _atom_lines(lines)
        # Making a reader costs more than reading a small model, so one is filled again and again.
        if self._held is None or self._held.n_atoms != model.atoms:
            self._held = PDBReader(stream_of(atoms), n_atoms=model.atoms)
        ts = self._held.ts
        ts.positions = [(line[30:38], line[38:46], line[46:54]) for line in atoms]
        ts.dimensions = _cell(model.cell)
        ts.data.clear()
        occupancies, _ = _optional_numbers(atoms, _OCCUPANCY, 0)
        ts.data["occupancy"] = occupancies
        b_factors, has_any = _optional_numbers(atoms, _B_FACTOR, 1)
        if has_any:
            ts.data["tempfactor"] = b_factors
        ts.data.update(model.clock)
        return self._held

    def _universe_of(self, model: PdbModel, lines: list[str]) -> Universe:
        from MDAnalysis.topology.ExtendedPDBParser import ExtendedPDBParser
        from MDAnalysis.topology.PDBParser import PDBParser

        atoms = _atom_lines(lines)
        serials = outgrown_numbers([line[_SERIAL] for line in atoms], 5)
        if self.format_name == "XPDB" or _has_wide_residue_numbers(atoms):
            parser, residues = ExtendedPDBParser, None
        else:
            parser = PDBParser
            residues = outgrown_numbers([line[_RESIDUE_NUMBER] for line in atoms], 4)
        conect = self._usable_conect(model, atoms)
        # MDAnalysis is shown numbers that fit, and the true ones are put in afterwards.
        shown = _with_numbers(_with_numbers(atoms, _SERIAL, serials), _RESIDUE_NUMBER, residues)
        universe = parsed(parser, shown if serials else shown + conect)
        if serials:
            universe.atoms.ids = serials
            if conect:
                universe.add_TopologyAttr("bonds", _bonds(conect, atoms))
        if residues:
            _, firsts = np.unique(universe.atoms.resindices, return_index=True)
            universe.residues.resids = universe.residues.resnums = np.array(residues)[firsts]
        return universe

    def _usable_conect(self, model: PdbModel, atoms: list[str]) -> list[str]:
        """The CONECT records, without serial numbers that do not single out one atom."""
        if not model.conect:
            return []
        counts = collections.Counter(line[_SERIAL].strip() for line in atoms)
        unsure = {serial for serial, count in counts.items() if count > 1}
        if model.bonds_of is not None:
            ours, theirs = _labels(atoms), _labels(_atom_lines(self._lines_of(model.bonds_of)))
            unsure |= {serial for serial, label in theirs.items() if ours.get(serial) != label}
        usable = []
        for line in model.conect:
            serials = _serials(line)
            if unsure.isdisjoint(serials):
                usable.append(line)
                continue
            self.job.notices.lost(
                f"{self.name}: some bonds are left out, since the serial numbers in their CONECT "
                "records are used twice in a model, or stand for other atoms in another model"
            )
            sure = [f"{serial:>5}" for serial in serials if serial not in unsure]
            if serials[0] not in unsure and len(sure) > 1:
                usable.append(f"CONECT{''.join(sure)}\n")
        return usable


def _atom_lines(lines: list[str]) -> list[str]:
    return [line for line in lines if line.startswith(("ATOM", "HETATM"))]


def _has_wide_residue_numbers(atoms: list[str]) -> bool:
    """Whether a fifth digit takes the place of the insertion code, which is otherwise a letter."""
    numbers = {line[_WIDE_RESIDUE_NUMBER].strip() for line in atoms}
    are_numbers = all(number.removeprefix("-").isdecimal() for number in numbers)
    return are_numbers and any(len(number) == 5 for number in numbers)


def _optional_numbers(atoms: list[str], columns: slice, default: float) -> tuple[Array, bool]:
    """The numbers in some columns, with a default for blanks, and whether there are any."""
    values, has_any = [], False
    for line in atoms:
        try:
            values.append(float(line[columns]))
            has_any = True
        except ValueError:
            values.append(default)
    return np.array(values, np.float64), has_any


def _labels(atoms: list[str]) -> dict[str, str]:
    return {line[_SERIAL].strip(): line[_ATOM_LABEL] for line in atoms}


def _serials(conect: str) -> list[str]:
    return [conect[at : at + 5].strip() for at in range(6, len(conect.rstrip()), 5)]


def _bonds(conect: list[str], atoms: list[str]) -> list[tuple[int, int]]:
    rows = {line[_SERIAL].strip(): row for row, line in enumerate(atoms)}
    pairs = {
        (rows[serials[0]], rows[other])
        for serials in map(_serials, conect)
        for other in serials[1:]
        if serials[0] in rows and other in rows
    }
    return sorted({(min(pair), max(pair)) for pair in pairs})


def _with_numbers(atoms: list[str], columns: slice, numbers: list[int] | None) -> list[str]:
    if numbers is None:
        return atoms
    width = columns.stop - columns.start
    return [
        f"{line[: columns.start]}{number % 10**width:{width}d}{line[columns.stop :]}"
        for line, number in zip(atoms, numbers, strict=True)
    ]


def _cell(cryst1: str) -> list[float] | None:
    if not cryst1[6:].strip():
        return None
    try:
        cell = [float(cryst1[a:b]) for a, b in itertools.pairwise(_CELL_COLUMNS)]
    except ValueError:
        raise ValueError(f"{cryst1.strip()!r} is not a cell") from None
    # A cube of 1 Å is the format's way to say that there is no cell, and VMD's is one of 0 Å.
    return None if cell[:3] in ([1, 1, 1], [0, 0, 0]) else cell


#: How far a number may be ahead of the one before it, and still be taken to continue its scheme.
_LARGEST_GAP = 1000


def outgrown_numbers(fields: list[str], width: int) -> list[int] | None:
    """The numbers that fields of one width stand for, or None if they are all decimal.

    After 9999, VMD writes 2710 (hexadecimal), OpenMM writes A000 to FFFF (hexadecimal, shifted),
    and cctbx and others A000 to zzzz (hybrid-36). Only the number before a field tells them apart.
    """
    last_decimal, first_hex = "9" * width, f"{10**width:x}"
    turns_hex = (last_decimal, first_hex) in itertools.pairwise(fields)
    if not (turns_hex or re.search("[A-Za-z]", "".join(fields))):
        return None
    numbers, previous = [], 0
    for field in fields:
        readings = _readings(field, width, previous)
        if not readings:
            return None
        near = [number for number in readings if 0 <= number - previous <= _LARGEST_GAP]
        previous = min(near) if near else readings[0]
        numbers.append(previous)
    return numbers


def _readings(field: str, width: int, previous: int) -> list[int]:
    """What a field may stand for, the likeliest first."""
    readings, limit = [], 10**width
    with contextlib.suppress(ValueError):
        readings.append(int(field))
    if re.fullmatch(rf"[A-Z][0-9A-Z]{{{width - 1}}}", field):
        readings.append(int(field, 36) - 10 * 36 ** (width - 1) + limit)
    if re.fullmatch("[0-9a-f]+", field) and int(field, 16) >= limit:
        readings.append(int(field, 16))
    if re.fullmatch(rf"[a-z][0-9a-z]{{{width - 1}}}", field):
        readings.append(int(field, 36) + 16 * 36 ** (width - 1) + limit)
    if re.fullmatch(" *[0-9A-F]+", field) and previous >= limit - 1:
        # OpenMM's numbers go round again after FFFF.
        shifted = int(field, 16) - 10 * 16 ** (width - 1) + limit
        readings.append(previous + (shifted - previous) % 16**width)
    return readings


PDB = Format(
    MDANALYSIS,
    "PDB",
    "Protein Data Bank",
    suffixes=("pdb", "ent"),
    reader=PdbSource,
    omissions=_PDB_OMISSIONS,
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_pdb_models_have_their_own_atoms_cells_and_bonds",
    note="Models may differ in their atoms, and may end in END, as VMD writes them. "
    "Numbers may be hexadecimal or hybrid-36, and residue numbers may have five digits.",
)
XPDB = Format(
    MDANALYSIS,
    "XPDB",
    "PDB with five-digit residue numbers",
    suffixes=("xpdb",),
    reader=PdbSource,
    omissions=_PDB_OMISSIONS,
    checked_by="tests/formats/molecules/test_molecules.py::test_residue_numbers_of_five_digits",
)
PDBQT = Format(
    MDANALYSIS,
    "PDBQT",
    "AutoDock PDBQT",
    suffixes=("pdbqt",),
    reader=PdbqtSource,
    omissions=(Omission("docking scores", rb"REMARK VINA RESULT"), _CRYST1_SYMMETRY),
    checked_by="tests/formats/molecules/test_molecules.py::test_docking_poses_are_frames",
)
PQR = Format(
    MDANALYSIS,
    "PQR",
    "PQR",
    suffixes=("pqr",),
    reader=PqrSource,
    omissions=(_CRYST1_SYMMETRY,),
    checked_by="tests/formats/molecules/test_molecules.py::test_pqr_models_have_their_own_charges",
)
PDB_BY_ASE = Format(
    ASE,
    "proteindatabank",
    "PDB, with `--engine ase`",
    reader=AseSource,
    omissions=(Omission("bonds", rb"\nCONECT"),),
    frame_marker=rb"^MODEL ",
)
