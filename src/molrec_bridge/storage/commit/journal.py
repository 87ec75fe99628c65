"""A file of checksummed entries that outlives its writer, and whether that writer still runs.

It is only ever created, appended to and removed, so a hard link to it is never harmed.
"""

from __future__ import annotations

import contextlib
import enum
import os
import platform
import struct
import sys
import time
from collections.abc import Iterator

from molrec_bridge.errors import DamageError, StorageError
from molrec_bridge.limits import Limits
from molrec_bridge.model.tagged import dump_json, load_json
from molrec_bridge.storage import files
from molrec_bridge.storage.arrays.compressors import checksum
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.blobs import Blob
from molrec_bridge.storage.stores.store import JOURNAL

#: A writer commits, and so removes its journal, well within this time.
QUIET_SECONDS = 3.0

_VERSION = 1
# The length of an entry, the checksum of that length, and the checksum of the entry.
_PREFIX = struct.Struct("<8s4s4s")


def _framed(entry: bytes) -> bytes:
    length = len(entry).to_bytes(8, "little")
    return _PREFIX.pack(length, checksum(length), checksum(entry)) + entry


def _try_lock(descriptor: int, is_shared: bool) -> bool | None:
    """Whether the lock was taken; None where there are no such locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return None
    return True


class JournalWriter:
    """Nothing is synced: the operating system keeps what a dead process wrote."""

    def __init__(self, root: str, header: Document, locks: bool) -> None:
        self._path = os.path.join(root, JOURNAL)
        self._descriptor = os.open(
            self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL | files.BINARY, 0o666
        )
        try:
            self._identity = files.identity(self._path)
            # Locked before it has a header, so that whoever can read one can trust the lock.
            is_locked = locks and _try_lock(self._descriptor, is_shared=False)
            writer = {
                "machine": platform.node(),
                "process": os.getpid(),
                "folder": os.stat(root).st_ino,
                "locks_record": locks,
                "locks_journal": bool(is_locked),
            }
            self.append(dump_json({"version": _VERSION, "writer": writer, **header}).encode())
        except BaseException:
            self.remove()
            raise

    @property
    def is_in_place(self) -> bool:
        return files.identity(self._path) == self._identity

    def append(self, entry: bytes) -> None:
        files.write_all(self._descriptor, _framed(entry))

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def remove(self) -> None:
        try:
            os.unlink(self._path)
        except PermissionError:  # Windows, which removes no open file
            self.close()
            os.unlink(self._path)
        finally:
            self.close()


class Life(enum.Enum):
    """What is known of a journal's writer."""

    RUNNING = enum.auto()
    ENDED = enum.auto()
    UNKNOWN = enum.auto()


class JournalReader:
    """The entries that a journal had when it was opened."""

    def __init__(self, blob: Blob, name: str, limits: Limits) -> None:
        self._blob, self._size, self._limits = blob, blob.size(), limits
        self.name = f"{name}: {JOURNAL}"
        #: None if the writer has not got as far as that.
        self.header: Document | None = None
        first = self._entry_at(0, "metadata_bytes")
        self._start = self._size if first is None else _PREFIX.size + len(first)
        if first is not None:
            self.header = load_json(first, self.name, limits)
            if not isinstance(self.header, dict) or self.header.get("version") != _VERSION:
                raise StorageError(f"{self.name} is of a version that this release cannot read")

    def _entry_at(self, offset: int, limit: str) -> bytes | None:
        """None at the end, which a kill may have left in the middle of an entry."""
        start = offset + _PREFIX.size
        if start > self._size:
            return None
        stated, of_length, of_entry = _PREFIX.unpack(self._blob.read(offset, _PREFIX.size))
        if checksum(stated) == of_length:
            length = int.from_bytes(stated, "little")
            if start + length > self._size:
                return None
            self._limits.check(limit, length, f"{self.name}: an entry")
            entry = self._blob.read(start, length)
            if checksum(entry) == of_entry:
                return entry
        raise DamageError(f"{self.name} is damaged at byte {offset} (checksum mismatch)")

    def entries(self) -> Iterator[bytes]:
        offset = self._start
        while (entry := self._entry_at(offset, "frame_bytes")) is not None:
            yield entry
            offset += _PREFIX.size + len(entry)


def life_of_writer(root: str, header: Document) -> Life:
    """Whether the writer of the journal in `root` is still there. This writes nothing."""
    writer, path = header["writer"], os.path.join(root, JOURNAL)
    is_here = writer["machine"] == platform.node()
    is_copy = writer["folder"] != os.stat(root).st_ino
    if is_here and is_copy:
        return Life.ENDED
    try:
        with open(path, "rb") as file:
            if writer["locks_journal"] and _try_lock(file.fileno(), is_shared=True) is False:
                return Life.RUNNING
            # Some clusters have locks that other nodes do not see.
            if _is_removed(path, os.fstat(file.fileno()), 0 if is_here else QUIET_SECONDS):
                return Life.RUNNING
    except FileNotFoundError:
        return Life.RUNNING
    if writer["locks_journal"]:
        return Life.ENDED
    if is_here and os.name == "posix":
        return Life.RUNNING if _is_another_process(writer["process"]) else Life.ENDED
    # If it still runs, the record's lock will say so.
    return Life.ENDED if writer["locks_record"] else Life.UNKNOWN


def moves_on(root: str) -> bool:
    """Wait for a running writer to commit its journal or add to it. False if it does neither."""
    path = os.path.join(root, JOURNAL)
    try:
        first = os.stat(path)
        for _ in _until_quiet(first, QUIET_SECONDS):
            latest = os.stat(path)
            if (latest.st_ino, latest.st_size) != (first.st_ino, first.st_size):
                return True
    except FileNotFoundError:
        return True
    return False


def _is_removed(path: str, status: os.stat_result, seconds: float) -> bool:
    """Wait for the file to go, until it has not been written to for `seconds`."""
    identity = (status.st_dev, status.st_ino)
    return any(files.identity(path) != identity for _ in _until_quiet(status, seconds))


def _until_quiet(status: os.stat_result, seconds: float) -> Iterator[None]:
    """Yield at once, and then at intervals until the file's last write is `seconds` old."""
    age = max(0.0, time.time() - status.st_mtime)
    deadline = time.monotonic() + seconds - age
    yield
    while time.monotonic() < deadline:
        time.sleep(0.05)
        yield


def _is_another_process(number: int) -> bool:
    if number <= 0 or number == os.getpid():
        return False
    try:
        with contextlib.suppress(PermissionError):  # it is another user's
            os.kill(number, 0)
    except ProcessLookupError:
        return False
    return True
