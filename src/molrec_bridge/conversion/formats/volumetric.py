"""Cube and CHGCAR files, with their grids."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from ase.calculators.vasp import VaspChargeDensity
from ase.io.cube import read_cube, write_cube

from molrec_bridge.adapter.grids import BLOCK, DENSITY, SPIN_DENSITY, the_grid
from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.ase.io import HOST
from molrec_bridge.conversion.formats.detection import CUBE
from molrec_bridge.conversion.formats.text import open_text, plain_copy
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Block, Parts
from molrec_bridge.model.units import ASE_UNITS, Units, factor

_CHARGE_DENSITY = "e/angstrom^3"
# VASP restarts from these, and ASE keeps them as text.
_AUGMENTATION = {"aug": "vasp_augmentation", "augdiff": "vasp_spin_augmentation"}


class GridSource(Source):
    host = HOST
    units = Units(ASE_UNITS)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        self.path, stops_early = plain_copy(self.path, self.job)
        if stops_early:
            raise EOFError("its last line stops early")
        if self.format_name == CUBE.name:
            yield self._cube
            return
        # ASE divides by the volume that VASP multiplied by, and undoes its order of axes.
        density = VaspChargeDensity(self.path)
        texts = {
            key: getattr(density, name)
            for name, key in _AUGMENTATION.items()
            if getattr(density, name)
        }
        spins = len(density.chgdiff) // max(1, len(density.chg))
        for number, (atoms, values) in enumerate(zip(density.atoms, density.chg, strict=True)):
            names = (
                [SPIN_DENSITY]
                if spins == 1
                else [f"{SPIN_DENSITY}_{axis}" for axis in "xyz"[:spins]]
            )
            grids = {DENSITY: values} | dict(
                zip(names, density.chgdiff[number * spins :], strict=False)
            )
            yield functools.partial(self._parts, atoms, grids, _CHARGE_DENSITY, texts)

    def _cube(self) -> Parts:
        with open_text(self.path) as stream:
            if any(line.lstrip().startswith("-") for line in itertools.islice(stream, 3, 6)):
                raise InputError(
                    f"{self.name} has a negative number of samples, by which some programs mean "
                    "lengths in Å and others in bohr; save it in bohr, with positive numbers"
                )
            stream.seek(0)
            cube = read_cube(stream)
        cube["atoms"].set_celldisp(cube["origin"].reshape(3, 1))
        grids = {
            f"{DENSITY}_{n}" if n else DENSITY: values for n, values in enumerate(cube["datas"])
        }
        # A cube file does not say what its values are.
        return self._parts(cube["atoms"], grids, None, {})

    def _parts(
        self, atoms: Any, grids: dict[str, Array], unit: str | None, meta: dict[str, str]
    ) -> Parts:
        parts = AtomsEncoder(self.job.notices).encode(atoms)
        parts.state[BLOCK] = Block(
            grids, shape=grids[DENSITY].shape, units=dict.fromkeys(grids, unit) if unit else None
        )
        parts.state.meta.update(meta)
        return parts


def _in_unit(values: Array, unit: str | None, length: str) -> Array:
    """A charge or number density per `length` cubed. Values without a unit stay as they are."""
    if unit is None:
        return values
    try:
        return values * factor(unit, f"1/{length}^3")
    except InputError:
        return values * factor(unit, f"e/{length}^3")


def write_grid(path: str, format_name: str, parts: Parts, name: str, job: Job) -> None:
    """`parts` is in ASE's units."""
    frame, _, values, unit = the_grid(parts.joined(), name)
    assert frame.box is not None
    if "atoms" not in frame:
        frame["atoms"] = Block({"element": [], "x": [], "y": [], "z": []})
    atoms = AtomsDecoder(name, job.notices).decode(Parts(None, frame))
    if format_name == CUBE.name:
        with open(path, "w", encoding="utf-8") as stream:
            write_cube(
                stream,
                atoms,
                _in_unit(values, unit, "bohr"),
                frame.box.origin,
                "Written by molrec-bridge",
            )
        return
    if not len(atoms):
        raise InputError(f"{name} has no atoms, and a CHGCAR needs some; write a .cube file")
    # A CHGCAR's grid starts at the corner of the cell, so the atoms move instead.
    atoms.positions -= frame.box.origin

    def per_volume(column: str | None) -> Array:
        _, _, values, unit = the_grid(frame, name, column)
        return _in_unit(values, unit, "angstrom") if unit else values / atoms.get_volume()

    density = VaspChargeDensity(None)
    density.atoms, density.chg = [atoms], [per_volume(None)]
    if any(SPIN_DENSITY in block for block in frame.values()):
        density.chgdiff = [per_volume(SPIN_DENSITY)]
    for attribute, key in _AUGMENTATION.items():
        setattr(density, attribute, frame.meta.get(key, ""))
    density.write(path, format="chgcar")
