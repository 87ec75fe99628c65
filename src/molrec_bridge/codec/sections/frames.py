"""Reading frame-shaped sections: `frame`, `system`, `forcefield`, and any of the user's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.sections.tags import tagged_value
from molrec_bridge.codec.storable import (
    NO_CELL,
    Restore,
    restore_box,
    with_nulls,
)
from molrec_bridge.errors import FormatError, InputError, damaged
from molrec_bridge.model import Block, Box, Frame, same_array
from molrec_bridge.model.checks import check_references
from molrec_bridge.model.frame import subset
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.storage import seals
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.metadata import parsing, whole_numbers
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import Store

#: Given a block's name (None for per-step keys) and a column's or key's, whether to read it.
Wanted = Callable[[str | None, str], bool]

FRAME_SECTIONS = ("frame", "system", "forcefield")
META_TYPES = seals.TAGS
BOX_GROUPS = ("box", "simbox")


def arrays_in(store: Store, key: str) -> dict[str, StoredArray]:
    found = store.children(key, "array")
    return {name: StoredArray(store, f"{key}/{name}", document) for name, document in found.items()}


def given_name(array: StoredArray) -> str:
    """The name that the writer was given, which the folder may only resemble."""
    return str(array.notes.get("name", array.key.rpartition("/")[2]))


def described(attributes: Document, units: dict[str, Any]) -> Block:
    """An empty block that carries what a group or a declaration says about one."""
    block = Block.of({}, 0)
    if attributes.get("structural_shape") is not None:
        block.shape = whole_numbers(attributes["structural_shape"])
    block.aligned_with = attributes.get("aligned_with")
    block.targets = dict(attributes.get("targets") or {})
    block.units = {name: unit for name, unit in units.items() if isinstance(unit, str)}
    named = [block.aligned_with or "", *block.targets.values()]
    if not all(isinstance(name, str) for name in named):
        raise ValueError("targets and aligned_with must name blocks")
    return block


def read_frame(
    store: Store, key: str, system: Frame | None = None, wanted: Wanted | None = None
) -> Frame | None:
    """The section at `key`. Its row references may point into `system`."""
    attributes = store.attributes(key)
    if attributes is None:
        return None
    groups = store.children(key, "group")
    arrays = {name: arrays_in(store, f"{key}/{name}") for name in groups}
    size = sum(math.prod(a.shape) * a.dtype.itemsize for g in arrays.values() for a in g.values())
    blocks, box = {}, None
    for name, group in groups.items():
        path = f"{key}/{name}"
        with parsing(store, path):
            if name == "box" or (name == "simbox" and "h" in arrays[name]):
                box = _read_box(store, path, group["attributes"], arrays[name])
            else:
                count, template = block_form(group["attributes"], arrays[name])
                store.limits.check("rows", count, f"{store.name}: {path}")
                store.limits.check("frame_bytes", size, f"{store.name}: {key}")
                chosen = {
                    stored: array
                    for stored, array in arrays[name].items()
                    if wanted is None or wanted(name, given_name(array))
                }
                block = _read_block(store, path, count, template, chosen)
                blocks[name] = subset(block, block.columns)
    with parsing(store, key):
        frame = _with_meta(blocks, box, attributes)
    try:
        check_references(frame, system)
    except InputError as error:
        raise FormatError(f"{store.name}: {key}: {error}") from None
    return frame


def block_form(attributes: Document, arrays: dict[str, StoredArray]) -> tuple[int, Block]:
    """A block's row count and description, from metadata alone."""
    units = {given_name(array): array.attributes.get("unit") for array in arrays.values()}
    template = described(attributes, units)
    template.targets = {
        given_name(arrays[n]): t for n, t in template.targets.items() if n in arrays
    }
    shapes = {array.shape for array in arrays.values()}
    only = shapes.pop() if len(shapes) == 1 else ()
    count = attributes.get("count")
    if template.shape is None and len(only) == 3 and count in (None, math.prod(only)):
        # A field stored as [nx][ny][nz], with nothing else to say that it is a grid.
        template.shape = only if count != only[0] else None
    if template.shape is not None:
        count = math.prod(template.shape)
    elif count is None:
        count = next((array.shape[0] for array in arrays.values()), 0)
    return whole_numbers([count])[0], template


def _read_block(
    store: Store, key: str, count: int, template: Block, arrays: dict[str, StoredArray]
) -> Block:
    has_validity = store.node(f"{key}/_validity") is not None
    validity = arrays_in(store, f"{key}/_validity") if has_validity else {}
    block = Block.of({}, count, template)
    for stored, array in arrays.items():
        is_grid = array.shape[: len(template.shape or ())] == template.shape
        if array.shape[:1] != (count,) and not is_grid:
            raise FormatError(f"{store.name}: {array.key} is {array.shape}, not {count} rows")
        values = array.read()
        restore = Restore.from_json(array.notes)
        restored = restore.apply(values)
        # Another tool may have put values here that the narrow type cannot hold.
        if not restore.dtype or same_array(restored.astype(values.dtype), values):
            values = restored
        if stored in validity:
            if validity[stored].shape not in ((count,), template.shape):
                mask = validity[stored]
                raise FormatError(f"{store.name}: {mask.key} is {mask.shape}, not {count} rows")
            values = with_nulls(values, validity[stored].read_whole().astype(bool))
        elif restore.masked:
            raise damaged(store.name, array.key, "its validity is missing")
        values.flags.writeable = False
        block[given_name(array)] = values
    return block


def _read_box(
    store: Store, key: str, attributes: Document, arrays: dict[str, StoredArray]
) -> Box | None:
    def part(*names: str) -> Any:
        for name in names:
            if name in arrays:
                return arrays[name].read_whole()
        return attributes.get(names[0])

    vectors = part("vectors", "h")
    if attributes.get("cell_defined") is False:
        origin = part("origin")
        return Box(np.zeros((3, 3)), origin, NO_CELL.boundary) if np.any(origin) else None
    if vectors is None:
        raise damaged(store.name, key, "it has no vectors")
    return Box(vectors, part("origin"), part("boundary", "pbc"))


def _with_meta(blocks: dict[str, Block], box: Box | None, attributes: Document) -> Frame:
    tags = attributes.get(META_TYPES, {})
    meta = {k: tagged_value(tags.get(k), v) for k, v in attributes.items() if k != META_TYPES}
    step = meta.pop("step") if type(meta.get("step")) is int else None
    time = float(meta.pop("time")) if type(meta.get("time")) in (int, float) else None
    if box == NO_CELL and keys.RAW_CELL not in meta:
        box = None
    box = restore_box(box, meta)
    if keys.SPILL in meta:
        meta |= PLAIN.loads(meta.pop(keys.SPILL))["meta"]
    return Frame.of(blocks, meta, box, step, time)
