"""Which row of the format table reads or writes a file."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats import hosts
from molrec_bridge.formats.row import ASE, MDANALYSIS, OWN, Format, Sample
from molrec_bridge.formats.table import RECORD, TABLE
from molrec_bridge.formats.text import first_bytes, split_compression
from molrec_bridge.storage.stores.locations import Location, is_record_directory

#: These suffixes say little, so file names and ASE's tests of the content come first.
_VAGUE_SUFFIXES = {"out", "log", "dat", "xml", "txt", "md", ""}
#: Most files with these suffixes are no simulation's. A few formats use them, and have a sign.
_EVERYDAY_SUFFIXES: dict[str, bytes | None] = {
    **dict.fromkeys(_VAGUE_SUFFIXES - {""}),
    **dict.fromkeys(("conf", "config", "csv", "data", "err", "ini", "inp", "toml", "yaml", "yml")),
    **dict.fromkeys(("html", "ipynb", "jpg", "npy", "npz", "pdf", "png", "py", "sh", "svg")),
    "cfg": rb"Number of particles",
    "in": rb"(?m)^\s*atom(_frac)?\s+-?[\d.]",
    "json": rb'"numbers"',
    "md": rb"<-- E",
}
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
                return hosts.by_word(_WRITTEN_BY_HOSTS[row.name][engine], engine, writing)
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
    return _ours(hosts.by_word(word, engine, writing), writing)


def _host_writer(row: Format, word: str, engine: str | None) -> Format | None:
    host = engine if row.engine == OWN else row.engine
    return hosts.by_word(word, host, True) or hosts.by_word(row.name.lower(), host, True)


def _named(word: str, engine: str | None, writing: bool) -> Format:
    if found := _by_word(word, engine, writing):
        return found
    known = hosts.words().union(*(row.words for row in TABLE))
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
    return _ours(hosts.ase_by_file_name(base))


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
        yield _ours(hosts.ase_by_content(sample.start))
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
    if not start.strip():
        raise InputError(f"{path} is empty")
    if b"\0" not in start and b"\n" not in start:
        start = start.replace(b"\r", b"\n")
    return Sample(path, _base_and_suffix(path)[1], start)


def _likeliest(sample: Sample, engine: str | None) -> Format | None:
    return next(filter(None, _candidates(sample, engine)), None)


def _is_gromacs_companion(sample: Sample) -> bool:
    """The log, checkpoint and settings that a pattern such as `md.*` brings with it."""
    is_log = sample.suffix == "log" and b":-) GROMACS" in sample.start
    return is_log or sample.suffix in ("cpt", "mdp")


def _bundle(folder: str) -> Format | None:
    is_bundle = os.path.exists(os.path.join(folder, "metadata.json"))
    return hosts.ase_row("bundletrajectory") if is_bundle else None


def known_format(path: str, engine: str | None = None) -> Format | None:
    """The format of a file or a folder, or None if it is of none that we know.

    It is for files that nobody has said are inputs. So unlike `input_format`, it does not go by
    the name of a file such as README.md or config.json unless the content agrees.
    """
    if _is_record(path):
        return RECORD
    if os.path.isdir(path):
        return _bundle(path)
    try:
        sample = _sample_of(path)
    except InputError:  # empty or unreadable, as a killed job leaves it: only its name can tell
        sample = Sample(path, _base_and_suffix(path)[1], b"")
    if sample.suffix in _EVERYDAY_SUFFIXES:
        sign = _EVERYDAY_SUFFIXES[sample.suffix]
        if not (sign and re.search(sign, sample.start)):
            return _by_content(sample, engine) or _ours(hosts.ase_by_content(sample.start))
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
        if found := _bundle(path):
            return found
        raise InputError(f"{path} is a directory, and neither a record nor an ASE bundle")
    sample = _sample_of(path)
    if _is_gromacs_companion(sample):
        raise InputError(
            f"{path} is a file of a GROMACS run that has no frames or energies to convert; "
            "leave it out, or keep it in the record with --attach"
        )
    if found := _likeliest(sample, engine):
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
