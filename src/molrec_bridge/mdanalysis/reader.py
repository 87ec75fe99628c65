"""The `MREC` parser and reader, of a record or of frames in memory."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import MDAnalysis
import numpy as np
from MDAnalysis import AtomGroup
from MDAnalysis.coordinates.base import ReaderBase, WriterBase
from MDAnalysis.coordinates.core import get_writer_for
from MDAnalysis.coordinates.timestep import Timestep
from MDAnalysis.core.topology import Topology
from MDAnalysis.lib.util import store_init_arguments
from MDAnalysis.topology.base import TopologyReaderBase

from molrec_bridge.codec.frames import Wanted
from molrec_bridge.errors import InputError, Notices, warn
from molrec_bridge.mdanalysis import fields
from molrec_bridge.mdanalysis.decoder import TimestepDecoder
from molrec_bridge.mdanalysis.tables import FrameTables, can_tabulate
from molrec_bridge.mdanalysis.topology import decode_topology, is_for_frames
from molrec_bridge.mdanalysis.writer import MRECWriter
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.units import MDANALYSIS_UNITS
from molrec_bridge.options import OPTION_NAMES, Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.record.sequence import ColumnView, frame_numbers
from molrec_bridge.storage.stores.locations import Location, PathLike, looks_like_record

if TYPE_CHECKING:
    from molrec_bridge.codec.read.reader import SequenceReader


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


def _stored_positions(
    source: FrameSource | MemorySource | None, frames: Array, rows: Array | slice, atoms: int
) -> Array | None:
    """Those `rows` of the `atoms` in many frames; None if each frame needs work of its own."""
    if not isinstance(source, FrameSource) or source.reader is None or not len(frames):
        return None
    reader = source.reader
    stored = reader.column_names()
    names = POSITION if set(POSITION) <= set(stored) else ("xyz",)
    if names[0] not in stored or _needs_rotation(reader, frames):
        return None
    positions = np.empty((len(frames), len(np.arange(atoms)[rows]), 3), np.float32)
    for axis, name in enumerate(names):
        values = ColumnView(reader, frames, "atoms", name)[:, rows]
        if np.ma.isMaskedArray(values):
            return None
        if (scale := source.rescaler.factor("length", name)) != 1:
            values = np.multiply(values, scale, dtype=float)
        positions[..., slice(None) if name == "xyz" else axis] = values
    return positions


def _needs_rotation(reader: SequenceReader, frames: Array) -> bool:
    """Whether any of the frames has a cell that MDAnalysis cannot take as it lies."""
    vectors, _, boundary = reader.boxes(frames)
    is_upper = ~np.tril(vectors, -1).any(axis=(1, 2))
    is_standard = is_upper & (np.diagonal(vectors, 0, 1, 2) > 0).all(axis=1)
    is_periodic, is_open = boundary.all(axis=1), ~boundary.any(axis=1)
    return not ((is_standard & is_periodic) | is_open).all()


def _open_source(
    filename: PathLike | MemorySource, keywords: Mapping[str, Any], wanted: Wanted | None = None
) -> FrameSource | MemorySource:
    if isinstance(filename, MemorySource):
        return filename
    # Every keyword of a Universe reaches its parser and its reader.
    options = Options.of({name: keywords[name] for name in keywords.keys() & OPTION_NAMES})
    return FrameSource(Location.of(filename), options, MDANALYSIS_UNITS, None, wanted)


def _frames_asked(source: FrameSource | MemorySource, asked: slice | None) -> range:
    if not isinstance(asked, slice | None):
        raise InputError(f"frames must be a slice, such as slice(0, 10), not {asked!r}")
    frames = range(source.length)[asked or slice(None)]
    if source.length and not frames:
        raise InputError(f"{source.name} has {source.length} frames, and none in {asked}")
    return frames


class MRECParser(TopologyReaderBase):  # type: ignore[misc]
    """The topology of a record: its `system`, or else its first frame.

    Attributes
    ----------
    filename : str or path
    """

    format = "MREC"

    @staticmethod
    def _format_hint(thing: object) -> bool:
        return looks_like_record(thing)

    def parse(self, **kwargs: Any) -> Topology:
        """Read the topology.

        Parameters
        ----------
        **kwargs
            The read options, and `frames`, whose first frame gives the atoms.
        """
        source = _open_source(self.filename, kwargs)
        try:
            first = source.first(_frames_asked(source, kwargs.get("frames")))
            return decode_topology(first.joined(), source.name, source.notices)
        finally:
            source.close()


class MRECReader(ReaderBase):  # type: ignore[misc]
    """The frames of a record.

    Parameters
    ----------
    filename : str or path
    frames : slice, optional
        Read only these frames.
    unwrap_images : bool
        Move each atom by the lattice vectors that its image flags `ix`, `iy` and `iz` count,
        as for a LAMMPS dump. The flags are then left out of `ts.data`.
    **kwargs
        The read options, and MDAnalysis's `dt` and `time_offset`.
    """

    format = "MREC"
    units: ClassVar = {
        "time": "ps",
        "length": "Angstrom",
        "velocity": "Angstrom/ps",
        "force": "kJ/(mol*Angstrom)",
    }
    _source: FrameSource | MemorySource | None = None
    ts: Timestep

    @staticmethod
    def _format_hint(thing: object) -> bool:
        return looks_like_record(thing)

    @store_init_arguments  # type: ignore[untyped-decorator]
    def __init__(
        self,
        filename: PathLike | MemorySource,
        frames: slice | None = None,
        unwrap_images: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(filename, convert_units=kwargs.get("convert_units", True))
        self._asked, self._frame = frames, -1
        self._unwraps = unwrap_images
        self._overrides = {
            name: kwargs[name] for name in ("dt", "time_offset") if kwargs.get(name) is not None
        }
        source = _open_source(filename, kwargs, is_for_frames)
        # A URL may hold credentials, and MDAnalysis prints this name.
        self.filename = source.name if "://" in source.name else str(filename)
        self._attach(source)
        self.ts = self._Timestep(self.n_atoms, positions=False, reader=self, **self._overrides)
        if self.n_frames:
            self._read_frame(0)

    def _attach(self, source: FrameSource | MemorySource, frames: range | None = None) -> None:
        frames = _frames_asked(source, self._asked) if frames is None else frames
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
        self._decoder = TimestepDecoder(first, source.name, source.notices, self._unwraps)
        self._is_reduced = isinstance(source, FrameSource) and source.units.is_reduced
        self._stride = 1
        self._interval: float | None = None
        if len(frames) > 1:
            self._measure_spacing(first, source.read(frames[1]))
        self._tables = None
        if isinstance(source, FrameSource) and can_tabulate(source):
            self._tables = FrameTables(source, frames, self._decoder, self._stride)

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
    def parse_n_atoms(cls, filename: PathLike, **kwargs: Any) -> int:
        """The number of atoms in a record.

        Parameters
        ----------
        filename : str or path
        **kwargs
            As for the reader.
        """
        with cls(filename, **kwargs) as reader:
            return int(reader.n_atoms)

    def _read_frame(self, frame: int) -> Timestep:
        ts = self.ts
        if self._tables is None or not self._tables.fill(ts, frame):
            assert self._source is not None
            self._decoder.fill(ts, self._source.read(self._frames[frame]), frame, self._stride)
        self._frame = frame
        if self._interval is not None:
            ts.data.setdefault("dt", self._interval)
        if self._overrides:
            if "dt" in self._overrides:
                ts.data.pop("time", None)
            ts.data.update(self._overrides)
        return ts

    def __getitem__(self, frame: Any) -> Any:
        # MDAnalysis's own checks of an index take a tenth of the time of a small frame.
        is_simple = type(frame) is int and not (self.aux_list or self.transformations)
        if is_simple and 0 <= frame < self.n_frames:
            return self._read_frame(frame)
        return super().__getitem__(frame)

    def _read_next_timestep(self, ts: Timestep | None = None) -> Timestep:
        if self._frame + 1 >= self.n_frames:
            raise EOFError
        return self._read_frame(self._frame + 1)

    def _reopen(self) -> None:
        self._frame = -1

    def rewind(self) -> None:
        """Go to the first frame, if the record has any."""
        if self.n_frames:
            super().rewind()

    def refresh(self) -> None:
        """See the frames that have been committed since opening."""
        assert self._source is not None
        self._source.close()
        source, count = self._source.reopened(), self.n_atoms
        if source.first(_frames_asked(source, self._asked)).atom_count() != count:
            raise InputError(f"{source.name} now holds other atoms; make a new Universe")
        self._attach(source)

    def close(self) -> None:
        """Let go of open files. Reading again reopens them."""
        if self._source is not None:
            self._source.close()

    def copy(self) -> MRECReader:
        """An independent reader at the same frame."""
        return super().copy() if self.n_frames else type(self)(**self._kwargs)  # type: ignore[no-any-return]

    def Writer(self, filename: PathLike, n_atoms: int | None = None, **kwargs: Any) -> WriterBase:
        """A writer for these atoms.

        Parameters
        ----------
        filename : str or path
            A record is written, unless the suffix or `format` names another of
            MDAnalysis's formats.
        n_atoms : int, optional
            By default, as many as this reader has.
        **kwargs
            Passed to the writer.
        """
        n_atoms = self.n_atoms if n_atoms is None else n_atoms
        if _is_other_format(filename, kwargs.get("format")):
            return MDAnalysis.Writer(os.fspath(filename), n_atoms, **kwargs)
        return MRECWriter(filename, n_atoms, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # These hold the topology's arrays and open files; a worker gets those from the path.
        return {k: value for k, value in vars(self).items() if k not in ("_decoder", "_tables")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach(state["_source"], state["_frames"])

    def timeseries(
        self,
        asel: AtomGroup | None = None,
        atomgroup: AtomGroup | None = None,
        start: int | None = None,
        stop: int | None = None,
        step: int | None = None,
        order: str = "fac",
    ) -> Array:
        """Positions over many frames, read in bulk unless each frame needs work of its own.

        Parameters
        ----------
        asel : AtomGroup, optional
            MDAnalysis's deprecated name for `atomgroup`.
        atomgroup : AtomGroup, optional
            By default, all atoms.
        start, stop, step : int, optional
            The frames, as in a slice.
        order : str
            The order of the axes: frames, atoms and coordinates.
        """
        group = atomgroup if asel is None else asel
        is_usual = (asel is None or atomgroup is None) and (group is None or len(group))
        if is_usual and self._gives_stored_positions() and sorted(order) == ["a", "c", "f"]:
            numbers = range(*self.check_slice_indices(start, stop, step))
            frames = self._frames.start + self._frames.step * frame_numbers(numbers)
            rows = slice(None) if group is None else group.indices
            positions = _stored_positions(self._source, frames, rows, self.n_atoms)
            if positions is not None:
                if asel is not None:
                    message = "asel argument to timeseries is deprecated; use atomgroup"
                    warn(message, DeprecationWarning)
                return positions.transpose(["fac".index(axis) for axis in order])
        return super().timeseries(asel, atomgroup, start, stop, step, order)  # type: ignore[no-any-return]

    def _gives_stored_positions(self) -> bool:
        return not self.transformations and not self._unwraps


def reads_whole_record(reader: object) -> bool:
    """Whether this is a reader of all the frames of a record, as they are stored."""
    if not isinstance(reader, MRECReader):
        return False
    return reader._asked is None and reader._gives_stored_positions()


def _is_other_format(filename: PathLike, format_name: str | None) -> bool:
    if format_name is not None:
        return format_name.upper() != "MREC"
    if looks_like_record(filename):
        return False
    try:
        get_writer_for(os.fspath(filename))
    except (TypeError, ValueError):  # no suffix, or one that MDAnalysis does not know
        return False
    return True
