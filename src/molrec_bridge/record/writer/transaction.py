"""The changes to a record since its last commit, and the commit that publishes them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from molrec_bridge.codec import documents
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.keys import PACKED
from molrec_bridge.codec.write.consolidated import drop_consolidated
from molrec_bridge.codec.write.trajectory import Form, GrowingTrajectory, Keys
from molrec_bridge.errors import InputError, MolRecError
from molrec_bridge.model import Parts
from molrec_bridge.model.quantities import CONTENT_SECTIONS, MOLREC_VERSION
from molrec_bridge.options import Options
from molrec_bridge.record import lifecycle
from molrec_bridge.record.writer.documents import Documents
from molrec_bridge.record.writer.journaling import Base, Journal
from molrec_bridge.storage import files
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.stores.locations import Location


class Transaction:
    """Holds the workspace, the documents and the open trajectory for the rest of the writer."""

    def __init__(
        self,
        location: Location,
        mode: str,
        options: Options,
        is_live: bool,
        finish: Callable[[bool], None],
    ) -> None:
        """Takes the lock. Follow this with `begin`. `finish` is called on closing."""
        self._location, self._options, self._finish = location, options, finish
        if mode != "x":
            lifecycle.make_way(location)
        with files.reporting(location.name, "write it"):
            self.workspace = Workspace(
                location, mode, options, lambda: lifecycle.close_files(location)
            )
        self.life = lifecycle.Lifecycle(location, is_live, self)
        self.guard = self.life.guard
        # A zip is packed anew for each commit, which is too slow to do unasked.
        self.commits_unasked = is_live and not self.workspace.is_zip
        self.journal = Journal(location.address, options)
        self.has_changes = False
        #: How a trajectory is stored when it is next opened.
        self.form = Form()
        self.trajectory: GrowingTrajectory | None = None
        self.documents: Documents
        self._contents: Contents | None = None
        self._has_placeholder = False
        self._may_be_consolidated = True
        #: Whether the last commit keeps the open trajectory, for `reopen`.
        self.keeps_trajectory = False
        self._kept: tuple[GrowingTrajectory, object] | None = None

    def begin(self, owner: object | None) -> Contents | None:
        """Returns the record that is continued, if there is one."""
        self.life.begin(owner)
        with self.guard():
            stored = self.contents() if self.workspace.continues else None
            self.documents = Documents(self.workspace, stored)
        return stored

    def reopen(self) -> bool:
        """After closing, go on with the open trajectory if the record is as it was left."""
        if self._kept is None:
            return False
        (trajectory, fingerprint), self._kept = self._kept, None
        lifecycle.make_way(self._location)
        with files.reporting(self._location.name, "write it"):
            self.workspace.acquire(self._location, "a")
        self.life.begin(None)
        with self.guard():
            is_unchanged = self.workspace.continues and self.workspace.fingerprint() == fingerprint
        if is_unchanged:
            self.trajectory, self.has_changes, self.keeps_trajectory = trajectory, False, False
        else:
            self.life.abort()
        return is_unchanged

    def changed(self) -> None:
        self.has_changes, self._contents = True, None

    def add_frame(self, parts: Parts, is_journaled: bool) -> None:
        """Add a frame to the trajectory. A live writer sees that it is committed soon."""
        if not (is_journaled and self.commits_unasked):
            self._add(parts)
            return
        # No commit may come between the frame and its entry, or the two would not match.
        with self.life.file_lock:
            trajectory = self._add(parts)
            base = self.journal.base
            if base is not None and base.nstep < trajectory.length:
                self._write_down(trajectory, parts)

    def _add(self, parts: Parts) -> GrowingTrajectory:
        trajectory = self.open_trajectory()
        trajectory.add(parts)
        self.changed()
        if self.commits_unasked:
            self.life.frame_added()
        return trajectory

    def _write_down(self, trajectory: GrowingTrajectory, parts: Parts) -> None:
        has_system = trajectory.system is not None
        frame = parts.state if has_system else parts.joined()
        if not self.journal.is_in_place:
            # It is about to be begun, or someone has taken it or moved the record.
            with self.guard():
                self.journal.abandon_file()
        if not self.journal.add(trajectory.length - 1, frame, has_system):
            self.commit()

    def changed_section(self) -> None:
        self.changed()
        if self.commits_unasked:
            self.life.start_timer()

    def contents(self) -> Contents:
        """The record as this writer has it so far."""
        with self.guard():
            if self._contents is None:
                if self.commits_unasked and self.has_changes:
                    self.commit()
                layout = None if self.trajectory is None else self.trajectory.snapshot()
                self._contents = self._view()
                if layout is not None:
                    self._contents.use_trajectory(layout)
            return self._contents

    def _view(self) -> Contents:
        contents = Contents(self.workspace.view(), self._options, is_writers_view=True)
        lifecycle.may_close(self._location, contents)
        return contents

    def open_trajectory(self) -> GrowingTrajectory:
        """The trajectory, ready for frames. A record without one gets an empty one."""
        if self.trajectory is None:
            with self.guard(harmless=InputError):
                stored = self._contents or self._view()
                system, layout = stored.frame("system"), stored.layout()
                trajectory = GrowingTrajectory(
                    self.workspace, self.form, self._options, self.guard, system, Keys()
                )
                if layout is None:
                    trajectory.start()
                else:
                    trajectory.resume(layout)
                self.trajectory, self._contents = trajectory, None
        return self.trajectory

    def close_trajectory(self) -> None:
        """Write out the frames so far, so that they or the sections around them can be replaced."""
        with self.guard():
            # The journal can only add frames to those that were last committed.
            self.journal.base = None
            self.life.commit_next_frame()
            if self.trajectory is not None:
                self._declare_layout()
                self.trajectory.commit()
                self.form = self.trajectory.form
                self.trajectory = self._contents = None

    def commit(self, is_last: bool = False) -> None:
        """Make everything so far durable, and visible at the path."""
        with self.guard():
            self.life.stop_timer()
            if self.workspace.is_building:
                return  # the stream that fills a section has asked; that section ends in a change
            self._ensure_content()
            self._declare_layout()
            self._mark_as_changed()
            # A document that cannot be written must not cost the frames, so it is reported last.
            problem = self.documents.save()
            if self.trajectory is not None:
                self.trajectory.commit()
            self.workspace.publish([] if is_last else lifecycle.readers_of(self._location))
            self.journal.restart(None if is_last else self._committed_base())
            if self._withdraw_packed_module():
                self.documents.save()
            self._contents = None
            if is_last:
                self._let_go_of_trajectory()
        if problem is not None:
            raise problem

    def _committed_base(self) -> Base | None:
        if not self.commits_unasked or self.trajectory is None:
            return None
        return Base.of(self.workspace.view().attributes("trajectory"))

    def check_ownership(self) -> None:
        self.workspace.check_ownership()

    def disown(self) -> None:
        self.journal.close()

    def _let_go_of_trajectory(self) -> None:
        """All of it is committed, so `release` has nothing to take back."""
        trajectory, self.trajectory = self.trajectory, None
        if self.keeps_trajectory and trajectory is not None:
            fingerprint = self.workspace.fingerprint()
            self._kept = None if fingerprint is None else (trajectory, fingerprint)

    def commit_for_readers(self) -> None:
        if self.has_changes:
            self.commit()

    def _ensure_content(self) -> None:
        """MolRec wants more than `meta`, so an empty trajectory stands in until there is more."""
        trajectory = self.trajectory
        if trajectory is not None and trajectory.length:
            self._has_placeholder = False
            return
        sections = {*self.workspace.view().listing("")[0], *self.documents} & {*CONTENT_SECTIONS}
        if not sections:
            self.open_trajectory()
            self._has_placeholder = True
        elif self._has_placeholder and sections != {"trajectory"}:
            self.workspace.remove("trajectory")
            self.trajectory, self._has_placeholder = None, False
            self.documents["meta"]["modules"].pop(PACKED, None)

    def _mark_as_changed(self) -> None:
        if self.has_changes or self.documents.any_changed():
            meta = self.documents["meta"]
            meta.pop("content_hash", None)
            meta.setdefault("molrec_version", MOLREC_VERSION)
            # What we write gets a fresh checksum, which must not vouch for what we built on.
            if self.workspace.changes.files:
                meta[documents.UNVERIFIED] = sorted(self.workspace.changes.files)
            if self._may_be_consolidated:
                drop_consolidated(self.workspace)
                self._may_be_consolidated = False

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

    def finish(self, failed: bool) -> None:
        self._finish(failed)

    def release(self) -> None:
        """Leave the record as its last commit left it, and let go of the lock."""
        trajectory = self.trajectory
        self.trajectory = self._contents = None
        try:
            self.journal.close()
            if trajectory is not None:
                with contextlib.suppress(OSError, ValueError, MolRecError):
                    self.check_ownership()
                    trajectory.discard()
        finally:
            self.workspace.release()
