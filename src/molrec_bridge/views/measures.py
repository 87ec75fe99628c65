"""What is worked out for each frame without building its `Atoms`: numbers, formulas, groups."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols
from ase.formula import Formula
from ase.units import kB
from scipy import sparse

from molrec_bridge.ase.fields import UNNAMED
from molrec_bridge.ase.sets.chain import Chain
from molrec_bridge.ase.sets.labels import CALCULATOR, Lookup
from molrec_bridge.ase.sets.query import FORCES, FREE, OTHER_CONSTRAINTS, Rows, fmax, single
from molrec_bridge.errors import InputError, LossWarning, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.views.rigid import rigid_distances

ENERGY: Lookup = ("energy", None)
NUMBERS: Lookup = ("numbers", None)
_MASSES: Lookup = ("masses", None)
_OWN_MASSES: Lookup = ("masses", "arrays")
_MOMENTA: Lookup = ("momenta", "arrays")
_MOTION = (_MOMENTA, _MASSES, _OWN_MASSES, NUMBERS, ("ke", None))
_POSITIONS: Lookup = ("positions", None)
_FRAMES_PER_STEP = 4096
_FRAMES_FOR_RIGIDITY = 8
#: None stands for the frames that lack the label.
Value = str | int | float | bool | None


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


def _temperature(rows: Rows, rigid: int = 0) -> Array | None:
    kinetic = _kinetic_energy(rows)
    if kinetic is None:
        return None
    freedoms = _degrees_of_freedom(rows) - rigid
    return np.asarray(2 * kinetic / (kB * np.where(freedoms > 0, freedoms, np.nan)))


def _degrees_of_freedom(rows: Rows) -> Array:
    """As ASE counts them, except that an atom without mass has none."""
    if OTHER_CONSTRAINTS in rows.group.labels:
        images = map(rows.atoms, range(len(rows.ids)))
        try:
            return np.array([atoms.get_number_of_degrees_of_freedom() for atoms in images])
        except NotImplementedError:
            raise InputError("ASE cannot tell how much freedom a constraint removes") from None
    return 3 * rows.reduced(np.add, _moves(rows), 0)


def _moves(rows: Rows) -> Array:
    moves: Array = rows.group.labels[_MASSES].values > 0
    if rows.get(_OWN_MASSES) is None:
        moves &= rows.group.labels[NUMBERS].values > 0
    if (free := rows.get(FREE)) is not None:
        moves &= np.ma.filled(free, True).astype(bool)
    return moves


def _rigid_distances(chain: Chain) -> int:
    """Those that no constraint of ASE's speaks for, by some frames from all over the run."""
    frames, sizes, moves = [], set(), np.zeros(0, bool)
    for rows in chain.rows(
        range(chain.length), (*MEASURES["temp"].lookups, _POSITIONS, CALCULATOR)
    ):
        labels = rows.group.labels
        if OTHER_CONSTRAINTS in labels or _is_from_a_calculator(rows):
            return 0
        if _MOMENTA in labels and _POSITIONS in labels:
            frames += rows.group.slots.tolist()
            sizes |= set(rows.group.counts.tolist())
            moves = _moves(rows)[: rows.group.counts[0]]
    if len(sizes) != 1:
        return 0
    chosen = np.unique(np.linspace(0, len(frames) - 1, _FRAMES_FOR_RIGIDITY).astype(int))
    images = list(chain.read_many(np.sort(frames)[chosen]))
    is_finite = [np.isfinite([atoms.positions, atoms.get_momenta()]).all() for atoms in images]
    images = list(itertools.compress(images, is_finite))
    return rigid_distances(images, moves) if images else 0


def _is_from_a_calculator(rows: Rows) -> bool:
    """In a run of ASE's, the constraints are all stored."""
    names = rows.get(CALCULATOR)
    return names is not None and names[0] != UNNAMED


class Measure(NamedTuple):
    #: What kind of unit it has.
    quantity: str | None
    #: What a frame must have for it, as a message says it.
    needs: str
    lookups: tuple[Lookup, ...]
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
    try:
        of = measure.of
        if name == "temp":
            of = functools.partial(_temperature, rigid=_rigid_distances(chain))
        for rows in chain.rows(range(chain.length), measure.lookups):
            if (found := of(rows)) is not None:
                values[rows.group.slots], is_found = found, True
    except InputError as error:
        raise InputError(f"{chain.name}: {name} cannot be derived: {error}") from None
    if not is_found:
        raise InputError(f"{chain.name} has no {name!r}, nor {measure.needs} to derive it from")
    return values * _temperature_scale(chain.sources[0].frames) if name == "temp" else values


def _temperature_scale(source: FrameSource) -> float:
    """From kelvin with three directions for each atom to what this record needs."""
    columns = columns_of(source.read(0).joined())
    directions = 2 if "vx" in columns and "vz" not in columns else 3
    return 3 / directions * (kB if source.units.is_reduced else 1.0)


class Compositions:
    """Collects a sparse table with a row for each frame and a column for each atomic number."""

    def __init__(self, length: int) -> None:
        self._shape = length, len(chemical_symbols)
        self._entries = [np.empty((3, 0), np.int32)]

    def add(self, rows: Rows) -> None:
        slots, counts, width = rows.group.slots, rows.group.counts, self._shape[1]
        cells = np.repeat(np.arange(len(slots)) * width, counts) + rows.group.labels[NUMBERS].values
        tally = np.bincount(cells)
        (filled,) = tally.nonzero()
        self._entries.append(
            np.array([slots[filled // width], filled % width, tally[filled]], "i4")
        )

    def table(self) -> sparse.csr_array:
        frames, numbers, counts = np.concatenate(self._entries, axis=1)
        return sparse.csr_array((counts, (frames, numbers)), self._shape)


def compositions_of(chain: Chain) -> sparse.csr_array:
    compositions = Compositions(chain.length)
    for rows in chain.rows(range(chain.length), (NUMBERS,)):
        compositions.add(rows)
    return compositions.table()


def formulas(table: sparse.csr_array) -> list[str]:
    """Each frame's formula, as `Atoms.get_chemical_formula` gives it."""
    known: dict[bytes, str] = {}
    found = []
    pairs = np.stack([table.indices, table.data], axis=1)
    for start, stop in zip(table.indptr[:-1].tolist(), table.indptr[1:].tolist(), strict=True):
        key = pairs[start:stop].tobytes()
        if key not in known:
            counts = {chemical_symbols[number]: n for number, n in pairs[start:stop].tolist()}
            known[key] = Formula.from_dict(counts).format("hill")
        found.append(known[key])
    return found


class ReferenceFit(NamedTuple):
    #: By symbol. None where the compositions leave an element's energy open.
    energies: dict[str, float | None]
    #: For each frame, the energy per atom that the references leave; NaN if it took no part.
    residuals: Array


def fit_references(table: sparse.csr_array, energies: Array) -> ReferenceFit | None:
    """The energy of each element for which the frames' sums are closest to their energies."""
    natoms = table.sum(axis=1)
    used = np.flatnonzero(np.isfinite(energies) & (natoms > 0))
    if not len(used):
        return None
    table = table[used]
    elements = np.unique(table.indices)
    table = table[:, elements]
    # The triangle of a QR decomposition stands in for all the frames so far. Normal equations
    # would lose half the digits, which total energies of 1e5 eV cannot spare.
    triangle: Array = np.zeros((len(elements) + 1,) * 2)
    for start in range(0, len(used), _FRAMES_PER_STEP):
        step = slice(start, start + _FRAMES_PER_STEP)
        equations = np.column_stack([table[step].toarray(), energies[used[step]]])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, equations]), mode="r"))
    counts, targets = triangle[:-1, :-1], triangle[:-1, -1]
    inverse = np.linalg.pinv(counts, 1e-10)
    references = inverse @ targets
    # An energy is determined if no mix of changes that leaves every sum alone can change it.
    is_determined = np.abs(np.diag(inverse @ counts) - 1) < 1e-9
    residuals = np.full(len(energies), np.nan)
    residuals[used] = (energies[used] - table @ references) / natoms[used]
    fitted = {
        chemical_symbols[number]: float(energy) if is_known else None
        for number, energy, is_known in zip(elements, references, is_determined, strict=True)
    }
    return ReferenceFit(fitted, residuals)


def residuals_of(chain: Chain) -> Array:
    fit = fit_references(compositions_of(chain), measured(chain, "energy"))
    if fit is None:
        raise InputError(f"no frame of {chain.name} has a finite energy")
    return fit.residuals


def groups_by(chain: Chain, key: str) -> dict[Value, Array]:
    """The numbers of the frames that have each value: numbers first, then text, then None."""
    members: dict[Value, list[int]] = defaultdict(list)
    for number, value in enumerate(_values(chain, key)):
        members[value].append(number)
    if list(members) == [None]:
        known = {*chain.known_names, "formula"} - {key}
        raise InputError(f"no frame of {chain.name} has {key!r}; {suggestion(key, known)}")
    order = sorted(members, key=lambda value: (value is None, isinstance(value, str), value))
    return {value: np.array(members[value]) for value in order}


def _values(chain: Chain, key: str) -> list[Value]:
    if key == "formula" and key not in chain.known_names:
        return list(formulas(compositions_of(chain)))
    values: list[Value] = [None] * chain.length
    for group in chain.scan(range(chain.length), ((key, None),)):
        label = (group.counts, False) if key == "natoms" else group.labels.get((key, None))
        if label is None:
            continue
        found, is_per_atom = label
        if is_per_atom:
            raise InputError(f"frames cannot be grouped by {key!r}, which is a value of each atom")
        for number, value in zip(group.slots.tolist(), found.tolist(), strict=True):
            values[number] = _plain(value)
    return values


def _plain(value: object) -> Value:
    """Something that equals itself, sorts, and has a place in JSON."""
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def pretty_unit(unit: object) -> str:
    return str(unit).replace("angstrom", "Å").replace("^3", "³").replace("^2", "²")


def name_of(value: Value) -> str:
    return "(none)" if value is None else str(value)
