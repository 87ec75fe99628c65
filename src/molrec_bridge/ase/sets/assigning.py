"""From a stored frame to an `Atoms` and back, losing nothing that an `Atoms` cannot hold.

An assigned `Atoms` is traced to the frame that it stands for, and only what the user has changed
is laid over that frame. So its step, its time and the velocities of its massless sites stay.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import uuid
from collections import defaultdict
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from molrec_bridge.adapter.field_list import Entry
from molrec_bridge.ase import fields
from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.ase.fields import placement_of
from molrec_bridge.ase.internals import TAGGED, current_results
from molrec_bridge.ase.sets.edits import Edits, Lineage
from molrec_bridge.errors import InputError, MolRecError, Notices
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.checks import conform_column
from molrec_bridge.model.frame import columns_of, same_value, subset
from molrec_bridge.model.quantities import (
    COLUMN_DTYPES,
    COLUMN_QUANTITIES,
    FORCE,
    IMAGE,
    KEY_QUANTITIES,
    POSITION,
    QUANTITY_OF,
    SCALAR,
    VELOCITY,
    unescaped,
)
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import REDUCED
from molrec_bridge.record.host import ASE, host_module
from molrec_bridge.record.reader import parts_with_aligned_joined
from molrec_bridge.record.writer import Writer

_QUANTITIES = COLUMN_QUANTITIES | KEY_QUANTITIES
_CONVENTIONAL = {*COLUMN_DTYPES, *_QUANTITIES}
#: Conventional columns that are plain arrays to ASE: image flags, dipoles and orientations.
_COLUMNS_WITHOUT_FIELD = set(IMAGE) | {
    name for name in COLUMN_DTYPES.keys() - _QUANTITIES if QUANTITY_OF[name].nature is not SCALAR
}
# What `info` gets from the clock of another program's frame, and gives back to it.
_CLOCK_KEYS = ("time_unit", *map(fields.PLACES["info"].escaped, ("step", "time")))


class TracedAtoms(Atoms):  # type: ignore[misc]
    """An `Atoms` that knows which frame it was read from. So do its copies and its slices."""

    #: The mark of the editor that gave it, and the frame.
    _trace: tuple[str, Lineage] | None = None

    def copy(self) -> Self:
        twin: Self = super().copy()
        twin._trace = self._trace
        return twin

    def __getitem__(self, index: Any) -> Any:
        picked = super().__getitem__(index)
        if isinstance(picked, TracedAtoms):
            picked._trace = self._trace
        return picked


class Assigner:
    """Gives the frames of an editor as `Atoms`, and takes them back."""

    def __init__(self, writer: Writer, edits: Edits, to_ase: Rescaler) -> None:
        self._writer, self._edits, self._to_ase = writer, edits, to_ase
        self._name, self._is_reduced = writer.location.name, writer.units.is_reduced
        self._is_from_ase = host_module(writer.contents().modules) == ASE.module
        self._mark = uuid.uuid4().hex
        self._encoder = AtomsEncoder(writer.notices, self._is_reduced)
        self._decoder = AtomsDecoder(self._name, _NoLosses(), None, self._is_reduced)

    def read(self, place: int) -> Atoms:
        lineage = self._edits.lineage(place)
        atoms: Any = self._decoded(lineage.parts)
        atoms.__class__, atoms._trace = TracedAtoms, (self._mark, lineage)
        return atoms

    def _decoded(self, parts: Parts) -> Atoms:
        return self._decoder.decode(self._to_ase(parts_with_aligned_joined(parts)))

    def _encoded(self, atoms: Atoms) -> Parts:
        if self._is_reduced and isinstance(atoms, Atoms):
            # Whatever is assigned to such a record is in its units.
            return self._encoder.encode(atoms, info=atoms.info | {fields.UNITS: REDUCED})
        return self._encoder.encode(atoms)

    def _shown(self, lineage: Lineage) -> Parts | None:
        """What the frame's `Atoms` encodes to if nobody changes it. None if it gives none."""
        with contextlib.suppress(InputError):
            return self._encoded(self._decoded(lineage.parts))
        return None

    def taken(self, atoms: Atoms, place: int | None, replaces: bool) -> Lineage:
        """The frame to store for `atoms`, which takes the place of one frame or of none.

        `replaces` says whether the assignment removes any frame.
        """
        given = self._encoded(atoms)
        results = getattr(atoms.calc, "results", None)
        if results and not current_results(atoms, atoms.calc):
            problem = (
                f"its {', '.join(results)}, since the atoms have changed since those were "
                "calculated; if they still hold, "
                "set atoms.calc = SinglePointCalculator(atoms, **atoms.calc.results) first"
            )
            # Stored results may be the only copy, where a calculator can give its own again.
            if replaces and isinstance(atoms.calc, SinglePointCalculator):
                raise InputError(
                    f"{self._name}: an assigned frame would lose {problem}, "
                    "or else atoms.calc = None"
                )
            self._writer.notices.lost(
                f"{self._name}: an assigned frame loses {problem}", kind="outdated results"
            )
        origin = self._origin(atoms, given, place)
        if origin is None:
            return Lineage(-1, self._fitted(given))
        shown = self._shown(origin)
        if shown and not self._is_from_ase and _are_same_atoms(given, shown):
            return origin._replace(parts=self._overlaid(origin.parts, shown, given))
        parts, old = self._fitted(given), origin.parts.state
        state = parts.state
        state.step = old.step if state.step is None else state.step
        state.time = old.time if state.time is None else state.time
        if self._is_from_ase and shown:
            unseen = old.meta.keys() - shown.state.meta.keys() - state.meta.keys()
        else:
            unseen = old.meta.keys() & {"dt"} - state.meta.keys()
        state.meta |= {key: old.meta[key] for key in sorted(unseen)}
        return origin._replace(parts=parts)

    def _origin(self, atoms: Atoms, given: Parts, place: int | None) -> Lineage | None:
        """The frame that it was read from, here or by another reader, or else that it replaces."""
        if isinstance(atoms, TracedAtoms) and atoms._trace and atoms._trace[0] == self._mark:
            return atoms._trace[1]
        replaced = None if place is None else self._edits.lineage(place, may_be_damaged=True)
        # What is added with a working calculator comes from a calculation, and not from a reader.
        is_new = place is None and not isinstance(atoms.calc, SinglePointCalculator | None)
        if is_new or not self._edits.is_a_run:
            return replaced
        step = given.state.step
        rows = self._rows_by_sign.get(_geometry(atoms)) or self._rows_by_sign.get(step, [])
        found = [Lineage(row, self._edits.stored(row)) for row in rows]
        if len(found) > 1:
            found = [each for each in found if self._shown(each) == given] or found
        if len(found) == 1:
            return found[0]
        if found and (replaced is None or all(replaced.row != each.row for each in found)):
            raise InputError(
                f"{self._name}: an assigned frame could be the record's frame {found[0].row} or "
                f"{found[1].row}, which differ in their steps, times or observables; "
                "take it from the list that you are editing"
            )
        return replaced

    @functools.cached_property
    def _rows_by_sign(self) -> dict[bytes | int | None, list[int]]:
        """The stored frames by their geometry, and by the step that their `Atoms` show."""
        rows: dict[bytes | int | None, list[int]] = defaultdict(list)
        for row in range(self._edits.stored_length):
            with contextlib.suppress(MolRecError):  # nobody can have read such a frame
                atoms = self._decoded(self._edits.stored(row))
                rows[_geometry(atoms)].append(row)
                if isinstance(step := atoms.info.get("step"), int):
                    rows[step].append(row)
        return rows

    def _fitted(self, parts: Parts) -> Parts:
        if self._is_from_ase:
            return self._writer.frames.fitted(parts)
        return _fitted_with_labels(parts, self._writer)

    def _overlaid(self, stored: Parts, shown: Parts, given: Parts) -> Parts:
        """Another program's frame, with the differences between two `Atoms` of it."""
        system, state = parts_with_aligned_joined(stored)
        before, after = shown.joined(), given.joined()
        old, new = columns_of(before), columns_of(after)
        changes = after.with_blocks({"atoms": subset(after["atoms"], _changed(old, new))})
        keys = _changed(before.meta, after.meta) | {fields.MANIFEST}
        changes.meta = {key: value for key, value in after.meta.items() if key in keys}
        changes = _fitted_with_labels(Parts(None, changes), self._writer).joined()

        added = dict(columns_of(changes))
        removed = _stored_names(old.keys() - new.keys())
        if shared := (added.keys() | removed) & columns_of(system).keys():
            raise InputError(
                f"{min(shared)!r} is the same in every frame of {self._name}, "
                "so one frame cannot have its own"
            )
        columns = columns_of(state)
        for name in added.keys() & columns.keys() & old.keys() & set(VELOCITY):
            added[name] = np.where(old[name] == new[name], columns[name], added[name])
        removed |= {"xyz"} if "x" in added else set()
        kept = {name: values for name, values in columns.items() if name not in removed}
        block = Block.of(kept | added, after["atoms"].count, state.get("atoms"))
        block.units = {name: unit for name, unit in block.units.items() if name in block}

        gone = _stored_names(before.meta.keys() - after.meta.keys())
        frame = state.with_blocks(state.blocks | {"atoms": block})
        frame.meta = {key: v for key, v in state.meta.items() if key not in gone} | changes.meta
        for name in ("box", "step", "time"):
            is_dropped = name != "box" and getattr(after, name) is None
            if getattr(after, name) != getattr(before, name) and not is_dropped:
                setattr(frame, name, getattr(changes, name))
        return Parts(system, frame)


class _NoLosses(Notices):
    """What an `Atoms` cannot hold stays in the record."""

    def lost(self, message: str, kind: str | None = None) -> None:
        pass


def _geometry(atoms: Atoms) -> bytes:
    arrays = atoms.numbers.astype(np.int64), atoms.positions, atoms.cell.array
    return hashlib.blake2b(b"".join(a.tobytes() for a in arrays), digest_size=16).digest()


def _are_same_atoms(first: Parts, second: Parts) -> bool:
    """Whether the elements and the bonds are the same."""
    ours, theirs = (
        {name: block for name, block in parts.joined().items() if name != "atoms"}
        for parts in (first, second)
    )
    return ours == theirs and same_value(first.column("element"), second.column("element"))


def _changed(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    """The names that are new or have other values. A vector changes as a whole."""
    names = {name for name in new if name not in old or not same_value(old[name], new[name])}
    return names.union(*(axes for axes in (POSITION, VELOCITY, FORCE) if names.intersection(axes)))


def _stored_names(names: set[str]) -> set[str]:
    """What another program's frame calls these columns or keys of its `Atoms`."""
    return {unescaped(name).removeprefix(fields.RENAMED) for name in names} | names


def _fitted_with_labels(parts: Parts, writer: Writer) -> Parts:
    """A frame from ASE for another program's record, with labels that need no list of fields.

    One without a system holds only the changes to a frame.
    """

    def is_plain(name: str) -> bool:
        return name not in _CONVENTIONAL and not name.startswith(ASE.prefix)

    frame = parts.joined().shallow_copy()
    placement = placement_of(frame)
    meta, columns = frame.meta, columns_of(frame)
    for key in _CLOCK_KEYS:
        meta.pop(key, None)
    columns.pop(fields.PLACES["arrays"].escaped("momenta"), None)  # the velocities say as much
    plain_meta = {key: meta.pop(key) for key in list(meta) if is_plain(key)}
    plain_columns = {name: columns.pop(name) for name in list(columns) if is_plain(name)}
    _restore_columns(columns, placement.entries["arrays"])
    # Without the list, nothing would say how to unpack an array.
    for entry in placement.entries["info"]:
        if entry.name in plain_meta:
            value = entry.unpacker(TAGGED)(plain_meta[entry.name])
            if isinstance(value, np.ndarray):
                plain_meta[entry.name] = value
    is_whole = parts.system is not None
    fitted = writer.frames.fitted(Parts.split(frame) if is_whole else Parts(Frame(), frame))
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


def _restore_columns(columns: dict[str, Array], arrays: list[Entry]) -> None:
    """Undo what the encoder does to columns that ASE was given as they are stored."""
    for entry in arrays:
        if entry.key in _COLUMNS_WITHOUT_FIELD and entry.name in columns:
            columns[entry.key] = conform_column(entry.key, columns.pop(entry.name))
