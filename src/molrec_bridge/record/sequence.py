"""The lazy sequence of frames that `record.trajectory` is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.bulk import Batch
from molrec_bridge.codec.read.column_view import ColumnView
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import checked_copy

if TYPE_CHECKING:
    from molrec_bridge.record.session import Session


class FrameSequence:
    """Frames, read when indexed. A slice or a list of indices gives a view."""

    def __init__(self, owner: Any, section: str, frames: range | Array | None = None) -> None:
        self._owner, self._section, self._view = owner, section, frames

    @property
    def _reader(self) -> SequenceReader:
        reader: SequenceReader = self._owner._sequence_reader(self._section)
        return reader

    @property
    def _frames(self) -> range | Array:
        return (
            range(self._owner._sequence_length(self._section)) if self._view is None else self._view
        )

    @property
    def _numbers(self) -> Array:
        return bulk.numbers(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Frame: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> FrameSequence: ...
    def __getitem__(self, index: Any) -> Frame | FrameSequence:
        picked = bulk.pick(self._frames, index)
        if not isinstance(picked, int):
            return FrameSequence(self._owner, self._section, picked)
        system, state = self._reader.read(picked)
        # The system's arrays are read-only and shared; everything else is the caller's own.
        return Parts(system and system.shallow_copy(), state.copy()).joined()

    def __iter__(self) -> Iterator[Frame]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<FrameSequence of {len(self)} frames in {self._owner.path}>"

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
        """A lazy [frame][row] array of one column."""
        return ColumnView(self._reader, self._frames, block, name)

    def values(self, key: str) -> Array:
        """A per-step key on every frame, masked where a frame lacks it."""
        return bulk.key_values(self._reader, self._numbers, key)

    def boxes(self) -> tuple[Array, Array, Array]:
        """Every frame's vectors, origin and boundary. No cell shows as the open identity."""
        return bulk.box_arrays(self._reader, self._numbers)

    def batch(
        self, columns: Iterable[str] = (), keys: Iterable[str] = (), block: str = "atoms"
    ) -> Batch:
        """Columns end to end with per-frame offsets, and per-step keys, in the record's units."""
        return bulk.batch(self._reader, self._numbers, columns, keys, block)

    def _session(self) -> Session:
        if self._view is not None or self._section != "trajectory":
            raise InputError("only record.trajectory itself can be appended to")
        session: Session = self._owner._writer()
        return session

    def append(self, frame: Frame) -> None:
        session = self._session()
        own = checked_copy(frame)
        with session.turn:
            session.append(session.ladder.parts_of(own))

    def extend(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self.append(frame)

    def flush(self) -> None:
        self._session().commit()
