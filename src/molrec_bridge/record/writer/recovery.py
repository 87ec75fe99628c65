"""The frames in a journal: a reader adds them in memory, and the next writer for good."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import replace

from molrec_bridge.codec.contents import Contents, retrying
from molrec_bridge.codec.journal import JournalBase, JournalReader
from molrec_bridge.codec.keys import RAGGED
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.write.in_memory import ExtendedStore
from molrec_bridge.codec.write.schema import Outgrown
from molrec_bridge.codec.write.trajectory import SequenceForm, write_sequence
from molrec_bridge.errors import MALFORMED, FormatError, LimitError, LossWarning, Notices, warn
from molrec_bridge.model import Frame, Parts
from molrec_bridge.options import Options
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage import files
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import JOURNAL, Store


def has_journal(location: Location) -> bool:
    return os.path.lexists(os.path.join(location.address, JOURNAL))


def recover(location: Location, given: Options) -> None:
    """Commit a journal's frames, and remove it. How they are stored is not the opener's say.

    A journal with frames that cannot be added is their only copy, and is moved beside the record.
    """
    if location.remote or not has_journal(location):
        return
    options = Options(
        limits=given.limits, sync=given.sync, lock=given.lock, follow_links=given.follow_links
    )
    with contextlib.closing(Transaction(location, "a", options)) as transaction:
        if not transaction.workspace.continues:
            return
        with transaction.changing():
            stored = transaction.contents()
            journaled = _Journaled(stored.store)
            if (layout := journaled.continued(stored, Notices(given.strict).lost)) is not None:
                transaction.form = journaled.form(layout)
                for parts in journaled.frames:
                    transaction.add_frame(parts)
                transaction.commit()
            path = os.path.join(location.address, JOURNAL)
            if journaled.loss is None:
                files.remove(path)
            else:
                aside = f"{location.address}.journal-{uuid.uuid4().hex[:8]}"
                shutil.move(path, aside)
                warn(f"{location.name}: {JOURNAL} is kept as {aside}", LossWarning)


def with_journal(
    store: Store, options: Options, report: Callable[[str], None] | None = None
) -> Store:
    """The record with every frame that was written to it, whether its writer runs or is dead.

    Frames that cannot be added are a `LossWarning`, unless there is `report` to tell.
    """

    def extended() -> Store:
        # The journal comes first: whatever a commit takes from it meanwhile is then in the record.
        journaled = _Journaled(store)
        if not (journaled.frames or journaled.loss):
            return store
        stored = Contents(store, replace(options, mmap=False))
        layout = journaled.continued(stored, report or Notices(options.strict).lost)
        return store if layout is None else journaled.after(layout, stored.frame("system"))

    return retrying(extended)


def _id_of(node: Document | None) -> str | None:
    return JournalBase.of(node and node["attributes"]).id


class _Journaled:
    """The frames of a record's journal, up to any damage."""

    def __init__(self, store: Store) -> None:
        self._store, self._name = store, f"{store.name}: {JOURNAL}"
        self.frames: list[Parts] = []
        #: Why some of its frames cannot be added.
        self.loss: str | None = None
        try:
            with files.reporting(store.name, f"read {JOURNAL}"):
                journal = JournalReader.of(store)
                if journal is not None and journal.header:
                    self._base = journal.base
                    self._options = Options(precision=journal.header["precision"])
                    self.frames.extend(journal.frames())
        except LimitError:
            raise
        except FormatError as error:
            self.loss = f"{error.args[0]}; the frames from there on are not added"
        except MALFORMED as error:
            self.loss = f"{self._name} is malformed ({error!r:.100}); some frames are not added"

    def continued(self, stored: Contents, report: Callable[[str], None]) -> Layout | None:
        """The trajectory that lacks these frames, if the record has it. Any loss is reported."""
        layout = stored.layout() if self.frames else None
        if self.frames and (layout is None or JournalBase.of(layout.attributes) != self._base):
            if not self._is_committed(layout):
                self.loss = (
                    f"{self._name} was written for another record, or for this one before it was "
                    "changed, so its frames are not added"
                )
            layout = None
        if self.loss is not None:
            report(self.loss)
        return layout

    def _is_committed(self, layout: Layout | None) -> bool:
        """Whether a commit has taken the frames, even if a kill came before it removed the file."""
        journal = JournalReader.of(self._store)
        if journal is None or not journal.header or journal.base != self._base:
            return True
        # Our notes, and not the trajectory's own count, which includes what another tool has added.
        notes = {} if layout is None else layout.notes
        stored, expected = notes.get("nstep", 0), self._base.nstep + len(self.frames)
        if notes.get("id") == self._base.id:
            return bool(stored >= expected)
        # The commit rewrote the trajectory, for a frame that the journal may not have got.
        return stored in (expected, expected + 1)

    def form(self, layout: Layout) -> SequenceForm:
        """The trajectory's form, with the precision of columns that only the journal has."""
        form, asked = SequenceForm.of(layout), self._options.column_precisions()
        precisions = {("atoms", name): value for name, value in asked.items()}
        return replace(form, precisions=form.precisions | precisions)

    def after(self, layout: Layout, system: Frame | None) -> Store:
        """The record with these frames after those of `layout`."""
        form, states = self.form(layout), [parts.state for parts in self.frames]
        keeps_system = system is None or all(parts.system is None for parts in self.frames)
        is_current = self._store.watch(layout.key, _id_of)
        if keeps_system:
            with contextlib.suppress(Outgrown):
                store = ExtendedStore(self._store, is_current)
                write_sequence(store, layout.key, form, system, states, after=layout)
                return store
        # Release 0.2.0 also journaled the frames for which it had to rewrite the trajectory.
        store = ExtendedStore(self._store, is_current)
        store.hidden = {layout.key} if keeps_system else {layout.key, "system"}
        earlier = map(SequenceReader(layout, system).read, range(layout.length))
        frames = (
            parts.state if keeps_system or parts.system else Parts(system, parts.state).joined()
            for parts in self.frames
        )
        before = (parts.state if keeps_system else parts.joined() for parts in earlier)
        form, kept = replace(form, kind=RAGGED), system if keeps_system else None
        write_sequence(store, layout.key, form, kept, itertools.chain(before, frames))
        return store
