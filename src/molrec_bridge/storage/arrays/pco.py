"""The codec `pcodec`, whose package is optional and so is imported on first use."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.storage.arrays.compressors import Buffer

#: Above this, a chunk is under 1% smaller and takes half as long again to encode.
LEVEL = 6
_SAMPLES, _FEWEST_SAMPLES = 64, 16
#: The spacings that text, XTC and the option `precision` leave, coarsest first.
_GRIDS = np.array(sorted({*10.0 ** -np.arange(11), *2.0 ** -np.arange(17)}, reverse=True))


def encode(values: NDArray[Any]) -> bytes:
    """Encode exactly. What is guessed here about the numbers bears only on size and speed."""
    from pcodec import ChunkConfig, DeltaSpec, ModeSpec, standalone

    flat = values.ravel()
    # pcodec's own search takes a third of its time, and settles for a worse spacing than ours.
    mode, delta = ModeSpec.auto(), DeltaSpec.auto()
    with np.errstate(all="ignore"):
        sample, following = _neighbours(flat)
        spacing = _spacing(sample)
        if spacing is not None:
            mode = ModeSpec.try_float_mult(spacing)
            if _is_smooth(sample, following, spacing):
                delta = DeltaSpec.try_consecutive(1)
    config = ChunkConfig(compression_level=LEVEL, mode_spec=mode, delta_spec=delta)
    return bytes(standalone.simple_compress(flat, config))


def _neighbours(flat: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Finite numbers from all over a chunk, and the ones that follow them."""
    step = flat.size // _SAMPLES | 1  # odd, so as not to fall in step with a tile's frames
    sample, following = flat[:-1:step], flat[1::step]
    is_finite = np.isfinite(sample) & np.isfinite(following)
    return sample[is_finite], following[is_finite]


def _spacing(sample: NDArray[Any]) -> float | None:
    """The spacing of the coarsest grid that the numbers lie on, to within their rounding."""
    if np.count_nonzero(sample) < _FEWEST_SAMPLES:
        return None
    rounding = 2 * float(np.finfo(sample.dtype).eps)
    # Every number lies on a grid that is nearly as fine as its rounding.
    grids = _GRIDS[4 * rounding * float(np.abs(sample).max()) < _GRIDS]
    multiples = sample / grids[:, None]
    fits = (np.abs(multiples - np.rint(multiples)) <= rounding * np.abs(multiples)).all(axis=1)
    if not fits.any():
        return None
    coarsest = fits.argmax()
    whole = np.rint(multiples[coarsest]).astype(sample.dtype)
    # A change of unit, as from XTC's nanometres, leaves the spacing off by its last bit.
    nominal = grids[coarsest].astype(sample.dtype)
    candidates = np.nextafter(nominal, np.array([nominal, np.inf, 0], sample.dtype))
    exact = (whole * candidates[:, None] == sample).sum(axis=1)
    return float(candidates[exact.argmax()])


def _is_smooth(sample: NDArray[Any], following: NDArray[Any], spacing: float) -> bool:
    """Whether the steps between neighbours take fewer bits than the numbers themselves."""
    wide = sample.astype(np.float64)
    step_bits = np.log2(spacing + np.abs(following - wide)).sum()
    return bool(step_bits < np.log2(spacing + np.abs(wide - wide.mean())).sum())


def decode(data: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode into an array of the chunk's size, so that the stream cannot ask for more."""
    from pcodec import standalone

    values = np.empty(math.prod(shape), dtype)
    progress = standalone.simple_decompress_into(bytes(data), values)
    if progress.n_processed != values.size or not progress.finished:
        raise ValueError(f"the pcodec stream does not hold {values.size} numbers")
    values.flags.writeable = False
    return values.reshape(shape)
