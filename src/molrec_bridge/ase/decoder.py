"""Frames to `Atoms`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers

from molrec_bridge.adapter.packing import (
    foreign_value,
    unpack_column,
    unpack_value,
    vectors,
    without_nulls,
)
from molrec_bridge.ase import calculators, fields, relations
from molrec_bridge.ase.elements import atomic_numbers_of
from molrec_bridge.ase.momenta import Masses
from molrec_bridge.ase.objects import TAGGED, blank_maker, unpack_constraints
from molrec_bridge.ase.plans import Plan, plan_for
from molrec_bridge.errors import MALFORMED, FormatError, InputError, MolRecError, Notices
from molrec_bridge.memo import remember
from molrec_bridge.model import Array, Box, Frame, Parts
from molrec_bridge.model.conventions import FORCE, GUESSED_KEY, IDENTITY_COLUMNS, POSITION, VELOCITY
from molrec_bridge.model.frame import guessed_columns

_TRIPLES = {"x": POSITION, "vx": VELOCITY, "fx": FORCE}
_NO_ORIGIN = bytes(24)

_new_atoms = blank_maker(Atoms(), but=("arrays",))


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
        self._plans: dict[Any, Plan] = {}
        self._cast = _Cast(None)

    def decode(self, parts: Parts) -> Any:
        try:
            return self._decode(parts)
        except MolRecError:
            raise
        except MALFORMED as error:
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
        riding = None
        if len(frame.blocks) > 1 and self._is_wanted(fields.RIDING_RELATIONS):
            others = {name: b for name, b in frame.items() if name not in plan.in_arrays}
            riding = cast.get(plan.in_arrays, lambda: relations.riding_entry(others))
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
            block, guessed = frame.blocks["atoms"], guessed_columns(frame)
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
        if given is None or "mass" in guessed_columns(frame):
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

    def _plan(self, signature: tuple[Any, ...], frame: Frame) -> Plan:
        block = frame.blocks["atoms"]
        if block.count and not ({"x", "y"} <= block.keys() or "xyz" in block):
            raise InputError(
                f"{self._where} has atoms without positions, which ASE cannot hold; "
                "open it in MDAnalysis, or pick frames that have them"
            )
        return remember(self._plans, signature, plan_for(frame, self._is_wanted))


def _placed(arrays: dict[Any, Array], box: Box | None, plan: Plan) -> Any:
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
