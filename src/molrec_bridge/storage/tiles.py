"""Rewriting a [frame][row] array in tiles, so that a few rows over all frames read quickly."""

from __future__ import annotations

from molrec_bridge.storage import nodes
from molrec_bridge.storage.array import StoredArray
from molrec_bridge.storage.codecs import at_least_zstd, codecs_for, compression_of
from molrec_bridge.storage.pipeline import quiet_zarr

_TILE = (32, 1024)
_SHARD_BYTES = 32 << 20


def write_tiled(source: StoredArray, folder: str) -> None:
    import zarr

    frames, rows, *trailing = source.shape
    # Tiles of equal width, because the last one is padded to the width of the others.
    across = -(-rows // _TILE[1])
    tile = (_TILE[0], -(-rows // across), *trailing)
    band_bytes = tile[0] * source.chunk((0,) * len(tile))[0].nbytes
    bands = max(1, min(_SHARD_BYTES // band_bytes, -(-frames // tile[0]), 64))
    shard = (tile[0] * bands, tile[1] * across, *trailing)
    # With time as the fastest axis, neighbouring bytes are alike and compress well.
    transpose = {"name": "transpose", "configuration": {"order": [*range(1, len(tile)), 0]}}
    document = nodes.array_document(
        source.shape,
        source.dtype,
        tile,
        [transpose, *codecs_for(source.dtype, at_least_zstd(compression_of(source.codecs)))],
        nodes.with_written(source.attributes, 0, frames),
        source.document.get("dimension_names"),
    )
    nodes.write_node(folder, nodes.sharded(document, shard))
    with quiet_zarr(), zarr.config.set({"array.write_empty_chunks": True}):
        target = zarr.open_array(folder, mode="r+")
        for start in range(0, frames, shard[0]):
            stop = min(start + shard[0], frames)
            target[start:stop] = source.read((start, stop))
