"""An array's note of which chunks must exist, without which a lost file would read as fill."""

from __future__ import annotations

import bisect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.arrays.compressors import checksum
from molrec_bridge.storage.seals import OURS, Document

#: The note that guards a fill value which stands for data, as a checksum guards a chunk.
FILL_CHECKSUM = "fill_crc32c"

Span = tuple[int, int]


class Written(NamedTuple):
    """The rows from `first` to `last` have files, except for those in `gaps`.

    A gap is a run of files that hold only the fill value. Zarr lets any writer leave those out,
    and zarr-python does when it copies an array.
    """

    first: int
    last: int
    #: In order. None where the writer kept no such list, so that no chunk may be missing.
    gaps: tuple[Span, ...] | None = ()

    def needs_file(self, start: int, stop: int) -> bool:
        """Whether these rows, which lie in one file, cannot be read without it."""
        start, stop = max(start, self.first), min(stop, self.last)
        if start >= stop:
            return False
        gaps = self.gaps or ()
        after = bisect.bisect_right(gaps, start, key=lambda gap: gap[0])
        return not after or gaps[after - 1][1] < stop

    def until(self, rows: int) -> Written:
        """The same for an array that is cut back to `rows`."""
        gaps = self.gaps and tuple((a, min(b, rows)) for a, b in self.gaps if a < rows)
        return Written(min(self.first, rows), min(self.last, rows), gaps)

    def noted_in(self, attributes: Document) -> Document:
        """The attributes of an array, with this among our notes."""
        notes = attributes.get(OURS, {}) | {"written": [self.first, self.last]}
        if self.gaps is not None:
            notes["gaps"] = [list(gap) for gap in self.gaps]
        return attributes | {OURS: notes}


def with_gap(gaps: tuple[Span, ...], start: int, stop: int) -> tuple[Span, ...]:
    """The gaps and a later one, which joins the last if they touch."""
    if gaps and gaps[-1][1] == start:
        return (*gaps[:-1], (gaps[-1][0], stop))
    return (*gaps, (start, stop))


def fill_checksum(fill: NDArray[Any]) -> str:
    if fill.dtype.kind == "O":
        return checksum(fill.item().encode(errors="replace")).hex()
    return checksum(fill.astype(fill.dtype.newbyteorder("<")).tobytes()).hex()


def equal_bits(values: NDArray[Any], value: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the values are the given one. Unlike `==`, NaN is NaN and -0.0 is not 0.0."""
    if values.dtype.kind == "c":
        return equal_bits(values.real, value.real) & equal_bits(values.imag, value.imag)
    if values.dtype.kind == "f":
        bits = f"u{values.dtype.itemsize}"
        values, value = values.view(bits), value.view(bits)
    return np.asarray(values == value)


def is_all(values: NDArray[Any], value: NDArray[Any]) -> bool:
    """Whether there is nothing but the given value. The first one settles it for most chunks."""
    first, wanted = values.item(0), value.item()
    if first != wanted and first == first:
        return False
    return bool(equal_bits(values, value).all())
