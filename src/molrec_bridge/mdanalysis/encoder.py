"""An AtomGroup at its current Timestep as a frame."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from MDAnalysis import AtomGroup
from MDAnalysis.coordinates.base import ProtoReader
from MDAnalysis.coordinates.timestep import Timestep

from molrec_bridge.adapter.field_list import Entry, FieldListWriter, Form, Place
from molrec_bridge.adapter.packing import pack_value, vector_columns
from molrec_bridge.errors import InputError, Notices, cut_short
from molrec_bridge.mdanalysis import fields, internals
from molrec_bridge.mdanalysis.fields import Data
from molrec_bridge.mdanalysis.topology import encode_topology
from molrec_bridge.model import Array, Block, Box, Frame, Parts, same_array
from molrec_bridge.model.box import box_and_raw
from molrec_bridge.model.quantities import (
    COLUMN_DTYPES,
    COLUMN_QUANTITIES,
    FRAME_KEYS,
    IDENTITY_COLUMNS,
    KEY_QUANTITIES,
    QUANTITY_OF,
    SCALAR,
    TENSOR_SHAPES,
    Shape,
)
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.model.transforms import select_atoms
from molrec_bridge.record.sequence import pick_frames

_DATA = Place("ts.data", "mda_data", taken_columns=IDENTITY_COLUMNS, spell=PLAIN.dumps)
_INTEGERS = (int, np.integer)
_NUMBERS = (float, np.floating, *_INTEGERS)


class GroupEncoder:
    """Encodes the topology again only when it, or the choice of atoms, has changed."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._field_list = FieldListWriter(lambda rows: rows)
        self._watch: internals.TopologyWatch | None = None
        #: The topology of the Universe, and of the group.
        self._whole = self._system = Frame()
        self._indices: Array | None = None
        #: The group's indices, or None if it is all the atoms in order.
        self._rows: Array | None = None
        #: The last dimensions as bytes, their box, and the dimensions if the box is not exact.
        self._cell: tuple[bytes, Box | None, Array | None] = b"", None, None
        self._interval: tuple[ProtoReader | None, float | None] = None, None

    def system(self, group: AtomGroup) -> Frame:
        universe, indices = group.universe, group.ix
        if self._watch is None or not self._watch.covers(universe):
            self._whole = encode_topology(universe, self._notices)
            self._watch, self._indices = internals.TopologyWatch(universe), None
        if self._indices is None or not same_array(indices, self._indices):
            self._indices = indices
            if np.array_equal(indices, np.arange(self._whole["atoms"].count)):
                self._rows, self._system = None, self._whole
            else:
                self._rows = indices
                self._system = select_atoms(Parts(None, self._whole), indices).state
        return self._system

    def encode(self, group: AtomGroup) -> Parts:
        system, reader = self.system(group), group.universe.trajectory
        if self._interval[0] is not reader:
            _refuse_native_units(reader)
            self._interval = reader, _stated_interval(reader.ts)
        ts = reader.ts
        block = Block.of(self._motion(ts), system.blocks["atoms"].count)
        frame = Frame.of({"atoms": block}, {fields.SOURCE_FRAME: int(ts.frame)})
        data = dict(ts.data)
        if self._interval[1] is not None:
            data.setdefault("dt", self._interval[1])
        listed = _move_clock(data, ts.frame, frame)
        self._move_box(ts, data, frame)
        for key, value in data.items():
            if entry := self._add_datum(key, value, ts.n_atoms, frame):
                listed.append(entry)
        frame.meta[fields.MANIFEST] = self._field_list.text((tuple(listed),))
        return Parts(system, frame)

    def _motion(self, ts: Timestep) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        for field in fields.MOTION:
            if getattr(ts, field.flag):
                values = getattr(ts, field.attribute)
                if self._rows is not None:
                    values = values.take(self._rows, axis=0)
                columns |= vector_columns(field.columns, values)
        return columns

    def _move_box(self, ts: Timestep, data: Data, frame: Frame) -> None:
        """Give the frame its box, with the origin taken out of `data`."""
        dimensions = ts.dimensions
        if dimensions is None:
            if np.shape(data.get(fields.TURNED_CELL, ())) == (3, 3):
                vectors = np.transpose(data.pop(fields.TURNED_CELL))
                frame.box = Box(vectors, data.pop(fields.ORIGIN, None))
            return
        bits = dimensions.tobytes()
        if bits != self._cell[0]:
            self._cell = bits, *box_and_raw(dimensions)
        _, frame.box, raw = self._cell
        if raw is not None:
            frame.meta[fields.RAW_DIMENSIONS] = raw
        if frame.box is not None and _is_origin(data.get(fields.ORIGIN)):
            frame.box = Box(frame.box.vectors, data.pop(fields.ORIGIN), frame.box.boundary)

    def _add_datum(self, key: Hashable, value: object, atoms: int, frame: Frame) -> Entry | None:
        """A conventional quantity keeps its name: `ts.data` has those when read from a record."""
        name = ""
        if not isinstance(value, np.ndarray) or not _is_per_atom(key, value.shape, atoms):
            if key in KEY_QUANTITIES:
                usual_type = float if QUANTITY_OF[str(key)].nature is SCALAR else np.ndarray
                name = str(key) if isinstance(value, usual_type) else ""
            return _DATA.add_value(frame.meta, key, value, self._notices, name)
        if key in COLUMN_QUANTITIES and key not in COLUMN_DTYPES:
            name = str(key)
        elif key in self._system.blocks["atoms"].columns:
            name = _DATA.escaped(key)
        rows = value if self._rows is None else value[self._rows]
        return _DATA.add_column(frame.blocks["atoms"].columns, key, rows, self._notices, name)


def _is_per_atom(key: Hashable, shape: Shape, atoms: int) -> bool:
    """With three atoms, a vector or a tensor of the whole frame looks like a row for each."""
    if shape[:1] != (atoms,) or key in (fields.ORIGIN, fields.ROTATION):
        return False
    is_for_frame = key in FRAME_KEYS and QUANTITY_OF[str(key)].nature is not SCALAR
    return not (is_for_frame and shape in ((3,), *TENSOR_SHAPES))


def _is_origin(value: object) -> bool:
    """Whether a box can hold the value exactly. A zero origin would not be given back."""
    if not isinstance(value, np.ndarray):
        return False
    return value.shape == (3,) and value.dtype == np.float64 and bool(value.any())


def _stated_interval(ts: Timestep) -> float | None:
    """The time between frames, unless MDAnalysis would only make one up."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        interval: float = ts.dt
    # An interval that the reader knows is kept in `data`, and one that is made up is not.
    return interval if "dt" in ts.data else None


def _move_clock(data: Data, number: int, frame: Frame) -> list[Entry]:
    """Move step, time and dt out of `data`, where the conventional names hold them exactly."""
    listed = []
    step, time, interval = data.get("step"), data.get("time"), data.get("dt")
    if isinstance(step, _INTEGERS) and abs(int(step)) < 2**62:
        frame.step = int(step)
        listed.append(_clock_entry("step", pack_value(data.pop("step"))[1]))
    if isinstance(interval, _NUMBERS):
        frame.meta["dt"] = float(interval)
        listed.append(_clock_entry("dt", _float_packing(data.pop("dt"))))
    offset = data.get("time_offset", 0)
    if isinstance(time, _NUMBERS):
        frame.time = float(time + offset)
        if not offset:
            listed.append(_clock_entry("time", _float_packing(data.pop("time"))))
    elif time is None and isinstance(interval, _NUMBERS):
        frame.time = float(interval * number + offset)
    return listed


@functools.cache
def _clock_entry(key: str, packing: str) -> Entry:
    return Entry(key, key, Form.CLOCK, packing)


def _float_packing(value: object) -> str:
    """How to get back a number that is stored as a float."""
    return fields.AS_INTEGER if type(value) is int else pack_value(value)[1]


def _refuse_native_units(reader: ProtoReader) -> None:
    if getattr(reader, "convert_units", True) is not False:
        return
    for quantity in ("length", "velocity", "force"):
        unit = reader.units.get(quantity)
        if unit not in (None, "Angstrom", "Angstrom/ps", "kJ/(mol*Angstrom)"):
            raise InputError(
                f"{reader.filename} was opened with convert_units=False, so its {quantity} is in "
                f"{unit}; open it with MDAnalysis's own units to store it"
            )


def each_frame(
    trajectory: ProtoReader, frames: slice | Iterable[int], name: str
) -> Iterator[Timestep]:
    """Step through the frames, and notice what MDAnalysis would take for the end of the file."""
    picked = pick_frames(range(len(trajectory)), frames)
    numbers = picked if isinstance(picked, range) else np.atleast_1d(picked).tolist()
    if len(trajectory) == 1:
        # Reading the frame again would undo the user's edits.
        yield from [trajectory.ts] * len(numbers)
        return
    is_from_start = numbers == range(len(numbers))
    steps = iter(trajectory) if is_from_start else (trajectory[number] for number in numbers)
    for number in numbers:
        try:
            ts = next(steps)
        except StopIteration:
            raise cut_short(name, number, len(trajectory)) from None
        except (OSError, EOFError, ValueError, IndexError) as error:
            raise cut_short(name, number, len(trajectory), f" ({error})") from None
        yield ts
