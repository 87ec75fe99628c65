"""Where the frames of a file begin and end, and whether a file is cut or only wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from molrec_bridge.errors import InputError
from molrec_bridge.formats.source import Source
from molrec_bridge.formats.text import check_unended_table, open_text
from molrec_bridge.formats.xyz.header import read_header
from molrec_bridge.formats.xyz.table import table_for


class FrameText(NamedTuple):
    #: The number of the line with the atom count.
    at: int
    comment: str
    rows: list[str]
    #: The lines of lattice vectors that may follow the atoms.
    vectors: list[str]


def frame_texts(source: Source) -> Iterator[FrameText]:
    """An `EOFError` means that the file really ends early."""
    limits = source.job.options.limits
    with open_text(source.path) as lines:
        line, at = next(lines, ""), 1
        while line:
            if not (written := line.strip()):
                line, at = next(lines, ""), at + 1
                continue
            if not written.isdecimal() or len(written) > 100:
                raise _not_a_count(source.name, at, written)
            if (count := int(written)) > limits.rows:
                limits.check("rows", count, f"{source.name}, line {at}: a frame")
            comment = next(lines, "")
            rows = list(itertools.islice(lines, count))
            if not comment or len(rows) < count:
                check_for_next_frame(source.name, at, count, rows[:-1])
                raise EOFError(f"it has {len(rows)} of its {count} lines of atoms")
            if rows and rows[-1][-1] != "\n":
                check_for_next_frame(source.name, at, count, rows[:-1])
                _check_last_row(source, comment, rows)
            vectors = []
            while (line := next(lines, "")).lstrip().startswith("VEC"):
                vectors.append(line)
            yield FrameText(at, comment.strip(), rows, vectors)
            at += 2 + count + len(vectors)


def malformed(name: str, at: int, problem: str) -> InputError:
    return InputError(f"{name}, line {at}: {problem}")


def check_for_next_frame(name: str, at: int, count: int, rows: list[str]) -> None:
    """Where another frame begins among the atoms, the count is wrong and nothing is cut."""
    for found, row in enumerate(rows):
        if row.strip().isdecimal():
            problem = f"it announces {count} atoms, but the next frame begins after {found}"
            raise malformed(name, at, problem) from None


def _not_a_count(name: str, at: int, written: str) -> InputError:
    advice = "the frame before it may have more atoms than it says"
    if at == 1:
        advice = "if this is no XYZ file, name its format with --input-format"
    return malformed(name, at, f"{written[:60]!r} is not a number of atoms; {advice}")


def _check_last_row(source: Source, comment: str, rows: list[str]) -> None:
    """A file without a final line end may have been cut anywhere in that line."""
    try:
        width = table_for(read_header(comment.strip()).properties).width
    except (ValueError, OverflowError, RecursionError):
        return  # reading the frame says what is wrong with its comment
    if len(rows[-1].split()) < width:
        raise EOFError("its last line stops early")
    check_unended_table(rows, source.job, source.name)
