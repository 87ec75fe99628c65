"""The codec `pcodec`, whose package is optional and so is imported on first use."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.compressors import Buffer

LEVEL = 4


def encode(values: NDArray[Any]) -> bytes:
    import pcodec

    config = pcodec.ChunkConfig(compression_level=LEVEL)
    return bytes(pcodec.standalone.simple_compress(values.ravel(), config))


def decode(data: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode into an array of the chunk's size, so that the stream cannot ask for more."""
    import pcodec

    values = np.empty(math.prod(shape), dtype)
    progress = pcodec.standalone.simple_decompress_into(bytes(data), values)
    if progress.n_processed != values.size or not progress.finished:
        raise ValueError(f"the pcodec stream does not hold {values.size} numbers")
    values.flags.writeable = False
    return values.reshape(shape)
