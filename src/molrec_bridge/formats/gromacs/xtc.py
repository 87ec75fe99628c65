"""XTC files. MDAnalysis packs and unpacks the positions, and trusts what it is given."""

from __future__ import annotations

import itertools
import math
import os
import shutil
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import MDANALYSIS, Format, OutputFile, Stream
from molrec_bridge.formats.gromacs.xdr import ANGSTROM_PER_NM, Header, XdrSource, cell_and_clock
from molrec_bridge.formats.timesteps import require, timesteps
from molrec_bridge.model import Array, Frame
from molrec_bridge.model.quantities import POSITION

_MAGIC = 1995
#: The magic number, the number of atoms, step and time, the cell, and the number of atoms again.
_HEADER = struct.Struct(">3if36xi")
#: The precision, the least and the greatest of each integer, the bits of a small step, the bytes.
_PACKING = struct.Struct(">f3i3iii")
#: Frames with so few atoms are not compressed.
_FEW_ATOMS = 9
#: How many bits a small step may take.
_SMALL_BITS = range(9, 73)
#: Values for each nm. The first is GROMACS's default, and the last is all that a float32 has.
_PRECISIONS = (1e3, 1e4, 1e5, 1e6)


class _Packing(NamedTuple):
    precision: float
    #: The least x, y and z, and the greatest, as integers.
    bounds: list[int]
    #: The bits of a full position and of the first small step, and the bytes of all positions.
    bits: tuple[int, int]
    length: int


def _packing(start: bytes) -> _Packing:
    precision, *bounds, small_bits, length = _PACKING.unpack_from(start, _HEADER.size)
    sizes = [high - low + 1 for low, high in zip(bounds[:3], bounds[3:], strict=True)]
    if not (0 < precision < math.inf and min(sizes) > 0):
        raise ValueError("its precision or its bounds are impossible")
    factors = sizes if max(sizes) >= 2**24 else [math.prod(sizes)]
    return _Packing(precision, bounds, (sum(map(int.bit_length, factors)), small_bits), length)


def _check_bounds(rows: Array, packing: _Packing) -> None:
    """XTC has no checksum, but damage seldom leaves the outermost atoms where they were."""
    found = rows.min(axis=1).tolist() + rows.max(axis=1).tolist()
    for position, bound in zip(found, packing.bounds, strict=True):
        if not math.isclose(position * packing.precision / 10, bound, rel_tol=1e-6, abs_tol=0.5):
            raise ValueError("its positions do not have the bounds that its header states")


def _check_packed(packed: bytes, atoms: int, full_bits: int, small_bits: int) -> None:
    """Follow the bits without decoding them. Each full position leads a run of small steps."""
    place = run = 0
    while atoms > 0 and _SMALL_BITS.start <= small_bits <= _SMALL_BITS.stop:
        place += full_bits
        # One bit says whether five follow, with a new length of run and a change of `small_bits`.
        pair = packed[place // 8 : place // 8 + 2].ljust(2, b"\0")
        is_new, code = divmod(int.from_bytes(pair) >> (10 - place % 8) & 63, 32)
        run, change = divmod(code, 3) if is_new else (run, 1)
        place += 1 + 5 * is_new + run * small_bits
        small_bits += change - 1
        atoms -= 1 + run
    if atoms or math.ceil(place / 8) != len(packed):
        raise ValueError("its packed positions do not agree with its header")


class XtcSource(XdrSource):
    def _set_up(self) -> None:
        from MDAnalysis.lib.formats.libmdaxdr import XTCFile

        super()._set_up()
        self._decoder = self.job.cleanup.enter_context(XTCFile(self.path))
        self._decoder.set_offsets(self._offsets.copy())
        self._checked: set[tuple[int, int]] = set()

    def _header(self, start: bytes) -> Header:
        magic, atoms, step, time, again = _HEADER.unpack_from(start)
        if magic != _MAGIC or not 0 < atoms == again:
            raise ValueError("it does not begin as an XTC frame does")
        if atoms <= _FEW_ATOMS:
            return Header(step, time, atoms, POSITION, _HEADER.size + 12 * atoms)
        length = _packing(start).length
        if not 0 < length <= 13 * atoms:
            raise ValueError(f"it claims {length:,} bytes for {atoms} atoms")
        size = _HEADER.size + _PACKING.size + length + -length % 4
        return Header(step, time, atoms, POSITION, size)

    def _state(self, number: int) -> Frame:
        packing = self._checked_packing(number) if self.atoms > _FEW_ATOMS else None
        if self._decoder.tell() != number:
            self._decoder.seek(number)
        frame = self._decoder.read()
        rows = np.multiply(frame.x.T, ANGSTROM_PER_NM, order="C")
        if packing is not None:
            _check_bounds(rows, packing)
        return self._frame(dict(zip(POSITION, rows, strict=True)), frame.box)

    def _checked_packing(self, number: int) -> _Packing:
        """Wrong numbers of bits can crash the decoder. A run has few, and each is tried once."""
        packing = _packing(self._bytes(self._offsets[number], _HEADER.size + _PACKING.size))
        # A wrong length is one cause for finding no header after a frame.
        is_suspect = self.failure is not None and number == len(self._offsets) - 1
        if is_suspect or packing.bits not in self._checked:
            _check_packed(self._file.read(packing.length), self.atoms, *packing.bits)
            self._checked.add(packing.bits)
        return packing


def _precision_of(positions: Array, least: float) -> float:
    """The coarsest grid that the positions, in nm, lie on as far as a float32 tells."""
    rounding = 2 * np.finfo(np.float32).eps * np.abs(positions).max()
    for precision in _PRECISIONS[_PRECISIONS.index(least) :]:
        scaled = positions * precision
        if np.abs(scaled - np.rint(scaled)).max() <= rounding * precision:
            break
    return precision


def _with_precisions(
    file: OutputFile, stream: Stream
) -> Iterator[tuple[float, Array, Array, int, float]]:
    asked = file.job.options.group_precisions().get("positions")
    precision = 10 / asked if asked else _PRECISIONS[0]
    for parts, ts in timesteps(file, stream):
        require(["positions"], ts, file)
        positions = ts.positions.astype(np.float64) / 10
        needed = precision if asked else _precision_of(positions, precision)
        if not np.abs(positions).max() * needed < 2**30:
            raise InputError(
                f"frame {ts.frame} has positions that are too large for XTC, or not finite; "
                f"keep the frames before it with -n :{ts.frame}, or write TRR"
            )
        precision = needed
        yield precision, positions, *cell_and_clock(parts, ts)


def write_xtc(file: OutputFile, stream: Stream) -> None:
    from MDAnalysis.lib.formats.libmdaxdr import XTCFile

    # Each frame states its precision, but MDAnalysis allows a file only one.
    piece = file.path + ".piece"
    with open(file.path, "wb") as output:
        for precision, frames in itertools.groupby(_with_precisions(file, stream), lambda f: f[0]):
            with XTCFile(piece, "w") as encoder:
                for _, *frame in frames:
                    encoder.write(*frame, precision)
            with open(piece, "rb") as written:
                shutil.copyfileobj(written, output)
            os.unlink(piece)


XTC = Format(
    MDANALYSIS,
    "XTC",
    "GROMACS XTC",
    suffixes=("xtc",),
    reader=XtcSource,
    writer=write_xtc,
    binary=True,
    bare=True,
    checked_by="tests/engines/test_trajectories.py::test_gromacs_reads_long_runs_as_we_do",
    checked_against="gmx dump, MDTraj",
    note="Written with all the digits that the positions have.",
)
