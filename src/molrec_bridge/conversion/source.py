"""What every input looks like to the converter."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from molrec_bridge.errors import InputError, MolRecError, Notices, cut_short
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options

if TYPE_CHECKING:
    from molrec_bridge.codec.sections.observables import Observable
    from molrec_bridge.conversion.formats.row import Format

WHOLE = slice(None)


@dataclass
class Job:
    """What the parts of one conversion share."""

    options: Options
    notices: Notices
    lammps_units: str | None = None
    force: bool = False
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    #: What stated `lammps_units`, for messages.
    lammps_units_origin: str = "--lammps-units"
    #: The LAMMPS logs of this conversion, which time its dumps.
    lammps_logs: list[Source] = field(default_factory=list)

    def scratch_folder(self) -> str:
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mrec-"))


class Source:
    """An input. Subclasses give `_stream`, or override `read` and `count` if they can seek."""

    host: str | None = None
    units: Units
    #: The number of frames, where that is known without reading them.
    length: int | None = None
    #: What an input without frames holds.
    system: Frame | None = None
    #: False for formats that have coordinates and nothing to say what the atoms are.
    names_atoms = True
    #: False for files of series, such as energies, which give `observables` and nothing else.
    has_frames = True
    #: The row of the format table that opened it.
    format: Format
    #: The engine and its main parameters, where the input states them.
    method: Mapping[str, Any] | None = None

    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        self.path, self.name, self.format_name, self.job = path, name, format_name, job

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        """For each frame, a way to decode it, so that frames passed over cost little."""
        raise NotImplementedError

    def read(self, frames: slice) -> Iterator[Parts]:
        """The frames in a slice that has no negative number in it."""
        number = 0
        try:
            wanted = range(2**62)[frames]
            for decode in itertools.islice(self._stream(), frames.stop):
                if number in wanted:
                    yield decode()
                number += 1
        except MolRecError:
            raise
        except Exception as error:  # each of the hosts' parsers fails in a way of its own
            raise self.unreadable(number, error) from error

    def observables(self) -> dict[str, Observable]:
        """The series that the input holds besides its frames, with times in its `units`."""
        return {}

    def count(self) -> int:
        """How many frames there are, a cut last one included."""
        if self.length is not None:
            return self.length
        number = 0
        try:
            for _ in self._stream():
                number += 1
        except Exception:  # reading that frame reports it, if it is asked for
            number += 1
        return number

    def unreadable(self, frame: int, error: BaseException) -> InputError:
        cause = f"{type(error).__name__}: {error}".replace(self.path, self.name)[:300]
        if frame:
            return cut_short(self.name, frame, None, f" ({cause})")
        return InputError(
            f"{self.name} cannot be read as {self.format_name} ({cause}); it is cut short or "
            "malformed, or needs another reader, which --input-format or --engine can name"
        )

    def no_frames(self) -> InputError:
        if self.system is not None:
            return InputError(
                f"{self.name} has a topology and no frames; "
                "give it with -t, and a trajectory as input"
            )
        return InputError(
            f"{self.name} has no frames when read as {self.format_name}; "
            "if that is not its format, name the right one with --input-format"
        )


#: Frames on their way to an output, each with the input that it came from.
Stream = Iterator[tuple[Source, Parts]]


def mismatch(name: str, atoms: int, expected: int) -> InputError:
    return InputError(
        f"{name} has {atoms} atoms, but the topology has {expected}; they do not belong together"
    )


def only_one(frames: Iterator[Any], format_name: str) -> Any:
    first = next(frames)
    if next(frames, None) is not None:
        raise InputError(
            f"{format_name} holds one frame, and there are more; pick one with -n, such as -n -1"
        )
    return first
