"""Frames to `Atoms`."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from molrec_bridge.adapter.field_list import Entry, Form
from molrec_bridge.adapter.packing import vectors
from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import AtomsPlacement, PlaceName, placement_of
from molrec_bridge.ase.identity import IDENTITY_NAMES, IdentityArrays, foreign_column
from molrec_bridge.ase.internals import TAGGED, new_atoms, single_point, unpack_constraints
from molrec_bridge.errors import MALFORMED, FormatError, InputError, MolRecError, Notices
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Box, Frame, Parts
from molrec_bridge.model.checks import check_labels
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import GUESSED_KEY, VELOCITY
from molrec_bridge.model.transforms import rescaler_for_host, units_of
from molrec_bridge.model.units import REDUCED, Units, check_units, expand
from molrec_bridge.record.host import ASE
from molrec_bridge.record.reader import with_aligned_joined

# A stress or a dipole, which are common enough to be spared the parsing of their packing.
_FLOAT_VECTORS = "<f8[6]", "<f8[3]"
_NO_ORIGIN = bytes(24)
# ASE writes a blank string as no column at all, in an extended XYZ file that it cannot read.
_OFTEN_BLANK = frozenset({"altloc", "icode", "chain", "segid"})
# The key that asks for each `info` entry of the clock.
CLOCK_KEYS = {"step": "step", "time": "time", "time_unit": "time"}


Getter = Callable[[Frame, IdentityArrays], Any]


class Getters(NamedTuple):
    """How to fill the three dicts, for every frame that has one set of fields."""

    placement: AtomsPlacement
    arrays: list[tuple[Hashable, Getter]]
    info: list[tuple[Hashable, Getter]]
    results: list[tuple[Hashable, Getter]]


class OpenFrame(NamedTuple):
    """A frame, with what it takes to make any one of the values of its `Atoms`."""

    frame: Frame
    getters: Getters
    identity: IdentityArrays
    is_reduced: bool

    def has_positions(self) -> bool:
        block = self.frame.blocks["atoms"]
        columns = block.columns
        return ("x" in columns and "y" in columns) or "xyz" in columns or not block.count

    def value(self, place: PlaceName, entry: Entry) -> Any:
        return getter(place, entry, self.is_reduced)(self.frame, self.identity)

    def clock(self) -> dict[str, object]:
        """The step and time for `info`, unless the frame lists its own entries there."""
        clock: dict[str, object] = {}
        if self.getters.placement.is_listed:
            return clock
        if self.frame.step is not None:
            clock["step"] = self.frame.step
        if self.frame.time is not None:
            clock |= {"time": self.frame.time, "time_unit": REDUCED if self.is_reduced else "ps"}
        return clock


class AtomsDecoder:
    """Makes `Atoms` of frames that are in ASE's units, or that are in reduced units.

    `where` names the frames in messages. With `keys`, only those arrays, `info` entries and
    results are given.
    """

    def __init__(
        self,
        where: str,
        notices: Notices,
        keys: Collection[str] | None = None,
        is_reduced: bool = False,
    ) -> None:
        self._where, self._notices, self._is_reduced = where, notices, is_reduced
        self._keys = None if keys is None else {*keys, "numbers", "positions"}
        self._getters: dict[Hashable, Getters] = {}
        #: The last system that frames shared, and what follows from it.
        self._shared: tuple[Frame, IdentityArrays] | None = None

    def decode(self, parts: Parts) -> Atoms:
        try:
            opened = self.open(parts)
            if not opened.has_positions():
                raise InputError(
                    f"{self._where} has atoms without positions, which ASE cannot hold; "
                    "open it in MDAnalysis, or pick frames that have them"
                )
            return self.assemble(opened)
        except MALFORMED:
            with self.reporting():  # entered only now, since it would slow down every frame
                raise

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Report fields of the wrong form, wherever the code that reads them trips."""
        try:
            yield
        except MolRecError:
            raise
        except MALFORMED as error:
            problem = f"{self._where}: a frame does not make an Atoms ({error!r})"
            raise FormatError(problem) from error

    def open(self, parts: Parts) -> OpenFrame:
        frame = parts.joined()
        if "atoms" not in frame.blocks:
            raise InputError(f"{self._where} has no atoms; it holds the blocks {list(frame)}")
        block, meta = frame.blocks["atoms"], frame.meta
        names = tuple(block.columns), tuple(meta)
        signature = meta.get(fields.MANIFEST), meta.get(GUESSED_KEY), names
        getters = self._getters.get(signature)
        if getters is None:
            getters = remember(self._getters, signature, self._getters_for(frame))
        return OpenFrame(frame, getters, self._identity(parts, frame), self._is_reduced)

    def assemble(self, opened: OpenFrame) -> Atoms:
        """For a kind of frame that is known to have positions."""
        frame, getters, identity, _ = opened
        block, meta, placement = frame.blocks["atoms"], frame.meta, getters.placement
        arrays = {key: get(frame, identity) for key, get in getters.arrays}
        if not placement.is_listed and self._keys is None:
            for name in _OFTEN_BLANK.intersection(arrays):
                if (arrays[name] == "").all():
                    del arrays[name]
        relations = None
        if len(frame.blocks) > 1 and self.is_wanted(fields.RELATIONS):
            relations = identity.relations(but=placement.relations_in_arrays)
        if relations:
            arrays[fields.LABELS] = np.arange(block.count)
        atoms = _atoms_of(arrays, frame.box, placement)
        if "free" in block.columns or fields.CONSTRAINTS in meta:
            text = meta.get(fields.CONSTRAINTS) if placement.is_listed else None
            atoms.constraints = unpack_constraints(block.get("free"), text, placement.is_listed)
        if getters.results or placement.calculator is not None:
            results = {key: get(frame, identity) for key, get in getters.results}
            atoms.calc = _calculator(atoms, results, frame, placement)
        for key, get in getters.info:
            atoms.info[key] = get(frame, identity)
        if relations:
            atoms.info[fields.RELATIONS] = relations
        if self._is_reduced:
            atoms.info[fields.UNITS] = REDUCED
        if not placement.is_listed:
            clock = opened.clock()
            atoms.info.update({k: clock[k] for k in clock if self.is_wanted(CLOCK_KEYS[k])})
        return atoms

    def _identity(self, parts: Parts, frame: Frame) -> IdentityArrays:
        system, state = parts
        has_own = len(state.blocks) > 1 or not IDENTITY_NAMES.isdisjoint(columns_of(state))
        if system is None or has_own:
            return IdentityArrays(frame, self._where, self._notices, False)
        if self._shared is None or self._shared[0] is not system:
            self._shared = system, IdentityArrays(frame, self._where, self._notices, True)
        return self._shared[1]

    def _getters_for(self, frame: Frame) -> Getters:
        placement = placement_of(frame)
        by_place = {
            place: [
                (entry.key, getter(place, entry, self._is_reduced))
                for entry in entries
                if self.is_wanted(entry.key)
            ]
            for place, entries in placement.entries.items()
        }
        return Getters(placement, **by_place)

    def is_wanted(self, key: Hashable) -> bool:
        return self._keys is None or key in self._keys


def _atoms_of(arrays: dict[Hashable, Array], box: Box | None, placement: AtomsPlacement) -> Atoms:
    """Atoms with these very arrays, in this box."""
    atoms = new_atoms()
    atoms.arrays = arrays
    if box is not None:
        atoms.cell.array[...] = box.vectors.T
        atoms.pbc[...] = box.boundary
    if placement.celldisp is not None or (box is not None and box.origin.tobytes() != _NO_ORIGIN):
        shape, dtype = placement.celldisp or ((3, 1), "f8")
        origin = np.zeros(3) if box is None else box.origin
        atoms.set_celldisp(origin.reshape(shape).astype(dtype))
    return atoms


def _calculator(
    atoms: Atoms, results: dict[Hashable, object], frame: Frame, placement: AtomsPlacement
) -> SinglePointCalculator:
    """It keeps a copy of the atoms, by which it tells when the results have gone stale."""
    arrays = {key: values.copy() for key, values in atoms.arrays.items()}
    twin = _atoms_of(arrays, frame.box, placement)
    if atoms.constraints:
        twin.constraints = copy.deepcopy(atoms.constraints)
    meta = frame.meta if placement.is_listed else {}
    parameters, electronic = meta.get(fields.PARAMETERS), meta.get(fields.ELECTRONIC)
    return single_point(twin, placement.calculator, results, parameters, electronic)


@functools.lru_cache(maxsize=1024)
def getter(place: fields.PlaceName, entry: Entry, is_reduced: bool) -> Getter:
    """The form is looked at here, once for each kind of frame, and not again."""
    name, unpack = entry.name, entry.unpacker(TAGGED)
    match entry.form:
        case Form.MOMENTA:
            return lambda frame, identity: identity.exact_momenta(frame.blocks["atoms"])
        case Form.VECTORS if name == VELOCITY[0]:
            return lambda frame, identity: identity.foreign_momenta(frame["atoms"], is_reduced)
        case Form.VECTORS:
            names, dtype = fields.BY_NAME[name].names, entry.packing
            if dtype:
                return lambda frame, _: vectors(frame.blocks["atoms"].columns, names).astype(dtype)
            return lambda frame, _: vectors(frame.blocks["atoms"].columns, names)
        case Form.LAMMPS:
            return lambda _, identity: identity.array(entry)
        case Form.IDENTITY | Form.FOREIGN_COLUMN if name in IDENTITY_NAMES:
            return lambda _, identity: identity.array(entry)
        case Form.FOREIGN_COLUMN:
            return lambda frame, _: foreign_column(frame.blocks["atoms"].columns[name])
        case Form.COLUMN | Form.IDENTITY:
            return lambda frame, _: unpack(frame.blocks["atoms"].columns[name])
        case Form.FOREIGN_VALUE if place == "results":
            return lambda frame, _: _foreign_numbers(frame.meta[name])
        case Form.VALUE if not entry.packing:
            return lambda frame, _: frame.meta[name]
        case Form.VALUE if entry.packing in _FLOAT_VECTORS:
            return lambda frame, _: np.array(frame.meta[name], np.float64)
    return lambda frame, _: unpack(frame.meta[name])


def _foreign_numbers(stored: object) -> Array | float:
    """An energy or a stress, in the type and shape that ASE's calculators give."""
    numbers = np.array(stored, np.float64)
    if numbers.size == 9:
        return numbers.reshape(3, 3)
    return numbers if numbers.ndim else float(numbers)


def to_atoms(frame: Frame, *, units: Mapping[str, str] | str | None = None) -> Atoms:
    """A frame as atoms, converted to ASE's units.

    Parameters
    ----------
    frame : Frame
        One read from a record knows its units. One that states none is taken to be in ASE's.
    units : mapping or str, optional
        The frame's units, such as ``{"length": "nm"}`` or a LAMMPS style, overriding
        `frame.units`. A column that states a unit of its own keeps it.

    Returns
    -------
    ase.Atoms
        Numbers in reduced units are left as they are, with a warning.
    """
    check_labels(frame)
    check_units(units or {}, may_be_a_records=True)
    given, where, notices = expand(units or {}), "the frame", Notices()
    stated = units_of(frame, otherwise=Units({}) if given else ASE.units, override=given)
    rescale = rescaler_for_host(stated, ASE.units, where, notices)
    decoder = AtomsDecoder(where, notices, is_reduced=stated.is_reduced)
    return decoder.decode(rescale(Parts(None, with_aligned_joined(frame))))
