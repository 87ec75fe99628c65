"""Keeping other writers away from a path, and noticing when that has failed."""

from __future__ import annotations

import contextlib
import os
import time

from molrec_bridge.errors import LockedError, StorageError
from molrec_bridge.storage import files
from molrec_bridge.storage.commit.locks import Lock
from molrec_bridge.storage.stores.locations import Location, beside, is_occupied
from molrec_bridge.storage.stores.store import METADATA

#: The file that commits frames.
MARKER = f"trajectory/{METADATA}"


class Claim:
    """A writer's right to a path: its lock, and what was at the path when it last looked."""

    def __init__(self, location: Location, locks: bool) -> None:
        self._location, self._root = location, location.address
        self._lock = Lock(location) if locks else None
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
        if key == MARKER:
            self._marker = self._read_marker()
        elif key.startswith("meta/"):
            self._visit = self._last_visit()

    def _identity(self) -> files.Identity | None:
        exists = os.path.isdir(self._root) or is_occupied(self._root)
        return files.identity(self._root) if exists else None

    def _read_marker(self) -> bytes | None:
        try:
            with open(f"{self._root}/{MARKER}", "rb") as file:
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

    def _unpin(self) -> None:
        pin, self._pin = self._pin, None
        if pin is not None:
            os.close(pin)

    def release(self) -> None:
        self._unpin()
        if self._lock is not None:
            self._lock.release()
