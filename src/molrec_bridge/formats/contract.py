"""The one contract of every format: its row, what its reader is given, and what its writer is.

A format is a module in a package below this one, with a `Format` at its top level. Detection
imports every such module, so each imports ASE, MDAnalysis and the like only inside its functions.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from molrec_bridge.errors import InputError, MolRecError, Notices, cut_short, how_to_install
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options

ASE, MDANALYSIS, OWN = "ase", "mdanalysis", "own"
ENGINES = (ASE, MDANALYSIS)
WHOLE = slice(None)
#: Slicing this gives the frame numbers that a slice picks of an input of unknown length.
ANY_FRAME = range(2**62)
#: The modules of the hosts' optional packages that are installed under another name.
_PACKAGES = {"ase_db_backends": "ase-db-backends", "mmtf": "mmtf-python", "yaml": "PyYAML"}


class Sample(NamedTuple):
    """What a test of the content is shown."""

    path: str
    #: In lower case, without the dot and without a compression suffix.
    suffix: str
    #: The first 50 kB, decompressed, and the same as text, in which every line ends in `\n`.
    start: bytes
    text: str


class Extra(NamedTuple):
    """An optional package, and the extra of this project that installs it."""

    name: str
    module: str


class Omission(NamedTuple):
    """Something that a reader leaves out. A file that has it gets a `LossWarning`."""

    #: Completes "FILE has ..., which the reader leaves out".
    what: str
    #: A regular expression, in multi-line mode, that is looked for in the file's lines.
    sign: bytes


@dataclass(frozen=True, eq=False)
class Format:
    """One row of the format table.

    Parameters
    ----------
    engine
        The ``--engine`` that selects this row, or `OWN` for a row that is used under either.
        A row with a host's engine and that host's name for the format stands in for the host's
        own reader wherever the host would have been chosen.
    name
        What messages call the format.
    title
        What the manual calls it.
    aliases, suffixes
        More names, and file suffixes, in lower case and without a dot. ``--input-format`` and
        ``--output-format`` take both.
    patterns
        Shell patterns for whole file names, in upper case, such as ``*OUTCAR*``.
    recognises
        A test of the content. It comes before suffixes and patterns, so it must be sure.
    recognises_folder
        The same for a format whose inputs are folders.
    runs
        Picks from all inputs the files that are read as one, with the one of this format first.
    covers
        For the path of a program's output, the names of the files beside it that hold nothing
        more, such as its input. `collect` passes over those.
    precedence
        Where two rows claim a file or a name, the higher has it.
    reader
        Gives the `Source` of an `InputFile`. It is usually a subclass of `Source`.
    writer
        Writes a stream to an `OutputFile`; `writers.in_units` converts the frames for it.
        Without one, a host writes the format if it can.
    series_writer
        For a table: writes observables to a text stream, given the unit of their times.
    binary
        Whether the file is not text, and so must reach its parser byte for byte.
    extra
        The optional package that the reader and the writer need.
    topology_only
        Whether the format holds atoms and their force field, and no frames. Its writer takes
        the first frame of the stream, and refuses what it cannot hold.
    bare
        Whether the format has coordinates and nothing to say what the atoms are.
    whole_molecules
        Whether the program that reads it needs each molecule in one piece.
    omissions
        What the reader is known to leave out.
    frame_marker
        A regular expression, in multi-line mode, that matches once in each frame. Reading fewer
        frames than the file has matches is an error.
    checked_against
        The independent values that it agrees with, in a few words for the manual.
    checked_by
        The test that compares them, as ``tests/formats/program/test_x.py::test_y``.
    note
        A sentence for the manual's list of formats.
    """

    engine: str
    name: str
    title: str = ""
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    recognises: Callable[[Sample], bool] | None = None
    recognises_folder: Callable[[str], bool] | None = None
    runs: Callable[[Sequence[str]], Iterable[list[str]]] | None = None
    covers: Callable[[str], Iterable[str]] | None = None
    precedence: int = 0
    reader: Callable[[InputFile], Source] | None = None
    writer: Callable[[OutputFile, Stream], None] | None = None
    series_writer: Callable[[IO[str], Mapping[str, Observable], str], None] | None = None
    binary: bool = False
    extra: Extra | None = None
    topology_only: bool = False
    bare: bool = False
    whole_molecules: bool = False
    omissions: tuple[Omission, ...] = ()
    frame_marker: bytes | None = None
    checked_against: str = ""
    checked_by: str | None = None
    note: str = ""

    @property
    def words(self) -> tuple[str, ...]:
        """Every name that the format can be asked for by, in lower case."""
        return (self.name.lower(), *self.aliases, *self.suffixes)

    def can(self, writing: bool) -> bool:
        return (self.writer or self.series_writer if writing else self.reader) is not None

    def check_installed(self, purpose: str) -> None:
        if self.extra is not None and importlib.util.find_spec(self.extra.module) is None:
            raise InputError(
                f"{purpose} needs the package {self.extra.module}, which is not installed; "
                + how_to_install(self.extra.name)
            )

    # A host's row for writing and our row for reading are one format.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Format) and (self.engine, self.name) == (other.engine, other.name)

    def __hash__(self) -> int:
        return hash((self.engine, self.name))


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
    #: Its LAMMPS scripts, which like the logs give a data file its force field.
    lammps_scripts: list[Source] = field(default_factory=list)
    #: Of `units`, `section` and `lammps_units`, those that some file has had a use for.
    consulted: set[str] = field(default_factory=set)

    def check_rows(self, count: int, name: str) -> None:
        """Refuse a frame of the file `name` that has more rows than the limits allow."""
        self.options.limits.check("rows", count, f"{name}: a frame")

    def scratch_folder(self) -> str:
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mrec-"))


class InputFile(NamedTuple):
    """What every reader is given."""

    path: str
    #: What messages call it.
    name: str
    format: Format
    job: Job
    #: The number of atoms and the source that says what they are, if that is another file.
    atoms: int | None = None
    topology: Source | None = None
    #: False if only the topology is wanted.
    frames: bool = True
    #: The other files of its run.
    companions: Sequence[str] = ()


class OutputFile(NamedTuple):
    """What every writer is given, beside the frames."""

    path: str
    format: Format
    #: What messages call the input.
    input_name: str
    job: Job
    #: Gives the force field of the frames, if they have one, once the first has been taken.
    forcefield: Callable[[], ForceField | None] = lambda: None


class Source:
    """An open input. Subclasses give `_stream`, or override `read` if they can seek."""

    host: str | None = None
    units: Units
    #: The number of frames, where that is known without reading them.
    length: int | None = None
    #: Otherwise, the number once `read` has come to the end.
    _counted: int | None = None
    #: What an input without frames holds.
    system: Frame | None = None
    #: False for formats that have coordinates and nothing to say what the atoms are.
    names_atoms = True
    #: False for files of series, such as energies, which give `observables` and nothing else.
    has_frames = True
    #: The engine and its main parameters, where the input states them.
    method: Mapping[str, Any] | None = None
    #: The energy function that the types in `system` link to, or else the term that did not fit.
    forcefield: ForceField | None = None
    unfit_term: str | None = None

    def __init__(self, file: InputFile) -> None:
        self.file, self.name, self.job = file, file.name, file.job
        self.format, self.format_name = file.format, file.format.name
        #: Where it is read from, which may come to be a tidied copy.
        self.path = file.path
        try:
            self._set_up()
        except MolRecError:
            raise
        except Exception as error:  # each of the hosts' parsers fails in a way of its own
            raise self.unreadable(0, error) from error

    def _set_up(self) -> None:
        """Read what must be known before any frame is."""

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
            if frames.stop is None:
                self._counted = number
        except MolRecError:
            raise
        except Exception as error:  # each of the hosts' parsers fails in a way of its own
            raise self.unreadable(number, error) from error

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
        if self._counted is not None:
            return self._counted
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
        fault = "cut short or malformed" if may_end_early(self.file) else "malformed"
        if frame:
            return InputError(
                f"{self.name}: frame {frame} is {fault} ({cause}); -n :{frame} converts the "
                "frames before it, and leaves out any that follow"
            )
        # A library that gives up on a file may only lack one of the format's variants.
        stack = traceback.walk_tb(error.__traceback__)
        modules = [place.f_globals.get("__name__", "") for place, _ in stack]
        is_ours = not modules or modules[-1].startswith("molrec_bridge.")
        verdict = f"is {fault}" if is_ours and not self.format.binary else "may be damaged"
        return InputError(
            f"{self.name} cannot be read as {self.format_name} ({cause}); it {verdict}, "
            "or of a kind that needs another reader, which --input-format or --engine can name"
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


def may_end_early(file: InputFile) -> bool:
    """Text that ends with a whole line does not. Of binary and compressed files, any might."""
    try:
        with open(file.path, "rb") as stream:
            stream.seek(max(0, os.path.getsize(file.path) - 4096))
            is_ended = stream.read().rstrip(b" \t").endswith((b"\n", b"\r"))
    except OSError:
        return False
    return file.format.binary or not is_ended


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
