"""Protein structure files of CHARMM, X-PLOR, NAMD and VMD, which differ in their columns."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format, Omission, OutputFile, Stream
from molrec_bridge.formats.molecules.atoms import (
    Attributes,
    NamedAtomsSource,
    by_column,
    labels,
    rows_of,
    words,
)
from molrec_bridge.formats.text import open_text, take_rows
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import ENDPOINTS, SEGMENT_NAME

_HEADING = re.compile(r"\s*(\d+)[\s\d]*!(\w+)")
# The segment may be blank. The decimal point tells the mass from the flag that follows it.
_ATOM = re.compile(
    r"\s*(\d+)\s+(?:(\S+)\s+)?(-?\d+|\*+)([A-Za-z]?)\s+(\S+)\s+(\S+)\s+(\S+?)"
    r"(?:\s+|(?=-))([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s+(\d*\.\d*(?:[eE][-+]?\d+)?)(?!\S)"
)
#: For each section of relations: their name, the atoms in one, and how many there are to a line.
_RELATIONS = {
    "NBOND": ("bonds", 2, 4),
    "NTHETA": ("angles", 3, 3),
    "NPHI": ("dihedrals", 4, 2),
    "NIMPHI": ("impropers", 4, 2),
    "NCRTERM": ("cmaps", 8, 1),
}
#: Each donor with its hydrogen, and each acceptor with the atom before it. The file has 0 for a
#: partner that is not there, and we have the atom itself.
_PARTNERS = {"NDON": "donors", "NACC": "acceptors"}
_GROUP = "charge_group"
#: A cross-term lists two dihedrals, which share three of its five atoms.
_TWO_DIHEDRALS = [0, 1, 2, 3, 1, 2, 3, 4]


class PsfSource(NamedAtomsSource):
    widths, length = (8, 4), 0

    def _set_up(self) -> None:
        found: Attributes = {}
        partners: dict[str, Array] = {}
        group_starts: list[int] = []
        with open_text(self.path) as lines:
            if not next(filter(str.strip, lines)).lstrip().upper().startswith("PSF"):
                raise ValueError("it does not begin with PSF")
            for heading in filter(None, map(_HEADING.match, lines)):
                count, section = int(heading[1]), heading[2].upper()
                if section == "NATOM":
                    found = _atoms(take_rows(filter(str.strip, lines), count, self.job, self.name))
                elif section in _RELATIONS and found and (count or section != "NCRTERM"):
                    name, size, _ = _RELATIONS[section]
                    found[name] = rows_of(_relations(lines, name, count, size), found["ids"])
                elif section in _PARTNERS and found and count:
                    pairs = _relations(lines, _PARTNERS[section], count, 2)
                    filled = ((atom, other if int(other) > 0 else atom) for atom, other in pairs)
                    partners[_PARTNERS[section]] = np.array(rows_of(filled, found["ids"]), "u8")
                elif section == "NGRP" and count > 1:
                    group_starts = [int(row[0]) for row in _relations(lines, "groups", count, 3)]
        if not found:
            raise EOFError("it ends before its atoms")
        if "cmaps" in found:
            found["cmaps"] = [[*term[:4], term[7]] for term in found["cmaps"]]
        self.system = self._system_of(found)
        for name, rows in partners.items():
            self.system[name] = dict(zip(ENDPOINTS, rows.T.copy(), strict=False))
        if group_starts:
            atoms = self.system["atoms"]
            atoms[_GROUP] = np.searchsorted(group_starts, np.arange(atoms.count), "right")

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return iter(())


def _atoms(rows: list[str]) -> Attributes:
    def fields(row: str) -> tuple[str, ...]:
        if found := _ATOM.match(row):
            return found.groups("")
        raise ValueError(f"{row.strip()!r} is not an atom with a type, a charge and a mass")

    names = "ids segids resids icodes resnames names types charges masses"
    found = by_column(names, map(fields, rows))
    if not any(found["icodes"]):
        del found["icodes"]
    return found | {name: np.array(found[name], np.float64) for name in ("charges", "masses")}


def _relations(lines: Iterator[str], name: str, count: int, size: int) -> Iterator[list[str]]:
    serials: list[str] = []
    while len(serials) < count * size:
        line = next(lines, "")
        if not line or "!" in line:
            fault = ValueError if line else EOFError
            raise fault(f"it has {len(serials) // size} of its {count} {name}")
        serials += line.split()
    return (serials[at : at + size] for at in range(0, count * size, size))


def write_psf(file: OutputFile, stream: Stream) -> None:
    """The first frame's atoms, in the extended X-PLOR form, which names their types."""
    frame = next(in_units(stream, PsfSource.units, file.job)).joined()
    count = frame["atoms"].count
    flags = "PSF EXT CMAP XPLOR" if "cmaps" in frame else "PSF EXT XPLOR"
    with open(file.path, "w", encoding="utf-8") as out:

        def section(heading: str, rows: Array, per_line: int) -> None:
            out.write(f"\n{heading}\n")
            for start in range(0, max(1, len(rows)), per_line):
                numbers = rows[start : start + per_line].ravel().tolist()
                out.write("".join(f"{number:10}" for number in numbers) + "\n")

        def relations(key: str) -> None:
            name, _, per_line = _RELATIONS.get(key) or (_PARTNERS[key], 2, 4)
            block = columns_of(frame, name)
            rows = np.array([block[end] for end in ENDPOINTS if end in block], np.int64).T + 1
            rows = rows[:, _TWO_DIHEDRALS] if name == "cmaps" else rows
            if key in _PARTNERS and block:
                rows[rows[:, 0] == rows[:, 1], 1] = 0
            section(f"{len(rows):10} !{key}: {name}", rows, per_line)

        out.write(f"{flags}\n\n{1:10} !NTITLE\n* Written by molrec-bridge\n\n{count:10} !NATOM\n")
        out.writelines(_atom_lines(frame, file))
        for key in ("NBOND", "NTHETA", "NPHI", "NIMPHI", *_PARTNERS):
            relations(key)
        # CHARMM and NAMD expect these sections, even when they are empty.
        section(f"{0:10} !NNB\n", np.zeros(count, int), 8)
        groups = _groups(frame["atoms"])
        section(f"{len(groups):10}{0:10} !NGRP NST2", groups, 3)
        section(f"{0:10}{0:10} !NUMLP NUMLPH", np.zeros(0), 8)
        if "cmaps" in frame:
            relations("NCRTERM")


def _groups(atoms: Block) -> Array:
    """Where each begins, whether it has no charges (0), is neutral (1) or is not (2), and 0."""
    if _GROUP not in atoms:
        return np.zeros((1, 3), int)
    starts = np.flatnonzero(np.diff(labels(atoms, _GROUP, default=0), prepend=-1))
    charges = np.array(labels(atoms, "charge", "charges", default=0.0))
    kinds = np.logical_or.reduceat(charges != 0, starts).astype(int)
    kinds += np.abs(np.add.reduceat(charges, starts)) > 1e-4
    return np.column_stack([starts, kinds, np.zeros_like(starts)])


def _atom_lines(frame: Frame, file: OutputFile) -> Iterator[str]:
    from ase.data import atomic_masses

    from molrec_bridge.ase.elements import atomic_numbers_of

    atoms, notices = frame["atoms"], file.job.notices
    if not atoms.keys() & {"charge", "charges"}:
        notices.assumed(f"{file.input_name} has no partial charges, so those in the PSF are 0")
    masses = labels(atoms, "mass", default=0.0)
    if "mass" not in atoms:
        masses = atomic_masses[atomic_numbers_of(frame, file.input_name, notices)].tolist()
    residues = zip(
        labels(atoms, "res_id", default=1), words(atoms, "icode", default=""), strict=True
    )
    rows = zip(
        range(1, atoms.count + 1),
        words(atoms, SEGMENT_NAME, "chain", default="SYSTEM"),
        (f"{number}{code}" for number, code in residues),
        words(atoms, "res_name", default="UNK"),
        words(atoms, "name", "element", "type", default="X"),
        words(atoms, "type", "type_id", "element", "name", default="X"),
        labels(atoms, "charge", "charges", default=0.0),
        masses,
        strict=True,
    )
    line = "{:10} {:8} {:8} {:8} {:8} {:6} {:14.8f}{:14.6f}       0\n"
    return itertools.starmap(line.format, rows)


PSF = Format(
    MDANALYSIS,
    "PSF",
    "CHARMM, NAMD and X-PLOR PSF",
    suffixes=("psf",),
    reader=PsfSource,
    writer=write_psf,
    topology_only=True,
    omissions=(
        Omission("the geometry of lone pairs", rb"^ *[1-9]\d* +\d+ +!NUMLP"),
        Omission("explicit exclusions", rb"^ *[1-9]\d* +!NNB"),
        Omission("the parameters of Drude particles", rb"^PSF .*DRUDE"),
    ),
    checked_against="ParmEd; what is written, against OpenMM's reader",
    checked_by="tests/formats/molecules/test_spellings.py::test_a_system_reads_as_itself",
    note="A topology, for `-t`. It is written from the first frame.",
)
