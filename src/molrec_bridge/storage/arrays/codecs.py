"""The table of chunk codecs, and the pipelines between the bytes of a chunk and its values."""

from __future__ import annotations

import contextlib
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numcodecs import VLenUTF8
from numpy.typing import NDArray

from molrec_bridge.storage.arrays import compressors
from molrec_bridge.storage.arrays.compressors import Buffer
from molrec_bridge.storage.arrays.xtc_grid import FILTERS, XtcGrid
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA

#: How floats are stored: as a value of the option `compression` says, or as XTC's integers.
Compression = str | XtcGrid

_VLEN = VLenUTF8()
_INTEGER = np.dtype(np.int32)


class Context(NamedTuple):
    """What a codec knows of the chunks that pass through it."""

    settings: Document
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    most_bytes: int = 0


@dataclass(frozen=True)
class Codec:
    """One row of the table. A codec without `encode` is only read."""

    #: Gives at most `most_bytes`, or raises `Oversized`. Bad bytes may raise anything.
    decode: Callable[[Buffer, Context], Buffer]
    encode: Callable[[Buffer, Context], Buffer] | None = None
    #: The configuration that is written for a dtype.
    settings: Callable[[np.dtype[Any]], Document] = lambda dtype: {}
    #: For a codec between values and bytes: the dtype kinds that it takes.
    kinds: str = ""
    #: The value of the option `compression` that ends the pipeline of floats with this codec,
    #: and the codecs that come before it there.
    compression: str | None = None
    after: tuple[str, ...] = ()
    #: The package that zarr-python needs for it.
    package: str | None = None


def _values_to_bytes(values: NDArray[Any], context: Context) -> Buffer:
    if values.flags.c_contiguous and sys.byteorder == "little":
        return np.frombuffer(values, np.uint8)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def _bytes_to_values(data: Buffer, context: Context) -> NDArray[Any]:
    is_big = {"little": False, "big": True}[context.settings.get("endian", "little")]
    stored = context.dtype.newbyteorder(">" if is_big else "<")
    return np.frombuffer(data, stored).reshape(context.shape).astype(context.dtype, copy=False)


def _bytes_to_strings(data: Buffer, context: Context) -> NDArray[Any]:
    data, count = bytes(data), math.prod(context.shape)
    if int.from_bytes(data[:4], "little") != count:
        raise ValueError("wrong number of strings")
    # A per-step string is mostly the same on every frame; one shared object also hashes once.
    first = data[4 : 8 + int.from_bytes(data[4:8], "little")]
    if len(data) == 4 + len(first) * count and first and data.endswith(first * count):
        strings = np.empty(count, object)
        strings[:] = _VLEN.decode(b"\x01\0\0\0" + first)
    else:
        strings = _VLEN.decode(data)
    return strings.reshape(context.shape)


def _bounded(decode: Callable[[Buffer, int], Buffer]) -> Callable[[Buffer, Context], Buffer]:
    return lambda data, context: decode(data, context.most_bytes)


CODECS: dict[str, Codec] = {
    "bytes": Codec(
        _bytes_to_values,
        _values_to_bytes,
        lambda dtype: {"endian": "little"},
        kinds="biufc",
        compression="none",
    ),
    "vlen-utf8": Codec(
        _bytes_to_strings,
        lambda strings, context: _VLEN.encode(strings.ravel()),
        kinds="O",
    ),
    "numcodecs.shuffle": Codec(
        lambda data, context: compressors.unshuffle(data, context.settings.get("elementsize", 4)),
        lambda data, context: compressors.shuffle(data, context.settings["elementsize"]),
        lambda dtype: {"elementsize": dtype.itemsize},
    ),
    "zstd": Codec(
        _bounded(compressors.unzstd),
        lambda data, context: compressors.zstd(data),
        lambda dtype: {"level": 1, "checksum": False},
        compression="zstd",
        after=("bytes", "numcodecs.shuffle"),
    ),
    "numcodecs.pcodec": Codec(
        lambda data, context: compressors.unpcodec(data, context.shape, context.dtype),
        lambda values, context: compressors.pcodec(values),
        lambda dtype: {"level": compressors.PCODEC_LEVEL},
        kinds="iuf",
        compression="pcodec",
        package="pcodec",
    ),
    "crc32c": Codec(_bounded(compressors.verified)),
    "gzip": Codec(_bounded(compressors.ungzip)),
    "blosc": Codec(_bounded(compressors.unblosc)),
    "numcodecs.blosc": Codec(_bounded(compressors.unblosc)),
    "numcodecs.bz2": Codec(_bounded(compressors.unbz2)),
    "numcodecs.gzip": Codec(_bounded(compressors.ungzip)),
    "numcodecs.lz4": Codec(_bounded(compressors.unlz4)),
    "numcodecs.lzma": Codec(_bounded(compressors.unlzma)),
    "numcodecs.zlib": Codec(_bounded(compressors.unzlib)),
    "numcodecs.zstd": Codec(_bounded(compressors.unzstd)),
}

#: For each value of the option `compression`, the codecs that floats pass before their checksum.
COMPRESSIONS = {
    codec.compression: (*codec.after, name) for name, codec in CODECS.items() if codec.compression
}


def describe(name: str, dtype: np.dtype[Any]) -> Document:
    """A codec's entry in the metadata of an array."""
    settings = CODECS[name].settings(dtype)
    return {"name": name, "configuration": settings} if settings else {"name": name}


def transposing(order: Sequence[int]) -> Document:
    return {"name": "transpose", "configuration": {"order": list(order)}}


def codecs_for(
    dtype: np.dtype[Any], compression: Compression, padded: bool = False
) -> list[Document]:
    """The pipeline that this package writes. Only floats are a matter of choice.

    `padded` chunks hold many fill values, which are not worth their room even uncompressed.
    """
    if isinstance(compression, XtcGrid):
        return [*compression.filters(), *codecs_for(dtype, "pcodec")]
    names: tuple[str, ...]
    if dtype.kind == "O":
        names = ("vlen-utf8", "zstd")
    elif dtype.kind not in "fc" or (padded and compression == "none"):
        names = ("bytes", "zstd")
    elif dtype.kind in CODECS[COMPRESSIONS[compression][0]].kinds:
        names = COMPRESSIONS[compression]
    else:
        names = COMPRESSIONS["zstd"]
    return [describe(name, dtype) for name in (*names, "crc32c")]


def compression_of(codecs: list[Any]) -> Compression:
    """What gave this pipeline of floats."""
    own = [codec for codec in codecs if named(codec)[0] not in ("transpose", "crc32c")]
    names = tuple(named(codec)[0] for codec in own)
    options = (option for option, pipeline in COMPRESSIONS.items() if pipeline == names)
    return XtcGrid.in_pipeline(own) or next(options, "none")


def at_least_zstd(compression: Compression) -> Compression:
    """The compression for values that were rounded or tiled, which is pointless without one."""
    return "zstd" if compression == "none" else compression


def packages_of(names: Iterable[str]) -> list[str]:
    """The packages that zarr-python needs for these codecs."""
    packages = (CODECS[name].package for name in names if name in CODECS)
    return [package for package in packages if package is not None]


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
    first, settings = named(codecs[0])
    if first == "transpose":
        order = settings["order"]
        inner = chunk_encoder(codecs[1:], tuple(shape[axis] for axis in order), dtype)
        return lambda values: inner(values.transpose(order))
    if len(codecs) > FILTERS and (grid := XtcGrid.in_pipeline(codecs)):
        inner = chunk_encoder(codecs[FILTERS:], shape, _INTEGER)
        return lambda values: inner(_exact_integers(grid, values))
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


def _exact_integers(grid: XtcGrid, values: NDArray[Any]) -> NDArray[Any]:
    integers = grid.integers(values)
    if integers is None:
        raise ValueError("a chunk of coordinates would not return exactly from XTC's integers")
    return integers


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
    if name == "transpose" and len(codecs) > 1:
        order = settings["order"]
        inner = _array_decoder(type_name, codecs[1:], tuple(shape[axis] for axis in order), dtype)
        back = np.argsort(order).tolist()
        return None if inner is None else lambda data: inner(data).transpose(back)
    if type_name == "float32" and len(codecs) > FILTERS and (grid := XtcGrid.in_pipeline(codecs)):
        integers = _array_decoder(_INTEGER.name, codecs[FILTERS:], shape, _INTEGER)
        return None if integers is None else lambda data: _read_only(grid.floats(integers(data)))
    if len(codecs) > 1 or name not in CODECS or dtype.kind not in CODECS[name].kinds:
        return None
    decode, context = CODECS[name].decode, Context(settings, shape, dtype)
    return lambda data: decode(data, context)


def _read_only(values: NDArray[Any]) -> NDArray[Any]:
    values.flags.writeable = False
    return values
