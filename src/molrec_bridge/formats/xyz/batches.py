"""Frames with the same keys and columns, read together.

All their atoms are parsed and encoded as one frame under the first comment, which is then cut up.
So what a key or a column means is decided in one place, and once for the batch.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from molrec_bridge.formats.xyz.header import periodicity, reserved_keys
from molrec_bridge.formats.xyz.pairs import unquoted, word_of
from molrec_bridge.formats.xyz.structure import is_symmetric
from molrec_bridge.formats.xyz.units import unit_keys
from molrec_bridge.model import Array, Block, Box, Frame, Parts, same_array
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.model.quantities import unescaped
from molrec_bridge.model.transforms import VOIGT

_WHOLE_NUMBERS = re.compile(r"(?:[-+]?[0-9]{1,18} )*+")
_REAL_NUMBERS = re.compile(r"(?:[-+]?[0-9]*+[.eE][-+0-9eE]*+ )*+")
_TRUTH = {"T": True, "F": False}


class Unlike(ValueError):
    """The frames differ in a way that only reading each by itself can follow."""


def cut_up(whole: Parts, counts: list[int], varying: dict[str, tuple[str, ...]]) -> Iterator[Parts]:
    """`varying` has each frame's text for the keys whose values are not the same on all.

    `Unlike` is raised at once, and the frames are made as they are asked for.
    """
    first = whole.state
    spelled = reserved_keys(tuple(varying))
    if "Origin" in spelled or unit_keys(tuple(varying)):
        raise Unlike
    cells, periodic = (varying.pop(spelled.get(key, ""), None) for key in ("Lattice", "pbc"))
    boxes = _boxes(first.box, cells, periodic, len(counts))
    stored = {unescaped(name): name for name in first.meta} | {"energy": "pe"}
    values = {
        key: _values(key, texts, first.meta.get(stored.get(key, "")))
        for key, texts in varying.items()
    }
    steps, times = _clocks(first, stored, values)
    names = [stored[key] for key in values]
    rows = zip(*values.values(), strict=True) if values else itertools.repeat(())
    return _frames(whole, names, zip(counts, rows, boxes, steps, times, strict=False))


def _frames(whole: Parts, names: list[str], facts: Iterator[tuple[Any, ...]]) -> Iterator[Parts]:
    first = whole.state
    lasting, moving = columns_of(whole.system), columns_of(first)
    system, atoms, stop = None, Block(), 0
    for count, row, box, step, time in facts:
        start, stop = stop, stop + count
        identity = {name: column[start:stop] for name, column in lasting.items()}
        if count != atoms.count or not all(map(same_array, identity.values(), atoms.values())):
            atoms = Block.of(identity, count)
            system = Frame.of({"atoms": atoms}, {})
        columns = {name: column[start:stop] for name, column in moving.items()}
        meta = first.meta.copy()
        meta.update(zip(names, row, strict=True))
        yield Parts(system, Frame.of({"atoms": Block.of(columns, count)}, meta, box, step, time))


def _values(key: str, texts: Sequence[str], first: object) -> list[Any]:
    """Each frame's value as it is stored. All must be of the kind that the `first` is."""
    joined = " ".join(texts) + " "
    values: list[Any]
    if type(first) is float and _REAL_NUMBERS.fullmatch(joined):
        values = list(map(float, texts))
    elif type(first) is int and _WHOLE_NUMBERS.fullmatch(joined):
        values = list(map(int, texts))
    elif type(first) is bool and _TRUTH.keys() >= set(texts):
        values = [_TRUTH[text] for text in texts]
    elif type(first) is str and joined.isascii() and joined.isprintable():
        values = [unquoted(text) if key.lower() == "uid" else word_of(text) for text in texts]
        if None in values:
            raise Unlike
    elif isinstance(first, np.ndarray) and first.dtype.kind == "f" and all("." in t for t in texts):
        values = list(_tensors(key, _numbers(texts)))
    else:
        raise Unlike
    # Whatever else the first frame went through, the others would have to as well.
    if not same_value(values[0], first):
        raise Unlike
    return values


def _numbers(texts: Sequence[str]) -> Array:
    if not all(text[:1] == '"' == text[-1] and text[1:-1].strip() for text in texts):
        raise Unlike
    return np.loadtxt([text[1:-1] for text in texts], comments=None, ndmin=2)


def _tensors(key: str, numbers: Array) -> Array:
    if key not in ("stress", "virial") or numbers.shape[1] != 9:
        return numbers
    by_rows = numbers.reshape(-1, 3, 3).transpose(0, 2, 1).reshape(-1, 9)
    if key == "stress" and not is_symmetric(by_rows):
        raise Unlike
    return by_rows.take(VOIGT, axis=1) if key == "stress" else by_rows


def _boxes(
    first: Box | None, cells: Sequence[str] | None, periodic: Sequence[str] | None, count: int
) -> Iterator[Box | None]:
    if cells is None and periodic is None:
        return itertools.repeat(first)
    if first is None:
        raise Unlike
    vectors, boundaries = [first.vectors] * count, [first.boundary] * count
    if cells is not None:
        numbers = _numbers(cells)
        if numbers.shape[1] != 9 or not numbers.any(axis=1).all():
            raise Unlike
        vectors = list(numbers.reshape(-1, 3, 3).transpose(0, 2, 1).copy())
    if periodic is not None:
        boundaries = list(np.array([periodicity(text) for text in periodic]))
    if not vectors[0].any():
        raise Unlike
    return map(Box.of, vectors, itertools.repeat(first.origin), boundaries)


def _clocks(first: Frame, stored: dict[str, str], values: dict[str, list[Any]]) -> tuple[Any, Any]:
    """Each frame's step and time, which follow a key if that varies."""
    steps = times = None
    if first.step is not None:
        steps = values.get("timestep" if "timestep" in stored else "step")
    if first.time is not None and "Time" in values and "time" not in stored:
        times = [time / 1000 for time in values["Time"]]  # in a GPUMD dump
    elif first.time is not None and "time" in values:
        times = [float(time) for time in values["time"]]
        if first.meta.get("time_unit") != "ps":
            raise Unlike
    return steps or itertools.repeat(first.step), times or itertools.repeat(first.time)
