"""From the bytes of one chunk to its values and back, as an array's metadata prescribes."""

from __future__ import annotations

import contextlib
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numcodecs import VLenUTF8
from numpy.typing import NDArray

from molrec_bridge.storage import compressors
from molrec_bridge.storage.compressors import DECODERS, Buffer
from molrec_bridge.storage.store import METADATA, Document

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
ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
SHUFFLE = "numcodecs.shuffle"

_VLEN = VLenUTF8()


def data_type(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def codecs_for(dtype: np.dtype[Any], compress_floats: bool) -> list[Document]:
    """The pipeline that this package writes for a dtype."""
    if dtype.kind == "O":
        return [{"name": "vlen-utf8"}, ZSTD, CRC32C]
    if dtype.kind not in "fc":
        return [BYTES, ZSTD, CRC32C]
    shuffle = {"name": SHUFFLE, "configuration": {"elementsize": dtype.itemsize}}
    return [BYTES, shuffle, ZSTD, CRC32C] if compress_floats else [BYTES, CRC32C]


def is_shuffled(codecs: list[Document]) -> bool:
    """Whether a pipeline from `codecs_for` is the one for compressed floats."""
    return bool(codecs[1]["name"] == SHUFFLE)


def encode_chunk(values: NDArray[Any], codecs: list[Document]) -> tuple[Buffer, bytes]:
    """A whole chunk through a pipeline from `codecs_for`: its bytes, and their checksum."""
    if values.dtype.kind == "O":
        data = _VLEN.encode(values.ravel())
    elif values.flags.c_contiguous and sys.byteorder == "little":
        data = np.frombuffer(values, np.uint8)
    else:
        data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view("u1")
    if is_shuffled(codecs):
        width = values.dtype.itemsize
        data = compressors.compress(compressors.shuffle(data, width), planes=width)
    elif codecs[1] == ZSTD:
        data = compressors.compress(data)
    return data, compressors.checksum(data)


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
) -> Callable[[bytes], NDArray[Any]]:
    """A function that decodes a chunk, in at most `most` bytes, or raises on bad bytes.

    Checksums and compressors are always undone here, where their output can be bounded.
    Whatever else this module does not know goes to zarr-python.
    """
    rest = list(codecs)
    steps: list[Callable[..., Buffer]] = []
    while len(rest) > 1:
        name, settings = named(rest[-1])
        if name == SHUFFLE:
            width = settings.get("elementsize", 4)
            steps.append(lambda data, _, width=width: compressors.unshuffle(data, width))
        elif name in DECODERS:
            steps.append(DECODERS[name])
        else:
            break
        rest.pop()
    count = math.prod(shape)
    known = _array_decoder(document["data_type"], rest, shape, dtype)
    finish = known or (lambda data: through_zarr(document, shape, rest, data))
    if known and dtype.kind != "O":
        most = min(most, count * dtype.itemsize * 2 + 1024)

    def decode(data: Buffer) -> NDArray[Any]:
        for step in steps:
            data = step(data, most)
        return finish(data)

    return decode


def _array_decoder(
    type_name: Any, codecs: list[Any], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Callable[[Buffer], NDArray[Any]] | None:
    *filters, (name, settings) = map(named, codecs)
    if not isinstance(type_name, str) or type_name not in DATA_TYPES:
        return None
    if len(filters) == 1 and filters[0][0] == "transpose":
        order = filters[0][1]["order"]
        inner = _array_decoder(type_name, codecs[1:], tuple(shape[axis] for axis in order), dtype)
        back = np.argsort(order).tolist()
        return None if inner is None else lambda data: inner(data).transpose(back)
    if not filters and name == "vlen-utf8" and dtype.kind == "O":
        return lambda data: _decode_strings(data, math.prod(shape)).reshape(shape)
    if not filters and name == "bytes" and dtype.kind != "O":
        endian: Any = {"little": "<", "big": ">"}[settings.get("endian", "little")]
        stored = dtype.newbyteorder(endian)
        return lambda data: np.frombuffer(data, stored).reshape(shape).astype(dtype, copy=False)
    return None


def _decode_strings(data: Buffer, count: int) -> NDArray[Any]:
    data = bytes(data)
    if int.from_bytes(data[:4], "little") != count:
        raise ValueError("wrong number of strings")
    # A per-step string is mostly the same on every frame; one shared object also hashes once.
    first = data[4 : 8 + int.from_bytes(data[4:8], "little")]
    if len(data) == 4 + len(first) * count and first and data.endswith(first * count):
        strings = np.empty(count, object)
        strings[:] = _VLEN.decode(b"\x01\0\0\0" + first)
        return strings
    decoded: NDArray[Any] = _VLEN.decode(data)
    return decoded
