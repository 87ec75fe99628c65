"""POSCAR and XDATCAR files, as VASP 4 to 6 write them. CHGCAR files begin in the same way."""

from __future__ import annotations

import contextlib
import functools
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
from molrec_bridge.model.settings import calculation_method

if TYPE_CHECKING:
    from ase import Atoms
    from ase.constraints import FixConstraint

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
    before, *after = re.split(
        "POSCAR|CONTCAR|OUTCAR|XDATCAR|CHGCAR|LOCPOT", own.upper(), maxsplit=1
    )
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


_REPEATED = re.compile(r"\b(\d)\*(\S+)")
# A number that fills its twelve columns touches the one before it.
_TOUCHING = re.compile(r"(?<=\d)-")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eEdD][-+]?\d+)?")
_LOGICAL = re.compile(r"\.?([TF])", re.IGNORECASE)


def _items(line: str) -> list[str]:
    """VASP reads a line as Fortran does: commas separate too, and `3*T` is `T T T`."""
    spaced = _TOUCHING.sub(" -", line.replace(",", " "))
    return _words(_REPEATED.sub(lambda found: f"{found[2]} " * int(found[1]), spaced))


def _leading_numbers(line: str) -> list[float]:
    words = itertools.takewhile(_NUMBER.fullmatch, _items(line))
    return [float(word.lower().replace("d", "e")) for word in words]


def _table(rows: list[str]) -> Array:
    """The first three numbers of each row."""
    with contextlib.suppress(ValueError):
        if all(map(str.strip, rows)):
            return np.loadtxt(rows, usecols=(0, 1, 2), comments=None, ndmin=2)
    numbers = [_leading_numbers(row)[:3] for row in rows]
    for row, found in zip(rows, numbers, strict=True):
        if len(found) < 3:
            raise ValueError(f"the line {row.strip()[:60]!r} does not begin with three numbers")
    return np.array(numbers)


def _fixed_axes(row: str) -> list[bool]:
    flags = [found[1] for word in _items(row)[3:6] if (found := _LOGICAL.match(word))]
    if len(flags) < 3:
        raise ValueError(f"the line {row.strip()[:80]!r} lacks its three flags, T or F")
    return [flag in "Ff" for flag in flags]


def _scale_and_cell(header: PoscarHeader) -> tuple[Array, Array]:
    cell, numbers = _table(header.lattice[1:]), _leading_numbers(header.lattice[0])
    if not numbers:
        raise ValueError(f"its scale {header.lattice[0].strip()[:40]!r} is not a number")
    scale = np.array(numbers[:3] if len(numbers) > 2 else numbers[:1])
    if scale[0] < 0:  # it is the volume
        scale = np.cbrt(-scale[:1] / abs(np.linalg.det(cell)))
    return scale, cell * scale


def _atoms_at(header: PoscarHeader, rows: list[str], is_cartesian: bool) -> Atoms:
    from ase import Atoms

    scale, cell = _scale_and_cell(header)
    positions = _table(rows) * scale if is_cartesian else _table(rows) @ cell
    numbers = np.repeat(Atoms(header.species).numbers, header.counts)
    return Atoms(numbers=numbers, positions=positions, cell=cell, pbc=True)


def _constraints(rows: list[str]) -> list[FixConstraint]:
    """The flags are along the lattice vectors, even beside Cartesian coordinates."""
    from ase.constraints import FixAtoms, FixScaled

    fixed = np.array(list(map(_fixed_axes, rows)))
    wholly = fixed.all(axis=1)
    partly = np.flatnonzero(fixed.any(axis=1) & ~wholly).tolist()
    constraints: list[FixConstraint] = [FixScaled(atom, fixed[atom]) for atom in partly]
    return [*constraints, FixAtoms(mask=wholly)] if wholly.any() else constraints


def _species_in_title(title: str) -> list[str]:
    """The elements of each word that is a formula, such as `Ag Ge` or `CoP3_In-3.pos`."""
    from ase.data import atomic_numbers

    words = (word for word in re.split(r"[\s\d_,.=-]+", title) if word.isalpha())
    formulas = (re.findall("[A-Z][a-z]*|[a-z]+", word) for word in words)
    return [symbol for each in formulas if atomic_numbers.keys() >= set(each) for symbol in each]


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
        species = _species_in_title(header.title)
        if len(species) < len(header.counts):
            raise InputError(
                f"{self.name} does not name its species, as in VASP 4; add a line of symbols "
                "above the numbers of atoms, or put its POTCAR or OUTCAR beside it"
            )
        return species[: len(header.counts)], "its title"

    def _structure(self, lines: Iterator[str], header: PoscarHeader) -> Atoms:
        """Read from below the header to the last position."""
        header = self._with_species(header)
        mode = _initial(next(lines, ""))
        if is_selective := mode == "S":
            mode = _initial(next(lines, ""))
        rows = take_rows(lines, sum(header.counts), self.job, self.name)
        atoms = _atoms_at(header, rows, is_cartesian=mode in ("C", "K"))
        if is_selective:
            atoms.set_constraint(_constraints(rows))
        return atoms


def _initial(line: str) -> str:
    """VASP goes by a keyword's first letter."""
    return line.lstrip()[:1].upper()


class PoscarSource(VaspSource):
    """A POSCAR or a CONTCAR."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as lines:
            atoms = self._structure(lines, read_header(lines))
            self._add_velocities(lines, atoms)
        yield functools.partial(self._encoder.encode, atoms)

    def _add_velocities(self, lines: Iterator[str], atoms: Atoms) -> None:
        """Any other text after the positions is somebody's note."""
        from ase.units import fs

        mode, first = next(lines, ""), next(lines, "")
        if _initial(mode) == "L" and first.strip().isdecimal():
            # The lattice itself follows them again.
            rows = take_rows(lines, 6, self.job, self.name)
            atoms.info["vasp_lattice_velocities"] = _table(rows[:3])
            mode, first = next(lines, ""), next(lines, "")
        numbers = len(_leading_numbers(first))
        may_be_cut = not first.endswith("\n") and re.fullmatch(r"[-+.\deE\s]*[-+.\deE] *", first)
        if numbers < 3 and not may_be_cut:
            return
        if _leading_numbers(mode)[2:]:
            raise ValueError(f"it has more lines of positions than its {len(atoms)} atoms")
        rows = take_rows(itertools.chain([first], lines), len(atoms), self.job, self.name)
        if _initial(mode) == "D":
            # They are in lattice vectors for each time step, and the file does not give the step.
            atoms.set_array("vasp_direct_velocities", _table(rows))
        else:
            momenta = _table(rows) * (1 / fs) * atoms.get_masses()[:, None]
            atoms.set_momenta(momenta, apply_constraint=False)


_NUMBERED = re.compile(r"(?i)\s*(?:direct|cartesian)?\s*(?:configuration|konfig)\s*=\s*(\d+|\*+)?")


class XdatcarSource(VaspSource):
    """The header comes again before each frame only if the cell changes."""

    method = calculation_method("vasp", None, {})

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
        parts = self._encoder.encode(_atoms_at(header, rows, is_cartesian))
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
    checked_against="pymatgen",
    checked_by="tests/formats/vasp/test_poscar.py::test_pymatgen_agrees",
    note="Without a line of species, they come from the POTCAR or OUTCAR beside it.",
)
