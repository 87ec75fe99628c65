"""Our zstd frames in another decoder, and other encoders' frames in ours."""

import numpy as np
import pytest
import zstandard
from numcodecs import Shuffle, zstd

from molrec_bridge.storage.compressors import DECODERS, Oversized, compress, shuffle

VALUES = np.random.default_rng(0).normal(size=40_000).round(2)
decode = DECODERS["zstd"]


@pytest.mark.parametrize("count", [1, 3, 40_000])
def test_planes_make_one_ordinary_frame(count):
    frame = compress(shuffle(VALUES[:count], 8), planes=8)
    assert bytes(Shuffle(8).decode(zstd.decompress(frame))) == VALUES[:count].tobytes()


@pytest.mark.parametrize("states_size", [True, False])
def test_frames_are_whole_alone_and_bounded(states_size):
    data = VALUES.tobytes()
    frame = zstandard.ZstdCompressor(write_content_size=states_size).compress(data)
    with pytest.raises(Oversized):
        decode(frame, 1000)
    for wrong in (frame[:-5], frame + frame):
        with pytest.raises((zstandard.ZstdError, ValueError)):
            decode(wrong, len(data))
    assert decode(frame, len(data)) == data
