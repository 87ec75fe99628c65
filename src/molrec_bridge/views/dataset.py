"""A trajectory as a lazy `xarray.Dataset`."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from molrec_bridge.adapter.packing import is_private
from molrec_bridge.codec import keys
from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.column_view import ColumnView
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.sections.frames import dimension_names
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.model.conventions import COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.model.frame import columns_of
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.storage.locations import Location, PathLike

_DASK_CHUNK_BYTES = 32 << 20
_BOX = {
    "box_vectors": ("component", "lattice"),
    "box_origin": ("component",),
    "box_boundary": ("lattice",),
}


class _Handle:
    """The record, which travels to a worker as its path and is opened there on first use."""

    def __init__(self, location: Location, options: Options, identity: object = None) -> None:
        self._arguments, self._identity = (location, options), identity

    @functools.cached_property
    def reader(self) -> SequenceReader:
        reader = read_contents(*self._arguments).sequence()
        name = self._arguments[0].name
        if reader is None or not reader.length:
            raise InputError(f"{name} has no trajectory frames to open in xarray")
        if self._identity not in (None, reader.layout.notes.get("id")):
            raise InputError(f"{name} was replaced after the dataset was opened")
        self._identity = reader.layout.notes.get("id")
        return reader

    def __reduce__(self) -> tuple[Any, ...]:
        return _Handle, (*self._arguments, self._identity)


class _LazyArray(BackendArray):
    def __init__(
        self, handle: _Handle, kind: str, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._handle, self._kind, self._name = handle, kind, name
        self.shape, self.dtype = shape, dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> Array:
        picked = bulk.pick(range(self.shape[0]), key[0])
        frames = np.array([picked]) if isinstance(picked, int) else bulk.numbers(picked)
        reader, rest = self._handle.reader, list(key[1:])
        if self._kind == "column":
            values = ColumnView(reader, frames, "atoms", self._name)[:, rest[0]]
            rest = [slice(None)] * (values.ndim - len(self.shape) + 1) + rest[1:]
        elif self._kind == "key":
            values = bulk.key_values(reader, frames, self._name)
            if values.shape[1:] != self.shape[1:]:
                # The key changes its shape on other frames than these.
                values = bulk.key_values(reader, np.arange(self.shape[0]), self._name)[frames]
        else:
            values = bulk.box_arrays(reader, frames)[list(_BOX).index(self._name)]
        if not np.can_cast(values.dtype, self.dtype) and np.ma.count(values):
            raise InputError(f"{self._name} changes its type; read it with molrec_bridge.open")
        values = _filled(values, self.dtype)
        # One axis at a time, and last first, since an integer removes its axis.
        for axis in reversed(range(len(rest))):
            values = values[(slice(None),) * (axis + 1) + (rest[axis],)]
        return np.asarray(values[0] if isinstance(picked, int) else values)


def _nullable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """xarray marks what is missing with NaN."""
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype


def _filled(values: Array, dtype: np.dtype[Any]) -> Array:
    if not np.ma.isMaskedArray(values):
        return values.astype(dtype, copy=False)
    if dtype.kind in "biu":
        raise InputError("these integers have gaps; read them with molrec_bridge.open")
    return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values).astype(dtype))


def open_dataset(path: PathLike, options: Mapping[str, Any]) -> xarray.Dataset:
    location, settings = Location.of(path), Options.of(options)
    handle, contents = _Handle(location, settings), read_contents(location, settings)
    reader, units = handle.reader, contents.units()
    layout, frames = reader.layout, range(reader.length)
    atoms, same = bulk.fixed_count(reader, frames)
    if same < len(frames):
        raise InputError(
            f"{location.name}: the number of atoms changes at frame {same}, so there is no atom "
            "dimension; use record.trajectory.batch() instead"
        )
    variables: dict[str, Any] = {}

    def unit_of(name: str, quantity: str | None) -> dict[str, str]:
        label = units.stated(quantity, name)
        return {"units": label} if label else {}

    def add_lazy(
        kind: str, name: str, axes: Any, row: tuple[int, ...], dtype: Any, unit: dict[str, str]
    ) -> None:
        lazy = indexing.LazilyIndexedArray(
            _LazyArray(handle, kind, name, (len(frames), *row), dtype)
        )
        # Whole bands of tiles, which are 32 frames long.
        length = max(1, _DASK_CHUNK_BYTES // max(1, math.prod(row) * dtype.itemsize))
        encoding = {"preferred_chunks": {"frame": length - length % 32 or length}}
        label = (
            name if name not in {*variables, "frame", "atom", "step", "time"} else f"meta_{name}"
        )
        variables[label] = xarray.Variable(("frame", *axes), lazy, unit, encoding)

    fixed = columns_of(reader.system)
    track = layout.tracks.get("atoms")
    nullable = (
        {column.name for column in track.columns.values() if column.validity} if track else set()
    )
    for name in (name for name in bulk.column_names(reader, "atoms") if not is_private(name)):
        unit = unit_of(name, COLUMN_QUANTITIES.get(name))
        if name in fixed and not (track and track.is_padded):
            values = fixed[name]
            dtype = _nullable(values.dtype) if np.ma.isMaskedArray(values) else values.dtype
            variables[name] = xarray.Variable(
                dimension_names("atoms", name, values.shape[1:]), _filled(values, dtype), unit
            )
            continue
        view = ColumnView(reader, frames, "atoms", name)
        dtype = _nullable(view.dtype) if name in nullable else view.dtype
        axes = dimension_names("atoms", name, view.shape[2:])
        add_lazy("column", name, axes, (atoms, *view.shape[2:]), dtype, unit)
    everything = bulk.numbers(frames)
    for name in (name for name in bulk.key_names(reader) if not is_private(name)):
        column = next(key.column for key in layout.keys.values() if key.column.name == name)
        dtype, row = column.array.dtype, column.trailing
        # Only the values tell whether there are gaps, or frames on which the key has another type.
        if dtype.kind in "biu" or keys.SPILL in layout.keys:
            values = bulk.key_values(reader, everything, name)
            dtype = _nullable(values.dtype) if np.ma.isMaskedArray(values) else values.dtype
            row = values.shape[1:]
        axes = [f"{name}_{axis}" for axis in range(len(row))]
        add_lazy("key", name, axes, row, dtype, unit_of(name, KEY_QUANTITIES.get(name)))
    for name, axes in _BOX.items() if layout.box else ():  # type: ignore[assignment]
        is_flag = name == "box_boundary"
        unit = {} if is_flag else unit_of(name.removeprefix("box_"), "length")
        add_lazy("box", name, axes, (3,) * len(axes), np.dtype(bool if is_flag else float), unit)
    clocks = {"step": (layout.steps, {}), "time": (layout.times, unit_of("time", "time"))}
    coordinates = {
        name: ("frame", series.at_all(everything), unit)
        for name, (series, unit) in clocks.items()
        if series
    }
    facts = {key: contents.meta[key] for key in ("created_at", "source") if key in contents.meta}
    dataset = xarray.Dataset(variables, coordinates, facts)
    dataset.set_close(layout.close)
    return dataset
