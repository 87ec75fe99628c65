"""`Atoms` to frames."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np
from ase import Atoms

from molrec_bridge.adapter.field_list import Entry, FieldListWriter, Form, Row
from molrec_bridge.adapter.packing import is_plain_value, pack_value, vector_columns
from molrec_bridge.ase import calculators, fields
from molrec_bridge.ase.elements import Masses
from molrec_bridge.ase.fields import ARRAYS, MOMENTA_CORRECTION, Field, Holds
from molrec_bridge.ase.identity import IDENTITY_ARRAYS, Identity
from molrec_bridge.ase.internals import TAGGED, pack_constraints
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.units import REDUCED
from molrec_bridge.record.host import ASE

# Their length may happen to equal the number of atoms.
_NEVER_PER_ATOM = frozenset(
    {"stress", "dipole", "polarization", "dielectric_tensor", "eigenvalues", "occupations"}
    | {"kpoint_weights", "ibz_kpoints"}
)
_CLOCK_KEYS = frozenset({"step", "timestep", "time"})
# The bytes of a zero cell and origin, with no periodic axis.
_NO_BOX = bytes(72 + 24 + 3)


Meta = dict[str, Any]


class AtomsEncoder:
    """Never changes the atoms or their calculator, and never shares memory with them."""

    def __init__(self, notices: Notices, is_reduced: bool = False) -> None:
        """`is_reduced` says that the frames are for a record in reduced units."""
        self._notices, self._is_reduced = notices, is_reduced
        self._identity: Identity | None = None
        self._field_list = FieldListWriter(_field_list_document, TAGGED)
        #: The entries of `info` keys that, with a plain value of some type, are stored as they are.
        self._plain_info: dict[tuple[str, type], Entry] = {}
        self._last_box: tuple[bytes, Box | None] = _NO_BOX, None
        #: A summary of the first calculator that had a name.
        self.method: dict[str, Any] | None = None

    def encode(
        self,
        atoms: Atoms,
        results: Mapping[str, object] | None = None,
        own_results: bool = True,
        info: Mapping[Any, object] | None = None,
    ) -> Parts:
        """The atoms as a system, which is one object for as long as it is the same, and a state.

        `results` are added to the calculator's own, or without `own_results` replace them.
        `info` stands in for `atoms.info`.
        """
        if not isinstance(atoms, Atoms):
            raise InputError(f"expected ase.Atoms, not {type(atoms).__name__}")
        info = atoms.info if info is None else info
        block = Block.of({}, len(atoms))
        meta: Meta = {}
        identity = self._identity_of(atoms, info, meta)
        calculator_name, results = self._calculator(atoms, results, own_results, meta)
        # Results go first, so that they keep their names where the three dicts share a key.
        listed_results = self._results(results, block, meta)
        listed_arrays = self._arrays(atoms.arrays, identity, block, meta)
        listed_info = self._info(info, block, meta) if info else ()
        offset = atoms.get_celldisp()
        meta[fields.MANIFEST] = self._field_list.text(
            (listed_arrays, listed_info, listed_results),
            calculator_name,
            offset.shape,
            offset.dtype,
        )
        state = Frame.of({"atoms": block}, meta, self._box(atoms, offset))
        if not _CLOCK_KEYS.isdisjoint(info):
            state.step, state.time = _step_in(info), _time_in(info)
            if _time_unit_in(info) == REDUCED and not self._is_reduced:
                self._notices.assumed(
                    "the atoms were read in reduced (lj) units, and are stored as if in Å, eV "
                    "and amu; to keep reduced units, copy the frames with mrec convert"
                )
        return Parts(identity.system, state)

    def _identity_of(self, atoms: Atoms, info: Mapping[Any, object], meta: Meta) -> Identity:
        """`FixAtoms` is part of the identity. Other constraints go into `meta`."""
        free = None
        if atoms.constraints:
            free, text = pack_constraints(atoms.constraints, len(atoms), self._notices)
            if text:
                meta[fields.CONSTRAINTS] = text
        relations = info.get(fields.RELATIONS)
        arrays = {key: values for key, values in atoms.arrays.items() if key in IDENTITY_ARRAYS}
        if self._identity is None or not self._identity.matches(arrays, free, relations):
            self._identity = Identity(arrays, free, relations, self._notices)
        return self._identity

    def _box(self, atoms: Atoms, offset: Array) -> Box | None:
        cell, pbc, origin = atoms.cell.array, atoms.pbc, offset.astype(np.float64, copy=False)
        bits = cell.tobytes() + origin.tobytes() + pbc.tobytes()
        if bits != self._last_box[0]:
            box = None if bits == _NO_BOX else Box.of(cell.T.copy(), origin.flatten(), pbc.copy())
            self._last_box = bits, box
        return self._last_box[1]

    def _calculator(
        self, atoms: Atoms, extra: Mapping[str, object] | None, own_results: bool, meta: Meta
    ) -> tuple[str | None, Mapping[str, object]]:
        """Store what the calculator knows besides results. Return its name, and the results."""
        calculator, results = atoms.calc, extra or {}
        if calculator is None:
            return calculators.UNNAMED if results else None, results
        name = calculators.name_of(calculator)
        own = calculators.current_results(atoms, calculator)
        if own_results:
            results = {**own, **results} if results else own
        if parameters := calculators.packed_parameters(calculator, self._notices):
            meta[fields.PARAMETERS] = parameters
        is_stale = not own and getattr(calculator, "results", None)
        if not is_stale and (electronic := calculators.packed_electronic(calculator)):
            meta[fields.ELECTRONIC] = electronic
        if self.method is None and name != calculators.UNNAMED:
            self.method = calculators.method_document(calculator, parameters)
        return name, results

    def _results(
        self, results: Mapping[str, object], block: Block, meta: Meta
    ) -> tuple[Entry, ...]:
        listed = []
        for key, value in results.items():
            field = fields.RESULTS.get(key)
            entry = STORE[field.holds](field, value, block, meta) if field else None
            if entry is None:
                entry = self._other_result(key, value, block, meta)
            if entry is not None:
                listed.append(entry)
        return tuple(listed)

    def _other_result(self, key: str, value: object, block: Block, meta: Meta) -> Entry | None:
        may_be_per_atom = key not in _NEVER_PER_ATOM
        if may_be_per_atom and type(value) is np.ndarray and value.shape[:1] == (block.count,):
            return fields.PLACES["results"].add_column(block.columns, key, value, self._notices)
        return fields.PLACES["results"].add_value(meta, key, value, self._notices)

    def _arrays(
        self, arrays: Mapping[str, Array], identity: Identity, block: Block, meta: Meta
    ) -> tuple[Entry, ...]:
        listed = []
        for key, values in arrays.items():
            entry = identity.entries.get(key)
            if entry is None and key not in identity.absorbed:
                entry = self._array(key, values, identity, block, meta)
            if entry is not None:
                listed.append(entry)
        return tuple(listed)

    def _array(
        self, key: str, values: Array, identity: Identity, block: Block, meta: Meta
    ) -> Entry | None:
        if not isinstance(values, np.ndarray) or values.shape[:1] != (block.count,):
            raise InputError(f"arrays[{key!r}] needs one row for each of the {block.count} atoms")
        field, entry = fields.ARRAYS.get(key), None
        if key == "momenta":
            entry = store_momenta(values, block, identity.masses)
        elif field is not None and field.holds in STORE:
            entry = STORE[field.holds](field, values, block, meta)
        return entry or fields.PLACES["arrays"].add_column(
            block.columns, key, values, self._notices
        )

    def _info(self, info: Mapping[Any, object], block: Block, meta: Meta) -> tuple[Entry, ...]:
        listed = []
        for key, value in info.items():
            entry = self._plain_info.get((key, type(value))) if type(key) is str else None
            if entry is not None and key not in meta and is_plain_value(value):
                meta[key] = value
            else:
                entry = self._other_info(key, value, block, meta)
            if entry is not None:
                listed.append(entry)
        return tuple(listed)

    def _other_info(self, key: Any, value: object, block: Block, meta: Meta) -> Entry | None:
        if key == fields.RELATIONS:
            return None  # it is part of the identity
        field = fields.INFO.get(key)
        if field and (entry := STORE[field.holds](field, value, block, meta)):
            return entry
        entry = fields.PLACES["info"].add_value(meta, key, value, self._notices)
        if entry is not None and entry.name == key and not entry.packing:
            remember(self._plain_info, (key, type(value)), entry)
        return entry


def _field_list_document(
    arrays: list[Row],
    info: list[Row],
    results: list[Row],
    calculator: str | None,
    celldisp_shape: tuple[int, ...],
    celldisp_dtype: np.dtype[Any],
) -> dict[str, object]:
    return {
        "arrays": arrays,
        "info": info,
        "results": results,
        "calculator": calculator,
        "celldisp": [list(celldisp_shape), celldisp_dtype.str],
    }


def _step_in(info: Mapping[Hashable, object]) -> int | None:
    step = info.get("timestep", info.get("step"))
    if isinstance(step, bool) or not isinstance(step, int | np.integer):
        return None
    return int(step) if abs(int(step)) < 2**62 else None


def _time_in(info: Mapping[Hashable, object]) -> float | None:
    """A time counts only where its unit is stated, as it is on atoms read from a record."""
    time = info.get("time")
    return time if _time_unit_in(info) == "ps" and isinstance(time, float) else None


def _time_unit_in(info: Mapping[Hashable, object]) -> str | None:
    unit = info.get("time_unit")
    return unit if isinstance(unit, str) else None


_FLOAT64 = np.dtype(np.float64)
_NO_NUMBERS = np.empty((0, 0, 0))
# Making an entry for every field of every frame would slow down writing.
_entry = cache(Entry)
_MOMENTA = ARRAYS["momenta"]
_MOMENTA_ENTRY = Entry(_MOMENTA.key, _MOMENTA.names[0], Form.MOMENTA)


def _numbers(value: object) -> Array:
    """The value as an array of real numbers, or else an array that fits no field."""
    try:
        numbers = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return _NO_NUMBERS
    return numbers if numbers.dtype.kind in "fiu" else _NO_NUMBERS


def _is_float_array(value: object) -> bool:
    """Whether float64 and the name of the dtype give the value back."""
    return type(value) is np.ndarray and value.dtype.char in "dfe" and value.dtype.isnative


def _store_vectors(field: Field, value: object, atoms: Block, meta: Meta) -> Entry | None:
    shape = atoms.count, 3
    if type(value) is np.ndarray and value.dtype == _FLOAT64 and value.shape == shape:
        atoms.columns |= vector_columns(field.names, value)
        return _entry(field.key, field.names[0], Form.VECTORS)
    numbers = _numbers(value)
    if numbers.shape != shape:
        return None
    # Always float64, so that a calculator's float32 on some frames does not change the layout.
    atoms.columns |= vector_columns(field.names, numbers.astype(np.float64))
    if field.place == "results" and _is_float_array(value):
        return _entry(field.key, field.names[0], Form.VECTORS, numbers.dtype.str)
    return None


def _store_rows(field: Field, value: object, atoms: Block, meta: Meta) -> Entry | None:
    numbers, (name,) = _numbers(value), field.names
    if numbers is _NO_NUMBERS or numbers.shape[:1] != (atoms.count,):
        return None
    atoms.columns[name] = numbers.astype(np.float64)
    if not _is_float_array(value):
        return None
    return _entry(field.key, name, Form.COLUMN, numbers.dtype.str)


def _store_number(field: Field, value: object, atoms: Block, meta: Meta) -> Entry | None:
    (name,) = field.names
    if type(value) is float:
        meta[name] = value
        return _entry(field.key, name, Form.VALUE)
    if type(value) is np.float64 or type(value) is np.float32:
        meta[name], packing = pack_value(value)
        return _entry(field.key, name, Form.VALUE, packing)
    numbers = _numbers(value)
    if numbers.size == 1:
        meta[name] = float(numbers.item())
    return None


def _store_tensor(field: Field, value: object, atoms: Block, meta: Meta) -> Entry | None:
    numbers, (name,) = _numbers(value), field.names
    if numbers.shape not in ((6,), (3, 3)):
        return None
    is_exact = _is_float_array(value)
    meta[name], packing = pack_value(numbers if is_exact else numbers.astype(float))
    return _entry(field.key, name, Form.VALUE, packing) if is_exact else None


def store_momenta(momenta: Array, atoms: Block, masses: Masses) -> Entry | None:
    if momenta.shape[1:] != (3,) or momenta.dtype.kind not in "fiu":
        return None
    velocities, correction = masses.velocities(np.ascontiguousarray(momenta, np.float64))
    atoms.columns |= vector_columns(_MOMENTA.names, velocities)
    if correction is None or momenta.dtype != _FLOAT64 or type(momenta) is not np.ndarray:
        return None
    atoms.columns[MOMENTA_CORRECTION] = correction
    return _MOMENTA_ENTRY


#: Momenta also need the masses, and what says what the atoms are is stored by `Identity`.
STORE: dict[Holds, Callable[[Field, object, Block, Meta], Entry | None]] = {
    Holds.VECTORS: _store_vectors,
    Holds.ROWS: _store_rows,
    Holds.NUMBER: _store_number,
    Holds.TENSOR: _store_tensor,
}


def to_frame(atoms: Atoms, *, strict: bool = False) -> Frame:
    """The atoms as a frame, from which `to_atoms` gets them back exactly.

    Parameters
    ----------
    atoms : ase.Atoms
        With its calculator's results, its constraints and its `info`.
    strict : bool
        Raise an error, rather than warn, if something cannot be stored.

    Returns
    -------
    Frame
        In Å, ps and eV, as its `units` say.
    """
    frame = AtomsEncoder(Notices(strict)).encode(atoms).joined()
    frame.units = ASE.units
    return frame
