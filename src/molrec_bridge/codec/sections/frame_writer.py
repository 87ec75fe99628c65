"""Writing a frame-shaped section, and naming the folders of its columns."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.sections.frames import META_TYPES
from molrec_bridge.codec.storable import (
    RESERVED_COLUMNS,
    claim_block,
    quantize,
    storable_box,
    storable_column,
    valid_rows,
    with_coordinates,
)
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.checks import check_references, conform
from molrec_bridge.model.conventions import COLUMN_DTYPES
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.options import Options
from molrec_bridge.storage import nodes
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.seals import OURS, Document

_RESERVED_KEYS = keys.CODEC_KEYS | {META_TYPES, "step", "time"}
_ROW_NAMES = {"atoms": "atom", "bonds": "bond", "residues": "residue", "segments": "segment"}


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
