"""Which row of the format table reads or writes a file."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.amber.mdin import method_in_mdin
from molrec_bridge.formats.contract import ASE, MDANALYSIS, OWN, Format, Sample
from molrec_bridge.formats.gromacs.run_inputs import method_in_mdp, method_in_tpr
from molrec_bridge.formats.lammps.script import LAMMPS_SCRIPT
from molrec_bridge.formats.lammps.thermo import method_in_script
from molrec_bridge.formats.mrec import RECORD
from molrec_bridge.formats.table import (
    TABLE,
    ase_by_content,
    ase_by_file_name,
    ase_row,
    host_row,
    host_words,
)
from molrec_bridge.formats.text import decoded, first_bytes, open_text, split_compression
from molrec_bridge.storage.stores.locations import Location, is_record_directory

#: These suffixes say little, so file names and ASE's tests of the content come first.
_VAGUE_SUFFIXES = {"out", "log", "dat", "xml", "txt", "md", ""}
#: Most files with these suffixes are no simulation's. A few formats use them, and have a sign.
_EVERYDAY_SUFFIXES: dict[str, str | None] = {
    **dict.fromkeys(_VAGUE_SUFFIXES - {""}),
    **dict.fromkeys(("conf", "config", "csv", "data", "err", "ini", "inp", "toml", "yaml", "yml")),
    **dict.fromkeys(("html", "ipynb", "jpg", "npy", "npz", "pdf", "png", "py", "sh", "svg")),
    "cfg": r"Number of particles",
    **dict.fromkeys(("h5", "hdf5"), r"h5md|particles"),
    "in": r"(?m)^\s*atom(_frac)?\s+-?[\d.]",
    "json": r'"numbers"',
    "md": r"<-- E",
}
#: What a file is, a pattern for its first bytes or its suffix, and how else to get at its content.
_UNREAD = (
    ("the log of a GROMACS run", rb"(?s)\s*:-\) GROMACS|Log file opened on .*:-\) GROMACS", ""),
    ("the settings of a GROMACS run", rb"\.mdp$", ""),
    ("the checkpoint of a GROMACS run", rb"\.cpt$|\x00\x02\x9f\x29", "use gmx trjconv on it"),
    ("a LAMMPS restart file", rb"LammpS RestartT", "use lmp -restart2data on it"),
    ("an OpenMM checkpoint", rb"OpenMM Binary Checkpoint", ""),
    ("a CHARMM restart file", rb"REST +\d+ +\d", "have CHARMM write a .crd file of it"),
    ("a CHARMM topology or parameter file", rb"\.(rtf|prm|str)$", ""),
    ("a NAMD file of cells", rb"# NAMD extended system", ""),
    ("a Maestro or Desmond structure", rb"\s*\{\s*s_m_m2io_version|\.maegz$", "export a PDB file"),
    ("a BinaryCIF file", rb"\.bcif$", "take the mmCIF file of the entry"),
    ("an MTZ file of reflections", rb"MTZ ", ""),
)
#: Asked for by engine, a host writes these itself. It never reads them.
_WRITTEN_BY_HOSTS = {"lammps-data": {ASE: "lammps-data", MDANALYSIS: "data"}}


def _rows(engine: str | None, writing: bool = False) -> Iterator[Format]:
    """The rows that can do the job under an engine."""
    for row in TABLE:
        if (engine is None or row.engine in (engine, OWN)) and (row.can(writing) or row == RECORD):
            yield row


def _ours(generic: Format | None, writing: bool = False) -> Format | None:
    """The table's row in place of a host's, where there is one."""
    return next((row for row in _rows(None, writing) if row == generic), generic)


def _by_word(word: str, engine: str | None, writing: bool) -> Format | None:
    """The format with a name or a suffix."""
    word = word.lower()
    for row in _rows(engine, writing):
        if word in row.words:
            if writing and engine and row.name in _WRITTEN_BY_HOSTS:
                return host_row(_WRITTEN_BY_HOSTS[row.name][engine], engine, writing)
            return row
    if not writing and (word, engine) == ("extxyz", MDANALYSIS):
        word = "xyz"
    if writing:
        # A row of ours that only reads leaves writing to its host, under any of its names.
        for row in _rows(engine):
            if word in row.words and (found := _host_writer(row, word, engine)):
                return found
            if word in row.words and row.engine == OWN and engine is None:
                return row  # exporting says that it cannot be written
    return _ours(host_row(word, engine, writing), writing)


def _host_writer(row: Format, word: str, engine: str | None) -> Format | None:
    host = engine if row.engine == OWN else row.engine
    return host_row(word, host, True) or host_row(row.name.lower(), host, True)


def _named(word: str, engine: str | None, writing: bool) -> Format:
    if found := _by_word(word, engine, writing):
        return found
    known = host_words().union(*(row.words for row in TABLE))
    if word.lower() not in known:
        raise InputError(f"there is no format {word!r}; {suggestion(word.lower(), known)}")
    who = f"{engine} cannot" if engine else "neither ASE nor MDAnalysis can"
    raise InputError(f"{who} {'write' if writing else 'read'} the format {word!r}")


def _by_file_name(base: str, engine: str | None) -> Format | None:
    """For the formats that go by a name such as OUTCAR, in any letter case."""
    for row in _rows(engine):
        if any(fnmatch.fnmatchcase(base.upper(), pattern) for pattern in row.patterns):
            return row
    if engine == MDANALYSIS:
        return _by_word(re.split("[._-]", base)[0], engine, writing=False)
    return _ours(ase_by_file_name(base))


def _by_content(sample: Sample, engine: str | None) -> Format | None:
    return next((row for row in _rows(engine) if row.recognises and row.recognises(sample)), None)


def _base_and_suffix(path: str) -> tuple[str, str]:
    base = os.path.basename(split_compression(path)[0])
    return base, base.rpartition(".")[2].lower() if "." in base else ""


def _candidates(sample: Sample, engine: str | None) -> Iterator[Format | None]:
    """What each clue says, from the surest to the least sure."""
    base, _ = _base_and_suffix(sample.path)
    yield _by_content(sample, engine)
    if sample.suffix not in _VAGUE_SUFFIXES:
        yield _by_word(sample.suffix, engine, writing=False)
    yield _by_file_name(base, engine)
    if engine != MDANALYSIS:
        yield _ours(ase_by_content(sample))
    if engine is not None:
        yield _by_content(sample, None)
    yield _by_word(sample.suffix, engine, writing=False)
    stem = base.lower().partition(".")[0]
    yield from (row for row in _rows(OWN) if stem in row.words and row != RECORD)


def _is_record(path: str) -> bool:
    location = Location.of(path)
    return location.remote or location.is_branded or is_record_directory(path)


def _sample_of(path: str) -> Sample:
    start = first_bytes(path)
    sample = Sample(path, _base_and_suffix(path)[1], start, decoded(start))
    if not sample.text.strip():
        raise InputError(f"{path} is empty")
    return sample


def _likeliest(sample: Sample, engine: str | None) -> Format | None:
    return next(filter(None, _candidates(sample, engine)), None)


def _refuse_unread(sample: Sample) -> None:
    """Name a file that we know and do not read, before a host's reader is let loose on it."""
    for what, sign, instead in _UNREAD:
        if re.match(sign, sample.start) or re.fullmatch(sign, f".{sample.suffix}".encode()):
            raise InputError(
                f"{sample.path} is {what}, which is not read; "
                f"{instead or 'leave it out'}, or keep it in the record with --attach"
            )


def _by_folder(folder: str) -> Format | None:
    for row in TABLE:
        if row.recognises_folder and row.recognises_folder(folder):
            return row
    is_bundle = os.path.exists(os.path.join(folder, "metadata.json"))
    return ase_row("bundletrajectory") if is_bundle else None


def runs_among(paths: Sequence[str]) -> dict[str, list[str]]:
    """The paths that are inputs in their own right, each with the other files of its run."""
    runs = {first: rest for row in TABLE if row.runs for first, *rest in row.runs(paths)}
    companions = {path for rest in runs.values() for path in rest}
    return {path: runs.get(path, []) for path in paths if path not in companions}


def known_format(path: str, engine: str | None = None) -> Format | None:
    """The format of a file or a folder, or None if it is of none that we know.

    It is for files that nobody has said are inputs. So unlike `input_format`, it does not go by
    the name of a file such as README.md or config.json unless the content agrees.
    """
    if _is_record(path):
        return RECORD
    if os.path.isdir(path):
        return _by_folder(path)
    try:
        sample = _sample_of(path)
    except InputError:  # empty or unreadable, as a killed job leaves it: only its name can tell
        sample = Sample(path, _base_and_suffix(path)[1], b"", "")
    if found := _by_content(sample, engine):
        return None if found == LAMMPS_SCRIPT else found  # a script holds no data of its own
    if sample.suffix in _EVERYDAY_SUFFIXES:
        sign = _EVERYDAY_SUFFIXES[sample.suffix]
        if not (sign and re.search(sign, sample.text)):
            return _ours(ase_by_content(sample))
    return _likeliest(sample, engine)


def input_format(path: str, asked: str | None, engine: str | None) -> Format:
    """The format to read a path as: the one `asked` for by name, or the one it is seen to have."""
    if _is_record(path):
        return RECORD
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file")
    if asked:
        return _named(asked, engine, writing=False)
    if os.path.isdir(path):
        # A format of ours that has folders also reads a tree of them.
        inside = (_by_folder(folder) for folder, _, _ in os.walk(path))
        if found := _by_folder(path) or next((r for r in inside if r and r.engine == OWN), None):
            return found
        raise InputError(
            f"{path} is a directory, and neither a record nor an ASE bundle nor DeePMD's"
        )
    sample = _sample_of(path)
    found = _likeliest(sample, engine)
    if not (found and found.recognises and found.recognises(sample)):
        _refuse_unread(sample)
    if found:
        return found
    reader = f" for {engine}" if engine else ""
    raise InputError(f"cannot tell the format of {path}{reader}; name it with --input-format")


def output_format(path: str, asked: str | None, engine: str | None) -> Format:
    """`engine` is preferred, and not required, since it may have been meant for the input."""
    if asked:
        return _by_word(asked, engine, writing=True) or _named(asked, None, writing=True)
    if Location.of(path).is_branded or is_record_directory(path):
        return RECORD
    base, suffix = _base_and_suffix(path)
    if found := _by_word(suffix, engine, True) or _by_word(suffix, None, True):
        return found
    if found := _by_file_name(base, None):
        return _named(found.name, None if found.engine == OWN else found.engine, writing=True)
    if suffix not in _VAGUE_SUFFIXES and (found := _by_word(suffix, None, writing=False)):
        raise InputError(f"{path}: the format {found.name} can be read but not written")
    raise InputError(
        f"cannot tell what format to write {path} in; end it in .mrec, or use --output-format"
    )


def stated_method(path: str) -> dict[str, Any] | None:
    """What an .mdp, .tpr or mdin file or a LAMMPS script says of its run. None for other files."""
    try:
        sample = _sample_of(path)
    except InputError:
        return None
    if sample.start[8:15] == b"VERSION":
        return method_in_tpr(sample.start)
    if method := method_in_mdin(sample.text):
        return method
    is_script = re.search(
        r"(?m)^[ \t]*(units|atom_style|pair_style|read_restart)[ \t]", sample.text
    )
    if not (sample.suffix == "mdp" or is_script):
        return None
    with open_text(path) as lines:
        return method_in_mdp(lines) if sample.suffix == "mdp" else method_in_script(lines)
