"""Which files under the given paths are calculations, and what each is called."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN
from molrec_bridge.formats.detection import known_format, runs_among
from molrec_bridge.formats.text import split_compression

# The files of a VASP run, the fullest first. Only the first two have energies and forces.
_VASP_FILES = ("VASPRUN", "OUTCAR", "XDATCAR", "CONTCAR", "POSCAR")
_VASP_GRIDS = ("CHGCAR", "PARCHG", "AECCAR0", "AECCAR1", "AECCAR2", "CHG")
_VASP_ORDER = (*_VASP_FILES, *_VASP_GRIDS)
_LABELLED_VASP_FILES = _VASP_FILES[:2]
_VASP_WORD = re.compile("|".join(_VASP_ORDER))


@dataclass(frozen=True)
class Found:
    """A file, or a record, to read."""

    path: Path
    #: The path from the given folder, or from one above it if another file has that too.
    source: str
    #: The files that are read with it, such as the forces of a CP2K run.
    companions: tuple[str, ...] = ()


#: The files of one calculation. The first that can be read stands for it.
Calculation = list[Found]


def find_calculations(
    paths: Sequence[Path], globs: Sequence[str], output: Path
) -> list[Calculation]:
    """The calculations under `paths`, in the order of those and then of their names."""
    if not paths:
        raise InputError("there is nothing to collect: no path was given")
    short_names: dict[Path, str] = {}
    for given in paths:
        for path, short_name in _files_of(given, globs):
            if path.resolve() != output:
                short_names.setdefault(Path(os.path.abspath(path)), as_text(short_name))
    for path in _covered(list(short_names)):
        del short_names[path]
    runs: dict[object, Calculation] = {}
    companions = runs_among([str(path) for path in short_names])
    files = [Found(path, name) for path, name in short_names.items()]
    for found in with_distinct_sources(files):
        if (others := companions.get(str(found.path))) is not None:
            run = _vasp_run(found.path) or found.path
            runs.setdefault(run, []).append(replace(found, companions=tuple(others)))
    return [files if len(files) == 1 else _fullest_of_vasp(files) for files in runs.values()]


def _covered(paths: Sequence[Path]) -> list[Path]:
    """The inputs and last structures that an output beside them repeats."""

    def plain(path: Path) -> tuple[Path, str]:
        return path.parent, split_compression(path.name)[0].lower()

    covered = set()
    in_folder = Counter(path.parent for path in paths)
    for path in paths:
        row = known_format(str(path)) if in_folder[path.parent] > 1 else None
        if row is not None and row.covers is not None:
            covered |= {plain(path.parent / name) for name in row.covers(str(path))} - {plain(path)}
    return [path for path in paths if plain(path) in covered]


def _files_of(given: Path, globs: Sequence[str]) -> Iterator[tuple[Path, PurePath]]:
    if not given.exists():
        raise InputError(f"{given}: no such file or folder")
    if not _is_folder(given):
        # A shell's */OUTCAR names each file by its folder. A full path says too much of a user.
        is_inside = not given.is_absolute() and ".." not in given.parts
        named = len(given.parts) if is_inside else 1
        yield given, PurePath(*_public_parts(Path(os.path.abspath(given)))[-named:])
        return
    for path in _walk(given):
        relative = path.relative_to(given)
        if _matches(relative, globs) if globs else known_format(str(path)):
            yield path, relative


def _is_folder(path: Path) -> bool:
    """A record, or a system of DeePMD, is read as a file is."""
    return path.is_dir() and getattr(known_format(str(path)), "engine", None) != OWN


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Everything but hidden names. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror})") from None
    for path in entries:
        if path.name.startswith("."):
            continue
        if _is_folder(path):
            yield from _walk(path, (*above, real))
        elif path.is_file() or path.is_dir() or not path.exists():  # never a pipe, which would hang
            yield path


def _matches(relative: PurePath, globs: Sequence[str]) -> bool:
    """A pattern is matched from the right, so a leading **/ adds nothing."""
    return any(relative.match(pattern.removeprefix("**/")) for pattern in globs)


def as_text(name: PurePath) -> str:
    return name.as_posix().encode(errors="backslashreplace").decode()


def with_distinct_sources(files: Sequence[Found], taken: Container[str] = ()) -> list[Found]:
    """Sources that clash get the folders above them, as far as needed, or else a number."""
    sources = [found.source for found in files]
    while True:
        uses = Counter(sources)
        longer = [
            _with_next_folder(found.path, source) if uses[source] > 1 or source in taken else source
            for found, source in zip(files, sources, strict=True)
        ]
        if longer == sources:
            break
        sources = longer
    distinct: dict[str, Found] = {}
    for found, source in zip(files, sources, strict=True):
        name = numbered(source, distinct, taken)
        distinct[name] = replace(found, source=name)
    return list(distinct.values())


def numbered(source: str, *taken: Container[str]) -> str:
    """The source, with a number if it needs one to differ from those that are taken."""
    names = itertools.chain([source], (f"{source} ({n})" for n in itertools.count(2)))
    return next(name for name in names if not any(name in some for some in taken))


def _with_next_folder(path: Path, source: str) -> str:
    parts, count = _public_parts(path), source.count("/") + 2
    return as_text(PurePath(*parts[-count:])) if count <= len(parts) else source


def _public_parts(path: Path) -> tuple[str, ...]:
    """The end of a path, below any folder that is somebody's home or has the user's name."""
    user = {os.path.basename(os.path.expanduser("~")), *map(os.getenv, ("USER", "USERNAME"))}
    parts = path.parts
    for start in range(len(parts) - 1, 1, -1):
        if parts[start - 1] in user or parts[start - 2].lower() in ("home", "users"):
            return parts[start:]
    return parts[1:]


def _vasp_word(path: Path) -> str | None:
    """Which of VASP's files this is, by its name."""
    match = _VASP_WORD.search(path.name.upper())
    if match is None or path.is_dir():
        return None
    is_xml = ".XML" in path.name.upper()
    return match[0] if is_xml == (match[0] == "VASPRUN") else None


def _vasp_run(path: Path) -> tuple[Path, str] | None:
    """What the files of one run share: OUTCAR.2.gz and vasprun_2.xml are both of the run 2."""
    word = _vasp_word(path)
    if word is None:
        return None
    name = split_compression(path.name)[0].upper()
    rest = name.replace(word, " ").replace(".XML", " ")
    return path.parent, " ".join(re.findall(r"[^\s._-]+", rest))


def _fullest_of_vasp(files: Calculation) -> Calculation:
    """OUTCAR stands in for a broken vasprun.xml, but a structure without labels for neither."""
    ranked = sorted(files, key=lambda found: _VASP_ORDER.index(_vasp_word(found.path) or ""))
    labelled = [found for found in ranked if _vasp_word(found.path) in _LABELLED_VASP_FILES]
    return labelled or ranked[:1]
