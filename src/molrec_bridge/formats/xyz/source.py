"""Files of the XYZ family."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from molrec_bridge.errors import InputError, MolRecError
from molrec_bridge.formats.source import ANY_FRAME, Job, Source
from molrec_bridge.formats.xyz.batches import cut_up
from molrec_bridge.formats.xyz.header import Header, read_header, reserved_keys
from molrec_bridge.formats.xyz.pairs import split_pairs
from molrec_bridge.formats.xyz.programs import program_header
from molrec_bridge.formats.xyz.splitting import (
    FrameText,
    check_for_next_frame,
    frame_texts,
    malformed,
)
from molrec_bridge.formats.xyz.structure import Structures
from molrec_bridge.formats.xyz.table import BadRow, table_for
from molrec_bridge.formats.xyz.units import unit_keys
from molrec_bridge.model import Parts
from molrec_bridge.record.host import ASE

#: Frames are read ahead until they have this many lines.
_WINDOW_LINES = 16384
_GPUMD_DUMP = re.compile(r'Time=\S+ pbc="[TF ]+" Lattice="[^"]+" energy=\S+ virial="')


class XyzSource(Source):
    host = ASE.module
    units = ASE.units

    def __init__(
        self, path: str, name: str, format_name: str, job: Job, topology: Source | None = None
    ) -> None:
        super().__init__(path, name, format_name, job)
        self._structures = Structures(self, has_topology=topology is not None)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._frame, text) for text in frame_texts(self))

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
            for text in itertools.islice(frame_texts(self), frames.stop):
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
        for text in window:
            # Constraints are spelled out for each frame's own atoms.
            if text.rows and not text.vectors and "move_mask" not in text.comment:
                schema, values = _schema(text.comment)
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
        rows = list(itertools.chain.from_iterable(text.rows for text in texts))
        whole = self._frame(texts[0]._replace(rows=rows))
        frames = cut_up(whole, [len(text.rows) for text in texts], varying)
        return {text.at: frames for text in texts}

    def _frame(self, text: FrameText) -> Parts:
        try:
            header = self._header(text)
            table = table_for(header.properties)
            arrays, has_more = table.read(text.rows)
            if has_more:
                self.job.notices.lost(
                    f"{self.name} has columns after the first {table.width} that no Properties "
                    "key names, and they are left out"
                )
            return self._structures.frame(header, arrays)
        except BadRow as error:
            check_for_next_frame(self.name, text.at, len(text.rows), text.rows[: error.row + 1])
            raise malformed(self.name, text.at + 2 + error.row, str(error)) from None
        except InputError:
            raise
        except (ValueError, OverflowError, RecursionError) as error:
            raise malformed(self.name, text.at + 1, str(error)) from None

    def _header(self, text: FrameText) -> Header:
        if text.vectors:
            return _with_vectors(text.comment, text.vectors)
        header = program_header(text.comment, self) or read_header(text.comment)
        if _GPUMD_DUMP.match(text.comment) and isinstance(header.info["Time"], np.number):
            header.time = float(header.info["Time"]) / 1000
            if "stress" in header.info:
                self.job.notices.assumed(
                    f"{self.name} looks like a GPUMD dump, whose stress is the pressure, with the "
                    "sign opposite to ASE's; it is kept as written, and --rename "
                    "stress=pressure,virial=stress gives ASE's"
                )
        return header


def _schema(comment: str) -> tuple[Hashable, tuple[str, ...]]:
    """What the frames of a batch must share, and this frame's values, as written."""
    if "roperties=" in comment:
        keys, signs, values = zip(*split_pairs(comment), strict=True)
        if "" not in signs and (place := _place_of_properties(keys)) is not None:
            return (keys, values[place]), values
    return comment, ()


@functools.lru_cache(maxsize=256)
def _place_of_properties(keys: tuple[str, ...]) -> int | None:
    """None where the values of these keys are not simply what they say."""
    spelled = reserved_keys(keys).get("Properties")
    if spelled is None or unit_keys(keys).keys() - {"time_unit"} or len(set(keys)) < len(keys):
        return None
    return keys.index(spelled)


def _with_vectors(comment: str, lines: list[str]) -> Header:
    """ADF and others give the cell as `VEC1 x y z` after the atoms."""
    cell = np.zeros((3, 3))
    for axis, line in enumerate(lines):
        label, *numbers = line.split()
        if label != f"VEC{axis + 1}" or len(numbers) != 3 or axis > 2:
            raise ValueError(f"{line.strip()[:60]!r} after its atoms is not VEC{axis + 1} x y z")
        cell[axis] = [float(number) for number in numbers]
    return Header({"comment": comment}, cell=cell, pbc=tuple(n < len(lines) for n in range(3)))
