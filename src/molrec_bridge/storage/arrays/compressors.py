"""The compressors and the checksum. No decoder will produce more than it is allowed to."""

from __future__ import annotations

import bz2
import contextlib
import lzma
import math
import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import google_crc32c
import numpy as np
import zstandard
from numcodecs import LZ4, Blosc
from numpy.typing import NDArray
from pcodec import ChunkConfig, DeltaSpec, ModeSpec, standalone

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdDecompressor
else:
    from backports.zstd import ZstdDecompressor

Buffer = Any  # bytes, or a flat uint8 array
_Coder = TypeVar("_Coder")

# Making a zstd context costs more than coding a small chunk. Each serves one caller at a time.
_idle_compressors: list[zstandard.ZstdCompressor] = []
_idle_decompressors: list[zstandard.ZstdDecompressor] = []
crc32c: Callable[[Buffer], int] = google_crc32c.value
#: The CRC of any bytes followed by their own CRC.
CRC_RESIDUE = 0x48674BC7


class Oversized(Exception):
    """Decoding would give more bytes than allowed. The argument is how many, at least."""


def checksum(data: Buffer) -> bytes:
    return crc32c(data).to_bytes(4, "little")


def is_intact(data: Buffer) -> bool:
    """Whether the bytes end in their own checksum."""
    return crc32c(data) == CRC_RESIDUE


def zstd(data: Buffer) -> bytes:
    """One zstd frame. Each row of a two-dimensional array, as `shuffle` gives, starts a block.

    Shuffled planes are each noise or nearly constant. Coded apart, they are 7% smaller, and
    decode twice as fast.
    """
    # Higher levels save at most 5% on coordinates, at a much lower speed.
    compressor = _borrow(_idle_compressors) or zstandard.ZstdCompressor(level=1)
    if isinstance(data, np.ndarray) and data.ndim == 2:
        stream, pieces = compressor.compressobj(data.size), []
        for plane in data:
            pieces.append(stream.compress(plane))
            pieces.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        frame = b"".join([*pieces, stream.flush()])
    else:
        frame = compressor.compress(data)
    _idle_compressors.append(compressor)
    return frame


def _borrow(idle: list[_Coder]) -> _Coder | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def shuffle(data: Buffer, width: int) -> Buffer:
    """The first bytes of all values, then their second bytes, and so on: one plane a row."""
    return np.ascontiguousarray(np.frombuffer(data, np.uint8).reshape(-1, width).T)


def unshuffle(data: Buffer, width: int) -> Buffer:
    planes = np.frombuffer(data, np.uint8).reshape(width, -1)
    values = np.empty(planes.shape[::-1], np.uint8)
    # Plane by plane is twice as fast as one transposed copy, and as numcodecs.
    for index in range(width):
        values[:, index] = planes[index]
    return values.reshape(-1)


def _allow(size: int, most: int) -> None:
    if size > most:
        raise Oversized(size)


def unzstd(data: Buffer, most: int) -> Buffer:
    # Nearly every chunk is one frame that states its size. `zstandard` decodes that with a context
    # that it used before, which for small chunks is three times as fast, but can bound no other.
    if 0 < zstandard.frame_content_size(data) <= most:
        decompressor = _borrow(_idle_decompressors) or zstandard.ZstdDecompressor()
        with contextlib.suppress(zstandard.ZstdError):
            decoded = decompressor.decompress(data, allow_extra_data=False)
            _idle_decompressors.append(decompressor)
            return decoded
    return _streamed(ZstdDecompressor)(data, most)


def unzstd_all(frames: list[bytes], most: int) -> list[bytes]:
    """Many tiny frames that each state their size, at less cost for each than `unzstd` has."""
    sizes = list(map(zstandard.frame_content_size, frames))
    if min(sizes) < 1 or max(sizes) > most:
        raise Oversized(max(sizes))
    return list(map(zstandard.ZstdDecompressor().decompress, frames))


def _streamed(start: Callable[[], Any]) -> Callable[[Buffer, int], Buffer]:
    """A decoder of one stream or several, each by a decompressor as the standard library has."""

    def decode(data: Buffer, most: int) -> Buffer:
        decoded = bytearray()
        while len(data):
            stream = start()
            decoded += stream.decompress(data, most + 1 - len(decoded))
            _allow(len(decoded), most)
            if not stream.eof:
                raise ValueError("the compressed stream is cut short")
            data = stream.unused_data
        return bytes(decoded)

    return decode


def unblosc(data: Buffer, most: int) -> Buffer:
    size, _, stored = np.frombuffer(data[4:16], "<u4").tolist()
    _allow(size, most)
    if stored != len(data):
        raise ValueError("the blosc frame does not fill its chunk")
    return Blosc().decode(data)


def unlz4(data: Buffer, most: int) -> Buffer:
    _allow(int.from_bytes(data[:4], "little"), most)
    return LZ4().decode(data)


def verified(data: Buffer, most: int) -> Buffer:
    data = bytes(data)
    if not is_intact(data):
        raise ValueError("checksum mismatch")
    return memoryview(data)[:-4]


ungzip = _streamed(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS))
unzlib = _streamed(zlib.decompressobj)
unbz2 = _streamed(bz2.BZ2Decompressor)
unlzma = _streamed(lzma.LZMADecompressor)


#: Above this, a chunk is under 1% smaller and takes half as long again to encode.
PCODEC_LEVEL = 6
_SAMPLES, _FEWEST_SAMPLES = 64, 16
#: The spacings that text, XTC and the option `precision` leave, coarsest first.
_GRIDS = np.array(sorted({*10.0 ** -np.arange(11), *2.0 ** -np.arange(17)}, reverse=True))


def pcodec(values: NDArray[Any]) -> bytes:
    """Encode exactly. What is guessed here about the numbers bears only on size and speed."""
    flat = values.ravel()
    # pcodec's own search takes a third of its time, and settles for a worse spacing than ours.
    mode, delta = ModeSpec.classic(), DeltaSpec.auto()
    if flat.dtype.kind == "f":
        mode, delta = _float_hints(flat)
    config = ChunkConfig(compression_level=PCODEC_LEVEL, mode_spec=mode, delta_spec=delta)
    return bytes(standalone.simple_compress(flat, config))


def _float_hints(flat: NDArray[Any]) -> tuple[ModeSpec, DeltaSpec]:
    with np.errstate(all="ignore"):
        sample, following = _neighbours(flat)
        spacing = _spacing(sample)
        if spacing is None:
            return ModeSpec.auto(), DeltaSpec.auto()
        is_smooth = _is_smooth(sample, following, spacing)
    delta = DeltaSpec.try_consecutive(1) if is_smooth else DeltaSpec.auto()
    return ModeSpec.try_float_mult(spacing), delta


def _neighbours(flat: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Finite numbers from all over a chunk, and the ones that follow them."""
    step = flat.size // _SAMPLES | 1  # odd, so as not to fall in step with a tile's frames
    sample, following = flat[:-1:step], flat[1::step]
    is_finite = np.isfinite(sample) & np.isfinite(following)
    return sample[is_finite], following[is_finite]


def _spacing(sample: NDArray[Any]) -> float | None:
    """The spacing of the coarsest grid that the numbers lie on, to within their rounding."""
    if np.count_nonzero(sample) < _FEWEST_SAMPLES:
        return None
    rounding = 2 * float(np.finfo(sample.dtype).eps)
    # Every number lies on a grid that is nearly as fine as its rounding.
    grids = _GRIDS[4 * rounding * float(np.abs(sample).max()) < _GRIDS]
    multiples = sample / grids[:, None]
    fits = (np.abs(multiples - np.rint(multiples)) <= rounding * np.abs(multiples)).all(axis=1)
    if not fits.any():
        return None
    coarsest = fits.argmax()
    whole = np.rint(multiples[coarsest]).astype(sample.dtype)
    # A change of unit, as from XTC's nanometres, leaves the spacing off by its last bit.
    nominal = grids[coarsest].astype(sample.dtype)
    candidates = np.nextafter(nominal, np.array([nominal, np.inf, 0], sample.dtype))
    exact = (whole * candidates[:, None] == sample).sum(axis=1)
    return float(candidates[exact.argmax()])


def _is_smooth(sample: NDArray[Any], following: NDArray[Any], spacing: float) -> bool:
    """Whether the steps between neighbours take fewer bits than the numbers themselves."""
    wide = sample.astype(np.float64)
    step_bits = np.log2(spacing + np.abs(following - wide)).sum()
    return bool(step_bits < np.log2(spacing + np.abs(wide - wide.mean())).sum())


def unpcodec(data: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode into an array of the chunk's size, so that the stream cannot ask for more."""
    values = np.empty(math.prod(shape), dtype)
    progress = standalone.simple_decompress_into(bytes(data), values)
    if progress.n_processed != values.size or not progress.finished:
        raise ValueError(f"the pcodec stream does not hold {values.size} numbers")
    values.flags.writeable = False
    return values.reshape(shape)
