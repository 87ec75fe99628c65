"""Cube files, and what they share with other files that hold grids."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.contract import OWN, Format, OutputFile, Stream
from molrec_bridge.formats.text import open_text, plain_copy
from molrec_bridge.formats.writers import in_units, only_one
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.frame import BLOCK, DENSITY, the_grid
from molrec_bridge.model.units import ASE_UNITS, Units, factor

if TYPE_CHECKING:
    from ase import Atoms


def add_grids(parts: Parts, grids: dict[str, Array], unit: str | None) -> None:
    """Give a frame fields of one shape and unit."""
    units = dict.fromkeys(grids, unit) if unit else None
    parts.state[BLOCK] = Block(grids, shape=grids[DENSITY].shape, units=units)


def per_length(values: Array, unit: str | None, length: str) -> Array:
    """A charge or number density per `length` cubed. Values without a unit stay as they are."""
    if unit is None:
        return values
    try:
        return values * factor(unit, f"1/{length}^3")
    except InputError:
        return values * factor(unit, f"e/{length}^3")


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
    """A cube file, which does not say what its values are."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        self.path, stops_early = plain_copy(self.file)
        if stops_early:
            raise EOFError("its last line stops early")
        yield self._parts

    def _parts(self) -> Parts:
        import ase.io.cube

        with open_text(self.path) as stream:
            if any(line.lstrip().startswith("-") for line in itertools.islice(stream, 3, 6)):
                raise InputError(
                    f"{self.name} has a negative number of samples, by which some programs mean "
                    "lengths in Å and others in bohr; save it in bohr, with positive numbers"
                )
            stream.seek(0)
            try:
                cube = ase.io.cube.read_cube(stream)
            except (ValueError, IndexError):
                stream.seek(0)
                _check_length(stream)
                raise
        cube["atoms"].set_celldisp(cube["origin"].reshape(3, 1))
        grids = {
            f"{DENSITY}_{n}" if n else DENSITY: values for n, values in enumerate(cube["datas"])
        }
        parts = self._encoder.encode(cube["atoms"])
        add_grids(parts, grids, None)
        return parts


def _check_length(lines: Iterator[str]) -> None:
    """Raise `EOFError` if a cube file has fewer values than its header announces."""
    header = [line.split() for line in itertools.islice(lines, 2, 6)]
    if len(header) < 4:
        raise EOFError("it ends in its header")
    counts, *axes = header
    fields = int(counts[4]) if len(counts) == 5 else 1
    announced = fields * math.prod(int(axis[0]) for axis in axes)
    values = itertools.islice(lines, abs(int(counts[0])), None)
    found = sum(len(line.split()) for line in values)
    if found < announced:
        raise EOFError(f"it has {found} of its {announced} values")


def write_cube(file: OutputFile, stream: Stream) -> None:
    """Write one frame's main field."""
    import ase.io.cube

    frame, atoms = frame_and_atoms(file, stream)
    _, box, values, unit = the_grid(frame, file.input_name)
    with open(file.path, "w", encoding="utf-8") as text:
        per_bohr = per_length(values, unit, "bohr")
        ase.io.cube.write_cube(text, atoms, per_bohr, box.origin, "Written by molrec-bridge")


CUBE = Format(
    OWN,
    "cube",
    "Gaussian cube",
    suffixes=("cube", "cub"),
    reader=CubeSource,
    writer=write_cube,
)
