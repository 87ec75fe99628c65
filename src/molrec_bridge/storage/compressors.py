"""Byte-to-byte codecs, none of which will produce more than it is allowed to."""

from __future__ import annotations

import bz2
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import LZ4, Blosc, zstd

Buffer = Any  # bytes, or a flat uint8 array

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_BLOCK = 128 << 10
# The CRC of any bytes followed by their own CRC.
_CRC_RESIDUE = 0x48674BC7


class Oversized(Exception):
    """Decoding would give more bytes than allowed. The argument is how many, at least."""


def checksum(data: Buffer) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def is_intact(data: bytes) -> bool:
    """Whether the bytes end in their own checksum."""
    return bool(google_crc32c.value(data) == _CRC_RESIDUE)


def compress(data: Buffer) -> bytes:
    # Higher levels save at most 5% on coordinates, at a much lower speed.
    return bytes(zstd.compress(data, 1))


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
    head = bytes(data[:18])
    if head[:4] != _ZSTD_MAGIC:
        raise ValueError("not a zstd frame")
    flags = head[4]
    single_segment = flags >> 5 & 1
    start = 5 + (not single_segment) + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    if width:
        size = int.from_bytes(head[start : start + width], "little") + 256 * (width == 2)
        _allow(size, most)
        # A buffer of the stated size also stops further frames from adding to it.
        return zstd.decompress(data, np.empty(size, np.uint8))
    # A streamed frame states no size, but each of its blocks is bounded.
    data, bound, last = bytes(data), 0, 0
    while not last and start < len(data):
        header = int.from_bytes(data[start : start + 3], "little")
        last, kind, length = header & 1, header >> 1 & 3, header >> 3
        bound += _ZSTD_BLOCK if kind == 2 else length
        start += 3 + (1 if kind == 1 else length)
        _allow(bound, 2 * most + _ZSTD_BLOCK)
    if start + (flags & 4) != len(data):
        raise ValueError("the zstd frame does not fill its chunk")
    return zstd.decompress(data)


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
