"""What an array's `zarr.json` says, checked."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import MALFORMED, DamageError, FormatError
from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.codecs import BYTES, CRC32C, DATA_TYPES, named, through_zarr
from molrec_bridge.storage.arrays.compressors import checksum
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import Store

Coordinates = tuple[int, ...]


@contextlib.contextmanager
def parsing(store: Store, key: str) -> Iterator[None]:
    """Report metadata of the wrong form, wherever the code that reads it trips."""
    try:
        yield
    except MALFORMED as error:
        cause = error if isinstance(error, ValueError) else repr(error)
        raise FormatError(f"{store.name}: {key} has malformed metadata ({cause})") from None


def whole_numbers(values: Any, least: int = 0) -> tuple[int, ...]:
    if type(values) is not list or not all(type(v) is int and least <= v < 2**63 for v in values):
        raise ValueError(f"expected whole numbers from {least}, found {values!r:.80}")
    return tuple(values)


def _float_fill(fill: str | float, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A float in Zarr's JSON: a number, a name such as "NaN", or its bits in hexadecimal."""
    if isinstance(fill, str) and fill.startswith("0x"):
        bits = np.frombuffer(bytes.fromhex(fill[2:]), dtype.newbyteorder(">"))
        return bits.astype(dtype).reshape(())
    with np.errstate(over="ignore"):
        return np.array(float(fill), dtype)


def fill_value(fill: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A fill value, from Zarr's JSON."""
    if fill is None or (dtype.kind == "O" and not isinstance(fill, str)):
        raise ValueError(f"{fill!r} is not a fill value for {dtype}")
    if dtype.kind == "c":
        real, imaginary = (_float_fill(part, np.finfo(dtype).dtype) for part in fill)
        return np.array([real, imaginary]).view(dtype).reshape(())
    if dtype.kind == "f":
        return _float_fill(fill, dtype)
    return np.array(fill, dtype).reshape(())


def _key_form(document: Document) -> tuple[list[str], str]:
    """What the name of a chunk's file starts with, and what separates its parts."""
    encoding, settings = named(document["chunk_key_encoding"])
    separator = settings.get("separator", {"default": "/", "v2": "."}[encoding])
    if separator not in ("/", "."):
        raise ValueError(f"{separator!r} is not a chunk key separator")
    return ["c"] if encoding == "default" else [], separator


def chunk_key(document: Document, place: Coordinates) -> str:
    """The name of a chunk's or a shard's file, within the folder of its array."""
    start, separator = _key_form(document)
    return separator.join([*start, *map(str, place)]) or "0"


class ArrayMetadata:
    """The shape, chunks, type and notes of one array. `chunks` are those inside its shards."""

    def __init__(self, store: Store, key: str, document: Document) -> None:
        self.store, self.key, self.document = store, key, document
        self.attributes: Document = document["attributes"]
        with parsing(store, key):
            self._read_grid()
            self._key_start, self._separator = _key_form(document)
            self.fill = self._read_fill()
            self.dtype: np.dtype[Any] = self.fill.dtype
            self._check("chunk_bytes", math.prod(self.chunks) * self._item_bytes, "a chunk")
            self._read_notes()

    def _read_grid(self) -> None:
        document = self.document
        self.shape = whole_numbers(document["shape"])
        grid, settings = named(document["chunk_grid"])
        if grid != "regular" or document.get("storage_transformers") or len(self.shape) > 32:
            raise ValueError("only regular chunk grids without storage transformers can be read")
        self.chunks = whole_numbers(settings["chunk_shape"], least=min((*self.shape, 1)))
        self.codecs = document["codecs"]
        #: How many chunks a shard has along each axis, if there are shards.
        self._per_shard: Coordinates | None = None
        name, sharding = named(self.codecs[0])
        if name == "sharding_indexed" and len(self.codecs) == 1:
            index_codecs = [named(codec) for codec in sharding["index_codecs"]]
            if index_codecs in ([named(BYTES)], [named(BYTES), named(CRC32C)]):
                self._read_sharding(sharding)
        if len(self.chunks) != len(self.shape):
            raise ValueError("its chunks and its shape differ in rank")
        self.chunks = tuple(max(1, length) for length in self.chunks)

    def _read_sharding(self, sharding: Document) -> None:
        shard, self.chunks = self.chunks, whole_numbers(sharding["chunk_shape"], least=1)
        self.codecs = sharding["codecs"]
        self._per_shard = tuple(a // b for a, b in zip(shard, self.chunks, strict=True))
        if any(a % b or not a for a, b in zip(shard, self.chunks, strict=True)):
            raise ValueError("its shards are not made of whole chunks")
        entries = math.prod(self._per_shard)
        at_start = {"start": True, "end": False}[sharding.get("index_location", "end")]
        self._index_form = entries, at_start, len(sharding["index_codecs"]) == 2
        self._check("chunk_bytes", shards.ENTRY.size * entries, "an index")

    def _read_fill(self) -> NDArray[Any]:
        kind = self.document["data_type"]
        if isinstance(kind, str) and kind in DATA_TYPES:
            self._item_bytes = DATA_TYPES[kind].itemsize
            return fill_value(self.document["fill_value"], DATA_TYPES[kind])
        self._item_bytes = max(16, named(kind)[1].get("length_bytes", 0))
        self._check("chunk_bytes", self._item_bytes, "a value")
        try:
            plain = {"name": "vlen-bytes"} if kind == "variable_length_bytes" else BYTES
            return np.array(through_zarr(self.document, (), [plain], None))
        except Exception as error:  # zarr-python's errors for unknown types vary by release
            raise ValueError(f"zarr-python cannot read its data type: {error}") from None

    def _read_notes(self) -> None:
        self.notes: Document = dict(self.attributes.get(OURS, {}))
        if not isinstance(self.notes.get("name", ""), str):
            raise ValueError(f"its {OURS} attribute is not as this package writes it")
        first, last = whole_numbers(self.notes.get("written", [0, 0]))
        gaps = None
        if "gaps" in self.notes:
            gaps = tuple((start, stop) for start, stop in map(whole_numbers, self.notes["gaps"]))
        self.written = Written(first, last, gaps)
        # The arrays of a sequence are sharded, and only it knows how many rows were committed.
        if self._per_shard is None:
            self.check_length(last)

    def check_length(self, needed: int) -> None:
        """Refuse an array that has lost any of the first `needed` rows that we wrote."""
        if self.shape and self.shape[0] < min(needed, self.written.last):
            raise DamageError(
                f"{self.store.name}: {self.key} is damaged "
                f"(it has {self.shape[0]} rows, but {self.written.last} were written)"
            )

    def _check(self, limit: str, asked: int, what: str) -> None:
        self.store.limits.check(limit, asked, f"{self.store.name}: {what} of {self.key}")

    @property
    def codec_names(self) -> list[str]:
        return [named(codec)[0] for codec in self.codecs]

    @property
    def has_checksums(self) -> bool:
        return any(name.endswith("crc32c") for name in self.codec_names)

    def file_key(self, place: Coordinates) -> str:
        return f"{self.key}/{chunk_key(self.document, place)}"

    def grid(self, *bounds: tuple[int, int]) -> Iterator[Coordinates]:
        """The chunks that touch the given ranges of the first axes."""
        spans = [*bounds, *((0, length) for length in self.shape[len(bounds) :])]
        ranges = [
            range(start // size, -(-stop // size) if stop > start else 0)
            for (start, stop), size in zip(spans, self.chunks, strict=True)
        ]
        if not all(ranges):
            return iter([])
        if ranges:
            self._check("chunks", math.prod(map(len, ranges[1:])), "a row of chunks")
        # The first axis stays lazy: product() would make a list of it.
        firsts = zip(ranges[0]) if ranges else [()]
        return (first + rest for first in firsts for rest in itertools.product(*ranges[1:]))

    def stored_chunks(self) -> Iterator[Coordinates]:
        """The chunks that have a file or should have one, however vast and empty the array."""
        if self.written.last:
            yield from self.grid(*[(0, min(self.written.last, n)) for n in self.shape[:1]])
        prefix = len(self._key_start)
        for key in self.store.walk(self.key):
            parts = key.removeprefix(f"{self.key}/").split(self._separator)[prefix:]
            if self.shape and len(parts) == len(self.shape) and all(map(str.isdecimal, parts)):
                spans = [
                    (int(part) * chunks * size, min((int(part) + 1) * chunks * size, length))
                    for part, chunks, size, length in zip(
                        parts,
                        self._per_shard or [1] * len(parts),
                        self.chunks,
                        self.shape,
                        strict=True,
                    )
                ]
                spans[0] = max(spans[0][0], self.written.last), spans[0][1]
                yield from self.grid(*spans)


#: The note that guards a fill value which stands for data, as a checksum guards a chunk.
FILL_CHECKSUM = "fill_crc32c"

Span = tuple[int, int]


class Written(NamedTuple):
    """The rows from `first` to `last` have files, except for those in `gaps`.

    A gap is a run of files that hold only the fill value. Zarr lets any writer leave those out,
    and zarr-python does when it copies an array.
    """

    first: int
    last: int
    #: In order. None where the writer kept no such list, so that no chunk may be missing.
    gaps: tuple[Span, ...] | None = ()

    def needs_file(self, start: int, stop: int) -> bool:
        """Whether these rows, which lie in one file, cannot be read without it."""
        start, stop = max(start, self.first), min(stop, self.last)
        if start >= stop:
            return False
        gaps = self.gaps or ()
        after = bisect.bisect_right(gaps, start, key=lambda gap: gap[0])
        return not after or gaps[after - 1][1] < stop

    def until(self, rows: int) -> Written:
        """The same for an array that is cut back to `rows`."""
        gaps = self.gaps and tuple((a, min(b, rows)) for a, b in self.gaps if a < rows)
        return Written(min(self.first, rows), min(self.last, rows), gaps)

    def noted_in(self, attributes: Document) -> Document:
        """The attributes of an array, with this among our notes."""
        notes = attributes.get(OURS, {}) | {"written": [self.first, self.last]}
        if self.gaps is not None:
            notes["gaps"] = [list(gap) for gap in self.gaps]
        return attributes | {OURS: notes}


def with_gap(gaps: tuple[Span, ...], start: int, stop: int) -> tuple[Span, ...]:
    """The gaps and a later one, which joins the last if they touch."""
    if gaps and gaps[-1][1] == start:
        return (*gaps[:-1], (gaps[-1][0], stop))
    return (*gaps, (start, stop))


def fill_checksum(fill: NDArray[Any]) -> str:
    if fill.dtype.kind == "O":
        return checksum(fill.item().encode(errors="replace")).hex()
    return checksum(fill.astype(fill.dtype.newbyteorder("<")).tobytes()).hex()


def equal_bits(values: NDArray[Any], value: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the values are the given one. Unlike `==`, NaN is NaN and -0.0 is not 0.0."""
    if values.dtype.kind == "c":
        return equal_bits(values.real, value.real) & equal_bits(values.imag, value.imag)
    if values.dtype.kind == "f":
        bits = f"u{values.dtype.itemsize}"
        values, value = values.view(bits), value.view(bits)
    return np.asarray(values == value)


def is_all(values: NDArray[Any], value: NDArray[Any]) -> bool:
    """Whether there is nothing but the given value. The first one settles it for most chunks."""
    first, wanted = values.item(0), value.item()
    if first != wanted and first == first:
        return False
    return bool(equal_bits(values, value).all())
