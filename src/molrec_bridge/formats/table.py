"""The table of formats: the rows that their modules declare, and those that only a host knows.

Each host takes a second to import, so it is imported when it is asked about a format.
"""

from __future__ import annotations

import contextlib
import fnmatch
import importlib
import pkgutil
import re
from collections.abc import Sequence

from molrec_bridge import formats
from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import AseSource, write_with_ase
from molrec_bridge.formats.checks import announce_omissions
from molrec_bridge.formats.contract import ASE, MDANALYSIS, Format, InputFile, Job, Sample, Source
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource, write_with_mdanalysis
from molrec_bridge.formats.mrec import RECORD
from molrec_bridge.formats.text import first_bytes, open_bytes


def _declared_rows() -> set[Format]:
    """Every `Format` at the top level of a module in a package of `formats`."""
    rows = set()
    for found in pkgutil.walk_packages(formats.__path__, f"{formats.__name__}."):
        if found.name.rpartition(".")[0] != formats.__name__:
            values = vars(importlib.import_module(found.name)).values()
            rows |= {value for value in values if isinstance(value, Format)}
    return rows


#: Where two rows claim a file or a name, the earlier one has it.
TABLE = tuple(sorted({RECORD, *_declared_rows()}, key=lambda row: (-row.precedence, row.name)))

#: Both hosts know these. ASE keeps more: cells and properties, symmetry, constraints.
_BETTER_IN_ASE = {"xyz", "extxyz", "cif", "in", "config", "history"}
_ASE_NAMES = {
    "xyz": "extxyz",
    "pdb": "proteindatabank",
    "gro": "gromacs",
    "history": "dlp-history",
    "nc": "netcdftrajectory",
    "ncdf": "netcdftrajectory",
    "aselmdb": "db",
}
_MDANALYSIS_NAMES = {"h5": "H5MD"}
_NOT_FILES = {"CHAIN", "MEMORY", "MINIMAL", "NULL", "IMD", "PARMED", "RDKIT", "MREC"}
# Neither host says which of its formats are text. The last may be any kind of file.
_BINARY = {"abinit-gsr", "cp2k-dcd", "db", "gpw", "lammps-dump-binary", "netcdftrajectory", "traj"}
_BINARY |= {"COOR", "DMS", "NAMDBIN", "NC", "TNG", "TRZ", "CHEMFILES"}
#: Where a file states its number of atoms, for readers that set memory aside on its word alone.
_STATED_ATOMS = {
    **dict.fromkeys(("XYZ", "gen"), rb"\s*(\d+)"),
    "gromacs": rb".*\n\s*(\d+)",
    "cube": rb".*\n.*\n\s*-?(\d+)",
    "cfg": rb"\s*Number of particles *= *(\d+)",
    **dict.fromkeys(("COOR", "NAMDBIN"), rb"(?s)(....)"),
}


def ase_row(word: str) -> Format | None:
    from ase.io.formats import extension2format, ioformats

    name = _ASE_NAMES.get(word, word)
    known = ioformats.get(name) or extension2format.get(name)
    if known is None:
        return None
    return Format(
        ASE,
        known.name,
        title=known.description,
        reader=AseSource if known.can_read else None,
        writer=write_with_ase if known.can_write else None,
        binary=known.name in _BINARY,
    )


def mdanalysis_row(word: str) -> Format | None:
    from molrec_bridge.mdanalysis.internals import format_tables

    readers, parsers, single, multi = format_tables()
    name = _MDANALYSIS_NAMES.get(word, word.upper())
    if name in _NOT_FILES or name not in readers | parsers | single | multi:
        return None
    return Format(
        MDANALYSIS,
        name,
        reader=MDAnalysisSource if name in readers | parsers else None,
        writer=write_with_mdanalysis if name in single | multi else None,
        binary=name in _BINARY,
        bare=name not in parsers,
    )


def host_row(word: str, engine: str | None, writing: bool) -> Format | None:
    """The row of the first host that can do the job. `word` is a name or a suffix."""
    order = (ASE, MDANALYSIS) if word in _BETTER_IN_ASE else (MDANALYSIS, ASE)
    for host in [engine] if engine else order:
        row = ase_row(word) if host == ASE else mdanalysis_row(word)
        if row is not None and row.can(writing):
            return row
    return None


def ase_by_file_name(base: str) -> Format | None:
    from ase.io.formats import ioformats

    for name, known in ioformats.items():
        matches = (fnmatch.fnmatchcase(base.upper(), glob.upper()) for glob in known.globs)
        if name != "bundletrajectory" and any(matches):
            return ase_row(name)
    return None


def ase_by_content(sample: Sample) -> Format | None:
    from ase.io.formats import ioformats

    starts = {sample.start, sample.text.encode()}
    for name, known in ioformats.items():
        if any(map(known.match_magic, starts)):
            return ase_row(name)
    return None


def host_words() -> set[str]:
    """The name of every format that either host knows."""
    from ase.io.formats import ioformats

    from molrec_bridge.mdanalysis.internals import format_tables

    return {*ioformats, *(name.lower() for table in format_tables() for name in table)}


def _check_stated_atoms(path: str, name: str, row: Format) -> None:
    """No atom takes less than a byte."""
    if row.name in _STATED_ATOMS and (
        found := re.match(_STATED_ATOMS[row.name], first_bytes(path))
    ):
        count = int.from_bytes(found[1], "little") if row.binary else int(found[1][:15])
        with contextlib.suppress(EOFError, OSError), open_bytes(path) as stream:
            stream.seek(count)
            if not stream.read(1):
                raise InputError(f"{name} states {count} atoms, and is too short to hold them")


def open_source(
    path: str,
    name: str,
    row: Format,
    job: Job,
    atoms: int | None = None,
    frames: bool = True,
    topology: Source | None = None,
    companions: Sequence[str] = (),
) -> Source:
    """Open a file with its row's reader. `InputFile` describes the arguments."""
    if row.reader is None:
        raise InputError(f"{name}: the format {row.name} can be written but not read")
    row.check_installed(f"reading {name}")
    _check_stated_atoms(path, name, row)
    source = row.reader(InputFile(path, name, row, job, atoms, topology, frames, companions))
    announce_omissions(source)
    return source
