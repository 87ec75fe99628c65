"""What the atoms are and how they are bonded, from an `Atoms` to a `system` and back.

It seldom changes from frame to frame, so each direction works it out only when it does.
"""

from __future__ import annotations

import copy
import functools
import re
from typing import Any

import numpy as np
from ase.data import atomic_masses

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.adapter.packing import pack_column, unpack_column, vectors, without_nulls
from molrec_bridge.ase import fields
from molrec_bridge.ase.elements import SYMBOLS, atomic_numbers_of
from molrec_bridge.ase.fields import ARRAYS, LABELS, LAMMPS_STRINGS, Field, Holds
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Block, Frame, same_array
from molrec_bridge.model.checks import conform_column
from molrec_bridge.model.frame import guessed_columns, same_value
from molrec_bridge.model.quantities import (
    ENDPOINTS,
    GROUPS,
    HOST_PREFIXES,
    IDENTITY_COLUMNS,
    RESIDUE_INDEX,
    VELOCITY,
)

IDENTITY_ARRAYS = frozenset(
    {*(key for key, field in ARRAYS.items() if field.is_identity), *LAMMPS_STRINGS, LABELS}
)
_SYMBOL_OF = dict(enumerate(SYMBOLS))
# Some of ASE's readers fill `type` with names, where its LAMMPS readers put numbers.
_TYPE_AS_TEXT = Field("arrays", "type", ("type",), Holds.ATOM_TEXT)
_LAMMPS_ITEM = re.compile(r"(\d+(?:-\d+)*)\((\d+)\)")
#: The columns that say what the atoms are.
IDENTITY_NAMES = IDENTITY_COLUMNS.union(f.names[0] for f in fields.FIELDS if f.is_identity)

#: What `atoms.info` holds: the columns of each block of relations.
RelationsInfo = dict[str, dict[str, Array]]


class Identity:
    """The `system` for some atoms. `entries` has the arrays that it alone gives back exactly."""

    def __init__(
        self, arrays: dict[str, Array], free: Array | None, relations: object, notices: Notices
    ) -> None:
        self._arrays = {key: values.copy() for key, values in arrays.items()}
        self._free = free
        self._relations = None if relations is None else copy.deepcopy(relations)
        self.entries: dict[str, Entry] = {}
        #: Arrays that only carried structure through ASE, and that the structure replaces.
        self.absorbed: set[str] = set()
        count = len(arrays["numbers"])
        columns: dict[str, Array] = {}
        blocks = {"atoms": Block.of(columns, count)}
        if relations is not None:
            blocks |= _blocks_from_info(relations, arrays.get(LABELS), notices)
            self.absorbed.add(LABELS)
            if len(np.unique(arrays.get(LABELS, ()))) < count:
                # Copies of a residue would be taken for one.
                self.absorbed.add(RESIDUE_INDEX)
        for key, values in self._arrays.items():
            if key in self.absorbed or type(values) is not np.ndarray or values.shape != (count,):
                continue
            if key == "type" or key == "type_name":
                self._add_type(ARRAYS[key], values, columns)
            elif key in ARRAYS:
                self._add_column(ARRAYS[key], values, columns)
            elif key in LAMMPS_STRINGS and values.dtype.kind == "U" and key not in blocks:
                self._add_lammps_strings(key, values, blocks)
        if free is not None:
            columns["free"] = free
        self.system = Frame.of(blocks, {})

    def matches(self, arrays: dict[str, Array], free: Array | None, relations: object) -> bool:
        if arrays.keys() != self._arrays.keys() or (free is None) != (self._free is None):
            return False
        for key, values in arrays.items():
            known = self._arrays[key]
            if values.dtype != known.dtype or not same_array(values, known):
                return False
        if free is not None and not same_value(free, self._free):
            return False
        return relations is self._relations or same_value(relations, self._relations)

    @functools.cached_property
    def masses(self) -> Masses:
        """From the stored columns, since those are what a reader will multiply by."""
        columns = self.system["atoms"]
        if "mass" in columns:
            return Masses(columns["mass"])
        numbers = self._arrays["numbers"] if "element" in columns else np.zeros(columns.count, int)
        return Masses(atomic_masses[_known_numbers(numbers)])

    def _add_column(self, field: Field, values: Array, columns: dict[str, Array]) -> bool:
        """Returns whether the values are fit for the field's conventional column."""
        conventional = _conventional(field, values)
        if conventional is None:
            return False
        (name,) = field.names
        columns[name], is_exact = conventional
        if is_exact:
            self.entries[field.key] = _entry(field.key, name, values.dtype)
        return True

    def _add_type(self, field: Field, values: Array, columns: dict[str, Array]) -> None:
        """Two arrays can fill the column `type`. The array `type_name` has the first claim."""
        if field.key == "type_name":
            is_added = self._add_column(field, values, columns)
            if is_added and "type" in self.entries and self.entries["type"].name == "type":
                del self.entries["type"]
        elif values.dtype.kind in "UO":
            if "type" not in columns:
                self._add_column(_TYPE_AS_TEXT, values, columns)
        elif values.dtype.kind == "i":
            columns.setdefault("type", values.astype(str).astype(object))
            self._add_column(field, values, columns)

    def _add_lammps_strings(self, key: str, values: Array, blocks: dict[str, Block]) -> None:
        block = _block_from_strings(key, values)
        if block is None:
            return
        blocks[key] = block
        again = _strings_from_block(key, block, len(values))
        if again.dtype == values.dtype and same_array(again, values):
            self.entries[key] = Entry(key, key, Form.LAMMPS)


@functools.lru_cache(maxsize=256)
def _entry(key: str, name: str, dtype: np.dtype[Any]) -> Entry:
    return Entry(key, name, Form.IDENTITY, "" if dtype.kind == "O" else dtype.str)


def _known_numbers(numbers: Array) -> Array:
    """What is no element becomes the dummy atom."""
    return np.where((numbers > 0) & (numbers < len(SYMBOLS)), numbers, 0)


def _conventional(field: Field, values: Array) -> tuple[Array, bool] | None:
    """The column, if the values are fit for it, and whether they can be had back from it."""
    kind = values.dtype.kind
    if field.key == "numbers" and kind in "iu":
        try:
            symbols = map(_SYMBOL_OF.__getitem__, values.tolist())
            return np.fromiter(symbols, object, len(values)), True
        except KeyError:
            return SYMBOLS[_known_numbers(values)], False
    if field.holds is Holds.ATOM_INTEGER and kind == "i":
        return values.astype(np.int64), True
    # ASE keeps whole masses as the integers that it was given.
    is_real = values.dtype.char in "dfe" or (field.key == "masses" and kind == "i")
    if field.holds is Holds.ATOM_FLOAT and is_real:
        return values.astype(np.float64), True
    if field.holds is Holds.ATOM_TEXT and kind in "UO":
        texts, packing = pack_column(values)
        if packing != "json" and texts.dtype.kind == "O":
            # Fixed-width formats leave blanks around names, which selections would not match.
            stripped = np.array([text.strip() for text in texts.tolist()], object)
            return stripped, same_array(stripped, texts)
    return None


def _away_from_zero(correction: Array, momenta: Array) -> Array:
    """The neighbours of zero are NaN and denormals, which no correction means."""
    return correction if np.count_nonzero(momenta) == momenta.size else correction * (momenta != 0)


class Masses:
    """The factors between momenta and velocities, worked out once for a set of atoms.

    Dividing by the mass and multiplying again moves a fifth of all values by an ulp or two. The
    difference is stored in ulps, which stays harmless if another tool edits the velocities.
    """

    def __init__(self, masses: Array) -> None:
        masses = np.repeat(np.asarray(masses, np.float64)[:, None], 3, axis=1)
        self.all_positive = bool(((masses > 1e-100) & (masses < 1e100)).all())
        self._to_momenta = masses / fields.VELOCITY_TO_ANGSTROM_PER_PS

    def momenta(self, velocities: Array, correction: Array | None = None) -> Array:
        momenta: Array = velocities * self._to_momenta
        if correction is not None:
            bits = momenta.view(np.int64)
            bits += _away_from_zero(correction, momenta).astype(np.int64)
        return momenta

    def velocities(self, momenta: Array) -> tuple[Array, Array | None]:
        """Velocities in Å/ps, and the correction; None where no small one is enough."""
        if not self.all_positive:
            with np.errstate(all="ignore"):
                return np.where(self._to_momenta > 0, momenta / self._to_momenta, 0.0), None
        velocities = momenta / self._to_momenta
        plain = velocities * self._to_momenta
        difference = momenta.view(np.int64) - plain.view(np.int64)
        correction = difference.astype(np.int8)
        restored = _away_from_zero(correction, plain).astype(np.int64)
        is_exact = restored.tobytes() == difference.tobytes()
        return velocities, correction if is_exact else None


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
            return _strings_from_block(entry.name, self._frame[entry.name], block.count)
        if entry.form is Form.IDENTITY:
            return unpack_column(block[entry.name], entry.packing)
        return self.masses() if entry.name == "mass" else foreign_column(block[entry.name])

    def numbers(self) -> Array:
        if self._numbers is None:
            self._numbers = atomic_numbers_of(self._frame, self._where, self._notices)
        return self._numbers

    def masses(self) -> Array:
        """The stored masses, and ASE's own where there are none or they are only guesses."""
        standard: Array = atomic_masses[self.numbers()]
        given = self._frame.blocks["atoms"].get("mass")
        if given is None or "mass" in guessed_columns(self._frame):
            return standard
        given = without_nulls(given.astype(np.float64))
        return np.where(np.isnan(given), standard, given)

    def exact_momenta(self, atoms: Block) -> Array:
        correction = atoms.columns.get(fields.MOMENTA_CORRECTION)
        return self._factors.momenta(vectors(atoms.columns, VELOCITY), correction)

    def foreign_momenta(self, atoms: Block, is_reduced: bool) -> Array:
        factors, velocities = self._factors, vectors(atoms.columns, VELOCITY)
        if not factors.all_positive and velocities[self.masses() == 0].any():
            self._notices.lost("ASE keeps momenta, so the velocities of massless atoms are lost")
        if is_reduced:
            # ASE's unit of time follows from its length, energy and mass, as the reduced one does.
            return np.asarray(velocities * self.masses()[:, None])
        return factors.momenta(velocities)

    @functools.cached_property
    def _factors(self) -> Masses:
        return Masses(self.masses())

    def relations(self, but: frozenset[str]) -> RelationsInfo:
        """As plain arrays whose endpoints are labels: the atoms' present indices."""
        if but not in self._relations:
            self._relations[but] = {
                name: _plain_columns(block)
                for name, block in self._frame.items()
                if name not in but and ("atomi" in block or name == GROUPS) and block.count
            }
        return self._relations[but]


def foreign_column(values: Array) -> Array:
    """In the types that ASE's own readers give, and its writers expect."""
    values = without_nulls(values)
    if values.dtype.kind == "O":
        return values.astype(str)
    if values.dtype == np.uint64 and not (values >= 2**63).any():
        return values.astype(np.int64)
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _block_from_strings(name: str, strings: Array) -> Block | None:
    """The relations in strings such as `1(1),2(1)`, or None if they are not such, or are stale."""
    arity, holder = LAMMPS_STRINGS[name]
    rows, types = [], []
    for atom, text in enumerate(strings.tolist()):
        for item in text.split(",") if text != "_" else ():
            match = _LAMMPS_ITEM.fullmatch(item)
            others = [int(index) for index in match[1].split("-")] if match else []
            if not match or len(others) != arity - 1 or max(others) >= len(strings):
                return None
            rows.append([*others[:holder], atom, *others[holder:]])
            types.append(match[2])
    ends = np.array(rows, np.uint64).reshape(-1, arity).T.copy()
    return Block(dict(zip(ENDPOINTS, ends, strict=False)) | {"type": np.array(types, object)})


def _strings_from_block(name: str, block: Block, count: int) -> Array:
    arity, holder = LAMMPS_STRINGS[name]
    items: list[list[str]] = [[] for _ in range(count)]
    columns = [block[column].tolist() for column in (*ENDPOINTS[:arity], "type")]
    for *ends, kind in zip(*columns, strict=True):
        atom = ends.pop(holder)
        items[atom].append(f"{'-'.join(map(str, ends))}({kind})")
    return np.array([",".join(listed) or "_" for listed in items])


def _plain_columns(block: Block) -> dict[str, Array]:
    """In types that ASE's own formats can write, and read-only because frames share them."""
    plain = {}
    for name, values in block.items():
        if not name.startswith(HOST_PREFIXES) and not np.ma.isMaskedArray(values):
            dtype = {"O": str, "u": np.int64}.get(values.dtype.kind, values.dtype)
            plain[name] = values.astype(dtype)
            plain[name].flags.writeable = False
    return plain


def _blocks_from_info(entry: Any, labels: Array | None, notices: Notices) -> dict[str, Block]:
    """The relations of `info`, renumbered by where the atoms with their labels are."""
    labels = np.empty(0, int) if labels is None else labels
    known, places, uses = np.unique(labels, return_index=True, return_counts=True)
    known, places = known[uses == 1], places[uses == 1]
    blocks = {}
    try:
        for name, columns in entry.items():
            block = Block({column: np.array(values) for column, values in columns.items()})
            ends = [column for column in ENDPOINTS if column in block]
            whole = np.ones(block.count, bool)
            for end in ends:
                whole &= np.isin(block[end], known)
            if not whole.all():
                notices.lost(
                    f"{(~whole).sum()} of {block.count} {name} are dropped, because their atoms "
                    "are missing or repeated",
                    kind="relations",
                )
            kept = {column: values[whole] for column, values in block.items()}
            kept |= {end: places[np.searchsorted(known, kept[end])] for end in ends}
            blocks[name] = Block({column: conform_column(column, v) for column, v in kept.items()})
    except (AttributeError, TypeError, IndexError) as error:
        raise InputError(
            f"info['mrec_relations'] is not as this package made it: {error}"
        ) from None
    return blocks
