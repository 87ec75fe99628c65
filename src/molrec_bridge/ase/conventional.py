"""Storing the per-frame fields of the table under their conventional names.

Each function fills the conventional name if the value is fit for it. It returns an entry only
if that gives the value back exactly; otherwise the encoder stores the value a second time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.adapter.packing import pack_value, vector_columns
from molrec_bridge.ase.fields import ARRAYS, MOMENTA_CORRECTION, Field, Holds
from molrec_bridge.ase.momenta import Masses
from molrec_bridge.model import Array, Block

Meta = dict[str, Any]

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
