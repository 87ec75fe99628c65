"""What every input looks like to the converter."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from molrec_bridge.errors import InputError, MolRecError, Notices, cut_short
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options

if TYPE_CHECKING:
    from molrec_bridge.formats.row import Format
    from molrec_bridge.model.series import Observable

WHOLE = slice(None)
#: Slicing this gives the frame numbers that a slice picks of an input of unknown length.
ANY_FRAME = range(2**62)
#: The modules of the hosts' optional packages that are installed under another name.
_PACKAGES = {"ase_db_backends": "ase-db-backends", "mmtf": "mmtf-python", "yaml": "PyYAML"}


Item = TypeVar("Item")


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
    #: Of `units`, `section` and `lammps_units`, those that some file has had a use for.
    consulted: set[str] = field(default_factory=set)

    def check_rows(self, count: int, name: str) -> None:
        """Refuse a frame of the file `name` that has more rows than the limits allow."""
        self.options.limits.check("rows", count, f"{name}: a frame")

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
        self._given_path = path  # `path` may come to be a tidied copy

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        """For each frame, a way to decode it, so that frames passed over cost little."""
        raise NotImplementedError

    def read(self, frames: slice) -> Iterator[Parts]:
        """The frames in a slice that has no negative number in it."""
        number, wanted = 0, ANY_FRAME[frames]
        try:
            stream = self._stream()
            for decode in itertools.islice(stream, frames.stop):
                if number in wanted:
                    yield self._decoded(decode, number, stream)
                number += 1
        except MolRecError:
            raise
        except Exception as error:  # each of the hosts' parsers fails in a way of its own
            raise self.unreadable(number, error) from error

    @contextlib.contextmanager
    def parsing(self, frame: int = 0) -> Iterator[None]:
        """Report whatever a library's parser raises as a fault of this frame."""
        try:
            yield
        except MolRecError:
            raise
        except Exception as error:
            raise self.unreadable(frame, error) from error

    def frame(self, number: int) -> Parts:
        """One frame that the input is known to have."""
        return next(self.read(slice(number, number + 1)))

    def _decoded(
        self, decode: Callable[[], Parts], number: int, rest: Iterator[Callable[[], Parts]]
    ) -> Parts:
        try:
            return decode()
        except MolRecError:
            raise
        except Exception as error:
            if _has_another(rest):
                raise self.damaged(number, error) from error
            raise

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
        """The error for a frame past which reading cannot go. `EOFError` means the file ends."""
        if missing := _missing_package(error):
            return InputError(f"reading {self.name} as {self.format_name} {missing}")
        cause = self._cause(error)
        if isinstance(error, EOFError):
            if frame:
                return cut_short(self.name, frame, None, f" ({cause})")
            return InputError(f"{self.name} is cut short in its first frame ({cause})")
        fault = "cut short or malformed" if may_end_early(self._given_path) else "malformed"
        if frame:
            return InputError(
                f"{self.name}: frame {frame} is {fault} ({cause}); -n :{frame} converts the "
                "frames before it, and leaves out any that follow"
            )
        return InputError(
            f"{self.name} cannot be read as {self.format_name} ({cause}); it is {fault}, "
            "or needs another reader, which --input-format or --engine can name"
        )

    def damaged(self, frame: int, error: BaseException) -> InputError:
        """The error for a bad frame that has others after it."""
        before = f"those before it with -n :{frame}, and " if frame else ""
        return InputError(
            f"{self.name}: frame {frame} is malformed ({self._cause(error)}), and more frames "
            f"follow it; mend it, or convert {before}those after it with -n {frame + 1}:"
        )

    def _cause(self, error: BaseException) -> str:
        return f"{type(error).__name__}: {error}".replace(self.path, self.name)[:300]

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


def _has_another(frames: Iterator[object]) -> bool:
    try:
        next(frames)
    except Exception:  # the end of the file, or another frame that is not whole
        return False
    return True


def may_end_early(path: str) -> bool:
    """Text that ends with a whole line does not. Of binary and compressed files, any might."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - 4096))
            end = file.read()
    except OSError:
        return False
    return b"\0" in end or not end.rstrip(b" \t").endswith((b"\n", b"\r"))


def _missing_package(error: BaseException) -> str | None:
    """What to install, if that is what a host's reader failed for."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
    elif found := re.search(r"(?i)please install (\w+)", str(error)):
        module = found[1]
    else:
        return None
    package = _PACKAGES.get(module, module)
    return (
        f"needs the package {package}, which is not installed; get it with: pip install {package}"
    )


class StreamFrame(NamedTuple):
    """A frame on its way to an output, in the units of its `source`."""

    source: Source
    parts: Parts
    #: Each input that it is from, with its number there. Streams that merge give several.
    origins: tuple[tuple[Source, int], ...] = ()

    def with_parts(self, parts: Parts) -> StreamFrame:
        return StreamFrame(self.source, parts, self.origins)


Stream = Iterator[StreamFrame]


def mismatch(name: str, atoms: int, expected: int) -> InputError:
    return InputError(
        f"{name} has {atoms} atoms, but the topology has {expected}; they do not belong together"
    )


def only_one(frames: Iterator[Item], format_name: str) -> Item:
    first = next(frames)
    if next(frames, None) is not None:
        raise InputError(
            f"{format_name} holds one frame, and there are more; pick one with -n, such as -n -1"
        )
    return first
