"""Extended XYZ, plain XYZ, and the forms that i-PI, CP2K and LAMMPS write.

Frames with the same keys and columns are read together. All their atoms are parsed and encoded as
one frame under the first comment, which is then cut up. So what a key or a column means is decided
in one place, and once for the batch.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError, MolRecError
from molrec_bridge.formats.ase_files import EncodedAtoms, write_with_ase
from molrec_bridge.formats.contract import ANY_FRAME, ASE, MDANALYSIS, Format, Omission, Source
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.text import READ_ERRORS, check_unended_table, open_text
from molrec_bridge.formats.xyz.columns import UNNAMED, BadRow, columns_for
from molrec_bridge.formats.xyz.comments import (
    Comment,
    PairSplitter,
    periodicity,
    read_comment,
    reserved_keys,
    unquoted,
    word_of,
)
from molrec_bridge.formats.xyz.lammps import LAMMPS_COMMENT, LammpsDump, plain_header
from molrec_bridge.formats.xyz.structure import Structures, is_symmetric
from molrec_bridge.formats.xyz.units import GPUMD_DUMP, program_header, unit_keys
from molrec_bridge.model import Array, Block, Box, Frame, Parts, same_array
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.model.quantities import unescaped
from molrec_bridge.model.transforms import VOIGT


class FrameText(NamedTuple):
    #: The number of the line with the atom count.
    at: int
    comment: str
    rows: list[str]
    #: The lines of lattice vectors that may follow the atoms.
    vectors: list[str]


def _frame_texts(source: Source) -> Iterator[FrameText]:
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
                _check_for_next_frame(source.name, at, count, rows[:-1])
                raise EOFError(f"it has {len(rows)} of its {count} lines of atoms")
            if rows and rows[-1][-1] != "\n":
                _check_for_next_frame(source.name, at, count, rows[:-1])
                _check_last_row(source, comment, rows)
            vectors = []
            while (line := next(lines, "")).lstrip().startswith("VEC"):
                vectors.append(line)
            yield FrameText(at, comment.strip(), rows, vectors)
            at += 2 + count + len(vectors)


def _malformed(name: str, at: int, problem: str) -> InputError:
    return InputError(f"{name}, line {at}: {problem}")


def _check_for_next_frame(name: str, at: int, count: int, rows: list[str]) -> None:
    """Where another frame begins among the atoms, the count is wrong and nothing is cut."""
    for found, row in enumerate(rows):
        if row.strip().isdecimal():
            problem = f"it announces {count} atoms, but the next frame begins after {found}"
            raise _malformed(name, at, problem) from None


def _not_a_count(name: str, at: int, written: str) -> InputError:
    advice = "the frame before it may have more atoms than it says"
    if at == 1:
        advice = "if this is no XYZ file, name its format with --input-format"
    return _malformed(name, at, f"{written[:60]!r} is not a number of atoms; {advice}")


def _check_last_row(source: Source, comment: str, rows: list[str]) -> None:
    """A file without a final line end may have been cut anywhere in that line."""
    try:
        width = columns_for(read_comment(comment.strip()).properties).width
    except (ValueError, OverflowError, RecursionError):
        return  # reading the frame says what is wrong with its comment
    if len(rows[-1].split()) < width:
        raise EOFError("its last line stops early")
    check_unended_table(rows, source.job, source.name)


#: Frames are read ahead until they have this many lines.
_WINDOW_LINES = 16384


class XyzSource(EncodedAtoms):
    def _set_up(self) -> None:
        self._structures = Structures(self)
        self._lammps = LammpsDump(self, (text.comment for text in _frame_texts(self)))
        with contextlib.suppress(*READ_ERRORS), open_text(self.path) as lines:
            _, first_comment = itertools.islice(filter(str.strip, lines), 2)
            if LAMMPS_COMMENT.match(first_comment.strip()):
                self.units = self._lammps.units()

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._frame, text) for text in _frame_texts(self))

    def read(self, frames: slice) -> Iterator[Parts]:
        for window in self._windows(frames):
            batched = self._batched(window)
            for text in window:
                yield next(batched[text.at]) if text.at in batched else self._frame(text)

    def _windows(self, frames: slice) -> Iterator[list[FrameText]]:
        wanted, number = ANY_FRAME[frames], 0
        window: list[FrameText] = []
        lines = 0
        try:
            for text in itertools.islice(_frame_texts(self), frames.stop):
                if number in wanted:
                    window.append(text)
                    lines += len(text.rows) + 2
                number += 1
                if lines >= _WINDOW_LINES:
                    yield window
                    window, lines = [], 0
        except Exception as error:  # each decompressor fails in a way of its own
            yield window  # the frames before the fault are whole
            if isinstance(error, MolRecError):
                raise
            raise self.unreadable(number, error) from error
        yield window

    def _batched(self, window: list[FrameText]) -> dict[int, Iterator[Parts]]:
        """The batch of each frame that can be read together with others, by its line number."""
        groups: dict[Hashable, list[tuple[FrameText, tuple[str, ...]]]] = {}
        splitter = PairSplitter()
        for text in window:
            # Constraints are spelled out for each frame's own atoms.
            if text.rows and not text.vectors and "move_mask" not in text.comment:
                schema, values = _schema(text.comment, splitter)
                groups.setdefault(schema, []).append((text, values))
        batched: dict[int, Iterator[Parts]] = {}
        for schema, group in groups.items():
            if len(group) == 1:
                continue
            texts, rows_of_values = zip(*group, strict=True)
            keys = schema[0] if isinstance(schema, tuple) else ()
            columns = zip(keys, zip(*rows_of_values, strict=True), strict=True)
            varying = {key: each for key, each in columns if each.count(each[0]) < len(each)}
            try:
                batched |= self._batch(texts, varying)
            except ValueError:
                continue  # one at a time, which also finds the line at fault
        return batched

    def _batch(
        self, texts: tuple[FrameText, ...], varying: dict[str, tuple[str, ...]]
    ) -> dict[int, Iterator[Parts]]:
        rows: list[str] = []
        for text in texts:
            rows += text.rows
        whole = self._frame(texts[0]._replace(rows=rows))
        unnamed = whole.column(UNNAMED)
        if unnamed is not None and unnamed.dtype.kind != "f":
            raise ValueError("each frame may have numbers there, though not as many")
        frames = _cut_up(whole, [len(text.rows) for text in texts], varying)
        return {text.at: frames for text in texts}

    def _frame(self, text: FrameText) -> Parts:
        try:
            header = self._header(text)
            table = columns_for(header.properties)
            arrays, has_more = table.read(text.rows)
            if has_more:
                arrays[UNNAMED] = table.unnamed(text.rows)
            if LAMMPS_COMMENT.match(text.comment):
                self._lammps.convert(header, arrays)
            return self._structures.frame(header, arrays)
        except BadRow as error:
            _check_for_next_frame(self.name, text.at, len(text.rows), text.rows[: error.row + 1])
            raise _malformed(self.name, text.at + 2 + error.row, str(error)) from None
        except InputError:
            raise
        except (ValueError, OverflowError, RecursionError) as error:
            raise _malformed(self.name, text.at + 1, str(error)) from None

    def _header(self, text: FrameText) -> Comment:
        if text.vectors:
            return _with_vectors(text.comment, text.vectors)
        return (
            plain_header(text.comment)
            or program_header(text.comment, self)
            or read_comment(text.comment)
        )


def _schema(comment: str, splitter: PairSplitter) -> tuple[Hashable, tuple[str, ...]]:
    """What the frames of a batch must share, and this frame's values, as written."""
    is_converted = comment.startswith("Time") and (
        GPUMD_DUMP.match(comment) or LAMMPS_COMMENT.match(comment)
    )
    if "roperties=" in comment and not is_converted:
        keys, values = splitter.split(comment)
        if (place := _place_of_properties(keys)) is not None:
            return (keys, values[place]), values
    return comment, ()


@functools.lru_cache(maxsize=256)
def _place_of_properties(keys: tuple[str, ...]) -> int | None:
    """None where the values of these keys are not simply what they say."""
    spelled = reserved_keys(keys).get("Properties")
    if spelled is None or unit_keys(keys).keys() - {"time_unit"} or len(set(keys)) < len(keys):
        return None
    return keys.index(spelled)


def _with_vectors(comment: str, lines: list[str]) -> Comment:
    """ADF and others give the cell as `VEC1 x y z` after the atoms."""
    cell = np.zeros((3, 3))
    for axis, line in enumerate(lines):
        label, *numbers = line.split()
        if label != f"VEC{axis + 1}" or len(numbers) != 3 or axis > 2:
            raise ValueError(f"{line.strip()[:60]!r} after its atoms is not VEC{axis + 1} x y z")
        cell[axis] = [float(number) for number in numbers]
    return Comment({"comment": comment}, cell=cell, pbc=tuple(n < len(lines) for n in range(3)))


_WHOLE_NUMBERS = re.compile(r"(?:[-+]?[0-9]{1,18} )*+")
_REAL_NUMBERS = re.compile(r"(?:[-+]?[0-9]*+[.eE][-+0-9eE]*+ )*+")
_TRUTH = {"T": True, "F": False}


class _NotAlike(ValueError):
    """The frames differ in a way that only reading each by itself can follow."""


def _cut_up(
    whole: Parts, counts: list[int], varying: dict[str, tuple[str, ...]]
) -> Iterator[Parts]:
    """`varying` has each frame's text for the keys whose values are not the same on all.

    `_NotAlike` is raised at once, and the frames are made as they are asked for.
    """
    first = whole.state
    spelled = reserved_keys(tuple(varying))
    if "Origin" in spelled or unit_keys(tuple(varying)):
        raise _NotAlike
    cells, periodic = (varying.pop(spelled.get(key, ""), None) for key in ("Lattice", "pbc"))
    boxes = _boxes(first.box, cells, periodic, len(counts))
    stored = {unescaped(name): name for name in first.meta} | {"energy": "pe"}
    values = {
        key: _values(key, texts, first.meta.get(stored.get(key, "")))
        for key, texts in varying.items()
    }
    steps, times = _clocks(first, stored, values)
    names = [stored[key] for key in values]
    rows = zip(*values.values(), strict=True) if values else itertools.repeat(())
    return _frames(whole, names, zip(counts, rows, boxes, steps, times, strict=False))


def _frames(whole: Parts, names: list[str], facts: Iterator[tuple[Any, ...]]) -> Iterator[Parts]:
    first = whole.state
    lasting = columns_of(whole.system)
    moving = {name: np.ascontiguousarray(column) for name, column in columns_of(first).items()}
    system, atoms, stop = None, Block(), 0
    for count, row, box, step, time in facts:
        rows = slice(stop, stop + count)
        stop += count
        identity = {name: column[rows] for name, column in lasting.items()}
        if count != atoms.count or not all(map(same_array, identity.values(), atoms.values())):
            atoms = Block.of(identity, count)
            system = Frame.of({"atoms": atoms}, {})
        columns = {name: column[rows] for name, column in moving.items()}
        meta = first.meta.copy()
        meta.update(zip(names, row, strict=True))
        yield Parts(system, Frame.of({"atoms": Block.of(columns, count)}, meta, box, step, time))


def _values(key: str, texts: Sequence[str], first: object) -> list[Any]:
    """Each frame's value as it is stored. All must be of the kind that the `first` is."""
    joined = " ".join(texts) + " "
    values: list[Any]
    if type(first) is float and _REAL_NUMBERS.fullmatch(joined):
        values = list(map(float, texts))
    elif type(first) is int and _WHOLE_NUMBERS.fullmatch(joined):
        values = list(map(int, texts))
    elif type(first) is bool and _TRUTH.keys() >= set(texts):
        values = [_TRUTH[text] for text in texts]
    elif type(first) is str and joined.isascii() and joined.isprintable():
        values = list(map(unquoted if key.lower() == "uid" else word_of, texts))
        if None in values:
            raise _NotAlike
    elif isinstance(first, np.ndarray) and first.dtype.kind == "f" and all("." in t for t in texts):
        values = list(_tensors(key, _numbers(texts)))
    else:
        raise _NotAlike
    # Whatever else the first frame went through, the others would have to as well.
    if not same_value(values[0], first):
        raise _NotAlike
    return values


def _numbers(texts: Sequence[str]) -> Array:
    rows = [text[1:-1] for text in texts if text[:1] == '"' == text[-1]]
    if len(rows) < len(texts) or not all(map(str.strip, rows)):
        raise _NotAlike
    return np.loadtxt(rows, comments=None, ndmin=2)


def _tensors(key: str, numbers: Array) -> Array:
    if key not in ("stress", "virial") or numbers.shape[1] != 9:
        return numbers
    by_rows = numbers.reshape(-1, 3, 3).transpose(0, 2, 1).reshape(-1, 9)
    if key == "stress" and not is_symmetric(by_rows):
        raise _NotAlike
    return by_rows.take(VOIGT, axis=1) if key == "stress" else by_rows


def _boxes(
    first: Box | None, cells: Sequence[str] | None, periodic: Sequence[str] | None, count: int
) -> Iterator[Box | None]:
    if cells is None and periodic is None:
        return itertools.repeat(first)
    if first is None:
        raise _NotAlike
    vectors, boundaries = [first.vectors] * count, [first.boundary] * count
    if cells is not None:
        numbers = _numbers(cells)
        if numbers.shape[1] != 9 or not numbers.any(axis=1).all():
            raise _NotAlike
        vectors = list(numbers.reshape(-1, 3, 3).transpose(0, 2, 1).copy())
    if periodic is not None:
        boundaries = list(np.array([periodicity(text) for text in periodic]))
    if not vectors[0].any():
        raise _NotAlike
    return map(Box.of, vectors, itertools.repeat(first.origin), boundaries)


def _clocks(first: Frame, stored: dict[str, str], values: dict[str, list[Any]]) -> tuple[Any, Any]:
    """Each frame's step and time, which follow a key if that varies."""
    steps = times = None
    if first.step is not None:
        steps = values.get("timestep" if "timestep" in stored else "step")
    if first.time is not None and "time" in values:
        times = [float(time) for time in values["time"]]
        if first.meta.get("time_unit") != "ps":
            raise _NotAlike
    return steps or itertools.repeat(first.step), times or itertools.repeat(first.time)


XYZ_BY_MDANALYSIS = Format(
    MDANALYSIS,
    "XYZ",
    "XYZ, with `--engine mdanalysis`",
    precedence=-1,
    reader=MDAnalysisSource,
    omissions=(
        Omission("a cell", rb"(?i)Lattice *=|CELL[(\[{]"),
        Omission("i-PI's units", rb"(positions|velocities|forces|momenta|centroid)\{"),
        Omission("steps in its comments", rb"^ *i = +\d+,|Timestep: *\d|Step: *\d"),
        Omission("the keys and columns of extended XYZ", rb"(?i)Properties *="),
    ),
)
EXTXYZ = Format(
    ASE,
    "extxyz",
    "XYZ and extended XYZ",
    suffixes=("xyz", "extxyz"),
    reader=XyzSource,
    writer=write_with_ase,
    checked_by="tests/formats/xyz/test_xyz.py::test_comment_lines",
    note="As ASE, MACE, GPUMD, QUIP, OVITO, i-PI, CP2K and LAMMPS write it, in stated units.",
)
