"""Sequences that only other writers make: unmarked, padded, or from before version 1."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from molrec_bridge.codec.frames import arrays_in
from molrec_bridge.codec.keys import LEGACY, PACKED, RAGGED, RESERVED_BLOCKS
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.errors import FormatError
from molrec_bridge.model import Array, Frame, Parts, same_array
from molrec_bridge.model.frame import subset
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import Store


class Unmarked:
    """A sequence with no declaration, which shows its layout and length only in its arrays."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        groups = store.children(key, "group")
        found = {name: arrays_in(store, f"{key}/{name}") for name in groups}
        self._blocks = {name: found[name] for name in found if name not in RESERVED_BLOCKS}
        self._keys = found.get("meta", {})
        is_indexed = any(
            "offset" in arrays or "uniform_rows" in groups[name]["attributes"]
            for name, arrays in self._blocks.items()
        )
        self.kind = RAGGED if is_indexed else PACKED
        if "frames" in groups and not found["frames"]:
            self.kind = LEGACY

    def count_frames(self) -> int:
        """The length, for want of `nstep` and of `step`."""
        if self.kind == LEGACY:
            folders, _ = self._store.listing(f"{self._key}/frames")
            return sum(name.isdigit() for name in folders)
        if self.kind == RAGGED:
            return 0
        groups = [*self._blocks.values(), self._keys]
        return max((array.shape[0] for group in groups for array in group.values()), default=0)

    def declaration(self) -> Document:
        """The declaration that the sequence would have had."""
        indexes = ("offset", "step_index") if self.kind == RAGGED else ()
        blocks = {}
        for name, arrays in self._blocks.items():
            if not arrays:
                continue
            path = f"{self._key}/{name}"
            nullable, _ = self._store.listing(f"{path}/_validity")
            columns = {n: {"nullable": n in nullable} for n in arrays if n not in indexes}
            blocks[name] = (self._store.attributes(path) or {}) | {"columns": columns}
        keys = {n: {"dtype": array.attributes.get("meta_dtype")} for n, array in self._keys.items()}
        return {"blocks": blocks, "meta": keys}


class Padding(NamedTuple):
    """Of a packed block with spare rows: how many each frame uses, or which, or both."""

    counts: Column | None
    mask: Column | None

    @classmethod
    def take_from(cls, arrays: dict[str, StoredArray]) -> Padding | None:
        """Remove the arrays that describe padding from those of an unmarked block."""
        counts = mask = None
        if "count" in arrays and len(arrays["count"].shape) == 1:
            counts = Column(arrays.pop("count"), keep=True)
        if "mask" in arrays and arrays["mask"].dtype == bool and len(arrays["mask"].shape) == 2:
            mask = Column(arrays.pop("mask"), 2)
        return cls(counts, mask) if counts or mask else None

    def used_rows(self, frame: int, rows: int) -> Array:
        count = None if self.counts is None else self.counts.item(frame)
        if self.mask is None:
            assert self.counts is not None
            if not 0 <= (count or 0) <= rows:
                raise malformed(self.counts, f"says {count} of {rows} rows in frame {frame}")
            return np.arange(int(count or 0))
        used = np.flatnonzero(self.mask.rows(frame * rows, (frame + 1) * rows))
        if count not in (None, len(used)):
            raise malformed(self.mask, f"disagrees with count in frame {frame}")
        return used


def malformed(column: Column, problem: str) -> FormatError:
    return FormatError(f"{column.array.store.name}: {column.array.key} {problem}")


def legacy_parts(state: Frame, system: Frame | None) -> Parts:
    """Divide a frame from before version 1, which repeats the system or contradicts it."""
    own = dict(state.blocks)
    for name, fixed in (system or Frame()).items():
        block = state.get(name)
        if block is None:
            continue
        repeated = block.keys() & fixed.keys()
        if block.count != fixed.count or not all(same_array(block[n], fixed[n]) for n in repeated):
            return Parts.split(state)
        own[name] = subset(block, block.keys() - repeated)
    return Parts(system, state.with_blocks(own))
