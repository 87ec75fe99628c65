"""XTC files, and the frame headers of XTC and TRR, which MDAnalysis gives only with coordinates.

MDAnalysis decodes the frames, but they do not go through a Timestep, which costs as much again.
"""

from __future__ import annotations

import functools
import math
import os
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource, write_with_mdanalysis
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.box import box_and_raw
from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY

if TYPE_CHECKING:
    from MDAnalysis.lib.formats.libmdaxdr import XTCFile

FORMATS = ("XTC", "TRR")
_TRR, _XTC, _LARGE_XTC = 1993, 1995, 2023
_LONGEST_HEADER = 96


class XdrHeader(NamedTuple):
    step: int
    time: float
    atoms: int
    columns: tuple[str, ...]
    #: The bytes of the whole frame.
    size: int


def headers(path: str) -> Iterator[XdrHeader]:
    """The header of each whole frame, as far as the file makes sense."""
    with open(path, "rb", buffering=0) as file:
        position, end = 0, os.path.getsize(path)
        while position < end:
            file.seek(position)
            header = _header(file.read(_LONGEST_HEADER).ljust(_LONGEST_HEADER, b"\0"))
            if header is None or not 0 < header.size <= end - position:
                return
            yield header
            position += header.size


def _header(start: bytes) -> XdrHeader | None:
    magic = int.from_bytes(start[:4], "big")
    if magic == _TRR:
        return _trr_header(start)
    if magic not in (_XTC, _LARGE_XTC):
        return None
    atoms, step, time = struct.unpack_from(">iif", start, 4)
    if atoms <= 9:  # so few are not compressed
        return XdrHeader(step, time, atoms, POSITION, 56 + 12 * atoms)
    length_form = ">I" if magic == _XTC else ">Q"
    (length,) = struct.unpack_from(length_form, start, 88)
    padding = -length % 4
    return XdrHeader(
        step, time, atoms, POSITION, 88 + struct.calcsize(length_form) + length + padding
    )


def _trr_header(start: bytes) -> XdrHeader | None:
    *sizes, atoms, step, _ = struct.unpack_from(">13i", start, 24)
    box, motion = sizes[2], sizes[7:]
    width = box // 9 if box else max(motion) // max(3 * atoms, 1)
    if width not in (4, 8):
        return None
    (time,) = struct.unpack_from(">f" if width == 4 else ">d", start, 76)
    present = [
        names for names, size in zip((POSITION, VELOCITY, FORCE), motion, strict=True) if size
    ]
    return XdrHeader(step, time, atoms, sum(present, ()), 76 + 2 * width + sum(sizes))


_ANGSTROM_PER_NM = np.float32(10)
# Decoding drives the code that follows it out of the processor's caches, so it is done in batches.
_BATCH_ATOMS = 100_000


class XtcSource(MDAnalysisSource):
    """Gives the very frames that its base class does, and leaves all that is unusual to that."""

    def read(self, frames: slice) -> Iterator[Parts]:
        from MDAnalysis.lib.formats.libmdaxdr import XTCFile

        from molrec_bridge.mdanalysis import fields

        numbers = range(self.count())[frames]
        if len(numbers) < 3:
            yield from super().read(frames)
            return
        # The first frame shows which keys there are, and the last may be cut short.
        first = self._by_timestep(numbers[0])
        yield first
        meta = {key: v for key, v in first.state.meta.items() if key != fields.RAW_DIMENSIONS}
        inner, size = numbers[1:-1], 1 + _BATCH_ATOMS // (first.atom_count() or 1)
        with XTCFile(self.path) as file:
            for start in range(0, len(inner), size):
                batch = inner[start : start + size]
                for number, state in zip(batch, _states(file, batch, meta), strict=True):
                    yield self._by_timestep(number) if state is None else Parts(first.system, state)
        yield Parts(first.system, self._by_timestep(numbers[-1]).state)

    def _by_timestep(self, number: int) -> Parts:
        [parts] = super().read(slice(number, number + 1))
        return parts


class _Decoded(NamedTuple):
    rows: Array
    cell: bytes
    step: int
    time: float


def _states(file: XTCFile, numbers: range, meta: dict[str, object]) -> list[Frame | None]:
    """None for a frame that cannot be read, or whose cell is flat."""
    decoded = {number: _decoded(file, number) for number in numbers}
    return [frame and _state(frame, number, meta) for number, frame in decoded.items()]


def _decoded(file: XTCFile, number: int) -> _Decoded | None:
    try:
        if file.tell() != number:
            file.seek(number)
        frame = file.read()
    except (OSError, StopIteration):
        return None
    rows = np.multiply(frame.x.T, _ANGSTROM_PER_NM, order="C")
    return _Decoded(rows, frame.box.tobytes(), int(frame.step), float(frame.time))


def _state(frame: _Decoded, number: int, meta: dict[str, object]) -> Frame | None:
    from molrec_bridge.mdanalysis import fields

    box, raw = _cell(frame.cell)
    meta = meta | {fields.SOURCE_FRAME: number}
    if raw is not None:
        if box is None:
            return None
        meta[fields.RAW_DIMENSIONS] = raw
    atoms = Block.of(dict(zip(POSITION, frame.rows, strict=True)), frame.rows.shape[1])
    return Frame.of({"atoms": atoms}, meta, box, frame.step, frame.time)


@functools.lru_cache(maxsize=1)
def _cell(stored: bytes) -> tuple[Box | None, Array | None]:
    """MDAnalysis rounds a cell to six float32 numbers, and a record must give it those again."""
    a, b, c = np.frombuffer(stored, np.float32).reshape(3, 3).tolist()
    lengths = [math.hypot(*vector) for vector in (a, b, c)]
    if not all(0 < length < math.inf for length in lengths):
        return None, None
    dimensions = np.array([*lengths, _angle(b, c), _angle(a, c), _angle(a, b)], np.float32)
    dimensions[:3] *= _ANGSTROM_PER_NM
    return box_and_raw(dimensions)


def _angle(first: list[float], second: list[float]) -> float:
    product = first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
    cosine = product / (math.hypot(*first) * math.hypot(*second))
    return math.degrees(math.acos(max(-1.0, min(cosine, 1.0))))


XTC = Format(
    MDANALYSIS,
    "XTC",
    "GROMACS XTC",
    suffixes=("xtc",),
    reader=XtcSource,
    writer=write_with_mdanalysis,
    binary=True,
    bare=True,
    checked_against="MDAnalysis's reader",
    checked_by="tests/formats/gromacs/test_xtc.py::test_the_frames_are_those_of_mdanalysis",
)
