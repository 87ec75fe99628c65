"""A drop-in for `ase.io.Trajectory`, the sequence that it reads, and what `ase.io.read` does."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, Unpack

from ase import Atoms
from ase.io import string2index

from molrec_bridge.ase.sets.chain import AtomsSource, Chain
from molrec_bridge.ase.sets.editor import TrajectoryEditor
from molrec_bridge.ase.sets.query import Query
from molrec_bridge.ase.writer import TrajectoryWriter
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.record import check_mode
from molrec_bridge.record.sequence import frame_numbers, pick_frames
from molrec_bridge.storage.stores.locations import Location, PathLike

if TYPE_CHECKING:
    from ase.optimize.optimize import Dynamics


class TrajectoryArguments(OptionArguments, total=False):
    keys: Collection[str] | None
    properties: Iterable[str] | None
    master: bool | None
    comm: Any


def Trajectory(
    path: PathLike | Sequence[PathLike],
    mode: str = "r",
    atoms: Atoms | None = None,
    *,
    dynamics: Dynamics | None = None,
    **options: Unpack[TrajectoryArguments],
) -> Any:
    """Open a record as ASE's `Trajectory` opens a `.traj` file.

    Parameters
    ----------
    path : str, path, or list of them
        Several records are read as one sequence.
    mode : {"r", "w", "x", "a", "r+"}
        Read, replace, create, add to, or edit as a list.
    atoms : ase.Atoms, optional
        What a writer stores when `write` is called without an argument.
    dynamics : optional
        An optimizer or integrator, whose step and time the frames get.
    **options
        The read or write options. A reader also takes `keys`, the only arrays, `info` entries
        and results to read. A writer also takes ASE's `properties`, `master` and `comm`.

    Returns
    -------
    TrajectoryReader, TrajectoryWriter or TrajectoryEditor
    """
    if mode != "r+":
        check_mode(mode)
    paths = list(path) if isinstance(path, list | tuple) else [path]
    if not paths:
        raise InputError("the list of records is empty")
    locations = [Location.of(one) for one in paths]  # type: ignore[arg-type]
    if mode == "r":
        keys = options.pop("keys", None)
        keys = keys if keys is None or isinstance(keys, str) else list(keys)
        sources = [AtomsSource(location, Options.of(options), keys) for location in locations]
        return TrajectoryReader(Chain(sources))
    if len(locations) > 1:
        raise InputError(f"several records can be read as one, but not opened with mode {mode!r}")
    (location,) = locations
    if mode == "r+":
        if atoms is not None or dynamics is not None:
            raise InputError("mode 'r+' edits frames, and takes neither atoms nor dynamics")
        return TrajectoryEditor(location, Options.of(options))
    given: dict[str, Any] = dict(options)
    own = {name: given.pop(name) for name in ("properties", "master", "comm") if name in given}
    return TrajectoryWriter(location, mode, atoms, dynamics, Options.of(given), **own)


Indices = SupportsIndex | slice | Iterable[int]


class TrajectoryReader:
    """A lazy sequence of `Atoms`. It pickles as its path, for workers of a data loader."""

    def __init__(self, chain: Chain, frames: range | Array | None = None) -> None:
        self._chain, self._view = chain, frames

    def __getstate__(self) -> tuple[Chain, range | Array | None, list[int]]:
        return self._chain.pinned, self._view, self._chain.starts

    def __setstate__(self, state: tuple[Chain, range | Array | None, list[int]]) -> None:
        """A number means the frame that it meant to the sender, even if a record has grown."""
        chain, view, starts = state
        if view is None and chain.starts[:-1] == starts[:-1]:
            self._chain, self._view = Chain(chain.sources), None
        else:
            frames = range(starts[-1]) if view is None else view
            self._chain, self._view = chain, chain.renumbered(frames, starts)

    @property
    def _frames(self) -> range | Array:
        return range(self._chain.length) if self._view is None else self._view

    def _numbers(self, indices: Indices) -> Array:
        picked = pick_frames(self._frames, indices)
        return frame_numbers(range(picked, picked + 1) if isinstance(picked, int) else picked)

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Indices = -1) -> Atoms | Self:
        picked = pick_frames(self._frames, index)
        if isinstance(picked, int):
            return self._chain.read(picked)
        return type(self)(self._chain.pinned, picked)

    def __iter__(self) -> Iterator[Atoms]:
        return self._chain.iterate(self._frames)

    def __getitems__(self, indices: Iterable[int]) -> list[Atoms]:
        """The frames of a whole batch, which is how PyTorch's `DataLoader` asks for them."""
        return list(self._chain.read_many(self._numbers(indices)))

    def where(self, query: str) -> TrajectoryReader:
        """The frames that a selection matches, as a lazy sequence like this one.

        Parameters
        ----------
        query : str
            In the syntax of `ase.db`, such as ``"Cu>0,fmax<10,config_type=bulk"``. The keys of
            `info` are the key-value pairs, and ``id`` counts these frames from 1.
        """
        chosen = self._chain.where(self._frames, Query(query))
        return TrajectoryReader(self._chain.pinned, chosen)

    @property
    def description(self) -> dict[str, Any] | None:
        """What the dynamics said of itself, such as its type and time step."""
        return (self._chain.sources[0].frames.contents.document("method") or {}).get("dynamics")

    def gather(self, indices: Indices, names: Iterable[str]) -> dict[str, Array]:
        """Flat arrays of some frames, in ASE's units, without building any `Atoms`.

        Parameters
        ----------
        indices : list of int, slice or mask
            The frames, in any order and with repeats.
        names : iterable of str
            ``cell``, ``pbc``, or keys of the calculator's results, of `arrays` or of `info`,
            which are searched in that order.

        Returns
        -------
        dict
            An array for each name, and ``natoms``. Per-atom values are end to end, and others
            have a row for each frame. Forces are the calculator's, before any constraint, and
            its stress has six components. If some of the frames lack a name, its array is
            masked there, with NaN under the mask. A name that no frame has is an error.
        """
        found = self._chain.gather(self._numbers(indices), _listed(names))
        return {name: label.values for name, label in found.items()}

    def values(self, key: str) -> Array:
        """One label of all these frames, masked where a frame lacks it.

        Parameters
        ----------
        key : str
            A name that `gather` takes, such as ``energy``.
        """
        return self.gather(slice(None), [key])[key]

    def refresh(self) -> None:
        """See the frames that have been committed since opening."""
        self.close()
        chain = self._chain.reopened()
        if self._view is not None:
            self._view = chain.renumbered(self._view, self._chain.starts)
        self._chain = chain

    def close(self) -> None:
        """Let go of open files. Reading again reopens them."""
        for source in self._chain.sources:
            source.frames.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        first, *others = (source.frames.name for source in self._chain.sources)
        more = f" and {len(others)} more" if others else ""
        return f"<Trajectory {first!r}{more} of {len(self)} frames>"


def _listed(names: Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"a label is named by a string, not by {name!r:.60}")
    return listed


def read(
    path: PathLike,
    index: SupportsIndex | slice | str,
    keys: Collection[str] | None = None,
    **options: Unpack[OptionArguments],
) -> Iterator[Atoms]:
    """What `ase.io.read` and `ase.io.iread` do with a record."""
    source = AtomsSource(Location.of(path), Options.of(options), keys)
    try:
        asked, length = _as_slice(index, path), source.frames.length
        numbers = range(length)[asked]
        # ase.io.read would turn an empty result into StopIteration.
        if not numbers and _is_one_frame(asked):
            raise IndexError(f"{path} has {length} frames, and no frame {asked.start}")
        yield from Chain([source]).iterate(numbers)
    finally:
        source.frames.close()


def _as_slice(index: SupportsIndex | slice | str, path: PathLike) -> slice:
    parsed = string2index(index) if isinstance(index, str) else index
    if isinstance(parsed, slice):
        return parsed
    if not isinstance(parsed, SupportsIndex):
        raise InputError(f"{path}: {index!r} is not a frame number or a range a:b:c")
    number = operator.index(parsed)
    return slice(number, number + 1 or None)


def _is_one_frame(asked: slice) -> bool:
    """Whether this is the slice into which ASE turns a frame number."""
    if asked.start is None or asked.step is not None:
        return False
    return bool(asked.stop == (int(asked.start) + 1 or None))
