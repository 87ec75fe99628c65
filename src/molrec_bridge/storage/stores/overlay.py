"""Another store, with files added, replaced or hidden in memory."""

from __future__ import annotations

from molrec_bridge.storage.stores.blobs import Blob, MemoryBlob
from molrec_bridge.storage.stores.store import Store, join


class OverlayStore(Store):
    """The record itself is never changed."""

    def __init__(self, stored: Store) -> None:
        super().__init__(stored.name, stored.limits)
        self._stored = stored
        #: The files and folders of `stored` that are left out.
        self.hidden: set[str] = set()
        self._files: dict[str, bytes] = {}

    def _is_hidden(self, key: str) -> bool:
        while key and key not in self.hidden:
            key = key.rpartition("/")[0]
        return bool(key)

    def open(self, key: str) -> Blob | None:
        if key in self._files:
            return MemoryBlob(self._files[key])
        return None if self._is_hidden(key) else self._stored.open(key)

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        folders, names = (
            {name for name in found if not self._is_hidden(join(key, name))}
            for found in self._stored.listing(key)
        )
        prefix = key and f"{key}/"
        for path in (path for path in self._files if path.startswith(prefix)):
            name, is_folder, _ = path.removeprefix(prefix).partition("/")
            (folders if is_folder else names).add(name)
        return sorted(folders), sorted(names)
