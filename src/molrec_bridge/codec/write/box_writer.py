"""Appending a batch of frames to the cell."""

from __future__ import annotations

import numpy as np

from molrec_bridge.codec.read.layouts import BOX_PARTS
from molrec_bridge.codec.read.tracks import BoxTrack
from molrec_bridge.codec.storable import NO_CELL
from molrec_bridge.codec.write.growth import Growth
from molrec_bridge.model import Box
from molrec_bridge.storage.arrays.appender import Appender

_INDEX = np.dtype(np.uint64)
_BACKFILL = 1 << 16


class BoxWriter:
    """A ragged cell is attributes until it changes; a packed one has a row for every frame."""

    def __init__(self, growth: Growth, packed: bool, short_form: bool) -> None:
        self._growth, self._packed, self._short_form = growth, packed, short_form
        self._arrays: dict[str, Appender] = {}
        self._previous: Box | None = None

    @property
    def updates(self) -> int:
        return self._arrays["vectors"].rows if self._arrays else int(self._previous is not None)

    def resume(self, track: BoxTrack, frames: int) -> None:
        self._previous = track.box(frames - 1)
        columns = dict(track.columns)
        if track.updates.index:
            columns["step_index"] = track.updates.index
        for name, column in columns.items():
            self._arrays[name] = self._growth.resume(column.array, track.updates.count)
        if columns:
            self._growth.group("box", **dict.fromkeys(BOX_PARTS))

    def add(self, first_frame: int, boxes: list[Box | None]) -> None:
        if self._previous is None and not self._arrays and not any(boxes):
            return
        if self._packed:
            if not self._arrays:
                self._create()
                for start in range(0, first_frame, _BACKFILL):
                    self._append([NO_CELL] * min(_BACKFILL, first_frame - start))
            self._append([box or NO_CELL for box in boxes])
            return
        fixed = None if self._arrays else self._previous
        changes: list[tuple[int, Box]] = []
        bits = self._previous and self._previous.bits()
        for frame, box in enumerate(boxes, first_frame):
            if box is not None or bits is not None:
                box = box or NO_CELL
                new_bits = box.bits()
                if new_bits != bits:
                    changes.append((frame, box))
                    self._previous, bits = box, new_bits
        if not changes:
            return
        if not self._arrays:
            frame, box = changes[-1]
            if self._short_form and frame == 0 and np.isfinite(box.origin).all():
                self._growth.group("box", **{n: getattr(box, n).tolist() for n in BOX_PARTS})
                return
            changes = [(0, fixed), *changes] if fixed else changes
            self._create()
        self._arrays["step_index"].append(np.array([frame for frame, _ in changes], _INDEX))
        self._append([box for _, box in changes])

    def _create(self) -> None:
        first = "frame" if self._packed else "box_update"
        axes = {
            "vectors": ["component", "lattice"],
            "origin": ["component"],
            "boundary": ["lattice"],
        }
        for name in BOX_PARTS:
            sample = getattr(NO_CELL, name)
            self._arrays[name] = self._growth.create(
                f"box/{name}", sample.dtype, sample.shape, 0, dimensions=[first, *axes[name]]
            )
        if not self._packed:
            self._arrays["step_index"] = self._growth.create("box/step_index", _INDEX, (), 0)
        self._growth.group("box", **dict.fromkeys(BOX_PARTS))

    def _append(self, boxes: list[Box]) -> None:
        is_constant = boxes[0] is boxes[-1] and len(set(map(id, boxes))) == 1
        for name in BOX_PARTS:
            rows = np.array([getattr(box, name) for box in (boxes[:1] if is_constant else boxes)])
            self._arrays[name].append(np.repeat(rows, len(boxes), axis=0) if is_constant else rows)
