"""Who owns a record, and whether it is still the one that its writer opened.

A writer owns a record by its `Claim`, whose `check` says if it has lost it. Anyone else asks
`writer_of` for an owner in this process.
"""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import sys
import threading
import time
import weakref
from typing import Protocol

from molrec_bridge.errors import LockedError, StorageError
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location, beside, is_occupied
from molrec_bridge.storage.stores.store import JOURNAL, METADATA, DirectoryStore

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# The file that commits frames.
_MARKER = f"trajectory/{METADATA}"
_MOST_STAMPED_FILES = 1000
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
_WITHOUT = "pass lock=False (--no-lock)"


class FileLock:
    """The operating system's lock on a file, which a dead process cannot hold.

    A loop of appends takes it for each frame, for which the package filelock is too slow.
    """

    def __init__(self, location: Location) -> None:
        self._name, self.path = location.name, beside(location.address, "lock")
        self._descriptor: int | None = None
        self._identity: files.Identity | None = None

    def acquire(self) -> None:
        # Whoever releases the lock removes its file, perhaps just after we have opened it.
        while not self.is_held:
            self.close()
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                _lock(self._descriptor)
            except OSError as error:
                self.close()
                raise self._explained(error) from None
            status = os.fstat(self._descriptor)
            self._identity = status.st_dev, status.st_ino

    def _explained(self, error: OSError) -> Exception:
        if isinstance(error, BlockingIOError | PermissionError):
            return LockedError(
                f"{self._name} is being written by another process. If it is not, the lock "
                f"{self.path} is stale: delete it, or {_WITHOUT}"
            )
        if error.errno not in _NO_LOCKS:
            return error
        with contextlib.suppress(OSError):
            os.unlink(self.path)
        return StorageError(
            f"{self._name}: the file system cannot lock {self.path}; "
            f"if no other process writes this record, {_WITHOUT}"
        )

    @property
    def is_held(self) -> bool:
        """False once the file has been deleted, because anyone can then lock a new one."""
        return self._identity is not None and files.identity(self.path) == self._identity

    def release(self) -> None:
        # Unlinked while still held, so that the file never names a lock that someone else has.
        with contextlib.suppress(OSError):
            if self.is_held:
                if sys.platform == "win32":
                    self.close()  # it removes no file that we or anyone else has open
                os.unlink(self.path)
        self.close()

    def close(self) -> None:
        """Let go of the file. In a forked child, the lock stays its parent's."""
        descriptor, self._descriptor, self._identity = self._descriptor, None, None
        if descriptor is not None:
            os.close(descriptor)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Claim:
    """A writer's right to a path: its lock, and what was at the path when it last looked."""

    def __init__(self, location: Location, locks: bool) -> None:
        self._location, self._root = location, location.address
        self._lock = FileLock(location) if locks else None
        #: Without a lock file there is no telling, so a kill is assumed.
        self.follows_a_kill = self._lock is None or os.path.exists(self._lock.path)
        if self._lock is not None:
            self._lock.acquire()
        self._pin: int | None = None
        self._record: files.Identity | None = None
        self._marker: bytes | None = None
        self._visit: int | None = None
        # Every writer leaves this trace, for one before it that has no lock to rely on.
        with contextlib.suppress(OSError):
            os.utime(f"{self._root}/meta")
            # Only the folder's owner may do this, which is finer than the file system's clock.
            os.utime(f"{self._root}/meta", ns=(time.time_ns(), time.time_ns()))

    def note_record(self) -> None:
        """Take what is at the path now as this writer's own."""
        self._unpin()
        if os.path.isdir(self._root):
            # While the folder is open, no other can be given its inode. Windows cannot open one.
            with contextlib.suppress(OSError):
                self._pin = os.open(self._root, os.O_RDONLY)
        self._record = self._identity()
        self._marker, self._visit = self._read_marker(), self._last_visit()

    def note_file(self, key: str) -> None:
        """This writer has replaced a file."""
        if key == _MARKER:
            self._marker = self._read_marker()
        elif key.startswith("meta/"):
            self._visit = self._last_visit()

    def _identity(self) -> files.Identity | None:
        exists = os.path.isdir(self._root) or is_occupied(self._root)
        return files.identity(self._root) if exists else None

    def _read_marker(self) -> bytes | None:
        try:
            with open(f"{self._root}/{_MARKER}", "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _last_visit(self) -> int | None:
        for folder in (self._root, beside(self._root, "partial")):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return os.stat(f"{folder}/meta").st_mtime_ns
        return None

    def is_alone(self) -> bool:
        """Whether no other writer has come. A lock file that was deleted is made again."""
        if self._lock is not None and self._lock.is_held:
            return True
        if self._last_visit() != self._visit:
            return False
        if self._lock is not None:
            self._lock.release()
            try:
                self._lock.acquire()
            except LockedError:
                return False
        return True

    def is_same_record(self) -> bool:
        return self._identity() == self._record

    def check(self) -> None:
        """Raise unless the record is still this writer's own."""
        if not self.is_same_record():
            cause = "it was moved, removed or replaced"
        elif not self.is_alone():
            cause = "another writer has opened it"
        elif self._read_marker() != self._marker:
            cause = "another program has changed its trajectory"
        else:
            return
        # For good: whatever comes to the path later is not ours either.
        self._record = -1, -1
        raise StorageError(
            f"{self._location.name} is no longer this writer's, because {cause}; "
            "nothing more is written to it"
        )

    def retake(self) -> bool:
        """Lock the record again after `release`. False if another writer has been there since."""
        if self._lock is not None:
            self._lock.acquire()
        before = self._record, self._marker, self._visit
        self.note_record()
        return before == (self._record, self._marker, self._visit)

    def fingerprint(self) -> object | None:
        """What any tool's change to the committed record changes. None if it is too large."""
        stamps = files.stamps_under(self._root, _MOST_STAMPED_FILES)
        if stamps is not None:
            stamps.pop(os.path.join(self._root, JOURNAL), None)
        return stamps

    def _unpin(self) -> None:
        pin, self._pin = self._pin, None
        if pin is not None:
            os.close(pin)

    def disown(self) -> None:
        """In a forked child, which would otherwise keep the lock after its parent's death."""
        if self._lock is not None:
            self._lock.close()

    def release(self) -> None:
        self._unpin()
        if self._lock is not None:
            self._lock.release()


class OpenWriter(Protocol):
    """What the rest of the process may ask of a writer."""

    @property
    def is_closed(self) -> bool: ...

    def close(self, failed: bool = False) -> None: ...

    def give_way(self) -> None: ...

    def commit_for_readers(self) -> None: ...

    def disown(self) -> None: ...


class Closable(Protocol):
    def close(self) -> None:
        """Let go of open files, which reading opens again."""


_writers: dict[str, OpenWriter] = {}
_readers: weakref.WeakKeyDictionary[Closable | DirectoryStore, str] = weakref.WeakKeyDictionary()
_readers_lock = threading.RLock()


def add_writer(location: Location, writer: OpenWriter) -> None:
    """Count as the writer of the path. It is closed at exit, and a forked child disowns it."""
    _writers[location.address] = writer


def remove_writer(location: Location, writer: OpenWriter) -> None:
    if _writers.get(location.address) is writer:
        _writers.pop(location.address, None)


def writer_of(location: Location) -> OpenWriter | None:
    """The writer that this process has open on the path."""
    writer = _writers.get(location.address)
    return None if writer is None or writer.is_closed else writer


def add_reader(location: Location, reader: Closable | DirectoryStore) -> None:
    """Note a reader, whose files a writer may have to close or whose store it may have to move."""
    with _readers_lock:
        _readers[reader] = location.address


def readers_of(root: str) -> list[Closable | DirectoryStore]:
    with _readers_lock:
        return [reader for reader, address in _readers.items() if address == root]


@atexit.register
def _close_all() -> None:
    program_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    with contextlib.ExitStack() as stack:
        for writer in list(_writers.values()):
            if not writer.is_closed:
                stack.callback(writer.close, program_failed)


def _disown_all() -> None:
    global _readers_lock
    _readers_lock = threading.RLock()
    for writer in _writers.values():
        writer.disown()
    _writers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
