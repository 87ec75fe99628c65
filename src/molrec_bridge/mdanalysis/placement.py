"""Where each of a frame's columns and keys goes in a Timestep."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from molrec_bridge.adapter.field_list import Entry, Form, unlisted
from molrec_bridge.mdanalysis import fields
from molrec_bridge.mdanalysis.fields import MotionField
from molrec_bridge.model import Frame
from molrec_bridge.model.conventions import TOPOLOGY_BLOCKS
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.tagged import PLAIN

MOTION_COLUMNS = frozenset({"xyz", *(name for field in fields.MOTION for name in field.columns)})
# In `ts.data`, these would be taken for the Timestep's own clock.
_CLOCK_KEYS = ("step", "time", "time_offset")


class Datum(NamedTuple):
    """One item of `ts.data`: its key, its stored name, and what makes its value."""

    key: Hashable
    name: str
    unpack: Callable[[Any], object]


class Placement(NamedTuple):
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


def placement_of(frame: Frame, topology_columns: set[str]) -> Placement:
    """The frame's field list, checked against what it has, and then whatever else it has."""
    columns, text = columns_of(frame), frame.meta.get(fields.MANIFEST)
    listed = [Entry.parse(row) for row in PLAIN.loads(text)] if text else []
    clock = {entry.key: entry.packing for entry in listed if entry.form is Form.CLOCK}
    entries = [entry for entry in listed if entry.form is not Form.CLOCK and entry.is_in(frame)]
    entries += _foreign_entries(frame, entries, topology_columns)
    motion = [field for field in fields.MOTION if _has(frame, field)]
    return Placement(
        flags=[(field.flag, field in motion) for field in fields.MOTION],
        motion=motion,
        values=[Datum(e.key, e.name, e.unpacker()) for e in entries if e.is_per_step],
        columns=[Datum(e.key, e.name, e.unpacker()) for e in entries if not e.is_per_step],
        clock=clock if text else None,
        has_topology="atoms" in frame
        and bool(topology_columns & columns.keys() or TOPOLOGY_BLOCKS & frame.keys()),
    )


def _has(frame: Frame, field: MotionField) -> bool:
    return Entry(field.attribute, field.columns[0], Form.VECTORS).is_in(frame)


def _foreign_entries(frame: Frame, listed: list[Entry], topology_columns: set[str]) -> list[Entry]:
    found = []
    for entry in unlisted(frame, listed):
        if not entry.is_per_step:
            if entry.name not in topology_columns and entry.name not in MOTION_COLUMNS:
                found.append(entry)
        elif entry.name in _CLOCK_KEYS:
            found.append(entry._replace(key=f"mrec_{entry.name}"))
        elif entry.name != "dt":
            found.append(entry)
    return found
