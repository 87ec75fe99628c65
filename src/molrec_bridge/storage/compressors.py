"""Byte-to-byte codecs, none of which will produce more than it is allowed to."""

from __future__ import annotations

import bz2
import lzma
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import google_crc32c
import numpy as np
import zstandard
from numcodecs import LZ4, Blosc

Buffer = Any  # bytes, or a flat uint8 array
Context = TypeVar("Context")

# Making a zstd context costs more than coding a small chunk. Each serves one caller at a time.
_idle_compressors: list[zstandard.ZstdCompressor] = []
_idle_decompressors: list[zstandard.ZstdDecompressor] = []
# The CRC of any bytes followed by their own CRC.
_CRC_RESIDUE = 0x48674BC7


class Oversized(Exception):
    """Decoding would give more bytes than allowed. The argument is how many, at least."""


def checksum(data: Buffer) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def is_intact(data: bytes) -> bool:
    """Whether the bytes end in their own checksum."""
    return bool(google_crc32c.value(data) == _CRC_RESIDUE)


def compress(data: Buffer, planes: int = 1) -> bytes:
    """One zstd frame, in which each of the data's equal `planes` starts a block.

    Shuffled planes are each noise or nearly constant. Coded apart, they are 7% smaller, and
    decode twice as fast.
    """
    # Higher levels save at most 5% on coordinates, at a much lower speed.
    compressor = _borrow(_idle_compressors) or zstandard.ZstdCompressor(level=1)
    if planes == 1:
        frame = compressor.compress(data)
    else:
        stream, length, pieces = compressor.compressobj(len(data)), len(data) // planes, []
        for start in range(0, len(data), length):
            pieces.append(stream.compress(memoryview(data)[start : start + length]))
            pieces.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        frame = b"".join([*pieces, stream.flush()])
    _idle_compressors.append(compressor)
    return frame


def _borrow(idle: list[Context]) -> Context | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def shuffle(data: Buffer, width: int) -> bytes:
    return np.frombuffer(data, np.uint8).reshape(-1, width).T.tobytes()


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


def _unzstd(data: Buffer, most: int) -> Buffer:
    size = zstandard.get_frame_parameters(data).content_size
    if size == zstandard.CONTENTSIZE_UNKNOWN:
        size = _bound_of_streamed(bytes(data), most)
    else:
        _allow(size, most)
    decompressor = _borrow(_idle_decompressors) or zstandard.ZstdDecompressor()
    decoded = decompressor.decompress(data, size, allow_extra_data=False)
    _idle_decompressors.append(decompressor)
    return decoded


def _bound_of_streamed(frame: bytes, most: int) -> int:
    """A streamed zstd frame states no size, but each of its blocks is bounded."""
    start, bound, last = zstandard.frame_header_size(frame), 1, 0
    while not last and start < len(frame):
        header = int.from_bytes(frame[start : start + 3], "little")
        last, kind, length = header & 1, header >> 1 & 3, header >> 3
        bound += zstandard.BLOCKSIZE_MAX if kind == 2 else length
        start += 3 + (1 if kind == 1 else length)
        _allow(bound, 2 * most + 2 * zstandard.BLOCKSIZE_MAX)
    if start + 4 * zstandard.get_frame_parameters(frame).has_checksum != len(frame):
        raise ValueError("the zstd frame does not fill its chunk")
    return bound


def _streamed(start: Callable[[], Any]) -> Callable[[Buffer, int], Buffer]:
    def decode(data: Buffer, most: int) -> Buffer:
        stream = start()
        decoded = stream.decompress(data, most + 1)
        _allow(len(decoded), most)
        if not stream.eof:
            raise ValueError("the compressed stream is cut short")
        return decoded

    return decode


def _unblosc(data: Buffer, most: int) -> Buffer:
    size, _, stored = np.frombuffer(data[4:16], "<u4").tolist()
    _allow(size, most)
    if stored != len(data):
        raise ValueError("the blosc frame does not fill its chunk")
    return Blosc().decode(data)


def _unlz4(data: Buffer, most: int) -> Buffer:
    _allow(int.from_bytes(data[:4], "little"), most)
    return LZ4().decode(data)


def _verified(data: Buffer, most: int) -> Buffer:
    data = bytes(data)
    if not is_intact(data):
        raise ValueError("checksum mismatch")
    return memoryview(data)[:-4]


#: Each takes the stored bytes and the most bytes that it may return.
DECODERS: dict[str, Callable[[Buffer, int], Buffer]] = {
    "crc32c": _verified,
    "zstd": _unzstd,
    "gzip": _streamed(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS)),
    "blosc": _unblosc,
    "numcodecs.zlib": _streamed(zlib.decompressobj),
    "numcodecs.bz2": _streamed(bz2.BZ2Decompressor),
    "numcodecs.lzma": _streamed(lzma.LZMADecompressor),
    "numcodecs.lz4": _unlz4,
}
DECODERS |= {f"numcodecs.{name}": DECODERS[name] for name in ("zstd", "gzip", "blosc")}
