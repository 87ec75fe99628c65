"""Rewriting a [frame][row] array in tiles, so that a few rows over all frames read quickly."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays import shards
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import at_least_zstd, chunk_encoder, codecs_for
from molrec_bridge.storage.arrays.forms import ArraySpec
from molrec_bridge.storage.arrays.metadata import chunk_key, fill_value
from molrec_bridge.storage.arrays.written import Span, Written, is_all, with_gap
from molrec_bridge.storage.parallel import map_in_threads

_TILE_FRAMES, _TILE_ROWS = 32, 1024
_SHARD_BYTES = 32 << 20
_MOST_BANDS_PER_SHARD = 64


def write_tiled(source: StoredArray, folder: str) -> None:
    """Write the floats of `source` to `folder`. A band is the tiles of one run of frames."""
    spec = ArraySpec.of(source)
    frames, rows, *trailing = source.shape
    # Tiles of equal width, because the last one is padded to the width of the others.
    across = -(-rows // _TILE_ROWS)
    tile = (_TILE_FRAMES, -(-rows // across), *trailing)
    band_bytes = int(np.prod(tile)) * across * source.dtype.itemsize
    bands = min(_SHARD_BYTES // band_bytes, -(-frames // _TILE_FRAMES), _MOST_BANDS_PER_SHARD)
    shard = (_TILE_FRAMES * max(1, bands), tile[1] * across, *trailing)

    # With time as the fastest axis, neighbouring values are alike and compress well.
    order = [*range(1, len(tile)), 0]
    transpose = {"name": "transpose", "configuration": {"order": order}}
    codecs = codecs_for(source.dtype, at_least_zstd(spec.compression))
    encode = chunk_encoder(codecs, tuple(tile[axis] for axis in order), source.dtype)
    document = nodes.array_document(
        source.shape, source.dtype, tile, [transpose, *codecs], {}, spec.dimensions
    )
    fill = fill_value(document["fill_value"], source.dtype)

    def encode_tile(values: NDArray[Any]) -> bytes:
        padding = [(0, full - length) for full, length in zip(tile, values.shape, strict=True)]
        # Repeating the edge costs less room than a jump to the fill value.
        return b"".join(encode(np.pad(values, padding, "edge").transpose(order)))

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
