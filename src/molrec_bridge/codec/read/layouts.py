"""Finding the arrays of a sequence, whoever wrote it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.frames import arrays_in, described, given_name
from molrec_bridge.codec.keys import BOX_PARTS, LEGACY, PACKED, RAGGED
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.foreign import Padding, Unmarked
from molrec_bridge.codec.read.tracks import BoxTrack, Series, Span, Track, Updates, damaged_frames
from molrec_bridge.codec.storable import ABSENT_BOX
from molrec_bridge.errors import DamageError
from molrec_bridge.model import Block, Box
from molrec_bridge.options import is_precision
from molrec_bridge.storage.arrays.array import StoredArray, open_array
from molrec_bridge.storage.arrays.metadata import parsing, whole_numbers
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import Store, is_safe_name

#: By the names of the block and the column. A column that was not rounded is not listed.
Precisions: TypeAlias = dict[tuple[str, str], float]


class Key(NamedTuple):
    column: Column
    tag: str | None


def _identity(document: Document | None) -> object:
    notes = document and document["attributes"].get(OURS)
    return document is not None, notes.get("id") if isinstance(notes, dict) else None


class Layout:
    """A sequence's tracks and keys, opened from metadata and the ends of its indexes."""

    def __init__(self, store: Store, key: str, attributes: Document | None = None) -> None:
        """`attributes` stand in for the group's own, for frames that are not yet committed."""
        self.store, self.key = store, key
        self._unchanged = store.watch(key, _identity)
        self.attributes = (store.attributes(key) or {}) if attributes is None else attributes
        self.arrays: dict[str, StoredArray] = {}
        self.tracks: dict[str, Track] = {}
        self.keys: dict[str, Key] = {}
        self.box: BoxTrack | None = None
        self._is_mapped = False
        with parsing(store, key):
            self._open()

    def _open(self) -> None:
        attributes = self.attributes
        self.notes: Document = dict(attributes.get(OURS, {}))
        schema = attributes.get("sequence_schema")
        self.declaration: Document | None = (
            attributes["packed_schema"] if schema == PACKED else schema
        )
        unmarked = Unmarked(self.store, self.key) if self.declaration is None else None
        if unmarked is not None:
            self.kind = unmarked.kind
        else:
            self.kind = PACKED if schema == PACKED else RAGGED
        self.length = self._count_frames(unmarked)
        self.store.limits.check("frames", self.length, f"{self.store.name}: {self.key}")
        self.steps = self._series("step", int, required=bool(self.notes and self.length))
        self.times = self._series("time", float, required=self.notes.get("time") is True)
        if self.kind == LEGACY:
            return
        declaration = unmarked.declaration() if unmarked else self.declaration or {}
        for name, block in declaration.get("blocks", {}).items():
            track = self._track(name, block)
            if track is not None:
                self.tracks[name] = track
        for name, entry in declaration.get("meta", {}).items():
            self._key(name, entry["dtype"])
        self.box = self._box()

    def _count_frames(self, unmarked: Unmarked | None) -> int:
        if unmarked is not None and unmarked.kind == LEGACY:
            return unmarked.count_frames()
        if "nstep" in self.attributes:
            return whole_numbers([self.attributes["nstep"]])[0]
        if self.attributes.keys() & {"step_progression", "time_progression"}:
            raise ValueError("it has a progression but no nstep")
        if step := self._array("step"):
            return step.shape[0]
        return unmarked.count_frames() if unmarked else 0

    def _array(self, *names: str, required: bool = False) -> StoredArray | None:
        if not all(map(is_safe_name, names)):
            raise ValueError(f"the name {'/'.join(names)!r} would reach outside the record")
        path = "/".join(names)
        array = self.arrays.get(path) or open_array(self.store, f"{self.key}/{path}")
        if array is None:
            if required:
                raise DamageError(
                    f"{self.store.name}: {self.key}/{path} is damaged in all frames "
                    "(its zarr.json is missing)"
                )
            return None
        array.unchanged = self._unchanged
        array.describe_rows = self._describer(lambda start, stop: (start, stop))
        self.arrays[path] = array
        return array

    def _column(self, *names: str, required: bool = False, whole: bool = False) -> Column | None:
        """One of the small arrays that have a row for each frame or update."""
        array = self._array(*names, required=required)
        if array is not None and whole and (len(array.shape) != 1 or array.dtype.kind not in "iu"):
            raise ValueError(f"{array.key} must be a list of whole numbers")
        if array is not None:
            size = math.prod(array.shape[1:]) * array.dtype.itemsize
            self.store.limits.check("chunk_bytes", size, f"{self.store.name}: a row of {array.key}")
        return None if array is None else Column(array, keep=True)

    def _describer(self, frames_of: Callable[[int, int], Span]) -> Callable[[int, int], str]:
        length = getattr(self, "length", 0)  # not known while the frames are being counted
        return functools.partial(damaged_frames, self.store.name, length, frames_of)

    def _series(self, name: str, kind: type, required: bool) -> Series | None:
        progression = self.attributes.get(f"{name}_progression")
        if progression is not None:
            if "stride" not in progression and self.length > 1:
                raise ValueError(f"its {name} progression has no stride")
            return Series(None, progression, kind)
        if self.notes and not required and self.notes.get("nstep") == self.length:
            return None
        column = self._column(name, required=required)
        return None if column is None else Series(column, None, kind)

    def _key(self, name: str, tag: str | None) -> None:
        column = self._column("meta", name, required=bool(self.length))
        if column is None:
            return
        if tag is not None and keys.KEY_TAGS[tag] != (column.array.dtype, column.trailing):
            if self.declaration is not None:
                raise ValueError(f"meta/{name} is not stored as its tag {tag} requires")
            tag = None
        self.keys[name] = Key(column, tag)

    def _track(self, name: str, declared: Document) -> Track | None:
        if not is_safe_name(name):
            raise ValueError(f"the name {name!r} would reach outside the record")
        # Read in the opposite order to a live writer's, so that what is seen is consistent.
        group = self.store.attributes(f"{self.key}/{name}")
        if group is None:
            return None
        arrays = {}
        for stored in declared["columns"]:
            array = self._array(name, stored, required=True)
            assert array is not None
            arrays[stored] = array
        template = described(group | declared, {})
        if self.kind == PACKED:
            track = self._packed_track(template, arrays)
        else:
            ragged = self._ragged_track(name, template, group, arrays)
            if ragged is None:
                return None
            track = ragged
        for stored, array in arrays.items():
            facts, lead = declared["columns"][stored], 1
            if self.kind == PACKED:
                is_grid = (
                    template.shape and array.shape[1 : 1 + len(template.shape)] == template.shape
                )
                lead = 1 + len(template.shape or ()) if is_grid else 2
                if math.prod(array.shape[1:lead]) != track.rows:
                    raise ValueError(f"{array.key} is {array.shape}, not [frame][{track.rows}]")
            column = track.columns[stored] = Column(array, lead)
            if not _is_as_declared(column, facts):
                raise ValueError(f"{array.key} is not stored as it is declared")
            if facts.get("nullable"):
                valid = self._array(name, "_validity", stored, required=bool(self.notes))
                column.validity = Column(valid, len(valid.shape)) if valid else None
            for member in (column, column.validity):
                if member is not None and self.kind == RAGGED:
                    member.array.describe_rows = self._describer(
                        _without_columns(track).frames_of_rows
                    )
        template.targets = {
            c.name: template.targets[n] for n, c in track.columns.items() if n in template.targets
        }
        units = {c.name: c.array.attributes.get("unit") for c in track.columns.values()}
        template.units = described({}, units).units
        return track

    def _packed_track(self, template: Block, arrays: dict[str, StoredArray]) -> Track:
        padding = None
        if self.declaration is None:
            padding = Padding.take_from(arrays)
            shapes = {array.shape[1:] for array in arrays.values()}
            if template.shape is None and len(shapes) == 1 and len(shape := shapes.pop()) == 3:
                template.shape = shape
        if any(len(array.shape) < 2 for array in arrays.values()):
            raise ValueError("a packed column needs an axis of frames and an axis of rows")
        first = next((array.shape[1] for array in arrays.values()), 0)
        rows = math.prod(template.shape) if template.shape else first
        track = Track(template, Updates(None, self.length, self.length), rows)
        track.padding = padding
        return track

    def _ragged_track(
        self, name: str, template: Block, group: Document, arrays: dict[str, StoredArray]
    ) -> Track | None:
        index = self._column(name, "step_index", whole=True)
        if index is not None:
            offset = self._column(name, "offset", required=True, whole=True)
            assert offset is not None
            updates = Updates(index, 0, self.length)
            # Entry j of `offset` bounds updates j - 1 and j.
            offset.array.describe_rows = self._describer(
                lambda a, b: updates.frames_of(max(a - 1, 0), min(b, updates.count) - 1)
            )
            return Track(template, updates, None, offset)
        rows, dense = group.get("uniform_rows"), group.get("dense_updates")
        if rows is None and dense is None:
            return None
        if dense is not True or not arrays:
            raise ValueError(f"{name} has only part of what marks a regular block")
        rows = whole_numbers([rows], least=1)[0]
        lengths = [array.shape[0] // rows for array in arrays.values()]
        # Our own writer never leaves a committed column short, so a short one is damage.
        count = min(max(lengths) if self.notes else min(lengths), self.length)
        return Track(template, Updates(None, count, self.length), rows)

    def _box(self) -> BoxTrack | None:
        group = self.store.attributes(f"{self.key}/box")
        if group is None:
            return None
        if group.get("cell_defined") is False:
            return self._undefined_box(group)
        parts = {name: group.get(name) for name in BOX_PARTS}
        columns, index = {}, None
        if self._array("box", "vectors") is not None:
            complete = "written" in self.arrays["box/vectors"].notes
            for name in BOX_PARTS:
                array = self._array("box", name, required=complete)
                if array is not None and len(array.shape) == getattr(ABSENT_BOX, name).ndim:
                    parts[name] = array.read_whole()
                elif array is not None:
                    parts[name], columns[name] = None, Column(array, keep=True)
            if self.kind == RAGGED:
                index = self._column("box", "step_index", required=complete, whole=True)
        elif parts["vectors"] is None:
            return None
        vectors = [[0] * 3] * 3 if parts["vectors"] is None else parts["vectors"]
        count = self.length if self.kind == PACKED and columns else min(1, self.length)
        updates = Updates(index, count, self.length)
        for column in columns.values():
            column.array.describe_rows = self._describer(
                lambda a, b: updates.frames_of(a, min(b, updates.count) - 1)
            )
        return BoxTrack(updates, Box(vectors, parts["origin"], parts["boundary"]), columns)

    @property
    def has_aligned_blocks(self) -> bool:
        return any(track.template.aligned_with for track in self.tracks.values())

    def precisions(self) -> Precisions:
        """What the columns were rounded to."""
        return {
            (name, self.tracks[name].columns[stored].name): float(facts["precision"])
            for name, block in (self.declaration or {}).get("blocks", {}).items()
            for stored, facts in block["columns"].items()
            if name in self.tracks and is_precision(facts.get("precision"))
        }

    def map_files(self) -> None:
        """From now on, read uncompressed chunks through memory maps."""
        self._is_mapped = True
        columns = [column for track in self.tracks.values() for column in track.columns.values()]
        columns += [key.column for key in self.keys.values()]
        for column in (*columns, *(self.box.columns.values() if self.box else ())):
            column.map_files()

    def _undefined_box(self, group: Document) -> BoxTrack | None:
        """Of a cell that is not defined, only the origin means anything."""
        array = self._array("box", "origin")
        origin = group.get("origin") if array is None else array.read_whole()
        if not np.any(origin):
            return None
        fixed = ABSENT_BOX.copy()
        if array is None or len(array.shape) == 1:
            updates = Updates(None, min(1, self.length), self.length)
            return BoxTrack(updates, Box(fixed.vectors, origin, fixed.boundary), {})
        index = self._column("box", "step_index", whole=True)
        updates = Updates(index, self.length if self.kind == PACKED else 1, self.length)
        return BoxTrack(updates, fixed, {"origin": Column(array)})

    def close(self) -> None:
        if self._is_mapped:
            self.map_files()
        for array in self.arrays.values():
            array.close()


def _is_as_declared(column: Column, facts: Document) -> bool:
    if "dtype" not in facts:
        return True
    declared = keys.DTYPE_TAGS.get(facts["dtype"]), tuple(facts.get("trailing", ()))
    return declared == (column.array.dtype, column.trailing)


def _without_columns(track: Track) -> Track:
    """What an array may refer to without a cycle, which would keep its files open."""
    return Track(track.template, track.updates, track.rows, track.offset)


def section_precisions(store: Store, section: str) -> Precisions:
    """Like `Layout.precisions`, for the atoms of a frame-shaped section."""
    return {
        ("atoms", given_name(array)): float(array.attributes["precision"])
        for array in arrays_in(store, f"{section}/atoms").values()
        if is_precision(array.attributes.get("precision"))
    }
