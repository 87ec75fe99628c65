"""ASE's names for the conventional columns and keys, which `batch` and `values` also take."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.bulk import Batch
from molrec_bridge.codec.read.columns import Coded
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.storable import ABSENT_BOX, with_nulls
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.model.block import side_by_side
from molrec_bridge.model.quantities import FORCE, POSITION

#: For each name, the sets of stored columns that may stand for it.
_COLUMNS: dict[str, list[tuple[str, ...]]] = {
    "positions": [POSITION, ("xyz",)],
    "forces": [FORCE],
    "numbers": [("element",), ("atomic_number",)],
    "masses": [("mass",)],
    "initial_charges": [("charge",)],
}
_SYMBOLS = """X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga
Ge As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb
Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es
Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og"""
_NUMBERS = {symbol: number for number, symbol in enumerate(_SYMBOLS.split())}


def batch(
    reader: SequenceReader, frames: Array, columns: Iterable[str], keys: Iterable[str], block: str
) -> Batch:
    columns, keys = ([given] if isinstance(given, str) else given for given in (columns, keys))
    return Batch(
        np.concatenate([[0], np.cumsum(bulk.row_counts(reader, frames, block))]),
        {name: _column(reader, frames, block, name) for name in columns},
        {name: key_values(reader, frames, name) for name in keys},
    )


def _column(reader: SequenceReader, frames: Array, block: str, name: str) -> Array:
    """A name that the record stores keeps its meaning."""
    stored = set(bulk.column_names(reader, block))
    if block != "atoms" or name in stored:
        return bulk.joined_rows(reader, frames, block, name)
    if name == "momenta":
        raise InputError(
            f"{reader.layout.store.name} stores velocities, as vx, vy and vz; "
            "molrec_bridge.ase.Trajectory gives momenta"
        )
    names = next((names for names in _COLUMNS.get(name, ()) if stored.issuperset(names)), (name,))
    parts = [bulk.joined_rows(reader, frames, block, part) for part in names]
    if names == ("element",):
        return _atomic_numbers(parts[0])
    if len(parts) == 1:
        return parts[0]
    return side_by_side(parts)


def _atomic_numbers(symbols: Array) -> Array:
    """Masked where there is no element's symbol."""
    codes, words = Coded.of(np.ma.filled(symbols, ""))
    numbers = np.array([_NUMBERS.get(word, -1) for word in words], np.int64)[codes]
    return numbers if (numbers >= 0).all() else with_nulls(numbers, numbers >= 0)


def key_values(reader: SequenceReader, frames: Array, name: str) -> Array:
    stored = bulk.key_names(reader)
    if name == "energy" and name not in stored and "pe" in stored:
        return bulk.key_values(reader, frames, "pe")
    if name in ("cell", "pbc") and name not in stored:
        narrow = SequenceReader(reader.layout, reader.system, lambda block, key: False)
        boxes = [narrow.read(frame).joined().box or ABSENT_BOX for frame in frames.tolist()]
        if name == "pbc":
            return np.array([box.boundary for box in boxes], bool).reshape(-1, 3)
        return np.array([box.vectors.T for box in boxes], float).reshape(-1, 3, 3)
    return bulk.key_values(reader, frames, name)
