"""Names that are safe as folders on every file system."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable

from molrec_bridge.storage.files import TEMPORARY_SUFFIX

_FORBIDDEN = re.compile(r'[<>:"/\\|?*]|^__|[. ]$|^$|^zarr\.json$', re.IGNORECASE)
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)($|\.)", re.IGNORECASE)


def is_legal(name: object) -> bool:
    return (
        isinstance(name, str)
        and name.isprintable()
        and len(name.encode()) <= 120
        and not _FORBIDDEN.search(name)
        and not (os.name == "nt" and _WINDOWS_DEVICE.match(name))
        and not name.endswith(TEMPORARY_SUFFIX)
    )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


class Folder:
    """Hands out the names in one folder, which case and Unicode form may not tell apart."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(map(_folded, taken))

    def is_free(self, name: str) -> bool:
        return is_legal(name) and _folded(name) not in self._taken

    def claim(self, name: str) -> str:
        """`name` if it can be had on every system, or else a stand-in."""
        if not self.is_free(name) or _WINDOWS_DEVICE.match(name):
            return self.claim_stand_in(name)
        self.take(name)
        return name

    def claim_stand_in(self, name: str) -> str:
        """A legal name that still resembles `name`."""
        stored = name
        while stored == name or not self.is_free(stored):
            digest = hashlib.sha256(stored.encode(errors="surrogatepass")).hexdigest()[:8]
            stored = re.sub(r"[^A-Za-z0-9]+", "_", name)[:40].strip("_") + "~" + digest
        self.take(stored)
        return stored

    def take(self, name: str) -> None:
        self._taken.add(_folded(name))
