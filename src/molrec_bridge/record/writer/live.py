"""The live writer, which keeps each frame as it comes: in the journal, and soon by a commit."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from typing import Protocol

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.journal import JournalBase, JournalWriter
from molrec_bridge.model import Parts
from molrec_bridge.options import Options
from molrec_bridge.record.host import Host
from molrec_bridge.record.in_place import Edits
from molrec_bridge.record.writer.transaction import STAND_IN_STATUS, Transaction
from molrec_bridge.record.writer.writer import Writer
from molrec_bridge.storage.stores.locations import Location

#: Seconds from a change to the start of the commit that covers it, at most.
COMMIT_INTERVAL = 1.0


class JournalingTransaction(Transaction):
    """A transaction that can keep a frame without a commit."""

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        self._journal = JournalWriter(location.address, options)
        super().__init__(location, mode, options)

    def _write_down(self) -> bool:
        """Put the last frame in the journal. False means that only a commit can keep it."""
        trajectory = self.trajectory
        if trajectory is None or trajectory.last is None or self.workspace.has_staged:
            return False
        return self._journal.add(self.length - 1, trajectory.last, trajectory.system is not None)

    def close_trajectory(self) -> None:
        with self.file_lock:
            # The journal can only add to the frames that were last committed.
            self._journal.base = None
            super().close_trajectory()

    def _publish(self, is_last: bool) -> None:
        self._journal.close()  # Windows removes no open file
        super()._publish(is_last)
        base = None
        if self.trajectory is not None and self.length and not is_last:
            base = JournalBase.of(self.workspace.view().attributes("trajectory"))
        self._journal.restart(base)

    def close(self) -> None:
        try:
            self._journal.close()
        finally:
            super().close()


class LiveTransaction(JournalingTransaction):
    """It journals each frame and commits soon after. A section is committed at once."""

    is_live = True

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        self.is_journaling = True
        #: What a commit in the background raised, for the next call to raise.
        self.failure: Exception | None = None
        self._timer: threading.Timer | None = None
        self._last_frame_at = -math.inf
        self._has_new_section = False
        super().__init__(location, mode, options)

    def check_open(self) -> None:
        if self.failure is not None:
            failure, self.failure = self.failure, None
            raise failure
        super().check_open()

    def add_frame(self, parts: Parts) -> None:
        # No commit may come between the frame and its entry, or the two would not match.
        with self.file_lock:
            super().add_frame(parts)
            # A slow producer may be about to enter compiled code that lets no other thread run.
            is_slow = time.monotonic() - self._last_frame_at > COMMIT_INTERVAL
            if is_slow or (self.is_journaling and not self._write_down()):
                self.commit()
            elif self._timer is None:
                self.start_timer()
            self._last_frame_at = time.monotonic()

    def _write_down(self) -> bool:
        if not self._journal.is_in_place:
            if self._journal.frames:
                return False  # someone has taken it, or moved the record
            self._check_claim()
        return super()._write_down()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self.file_lock:
            with super().locked():
                yield
            # What one call does to several sections is one commit.
            if self._has_new_section and not self.depth and not self.is_closed:
                self.commit()

    def changed_section(self) -> None:
        with self.locked():
            super().changed_section()
            self._has_new_section = True

    def start_timer(self) -> None:
        # Not a daemon: multiprocessing waits for threads, though it runs no exit handlers.
        self._timer = timer = threading.Timer(COMMIT_INTERVAL, self._commit_in_background)
        try:
            timer.start()
        except RuntimeError:  # the interpreter is shutting down
            self.commit()

    def _stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()

    def _commit_in_background(self) -> None:
        with self.file_lock:
            try:
                if not self.is_closed:
                    self.commit()
            except Exception as error:
                self.failure = error

    def commit_changes(self) -> None:
        """Commit now what would be committed soon."""
        if self.has_changes:
            self.commit()

    def contents(self) -> Contents:
        with self.changing():
            if self._contents is None:
                self.commit_changes()
            return super().contents()

    def commit(self, is_last: bool = False) -> None:
        with self.file_lock:
            self._stop_timer()
            self._has_new_section = False
            super().commit(is_last)

    def close(self) -> None:
        self._stop_timer()
        super().close()

    def disown(self) -> None:
        super().disown()
        self.failure = None


class Log(Protocol):
    """A section that grows in a form of its own, and is put in order on flushing and closing."""

    def save(self) -> None: ...


class LiveWriter(Writer):
    """A writer that commits as it goes, and keeps what it was given even after a failure.

    It also ends when its path is opened for writing again. Beside those of `Writer`, it takes:

    Parameters
    ----------
    reports_status : bool
        Have `status` say running until the writer closes, and then succeeded or failed.
    """

    _transaction_type = LiveTransaction
    _transaction: LiveTransaction

    def __init__(
        self,
        location: Location,
        mode: str,
        options: Options,
        host: Host | None = None,
        *,
        owner: object,
        spares_old_record: bool = False,
        reports_status: bool = False,
    ) -> None:
        self._reports_status = reports_status
        self.edits = Edits(location.name)
        #: By section.
        self.logs: dict[str, Log] = {}
        super().__init__(
            location, mode, options, host, owner=owner, spares_old_record=spares_old_record
        )
        self.frames.may_write_structure = False
        if reports_status:
            with self._transaction.changing():
                self.report_status()
                self.documents["status"]["state"] = "running"
                if not self.continues:
                    self._transaction.open_trajectory()

    def report_status(self) -> None:
        """From now on, as with `reports_status`. A state of the user's choice stays."""
        status = self.documents.setdefault("status", {})
        if status == STAND_IN_STATUS:
            status.clear()
        if status.get("state", "running") in ("pending", "running", "succeeded", "failed"):
            status["state"], self._reports_status = "running", True

    def _save_logs(self) -> None:
        for log in self.logs.values():
            log.save()

    def commit(self) -> None:
        """Make everything so far durable, and visible at the path."""
        self.edits.save()
        with self.frame_lock:
            self._save_logs()
        self._transaction.commit()

    def truncate(self, length: int) -> None:
        self.edits.save()
        super().truncate(length)

    @contextlib.contextmanager
    def committing_at_end(self) -> Iterator[None]:
        """Frames added meanwhile skip the journal, and one commit makes them safe."""
        with self.frame_lock:
            self._transaction.is_journaling = False
            try:
                yield
            finally:
                self._transaction.is_journaling = True
            self._transaction.commit_changes()

    def give_way(self) -> None:
        self.close()

    def commit_for_readers(self) -> None:
        """This process is about to read the path, and sees all that was written."""
        with self._transaction.file_lock:
            if self._transaction.has_changes and not self.is_closed:
                self.commit()

    def _owner_collected(self) -> None:
        self._end(failed=False)

    def _end(self, failed: bool) -> None:
        with self._transaction.file_lock:
            earlier_failure, self._transaction.failure = self._transaction.failure, None
            try:
                super()._end(failed)
            finally:
                if self.is_closed:
                    self.edits.end()
        if earlier_failure is not None:
            raise earlier_failure

    def _commit_last(self, failed: bool) -> None:
        try:
            self._save_logs()
            if not failed:
                self.edits.save()
        finally:
            # An edit that is refused must not cost the frames.
            if not self.is_closed:
                self._commit_with_status(failed)

    def _commit_with_status(self, failed: bool) -> None:
        if not self._transaction.has_changes and (failed or self._spares_old_record):
            return
        if self._reports_status and self.documents["status"]["state"] == "running":
            self.documents["status"]["state"] = "failed" if failed else "succeeded"
        self._transaction.commit(is_last=True)
        self.sections.report_left_behind()
