"""Runs of rows, and the decoded copies of columns that shuffled runs are taken from."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.model import Array
from molrec_bridge.model.block import expanded
from molrec_bridge.storage.arrays import compressors, shards
from molrec_bridge.storage.arrays.array import StoredArray

# Among more runs than this, it pays to join those that adjoin.
_FEW_RUNS = 256
_MOST_CHARACTERS = 1 << 20
_STRING_CODECS = ["vlen-utf8", "zstd", "crc32c"]
# In `vlen-utf8`, a chunk starts with its number of strings, and each string with its length.
_PREFIX = 4
_MOST_SHARD_BYTES = 4 << 20


class Pieces(NamedTuple):
    """Runs cut at the ends of chunks: piece i is the rows `lows[i]:highs[i]` of `chunks[i]`."""

    chunks: Array
    lows: Array
    highs: Array


class Runs:
    """`counts[i]` rows from `starts[i]`, for each i in turn. Without `counts`, single rows.

    A batch is small, so each call of NumPy counts, and nothing is worked out twice.
    """

    def __init__(self, starts: Array, counts: Array | None = None) -> None:
        if counts is not None and np.count_nonzero(counts) < len(counts):
            starts, counts = starts[counts > 0], counts[counts > 0]
        self._starts, self._counts = starts, counts
        self._stops = starts + (1 if counts is None else counts)
        self._rows = starts if counts is None else None
        self._pieces: dict[tuple[int, int], Pieces] = {}
        self.total = len(starts) if counts is None else int(np.add.reduce(counts))
        #: How many rows a column needs to have them all.
        self.end = int(self._stops[self._stops.argmax()]) if self.total else 0

    @property
    def rows(self) -> Array:
        """The number of every row."""
        if self._rows is None:
            assert self._counts is not None
            self._rows = expanded(self._stops, self._counts)
        return self._rows

    @property
    def is_one_run(self) -> bool:
        if not self.total or self._starts[0] + self.total != self._stops[-1]:
            return False
        return bool((self._starts[1:] == self._stops[:-1]).all())

    def pieces(self, chunk_rows: int, row_bytes: int = 1) -> Pieces:
        """With `row_bytes`, the bounds are in bytes."""
        key = chunk_rows, row_bytes
        if key not in self._pieces:
            chunks, lows, highs = self._cut(chunk_rows)
            self._pieces[key] = Pieces(chunks, lows * row_bytes, highs * row_bytes)
        return self._pieces[key]

    def _cut(self, chunk_rows: int) -> Pieces:
        starts, stops = self._starts, self._stops
        if len(starts) > _FEW_RUNS:
            is_break = starts[1:] != stops[:-1]
            starts, stops = starts[np.append(True, is_break)], stops[np.append(is_break, True)]
        elif self._counts is None:
            chunks, lows = np.divmod(starts, chunk_rows)
            return Pieces(chunks, lows, lows + 1)
        ends = (stops + (chunk_rows - 1)) // chunk_rows
        touched = ends - starts // chunk_rows
        chunks = expanded(ends, touched)
        first_rows = chunks * chunk_rows
        lows = np.maximum(starts.repeat(touched) - first_rows, 0)
        return Pieces(chunks, lows, np.minimum(stops.repeat(touched) - first_rows, chunk_rows))


class Coded(NamedTuple):
    """Strings as `words[codes]`. Some of the words may not occur."""

    codes: Array
    words: Array

    @classmethod
    def of(cls, strings: Array) -> Coded:
        vocabulary = Vocabulary()
        return cls(vocabulary.encode(strings), vocabulary.words())


class Vocabulary:
    """Numbers strings in the order in which they are met."""

    def __init__(self) -> None:
        # Adding a word is one step to the interpreter, so threads need no lock.
        self._codes: dict[str, int] = defaultdict(itertools.count().__next__)
        self._words: Array = np.empty(0, object)

    def encode(self, strings: Array) -> Array:
        items = strings.ravel().tolist()
        if items and items[0] is items[-1] and items.count(items[0]) == len(items):
            return np.full(strings.shape, self._codes[items[0]], np.intp)
        codes = map(self._codes.__getitem__, items)
        return np.fromiter(codes, np.intp, strings.size).reshape(strings.shape)

    def words(self) -> Array:
        words = self._words
        if len(words) != len(self._codes):
            words = self._words = np.array(list(self._codes), object)
        return words

    def __len__(self) -> int:
        return len(self._codes)


class HeldRows:
    """A whole column, filled in as its chunks are needed. Untouched pages cost no memory.

    Strings are held as codes of the given dtype, for as long as there are few different ones.
    """

    def __init__(
        self, array: StoredArray, shape: tuple[int, ...], dtype: np.dtype[Any], chunk_rows: int
    ) -> None:
        self._array, self._chunk_rows = array, chunk_rows
        self._values: Array = np.empty(shape, dtype)
        self._is_filled = np.zeros(-(-shape[0] // chunk_rows), bool)
        self._is_whole = self._has_given_up = False
        self.vocabulary = Vocabulary() if array.dtype == object else None
        self._may_be_short = self.vocabulary is not None

    def take(self, runs: Runs, load: Callable[[int], Array]) -> Array | None:
        """The rows, or None if they cannot be held. `load` gives the rows of a chunk."""
        if not (self._is_whole or self._fill(runs.pieces(self._chunk_rows).chunks, load)):
            return None
        if runs.is_one_run:
            return self._values[runs.end - runs.total : runs.end].copy()
        return self._values.take(runs.rows, axis=0)

    def _fill(self, chunks: Array, load: Callable[[int], Array]) -> bool:
        missing = chunks[~self._is_filled[chunks]]
        if not len(missing):
            return True
        for chunk in np.unique(missing).tolist():
            if self._has_given_up:
                return False
            if self._may_be_short and not self._is_filled[chunk]:
                self._fill_shard(chunk)
            if not self._is_filled[chunk] and not self._fill_chunk(chunk, load(chunk)):
                return False
        self._is_whole = bool(self._is_filled.all())
        return True

    def _fill_shard(self, chunk: int) -> None:
        if (chunk + 1) * self._chunk_rows > len(self._values):
            return  # the last chunk is padded with empty strings
        found = short_strings(self._array, chunk)
        codes = found and self._codes_for(np.array(found.words, object))
        if found is None or codes is None:
            self._may_be_short = False
            return
        start = found.first_chunk * self._chunk_rows
        stop = start + len(found.codes)
        self._values[start:stop] = codes.astype(self._values.dtype).take(found.codes)
        self._is_filled[found.first_chunk : stop // self._chunk_rows] = True

    def _fill_chunk(self, chunk: int, rows: Array) -> bool:
        target = self._values[chunk * self._chunk_rows : (chunk + 1) * self._chunk_rows]
        if len(rows) < len(target):
            return False
        rows = rows[: len(target)]
        values = rows if self.vocabulary is None else self._codes_for(rows)
        if values is None:
            return False
        target[...] = values
        self._is_filled[chunk] = True
        return True

    def _codes_for(self, strings: Array) -> Array | None:
        assert self.vocabulary is not None
        known = len(self.vocabulary)
        codes = self.vocabulary.encode(strings)
        if len(self.vocabulary) > known and self._is_too_varied(self.vocabulary.words()):
            self._has_given_up = True
        return None if self._has_given_up else codes

    def _is_too_varied(self, words: Array) -> bool:
        most_words = min(np.iinfo(self._values.dtype).max, 4096)
        return len(words) > most_words or sum(map(len, words)) > _MOST_CHARACTERS


class ShortStrings(NamedTuple):
    """Whole chunks from `first_chunk` on, as `words[codes]`."""

    first_chunk: int
    codes: NDArray[np.uint16]
    words: list[str]


def short_strings(array: StoredArray, chunk: int) -> ShortStrings | None:
    """The full chunks of the shard that has `chunk`, if they hold strings of one or two bytes.

    Never making elements into objects more than halves the time of a selection by element.
    None if they are anything else, or are amiss, so that the array must read them or say why not.
    """
    if len(array.shape) != 1 or array.codec_names != _STRING_CODECS:
        return None
    shard = array.take_shard(chunk)
    if shard is None:
        return None
    rows, per_shard = array.chunks[0], len(shard.entries) // shards.ENTRY.size
    first = chunk - chunk % per_shard
    entries = list(shards.ENTRY.iter_unpack(shard.entries))[: array.shape[0] // rows - first]
    end = max((start + length for start, length in entries), default=0)
    largest_chunk = _PREFIX + rows * (_PREFIX + 2)
    if not 0 < end <= _MOST_SHARD_BYTES or largest_chunk * len(entries) > _MOST_SHARD_BYTES:
        return None
    try:
        data = shard.blob.read(0, end)
        stored = [data[at : at + size] for at, size in entries]
        if set(map(compressors.crc32c, stored)) != {compressors.CRC_RESIDUE}:
            return None
        chunks = compressors.unzstd_all([piece[:-4] for piece in stored], largest_chunk)
        return ShortStrings(first, *_parsed(chunks, rows))
    except Exception:  # each compressor fails in a way of its own
        return None


def _parsed(chunks: list[bytes], rows: int) -> tuple[NDArray[np.uint16], list[str]]:
    if {chunk[:_PREFIX] for chunk in chunks} != {rows.to_bytes(_PREFIX, "little")}:
        raise ValueError("wrong number of strings")
    # It ends with the length of one more string, so that the last has a byte after it.
    end = (1).to_bytes(_PREFIX, "little")
    text = b"".join([*(chunk[_PREFIX:] for chunk in chunks), end])
    # Text has no bytes 1 and 2, so these are the lengths. The checks below make sure of it.
    edges = np.flatnonzero(np.frombuffer(text, np.uint8) - np.uint8(1) < 2)
    starts = edges[:-1]
    bounds = np.cumsum([0, *(len(chunk) - _PREFIX for chunk in chunks)])
    # At each byte: the length and the two bytes that a string there would have.
    headed = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))[starts]
    if not (
        len(starts) == rows * len(chunks)
        and np.array_equal(edges[::rows], bounds)
        and np.array_equal(edges[1:] - starts - _PREFIX, headed.view("<u4")[::2])
    ):
        raise ValueError("not all the strings are short")
    pairs = headed.view("<u2")[2::4].astype(np.intp)
    different = np.flatnonzero(np.bincount(pairs))
    code_of_pair = np.zeros(different[-1] + 1, np.uint16)
    code_of_pair[different] = np.arange(len(different))
    # A string of one byte comes with the start of the next one's length.
    words = [pair.to_bytes(2, "little").rstrip(b"\1\2").decode() for pair in different.tolist()]
    return code_of_pair.take(pairs), words
