"""A record's frames with edits laid over them, in the form in which they are stored.

Nothing that is not edited passes through an `Atoms`, so it keeps its bits.
"""

from __future__ import annotations

import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.adapter.field_list import Entry
from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import PlaceName, placement_of
from molrec_bridge.ase.internals import TAGGED
from molrec_bridge.ase.labelled import Label, LabelledFrame, place_of
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import conform_column
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import (
    COLUMN_DTYPES,
    COLUMN_QUANTITIES,
    IMAGE,
    KEY_QUANTITIES,
    QUANTITY_OF,
    SCALAR,
    VELOCITY,
)
from molrec_bridge.model.series import for_frames
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.record.host import ASE
from molrec_bridge.record.writer import Writer

_QUANTITIES = COLUMN_QUANTITIES | KEY_QUANTITIES
_CONVENTIONAL = {*COLUMN_DTYPES, *_QUANTITIES}
#: Conventional columns that are plain arrays to ASE: image flags, dipoles and orientations.
_COLUMNS_WITHOUT_FIELD = set(IMAGE) | {
    name for name in COLUMN_DTYPES.keys() - _QUANTITIES if QUANTITY_OF[name].nature is not SCALAR
}
# What `info` gets from the clock of another program's frame, and gives back to it.
_CLOCK_KEYS = ("time_unit", *map(fields.PLACES["info"].escaped, ("step", "time", "dt")))


class Lineage(NamedTuple):
    """What belongs to a frame of a run, and is not in its `Atoms`. A new frame has none of it."""

    #: The stored frame whose row of the observables it has, or -1.
    row: int = -1
    step: int | None = None
    time: float | None = None
    dt: float | None = None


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
        self._stored_length = self._next_slot = len(writer)
        #: The slots in order. An array is edited as a list is, at eight bytes a frame.
        self.slots = array.array("q", range(self._stored_length))
        self._assigned: dict[int, Parts] = {}
        #: The `Lineage.row` of each assigned frame.
        self._rows: dict[int, int] = {}
        #: By name and place, since `info` and `arrays` can both have a name, and then by slot.
        self._labels: dict[tuple[str, PlaceName], dict[int, Label]] = {}
        rows = writer.sections.observables().without_clock()
        self._following = [name for name in rows if rows[name] == self._stored_length]

    def __bool__(self) -> bool:
        """Whether there is anything to save."""
        return bool(self._assigned or self._labels) or len(self.slots) != self._stored_length

    def frame(self, slot: int) -> Parts:
        parts = self._assigned.get(slot) or self._stored(slot)
        for (name, _), labels in self._labels.items():
            if slot in labels:
                parts = _with_label(parts, name, labels[slot], self._to_ase)
        return parts

    def _stored(self, slot: int) -> Parts:
        stored = self._reader.read(slot) if self._reader else self._structure
        assert stored is not None
        return stored

    def atom_counts(self) -> list[int]:
        if self._reader is None:
            return [self.frame(slot).atom_count() or 0 for slot in self.slots]
        stored = self._reader.counts(np.arange(self._stored_length))
        assigned = {slot: parts.atom_count() or 0 for slot, parts in self._assigned.items()}
        return [assigned[slot] if slot in assigned else int(stored[slot]) for slot in self.slots]

    def lineage(self, place: int) -> Lineage:
        slot = self.slots[place]
        if slot in self._assigned or self._reader is None:
            state = self.frame(slot).state
        else:
            # With no columns asked for, a frame that is damaged can be replaced.
            clocks = self._writer.contents().sequence(wanted=lambda block, name: name == "dt")
            assert clocks is not None
            state = clocks.read(slot).state
        return Lineage(self._rows.get(slot, slot), state.step, state.time, state.meta.get("dt"))

    def assign(self, places: slice, frames: Sequence[Parts], lineages: Sequence[Lineage]) -> None:
        """As `list[places] = frames`, or after an error not at all."""
        old = self.slots[places]
        if places.step not in (None, 1) and len(frames) != len(old):
            raise InputError(f"a slice with a step takes {len(old)} frames, not {len(frames)}")
        if self._following and any(lineage.row < 0 for lineage in lineages):
            raise InputError(
                f"{self._writer.location.name} cannot gain frames, because these observables "
                f"would have no value for them: {', '.join(self._following)}"
            )
        self._forget(old)
        slots = range(self._next_slot, self._next_slot + len(frames))
        for slot, parts, lineage in zip(slots, frames, lineages, strict=True):
            # The `Atoms` of a run do not all carry its step and time, which would then be lost.
            state = parts.state
            state.step = lineage.step if state.step is None else state.step
            state.time = lineage.time if state.time is None else state.time
            if lineage.dt is not None:
                state.meta["dt"] = lineage.dt
            self._assigned[slot], self._rows[slot] = parts, lineage.row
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
            self._rows.pop(slot, None)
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
        rows = np.fromiter((self._rows.get(slot, slot) for slot in self.slots), np.int64)
        moved = [] if np.array_equal(rows, np.arange(self._stored_length)) else self._following
        section = writer.sections.observables()
        aligned = {name: for_frames(section[name], rows) for name in moved}
        writer.frames.replace(self._frames())
        writer.sections.put_observables(aligned)

    def _frames(self) -> Iterator[Parts]:
        for slot in self.slots:
            parts = self.frame(slot)
            if parts.system is None or (self._system is None and self._reader is not None):
                # With an empty system, it cannot take on the atoms of the frame before it.
                parts = Parts(Frame(), parts.joined())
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


def fitted_with_labels(parts: Parts, writer: Writer) -> Parts:
    """A frame from ASE for another program's record, with the labels that need no list of fields.

    Otherwise a frame that is read and assigned back would lose its own arrays and `info`.
    """

    def is_plain(name: str) -> bool:
        return name not in _CONVENTIONAL and not name.startswith(ASE.prefix)

    frame = parts.joined().shallow_copy()
    placement = placement_of(frame)
    meta, columns = frame.meta, columns_of(frame)
    for key in _CLOCK_KEYS:
        meta.pop(key, None)
    plain_meta = {key: meta.pop(key) for key in list(meta) if is_plain(key)}
    plain_columns = {name: columns.pop(name) for name in list(columns) if is_plain(name)}
    _restore_columns(columns, placement.entries["arrays"], writer.units.is_reduced)
    # Without the list, nothing would say how to unpack an array.
    for entry in placement.entries["info"]:
        if entry.name in plain_meta:
            value = entry.unpacker(TAGGED)(plain_meta[entry.name])
            if isinstance(value, np.ndarray):
                plain_meta[entry.name] = value
    fitted = writer.frames.fitted(Parts.split(frame))
    fitted.state.meta |= plain_meta
    lasting = columns_of(fitted.system)
    for name, values in plain_columns.items():
        if name not in lasting:
            fitted.state["atoms"].columns[name] = values
        elif not np.array_equal(values, lasting[name]):
            raise InputError(
                f"arrays[{name!r}] is the same in every frame of {writer.location.name}, "
                "so one frame cannot have its own"
            )
    return fitted


def _restore_columns(columns: dict[str, Array], arrays: list[Entry], is_reduced: bool) -> None:
    """Undo what the encoder does to columns that ASE was given as they are stored."""
    for entry in arrays:
        if entry.key in _COLUMNS_WITHOUT_FIELD and entry.name in columns:
            columns[entry.key] = conform_column(entry.key, columns.pop(entry.name))
    if is_reduced:
        for name in columns.keys() & VELOCITY:
            columns[name] = columns[name] / fields.VELOCITY_TO_ANGSTROM_PER_PS
