"""Read-only records behind fsspec URLs."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from molrec_bridge.errors import FormatError, InputError, RecordNotFoundError, StorageError
from molrec_bridge.limits import Limits
from molrec_bridge.storage.blobs import Blob
from molrec_bridge.storage.store import Store, is_safe_name, join
from molrec_bridge.storage.zips import ZipStore

_SMALLEST_FETCH = 4 << 10
_LONGEST_READ_AHEAD = 4 << 20
# Reading ahead may pass the end of a zip entry by this much, since metadata entries lie together.
_LEAST_READ_AHEAD = 64 << 10


class _Remote:
    """A file system, and the rule that none of its failures passes for data or leaks a secret."""

    def __init__(self, url: str, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self._secrets = [*_strings(options), *re.findall(r"(?<=://)[^/]*(?=@)|(?<=\?).+", url)]
        self._secrets += [part for s in self._secrets for part in re.split("[:&=]", s)[1:]]
        with self.asking("open it"):
            try:
                import fsspec

                # Listings are not cached, so that refresh() sees a record grow.
                self.system, self.root = fsspec.core.url_to_fs(
                    url, **{"use_listings_cache": False, **options}
                )
            except ImportError as error:
                raise InputError(
                    f"{name}: reading a URL needs the 'remote' extra ({error}); "
                    "install it from the project's folder with: pip install '.[remote]'"
                ) from None

    @contextlib.contextmanager
    def asking(self, doing: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each fsspec backend has exceptions of its own
            text = re.sub(r"\w+://\S+", "<url>", f"{type(error).__name__}: {error}")
            for secret in sorted(self._secrets, key=len, reverse=True):
                text = text.replace(secret, "***") if len(secret) > 3 else text
            raise StorageError(f"{self.name}: cannot {doing} ({text})") from None

    def blob(self, path: str, what: str) -> RemoteBlob | None:
        with self.asking(f"look up {what}"):
            try:
                info = self.system.info(path)
            except FileNotFoundError as error:
                # fsspec's HTTP backend reports every failure as a missing file.
                cause = error.__cause__
                if cause is None or getattr(cause, "status", None) == 404:
                    return None
                if type(cause).__module__.startswith("aiohttp"):
                    raise cause from None
                return None
            if info["type"] == "directory":
                return None
            return RemoteBlob(self, path, what, int(info["size"]))


def _strings(options: Mapping[str, Any]) -> Iterator[str]:
    for value in options.values():
        if isinstance(value, Mapping):
            yield from _strings(value)
        elif isinstance(value, str):
            yield value


class RemoteBlob:
    """Fetches the ranges asked for, and more each time that a read continues an earlier one."""

    def __init__(self, remote: _Remote, path: str, what: str, size: int) -> None:
        self._remote, self._path, self._what, self._size = remote, path, what, size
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
        with self._remote.asking(f"read {self._what}"):
            fetched: bytes = self._remote.system.cat_file(self._path, start=offset, end=stop)
        if len(fetched) != stop - offset:
            raise StorageError(
                f"{self._remote.name}: asked for {stop - offset} bytes of {self._what} and got "
                f"{len(fetched)}; the response was cut, or the server does not serve ranges"
            )
        self._windows.append((offset, fetched))
        return fetched[: end - offset]


class RemoteStore(Store):
    def __init__(self, remote: _Remote, limits: Limits) -> None:
        super().__init__(remote.name, limits)
        self._remote, self._root = remote, remote.root.rstrip("/")

    def open(self, key: str) -> Blob | None:
        return self._remote.blob(f"{self._root}/{key}", key)

    def _entries(self, key: str) -> dict[str, Any]:
        with self._remote.asking(f"list {key or 'its sections'}"):
            try:
                entries = self._remote.system.ls(join(self._root, key), detail=True)
            except FileNotFoundError:
                return {}
        named = {entry["name"].rstrip("/"): entry for entry in entries}
        named.pop(join(self._root, key), None)
        return {path.rpartition("/")[2]: entry for path, entry in named.items()}

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        entries = self._entries(key)
        for name in entries:
            if not is_safe_name(name):
                raise FormatError(f"{self.name}: the name {name!r} would reach outside the record")
        folders = {name for name, entry in entries.items() if entry["type"] == "directory"}
        return sorted(folders), sorted(entries.keys() - folders)


def open_remote(url: str, name: str, limits: Limits, options: Mapping[str, Any]) -> Store:
    remote = _Remote(url, name, options)
    if not name.lower().endswith(".zip"):
        if name.lower().startswith("http"):
            raise InputError(f"{name}: HTTP cannot list a directory; serve it as a .mrec.zip")
        store = RemoteStore(remote, limits)
        if store.listing("") == ([], []):
            raise RecordNotFoundError(f"{name}: no such record")
        return store
    blob = remote.blob(remote.root, "the zip")
    if blob is None:
        raise RecordNotFoundError(f"{name}: no such record")
    return ZipStore(blob, name, limits)
