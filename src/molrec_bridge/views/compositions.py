"""How many atoms of each element each frame has, and reference energies fitted to that."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols
from ase.formula import Formula
from scipy import sparse

from molrec_bridge.ase.sets.chain import Chain
from molrec_bridge.ase.sets.query import Rows
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.views.measures import NUMBERS, measured

_FRAMES_PER_STEP = 4096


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


class Fit(NamedTuple):
    #: By symbol. None where the compositions leave an element's energy open.
    energies: dict[str, float | None]
    #: For each frame, the energy per atom that the references leave; NaN if it took no part.
    residuals: Array


def fit_references(table: sparse.csr_array, energies: Array) -> Fit | None:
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
    return Fit(fitted, residuals)


def residuals_of(chain: Chain) -> Array:
    fit = fit_references(compositions_of(chain), measured(chain, "energy"))
    if fit is None:
        raise InputError(f"no frame of {chain.name} has a finite energy")
    return fit.residuals
