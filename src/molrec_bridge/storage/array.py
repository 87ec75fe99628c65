"""Reading a Zarr array chunk by chunk, with every chunk checked."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import (
    MALFORMED,
    DamageError,
    FormatError,
    LimitError,
    MolRecError,
    StorageError,
)
from molrec_bridge.storage import shards
from molrec_bridge.storage.blobs import Blob
from molrec_bridge.storage.codecs import missing_package
from molrec_bridge.storage.compressors import Oversized, is_intact
from molrec_bridge.storage.pipeline import (
    BYTES,
    CRC32C,
    DATA_TYPES,
    chunk_decoder,
    named,
    through_zarr,
)
from molrec_bridge.storage.store import OURS, Document, Store

Coordinates = tuple[int, ...]

_read_entry = shards.ENTRY.unpack_from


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


class StoredArray:
    """One array. Chunks come back read-only, and may be shared."""

    def __init__(self, store: Store, key: str, document: Document) -> None:
        self.store, self.key, self.document = store, key, document
        self.attributes: Document = document["attributes"]
        #: Set by the sequence that owns the array: how to name rows, and whether it still exists.
        self.describe_rows: Callable[[int, int], str] = lambda start, stop: ""
        self.unchanged: Callable[[], bool] = lambda: True
        self._shards: dict[Coordinates | int, tuple[Blob, bytes]] = {}
        with parsing(store, key):
            self._read_metadata(document)

    def _read_metadata(self, document: Document) -> None:
        self.shape = whole_numbers(document["shape"])
        grid, settings = named(document["chunk_grid"])
        if grid != "regular" or document.get("storage_transformers") or len(self.shape) > 32:
            raise ValueError("only regular chunk grids without storage transformers can be read")
        outer = self.chunks = whole_numbers(settings["chunk_shape"], least=min((*self.shape, 1)))
        self.codecs = document["codecs"]
        self._per_shard: Coordinates | None = None
        name, sharding = named(self.codecs[0])
        if name == "sharding_indexed" and len(self.codecs) == 1:
            index_codecs = [named(codec) for codec in sharding["index_codecs"]]
            if index_codecs in ([named(BYTES)], [named(BYTES), named(CRC32C)]):
                self.chunks = whole_numbers(sharding["chunk_shape"], least=1)
                self.codecs = sharding["codecs"]
                self._per_shard = tuple(a // b for a, b in zip(outer, self.chunks, strict=True))
                if any(a % b or not a for a, b in zip(outer, self.chunks, strict=True)):
                    raise ValueError("its shards are not made of whole chunks")
                at_start = {"start": True, "end": False}[sharding.get("index_location", "end")]
                self._index_form = math.prod(self._per_shard), at_start, len(index_codecs) == 2
                self._check("chunk_bytes", shards.ENTRY.size * self._index_form[0], "an index")
        if len(self.chunks) != len(self.shape):
            raise ValueError("its chunks and its shape differ in rank")
        self.chunks = tuple(max(1, length) for length in self.chunks)
        encoding, settings = named(document["chunk_key_encoding"])
        self._separator = settings.get("separator", {"default": "/", "v2": "."}[encoding])
        if self._separator not in ("/", "."):
            raise ValueError(f"{self._separator!r} is not a chunk key separator")
        self._key_start = ["c"] if encoding == "default" else []
        self.fill = self._read_fill(document)
        self.dtype: np.dtype[Any] = self.fill.dtype
        self._check("chunk_bytes", math.prod(self.chunks) * self._item_bytes, "a chunk")
        self._most = self.store.limits.chunk_bytes
        self._decode = chunk_decoder(document, self.codecs, self.chunks, self.dtype, self._most)
        self._zeros = (0,) * (len(self.shape) - 1)
        # How many chunks a shard holds, where they lie along the first axis alone.
        per_shard = self._per_shard or (0,)
        self._stacked = per_shard[0] if math.prod(per_shard) == per_shard[0] else 0
        is_plain = self.codecs == [BYTES, CRC32C] and self.dtype == self.dtype.newbyteorder("<")
        is_plain &= self._stacked > 0 and self.dtype.kind in "biufc"
        self._plain_length = math.prod(self.chunks) * self.dtype.itemsize + 4 if is_plain else 0
        self.notes: Document = dict(self.attributes.get(OURS, {}))
        self._written = whole_numbers(self.notes.get("written", [0, 0]))
        if len(self._written) != 2 or not isinstance(self.notes.get("name", ""), str):
            raise ValueError(f"its {OURS} attribute is not as this package writes it")

    def _read_fill(self, document: Document) -> NDArray[Any]:
        kind, fill = document["data_type"], document["fill_value"]
        dtype = DATA_TYPES.get(kind) if isinstance(kind, str) else None
        if dtype is not None:
            self._item_bytes = dtype.itemsize
            if dtype.kind == "c":
                real, imaginary = (_float_fill(part, np.finfo(dtype).dtype) for part in fill)
                fill = np.array([real, imaginary]).view(dtype)
            elif dtype.kind == "f" and fill is not None:
                fill = _float_fill(fill, dtype)
            elif fill is None or (dtype.kind == "O" and not isinstance(fill, str)):
                raise ValueError(f"{fill!r} is not a fill value for {kind}")
            with np.errstate(over="ignore"):
                return np.array(fill, dtype).reshape(())
        self._item_bytes = max(16, named(kind)[1].get("length_bytes", 0))
        self._check("chunk_bytes", self._item_bytes, "a value")
        try:
            plain = {"name": "vlen-bytes"} if kind == "variable_length_bytes" else BYTES
            return np.array(through_zarr(document, (), [plain], None))
        except Exception as error:  # zarr-python's errors for unknown types vary by release
            raise ValueError(f"zarr-python cannot read its data type: {error}") from None

    def _check(self, limit: str, asked: int, what: str) -> None:
        self.store.limits.check(limit, asked, f"{self.store.name}: {what} of {self.key}")

    def __del__(self) -> None:
        # The pool of open shards refers to this cache, and would keep its files open.
        self._shards.clear()

    def close(self) -> None:
        self._shards.clear()

    @property
    def has_checksums(self) -> bool:
        return any(named(codec)[0].endswith("crc32c") for codec in self.codecs)

    def file_key(self, coordinates: Coordinates) -> str:
        name = self._separator.join([*self._key_start, *map(str, coordinates)])
        return f"{self.key}/{name or '0'}"

    def slab(self, number: int, shape: tuple[int, ...]) -> NDArray[Any]:
        """Chunk `number` of an array that is one chunk wide, in the given shape.

        Uncompressed numbers in an open shard are most of all reading, so they take a short cut.
        If anything about them is amiss, `chunk` tries again and says what.
        """
        if self._plain_length and (shard := self._shards.get(number // self._stacked)):
            offset, length = _read_entry(shard[1], 16 * (number % self._stacked))
            try:
                data = shard[0].read(offset, length) if length == self._plain_length else b""
            except (OSError, OverflowError, MolRecError):
                data = b""
            if len(data) == self._plain_length and is_intact(data):
                return np.ndarray(shape, self.dtype, data)
        return self.chunk((number, *self._zeros)).reshape(shape)

    def chunk(self, coordinates: Coordinates) -> NDArray[Any]:
        """One whole chunk, with its padding."""
        try:
            data = self._stored_bytes(coordinates)
            if data is not None:
                return self._decode(data)
            if self._was_written(coordinates[0] if coordinates else 0):
                raise ValueError("a chunk is missing")
            return np.broadcast_to(self.fill, self.chunks)
        except DamageError as error:
            raise self._damage(
                coordinates, str(error).removeprefix(f"{self.store.name}: ")
            ) from None
        except MolRecError:
            raise
        except Oversized as error:
            self._check("chunk_bytes", error.args[0], "a decoded chunk")
            raise self._damage(coordinates, "it decodes to more than a chunk holds") from None
        except ImportError as error:
            advice = missing_package(named(codec)[0] for codec in self.codecs) or f"fails: {error}"
            raise FormatError(f"{self.store.name}: reading {self.key} {advice}") from None
        except MemoryError:
            raise LimitError(f"{self.store.name}: a chunk of {self.key} exceeds memory") from None
        except OSError as error:
            raise StorageError(f"{self.store.name}: cannot read {self.key}: {error}") from error
        except Exception as error:  # each compressor fails in a way of its own
            raise self._damage(coordinates, str(error)) from None

    def _open(self, coordinates: Coordinates) -> Blob | None:
        blob = self.store.open(self.file_key(coordinates))
        if not self.unchanged():
            raise StorageError(
                f"{self.store.name} was replaced or restructured after it was opened; "
                "call refresh(), or open it again"
            )
        return blob

    def _stored_bytes(self, coordinates: Coordinates) -> bytes | None:
        per_shard = self._per_shard
        if per_shard is None:
            blob = self._open(coordinates)
            if blob is None:
                return None
            offset, length = 0, blob.size()
        else:
            key: Coordinates | int
            if self._stacked and coordinates[1:] == self._zeros:
                key, slot = divmod(coordinates[0], self._stacked)
                place = (key, *self._zeros)
            else:
                place, inner = zip(*map(divmod, coordinates, per_shard), strict=True)
                key, slot = place, int(np.ravel_multi_index(inner, per_shard))
            shard = self._shards.get(key)
            if shard is None:
                blob = self._open(place)
                if blob is None:
                    return None
                shard = blob, shards.read_index(blob, *self._index_form)
                shards.keep_open(self._shards, key, shard)
            blob, index = shard
            offset, length = _read_entry(index, 16 * slot)
            if offset == length == shards.ABSENT:
                return None
        if length > self._most + 1024:
            self._check("chunk_bytes", length, "a stored chunk")
        data = blob.read(offset, length)
        if len(data) != length:
            raise ValueError("the file is cut short")
        return data

    def _was_written(self, number: int) -> bool:
        """Whether we wrote this chunk, so that its absence is damage and not fill values."""
        first, last = self._written
        rows, length = (self.chunks[0], self.shape[0]) if self.shape else (1, 1)
        start, stop = number * rows, (number + 1) * rows
        # Another writer that grew the array may have dropped our partly filled last chunk.
        return max(start, first) < min(stop, last) and not last < min(stop, length)

    def _damage(self, coordinates: Coordinates, reason: str) -> DamageError:
        where = ""
        if coordinates:
            start = coordinates[0] * self.chunks[0]
            where = self.describe_rows(start, min(start + self.chunks[0], self.shape[0]))
        place, _, advice = where.partition(";")
        return DamageError(
            f"{self.store.name}: {self.key} is damaged{place} ({reason}){advice and ';' + advice}"
        )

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
        if self._written[1]:
            yield from self.grid(*[(0, min(self._written[1], n)) for n in self.shape[:1]])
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
                spans[0] = max(spans[0][0], self._written[1]), spans[0][1]
                yield from self.grid(*spans)

    def read(self, *bounds: tuple[int, int]) -> NDArray[Any]:
        """A new array of the given ranges of the first axes; the whole array if none is given."""
        spans = [*bounds, *((0, length) for length in self.shape[len(bounds) :])]
        shape = [stop - start for start, stop in spans]
        pieces = (-(-length // size) for length, size in zip(shape, self.chunks, strict=True))
        self._check("chunks", math.prod(pieces), "one read")
        try:
            values = np.empty(shape, self.dtype)
        except (MemoryError, ValueError):
            raise LimitError(f"{self.store.name}: {shape} of {self.key} exceeds memory") from None
        for coordinates in self.grid(*spans):
            source: Any = []
            target: Any = []
            for index, size, (start, stop) in zip(coordinates, self.chunks, spans, strict=True):
                low, high = max(start, index * size), min(stop, (index + 1) * size)
                source.append(slice(low - index * size, high - index * size))
                target.append(slice(low - start, high - start))
            source, target = (*source, ...), (*target, ...)
            values[target] = self.chunk(coordinates)[source]
        return values

    def read_whole(self) -> NDArray[Any]:
        self._check("frame_bytes", math.prod(self.shape) * self._item_bytes, "the whole")
        return self.read()


def open_array(store: Store, key: str) -> StoredArray | None:
    document = store.node(key)
    if document is None or document["node_type"] != "array":
        return None
    return StoredArray(store, key, document)
