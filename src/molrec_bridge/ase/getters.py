"""For each entry of a field list, the function that makes ASE's value from a frame."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.adapter.packing import unpack_column, vectors, without_nulls
from molrec_bridge.ase import fields
from molrec_bridge.ase.elements import atomic_numbers_of
from molrec_bridge.ase.momenta import Masses
from molrec_bridge.ase.objects import TAGGED
from molrec_bridge.ase.relations import RelationsInfo, relations_info, strings_from_block
from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Frame
from molrec_bridge.model.conventions import IDENTITY_COLUMNS, VELOCITY
from molrec_bridge.model.frame import guessed_columns

#: The columns that say what the atoms are.
IDENTITY_NAMES = IDENTITY_COLUMNS.union(f.names[0] for f in fields.FIELDS if f.is_identity)
# A stress or a dipole, which are common enough to be spared the parsing of their packing.
_FLOAT_VECTORS = "<f8[6]", "<f8[3]"


class IdentityArrays:
    """What follows from the atoms' identity, worked out once for all frames that share it."""

    def __init__(
        self,
        frame: Frame,
        where: str,
        notices: Notices,
        is_shared: bool,
        numbers: Array | None = None,
    ) -> None:
        self._frame, self._where, self._notices = frame, where, notices
        self.is_shared = is_shared
        self._numbers = numbers
        self._factors: Masses | None = None
        self._arrays: dict[Entry, Array] = {}
        self._relations: dict[frozenset[str], RelationsInfo] = {}

    def array(self, entry: Entry) -> Array:
        """A new array for an entry that names an identity column or a block of relations."""
        if not self.is_shared:
            return self._make(entry)
        if entry not in self._arrays:
            self._arrays[entry] = self._make(entry)
        return self._arrays[entry].copy()

    def _make(self, entry: Entry) -> Array:
        block = self._frame.blocks["atoms"]
        if entry.name == "element":
            return self.numbers().astype(entry.packing or np.int64, copy=False)
        if entry.form is Form.LAMMPS:
            return strings_from_block(entry.name, self._frame[entry.name], block.count)
        if entry.form is Form.IDENTITY:
            return unpack_column(block[entry.name], entry.packing)
        return self.masses() if entry.name == "mass" else _foreign_column(block[entry.name])

    def numbers(self) -> Array:
        if self._numbers is None:
            self._numbers = self._find_numbers()
        return self._numbers

    def _find_numbers(self) -> Array:
        block, guessed = self._frame.blocks["atoms"], guessed_columns(self._frame)
        if "element" in block.columns and "element" not in guessed:
            symbols = block.columns["element"].tolist()
            try:
                return np.fromiter(map(atomic_numbers.__getitem__, symbols), np.int64, len(symbols))
            except KeyError:
                pass  # some are blank, or are no element
        return atomic_numbers_of(block, block.count, guessed, self._where, self._notices)

    def masses(self) -> Array:
        """The stored masses, and ASE's own where there are none or they are only guesses."""
        standard: Array = atomic_masses[self.numbers()]
        given = self._frame.blocks["atoms"].get("mass")
        if given is None or "mass" in guessed_columns(self._frame):
            return standard
        given = without_nulls(given.astype(np.float64))
        return np.where(np.isnan(given), standard, given)

    def exact_momenta(self, velocities: Array, correction: Array | None) -> Array:
        return self._mass_factors().momenta(velocities, correction)

    def foreign_momenta(self, velocities: Array, is_reduced: bool) -> Array:
        factors = self._mass_factors()
        if not factors.all_positive and velocities[self.masses() == 0].any():
            self._notices.lost("ASE keeps momenta, so the velocities of massless atoms are lost")
        if is_reduced:
            # ASE's unit of time follows from its length, energy and mass, as the reduced one does.
            return np.asarray(velocities * self.masses()[:, None])
        return factors.momenta(velocities)

    def _mass_factors(self) -> Masses:
        if self._factors is None:
            self._factors = Masses(self.masses())
        return self._factors

    def relations(self, but: frozenset[str]) -> RelationsInfo:
        if but not in self._relations:
            blocks = {name: block for name, block in self._frame.items() if name not in but}
            self._relations[but] = relations_info(blocks)
        return self._relations[but]


Getter = Callable[[Frame, IdentityArrays], Any]


@functools.lru_cache(maxsize=1024)
def getter(place: fields.PlaceName, entry: Entry, is_reduced: bool) -> Getter:
    """The form is looked at here, once for each kind of frame, and not again."""
    name, unpack = entry.name, entry.unpacker(TAGGED)
    match entry.form:
        case Form.MOMENTA:
            return _exact_momenta
        case Form.VECTORS if name == VELOCITY[0]:
            return lambda frame, identity: identity.foreign_momenta(_velocities(frame), is_reduced)
        case Form.VECTORS:
            names, dtype = fields.BY_NAME[name].names, entry.packing
            if dtype:
                return lambda frame, _: vectors(frame.blocks["atoms"].columns, names).astype(dtype)
            return lambda frame, _: vectors(frame.blocks["atoms"].columns, names)
        case Form.LAMMPS:
            return lambda _, identity: identity.array(entry)
        case Form.IDENTITY | Form.FOREIGN_COLUMN if name in IDENTITY_NAMES:
            return lambda _, identity: identity.array(entry)
        case Form.FOREIGN_COLUMN:
            return lambda frame, _: _foreign_column(frame.blocks["atoms"].columns[name])
        case Form.COLUMN | Form.IDENTITY:
            return lambda frame, _: unpack(frame.blocks["atoms"].columns[name])
        case Form.FOREIGN_VALUE if place == "results":
            return lambda frame, _: _foreign_numbers(frame.meta[name])
        case Form.VALUE if not entry.packing:
            return lambda frame, _: frame.meta[name]
        case Form.VALUE if entry.packing in _FLOAT_VECTORS:
            return lambda frame, _: np.array(frame.meta[name], np.float64)
    return lambda frame, _: unpack(frame.meta[name])


def _velocities(frame: Frame) -> Array:
    return vectors(frame.blocks["atoms"].columns, VELOCITY)


def _exact_momenta(frame: Frame, identity: IdentityArrays) -> Array:
    correction = frame.blocks["atoms"].columns.get(fields.MOMENTA_CORRECTION)
    return identity.exact_momenta(_velocities(frame), correction)


def _foreign_numbers(stored: object) -> Array | float:
    """An energy or a stress, in the type and shape that ASE's calculators give."""
    numbers = np.array(stored, np.float64)
    if numbers.size == 9:
        return numbers.reshape(3, 3)
    return numbers if numbers.ndim else float(numbers)


def _foreign_column(values: Array) -> Array:
    """In the types that ASE's own readers give, and its writers expect."""
    values = without_nulls(values)
    if values.dtype.kind == "O":
        return values.astype(str)
    if values.dtype == np.uint64 and not (values >= 2**63).any():
        return values.astype(np.int64)
    return values.astype(np.float64) if values.dtype.kind == "f" else values
