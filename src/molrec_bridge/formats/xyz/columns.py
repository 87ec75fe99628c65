"""The lines of atoms, as the `Properties` of their frame describe them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from molrec_bridge.model import Array

MOST_COLUMNS = 100_000

_ASE_NAMES = {"Z": "numbers", "charge": "charges"}
_ANY_CASE = {"species": "symbols", "pos": "positions"}
# Older NumPy would cut a whole number that does not fit, so those come as words too.
_DTYPES = {"R": "f8", "I": "O", "S": "O", "L": "O"}


#: The words, in lower case, of a value that is known to be true or false.
FLAGS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
#: The array for the columns that `Properties` does not name.
UNNAMED = "unnamed_columns"
_FORTRAN_EXPONENT = re.compile(r"(\.\d*)[dD](?=[-+]?\d)")


def with_plain_exponents(text: str) -> str:
    """Fortran's 1.5D-3 as 1.5e-3."""
    return _FORTRAN_EXPONENT.sub(r"\1e", text)


class _Property(NamedTuple):
    #: ASE's name for it.
    name: str
    kind: str
    width: int


class BadRow(ValueError):
    """`row` counts from the first atom of the frame."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class AtomColumns:
    """Worked out once for all the frames that have the same `Properties`."""

    def __init__(self, text: str) -> None:
        self.properties = _properties(text)
        self.width = sum(column.width for column in self.properties)
        if self.width > MOST_COLUMNS:
            raise ValueError(f"its Properties name more than {MOST_COLUMNS:,} columns")
        self._dtype = np.dtype(
            [
                (n, _DTYPES[kind], (width,) if width > 1 else ())
                for n, kind, width in self.properties
            ]
        )
        self._flags = [column.name for column in self.properties if column.kind == "L"]

    def read(self, rows: list[str]) -> tuple[dict[str, Array], bool]:
        """The arrays, and whether the lines have more columns than those."""
        found = len(rows[0].split()) if rows else 0
        if found < self.width:
            return self._read_carefully(rows)
        try:
            arrays = self._read_at_once(rows, found)
            for name in self._flags:
                truth = [FLAGS[word.lower()] for word in arrays[name].ravel().tolist()]
                arrays[name] = np.array(truth).reshape(arrays[name].shape)
        except (ValueError, KeyError, OverflowError):
            return self._read_carefully(rows)
        return arrays, found > self.width

    def unnamed(self, rows: list[str]) -> Array:
        """What follows the named columns: a table of numbers, or else each atom's text."""
        words = [row.split()[self.width :] for row in rows]
        try:
            return np.array(words, np.float64)
        except ValueError:
            return np.array(list(map(" ".join, words)), object)

    def _read_at_once(self, rows: list[str], found: int) -> dict[str, Array]:
        used = range(self.width) if found > self.width else None
        table = np.loadtxt(rows, self._dtype, comments=None, usecols=used, ndmin=1)
        if len(table) < len(rows):
            raise ValueError("NumPy has passed over a blank line")
        return {
            name: _narrowed(table[name].astype(np.int64)) if kind == "I" else table[name]
            for name, kind, _ in self.properties
        }

    def _read_carefully(self, rows: list[str]) -> tuple[dict[str, Array], bool]:
        """Word by word, to read the rarer spellings or to say which line is wrong."""
        values: dict[str, list[object]] = {column.name: [] for column in self.properties}
        has_more = False
        for number, row in enumerate(rows):
            words = row.split()
            if len(words) < self.width:
                raise BadRow(number, f"it has {len(words)} of the {self.width} columns of an atom")
            has_more |= len(words) > self.width
            rest = iter(words)
            for name, kind, width in self.properties:
                values[name] += [_parsed(next(rest), kind, number) for _ in range(width)]
        arrays = {}
        for name, kind, width in self.properties:
            array = np.array(values[name], {"R": "f8", "I": "i8", "S": "O", "L": "?"}[kind])
            array = _narrowed(array) if kind == "I" else array
            arrays[name] = array.reshape(-1, width) if width > 1 else array
        return arrays, has_more


@lru_cache(maxsize=64)
def columns_for(properties: str | None) -> AtomColumns:
    return AtomColumns(properties or "species:S:1:pos:R:3")


def _narrowed(whole: Array) -> Array:
    """In 32 bits, as ASE gives them, if they fit."""
    narrow = whole.astype(np.int32)
    return narrow if (narrow == whole).all() else whole


def _parsed(word: str, kind: str, row: int) -> object:
    try:
        if kind == "R":
            return float(with_plain_exponents(word))
        if kind == "I":
            return np.int64(word)
        return FLAGS[word.lower()] if kind == "L" else word
    except (ValueError, KeyError, OverflowError):
        wanted = {"R": "a number", "I": "a whole number", "L": "T or F"}[kind]
        raise BadRow(row, f"{word[:40]!r} is not {wanted}") from None


def _properties(text: str) -> list[_Property]:
    fields = text.strip().strip(":").split(":")
    names, kinds, widths = fields[::3], [kind.upper() for kind in fields[1::3]], fields[2::3]
    is_counted = all(width.isdecimal() and int(width) for width in widths)
    if len(fields) % 3 or not (is_counted and all(names) and _DTYPES.keys() >= set(kinds)):
        raise ValueError(f"Properties={text[:80]} is not a list of name:R|I|S|L:columns")
    properties: dict[str, _Property] = {}
    for written, kind, width in zip(names, kinds, widths, strict=True):
        name = _ASE_NAMES.get(written, written)
        if written.lower() in _ANY_CASE and (written.islower() or written.lower() not in names):
            name = _ANY_CASE[written.lower()]
        if name in properties:
            raise ValueError(f"its Properties name {written} twice")
        # Numbers in place of species are labels too.
        kind = {"symbols": "S", "positions": "R"}.get(name, kind)
        properties[name] = _Property(name, kind, int(width))
    if properties.get("positions") != ("positions", "R", 3):
        raise ValueError(f"Properties={text[:80]} has no pos:R:3")
    if any(name in properties and properties[name].width > 1 for name in ("symbols", "numbers")):
        raise ValueError("its Properties give the species more than one column")
    return list(properties.values())
