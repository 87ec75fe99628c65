"""A frame as one entry of the journal: two lines of JSON, and then the bytes of its arrays.

The first line describes the arrays, and is the same for most frames. The second has the values.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from molrec_bridge.limits import Limits, remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.tagged import PLAIN, dump_json, load_json, plain_dtype

_RAW_KINDS = "biufcSU"


class Encoder:
    """Describes each kind of frame once."""

    def __init__(self) -> None:
        self._descriptions: dict[object, bytes] = {}

    def encode(self, frame: Frame, has_system: bool) -> bytes:
        """`has_system` says that the record's `system` completes the frame.

        Raises InputError for a value of a type that tagged JSON does not list.
        """
        kind: list[object] = [has_system, frame.box is None]
        buffers, other_columns = [], []
        for name, block in frame.blocks.items():
            kind += name, block.count, block.shape, block.aligned_with
            kind += tuple(block.targets.items()), tuple(block.units.items())
            for column, values in block.columns.items():
                if _is_raw(values):
                    kind += column, values.dtype, values.shape
                    buffers.append(values.tobytes())
                else:
                    kind += column, None, None
                    other_columns.append(_as_json(values))
        if frame.box is not None:
            vectors, origin, boundary = frame.box.vectors, frame.box.origin, frame.box.boundary
            kind += vectors.dtype, origin.dtype, boundary.dtype
            buffers.append(frame.box.bits())
        key = tuple(kind)
        description = self._descriptions.get(key)
        if description is None:
            description = remember(self._descriptions, key, _description(frame, has_system))
        line = dump_json([*PLAIN.encode([frame.step, frame.time, frame.meta]), other_columns])
        return b"".join([description, b"\n", line.encode(), b"\n", *buffers])


def _is_raw(values: Array) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in _RAW_KINDS


def _as_json(values: Array) -> object:
    """A column of ASCII names, as most are, is a plain list. Any other is tagged."""
    if type(values) is np.ndarray and values.dtype.kind == "O":
        names = values.tolist()
        if set(map(type, names)) == {str} and "".join(names).isascii():
            return names
    return PLAIN.encode(values)


def _description(frame: Frame, has_system: bool) -> bytes:
    def described(values: Array) -> object:
        return [values.dtype.str, values.shape] if _is_raw(values) else None

    blocks = {
        name: {
            "count": int(block.count),
            "columns": {column: described(values) for column, values in block.columns.items()},
            "labels": [block.shape, block.aligned_with, block.targets, block.units],
        }
        for name, block in frame.blocks.items()
    }
    box = frame.box
    parts = box and [described(part) for part in (box.vectors, box.origin, box.boundary)]
    return dump_json({"system": has_system, "blocks": blocks, "box": parts}).encode()


def decode(entry: bytes, name: str, limits: Limits) -> Parts:
    """The frame, as a trajectory takes it. One that needs no `system` has an empty one."""
    second_line = entry.index(b"\n") + 1
    offset = entry.index(b"\n", second_line) + 1
    limits.check("metadata_bytes", offset, f"{name}: an entry")
    description = load_json(entry[:second_line], name, limits)
    step, time, meta, others = PLAIN.decode(load_json(entry[second_line:offset], name, limits))
    others.reverse()

    def built(described: Any) -> Array:
        nonlocal offset
        if described is None:
            other = others.pop()
            return other if isinstance(other, np.ndarray) else np.array(other, object)
        dtype, shape = plain_dtype(described[0]), described[1]
        values: Array = np.frombuffer(entry, dtype, math.prod(shape), offset)
        offset += values.nbytes
        return values.reshape(shape).copy()

    blocks = {}
    for block_name, block in description["blocks"].items():
        limits.check("rows", block["count"], f"{name}: {block_name}")
        shape, aligned_with, targets, units = block["labels"]
        blocks[block_name] = Block(
            {column: built(each) for column, each in block["columns"].items()},
            count=block["count"],
            shape=shape,
            targets=targets,
            aligned_with=aligned_with,
        )
        blocks[block_name].units = dict(units)
    box = description["box"] and Box(*map(built, description["box"]))
    frame = Frame(blocks, box=box, meta=meta, step=step, time=time)
    return Parts(None if description["system"] else Frame(), frame)
