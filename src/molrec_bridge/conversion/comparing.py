"""`--verify`: whether an output gives back its input."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.codec.storable import NO_CELL, quantize, with_coordinates
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Box, Frame, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.model.quantities import POSITION

#: Å. The coarsest formats, XTC and GRO, round to a hundredth.
_TOLERANCE = 0.011

#: What `--verify` can promise. Neither says that the input's reader understood the file.
COMPARED_IN_RECORD = "every stored value equals what was read from the input, bit for bit"
COMPARED_IN_EXPORT = (
    "the frame count, atom counts, elements, cells and positions (to 0.03 Å) match what was read "
    "from the input; no other value was compared"
)


def _paired(
    expected: Iterable[Frame], found: Iterable[Frame], name: str
) -> Iterable[tuple[int, Frame, Frame]]:
    for number, (a, b) in enumerate(itertools.zip_longest(expected, found)):
        if a is None or b is None:
            side = "output" if a is None else "input"
            raise _failure(name, number, f"only the {side} has it")
        yield number, a, b


def _failure(name: str, number: int, reason: str) -> InputError:
    return InputError(
        f"{name} was not written, because verification failed at frame {number}: {reason}"
    )


def verify_exact(
    expected: Iterable[Frame],
    found: Iterable[Frame],
    precisions: Mapping[tuple[str, str], float],
    name: str,
) -> None:
    """A record must give back every bit, after the rounding that was asked for."""
    for number, given, stored in _paired(expected, found, name):
        given, stored = (with_coordinates(conform(frame), "split") for frame in (given, stored))
        for block, columns in given.items():
            for column, values in columns.items():
                precision = precisions.get((block, column))
                if not precision and column in POSITION:
                    precision = precisions.get((block, "xyz"))
                values = quantize(values, precision) if precision else values
                other = columns_of(stored, block).get(column)
                if other is None or not same_array(values, other):
                    raise _failure(name, number, f"{block}/{column} differs")
        facts: dict[str, Any] = {"box": given.box, "step": given.step, "time": given.time}
        for key, value in facts.items():
            if value is not None and value == value and not same_value(value, getattr(stored, key)):
                raise _failure(name, number, f"{key} differs")
        for key, value in given.meta.items():
            if key not in stored.meta or not same_value(value, stored.meta[key]):
                raise _failure(name, number, f"{key} differs")


def verify_geometry(expected: Iterable[Frame], found: Iterable[Frame], name: str) -> None:
    """Other formats round, and may rotate or wrap, so the atoms must only be in the same places."""
    for number, given, stored in _paired(expected, found, name):
        if "atoms" not in given or not given["atoms"].keys() & {"x", "xyz"}:
            continue
        a, b = (vectors(frame["atoms"], POSITION) for frame in (given, stored))
        if a.shape != b.shape:
            raise _failure(name, number, f"it has {len(b)} atoms instead of {len(a)}")
        if different_element(given["atoms"], stored["atoms"]) is not None:
            raise _failure(name, number, "elements differ")
        if not _same_places(a, b, given, stored):
            raise _failure(name, number, "positions or cell differ")


def same_cell(ours: Box, theirs: Box) -> bool:
    """Whether lengths and angles agree along the periodic axes, whichever way each points."""
    periodic = ours.boundary & theirs.boundary
    first, second = (
        np.abs(box.vectors.T @ box.vectors)[np.ix_(periodic, periodic)] for box in (ours, theirs)
    )
    return bool(np.allclose(first, second, rtol=0, atol=2e-3 * first.max(initial=0)))


def _same_places(a: Array, b: Array, given: Frame, stored: Frame) -> bool:
    ours, theirs = given.box or NO_CELL, stored.box or NO_CELL
    periodic = ours.boundary & theirs.boundary
    if not same_cell(ours, theirs):
        return False
    if np.allclose(a, b, rtol=1e-6, atol=_TOLERANCE, equal_nan=True):
        return True
    if not len(a) or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return False
    # The best rigid motion, for formats that rotate the cell or drop its origin.
    a0, b0 = a - a.mean(axis=0), b - b.mean(axis=0)
    left, _, right = np.linalg.svd(a0.T @ b0)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    if np.abs(a0 @ left @ right - b0).max() < 3 * _TOLERANCE:
        return True
    if not (periodic.any() and ours.volume and theirs.volume):
        return False
    # For formats that wrap the atoms into the cell.
    our_fractions = np.linalg.solve(ours.vectors, (a - a[0]).T)
    their_fractions = np.linalg.solve(theirs.vectors, (b - b[0]).T)
    moved = our_fractions - their_fractions
    return bool(np.abs(ours.vectors @ (moved - np.rint(moved))).max() < 3 * _TOLERANCE)
