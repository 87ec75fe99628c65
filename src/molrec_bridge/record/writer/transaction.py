"""The changes to a record since its last commit, and the commit that publishes them."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator

from molrec_bridge.codec import documents
from molrec_bridge.codec.contents import Contents, is_frame_shaped
from molrec_bridge.codec.frames import FRAME_SECTIONS
from molrec_bridge.codec.inventory import Inventory, common, list_parts, with_inventory
from molrec_bridge.codec.keys import PACKED
from molrec_bridge.codec.write.trajectory import NEW_FORM, GrowingTrajectory, SectionKeys
from molrec_bridge.errors import (
    DamageError,
    FormatError,
    InputError,
    MolRecError,
    Notices,
    StorageError,
)
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.quantities import CONTENT_SECTIONS, DOCUMENT_SECTIONS, MOLREC_VERSION
from molrec_bridge.options import Options
from molrec_bridge.storage import files
from molrec_bridge.storage.commit.ownership import add_reader
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import CONSOLIDATED, METADATA, Changes, join, parse_node

#: MolRec wants a record of energies alone to have a `status`, of which we know nothing.
STAND_IN_STATUS = {"state": "unknown", "message": "no frames have been stored"}


class Transaction:
    """Holds a record's lock, its documents and its open trajectory. It commits only when asked."""

    #: Whether each change may become visible by itself, before the others.
    is_live = False

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        self.location, self.options = location, options
        self.notices = Notices(options.strict)
        #: Held while a frame is encoded and queued. A commit does not need it, and so can overlap.
        self.frame_lock = threading.RLock()
        #: Held during all work on files.
        self.file_lock = threading.RLock()
        #: How many `locked` blocks have been entered.
        self.depth = 0
        self.is_closed = self.is_inherited = False
        #: Whether anything has changed since the opening.
        self.has_changes = False
        #: How a trajectory is stored when it is next opened.
        self.form = NEW_FORM
        self.trajectory: GrowingTrajectory | None = None
        #: The frames in the trajectory, whether that is open or not.
        self.length = 0
        #: The section `frame`, while it is the record's one frame.
        self.structure: Frame | None = None
        self._contents: Contents | None = None
        self._has_placeholder = self._has_other_parts = False
        with files.reporting(location.name, "write it"):
            self.workspace = Workspace(location, mode, options)
        #: Whether any of its files may be from zarr-python. See `_drop_consolidated`.
        self.may_be_consolidated = self.workspace.continues
        with self.changing():
            stored = self.contents() if self.workspace.continues else None
            self.documents = Documents(self.workspace, stored)

    def check_open(self) -> None:
        """Raise the reason why writing has ended, if it has."""
        if self.is_inherited:
            raise StorageError(f"{self.location.name} belongs to the process that opened it")
        if self.is_closed:
            raise InputError(f"{self.location.name} is closed, or was opened again for writing")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Work on files that reads them, or that builds aside, so that an error does no harm."""
        with self.file_lock, files.reporting(self.location.name, "write it"):
            self.check_open()
            self.depth += 1
            try:
                if self.depth == 1:
                    self._check_claim()
                yield
            finally:
                self.depth -= 1

    def _check_claim(self) -> None:
        try:
            self.workspace.claim.check()
        except StorageError:
            self.close()
            raise

    @contextlib.contextmanager
    def changing(self, may_refuse: bool = False) -> Iterator[None]:
        """Work on files that an error may leave half done, so that one closes the transaction.

        Work that `may_refuse` raises InputError only before it has changed anything.
        """
        with self.locked():
            try:
                yield
            except BaseException as error:
                if not (may_refuse and isinstance(error, InputError)):
                    self.close()
                raise

    def changed(self) -> None:
        self.has_changes, self._contents = True, None

    def changed_section(self) -> None:
        """A whole section has been staged."""
        self._has_other_parts = True
        self.changed()

    def contents(self) -> Contents:
        """The record as this writer has it so far."""
        with self.changing():
            if self._contents is None:
                layout = None if self.trajectory is None else self.trajectory.snapshot()
                self._contents = self._view()
                if layout is not None:
                    self._contents.use_trajectory(layout)
            return self._contents

    def _view(self) -> Contents:
        contents = Contents(self.workspace.view(), self.options, is_writers_view=True)
        add_reader(self.location, contents)
        return contents

    def open_trajectory(self) -> GrowingTrajectory:
        """The trajectory, ready for frames. A record without one gets an empty one."""
        if self.trajectory is None:
            with self.changing(may_refuse=True):
                stored = self._contents or self._view()
                system, layout = stored.frame("system"), stored.layout()
                trajectory = GrowingTrajectory(
                    self.workspace, self.form, self.options, system, SectionKeys()
                )
                if layout is None and "trajectory" in self.workspace.changes.files:
                    # A new one would hide the loss, and get the old one's observables.
                    raise DamageError(f"{self.location.name}: {Changes.describe('trajectory')}")
                if layout is None:
                    trajectory.start()
                else:
                    trajectory.resume(layout)
                self.trajectory, self._contents = trajectory, None
        return self.trajectory

    def add_frame(self, parts: Parts) -> None:
        """Add a frame to the trajectory. Most are only queued, and so need no lock."""
        trajectory = self.open_trajectory()
        if not trajectory.queue(parts):
            with self.locked():
                trajectory.take_system(parts)
            with self.changing(may_refuse=True):
                trajectory.add(parts)
        if trajectory.is_full:
            with self.changing():
                trajectory.drain()
        self.length += 1
        self.changed()

    def close_trajectory(self) -> None:
        """Write out the frames so far, so that they or the sections around them can be replaced."""
        with self.changing():
            if self.trajectory is not None:
                self._declare_layout()
                self.trajectory.commit()
                self.form = self.trajectory.form
                self.trajectory = self._contents = None

    def commit(self, is_last: bool = False) -> None:
        """Make everything so far durable, and visible at the path."""
        with self.changing():
            if self.workspace.is_building:
                return  # the stream that fills a section has asked; that section ends in a change
            self._ensure_content()
            self._declare_layout()
            self._mark_as_changed()
            parts = self._list_parts()
            listed = self.documents.inventory
            # A document that cannot be written must not cost the frames, so it is reported last.
            problem = self.documents.save()
            self._publish(is_last)
            self.documents.inventory = parts
            if self._withdraw_packed_module() or parts is not listed:
                self.documents.save()
            self._contents = None
            if is_last:
                self.trajectory = None  # all of it is committed, so `close` takes nothing back
        if problem is not None:
            raise problem

    def _publish(self, is_last: bool) -> None:
        if self.trajectory is not None:
            self.trajectory.commit()
        self.workspace.publish(is_last)

    def _list_parts(self) -> Inventory:
        """What the record will hold. Until then, `meta` lists only what readers can find."""
        old = self.documents.inventory
        if not (self._has_other_parts or self.workspace.has_staged or not old):
            return old
        self._has_other_parts = False
        store = self.workspace.view()
        others = set(store.listing("")[0]) - {*FRAME_SECTIONS, *DOCUMENT_SECTIONS}
        framed = [*FRAME_SECTIONS, *(name for name in others if is_frame_shaped(store, name))]
        new = list_parts(store, framed, old)
        self.documents.inventory = common(old, new) if self.workspace.is_public("meta") else new
        return new

    def _ensure_content(self) -> None:
        """MolRec wants frames or a status, so a stand-in is there until the record has either.

        That is an empty trajectory in an empty record, and otherwise a status.
        """
        has_stand_in = self.documents.get("status") == STAND_IN_STATUS
        if self.trajectory is not None and self.trajectory.length:
            self._has_placeholder, sections = False, {"trajectory"}
        else:
            sections = {*self.workspace.view().listing("")[0], *self.documents}
        sections -= {"status"} if has_stand_in else set()
        sections -= {"trajectory"} if self._has_placeholder else set()
        if sections <= {"meta", "method"} and not has_stand_in:
            self.open_trajectory()
            self._has_placeholder = True
            return
        if self._has_placeholder:
            self.workspace.remove("trajectory")
            self.trajectory, self._has_placeholder = None, False
            self.documents["meta"]["modules"].pop(PACKED, None)
        if sections.isdisjoint(CONTENT_SECTIONS):
            self.documents["status"] = dict(STAND_IN_STATUS)
        elif has_stand_in:
            self.documents.forget("status")
            self.workspace.remove("status")

    def _mark_as_changed(self) -> None:
        if self.has_changes or self.documents.any_changed():
            meta = self.documents["meta"]
            meta.pop("content_hash", None)
            meta.setdefault("molrec_version", MOLREC_VERSION)
            # What we write gets a fresh checksum, which must not vouch for what we built on.
            if self.workspace.changes.files:
                meta[documents.UNVERIFIED] = sorted(self.workspace.changes.files)
            if self.may_be_consolidated:
                _drop_consolidated(self.workspace)
                self.may_be_consolidated = False

    def _declare_layout(self) -> None:
        if self.trajectory is None:
            return
        meta = self.documents["meta"]
        documents.declare_module(meta, "fields")
        if self.trajectory.form.kind == PACKED:
            documents.declare_module(meta, PACKED)
        elif not self.workspace.is_public("meta"):
            self._withdraw_packed_module()

    def _withdraw_packed_module(self) -> bool:
        """Where readers can see `meta`, this waits until they see the ragged trajectory."""
        if self.trajectory is None or self.trajectory.form.kind == PACKED:
            return False
        return self.documents["meta"]["modules"].pop(PACKED, None) is not None

    def close(self) -> None:
        """Leave the record as its last commit left it, and let go of the lock."""
        if self.is_closed:
            return
        self.is_closed = True
        trajectory = self.trajectory
        self.trajectory = self._contents = None
        try:
            if trajectory is not None:
                with contextlib.suppress(OSError, ValueError, MolRecError):
                    self.workspace.claim.check()
                    trajectory.discard()
        finally:
            self.workspace.release()

    def disown(self) -> None:
        """In a forked child, where the thread that holds a lock may not exist."""
        self.is_inherited = True
        self.workspace.claim.disown()
        self.frame_lock, self.file_lock = threading.RLock(), threading.RLock()


class Documents(dict[str, Document]):
    """`meta`, `status`, `method`, and each other document that has been asked for."""

    def __init__(self, workspace: Workspace, stored: Contents | None) -> None:
        self._workspace = workspace
        self._saved: dict[str, bytes] = {}
        self.inventory = stored.inventory if stored else {}
        if stored is None:
            self["meta"] = documents.new_meta()
            self._save("meta")
            return
        stored.note_missing()
        for name in DOCUMENT_SECTIONS:
            if name in stored.sections:
                self.track(name, stored.document(name) or {})

    def track(self, name: str, document: Document) -> None:
        """Take a document as it is stored."""
        self[name] = document
        self._saved[name] = self._serialized(name)

    def _serialized(self, name: str) -> bytes:
        document = with_inventory(self[name], self.inventory) if name == "meta" else self[name]
        return documents.serialized(document)

    def forget(self, name: str) -> None:
        """Its section has been replaced."""
        self.pop(name, None)
        self._saved.pop(name, None)

    def any_changed(self) -> bool:
        try:
            return any(self._serialized(name) != self._saved.get(name) for name in self)
        except InputError:
            return True

    def save(self) -> InputError | None:
        """Save each that can be saved, and return the error of one that cannot."""
        problem = None
        for name in list(self):
            try:
                self._save(name)
            except InputError as error:
                problem = InputError(f"{self._workspace.name}: {name} was not saved: {error}")
        return problem

    def _save(self, name: str) -> None:
        if name == "meta" and (problem := documents.version_problem(self[name])):
            raise InputError(problem)
        data = self._serialized(name)
        if name not in self._saved and not os.path.exists(self._workspace.path(name)):
            self._workspace.stage(name)
        if data != self._saved.get(name):
            self._workspace.put(f"{name}/{METADATA}", data)
            self._saved[name] = data


def _drop_consolidated(workspace: Workspace) -> None:
    """Remove the copies of metadata that zarr-python keeps in a group, which a change makes stale.

    They go from the root, the sections, and the groups of the trajectory, which grow in place.
    """
    store = workspace.view()
    blocks = [f"trajectory/{name}" for name in store.listing("trajectory")[0]]
    for key in ["", *store.listing("")[0], *blocks]:
        file = join(key, METADATA)
        data = store.metadata_bytes(file) or b""
        if CONSOLIDATED.encode() not in data:
            continue
        with contextlib.suppress(FormatError):  # unknown content need not be Zarr that we can read
            # Its checksum stays as it is, right or wrong.
            document = parse_node(data, file, store.limits)
            if document.pop(CONSOLIDATED, None) is not None:
                workspace.put(file, json.dumps(document).encode())
