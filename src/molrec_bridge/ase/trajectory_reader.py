"""The lazy sequence of `Atoms` that `Trajectory` gives for reading."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self, SupportsIndex

from ase import Atoms

from molrec_bridge.ase.reading import AtomsSource
from molrec_bridge.codec.read import bulk
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array


class TrajectoryReader:
    """A lazy sequence of `Atoms`. It pickles as its path, for workers of a data loader."""

    def __init__(self, source: AtomsSource, frames: range | Array | None = None) -> None:
        self._source, self._view = source, frames

    @property
    def _frames(self) -> range | Array:
        return range(self._source.frames.length) if self._view is None else self._view

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: SupportsIndex | slice | Iterable[int] = -1) -> Atoms | Self:
        picked = bulk.pick(self._frames, index)
        if isinstance(picked, int):
            return self._source.read(picked)
        return type(self)(self._source, picked)

    def __iter__(self) -> Iterator[Atoms]:
        return map(self._source.read, map(int, self._frames))

    @property
    def description(self) -> dict[str, Any] | None:
        """What the dynamics said of itself, such as its type and time step."""
        return (self._source.frames.contents.document("method") or {}).get("dynamics")

    def batch(self, columns: Iterable[str] = (), keys: Iterable[str] = ()) -> bulk.Batch:
        """Stored columns and per-step keys of these frames, without building any `Atoms`.

        Parameters
        ----------
        columns : iterable of str
            Atom columns by their stored names, such as ``x`` or ``fx``.
        keys : iterable of str
            Per-step keys by their stored names, such as ``pe``.
        """
        reader = self._source.frames.reader
        if reader is None:
            raise InputError(f"{self._source.frames.name} is one structure, and has no trajectory")
        return bulk.batch(reader, bulk.numbers(self._frames), columns, keys, "atoms")

    def refresh(self) -> None:
        """See the frames that have been committed since opening."""
        self.close()
        self._source = self._source.reopened()

    def close(self) -> None:
        """Let go of open files. Reading again reopens them."""
        self._source.frames.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Trajectory {self._source.frames.name!r} of {len(self)} frames>"
