"""Appending a batch of frames to each track of a sequence: a block, the cell, `step` or `time`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.frames import description, dimension_names
from molrec_bridge.codec.keys import BOX_PARTS
from molrec_bridge.codec.read.tracks import BoxTrack, Series, Track
from molrec_bridge.codec.storable import NO_CELL, quantize, valid_rows, with_nulls
from molrec_bridge.codec.write.arrays import AnyAppender, GrowingArrays, chunk_rows
from molrec_bridge.codec.write.schema import BlockSpec, ColumnSpec
from molrec_bridge.model import Array, Box, same_array
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.storage.arrays.codecs import at_least_zstd
from molrec_bridge.storage.seals import OURS, Document

Update = tuple[int, dict[str, Array]]

_INDEX, _BOOL = np.dtype(np.uint64), np.dtype(bool)
# Past this size, joining the frames of a batch costs more than appending them one by one.
_LARGE_PIECE = 8 << 10
_BACKFILL = 1 << 16


class BlockWriter:
    """A packed block gets rows for every frame; a ragged one gets an update for each change."""

    def __init__(
        self,
        arrays: GrowingArrays,
        name: str,
        spec: BlockSpec,
        packed: bool,
        system_rows: int | None,
    ) -> None:
        self._arrays, self._name, self._spec, self._packed = arrays, name, spec, packed
        self.declaration: Document = {"columns": {}} | description(spec.template, {})
        self._columns: dict[str, AnyAppender] = {}
        self._validity: dict[str, AnyAppender] = {}
        self._position = 0
        # A block that must keep its row count is absent by being null; any other by being empty.
        self._absent: Update = (spec.count if packed else system_rows or 0), {}
        self._previous: Update | None = None
        self._updates = self._uniform_rows = 0
        self._index: tuple[AnyAppender, AnyAppender] | None = None

    @property
    def updates(self) -> int:
        return self._updates

    @property
    def uniform_rows(self) -> int:
        """The rows of every update, or 0 if the block has an index."""
        return self._uniform_rows if self._index is None else 0

    def resume(self, track: Track, frames: int, declaration: Document) -> None:
        self.declaration, self._updates = declaration, track.updates.count
        start, stop = track.span(frames - 1) or (0, 0)
        self._position = frames if self._packed else stop
        last = {}
        for column in track.columns.values():
            self._take(column.name, self._arrays.resume(column.array, self._position))
            if column.validity is not None:
                valid = self._arrays.resume(column.validity.array, self._position)
                self._validity[column.name] = valid
            if not self._packed and stop > start:
                values = column.rows(start, stop)
                rows = column.validity.rows(start, stop) if column.validity else np.ones(1, bool)
                if rows.any():
                    last[column.name] = values if rows.all() else with_nulls(values, rows)
        self._previous = (stop - start, last) if self._updates else None
        self._uniform_rows = track.rows or 0
        if track.offset is not None and track.updates.index is not None:
            self._index = (
                self._arrays.resume(track.offset.array, self._updates + 1),
                self._arrays.resume(track.updates.index.array, self._updates),
            )
            self._arrays.group(self._name, uniform_rows=None, dense_updates=None)

    def _take(self, name: str, appender: AnyAppender) -> None:
        self._columns[name] = appender
        if precision := self._spec.columns[name].precision:
            appender.rounding = functools.partial(quantize, precision=precision)

    def add(self, first_frame: int, given: list[Update | None]) -> None:
        if self._packed:
            if not self._columns:
                self._position = first_frame
            self._write([update or self._absent for update in given])
            return
        frames, updates = [], []
        for frame, update in enumerate(given, first_frame):
            if update is None:
                # A grid can never be empty, so there only the frame's list of fields tells.
                if self._previous is None or self._spec.template.shape is not None:
                    continue
                update = self._absent
            if self._previous is None or not _same(self._previous, update):
                frames.append(frame)
                updates.append(update)
                self._previous = update
        if updates:
            self._add_to_index(frames, [count for count, _ in updates])
            self._write(updates)

    def _add_to_index(self, frames: list[int], counts: list[int]) -> None:
        done, rows = self._updates, self._uniform_rows or counts[0]
        self._updates += len(frames)
        if self._index is None:
            if rows and frames[-1] == self._updates - 1 and set(counts) == {rows}:
                self._uniform_rows = rows
                self._arrays.group(self._name, uniform_rows=rows, dense_updates=True)
                return
            offset = self._arrays.create(f"{self._name}/offset", _INDEX, (), 0)
            index = self._arrays.create(f"{self._name}/step_index", _INDEX, (), 0)
            self._index = offset, index
            offset.append(np.arange(done + 1, dtype=_INDEX) * np.uint64(rows))
            index.append(np.arange(done, dtype=_INDEX))
            self._arrays.group(self._name, uniform_rows=None, dense_updates=None)
        offset, index = self._index
        offset.append((self._position + np.cumsum(counts)).astype(_INDEX))
        index.append(np.array(frames, _INDEX))

    def _write(self, updates: list[Update]) -> None:
        for name, spec in list(self._spec.columns.items()):
            pieces: list[Any] = [columns.get(name) for _, columns in updates]
            kinds = set(map(type, pieces))
            if name not in self._columns:
                if kinds == {type(None)}:
                    continue
                self._create(spec, next(piece for piece in pieces if piece is not None))
            if kinds != {np.ndarray} or name in self._validity:
                pieces = self._without_nulls(spec, pieces, [count for count, _ in updates])
            self._append(self._columns[name], pieces)
        self._position += len(updates) if self._packed else sum(count for count, _ in updates)

    def _without_nulls(self, spec: ColumnSpec, pieces: list[Any], counts: list[int]) -> list[Array]:
        """Plain arrays for pieces that are absent or masked, with the validity written beside."""
        blank = np.array({"f": np.nan, "c": np.nan, "O": ""}.get(spec.dtype.kind, 0), spec.dtype)
        filled, valid = [], []
        for piece, count in zip(pieces, counts, strict=True):
            if piece is None:
                filled.append(np.full((count, *spec.trailing), blank, spec.dtype))
                valid.append(np.zeros(count, bool))
            else:
                filled.append(np.asarray(piece))
                valid.append(
                    np.ones(count, bool) if type(piece) is np.ndarray else valid_rows(piece)
                )
        if spec.name not in self._validity:
            if not any(map(_needs_validity, pieces, counts)):
                return filled
            self._create_validity(spec, earlier=True)
        self._append(self._validity[spec.name], valid)
        return filled

    def _append(self, appender: AnyAppender, pieces: list[Array]) -> None:
        if len(pieces) > 1 and pieces[0].nbytes < _LARGE_PIECE:
            joined = np.concatenate(pieces)
            pieces = [joined.reshape(len(pieces), *pieces[0].shape) if self._packed else joined]
        elif self._packed:
            pieces = [piece[None] for piece in pieces]
        appender.append(*pieces)

    def _form(
        self, spec: ColumnSpec, trailing: tuple[int, ...]
    ) -> tuple[tuple[int, ...], list[str | None]]:
        """The shape of one stored row, and the names of the array's axes."""
        names = dimension_names(self._name, spec.stored, spec.trailing)[: 1 + len(trailing)]
        if self._packed:
            return (self._spec.count, *trailing), ["frame", *names]
        return trailing, [f"{self._name}_update_row", *names[1:]]

    def _create(self, spec: ColumnSpec, sample: Array) -> None:
        attributes: Document = {} if spec.stored == spec.name else {OURS: {"name": spec.name}}
        facts: Document = {"dtype": keys.TAG_OF_DTYPE[spec.dtype], "trailing": list(spec.trailing)}
        if spec.unit:
            attributes["unit"] = spec.unit
        if spec.precision:
            facts["precision"] = spec.precision
        if spec.target:
            self.declaration.setdefault("targets", {})[spec.stored] = spec.target
        row, dimensions = self._form(spec, spec.trailing)
        is_position = self._name == "atoms" and spec.name in (*POSITION, "xyz")
        compression = (is_position and self._arrays.positions) or self._arrays.compression
        if spec.precision:
            compression = at_least_zstd(compression)
        rows = chunk_rows(spec.dtype, row, compression != "none")
        if not self._packed and len(sample) > rows // 2:
            # While the count holds, no frame straddles two chunks.
            rows = min(len(sample), 512 * rows)
        appender = self._arrays.create(
            f"{self._name}/{spec.stored}",
            spec.dtype,
            row,
            self._position,
            attributes=attributes,
            dimensions=dimensions,
            # Earlier rows read as the null rows of later frames do.
            fill=0 if self._position and spec.dtype.kind in "iu" else None,
            compression=compression,
            rows_per_chunk=rows,
        )
        self._take(spec.name, appender)
        self.declaration["columns"][spec.stored] = facts
        if self._spec.template.shape is not None:
            self._arrays.group(self._name, structural_shape=list(self._spec.template.shape))
        if self._position:
            self._create_validity(spec, earlier=False)

    def _create_validity(self, spec: ColumnSpec, earlier: bool) -> None:
        """`earlier` becomes the fill value, so that earlier rows need no rewriting."""
        row, dimensions = self._form(spec, ())
        path = f"{self._name}/_validity/{spec.stored}"
        self._validity[spec.name] = self._arrays.create(
            path, _BOOL, row, self._position, dimensions=dimensions, fill=earlier
        )
        self.declaration["columns"][spec.stored]["nullable"] = True


def _needs_validity(piece: Array | None, count: int) -> bool:
    return count > 0 if piece is None else type(piece) is not np.ndarray


def _same(a: Update, b: Update) -> bool:
    if a[0] != b[0] or not a[0]:
        # An empty update still counts if it brings a column that must come to exist.
        return a[0] == b[0] and b[1].keys() <= a[1].keys()
    # State columns come last and differ first.
    return a[1].keys() == b[1].keys() and all(
        same_array(a[1][name], b[1][name]) for name in reversed(a[1])
    )


class BoxWriter:
    """A ragged cell is attributes until it changes; a packed one has a row for every frame."""

    def __init__(self, arrays: GrowingArrays, packed: bool, short_form: bool) -> None:
        self._arrays, self._packed, self._short_form = arrays, packed, short_form
        self._appenders: dict[str, AnyAppender] = {}
        self._previous: Box | None = None

    @property
    def updates(self) -> int:
        return (
            self._appenders["vectors"].rows if self._appenders else int(self._previous is not None)
        )

    def resume(self, track: BoxTrack, frames: int) -> None:
        self._previous = track.box(frames - 1)
        columns = dict(track.columns)
        if track.updates.index:
            columns["step_index"] = track.updates.index
        for name, column in columns.items():
            self._appenders[name] = self._arrays.resume(column.array, track.updates.count)
        if columns:
            self._arrays.group("box", **dict.fromkeys(BOX_PARTS))

    def add(self, first_frame: int, boxes: list[Box | None]) -> None:
        if self._previous is None and not self._appenders and not any(boxes):
            return
        if self._packed:
            if not self._appenders:
                self._create()
                for start in range(0, first_frame, _BACKFILL):
                    self._append([NO_CELL] * min(_BACKFILL, first_frame - start))
            self._append([box or NO_CELL for box in boxes])
            return
        fixed = None if self._appenders else self._previous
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
        if not self._appenders:
            frame, box = changes[-1]
            if self._short_form and frame == 0 and np.isfinite(box.origin).all():
                self._arrays.group("box", **{n: getattr(box, n).tolist() for n in BOX_PARTS})
                return
            changes = [(0, fixed), *changes] if fixed else changes
            self._create()
        self._appenders["step_index"].append(np.array([frame for frame, _ in changes], _INDEX))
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
            self._appenders[name] = self._arrays.create(
                f"box/{name}", sample.dtype, sample.shape, 0, dimensions=[first, *axes[name]]
            )
        if not self._packed:
            self._appenders["step_index"] = self._arrays.create("box/step_index", _INDEX, (), 0)
        self._arrays.group("box", **dict.fromkeys(BOX_PARTS))

    def _append(self, boxes: list[Box]) -> None:
        is_constant = boxes[0] is boxes[-1] and len(set(map(id, boxes))) == 1
        for name in BOX_PARTS:
            rows = np.array([getattr(box, name) for box in (boxes[:1] if is_constant else boxes)])
            self._appenders[name].append(
                np.repeat(rows, len(boxes), axis=0) if is_constant else rows
            )


class SeriesWriter:
    """`step` or `time`: a progression for as long as that gives every value bit for bit."""

    def __init__(self, arrays: GrowingArrays, name: str, kind: type, short_form: bool) -> None:
        self._arrays, self._name, self._kind, self._short_form = arrays, name, kind, short_form
        self.progression: Document | None = None
        self._array: AnyAppender | None = None

    @property
    def exists(self) -> bool:
        return self._array is not None or self.progression is not None

    def resume(self, series: Series, frames: int) -> None:
        self.progression = series.progression
        if series.column is not None:
            self._array = self._arrays.resume(series.column.array, frames)

    def add(self, first_frame: int, given: Sequence[float]) -> None:
        values: Array = np.array(given, self._kind)
        if self._array is None:
            if not self.exists and np.isnan(values).all():
                return
            extended = self._extended(first_frame, values)
            if extended is not None:
                self.progression = extended
                return
            start = 0 if self.progression else first_frame
            self._array = self._arrays.create(
                self._name, values.dtype, (), start, dimensions=["frame"]
            )
            if self.progression:
                self._array.append(self._expand(self.progression, 0, first_frame))
            self.progression = None
        self._array.append(values)

    def _extended(self, first_frame: int, values: Array) -> Document | None:
        """The progression that covers these values too, if there is one."""
        if not self._short_form or (first_frame and self.progression is None):
            return None
        progression = dict(self.progression or {"start": values[0].item()})
        frames = first_frame + len(values)
        if "stride" not in progression and frames > 1:
            progression["stride"] = values[1 - first_frame].item() - progression["start"]
        reach = abs(progression["start"]) + abs(progression.get("stride", 0)) * frames
        if not (math.isfinite(reach) and reach < 2**53):
            return None
        is_exact = same_array(self._expand(progression, first_frame, frames), values)
        return progression if is_exact else None

    def _expand(self, progression: Document, start: int, stop: int) -> Array:
        return Series(None, progression, self._kind).at_all(np.arange(start, stop))
