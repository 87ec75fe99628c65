"""TRR files, in single or double precision. Any frame may lack any of its arrays."""

from __future__ import annotations

import itertools
import struct

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format, OutputFile, Stream
from molrec_bridge.formats.gromacs.xdr import Header, XdrSource, cell_and_clock
from molrec_bridge.formats.timesteps import arrays_in, timesteps
from molrec_bridge.model import Array, Frame
from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY

_SIGN = struct.pack(">3i12s", 1993, 13, 12, b"GMX_trn_file")
#: Ten sizes in bytes, then the number of atoms, the step, and a number that is no longer used.
_COUNTS = struct.Struct(">13i")
_NUMBERS_START = len(_SIGN) + _COUNTS.size
#: Each array's columns, and what takes it from nm to Å.
_ARRAYS = {"positions": (POSITION, 10.0), "velocities": (VELOCITY, 10.0), "forces": (FORCE, 0.1)}


def _layout(start: bytes) -> tuple[list[int], int, int, str]:
    """The sizes of a frame's parts, its number of atoms, its step and the dtype of its numbers."""
    *sizes, atoms, step, _ = _COUNTS.unpack_from(start, len(_SIGN))
    if start[:4] != _SIGN[:4] or atoms < 1:
        raise ValueError("it does not begin as a TRR frame does")
    # The box, the virial and the pressure are the third to fifth, and the arrays the last three.
    counts = 0, 0, 9, 9, 9, 0, 0, *[3 * atoms] * 3
    for width in (4, 8):
        if all(size in (0, width * count) for size, count in zip(sizes, counts, strict=True)):
            return sizes, atoms, step, f">f{width}"
    raise ValueError(f"its sizes do not fit {atoms} atoms")


class TrrSource(XdrSource):
    def _header(self, start: bytes) -> Header:
        sizes, atoms, step, dtype = _layout(start)
        time_and_lambda = np.frombuffer(start, dtype, 2, _NUMBERS_START)
        arrays = zip(_ARRAYS.values(), sizes[7:], strict=True)
        columns = tuple(name for (names, _), size in arrays if size for name in names)
        size = _NUMBERS_START + time_and_lambda.nbytes + sum(sizes)
        return Header(step, float(time_and_lambda[0]), atoms, columns, size)

    def _state(self, number: int) -> Frame:
        sizes, _, _, dtype = _layout(self._bytes(self._offsets[number], _NUMBERS_START))
        width = np.dtype(dtype).itemsize
        numbers = np.frombuffer(self._file.read(2 * width + sum(sizes)), dtype)
        edges = itertools.accumulate((size // width for size in sizes), initial=2)
        parts = [numbers[start:stop] for start, stop in itertools.pairwise(edges)]
        columns: dict[str, Array] = {}
        for (names, scale), values in zip(_ARRAYS.values(), parts[7:], strict=True):
            if len(values):
                rows = np.multiply(values.reshape(-1, 3).T, scale, order="C")
                columns |= dict(zip(names, rows, strict=True))
        state = self._frame(columns, parts[2] if sizes[2] else np.zeros(9))
        state.meta["lambda"] = float(numbers[1])
        return state


def write_trr(file: OutputFile, stream: Stream) -> None:
    with open(file.path, "wb") as output:
        for parts, ts in timesteps(file, stream):
            cell, step, time = cell_and_clock(parts, ts)
            arrays = [
                getattr(ts, name) / scale if name in arrays_in(ts) else np.empty(0)
                for name, (_, scale) in _ARRAYS.items()
            ]
            sizes = 0, 0, 36, 0, 0, 0, 0, *(4 * array.size for array in arrays)
            output.write(_SIGN + _COUNTS.pack(*sizes, ts.n_atoms, step, 0))
            for numbers in ([time, ts.data.get("lambda", 0)], cell, *arrays):
                output.write(np.asarray(numbers, ">f4").tobytes())


TRR = Format(
    MDANALYSIS,
    "TRR",
    "GROMACS TRR",
    suffixes=("trr",),
    recognises=lambda file: file.start.startswith(_SIGN),
    reader=TrrSource,
    writer=write_trr,
    binary=True,
    bare=True,
    checked_by="tests/engines/test_trajectories.py::test_gromacs_reads_long_runs_as_we_do",
    checked_against="gmx dump, MDTraj",
)
