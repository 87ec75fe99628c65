"""Reading and writing frame-shaped sections, such as `frame` and `system`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.keys import tagged_value
from molrec_bridge.codec.storable import (
    NO_CELL,
    RESERVED_COLUMNS,
    Restore,
    claim_block,
    quantize,
    restore_box,
    storable_box,
    storable_column,
    valid_rows,
    with_coordinates,
    with_nulls,
)
from molrec_bridge.errors import FormatError, InputError, damaged
from molrec_bridge.model import Array, Block, Box, Frame, same_array
from molrec_bridge.model.checks import check_references, conform
from molrec_bridge.model.frame import subset
from molrec_bridge.model.quantities import COLUMN_DTYPES
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.options import Options
from molrec_bridge.storage import nodes, seals
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.metadata import parsing, whole_numbers
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import Store

#: Given a block's name (None for per-step keys) and a column's or key's, whether to read it.
Wanted = Callable[[str | None, str], bool]

FRAME_SECTIONS = ("frame", "system", "forcefield")
META_TYPES = seals.TAGS
BOX_GROUPS = ("box", "simbox")
_RESERVED_KEYS = keys.CODEC_KEYS | {META_TYPES, "step", "time"}
_ROW_NAMES = {"atoms": "atom", "bonds": "bond", "residues": "residue", "segments": "segment"}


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


def dimension_names(block: str, column: str, trailing: tuple[int, ...]) -> list[str | None]:
    rows = _ROW_NAMES.get(block, f"{block}_row")
    if column == "xyz":
        return [rows, "component"]
    return [rows, *(f"{column}_{axis}" for axis in range(len(trailing)))]


def _attributes(frame: Frame, box_keys: dict[str, Array], typed: bool) -> Document:
    if not typed:
        return dict(frame.meta)
    values: dict[str, Any] = dict(box_keys)
    if frame.step is not None:
        values["step"] = int(frame.step)
    if frame.time is not None:
        values["time"] = float(frame.time)
    spilled = {}
    for key, value in frame.meta.items():
        tag = keys.tag_of(key, value)
        # JSON has one NaN, and so cannot keep the sign that 0/0 gives it.
        is_float = tag is not None and tag.startswith("f64")
        odd_nan = is_float and np.any(np.isnan(value) & np.signbit(value))
        if tag is None or odd_nan or key in _RESERVED_KEYS or not key.isprintable():
            spilled[key] = value
        else:
            values[key] = value
    if spilled:
        values[keys.SPILL] = spill_text({"meta": spilled})
    tags = {key: keys.tag_of(key, value) or "json" for key, value in values.items()}
    attributes = {key: keys.to_json(tags[key], value) for key, value in values.items()}
    return attributes | {META_TYPES: tags} if tags else {}


def spill_text(spilled: Document) -> str:
    try:
        return PLAIN.dumps(spilled)
    except InputError as error:
        raise InputError(f"the meta keys {list(spilled['meta'])} hold {error}") from None


def write_frame(
    folder: str,
    frame: Frame,
    options: Options,
    system: Frame | None = None,
    *,
    typed: bool = True,
    marked: bool = False,
) -> Frame:
    """Write a section, and return the frame in its conventional dtypes.

    Without `typed`, its meta is a plain document, as in `forcefield`. A `marked` section shows
    that it is frame-shaped even if it is empty, which one under a name of the user's must.
    """
    conformed = conform(frame)
    frame = with_coordinates(conformed, options.coordinates)
    check_references(frame, system)
    names = Folder(["box"])
    for name in frame.blocks:
        claim_block(names, name)
    box, box_keys = (None, {}) if frame.box is None else storable_box(frame.box)
    attributes = _attributes(frame, box_keys, typed)
    if marked:
        attributes.setdefault(META_TYPES, {})
    size = len(nodes.serialize(nodes.group_document(attributes)))
    options.limits.check("metadata_bytes", size, "a frame's meta")
    nodes.write_group(folder, attributes)
    for name, block in frame.blocks.items():
        _write_block(os.path.join(folder, name), name, block, options)
    if box is not None:
        nodes.write_group(os.path.join(folder, "box"))
        for part in Box.__slots__:
            nodes.write_array(os.path.join(folder, "box", part), getattr(box, part))
    return conformed


def _write_block(folder: str, name: str, block: Block, options: Options) -> None:
    precisions = options.column_precisions() if name == "atoms" else {}
    names, targets = column_names(), {}
    for column, values in block.rows().items():
        stored = claim_column(names, column, block)
        values, restore = storable_column(column, values)
        notes = restore.to_json() | ({} if stored == column else {"name": column})
        attributes: Document = {OURS: notes}
        if column in block.units:
            attributes["unit"] = block.units[column]
        if column in block.targets:
            targets[stored] = block.targets[column]
        if restore.masked:
            nodes.write_group(os.path.join(folder, "_validity"))
            nodes.write_array(os.path.join(folder, "_validity", stored), valid_rows(values))
        values = np.asarray(values)
        if column in precisions:
            attributes["precision"] = precisions[column]
            values = quantize(values, precisions[column])
        compression = options.compression or "none"
        dimensions = dimension_names(name, stored, values.shape[1:])
        nodes.write_array(os.path.join(folder, stored), values, attributes, dimensions, compression)
    nodes.write_group(folder, {"count": block.count} | description(block, targets))


def description(block: Block, targets: dict[str, str]) -> Document:
    """The inverse of `described`."""
    shape = None if block.shape is None else list(block.shape)
    facts = {"structural_shape": shape, "targets": targets, "aligned_with": block.aligned_with}
    return {key: value for key, value in facts.items() if value}


def column_names(taken: Iterable[str] = ()) -> Folder:
    """The names in a block, of which the layout has taken some."""
    return Folder([*RESERVED_COLUMNS, *taken])


def claim_column(names: Folder, column: str, beside: Container[str]) -> str:
    """`Charge` keeps its name, unless a `charge` beside it needs the folder."""
    twin = column.lower()
    gives_way = twin != column and twin in COLUMN_DTYPES and twin in beside
    return names.claim_stand_in(column) if gives_way else names.claim(column)
