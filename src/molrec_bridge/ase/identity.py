"""The part of an `Atoms` that says what its atoms are, which is worked out only when it changes."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from molrec_bridge.adapter.packing import pack_column
from molrec_bridge.ase import relations
from molrec_bridge.ase.elements import SYMBOLS
from molrec_bridge.ase.fields import ARRAYS, LABELS, Entry, Field
from molrec_bridge.ase.momenta import Masses
from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Block, Frame, same_array
from molrec_bridge.model.conventions import RESIDUE_INDEX
from molrec_bridge.model.frame import same_value

IDENTITY_ARRAYS = frozenset({*ARRAYS, *relations.LAMMPS_STRINGS, LABELS} - {"positions", "momenta"})
_SYMBOL_OF = dict(enumerate(SYMBOLS))


class Identity:
    """The `system` for some atoms. `entries` has the arrays that it alone gives back exactly."""

    def __init__(
        self, arrays: dict[str, Array], free: Array | None, riding: Any, notices: Notices
    ) -> None:
        self._arrays = {key: values.copy() for key, values in arrays.items()}
        self._free, self._riding = free, copy.deepcopy(riding) if riding is not None else None
        self._masses: Masses | None = None
        self.entries: dict[str, Entry] = {}
        #: Arrays that only carried structure through ASE, and that the structure replaces.
        self.absorbed: set[str] = set()
        count = len(arrays["numbers"])
        columns: dict[str, Array] = {}
        blocks = {"atoms": Block.of(columns, count)}
        if riding is not None:
            blocks |= relations.blocks_from_riding(riding, arrays.get(LABELS), notices)
            self.absorbed.add(LABELS)
            if len(np.unique(arrays.get(LABELS, ()))) < count:
                # Copies of a residue would be taken for one.
                self.absorbed.add(RESIDUE_INDEX)
        for key, values in self._arrays.items():
            if key in self.absorbed or type(values) is not np.ndarray or values.shape != (count,):
                continue
            if key in ARRAYS:
                self._column(ARRAYS[key], values, columns)
            elif key in relations.LAMMPS_STRINGS and values.dtype.kind == "U" and key not in blocks:
                self._lammps_strings(key, values, blocks)
        if free is not None:
            columns["free"] = free
        self.system = Frame.of(blocks, {})

    def matches(self, arrays: dict[str, Array], free: Array | None, riding: Any) -> bool:
        if arrays.keys() != self._arrays.keys() or (free is None) != (self._free is None):
            return False
        for key, values in arrays.items():
            known = self._arrays[key]
            if values.dtype != known.dtype or not same_array(values, known):
                return False
        return (free is None or same_value(free, self._free)) and (
            riding is self._riding or same_value(riding, self._riding)
        )

    @property
    def masses(self) -> Masses:
        if self._masses is None:
            # From the stored columns, since those are what a reader will multiply by.
            columns = self.system["atoms"]
            symbols = columns.get("element", SYMBOLS[[0] * columns.count]).tolist()
            standard = atomic_masses[[atomic_numbers[symbol] for symbol in symbols]]
            self._masses = Masses(columns.get("mass", standard))
        return self._masses

    def _column(self, field: Field, values: Array, columns: dict[str, Array]) -> None:
        key, (name,), kind = field.key, field.names, values.dtype.kind
        if key == "type" and kind in "UO":
            name = "type"
        elif kind not in field.kinds or values.dtype.char in "gG":
            return
        is_exact = True
        if key == "numbers":
            try:
                stored = np.fromiter(
                    map(_SYMBOL_OF.__getitem__, values.tolist()), object, len(values)
                )
            except KeyError:
                stored = SYMBOLS[np.where((values > 0) & (values < len(SYMBOLS)), values, 0)]
                is_exact = False
        elif kind in "UO":
            texts, form = pack_column(values)
            if form == "json" or texts.dtype.kind != "O":
                return
            # Fixed-width formats leave blanks around names, which selections would not match.
            stored = np.array([text.strip() for text in texts.tolist()], object)
            is_exact = same_array(stored, texts)
        else:
            stored = values.astype(np.float64 if "f" in field.kinds else np.int64)
        if name == "type_id":
            columns.setdefault("type", stored.astype(str).astype(object))
        if name == "type" and "type" in columns and key != "type_name":
            return
        columns[name] = stored
        if name == "type" and self.entries.get("type", ("", ""))[1] == "type":
            del self.entries["type"]
        if is_exact:
            self.entries[key] = key, name, "" if kind == "O" else values.dtype.str

    def _lammps_strings(self, key: str, values: Array, blocks: dict[str, Block]) -> None:
        block = relations.block_from_strings(key, values)
        if block is None:
            return
        blocks[key] = block
        again = relations.strings_from_block(key, block, len(values))
        if again.dtype == values.dtype and same_array(again, values):
            self.entries[key] = key, key, "lammps"
