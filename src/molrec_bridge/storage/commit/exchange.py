"""Swapping the names of two files in one step, which Linux can do and `os` does not offer.

When a file is renamed over another, ext4 sends it to the disk at once, asked or not. Swapping the
two and removing the old one looks the same to readers, and takes a quarter of the time.
"""

from __future__ import annotations

import ctypes
import os
import sys

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None


def exchange(first: str, second: str) -> bool:
    """False, with nothing changed, if one is missing or the system cannot do it."""
    if _renameat2 is None:
        return False
    status: int = _renameat2(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )
    return status == 0
