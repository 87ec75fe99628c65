"""The frame headers of XTC and TRR files, which MDAnalysis gives only with the coordinates."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY

FORMATS = ("XTC", "TRR")
_TRR, _XTC, _LARGE_XTC = 1993, 1995, 2023
_LONGEST_HEADER = 96


class Header(NamedTuple):
    step: int
    time: float
    atoms: int
    columns: tuple[str, ...]
    #: The bytes of the whole frame.
    size: int


def headers(path: str) -> Iterator[Header]:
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


def _header(start: bytes) -> Header | None:
    magic = int.from_bytes(start[:4], "big")
    if magic == _TRR:
        return _trr_header(start)
    if magic not in (_XTC, _LARGE_XTC):
        return None
    atoms, step, time = struct.unpack_from(">iif", start, 4)
    if atoms <= 9:  # so few are not compressed
        return Header(step, time, atoms, POSITION, 56 + 12 * atoms)
    length_form = ">I" if magic == _XTC else ">Q"
    (length,) = struct.unpack_from(length_form, start, 88)
    padding = -length % 4
    return Header(step, time, atoms, POSITION, 88 + struct.calcsize(length_form) + length + padding)


def _trr_header(start: bytes) -> Header | None:
    *sizes, atoms, step, _ = struct.unpack_from(">13i", start, 24)
    box, motion = sizes[2], sizes[7:]
    width = box // 9 if box else max(motion) // max(3 * atoms, 1)
    if width not in (4, 8):
        return None
    (time,) = struct.unpack_from(">f" if width == 4 else ">d", start, 76)
    present = [
        names for names, size in zip((POSITION, VELOCITY, FORCE), motion, strict=True) if size
    ]
    return Header(step, time, atoms, sum(present, ()), 76 + 2 * width + sum(sizes))
