"""Cube files, and what they share with other files that hold grids."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.contract import OWN, Format, OutputFile, Stream
from molrec_bridge.formats.text import open_text, plain_copy, take_rows
from molrec_bridge.formats.writers import in_units, only_one
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.frame import BLOCK, DENSITY, the_grid
from molrec_bridge.model.units import ASE_UNITS, Units, factor

if TYPE_CHECKING:
    from ase import Atoms

#: The atomic units that a cube's values are written in, and what each is read back as.
_UNITS = {"e/bohr^3": "e/angstrom^3", "1/bohr^3": "1/angstrom^3", "hartree": "eV"}
#: The format has no place for the name or the unit of its values, so our title gives them.
_TITLE = re.compile(r"Written by molrec-bridge: (\w+) in (\S+)\s*")
_LOOPS = re.compile(r"OUTER LOOP: *([XYZ]),? *MIDDLE LOOP: *([XYZ]),? *INNER LOOP: *([XYZ])")


def add_grids(parts: Parts, grids: dict[str, Array], unit: str | None) -> None:
    """Give a frame fields of one shape and unit."""
    units = dict.fromkeys(grids, unit) if unit else None
    parts.state[BLOCK] = Block(grids, shape=next(iter(grids.values())).shape, units=units)


def frame_and_atoms(file: OutputFile, stream: Stream) -> tuple[Frame, Atoms]:
    """A stream's only frame, which must have a grid and a box, in ASE's units."""
    from molrec_bridge.ase.decoder import AtomsDecoder

    name, job = file.input_name, file.job
    parts = only_one(in_units(stream, Units(ASE_UNITS), job), file.format.name)
    frame = the_grid(parts.joined(), name).frame
    if "atoms" not in frame:
        frame["atoms"] = Block({"element": [], "x": [], "y": [], "z": []})
    return frame, AtomsDecoder(name, job.notices).decode(Parts(None, frame))


class CubeSource(EncodedAtoms):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        self.path, stops_early = plain_copy(self.file, encoding="utf-8")
        if stops_early:
            raise EOFError("its last line stops early")
        yield self._parts

    def _parts(self) -> Parts:
        from ase import Atoms
        from ase.units import Bohr

        with open_text(self.path) as lines:
            title, remark, counts, *axis_rows = take_rows(lines, 6, self.job, self.name)
            count, *origin = counts.split()
            rows = take_rows(lines, abs(int(count)), self.job, self.name)
            numbers = np.concatenate([np.empty(0), *_numbers(lines)])
        axes = np.array([row.split()[:4] for row in axis_rows], float)
        shape = axes[:, 0].astype(int)
        if (shape < 0).any():
            raise InputError(
                f"{self.name} has a negative number of samples, by which some programs mean "
                "lengths in Å and others in bohr; save it in bohr, with positive numbers"
            )
        stated = _TITLE.fullmatch(title)
        names, unit = [stated[1] if stated else DENSITY], stated[2] if stated else None
        fields = int(origin[3]) if len(origin) == 4 else 1
        if int(count) < 0:  # the values then follow the number of orbitals, and the number of each
            orbitals, numbers = np.split(numbers[1:], [int(numbers[0])])
            fields = max(fields, len(orbitals))
            if len(set(orbitals)) == fields > 1:
                names = [f"orbital_{number:.0f}" for number in orbitals]
        grids = _grids(numbers, shape.tolist(), fields, remark)
        names += [f"{DENSITY}_{number}" for number in range(len(names), fields)]
        if unit in _UNITS:
            grids, unit = grids * factor(unit, _UNITS[unit]), _UNITS[unit]
        sites = np.array([row.split() for row in rows] or np.empty((0, 5)), float)
        cell = axes[:, 1:] * Bohr * np.array(grids.shape[1:])[:, None]
        atoms = Atoms(sites[:, 0].astype(int), sites[:, -3:] * Bohr, cell=cell, pbc=cell.any(1))
        atoms.set_celldisp(np.array(origin[:3], float).reshape(3, 1) * Bohr)
        parts = self._encoder.encode(atoms)
        add_grids(parts, dict(zip(names, grids, strict=True)), unit)
        return parts


def _numbers(lines: Iterator[str]) -> Iterator[Array]:
    while rows := list(itertools.islice(lines, 10_000)):
        yield fortran_numbers("".join(rows))


def fortran_numbers(text: str) -> Array:
    try:
        return np.array(text.split(), float)
    except ValueError:
        # Fortran drops the E to make room for a third digit of the exponent.
        return np.array(re.sub(r"(?<=\d)(?=[-+]\d{3}\b)", "E", text).split(), float)


def _grids(numbers: Array, shape: list[int], fields: int, remark: str) -> Array:
    """By field, x, y and z. In the file, all the fields of one point stand together."""
    announced = fields * math.prod(shape)
    if len(numbers) != announced:
        fault = EOFError if len(numbers) < announced else ValueError
        raise fault(f"it has {len(numbers)} values, and announces {announced}")
    loops = _LOOPS.search(remark.upper())
    order = ["XYZ".index(axis) for axis in (loops.groups() if loops else "XYZ")]
    grids = numbers.reshape(*np.take(shape, order), fields).transpose(3, *np.argsort(order))
    if "castep2cube" in remark:  # it repeats the first plane of each axis at the end
        grids = grids[:, :-1, :-1, :-1]
    return np.ascontiguousarray(grids)


def write_cube(file: OutputFile, stream: Stream) -> None:
    """Write one frame's main field, in atomic units."""
    from ase.units import Bohr

    frame, atoms = frame_and_atoms(file, stream)
    _, box, values, unit = the_grid(frame, file.input_name)
    name = next(n for block in frame.values() for n, column in block.items() if column is values)
    for atomic in _UNITS if unit else ():
        with contextlib.suppress(InputError):
            values, unit = values * factor(str(unit), atomic), atomic
    title = f"Written by molrec-bridge: {name} in {unit}"
    axes = [box.origin, *(box.vectors / values.shape).T]
    with open(file.path, "w", encoding="utf-8") as text:
        print(title if unit and _TITLE.fullmatch(title) else "Written by molrec-bridge", file=text)
        print("OUTER LOOP: X, MIDDLE LOOP: Y, INNER LOOP: Z", file=text)
        header = np.column_stack([[len(atoms), *values.shape], np.divide(axes, Bohr)])
        np.savetxt(text, header, "%5d" + " %17.12f" * 3)
        sites = np.column_stack([atoms.numbers, atoms.numbers, atoms.positions / Bohr])
        np.savetxt(text, sites, "%5d %11.6f" + " %17.12f" * 3)
        # Each run along z starts a line, and a line has six values at most.
        depth = values.shape[2]
        run = "\n".join(" %17.10E" * min(6, depth - start) for start in range(0, depth, 6))
        np.savetxt(text, values.reshape(-1, depth), run)


CUBE = Format(
    OWN,
    "cube",
    "Gaussian cube",
    suffixes=("cube", "cub"),
    reader=CubeSource,
    writer=write_cube,
    checked_by="tests/formats/quantum/test_cube.py::test_cube_there_and_back",
    note="Several orbitals become `orbital_1` and so on.",
)
