"""The compressors and the checksum. No decoder will produce more than it is allowed to."""

from __future__ import annotations

import bz2
import contextlib
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import google_crc32c
import numpy as np
import zstandard
from numcodecs import LZ4, Blosc
from numpy.typing import NDArray

Buffer = Any  # bytes, or a flat uint8 array
Context = TypeVar("Context")

# Making a zstd context costs more than coding a small chunk. Each serves one caller at a time.
_idle_compressors: list[zstandard.ZstdCompressor] = []
_idle_decompressors: list[zstandard.ZstdDecompressor] = []
# The CRC of any bytes followed by their own CRC.
_CRC_RESIDUE = 0x48674BC7
_SKIPPABLE_MAGIC = 0x184D2A5
_REPEATED_BYTE_BLOCK, _COMPRESSED_BLOCK = 1, 2


class Oversized(Exception):
    """Decoding would give more bytes than allowed. The argument is how many, at least."""


def checksum(data: Buffer) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def is_intact(data: Buffer) -> bool:
    """Whether the bytes end in their own checksum."""
    return bool(google_crc32c.value(data) == _CRC_RESIDUE)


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


def _borrow(idle: list[Context]) -> Context | None:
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
    decompressor = _borrow(_idle_decompressors) or zstandard.ZstdDecompressor()
    decoded = None
    size = zstandard.frame_content_size(data)
    if 0 < size <= most:
        # Nearly every chunk is one frame that states its size. This refuses any other.
        with contextlib.suppress(zstandard.ZstdError):
            decoded = decompressor.decompress(data, allow_extra_data=False)
    if decoded is None:
        pieces, total = [], 0
        for frame, bound in _zstd_frames(memoryview(data), most):
            pieces.append(decompressor.decompress(frame, bound))
            total += len(pieces[-1])
            _allow(total, most)
        decoded = b"".join(pieces)
    _idle_decompressors.append(decompressor)
    return decoded


def _zstd_frames(data: memoryview, most: int) -> Iterator[tuple[memoryview, int]]:
    """Each frame that holds data, with a bound on its decoded size. RFC 8878 has the layout."""
    while data:
        if int.from_bytes(data[:4], "little") >> 4 == _SKIPPABLE_MAGIC:
            end, bound = 8 + int.from_bytes(data[4:8], "little"), 0
        else:
            end, bound = _measure_zstd_frame(data, most)
        if end > len(data):
            raise ValueError("the zstd frame is cut short")
        if bound:
            yield data[:end], bound
        data = data[end:]


def _measure_zstd_frame(data: memoryview, most: int) -> tuple[int, int]:
    """Where the first frame ends, and the most that it decodes to."""
    parameters = zstandard.get_frame_parameters(data)
    end, bound, is_last = zstandard.frame_header_size(data), 0, False
    while not is_last and end <= len(data):
        header = int.from_bytes(data[end : end + 3], "little")
        is_last, kind, length = bool(header & 1), header >> 1 & 3, header >> 3
        bound += zstandard.BLOCKSIZE_MAX if kind == _COMPRESSED_BLOCK else length
        end += 3 + (1 if kind == _REPEATED_BYTE_BLOCK else length)
    if parameters.content_size == zstandard.CONTENTSIZE_UNKNOWN:
        # A streamed frame states no size, and the bound from its blocks is a loose one.
        _allow(bound, 2 * most + 2 * zstandard.BLOCKSIZE_MAX)
    else:
        bound = parameters.content_size
        _allow(bound, most)
    return end + 4 * parameters.has_checksum, bound


def _streamed(start: Callable[[], Any]) -> Callable[[Buffer, int], Buffer]:
    def decode(data: Buffer, most: int) -> Buffer:
        stream = start()
        decoded = stream.decompress(data, most + 1)
        _allow(len(decoded), most)
        if not stream.eof:
            raise ValueError("the compressed stream is cut short")
        return decoded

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
    from pcodec import ChunkConfig, DeltaSpec, ModeSpec, standalone

    flat = values.ravel()
    # pcodec's own search takes a third of its time, and settles for a worse spacing than ours.
    mode, delta = ModeSpec.auto(), DeltaSpec.auto()
    with np.errstate(all="ignore"):
        sample, following = _neighbours(flat)
        spacing = _spacing(sample)
        if spacing is not None:
            mode = ModeSpec.try_float_mult(spacing)
            if _is_smooth(sample, following, spacing):
                delta = DeltaSpec.try_consecutive(1)
    config = ChunkConfig(compression_level=PCODEC_LEVEL, mode_spec=mode, delta_spec=delta)
    return bytes(standalone.simple_compress(flat, config))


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
    from pcodec import standalone

    values = np.empty(math.prod(shape), dtype)
    progress = standalone.simple_decompress_into(bytes(data), values)
    if progress.n_processed != values.size or not progress.finished:
        raise ValueError(f"the pcodec stream does not hold {values.size} numbers")
    values.flags.writeable = False
    return values.reshape(shape)
