"""Frames to `Atoms`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers

from molrec_bridge.ase import calculators, fields, relations
from molrec_bridge.ase.elements import atomic_numbers_of
from molrec_bridge.ase.fields import Entry
from molrec_bridge.ase.momenta import Masses
from molrec_bridge.ase.objects import TAGGED, blank_maker, unpack_constraints
from molrec_bridge.codec.frames import Wanted
from molrec_bridge.conventions import FORCE, GUESSED_KEY, IDENTITY_COLUMNS, POSITION, VELOCITY
from molrec_bridge.errors import FormatError, InputError, MolRecError, Notices
from molrec_bridge.hosts.packing import (
    foreign_value,
    is_private,
    unpack_column,
    unpack_value,
    vectors,
    without_nulls,
)
from molrec_bridge.model import Array, Block, Box, Frame, Parts

_TRIPLES = {"x": POSITION, "vx": VELOCITY, "fx": FORCE}
_FIELD_OF_NAME = {field.names[0]: field for field in fields.FIELDS}
_NOT_FOR_ARRAYS = {*POSITION, *VELOCITY, *FORCE, "xyz", "element", "free"}
_ALWAYS_READ = {
    *POSITION,
    "xyz",
    "element",
    "free",
    "mass",
    "name",
    "type",
    "res_name",
    "bead_type",
    "atomic_number",
}
_MOST_PLANS = 4096
_NO_ORIGIN = bytes(24)

_new_atoms = blank_maker(Atoms(), but=("arrays",))


def wanted_for(keys: Collection[str]) -> Wanted:
    """The stored names that the ASE keys may be under, and those that any `Atoms` needs."""
    names = {
        *_ALWAYS_READ,
        GUESSED_KEY,
        fields.MANIFEST,
        fields.CONSTRAINTS,
        fields.PARAMETERS,
        *keys,
    }
    names |= {
        fields.escaped(p, k)
        for p in ("arrays", "info", "results")
        for k in [*keys, "numbers", "positions"]
    }
    names |= {name for field in fields.FIELDS if field.key in keys for name in field.names}
    names |= {fields.MOMENTA_CORRECTION} if "momenta" in keys else set()
    return lambda block, name: block not in (None, "atoms") or name in names


class _Plan(NamedTuple):
    arrays: list[Entry]
    info: list[Entry]
    results: list[Entry]
    calculator: str | None
    celldisp: tuple[list[int], str] | None
    is_listed: bool
    #: Relation blocks that the atoms' own arrays stand for, and that so need not ride.
    in_arrays: frozenset[str]


class _Cast:
    """What one `system` gives every frame."""

    def __init__(self, system: Frame | None) -> None:
        self.system = system
        self.known: dict[Any, Any] = {}

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]


class AtomsDecoder:
    def __init__(self, where: str, notices: Notices, keys: Collection[str] | None = None) -> None:
        """With `keys`, only those arrays, info entries and results are given."""
        self._where, self._notices = where, notices
        self._keys = None if keys is None else {*keys, "numbers", "positions"}
        self._plans: dict[Any, _Plan] = {}
        self._cast = _Cast(None)

    def decode(self, parts: Parts) -> Any:
        try:
            return self._decode(parts)
        except MolRecError:
            raise
        except (
            KeyError,
            TypeError,
            ValueError,
            IndexError,
            AttributeError,
            OverflowError,
        ) as error:
            raise FormatError(
                f"{self._where}: a frame does not make an Atoms ({error!r})"
            ) from error

    def _decode(self, parts: Parts) -> Any:
        system, state = parts
        frame = parts.joined()
        block = frame.blocks.get("atoms")
        if block is None:
            raise InputError(f"{self._where} has no atoms; it holds the blocks {list(frame)}")
        columns, meta, count = block.columns, frame.meta, block.count
        moving = state.blocks["atoms"].columns if "atoms" in state.blocks else {}
        cast = self._cast
        if system is None or not IDENTITY_COLUMNS.isdisjoint(moving) or len(state.blocks) > 1:
            cast = _Cast(None)
        elif cast.system is not system:
            cast = self._cast = _Cast(system)
        signature = meta.get(fields.MANIFEST), tuple(columns), tuple(meta), meta.get(GUESSED_KEY)
        plan = self._plans.get(signature) or self._plan(signature, frame)
        arrays: dict[Any, Array] = {}
        for key, name, form in plan.arrays:
            arrays[key] = self._array(name, form, frame, cast)
        atoms = _placed(arrays, frame.box, plan)
        if "free" in columns or fields.CONSTRAINTS in meta:
            text = meta.get(fields.CONSTRAINTS) if plan.is_listed else None
            atoms.constraints = unpack_constraints(columns.get("free"), text, plan.is_listed)
        riding = (
            len(frame.blocks) > 1
            and self._is_wanted(fields.RIDING_RELATIONS)
            and cast.get(
                plan.in_arrays,
                lambda: relations.riding_entry(
                    {n: b for n, b in frame.items() if n not in plan.in_arrays}
                ),
            )
        )
        if riding:
            arrays[fields.LABELS] = np.arange(count)
        if plan.results or plan.calculator is not None:
            results = {
                key: self._result(name, form, frame, cast) for key, name, form in plan.results
            }
            extras = (
                (meta.get(fields.PARAMETERS), meta.get(fields.ELECTRONIC))
                if plan.is_listed
                else (None, None)
            )
            known = _placed({key: values.copy() for key, values in arrays.items()}, frame.box, plan)
            if atoms.constraints:
                known.constraints = copy.deepcopy(atoms.constraints)
            atoms.calc = calculators.single_point(known, plan.calculator, results, *extras)
        for key, name, form in plan.info:
            atoms.info[key] = _value(meta[name], form)
        if riding:
            atoms.info[fields.RIDING_RELATIONS] = riding
        if not plan.is_listed:
            self._add_clock(atoms.info, frame)
        return atoms

    def _is_wanted(self, key: object) -> bool:
        return self._keys is None or key in self._keys

    def _add_clock(self, info: dict[str, Any], frame: Frame) -> None:
        if frame.step is not None and self._is_wanted("step"):
            info["step"] = frame.step
        if frame.time is not None and self._is_wanted("time"):
            info |= {"time": frame.time, "time_unit": "ps"}

    def _array(self, name: str, form: str, frame: Frame, cast: _Cast) -> Array:
        block = frame.blocks["atoms"]
        if form == "vectors":
            return vectors(block.columns, _TRIPLES[name])
        if form.startswith("column:"):
            return unpack_column(block.columns[name], form[7:], TAGGED)
        if form.startswith("vectors:"):
            return vectors(block.columns, _TRIPLES[name]).astype(form[8:])
        if form == "foreign" and name not in IDENTITY_COLUMNS:
            return _foreign_column(block.columns[name])
        if form in ("momenta", "velocities"):
            masses = cast.get("masses", lambda: Masses(self._masses(frame, cast)))
            velocities = vectors(block.columns, VELOCITY)
            if (
                form == "velocities"
                and not masses.all_positive
                and velocities[self._masses(frame, cast) == 0].any()
            ):
                self._notices.lost(
                    "ASE keeps momenta, so the velocities of massless atoms are lost"
                )
            correction = block.columns.get(fields.MOMENTA_CORRECTION) if form == "momenta" else None
            return masses.momenta(velocities, correction)  # type: ignore[no-any-return]
        if cast.system is None:
            return self._lasting_array(name, form, frame, cast)
        return cast.get((name, form), lambda: self._lasting_array(name, form, frame, cast)).copy()  # type: ignore[no-any-return]

    def _lasting_array(self, name: str, form: str, frame: Frame, cast: _Cast) -> Array:
        block = frame.blocks["atoms"]
        if name == "element":
            return self._numbers(frame, cast).astype(
                "i8" if form == "foreign" else form, copy=False
            )
        if form == "lammps":
            return relations.strings_from_block(name, frame[name], block.count)
        if form != "foreign":
            return unpack_column(block[name], form)
        return self._masses(frame, cast) if name == "mass" else _foreign_column(block[name])

    def _numbers(self, frame: Frame, cast: _Cast) -> Array:
        if "numbers" not in cast.known:
            block, guessed = frame.blocks["atoms"], _guessed(frame)
            try:
                labels = block.columns["element"].tolist() if "element" not in guessed else [None]
                numbers = np.fromiter(
                    map(atomic_numbers.__getitem__, labels), np.int64, len(labels)
                )
            except KeyError:
                numbers = atomic_numbers_of(block, block.count, guessed, self._where, self._notices)
            cast.known["numbers"] = numbers
        return cast.known["numbers"]  # type: ignore[no-any-return]

    def _masses(self, frame: Frame, cast: _Cast) -> Array:
        standard: Array = atomic_masses[self._numbers(frame, cast)]
        given = frame.blocks["atoms"].get("mass")
        if given is None or "mass" in _guessed(frame):
            return standard
        given = without_nulls(given.astype(np.float64))
        return np.where(np.isnan(given), standard, given)

    def _result(self, name: str, form: str, frame: Frame, cast: _Cast) -> Any:
        if form.startswith(("column:", "vectors")):
            return self._array(name, form, frame, cast)
        if form != "foreign":
            return unpack_value(frame.meta[name], form, TAGGED)
        if name in ("energies", "stresses"):
            return _foreign_column(frame.blocks["atoms"][name])
        values = np.array(frame.meta[name], np.float64)
        return (
            values.reshape(3, 3) if values.size == 9 else values if values.ndim else float(values)
        )

    def _plan(self, signature: tuple[Any, ...], frame: Frame) -> _Plan:
        block = frame.blocks["atoms"]
        if block.count and not ({"x", "y"} <= block.keys() or "xyz" in block):
            raise InputError(
                f"{self._where} has atoms without positions, which ASE cannot hold; "
                "open it in MDAnalysis, or pick frames that have them"
            )
        listed = TAGGED.loads(signature[0]) if signature[0] else {}
        places: dict[str, list[Entry]] = {"arrays": [], "info": [], "results": []}
        used, in_arrays = set(), set()
        for place, entries in places.items():
            for key, name, form in listed.get(place, ()):
                is_column = place == "arrays" or form.startswith(("column:", "vectors"))
                holder = frame if form == "lammps" else block if is_column else frame.meta
                used.add((is_column, name))
                in_arrays |= {key} & relations.LAMMPS_STRINGS.keys() if place == "arrays" else set()
                if name in holder or (name == "x" and "xyz" in block):
                    entries.append((key, name, form))
        taken = {(place, key) for place, entries in places.items() for key, _, _ in entries}
        for place, key, name, form in _unlisted(frame, used, bool(listed)):
            if (place, key) not in taken:
                places[place].append((key, name, form))
        arrays, info, results = (
            [e for e in found if self._is_wanted(e[0])] for found in places.values()
        )
        shape, dtype = listed.get("celldisp", ([3, 1], "<f8"))
        celldisp = None if (shape, dtype) == ([3, 1], "<f8") else (shape, np.dtype(dtype).str)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        plan = _Plan(
            arrays,
            info,
            results,
            listed.get("calculator"),
            celldisp,
            bool(listed),
            frozenset(in_arrays),
        )
        self._plans[signature] = plan
        return plan


def _placed(arrays: dict[Any, Array], box: Box | None, plan: _Plan) -> Any:
    """Atoms with these very arrays, in this box."""
    atoms = _new_atoms()
    atoms.arrays = arrays
    if box is not None:
        atoms.cell.array[...] = box.vectors.T
        atoms.pbc[...] = box.boundary
    if plan.celldisp is not None or (box is not None and box.origin.tobytes() != _NO_ORIGIN):
        shape, dtype = plan.celldisp or ((3, 1), "f8")
        origin = np.zeros(3) if box is None else box.origin
        atoms.set_celldisp(origin.reshape(shape).astype(dtype))
    return atoms


def _unlisted(
    frame: Frame, used: set[tuple[bool, str]], is_listed: bool
) -> list[tuple[str, str, str, str]]:
    """Where ASE puts what no manifest speaks for: place, key, stored name and form."""
    block: Block = frame.blocks["atoms"]
    found = [("arrays", "numbers", "element", "foreign"), ("arrays", "positions", "x", "vectors")]
    if "vx" in block and "vy" in block:
        found.append(("arrays", "momenta", "vx", "velocities"))
    if "fx" in block and "fy" in block:
        found.append(("results", "forces", "fx", "vectors"))
    skipped = _NOT_FOR_ARRAYS | {"mass", "type"} & set(_guessed(frame))
    # An integer `type` array fills this column too.
    skipped |= {"type"} if is_listed and "type_id" in block else set()
    for name in block:
        if name not in skipped and (True, name) not in used and not is_private(name):
            field = _FIELD_OF_NAME.get(name)
            if field and (field.place == "arrays" or name in ("energies", "stresses")):
                found.append((field.place, field.key, name, "foreign"))
            else:
                found.append(
                    ("arrays", f"mrec_{name}" if name in fields.ARRAYS else name, name, "foreign")
                )
    for name, value in frame.meta.items():
        if (False, name) not in used and name != GUESSED_KEY and not is_private(name):
            sizes = {"pe": (1,), "free_energy": (1,), "stress": (6, 9)}.get(name, ())
            is_number = isinstance(value, float | int | np.ndarray | np.number)
            if is_number and np.size(value) in sizes:
                found.append(("results", _FIELD_OF_NAME[name].key, name, "foreign"))
            else:
                found.append(("info", name, name, "foreign"))
    return found


def _guessed(frame: Frame) -> list[str]:
    return str(frame.meta.get(GUESSED_KEY, "")).split(",")


def _value(stored: Any, form: str) -> Any:
    return foreign_value(stored) if form == "foreign" else unpack_value(stored, form, TAGGED)


def _foreign_column(values: Array) -> Array:
    """In the types that ASE's own readers give, and its writers expect."""
    values = without_nulls(values)
    if values.dtype.kind == "O":
        return values.astype(str)
    if values.dtype == np.uint64 and not (values >= 2**63).any():
        return values.astype(np.int64)
    return values.astype(np.float64) if values.dtype.kind == "f" else values
