"""The forms of an array along frames: small or large while it grows, and tiled once complete.

A small array is one compressed file of a few chunks, or no file while its values are all alike.
A large one has shards of many chunks. Their chunks have one shape and their files differ in
name, so replacing `zarr.json` takes an array from the first form to the second in one step.
Tiles make a few rows over all frames quick to read.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import (
    Compression,
    at_least_zstd,
    chunk_encoder,
    codecs_for,
    compression_of,
    transposing,
)
from molrec_bridge.storage.arrays.metadata import (
    FILL_CHECKSUM,
    Span,
    Written,
    chunk_key,
    equal_bits,
    fill_checksum,
    fill_value,
    is_all,
    with_gap,
)
from molrec_bridge.storage.arrays.shards import CHUNKS_PER_SHARD, CHUNKS_PER_SMALL_SHARD
from molrec_bridge.storage.arrays.xtc_grid import XtcGrid
from molrec_bridge.storage.parallel import map_in_threads
from molrec_bridge.storage.seals import OURS, Document

# Beside a chunk of this size, a full index and some padding are no longer a burden.
_LARGEST_SMALL_PLAIN_CHUNK = 16 << 10
_LARGEST_SMALL_CHUNK = 128 << 10
_LONGEST_FILL_TEXT = 4 << 10
_FILL_SHARE_TOLERATED = 0.1
_SMALL_KEYS = {"name": "v2", "configuration": {"separator": "."}}
_TILE_FRAMES, _TILE_ROWS = 32, 1024
_SHARD_BYTES = 32 << 20
# For [frame][row][axis]. Neighbouring atoms are alike, where x, y and z are not.
_ROWS_FASTEST = (0, 2, 1)
_MOST_BANDS_PER_SHARD = 64


class ArraySpec(NamedTuple):
    """What a growing array is, whichever form it has."""

    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    compression: Compression
    #: What rows without data read as, in Zarr's JSON.
    fill: nodes.Fill
    attributes: Document
    dimensions: Sequence[str | None] | None = None

    @classmethod
    def of(cls, array: StoredArray) -> ArraySpec:
        has_constant = FILL_CHECKSUM in array.notes
        notes = {name: note for name, note in array.notes.items() if name != FILL_CHECKSUM}
        return cls(
            array.dtype,
            array.chunks,
            compression_of(array.codecs) if array.dtype.kind in "fc" else "none",
            nodes.blank(array.dtype) if has_constant else array.document["fill_value"],
            array.attributes | {OURS: notes},
            array.document.get("dimension_names"),
        )

    @property
    def is_plain(self) -> bool:
        """Whether a chunk takes its full size, whatever it holds."""
        return self.dtype.kind in "fc" and self.compression == "none"

    @property
    def can_be_small(self) -> bool:
        largest = _LARGEST_SMALL_PLAIN_CHUNK if self.is_plain else _LARGEST_SMALL_CHUNK
        return math.prod(self.chunks) * self.dtype.itemsize <= largest

    def document(self, small: bool, padded: bool, constant: NDArray[Any] | None = None) -> Document:
        """The metadata of an empty array. A `constant` becomes its fill value."""
        fill, attributes = self.fill, self.attributes
        if constant is not None:
            notes = attributes.get(OURS, {}) | {FILL_CHECKSUM: fill_checksum(constant)}
            fill, attributes = constant.item(), attributes | {OURS: notes}
        codecs = codecs_for(self.dtype, self.compression, padded)
        if isinstance(self.compression, XtcGrid) and len(self.chunks) == 3:
            codecs.insert(0, transposing(_ROWS_FASTEST))
        shape = (0, *self.chunks[1:])
        document = nodes.array_document(
            shape, self.dtype, self.chunks, codecs, attributes, self.dimensions, fill
        )
        entries = CHUNKS_PER_SMALL_SHARD if small else CHUNKS_PER_SHARD
        document = nodes.sharded(document, (entries * self.chunks[0], *self.chunks[1:]))
        return document | {"chunk_key_encoding": _SMALL_KEYS} if small else document


def is_small(document: Document) -> bool:
    return bool(document["chunk_key_encoding"] == _SMALL_KEYS)


def is_appendable(array: StoredArray) -> bool:
    """Whether the array has one of the two forms."""
    if not array.shape or array.chunks[1:] != array.shape[1:] or "written" not in array.notes:
        return False
    small = is_small(array.document)
    if small and array.shape[0] > CHUNKS_PER_SMALL_SHARD * array.chunks[0]:
        return False
    if not small and array.document["chunk_key_encoding"]["name"] != "default":
        return False
    spec = ArraySpec(array.dtype, array.chunks, compression_of(array.codecs), None, {})
    ours = (spec.document(small, padded) for padded in (False, True))
    return any(all(array.document[k] == own[k] for k in ("chunk_grid", "codecs")) for own in ours)


def constant_of(pieces: Sequence[NDArray[Any]]) -> NDArray[Any] | None:
    """The one value of all the pieces, if there is one that every reader takes exactly as fill."""
    first = pieces[0].reshape(-1)[:1].reshape(())
    if _is_exact_in_json(first.item()) and all(is_all(piece, first) for piece in pieces):
        return first.copy()
    return None


def _is_exact_in_json(value: object) -> bool:
    if isinstance(value, str):
        looks_like_a_float = value in ("NaN", "Infinity", "-Infinity") or value.startswith("0x")
        return len(value) <= _LONGEST_FILL_TEXT and value.isprintable() and not looks_like_a_float
    if isinstance(value, float):
        # Fast JSON parsers are exact only for few digits and small exponents.
        is_short = 1e-7 < abs(value) < 1e15 and float(f"{value:.15g}") == value
        return is_short or repr(value) == "0.0"
    return isinstance(value, int) and abs(value) <= 2**53


def is_padded(pieces: Sequence[NDArray[Any]], fill: NDArray[Any]) -> bool:
    """Whether rows without data share chunks with others, so that they cannot be left out."""
    stored = [piece for piece in pieces if not is_all(piece, fill)]
    wasted = sum(np.count_nonzero(equal_bits(piece, fill)) for piece in stored)
    return bool(wasted > _FILL_SHARE_TOLERATED * sum(piece.size for piece in stored))


def _tile_codecs(sample: NDArray[Any], compression: Compression) -> list[Document]:
    """With time as the fastest axis, unless an atom is nearer to the next than to where it was."""
    others = range(2, sample.ndim)
    pipelines = (
        [transposing(order), *codecs_for(sample.dtype, compression)]
        for order in ([1, *others, 0], [0, *others, 1])
    )

    def size(codecs: list[Document]) -> int:
        return len(chunk_encoder(codecs, sample.shape, sample.dtype)(sample)[0])

    return min(pipelines, key=size)


def _write_tiled(source: StoredArray, folder: str) -> None:
    """Write the floats of `source` to `folder`. A band is the tiles of one run of frames."""
    spec = ArraySpec.of(source)
    frames, rows, *trailing = source.shape
    # Tiles of equal width, because the last one is padded to the width of the others.
    across = -(-rows // _TILE_ROWS)
    tile = (_TILE_FRAMES, -(-rows // across), *trailing)
    band_bytes = int(np.prod(tile)) * across * source.dtype.itemsize
    bands = min(_SHARD_BYTES // band_bytes, -(-frames // _TILE_FRAMES), _MOST_BANDS_PER_SHARD)
    shard = (_TILE_FRAMES * max(1, bands), tile[1] * across, *trailing)

    first_tile = source.read((0, min(frames, tile[0])), (0, tile[1]))
    codecs = _tile_codecs(first_tile, at_least_zstd(spec.compression))
    encode = chunk_encoder(codecs, tile, source.dtype)
    document = nodes.array_document(source.shape, source.dtype, tile, codecs, {}, spec.dimensions)
    fill = fill_value(document["fill_value"], source.dtype)

    def encode_tile(values: NDArray[Any]) -> bytes:
        padding = [(0, full - length) for full, length in zip(tile, values.shape, strict=True)]
        # Repeating the edge costs less room than a jump to the fill value.
        return b"".join(encode(np.pad(values, padding, "edge")))

    gaps: tuple[Span, ...] = ()
    for number, start in enumerate(range(0, frames, shard[0])):
        stop = min(start + shard[0], frames)
        values = source.read((start, stop))
        tiles = [
            values[frame : frame + tile[0], row : row + tile[1]]
            for frame in range(0, stop - start, tile[0])
            for row in range(0, rows, tile[1])
        ]
        data = shards.pack(map_in_threads(encode_tile, tiles), max(1, bands) * across, stop)
        place = (number, *(0 for _ in tile[1:]))
        files.write(os.path.join(folder, chunk_key(document, place)), data)
        if is_all(values, fill):
            gaps = with_gap(gaps, start, stop)
    document["attributes"] = Written(0, frames, gaps).noted_in(spec.attributes)
    nodes.write_node(folder, nodes.sharded(document, shard))


def retile(array: StoredArray, folder: str) -> None:
    """Rewrite a staged [frame][row] array of floats, in `folder`, as tiles."""
    tiled = folder + files.TEMPORARY_SUFFIX
    _write_tiled(array, tiled)
    array.close()
    files.remove(folder)
    os.replace(tiled, folder)
