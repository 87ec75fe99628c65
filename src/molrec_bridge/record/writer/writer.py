"""Everything that changes a record goes through `Writer`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Self

from molrec_bridge.codec.read.contents import Contents
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.rewrite import unknown, whole
from molrec_bridge.codec.rewrite.form import Form
from molrec_bridge.codec.rewrite.trajectory import check_storable
from molrec_bridge.codec.sections.observables import Observable
from molrec_bridge.errors import InputError, LimitError, Notices
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.conventions import DOCUMENT_SECTIONS
from molrec_bridge.model.rescale import Rescaler, units_of
from molrec_bridge.model.units import Units, expand
from molrec_bridge.options import Options
from molrec_bridge.record.append_policy import AppendPolicy
from molrec_bridge.record.fitting import HostFrames, divided
from molrec_bridge.record.host import Host
from molrec_bridge.record.writer import alignment
from molrec_bridge.record.writer.sections import Sections
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage.locations import Location
from molrec_bridge.storage.occupancy import is_occupied
from molrec_bridge.storage.store import Document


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
    ) -> None:
        self.location, self.options, self.is_live = location, options, live
        self.notices = notices or Notices(options.strict)
        self._reports_status = reports_status
        self._transaction = transaction = Transaction(location, mode, options, live, self._finish)
        self._life = transaction.life
        stored = transaction.begin(owner)
        #: Whether there was a record, which this writer adds to.
        self.continues = stored is not None
        self.sections = Sections(transaction, options)
        with transaction.guard():
            self._spares_old_record = spares_old_record and is_occupied(location.address)
            self._policy = policy = AppendPolicy(stored, options, host, self.notices)
            transaction.form = policy.form
            self._declare(host)
        self._length = policy.length
        self._structure = policy.structure
        #: Whether a frame that nothing follows becomes the section `frame`.
        self.may_write_structure = not live and policy.is_blank and options.layout in (None, "auto")
        self._first_frame: Parts | None = None
        # The numbers of frames at which an observable may have been given a row for each.
        self._earlier_lengths = {self._length}
        self._host_frames: HostFrames | None = None
        self._conversion: tuple[Units | None, Rescaler | None] = (None, None)
        if host is not None:
            self.switch_host(host)

    def _declare(self, host: Host | None) -> None:
        meta = self.documents["meta"]
        self._state_units(self._policy.units.labels)
        if host is not None and host.module is not None and self._policy.is_blank:
            meta.setdefault("modules", {}).setdefault(host.module, host.declaration())
        if self._reports_status:
            self.documents.setdefault("status", {})["state"] = "running"
            if not self.continues:
                self._transaction.open_trajectory()

    def _state_units(self, labels: Mapping[str, str]) -> None:
        """Add the units that `meta` does not state yet."""
        if not labels:
            return
        meta = self.documents["meta"]
        stated = expand(meta.get("units") or {})
        if missing := {name: label for name, label in labels.items() if name not in stated}:
            meta["units"] = stated | missing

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
        return self._length + (self._structure is not None) + (self._first_frame is not None)

    @property
    def trajectory_length(self) -> int:
        return self._length

    def describe(self, name: str, document: Mapping[str, object]) -> None:
        """Give the record a document such as `method`, unless it has one."""
        self.documents.setdefault(name, dict(document))

    def contents(self) -> Contents:
        """The record as this writer has it so far, for reading."""
        return self._transaction.contents()

    # Adding frames

    def switch_host(self, host: Host) -> None:
        """Say whose frames come next."""
        policy, name = self._policy, self.location.name
        self._host_frames = HostFrames(host, policy.module, policy.units, name, self.notices)

    def fitted(self, parts: Parts) -> Parts:
        """A host's frame in the record's units and fields, as `add` stores it."""
        if self._host_frames is None:
            return parts
        system = None if self._host_frames.keeps_own_fields else self._stored_system()
        return self._host_frames.fitted(parts, system)

    def add(self, parts: Parts) -> None:
        """Add a host's frame, whose arrays nobody will change."""
        self._life.check_open()
        if self._transaction.trajectory is None:
            if self.may_write_structure and self._first_frame is None:
                self._first_frame = self.fitted(parts)
                return
            is_own = self._host_frames is None or self._host_frames.keeps_own_fields
            self._start_trajectory(parts, parts.system if is_own else None)
        self._store(self.fitted(parts))

    def append(self, frame: Frame) -> None:
        """Add a whole frame, whose arrays nobody will change. It may inherit from `system`."""
        with self._life.frame_lock:
            self._life.check_open()
            frame = self.in_record_units(frame)
            if self._transaction.trajectory is None:
                self._start_trajectory(divided(frame, self._stored_system()), None)
            trajectory = self._transaction.open_trajectory()
            self._store(divided(frame, None if trajectory.made_system else trajectory.system))

    def in_record_units(self, frame: Frame) -> Frame:
        """A frame that states its units, in the record's. An empty record takes the frame's."""
        if not frame.units:
            return frame
        if frame.units is not self._conversion[0]:
            if not len(self) and not {"frame", "system"} & set(self.sections.names()):
                self._state_units(frame.units.labels)
            stated = expand(self.documents["meta"].get("units") or {})
            rescaler = None
            if frame.units.contradicts(Units(stated)):
                name = self.location.name
                own = self.contents().units().own if self._length else {}
                target = Units(frame.units.labels | stated, own)
                rescaler = Rescaler(units_of(frame, target), target, name, self.notices)
                self.notices.assumed(
                    f"frames in other units are converted to those of {name}; if their values "
                    "were converted already, set frame.units = None"
                )
            self._conversion = frame.units, rescaler
        rescaler = self._conversion[1]
        return frame if rescaler is None else rescaler(Parts(None, frame)).state

    def _stored_system(self) -> Frame | None:
        if self._transaction.trajectory is not None:
            return self._transaction.trajectory.system
        return self.contents().frame("system") if "system" in self.sections.names() else None

    def _start_trajectory(self, coming: Parts | None, model: Frame | None) -> None:
        """Open the trajectory, and put in it the one frame that there may be so far.

        `coming` is the frame that needs this. `model` is a system to divide that one frame as.
        """
        if coming is not None and self._first_frame is None:
            # Opening may rewrite the record, which a frame that is then refused must not cause.
            check_storable(coming.state, coming.system or self._stored_system())
        transaction = self._transaction
        trajectory = transaction.open_trajectory()
        structure, first_frame = self._structure, self._first_frame
        self._structure = self._first_frame = None
        self.may_write_structure = False
        if first_frame is not None:
            self._store(first_frame)
        if structure is not None:
            with transaction.guard():
                system, workspace = trajectory.system, transaction.workspace
                parts = divided(structure, system) if system else Parts.split(structure, model)
                trajectory.add(parts)
                trajectory.commit()
                targets = ["trajectory", "system"]
                unknown.copy_from_section(workspace.view(), "frame", workspace, targets)
                trajectory.reload()
                workspace.remove("frame")
            self._length += 1

    def _store(self, parts: Parts) -> None:
        transaction = self._transaction
        transaction.open_trajectory().add(parts)
        self._length += 1
        transaction.changed()
        if transaction.commits_unasked:
            self._life.frame_added()

    def system_to_inherit(self) -> Frame | None:
        """Say that more frames will come, and return the `system` that they can inherit."""
        if not len(self) and not self.continues:
            return None
        self._start_trajectory(None, None)
        return self._stored_system()

    def end_frames(self) -> None:
        """Say that no more frames will come, so that a single one is written."""
        first_frame = self._first_frame
        if first_frame is None:
            return
        try:
            self.sections.put_frame("frame", first_frame.joined())
        except LimitError:  # its meta is too large for attributes, but fits per-step arrays
            self._start_trajectory(None, None)
        else:
            self._first_frame, self._structure = None, first_frame.joined()
            self.may_write_structure = False

    def put_frame(self, name: str, frame: Frame) -> None:
        """Write a frame-shaped section. A `frame` given so stays beside any trajectory."""
        self.sections.put_frame(name, frame)
        if name == "frame":
            self._structure = None

    def last_frame(self) -> Frame | None:
        """The frame that the record ends on, with the last time that any frame has, in ps."""
        frame = self._structure
        time = None if frame is None else frame.time
        reader = self.contents().sequence() if self._length else None
        if reader is not None:
            frame = reader.read(reader.length - 1).joined()
            times = reader.layout.times
            time = None if times is None else times.last_known(reader.length)
        if frame is None:
            return None
        if time is not None:
            time *= Rescaler(self.units, Units({"time": "ps"}), "", Notices()).factor(
                "time", "time"
            )
        return Frame.of(frame.blocks, frame.meta, frame.box, frame.step, time)

    # Replacing frames

    def stored_frames(self) -> Iterator[Parts]:
        """The frames so far, as they are stored. `replace_frames` can take them as they come."""
        self.end_frames()
        self._transaction.close_trajectory()
        contents = self.contents()
        if self._structure is not None:
            return iter([divided(self._structure, contents.frame("system"))])
        reader = contents.sequence()
        return iter(()) if reader is None else map(reader.read, range(reader.length))

    def replace_frames(self, frames: Iterable[Parts]) -> None:
        """Replace all frames by these, or after any error by none. Other sections stay.

        The frames come from `stored_frames`, or from a host through `fitted`.
        """
        transaction = self._transaction
        workspace = transaction.workspace
        with self._life.frame_lock, transaction.guard(harmless=BaseException):
            self.end_frames()
            transaction.close_trajectory()
            old = self.contents()
            new = whole.build_replacement(old, frames, transaction.form, workspace)
            with transaction.guard():
                old.close()
                whole.swap_in(new, workspace)
                if self._structure is not None:
                    targets = ["trajectory", "system"]
                    unknown.copy_from_section(workspace.view(), "frame", workspace, targets)
                    workspace.remove("frame")
                self._length, self._structure = new.length, None
                self.may_write_structure = False
                transaction.form = new.form
                transaction.changed_section()
                transaction.open_trajectory()

    def truncate(self, length: int) -> None:
        """Keep the first `length` frames, and cut the observables with them."""
        with self._life.frame_lock, self._transaction.guard(harmless=BaseException):
            if length == self._length:
                return
            frames = self.stored_frames()
            reader = self.contents().sequence()
            last = reader.read(length - 1).state if reader and length else None
            cut = alignment.cut_with_frames(self.sections.observables(), self._length, length, last)
            self.replace_frames(itertools.islice(frames, length))
            if cut:
                self.put_observables(cut)
            if self._transaction.commits_unasked:
                self.commit()

    def put_observables(
        self, given: Mapping[str, Observable], section: str = "observables", replace: bool = False
    ) -> None:
        """Add observables, or replace those of the same names. With `replace`, drop all others."""
        self.sections.put_observables(given, section, replace)
        self._earlier_lengths.add(self._length)

    # Copying a record

    def start_copy(self, source: Contents, layout: Layout | None) -> None:
        """Make this new record a copy of `source` but for the frames, which come from `layout`."""
        transaction = self._transaction
        with transaction.guard():
            for name in set(DOCUMENT_SECTIONS) & set(source.sections):
                self.documents[name] = source.document(name) or {}
            whole.copy_other_content(source, transaction.workspace)
        transaction.changed()
        if layout is not None:
            form = replace(Form.of(layout), kind=transaction.form.kind)
            transaction.form = self._policy.with_options(form, self.options.coordinates)
            self._start_trajectory(None, None)

    def finish_copy(self, source: Contents, layout: Layout | None) -> None:
        """After the frames, copy what we do not understand inside their sections."""
        self._transaction.close_trajectory()
        with self._transaction.guard():
            whole.copy_unknown_parts(source, layout, self._transaction.workspace)
        self._transaction.changed()

    def tile(self) -> None:
        """Store a new, packed trajectory for reading a few atoms over all frames."""
        self._transaction.close_trajectory()
        layout = self.contents().layout()
        if layout is None or "atoms" not in layout.tracks:
            raise InputError("access='series' needs a trajectory of atoms")
        with self._transaction.guard():
            whole.tile_atom_columns(layout, self._transaction.workspace)
        self._transaction.changed()

    # Committing

    def commit(self) -> None:
        """Make everything so far durable, and visible at the path."""
        self._transaction.commit()

    def close(self, failed: bool = False) -> None:
        """Commit and let go. After a failure, only a live writer keeps what it was given."""
        self._life.close(failed)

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
        if self.is_live:
            self._report_left_behind()

    def _report_left_behind(self) -> None:
        earlier = self._earlier_lengths - {0, self._length}
        if not earlier:
            return
        if names := alignment.left_behind(self.sections.observables(), earlier, self._length):
            self.notices.lost(
                f"{self.location.name} now has {self._length} frames, and these observables no "
                f"longer have a value for each: {', '.join(names)}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(failed=kind is not None)
