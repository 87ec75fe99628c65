"""Appending frames to a sequence in one layout."""

from __future__ import annotations

import copy
import uuid
from collections import deque
from typing import Any

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.keys import PACKED
from molrec_bridge.codec.read.consistency import UNIFORM_ROWS, UPDATES
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.write.arrays import AnyAppender, GrowingArrays, Target, chunk_rows
from molrec_bridge.codec.write.schema import KeySpec, PreparedFrame, Schema
from molrec_bridge.codec.write.tracks import BlockWriter, BoxWriter, SeriesWriter
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import block_of
from molrec_bridge.storage.arrays.codecs import Compression
from molrec_bridge.storage.arrays.forms import is_appendable
from molrec_bridge.storage.seals import OURS, Document

_BATCH_BYTES = 2 << 20
_BATCH_FRAMES = 512
_SPILLS_PER_CHUNK = 32


def can_resume(layout: Layout) -> bool:
    """Whether this package made every array, and wrote every frame."""
    return (
        layout.length > 0
        and layout.notes.get("nstep") == layout.length
        and layout.declaration is not None
        and all(map(is_appendable, layout.arrays.values()))
    )


class SequenceWriter:
    """`add` only queues a frame, and may run while another thread drains or commits."""

    def __init__(
        self,
        workspace: Target,
        key: str,
        schema: Schema,
        compression: str = "none",
        short_forms: bool = True,
    ) -> None:
        self.schema, self.length = schema, 0
        self._workspace, self._packed = workspace, schema.kind == PACKED
        self._arrays = GrowingArrays(workspace, key, compression, self._packed)
        self._queue: deque[PreparedFrame] = deque()
        self._queued_bytes = self._written = 0
        self._attributes: Document = {OURS: {"id": uuid.uuid4().hex}}
        self._committed: Document | None = None
        self._declaration: Document = {"blocks": {}, "meta": {}}
        self._blocks: dict[str, BlockWriter] = {}
        self._keys: dict[str, AnyAppender] = {}
        short_forms &= not self._packed
        self._box = BoxWriter(self._arrays, self._packed, short_forms)
        self._steps = SeriesWriter(self._arrays, "step", int, short_forms)
        self._times = SeriesWriter(self._arrays, "time", float, short_forms)

    def store_positions_as(self, compression: Compression | None) -> None:
        """Before the first frame. None stores them as other floats are."""
        self._arrays.positions = compression

    def inherit(self, attributes: Document) -> None:
        """Keep what an empty sequence says besides its layout."""
        self._attributes = attributes

    def resume(self, layout: Layout) -> None:
        """Continue after the last committed frame, dropping whatever a crash left beyond it."""
        self.schema.adopt(layout)
        self.length = self._written = frames = layout.length
        self._committed = copy.deepcopy(layout.attributes)
        self._attributes, self._declaration = layout.attributes, layout.declaration or {}
        for name, track in layout.tracks.items():
            self._block(name).resume(track, frames, self._declaration["blocks"][name])
        for key in layout.keys.values():
            self._keys[key.column.name] = self._arrays.resume(key.column.array, frames)
        if layout.box is not None:
            self._box.resume(layout.box, frames)
        for writer, series in ((self._steps, layout.steps), (self._times, layout.times)):
            if series is not None:
                writer.resume(series, frames)

    def add(self, frame: Frame) -> bool:
        """Queue a frame whose arrays nobody will change. True means that it is time to drain."""
        entry = self.schema.prepare(frame)
        self._queue.append(entry)
        self.length += 1
        self._queued_bytes += entry.size
        return self._queued_bytes > _BATCH_BYTES or len(self._queue) >= _BATCH_FRAMES

    @property
    def queued(self) -> int:
        """How many of the last frames no file knows of yet."""
        return len(self._queue)

    def _block(self, name: str) -> BlockWriter:
        shared = block_of(self.schema.system, name)
        rows = None if shared is None else shared.count
        writer = BlockWriter(self._arrays, name, self.schema.blocks[name], self._packed, rows)
        self._blocks[name] = writer
        return writer

    def drain(self) -> None:
        """Move the queue into the arrays, a column at a time."""
        self._queued_bytes = 0
        batch = [self._queue.popleft() for _ in range(len(self._queue))]
        if not batch:
            return
        first = self._written
        for name in list(self.schema.blocks):
            updates = [entry.blocks.get(name) for entry in batch]
            if name not in self._blocks and any(updates):
                self._declaration["blocks"][name] = self._block(name).declaration
            if name in self._blocks:
                self._blocks[name].add(first, updates)
        for spec in list(self.schema.keys.values()):
            self._add_values(spec, [entry.keys.get(spec.name) for entry in batch])
        self._box.add(first, [entry.box for entry in batch])
        self._steps.add(first, [entry.step for entry in batch])
        self._times.add(first, [entry.time for entry in batch])
        self._written += len(batch)

    def _add_values(self, spec: KeySpec, values: list[Any]) -> None:
        dtype, shape = keys.KEY_TAGS[spec.tag]
        absent = keys.absent_value(spec.tag)
        if spec.name not in self._keys:
            given = [value for value in values if value is not None]
            if not given:
                return
            self._create_key(spec, max(map(len, given)) if dtype.kind == "O" else 0)
        filler = np.full(shape, absent, dtype) if shape else absent
        self._keys[spec.name].append(np.array([filler if v is None else v for v in values], dtype))

    def _create_key(self, spec: KeySpec, longest_text: int) -> None:
        dtype, shape = keys.KEY_TAGS[spec.tag]
        absent = keys.absent_value(spec.tag)
        notes = {} if spec.stored == spec.name else {"name": spec.name}
        rows = chunk_rows(dtype, shape, False, longest_text)
        self._keys[spec.name] = self._arrays.create(
            f"meta/{spec.stored}",
            dtype,
            shape,
            self._written,
            attributes={"meta_dtype": spec.tag, OURS: notes},
            dimensions=["frame", *(f"{spec.stored}_0" for _ in shape)],
            fill=None if dtype.kind == "f" else absent,
            rows_per_chunk=min(rows, _SPILLS_PER_CHUNK) if spec.name == keys.SPILL else rows,
        )
        # With a fill, molrs can append frames that lack the key.
        fill = None if spec.tag == "json" else keys.to_json(spec.tag, absent)
        self._declaration["meta"][spec.stored] = {"dtype": spec.tag, "fill": fill}

    def prepare_commit(self) -> Document:
        """Write all but the commit marker, and return the attributes that would commit it."""
        self.drain()
        self._arrays.flush()
        notes: Document = {
            "nstep": self._written,
            "time": self._times.exists,
            "system": self.schema.system is not None,
            "compression": self._arrays.compression,
        }
        if not self._packed:
            updates = {name: block.updates for name, block in self._blocks.items()}
            updates["box"] = self._box.updates
            rows = {name: block.uniform_rows for name, block in self._blocks.items()}
            notes[UPDATES] = {name: count for name, count in updates.items() if count}
            notes[UNIFORM_ROWS] = {name: count for name, count in rows.items() if count}
        attributes = self._attributes | {
            "nstep": self._written,
            OURS: self._attributes[OURS] | notes,
        }
        # molrs would read a bare packed store as frames without atoms; this string stops it.
        attributes["sequence_schema"] = PACKED if self._packed else self._declaration
        if self._packed:
            attributes["packed_schema"] = self._declaration
        for name, series in (("step", self._steps), ("time", self._times)):
            attributes.pop(f"{name}_progression", None)
            if series.progression is not None:
                attributes[f"{name}_progression"] = series.progression
        return copy.deepcopy(attributes)

    def commit(self) -> None:
        attributes = self.prepare_commit()
        if attributes != self._committed:
            self._workspace.put_group(self._arrays.key, attributes)
            self._committed = attributes

    def discard(self) -> None:
        self._arrays.discard()
