"""A trajectory as a lazy `xarray.Dataset`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from molrec_bridge.codec import keys
from molrec_bridge.codec.frames import dimension_names
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import COLUMN_QUANTITIES, KEY_QUANTITIES, is_private
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.sequence import ColumnView, frame_numbers, pick_frames
from molrec_bridge.storage.stores.locations import Location, PathLike

if TYPE_CHECKING:
    from molrec_bridge.codec.read.reader import SequenceReader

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
        picked = pick_frames(range(self.shape[0]), key[0])
        frames = np.array([picked]) if isinstance(picked, int) else frame_numbers(picked)
        reader, rest = self._handle.reader, list(key[1:])
        if self._kind == "column":
            values = ColumnView(reader, frames, "atoms", self._name)[:, rest[0]]
            rest = [slice(None)] * (values.ndim - len(self.shape) + 1) + rest[1:]
        elif self._kind == "key":
            values = reader.values(frames, self._name)
            if values.shape[1:] != self.shape[1:]:
                # The key changes its shape on other frames than these.
                values = reader.values(np.arange(self.shape[0]), self._name)[frames]
        else:
            values = reader.boxes(frames)[list(_BOX).index(self._name)]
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


def _dtype_for(values: Array) -> np.dtype[Any]:
    return _nullable(values.dtype) if np.ma.isMaskedArray(values) else values.dtype


def _filled(values: Array, dtype: np.dtype[Any]) -> Array:
    if not np.ma.isMaskedArray(values):
        return values.astype(dtype, copy=False)
    if dtype.kind in "biu":
        raise InputError("these integers have gaps; read them with molrec_bridge.open")
    return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values).astype(dtype))


def open_dataset(path: PathLike, options: Options) -> xarray.Dataset:
    location = Location.of(path)
    handle, contents = _Handle(location, options), read_contents(location, options)
    reader = handle.reader
    layout, frames = reader.layout, range(reader.length)
    atoms, same = reader.fixed_count(frames)
    if same < len(frames):
        raise InputError(
            f"{location.name}: the number of atoms changes at frame {same}, so there is no atom "
            "dimension; use record.trajectory.batch() instead"
        )
    variables = _Variables(handle, contents.units())
    for name in reader.column_names():
        if not is_private(name):
            variables.add_column(name, atoms)
    for name in reader.key_names():
        if not is_private(name):
            variables.add_key(name)
    if layout.box:
        variables.add_box()
    facts = {key: contents.meta[key] for key in ("created_at", "source") if key in contents.meta}
    dataset = xarray.Dataset(variables.found, variables.clocks(), facts)
    dataset.set_close(layout.close)
    return dataset


class _Variables:
    """Collects the variables of a dataset. What changes from frame to frame is read lazily."""

    def __init__(self, handle: _Handle, units: Units) -> None:
        self._handle, self._reader, self._units = handle, handle.reader, units
        self._frames = range(self._reader.length)
        # `xarray.Variable` takes type arguments in some supported versions, and not in others.
        self.found: dict[str, object] = {}

    def add_column(self, name: str, atoms: int) -> None:
        fixed, track = columns_of(self._reader.system), self._reader.layout.tracks.get("atoms")
        unit = self._unit(name, COLUMN_QUANTITIES.get(name))
        if name in fixed and not (track and track.is_padded):
            values = fixed[name]
            axes = dimension_names("atoms", name, values.shape[1:])
            self.found[name] = xarray.Variable(axes, _filled(values, _dtype_for(values)), unit)
            return
        view = ColumnView(self._reader, self._frames, "atoms", name)
        stored = track.columns.values() if track else ()
        has_nulls = any(column.validity for column in stored if column.name == name)
        dtype = _nullable(view.dtype) if has_nulls else view.dtype
        axes = dimension_names("atoms", name, view.shape[2:])
        self._add_lazy("column", name, axes, (atoms, *view.shape[2:]), dtype, unit)

    def add_key(self, name: str) -> None:
        stored = self._reader.layout.keys
        column = next(key.column for key in stored.values() if key.column.name == name)
        dtype, row = column.array.dtype, column.trailing
        # Only the values tell whether there are gaps, or frames on which the key has another type.
        if dtype.kind in "biu" or keys.SPILL in stored:
            values = self._reader.values(frame_numbers(self._frames), name)
            dtype, row = _dtype_for(values), values.shape[1:]
        axes = [f"{name}_{axis}" for axis in range(len(row))]
        self._add_lazy("key", name, axes, row, dtype, self._unit(name, KEY_QUANTITIES.get(name)))

    def add_box(self) -> None:
        for name, axes in _BOX.items():
            is_flag = name == "box_boundary"
            unit = {} if is_flag else self._unit(name.removeprefix("box_"), "length")
            dtype = np.dtype(bool if is_flag else float)
            self._add_lazy("box", name, axes, (3,) * len(axes), dtype, unit)

    def clocks(self) -> dict[str, object]:
        layout, frames = self._reader.layout, frame_numbers(self._frames)
        clocks: dict[str, object] = {}
        if layout.steps:
            clocks["step"] = xarray.Variable("frame", layout.steps.at_all(frames))
        if layout.times:
            unit = self._unit("time", "time")
            clocks["time"] = xarray.Variable("frame", layout.times.at_all(frames), unit)
        return clocks

    def _unit(self, name: str, quantity: str | None) -> dict[str, str]:
        """The attributes that give a variable's unit."""
        label = self._units.stated(quantity, name)
        return {"units": label} if label else {}

    def _add_lazy(
        self,
        kind: str,
        name: str,
        axes: Sequence[str | None],
        row: tuple[int, ...],
        dtype: np.dtype[Any],
        unit: dict[str, str],
    ) -> None:
        array = _LazyArray(self._handle, kind, name, (len(self._frames), *row), dtype)
        # Whole bands of tiles, which are 32 frames long.
        length = max(1, _DASK_CHUNK_BYTES // max(1, math.prod(row) * dtype.itemsize))
        encoding = {"preferred_chunks": {"frame": length - length % 32 or length}}
        is_taken = name in self.found or name in ("frame", "atom", "step", "time")
        self.found[f"meta_{name}" if is_taken else name] = xarray.Variable(
            ("frame", *axes), indexing.LazilyIndexedArray(array), unit, encoding
        )
