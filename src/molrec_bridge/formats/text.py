"""Files as parsers want them: uncompressed, decoded, and not cut short."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import InputFile, Job

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
#: What reading a text file can fail with, decompression included.
READ_ERRORS = (ValueError, OverflowError, EOFError, OSError, zlib.error, lzma.LZMAError)
#: How much of a file is handled at a time.
PIECE = 1 << 20
_START = 50_000
_LATIN_1 = "molrec-bridge.latin-1"


def _rest_of_line_in_latin_1(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    end = error.object.find(b"\n", error.start)
    end = len(error.object) if end < 0 else end
    return error.object[error.start : end].decode("latin-1"), end


codecs.register_error(_LATIN_1, _rest_of_line_in_latin_1)


def _as_text(stream: IO[bytes]) -> IO[str]:
    """The one place where bytes become text: UTF-8 with or without its mark, or else Latin-1."""
    return io.TextIOWrapper(stream, "utf-8-sig", _LATIN_1)


def decoded(data: bytes) -> str:
    return _as_text(io.BytesIO(data)).read()


def split_compression(path: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(path)
    return (stem, suffix.lower()) if suffix.lower() in COMPRESSORS else (path, "")


def open_bytes(path: str, mode: str = "rb") -> IO[bytes]:
    stream: IO[bytes] = COMPRESSORS.get(split_compression(path)[1], open)(path, mode)
    return stream


def open_text(path: str) -> IO[str]:
    return _as_text(open_bytes(path))


def first_bytes(path: str) -> bytes:
    start = bytearray()
    try:
        with open_bytes(path) as stream:
            while len(start) < _START and (line := stream.readline(_START - len(start))):
                start += line
    except Exception as error:  # each decompressor fails in a way of its own
        # An archive that is cut short still shows its format, and may have whole frames.
        if not (start and isinstance(error, EOFError)):
            raise InputError(f"{path} cannot be read ({error})") from error
    return bytes(start)


@contextlib.contextmanager
def _copying(path: str, job: Job) -> Iterator[str]:
    """Gives the path for a copy, and reports what keeps the file from being read."""
    try:
        yield os.path.join(job.scratch_folder(), os.path.basename(split_compression(path)[0]))
    except EOFError:
        raise InputError(
            f"{path} is cut short; decompress what there is of it, and convert that"
        ) from None
    except Exception as error:  # each decompressor fails in a way of its own
        raise InputError(f"{path} cannot be read ({error})") from error


def decompressed(path: str, job: Job) -> str:
    """The path of a binary file's own bytes, which are a copy only if it is compressed."""
    if not split_compression(path)[1]:
        return path
    with _copying(path, job) as copy, open_bytes(path) as packed, open(copy, "wb") as plain:
        shutil.copyfileobj(packed, plain)
    return copy


def plain_copy(
    file: InputFile, blank_lines: int = 0, encoding: str | None = None
) -> tuple[str, bool]:
    """A path for a library's parser, and whether the file stops in the middle of its last number.

    Text is copied with plain line ends, and at most `blank_lines` at its end. The hosts open text
    in the locale's encoding, which is the default here. A character that it lacks becomes a
    question mark, so that a remark cannot stop a file and columns keep their place.
    """
    if file.format.binary:
        return decompressed(file.path, file.job), False
    with _copying(file.path, file.job) as copy:
        return copy, _copy_text(file.path, copy, blank_lines, encoding)


def _copy_text(path: str, copy: str, blank_lines: int, encoding: str | None) -> bool:
    with (
        open_text(path) as given,
        open(copy, "w", encoding=encoding, errors="replace", newline="\n") as clean,
    ):
        blanks = tail = ""
        while piece := given.read(PIECE):
            text = blanks + piece
            kept = text.rstrip()
            clean.write(kept)
            blanks, tail = text[len(kept) :], (tail + piece)[-1000:]
        ends = max(1, min(blanks.count("\n"), 1 + blank_lines))
        clean.write(blanks.partition("\n")[0] + "\n" * ends)
    return not blanks and has_short_last_number(tail.split("\n"))


def _decimals(row: str) -> list[int]:
    return [len(word.partition(".")[2]) for word in row.split()]


def has_short_last_number(rows: list[str]) -> bool:
    """Whether the last row is written like the one above, but for fewer digits at its very end."""
    if not re.search(r"(^|\s)[-+.\d]+$", rows[-1]):
        return False
    above, last = map(_decimals, ["", *rows][-2:])
    above = above[: len(last)]
    if not last or len(last) != len(above) or last[:-1] != above[:-1]:
        return False
    return _is_shortened(last[-1], above[-1])


def _is_shortened(decimals: int, usual: int) -> bool:
    """One or two decimals may be the shortest form of a number, and so show no fixed format."""
    return decimals < usual and usual > 2


def take_rows(lines: Iterator[str], count: int, job: Job, name: str) -> list[str]:
    """The next `count` lines of a table. A job killed in the last number leaves all its fields."""
    job.check_rows(count, name)
    rows = list(itertools.islice(lines, count))
    if len(rows) < count:
        raise EOFError(f"it has {len(rows)} of its {count} lines")
    if rows and not rows[-1].endswith("\n"):
        check_unended_table(rows, job, name)
    return rows


def check_unended_table(rows: list[str], job: Job, name: str) -> None:
    """The last row has no line end. Only a fixed number of decimals can show that it is whole."""
    sample = [_decimals(row) or [-1] for row in rows[-50:]]
    *above, last = (decimals[-1] for decimals in sample)
    if len(sample[-1]) < len(sample[0]) or (len(set(above)) == 1 and _is_shortened(last, above[0])):
        raise EOFError("its last line stops early")
    if set(above) != {last} or not last:
        job.notices.assumed(f"{name} has no final line end; its last number is taken to be whole")
