"""A frame into a Timestep."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from MDAnalysis.coordinates.timestep import Timestep

from molrec_bridge.adapter.field_list import Entry, Form, unlisted
from molrec_bridge.adapter.packing import unpack_value, vectors, without_nulls
from molrec_bridge.errors import MALFORMED, FormatError, InputError, MolRecError, Notices
from molrec_bridge.limits import remember
from molrec_bridge.mdanalysis import fields
from molrec_bridge.mdanalysis.fields import Data, MotionField
from molrec_bridge.mdanalysis.topology import topology_columns
from molrec_bridge.model import Array, Box, Frame, Parts, same_array
from molrec_bridge.model.box import Dimensions, standard_dimensions, standard_form
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import (
    FITTED_KEY,
    IMAGE,
    POSITION,
    TOPOLOGY_BLOCKS,
    is_private,
)
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.model.transforms import Motion

#: Å beyond what the minimum image needs, so that neighbour searches find no false neighbours.
_SLAB_MARGIN = 10.0
_MOTION_COLUMNS = frozenset({"xyz", *(name for field in fields.MOTION for name in field.columns)})
# In `ts.data`, these would be taken for the Timestep's own clock.
_CLOCK_KEYS = ("step", "time", "time_offset")


class Datum(NamedTuple):
    """One item of `ts.data`: its key, its stored name, and what makes its value."""

    key: Hashable
    name: str
    unpack: Callable[[Any], object]


class TimestepLayout(NamedTuple):
    """How to fill a Timestep from every frame that has one set of fields."""

    #: Each of the Timestep's flags, such as `has_forces`, with its value.
    flags: list[tuple[str, bool]]
    motion: list[MotionField]
    values: list[Datum]
    columns: list[Datum]
    #: The packing of step, time and dt; None unless this adapter wrote the frame.
    clock: dict[Hashable, str] | None
    #: Whether the frame brings its own copy of the topology, which may differ from the first.
    has_topology: bool

    @property
    def step_names(self) -> set[str]:
        """The keys that `ts.data` is made from."""
        return {"dt", fields.SOURCE_FRAME, *(datum.name for datum in self.values)}


class StepValues(NamedTuple):
    """What some frames of one layout have besides atoms and a box, each as a list."""

    #: In the Universe.
    numbers: list[int]
    steps: list[int | None]
    #: NaN where a frame has none.
    times: list[float]
    meta: dict[str, list[Any]]


def _layout_of(frame: Frame, topology_columns: set[str]) -> TimestepLayout:
    """The frame's field list, checked against what it has, and then whatever else it has."""
    columns, text = columns_of(frame), frame.meta.get(fields.MANIFEST)
    listed = [Entry.parse(row) for row in PLAIN.loads(text)] if text else []
    clock = {entry.key: entry.packing for entry in listed if entry.form is Form.CLOCK}
    entries = [entry for entry in listed if entry.form is not Form.CLOCK and entry.is_in(frame)]
    entries += _foreign_entries(frame, entries, topology_columns)
    motion = [
        field for field in fields.MOTION if Entry(None, field.columns[0], Form.VECTORS).is_in(frame)
    ]
    return TimestepLayout(
        flags=[(field.flag, field in motion) for field in fields.MOTION],
        motion=motion,
        values=[Datum(e.key, e.name, e.unpacker()) for e in entries if e.is_per_step],
        columns=[Datum(e.key, e.name, e.unpacker()) for e in entries if not e.is_per_step],
        clock=clock if text else None,
        has_topology="atoms" in frame
        and bool(topology_columns & columns.keys() or TOPOLOGY_BLOCKS & frame.keys()),
    )


def _foreign_entries(frame: Frame, listed: list[Entry], topology_columns: set[str]) -> list[Entry]:
    found = []
    for entry in unlisted(frame, listed):
        if not entry.is_per_step:
            if entry.name not in topology_columns and entry.name not in _MOTION_COLUMNS:
                found.append(entry)
        elif entry.name in _CLOCK_KEYS:
            found.append(entry._replace(key=f"mrec_{entry.name}"))
        elif entry.name != "dt":
            found.append(entry)
    return found


class TimestepDecoder:
    """Fills one Timestep again and again, leaving nothing of the frame before.

    `first` is the frame that the Universe's topology was made from. With `unwrap_images`,
    each atom is moved by as many lattice vectors as its image flags say.
    """

    def __init__(
        self, first: Parts, where: str, notices: Notices, unwrap_images: bool = False
    ) -> None:
        self._where, self._notices, self._unwraps = where, notices, unwrap_images
        self._first, self._system = _without_motion(first), first.system
        self._topology_columns = topology_columns(self._first)
        self._layouts: dict[Hashable, TimestepLayout] = {}
        #: The last box, and its dimensions if it needs no rotation.
        self._cell: tuple[Box | None, Dimensions | None] = None, None
        fixed = columns_of(first.system)
        has_box = first.system is not None and first.system.box is not None
        self._needs_join = has_box or not _MOTION_COLUMNS.isdisjoint(fixed)
        #: The system's columns that the topology has no attribute for, which every frame shares.
        self._constants: Data = {}
        for name in fixed.keys() - self._topology_columns - _MOTION_COLUMNS:
            if not is_private(name):
                self._constants[name] = without_nulls(fixed[name])
                self._constants[name].flags.writeable = False

    def fill(self, ts: Timestep, parts: Parts, number: int, stride: int) -> None:
        """`stride` is how many of the source's frames lie between two of the reader's."""
        try:
            self._fill(ts, parts, number, stride)
        except MolRecError:
            raise
        except MALFORMED as error:
            raise FormatError(
                f"{self._where}: frame {number} does not make a Timestep ({error!r})"
            ) from error

    def _layout(self, frame: Frame) -> TimestepLayout:
        meta = frame.meta
        signature = meta.get(fields.MANIFEST), *columns_of(frame), None, *meta, len(frame.blocks)
        layout = self._layouts.get(signature)
        return layout or remember(
            self._layouts, signature, _layout_of(frame, self._topology_columns)
        )

    def plain_layout(self, parts: Parts) -> TimestepLayout | None:
        """The layout, if such frames need only their motion, their box and `step_data`."""
        frame = parts.state
        if self._needs_join or self._unwraps or fields.RAW_DIMENSIONS in frame.meta:
            return None
        layout = self._layout(frame)
        # Any other value must be made anew each time, since the user may change it.
        are_single = all(
            np.isscalar(frame.meta[name]) and np.isscalar(unpack(frame.meta[name]))
            for _, name, unpack in layout.values
        )
        return layout if are_single and not (layout.columns or layout.has_topology) else None

    def step_data(self, layout: TimestepLayout, frames: StepValues, stride: int) -> list[Data]:
        """Each frame's `ts.data`, as far as its keys and its clock give that."""
        rows = [self._constants.copy() for _ in frames.numbers]
        for key, name, unpack in layout.values:
            _put(rows, key, map(unpack, frames.meta[name]))
        _put_clock(rows, frames, layout.clock, stride)
        return rows

    def _fill(self, ts: Timestep, parts: Parts, number: int, stride: int) -> None:
        needs_join = self._needs_join or parts.system is not self._system
        frame = parts.joined() if needs_join else parts.state
        columns, layout = columns_of(frame), self._layout(frame)
        meta = {name: [value] for name, value in frame.meta.items()}
        time = math.nan if frame.time is None else frame.time
        values = StepValues([number], [frame.step], [time], meta)

        data = ts.data
        data.clear()
        data.update(*self.step_data(layout, values, stride))
        for key, name, unpack in layout.columns:
            data[key] = unpack(columns[name])
        if layout.has_topology:
            self._note_changes(parts.joined(), data)

        if self._unwraps and fields.POSITIONS in layout.motion:
            columns = columns | self._unwrapped(frame, data, number)
        rotation = self._set_box(ts, frame, columns, layout)
        for flag, is_present in layout.flags:
            setattr(ts, flag, is_present)
        for attribute, names, _ in layout.motion:
            if rotation is None:
                vectors(columns, names, getattr(ts, attribute))
            else:
                getattr(ts, attribute)[...] = vectors(columns, names) @ rotation.T
        ts.frame = number

    def _unwrapped(self, frame: Frame, data: Data, number: int) -> dict[str, Array]:
        """The position columns, unwrapped. The flags leave `data`, so none is applied twice."""
        # A two-dimensional run may have no third flag.
        if IMAGE[0] not in data or IMAGE[1] not in data or frame.box is None:
            lacks = "box" if frame.box is None else "image flags (ix, iy, iz)"
            raise InputError(
                f"{self._where}: frame {number} has no {lacks}, which unwrap_images needs; "
                "use MDAnalysis's NoJump transformation, or mrec convert --unwrap"
            )
        flags = {name: data.pop(name) for name in IMAGE if name in data}
        shifts = vectors(flags, IMAGE) @ frame.box.vectors.T
        positions = vectors(columns_of(frame), POSITION) + shifts
        return dict(zip(POSITION, positions.T, strict=True))

    def _set_box(
        self, ts: Timestep, frame: Frame, columns: dict[str, Array], layout: TimestepLayout
    ) -> Array | None:
        """Returns the rotation that the cell has undergone, and that every vector must too."""
        box, rotation = frame.box, None
        known, dimensions = self._cell
        if box is not known:
            dimensions = standard_dimensions(box) if box else None
            self._cell = box, dimensions
        if box is not None and frame.meta.get(FITTED_KEY) is True:
            dimensions = None  # turning the atoms back to suit the six numbers would undo the fit
            self._set_turned_cell(ts, box)
        elif layout.clock is not None and fields.RAW_DIMENSIONS in frame.meta:
            dimensions = frame.meta[fields.RAW_DIMENSIONS]
        elif box is not None and dimensions is None:
            dimensions, rotation = _orient(
                box, lambda: vectors(columns, POSITION), self._where, self._notices
            )
        ts.dimensions = dimensions
        if rotation is not None:
            _turn_data(ts.data, Motion(rotation), layout)
        if box is not None and any(box.origin.tolist()):
            ts.data[fields.ORIGIN] = (
                box.origin.copy() if rotation is None else rotation @ box.origin
            )
        return rotation

    def _set_turned_cell(self, ts: Timestep, box: Box) -> None:
        if box.boundary.all():
            ts.data[fields.TURNED_CELL] = box.vectors.T.copy()
        if box.boundary.any():
            self._notices.assumed(
                f"{self._where} is fitted, and MDAnalysis cannot express a cell that is turned, so "
                "the frames have no dimensions; measure across the boundary before fitting"
            )

    def _note_changes(self, frame: Frame, data: Data) -> None:
        atoms, first = frame["atoms"], self._first["atoms"]
        changed = [
            name
            for name in self._topology_columns & atoms.keys()
            if name not in first or not same_array(atoms[name], first[name])
        ]
        data.update({name: without_nulls(atoms[name]) for name in changed})
        changed += [name for name in TOPOLOGY_BLOCKS if frame.get(name) != self._first.get(name)]
        if changed:
            self._notices.lost(
                f"{self._where}: {', '.join(sorted(changed))} change between frames, but a "
                "Universe has one topology, the first frame's; changed atom columns are in ts.data",
                kind="topology",
            )


def _without_motion(parts: Parts) -> Frame:
    """It is a copy, because a view would keep its file mapped after closing."""
    state = parts.state.shallow_copy()
    columns = columns_of(state)
    for name in _MOTION_COLUMNS & columns.keys():
        del columns[name]
    return Parts(parts.system, state.copy()).joined()


def _turn_data(data: Data, motion: Motion, layout: TimestepLayout) -> None:
    per_frame = {datum.key for datum in layout.values}
    named = {key: value for key, value in data.items() if isinstance(key, str)}
    columns = {k: v for k, v in named.items() if k not in per_frame and isinstance(v, np.ndarray)}
    data.update(motion.keys({key: named[key] for key in named.keys() & per_frame}).items())
    data.update(motion.columns(columns).items())
    data[fields.ROTATION] = motion.rotation


def _put(rows: list[Data], key: Hashable, values: Iterable[Any]) -> None:
    for row, value in zip(rows, values, strict=True):
        row[key] = value


def _as_given(values: list[Any], packing: str) -> list[Any]:
    if packing == fields.AS_INTEGER:
        return list(map(int, values))
    return [unpack_value(value, packing) for value in values] if packing else values


def _put_clock(
    rows: list[Data], frames: StepValues, packings: dict[Hashable, str] | None, stride: int
) -> None:
    if packings is None:
        for row, step, time in zip(rows, frames.steps, frames.times, strict=True):
            if step is not None:
                row["step"] = step
            if not math.isnan(time):
                row["time"] = time
        return
    intervals = frames.meta.get("dt") or [1.0] * len(rows)
    if "step" in packings:
        _put(rows, "step", _as_given(frames.steps, packings["step"]))
    if "dt" in packings:
        intervals = _as_given(frames.meta["dt"], packings["dt"])
        _put(rows, "dt", intervals if stride == 1 else [each * stride for each in intervals])
    if "time" in packings:
        _put(rows, "time", _as_given(frames.times, packings["time"]))
    elif "time" not in rows[0]:
        # The source had no time, and MDAnalysis made one from a frame number that may differ here.
        sources = frames.meta.get(fields.SOURCE_FRAME, frames.numbers)
        for row, source, number, dt in zip(rows, sources, frames.numbers, intervals, strict=True):
            if source != number:
                row["time"] = dt * source


def _orient(
    box: Box, positions: Callable[[], Array], where: str, notices: Notices
) -> tuple[Dimensions | None, Array | None]:
    """The six numbers for any cell, and the rotation that all vectors must undergo with it."""
    periodic = box.boundary & box.vectors.any(axis=0)
    if not periodic.any():
        return None, None
    vectors = box.vectors
    if not periodic.all():
        vectors = _padded(box, periodic, positions())
        notices.assumed(
            f"{where}: MDAnalysis has no open boundaries, so each open axis is treated as "
            "periodic, padded where needed so that no image is closer than the atom itself"
        )
    volume = np.linalg.det(vectors) if np.isfinite(vectors).all() else 0
    if not abs(volume) > 1e-12 * np.prod(np.linalg.norm(vectors, axis=0)):
        notices.lost(f"{where}: a cell without volume cannot be given to MDAnalysis")
        return None, None
    if volume < 0:
        # The lattice is the same with one vector reversed; mirroring atoms would change chirality.
        reversed_axis = 2 if periodic.all() else np.flatnonzero(~periodic)[-1]
        vectors = vectors * np.where(np.arange(3) == reversed_axis, -1, 1)
    basis, upper = standard_form(vectors)
    dimensions, rotation = standard_dimensions(Box(upper)), basis.T
    return dimensions, None if np.array_equal(rotation, np.eye(3)) else rotation


def _padded(box: Box, periodic: Array, positions: Array) -> Array:
    vectors = Box(box.vectors * periodic).completed().vectors
    positions = positions[np.isfinite(positions).all(axis=1)]
    reach = np.linalg.norm(box.vectors[:, periodic], axis=0).sum() / 2
    for axis in np.flatnonzero(~periodic):
        normal, given = vectors[:, axis].copy(), box.vectors[:, axis]
        extent = float(np.ptp(positions @ normal)) if len(positions) else 0.0
        height = float(given @ normal)
        if periodic.sum() == 2 and abs(height) - extent >= math.hypot(reach, extent):
            vectors[:, axis] = given
        else:
            vectors[:, axis] = normal * math.copysign(
                max(abs(height), 2 * extent + _SLAB_MARGIN), height or 1
            )
    return vectors
