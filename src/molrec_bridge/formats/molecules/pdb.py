"""PDB files, and their relatives PDBQT and PQR."""

from __future__ import annotations

import collections
import io
import itertools
import re
from collections.abc import Iterable

import numpy as np

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import (
    ASE,
    MDANALYSIS,
    Format,
    Omission,
    OutputFile,
    Stream,
    may_end_early,
)
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.molecules.atoms import (
    ANISOU,
    Attributes,
    NamedAtomsSource,
    by_column,
    crystal_box,
    displacement_tensors,
    elements_in,
    labels,
    space_group_key,
    state_of,
    words,
)
from molrec_bridge.formats.molecules.models import PdbIndex, PdbModel
from molrec_bridge.formats.molecules.pdb_writer import write_pdb
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.writers import in_units, only_one
from molrec_bridge.model import Array, Box, Parts
from molrec_bridge.model.quantities import POSITION

_ATOM_RECORDS = ("ATOM", "HETAT")
_ATOM_LABEL, _DECIMAL_POINTS = slice(12, 27), slice(34, 51, 8)
_CELL_COLUMNS = (6, 15, 24, 33, 40, 47, 54)
_END_OF_COORDINATES = 54
#: Numbers that are not in their columns, as when one of them is -1000 or less.
_LOOSE_POSITION = re.compile(r"\s*(-?\d*\.\d+)" + r"(?:\s+|(?=-))(-?\d*\.\d+)(?![.\d])" * 2)
#: Residues that no force field gives a fourth letter for their protons, as in LYSH.
_NAMES_WITHOUT_VARIANTS = {"ALA", "GLY", "ILE", "LEU", "MET", "PHE", "PRO", "THR", "VAL", "HOH"}
_NAMES_WITHOUT_VARIANTS |= {"A", "C", "G", "U", "DA", "DC", "DG", "DT"}
_DECIMAL = re.compile(r"[-+]?\d*\.\d+")
#: Each number after the coordinates: its attribute, its key in `ts.data` and the column for that,
#: where it is, and what a blank means.
_MEASURES = (
    ("occupancies", "occupancy", "mda_data_occupancy", slice(54, 60), 1.0),
    ("tempfactors", "tempfactor", "tempfactor", slice(60, 66), 0.0),
)


class PdbSource(NamedAtomsSource, IndexedSource):
    widths = 5, 4
    #: The numbers that may change from model to model, while the atoms stay the same.
    _changing: tuple[tuple[str, str, str, slice, float], ...] = _MEASURES

    @staticmethod
    def _label(line: bytes) -> bytes:
        """The part of an atom's line that says what the atom is."""
        # Without the serial number, which some programs count on from one model to the next.
        return line[:5] + line[_ATOM_LABEL] + line[72:80].rstrip()

    def _set_up(self) -> None:
        self.path, stops_early = plain_copy(self.file, encoding="utf-8")
        with open(self.path, "rb") as lines:
            index = PdbIndex(lines, self._label, may_end_early(self.file))
        self._announce(index)
        self._models, self.length = index.models, len(index.models)
        if not self._models:
            raise self.no_frames()
        if stops_early:
            self._models[-1].cut = "its last line stops early"
        if self.file.atoms is None and not self._models[0].cut:
            try:
                self.system = self._parts(0).system
            except ValueError:  # reading that model reports it, if it is asked for
                if self.length == 1:
                    raise

    def _announce(self, index: PdbIndex) -> None:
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

    def _lines_of(self, model: PdbModel) -> list[str]:
        with open(self.path, "rb") as file:
            file.seek(model.start)
            return io.StringIO(file.read(model.stop - model.start).decode()).readlines()

    def _parts(self, number: int) -> Parts:
        model = self._models[number]
        if model.cut:
            raise EOFError(model.cut)
        lines = self._lines_of(model)
        split = [self._split(line) for line in lines if line.startswith(_ATOM_RECORDS)]
        atoms, positions = [line for line, _ in split], [position for _, position in split]
        state = state_of(np.array(positions, np.float32), _box(model.cell), clock=model.clock)
        columns = {}
        for _, key, column, place, blank in self._changing:
            if (values := self._measured(atoms, place, blank)) is not None:
                state["atoms"][column], columns[key] = values, column
        if tensors := _anisou(lines):
            state["atoms"][ANISOU] = displacement_tensors(len(atoms), tensors)
            columns[ANISOU] = ANISOU
        state.meta |= model.scores | space_group_key(model.cell.partition("\n")[0][55:66])

        def parse() -> Attributes:
            ends = itertools.accumulate(line.startswith("TER") for line in lines)
            is_atom = (line.startswith(_ATOM_RECORDS) for line in lines)
            breaks = list(itertools.compress(ends, is_atom))
            return self._attributes(atoms, model) | {"breaks": breaks}

        system = self._system_for((model.labels, model.conect), len(atoms), parse)
        return Parts(system, as_timestep(state, number, columns))

    @staticmethod
    def _split(line: str) -> tuple[str, tuple[str, ...]]:
        """An atom's line, with what follows its position in the usual columns, and the position."""
        if line[_DECIMAL_POINTS] != "...":
            line = _unshifted(line)
            if line[_DECIMAL_POINTS] != "..." and (found := _LOOSE_POSITION.match(line, 30)):
                rest = line[max(found.end(), _END_OF_COORDINATES) :]
                return line[:_END_OF_COORDINATES] + rest, found.groups()
        return line, (line[30:38], line[38:46], line[46:54])

    def _measured(self, atoms: list[str], place: slice, blank: float) -> Array | None:
        """The numbers in some columns, or None if there are none."""
        values, has_any = [], False
        for line in atoms:
            try:
                values.append(float(line[place]))
                has_any = True
            except ValueError:
                values.append(blank)
                if line[place].strip():
                    self.job.notices.lost(
                        f"{self.name} has {line[place].strip()!r} in place of an occupancy or a "
                        "B-factor, which is read as a blank",
                        kind=f"columns of {self.name}",
                    )
        return np.array(values, np.float64) if has_any else None

    def _named(self, atoms: list[str]) -> Attributes:
        """What PDB and PDBQT files have in the same columns."""
        names = "record_types ids names altLocs resnames chainIDs resids icodes"
        found = by_column(names, map(_fields, atoms))
        if chains := _two_letter_chains(atoms):
            for row, line in enumerate(atoms):
                if line[20:22] in chains:
                    found["resnames"][row], found["chainIDs"][row] = (
                        line[17:20].strip(),
                        line[20:22],
                    )
        for attribute, _, _, place, blank in _MEASURES:
            if (values := self._measured(atoms, place, blank)) is not None:
                found[attribute] = values
        return found

    def _attributes(self, atoms: list[str], model: PdbModel) -> Attributes:
        found = self._named(atoms)
        ends = by_column("segids types charges", ((a[72:76], a[76:78], a[78:80]) for a in atoms))
        # Entries from before 1996 have their name and a line number in these columns.
        if not all(re.fullmatch(r"(\d?[-+]|[-+]\d|0)?", text) for text in set(ends["charges"])):
            ends["charges"] = []
            if not elements_in(ends["types"]):
                ends = {"charges": [], "types": [], "segids": []}
        found["segids"] = ends["segids"]
        if any(ends["types"]):
            found |= {"types": ends["types"]} | elements_in(ends["types"])
        if any(ends["charges"]):
            found["formalcharges"] = np.array(list(map(_formal_charge, ends["charges"])))
        if bonds := sorted(self._bonds(model, atoms)):
            found["bonds"] = bonds
        return found

    def _bonds(self, model: PdbModel, atoms: list[str]) -> set[tuple[int, int]]:
        """Those of the CONECT records whose serial numbers each single out one atom."""
        if not model.conect:
            return set()
        serials = list(map(_serial, atoms))
        unsure = {serial for serial, count in collections.Counter(serials).items() if count > 1}
        if model.bonds_of is not None:
            ours, theirs = _by_serial(atoms), _by_serial(self._lines_of(model.bonds_of))
            unsure |= {serial for serial, label in theirs.items() if ours.get(serial) != label}
        rows, bonds = {serial: row for row, serial in enumerate(serials)}, set()
        for line in model.conect:
            first, *others = (line[at : at + 5].strip() for at in range(6, len(line), 5))
            for pair in ({first, other} for other in others if other not in ("", first)):
                if pair & unsure:
                    self.job.notices.lost(
                        f"{self.name}: some bonds are left out, since the serial numbers in their "
                        "CONECT records are used twice in a model, or stand for other atoms in "
                        "another model"
                    )
                elif pair <= rows.keys():
                    low, high = sorted(rows[serial] for serial in pair)
                    bonds.add((low, high))
        return bonds


class PdbqtSource(PdbSource):
    _changing = ()

    @staticmethod
    def _label(line: bytes) -> bytes:
        return line[:30] + line[_END_OF_COORDINATES:].rstrip()

    def _attributes(self, atoms: list[str], model: PdbModel) -> Attributes:
        charges = np.array([_DECIMAL.findall(line, 66, 76)[-1] for line in atoms], np.float64)
        types = [line[76:].strip() for line in atoms]
        return self._named(atoms) | {"charges": charges, "types": types}


def _unshifted(line: str) -> str:
    """C's printf moves the rest of a line along for a number that is too wide for its columns."""
    if line[6:12].isdecimal() and "..." in (line[35:52:8], line[36:53:8]):
        line = line[:5] + line[6:]
    if line[22:27].isdecimal() and line[35:52:8] == "...":
        line = line[:29] + line[30:] if line[27] == " " else line[:28] + line[29:]
    return line


def _serial(line: str) -> str:
    """A sixth digit takes the column on either side."""
    if line[5].isdecimal():
        return line[5:11]
    return line[6:12] if line[6:12].isdecimal() else line[6:11].strip()


def _fields(line: str) -> tuple[str, ...]:
    """A residue's fifth and sixth digits take the place of its insertion code, a letter."""
    number, code = line[22:26], line[26:27]
    if code.isdecimal() or code == "*":
        number, code = line[22:28].rstrip(), ""
        if not number[-1].isdecimal():
            number, code = number[:-1], number[-1].strip("*")
    elif number.endswith(" ") and number.rstrip()[-1:].isalpha():  # CHARMM aligns both left
        number, code = number.rstrip()[:-1], number.rstrip()[-1]
    record = "ATOM" if line[0] == "A" else "HETATM"
    name, altloc, residue, chain = line[12:16], line[16:17], line[17:21], line[21:22]
    return record, _serial(line), name, altloc, residue, chain, number.strip() or "1", code


def _two_letter_chains(atoms: list[str]) -> set[str]:
    """Their first letter stands where a residue's fourth may, but follows several usual names."""
    labels = {line[17:22] for line in atoms}
    ends = (label[3:] for label in labels if label[:3].strip() in _NAMES_WITHOUT_VARIANTS)
    counts = collections.Counter(end for end in ends if " " not in end)
    return {chain for chain, names in counts.items() if names >= 3}


def _by_serial(lines: Iterable[str]) -> dict[str, str]:
    return {_serial(line): line[_ATOM_LABEL] for line in lines if line.startswith(_ATOM_RECORDS)}


def _anisou(lines: Iterable[str]) -> dict[int, list[float]]:
    """By the row of the atom that each record follows."""
    found, row = {}, -1
    for line in lines:
        row += line.startswith(_ATOM_RECORDS)
        if line.startswith("ANISOU"):
            if len(line.rstrip()) < 70:
                raise ValueError(f"{line.strip()!r} lacks some of its six numbers")
            found[row] = [int(line[at : at + 7]) / 1e4 for at in range(28, 70, 7)]
    return found


def _formal_charge(text: str) -> int:
    size = int(text.strip("+-") or bool(text))
    return -size if "-" in text else size


def _box(records: str) -> Box | None:
    cryst1, *scales = records.splitlines() or [""]
    if not cryst1[6:].strip():
        return None
    try:
        cell = list(map(float, cryst1[6:].split()[:6]))
    except ValueError:  # its numbers touch
        cell = [float(cryst1[a:b]) for a, b in itertools.pairwise(_CELL_COLUMNS)]
    if len(cell) != 6:
        raise ValueError(f"{cryst1.strip()!r} is not a cell")
    rows = [_DECIMAL.findall(line[6:])[:4] for line in scales[:3]]
    has_scale = list(map(len, rows)) == [4, 4, 4]
    return crystal_box(cell, np.array(rows, np.float64) if has_scale else None)


_PQR_NUMBER = r"\s*([-+]?\d*\.\d+(?:[eE][-+]?\d+)?|(?<=\s)-?\d+\b)"
_PQR_END = re.compile(rf"{_PQR_NUMBER * 2}\s*([A-Za-z]*).*\s*")
_PQR_WORDS = re.compile(
    r"(ATOM|HETATM)\s*([\d*]+)\s+(\S+)\s+(\S+)\s+(?:(\S+)\s+|([A-Za-z]))??(-?\d+)([A-Za-z]?)"
    rf"(?=[-\s]){_PQR_NUMBER * 5}\s*([A-Za-z]*)\s*"
)


def _pqr_fields(line: str) -> tuple[str, ...]:
    """PDB2PQR and GROMACS keep to PDB's columns, where fields touch. Others put blanks between."""
    is_in_columns = line[_DECIMAL_POINTS] == "..." and re.match(r" *-?\d+\w?  ", line[22:30])
    if is_in_columns and line[25] != " " and (end := _PQR_END.fullmatch(line, 54)):
        record, serial, name, start, residue, *place = _fields(line)
        position = line[30:38], line[38:46], line[46:54]
        return record, serial, name, start + residue, *place, *position, *end.groups()
    if found := _PQR_WORDS.fullmatch(line):
        fields = found.groups("")
        return *fields[:4], fields[4] + fields[5], *fields[6:]
    raise ValueError(f"{line.strip()!r} is not an atom with a position, a charge and a radius")


class PqrSource(PdbSource):
    _changing = ()

    @staticmethod
    def _label(line: bytes) -> bytes:
        return re.sub(rb"(\s*-?\d+\.\d+){3}", b"", line.rstrip(), count=1)

    @staticmethod
    def _split(line: str) -> tuple[str, tuple[str, ...]]:
        return line, _pqr_fields(line)[7:10]

    def _attributes(self, atoms: list[str], model: PdbModel) -> Attributes:
        names = "record_types ids names resnames chainIDs resids icodes x y z charges radii types"
        found = by_column(names, map(_pqr_fields, atoms))
        found |= {name: np.array(found[name], np.float64) for name in ("charges", "radii")}
        unstated = {name for name in ("chainIDs", "types") if not any(found[name])}
        stated = {name: values for name, values in found.items() if name not in unstated}
        return stated | elements_in(found["types"])


def write_pqr(file: OutputFile, stream: Stream) -> None:
    """With blanks between the fields, which is how APBS reads them."""
    atoms = only_one(in_units(stream, PqrSource.units, file.job), "PQR").joined()["atoms"]
    needed = {"partial charges": ("charge", "charges"), "radii": ("radii", "radius")}
    charges, radii = (labels(atoms, *names, default=np.nan) for names in needed.values())
    columns = zip(needed, (charges, radii), strict=True)
    if lacking := [what for what, values in columns if np.isnan(values).any()]:
        raise InputError(
            f"{file.input_name} lacks {' and '.join(lacking)}, which PQR needs for every atom; "
            "give LEaP's prmtop with -t, or write a PDB file and run PDB2PQR on it"
        )
    rows = zip(
        words(atoms, "record_types", default="ATOM"),
        labels(atoms, "id", default=0) if "id" in atoms else range(1, atoms.count + 1),
        words(atoms, "name", "element", "type", default="X"),
        words(atoms, "res_name", default="UNK"),
        # APBS takes a longer one, or a digit, for the residue's number.
        (c if len(c) == 1 and c.isalpha() else "" for c in words(atoms, "chain", default="")),
        labels(atoms, "res_id", default=1),
        words(atoms, "icode", default=""),
        *vectors(atoms, POSITION).T,
        charges,
        radii,
        strict=True,
    )
    line = "{:6} {:5} {:4} {:4} {:1} {:4}{:1} {:9.3f} {:9.3f} {:9.3f} {:9.6f} {:7.4f}\n"
    with open(file.path, "w", encoding="utf-8") as out:
        out.writelines(itertools.starmap(line.format, rows))


PDB = Format(
    MDANALYSIS,
    "PDB",
    "Protein Data Bank",
    suffixes=("pdb", "ent"),
    reader=PdbSource,
    writer=write_pdb,
    checked_against="gemmi, and files that GROMACS and OpenMM write",
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_pdb_models_have_their_own_atoms_cells_and_bonds",
    note="Models may differ in their atoms, and may end in END, as VMD writes them. "
    "Numbers may be hexadecimal, hybrid-36, stars or too wide, and may start again at 0.",
)
XPDB = Format(
    MDANALYSIS,
    "XPDB",
    "PDB with five-digit residue numbers",
    suffixes=("xpdb",),
    reader=PdbSource,
    checked_by="tests/formats/molecules/test_molecules.py::test_residue_numbers_of_five_digits",
)
PDBQT = Format(
    MDANALYSIS,
    "PDBQT",
    "AutoDock PDBQT",
    suffixes=("pdbqt",),
    reader=PdbqtSource,
    checked_by="tests/formats/molecules/test_molecules.py::test_docking_poses_are_frames",
)
PQR = Format(
    MDANALYSIS,
    "PQR",
    "PQR",
    suffixes=("pqr",),
    reader=PqrSource,
    writer=write_pqr,
    checked_against="ParmEd",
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
