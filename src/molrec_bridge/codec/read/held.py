"""Decoded copies of compressed columns, so that shuffled reading decodes each chunk once."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec.read.runs import Runs
from molrec_bridge.model import Array

# Enough for the elements, offsets and kinds of a million structures of 50 atoms.
_BYTES_PER_SEQUENCE = 72 << 20
_MOST_CHARACTERS = 1 << 20


class Allowance:
    """The memory that the columns of one sequence may hold between them."""

    def __init__(self) -> None:
        self._left = _BYTES_PER_SEQUENCE

    def grants(self, size: int) -> bool:
        if size > self._left:
            return False
        self._left -= size
        return True


class Coded(NamedTuple):
    """Strings as `words[codes]`. Some of the words may not occur."""

    codes: Array
    words: Array

    @classmethod
    def of(cls, strings: Array) -> Coded:
        vocabulary = Vocabulary()
        return cls(vocabulary.encode(strings, np.dtype(np.intp)), vocabulary.words())


class Vocabulary:
    """Numbers strings in the order in which they are met."""

    def __init__(self) -> None:
        # Adding a word is one step to the interpreter, so threads need no lock.
        self._codes: dict[str, int] = defaultdict(itertools.count().__next__)
        self._words: Array = np.empty(0, object)

    def encode(self, strings: Array, dtype: np.dtype[Any]) -> Array:
        codes = map(self._codes.__getitem__, strings.ravel().tolist())
        return np.fromiter(codes, dtype, strings.size).reshape(strings.shape)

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
        self, shape: tuple[int, ...], dtype: np.dtype[Any], chunk_rows: int, is_text: bool
    ) -> None:
        self._values, self._chunk_rows = np.empty(shape, dtype), chunk_rows
        self._is_filled = np.zeros(-(-shape[0] // chunk_rows), bool)
        self._is_whole = self._has_given_up = False
        self.vocabulary = Vocabulary() if is_text else None

    def take(self, runs: Runs, load: Callable[[int], Array]) -> Array | None:
        """The rows, or None if they cannot be held. `load` gives the rows of a chunk."""
        if self._has_given_up:
            return None
        if not self._is_whole:
            chunks = runs.pieces(self._chunk_rows).chunks
            missing = chunks[~self._is_filled[chunks]]
            if len(missing):
                if not all(self._fill(chunk, load(chunk)) for chunk in np.unique(missing).tolist()):
                    return None
                self._is_whole = bool(self._is_filled.all())
        if runs.is_one_run:
            return self._values[runs.end - runs.total : runs.end].copy()
        return self._values.take(runs.rows, axis=0)

    def _fill(self, chunk: int, rows: Array) -> bool:
        target = self._values[chunk * self._chunk_rows : (chunk + 1) * self._chunk_rows]
        if len(rows) < len(target):
            return False
        rows = rows[: len(target)]
        if self.vocabulary is not None:
            known = len(self.vocabulary)
            rows = self.vocabulary.encode(rows, np.dtype(np.intp))
            if len(self.vocabulary) > known and self._is_too_varied(self.vocabulary.words()):
                self._has_given_up = True
        if self._has_given_up:
            return False
        target[...] = rows
        self._is_filled[chunk] = True
        return True

    def _is_too_varied(self, words: Array) -> bool:
        most_words = min(np.iinfo(self._values.dtype).max, 4096)
        return len(words) > most_words or sum(map(len, words)) > _MOST_CHARACTERS
