"""The layout of a DCD file: Fortran records, in either byte order, with 4- or 8-byte markers.

MDAnalysis's reader garbles the time step of a big-endian file and hides the writer's version,
which says what the six numbers of the cell mean.
"""

from __future__ import annotations

import os
import struct
from typing import IO

import numpy as np

from molrec_bridge.model import Array

_HEADER_BYTES = 84
_CELL_BYTES = 48


class DcdFile:
    """The header of an open file, and its frames by number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._marker = _marker_of(file.read(12))
        self._order = self._marker.format[0]
        file.seek(0)
        header = self._record(_HEADER_BYTES)
        control = struct.unpack_from(self._order + "20i", header, 4)
        self.is_velocities = header.startswith(b"VELD")
        self.planned_frames, self.first_step, self.stride = control[:3]
        #: CHARMM's version. Most other programs write 24, and X-PLOR 0.
        self.version: int = control[19]
        precision = "f" if self.version else "d"
        self.timestep: float = struct.unpack_from(self._order + precision, header, 40)[0]
        self._has_cell = bool(self.version and control[10])
        #: A fourth dimension and fluctuating charges each add a record to a frame.
        self.extra_records = sum(flag == 1 for flag in control[11:13]) if self.version else 0
        self.title = self._title()
        self.atoms: int = struct.unpack(self._order + "i", self._record(4))[0]
        if not 0 <= control[8] <= self.atoms:
            raise ValueError(f"it says that {control[8]} of its {self.atoms} atoms are fixed")
        #: Where some atoms are fixed, frames after the first hold only the others.
        self._free: Array | None = None
        if control[8]:
            free = self._record(4 * (self.atoms - control[8]))
            self._free = np.frombuffer(free, self._order + "i4") - 1
            if ((self._free < 0) | (self._free >= self.atoms)).any():
                raise ValueError("its list of free atoms is out of range")
        self._first_frame: Array | None = None
        self._start = file.tell()
        self._first_bytes = self._frame_bytes(self.atoms)
        self._later_bytes = self._frame_bytes(self.atoms - control[8])

    def _title(self) -> str:
        """Some writers give this record a wrong length, so it goes by its number of lines."""
        self._take(self._marker.size)
        lines = struct.unpack(self._order + "I", self._take(4))[0]
        title = self._take(80 * lines)
        self._take(self._marker.size)
        return title.decode("latin-1")

    def _frame_bytes(self, atoms: int) -> int:
        markers = 2 * self._marker.size
        cell = self._has_cell * (_CELL_BYTES + markers)
        return cell + (3 + self.extra_records) * (4 * atoms + markers)

    def frames(self) -> tuple[int, bool]:
        """The number of whole frames, and whether a part of another follows."""
        held = self._size - self._start
        if held < self._first_bytes:
            return 0, held > 0
        later, rest = divmod(held - self._first_bytes, self._later_bytes)
        return 1 + later, rest > 0

    def read(self, number: int) -> tuple[tuple[float, ...] | None, Array]:
        """The six numbers of a frame's cell, and its x, y and z as rows."""
        free = self._free if number else None
        if free is None:
            positions = np.empty((3, self.atoms), np.float32)
        else:
            if self._first_frame is None:
                self._first_frame = self.read(0)[1]
            positions = self._first_frame.copy()
        earlier = self._first_bytes + (number - 1) * self._later_bytes if number else 0
        self._file.seek(self._start + earlier)
        cell = None
        if self._has_cell:
            cell = struct.unpack(self._order + "6d", self._record(_CELL_BYTES))
        moving, count = (slice(None), self.atoms) if free is None else (free, len(free))
        for row in positions:
            row[moving] = np.frombuffer(self._record(4 * count), self._order + "f4")
        return cell, positions

    def _record(self, expected: int) -> bytes:
        opening = self._take(self._marker.size)
        size = self._marker.unpack(opening)[0]
        if size != expected:
            raise ValueError(f"a record of {size} bytes lies where one of {expected} belongs")
        content = self._take(size)
        if self._take(self._marker.size) != opening:
            raise ValueError("the lengths before and after a record differ")
        return content

    def _take(self, size: int) -> bytes:
        content = self._file.read(min(size, self._size))
        if len(content) < size:
            raise EOFError("it ends in a record")
        return content


def _marker_of(start: bytes) -> struct.Struct:
    """The form of the lengths that stand around each record."""
    for marker in map(struct.Struct, ("<i", ">i", "<q", ">q")):
        length = marker.pack(_HEADER_BYTES)
        if start.startswith((length + b"CORD", length + b"VELD")):
            return marker
    raise ValueError("it does not begin as a DCD file does")
