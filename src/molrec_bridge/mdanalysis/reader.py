"""The `MREC` parser and reader."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from MDAnalysis.coordinates.base import ReaderBase
from MDAnalysis.lib.util import store_init_arguments
from MDAnalysis.topology.base import TopologyReaderBase

from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.column_view import ColumnView
from molrec_bridge.codec.sections.frames import Wanted
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.mdanalysis import fields
from molrec_bridge.mdanalysis.decoder import TimestepDecoder
from molrec_bridge.mdanalysis.topology_decoder import decode_topology, is_for_frames
from molrec_bridge.mdanalysis.writer import MRECWriter
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.conventions import POSITION
from molrec_bridge.model.units import MDANALYSIS_UNITS
from molrec_bridge.options import OPTION_NAMES, Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.storage.locations import Location, looks_like_record


class MemorySource:
    """Frames in memory, in MDAnalysis's units, standing where a record's would."""

    reader = None

    def __init__(self, frames: Sequence[Parts], name: str, notices: Notices) -> None:
        self._frames, self.name, self.length, self.notices = frames, name, len(frames), notices

    def __repr__(self) -> str:
        return self.name

    def read(self, number: int) -> Parts:
        return self._frames[number]

    def first(self, frames: range) -> Parts:
        return self._frames[frames[0]]

    def same_count_until(self, frames: range) -> int:
        counts = [self._frames[number].atom_count() for number in frames]
        return next((at for at, count in enumerate(counts) if count != counts[0]), len(counts))

    def reopened(self) -> MemorySource:
        return self

    def close(self) -> None:
        """Nothing is open."""


def _open(
    filename: Any, keywords: dict[str, Any], wanted: Wanted | None = None
) -> FrameSource | MemorySource:
    if isinstance(filename, MemorySource):
        return filename
    # Every keyword of a Universe reaches its parser and its reader.
    options = Options.of({name: keywords[name] for name in keywords.keys() & OPTION_NAMES})
    return FrameSource(Location.of(filename), options, MDANALYSIS_UNITS, None, wanted)


def _frames(source: FrameSource | MemorySource, asked: slice | None) -> range:
    if not isinstance(asked, slice | None):
        raise InputError(f"frames must be a slice, such as slice(0, 10), not {asked!r}")
    frames = range(source.length)[asked or slice(None)]
    if source.length and not frames:
        raise InputError(f"{source.name} has {source.length} frames, and none in {asked}")
    return frames


class MRECParser(TopologyReaderBase):  # type: ignore[misc]
    """The topology of a record: its `system`, or else its first frame."""

    format = "MREC"

    @staticmethod
    def _format_hint(thing: object) -> bool:
        return looks_like_record(thing)

    def parse(self, **kwargs: Any) -> Any:
        source = _open(self.filename, kwargs)
        try:
            first = source.first(_frames(source, kwargs.get("frames")))
            return decode_topology(first.joined(), source.name, source.notices)
        finally:
            source.close()


class MRECReader(ReaderBase):  # type: ignore[misc]
    """The frames of a record. `frames=slice(...)` restricts them; the read options apply too."""

    format = "MREC"
    units: ClassVar = {
        "time": "ps",
        "length": "Angstrom",
        "velocity": "Angstrom/ps",
        "force": "kJ/(mol*Angstrom)",
    }
    _source: FrameSource | MemorySource | None = None
    ts: Any

    @staticmethod
    def _format_hint(thing: object) -> bool:
        return looks_like_record(thing)

    @store_init_arguments  # type: ignore[untyped-decorator]
    def __init__(self, filename: Any, frames: slice | None = None, **kwargs: Any) -> None:
        super().__init__(filename, convert_units=kwargs.get("convert_units", True))
        self._asked, self._frame = frames, -1
        self._overrides = {
            name: kwargs[name] for name in ("dt", "time_offset") if kwargs.get(name) is not None
        }
        source = _open(filename, kwargs, is_for_frames)
        # A URL may hold credentials, and MDAnalysis prints this name.
        self.filename = source.name if "://" in source.name else str(filename)
        self._attach(source)
        self.ts = self._Timestep(self.n_atoms, positions=False, reader=self, **self._overrides)
        if self.n_frames:
            self._read_frame(0)

    def _attach(self, source: FrameSource | MemorySource, frames: range | None = None) -> None:
        frames = _frames(source, self._asked) if frames is None else frames
        first, same = source.first(frames), source.same_count_until(frames)
        if same < len(frames):
            start, change = frames[0], frames[same]
            raise InputError(
                f"{source.name}: the number of atoms changes at frame {change}, and a Universe "
                f"cannot; open a range with one count, such as frames=slice({start}, {change}) "
                f"or -n {start}:{change}"
            )
        self._source, self._frames = source, frames
        self.n_frames, self.n_atoms = len(frames), first.atom_count() or 0
        self._decoder = TimestepDecoder(first, source.name, source.notices)
        self._stride = 1
        self._interval: float | None = None
        if len(frames) > 1:
            self._measure_spacing(first, source.read(frames[1]))

    def _measure_spacing(self, first: Parts, second: Parts) -> None:
        """Frames written or read with a stride are further apart than their source's `dt` says."""
        numbers = [parts.state.meta.get(fields.SOURCE_FRAME) for parts in (first, second)]
        if all(type(number) is int for number in numbers):
            self._stride = max(1, abs(numbers[1] - numbers[0]))  # type: ignore[operator]
            if self._stride == 1:
                return
            self._interval = float(self._stride)  # MDAnalysis takes an unknown dt to be 1
        if first.state.time is not None and second.state.time is not None:
            self._interval = second.state.time - first.state.time

    @classmethod
    def parse_n_atoms(cls, filename: Any, **kwargs: Any) -> int:
        with cls(filename, **kwargs) as reader:
            return int(reader.n_atoms)

    def _read_frame(self, frame: int) -> Any:
        assert self._source is not None
        ts = self.ts
        self._decoder.fill(ts, self._source.read(self._frames[frame]), frame, self._stride)
        self._frame = frame
        if self._interval is not None:
            ts.data.setdefault("dt", self._interval)
        if self._overrides:
            if "dt" in self._overrides:
                ts.data.pop("time", None)
            ts.data.update(self._overrides)
        return ts

    def _read_next_timestep(self, ts: Any = None) -> Any:
        if self._frame + 1 >= self.n_frames:
            raise EOFError
        return self._read_frame(self._frame + 1)

    def _reopen(self) -> None:
        self._frame = -1

    def rewind(self) -> None:
        if self.n_frames:
            super().rewind()

    def refresh(self) -> None:
        """See the frames that have been committed since opening."""
        assert self._source is not None
        self._source.close()
        source, count = self._source.reopened(), self.n_atoms
        if source.first(_frames(source, self._asked)).atom_count() != count:
            raise InputError(f"{source.name} now holds other atoms; make a new Universe")
        self._attach(source)

    def close(self) -> None:
        if self._source is not None:
            self._source.close()

    def copy(self) -> Any:
        return super().copy() if self.n_frames else type(self)(**self._kwargs)

    def Writer(self, filename: Any, n_atoms: int | None = None, **kwargs: Any) -> MRECWriter:
        return MRECWriter(filename, self.n_atoms if n_atoms is None else n_atoms, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # The decoder holds the topology's arrays; a worker reads those from the path.
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach(state["_source"], state["_frames"])

    def timeseries(
        self,
        asel: Any = None,
        atomgroup: Any = None,
        start: int | None = None,
        stop: int | None = None,
        step: int | None = None,
        order: str = "fac",
    ) -> Array:
        """Positions over many frames, read in bulk unless each frame needs work of its own."""
        group = atomgroup if asel is None else asel
        is_usual = (asel is None or atomgroup is None) and (group is None or len(group))
        if is_usual and sorted(order) == ["a", "c", "f"] and not self.transformations:
            numbers = range(*self.check_slice_indices(start, stop, step))
            frames = self._frames.start + self._frames.step * bulk.numbers(numbers)
            positions = self._stored_positions(
                frames, slice(None) if group is None else group.indices
            )
            if positions is not None:
                if asel is not None:
                    message = "asel argument to timeseries is deprecated; use atomgroup"
                    warnings.warn(message, DeprecationWarning, stacklevel=2)
                return positions.transpose(["fac".index(axis) for axis in order])
        return super().timeseries(asel, atomgroup, start, stop, step, order)  # type: ignore[no-any-return]

    def _stored_positions(self, frames: Array, rows: Any) -> Array | None:
        source = self._source
        if not isinstance(source, FrameSource) or source.reader is None or not len(frames):
            return None
        reader = source.reader
        stored = bulk.column_names(reader, "atoms")
        names = POSITION if set(POSITION) <= set(stored) else ("xyz",)
        vectors, _, boundary = bulk.box_arrays(reader, frames)
        is_upper = ~np.tril(vectors, -1).any(axis=(1, 2))
        is_standard = is_upper & (np.diagonal(vectors, 0, 1, 2) > 0).all(axis=1)
        needs_no_rotation = is_standard & boundary.all(axis=1) | ~boundary.any(axis=1)
        if names[0] not in stored or not needs_no_rotation.all():
            return None
        positions = np.empty((len(frames), len(np.arange(self.n_atoms)[rows]), 3), np.float32)
        for axis, name in enumerate(names):
            values = ColumnView(reader, frames, "atoms", name)[:, rows]
            if np.ma.isMaskedArray(values):
                return None
            scale = source.rescaler.factor("length", name)
            positions[..., slice(None) if name == "xyz" else axis] = (
                values if scale == 1 else np.multiply(values, scale, dtype=float)
            )
        return positions
