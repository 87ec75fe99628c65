"""The open writers of a process: their locks, their commit timers, and how each comes to an end.

A writer ends when it is closed, when its owner is collected, when its path is opened for writing
again, at exit, or on a failure. A forked child inherits none.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Protocol

from molrec_bridge.errors import InputError, LockedError, StorageError
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import DirectoryStore

#: Seconds from a change to the start of the commit that covers it, at most.
COMMIT_INTERVAL = 1.0

_writers: dict[str, Lifecycle] = {}
# Kept for good, because collecting one would release a file lock that the parent still needs.
_inherited: list[Lifecycle] = []
_readers: weakref.WeakSet[DirectoryStore] = weakref.WeakSet()
_open_records: weakref.WeakKeyDictionary[Closable, str] = weakref.WeakKeyDictionary()
_readers_lock = threading.RLock()


class Closable(Protocol):
    def close(self) -> None:
        """Let go of open files, which reading opens again."""


class Work(Protocol):
    """What a lifecycle asks of its writer."""

    def commit(self) -> None: ...

    def commit_for_readers(self) -> None: ...

    def check_ownership(self) -> None:
        """Raise if the record is no longer the writer's own."""

    def disown(self) -> None:
        """In a forked child, close what would make the parent seem alive after its end."""

    def finish(self, failed: bool) -> None:
        """Make the last commit, or none."""

    def release(self) -> None:
        """Drop whatever is not committed, and let go of the path."""


class Lifecycle:
    """One writer, from opening to its end. A live writer commits as it goes."""

    def __init__(self, location: Location, is_live: bool, work: Work) -> None:
        self._location, self.is_live, self._work = location, is_live, work
        self.is_closed = False
        #: Held while a frame is encoded and queued. A commit does not need it, and so can overlap.
        self.frame_lock = threading.RLock()
        #: Held during all work on files.
        self.file_lock = threading.RLock()
        self._guards = 0
        self._is_inherited = False
        self._owner_thread: int | None = None
        self._failure: BaseException | None = None
        self._timer: threading.Timer | None = None
        self._last_frame_at = -float("inf")

    def begin(self, owner: object | None) -> None:
        """Count as the writer of the path, until it closes or `owner` is collected."""
        _writers[self._location.address] = self
        self.is_closed = False
        if owner is not None:
            self._owner_thread = threading.get_ident()
            # At exit `_close_all` closes it, because it knows whether the program failed.
            weakref.finalize(owner, self._close_without_waiting, not self.is_live).atexit = False

    def check_open(self) -> None:
        """Raise the failure of a background commit, or the reason why writing has ended."""
        name = self._location.name
        if self._is_inherited:
            raise StorageError(f"{name} belongs to the process that opened it")
        self._raise_failure()
        if self.is_closed:
            raise InputError(f"{name} is closed, or was opened again for writing")

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    @contextlib.contextmanager
    def guard(self, harmless: type[BaseException] | tuple[()] = ()) -> Iterator[None]:
        """Work on files. An error that is not `harmless` may leave them unfit, so writing ends."""
        with self.file_lock:
            self.check_open()
            self._guards += 1
            try:
                with files.reporting(self._location.name, "write it"):
                    if self._guards == 1:
                        self._check_ownership()
                    yield
            except harmless:
                raise
            except BaseException:
                self.abort()
                raise
            finally:
                self._guards -= 1

    def _check_ownership(self) -> None:
        try:
            self._work.check_ownership()
        except StorageError:
            self.abort()
            raise

    def commit_next_frame(self) -> None:
        """Have the next frame committed at once, as the first is."""
        self._last_frame_at = -float("inf")

    def frame_added(self) -> None:
        """See that the frame is committed soon."""
        now = time.monotonic()
        if now - self._last_frame_at > COMMIT_INTERVAL:
            # A slow producer may be about to enter compiled code that lets no other thread run.
            self._work.commit()
            now = time.monotonic()
        elif self._timer is None:
            self.start_timer()
        self._last_frame_at = now

    def start_timer(self) -> None:
        if self._timer is not None:
            return
        # Not a daemon: multiprocessing waits for threads, though it runs no exit handlers.
        self._timer = timer = threading.Timer(COMMIT_INTERVAL, self._commit_in_background)
        try:
            timer.start()
        except RuntimeError:  # the interpreter is shutting down
            self._work.commit()

    def stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()

    def _commit_in_background(self) -> None:
        with self.file_lock:
            try:
                if not self.is_closed:
                    self._work.commit()
            except Exception as error:
                self._failure = error

    def close(self, failed: bool = False) -> None:
        with self.frame_lock:
            self._close_without_waiting(failed)

    def _close_without_waiting(self, failed: bool) -> None:
        # A finalizer may run in a thread that holds the file lock, and that thread must never
        # wait for the frame lock. It need not: with the owner gone, nobody adds frames.
        if self._is_inherited:
            return
        with self.file_lock:
            if self._guards:
                return  # the collector interrupted a commit; the writer is closed at exit
            earlier_failure, self._failure = self._failure, None
            if not self.is_closed:
                try:
                    self._work.finish(failed)
                finally:
                    self.abort()
            if earlier_failure is not None:
                raise earlier_failure

    def abort(self) -> None:
        """End at once, and leave the record as its last commit left it."""
        if self.is_closed:
            return
        self.is_closed = True
        self.stop_timer()
        try:
            self._work.release()
        finally:
            if _writers.get(self._location.address) is self:
                _writers.pop(self._location.address, None)

    def give_way(self) -> None:
        is_left_open = self._owner_thread == threading.get_ident()
        if not self.is_live and not is_left_open:
            # Closing would publish half of what is meant to arrive whole.
            raise LockedError(f"{self._location.name} is being written by another call")
        self.close()

    def commit_for_readers(self) -> None:
        with self.file_lock:
            if self.is_live and not self.is_closed:
                self._work.commit_for_readers()

    def disown(self) -> None:
        """In a forked child, where the thread that holds a lock may not exist."""
        self._is_inherited = True
        self._work.disown()
        self.frame_lock, self.file_lock = threading.RLock(), threading.RLock()


def is_worker() -> bool:
    """Whether `multiprocessing` started this process, which then runs no exit handlers."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def writer_of(location: Location) -> Lifecycle | None:
    """The writer that this process has open on the path."""
    return _writers.get(location.address)


def make_way(location: Location) -> None:
    """Close the path's writer for a new one: ASE closes no trajectory, and cells get run again."""
    if (writer := writer_of(location)) is not None:
        writer.give_way()


def add_reader(store: DirectoryStore) -> None:
    with _readers_lock:
        _readers.add(store)


def readers_of(location: Location) -> list[DirectoryStore]:
    """The stores through which this process still reads the path."""
    with _readers_lock:
        return [store for store in _readers if store.root == location.address]


def may_close(location: Location, reader: Closable) -> None:
    """Note a reader whose open files could stand in a writer's way."""
    with _readers_lock:
        _open_records[reader] = location.address


def close_files(location: Location) -> None:
    """Close the files that this process's readers have open in the record."""
    with _readers_lock:
        readers = [each for each, address in _open_records.items() if address == location.address]
    for reader in readers:
        reader.close()


@atexit.register
def _close_all() -> None:
    program_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    with contextlib.ExitStack() as stack:
        for writer in list(_writers.values()):
            stack.callback(writer.close, program_failed)


def _disown_all() -> None:
    global _readers_lock
    _readers_lock = threading.RLock()
    for writer in _writers.values():
        writer.disown()
    _inherited.extend(_writers.values())
    _writers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
