"""POSCAR and XDATCAR files, as VASP 4 to 6 write them. CHGCAR files begin in the same way."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.contract import ASE, Format, Sample
from molrec_bridge.formats.text import open_text, split_compression, take_rows
from molrec_bridge.model import Array, Parts

if TYPE_CHECKING:
    from ase import Atoms

# On the coarsest file systems, two changes this close together leave a folder the same time.
_CLOCK_TICK_SECONDS = 2.0


class PoscarHeader(NamedTuple):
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
    from ase.data import atomic_numbers

    symbol = re.split("[^A-Za-z]", label)[0].capitalize()
    if symbol not in atomic_numbers:
        raise ValueError(f"the species {label[:20]!r} is not an element")
    return symbol


def read_header(lines: Iterator[str]) -> PoscarHeader:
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
    return PoscarHeader(title, lattice, labels[: len(counts)], counts)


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
    import ase.io
    from ase import Atoms

    atoms = ase.io.read(io.StringIO("".join(lines)), format="vasp", parallel=False)
    assert isinstance(atoms, Atoms)
    return atoms


def atoms_of(header: PoscarHeader, body: list[str]) -> Atoms:
    """`body` runs from the line that says `Direct` or `Selective dynamics` on."""
    counts = " ".join(map(str, header.counts))
    return _as_ase_reads(["\n", *header.lattice, " ".join(header.species), f"\n{counts}\n", *body])


class VaspSource(EncodedAtoms):
    """What the readers of VASP's files share."""

    def _with_species(self, header: PoscarHeader) -> PoscarHeader:
        self.job.check_rows(sum(header.counts), self.name)
        if header.species:
            return header
        species, source = self._species_elsewhere(header)
        self.job.notices.assumed(
            f"{self.name} has no line of species; they are taken to be "
            f"{' '.join(species)}, as in {source}"
        )
        return header._replace(species=species)

    def _species_elsewhere(self, header: PoscarHeader) -> tuple[list[str], str]:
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

    def _coordinates(self, lines: Iterator[str], header: PoscarHeader) -> list[str]:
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

    def _velocities(self, lines: Iterator[str], header: PoscarHeader) -> list[str]:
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


_NUMBERED = re.compile(r"(?i)\s*(?:direct|cartesian)?\s*(?:configuration|konfig)\s*=\s*(\d+|\*+)?")
# A number that fills its twelve columns touches the one before it.
_TOUCHING = re.compile(r"(?<=\d)-")


def _table(rows: list[str]) -> Array:
    try:
        values = np.loadtxt(rows, usecols=(0, 1, 2), ndmin=2)
    except ValueError:
        values = np.loadtxt([_TOUCHING.sub(" -", row) for row in rows], usecols=(0, 1, 2), ndmin=2)
    if len(values) < len(rows):
        raise ValueError("a line of its coordinates is blank")
    return values


def _scale_and_cell(header: PoscarHeader) -> tuple[Array, Array]:
    cell = _table(header.lattice[1:])
    scale = np.array(header.lattice[0].split(), float)
    if scale[0] < 0:  # it is the volume
        scale = np.cbrt(-scale / abs(np.linalg.det(cell)))
    return scale, cell * scale


class XdatcarSource(VaspSource):
    """The header comes again before each frame only if the cell changes."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        steps: list[int] = []
        with open_text(self.path) as stream:
            start = list(itertools.islice(stream, 5))
            lines: Iterator[str] = stream
            if [line.strip() for line in start[3:4]] == ["CAR"]:
                header = self._header_of_vasp_4(start)
            else:
                lines = itertools.chain(start, stream)
                header = self._with_species(read_header(lines))
            while opening := _opening(lines):
                separator, first = opening
                if len(first.split()) == 1 and not _NUMBERED.match(separator):
                    header = self._with_species(read_header(itertools.chain(opening, lines)))
                    separator, first = _opening(lines) or ("", "")
                given = itertools.chain([first] if first else [], lines)
                rows = take_rows(given, sum(header.counts), self.job, self.name)
                step = _step(separator, steps)
                steps = [] if step is None else [*steps[-1:], step]
                is_cartesian = separator.lstrip().lower().startswith("cart")
                yield functools.partial(self._parts, header, rows, is_cartesian, step)

    def _header_of_vasp_4(self, start: list[str]) -> PoscarHeader:
        """That layout has neither lattice vectors nor species."""
        for path in neighbours(self.path, "POSCAR", "CONTCAR"):
            with open_text(path) as lines:
                header = read_header(lines)
            if sum(header.counts) == int(start[0].split()[0]):
                self.job.notices.assumed(
                    f"{self.name} has no cell, as in VASP 4; every frame gets that of {path}"
                )
                return self._with_species(header)
        raise InputError(f"{self.name} has no cell, as in VASP 4; put its POSCAR beside it")

    def _parts(
        self, header: PoscarHeader, rows: list[str], is_cartesian: bool, step: int | None
    ) -> Parts:
        from ase import Atoms

        scale, cell = _scale_and_cell(header)
        atoms = Atoms(header.species, cell=cell, pbc=True)
        atoms = atoms[np.repeat(np.arange(len(atoms)), header.counts)]
        atoms.positions = _table(rows) * scale if is_cartesian else _table(rows) @ cell
        parts = self._encoder.encode(atoms)
        parts.state.step = step
        return parts


def _opening(lines: Iterator[str]) -> list[str]:
    """The two lines that open a frame: a title and a scale, or a separator and an atom."""
    opening = [next(lines, ""), next(lines, "")]
    while opening[1] and not opening[0].strip() and _is_filler(opening[1]):
        opening = [opening[1], next(lines, "")]
    return opening if "".join(opening).strip() else []


def _is_filler(line: str) -> bool:
    """Whether a blank line above this one is only spacing, as no number opens this one."""
    return re.match(r"\s*[-+.\d]", line) is None


def _step(separator: str, earlier: list[int]) -> int | None:
    found = _NUMBERED.match(separator)
    if found is None or not found[1]:
        return None
    if found[1].isdecimal():
        return int(found[1])
    # Past 999999 VASP 5 prints stars, and goes on at the same stride.
    return 2 * earlier[1] - earlier[0] if len(earlier) == 2 else None


def _is_xdatcar(file: Sample) -> bool:
    return re.match(r"(.*\n){6,9}Direct configuration=", file.text) is not None


XDATCAR = Format(
    ASE,
    "vasp-xdatcar",
    "VASP XDATCAR",
    patterns=("*XDATCAR*",),
    recognises=_is_xdatcar,
    precedence=2,
    reader=XdatcarSource,
    checked_by="tests/formats/vasp/test_vasp.py::test_the_layouts_of_xdatcar",
    note="The configuration number is the step.",
)
POSCAR = Format(
    ASE,
    "vasp",
    "VASP POSCAR and CONTCAR",
    suffixes=("poscar",),
    patterns=("*POSCAR*", "*CONTCAR*", "*CENTCAR*"),
    precedence=1,
    reader=PoscarSource,
    checked_by="tests/formats/vasp/test_vasp.py::"
    "test_a_vasp_4_poscar_takes_its_species_from_the_run",
    note="Without a line of species, they come from the POTCAR or OUTCAR beside it.",
)
