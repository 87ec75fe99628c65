"""The frames of an open record: a single structure at first, and then a trajectory."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping

from molrec_bridge.codec import documents
from molrec_bridge.codec.frames import write_frame
from molrec_bridge.codec.write.copying import copy_from_section
from molrec_bridge.codec.write.sequence import can_resume
from molrec_bridge.codec.write.trajectory import build_replacement, check_storable, shorten, swap_in
from molrec_bridge.errors import InputError, LimitError
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.checks import check_references, conform
from molrec_bridge.model.quantities import PRECISION_GROUPS
from molrec_bridge.model.transforms import Rescaler, units_of
from molrec_bridge.model.units import Units, factor
from molrec_bridge.record.host import Host, HostFrames, divided
from molrec_bridge.record.writer.append_policy import AppendPolicy
from molrec_bridge.record.writer.sections import Sections
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage.arrays.forms import retile


class Frames:
    """`writer.frames`: adding, cutting and replacing frames."""

    def __init__(self, transaction: Transaction, sections: Sections, policy: AppendPolicy) -> None:
        self._transaction, self._sections, self._policy = transaction, sections, policy
        #: Whether a frame that nothing follows becomes the section `frame`.
        self.may_write_structure = policy.is_blank and transaction.options.layout in (None, "auto")
        # Waits here until it is known whether more follow.
        self._first_frame: Parts | None = None
        self._host_frames: HostFrames | None = None
        # Frames from one record share one `Units`, which is then compared once.
        self._compared_units: Units | None = None
        self._rescaler: Rescaler | None = None
        self._state_units(policy.units.labels)

    def __len__(self) -> int:
        """The number of frames, which is 1 for a record of one structure."""
        has_structure = self._transaction.structure is not None
        return self._transaction.length + has_structure + (self._first_frame is not None)

    @property
    def in_trajectory(self) -> int:
        """The number of frames in the trajectory."""
        return self._transaction.length

    def switch_host(self, host: Host) -> None:
        """Say whose frames come next."""
        name, notices = self._transaction.location.name, self._transaction.notices
        self._host_frames = HostFrames(host, self._policy.module, self._policy.units, name, notices)

    def _state_units(self, labels: Mapping[str, str]) -> None:
        """State the units of the quantities that have none yet."""
        meta = self._transaction.documents["meta"]
        stated = documents.stated_labels(meta) if labels else {}
        if missing := {name: label for name, label in labels.items() if name not in stated}:
            documents.state_units(meta, missing)

    def in_record_units(self, frame: Frame) -> Frame:
        """A frame that states its units, in the record's. An empty record takes the frame's."""
        if not frame.units:
            return frame
        if not len(self) and not {"frame", "system"} & {*self._sections.names()}:
            self._state_units(frame.units.labels)
        if frame.units is not self._compared_units:
            self._rescaler = self._rescaler_for(frame, frame.units)
            self._compared_units = frame.units
        return frame if self._rescaler is None else self._rescaler(Parts(None, frame)).state

    def _rescaler_for(self, frame: Frame, units: Units) -> Rescaler | None:
        transaction, name = self._transaction, self._transaction.location.name
        stated = documents.stated_labels(transaction.documents["meta"])
        if not units.contradicts(Units(stated)):
            return None
        transaction.notices.assumed(
            f"frames in other units are converted to those of {name}; "
            "if their values were converted already, set frame.units = None"
        )
        target = Units(units.labels | stated, transaction.contents().units().own)
        return Rescaler(units_of(frame, target), target, name, transaction.notices)

    def system_to_inherit(self) -> Frame | None:
        """Say that more frames will come, and return the `system` that they can inherit."""
        if not len(self) and not self._transaction.workspace.continues:
            return None
        self.open_trajectory()
        return self._system()

    def _system(self) -> Frame | None:
        """The stored `system`."""
        transaction = self._transaction
        if transaction.trajectory is not None:
            return transaction.trajectory.system
        if "system" not in self._sections.names():
            return None
        return transaction.contents().frame("system")

    def fitted(self, parts: Parts) -> Parts:
        """A host's frame in the record's units and fields, as `add` stores it."""
        if self._host_frames is None:
            return parts
        system = None if self._host_frames.keeps_own_fields else self._system()
        return self._host_frames.fitted(parts, system)

    def add(self, parts: Parts) -> None:
        """Add a host's frame, whose arrays nobody will change."""
        self._transaction.check_open()
        if self._transaction.trajectory is None:
            if self.may_write_structure and self._first_frame is None:
                self._first_frame = self.fitted(parts)
                return
            self._check_before_opening(parts)
            is_own = self._host_frames is None or self._host_frames.keeps_own_fields
            self.open_trajectory(parts.system if is_own else None)
        self._transaction.add_frame(self.fitted(parts))

    def append(self, frame: Frame) -> None:
        """Add a whole frame, whose arrays nobody will change. It may inherit from `system`."""
        transaction = self._transaction
        with transaction.frame_lock:
            transaction.check_open()
            frame = self.in_record_units(frame)
            if transaction.trajectory is None:
                self._check_before_opening(divided(frame, self._system()))
                self.open_trajectory()
            trajectory = transaction.open_trajectory()
            system = None if trajectory.made_system else trajectory.system
            transaction.add_frame(divided(frame, system))

    def _check_before_opening(self, parts: Parts) -> None:
        """Opening the trajectory may rewrite the record, which a refused frame must not cause."""
        if self._transaction.workspace.continues or self._transaction.has_changes:
            check_references(conform(parts.system or Frame()))
            check_storable(parts.state, parts.system or self._system())

    def open_trajectory(self, next_system: Frame | None = None) -> None:
        """Open the trajectory, and move into it the one frame that there may be so far.

        That frame is divided as the one with `next_system` is, so that the two share a system.
        """
        transaction = self._transaction
        trajectory = transaction.open_trajectory()
        structure, first_frame = transaction.structure, self._first_frame
        transaction.structure = self._first_frame = None
        self.may_write_structure = False
        if first_frame is not None:
            transaction.add_frame(first_frame)
        if structure is None:
            return
        with transaction.changing():
            if trajectory.system is None:
                trajectory.add(Parts.split(structure, next_system))
            else:
                trajectory.add(divided(structure, trajectory.system))
            trajectory.commit()
            self._remove_structure_section()
            trajectory.reload()
        transaction.length += 1

    def _remove_structure_section(self) -> None:
        workspace = self._transaction.workspace
        copy_from_section(workspace.view(), "frame", workspace, ["trajectory", "system"])
        workspace.remove("frame")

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
            self._first_frame, self._transaction.structure = None, structure
            self.may_write_structure = False

    def last(self) -> Frame | None:
        """The frame that the record ends on, with the last time that any frame has, in ps."""
        transaction = self._transaction
        reader = transaction.contents().sequence() if transaction.length else None
        if reader is not None:
            frame, times = reader.read(reader.length - 1).joined(), reader.layout.times
            frame.time = None if times is None else times.last_known(reader.length)
        elif transaction.structure is not None:
            frame = transaction.structure.shallow_copy()
        else:
            return None
        if frame.time is not None:
            frame.time *= factor(self._policy.units.label("time", "time")[0], "ps")
        return frame

    def stored(self) -> Iterator[Parts]:
        """The frames so far, as they are stored. `replace` can take them as they come."""
        self.end()
        self._transaction.close_trajectory()
        contents = self._transaction.contents()
        if self._transaction.structure is not None:
            return iter([divided(self._transaction.structure, contents.frame("system"))])
        reader = contents.sequence()
        return iter(()) if reader is None else map(reader.read, range(reader.length))

    def keep_first(self, length: int) -> None:
        """Drop the frames from `length` on. Unlike `Writer.truncate`, this leaves observables."""
        transaction = self._transaction
        if length >= len(self):
            return
        with transaction.frame_lock, transaction.locked():
            frames = self.stored()
            contents = transaction.contents()
            layout = contents.layout()
            if layout is None or not length or not can_resume(layout):
                self.replace(itertools.islice(frames, length))
                return
            with transaction.changing():
                shorten(layout, length, contents.frame("system"), transaction.workspace)
                transaction.length = length
                transaction.changed_section()

    def replace(self, frames: Iterable[Parts]) -> None:
        """Replace all frames by these, or after any error by none. Other sections stay.

        The frames come from `stored`, or from a host through `fitted`.
        """
        transaction = self._transaction
        with transaction.frame_lock, transaction.locked():
            self.end()
            transaction.close_trajectory()
            old = transaction.contents()
            new = build_replacement(old, frames, transaction.form, transaction.workspace)
            with transaction.changing():
                swap_in(new, old, transaction.workspace)
                if transaction.structure is not None:
                    self._remove_structure_section()
                transaction.length, transaction.structure = new.length, None
                transaction.form = new.form
                transaction.changed_section()
                self.open_trajectory()

    def replace_structure(self, parts: Parts) -> None:
        """As `replace`, for a record of one structure that is to stay one."""
        transaction, system = self._transaction, self._system()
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
        options = dataclasses.replace(
            transaction.options, precision=precision, coordinates=form.coordinates
        )
        with transaction.locked(), workspace.building("frame") as scratch:
            write_frame(workspace.path(scratch), structure, options, system)
            copy_from_section(workspace.view(), "frame", workspace, [scratch])
        transaction.structure = structure
        transaction.changed_section()

    def tile(self) -> None:
        """Store a new, packed trajectory for reading a few atoms over all frames."""
        transaction = self._transaction
        transaction.close_trajectory()
        layout = transaction.contents().layout()
        if layout is None or "atoms" not in layout.tracks:
            raise InputError("access='series' needs a trajectory of atoms")
        with transaction.changing():
            for column in layout.tracks["atoms"].columns.values():
                if column.array.dtype.kind == "f":
                    retile(column.array, transaction.workspace.path(column.array.key))
        transaction.changed()
