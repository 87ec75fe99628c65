"""Which engine reads or writes a file, and under which format name."""

from __future__ import annotations

import fnmatch
import os
import re
from typing import NamedTuple

from molrec_bridge.conversion.formats.text import first_bytes, split_compression
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.storage.locations import Location
from molrec_bridge.storage.workspace import is_record_directory

ASE, MDANALYSIS, OWN = "ase", "mdanalysis", "own"
ENGINES = (ASE, MDANALYSIS)


class Format(NamedTuple):
    engine: str
    name: str


RECORD = Format(OWN, "mrec")
LAMMPS_DUMP, LAMMPS_DATA = Format(OWN, "lammps-dump"), Format(OWN, "lammps-data")
CUBE, CHGCAR = Format(OWN, "cube"), Format(OWN, "chgcar")

#: Names and suffixes of formats that the hosts misread, or read only in part.
_OWN = {
    **dict.fromkeys(
        ("lammps-dump", "lammps-dump-text", "lammpsdump", "lammpstrj", "dump"), LAMMPS_DUMP
    ),
    **dict.fromkeys(("lammps-data", "data", "lmp"), LAMMPS_DATA),
    **dict.fromkeys(("cube", "cub"), CUBE),
    **dict.fromkeys(("chgcar", "chg"), CHGCAR),
    "mrec": RECORD,
}
#: Both hosts know these. ASE keeps more: cells and properties, symmetry, constraints.
_BETTER_IN_ASE = {"xyz", "cif", "in", "config", "history"}
_ASE_NAMES = {"xyz": "extxyz", "pdb": "proteindatabank", "gro": "gromacs", "history": "dlp-history"}
_ASE_NAMES |= {"nc": "netcdftrajectory", "ncdf": "netcdftrajectory", "aselmdb": "db"}
_MDANALYSIS_NAMES = {"rst7": "INPCRD", "h5": "H5MD", "extxyz": "XYZ"}
_NOT_FILES = {"CHAIN", "MEMORY", "MINIMAL", "NULL", "IMD", "PARMED", "RDKIT", "MREC"}


def _host_name(engine: str, writing: bool, word: str) -> str | None:
    """The engine's name for a format or a suffix, if it can do the job."""
    word = word.lower()
    if engine == MDANALYSIS:
        from molrec_bridge.mdanalysis.internals import format_tables

        readers, parsers, single, multi = format_tables()
        name = _MDANALYSIS_NAMES.get(word, word.upper())
        known = single | multi if writing else readers | parsers
        return name if name in known and name not in _NOT_FILES else None
    from ase.io.formats import extension2format, ioformats

    name = _ASE_NAMES.get(word, word)
    found = ioformats.get(name) or extension2format.get(name)
    return found.name if found and (found.can_write if writing else found.can_read) else None


def is_bare(found: Format) -> bool:
    """Whether the format has coordinates, and nothing to say what the atoms are."""
    if found.engine != MDANALYSIS:
        return False
    from molrec_bridge.mdanalysis.internals import format_tables

    return found.name not in format_tables()[1]


def _by_word(word: str, engine: str | None, writing: bool) -> Format | None:
    own = _OWN.get(word.lower())
    # A host may write a LAMMPS data file, but never reads one.
    if own is not None and not (writing and engine and own == LAMMPS_DATA):
        return own
    if own is not None:
        return Format(ASE, "lammps-data") if engine == ASE else Format(MDANALYSIS, "DATA")
    order = (ASE, MDANALYSIS) if word.lower() in _BETTER_IN_ASE else (MDANALYSIS, ASE)
    for candidate in [engine] if engine else order:
        if name := _host_name(candidate, writing, word):
            return Format(candidate, name)
    return None


def _named(word: str, engine: str | None, writing: bool) -> Format:
    if found := _by_word(word, engine, writing):
        return found
    from ase.io.formats import ioformats

    from molrec_bridge.mdanalysis.internals import format_tables

    known = {*_OWN, *ioformats, *(name.lower() for table in format_tables() for name in table)}
    verb = "write" if writing else "read"
    if word.lower() in known:
        raise InputError(
            f"{engine or 'neither host'} can{'not' * bool(engine)} {verb} the format {word!r}"
        )
    raise InputError(f"there is no format {word!r}; {suggestion(word.lower(), known)}")


def _by_file_name(base: str, engine: str | None, writing: bool) -> Format | None:
    """For the formats that go by a name such as OUTCAR, in any letter case."""
    if re.search(r"CHGCAR|PARCHG|AECCAR|^CHG($|[._-])", base.upper()):
        return CHGCAR
    if engine == MDANALYSIS:
        return _by_word(re.split("[._-]", base)[0], engine, writing)
    from ase.io.formats import ioformats

    for name, known in ioformats.items():
        if name != "bundletrajectory" and any(
            fnmatch.fnmatchcase(base.upper(), glob.upper()) for glob in known.globs
        ):
            return Format(ASE, name)
    return None


def _base_and_suffix(path: str) -> tuple[str, str]:
    base = os.path.basename(split_compression(path)[0])
    return base, base.rpartition(".")[2].lower() if "." in base else ""


def input_format(path: str, asked: str | None, engine: str | None) -> Format:
    location = Location.of(path)
    if location.remote or location.is_branded or is_record_directory(path):
        return RECORD
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file")
    if asked:
        return _named(asked, engine, writing=False)
    if os.path.isdir(path):
        if not os.path.exists(os.path.join(path, "metadata.json")):
            raise InputError(f"{path} is a directory, and neither a record nor an ASE bundle")
        return Format(ASE, "bundletrajectory")
    base, suffix = _base_and_suffix(path)
    start = first_bytes(path)
    if not start.strip():
        raise InputError(f"{path} is empty")
    found = _by_content(start, suffix, engine)
    # These suffixes say little, so ASE's tests of the content come first.
    if found is None and suffix not in ("out", "log", "dat", "xml", "txt", "md", ""):
        found = _by_word(suffix, engine, writing=False)
    found = found or _by_file_name(base, engine, writing=False)
    if found is None and engine != MDANALYSIS:
        from ase.io.formats import ioformats

        with_magic = (name for name, known in ioformats.items() if known.match_magic(start))
        found = next((Format(ASE, name) for name in with_magic), None)
    found = (
        found or _by_word(suffix, engine, writing=False) or _OWN.get(base.lower().partition(".")[0])
    )
    if found is None:
        reader = f" for {engine}" if engine else ""
        raise InputError(f"cannot tell the format of {path}{reader}; name it with --input-format")
    return found


def _by_content(start: bytes, suffix: str, engine: str | None) -> Format | None:
    """Where one suffix stands for several formats."""
    if start.lstrip().startswith(b"ITEM:"):
        return LAMMPS_DUMP
    if re.search(rb"(?m)^\s*\d+\s+atom types", start) and re.search(rb"(?m)^\s*\d+\s+atoms", start):
        return LAMMPS_DATA
    if start[4:8] == b"CORD" and b"Written by LAMMPS" in start[:300]:
        return Format(MDANALYSIS, "LAMMPS")
    if suffix == "xyz" and engine is None and _has_atom_names(start):
        return Format(MDANALYSIS, "XYZ")
    if suffix == "cif" and engine is None and re.search(rb"(?m)^_(entry\.id|atom_site\.)", start):
        return _by_word(suffix, MDANALYSIS, writing=False)
    if suffix == "out" and b"FHI-aims" in start:
        return Format(ASE, "aims-output")
    if suffix == "data" and start.lstrip().startswith(b"begin"):
        return Format(ASE, "runnerdata")
    if suffix == "top" and not start.startswith(b"%VERSION"):
        return Format(MDANALYSIS, "ITP")
    if suffix == "arc" and start.startswith(b"!BIOSYM"):
        return Format(ASE, "dmol-arc")
    if suffix == "xml" and b"<modeling>" in start:
        return Format(ASE, "vasp-xml")
    if suffix == "xml" and b"<hoomd_xml" in start and engine != ASE:
        return Format(MDANALYSIS, "XML")
    return None


def _has_atom_names(start: bytes) -> bool:
    """Whether a plain XYZ file has names or type numbers. ASE would read a CA as calcium."""
    from molrec_bridge.ase.elements import guess_symbol

    count, comment, *rows = [*start.decode(errors="replace").splitlines(), "", ""]
    if not count.strip().isdecimal() or "Properties=" in comment:
        return False
    labels = {words[0] for row in rows[: int(count)] if len(words := row.split()) > 3}
    return any(guess_symbol(label, None, "") != label.capitalize() for label in labels)


def output_format(path: str, asked: str | None, engine: str | None) -> Format:
    """`engine` is preferred, and not required, since it may have been meant for the input."""
    if asked:
        return _by_word(asked, engine, writing=True) or _named(asked, None, writing=True)
    if Location.of(path).is_branded or is_record_directory(path):
        return RECORD
    base, suffix = _base_and_suffix(path)
    found = (
        _by_word(suffix, engine, True)
        or _by_word(suffix, None, True)
        or _by_file_name(base, None, True)
    )
    if found is None:
        raise InputError(
            f"cannot tell what format to write {path} in; end it in .mrec, or use --output-format"
        )
    return found if found.engine != ASE else _named(found.name, ASE, writing=True)
