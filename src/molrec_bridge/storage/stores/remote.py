"""Read-only records behind fsspec URLs."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Mapping
from typing import Any

from molrec_bridge.errors import FormatError, InputError, RecordNotFoundError
from molrec_bridge.limits import Limits
from molrec_bridge.storage.stores.blobs import Blob
from molrec_bridge.storage.stores.connection import Connection, RemoteFile
from molrec_bridge.storage.stores.file_tree import FileTree, check_keys
from molrec_bridge.storage.stores.store import METADATA, Store
from molrec_bridge.storage.stores.zips import ZipStore

_SMALLEST_FETCH = 4 << 10
_LONGEST_READ_AHEAD = 4 << 20
# Reading ahead may pass the end of a zip entry by this much, since metadata entries lie together.
_LEAST_READ_AHEAD = 64 << 10


class RemoteBlob:
    """Fetches the ranges asked for, and more each time that a read continues an earlier one."""

    def __init__(self, connection: Connection, file: RemoteFile, what: str) -> None:
        self._connection, self._file, self._what = connection, file, what
        self._size = file.size
        # A zip is one blob that many columns walk through at once, each with a window.
        self._windows: deque[tuple[int, bytes]] = deque(maxlen=32)

    def size(self) -> int:
        return self._size

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        end = min(offset + length, self._size)
        if end <= offset:
            return b""
        ahead = _SMALLEST_FETCH
        for window in list(self._windows):
            start, data = window
            if start <= offset and end <= start + len(data):
                return data[offset - start : end - start]
            if start <= offset <= start + len(data):
                ahead = min(4 * len(data), _LONGEST_READ_AHEAD)
                with contextlib.suppress(ValueError):
                    self._windows.remove(window)
        limit = self._size if until is None else max(until, offset + _LEAST_READ_AHEAD)
        stop = min(max(end, min(offset + ahead, limit)), self._size)
        fetched = self._connection.fetch(self._file, offset, stop, self._what)
        self._windows.append((offset, fetched))
        return fetched[: end - offset]


class RemoteStore(Store):
    """A remote directory. It is listed once, so that every read is of the files as they were."""

    def __init__(self, connection: Connection, limits: Limits) -> None:
        super().__init__(connection.name, limits)
        self._connection = connection
        root = connection.root.rstrip("/")
        files = connection.files_under(root)
        # Some tools mark a folder with an empty object whose name ends in a slash.
        self._files = {
            file.path.removeprefix(f"{root}/"): file for file in files if file.path[-1] != "/"
        }
        check_keys(self._files, self.name)
        self._tree = FileTree(self._files, self.name, limits)

    def open(self, key: str) -> Blob | None:
        file = self._files.get(key)
        return None if file is None else RemoteBlob(self._connection, file, key)

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        return self._tree.listing(key)


def open_remote(url: str, name: str, limits: Limits, options: Mapping[str, Any]) -> Store:
    """A file is taken for a zip whatever its name, since download links often have none."""
    connection = Connection(url, name, options)
    file = connection.look_up(connection.root, "it")
    if file is not None:
        blob = RemoteBlob(connection, file, "the zip")
        if name.lower().endswith(".zip") or blob.read(0, 2) == b"PK":
            return ZipStore(blob, name, limits)
    if connection.is_http and not name.lower().endswith(".zip"):
        raise InputError(
            f"{name}: there is no zip at this address, and HTTP cannot list a directory; "
            "serve the record as a .mrec.zip"
        )
    if file is not None:
        raise FormatError(f"{name} is not a MolRec record: it is a file, and not a zip")
    # Looked for first, so that a mistyped URL does not list a whole bucket.
    root_metadata = f"{connection.root.rstrip('/')}/{METADATA}"
    if connection.is_http or connection.look_up(root_metadata, METADATA) is None:
        raise RecordNotFoundError(f"{name}: no such record")
    return RemoteStore(connection, limits)
