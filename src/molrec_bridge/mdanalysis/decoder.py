"""A frame into a Timestep."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import (
    foreign_value,
    is_private,
    unpack_column,
    unpack_value,
    vectors,
    without_nulls,
)
from molrec_bridge.errors import MALFORMED, FormatError, MolRecError, Notices
from molrec_bridge.mdanalysis import cells, fields
from molrec_bridge.mdanalysis.topology_decoder import topology_columns
from molrec_bridge.memo import remember
from molrec_bridge.model import Array, Box, Frame, Parts, same_array
from molrec_bridge.model.conventions import FORCE, GUESSED_KEY, POSITION, TOPOLOGY_BLOCKS, VELOCITY
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.tagged import PLAIN

_MOTION_COLUMNS = {*POSITION, *VELOCITY, *FORCE, "xyz"}
_CLOCK_KEYS = ("step", "time", "time_offset")


class _Plan(NamedTuple):
    present: tuple[bool, bool, bool]
    motion: list[tuple[str, tuple[str, str, str]]]
    #: `ts.data` key, stored name and form
    values: list[tuple[Any, str, str]]
    columns: list[tuple[Any, str, str]]
    #: The forms of step, time and dt, where this adapter wrote the frame.
    clock: dict[str, str] | None
    #: Whether the frame brings its own copy of the topology, which may differ from the first.
    has_topology: bool


class TimestepDecoder:
    """Fills one Timestep again and again, leaving nothing of the frame before."""

    def __init__(self, first: Parts, where: str, notices: Notices) -> None:
        self._where, self._notices = where, notices
        self._first, self._system = first.joined(), first.system
        self._taken = topology_columns(self._first)
        self._plans: dict[Any, _Plan] = {}
        self._cell: tuple[Box | None, cells.Dimensions | None] = None, None
        self._constants: dict[str, Any] = {}
        self._needs_join = False
        if first.system is not None:
            fixed = columns_of(first.system)
            self._needs_join = first.system.box is not None or not _MOTION_COLUMNS.isdisjoint(fixed)
            for name in fixed.keys() - self._taken - _MOTION_COLUMNS:
                if not is_private(name):
                    self._constants[name] = without_nulls(fixed[name])
                    self._constants[name].flags.writeable = False

    def fill(self, ts: Any, parts: Parts, number: int, stride: int) -> None:
        """`stride` is how many of the source's frames lie between two of the reader's."""
        try:
            self._fill(ts, parts, number, stride)
        except MolRecError:
            raise
        except MALFORMED as error:
            raise FormatError(
                f"{self._where}: frame {number} does not make a Timestep ({error!r})"
            ) from error

    def _fill(self, ts: Any, parts: Parts, number: int, stride: int) -> None:
        frame = (
            parts.joined() if self._needs_join or parts.system is not self._system else parts.state
        )
        block, meta = frame.blocks.get("atoms"), frame.meta
        columns = {} if block is None else block.columns
        signature = meta.get(fields.MANIFEST), *columns, None, *meta, len(frame.blocks)
        plan = self._plans.get(signature) or self._plan(signature, frame)
        data = ts.data
        data.clear()
        data.update(self._constants)
        for key, name, form in plan.values:
            data[key] = (
                foreign_value(meta[name]) if form == "foreign" else unpack_value(meta[name], form)
            )
        for key, name, form in plan.columns:
            data[key] = (
                without_nulls(columns[name])
                if form == "foreign"
                else unpack_column(columns[name], form)
            )
        if plan.has_topology:
            self._note_changes(parts.joined(), data)
        _set_clock(data, frame, plan.clock, number, stride)
        rotation = self._set_box(ts, frame, columns, plan)
        ts.has_positions, ts.has_velocities, ts.has_forces = plan.present
        for name, names in plan.motion:
            if rotation is None:
                vectors(columns, names, getattr(ts, name))
            else:
                getattr(ts, name)[...] = vectors(columns, names) @ rotation.T
        ts.frame = number

    def _set_box(
        self, ts: Any, frame: Frame, columns: dict[str, Array], plan: _Plan
    ) -> Array | None:
        box, data, rotation = frame.box, ts.data, None
        known, dimensions = self._cell
        if box is not known:
            dimensions = cells.standard_dimensions(box) if box else None
            self._cell = box, dimensions
        if plan.clock is not None and fields.RAW_DIMENSIONS in frame.meta:
            dimensions = frame.meta[fields.RAW_DIMENSIONS]
        elif box is not None and dimensions is None:
            dimensions, rotation = cells.orient(
                box, lambda: vectors(columns, POSITION), self._where, self._notices
            )
        ts.dimensions = dimensions
        if box is not None and any(box.origin.tolist()):
            data[fields.ORIGIN] = box.origin.copy() if rotation is None else rotation @ box.origin
        if rotation is not None:
            data[fields.ROTATION] = rotation
            for key in data.keys() & {"stress", "stresses"}:
                data[key] = cells.rotated_tensor(np.asarray(data[key]), rotation)
            for key in data.keys() & {"dipole", "magmoms", "initial_magmoms"}:
                if np.ndim(data[key]) == 1 + (key != "dipole") and np.shape(data[key])[-1] == 3:
                    data[key] = data[key] @ rotation.T
        return rotation

    def _note_changes(self, frame: Frame, data: dict[str, Any]) -> None:
        atoms, first = frame["atoms"], self._first["atoms"]
        changed = [
            n
            for n in self._taken & atoms.keys()
            if n not in first or not same_array(atoms[n], first[n])
        ]
        data.update({name: without_nulls(atoms[name]) for name in changed})
        changed += [n for n in TOPOLOGY_BLOCKS if frame.get(n) != self._first.get(n)]
        if changed:
            self._notices.lost(
                f"{self._where}: {', '.join(sorted(changed))} change between frames, but a "
                "Universe has one topology, the first frame's; changed atom columns are in ts.data",
                kind="topology",
            )

    def _plan(self, signature: tuple[Any, ...], frame: Frame) -> _Plan:
        columns = frame["atoms"].columns if "atoms" in frame else {}
        listed = PLAIN.loads(signature[0]) if signature[0] else None
        values, per_atom, clock = [], [], {}
        for key, name, form in listed or ():
            if form.startswith("clock:"):
                clock[key] = form.removeprefix("clock:")
            elif form.startswith("column:") and name in columns:
                per_atom.append((key, name, form.removeprefix("column:")))
            elif name in frame.meta:
                values.append((key, name, form))
        used = {name for _, name, _ in per_atom} | self._taken | _MOTION_COLUMNS
        per_atom += [(n, n, "foreign") for n in columns if n not in used and not is_private(n)]
        used = {name for _, name, _ in values} | {GUESSED_KEY, "dt"}
        values += [
            (f"mrec_{name}" if name in _CLOCK_KEYS else name, name, "foreign")
            for name in frame.meta
            if name not in used and not is_private(name)
        ]
        present = ("x" in columns or "xyz" in columns, "vx" in columns, "fx" in columns)
        motion = [field[:2] for field, has in zip(fields.MOTION, present, strict=True) if has]
        has_topology = "atoms" in frame and bool(
            self._taken & columns.keys() or TOPOLOGY_BLOCKS & frame.keys()
        )
        plan = _Plan(
            present, motion, values, per_atom, None if listed is None else clock, has_topology
        )
        return remember(self._plans, signature, plan)


def _as_given(value: Any, form: str) -> Any:
    return value if not form else int(value) if form == "int" else unpack_value(value, form)


def _set_clock(
    data: dict[Any, Any], frame: Frame, forms: dict[str, str] | None, number: int, stride: int
) -> None:
    interval = frame.meta.get("dt")
    if forms is None:
        data.update(
            {k: v for k, v in (("step", frame.step), ("time", frame.time)) if v is not None}
        )
        return
    if "step" in forms:
        data["step"] = _as_given(frame.step, forms["step"])
    if "dt" in forms:
        interval = _as_given(interval, forms["dt"])
        data["dt"] = interval if stride == 1 else interval * stride
    if "time" in forms:
        data["time"] = _as_given(math.nan if frame.time is None else frame.time, forms["time"])
    elif "time" not in data:
        # The source had no time, and MDAnalysis made one from a frame number that may differ now.
        source = frame.meta.get(fields.SOURCE_FRAME, number)
        if source != number:
            data["time"] = (1.0 if interval is None else interval) * source
