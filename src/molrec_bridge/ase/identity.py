"""The part of an `Atoms` that says what its atoms are, which is worked out only when it changes."""

from __future__ import annotations

import copy

import numpy as np

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.adapter.packing import pack_column
from molrec_bridge.ase.elements import SYMBOLS, standard_masses
from molrec_bridge.ase.fields import ARRAYS, LABELS, Field, Holds
from molrec_bridge.ase.momenta import Masses
from molrec_bridge.ase.relations import (
    LAMMPS_STRINGS,
    block_from_strings,
    blocks_from_info,
    strings_from_block,
)
from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Block, Frame, same_array
from molrec_bridge.model.conventions import RESIDUE_INDEX
from molrec_bridge.model.frame import same_value

IDENTITY_ARRAYS = frozenset(
    {*(key for key, field in ARRAYS.items() if field.is_identity), *LAMMPS_STRINGS, LABELS}
)
_SYMBOL_OF = dict(enumerate(SYMBOLS))
# NumPy's kinds of dtype that each sort of field takes, and the dtype that it is stored in.
_NUMBER_TYPES = {Holds.ATOM_INTEGER: ("i", np.int64), Holds.ATOM_FLOAT: ("f", np.float64)}
# Some of ASE's readers fill `type` with names, where its LAMMPS readers put numbers.
_TYPE_AS_TEXT = Field("arrays", "type", ("type",), Holds.ATOM_TEXT)

#: A conventional column, and whether the array can be had back from it.
Conventional = tuple[Array, bool]


class Identity:
    """The `system` for some atoms. `entries` has the arrays that it alone gives back exactly."""

    def __init__(
        self, arrays: dict[str, Array], free: Array | None, relations: object, notices: Notices
    ) -> None:
        self._arrays = {key: values.copy() for key, values in arrays.items()}
        self._free = free
        self._relations = None if relations is None else copy.deepcopy(relations)
        self._masses: Masses | None = None
        self.entries: dict[str, Entry] = {}
        #: Arrays that only carried structure through ASE, and that the structure replaces.
        self.absorbed: set[str] = set()
        count = len(arrays["numbers"])
        columns: dict[str, Array] = {}
        blocks = {"atoms": Block.of(columns, count)}
        if relations is not None:
            blocks |= blocks_from_info(relations, arrays.get(LABELS), notices)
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

    @property
    def masses(self) -> Masses:
        if self._masses is None:
            # From the stored columns, since those are what a reader will multiply by.
            columns = self.system["atoms"]
            symbols = columns.get("element", SYMBOLS[[0] * columns.count])
            self._masses = Masses(columns.get("mass", standard_masses(symbols)))
        return self._masses

    def _add_column(self, field: Field, values: Array, columns: dict[str, Array]) -> bool:
        """Returns whether the values are fit for the field's conventional column."""
        if field.key == "numbers":
            conventional = _symbols(values)
        elif field.holds in _NUMBER_TYPES:
            conventional = _numbers(field, values)
        else:
            conventional = _texts(values)
        if conventional is None:
            return False
        (name,) = field.names
        columns[name], is_exact = conventional
        if is_exact:
            dtype = "" if values.dtype.kind == "O" else values.dtype.str
            self.entries[field.key] = Entry(field.key, name, Form.IDENTITY, dtype)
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
        block = block_from_strings(key, values)
        if block is None:
            return
        blocks[key] = block
        again = strings_from_block(key, block, len(values))
        if again.dtype == values.dtype and same_array(again, values):
            self.entries[key] = Entry(key, key, Form.LAMMPS)


def _symbols(numbers: Array) -> Conventional | None:
    if numbers.dtype.kind not in "iu":
        return None
    try:
        symbols = map(_SYMBOL_OF.__getitem__, numbers.tolist())
        return np.fromiter(symbols, object, len(numbers)), True
    except KeyError:
        is_element = (numbers > 0) & (numbers < len(SYMBOLS))
        return SYMBOLS[np.where(is_element, numbers, 0)], False


def _numbers(field: Field, values: Array) -> Conventional | None:
    kinds, dtype = _NUMBER_TYPES[field.holds]
    if field.key == "masses":
        kinds += "i"  # ASE keeps whole masses as the integers that it was given
    if values.dtype.kind not in kinds or values.dtype.char == "g":
        return None
    return values.astype(dtype), True


def _texts(values: Array) -> Conventional | None:
    if values.dtype.kind not in "UO":
        return None
    texts, packing = pack_column(values)
    if packing == "json" or texts.dtype.kind != "O":
        return None
    # Fixed-width formats leave blanks around names, which selections would not match.
    stripped = np.array([text.strip() for text in texts.tolist()], object)
    return stripped, same_array(stripped, texts)
