"""The writer of one call, such as each `ase.io.write(path, atoms, append=True)` of a loop.

Opening a record and committing to it cost twenty times what such a frame does. So the writer
rests between calls, without its lock, and a frame that soon follows a commit goes to the journal.
No file changes while it rests: the caller may copy the record, or hand it to another writer.
"""

from __future__ import annotations

import atexit
import contextlib
import copy
import math
import os
import time
from collections.abc import Iterator

from molrec_bridge.errors import MolRecError
from molrec_bridge.options import Options
from molrec_bridge.record.host import Host
from molrec_bridge.record.writer import live
from molrec_bridge.record.writer.writer import Writer, make_way
from molrec_bridge.storage import files
from molrec_bridge.storage.commit import ownership
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location

_MOST_RESTING = 8
# The last used comes last.
_resting: dict[Location, LoopWriter] = {}


class LoopTransaction(live.JournalingTransaction):
    def __init__(self, location: Location, mode: str, options: Options) -> None:
        self._committed_at = -math.inf
        self._fingerprint: object | None = None
        self._committed_documents: dict[str, Document] = {}
        super().__init__(location, mode, options)

    @property
    def has_journal(self) -> bool:
        return self._journal.frames > 0

    @property
    def _is_due(self) -> bool:
        return time.monotonic() - self._committed_at > live.COMMIT_INTERVAL

    def journal_call(self) -> bool:
        """Keep the work of a call without a commit, if it was one frame and touched no file."""
        trajectory = self.trajectory
        if trajectory is None or trajectory.queued != self._journal.frames + 1:
            return False
        has_same_documents = self.documents == self._committed_documents
        return has_same_documents and not self._is_due and self._write_down()

    def commit(self, is_last: bool = False) -> None:
        super().commit(is_last)
        self._committed_at = time.monotonic()
        self._committed_documents = copy.deepcopy(dict(self.documents))
        self._fingerprint = None if is_last else self.workspace.claim.fingerprint()

    def rest(self) -> None:
        """Let go of the record, and keep what `wake` needs."""
        self.is_closed = True
        self._journal.close()
        self.workspace.claim.release()

    def wake(self) -> bool:
        """Take the record again. False, and without its lock, unless it is as it was left."""
        claim, is_unchanged = self.workspace.claim, False
        try:
            with contextlib.suppress(OSError):
                is_unchanged = claim.retake() and self._has_same_files()
        finally:
            if not is_unchanged:
                claim.release()
        self.is_closed, self.has_changes = not is_unchanged, False
        return is_unchanged

    def _has_same_files(self) -> bool:
        if self.has_journal != os.path.exists(self._journal.path):
            return False
        if self.has_journal and not self._is_due:
            return True  # like a live writer, it looks for other tools' edits only now and then
        return (
            self._fingerprint is not None
            and self._fingerprint == self.workspace.claim.fingerprint()
        )


class LoopWriter(Writer):
    _transaction_type = LoopTransaction
    _transaction: LoopTransaction

    def rest(self) -> None:
        """Make the work of this call safe, and let go of the record."""
        transaction = self._transaction
        self.frames.end()
        with files.reporting(self.location.name, "write it"):
            if not transaction.journal_call():
                self.sections.report_left_behind()
                transaction.commit()
            transaction.rest()
        ownership.remove_writer(self.location, self)

    def wake(self) -> bool:
        """Go on for another call. False means that a new writer is needed."""
        make_way(self.location, "a")
        if not self._transaction.wake():
            return False
        ownership.add_writer(self.location, self)
        self.notices.forget()
        self.sections.earlier_lengths = {self._transaction.length}
        return True

    def retire(self) -> None:
        """Commit the journal, for other tools. If that cannot be done, it keeps the frames."""
        if self._transaction.has_journal and ownership.writer_of(self.location) is None:
            with contextlib.suppress(MolRecError):
                if self.wake():
                    self.close()


@contextlib.contextmanager
def appending(location: Location, options: Options, host: Host) -> Iterator[Writer]:
    """A writer whose work is safe, and whose lock is free, when the block ends."""
    writer = _resting.pop(location, None)
    if location.name.lower().endswith(".zip") or not os.path.isdir(location.address):
        with Writer(location, "a", options, host) as plain:
            yield plain
        return
    if writer is None or (writer.host, writer.options) != (host, options) or not writer.wake():
        writer = LoopWriter(location, "a", options, host)
    try:
        yield writer
        writer.rest()
    except BaseException:
        writer.close(failed=True)
        raise
    if writer.continues:
        _resting[location] = writer
    _retire(list(_resting)[:-_MOST_RESTING])


def _retire(locations: list[Location]) -> None:
    for location in locations:
        if (writer := _resting.pop(location, None)) is not None:
            writer.retire()


atexit.register(lambda: _retire(list(_resting)))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resting.clear)
