"""The directives of a GROMACS topology, after its preprocessor."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from molrec_bridge.errors import InputError
from molrec_bridge.formats.text import open_text

#: By directive, the words of each of its lines.
Directives = defaultdict[str, list[list[str]]]

#: With this defined, grompp puts the atoms of impropers in the order that Amber's LEaP does.
LEAP_ORDER = "_FF_AMBER_LEAP_ATOM_REORDERING"
_MOST_INCLUDES = 10_000
_PROGRAMS = ("gmx", "gmx_mpi", "gmx_d", "gmx_mpi_d")
_USUAL_FOLDERS = ("/usr/local/gromacs/share/gromacs/top", "/usr/share/gromacs/top")
_SYSTEM_WIDE = re.compile(r".*types|defaults|nonbond_params|implicit_.*|system|molecules")


@dataclass
class MoleculeType:
    name: str
    #: Atoms up to so many bonds apart exclude each other.
    excluded_bonds: int
    lines: Directives = field(default_factory=lambda: defaultdict(list))


class TopText:
    """As grompp reads the file when the .mdp defines nothing."""

    def __init__(self, path: str) -> None:
        self.lines: Directives = defaultdict(list)
        self.molecule_types: list[MoleculeType] = []
        self.defines: dict[str, list[str]] = {}
        self.included: list[Path] = []
        #: Includes that are nowhere to be found. Without parameters the atoms may yet be whole.
        self.missing: list[str] = []
        #: What joins atoms of different molecules.
        self.between = MoleculeType("", 0)
        self._folder, self._name = Path(path).parent, path
        self._sort(self._preprocessed(Path(path), ()))

    def molecules(self) -> list[tuple[MoleculeType, int]]:
        """Each type with its count. An .itp file lists none, and stands for one of each."""
        if not self.lines["molecules"]:
            return [(kind, 1) for kind in self.molecule_types]
        kinds = {kind.name.lower(): kind for kind in self.molecule_types}
        kinds |= {kind.name: kind for kind in self.molecule_types}
        listed = []
        for name, count, *_ in self.lines["molecules"]:
            kind = kinds.get(name) or kinds.get(name.lower())
            if kind is None and self.missing:
                raise InputError(f"{self._name} includes {self.missing_advice()}")
            if kind is None or int(count) < 0:
                raise ValueError(f"it lists {count} of {name}, which it does not define")
            listed.append((kind, int(count)))
        return [(kind, count) for kind, count in listed if count]

    def missing_advice(self) -> str:
        return f"{self.missing[0]}, which is neither beside it nor in a folder that GMXLIB names"

    def _sort(self, lines: Iterator[list[str]]) -> None:
        directive, molecule = "", None
        for words in lines:
            if words[0].startswith("["):
                title = "".join(words).lower().replace("-", "_").replace("dummies", "virtual_sites")
                directive = title[1:].partition("]")[0]
                if directive == "intermolecular_interactions":
                    molecule = self.between
            elif directive == "moleculetype":
                molecule = MoleculeType(words[0], int(words[1]))
                self.molecule_types.append(molecule)
            elif _SYSTEM_WIDE.fullmatch(directive):
                self.lines[directive].append(words)
            elif molecule is not None:
                molecule.lines[directive].append(words)

    def _preprocessed(self, path: Path, parents: tuple[Path, ...]) -> Iterator[list[str]]:
        conditions: list[bool] = []
        for line in _whole_lines(path):
            if not line.startswith("#"):
                words = [new for old in line.split() for new in self.defines.get(old, [old])]
                if words and all(conditions):
                    yield words
                continue
            command, *arguments = line[1:].split() or [""]
            if command in ("ifdef", "ifndef"):
                conditions.append((arguments[0] in self.defines) == (command == "ifdef"))
            elif command == "else" and conditions:
                conditions[-1] = not conditions[-1]
            elif command == "endif" and conditions:
                conditions.pop()
            elif not all(conditions):
                continue
            elif command == "define":
                self.defines[arguments[0]] = arguments[1:]
            elif command == "undef":
                self.defines.pop(arguments[0], None)
            elif named := re.match(r'#\s*include\s*["<](.+?)[">]', line):
                yield from self._include(named[1], (*parents, path))
            else:
                raise ValueError(f"{path.name} has {line[:60]!r}, at which grompp stops")
        if conditions:
            raise ValueError(f"{path.name} lacks an #endif")

    def _include(self, name: str, parents: tuple[Path, ...]) -> Iterator[list[str]]:
        folders = itertools.chain([parents[-1].parent, self._folder], _library_folders())
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path is None:
            self.missing.append(name)
        elif any(map(path.samefile, parents)) or len(self.included) > _MOST_INCLUDES:
            raise ValueError(f"{name} is included without end")
        else:
            self.included.append(path)
            yield from self._preprocessed(path, parents)


def _whole_lines(path: Path) -> Iterator[str]:
    """Without comments, and joined where they end in a backslash."""
    pieces: list[str] = []
    with open_text(str(path)) as lines:
        for line in map(str.rstrip, lines):
            pieces.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                text, pieces = " ".join(pieces).partition(";")[0].strip(), []
                yield text


def _library_folders() -> Iterator[Path]:
    """Where GROMACS looks: the working folder, GMXLIB, and the data of its own installation."""
    yield Path()
    yield from map(Path, filter(None, os.environ.get("GMXLIB", "").split(os.pathsep)))
    if data := os.environ.get("GMXDATA"):
        yield Path(data, "top")
    for program in filter(None, map(shutil.which, _PROGRAMS)):
        yield Path(program).resolve().parent.parent / "share/gromacs/top"
    yield from map(Path, _USUAL_FOLDERS)
