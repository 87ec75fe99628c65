"""Patching the metadata of a sequence until it opens."""

from __future__ import annotations

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.read.consistency import UNIFORM_ROWS
from molrec_bridge.codec.read.foreign import Unmarked
from molrec_bridge.codec.read.layouts import BOX_PARTS, PACKED, RAGGED
from molrec_bridge.codec.salvage.patched import PatchedStore
from molrec_bridge.codec.storable import NO_CELL
from molrec_bridge.errors import FormatError
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.seals import OURS, Document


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
