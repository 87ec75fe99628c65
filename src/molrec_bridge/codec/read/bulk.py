"""Arrays over many frames, read without building the frames."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.read.columns import Column
from molrec_bridge.codec.read.layouts import LEGACY
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.read.tracks import Track
from molrec_bridge.codec.storable import NO_CELL, with_nulls
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.block import concatenated, repeated
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import COLUMN_DTYPES, SHIFTABLE


class Batch(NamedTuple):
    """Columns and keys of several frames.

    Attributes
    ----------
    offsets : ndarray
        Frame i owns the rows ``offsets[i]:offsets[i + 1]`` of each column.
    columns : dict of ndarray
        The rows of all the frames, end to end.
    keys : dict of ndarray
        A row for each frame.
    """

    offsets: Array
    columns: dict[str, Array]
    keys: dict[str, Array]


def _is_direct(reader: SequenceReader, block: str) -> bool:
    track = reader.layout.tracks.get(block)
    return reader.layout.kind != LEGACY and not (track and track.is_padded)


def stored_column(reader: SequenceReader, block: str, name: str) -> tuple[Track, Column] | None:
    """The array that holds the column just as its frames do, if there is one."""
    track = reader.layout.tracks.get(block)
    may_spill = keys.SPILL in reader.layout.keys and name not in COLUMN_DTYPES
    if track is None or not _is_direct(reader, block) or may_spill or name in SHIFTABLE:
        return None
    return next(((track, column) for column in track.columns.values() if column.name == name), None)


def _in_system(reader: SequenceReader, block: str, name: str) -> Array | None:
    if reader.system is None or block not in reader.system or not _is_direct(reader, block):
        return None
    return reader.system[block].rows().get(name)


def row_counts(reader: SequenceReader, frames: Array, block: str) -> Array:
    if _is_direct(reader, block):
        if reader.system is not None and block in reader.system:
            return np.full(len(frames), reader.system[block].count)
        if block in reader.layout.tracks:
            starts, stops = reader.layout.tracks[block].spans(frames)
            return np.asarray(stops - starts)
    found = (reader.read(frame).joined().get(block) for frame in frames.tolist())
    return np.array([0 if rows is None else rows.count for rows in found], np.int64)


def fixed_count(reader: SequenceReader, frames: range, block: str = "atoms") -> tuple[int, int]:
    """The first frame's row count, and how many of the frames have it before one does not."""
    first = int(row_counts(reader, np.array(frames[:1]), block)[0])
    track = reader.layout.tracks.get(block)
    is_shared = reader.system is not None and block in reader.system
    if _is_direct(reader, block) and (is_shared or (track is not None and track.offset is None)):
        return first, len(frames)
    for start in range(0, len(frames), 4096):
        changes = row_counts(reader, np.array(frames[start : start + 4096]), block) != first
        if changes.any():
            return first, start + int(changes.argmax())
    return first, len(frames)


def column_names(reader: SequenceReader, block: str) -> list[str]:
    track = reader.layout.tracks.get(block)
    names = [column.name for column in track.columns.values()] if track else []
    if reader.layout.kind == LEGACY and reader.length:
        names = list(reader.read(0).state.get(block, ()))
    return list(dict.fromkeys([*columns_of(reader.system, block), *names]))


def _missing(reader: SequenceReader, kind: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(
        f"{reader.layout.store.name} has no {kind} {name!r}; {suggestion(name, known)}"
    )


def joined_rows(reader: SequenceReader, frames: Array, block: str, name: str) -> Array:
    """The column's rows of all the frames, end to end. Frames without the column give nulls."""
    if (stored := stored_column(reader, block, name)) is not None:
        track, column = stored
        spans = track.spans(frames)
        if (spans[1] - spans[0] == row_counts(reader, frames, block)).all():
            most = int((spans[1] - spans[0]).max(initial=0))
            reader.layout.store.limits.check("rows", most, f"{reader.layout.store.name}: {block}")
            values = column.gather(*spans)
            valid = column.validity.gather(*spans) if column.validity else None
            return values if valid is None or valid.all() else with_nulls(values, valid)
    elif (fixed := _in_system(reader, block, name)) is not None:
        return repeated(fixed, len(frames))
    narrow = SequenceReader(reader.layout, reader.system, lambda b, n: (b, n) == (block, name))
    blocks = [narrow.read(frame).joined().get(block) for frame in frames.tolist()]
    pieces = [None if rows is None else rows.rows().get(name) for rows in blocks]
    given = [piece for piece in pieces if piece is not None]
    if not given:
        if name not in column_names(reader, block):
            raise _missing(reader, f"{block} column", name, column_names(reader, block))
        given = [np.empty(0) if stored is None else stored[1].rows(0, 0)]
    if len({(piece.shape[1:], piece.dtype.kind == "O") for piece in given}) > 1:
        raise InputError(f"{block}/{name} changes its shape or type; read it frame by frame")
    shape, dtype = given[0].shape[1:], given[0].dtype
    filled = [
        np.ma.masked_all((0 if rows is None else rows.count, *shape), dtype)
        if piece is None
        else piece
        for rows, piece in zip(blocks, pieces, strict=True)
    ]
    return concatenated([given[0][:0], *filled])


def key_names(reader: SequenceReader) -> list[str]:
    return [
        key.column.name for name, key in reader.layout.keys.items() if name not in keys.CODEC_KEYS
    ]


def key_values(reader: SequenceReader, frames: Array, name: str) -> Array:
    """One value for each frame, masked on frames that lack the key."""
    layout = reader.layout
    stored = next((n for n, key in layout.keys.items() if key.column.name == name), None)
    if stored is not None and layout.keys[stored].tag != "json":
        column = layout.keys[stored].column
        plans = [reader.plan(frame) for frame in frames.tolist()]
        present = np.array([stored in plan.stored_keys for plan in plans], bool)
        is_ours = "written" in column.array.notes
        if not any(
            (is_ours and not plan.is_listed) or (keys.SPILL in plan.stored_keys and not has_key)
            for plan, has_key in zip(plans, present.tolist(), strict=True)
        ):
            values = column.gather(frames, frames + 1)
            return values if present.all() else with_nulls(values, present)
    narrow = SequenceReader(layout, reader.system, lambda block, key: (block, key) == (None, name))
    found = [narrow.read(frame).state.meta for frame in frames.tolist()]
    present = np.array([name in meta for meta in found], bool)
    given = [meta[name] for meta in found if name in meta]
    if not given and stored is None:
        raise _missing(reader, "per-step key", name, key_names(reader))
    dtype, shape = _common_form(name, given)
    values = np.zeros((len(frames), *shape), dtype)
    for row, value in zip(np.flatnonzero(present).tolist(), given, strict=True):
        values[row] = value
    return values if present.all() else with_nulls(values, present)


def _common_form(name: str, values: list[Any]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """A dtype and shape that hold all the values. In text, one key is often 1 and then 0.5."""
    forms = {keys.KEY_TAGS[keys.tag_of(name, value) or "json"] for value in values}
    if len(forms) == 1:
        return forms.pop()
    dtypes, shapes = {dtype for dtype, _ in forms}, {shape for _, shape in forms}
    if len(shapes) == 1 and keys.KEY_TAGS["json"][0] not in dtypes:
        common = np.result_type(*dtypes)
        whole = (np.asarray(value) for value in values if np.asarray(value).dtype.kind in "iu")
        if common.kind != "f" or all(np.abs(v.astype(float)).max() < 2**53 for v in whole):
            return common, shapes.pop()
    return keys.KEY_TAGS["json"]


def box_arrays(reader: SequenceReader, frames: Array) -> tuple[Array, Array, Array]:
    """Vectors, origins and boundaries as stored: the open identity stands for no cell."""
    track = reader.layout.box
    if reader.layout.kind == LEGACY:
        boxes = [reader.read(frame).joined().box for frame in frames.tolist()]
    else:
        boxes = [track.box(frame) if track else None for frame in frames.tolist()]
    default = (reader.system and reader.system.box) or NO_CELL

    def stacked(name: str) -> Array:
        template = getattr(NO_CELL, name)
        rows = [getattr(box or default, name) for box in boxes]
        return np.array(rows, template.dtype).reshape(-1, *template.shape)

    return stacked("vectors"), stacked("origin"), stacked("boundary")


def numbers(frames: range | Array) -> Array:
    if isinstance(frames, range):
        return np.arange(frames.start, frames.stop, frames.step)
    return frames


def pick(frames: range | Array, index: Any) -> int | range | Array:
    """The frame numbers that an integer, a slice, a list of integers or a mask selects."""
    if isinstance(index, slice):
        return frames[index]
    if type(index) is not int and (not hasattr(index, "__index__") or np.ndim(index)):
        chosen = np.asarray(index)
        if chosen.dtype == bool and chosen.shape == (len(frames),):
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise TypeError(
                f"frames are indexed by integers, slices or lists, not by {index!r:.60}"
            )
        return _pick_many(frames, chosen)
    number = operator.index(index)
    if not -len(frames) <= number < len(frames):
        raise IndexError(f"there is no frame {number} among {len(frames)} frames")
    return int(frames[number])


def _pick_many(frames: range | Array, chosen: Array) -> Array:
    if not len(chosen):
        return np.empty(0, np.int64)
    lowest, highest = chosen.item(chosen.argmin()), chosen.item(chosen.argmax())
    for extreme in (lowest, highest):
        pick(frames, extreme)  # raises if there is no such frame
    chosen = chosen.astype(np.int64)
    if lowest < 0:
        chosen %= len(frames)
    if not isinstance(frames, range):
        return frames[chosen]
    return chosen if (frames.start, frames.step) == (0, 1) else frames.start + frames.step * chosen
