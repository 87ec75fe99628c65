"""Our zstd frames in another decoder, and other encoders' frames in ours."""

import sys

import numpy as np
import pytest
import zstandard
from numcodecs import Shuffle, zstd

from molrec_bridge.storage.arrays import compressors
from molrec_bridge.storage.arrays.compressors import Oversized, shuffle, unzstd

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

VALUES = np.random.default_rng(0).normal(size=40_000).round(2)


@pytest.mark.parametrize("count", [1, 3, 40_000])
def test_planes_make_one_ordinary_frame(count):
    frame = compressors.zstd(shuffle(VALUES[:count], 8))
    assert bytes(Shuffle(8).decode(zstd.decompress(frame))) == VALUES[:count].tobytes()


@pytest.mark.parametrize("states_size", [True, False])
def test_frames_are_whole_and_bounded(states_size):
    data = VALUES.tobytes()
    frame = zstandard.ZstdCompressor(write_content_size=states_size).compress(data)
    with pytest.raises(Oversized):
        unzstd(frame, 1000)
    for wrong in (frame[:-5], frame + frame[:9], frame + b"junk"):
        with pytest.raises((ZstdError, ValueError)):
            unzstd(wrong, len(data))
    assert unzstd(frame, len(data)) == data


@pytest.mark.parametrize("states_size", [True, False])
def test_a_chunk_may_be_several_frames_which_share_one_bound(states_size):
    data = VALUES.tobytes()
    compress = zstandard.ZstdCompressor(write_content_size=states_size).compress
    skippable = bytes.fromhex("532a4d18 02000000 abcd")
    chunk = compress(data[:1000]) + skippable + compress(b"") + compress(data[1000:])
    assert unzstd(chunk, len(data)) == data
    assert unzstd(skippable + chunk, len(data)) == data
    with pytest.raises(Oversized):
        unzstd(chunk, len(data) - 1)
