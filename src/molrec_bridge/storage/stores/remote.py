"""Read-only records behind fsspec URLs. No failure passes for data or leaks a secret."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from molrec_bridge.errors import (
    FormatError,
    InputError,
    RecordNotFoundError,
    StorageError,
    how_to_install,
)
from molrec_bridge.limits import Limits
from molrec_bridge.storage.stores.blobs import Blob
from molrec_bridge.storage.stores.store import METADATA, FileTree, Store, check_keys
from molrec_bridge.storage.stores.zips import ZipStore

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
    from fsspec import AbstractFileSystem

#: Seconds to wait before each new try of an HTTP request. s3fs has retries of its own.
RETRY_DELAYS = (0.2, 1.0, 3.0)
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_PARTIAL_CONTENT = 206
_GONE = (404, 410)
# What backends call the fact that changes when a file is replaced, the most exact first.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "mtime", "modify", "created")


class RemoteFile(NamedTuple):
    """A file as the server described it at one moment."""

    path: str
    size: int
    version: object


class Connection:
    """`name` is what messages call the record."""

    def __init__(self, url: str, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self._url, self._options = url, dict(options)
        self._secrets = _secrets_in(url, options)
        self.is_http = _protocols(url)[-1] in ("http", "https")
        with self._asking("open it"):
            self._connect()

    def _connect(self) -> None:
        try:
            import fsspec

            self._system, root = fsspec.core.url_to_fs(self._url, **self._fsspec_options())
        except ImportError as error:
            raise InputError(
                f"{self.name}: reading a URL needs the 'remote' extra ({error}); "
                + how_to_install("remote")
            ) from None
        self.root: str = root
        self._process = os.getpid()

    def _fsspec_options(self) -> dict[str, Any]:
        *wrappers, protocol = _protocols(self._url)
        if not wrappers:
            return _with_retries(self._options) if self.is_http else self._options
        # A shared `simplecache::` would go on serving the files of a record that was replaced.
        options = {"skip_instance_cache": True, **self._options}
        if self.is_http:
            options[protocol] = _with_retries(options.get(protocol, {}))
        return options

    def _fresh_system(self) -> AbstractFileSystem:
        """The file system, with no remembered listing, and with sockets of this process's own."""
        if self._process != os.getpid():
            self._connect()
        self._system.invalidate_cache()
        return self._system

    def _origin(self) -> AbstractFileSystem:
        """The server behind any local caches, which describe files in ways of their own."""
        from fsspec.implementations.cached import CachingFileSystem

        system = self._fresh_system()
        while isinstance(system, CachingFileSystem):
            system = system.fs
        return system

    @contextlib.contextmanager
    def _asking(self, doing: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each fsspec backend has exceptions of its own
            text = f"{type(error).__name__}: {error}".removesuffix(": ")
            text = re.sub(r"\w+://\S+", "<url>", text)
            for secret in self._secrets:
                text = text.replace(secret, "***")
            raise StorageError(f"{self.name}: cannot {doing} ({text})") from None

    def look_up(self, path: str, what: str) -> RemoteFile | None:
        """The file at `path`, or None if there is nothing or a folder."""
        with self._asking(f"look up {what}"):
            try:
                info = self._origin().info(path)
            except FileNotFoundError as error:
                # fsspec's HTTP backend reports every failure as a missing file.
                cause = error.__cause__
                if self.is_http and cause and getattr(cause, "status", None) not in _GONE:
                    raise cause from None
                return None
            return None if info["type"] == "directory" else _described(path, info)

    def files_under(self, path: str) -> list[RemoteFile]:
        with self._asking("list its files"):
            found = self._origin().find(path, detail=True)
            return [_described(name, info) for name, info in found.items()]

    def fetch(self, file: RemoteFile, start: int, end: int, what: str) -> bytes:
        """A range of the file as it was described, and never of one that has replaced it."""
        try:
            with self._asking(f"read {what}"):
                data: bytes = self._fresh_system().cat_file(file.path, start=start, end=end)
        finally:
            # Asked last, so that it covers the read, and explains one that failed.
            if self.look_up(file.path, what) != file:
                raise StorageError(
                    f"{self.name}: {what} was replaced on the server while it was open; "
                    "call refresh(), or open the record again"
                )
        if len(data) != end - start:
            raise StorageError(
                f"{self.name}: asked for {end - start} bytes of {what} and got {len(data)}; "
                "the response was cut, or the server does not serve ranges"
            )
        return data


def _described(path: str, info: Mapping[str, Any]) -> RemoteFile:
    if info["size"] is None:
        raise OSError("the server does not give its size")
    version = next((info[key] for key in _VERSION_KEYS if key in info), None)
    # A backend may give a time in one form when it lists a file, and in another when asked.
    if isinstance(version, datetime.datetime):
        version = version.timestamp()
    return RemoteFile(path, int(info["size"]), version)


def _protocols(url: str) -> list[str]:
    """Those of a chain such as simplecache::https://host/path, the server's last."""
    return url.partition("://")[0].lower().split("::")


def _with_retries(options: Mapping[str, Any]) -> dict[str, Any]:
    client = {"middlewares": (_retry,), **options.get("client_kwargs", {})}
    return {**options, "client_kwargs": client}


async def _retry(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
    """An aiohttp middleware that rides out a busy server or a dropped or reset connection."""
    import asyncio

    from aiohttp import (
        ClientConnectorError,
        ClientOSError,
        ClientPayloadError,
        ServerDisconnectedError,
    )

    for delay in RETRY_DELAYS:
        try:
            response = await send(request)
            if response.status == _PARTIAL_CONTENT:
                await response.read()  # here, so that a body that breaks off is tried again
            if response.status not in _PASSING_STATUSES:
                return response
            response.release()
        except ClientConnectorError as error:
            # A wrong address or certificate stays wrong.
            if not isinstance(error.os_error, ConnectionResetError):
                raise
        except (ClientOSError, ClientPayloadError, ServerDisconnectedError, ConnectionError):
            pass
        await asyncio.sleep(delay)
    return await send(request)


def _secrets_in(url: str, options: Mapping[str, Any]) -> list[str]:
    """What messages must not repeat, the longest first. The shortest would match anything."""
    login_and_query = re.findall(r"(?<=://)[^/]*(?=@)|(?<=\?).+", url)
    secrets = [*_strings(options), *login_and_query]
    secrets += [part for secret in secrets for part in re.split("[:&=]", secret)[1:]]
    return sorted((secret for secret in secrets if len(secret) > 3), key=len, reverse=True)


def _strings(options: Mapping[str, Any]) -> Iterator[str]:
    for value in options.values():
        if isinstance(value, Mapping):
            yield from _strings(value)
        elif isinstance(value, str):
            yield value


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
