"""Everything that changes a record goes through `Writer`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Self

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.write.copying import copy_other_content, copy_unknown_parts
from molrec_bridge.codec.write.trajectory import Form
from molrec_bridge.errors import InputError, LossWarning, Notices, warn
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import Units, factor
from molrec_bridge.options import Options
from molrec_bridge.record.host import Host, HostFrames
from molrec_bridge.record.writer import alignment, recovery
from molrec_bridge.record.writer.append_policy import AppendPolicy
from molrec_bridge.record.writer.frames import Frames
from molrec_bridge.record.writer.loans import Loans
from molrec_bridge.record.writer.sections import Sections
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.record.writer.units import StatedUnits
from molrec_bridge.storage.arrays.forms import retile
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location, is_occupied


class Writer:
    """The one writer of a record, from taking its lock to its last commit.

    Parameters
    ----------
    location : Location
    mode : {"w", "x", "a"}
    options : Options
    host : Host, optional
        Whose frames `add` takes. Without one, frames come whole, through `append`.
    live : bool
        A live writer commits as it goes. Any other changes the record on closing or not at all,
        and stores a frame that nothing follows as the section `frame`.
    owner : object, optional
        What the user holds. The writer closes when that is collected.
    notices : Notices, optional
    reports_status : bool
        Have `status` say running until the writer closes, and then succeeded or failed.
    spares_old_record : bool
        Leave what is at the path if the writer closes with nothing written.
    most_journaled_atoms : int, optional
        A live writer's frames with more atoms than this are not put in the journal.
    """

    def __init__(
        self,
        location: Location,
        mode: str,
        options: Options,
        host: Host | None = None,
        *,
        live: bool = False,
        owner: object | None = None,
        notices: Notices | None = None,
        reports_status: bool = False,
        spares_old_record: bool = False,
        most_journaled_atoms: int | None = None,
    ) -> None:
        self.location, self.options, self.is_live = location, options, live
        self.notices = notices or Notices(options.strict)
        self._reports_status = reports_status
        self.loans = Loans()
        recovery.recover(location, options, mode)
        self._transaction = transaction = Transaction(location, mode, options, live, self._finish)
        self._life = transaction.life
        stored = transaction.begin(owner)
        #: Whether there was a record, which this writer adds to.
        self.continues = stored is not None
        self.sections = Sections(transaction, options)
        with transaction.guard():
            if self.continues:
                recovery.check_no_journal(location)
            self._spares_old_record = spares_old_record and is_occupied(location.address)
            self._policy = policy = AppendPolicy(stored, options, host, self.notices)
            transaction.form = policy.form
            self._stated_units = StatedUnits(transaction)
            self._declare(host)
        may_write_structure = not live and policy.is_blank and options.layout in (None, "auto")
        self._frames = Frames(transaction, self.sections, policy, may_write_structure)
        self._frames.most_journaled_atoms = most_journaled_atoms
        # The numbers of frames at which an observable may have been given a row for each.
        self._earlier_lengths = {policy.length}
        if host is not None:
            self.switch_host(host)

    def _declare(self, host: Host | None) -> None:
        meta = self.documents["meta"]
        self._stated_units.add(self._policy.units.labels)
        if host is not None and host.module and host.module == self._policy.module:
            meta.setdefault("modules", {}).setdefault(host.module, host.declaration())
        if self._reports_status:
            self.documents.setdefault("status", {})["state"] = "running"
            if not self.continues:
                self._transaction.open_trajectory()

    @property
    def documents(self) -> dict[str, Document]:
        """`meta`, and `status` and `method` where the record has them. Changes are saved."""
        return self._transaction.documents

    @property
    def units(self) -> Units:
        """The units that a host's frames are stored in."""
        return self._policy.units

    @property
    def frame_lock(self) -> contextlib.AbstractContextManager[bool]:
        """Hold this while encoding and adding a frame, where threads may share the writer."""
        return self._life.frame_lock

    @property
    def is_closed(self) -> bool:
        return self._life.is_closed

    def check_open(self) -> None:
        self._life.check_open()

    def __len__(self) -> int:
        """The number of frames, which is 1 for a record of one structure."""
        return len(self._frames)

    @property
    def trajectory_length(self) -> int:
        return self._frames.length

    @property
    def may_write_structure(self) -> bool:
        """Whether a frame that nothing follows becomes the section `frame`."""
        return self._frames.may_write_structure

    def describe(self, name: str, document: Mapping[str, object]) -> None:
        """Give the record a document such as `method`, unless it has one."""
        self.documents.setdefault(name, dict(document))

    def contents(self) -> Contents:
        """The record as this writer has it so far, for reading."""
        return self._transaction.contents()

    def switch_host(self, host: Host) -> None:
        """Say whose frames come next."""
        policy, name = self._policy, self.location.name
        self._frames.host_frames = HostFrames(host, policy.module, policy.units, name, self.notices)

    def fitted(self, parts: Parts) -> Parts:
        """A host's frame in the record's units and fields, as `add` stores it."""
        return self._frames.fitted(parts)

    def add(self, parts: Parts) -> None:
        """Add a host's frame, whose arrays nobody will change."""
        self._life.check_open()
        self._frames.add(parts)

    def append(self, frame: Frame) -> None:
        """Add a whole frame, whose arrays nobody will change. It may inherit from `system`."""
        with self._life.frame_lock:
            self._life.check_open()
            self._frames.append(self.in_record_units(frame))

    @contextlib.contextmanager
    def committing_at_end(self) -> Iterator[None]:
        """Frames added meanwhile skip the journal, and one commit makes them safe."""
        with self._life.frame_lock:
            self._frames.is_journaling = False
            try:
                yield
            finally:
                self._frames.is_journaling = True
            if self._transaction.commits_unasked:
                self.commit()

    def in_record_units(self, frame: Frame) -> Frame:
        """A frame that states its units, in the record's. An empty record takes the frame's."""
        if frame.units and not len(self) and not {"frame", "system"} & {*self.sections.names()}:
            self._stated_units.add(frame.units.labels)
        return self._stated_units.converted(frame, self.notices)

    def system_to_inherit(self) -> Frame | None:
        """Say that more frames will come, and return the `system` that they can inherit."""
        if not len(self) and not self.continues:
            return None
        self._frames.open_trajectory()
        return self._frames.system()

    def end_frames(self) -> None:
        """Say that no more frames will come, so that a single one is written."""
        self._frames.end()

    def last_frame(self) -> Frame | None:
        """The frame that the record ends on, with the last time that any frame has, in ps."""
        frame = self._frames.last()
        if frame is not None and frame.time is not None:
            frame.time *= factor(self.units.label("time", "time")[0], "ps")
        return frame

    def stored_frames(self) -> Iterator[Parts]:
        """The frames so far, as they are stored. `replace_frames` can take them as they come."""
        return self._frames.stored()

    def replace_frames(self, frames: Iterable[Parts]) -> None:
        """Replace all frames by these, or after any error by none. Other sections stay.

        The frames come from `stored_frames`, or from a host through `fitted`.
        """
        with self._life.frame_lock:
            self._frames.replace(frames)

    def replace_structure(self, parts: Parts) -> None:
        """As `replace_frames`, for a record of one structure that is to stay one."""
        with self._life.frame_lock:
            self._frames.replace_structure(parts, self.options)

    def keep_first_frames(self, length: int) -> None:
        """Drop the frames from `length` on. Unlike `truncate`, this leaves the observables."""
        with self._life.frame_lock:
            if length < len(self):
                self._frames.keep_first(length)

    def truncate(self, length: int) -> None:
        """Keep the first `length` frames, and cut the observables with them."""
        with self._life.frame_lock, self._transaction.guard(harmless=BaseException):
            old_length = self.trajectory_length
            reader = None if length == old_length else self.contents().sequence()
            if reader is None:
                return
            observables = self.sections.observables()
            if names := alignment.left_too_long(observables, old_length, length):
                self.notices.lost(
                    f"{self.location.name} is cut to {length} frames, but these observables are "
                    f"not, as they had no row for each of its {old_length}: {', '.join(names)}"
                )
            cut, unmatched = alignment.cut_with_frames(observables, reader, length)
            if unmatched:
                self.notices.lost(
                    f"{self.location.name} is cut to {length} frames, but these observables are "
                    "kept whole, as their clocks do not show which rows go with those frames: "
                    + ", ".join(unmatched)
                )
            self.keep_first_frames(length)
            with self._transaction.guard():
                self.put_observables(cut)
            if self._transaction.commits_unasked:
                self.commit()

    def put_frame(self, name: str, frame: Frame) -> None:
        """Write a frame-shaped section. A `frame` given so stays beside any trajectory."""
        self.sections.put_frame(name, frame)
        if name == "frame":
            self._frames.structure = None

    def put_observables(
        self, given: Mapping[str, Observable], section: str = "observables", replace: bool = False
    ) -> None:
        """Add observables, or replace those of the same names. With `replace`, drop all others."""
        self.sections.put_observables(given, section, replace)
        self._earlier_lengths.add(self.trajectory_length)

    def start_copy(self, source: Contents, layout: Layout | None) -> None:
        """Make this new record a copy of `source` but for the frames, which come from `layout`."""
        transaction = self._transaction
        with transaction.guard():
            for name in set(DOCUMENT_SECTIONS) & set(source.sections):
                self.documents[name] = source.document(name) or {}
            copy_other_content(source, transaction.workspace)
        transaction.changed()
        if layout is not None:
            form = replace(Form.of(layout), kind=transaction.form.kind)
            transaction.form = self._policy.with_options(form, self.options.coordinates)
            self._frames.open_trajectory()

    def finish_copy(self, source: Contents, layout: Layout | None) -> None:
        """After the frames, copy what we do not understand inside their sections."""
        self._transaction.close_trajectory()
        with self._transaction.guard():
            copy_unknown_parts(source, layout, self._transaction.workspace)
        self._transaction.changed()

    def tile(self) -> None:
        """Store a new, packed trajectory for reading a few atoms over all frames."""
        self._transaction.close_trajectory()
        layout = self.contents().layout()
        if layout is None or "atoms" not in layout.tracks:
            raise InputError("access='series' needs a trajectory of atoms")
        with self._transaction.guard():
            for column in layout.tracks["atoms"].columns.values():
                if column.array.dtype.kind == "f":
                    retile(column.array, self._transaction.workspace.path(column.array.key))
        self._transaction.changed()

    def commit(self) -> None:
        """Make everything so far durable, and visible at the path."""
        self._transaction.commit()

    def close(self, failed: bool = False) -> None:
        """Commit and let go. After a failure, only a live writer keeps what it was given."""
        self._life.close(failed)

    def expect_close(self) -> None:
        """Say that the user's `with` block will close this."""
        self._frames.will_be_closed = True

    def prepare_to_reopen(self) -> None:
        """Have closing keep what `reopen` needs."""
        self._transaction.keeps_trajectory = True

    def reopen(self, host: Host) -> bool:
        """Go on appending after closing. False means that a new writer is needed."""
        recovery.recover(self.location, self.options, "a")
        if not self._transaction.reopen():
            return False
        self.notices = Notices(self.options.strict)
        self._earlier_lengths = {self.trajectory_length}
        self.switch_host(host)
        return True

    def _finish(self, failed: bool) -> None:
        transaction = self._transaction
        if failed and not (self.is_live and transaction.has_changes):
            return
        self.end_frames()
        if self._spares_old_record and not transaction.has_changes:
            return
        if self._reports_status:
            self.documents["status"]["state"] = "failed" if failed else "succeeded"
        # With `strict` the report is an error, which must not cost a live writer its frames.
        if not self.is_live:
            self._report_left_behind()
        transaction.commit(is_last=True)
        self._report_changed_copies()
        if self.is_live:
            self._report_left_behind()

    def _report_changed_copies(self) -> None:
        if paths := self.loans.end():
            warn(
                f"{self.location.name}: changes made in place to {', '.join(paths)} are not "
                "saved; reading gives a copy, so assign it back, as in record.system = changed",
                LossWarning,
            )

    def _report_left_behind(self) -> None:
        length = self.trajectory_length
        earlier = self._earlier_lengths - {0, length}
        names = alignment.left_behind(self.sections.observables(), earlier) if earlier else []
        if names:
            self.notices.lost(
                f"{self.location.name} now has {length} frames, and these observables no longer "
                f"have a value for each: {', '.join(names)}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(failed=kind is not None)
