"""Trying each part of one frame, to make a list of fields that holds only the intact ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.read.consistency import UPDATES
from molrec_bridge.codec.read.layouts import BOX_PARTS, Layout
from molrec_bridge.codec.read.tracks import Updates
from molrec_bridge.codec.salvage.sections import BOX_KEYS
from molrec_bridge.codec.storable import NO_CELL
from molrec_bridge.errors import DamageError, FormatError
from molrec_bridge.model import Array
from molrec_bridge.model.conventions import SHIFTABLE
from molrec_bridge.model.tagged import load_json
from molrec_bridge.storage.seals import Document

_FIELDS = f"meta/{keys.FIELDS}"
_RAW_PARTS = {keys.RAW_CELL: "vectors", keys.RAW_BOUNDARY: "boundary"}


class Examination:
    """`missing` and `lost` are paths within the sequence."""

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

    @staticmethod
    def has_short_index(layout: Layout) -> bool:
        return any(_is_short(layout, name) for name in layout.notes.get(UPDATES, ()))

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
