"""Many frames of one kind, read as if they were one long frame."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.read.columns import Coded, Runs
from molrec_bridge.codec.read.layouts import BOX_PARTS, LEGACY
from molrec_bridge.codec.read.reader import NUMPY_TAGS, SequenceReader
from molrec_bridge.codec.storable import ABSENT_BOX, AS_STORED, NO_CELL, Restore, restore_box
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.block import repeated
from molrec_bridge.model.frame import block_of, columns_of
from molrec_bridge.model.quantities import KEY_QUANTITIES
from molrec_bridge.model.tagged import load_json

_NO_ROWS = np.empty(0)


class Request(NamedTuple):
    """What to read, and where it is. Frames with equal requests can be read together."""

    #: The stored names of atom columns, and what restores each.
    columns: tuple[tuple[str, Restore], ...]
    system_columns: tuple[str, ...]
    #: The stored names of per-step keys.
    keys: tuple[str, ...]
    #: The stored name of an atom column of strings, which comes as codes.
    coded: str | None
    box_parts: tuple[str, ...]
    has_box: bool
    has_raw_cell: bool
    is_listed: bool


class Stack(NamedTuple):
    """In `frame` the atoms are end to end, and each key and part of the box has a row per frame.

    A frame without a box has zero vectors, and no periodic axis.
    """

    counts: Array
    frame: Frame
    coded: Coded | None


def can_stack(reader: SequenceReader) -> bool:
    layout = reader.layout
    atoms = layout.tracks.get("atoms")
    if layout.kind == LEGACY or atoms is None or atoms.is_padded or atoms.template.shape:
        return False
    return not any(track.template.aligned_with for track in layout.tracks.values())


def kinds_of(
    reader: SequenceReader, frames: Array, text_keys: Iterable[str]
) -> tuple[list[tuple[str, ...]], Array | None]:
    """The different kinds among some frames, and each frame's; None if there is only one.

    Frames are of one kind if they have the same fields, and agree in the given keys.
    """
    rows, found = Runs(frames), reader.layout.keys
    coded = [
        found[name].column.coded(rows)
        for name in (keys.FIELDS, *text_keys)
        if name in found and found[name].tag == "string"
    ]
    if all(len(words) == 1 for _, words in coded):
        return [tuple(words[0] for _, words in coded)], None
    combined = np.ravel_multi_index([c.codes for c in coded], [len(c.words) for c in coded])
    _, firsts, kind_of_frame = np.unique(combined, return_index=True, return_inverse=True)
    kinds = list(zip(*(words[codes[firsts]].tolist() for codes, words in coded), strict=True))
    return kinds, kind_of_frame


def is_typical(reader: SequenceReader, frame: int) -> bool:
    """Whether all frames of this one's kind are sure to have the same columns and keys."""
    plan, layout = reader.plan(frame), reader.layout
    if plan.is_listed:
        return keys.SPILL not in plan.stored_keys
    # Another writer says what a frame lacks with nulls, or with the fill values of our arrays.
    has_nulls = any(column.validity for column in layout.tracks["atoms"].columns.values())
    has_our_keys = any("written" in key.column.array.notes for key in layout.keys.values())
    return not (has_nulls or has_our_keys)


def request_for(
    reader: SequenceReader,
    frame: int,
    columns: Collection[str],
    step_keys: Collection[str],
    box_parts: Collection[str],
    coded: str | None = None,
) -> Request | None:
    """How to stack frames of this one's kind. None if an array does not simply hold a field."""
    plan, layout = reader.plan(frame), reader.layout
    atoms = next((block for block in plan.blocks if block.name == "atoms"), None)
    if atoms is None:
        return None
    stored_columns = {}
    for stored, restore in atoms.restores.items():
        column = atoms.track.columns[stored]
        has_nulls = column.validity is not None if restore is None else restore.masked
        stored_columns[column.name] = None if has_nulls else (stored, restore or AS_STORED)
    shared = [n for n in columns if n not in stored_columns and n in columns_of(reader.system)]
    own = [stored_columns.get(name) for name in columns if name not in shared]
    coded_column = stored_columns.get(coded) if coded else None
    stored_keys = {
        layout.keys[stored].column.name: stored
        for stored in plan.stored_keys - keys.CODEC_KEYS
        # Numbers inside JSON would escape the conversion of units.
        if layout.keys[stored].tag != "json" or stored not in KEY_QUANTITIES
    }
    if None in own or (coded and not coded_column) or not stored_keys.keys() >= set(step_keys):
        return None
    has_raw_cell = bool(box_parts) and {keys.RAW_CELL, keys.RAW_BOUNDARY} <= plan.stored_keys
    if has_raw_cell or (box_parts and not plan.is_listed):
        box_parts = BOX_PARTS
    return Request(
        tuple(filter(None, own)),
        tuple(shared),
        tuple(stored_keys[name] for name in step_keys),
        coded_column[0] if coded_column else None,
        tuple(box_parts),
        plan.has_box and layout.box is not None,
        has_raw_cell,
        plan.is_listed,
    )


def read_stack(reader: SequenceReader, frames: Array, request: Request) -> Stack | None:
    """None if a frame is out of the ordinary. Reading them one by one then copes, or says why."""
    layout, track = reader.layout, reader.layout.tracks["atoms"]
    box_track = layout.box if request.has_box and request.box_parts else None
    for updates in (track.updates, box_track and box_track.updates):
        if updates and not updates.is_dense and updates.find(int(frames.min())) < 0:
            return None
    starts, stops = track.spans(frames)
    counts = stops - starts
    shared = block_of(reader.system, "atoms")
    if counts[counts.argmax()] > reader.most_rows:
        return None
    if shared is not None and (counts != shared.count).any():
        return None

    rows, steps = Runs(starts, counts), Runs(frames)
    columns = {}
    for stored, restore in request.columns:
        column = track.columns[stored]
        columns[column.name] = restore.apply(column.pick(rows))
    for name in request.system_columns:
        columns[name] = repeated(columns_of(reader.system)[name], len(frames))
    key_columns = [layout.keys[stored].column for stored in request.keys]
    meta = {column.name: column.pick(steps) for column in key_columns}
    box = _boxes(reader, steps, request) if request.box_parts else None
    coded = track.columns[request.coded].coded(rows) if request.coded else None
    return Stack(counts, Frame.of({"atoms": Block.of(columns, rows.total)}, meta, box), coded)


def has_json(reader: SequenceReader, request: Request) -> bool:
    """Whether any of the keys comes in a stack as text that is still to be parsed."""
    return any(reader.layout.keys[stored].tag == "json" for stored in request.keys)


def step_values(
    reader: SequenceReader, stacked: Frame, request: Request
) -> list[tuple[str, list[Any]]]:
    """For each key of a stack, its values in the types that single frames have them in."""
    store, found = reader.layout.store, []
    for stored in request.keys:
        column, tag = reader.layout.keys[stored]
        rows = stacked.meta[column.name]
        if tag == "json":
            what = f"{store.name}: a value of {column.array.key}"
            values = [load_json(text, what, store.limits) for text in rows.tolist()]
        else:
            is_numpy = column.trailing or (tag in NUMPY_TAGS and rows.dtype.kind != "f")
            values = list(rows) if is_numpy else rows.tolist()
        found.append((column.name, values))
    return found


def _boxes(reader: SequenceReader, frames: Runs, request: Request) -> Box:
    """The parts that are not asked for have no rows."""
    track, count = reader.layout.box, frames.total
    default = (reader.system and reader.system.box) or ABSENT_BOX
    parts = dict.fromkeys(BOX_PARTS, _NO_ROWS)
    if not request.has_box or track is None:
        parts |= {name: repeated(getattr(default, name)[None], count) for name in request.box_parts}
        return Box.of(**parts)
    updates = frames if track.updates.is_dense else Runs(track.updates.find_all(frames.rows))
    for name in request.box_parts:
        fixed = getattr(track.fixed, name)
        if name in track.columns:
            parts[name] = track.columns[name].pick(updates).astype(fixed.dtype, copy=False)
        else:
            parts[name] = repeated(fixed[None], count)
    boxes = Box.of(**parts)
    if request.has_raw_cell:
        _restore_raw_cells(reader, frames, boxes)
    elif not request.is_listed:
        for row in np.flatnonzero(~boxes.boundary.any(axis=1)).tolist():
            if box_at(boxes, row) == NO_CELL:
                _set_box(boxes, row, default)
    return boxes


def _restore_raw_cells(reader: SequenceReader, frames: Runs, boxes: Box) -> None:
    names = keys.RAW_CELL, keys.RAW_BOUNDARY
    raw = {name: reader.layout.keys[name].column.pick(frames) for name in names}
    for row in range(frames.total):
        box = restore_box(box_at(boxes, row), {name: raw[name][row] for name in names})
        assert box is not None
        _set_box(boxes, row, box)


def box_at(boxes: Box, row: int) -> Box:
    return Box.of(boxes.vectors[row], boxes.origin[row], boxes.boundary[row])


def _set_box(boxes: Box, row: int, box: Box) -> None:
    for name in BOX_PARTS:
        getattr(boxes, name)[row] = getattr(box, name)
