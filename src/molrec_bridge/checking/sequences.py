"""Salvaging a sequence: patching its metadata until it opens, then trying each frame's parts."""

from __future__ import annotations

import bisect
import contextlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from molrec_bridge.checking.patched import PatchedStore
from molrec_bridge.codec import keys
from molrec_bridge.codec.keys import BOX_PARTS, LEGACY, PACKED, RAGGED
from molrec_bridge.codec.read.consistency import UNIFORM_ROWS, UPDATES
from molrec_bridge.codec.read.foreign import Unmarked
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.read.tracks import Updates
from molrec_bridge.codec.storable import NO_CELL
from molrec_bridge.errors import DamageError, FormatError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.quantities import POSITION, SHIFTABLE
from molrec_bridge.model.tagged import dump_json, load_json
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.seals import OURS, Document

#: The keys that hold the intact parts of a box that is not whole. Vectors are row-major.
BOX_KEYS = {part: f"box_{part}" for part in BOX_PARTS}
_FIELDS = f"meta/{keys.FIELDS}"
_RAW_PARTS = {keys.RAW_CELL: "vectors", keys.RAW_BOUNDARY: "boundary"}
_POSITIONS = {"atoms", *(f"atoms/{name}" for name in (*POSITION, "xyz"))}
_WHOLE_FRAME = ""
_REMARKS = {
    "step": ", which are numbered on from the step before",
    f"meta/{keys.FIELDS}": ", so keys that are False, NaN or empty count as absent",
    **dict.fromkeys(
        (f"box/{part}" for part in BOX_PARTS),
        ", which get no box; what is intact of it is kept as keys named box_...",
    ),
}


def patch_sequence(store: PatchedStore, key: str, has_lost_attributes: bool) -> set[str]:
    """Returns the paths within it of the arrays and blocks that are gone."""
    with parsing(store, key):
        return _Patch(store, key, has_lost_attributes).missing


class _Patch:
    def __init__(self, store: PatchedStore, key: str, has_lost_attributes: bool) -> None:
        self._store, self._key = store, key
        self.missing: set[str] = set()
        attributes = self._rebuilt() if has_lost_attributes else store.attributes(key) or {}
        schema = attributes.get("sequence_schema")
        declaration = attributes["packed_schema"] if schema == PACKED else schema
        if declaration is None or "nstep" not in attributes:
            return  # whatever arrays are left make up such a sequence
        self._is_packed, self._notes = schema == PACKED, attributes.get(OURS, {})
        self._frames = attributes["nstep"]
        committed = self._notes.get("nstep", self._frames)
        if self._frames > committed and committed == self._listed_frames():
            self._frames = attributes["nstep"] = committed
            store.restored.append(f"{key}/zarr.json")
        for name in list(declaration.get("blocks", {})):
            if not self._patch_block(name, declaration["blocks"][name]["columns"]):
                del declaration["blocks"][name]
                store.hide(f"{key}/{name}")
                self.missing.add(name)
        for name in list(declaration.get("meta", {})):
            if self._rows(f"meta/{name}") is None and self._frames:
                del declaration["meta"][name]
                self.missing.add(f"meta/{name}")
        self._patch_clock(attributes)
        self._patch_box()
        store.put_group(key, attributes)

    def _rows(self, path: str) -> int | None:
        """The length of an array, or None if it does not open. Then it is hidden."""
        try:
            array = open_array(self._store, f"{self._key}/{path}")
        except FormatError:
            self._store.hide(f"{self._key}/{path}")
            return None
        return array.shape[0] if array else None

    def _listed_frames(self) -> int | None:
        return self._rows(f"meta/{keys.FIELDS}")

    def _rebuilt(self) -> Document:
        store, key = self._store, self._key
        frames = self._listed_frames() or self._rows("step")
        if frames is None:
            return {}
        unmarked = Unmarked(store, key)
        declaration = unmarked.declaration()
        store.left_out.append(f"the attributes of {key}, with any targets and precisions")
        if self._rows("step") is None:
            store.left_out.append(f"{key}/step in all frames, which are numbered afresh")
        if self._rows("time") is None:
            store.left_out.append(f"{key}/time in all frames, if they had one")
        if unmarked.kind == RAGGED or self._rows("box/step_index") or not self._rows("step"):
            return {"nstep": frames, "sequence_schema": declaration}
        return {"nstep": frames, "sequence_schema": PACKED, "packed_schema": declaration}

    def _patch_block(self, name: str, columns: Document) -> bool:
        """Whether any of the block can be read."""
        key = f"{self._key}/{name}"
        if not self._notes and not self._store.listing(key)[0]:
            return True  # other writers declare blocks that they never use
        for column in list(columns):
            mask = f"{name}/_validity/{column}"
            if self._rows(f"{name}/{column}") is None:
                del columns[column]
                self.missing.add(f"{name}/{column}")
            elif columns[column].get("nullable") and self._notes and self._rows(mask) is None:
                columns[column]["nullable"] = False
                self.missing.add(mask)
        group = self._store.attributes(key) or {}
        if not columns or self._is_packed or "uniform_rows" in group:
            return bool(columns)
        offsets = self._rows(f"{name}/offset")
        if offsets is not None:
            return self._patch_index(f"{name}/step_index", offsets - 1)
        rows = self._notes.get(UNIFORM_ROWS, {}).get(name)
        if rows is None or self._notes["nstep"] != self._frames:
            return False
        self._store.put_group(key, group | {"uniform_rows": rows, "dense_updates": True})
        self._store.restored.append(f"{key}/zarr.json")
        return True

    def _patch_index(self, path: str, updates: int) -> bool:
        """Whether the frame of each update is known. It is if every frame has one."""
        key = f"{self._key}/{path}"
        try:
            index = open_array(self._store, key)
            if index is not None:
                index.read_whole()
                return True
        except FormatError:
            pass
        if updates != self._frames or self._listed_frames() != self._frames:
            return False
        self._store.put_array(key, np.arange(updates, dtype=np.uint64))
        self._store.restored.append(key)
        return True

    def _patch_clock(self, attributes: Document) -> None:
        expected = {"step": bool(self._notes), "time": self._notes.get("time")}
        for name, dtype in (("step", np.dtype(np.int64)), ("time", np.dtype(np.float64))):
            is_array = expected[name] and f"{name}_progression" not in attributes
            if is_array and self._rows(name) is None:
                self._store.put_unreadable(f"{self._key}/{name}", (self._frames,), dtype)

    def _patch_box(self) -> None:
        rows = {part: self._rows(f"box/{part}") for part in BOX_PARTS}
        updates = max(count or 0 for count in rows.values())
        if not updates or not self._notes:
            return
        if not self._is_packed and not self._patch_index("box/step_index", updates):
            self._store.hide(f"{self._key}/box")
            self.missing.add("box")
            return
        is_all_ours = self._notes["nstep"] == self._frames
        for part in (part for part in BOX_PARTS if rows[part] is None):
            # molrs leaves out an origin and a boundary that are the defaults.
            if is_all_ours or part == "vectors" or f"{self._key}/box/{part}" in self._store.hidden:
                like = getattr(NO_CELL, part)
                shape = (updates, *like.shape)
                self._store.put_unreadable(f"{self._key}/box/{part}", shape, like.dtype)


class _FrameSurvey:
    """Tries each part of one frame, to make a list of fields that holds only the intact ones.

    `missing` and `lost` are paths within the sequence.
    """

    def __init__(self, layout: Layout, frame: int, missing: set[str]) -> None:
        self._layout, self._frame, self._missing = layout, frame, missing
        self.lost: set[str] = set()
        listed = self._stored_list() or self._list_from_arrays()
        self.intact: Document = listed | {"blocks": {}, "meta": []}
        for name, columns in listed["blocks"].items():
            with self._trying(name):
                self._block(name, columns)
        for name in listed["meta"]:
            with self._trying(f"meta/{name}"):
                layout.keys[name].column.row(frame)
                self.intact["meta"].append(name)
        self.step, self.time = self._clock("step"), self._clock("time")
        self.box_keys: dict[str, Array] = {}
        self.intact["box"] = listed["box"] and self._box()

    @contextlib.contextmanager
    def _trying(self, path: str) -> Iterator[None]:
        try:
            yield
        except (FormatError, KeyError):
            self.lost.add(path)

    def _stored_list(self) -> Document | None:
        layout = self._layout
        if keys.FIELDS in layout.keys or _FIELDS in self._missing:
            with self._trying(_FIELDS):
                text = layout.keys[keys.FIELDS].column.item(self._frame)
                return dict(load_json(text, _FIELDS, layout.store.limits)) if text else None
        return None

    def _list_from_arrays(self) -> Document:
        """For another writer's frame, or one whose list is lost: whatever has a value."""
        layout, frame = self._layout, self._frame
        self.lost |= {path for path in self._missing if "/_validity/" not in path}
        listed: Document = {"blocks": {}, "meta": [], "box": layout.box is not None}
        for name in layout.tracks:
            with self._trying(name):
                listed["blocks"][name] = self._columns_with_values(name)
        for name, (column, tag) in layout.keys.items():
            with self._trying(f"meta/{name}"):
                value = column.row(frame)
                is_ours = tag is not None and "written" in column.array.notes
                is_blank = (value != value) | (value == keys.absent_value(tag or "json"))
                if name != keys.FIELDS and not (is_ours and np.all(is_blank)):
                    listed["meta"].append(name)
        if keys.RAW_CELL in listed["meta"]:
            listed["meta"] = list(dict.fromkeys([*listed["meta"], keys.RAW_BOUNDARY]))
        else:
            with contextlib.suppress(FormatError):  # `_box` says which part
                listed["box"] = bool(layout.box and layout.box.box(frame) not in (None, NO_CELL))
        return listed

    def _columns_with_values(self, name: str) -> Document:
        track, columns = self._layout.tracks[name], {}
        start, stop = track.span(self._frame) or (0, 0)
        has_lost_list = _FIELDS in self.lost
        if has_lost_list and track.template.shape and not track.updates.is_dense:
            raise KeyError(name)  # only the list says whether a grid carries forward
        if stop == start:
            return {}
        for stored, column in track.columns.items():
            with self._trying(f"{name}/{stored}"):
                is_shiftable = has_lost_list and column.name in SHIFTABLE
                if is_shiftable or f"{name}/_validity/{stored}" in self._missing:
                    raise KeyError(stored)  # its numbers cannot be told from stand-ins
                valid = column.validity.rows(start, stop) if column.validity else np.ones(1, bool)
                if valid.any():
                    columns[stored] = {} if valid.all() else {"masked": True}
        return columns

    def _block(self, name: str, columns: Document) -> None:
        if not columns:
            return
        track = self._layout.tracks[name]
        self._check_index(name, track.updates)
        span = track.span(self._frame)
        if span is None:
            raise KeyError(name)
        for stored, notes in columns.items():
            with self._trying(f"{name}/{stored}"):
                column = track.columns[stored]
                column.rows(*span)
                if notes.get("masked"):
                    if column.validity is None:
                        raise KeyError(stored)
                    column.validity.rows(*span)
                self.intact["blocks"].setdefault(name, {})[stored] = notes

    def _check_index(self, name: str, updates: Updates) -> None:
        """After the last update of an index that is too short, any frame may have had another."""
        if not _is_short(self._layout, name):
            return
        last = updates.count - 1
        if last < 0 or self._frame > updates.frames_of(last, last)[0]:
            raise DamageError(name)

    def _clock(self, name: str) -> int | float | None:
        series = self._layout.steps if name == "step" else self._layout.times
        if name == "step" and f"meta/{keys.SOURCE_STEP}" in self.lost:
            self.lost.add(name)
        elif name == "time" or keys.SOURCE_STEP not in self.intact["meta"]:
            with self._trying(name):
                return series.at(self._frame) if series else None
        return None

    def _box(self) -> bool:
        """Whether the box is whole. If it is not, its intact parts go to `box_keys`."""
        track, parts = self._layout.box, {}
        with self._trying("box"):
            if track is None:
                raise KeyError("box")
            self._check_index("box", track.updates)
            update = track.updates.find(self._frame)
            for part in BOX_PARTS:
                with self._trying(f"box/{part}"):
                    column = track.columns.get(part)
                    parts[part] = column.row(update) if column else getattr(track.fixed, part)
        # A cell without a volume is stored completed, and only these keys have the real one.
        for key, part in _RAW_PARTS.items():
            if f"meta/{key}" in self.lost and parts.pop(part, None) is not None:
                self.lost.add(f"box/{part}")
        if len(parts) == len(BOX_PARTS):
            return True
        for key in _RAW_PARTS.keys() & self.intact["meta"]:
            parts[_RAW_PARTS[key]] = self._layout.keys[key].column.row(self._frame)
        self.box_keys = {BOX_KEYS[part]: np.array(parts[part]).ravel() for part in parts}
        return False


def _is_short(layout: Layout, name: str) -> bool:
    track = layout.box if name == "box" else layout.tracks.get(name)
    return track is not None and track.updates.count < layout.notes.get(UPDATES, {}).get(name, 0)


class _PartReader(SequenceReader):
    """Reads what a survey found intact."""

    def read_intact(self, frame: int, found: _FrameSurvey) -> Parts:
        text = dump_json(found.intact)
        self._fields = lambda _: text
        self._step, self._time = (lambda _: found.step), (lambda _: found.time)
        system, state = self.read(frame)
        state.meta = found.box_keys | state.meta
        return Parts(system, state)


class SalvagedSequence:
    """Gives each frame without its lost parts. Making one reads every frame, to find them."""

    def __init__(
        self, store: PatchedStore, key: str, system: Frame | None, missing: set[str]
    ) -> None:
        self.layout = layout = Layout(store, key)
        self._missing, self._system = missing, system
        self._whole, self._parts = SequenceReader(layout, system), _PartReader(layout, system)
        has_short_index = any(_is_short(layout, name) for name in layout.notes.get(UPDATES, ()))
        self._reads_whole = not missing and not has_short_index
        #: For each path in the sequence, the frames that lost it.
        self._losses: defaultdict[str, list[range]] = defaultdict(list)
        self._unusable: list[range] = []
        for frame in range(layout.length):
            lost = self._read(frame)[1]
            for path in lost:
                _add(self._losses[path], frame)
            if lost & {_WHOLE_FRAME, *_POSITIONS}:
                _add(self._unusable, frame)
        if self._losses.get(_WHOLE_FRAME) == [range(layout.length)]:
            raise FormatError(f"{store.name}: no frame of {key} can be read")
        #: Frames without positions are of no use among others. If all are so, the rest is kept.
        self.dropped = [] if self._unusable == [range(layout.length)] else self._unusable

    def _read(self, frame: int) -> tuple[Parts, set[str]]:
        try:
            if self._reads_whole:
                return self._whole.read(frame), set()
        except FormatError:
            pass
        try:
            if self.layout.kind == LEGACY:
                return self._whole.read(frame), set()
            found = _FrameSurvey(self.layout, frame, self._missing)
            return self._parts.read_intact(frame, found), found.lost
        except FormatError:
            return Parts(self._system, Frame()), {_WHOLE_FRAME}

    def read(self, frame: int) -> Parts:
        return self._read(frame)[0]

    def is_dropped(self, frame: int) -> bool:
        after = bisect.bisect_right(self.dropped, frame, key=lambda span: span.start)
        return after > 0 and frame in self.dropped[after - 1]

    def accounts_for(self, key: str) -> bool:
        """Whether `left_out` covers the node at this key of the record."""
        section, _, path = key.partition("/")
        layout = self.layout
        declared = {*layout.tracks, *self._missing, "meta", "box", "step", "time"}
        is_its_own = layout.declaration is not None and path.partition("/")[0] in {"", *declared}
        return section == layout.key and is_its_own

    def left_out(self) -> Iterator[str]:
        key = self.layout.key
        for path, spans in sorted(self._losses.items()):
            if path != _WHOLE_FRAME:
                yield f"{key}/{path} in {self._in_words(spans)}{_REMARKS.get(path, '')}"
        if self.dropped:
            yield f"all of {self._in_words(self.dropped)} of {key}, for want of positions"

    def _in_words(self, spans: list[range]) -> str:
        if spans == [range(self.layout.length)]:
            return "all frames"
        words = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
        return ("frames " if sum(map(len, spans)) > 1 else "frame ") + ", ".join(words)


def _add(spans: list[range], frame: int) -> None:
    if spans and spans[-1].stop == frame:
        spans[-1] = range(spans[-1].start, frame + 1)
    else:
        spans.append(range(frame, frame + 1))
