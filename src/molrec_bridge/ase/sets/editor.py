"""The list of `Atoms` that `Trajectory` gives for editing, and the checks on new labels."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self, SupportsIndex

import numpy as np
from ase import Atoms

from molrec_bridge.adapter.packing import pack_column, pack_value
from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import Holds
from molrec_bridge.ase.internals import TAGGED
from molrec_bridge.ase.labelled import Label, place_of
from molrec_bridge.ase.sets.assigning import Assigner
from molrec_bridge.ase.sets.edits import Edits
from molrec_bridge.errors import InputError, LossWarning, warn
from molrec_bridge.model.quantities import TENSOR_SHAPES, Shape
from molrec_bridge.model.transforms import rescaler_for_host
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.record.host import ASE
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.sequence import pick_frames
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location

Index = SupportsIndex | slice | Iterable[int]


class TrajectoryEditor:
    """A record's frames as a list of `Atoms`, which `Trajectory(path, "r+")` gives.

    Edits apply in order, and reading shows them. They reach the record all at once when the
    `with` block ends without an error, or on `close`. Until then other writers are kept out, and
    what is assigned is held in memory. Saving rewrites all frames, and needs room for a second
    copy. Slices work as on a list, and `del` also takes a list of numbers or a mask. For `where`
    and `gather`, open the record to read, which shows it without the edits.

    Each `Atoms` is a copy, so a change to one counts only once it is assigned back. Wherever it
    or a copy of it goes in the list, its step, its time and its rows of the observables go too.
    Any other `Atoms` gets those of the frame that it replaces. An observable that also has rows
    between the frames keeps its order, and is cut to the span of those that remain.
    """

    def __init__(self, location: Location, options: Options) -> None:
        self._name = name = location.name
        units = _units_of_editable(location, options)
        # Reduced numbers go to ASE unchanged, and so they come back.
        host = replace(ASE, units=units) if units.is_reduced else ASE
        self._writer = writer = Writer(location, "a", options, host, owner=self)
        try:
            to_ase = rescaler_for_host(writer.units, ASE.units, name, writer.notices)
            self._edits = Edits(writer, to_ase)
            self._assigner = Assigner(writer, self._edits, to_ase)
        except BaseException:
            writer.close(failed=True)
            raise
        self._reminder = weakref.finalize(self, _warn_if_unsaved, self._edits, name)

    def __len__(self) -> int:
        return len(self._edits.slots)

    def __getitem__(self, index: Index) -> Atoms | list[Atoms]:
        picked = pick_frames(range(len(self)), index)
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
        return self._assigner.read(number)

    def __setitem__(self, index: SupportsIndex | slice, given: Atoms | Iterable[Atoms]) -> None:
        self._writer.check_open()
        if not isinstance(index, slice):
            number = pick_frames(range(len(self)), index)
            if not isinstance(number, int):
                raise TypeError(f"frames are assigned to an integer or a slice, not {index!r:.60}")
            index, given = slice(number, number + 1), [given]
        elif isinstance(given, Atoms):
            raise InputError("a slice of frames takes a list of Atoms, not one Atoms")
        images, replaced = list(given), range(len(self))[index]
        # Only among equally many does each frame take the place of a certain other.
        places = replaced if len(replaced) == len(images) else [None] * len(images)
        taken = [
            self._assigner.taken(atoms, place, replaces=bool(replaced))
            for atoms, place in zip(images, places, strict=True)
        ]
        self._edits.assign(index, taken)

    def __delitem__(self, index: Index) -> None:
        self._writer.check_open()
        if isinstance(index, slice):
            self._edits.delete(index)
        else:
            self._edits.delete_each(np.atleast_1d(np.asarray(pick_frames(range(len(self)), index))))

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
            if labels := _checked_labels(name, values, self._edits.atom_counts(), per_atom):
                self._edits.label(name, labels)
        except InputError as error:
            raise InputError(f"{self._name}: cannot set {name!r}: {error}") from None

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


# Other fields depend on these, so they change only with a whole `Atoms`.
_STATE = {"cell", "pbc", "velocities", "step", "timestep", "time", "time_unit", fields.RELATIONS}
_STATE |= {fields.UNITS, "numbers", "positions", "momenta", "masses"}
#: The shapes of a vector or tensor that belongs to a whole frame.
_FRAME_SHAPES = (3,), *TENSOR_SHAPES


def _checked_labels(
    name: str, values: Iterable[object], counts: Sequence[int], per_atom: bool | None
) -> list[Label]:
    """Copies of the values, for frames that have these numbers of atoms."""
    if name in _STATE:
        raise InputError("that is no label; change it on an Atoms, and assign frames[i] = atoms")
    given = _one_for_each(values, len(counts))
    if result := fields.RESULT_EXTENTS.get(name):
        if per_atom not in (None, result.is_per_atom):
            raise InputError(f"that result cannot have per_atom={per_atom}")
        return [
            Label(_real_numbers(value, result.shapes_for(count), number), result.is_per_atom, name)
            for number, (value, count) in enumerate(zip(given, counts, strict=True))
        ]
    shapes = [_shape_of(value) for value in given]
    per_atom = _is_per_atom(shapes, counts) if per_atom is None else per_atom
    if per_atom:
        _check_rows(shapes, counts)
    field = fields.BY_KEY.get((place_of(name, per_atom), name))
    if field is not None and field.holds in (Holds.ATOM_TEXT, Holds.ATOM_INTEGER):
        raise InputError("it says what the atoms are; assign frames[i] = atoms to change that")
    return [Label(_storable_copy(value, per_atom), per_atom, name) for value in given]


def _real_numbers(value: object, wanted: list[Shape], number: int) -> object:
    if (shape := _shape_of(value)) not in wanted:
        needed = "one number" if wanted == [()] else " or ".join(map(str, wanted))
        raise InputError(f"frame {number} needs {needed}, and was given the shape {shape}")
    is_ragged = not shape and isinstance(value, list | tuple)
    if is_ragged or np.asarray(value).dtype.kind not in "iuf":
        raise InputError(f"frame {number} needs real numbers, and was given {value!r:.60}")
    return np.array(value, np.float64)[()]  # which makes a number of an array with no axes


def _storable_copy(value: object, is_per_atom: bool) -> object:
    """Packing it here refuses now what could not be saved later."""
    try:
        if is_per_atom:
            pack_column(np.asarray(value), TAGGED)
        else:
            pack_value(value, TAGGED)
    except InputError as error:
        raise InputError(f"a record cannot hold {error}") from None
    return np.array(value) if is_per_atom else copy.deepcopy(value)


def _one_for_each(values: Iterable[object], frames: int) -> list[object]:
    is_single = getattr(values, "ndim", None) == 0 or not isinstance(values, Iterable)
    if is_single or isinstance(values, str | bytes | Mapping | set | frozenset):
        raise InputError(
            f"it needs a list with a value for each of the {frames} frames, not {values!r:.60}"
        )
    given = list(values)
    if len(given) != frames:
        raise InputError(f"there are {len(given)} values for {frames} frames")
    for number, value in enumerate(given):
        if np.ma.is_masked(value):
            raise InputError(f"the value for frame {number} is masked; fill it with NaN first")
    return [value.data if isinstance(value, np.ma.MaskedArray) else value for value in given]


def _shape_of(value: object) -> Shape:
    """What makes no array, such as lists of unequal lengths, counts as one value."""
    try:
        return np.asarray(value).shape
    except ValueError:
        return ()


def _is_per_atom(shapes: Sequence[Shape], counts: Sequence[int]) -> bool:
    if not any(shapes):
        return False
    if len(set(shapes)) > 1 or shapes[0] not in _FRAME_SHAPES:
        return True
    if all(count == shapes[0][0] for count in counts):
        raise InputError(
            f"with {counts[0]} atoms in every frame, the shape {shapes[0]} may belong to the atoms "
            "or to the frame; say which with per_atom=True or per_atom=False"
        )
    return False


def _check_rows(shapes: Sequence[Shape], counts: Sequence[int]) -> None:
    for number, (shape, count) in enumerate(zip(shapes, counts, strict=True)):
        if shape[:1] != (count,):
            raise InputError(
                f"frame {number} has {count} atoms, and was given the shape {shape}; "
                "for values that are not per atom, say per_atom=False"
            )
        if shape[1:] != shapes[0][1:]:
            raise InputError(
                f"each atom has the shape {shapes[0][1:]} in frame 0, "
                f"and {shape[1:]} in frame {number}"
            )
