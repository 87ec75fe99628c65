"""`Atoms` to frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties

from molrec_bridge.adapter.packing import (
    is_free_column,
    is_free_key,
    is_plain_value,
    pack_column,
    pack_value,
    vector_columns,
)
from molrec_bridge.ase import calculators, fields
from molrec_bridge.ase.fields import Entry, escaped
from molrec_bridge.ase.identity import IDENTITY_ARRAYS, Identity
from molrec_bridge.ase.objects import TAGGED, pack_constraints
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.memo import remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.conventions import FORCE, IDENTITY_COLUMNS, POSITION, VELOCITY

# Their length may happen to equal the number of atoms.
_NEVER_PER_ATOM = frozenset(
    {"stress", "dipole", "polarization", "dielectric_tensor", "eigenvalues", "occupations"}
    | {"kpoint_weights", "ibz_kpoints"}
)
# Kept for the calculator, so that a name means one thing on every frame.
_RESULT_NAMES = frozenset(all_properties) - {"energy", "forces"}
_CLOCK_KEYS = frozenset({"step", "timestep", "time"})
_NO_BOX = bytes(72 + 24 + 3)
_FLOAT64 = np.dtype(np.float64)


class AtomsEncoder:
    """Never changes the atoms or their calculator, and never shares memory with them."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._identity: Identity | None = None
        self._manifests: dict[Any, str] = {}
        #: Keys that, with a plain value of some type, are stored as they are.
        self._plain_info: dict[tuple[str, type], Entry] = {}
        self._last_box: tuple[bytes, Box | None] = _NO_BOX, None
        #: A summary of the first calculator that had a name.
        self.method: dict[str, Any] | None = None

    def encode(
        self,
        atoms: Any,
        results: Mapping[str, Any] | None = None,
        own_results: bool = True,
        info: Mapping[Any, Any] | None = None,
    ) -> Parts:
        """`results` are added to the calculator's own, or without `own_results` replace them."""
        if not isinstance(atoms, Atoms):
            raise InputError(f"expected ase.Atoms, not {type(atoms).__name__}")
        count, info = len(atoms), atoms.info if info is None else info
        columns: dict[str, Array] = {}
        meta: dict[str, Any] = {}
        free = None
        if atoms.constraints:
            free, text = pack_constraints(atoms.constraints, count, self._notices)
            if text:
                meta[fields.CONSTRAINTS] = text
        riding = info.get(fields.RIDING_RELATIONS)
        lasting = {key: values for key, values in atoms.arrays.items() if key in IDENTITY_ARRAYS}
        identity = self._identity
        if identity is None or not identity.matches(lasting, free, riding):
            identity = self._identity = Identity(lasting, free, riding, self._notices)
        listed_results, name = self._calculator(atoms, results, own_results, columns, meta)
        listed_arrays = self._arrays(atoms.arrays, count, identity, columns)
        listed_info = self._info(info, meta) if info else ()
        offset = atoms.get_celldisp()
        signature = listed_arrays, listed_info, listed_results, name, offset.shape, offset.dtype
        meta[fields.MANIFEST] = self._manifests.get(signature) or self._manifest(signature)
        blocks = {"atoms": Block.of(columns, count)}
        state = Frame.of(blocks, meta, self._box(atoms, offset))
        if not _CLOCK_KEYS.isdisjoint(info):
            state.step, state.time = _clock(info)
        return Parts(identity.system, state)

    def _box(self, atoms: Any, offset: Array) -> Box | None:
        cell, pbc, origin = atoms.cell.array, atoms.pbc, offset.astype(np.float64, copy=False)
        bits = cell.tobytes() + origin.tobytes() + pbc.tobytes()
        if bits != self._last_box[0]:
            box = None if bits == _NO_BOX else Box.of(cell.T.copy(), origin.flatten(), pbc.copy())
            self._last_box = bits, box
        return self._last_box[1]

    def _manifest(self, signature: tuple[Any, ...]) -> str:
        arrays, info, results, name, shape, dtype = signature
        listed: dict[str, Any] = {"arrays": arrays, "info": info, "results": results}
        listed = {place: [list(entry) for entry in entries] for place, entries in listed.items()}
        listed |= {"calculator": name, "celldisp": [list(shape), dtype.str]}
        text = TAGGED.dumps(listed)
        # As dict keys 1, 1.0 and True are the same, so only string keys make a safe signature.
        if all(type(key) is str for key, _, _ in (*arrays, *info, *results)):
            remember(self._manifests, signature, text)
        return text

    def _arrays(
        self, arrays: Mapping[str, Array], count: int, identity: Identity, columns: dict[str, Array]
    ) -> tuple[Entry, ...]:
        listed = []
        for key, values in arrays.items():
            entry = identity.entries.get(key)
            if entry is None and key not in identity.absorbed:
                if not isinstance(values, np.ndarray) or values.shape[:1] != (count,):
                    raise InputError(f"arrays[{key!r}] needs one row for each of the {count} atoms")
                if key == "positions" or key == "momenta":
                    entry = self._motion(key, values, identity, columns)
                if entry is None:
                    is_free = key not in _RESULT_NAMES and key not in columns
                    entry = self._column("arrays", key, values, columns, is_free)
            if entry is not None:
                listed.append(entry)
        return tuple(listed)

    def _motion(
        self, key: str, values: Array, identity: Identity, columns: dict[str, Array]
    ) -> Entry | None:
        if values.shape[1:] != (3,) or values.dtype.kind not in "fiu":
            return None
        is_exact = values.dtype == _FLOAT64 and type(values) is np.ndarray
        values = np.ascontiguousarray(values, np.float64)
        if key == "positions":
            columns |= vector_columns(POSITION, values)
            return (key, "x", "vectors") if is_exact else None
        velocities, correction = identity.masses.velocities(values)
        columns |= vector_columns(VELOCITY, velocities)
        if correction is None or not is_exact:
            return None
        columns[fields.MOMENTA_CORRECTION] = correction
        return key, "vx", "momenta"

    def _column(
        self, place: str, key: Any, values: Array, columns: dict[str, Array], is_free: bool
    ) -> Entry | None:
        own = (
            is_free
            and is_free_column(key, IDENTITY_COLUMNS)
            and key not in ("positions", "momenta", "numbers")
        )
        name = key if own else escaped(place, key)
        try:
            TAGGED.encode(key)
            columns[name], form = pack_column(values, TAGGED)
        except InputError as error:
            self._notices.lost(f"{place}[{key!r}] is not stored: it holds {error}")
            return None
        return key, name, f"column:{form}"

    def _value(
        self, place: str, key: Any, value: Any, meta: dict[str, Any], is_free: bool
    ) -> Entry | None:
        name = (
            key if is_free and key not in meta and is_free_key(key, value) else escaped(place, key)
        )
        try:
            if type(key) is not str:
                TAGGED.encode(key)
            meta[name], form = pack_value(value, TAGGED)
        except InputError as error:
            self._notices.lost(f"{place}[{key!r}] is not stored: it holds {error}", kind=name)
            return None
        return key, name, form

    def _info(self, info: Mapping[Any, Any], meta: dict[str, Any]) -> tuple[Entry, ...]:
        listed = []
        for key, value in info.items():
            kind = type(value)
            known = self._plain_info.get((key, kind)) if type(key) is str else None
            if known is not None and key not in meta and is_plain_value(value):
                meta[key] = value
                listed.append(known)
            elif key != fields.RIDING_RELATIONS:
                entry = self._value("info", key, value, meta, key not in _RESULT_NAMES)
                listed += [entry] if entry else []
                if entry == (key, key, ""):
                    remember(self._plain_info, (key, kind), (key, key, ""))
        return tuple(listed)

    def _calculator(
        self,
        atoms: Any,
        extra: Mapping[str, Any] | None,
        own_results: bool,
        columns: dict[str, Array],
        meta: dict[str, Any],
    ) -> tuple[tuple[Entry, ...], str | None]:
        calculator, results = atoms.calc, extra or {}
        if calculator is None and not results:
            return (), None
        name = "unknown"
        if calculator is not None:
            name = calculators.name_of(calculator)
            own = calculators.current_results(atoms, calculator)
            if own_results:
                results = {**own, **results} if results else own
            if parameters := calculators.packed_parameters(calculator, self._notices):
                meta[fields.PARAMETERS] = parameters
            is_stale = not own and getattr(calculator, "results", None)
            if not is_stale and (electronic := calculators.packed_electronic(calculator)):
                meta[fields.ELECTRONIC] = electronic
            if self.method is None and name != "unknown":
                self.method = calculators.method_document(calculator, parameters)
        count = len(atoms)
        entries = [self._result(key, value, count, columns, meta) for key, value in results.items()]
        return tuple(filter(None, entries)), name

    def _result(
        self, key: Any, value: Any, count: int, columns: dict[str, Array], meta: dict[str, Any]
    ) -> Entry | None:
        if key in fields.RESULTS and (
            entry := _conventional_result(key, value, count, columns, meta)
        ):
            return entry
        if type(value) is np.ndarray and value.shape[:1] == (count,) and key not in _NEVER_PER_ATOM:
            return self._column("results", key, value, columns, key != "forces")
        return self._value("results", key, value, meta, key != "energy")


def _conventional_result(
    key: str, value: Any, count: int, columns: dict[str, Array], meta: dict[str, Any]
) -> Entry | None:
    """Fill the conventional name. Return an entry only if that gives the value back exactly."""
    name = fields.RESULTS[key].names[0]
    if name in ("pe", "free_energy") and type(value) in (float, np.float64):
        meta[name] = float(value)
        return key, name, "" if type(value) is float else "<f8"
    if (
        name == "fx"
        and type(value) is np.ndarray
        and (value.shape, value.dtype) == ((count, 3), _FLOAT64)
    ):
        columns |= vector_columns(FORCE, value)
        return key, name, "vectors"
    try:
        numbers = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    if numbers.dtype.kind not in "fiu":
        return None
    is_exact = type(value) is np.ndarray and value.dtype.char in "dfe" and value.dtype.isnative
    if name in ("pe", "free_energy") and numbers.size == 1:
        meta[name] = float(numbers.item())
        return (key, name, value.dtype.str) if isinstance(value, np.float32) else None
    if name == "stress" and numbers.shape in ((6,), (3, 3)):
        meta[name], form = pack_value(numbers if is_exact else numbers.astype(float))
        return (key, name, form) if is_exact else None
    # Always float64, so that a calculator's float32 on some frames does not change the layout.
    if name == "fx" and numbers.shape == (count, 3):
        columns |= vector_columns(FORCE, numbers.astype(np.float64))
        return (key, name, f"vectors:{numbers.dtype.str}") if is_exact else None
    if name in ("energies", "stresses") and numbers.shape[:1] == (count,):
        columns[name] = numbers.astype(np.float64)
        return (key, name, f"column:{numbers.dtype.str}") if is_exact else None
    return None


def _clock(info: Mapping[Any, Any]) -> tuple[int | None, float | None]:
    """A time counts only where its unit is stated, as it is on atoms read from a record."""
    step, time = info.get("timestep", info.get("step")), info.get("time")
    is_step = (
        isinstance(step, int | np.integer) and not isinstance(step, bool) and abs(int(step)) < 2**62
    )
    unit = info.get("time_unit")
    is_time = isinstance(time, float) and isinstance(unit, str) and unit == "ps"
    return int(step) if is_step else None, time if is_time else None
