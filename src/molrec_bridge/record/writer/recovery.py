"""Folding in the journal of a writer that ended without a last commit."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from molrec_bridge.codec.journal import JournalBase, JournalReader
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
from molrec_bridge.record.writer.append_policy import AppendPolicy
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage import files
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.commit import ownership
from molrec_bridge.storage.commit.ownership import Owner
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import JOURNAL, DirectoryStore, Store


def has_journal(location: Location) -> bool:
    return os.path.lexists(os.path.join(location.address, JOURNAL))


def recover(location: Location, options: Options, mode: str = "r") -> None:
    """Before a record is opened in `mode`, give it the frames that its last writer left behind.

    If that fails, an append must not go on, and anyone else is warned.
    """
    if location.remote or mode == "x" or ownership.writer_of(location) is not None:
        return
    # In this order, because whoever recovers removes the journal first.
    if not (has_journal(location) or ownership.is_recovering(location)):
        return
    losses: list[str] = []
    try:
        with files.reporting(location.name, "write it"):
            _recover_in_turn(location, options, mode, losses)
    except MolRecError as error:
        if mode != "r" and isinstance(error, LockedError):
            raise
        if mode == "a":
            error.add_note(f"Its last frames are in {JOURNAL}; to give them up, delete that file.")
            raise
        if mode == "r":
            _warn_of_journal(_store(location, options), options, str(error.args[0]))
    for loss in losses:
        Notices(options.strict).lost(loss)


def report_journal(store: Store, options: Options) -> None:
    """A zip or a remote record may have been made from a record with a journal."""
    if JOURNAL in store.listing("")[1]:
        _warn_of_journal(
            store, options, "a zip or a remote record cannot take them in; a local folder can"
        )


def _warn_of_journal(store: Store, options: Options, obstacle: str) -> None:
    """Say that frames are missing from what is read, unless the journal is spent."""
    with contextlib.suppress(MolRecError, OSError, *MALFORMED):
        journal = JournalReader.of(store)
        if journal is None or journal.is_spent():
            return
    Notices(options.strict).lost(
        f"the last frames written to {store.name} are in its {JOURNAL}, and are left out "
        f"for now ({obstacle})"
    )


def _store(location: Location, options: Options) -> Store:
    return DirectoryStore(location.address, location.name, options.limits)


def _recover_in_turn(location: Location, options: Options, mode: str, losses: list[str]) -> None:
    # Asked before any lock is taken, so that reading beside a live writer writes nothing.
    if not (_is_abandoned(location, options, mode) or ownership.is_recovering(location)):
        return
    with ownership.recovering(location, options.lock):
        if ownership.writer_of(location) is not None or not _is_abandoned(location, options, mode):
            return
        try:
            _fold(location, options, losses)
        except LockedError:
            # Where a journal cannot be locked, this is how a live writer shows.
            if mode != "r" or os.name == "posix":
                raise


def _is_abandoned(location: Location, options: Options, mode: str) -> bool:
    """Whether there is a journal that this opener should deal with."""
    root = location.address
    try:
        journal = JournalReader.of(_store(location, options))
        if journal is None or not journal.header:
            return journal is not None and mode != "r"
        owner = ownership.owner_of_journal(root, journal.header["writer"])
        if owner is Owner.RUNNING and mode == "r":
            # A pool's worker outlives its task, and the caller reads the result at once.
            if ownership.moves_on(root):
                return False
            owner = ownership.owner_of_journal(root, journal.header["writer"])
    except (FormatError, *MALFORMED):
        return True
    if owner is Owner.RUNNING and has_journal(location):
        if mode == "r":
            raise StorageError("its writer still runs, and has been too busy to commit them")
        raise LockedError(f"{location.name} is being written by another process")
    if owner is Owner.UNKNOWN and mode == "r":
        raise StorageError(
            "its writer took no lock, and may still run on another machine; "
            "if it has ended, open the record with mode 'a'"
        )
    return owner is not Owner.RUNNING


def _fold(location: Location, given: Options, losses: list[str]) -> None:
    """Commit the journal's frames, and remove it. How they are stored is not the opener's say."""
    options = Options(
        limits=given.limits, sync=given.sync, lock=given.lock, follow_links=given.follow_links
    )
    with contextlib.closing(Transaction(location, "a", options)) as transaction:
        if not transaction.workspace.continues:
            return
        stored = transaction.contents()
        with parsing(stored.store, "trajectory"):
            base = JournalBase.of(stored.document("trajectory"))
        for written_with, parts in _frames_after(base, stored.store, options, losses):
            if not transaction.has_changes:
                transaction.form = AppendPolicy(stored, written_with, None, Notices()).form
            transaction.add_frame(parts)
        if transaction.has_changes:
            transaction.commit(is_last=True)
        files.remove(os.path.join(location.address, JOURNAL))


def _frames_after(
    base: JournalBase, store: Store, options: Options, losses: list[str]
) -> Iterator[tuple[Options, Parts]]:
    """The journal's frames up to any damage, each with the options that it was written with."""
    name = f"{store.name}: {JOURNAL}"
    try:
        journal = JournalReader.of(store)
        if journal is None or not journal.header:
            return
        if journal.base == base:
            options = replace(options, precision=journal.header["precision"])
            yield from ((options, parts) for parts in journal.frames())
        elif not journal.is_spent():
            losses.append(
                f"{name} was written for another record, or for this one before it was "
                "changed, so its frames are not added"
            )
    except FormatError as error:
        losses.append(f"{error.args[0]}; the frames from there on are lost")
    except MALFORMED as error:
        losses.append(f"{name} is malformed ({error!r:.100}); its last frames are lost")
