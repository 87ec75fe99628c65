"""Holding a sequence's metadata against the notes that we committed with it.

A kill, or another writer that appends, leaves more than the notes say. Neither leaves less.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from molrec_bridge.codec import keys
from molrec_bridge.codec.keys import BOX_PARTS, LEGACY, PACKED
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.errors import DamageError, damaged
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.seals import OURS
from molrec_bridge.storage.stores.store import METADATA, Store, is_chunk_name, join

#: Notes of a ragged sequence: the updates of each block and the cell, and a regular block's rows.
UPDATES, UNIFORM_ROWS = "updates", "uniform_rows"


def check_notes(layout: Layout) -> None:
    """Refuse a sequence whose frames would vanish, repeat, or be cut at the wrong rows."""
    with parsing(layout.store, layout.key):
        _check_length(layout)
        _check_cut_arrays(layout)
        _check_updates(layout)
        _check_masks(layout)
        _check_groups(layout)


def _check_groups(layout: Layout) -> None:
    """Whoever adds frames would make a lost block anew, with fill values in the earlier ones."""
    if layout.kind != PACKED or not (layout.notes and layout.length):
        return
    gone = (layout.declaration or {}).get("blocks", {}).keys() - layout.tracks.keys()
    if layout.box is None and _lists_a_box(layout):
        gone.add("box")
    if gone:
        key = join(layout.key, min(gone))
        raise damaged(layout.store.name, key, f"its {METADATA} is missing")


def _lists_a_box(layout: Layout) -> bool:
    """Whether the last frame says that it has one."""
    fields = layout.keys.get(keys.FIELDS)
    if fields is None:
        return False
    with contextlib.suppress(DamageError):  # reading that frame reports it
        return '"box":true' in str(fields.column.rows(layout.length - 1, layout.length)[0])
    return False


def _check_length(layout: Layout) -> None:
    committed = layout.notes.get("nstep", layout.length)
    fields = layout.keys.get(keys.FIELDS)
    has_grown = fields is None or fields.column.length >= layout.length
    if layout.length < committed or (layout.length > committed and not has_grown):
        reason = f"its nstep is {layout.length}, but {committed} frames were written"
        raise damaged(layout.store.name, layout.key, reason)


def _check_cut_arrays(layout: Layout) -> None:
    """molrs cuts off the rows that a killed writer never committed. No others may be gone."""
    if all(array.shape[:1] >= (array.written.last,) for array in layout.arrays.values()):
        return
    needed: dict[Column | None, int] = {}
    for track in layout.tracks.values():
        if track.offset is not None:
            track.offset.array.check_length(track.updates.count + 1)
            needed[track.updates.index] = track.offset.length - 1
    if layout.box is not None:
        parts = layout.box.columns.values()
        needed |= dict.fromkeys(parts, layout.box.updates.count)
        needed[layout.box.updates.index] = min((part.length for part in parts), default=0)
    for track in layout.tracks.values():
        _, stop = track.span(layout.length - 1) or (0, 0)
        for column in track.columns.values():
            rows = layout.length if layout.kind == PACKED else stop
            needed |= dict.fromkeys((column, column.validity), rows)
    for series in filter(None, (layout.steps, layout.times, *layout.keys.values())):
        needed[series.column] = layout.length
    for each, rows in needed.items():
        if each is not None:
            each.array.check_length(rows)


def _check_masks(layout: Layout) -> None:
    for track in layout.tracks.values():
        for column in track.columns.values():
            mask, shape = column.validity, column.array.shape
            of_a_row = shape[1 : len(shape) - len(column.trailing)]
            if mask is not None and math.prod(mask.array.shape[1:]) != math.prod(of_a_row):
                raise ValueError(
                    f"{mask.array.key} is {mask.array.shape}, but its column is {shape}"
                )


def _check_updates(layout: Layout) -> None:
    found = {name: track.updates.count for name, track in layout.tracks.items()}
    if layout.box is not None:
        found["box"] = layout.box.updates.count
    for name, committed in layout.notes.get(UPDATES, {}).items():
        if name not in found:
            raise damaged(layout.store.name, f"{layout.key}/{name}", "its metadata is missing")
        if found[name] < committed:
            reason = f"it has {found[name]} updates, but {committed} were written"
            raise damaged(layout.store.name, f"{layout.key}/{name}", reason)
    for name, committed in layout.notes.get(UNIFORM_ROWS, {}).items():
        rows = layout.tracks[name].rows
        if rows not in (None, committed):
            reason = f"it has {rows} rows in each frame, but {committed} were written"
            raise damaged(layout.store.name, f"{layout.key}/{name}", reason)


def _with_parents(paths: set[str]) -> set[str]:
    return {"/".join(p.split("/")[:n]) for p in paths for n in range(p.count("/") + 2)} | {""}


def frame_nodes(store: Store, key: str) -> set[str]:
    """The nodes that reading a frame-shaped section takes in."""
    paths = set()
    for block in store.children(key, "group"):
        for group in (block, f"{block}/_validity"):
            if store.node(join(key, group)) is not None:
                paths |= {
                    group,
                    *(f"{group}/{n}" for n in store.children(join(key, group), "array")),
                }
    return _with_parents(paths)


def sequence_nodes(layout: Layout) -> set[str]:
    paths = {*layout.arrays, *(layout.declaration or {}).get("blocks", ()), "box", "meta"}
    paths |= {f"box/{name}" for name in BOX_PARTS if not layout.notes}
    for number in range(layout.length if layout.kind == LEGACY else 0):
        inner = frame_nodes(layout.store, f"{layout.key}/frames/{number}")
        paths |= {join(f"frames/{number}", path) for path in inner}
    return _with_parents(paths)


def leftovers(store: Store, key: str, known: set[str], path: str = "") -> Iterator[str]:
    """Arrays of ours that a killed writer began and never declared."""
    for name in store.listing(join(key, path))[0]:
        child = join(path, name)
        document = store.node(join(key, child))
        if document is not None and document["node_type"] == "array":
            if child not in known and OURS in document["attributes"]:
                yield child
        elif document is None and _holds_only_chunks(store, join(key, child)):
            yield child
        elif child.count("/") < 2:
            inner = list(leftovers(store, key, known, child))
            folders, names = store.listing(join(key, child))
            is_spent = {join(child, n) for n in folders} == set(inner) and set(names) <= {METADATA}
            yield from [child] if inner and is_spent and child not in known else inner


def _holds_only_chunks(store: Store, key: str) -> bool:
    folders, names = store.listing(key)
    return folders in ([], ["c"]) and all(map(is_chunk_name, names))
