"""Text files of models, each of which may have its own atoms and bonds.

MDAnalysis takes the first model's atoms for those of every other, so it gets one model at a time.
"""

from __future__ import annotations

import io
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from MDAnalysis import Universe
from MDAnalysis.coordinates.base import ProtoReader
from MDAnalysis.lib.util import NamedStream
from MDAnalysis.topology.base import TopologyReaderBase

from molrec_bridge.errors import MolRecError
from molrec_bridge.formats.source import Job
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.timesteps import TimestepSource
from molrec_bridge.mdanalysis.encoder import GroupEncoder
from molrec_bridge.model import Block, Frame, Parts


@dataclass
class Model:
    """Where a model is in its file, in bytes."""

    start: int
    stop: int = 0
    #: Equal for models that have the same atoms and bonds. `_reader_of` may be what sets it.
    identity: Hashable = None
    #: How the file ends early, if it does so in this model.
    cut: str = ""


M = TypeVar("M", bound=Model)


class ModelSource(TimestepSource, Generic[M]):
    """Subclasses find the models, and give MDAnalysis the topology and the coordinates of one."""

    def __init__(
        self, path: str, name: str, format_name: str, job: Job, atoms: int | None = None
    ) -> None:
        """With a number of `atoms` from another topology, the file's own is not parsed."""
        super().__init__(path, name, format_name, job)
        self._encoder = GroupEncoder(job.notices)
        self._is_bare = atoms is not None
        self._identity: Hashable = None
        with self.parsing():
            self.path, stops_early = plain_copy(path, job, encoding="utf-8")
            with open(self.path, "rb") as lines:
                self._models = self._find_models(lines)
            self.length = len(self._models)
            if not self._models:
                raise ValueError("it has no atoms")
            if stops_early:
                self._models[-1].cut = "its last line stops early"
        if not self._is_bare and not self._models[0].cut:
            try:
                self.system = self._parts(0).system
            except MolRecError:
                raise
            except Exception as error:  # reading that model reports it, if it is asked for
                if self.length == 1:
                    raise self.unreadable(0, error) from error

    def _find_models(self, lines: Iterable[bytes]) -> list[M]:
        raise NotImplementedError

    def _universe_of(self, model: M, lines: list[str]) -> Universe:
        """A Universe that has the model's topology."""
        raise NotImplementedError

    def _reader_of(self, model: M, lines: list[str]) -> ProtoReader:
        """A reader that is at the model's coordinates."""
        raise NotImplementedError

    def read(self, frames: slice) -> Iterator[Parts]:
        for number in range(len(self._models))[frames]:
            try:
                parts = self._parts(number)
            except MolRecError:
                raise
            except Exception as error:  # each of the host's parsers fails in a way of its own
                is_last = number == len(self._models) - 1
                explain = self.unreadable if is_last else self.damaged
                raise explain(number, error) from error
            yield parts

    def _lines_of(self, model: M) -> list[str]:
        with open(self.path, "rb") as file:
            file.seek(model.start)
            return io.StringIO(file.read(model.stop - model.start).decode()).readlines()

    def _parts(self, number: int) -> Parts:
        model = self._models[number]
        if model.cut:
            raise EOFError(model.cut)
        lines = self._lines_of(model)
        reader = self._reader_of(model, lines)
        reader.ts.frame = number
        if model.identity != self._identity:
            if self._is_bare:
                self._universe = Universe.empty(reader.n_atoms)
                self._bare = Frame({"atoms": Block(count=reader.n_atoms)})
            else:
                self._universe = self._universe_of(model, lines)
            self._identity = model.identity
        self._universe.trajectory = reader
        system, state = self._encoder.encode(self._universe.atoms)
        return Parts(self._bare if self._is_bare else system, state)


def stream_of(lines: Iterable[str]) -> NamedStream:
    """Lines as a file that MDAnalysis's parsers and readers take."""
    return NamedStream(io.StringIO("".join(lines)), "model")


def parsed(parser: type[TopologyReaderBase], lines: Iterable[str]) -> Universe:
    """The Universe that one of MDAnalysis's parsers makes of some lines, with nothing guessed."""
    return Universe(parser(stream_of(lines)).parse(), to_guess=())
