"""Sequences of frames: `trajectory`, and any under a name of the user's."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import cast

from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.sequences import SalvagedSequence, patch_sequence
from molrec_bridge.checking.validation import MOST_PROBLEMS, Validation
from molrec_bridge.codec import keys
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.keys import LEGACY, PACKED
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import (
    InputError,
)
from molrec_bridge.model import Frame
from molrec_bridge.model.checks import checked_copy
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections import Section, array_summary
from molrec_bridge.record.sections.frames import (
    check_conventions,
    check_rows,
    check_targets,
    molrs_obstacles,
)
from molrec_bridge.record.sequence import FrameSequence
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import join

_ROWS_AT_ONCE = 1 << 16


class SequenceSection(Section):
    kind = "sequence"

    def read(self, access: Access, name: str) -> FrameSequence:
        return FrameSequence(access, name)

    def write(self, writer: Writer, name: str, value: object) -> None:
        if name == "trajectory":
            raise InputError("frames are added with record.trajectory.append()")
        frames = map(checked_copy, cast(Iterable[Frame], value))
        writer.sections.put_sequence(name, map(writer.frames.in_record_units, frames))

    def summarize(self, contents: Contents, name: str) -> Document:
        layout = contents.layout(name)
        assert layout is not None
        blocks, obstacles = {}, []
        lead = 2 if layout.kind == PACKED else 1
        for block, track in layout.tracks.items():
            columns = {}
            for column in track.columns.values():
                columns[column.name] = array_summary(column.array, lead)
                obstacles += molrs_obstacles(column.array)
            count = None if track.is_padded else track.rows
            blocks[block] = {"count": count, "shape": track.template.shape, "columns": columns}
        if layout.kind in (PACKED, LEGACY):
            obstacles = [f"the trajectory is {layout.kind}; convert it with --layout ragged"]
        span: list[float | None] | None = None
        if layout.times is not None and layout.length:
            ends = [layout.times.at(frame) for frame in (0, layout.length - 1)]
            span = [time if math.isfinite(time) else None for time in ends]
        own_keys = (key for stored, key in layout.keys.items() if stored not in keys.CODEC_KEYS)
        return {
            "layout": layout.kind,
            "frames": layout.length,
            "time_span": span,
            "blocks": blocks,
            "box": layout.box is not None,
            "keys": [key.column.name for key in own_keys],
            "molrs_obstacles": obstacles,
        }

    def check(self, validation: Validation, name: str) -> None:
        layout = validation.contents.layout(name)
        assert layout is not None
        validation.know(layout)
        _check_layout(layout, validation)
        reader = validation.contents.sequence(name)
        assert reader is not None
        for block, track in layout.tracks.items():
            path = f"{name}/{block}"
            declared = (layout.declaration or {}).get("blocks", {}).get(block, {})
            facts = (validation.store.attributes(path) or {}) | declared
            check_targets(validation, path, facts.get("targets"), set(track.columns))
            own = {column.name for column in track.columns.values()} - {"id"}
            if shared := own & set(columns_of(reader.system, block)):
                validation.departs(f"{path} repeats {sorted(shared)} from system")
        _check_frames(reader, validation)

    def salvage(self, salvage: Salvage, name: str) -> None:
        missing = patch_sequence(salvage.store, name, name in salvage.rebuilt)
        system = salvage.system if name == "trajectory" else None
        sequence = salvage.sequences[name] = SalvagedSequence(salvage.store, name, system, missing)
        # Its frames tell what is lost of its own arrays, and anything else was never committed.
        salvage.lost -= {key for key in salvage.lost if sequence.accounts_for(key)}
        salvage.rebuilt -= {key for key in salvage.rebuilt if sequence.accounts_for(key)}
        salvage.know(sequence.layout)
        salvage.skipped |= {array.key for array in sequence.layout.arrays.values()}
        super().salvage(salvage, name)


def _check_frames(reader: SequenceReader, validation: Validation) -> None:
    name, known, seen = reader.layout.key, len(validation.errors), set()
    for number in range(reader.length):
        with validation.trying():
            system, state = reader.read(number)
            check_rows(validation, name, state, system, f"{name} at frame {number}")
            names = tuple(tuple(block) for block in state.blocks.values()), tuple(state.meta)
            if names not in seen:
                seen.add(names)
                check_conventions(validation, name, state)
        if len(validation.errors) - known >= MOST_PROBLEMS:
            validation.fails(f"{name} has too many problems to list those after frame {number}")
            break


def _check_layout(layout: Layout, validation: Validation) -> None:
    for group in {path.rpartition("/")[0] for path in layout.arrays}:
        if layout.store.node(join(layout.key, group)) is None:
            validation.fails(f"{join(layout.key, group)} is damaged (its zarr.json is missing)")
    _check_lengths(layout, validation)
    for column, tag in layout.keys.values():
        stated = column.array.attributes.get("meta_dtype", tag)
        if stated != tag:
            form = f"{column.array.dtype}{list(column.trailing) or ''}"
            validation.fails(f"{column.array.key} is {tag or form}, but its tag is {stated}")
    with validation.trying():
        _check_order(layout, validation)


def _check_lengths(layout: Layout, validation: Validation) -> None:
    columns = [column for track in layout.tracks.values() for column in track.columns.values()]
    per_frame = [key.column for key in layout.keys.values()]
    for column in per_frame + columns if layout.kind == PACKED else per_frame:
        if column.array.shape[0] < layout.length:
            validation.fails(
                f"{column.array.key} has {column.array.shape[0]} of {layout.length} frames"
            )
    for column in columns:
        mask = column.validity
        # Our own notes say how many rows count. Without them, a kill is only one explanation.
        if mask is not None and mask.length != column.length and not layout.notes:
            validation.fails(
                f"{mask.array.key} has {mask.length} rows, but its column has {column.length}"
            )


def _check_order(layout: Layout, validation: Validation) -> None:
    columns = [
        layout.steps.column if layout.steps else None,
        layout.box.updates.index if layout.box else None,
        *(track.updates.index for track in layout.tracks.values()),
    ]
    for column in filter(None, columns):
        length = min(column.length, layout.length)
        for start in range(0, length, _ROWS_AT_ONCE):
            values = column.rows(max(0, start - 1), min(start + _ROWS_AT_ONCE, length))
            if (values[1:] <= values[:-1]).any():
                validation.fails(f"{column.array.key} is not strictly increasing")
    progression = layout.steps and layout.steps.progression
    if progression and layout.length > 1 and progression["stride"] < 1:
        validation.fails(f"{layout.key}/step is not strictly increasing")
    for track in layout.tracks.values():
        if track.offset is not None and track.offset.item(0):
            validation.fails(f"{track.offset.array.key} does not start at 0")
