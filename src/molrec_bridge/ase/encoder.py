"""`Atoms` to frames."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from molrec_bridge.adapter.field_list import Entry, FieldListWriter, Form
from molrec_bridge.adapter.packing import is_plain_value, pack_value, vector_columns
from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import MOMENTA_CORRECTION, PLACES, Field, Holds
from molrec_bridge.ase.identity import IDENTITY_ARRAYS, Identity, Masses
from molrec_bridge.ase.internals import TAGGED, current_results, pack_constraints, packed_electronic
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.quantities import VELOCITY
from molrec_bridge.model.tagged import PLAIN, dump_json
from molrec_bridge.model.units import PRESETS, REDUCED, Units
from molrec_bridge.record.host import ASE, Host

# Their length may happen to equal the number of atoms.
_NEVER_PER_ATOM = {
    k for k, e in fields.RESULT_EXTENTS.items() if not e.is_per_atom and any(e.shapes)
}
_NEVER_PER_ATOM |= {"eigenvalues", "occupations", "kpoint_weights", "ibz_kpoints"}
_CLOCK_KEYS = frozenset({"step", "timestep", "time"})
# The bytes of a zero cell and origin, with no periodic axis.
_NO_BOX = bytes(72 + 24 + 3)
_METHOD_TYPES = {
    "classical": "emt eam lennardjones lj morsepotential tip3p tip4p tersoff lammps lammpslib "
    "lammpsrun gulp amber gromacs kim acn",
    "ml": "mace macecalculator nequip nequipcalculator chgnet chgnetcalculator dp deepmd",
    "electronic_structure": "vasp gpaw aims castep espresso abinit cp2k siesta nwchem gaussian "
    "orca psi4 qchem turbomole octopus elk exciting onetep openmx dftb mopac crystal qbox",
}
_FLOAT64 = np.dtype(np.float64)
_NO_NUMBERS = np.empty((0, 0, 0))
# Making an entry for every field of every frame would slow down writing.
_entry = cache(Entry)
_MOMENTA_ENTRY = Entry("momenta", VELOCITY[0], Form.MOMENTA)
_VECTOR_ENTRIES = {
    field.key: Entry(field.key, field.names[0], Form.VECTORS)
    for field in fields.FIELDS
    if field.holds is Holds.VECTORS
}
_REDUCED_ASE = replace(ASE, units=Units(PRESETS[REDUCED]))
_MIXED_UNITS = (
    "atoms in reduced (lj) units cannot be taken for, or go with, atoms in Å and eV; "
    f"info[{fields.UNITS!r}] = {REDUCED!r} is what marks them as reduced"
)


Meta = dict[str, Any]


def _is_marked_reduced(info: Mapping[Any, object]) -> bool:
    return fields.UNITS in info and info[fields.UNITS] == REDUCED


def host_for(atoms: object) -> Host:
    """ASE, with the units that these atoms are in."""
    return _REDUCED_ASE if _is_marked_reduced(getattr(atoms, "info", {})) else ASE


class AtomsEncoder:
    """Never changes the atoms or their calculator, and never shares memory with them."""

    def __init__(self, notices: Notices, is_reduced: bool = False) -> None:
        """`is_reduced` says that the frames are for a record in reduced units."""
        self._notices, self._is_reduced = notices, is_reduced
        self._identity: Identity | None = None
        self._field_list = FieldListWriter(fields.manifest_document, TAGGED)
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
        info: Mapping[Hashable, object] | None = None,
    ) -> Parts:
        """The atoms as a system, which is one object for as long as it is the same, and a state.

        `results` are added to the calculator's own, or without `own_results` replace them.
        `info` stands in for `atoms.info`.
        """
        if not isinstance(atoms, Atoms):
            raise InputError(f"expected ase.Atoms, not {type(atoms).__name__}")
        info = atoms.info if info is None else info
        if _is_marked_reduced(info) != self._is_reduced:
            raise InputError(_MIXED_UNITS)
        arrays = atoms.arrays
        block = Block.of({}, len(arrays["positions"]))
        meta: Meta = {}
        identity = self._identity_of(atoms, info, meta)
        calculator, results = self._calculator(atoms, results, own_results, meta)
        of_results, of_arrays, of_info = [], [], []
        # Results go first, so that they keep their names where the three dicts share a key.
        for key, value in results.items():
            store = _STORE_RESULT.get(key)
            entry = store(value, block, meta) if store else None
            if entry := entry or self._other_result(key, value, block, meta):
                of_results.append(entry)
        for key, values in arrays.items():
            if key in identity.absorbed:
                continue
            entry = identity.entries.get(key)
            if entry := entry or self._array(key, values, identity, block, meta):
                of_arrays.append(entry)
        for info_key, value in info.items():
            if entry := self._info(info_key, value, block, meta):
                of_info.append(entry)
        listed = tuple(of_arrays), tuple(of_info), tuple(of_results)
        offset = atoms.get_celldisp()
        meta[fields.MANIFEST] = self._field_list.text(
            listed, calculator, offset.shape, offset.dtype
        )
        state = Frame.of({"atoms": block}, meta, self._box(atoms, offset))
        if not _CLOCK_KEYS.isdisjoint(info):
            self._set_clock(state, info)
        return Parts(identity.system, state)

    def _set_clock(self, state: Frame, info: Mapping[Hashable, object]) -> None:
        """A time counts only where its unit is stated, as it is on atoms read from a record."""
        step, time = info.get("timestep", info.get("step")), info.get("time")
        if isinstance(step, int | np.integer) and type(step) is not bool and abs(int(step)) < 2**62:
            state.step = int(step)
        unit, own_unit = info.get("time_unit"), REDUCED if self._is_reduced else "ps"
        if isinstance(unit, str) and unit == own_unit and isinstance(time, float):
            state.time = time

    def _identity_of(self, atoms: Atoms, info: Mapping[Hashable, object], meta: Meta) -> Identity:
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
            # ASE hands out a copy of the origin.
            box = None if bits == _NO_BOX else Box.of(cell.T.copy(), origin.ravel(), pbc.copy())
            self._last_box = bits, box
        return self._last_box[1]

    def _calculator(
        self, atoms: Atoms, extra: Mapping[str, object] | None, own_results: bool, meta: Meta
    ) -> tuple[str | None, Mapping[str, object]]:
        """Store what the calculator knows besides results. Return its name, and the results."""
        calculator, results = atoms.calc, extra or {}
        if calculator is None:
            return fields.UNNAMED if results else None, results
        name = str(getattr(calculator, "name", None) or type(calculator).__name__.lower())
        own = current_results(atoms, calculator)
        if own and own_results and len(own) < len(calculator.results):
            self._notices.lost(
                "the dipole of wrapped atoms is not stored, since wrapping has changed it"
            )
        if own_results:
            results = {**own, **results} if results else own
        given, parameters = getattr(calculator, "parameters", None), ""
        if given and isinstance(given, Mapping):
            meta[fields.PARAMETERS] = parameters = _packed_parameters(given, self._notices)
        is_stale = not own and getattr(calculator, "results", None)
        if not is_stale and (electronic := packed_electronic(calculator)):
            meta[fields.ELECTRONIC] = electronic
        if self.method is None and name != fields.UNNAMED:
            self.method = _method_document(name, parameters)
        return name, results

    def _other_result(self, key: str, value: object, block: Block, meta: Meta) -> Entry | None:
        """One that no conventional field gives back."""
        may_be_per_atom = key not in _NEVER_PER_ATOM
        if may_be_per_atom and type(value) is np.ndarray and value.shape[:1] == (block.count,):
            return PLACES["results"].add_column(block.columns, key, value, self._notices)
        return PLACES["results"].add_value(meta, key, value, self._notices)

    def _array(
        self, key: str, values: Array, identity: Identity, block: Block, meta: Meta
    ) -> Entry | None:
        if not isinstance(values, np.ndarray) or values.shape[:1] != (block.count,):
            raise InputError(f"arrays[{key!r}] needs one row for each of the {block.count} atoms")
        entry = None
        if key == "momenta":
            entry = _store_momenta(values, block, identity.masses, self._is_reduced)
        elif store := _STORE_ARRAY.get(key):
            entry = store(values, block, meta)
        return entry or PLACES["arrays"].add_column(block.columns, key, values, self._notices)

    def _info(self, key: Any, value: object, block: Block, meta: Meta) -> Entry | None:
        entry = self._plain_info.get((key, type(value))) if type(key) is str else None
        if entry is not None and key not in meta and is_plain_value(value):
            meta[entry.name] = value
            return entry
        if key == fields.RELATIONS:
            return None  # it is part of the identity
        if self._is_reduced and key == fields.UNITS:
            return None  # the record's units say it
        store = _STORE_INFO.get(key)
        if store and (entry := store(value, block, meta)):
            return entry
        entry = PLACES["info"].add_value(meta, key, value, self._notices)
        if entry is not None and entry.name == key and not entry.packing:
            remember(self._plain_info, (key, type(value)), entry)
        return entry


def _packed_parameters(parameters: Mapping[object, Any], notices: Notices) -> str:
    kept = {}
    for key, value in parameters.items():
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        try:
            try:
                kept[str(key)] = TAGGED.encode(value)
            except InputError:
                if not hasattr(value, "todict"):
                    raise
                kept[str(key)] = TAGGED.encode(value.todict())
        except InputError as error:
            notices.lost(f"the calculator's parameter {key!r} is not stored: it holds {error}")
    return dump_json(list(kept.items()))


def _method_document(name: str, parameters: str) -> dict[str, Any] | None:
    """A summary for the `method` section. The exact parameters are with each frame."""
    if name == SinglePointCalculator.name:
        return None
    kind = next((k for k, names in _METHOD_TYPES.items() if name.lower() in names.split()), "ase")
    document = {"type": kind, "description": f"ASE calculator {name}", "engine": {"name": name}}
    if parameters and len(parameters) < 1 << 16:
        document["parameters"] = plain_json(dict(TAGGED.loads(parameters)))
    return document


def plain_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a document can show as they are, with arrays and tuples as lists."""
    shown = {}
    for key, value in values.items():
        value = value.tolist() if hasattr(value, "tolist") else value
        with contextlib.suppress(InputError):
            shown[str(key)] = PLAIN.encode(list(value) if isinstance(value, tuple) else value)
    return shown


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
        return _VECTOR_ENTRIES[field.key]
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
    if type(value) in (float, np.float64, np.float32):
        meta[name], packing = (value, "") if type(value) is float else pack_value(value)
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


def _store_momenta(momenta: Array, atoms: Block, masses: Masses, is_reduced: bool) -> Entry | None:
    if momenta.shape[1:] != (3,) or momenta.dtype.kind not in "fiu":
        return None
    velocities, correction = masses.velocities(np.ascontiguousarray(momenta, np.float64))
    if is_reduced:
        # ASE's unit of time follows from its length, energy and mass, as the reduced one does.
        velocities, correction = velocities / fields.VELOCITY_TO_ANGSTROM_PER_PS, None
    atoms.columns |= vector_columns(VELOCITY, velocities)
    if correction is None or momenta.dtype != _FLOAT64 or type(momenta) is not np.ndarray:
        return None
    atoms.columns[MOMENTA_CORRECTION] = correction
    return _MOMENTA_ENTRY


# Each fills the conventional name if the value is fit for it, and gives an entry only if that gives
# the value back exactly; otherwise the value is stored a second time. Momenta also need the
# masses, and what says what the atoms are is stored by `Identity`.
_STORE: dict[Holds, Callable[[Field, object, Block, Meta], Entry | None]] = {
    Holds.VECTORS: _store_vectors,
    Holds.ROWS: _store_rows,
    Holds.NUMBER: _store_number,
    Holds.TENSOR: _store_tensor,
}


def _stores(place: Mapping[str, Field]) -> dict[str, Callable[[object, Block, Meta], Entry | None]]:
    return {key: partial(_STORE[f.holds], f) for key, f in place.items() if f.holds in _STORE}


_STORE_RESULT, _STORE_ARRAY, _STORE_INFO = map(
    _stores, (fields.RESULTS, fields.ARRAYS, fields.INFO)
)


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
        In Å, ps and eV, or in the reduced units that the atoms were read in, as its `units` say.
    """
    units = host_for(atoms).units
    frame = AtomsEncoder(Notices(strict), units.is_reduced).encode(atoms).joined()
    frame.units = units
    return frame
