"""The list of `Atoms` that `Trajectory` gives for editing."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self, SupportsIndex

import numpy as np
from ase import Atoms

from molrec_bridge.ase.calculators import current_results
from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.ase.new_labels import NewLabel, checked_labels, with_label
from molrec_bridge.ase.pending import Edits, fitted_with_labels
from molrec_bridge.ase.placement import placement_of
from molrec_bridge.codec.read import bulk
from molrec_bridge.errors import InputError, LossWarning, warn
from molrec_bridge.model import Parts
from molrec_bridge.model.rescale import rescaler_for_host
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.record.host import ASE, host_module
from molrec_bridge.record.reader import (
    parts_with_aligned_joined,
    read_contents,
)
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location

Index = SupportsIndex | slice | Iterable[int]


class TrajectoryEditor:
    """A record's frames as a list of `Atoms`, which `Trajectory(path, "r+")` gives.

    Edits apply in order, and reading shows them. They reach the record all at once when the
    `with` block ends without an error, or on `close`. Until then other writers are kept out.
    Each `Atoms` is a copy, so a change to one counts only once it is assigned back.
    """

    def __init__(self, location: Location, options: Options) -> None:
        self._name = name = location.name
        units = _units_of_editable(location, options)
        # Reduced numbers go to ASE unchanged, and so they come back.
        host = replace(ASE, units=units) if units.is_reduced else ASE
        self._writer = writer = Writer(location, "a", options, host, owner=self)
        try:
            self._is_from_ase = host_module(writer.contents().modules) == ASE.module
            self._to_ase = rescaler_for_host(writer.units, ASE.units, name, writer.notices)
            self._edits = Edits(writer, self._to_ase)
        except BaseException:
            writer.close(failed=True)
            raise
        self._encoder = AtomsEncoder(writer.notices, writer.units.is_reduced)
        self._decoder = AtomsDecoder(name, writer.notices, None, writer.units.is_reduced)
        self._reminder = weakref.finalize(self, _warn_if_unsaved, self._edits, name)

    def __len__(self) -> int:
        return len(self._edits.slots)

    def __getitem__(self, index: Index) -> Atoms | list[Atoms]:
        picked = bulk.pick(range(len(self)), index)
        if isinstance(picked, int):
            return self._read(picked)
        return [self._read(number) for number in picked]

    def __iter__(self) -> Iterator[Atoms]:
        number = 0
        while number < len(self):  # which the caller's loop may change
            yield self._read(number)
            number += 1

    def _read(self, number: int) -> Atoms:
        self._writer.check_open()
        parts = parts_with_aligned_joined(self._edits.frame(self._edits.slots[number]))
        return self._decoder.decode(self._to_ase(parts))

    def __setitem__(self, index: SupportsIndex | slice, given: Atoms | Iterable[Atoms]) -> None:
        self._writer.check_open()
        if not isinstance(index, slice):
            number = bulk.pick(range(len(self)), index)
            if not isinstance(number, int):
                raise TypeError(f"frames are assigned to an integer or a slice, not {index!r:.60}")
            self._edits.assign(slice(number, number + 1), [self._encoded(given)])
        elif isinstance(given, Atoms):
            raise InputError("a slice of frames takes a list of Atoms, not one Atoms")
        else:
            self._edits.assign(index, [self._encoded(atoms) for atoms in given])

    def _encoded(self, atoms: Atoms) -> Parts:
        parts = self._encoder.encode(atoms)
        results = getattr(atoms.calc, "results", None)
        if results and not current_results(atoms, atoms.calc):
            self._writer.notices.lost(
                f"{self._name}: an assigned frame loses its {', '.join(results)}, since the atoms "
                "have changed since those were calculated; if they still hold, as after wrap(), "
                "set atoms.calc = SinglePointCalculator(atoms, **atoms.calc.results) first",
                kind="outdated results",
            )
        if self._is_from_ase:
            return self._writer.fitted(parts)
        return fitted_with_labels(parts, self._writer)

    def __delitem__(self, index: Index) -> None:
        self._writer.check_open()
        if isinstance(index, slice):
            self._edits.delete(index)
            return
        self._edits.delete_each(np.atleast_1d(np.asarray(bulk.pick(range(len(self)), index))))

    def set(self, name: str, values: Iterable[object], *, per_atom: bool | None = None) -> None:
        """Give every frame a label, in place of any that it has under that name.

        Parameters
        ----------
        name : str
            One of ASE's results, such as ``energy``, ``forces`` or ``stress``, goes to the
            calculator. Any other goes to `arrays` if it is per atom, and else to `info`.
        values : iterable
            A value or an array for each frame that there is now, in ASE's units.
        per_atom : bool, optional
            Whether the arrays have a row for each atom. It is needed where their shape could be
            a vector or tensor of the frame as well, and for other arrays that are not per atom.
        """
        self._writer.check_open()
        if not isinstance(name, str) or not name:
            raise InputError(f"a label needs a name, not {name!r:.60}")
        try:
            labels = checked_labels(name, values, self._edits.atom_counts(), per_atom)
            if labels:
                self._try_on_first_frame(name, labels[0])
                self._edits.label(name, labels)
        except InputError as error:
            raise InputError(f"{self._name}: cannot set {name!r}: {error}") from None

    def _try_on_first_frame(self, name: str, label: NewLabel) -> None:
        parts = with_label(self._edits.frame(self._edits.slots[0]), name, label, self._to_ase)
        if all(entry.key != name for entry in placement_of(parts.joined()).entries[label.place]):
            raise InputError(
                f"in a record that ASE did not make, it would not come back in {label.place}; "
                "choose another name"
            )

    def close(self) -> None:
        """Save the edits, if there are any, and let go of the record."""
        if self._reminder.detach() is None:
            return
        if not self._edits:
            self._writer.close(failed=True)
            return
        with self._writer:
            self._edits.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._reminder.detach()
            self._writer.close(failed=True)

    def __repr__(self) -> str:
        return f"<Trajectory {self._name!r} of {len(self)} frames, mode='r+'>"


def _units_of_editable(location: Location, options: Options) -> Units:
    """It is checked first, since a writer would create a record that is not there."""
    if options.section is not None:
        raise InputError("mode 'r+' edits the record's frames, and takes no section")
    contents = read_contents(location, options)
    try:
        section = contents.frames_section()
        if section not in ("trajectory", "frame"):
            held = ", ".join(contents.sections)
            raise InputError(f"{location.name} has no frames to edit; it holds {held}")
        return contents.units(section)
    finally:
        contents.close()


def _warn_if_unsaved(edits: Edits, name: str) -> None:
    if edits:
        warn(f"the edits to {name} were not saved; use `with`, or call close()", LossWarning)
