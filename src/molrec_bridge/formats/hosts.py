"""Generic rows, for the formats that only ASE or MDAnalysis knows.

Each host takes a second to import, so it is imported when it is asked about a format.
"""

from __future__ import annotations

import fnmatch

from molrec_bridge.formats.row import (
    ASE,
    ASE_READER,
    ASE_WRITER,
    MDANALYSIS,
    MDANALYSIS_READER,
    MDANALYSIS_WRITER,
    Format,
)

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
        reader=ASE_READER if known.can_read else None,
        writer=ASE_WRITER if known.can_write else None,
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
        reader=MDANALYSIS_READER if name in readers | parsers else None,
        writer=MDANALYSIS_WRITER if name in single | multi else None,
        bare=name not in parsers,
    )


def by_word(word: str, engine: str | None, writing: bool) -> Format | None:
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


def ase_by_content(start: bytes) -> Format | None:
    from ase.io.formats import ioformats

    for name, known in ioformats.items():
        if known.match_magic(start):
            return ase_row(name)
    return None


def words() -> set[str]:
    """The name of every format that either host knows."""
    from ase.io.formats import ioformats

    from molrec_bridge.mdanalysis.internals import format_tables

    return {*ioformats, *(name.lower() for table in format_tables() for name in table)}
