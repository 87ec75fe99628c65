"""The frames of an open record: a single structure at first, and then a trajectory."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from molrec_bridge.codec.frames import write_frame
from molrec_bridge.codec.write.copying import copy_from_section
from molrec_bridge.codec.write.sequence import can_resume
from molrec_bridge.codec.write.trajectory import build_replacement, check_storable, shorten, swap_in
from molrec_bridge.errors import LimitError, LossWarning, warn
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.checks import check_references, conform
from molrec_bridge.model.quantities import PRECISION_GROUPS
from molrec_bridge.options import Options
from molrec_bridge.record import lifecycle
from molrec_bridge.record.host import HostFrames, divided
from molrec_bridge.record.writer.append_policy import AppendPolicy
from molrec_bridge.record.writer.sections import Sections
from molrec_bridge.record.writer.transaction import Transaction


class Frames:
    """The part of `Writer` that adds and replaces frames."""

    def __init__(
        self,
        transaction: Transaction,
        sections: Sections,
        policy: AppendPolicy,
        may_write_structure: bool,
    ) -> None:
        self._transaction, self._sections = transaction, sections
        self.may_write_structure = may_write_structure
        self.host_frames: HostFrames | None = None
        #: Larger frames are not written twice, and so are safe only once they are committed.
        self.most_journaled_atoms: int | None = None
        self.is_journaling = True
        self.will_be_closed = not transaction.life.is_live
        #: The frames in the trajectory.
        self.length = policy.length
        #: The section `frame`, while it is the record's one frame.
        self.structure = policy.structure
        # Waits here until it is known whether more follow.
        self._first_frame: Parts | None = None

    def __len__(self) -> int:
        return self.length + (self.structure is not None) + (self._first_frame is not None)

    def system(self) -> Frame | None:
        """The stored `system`."""
        transaction = self._transaction
        if transaction.trajectory is not None:
            return transaction.trajectory.system
        if "system" not in self._sections.names():
            return None
        return transaction.contents().frame("system")

    def fitted(self, parts: Parts) -> Parts:
        if self.host_frames is None:
            return parts
        system = None if self.host_frames.keeps_own_fields else self.system()
        return self.host_frames.fitted(parts, system)

    def add(self, parts: Parts) -> None:
        """Add a host's frame."""
        if self._transaction.trajectory is None:
            if self.may_write_structure and self._first_frame is None:
                self._first_frame = self.fitted(parts)
                return
            self._check_before_opening(parts)
            is_own = self.host_frames is None or self.host_frames.keeps_own_fields
            self.open_trajectory(parts.system if is_own else None)
        self._store(self.fitted(parts))

    def append(self, frame: Frame) -> None:
        """Add a whole frame."""
        if self._transaction.trajectory is None:
            self._check_before_opening(divided(frame, self.system()))
            self.open_trajectory()
        trajectory = self._transaction.open_trajectory()
        self._store(divided(frame, None if trajectory.made_system else trajectory.system))

    def _check_before_opening(self, parts: Parts) -> None:
        """Opening the trajectory may rewrite the record, which a refused frame must not cause."""
        if self._transaction.workspace.continues or self._transaction.has_changes:
            check_references(conform(parts.system or Frame()))
            check_storable(parts.state, parts.system or self.system())

    def open_trajectory(self, next_system: Frame | None = None) -> None:
        """Open the trajectory, and move into it the one frame that there may be so far.

        That frame is divided as the one with `next_system` is, so that the two share a system.
        """
        transaction = self._transaction
        trajectory = transaction.open_trajectory()
        structure, first_frame = self.structure, self._first_frame
        self.structure = self._first_frame = None
        self.may_write_structure = False
        if first_frame is not None:
            self._store(first_frame)
        if structure is None:
            return
        with transaction.guard():
            if trajectory.system is None:
                trajectory.add(Parts.split(structure, next_system))
            else:
                trajectory.add(divided(structure, trajectory.system))
            trajectory.commit()
            self._remove_structure_section()
            trajectory.reload()
        self.length += 1

    def _remove_structure_section(self) -> None:
        workspace = self._transaction.workspace
        copy_from_section(workspace.view(), "frame", workspace, ["trajectory", "system"])
        workspace.remove("frame")

    def _store(self, parts: Parts) -> None:
        most = self.most_journaled_atoms
        is_journaled = self.is_journaling and (most is None or (parts.atom_count() or 0) <= most)
        trajectory = self._transaction.open_trajectory()
        before = trajectory.length
        try:
            self._transaction.add_frame(parts, is_journaled)
        finally:
            # The commit that follows a frame may raise about a document, and the frame stays.
            self.length += trajectory.length - before
        if not self.will_be_closed and self._transaction.workspace.is_zip:
            self._warn_of_zip_in_worker()

    def _warn_of_zip_in_worker(self) -> None:
        """A pool ends its workers with a signal, so no warning can wait until one is left open."""
        self.will_be_closed = True
        if lifecycle.is_worker():
            warn(
                f"{self._transaction.workspace.name} is a zip, whose frames are lost unless it is "
                "closed, and a worker process closes nothing when it ends; write it in a with "
                "block, or write a directory",
                LossWarning,
            )

    def end(self) -> None:
        """No more frames will come, so a single one is written as the section `frame`."""
        if self._first_frame is None:
            return
        structure = self._first_frame.joined()
        try:
            self._sections.put_frame("frame", structure)
        except LimitError:  # its meta is too large for attributes, but fits per-step arrays
            self.open_trajectory()
        else:
            self._first_frame, self.structure = None, structure
            self.may_write_structure = False

    def last(self) -> Frame | None:
        """The frame that the record ends on, with the last time that any frame has."""
        reader = self._transaction.contents().sequence() if self.length else None
        if reader is None:
            return None if self.structure is None else self.structure.shallow_copy()
        frame = reader.read(reader.length - 1).joined()
        times = reader.layout.times
        frame.time = None if times is None else times.last_known(reader.length)
        return frame

    def stored(self) -> Iterator[Parts]:
        self.end()
        self._transaction.close_trajectory()
        contents = self._transaction.contents()
        if self.structure is not None:
            return iter([divided(self.structure, contents.frame("system"))])
        reader = contents.sequence()
        return iter(()) if reader is None else map(reader.read, range(reader.length))

    def keep_first(self, length: int) -> None:
        transaction = self._transaction
        with transaction.guard(harmless=BaseException):
            frames = self.stored()
            contents = transaction.contents()
            layout = contents.layout()
            if layout is None or not length or not can_resume(layout):
                self.replace(itertools.islice(frames, length))
                return
            with transaction.guard():
                shorten(layout, length, contents.frame("system"), transaction.workspace)
                self.length = length
                transaction.changed_section()

    def replace(self, frames: Iterable[Parts]) -> None:
        transaction = self._transaction
        with transaction.guard(harmless=BaseException):
            self.end()
            transaction.close_trajectory()
            old = transaction.contents()
            new = build_replacement(old, frames, transaction.form, transaction.workspace)
            with transaction.guard():
                swap_in(new, old, transaction.workspace)
                if self.structure is not None:
                    self._remove_structure_section()
                self.length, self.structure = new.length, None
                transaction.form = new.form
                transaction.changed_section()
                self.open_trajectory()

    def replace_structure(self, parts: Parts, options: Options) -> None:
        transaction, system = self._transaction, self.system()
        if system is not None and conform(parts.system or Frame()) != system:
            self.replace([parts])  # which can replace the system too
            return
        structure = parts.joined() if system is None else parts.state
        form, workspace = transaction.form, transaction.workspace
        precision = {
            group: form.precisions["atoms", column]
            for group, columns in PRECISION_GROUPS.items()
            for column in columns
            if ("atoms", column) in form.precisions
        }
        options = dataclasses.replace(options, precision=precision, coordinates=form.coordinates)
        with transaction.guard(harmless=BaseException), workspace.building("frame") as scratch:
            write_frame(workspace.path(scratch), structure, options, system)
            copy_from_section(workspace.view(), "frame", workspace, [scratch])
        self.structure = structure
        transaction.changed_section()
