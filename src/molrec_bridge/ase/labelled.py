"""A frame's keys, arrays and results under the names that a user sees, to take out and put in."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from ase.calculators.calculator import all_properties
from ase.stress import full_3x3_to_voigt_6_stress

from molrec_bridge.adapter import packing
from molrec_bridge.adapter.field_list import Form
from molrec_bridge.ase import fields
from molrec_bridge.ase.elements import standard_masses
from molrec_bridge.ase.fields import UNNAMED
from molrec_bridge.ase.internals import TAGGED
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import (
    COLUMN_DTYPES,
    COLUMN_QUANTITIES,
    FORCE,
    GUESSED_KEY,
    IDENTITY_COLUMNS,
    POSITION,
    RESIDUE_INDEX,
    TENSOR_SHAPES,
    VELOCITY,
    is_private,
    unescaped,
)

#: No frame can do without these, or take them from another array.
FIXED = frozenset({"positions", "numbers", "momenta", "element", "xyz", RESIDUE_INDEX, *POSITION})
#: The stored names of each label that has a place in the conventions.
CONVENTIONAL = {f.key: f.names for f in fields.FIELDS if f.key not in FIXED}
CONVENTIONAL["velocities"] = VELOCITY
_KEY_OF = {names[0]: key for key, names in CONVENTIONAL.items()}
_MDA_TOPOLOGY = "mda_topology"
#: A stored name, and whether it is a column's. A key may have the same name.
_Stored = tuple[str, bool]


class Label(NamedTuple):
    value: Any
    is_per_atom: bool
    #: The name that it had in the frame, which tells whether it is a conventional quantity.
    stored: str
    #: A column's own unit, where the frame gives one.
    unit: str | None = None
    is_in_system: bool = False


class _Slot(NamedTuple):
    names: tuple[str, ...]
    is_per_atom: bool
    #: How ASE's value was packed, or None where no list of ASE's fields says.
    packed_as: str | None


def place_of(key: str, is_per_atom: bool) -> fields.PlaceName:
    """Where a new label goes, as in ASE's own reader of extended XYZ."""
    if key in all_properties:
        return "results"
    return "arrays" if is_per_atom else "info"


@lru_cache(maxsize=256)
def _slots(manifest: str, columns: tuple[str, ...], keys: tuple[str, ...]) -> dict[str, _Slot]:
    """Where each label is. ASE's names come before the stored ones, and results before the rest."""
    slots: dict[str, _Slot] = {}
    for entries in fields.parse_manifest(manifest)[1].values():
        for entry in entries:
            if entry.key not in FIXED and entry.name in (keys if entry.is_per_step else columns):
                stored = FORCE if entry.form is Form.VECTORS else (entry.name,)
                slot = _Slot(stored, not entry.is_per_step, entry.packing)
                slots.setdefault(str(entry.key), slot)
    for names, is_per_atom in ((columns, True), (keys, False)):
        for name in names:
            if (key := _KEY_OF.get(name)) and set(CONVENTIONAL[key]) <= set(names):
                slots.setdefault(key, _Slot(CONVENTIONAL[key], is_per_atom, None))
            is_spoken_for = name in (*FORCE, *VELOCITY, *FIXED, GUESSED_KEY)
            if not (is_spoken_for or is_private(name)):
                slots.setdefault(unescaped(name), _Slot((name,), is_per_atom, None))
    return slots


@lru_cache(maxsize=256)
def _edited(manifest: str, removed: frozenset[_Stored], added: tuple[tuple[str, ...], ...]) -> str:
    listed, entries = fields.parse_manifest(manifest)
    for place, own in entries.items():
        listed[place] = [e.row() for e in own if (e.name, not e.is_per_step) not in removed]
        listed[place] += [list(entry) for where, *entry in added if where == place]
    if listed["calculator"] in (None, UNNAMED):
        listed["calculator"] = UNNAMED if listed["results"] else None
    return TAGGED.dumps(listed)


class LabelledFrame:
    """A copy of a frame that shares its arrays. `parts` gives it back with the changes."""

    def __init__(self, parts: Parts) -> None:
        self._given = parts
        system, state = parts
        self._lasting, self._moving = dict(columns_of(system)), dict(columns_of(state))
        self._meta = dict(state.meta)
        self._units = dict(state["atoms"].units) if "atoms" in state else {}
        self._count = parts.atom_count() or 0
        self._manifest: str = state.meta.get(fields.MANIFEST, "")
        self._slots = _slots(self._manifest, (*self._lasting, *self._moving), tuple(self._meta))
        self._removed: set[_Stored] = set()
        self._added: list[tuple[str, ...]] = []
        self._clock = {"step": state.step, "time": state.time}

    def names(self) -> set[str]:
        return {*self._slots, *(name for name, now in self._clock.items() if now is not None)}

    def has(self, name: str) -> bool:
        """Whether a label that has not been taken goes by this name."""
        if name in self._slots:
            slot = self._slots[name]
            return (slot.names[0], slot.is_per_atom) not in self._removed
        return self._clock.get(name) is not None

    def take(self, name: str) -> Label:
        if name not in self._slots:
            return self._take_clock(name)
        stored, is_per_atom, packed_as = self._slots[name]
        self._removed.add((stored[0], is_per_atom))
        if not is_per_atom:
            value = self._meta.pop(stored[0])
            if packed_as is not None:
                value = packing.unpack_value(value, packed_as, TAGGED)
            if name in self._clock and not np.ndim(value) and value == self._clock[name]:
                return self._take_clock(name)
            return Label(value, False, stored[0])
        is_in_system = stored[0] not in self._moving
        columns = {n: (self._moving if n in self._moving else self._lasting).pop(n) for n in stored}
        if stored == VELOCITY:
            self._moving.pop(fields.MOMENTA_CORRECTION, None)
        value = packing.vectors(columns, stored) if len(stored) == 3 else columns[stored[0]]
        if packed_as is not None and len(stored) == 1:
            value = packing.unpack_column(value, packed_as, TAGGED)
        return Label(value, True, stored[0], self._units.pop(stored[0], None), is_in_system)

    def _take_clock(self, name: str) -> Label:
        value, self._clock[name] = self._clock[name], None
        if name == "time":
            self._meta.pop("time_unit", None)
        return Label(value, False, name)

    def discard(self, stored: Iterable[str], is_per_atom: bool) -> None:
        """Drop the columns, or the keys, that have these stored names."""
        for name in stored:
            self._removed.add((name, is_per_atom))
            for part in (self._moving, self._lasting) if is_per_atom else (self._meta,):
                part.pop(name, None)
            # A conventional column has one unit in all frames, whatever values take its place.
            if is_per_atom and name not in COLUMN_QUANTITIES:
                self._units.pop(name, None)

    def conventional_names(self, name: str, literally: bool) -> tuple[str, ...] | None:
        """Where a new name leads. ASE can hold an array called `mass` beside its `masses`."""
        if name in CONVENTIONAL:
            return CONVENTIONAL[name]
        if name in (*COLUMN_DTYPES, "pe") and not (literally and self._manifest):
            return (name,)
        return None

    def put_conventional(self, names: tuple[str, ...], label: Label) -> None:
        """ASE finds these without being told, so they need no entry in its list of fields."""
        name, values = names[0], np.asanyarray(label.value)
        is_text = COLUMN_DTYPES.get(name) == "string"
        extent = fields.Extent.of(names)
        if (3, 3) in extent.shapes:
            extent = extent._replace(shapes=TENSOR_SHAPES)  # files give a tensor flat, too
        is_per_atom, shapes = extent.is_per_atom, extent.shapes_for(self._count)
        if (values.dtype.kind in "OU") != is_text or values.dtype.kind in "bc":
            raise InputError(f"it must hold {'text' if is_text else 'numbers'}")
        if values.shape not in shapes or label.is_per_atom != is_per_atom:
            raise InputError(
                f"it must be {'per atom' if is_per_atom else 'one value for the frame'}, of shape "
                f"{' or '.join(map(str, shapes))}, and has the shape {values.shape}"
            )
        if name in (*self._lasting, *self._moving) if is_per_atom else name in self._meta:
            raise InputError(f"the frame has its own {_KEY_OF.get(name, name)}; rename that too")
        if COLUMN_DTYPES.get(name, "float64") == "float64":
            values = values.astype(np.float64)
        if name == "stress" and values.size == 9:
            square = values.reshape(3, 3)
            if np.array_equal(square, square.T):
                values = full_3x3_to_voigt_6_stress(square)
        if not is_per_atom:
            self._meta[name] = values.ravel() if values.ndim else float(values)
        elif len(names) == 3:
            self._moving |= packing.vector_columns(names, values)
        else:
            is_lasting = name in IDENTITY_COLUMNS and self._given.system is not None
            part = self._lasting if is_lasting else self._moving
            part[name] = values.astype(object) if is_text else values

    def put(self, key: str, label: Label) -> None:
        """Under a name that means nothing to the conventions."""
        place = fields.PLACES[place_of(key, label.is_per_atom)]
        strict = Notices(strict=True)
        columns = self._lasting if label.is_in_system else self._moving
        if label.is_per_atom:
            entry = place.add_column(columns, key, label.value, strict)
        else:
            entry = place.add_value(self._meta, key, label.value, strict)
        assert entry is not None
        self._added.append((place.label, *entry.row()))
        if label.unit and not label.is_in_system:
            self._units[entry.name] = label.unit
        if not self._manifest:  # nothing would say how to unpack it
            (columns if label.is_per_atom else self._meta)[entry.name] = label.value

    def set_clock(self, name: str, value: float, unit: str) -> None:
        self._clock[name] = value
        if self._manifest:
            self.put(name, Label(value, False, name))
            if name == "time":
                self._removed.add(("time_unit", False))
                self.put("time_unit", Label(unit, False, "time_unit"))

    def parts(self) -> Parts:
        system, state = self._given
        if fields.MOMENTA_CORRECTION in self._moving:
            self._keep_momenta()
        if self._manifest:
            removed, added = frozenset(self._removed), tuple(self._added)
            self._meta[fields.MANIFEST] = _edited(self._manifest, removed, added)
        state = _with_atoms(state, self._moving, self._count)
        state.meta = self._meta
        if "atoms" in state:
            state["atoms"].units = self._units
        state.step, state.time = self._clock["step"], self._clock["time"]  # type: ignore[assignment]
        renamed = Parts(system and _with_atoms(system, self._lasting, self._count), state)
        identity = {*IDENTITY_COLUMNS, *columns_of(system)}
        if any(renamed.column(name) is not self._given.column(name) for name in identity):
            # MDAnalysis's list of attributes would name other columns. It can do without one.
            for part in filter(None, renamed):
                part.meta = {key: v for key, v in part.meta.items() if key != _MDA_TOPOLOGY}
        return renamed

    def _keep_momenta(self) -> None:
        """The file gave momenta, so other masses mean other velocities."""
        columns = self._lasting | self._moving
        before, after = self._given.column("mass"), columns.get("mass")
        if before is after or "element" not in columns:
            return
        standard = standard_masses(columns["element"])
        ratio = (standard if before is None else before) / (standard if after is None else after)
        self._moving |= {name: self._moving[name] * ratio for name in VELOCITY}
        self._moving[fields.MOMENTA_CORRECTION] = np.zeros((self._count, 3), np.int8)


def _with_atoms(frame: Frame, columns: dict[str, Array], count: int) -> Frame:
    if "atoms" not in frame and not columns:
        return frame.with_blocks(frame.blocks)
    block = Block.of(columns, count, frame.get("atoms"))
    block.units = {name: unit for name, unit in block.units.items() if name in columns}
    return frame.with_blocks(frame.blocks | {"atoms": block})
