"""Writing groups, and arrays whose size is known."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import InputError
from molrec_bridge.storage import files, seals
from molrec_bridge.storage.arrays.codecs import (
    BYTES,
    CRC32C,
    Compression,
    at_least_zstd,
    chunk_encoder,
    codecs_for,
    data_type,
)
from molrec_bridge.storage.arrays.metadata import (
    Span,
    Written,
    chunk_key,
    fill_value,
    is_all,
    with_gap,
)
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA

#: A fill value in Zarr's JSON.
Fill = bool | int | float | str | list[str] | None

_FIXED_CHUNK_BYTES = 4 << 20


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not JSON")


_encode = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, ensure_ascii=False, default=_plain
).encode


def serialize(document: Document) -> bytes:
    """The metadata file of a node, with its checksum."""
    try:
        if isinstance(document.get("attributes"), dict):
            # The checksum is of the values as a reader gets them, in which every key is text.
            document = document | {"attributes": json.loads(_encode(document["attributes"]))}
            seals.add_seal(document)
        return _encode(document).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"attributes must be finite JSON: {error}") from None


def group_document(attributes: Document | None = None) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}


def write_node(folder: str, document: Document) -> None:
    """Write the metadata of a node that no reader can see yet."""
    files.write(os.path.join(folder, METADATA), serialize(document))


def write_group(folder: str, attributes: Document | None = None) -> None:
    write_node(folder, group_document(attributes))


def blank(dtype: np.dtype[Any]) -> Fill:
    """The fill value for a dtype: where it has one, a value that real data would not.

    So a gap does not pass for a number, and no tool leaves out a chunk for being all zeros.
    """
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max)
    fills: dict[str, Fill] = {"f": "NaN", "c": ["NaN", "NaN"], "b": False, "O": ""}
    return fills[dtype.kind]


def array_document(
    shape: Sequence[int],
    dtype: np.dtype[Any],
    chunks: Sequence[int],
    codecs: list[Document],
    attributes: Document,
    dimensions: Sequence[str | None] | None = None,
    fill: Fill = None,
) -> Document:
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": data_type(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": blank(dtype) if fill is None else fill,
        "codecs": codecs,
        "attributes": attributes,
    }
    return document | {"dimension_names": list(dimensions)} if dimensions else document


def sharded(document: Document, shard: Sequence[int]) -> Document:
    """The same array with its chunks gathered into shards whose index comes first."""
    settings = {
        "chunk_shape": document["chunk_grid"]["configuration"]["chunk_shape"],
        "codecs": document["codecs"],
        "index_codecs": [BYTES, CRC32C],
        "index_location": "start",
    }
    return document | {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shard)}},
        "codecs": [{"name": "sharding_indexed", "configuration": settings}],
    }


def write_array(
    folder: str,
    values: NDArray[Any],
    attributes: Document | None = None,
    dimensions: Sequence[str | None] | None = None,
    compression: Compression = "none",
) -> None:
    """Write an array in chunks along its first axis."""
    rows = np.atleast_1d(values)
    row_bytes = max(1, math.prod(rows.shape[1:]) * rows.dtype.itemsize)
    # Chunks of equal length, because the last one is padded to the length of the others.
    pieces = max(1, -(-len(rows) * row_bytes // _FIXED_CHUNK_BYTES))
    length = max(1, -(-len(rows) // pieces))
    chunks = (length, *(max(1, n) for n in rows.shape[1:])) if values.ndim else ()
    if attributes and "precision" in attributes:
        compression = at_least_zstd(compression)
    codecs = codecs_for(values.dtype, compression)
    encode = chunk_encoder(codecs, chunks, values.dtype)
    document = array_document(values.shape, values.dtype, chunks, codecs, {}, dimensions)
    fill = fill_value(document["fill_value"], values.dtype)
    gaps: tuple[Span, ...] = ()
    for number, start in enumerate(range(0, len(rows) if rows.size else 0, length)):
        chunk = rows[start : start + length]
        if is_all(chunk, fill):
            gaps = with_gap(gaps, start, start + len(chunk))
        if len(chunk) < length:
            padding = np.repeat(chunk[-1:], length - len(chunk), axis=0)
            chunk = np.concatenate([chunk, padding])
        place = (number, *(0 for _ in chunks[1:])) if chunks else ()
        files.write(os.path.join(folder, chunk_key(document, place)), b"".join(encode(chunk)))
    document["attributes"] = Written(0, len(rows), gaps).noted_in(attributes or {})
    write_node(folder, document)
