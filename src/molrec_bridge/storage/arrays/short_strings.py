"""Strings of one or two bytes, such as elements, read a shard at a time and never made objects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.arrays import compressors, shards
from molrec_bridge.storage.arrays.array import StoredArray

_PIPELINE = ["vlen-utf8", "zstd", "crc32c"]
# In `vlen-utf8`, a chunk starts with its number of strings, and each string with its length.
_PREFIX = 4
_MOST_BYTES = 4 << 20


class ShortStrings(NamedTuple):
    """Whole chunks from `first_chunk` on, as `words[codes]`."""

    first_chunk: int
    codes: NDArray[np.uint16]
    words: list[str]


def short_strings(array: StoredArray, chunk: int) -> ShortStrings | None:
    """The full chunks of the shard that has `chunk`.

    None if they are anything else, or are amiss, so that the array must read them or say why not.
    """
    if len(array.shape) != 1 or array.codec_names != _PIPELINE:
        return None
    shard = array.take_shard(chunk)
    if shard is None:
        return None
    rows, per_shard = array.chunks[0], len(shard.entries) // shards.ENTRY.size
    first = chunk - chunk % per_shard
    entries = list(shards.ENTRY.iter_unpack(shard.entries))[: array.shape[0] // rows - first]
    end = max((start + length for start, length in entries), default=0)
    largest_chunk = _PREFIX + rows * (_PREFIX + 2)
    if not 0 < end <= _MOST_BYTES or largest_chunk * len(entries) > _MOST_BYTES:
        return None
    try:
        data = shard.blob.read(0, end)
        checked = (compressors.verified(data[at : at + size], end) for at, size in entries)
        chunks = [compressors.unzstd(piece, largest_chunk) for piece in checked]
        return ShortStrings(first, *_parsed(chunks, rows))
    except Exception:  # each compressor fails in a way of its own
        return None


def _parsed(chunks: list[bytes], rows: int) -> tuple[NDArray[np.uint16], list[str]]:
    if {chunk[:_PREFIX] for chunk in chunks} != {rows.to_bytes(_PREFIX, "little")}:
        raise ValueError("wrong number of strings")
    # One byte more, so that the last string has a second byte to look at.
    data = np.frombuffer(b"".join([*(chunk[_PREFIX:] for chunk in chunks), b"\0"]), np.uint8)
    # Text has no bytes 1 and 2, so these are the lengths. The checks below make sure of it.
    starts = np.flatnonzero((data == 1) | (data == 2))
    lengths = data[starts]
    bounds = np.cumsum([0, *(len(chunk) - _PREFIX for chunk in chunks)])
    all_bounds = np.append(starts, len(data) - 1)
    if not (
        len(starts) == rows * len(chunks)
        and np.array_equal(all_bounds[::rows], bounds)
        and np.array_equal(np.diff(all_bounds), lengths + _PREFIX)
        and not (data[1:][starts] | data[2:][starts] | data[3:][starts]).any()
        and np.count_nonzero(data) == len(starts) + lengths.sum()
    ):
        raise ValueError("not all the strings are short")
    second = data[_PREFIX + 1 :][starts] * (lengths == 2)
    pairs = data[_PREFIX:][starts] | second.astype(np.uint16) << np.uint16(8)
    different = np.flatnonzero(np.bincount(pairs))
    code_of_pair = np.zeros(different[-1] + 1, np.uint16)
    code_of_pair[different] = np.arange(len(different))
    words = [pair.to_bytes(2, "little").rstrip(b"\0").decode() for pair in different.tolist()]
    return code_of_pair.take(pairs), words
