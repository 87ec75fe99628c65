"""What every input looks like to the converter."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import itertools
import lzma
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from molrec_bridge.errors import InputError, MolRecError, Notices, cut_short
from molrec_bridge.model import Frame, Parts
from molrec_bridge.options import Options
from molrec_bridge.units import Units

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WHOLE = slice(None)


@dataclass
class Job:
    """What the parts of one conversion share."""

    options: Options
    notices: Notices
    lammps_units: str | None = None
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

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
        cause = " ".join(f"{type(error).__name__}: {error}".replace(self.path, self.name).split())[
            :300
        ]
        if frame:
            return cut_short(self.name, frame, None, f" ({cause})")
        return InputError(
            f"{self.name} cannot be read as {self.format_name} ({cause}); it is cut short or "
            "malformed, or has another format, which --input-format can name"
        )


def split_compression(path: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(path)
    return (stem, suffix.lower()) if suffix.lower() in COMPRESSORS else (path, "")


def open_bytes(path: str, mode: str = "rb") -> IO[bytes]:
    stream: IO[bytes] = COMPRESSORS.get(split_compression(path)[1], open)(path, mode)
    return stream


def open_text(path: str) -> IO[str]:
    opener = COMPRESSORS.get(split_compression(path)[1], open)
    stream: IO[str] = opener(path, "rt", encoding="utf-8-sig")
    return stream


def plain_copy(path: str, job: Job, is_text: bool) -> str:
    """A copy as the hosts' parsers want it: uncompressed, and if text, with plain line ends."""
    stem, compression = split_compression(path)
    if not (compression or is_text):
        return path
    folder = job.scratch_folder()
    copy = os.path.join(folder, os.path.basename(stem))
    if not is_text:
        with open_bytes(path) as packed, open(copy, "wb") as plain:
            shutil.copyfileobj(packed, plain)
        return copy
    opener = COMPRESSORS.get(compression, open)
    with (
        opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as given,
        open(copy, "w", encoding="utf-8", errors="surrogateescape", newline="\n") as clean,
    ):
        held = ""
        while piece := given.read(1 << 20):
            text = held + piece
            kept = text.rstrip()
            clean.write(kept)
            held = text[len(kept) :]
        clean.write(held.partition("\n")[0] + "\n")
    return copy


def take_rows(lines: Iterator[str], count: int, job: Job, name: str) -> list[str]:
    """The next `count` lines of a table. A job killed in the last number leaves all its fields."""
    job.options.limits.check("rows", count, f"{name}: a frame")
    rows = list(itertools.islice(lines, count))
    if len(rows) < count:
        raise EOFError(f"it has {len(rows)} of its {count} lines")
    if rows and not rows[-1].endswith("\n"):
        fields = [row.split() for row in rows[-50:]]
        decimals = [len(row[-1].partition(".")[2]) if row else -1 for row in fields]
        if len(fields[-1]) < len(fields[0]) or (
            len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0]
        ):
            raise EOFError("its last line stops early")
        if len(set(decimals)) > 1:
            job.notices.assumed(
                f"{name} has no final line end; its last number is taken to be whole"
            )
    return rows


def only_one(frames: Iterator[Any], format_name: str) -> Any:
    first = next(frames)
    if next(frames, None) is not None:
        raise InputError(
            f"{format_name} holds one frame, and there are more; pick one with -n, such as -n -1"
        )
    return first
