"""An AtomGroup at its current Timestep as a frame."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from molrec_bridge.adapter.packing import (
    is_free_column,
    is_free_key,
    pack_column,
    pack_value,
    vector_columns,
)
from molrec_bridge.codec.read.bulk import pick
from molrec_bridge.errors import InputError, Notices, cut_short
from molrec_bridge.mdanalysis import cells, fields, internals
from molrec_bridge.mdanalysis.topology_encoder import encode_topology
from molrec_bridge.memo import remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts, same_array
from molrec_bridge.model.conventions import IDENTITY_COLUMNS, KEY_QUANTITIES
from molrec_bridge.model.selection import select_atoms
from molrec_bridge.model.tagged import PLAIN

Entry = tuple[Any, str, str]

# With three atoms, these would look like one row for each.
_NEVER_PER_ATOM = {fields.ORIGIN, fields.ROTATION, "stress", "dipole", "pressure_tensor"}
_INTEGERS = (int, np.integer)
_NUMBERS = (float, np.floating, *_INTEGERS)


class GroupEncoder:
    """Encodes the topology again only when it, or the choice of atoms, has changed."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._watch: internals.TopologyWatch | None = None
        self._whole = self._system = Frame()
        self._indices: Array | None = None
        self._rows: Array | None = None
        self._manifests: dict[Any, str] = {}
        self._cell: tuple[bytes, Box | None, Array | None] = b"", None, None
        self._interval: tuple[Any, float | None] = None, None

    def system(self, group: Any) -> Frame:
        universe, indices = group.universe, group.ix
        if self._watch is None or not self._watch.covers(universe):
            self._whole = encode_topology(universe, self._notices)
            self._watch, self._indices = internals.TopologyWatch(universe), None
        if self._indices is None or not same_array(indices, self._indices):
            is_all = np.array_equal(indices, np.arange(self._whole["atoms"].count))
            self._indices, self._rows = indices, None if is_all else indices
            self._system = (
                self._whole if is_all else select_atoms(Parts(None, self._whole), indices).state
            )
        return self._system

    def encode(self, group: Any) -> Parts:
        system, reader = self.system(group), group.universe.trajectory
        interval = self._interval_of(reader)
        ts, rows = reader.ts, self._rows
        columns: dict[str, Array] = {}
        for (name, names, _), present in zip(
            fields.MOTION, (ts.has_positions, ts.has_velocities, ts.has_forces), strict=True
        ):
            if present:
                values = getattr(ts, name)
                columns |= vector_columns(
                    names, values if rows is None else values.take(rows, axis=0)
                )
        frame = Frame.of(
            {"atoms": Block.of(columns, system["atoms"].count)},
            {fields.SOURCE_FRAME: int(ts.frame)},
        )
        data = dict(ts.data)
        if interval is not None:
            data.setdefault("dt", interval)
        listed = self._clock(data, ts.frame, frame)
        self._box(ts, data, frame)
        for key, value in data.items():
            try:
                listed.append(self._datum(key, value, ts.n_atoms, system, frame))
            except InputError as error:
                self._notices.lost(
                    f"ts.data[{key!r}] is not stored: it holds {error}", kind=repr(key)
                )
        signature = tuple(listed)
        if signature not in self._manifests:
            remember(self._manifests, signature, PLAIN.dumps([list(entry) for entry in listed]))
        frame.meta[fields.MANIFEST] = self._manifests[signature]
        return Parts(system, frame)

    def _interval_of(self, reader: Any) -> float | None:
        """The time between frames, unless MDAnalysis would only make one up."""
        if self._interval[0] is not reader:
            _refuse_native_units(reader)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                interval = reader.ts.dt
            is_made_up = any("no dt information" in str(warning.message) for warning in caught)
            self._interval = reader, None if is_made_up else interval
        return self._interval[1]

    def _clock(self, data: dict[Any, Any], number: int, frame: Frame) -> list[Entry]:
        """Move step, time and dt out of `data`, where the conventional names hold them exactly."""
        listed: list[Entry] = []
        step, time, interval = data.get("step"), data.get("time"), data.get("dt")
        if isinstance(step, _INTEGERS) and abs(int(step)) < 2**62:
            frame.step = int(step)
            listed.append(("step", "step", "clock:" + pack_value(data.pop("step"))[1]))
        if isinstance(interval, _NUMBERS):
            frame.meta["dt"] = float(interval)
            listed.append(("dt", "dt", "clock:" + _number_form(data.pop("dt"))))
        offset = data.get("time_offset", 0)
        if isinstance(time, _NUMBERS):
            frame.time = float(time + offset)
            if not offset:
                listed.append(("time", "time", "clock:" + _number_form(data.pop("time"))))
        elif time is None and isinstance(interval, _NUMBERS):
            frame.time = float(interval * number + offset)
        return listed

    def _box(self, ts: Any, data: dict[Any, Any], frame: Frame) -> None:
        dimensions = ts.dimensions
        if dimensions is None:
            return
        bits = dimensions.tobytes()
        if bits != self._cell[0]:
            box = cells.box_of(dimensions.tolist())
            again = box and cells.standard_dimensions(box)
            is_exact = again is not None and np.array(again, dimensions.dtype).tobytes() == bits
            self._cell = bits, box, None if is_exact else dimensions.astype(np.float64)
        _, frame.box, raw = self._cell
        if raw is not None:
            frame.meta[fields.RAW_DIMENSIONS] = raw
        origin = data.get(fields.ORIGIN)
        if (
            frame.box
            and isinstance(origin, np.ndarray)
            and origin.shape == (3,)
            and origin.dtype == np.float64
            and origin.any()
        ):
            frame.box = Box(frame.box.vectors, data.pop(fields.ORIGIN), frame.box.boundary)

    def _datum(self, key: Any, value: Any, atoms: int, system: Frame, frame: Frame) -> Entry:
        escaped = f"mda_data_{key}" if type(key) is str else f"mda_data:{PLAIN.dumps(key)}"
        if (
            isinstance(value, np.ndarray)
            and value.shape[:1] == (atoms,)
            and key not in _NEVER_PER_ATOM
        ):
            is_free = is_free_column(key, IDENTITY_COLUMNS) and key not in system["atoms"]
            name = key if is_free or key in ("energies", "stresses") else escaped
            column, form = pack_column(value if self._rows is None else value[self._rows])
            frame["atoms"].columns[name] = column
            return key, name, f"column:{form}"
        # `ts.data` has these names, in MDAnalysis's units, when it was read from a record.
        is_quantity = key in KEY_QUANTITIES and isinstance(
            value, np.ndarray if key == "stress" else float
        )
        name = key if is_quantity or is_free_key(key, value) else escaped
        frame.meta[name], form = pack_value(value)
        return key, name, form


def _refuse_native_units(reader: Any) -> None:
    if getattr(reader, "convert_units", True) is not False:
        return
    for quantity in ("length", "velocity", "force"):
        unit = reader.units.get(quantity)
        if unit not in (None, "Angstrom", "Angstrom/ps", "kJ/(mol*Angstrom)"):
            raise InputError(
                f"{reader.filename} was opened with convert_units=False, so its {quantity} is in "
                f"{unit}; open it with MDAnalysis's own units to store it"
            )


def _number_form(value: Any) -> str:
    return "int" if type(value) is int else pack_value(value)[1]


def each_frame(trajectory: Any, frames: Any, name: str) -> Iterator[Any]:
    """Step through the frames, and notice what MDAnalysis would take for the end of the file."""
    picked = pick(range(len(trajectory)), frames)
    numbers = picked if isinstance(picked, range) else np.atleast_1d(picked).tolist()
    if len(trajectory) == 1:
        # Reading the frame again would undo the user's edits.
        yield from [trajectory.ts] * len(numbers)
        return
    done, cause = 0, ""
    steps = iter(trajectory) if numbers == range(len(numbers)) else (trajectory[n] for n in numbers)
    for _ in numbers:
        try:
            ts = next(steps)
        except StopIteration:
            break
        except (OSError, EOFError, ValueError, IndexError) as error:
            cause = f" ({error})"
            break
        yield ts
        done += 1
    if done < len(numbers):
        raise cut_short(name, numbers[done], len(trajectory), cause)
