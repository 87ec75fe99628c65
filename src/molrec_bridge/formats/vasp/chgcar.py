"""CHGCAR and LOCPOT files: a structure, then one, two or four grids, and any augmentation."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format, OutputFile, Stream
from molrec_bridge.formats.quantum.cube import add_grids, fortran_numbers, frame_and_atoms
from molrec_bridge.formats.text import has_short_last_number, open_text
from molrec_bridge.formats.vasp.poscar import VaspSource, read_header
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.frame import DENSITY, SPIN_DENSITY, the_grid
from molrec_bridge.model.units import factor

if TYPE_CHECKING:
    from ase import Atoms

_UNIT = "e/angstrom^3"
_COMPONENTS = [f"{SPIN_DENSITY}_{axis}" for axis in "xyz"]
_NAMES = {1: [DENSITY], 2: [DENSITY, SPIN_DENSITY], 4: [DENSITY, *_COMPONENTS]}
_POTENTIALS = {
    1: ["potential"],
    2: ["potential_up", "potential_down"],
    4: ["potential", *(f"spin_potential_{axis}" for axis in "xyz")],
}
_OCCUPANCIES = re.compile(r"augmentation occupancies\D*(\d+) +(\d+)")
_ROWS_AT_ONCE = 10_000


def _augmentation_key(grid: str) -> str:
    """Where the text after a grid is kept, since VASP needs it to restart."""
    return "vasp_" + grid.replace(DENSITY, "augmentation")


class _Grid(NamedTuple):
    values: Array
    augmentation: str


def _values(lines: Iterator[str], count: int) -> Array:
    pieces, rows_at_once, missing = [], 1, count
    while missing > 0:
        rows = list(itertools.islice(lines, rows_at_once))
        if not rows or _stops_early(rows[-1], "".join(rows[-2:])):
            raise EOFError("it ends in a grid")
        pieces.append(fortran_numbers("".join(rows)))
        missing -= len(pieces[-1])
        # Never take a row too many, as long as none is wider than the first.
        rows_at_once = min(_ROWS_AT_ONCE, max(1, missing // max(10, len(pieces[0]))))
    if missing:
        raise ValueError(f"a grid has more than its {count} values")
    return np.concatenate(pieces)


def _stops_early(last_row: str, text: str) -> bool:
    return not last_row[-1].isspace() and has_short_last_number(text.split())


def _check_augmentation(text: str) -> None:
    """The last block of occupancies says how many numbers it has."""
    if blocks := list(_OCCUPANCIES.finditer(text)):
        last = blocks[-1]
        numbers = text[last.end() :]
        if len(numbers.split()) < int(last[2]) or _stops_early(text, numbers):
            raise EOFError("it ends in its augmentation occupancies")


def _next_header(lines: list[str]) -> list[str]:
    """`lines` ends with `Direct`. Blank lines may lie above the title, which may be blank too."""
    scale_at = next(at for at, line in enumerate(lines) if re.fullmatch(r"\s*-?[\d.]+\s*", line))
    return ["".join(lines[:scale_at]).strip() + "\n", *lines[scale_at:]]


class ChgcarSource(VaspSource):
    """A CHG file from molecular dynamics has several frames."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            start = [stream.readline()]
            while start:
                lines = itertools.chain(start, stream)
                atoms = self._structure(lines, read_header(lines))
                grids, start = self._grids(lines)
                yield functools.partial(self._parts, atoms, grids)

    def _grids(self, lines: Iterator[str]) -> tuple[list[_Grid], list[str]]:
        """The grids of one frame, and the lines of the next frame that had to be looked at."""
        size = next(filter(None, map(str.split, lines)), [])
        if len(size) != 3:
            raise (ValueError if next(lines, "") else EOFError)("its grid has no size")
        shape = tuple(map(int, size))
        if min(shape) < 1:
            raise ValueError(f"its grid has the size {shape}")
        self.job.options.limits.check("frame_bytes", 8 * math.prod(shape), f"{self.name}: a grid")
        grids: list[_Grid] = []
        while True:
            values = _values(lines, math.prod(shape)).reshape(shape, order="F")
            after: list[str] = []
            line = ""
            for line in lines:
                if line.split() == size:
                    break
                after.append(line)
                if line.lstrip()[:1] in ("D", "C", "S") and len(after) > 5:
                    return [*grids, _Grid(values, "")], _next_header(after)
            text = "".join(after) if any(map(str.strip, after)) else ""
            if line.split() == size:
                grids.append(_Grid(values, text))
            elif text and not text.lstrip().startswith("augmentation"):
                return [*grids, _Grid(values, "")], after
            else:
                _check_augmentation(text)
                return [*grids, _Grid(values, text and text.rstrip() + "\n")], []

    def _parts(self, atoms: Atoms, grids: list[_Grid]) -> Parts:
        named = _named(grids, _NAMES)
        parts = self._encoder.encode(atoms)
        # VASP multiplies by the volume.
        volume = atoms.get_volume()
        densities = {name: np.divide(g.values, volume, order="C") for name, g in named.items()}
        add_grids(parts, densities, _UNIT)
        for name, grid in named.items():
            if grid.augmentation:
                parts.state.meta[_augmentation_key(name)] = grid.augmentation
        return parts


class LocpotSource(ChgcarSource):
    def _parts(self, atoms: Atoms, grids: list[_Grid]) -> Parts:
        parts = self._encoder.encode(atoms)
        named = _named(grids, _POTENTIALS)
        add_grids(parts, {name: np.ascontiguousarray(g.values) for name, g in named.items()}, "eV")
        return parts


def _named(grids: list[_Grid], names: dict[int, list[str]]) -> dict[str, _Grid]:
    if len(grids) not in names:
        raise (EOFError if len(grids) == 3 else ValueError)(
            f"it has {len(grids)} grids, where VASP writes one, two or four"
        )
    return dict(zip(names[len(grids)], grids, strict=True))


def _per_cubic_angstrom(unit: str | None, file: OutputFile) -> float:
    """The factor for a density of charge or of particles."""
    if not unit:
        unit = "e/bohr^3"
        file.job.notices.assumed(
            f"{file.input_name} states no unit for its grid, which is taken to be {unit}, "
            "as in a cube file"
        )
    for wanted in (_UNIT, "1/angstrom^3"):
        with contextlib.suppress(InputError):
            return factor(unit, wanted)
    raise InputError(f"a CHGCAR holds a density, and the grid of {file.input_name} is in {unit}")


def write_chgcar(file: OutputFile, stream: Stream) -> None:
    """Write one frame's density and magnetisation."""
    from ase.io.vasp import write_vasp

    name, job = file.input_name, file.job
    frame, atoms = frame_and_atoms(file, stream)
    assert frame.box is not None
    if not len(atoms):
        raise InputError(f"{name} has no atoms, and a CHGCAR needs some; write a .cube file")
    # A CHGCAR's grid starts at the corner of the cell, so the atoms move instead.
    atoms.positions -= frame.box.origin
    present = {column for block in frame.values() for column in block}
    magnetisation = next(_NAMES[n][1:] for n in (4, 2, 1) if present.issuperset(_NAMES[n][1:]))
    texts = [frame.meta.get(_augmentation_key(grid), "") for grid in [DENSITY, *magnetisation]]
    if max((int(ion) for ion, _ in _OCCUPANCIES.findall(texts[0])), default=0) > len(atoms):
        job.notices.lost(f"{name}: the augmentation is for more atoms, and is not written")
        texts = [""] * len(texts)
    with open(file.path, "w", encoding="utf-8") as text:
        write_vasp(text, atoms, direct=True)
        text.write("\n")
        for column, augmentation in zip([None, *magnetisation], texts, strict=True):
            _, _, values, unit = the_grid(frame, name, column)
            _write_grid(text, values * (_per_cubic_angstrom(unit, file) * atoms.get_volume()))
            text.write(augmentation)


def _write_grid(file: IO[str], values: Array) -> None:
    file.write("".join(f" {count:4d}" for count in values.shape) + "\n")
    flat = values.ravel(order="F")
    whole_rows = len(flat) // 5 * 5
    for rows in (flat[:whole_rows].reshape(-1, 5), flat[None, whole_rows:]):
        if rows.size:
            np.savetxt(file, rows, fmt=" %17.10E", delimiter="")


CHGCAR = Format(
    OWN,
    "chgcar",
    "VASP charge density",
    suffixes=("chgcar", "chg"),
    patterns=("*CHGCAR*", "*PARCHG*", "*AECCAR*", "CHG", "CHG[._-]*"),
    precedence=4,
    reader=ChgcarSource,
    writer=write_chgcar,
    checked_by="tests/formats/vasp/test_vasp.py::"
    "test_a_non_collinear_density_keeps_each_grid_and_its_augmentation",
    note="With collinear or non-collinear magnetisation, and the augmentation of each grid.",
)
LOCPOT = Format(
    OWN,
    "locpot",
    "VASP local potential",
    suffixes=("locpot",),
    patterns=("*LOCPOT*",),
    precedence=4,
    reader=LocpotSource,
    checked_by="tests/formats/quantum/test_cube.py::test_a_locpot_is_not_divided_by_the_volume",
    note="In eV, for each spin.",
)
