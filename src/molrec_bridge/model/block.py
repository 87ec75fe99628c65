"""A table of aligned columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from molrec_bridge.errors import InputError
from molrec_bridge.model.quantities import COLUMN_QUANTITIES, ENDPOINTS
from molrec_bridge.model.units import warn_if_unfit

Array: TypeAlias = NDArray[Any]


def same_array(a: Array, b: Array) -> bool:
    """Whether two arrays hold the same bits, so that NaN equals NaN and -0.0 differs from 0.0."""
    if a is b:
        return True
    if a.shape != b.shape:
        return False
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        nulls = np.ma.getmaskarray(a)
        if (nulls != np.ma.getmaskarray(b)).any():
            return False
        return same_array(np.asarray(a)[~nulls], np.asarray(b)[~nulls])
    if a.dtype.kind in "OUT":
        return bool(a.tolist() == b.tolist())
    if a.dtype != b.dtype:
        return False
    # Arrays that differ mostly differ at once, which spares copying all their bytes.
    if a.size >= 1024 and a[:1].tobytes() != b[:1].tobytes():
        return False
    return a.tobytes() == b.tobytes()


def object_array(items: Sequence[object]) -> Array:
    """One item in each row, even where the items are sequences that NumPy would unpack."""
    return np.fromiter(items, object, len(items))


def concatenated(arrays: Sequence[Array]) -> Array:
    """As `np.concatenate`, which would drop masks."""
    is_masked = any(map(np.ma.isMaskedArray, arrays))
    joined: Array = np.ma.concatenate(arrays) if is_masked else np.concatenate(arrays)
    return joined


def side_by_side(columns: Sequence[Array]) -> Array:
    """The columns as those of one array, with their masks."""
    is_masked = any(map(np.ma.isMaskedArray, columns))
    stacked: Array = np.ma.stack(columns, 1) if is_masked else np.stack(columns, 1)
    return stacked


def expanded(stops: Array, counts: Array) -> Array:
    """The `counts[i]` numbers below `stops[i]`, for each i in turn."""
    numbers: Array = (stops - counts.cumsum()).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers


def repeated(values: Array, times: int) -> Array:
    """All the rows, again and again."""
    return np.tile(values, (times,) + (1,) * (values.ndim - 1))


class Block(MutableMapping[str, Array]):
    """Named columns with one row for each of `count` entities.

    Parameters
    ----------
    columns : mapping, optional
        Each column by name. One with nulls is a NumPy masked array.
    count : int, optional
        The number of rows, for a block without columns.
    shape : tuple of int, optional
        For a grid, such as ``(nx, ny, nz)``. The columns then have that shape.
    targets : mapping, optional
        For each column of row indices, the block whose rows they are.
    aligned_with : str, optional
        Another block whose rows these are too.
    units : mapping, optional
        The units of single columns, which override the frame's.
    """

    __slots__ = ("aligned_with", "columns", "count", "shape", "targets", "units")

    def __init__(
        self,
        columns: Mapping[str, ArrayLike] | None = None,
        *,
        count: int | None = None,
        shape: tuple[int, ...] | None = None,
        targets: Mapping[str, str] | None = None,
        aligned_with: str | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        self.columns: dict[str, Array] = {}
        self.shape = None if shape is None else tuple(int(n) for n in shape)
        self.count: int = int(count or 0) if self.shape is None else math.prod(self.shape)
        self.targets: dict[str, str] = dict(targets or {})
        self.aligned_with = aligned_with
        self.units: dict[str, str] = dict(units or {})
        for name in self.units.keys() & COLUMN_QUANTITIES.keys():
            warn_if_unfit(str(self.units[name]), COLUMN_QUANTITIES[name])
        if self.count < 0 or count not in (None, self.count):
            raise InputError(f"a block of shape {shape} cannot have count {count}")
        self.update(columns or {})  # type: ignore[arg-type]
        if count not in (None, self.count):
            raise InputError(f"the columns have {self.count} rows, but count is {count}")

    @classmethod
    def of(cls, columns: dict[str, Array], count: int, template: Block | None = None) -> Block:
        """A block of arrays known to be aligned, without checks, described as `template` is."""
        block = cls.__new__(cls)
        block.columns = columns
        block.count = count
        if template is None:
            block.shape = block.aligned_with = None
            block.targets, block.units = {}, {}
        else:
            block.shape, block.aligned_with = template.shape, template.aligned_with
            block.targets, block.units = {**template.targets}, {**template.units}
        return block

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        if not isinstance(name, str):
            raise InputError(f"a column's name must be a string, not {name!r}")
        try:
            column = values if np.ma.isMaskedArray(values) else np.asarray(values)
        except ValueError as error:
            raise InputError(f"column {name!r} is not a regular array: {error}") from None
        assert isinstance(column, np.ndarray)
        if column.ndim == 0:
            raise InputError(f"column {name!r} needs one value for each row, not a single value")
        if self.shape is not None and column.shape[: len(self.shape)] != self.shape:
            if len(column) != self.count:
                raise InputError(f"column {name!r} is {column.shape}, but the grid is {self.shape}")
            column = column.reshape(self.shape + column.shape[1:])
        elif self.shape is None and len(column) != self.count:
            if self.columns or self.count:
                raise InputError(
                    f"column {name!r} has {len(column)} rows, but the block has {self.count}"
                )
            self.count = len(column)
        self.columns[name] = column

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def __delitem__(self, name: str) -> None:
        del self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Block):
            return NotImplemented
        return (
            (self.count, self.shape, self.aligned_with, self.targets, self.units)
            == (other.count, other.shape, other.aligned_with, other.targets, other.units)
            and self.columns.keys() == other.columns.keys()
            and all(same_array(column, other[name]) for name, column in self.columns.items())
        )

    def __repr__(self) -> str:
        size = f"count={self.count}" if self.shape is None else f"shape={self.shape}"
        return f"Block({size}, columns={list(self.columns)})"

    def rows(self) -> dict[str, Array]:
        """The columns with one leading axis, which flattens a grid in C order."""
        if self.shape is None:
            return self.columns
        rank = len(self.shape)
        return {n: c.reshape(self.count, *c.shape[rank:]) for n, c in self.columns.items()}

    def references(self) -> dict[str, str]:
        """The block that each column of row indices refers to."""
        declared = dict.fromkeys(ENDPOINTS, "atoms") | dict(self.targets)
        return {name: target for name, target in declared.items() if name in self.columns}

    def copy(self) -> Block:
        """A block with arrays and labels of its own."""
        return Block.of({n: c.copy() for n, c in self.columns.items()}, self.count, self)
