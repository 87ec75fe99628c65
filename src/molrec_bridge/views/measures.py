"""Numbers that are worked out for each frame, in ASE's units, without building its `Atoms`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ase.units import kB

from molrec_bridge.ase.sets.chain import Chain
from molrec_bridge.ase.sets.labels import Wish
from molrec_bridge.ase.sets.query import FORCES, FREE, OTHER_CONSTRAINTS, Rows, fmax, single
from molrec_bridge.errors import InputError, LossWarning
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.host import ASE, host_module
from molrec_bridge.record.reader import FrameSource

ENERGY: Wish = ("energy", None)
NUMBERS: Wish = ("numbers", None)
_MASSES: Wish = ("masses", None)
_OWN_MASSES: Wish = ("masses", "arrays")
_MOMENTA: Wish = ("momenta", "arrays")
_MOTION = (_MOMENTA, _MASSES, _OWN_MASSES, NUMBERS, ("ke", None))


def ignoring_losses() -> contextlib.AbstractContextManager[None]:
    """What an `Atoms` could not hold, such as a massless atom's velocity, changes no figure."""
    return warnings.catch_warnings(action="ignore", category=LossWarning)


def squared_forces(rows: Rows) -> Array | None:
    """The square of the force on each atom, before any constraint."""
    forces = rows.numbers(FORCES, True)
    if forces is None or forces.shape[1:] != (3,):
        return None
    return np.asarray(np.einsum("ij,ij->i", forces, forces))


def _per_atom(rows: Rows, totals: Array | None) -> Array | None:
    counts = rows.group.counts
    return None if totals is None else totals / np.where(counts, counts, np.nan)


def _force_rms(rows: Rows) -> Array | None:
    squares = squared_forces(rows)
    mean = None if squares is None else _per_atom(rows, rows.reduced(np.add, squares, 0))
    return None if mean is None else np.sqrt(mean / 3)


def _kinetic_energy(rows: Rows) -> Array | None:
    stored, momenta = single(rows, "ke"), rows.numbers(_MOMENTA, True)
    if stored is not None or momenta is None:
        return stored
    masses = rows.group.labels[_MASSES].values
    if rows.get(_OWN_MASSES) is None:
        # ASE's mass for an atom of no element is a placeholder. Virtual sites are such atoms.
        is_dummy = rows.group.labels[NUMBERS].values == 0
        if momenta[is_dummy].any():
            raise InputError("some atoms that move have neither an element nor a mass")
    squares = np.einsum("ij,ij->i", momenta, momenta)
    return rows.reduced(np.add, squares / np.where(masses > 0, 2 * masses, np.inf), 0)


def _total_energy(rows: Rows) -> Array | None:
    potential, kinetic = single(rows, "energy"), _kinetic_energy(rows)
    if potential is None or kinetic is None:
        return None
    total = potential + kinetic
    for row in range(len(total)) if OTHER_CONSTRAINTS in rows.group.labels else ():
        atoms = rows.atoms(row)
        springs = [c for c in atoms.constraints if hasattr(c, "adjust_potential_energy")]
        total[row] += sum(spring.adjust_potential_energy(atoms) for spring in springs)
    return np.asarray(total)


def _temperature(rows: Rows) -> Array | None:
    kinetic = _kinetic_energy(rows)
    if kinetic is None:
        return None
    freedoms = _degrees_of_freedom(rows)
    return np.asarray(2 * kinetic / (kB * np.where(freedoms > 0, freedoms, np.nan)))


def _degrees_of_freedom(rows: Rows) -> Array:
    """As ASE counts them, except that an atom without mass has none."""
    if OTHER_CONSTRAINTS in rows.group.labels:
        images = map(rows.atoms, range(len(rows.ids)))
        try:
            return np.array([atoms.get_number_of_degrees_of_freedom() for atoms in images])
        except NotImplementedError:
            raise InputError("ASE cannot tell how much freedom a constraint removes") from None
    moves = rows.group.labels[_MASSES].values > 0
    if rows.get(_OWN_MASSES) is None:
        moves &= rows.group.labels[NUMBERS].values > 0
    if (free := rows.get(FREE)) is not None:
        moves &= np.ma.filled(free, True).astype(bool)
    return 3 * rows.reduced(np.add, moves, 0)


class Measure(NamedTuple):
    #: What kind of unit it has.
    quantity: str | None
    #: What a frame must have for it, as a message says it.
    needs: str
    wishes: tuple[Wish, ...]
    #: Gives None for frames that lack what it needs.
    of: Callable[[Rows], Array | None]


MEASURES = {
    "natoms": Measure(None, "atoms", (), lambda rows: rows.group.counts),
    "energy": Measure("energy", "an energy", (ENERGY,), lambda rows: single(rows, "energy")),
    "energy_per_atom": Measure(
        "energy", "an energy", (ENERGY,), lambda rows: _per_atom(rows, single(rows, "energy"))
    ),
    "force_rms": Measure("force", "forces", (FORCES,), _force_rms),
    "fmax": Measure("force", "forces", (FORCES, FREE, OTHER_CONSTRAINTS), fmax),
    "ke": Measure("energy", "velocities", _MOTION, _kinetic_energy),
    "etotal": Measure(
        "energy", "an energy and velocities", (ENERGY, OTHER_CONSTRAINTS, *_MOTION), _total_energy
    ),
    "temp": Measure("temperature", "velocities", (FREE, OTHER_CONSTRAINTS, *_MOTION), _temperature),
}


def measured(chain: Chain, name: str) -> Array:
    """One of `MEASURES` for every frame, with NaN where a frame lacks what it takes."""
    measure, values, is_found = MEASURES[name], np.full(chain.length, np.nan), False
    for rows in chain.rows(range(chain.length), measure.wishes):
        try:
            found = measure.of(rows)
        except InputError as error:
            raise InputError(f"{chain.name}: {name} cannot be derived: {error}") from None
        if found is not None:
            values[rows.group.slots], is_found = found, True
    if not is_found:
        raise InputError(f"{chain.name} has no {name!r}, nor {measure.needs} to derive it from")
    return values * _temperature_scale(chain.sources[0].frames) if name == "temp" else values


def _temperature_scale(source: FrameSource) -> float:
    """From kelvin with three directions for each atom to what this record needs."""
    columns = columns_of(source.read(0).joined())
    directions = 2 if "vx" in columns and "vz" not in columns else 3
    if host_module(source.contents.modules) != ASE.module:
        source.notices.assumed(
            f"temp is derived with {directions} degrees of freedom for each free atom; "
            f"{source.name} does not say whether bonds were held rigid, which would make it too low"
        )
    return 3 / directions * (kB if source.units.is_reduced else 1.0)
