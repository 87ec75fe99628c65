"""A record's frames with edits laid over them, in the form in which they are stored.

Nothing that is not edited passes through an `Atoms`, so it keeps its bits.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import PlaceName, placement_of
from molrec_bridge.ase.labelled import Label, LabelledFrame, place_of
from molrec_bridge.errors import FormatError, InputError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.quantities import (
    COLUMN_QUANTITIES,
    KEY_QUANTITIES,
    unescaped,
)
from molrec_bridge.model.series import Observable, Ticks, for_edited_run, for_frames
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.record.writer import Writer, ticks_of

_QUANTITIES = COLUMN_QUANTITIES | KEY_QUANTITIES


class Lineage(NamedTuple):
    """A frame as it is stored, and the frame of the record that it stands for."""

    #: That frame's number, by which it has its rows of the observables. -1 for a new frame.
    row: int
    parts: Parts


class Edits:
    """Nothing is written before `save`.

    Each place in the list has a slot. A stored frame's slot is its number in the record, and an
    assigned frame gets a slot that was never used.
    """

    def __init__(self, writer: Writer, to_ase: Rescaler) -> None:
        self._writer, self._to_ase = writer, to_ase
        contents = writer.contents()
        self._system = contents.frame("system")
        self._reader = contents.sequence() if writer.frames.in_trajectory else None
        #: The record's one frame, if it has no trajectory.
        self._structure = None if self._reader else next(writer.frames.stored(), None)
        self.stored_length = self._next_slot = len(writer)
        #: The slots in order. An array is edited as a list is, at eight bytes a frame.
        self.slots = array.array("q", range(self.stored_length))
        self._assigned: dict[int, Lineage] = {}
        #: By name and place, since `info` and `arrays` can both have a name, and then by slot.
        self._labels: dict[tuple[str, PlaceName], dict[int, Label]] = {}
        observables = writer.sections.observables()
        rows = observables.without_clock()
        #: The rows of each observable that follows the frames. Frames appended since have none.
        self._following = {name: rows[name] for name in rows if rows[name] <= self.stored_length}
        self._clocked = list(observables.with_own_clock())

    @functools.cached_property
    def _ticks(self) -> Ticks:
        return Ticks(None, None) if self._reader is None else ticks_of(self._reader)

    @functools.cached_property
    def is_a_run(self) -> bool:
        """Whether the stored frames have steps, times or observables that tell them apart."""
        times, steps = self._ticks
        has_times = times is not None and not np.isnan(times).all()
        has_steps = steps is not None and not np.array_equal(steps, np.arange(len(steps)))
        return has_times or has_steps or bool(self._following or self._clocked)

    @functools.cached_property
    def _is_only_numbered(self) -> bool:
        """Whether the steps just count the frames of a collected set, as they then go on to do."""
        keys = set(map(unescaped, self._reader.key_names() if self._reader else ()))
        return "source_frame" in keys and "step" not in keys and not self.is_a_run

    def __bool__(self) -> bool:
        """Whether there is anything to save."""
        return bool(self._assigned or self._labels) or len(self.slots) != self.stored_length

    def frame(self, slot: int) -> Parts:
        parts = self._assigned[slot].parts if slot in self._assigned else self.stored(slot)
        for (name, _), labels in self._labels.items():
            if slot in labels:
                parts = _with_label(parts, name, labels[slot], self._to_ase)
        return parts

    def stored(self, slot: int) -> Parts:
        stored = self._reader.read(slot) if self._reader else self._structure
        assert stored is not None
        return stored

    def atom_counts(self) -> list[int]:
        if self._reader is None:
            return [self.frame(slot).atom_count() or 0 for slot in self.slots]
        stored = self._reader.counts(np.arange(self.stored_length))
        assigned = {slot: new.parts.atom_count() or 0 for slot, new in self._assigned.items()}
        return [assigned[slot] if slot in assigned else int(stored[slot]) for slot in self.slots]

    def _row(self, slot: int) -> int:
        return self._assigned[slot].row if slot in self._assigned else slot

    def lineage(self, place: int, may_be_damaged: bool = False) -> Lineage:
        """Of a damaged frame, which is to be replaced, it has only the clock."""
        slot = self.slots[place]
        try:
            return Lineage(self._row(slot), self.frame(slot))
        except FormatError:
            if not may_be_damaged or self._reader is None:
                raise
            clocks = self._reader.limited_to(lambda block, name: name == "dt")
            return Lineage(slot, clocks.read(slot))

    def assign(self, places: slice, frames: Sequence[Lineage]) -> None:
        """As `list[places] = frames`, or after an error not at all."""
        old = self.slots[places]
        if places.step not in (None, 1) and len(frames) != len(old):
            raise InputError(f"a slice with a step takes {len(old)} frames, not {len(frames)}")
        complete = [name for name, rows in self._following.items() if rows == self.stored_length]
        if complete and any(frame.row < 0 for frame in frames):
            raise InputError(
                f"{self._writer.location.name} cannot gain frames, because these observables "
                f"would have no value for them: {', '.join(complete)}"
            )
        self._forget(old)
        slots = range(self._next_slot, self._next_slot + len(frames))
        self._assigned.update(zip(slots, frames, strict=True))
        self.slots[places], self._next_slot = array.array("q", slots), slots.stop

    def delete(self, places: slice) -> None:
        self._forget(self.slots[places])
        del self.slots[places]

    def delete_each(self, places: Array) -> None:
        """In one pass, since deleting them one by one would move the rest each time."""
        if len(places) == 1:
            self.delete(slice(places[0], places[0] + 1))
            return
        slots = np.array(self.slots, np.int64)
        self._forget(slots[places].tolist())
        self.slots = array.array("q", np.delete(slots, places).tobytes())

    def _forget(self, slots: Sequence[int]) -> None:
        for slot in slots:
            self._assigned.pop(slot, None)
            for labels in self._labels.values():
                labels.pop(slot, None)

    def label(self, name: str, labels: Sequence[Label]) -> None:
        """Give each frame a label, in place of an earlier one of that name."""
        place = place_of(name, labels[0].is_per_atom)
        trial = _with_label(self.frame(self.slots[0]), name, labels[0], self._to_ase)
        if all(entry.key != name for entry in placement_of(trial.joined()).entries[place]):
            raise InputError(
                f"in a record that ASE did not make, it would not come back in {place}; "
                "choose another name"
            )
        self._labels[name, place] = dict(zip(self.slots, labels, strict=True))

    def save(self) -> None:
        """Stage the edited frames, and the observables that follow them."""
        writer = self._writer
        if self._structure is not None and len(self.slots) == 1:
            writer.frames.replace_structure(self.frame(self.slots[0]))
            return
        observables = self._observables()
        writer.frames.replace(self._frames())
        writer.sections.put_observables(observables)

    def _observables(self) -> dict[str, Observable]:
        """Those that change with the frames."""
        rows = np.fromiter(map(self._row, self.slots), np.int64)
        section, changed = self._writer.sections.observables(), {}
        for name, count in self._following.items():
            origins = np.where(rows < count, rows, -1)
            origins = origins[: np.flatnonzero(origins >= 0).max(initial=-1) + 1]
            if not np.array_equal(origins, np.arange(count)):
                changed[name] = for_frames(section[name], origins)
        if self._clocked and self._reader is not None:
            ticks = self._new_ticks(rows)
            for name in self._clocked:
                if edited := for_edited_run(section[name], self._ticks, ticks, rows):
                    changed[name] = edited
        return changed

    def _new_ticks(self, rows: Array) -> Ticks:
        times, steps = (None if ticks is None else ticks[rows] for ticks in self._ticks)
        for place, slot in enumerate(self.slots):
            if slot in self._assigned:
                state = self._assigned[slot].parts.state
                for ticks, tick in (times, state.time), (steps, state.step):
                    if ticks is not None and tick is not None:
                        ticks[place] = tick
        return Ticks(times, steps)

    def _frames(self) -> Iterator[Parts]:
        for slot in self.slots:
            parts = self.frame(slot)
            if parts.system is None or (self._system is None and self._reader is not None):
                # With an empty system, it cannot take on the atoms of the frame before it.
                parts = Parts(Frame(), parts.joined())
            if self._is_only_numbered and parts.state.step == self._row(slot):
                parts = Parts(parts.system, parts.state.shallow_copy())
                parts.state.step = None
            yield parts


def _with_label(parts: Parts, name: str, label: Label, to_ase: Rescaler) -> Parts:
    """A stored frame with a label, which is in ASE's units, in place of any that it had."""
    place = place_of(name, label.is_per_atom)
    frame, field = LabelledFrame(parts), fields.BY_KEY.get((place, name))
    for entry in placement_of(parts.joined()).entries[place]:
        if entry.key == name:
            frame.discard([entry.name], not entry.is_per_step)
    stored = field.names[0] if field else name
    # A temperature or a kinetic energy in `info` has a conventional name too, and so a unit.
    is_quantity = name in KEY_QUANTITIES and isinstance(label.value, float | np.floating)
    if stored in _QUANTITIES and (field or is_quantity):
        scale = to_ase.factor(_QUANTITIES[stored], stored)
        label = label if scale == 1 else label._replace(value=np.divide(label.value, scale))
    if field:
        frame.discard(field.names, label.is_per_atom)
        frame.put_conventional(field.names, label)
    else:
        frame.put(name, label)
    return frame.parts()
