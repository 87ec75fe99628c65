"""From the bytes of one chunk to its values and back, as an array's metadata prescribes."""

from __future__ import annotations

import contextlib
import json
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.arrays import compressors
from molrec_bridge.storage.arrays.codecs import CODECS, Context
from molrec_bridge.storage.arrays.compressors import Buffer
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA

STRING = np.dtype(object)
DATA_TYPES = {
    name: np.dtype(name)
    for name in (
        "bool",
        "float16",
        "float32",
        "float64",
        "complex64",
        "complex128",
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
} | {"string": STRING}

BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
CRC32C = {"name": "crc32c"}

Decoder = Callable[[Buffer], NDArray[Any]]
Encoder = Callable[[NDArray[Any]], tuple[Buffer, bytes]]


def data_type(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def chunk_encoder(codecs: list[Document], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Encoder:
    """A function from a whole chunk to its bytes and, apart to spare a copy, their checksum."""
    steps = [
        (CODECS[name].encode, Context(settings, shape, dtype))
        for name, settings in map(named, codecs)
        if name != CRC32C["name"]
    ]

    def encode(data: Buffer) -> tuple[Buffer, bytes]:
        for step, context in steps:
            assert step is not None
            data = step(data, context)
        return data, compressors.checksum(data)

    return encode


def named(codec: Any) -> tuple[str, Document]:
    if isinstance(codec, str):
        return codec, {}
    if not isinstance(codec["name"], str):
        raise ValueError(f"{codec['name']!r:.80} is not a name")
    return codec["name"], codec.get("configuration") or {}


@contextlib.contextmanager
def quiet_zarr() -> Iterator[None]:
    """Silence zarr-python's remarks on codecs and dtypes outside the core specification."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*(specification|Numcodecs codecs)")
        yield


def through_zarr(document: Document, shape: tuple[int, ...], codecs: Any, data: Any) -> Any:
    """Have zarr-python decode one chunk, or give its fill value if `data` is None."""
    import zarr
    from zarr.buffer import cpu

    single = {
        **{key: document[key] for key in ("zarr_format", "node_type", "data_type", "fill_value")},
        "shape": shape,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": codecs,
    }
    stored = {METADATA: json.dumps(single).encode()}
    if data is not None:
        stored["c" + "/0" * len(shape)] = bytes(data)
    memory: Any = {key: cpu.Buffer.from_bytes(value) for key, value in stored.items()}
    with quiet_zarr():
        store = zarr.storage.MemoryStore(memory, read_only=True)
        values = np.asarray(zarr.open_array(store, mode="r")[...])
    return values.astype(object) if values.dtype.kind in "UTS" else values


def chunk_decoder(
    document: Document, codecs: list[Any], shape: tuple[int, ...], dtype: np.dtype[Any], most: int
) -> Decoder:
    """A function that decodes a chunk, in at most `most` bytes, or raises on bad bytes.

    Checksums and compressors are always undone here, where their output can be bounded.
    Whatever else the table does not have goes to zarr-python.
    """
    rest = list(codecs)
    outermost_first = []
    while len(rest) > 1:
        name, settings = named(rest[-1])
        if name not in CODECS or CODECS[name].kinds:
            break
        outermost_first.append((CODECS[name].decode, settings))
        rest.pop()
    known = _array_decoder(document["data_type"], rest, shape, dtype)
    finish = known or (lambda data: through_zarr(document, shape, rest, data))
    if known and dtype.kind != "O":
        most = min(most, math.prod(shape) * dtype.itemsize * 2 + 1024)
    steps = [(step, Context(settings, shape, dtype, most)) for step, settings in outermost_first]

    def decode(data: Buffer) -> NDArray[Any]:
        for step, context in steps:
            data = step(data, context)
        return finish(data)

    return decode


def _array_decoder(
    type_name: object, codecs: list[Any], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Decoder | None:
    if not isinstance(type_name, str) or type_name not in DATA_TYPES:
        return None
    name, settings = named(codecs[0])
    if name == "transpose" and len(codecs) == 2:
        order = settings["order"]
        inner = _array_decoder(type_name, codecs[1:], tuple(shape[axis] for axis in order), dtype)
        back = np.argsort(order).tolist()
        return None if inner is None else lambda data: inner(data).transpose(back)
    if len(codecs) > 1 or name not in CODECS or dtype.kind not in CODECS[name].kinds:
        return None
    decode, context = CODECS[name].decode, Context(settings, shape, dtype)
    return lambda data: decode(data, context)
