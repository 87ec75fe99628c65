"""What makes a frame an exact repeat of another: the same species, positions and cell."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np

from molrec_bridge.model import Array

#: What `digests` needs to have been gathered.
NAMES = ("numbers", "positions", "cell")


def digests(batch: Mapping[str, Array]) -> list[bytes]:
    """16 bytes for each frame, equal for repeats. The order of the atoms counts."""
    numbers = np.ascontiguousarray(batch["numbers"], np.int64)
    # Adding zero turns -0.0 into 0.0, which is the same place.
    positions, cells = (np.ascontiguousarray(batch[name], float) + 0.0 for name in NAMES[1:])
    found, start = [], 0
    for cell, stop in zip(cells, batch["natoms"].cumsum().tolist(), strict=True):
        data = cell.tobytes() + numbers[start:stop].tobytes() + positions[start:stop].tobytes()
        found.append(hashlib.blake2b(data, digest_size=16).digest())
        start = stop
    return found
