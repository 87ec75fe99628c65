"""What the trainers' formats share: atoms with labels, virials, and blocks of lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OutputFile, Source, Stream
from molrec_bridge.formats.quantum.steps import voigt
from molrec_bridge.formats.text import open_text
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Array
from molrec_bridge.record.host import ASE

if TYPE_CHECKING:
    from ase import Atoms

#: Å. Potentials have cutoffs of 5 to 10.
_VACUUM = 20.0


class Example(NamedTuple):
    """A structure and its labels, in Å and eV."""

    atoms: Atoms
    energy: float | None
    forces: Array | None
    #: Minus the stress times the volume, as a matrix.
    virial: Array | None

    @property
    def cell(self) -> Array | None:
        """The trainers know only structures that are periodic in every direction, or in none."""
        return self.atoms.cell.array if self.atoms.pbc.any() else None


def examples(file: OutputFile, stream: Stream) -> Iterator[Example]:
    from ase.stress import voigt_6_to_full_3x3_stress

    from molrec_bridge.ase.decoder import AtomsDecoder

    decoder = AtomsDecoder(file.input_name, file.job.notices)
    for parts in in_units(stream, ASE.units, file.job):
        atoms = decoder.decode(parts)
        results = getattr(atoms.calc, "results", {})
        virial = atoms.info.get("virial")
        if results.get("stress") is not None and atoms.cell.rank == 3:
            virial = -results["stress"] * atoms.get_volume()
        if virial is not None:
            is_voigt = np.size(virial) == 6
            virial = voigt_6_to_full_3x3_stress(virial) if is_voigt else np.reshape(virial, (3, 3))
        if atoms.pbc.any() and not atoms.pbc.all():
            atoms.cell = _with_vacuum(atoms)
        yield Example(atoms, results.get("energy"), results.get("forces"), virial)


def _with_vacuum(atoms: Atoms) -> Array:
    """A cell in which the copies along the open axes are out of any potential's reach."""
    from ase.geometry import complete_cell

    normals = complete_cell(atoms.cell.array * atoms.pbc[:, None])
    cell: Array = atoms.cell.array.copy()
    for axis in np.flatnonzero(~atoms.pbc):
        needed = np.ptp(atoms.positions @ normals[axis]) + _VACUUM
        cell[axis] = normals[axis] * max(needed, abs(cell[axis] @ normals[axis]))
    return cell


def stress_of(virial: Array, atoms: Atoms) -> Array | None:
    """A structure without a volume has no stress, and keeps the virial as a key."""
    if atoms.cell.rank < 3:
        atoms.info["virial"] = virial
        return None
    return voigt(-virial / atoms.get_volume())


def typed_atoms(
    types: Array, names: Sequence[str], positions: Array, cell: Array | None, source: Source
) -> Atoms:
    """`names` has the element of each type. Without those, the atoms have only their types."""
    from ase import Atoms
    from ase.data import atomic_numbers

    source.job.check_rows(len(types), source.name)
    atoms = Atoms(positions=positions, cell=cell, pbc=cell is not None and cell.any(axis=1))
    if names and atomic_numbers.keys() >= set(names):
        atoms.numbers = np.array([atomic_numbers[name] for name in names])[types]
        return atoms
    source.job.notices.assumed(
        f"{source.name} does not say which element each type is, so its atoms have only types"
    )
    atoms.new_array("type", types.astype(int))
    if names:
        atoms.new_array("type_name", np.array(names)[types])
    return atoms


def species_of(atoms: Atoms, format_name: str) -> list[str]:
    if not atoms.numbers.all():
        raise InputError(f"{format_name} needs the element of every atom, and some have none")
    return list(atoms.get_chemical_symbols())


def blocks(path: str, begin: str, end: str) -> Iterator[list[list[str]]]:
    """The words of each line from a `begin` up to its `end`."""
    block: list[list[str]] = []
    with open_text(path) as lines:
        for words in filter(None, map(str.split, lines)):
            keyword = words[0].lower()
            if keyword == begin and block:
                raise ValueError(f"a structure has no {end!r}")
            if keyword == end and not block:
                raise ValueError(f"a structure has no {begin!r}")
            if keyword == end:
                yield block
                block = []
            elif block or keyword == begin:
                block.append(words)
    if block:
        raise EOFError(f"its last structure has no {end!r}")


def spelled(values: Array) -> str:
    """Numbers with as many digits as it takes to read them back exactly."""
    return " ".join(map(repr, values.tolist()))
