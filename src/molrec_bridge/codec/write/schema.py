"""The schema of a sequence: which array holds each part of a frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.frames import claim_column, column_names, spill_text
from molrec_bridge.codec.keys import PACKED, RAGGED, RESERVED_BLOCKS
from molrec_bridge.codec.read.layouts import Layout, Precisions
from molrec_bridge.codec.storable import (
    AS_STORED,
    Restore,
    claim_block,
    storable_box,
    storable_column,
    with_coordinates,
)
from molrec_bridge.errors import InputError
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.checks import check_references, conform_column
from molrec_bridge.model.frame import block_of, subset
from molrec_bridge.model.quantities import COLUMN_DTYPES, STEP_SCALARS
from molrec_bridge.model.tagged import dump_json
from molrec_bridge.storage.names import Folder


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    stored: str
    dtype: np.dtype[Any]
    trailing: tuple[int, ...]
    precision: float | None
    target: str | None
    unit: str | None

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.trailing)


@dataclass
class BlockSpec:
    #: An empty block with the shape and alignment that every frame's must have.
    template: Block
    count: int
    columns: dict[str, ColumnSpec] = field(default_factory=dict)
    names: Folder = field(default_factory=column_names)
    #: Whether any column has a unit or a target.
    is_annotated: bool = False
    row_bytes: int = 0
    #: The dtype of each column of single numbers, which is most columns.
    flat: dict[str, np.dtype[Any]] = field(default_factory=dict)

    def add(self, column: ColumnSpec) -> None:
        self.columns[column.name] = column
        self.is_annotated |= bool(column.target or column.unit)
        self.row_bytes += column.row_bytes
        if not column.trailing and column.dtype.kind != "O":
            self.flat[column.name] = column.dtype

    def remove(self, name: str) -> None:
        self.row_bytes -= self.columns.pop(name).row_bytes
        self.flat.pop(name, None)
        self.names = column_names(column.stored for column in self.columns.values())


class KeySpec(NamedTuple):
    name: str
    stored: str
    tag: str


class PreparedFrame(NamedTuple):
    """A frame in the form that the arrays take. Columns and keys go by their given names."""

    blocks: dict[str, tuple[int, dict[str, Array]]]
    keys: dict[str, Any]
    box: Box | None
    step: int
    time: float
    size: int


def coordinates_of(columns: Container[str]) -> str | None:
    """How atom columns of these names hold positions, if they do so in one way."""
    if ("xyz" in columns) == ("x" in columns):
        return None
    return "xyz" if "xyz" in columns else "split"


#: Past this many columns, or keys, new ones share one string, so that files stay few.
MOST_ARRAYS = 256
#: The kind of a schema that only checks frames. None outgrows it, and it widens no floats.
ANY_LAYOUT = "any"


class Outgrown(Exception):
    """The packed layout cannot hold this frame. The argument says why."""


class Schema:
    """A name's first dtype and shape own its array. What does not fit later is spilled."""

    def __init__(
        self,
        kind: str,
        system: Frame | None,
        coordinates: str | None,
        precisions: Precisions,
        json_keys: Container[str] = (),
    ) -> None:
        """`json_keys` get the tag `json` even if their first value has a narrower one."""
        self._json_keys = json_keys
        self.kind, self.system = kind, system
        self.blocks: dict[str, BlockSpec] = {}
        self.keys: dict[str, KeySpec] = {}
        self._coordinates, self._precisions = coordinates, precisions
        self._block_names = Folder(RESERVED_BLOCKS)
        self._key_names = Folder(keys.CODEC_KEYS)
        #: For each block, column and key that the frame in hand brought: how to take it back.
        self._additions: list[Callable[[], object]] = []
        self._last_step = -1
        self._is_first = True
        #: For a key whose array takes some Python type as it is: that type.
        self._plain_keys: dict[str, type] = {}
        #: For a key whose array takes some NumPy arrays as they are: their dtype and shape.
        self._array_keys: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._last_box: tuple[Box | None, Box | None, dict[str, Array]] = None, None, {}
        self._field_lists: dict[object, str] = {}

    def adopt(self, layout: Layout) -> None:
        """Continue a sequence that this package wrote."""
        declared = (layout.declaration or {})["blocks"]
        for name, track in layout.tracks.items():
            self._block_names.take(name)
            block = self.blocks[name] = BlockSpec(track.template, track.rows or 0)
            for stored, column in track.columns.items():
                block.names.take(stored)
                precision = declared[name]["columns"][stored].get("precision")
                target = track.template.targets.get(column.name)
                unit = track.template.units.get(column.name)
                dtype, trailing = column.array.dtype, column.trailing
                block.add(ColumnSpec(column.name, stored, dtype, trailing, precision, target, unit))
        for stored, key in layout.keys.items():
            self._key_names.take(stored)
            self.keys[key.column.name] = KeySpec(key.column.name, stored, key.tag or "json")
        if "atoms" in self.blocks:
            self._coordinates = coordinates_of(self.blocks["atoms"].columns) or self._coordinates
        assert layout.steps is not None
        self._last_step, self._is_first = layout.steps.at(layout.length - 1), False

    def prepare(self, frame: Frame) -> PreparedFrame:
        """Check a frame and sort it into arrays, which share its memory.

        A frame that is refused leaves the schema as it was.
        """
        coordinates = self._coordinates
        self._additions.clear()
        try:
            return self._prepare(frame)
        except BaseException:
            for undo in reversed(self._additions):
                undo()
            self._coordinates = coordinates
            self._block_names = Folder([*RESERVED_BLOCKS, *self.blocks])
            self._key_names = Folder([*keys.CODEC_KEYS, *(k.stored for k in self.keys.values())])
            self._plain_keys.clear()
            self._array_keys.clear()
            raise

    def _prepare(self, frame: Frame) -> PreparedFrame:
        atoms = frame.blocks.get("atoms")
        if self._coordinates is None and atoms is not None:
            self._coordinates = coordinates_of(atoms.columns)
        frame = with_coordinates(frame, self._coordinates)
        if len(frame.blocks) > 1 or atoms is None or atoms.targets:
            check_references(frame, self.system)
        spill: dict[str, Any] = {"blocks": {}, "meta": {}}
        listed: list[tuple[str, Any, Any]] = []
        blocks, size = {}, 256
        for name, block in frame.blocks.items():
            columns, notes = self._block(name, block, spill["blocks"])
            if columns:
                blocks[name] = block.count, columns
                size += block.count * self.blocks[name].row_bytes
                listed.append((name, tuple(columns), notes))
            elif name not in spill["blocks"] and name not in (self.system or ()):
                listed.append((name, block.count, ()))
        values = self._values(frame.meta, spill["meta"])
        box, step = frame.box, self._last_step + 1
        if box is not None:
            if box is not self._last_box[0]:
                self._last_box = box, *storable_box(box)
            _, box, raw = self._last_box
            for name, value in raw.items():
                values[name] = self._codec_key(name, value)
        if frame.step is not None and (frame.step >= step or self._is_first):
            step = int(frame.step)
        elif frame.step is not None:
            values[keys.SOURCE_STEP] = self._codec_key(keys.SOURCE_STEP, int(frame.step))
        if step >= 2**63:
            raise InputError("no step can follow the largest 64-bit integer")
        if spill["blocks"] or spill["meta"]:
            values[keys.SPILL] = self._codec_key(keys.SPILL, spill_text(spill))
        for value in values.values():
            if type(value) is str:
                size += len(value)
        values[keys.FIELDS] = self._field_list((tuple(listed), tuple(values), box is not None))
        self._last_step, self._is_first = step, False
        time = np.nan if frame.time is None else frame.time
        return PreparedFrame(blocks, values, box, step, time, size)

    def _block(
        self, name: str, block: Block, spill: dict[str, Any]
    ) -> tuple[dict[str, Array], tuple[tuple[str, Restore], ...]]:
        spec = self.blocks.get(name)
        if spec is None:
            claim_block(self._block_names, name)
            spec = self.blocks[name] = BlockSpec(Block.of({}, 0, block), block.count)
            self._additions.append(lambda: self.blocks.pop(name))
        shared = block_of(self.system, name)
        if shared is not None and shared.count != block.count:
            raise InputError(f"block {name!r} has {block.count} rows, but {shared.count} in system")
        template = spec.template
        fits = block.shape == template.shape and block.aligned_with == template.aligned_with
        if self.kind == PACKED and block.columns and fits:
            if not spec.columns:
                spec.count = block.count
            if block.count != spec.count or not block.count:
                change = f"go from {spec.count} to {block.count}" if spec.count else "are none"
                raise Outgrown(f"the rows of {name!r} {change}")
        usual = fits and not (spec.is_annotated or block.targets or block.units)
        flat, plain = spec.flat if usual else {}, np.ndarray
        columns, notes, misfits = {}, [], {}
        for column, values in block.rows().items():
            is_flat = column in flat and values.ndim == 1 and type(values) is plain
            if is_flat and values.dtype == flat[column]:
                columns[column] = values
                continue
            own = spec.columns.get(column)
            is_fitting = (
                usual and own and type(values) is plain and values.shape[1:] == own.trailing
            )
            if not (is_fitting and own and values.dtype == own.dtype and own.dtype.kind != "O"):
                values = conform_column(column, values)
            if is_fitting and own and values.dtype == own.dtype:
                columns[column] = values
                continue
            fitted = self._column(name, spec, block, column, values) if fits else None
            if fitted is None:
                misfits[column] = values
                continue
            columns[column] = fitted[0]
            if fitted[1] is not AS_STORED:
                notes.append((column, fitted[1]))
        if misfits or (not columns and (block.shape or block.aligned_with)):
            part = subset(block, misfits)
            facts = {"shape": block.shape, "targets": part.targets, "units": part.units}
            spill[name] = {"columns": misfits, "count": block.count, **facts}
            spill[name]["aligned_with"] = block.aligned_with
        return columns, tuple(notes)

    def _column(
        self, block_name: str, spec: BlockSpec, block: Block, name: str, values: Array
    ) -> tuple[Array, Restore] | None:
        own = spec.columns.get(name)
        narrowest = 8 if self.kind == RAGGED else 4
        if own is not None and own.dtype.kind == "f":
            narrowest = own.dtype.itemsize
        values, restore = storable_column(name, values, narrowest)
        target, unit = block.targets.get(name), block.units.get(name)
        if own is None:
            count = sum(len(each.columns) for each in self.blocks.values())
            if 0 in values.shape[1:] or (count >= MOST_ARRAYS and name not in COLUMN_DTYPES):
                return None
            is_float = values.dtype.kind == "f"
            precision = self._precisions.get((block_name, name)) if is_float else None
            stored = claim_column(spec.names, name, block)
            dtype = keys.DTYPE_TAGS[keys.TAG_OF_DTYPE[values.dtype]]
            own = ColumnSpec(name, stored, dtype, values.shape[1:], precision, target, unit)
            spec.add(own)
            self._additions.append(lambda: spec.remove(name))
        if (values.shape[1:], target, unit) != (own.trailing, own.target, own.unit):
            if name in COLUMN_DTYPES:
                raise InputError(
                    f"column {name!r} has another unit or target than in earlier frames"
                )
            return None
        if values.dtype.kind == own.dtype.kind == "f" and values.dtype != own.dtype:
            raise Outgrown(f"{block_name}/{name} goes from {own.dtype} to {values.dtype}")
        return (values, restore) if values.dtype == own.dtype else None

    def _values(self, meta: dict[str, Any], spill: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name, value in meta.items():
            kind = type(value)
            if kind is self._plain_keys.get(name) and (
                value.isascii() if kind is str else kind is not int or -(2**63) <= value < 2**63
            ):
                values[name] = value
                continue
            if kind is np.ndarray and (value.dtype, value.shape) == self._array_keys.get(name):
                values[name] = value
                continue
            tag, spec = keys.tag_of(name, value), self.keys.get(name)
            wants_json = name in self._json_keys if spec is None else spec.tag == "json"
            if wants_json and keys.tag_of(name, [value]) == "json":
                tag = "json"
            if name in keys.CODEC_KEYS:
                tag = None
            elif spec is None and tag and (len(self.keys) < MOST_ARRAYS or name in STEP_SCALARS):
                spec = self._add_key(KeySpec(name, self._claim_key(name, tag, meta), tag))
            if spec is None or spec.tag != tag:
                spill[name] = value
                continue
            if tag != "json" and (kind in (float, bool, str) or (kind, tag) == (int, "i64")):
                self._plain_keys[name] = kind
            elif tag != "json" and kind is np.ndarray:
                self._array_keys[name] = value.dtype, value.shape
            if tag == "string":
                values[name] = value if type(value) is str else value.encode().decode()
            else:
                values[name] = dump_json(value) if tag == "json" else value
        return values

    def _claim_key(self, name: str, tag: str, beside: Container[str]) -> str:
        """The folder `pe` is for a float, and `Temp` gives way to a `temp` beside it."""
        twin = name.lower()
        if twin in STEP_SCALARS and (tag != "f64" if name == twin else twin in beside):
            return self._key_names.claim_stand_in(name)
        return self._key_names.claim(name)

    def _add_key(self, spec: KeySpec) -> KeySpec:
        self.keys[spec.name] = spec
        self._additions.append(lambda: self.keys.pop(spec.name))
        return spec

    def _codec_key(self, name: str, value: object) -> object:
        if name not in self.keys:
            self._add_key(KeySpec(name, name, keys.tag_of(name, value) or "string"))
        return value

    def _field_list(self, signature: tuple[Any, ...]) -> str:
        text = self._field_lists.get(signature)
        if text is not None:
            return text
        blocks, names, has_box = signature
        listed: dict[str, Any] = {"blocks": {}, "meta": [self.keys[n].stored for n in names]}
        for name, columns, notes in blocks:
            if isinstance(columns, tuple):
                specs, restores = self.blocks[name].columns, dict(notes)
                listed["blocks"][name] = {
                    specs[column].stored: restores.get(column, AS_STORED).to_json()
                    for column in columns
                }
            else:
                listed.setdefault("counts", {})[name] = int(columns)
        text = remember(self._field_lists, signature, dump_json(listed | {"box": has_box}))
        return str(self._codec_key(keys.FIELDS, text))
