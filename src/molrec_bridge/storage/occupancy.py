"""What is at the path of a record, and the hidden files beside it."""

from __future__ import annotations

import os

from molrec_bridge.storage.store import METADATA, NEXT, STAGING


def beside(path: str, suffix: str) -> str:
    """A hidden name in the folder that holds `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{suffix}")


def is_record_directory(path: str) -> bool:
    def has(*parts: str) -> bool:
        return any(os.path.isfile(os.path.join(path, at, *parts)) for at in ("", NEXT))

    return has(METADATA) and has("meta", METADATA)


def is_occupied(path: str) -> bool:
    """Whether replacing `path` would lose anything."""
    if os.path.isdir(path):
        return bool(set(os.listdir(path)) - {STAGING})
    return os.path.exists(path) and os.path.getsize(path) > 0
