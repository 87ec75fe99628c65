"""What XTC and TRR files share: frames that are found by their headers, a clock and a cell."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.gromacs.tpr import TprSource
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.text import decompressed
from molrec_bridge.formats.unstated import lammps_times, running
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.box import box_and_raw

if TYPE_CHECKING:
    from MDAnalysis.coordinates.timestep import Timestep

ANGSTROM_PER_NM = np.float32(10)
_LONGEST_HEADER = 96
#: A header has only the low 32 bits of the step.
_WRAP = 2**32
_MOST_WRAPS = 256
_INDEX = np.dtype([("offset", "i8"), ("step", "u4"), ("time", "f8")])


class Header(NamedTuple):
    step: int
    time: float
    atoms: int
    columns: tuple[str, ...]
    #: The bytes of the whole frame.
    size: int


class XdrSource(IndexedSource):
    """Reads every header at once, so the clock is known without the frames."""

    names_atoms = False

    def _header(self, start: bytes) -> Header:
        """Raises `ValueError` unless these bytes begin a frame."""
        raise NotImplementedError

    def _state(self, number: int) -> Frame:
        """A frame without its clock."""
        raise NotImplementedError

    def _set_up(self) -> None:
        self.path = decompressed(self.path, self.job)
        self._file = self.job.cleanup.enter_context(open(self.path, "rb", buffering=0))  # noqa: SIM115
        if isinstance(self.file.topology, TprSource):
            self.method = self.file.topology.method
        #: The atom columns that any frame has.
        self.columns: set[str] = set()
        #: What is wrong with the frame after the last whole one.
        self.failure: InputError | None = None
        index = np.fromiter(self._index(), _INDEX)
        self._offsets, self._system = index["offset"], self._unnamed_atoms(self.atoms)
        self.length = len(index) + (self.failure is not None)
        self.steps = running(whole_steps(index["step"], index["time"]))
        self.times = running(index["time"])
        if self.steps is None and np.array_equal(index["time"], np.arange(len(index))):
            self.times = None  # cpptraj, given no clock, numbers the frames in the time's place
        if self.steps is not None:
            self.times = lammps_times(self, self.steps, self.times)

    def _index(self) -> Iterator[tuple[int, int, float]]:
        offset, number, end = 0, 0, os.path.getsize(self.path)
        while offset < end or not number:
            start = self._bytes(offset, _LONGEST_HEADER)
            try:
                header = self._header(start.ljust(_LONGEST_HEADER, b"\0"))
                if number and header.atoms != self.atoms:
                    raise ValueError(f"it has {header.atoms} atoms, and not {self.atoms}")
                if header.size > end - offset:
                    raise EOFError("the file ends in it")
            except (ValueError, EOFError) as error:
                if not number:
                    raise
                is_cut = isinstance(error, EOFError) or len(start) < _LONGEST_HEADER
                self.failure = cut_short(self.name, number, None)
                if not is_cut:
                    self.failure = InputError(
                        f"{self.name}: the header of frame {number} is damaged ({error}); "
                        f"keep the frames before it with -n :{number}"
                    )
                return
            self.atoms: int = header.atoms
            self.columns.update(header.columns)
            yield offset, header.step % _WRAP, header.time
            offset, number = offset + header.size, number + 1

    def _bytes(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _parts(self, number: int) -> Parts:
        if self.failure and number == len(self._offsets):
            raise self.failure
        state = self._state(number)
        if self.steps is not None:
            state.step = int(self.steps[number])
        if self.times is not None:
            state.time = float(self.times[number])
            if len(self.times) > 1:
                state.meta["dt"] = float(self.times[1] - self.times[0])
        return Parts(self._system, as_timestep(state, number))

    def _frame(self, columns: dict[str, Array], cell: Array) -> Frame:
        """`cell` has the lattice vectors as rows, in nm."""
        from molrec_bridge.mdanalysis.fields import RAW_DIMENSIONS

        box, raw = _cell(tuple(cell.ravel().tolist()), cell.dtype.itemsize == 4)
        meta = {} if raw is None else {RAW_DIMENSIONS: raw}
        return Frame.of({"atoms": Block.of(columns, self.atoms)}, meta, box)


def whole_steps(stored: Array, times: Array) -> Array:
    """The steps of a run, from their low 32 bits."""
    steps = stored.astype(np.int64)
    jumps = np.diff(steps, prepend=steps[0])
    steps -= _WRAP * np.cumsum(np.sign(jumps) * (np.abs(jumps) > 0.9 * _WRAP))
    steps -= _WRAP * (steps.min() // _WRAP)
    return steps + _WRAP * _wraps_before(steps, times)


def _wraps_before(steps: Array, times: Array) -> int:
    """A late part of a run is told by its times: its true steps times a round timestep."""
    last, time = int(steps[-1]), float(times[-1])
    for wraps in range(_MOST_WRAPS):
        timestep = float(f"{time / (last + wraps * _WRAP or 1):.2g}")
        if not 1e-4 <= timestep < math.inf:
            break
        if np.allclose((steps + wraps * _WRAP) * timestep, times, rtol=2e-7, atol=0):
            return wraps
    return 0


@functools.lru_cache(maxsize=1)
def _cell(numbers: tuple[float, ...], is_single: bool) -> tuple[Box | None, Array | None]:
    """The box, and MDAnalysis's six float32 numbers if the box would not give them back."""
    a, b, c = vectors = numbers[:3], numbers[3:6], numbers[6:]
    lengths = [math.hypot(*vector) for vector in vectors]
    if not any(lengths):
        return None, None
    is_standard = not (a[1] or a[2] or b[2]) and a[0] > 0 and b[1] > 0 and c[2] > 0
    if not (is_standard and is_single):
        return Box(np.transpose(vectors) * 10, None, np.array(lengths) > 0), None
    dimensions = np.array([*lengths, _angle(b, c), _angle(a, c), _angle(a, b)], np.float32)
    dimensions[:3] *= ANGSTROM_PER_NM
    return box_and_raw(dimensions)


def _angle(first: tuple[float, ...], second: tuple[float, ...]) -> float:
    product = first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
    cosine = product / (math.hypot(*first) * math.hypot(*second))
    return math.degrees(math.acos(max(-1.0, min(cosine, 1.0))))


def cell_and_clock(parts: Parts, ts: Timestep) -> tuple[Array, int, float]:
    """What to write in a header. Both formats need a step and a time, so frames may be numbered."""
    cell = np.zeros((3, 3)) if ts.dimensions is None else ts.triclinic_dimensions / 10
    step = ts.frame if parts.state.step is None else parts.state.step
    time = ts.frame if parts.state.time is None else parts.state.time
    return cell, (step + _WRAP // 2) % _WRAP - _WRAP // 2, time
