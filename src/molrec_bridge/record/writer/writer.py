"""The plain writer, which changes a record all at once when it closes, or not at all."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.write.copying import copy_other_content, copy_unknown_parts
from molrec_bridge.codec.write.trajectory import SequenceForm
from molrec_bridge.errors import LockedError, Notices
from molrec_bridge.model import Parts
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.options import Options
from molrec_bridge.record.host import Host
from molrec_bridge.record.writer.append_policy import AppendPolicy
from molrec_bridge.record.writer.frames import Frames
from molrec_bridge.record.writer.recovery import has_journal, recover
from molrec_bridge.record.writer.sections import Sections
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage.commit import ownership
from molrec_bridge.storage.stores.locations import Location, is_occupied


class Writer:
    """The one writer of a record, from taking its lock to its commit.

    It ends when it is closed, when its owner is collected, at exit, or on a failure. A frame that
    nothing follows is stored as the section `frame`.

    Parameters
    ----------
    location : Location
    mode : {"w", "x", "a"}
    options : Options
    host : Host, optional
        Whose frames `add` takes. Without one, frames come whole, through `frames.append`.
    owner : object, optional
        What the user holds. The writer ends when that is collected.
    notices : Notices, optional
    spares_old_record : bool
        Leave what is at the path if the writer closes with nothing written.
    """

    _transaction_type = Transaction

    def __init__(
        self,
        location: Location,
        mode: str,
        options: Options,
        host: Host | None = None,
        *,
        owner: object | None = None,
        notices: Notices | None = None,
        spares_old_record: bool = False,
    ) -> None:
        self.location, self.options, self.host = location, options, host
        make_way(location, mode)
        if mode == "a":
            recover(location, options)
        self._transaction = transaction = self._transaction_type(location, mode, options)
        self.notices = transaction.notices = notices or transaction.notices
        #: Whether there was a record, which this writer adds to.
        self.continues = transaction.workspace.continues
        #: `meta`, and `status` and `method` where the record has them. Changes are saved.
        self.documents = transaction.documents
        with transaction.changing():
            if self.continues and has_journal(location):  # left since it was recovered
                raise LockedError(f"{location.name} is being written by another process")
            self._spares_old_record = spares_old_record and is_occupied(location.address)
            stored = transaction.contents() if self.continues else None
            self._policy = policy = AppendPolicy(stored, options, host, self.notices)
            transaction.form = policy.form
            transaction.length, transaction.structure = policy.length, policy.structure
            #: The units that a host's frames are stored in.
            self.units = policy.units
            self.sections = Sections(transaction)
            self.frames = Frames(transaction, self.sections, policy)
            if host is not None:
                self._declare(host)
        self._owner_thread = None if owner is None else threading.get_ident()
        ownership.add_writer(location, self)
        if owner is not None:
            # At exit `ownership` closes it, because that knows whether the program failed.
            weakref.finalize(owner, self._owner_collected).atexit = False

    def _declare(self, host: Host) -> None:
        self.frames.switch_host(host)
        if host.module and host.module == self._policy.module:
            modules = self.documents["meta"].setdefault("modules", {})
            modules.setdefault(host.module, host.declaration())

    @property
    def frame_lock(self) -> contextlib.AbstractContextManager[bool]:
        """Hold this while encoding and adding a frame, where threads may share the writer."""
        return self._transaction.frame_lock

    @property
    def is_closed(self) -> bool:
        return self._transaction.is_closed

    def check_open(self) -> None:
        self._transaction.check_open()

    def __len__(self) -> int:
        """The number of frames, which is 1 for a record of one structure."""
        return len(self.frames)

    def add(self, parts: Parts) -> None:
        """Add a host's frame, whose arrays nobody will change."""
        self.frames.add(parts)

    def describe(self, name: str, document: Mapping[str, object]) -> None:
        """Give the record a document such as `method`, unless it has one."""
        self.documents.setdefault(name, dict(document))

    def contents(self) -> Contents:
        """The record as this writer has it so far, for reading."""
        return self._transaction.contents()

    def truncate(self, length: int) -> None:
        """Keep the first `length` frames, and cut the observables with them."""
        transaction = self._transaction
        with transaction.frame_lock, transaction.locked():
            reader = None if length == transaction.length else self.contents().sequence()
            if reader is None:
                return
            cut = self.sections.observables_cut_to(reader, length)
            self.frames.keep_first(length)
            with transaction.changing():
                self.sections.put_observables(cut)

    def start_copy(self, source: Contents, layout: Layout | None) -> None:
        """Make this new record a copy of `source` but for the frames, which come from `layout`."""
        transaction = self._transaction
        with transaction.changing():
            for name in set(DOCUMENT_SECTIONS) & set(source.sections):
                self.documents[name] = source.document(name) or {}
            copy_other_content(source, transaction.workspace)
        transaction.may_be_consolidated = True
        transaction.changed()
        if layout is not None:
            form = replace(SequenceForm.of(layout), kind=transaction.form.kind)
            transaction.form = self._policy.with_options(form, self.options.coordinates)
            self.frames.open_trajectory()

    def finish_copy(self, source: Contents, layout: Layout | None) -> None:
        """After the frames, copy what we do not understand inside their sections."""
        self._transaction.close_trajectory()
        with self._transaction.changing():
            copy_unknown_parts(source, layout, self._transaction.workspace)
        self._transaction.changed()

    def close(self, failed: bool = False) -> None:
        """Commit, unless the work has `failed`, and let go of the record."""
        with self._transaction.frame_lock:
            self._end(failed)

    def _owner_collected(self) -> None:
        # A finalizer may run in a thread that holds the file lock, and that thread must never
        # wait for the frame lock. It need not: with the owner gone, nobody adds frames.
        self._end(failed=True)

    def _end(self, failed: bool) -> None:
        transaction = self._transaction
        with transaction.file_lock:
            # If the collector has interrupted a commit, the writer is closed at exit.
            if transaction.is_inherited or transaction.depth:
                return
            try:
                if not transaction.is_closed:
                    self._commit_last(failed)
            finally:
                transaction.close()
                ownership.remove_writer(self.location, self)

    def _commit_last(self, failed: bool) -> None:
        if failed:
            return
        self.frames.end()
        if self._transaction.has_changes or not self._spares_old_record:
            self.sections.report_left_behind()
            self._transaction.commit(is_last=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(failed=kind is not None)

    def give_way(self) -> None:
        """End, because this process opens the path for writing again."""
        if self._owner_thread != threading.get_ident():
            # Closing would publish half of what is meant to arrive whole.
            raise LockedError(f"{self.location.name} is being written by another call")
        self.close()

    def commit_for_readers(self) -> None:
        """This process is about to read the path, and sees the record as it was."""

    def disown(self) -> None:
        """Leave the record to the parent of this forked process."""
        self._transaction.disown()


def make_way(location: Location, mode: str) -> None:
    """End the path's last writer: ASE closes no trajectory, and notebook cells get run again."""
    if mode != "x" and (writer := ownership.writer_of(location)) is not None:
        writer.give_way()
