"""The lock files beside a record."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

from molrec_bridge.errors import LockedError, StorageError
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location, beside

#: How long an opener waits for another that is recovering the record.
RECOVERY_SECONDS = 120.0

_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
_WITHOUT = "pass lock=False (--no-lock)"


class Lock:
    """The operating system's lock on a file, which a dead process cannot hold.

    With `is_soft`, the lock is only that the file exists, which any file system can do.
    """

    def __init__(self, location: Location, suffix: str = "lock", is_soft: bool = False) -> None:
        # Imported here because it brings asyncio, which would double a reader's start-up time.
        import filelock

        self._name, self.path = location.name, beside(location.address, suffix)
        kind = filelock.SoftFileLock if is_soft else filelock.FileLock
        self._lock = kind(self.path, thread_local=False)
        self._identity: files.Identity | None = None

    def acquire(self, seconds: float = 0) -> None:
        try:
            self._lock.acquire(timeout=seconds)
        except TimeoutError:
            raise LockedError(
                f"{self._name} is being written by another process. If it is not, the lock "
                f"{self.path} is stale: delete it, or {_WITHOUT}"
            ) from None
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            with contextlib.suppress(OSError):
                os.unlink(self.path)
            raise StorageError(
                f"{self._name}: the file system cannot lock {self.path}; "
                f"if no other process writes this record, {_WITHOUT}"
            ) from None
        self._identity = files.identity(self.path)

    @property
    def is_held(self) -> bool:
        """False once the file has been deleted, because anyone can then lock a new one."""
        return self._identity is not None and files.identity(self.path) == self._identity

    def release(self) -> None:
        # Unlinked while still held, so that the file never names a lock that someone else has.
        with contextlib.suppress(OSError):
            if self.is_held:
                os.unlink(self.path)
        self._identity = None
        self._lock.release()


def is_recovering(location: Location) -> bool:
    return os.path.exists(beside(location.address, "recovery"))


@contextlib.contextmanager
def recovering(location: Location, has_locks: bool) -> Iterator[None]:
    """Openers take turns in here, so that none mistakes another's recovery for a live writer."""
    lock = Lock(location, "recovery", is_soft=not has_locks)
    lock.acquire(RECOVERY_SECONDS)
    try:
        yield
    finally:
        lock.release()
