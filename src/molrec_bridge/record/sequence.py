"""The lazy sequence of frames that `record.trajectory` is."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import SupportsIndex, overload

from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.bulk import Batch
from molrec_bridge.codec.read.column_view import ColumnView
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import checked_copy
from molrec_bridge.record import aliases
from molrec_bridge.record.access import Access
from molrec_bridge.record.writer import Writer

# From this many rows, one commit costs less than writing each frame to the journal as well.
_BULK_ROWS = 1_000_000


class FrameSequence:
    """Frames, read when indexed. A slice or a list of indices gives a view."""

    def __init__(self, access: Access, section: str, frames: range | Array | None = None) -> None:
        self._access, self._section, self._view = access, section, frames

    @property
    def _reader(self) -> SequenceReader:
        return self._access.sequence(self._section)

    @property
    def _frames(self) -> range | Array:
        if self._view is not None:
            return self._view
        return range(self._access.sequence_length(self._section))

    @property
    def _numbers(self) -> Array:
        return bulk.numbers(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Frame: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> FrameSequence: ...
    def __getitem__(self, index: SupportsIndex | slice | Iterable[int]) -> Frame | FrameSequence:
        picked = bulk.pick(self._frames, index)
        if not isinstance(picked, int):
            return FrameSequence(self._access, self._section, picked)
        system, state = self._reader.read(picked)
        # The system's arrays are read-only and shared; everything else is the caller's own.
        frame = Parts(system and system.shallow_copy(), state.copy()).joined()
        frame.units = self._access.units(self._section)
        return frame

    def __iter__(self) -> Iterator[Frame]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<FrameSequence of {len(self)} frames in {self._access.location.name}>"

    @property
    def layout(self) -> str:
        """`packed`, `ragged`, or `legacy` for a store from before version 1."""
        return self._reader.layout.kind

    @property
    def steps(self) -> Array | None:
        """The stored, strictly rising step of each frame."""
        series = self._reader.layout.steps
        return series.at_all(self._numbers) if series else None

    @property
    def times(self) -> Array | None:
        """The time of each frame, NaN where one has none."""
        series = self._reader.layout.times
        return series.at_all(self._numbers) if series else None

    def column(self, block: str, name: str) -> ColumnView:
        """One column, as a lazy array of frames by rows.

        Parameters
        ----------
        block : str
            Such as ``"atoms"``.
        name : str
            The column, such as ``"x"``.
        """
        return ColumnView(self._reader, self._frames, block, name)

    def values(self, key: str) -> Array:
        """A per-step key on every frame, masked where a frame lacks it.

        Parameters
        ----------
        key : str
            Such as ``"pe"``; or ASE's ``energy``, ``cell`` or ``pbc``, in the record's units.
        """
        return aliases.key_values(self._reader, self._numbers, key)

    def boxes(self) -> tuple[Array, Array, Array]:
        """Every frame's vectors, origin and boundary. No cell shows as the open identity."""
        return bulk.box_arrays(self._reader, self._numbers)

    def batch(
        self, columns: Iterable[str] = (), keys: Iterable[str] = (), block: str = "atoms"
    ) -> Batch:
        """Columns end to end with per-frame offsets, and per-step keys, in the record's units.

        Parameters
        ----------
        columns : iterable of str
            Stored names; or ASE's ``numbers``, ``positions``, ``forces``, ``masses`` and
            ``initial_charges``.
        keys : iterable of str
            The names that `values` takes.
        block : str, default "atoms"
            The block that has the columns.
        """
        return aliases.batch(self._reader, self._numbers, columns, keys, block)

    def _writer(self) -> Writer:
        if self._view is not None or self._section != "trajectory":
            raise InputError("only record.trajectory itself can be appended to or truncated")
        return self._access.writer()

    def append(self, frame: Frame) -> None:
        """Add a copy of a frame. If the record held one structure, that becomes the frame before.

        Parameters
        ----------
        frame : Frame
            If it states other units than the record's, it is converted.
        """
        writer = self._writer()
        writer.append(checked_copy(frame))
        writer.loans.given_back(frame)

    def extend(self, frames: Iterable[Frame]) -> None:
        """Add each of some frames.

        Parameters
        ----------
        frames : iterable of Frame
        """
        with self._writer().committing_at_end() if _is_bulk(frames) else contextlib.nullcontext():
            for frame in frames:
                self.append(frame)

    def truncate(self, n: int) -> None:
        """Keep only the first frames, as for a restart. The record changes all at once.

        Observables with a row for each frame are cut with them, and series on a clock of their
        own end at the last frame that is kept. Where runs were put end to end, the series of
        earlier runs stay whole.

        Parameters
        ----------
        n : int
            How many frames to keep, from 0 to the number that there are.
        """
        writer = self._writer()
        is_integer = isinstance(n, SupportsIndex) and not isinstance(n, bool)
        if not is_integer or not 0 <= operator.index(n) <= len(self):
            raise InputError(
                f"{writer.location.name} has {len(self)} frames, and cannot be truncated to {n!r}"
            )
        writer.truncate(operator.index(n))

    def flush(self) -> None:
        """Make everything written so far durable."""
        self._writer().commit()


def _is_bulk(frames: Iterable[Frame]) -> bool:
    """Whether the frames exist already, and are large together. A generator may be a long run."""
    if not isinstance(frames, list | tuple | FrameSequence) or not len(frames):
        return False
    first = frames[0]
    rows = sum(block.count for block in first.values()) if isinstance(first, Frame) else 0
    return rows * len(frames) >= _BULK_ROWS
