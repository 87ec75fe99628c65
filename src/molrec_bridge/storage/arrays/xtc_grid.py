"""Coordinates from an XTC file, as the integers that the file held.

XTC keeps an integer i for each coordinate. Its readers give the float32 `i * spacing` in
nanometres, and round again when they multiply that by ten. Three published Zarr filters repeat
both roundings, so zarr-python gets the same bits from the integers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.seals import Document

_SCALING = "numcodecs.fixedscaleoffset"
#: How many entries of a pipeline `XtcGrid.filters` gives.
FILTERS = 3
_ANGSTROMS_PER_NM = np.float32(10)
# The filter that scales also rounds to whole numbers, so nanometres pass it magnified.
_MAGNIFICATION = 2.0**32
# From here on, float32 does not hold every integer.
_LARGEST_INTEGER = 1 << 24
_USUAL_PRECISIONS = (1e1, 1e2, 1e3, 1e4, 1e5)
# Fewer different numbers may lie on a grid by chance.
_FEWEST_DIFFERENT = 24
_MOST_SAMPLES = 4096


class XtcGrid(NamedTuple):
    """The numbers, in Å, that an XTC file of one precision can hold."""

    #: In nanometres: the float32 nearest to one over the precision.
    spacing: float

    @classmethod
    def of(cls, columns: Sequence[NDArray[Any]]) -> XtcGrid | None:
        """The grid that all of these float32 numbers lie on, if there is one."""
        sample = np.unique(np.concatenate([column[:_MOST_SAMPLES] for column in columns]))
        if len(sample) < _FEWEST_DIFFERENT or not np.isfinite(sample).all():
            return None
        for precision in (*_USUAL_PRECISIONS, _precision_from_gaps(sample)):
            grid = cls(float(np.float32(1 / precision)))
            integers = grid.integers(sample)
            # A lattice that was built by hand uses only every n-th point.
            uses_all_points = integers is not None and np.gcd.reduce(np.diff(integers)) == 1
            if uses_all_points and grid._suits_filters() and grid.holds(columns):
                return grid
        return None

    def _suits_filters(self) -> bool:
        """The filters divide where XTC multiplies, which for a few odd precisions breaks a tie."""
        integers = np.arange(1 << 16, dtype=np.int32)
        divided = (integers / (1 / self.spacing)).astype(np.float32)
        return np.array_equal(divided * _ANGSTROMS_PER_NM, self.floats(integers))

    def holds(self, columns: Iterable[NDArray[Any]]) -> bool:
        return all(self.integers(column) is not None for column in columns)

    def integers(self, floats: NDArray[Any]) -> NDArray[np.int32] | None:
        """None unless they give back every bit of every number."""
        with np.errstate(all="ignore"):
            nearest = floats * np.float32(0.1 / self.spacing)
            np.rint(nearest, out=nearest)
        if not np.abs(nearest).max(initial=0) < _LARGEST_INTEGER:
            return None
        integers = nearest.astype(np.int32)
        is_exact = np.array_equal(self.floats(integers).view(np.int32), floats.view(np.int32))
        return integers if is_exact else None

    def floats(self, integers: NDArray[Any]) -> NDArray[np.float32]:
        floats = integers.astype(np.float32)
        floats *= np.float32(self.spacing)
        floats *= _ANGSTROMS_PER_NM
        return floats

    def filters(self) -> list[Document]:
        """The start of a pipeline: Å to nanometres, those to float32, and that to integers."""
        casting = {"encode_dtype": "<f4", "decode_dtype": "<f8"}
        return [
            _scaling(0.1 * _MAGNIFICATION, "<f8"),
            {"name": "numcodecs.astype", "configuration": casting},
            _scaling(1 / self.spacing / _MAGNIFICATION, "<i4"),
        ]

    @classmethod
    def in_pipeline(cls, codecs: Sequence[Any]) -> XtcGrid | None:
        """The grid whose filters these codecs start with."""
        try:
            scale = codecs[FILTERS - 1]["configuration"]["scale"] * _MAGNIFICATION
        except (LookupError, TypeError, OverflowError):
            return None
        if not 1e-9 < scale < 1e9:
            return None
        grid = cls(float(np.float32(1 / scale)))
        return grid if list(codecs[:FILTERS]) == grid.filters() else None


def _scaling(scale: float, stored: str) -> Document:
    settings = {"offset": 0, "scale": scale, "dtype": "<f4", "astype": stored}
    return {"name": _SCALING, "configuration": settings}


def _precision_from_gaps(different: NDArray[Any]) -> float:
    """The whole number of points in a nanometre, if some of these sorted numbers are neighbours."""
    gaps = np.diff(different.astype(float))
    points = np.rint(gaps / gaps.min())
    # The smallest gap is too inexact to count the points in a long one.
    is_short = points < 20
    return float(np.clip(np.rint(10 * points[is_short].sum() / gaps[is_short].sum()), 1, 1e6))
