"""Stored byte strings that can be read in pieces."""

from __future__ import annotations

import ctypes
import functools
import io
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import StorageError
from molrec_bridge.storage.files import BINARY, reporting


class Blob(Protocol):
    def size(self) -> int: ...

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        """The bytes asked for, or fewer where the blob ends first.

        `until` is where the caller's interest ends, for blobs that read ahead.
        """


class FileBlob:
    """An open file, closed when the last reference goes so that threads can share it."""

    _descriptor = -1

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | BINARY)

    def __del__(self, close: Any = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        return _read_at(self._descriptor, length, offset)

    @functools.cached_property
    def memory(self) -> NDArray[np.uint8] | None:
        """The file as it is now, mapped; None if the system refuses."""
        try:
            return map_file(self._descriptor, self.size())
        except (OSError, ValueError):
            return None

    def read_into(self, offset: int, targets: Sequence[Any]) -> int:
        """Fill the targets in turn, and return how many bytes that took: 0 if it cannot be done."""
        return _read_into(self._descriptor, targets, offset)


_SEEKING = threading.Lock()


def seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    """The portable twin of `os.pread`."""
    with _SEEKING:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)


_read_at = getattr(os, "pread", seek_and_read)
_read_into: Callable[..., int] = getattr(os, "preadv", lambda *_: 0)


class ClosableBlob:
    """A file that can be closed, and is opened again when it is next read."""

    def __init__(self, path: str, name: str) -> None:
        self._path, self._name = path, name
        self._blob: FileBlob | None = FileBlob(path)
        self._stamp, self._size = self._current_stamp(), self._blob.size()

    def _current_stamp(self) -> tuple[int, int, int]:
        status = os.stat(self._path)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def size(self) -> int:
        return self._size

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        return self.opened().read(offset, length)

    def opened(self) -> FileBlob:
        if (blob := self._blob) is not None:
            return blob
        with reporting(self._name, "read it"):
            blob = FileBlob(self._path)
            if self._current_stamp() != self._stamp:
                raise StorageError(
                    f"{self._name} was replaced after it was opened; "
                    "call refresh(), or open it again"
                )
        self._blob = blob
        return blob

    def close(self) -> None:
        self._blob = None


class MemoryBlob:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def size(self) -> int:
        return len(self._data)

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        return self._data[offset : offset + length]


class BlobPart:
    """A stretch of another blob."""

    def __init__(self, whole: Blob, start: int, length: int) -> None:
        self.whole, self.start, self._length = whole, start, length

    def size(self) -> int:
        return self._length

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        length = min(length, self._length - offset)
        end = self.start + self._length
        return self.whole.read(self.start + offset, length, end) if length > 0 else b""


def mapped(blob: Blob) -> NDArray[np.uint8] | None:
    """All of a blob as memory that needs no open file, if it can be had."""
    if isinstance(blob, FileBlob):
        return blob.memory
    if isinstance(blob, ClosableBlob):
        return blob.opened().memory
    if isinstance(blob, MemoryBlob):
        return np.frombuffer(blob.read(0, blob.size()), np.uint8)
    if isinstance(blob, BlobPart) and (whole := mapped(blob.whole)) is not None:
        return whole[blob.start : blob.start + blob.size()]
    return None


class BlobFile(io.RawIOBase):
    """A blob as the file object that `zipfile` wants."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._position, self._size = blob, 0, blob.size()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = (
            self._blob.read(self._position, left if size < 0 else min(size, left)) if left else b""
        )
        self._position += len(data)
        return data


_FAILED = ctypes.c_void_p(-1).value


def map_file(descriptor: int, size: int) -> NDArray[np.uint8]:
    """The file's bytes, read-only. They stay mapped for as long as anything refers to them."""
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    # Before Python 3.13, each of its own maps holds a descriptor.
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), "cannot map the file")
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    address, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = address, size, number, number, number, ctypes.c_long
    libc.mmap.restype = address
    libc.munmap.argtypes = address, size
    return libc
