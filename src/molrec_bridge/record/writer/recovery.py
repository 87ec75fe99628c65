"""Folding in the journal of a writer that ended without a last commit."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from molrec_bridge.codec import journal_entries
from molrec_bridge.errors import (
    MALFORMED,
    FormatError,
    LockedError,
    MolRecError,
    Notices,
    StorageError,
)
from molrec_bridge.model import Parts
from molrec_bridge.options import Options
from molrec_bridge.record import lifecycle
from molrec_bridge.record.writer.append_policy import AppendPolicy
from molrec_bridge.record.writer.journaling import Base
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage import files
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.commit import locks
from molrec_bridge.storage.commit.journal import JournalReader, Life, life_of_writer, moves_on
from molrec_bridge.storage.seals import OURS
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import JOURNAL, DirectoryStore, Store


def recover(location: Location, options: Options, mode: str = "r") -> None:
    """Before a record is opened in `mode`, give it the frames that its last writer left behind.

    If that fails, an append must not go on, and anyone else is warned.
    """
    if location.remote or mode == "x":
        return
    # In this order, because whoever recovers removes the journal first.
    if not (has_journal(location) or locks.is_recovering(location)):
        return
    writer = lifecycle.writer_of(location)
    if writer is not None and writer.is_live:
        return
    recovery = _Recovery(location, options, mode)
    try:
        with files.reporting(location.name, "write it"):
            recovery.run()
    except MolRecError as error:
        if mode != "r" and isinstance(error, LockedError):
            raise
        if mode == "a":
            error.add_note(f"Its last frames are in {JOURNAL}; to give them up, delete that file.")
            raise
        if mode == "r":
            warn_of_journal(recovery.store(), options, str(error.args[0]))
    for loss in recovery.losses:
        Notices(options.strict).lost(loss)


def report_journal(store: Store, options: Options) -> None:
    """A zip or a remote record may have been made from a record with a journal."""
    if JOURNAL in store.listing("")[1]:
        warn_of_journal(
            store, options, "a zip or a remote record cannot take them in; a local folder can"
        )


def has_journal(location: Location) -> bool:
    return os.path.lexists(os.path.join(location.address, JOURNAL))


def check_no_journal(location: Location) -> None:
    """With the lock taken: a writer may have left one since `recover`."""
    if has_journal(location):
        raise LockedError(f"{location.name} is being written by another process")


def warn_of_journal(store: Store, options: Options, obstacle: str) -> None:
    """Say that frames are missing from what is read, unless the journal is spent."""
    with contextlib.suppress(MolRecError, OSError, *MALFORMED):
        journal = _open(store)
        if journal is None or _is_spent(journal, store):
            return
    Notices(options.strict).lost(
        f"the last frames written to {store.name} are in its {JOURNAL}, and are left out "
        f"for now ({obstacle})"
    )


def _open(store: Store) -> JournalReader | None:
    blob = store.open(JOURNAL)
    return None if blob is None else JournalReader(blob, store.name, store.limits)


def _is_spent(journal: JournalReader, store: Store) -> bool:
    """Whether it is empty, or its frames were committed before it could be removed."""
    frames = sum(1 for _ in journal.entries())
    if journal.header is None or not frames:
        return True
    base = Base(**journal.header["base"])
    # Our notes, and not the trajectory's own count, which includes what another tool has added.
    notes = (store.attributes("trajectory") or {}).get(OURS, {})
    stored = Base(notes.get("id"), notes.get("nstep", 0))
    if stored.id == base.id:
        return stored.nstep >= base.nstep + frames
    return stored.nstep == base.nstep + frames  # the commit rewrote the trajectory


class _Recovery:
    def __init__(self, location: Location, options: Options, mode: str) -> None:
        self._location, self._mode = location, mode
        self._options = Options(
            limits=options.limits,
            sync=options.sync,
            lock=options.lock,
            follow_links=options.follow_links,
        )
        self.losses: list[str] = []

    def store(self) -> Store:
        return DirectoryStore(self._location.address, self._location.name, self._options.limits)

    def run(self) -> None:
        # Asked before any lock is taken, so that reading beside a live writer writes nothing.
        if not (self._is_abandoned() or locks.is_recovering(self._location)):
            return
        with locks.recovering(self._location, self._options.lock):
            if lifecycle.writer_of(self._location) is not None or not self._is_abandoned():
                return
            try:
                self._fold()
            except LockedError:
                # Where a journal cannot be locked, this is how a live writer shows.
                if self._mode != "r" or os.name == "posix":
                    raise

    def _is_abandoned(self) -> bool:
        """Whether there is a journal that this opener should deal with."""
        root, name = self._location.address, self._location.name
        try:
            journal = _open(self.store())
            if journal is None or journal.header is None:
                return journal is not None and self._mode != "r"
            life = life_of_writer(root, journal.header)
            if life is Life.RUNNING and self._mode == "r":
                # A pool's worker outlives its task, and the caller reads the result at once.
                if moves_on(root):
                    return False
                life = life_of_writer(root, journal.header)
        except (FormatError, *MALFORMED):
            return True
        if life is Life.RUNNING and has_journal(self._location):
            if self._mode == "r":
                raise StorageError("its writer still runs, and has been too busy to commit them")
            raise LockedError(f"{name} is being written by another process")
        if life is Life.UNKNOWN and self._mode == "r":
            raise StorageError(
                "its writer took no lock, and may still run on another machine; "
                "if it has ended, open the record with mode 'a'"
            )
        return life is not Life.RUNNING

    def _fold(self) -> None:
        location = self._location
        transaction = Transaction(location, "a", self._options, False, lambda failed: None)
        try:
            stored = transaction.begin(None)
            if stored is None:
                return
            with parsing(stored.store, "trajectory"):
                base = Base.of(stored.document("trajectory"))
            for options, parts in self._frames_after(base, stored.store):
                if not transaction.has_changes:
                    transaction.form = AppendPolicy(stored, options, None, Notices()).form
                transaction.open_trajectory().add(parts)
                transaction.changed()
            if transaction.has_changes:
                transaction.commit(is_last=True)
            files.remove(os.path.join(location.address, JOURNAL))
        finally:
            transaction.life.abort()

    def _frames_after(self, base: Base, store: Store) -> Iterator[tuple[Options, Parts]]:
        """The journal's frames up to any damage, each with the options that it was written with."""
        name = f"{self._location.name}: {JOURNAL}"
        try:
            journal = _open(self.store())
            if journal is None or journal.header is None:
                return
            if Base(**journal.header["base"]) == base:
                options = replace(self._options, precision=journal.header["precision"])
                for entry in journal.entries():
                    yield options, journal_entries.decode(entry, name, options.limits)
            elif not _is_spent(journal, store):
                self.losses.append(
                    f"{name} was written for another record, or for this one before it was "
                    "changed, so its frames are not added"
                )
        except FormatError as error:
            self.losses.append(f"{error.args[0]}; the frames from there on are lost")
        except MALFORMED as error:
            self.losses.append(f"{name} is malformed ({error!r:.100}); its last frames are lost")
