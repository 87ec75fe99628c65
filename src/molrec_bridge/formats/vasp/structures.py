"""The structure that POSCAR, XDATCAR and CHGCAR files begin with, and the POSCAR reader."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ase.io
from ase import Atoms
from ase.data import atomic_numbers

from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.text import (
    open_text,
    split_compression,
    take_rows,
)
from molrec_bridge.model import Parts

# On the coarsest file systems, two changes this close together leave a folder the same time.
_CLOCK_TICK_SECONDS = 2.0


class Header(NamedTuple):
    """The lines above the coordinates."""

    title: str
    #: The scale and the three lattice vectors.
    lattice: list[str]
    #: Empty in VASP 4's layout, which leaves them to the POTCAR.
    species: list[str]
    counts: list[int]


def _words(line: str) -> list[str]:
    return re.split("[!#]", line)[0].split()


def _symbol(label: str) -> str:
    """The element of a potential's label, such as `Na_pv/1a2b3c4d`, `H1.25` or `FE`."""
    symbol = re.split("[^A-Za-z]", label)[0].capitalize()
    if symbol not in atomic_numbers:
        raise ValueError(f"the species {label[:20]!r} is not an element")
    return symbol


def read_header(lines: Iterator[str]) -> Header:
    """Read from the title to the numbers of atoms."""

    def line() -> str:
        text = next(lines, "")
        if not text.endswith("\n"):
            raise EOFError("it ends before its coordinates")
        return text

    title, *lattice = (line() for _ in range(5))
    labels: list[str] = []
    words = _words(line())
    # VASP puts 20 species on a line, and then as many lines of counts.
    while words and not words[0].isdecimal():
        labels += map(_symbol, words)
        words = _words(line())
    counts = list(map(int, itertools.takewhile(str.isdecimal, words)))
    while len(words) == 20 and len(counts) < len(labels):
        words = _words(line())
        counts += map(int, words)
    if not counts or 0 < len(labels) < len(counts):
        raise ValueError(f"it gives {len(counts)} numbers of atoms for {len(labels)} species")
    return Header(title, lattice, labels[: len(counts)], counts)


def neighbours(path: str, *kinds: str) -> Iterator[str]:
    """The run's other files, in any letter case or compression.

    For `POSCAR_2` and the kind `OUTCAR`, that is `OUTCAR_2`, and then `OUTCAR`.
    """
    folder, own = os.path.split(split_compression(path)[0])
    before, *after = re.split("POSCAR|CONTCAR|OUTCAR|XDATCAR|CHGCAR", own.upper(), maxsplit=1)
    alike = [before + kind + tail for kind in kinds for tail in after]
    with contextlib.suppress(OSError):
        present = _entries_by_name(os.path.abspath(folder))
        for name in dict.fromkeys([*alike, *kinds]):
            paths = (os.path.join(folder, entry) for entry in present.get(name, ()))
            yield from filter(os.path.isfile, paths)


def _entries_by_name(folder: str) -> dict[str, list[str]]:
    """What a folder holds, by name in upper case. Many runs in one folder share a listing."""
    changed_at = os.stat(folder).st_mtime
    if time.time() - changed_at < _CLOCK_TICK_SECONDS:
        return _listing.__wrapped__(folder, changed_at)
    return _listing(folder, changed_at)


@functools.lru_cache(maxsize=1)
def _listing(folder: str, changed_at: float) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    for entry in sorted(os.listdir(folder)):
        entries.setdefault(split_compression(entry)[0].upper(), []).append(entry)
    return entries


def _species_of_run(path: str) -> list[str]:
    """The species that a POTCAR or an OUTCAR lists."""
    titles: list[str] = []
    listed: list[str] = []
    with open_text(path) as lines:
        for line in itertools.takewhile(lambda line: "ions per type" not in line, lines):
            if found := re.match(r"\s*(TITEL\s*=|POTCAR:)\s*\S+\s+(\S+)", line):
                (listed if found[1] == "POTCAR:" else titles).append(_symbol(found[2]))
    # An OUTCAR lists each potential twice.
    return titles or listed[: len(listed) // 2]


def _as_ase_reads(lines: list[str]) -> Atoms:
    atoms = ase.io.read(io.StringIO("".join(lines)), format="vasp", parallel=False)
    assert isinstance(atoms, Atoms)
    return atoms


def atoms_of(header: Header, body: list[str]) -> Atoms:
    """`body` runs from the line that says `Direct` or `Selective dynamics` on."""
    counts = " ".join(map(str, header.counts))
    return _as_ase_reads(["\n", *header.lattice, " ".join(header.species), f"\n{counts}\n", *body])


class VaspSource(EncodedAtoms):
    """What the readers of VASP's files share."""

    def _with_species(self, header: Header) -> Header:
        self.job.check_rows(sum(header.counts), self.name)
        if header.species:
            return header
        species, source = self._species_elsewhere(header)
        self.job.notices.assumed(
            f"{self.name} has no line of species; they are taken to be "
            f"{' '.join(species)}, as in {source}"
        )
        return header._replace(species=species)

    def _species_elsewhere(self, header: Header) -> tuple[list[str], str]:
        """VASP goes by the POTCAR, whatever the title says."""
        for path in neighbours(self.path, "POTCAR", "OUTCAR"):
            with contextlib.suppress(ValueError, OSError, EOFError):
                if len(species := _species_of_run(path)) == len(header.counts):
                    return species, f"the {os.path.basename(path)} beside it"
        one_each = ["1 " * len(header.counts), "\nDirect\n", *["0 0 0\n"] * len(header.counts)]
        try:
            atoms = _as_ase_reads([header.title, "1\n1 0 0\n0 1 0\n0 0 1\n", *one_each])
        except (AttributeError, KeyError):  # how ASE fails when the title has too few symbols
            raise InputError(
                f"{self.name} does not name its species, as in VASP 4; add a line of symbols "
                "above the numbers of atoms, or put its POTCAR or OUTCAR beside it"
            ) from None
        return atoms.get_chemical_symbols(), "its title"

    def _coordinates(self, lines: Iterator[str], header: Header) -> list[str]:
        """The line that says which kind of coordinates follow, and those."""
        modes = [next(lines, "")]
        if modes[0].lstrip().startswith(("S", "s")):
            modes.append(next(lines, ""))
        # VASP takes a blank line for `Direct`.
        modes = [mode if mode.strip() else "Direct\n" for mode in modes]
        return modes + take_rows(lines, sum(header.counts), self.job, self.name)


class PoscarSource(VaspSource):
    """A POSCAR or a CONTCAR."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as lines:
            header = self._with_species(read_header(lines))
            body = self._coordinates(lines, header) + self._velocities(lines, header)
        yield functools.partial(self._encoder.encode, atoms_of(header, body))

    def _velocities(self, lines: Iterator[str], header: Header) -> list[str]:
        mode = next(lines, "")
        if mode.lstrip().startswith(("L", "l")):
            self.job.notices.lost(f"{self.name}: the velocities of the lattice are not read")
            mode = next(itertools.islice(lines, 7, None), "")
        first = next(lines, "")
        if (len(first.split()) < 3 and first.endswith("\n")) or not first.strip():
            return []
        if mode.lstrip().startswith(("D", "d")):
            self.job.notices.lost(
                f"{self.name}: its velocities are not read, since they are in lattice vectors "
                "for each time step, and it does not give the step"
            )
            return []
        rows = take_rows(itertools.chain([first], lines), sum(header.counts), self.job, self.name)
        return ["\n", *rows]
