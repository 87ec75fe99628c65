"""DCD trajectories, as CHARMM, NAMD, OpenMM, LAMMPS, CP2K and HOOMD-blue write them.

A file is Fortran records, in either byte order, with 4- or 8-byte markers. MDAnalysis's reader
garbles the time step of a big-endian file and hides the writer's version, which says what the six
numbers of the cell mean.
"""

from __future__ import annotations

import math
import os
import re
import struct
from typing import IO

import numpy as np

from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.contract import MDANALYSIS, Format, Sample
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import decoded, plain_copy
from molrec_bridge.formats.unstated import given_units, lammps_times
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.box import box_of_dimensions
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

#: CHARMM's unit of time, in ps.
AKMA = 4.888821e-2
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
        return decoded(title)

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


_ENGINES = {
    "LAMMPS": "Written by LAMMPS",
    "NAMD": "CREATED BY NAMD",
    "OpenMM": "Created by OpenMM",
    "CP2K": "CP2K",
    "HOOMD-blue": "Created by HOOMD",
}
# Programs that imitate CHARMM claim version 24, and store lengths and angles.
_LAST_WITHOUT_MATRIX = 25
# cpptraj claims the first for a, b, c, α, β and γ in that order, and else the second.
_CPPTRAJ_VERSIONS = (21, 35)


def _box(numbers: tuple[float, ...], version: int, is_from_cpptraj: bool) -> Box | None:
    a, gamma, b, beta, alpha, c = numbers
    if is_from_cpptraj and version == _CPPTRAJ_VERSIONS[0] and max(alpha, beta) > 1:
        a, b, c, alpha, beta, gamma = numbers
    angles = [alpha, beta, gamma]
    if not (a or b or c):
        return None
    are_cosines = all(abs(angle) <= 1 for angle in angles)
    are_degrees = not are_cosines and all(0 < angle < 180 for angle in angles)
    is_from_charmm = version > _LAST_WITHOUT_MATRIX and angles != [90, 90, 90]
    if (is_from_charmm and not (is_from_cpptraj and are_cosines)) or not (
        are_cosines or are_degrees
    ):
        # The coordinates are in the axes of this symmetric matrix, so it must not be turned.
        matrix = np.array([[a, gamma, beta], [gamma, b, alpha], [beta, alpha, c]])
        if np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0:
            return Box(matrix)
    if are_cosines:
        angles = [math.degrees(math.acos(cosine)) for cosine in angles]
    if (box := box_of_dimensions([a, b, c, *angles])) is None:
        raise ValueError(f"the numbers {numbers} describe no cell")
    return box


class DcdSource(IndexedSource):
    """Frame n is at the step ISTART + n NSAVC."""

    names_atoms = False

    def _set_up(self) -> None:
        self.path, _ = plain_copy(self.file)
        file = self.job.cleanup.enter_context(open(self.path, "rb"))  # noqa: SIM115
        self._dcd = DcdFile(file)
        self._system = self._unnamed_atoms(self._dcd.atoms)
        self._whole, is_cut = self._dcd.frames()
        self.length = self._whole + is_cut
        self._check_header()
        title = self._dcd.title
        # CHARMM's own titles start with a star, and cpptraj's may be any text.
        self._is_from_cpptraj = self._dcd.version in _CPPTRAJ_VERSIONS and title[:1] != "*"
        engine = next((engine for engine, sign in _ENGINES.items() if sign in title), None)
        engine = "LAMMPS" if self.format_name == "LAMMPS" else engine
        self._length_scale, time_scale = self._scales(engine)
        self._set_clock(time_scale)
        self._describe(engine)
        self._times = None
        if self._steps is not None and self._has_times:
            self._times = self._steps * self._timestep
        if engine == "LAMMPS" and self._steps is not None:
            self._times = lammps_times(self, self._steps, self._times)
        self._cell: tuple[tuple[float, ...] | None, Box | None] = None, None

    def _check_header(self) -> None:
        file = self._dcd
        if file.is_velocities or re.search(r"REMARK (VEL|FRC|FORCE)\b", file.title):
            raise InputError(f"{self.name} holds velocities or forces, and no positions")
        if file.extra_records:
            self.job.notices.lost(f"{self.name}: its fourth dimension or its charges are not read")
        # CHARMM writes the planned number of frames, so fewer need not mean a loss.
        if file.planned_frames > (self.length or 0):
            self.job.notices.assumed(
                f"{self.name} has {self._whole} whole frames, though its header says "
                f"{file.planned_frames}; the run is taken to have stopped early"
            )

    def _scales(self, engine: str | None) -> tuple[float, float]:
        """What lengths and the time step are multiplied by to be in `units`."""
        if engine == "HOOMD-blue":
            self.units = Units(given_units(self.name, self.job))
            return 1, 1
        if engine != "LAMMPS":
            return 1, 1e-3 if engine == "CP2K" else AKMA
        style = lammps.style_of(self.name, None, ["times"], self.job)
        labels = PRESETS[style]
        if style == REDUCED:
            self.units = Units(labels)
            return 1, 1
        return factor(labels["length"], "angstrom"), factor(labels["time"], "ps")

    def _set_clock(self, time_scale: float) -> None:
        file = self._dcd
        self._steps: Array | None = max(0, file.first_step) + file.stride * np.arange(self._whole)
        # In a unit that users type, the single-precision value stands for its shortest decimal.
        timestep = file.timestep if time_scale == AKMA else float(str(np.float32(file.timestep)))
        self._timestep = timestep * time_scale
        # VMD and MDTraj write these values, whatever the run was.
        is_filler = "DCD plugin" in file.title and (file.stride, file.timestep) == (1, 1)
        # cpptraj writes these unless it is told others: 0.001 ps, once without its conversion.
        if self._is_from_cpptraj and (file.first_step, file.stride) == (1, 1):
            is_filler = bool(np.isclose(file.timestep, [0.001 / AKMA, 0.001]).any())
        if is_filler or file.stride < 1:
            self._steps = None
            self.job.notices.assumed(f"{self.name} keeps no clock; its frames get no step or time")
        elif file.first_step < 0:
            self.job.notices.assumed(f"{self.name} gives no first step; it is taken to be 0")
        self._has_times = self._steps is not None and 0 < self._timestep < math.inf

    def _describe(self, engine: str | None) -> None:
        version = None
        if self._dcd.version > _LAST_WITHOUT_MATRIX and self._dcd.title.startswith("*"):
            engine, version = "CHARMM", str(self._dcd.version)
        if engine is not None:
            clock = {"timestep": self._timestep, "time_unit": self.units.labels["time"]}
            stated = clock | {"steps_per_frame": self._dcd.stride} if self._has_times else None
            self.method = method_document(engine, version, stated)

    def _parts(self, number: int) -> Parts:
        if number == self._whole:
            raise cut_short(self.name, number, self.length)
        cell, positions = self._dcd.read(number)
        if self._length_scale != 1:
            positions *= np.float32(self._length_scale)
        if cell is not None and cell != self._cell[0]:
            box = _box(cell, self._dcd.version, self._is_from_cpptraj)
            self._cell = cell, box and Box(box.vectors * self._length_scale, None, box.boundary)
        atoms = Block.of(dict(zip(POSITION, positions, strict=True)), self._dcd.atoms)
        state = Frame.of({"atoms": atoms}, {}, self._cell[1])
        if self._steps is not None:
            state.step = int(self._steps[number])
        if self._times is not None:
            state.time = float(self._times[number])
            state.meta["dt"] = self._dcd.stride * self._timestep
        return Parts(self._system, as_timestep(state, number))


def _is_dcd(file: Sample) -> bool:
    """The length of the first record, in four or eight bytes of either order, then its name."""
    return re.match(rb"(T\0{3}|\0{3}T|T\0{7}|\0{7}T)CORD", file.start) is not None


LAMMPS_DCD = Format(
    MDANALYSIS,
    "LAMMPS",
    "DCD written by LAMMPS",
    recognises=lambda file: _is_dcd(file) and b"Written by LAMMPS" in file.start[:300],
    precedence=1,
    reader=DcdSource,
    binary=True,
    bare=True,
    checked_against="a LAMMPS dump of the same run",
    checked_by="tests/engines/test_lammps_outputs.py::test_a_dcd_agrees_with_the_dump",
    note="It needs the unit style, in which its time step is given.",
)
DCD = Format(
    MDANALYSIS,
    "DCD",
    "DCD (CHARMM, NAMD, OpenMM, CP2K)",
    suffixes=("dcd",),
    recognises=_is_dcd,
    reader=DcdSource,
    binary=True,
    bare=True,
    checked_against="samples with known values",
    checked_by="tests/formats/charmm/test_dcd.py::test_each_byte_order_and_marker",
    note="Steps follow from the header. CHARMM's cell keeps the file's own axes.",
)
