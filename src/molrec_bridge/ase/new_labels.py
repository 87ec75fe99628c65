"""What `frames.set(name, values)` means: checking the values, and putting one into a frame."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import pack_column, pack_value
from molrec_bridge.ase import fields
from molrec_bridge.ase.fields import Field, Holds, PlaceName
from molrec_bridge.ase.labelled import Label, LabelledFrame, place_of
from molrec_bridge.ase.objects import TAGGED
from molrec_bridge.ase.placement import placement_of
from molrec_bridge.errors import InputError
from molrec_bridge.model import Parts
from molrec_bridge.model.conventions import COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.model.rescale import Rescaler

Shape = tuple[int, ...]

# Other fields depend on these, so they change only with a whole `Atoms`.
_STATE = {"cell", "pbc", "velocities", "step", "timestep", "time", "time_unit", fields.RELATIONS}
_STATE |= {"numbers", "positions", "momenta", "masses"}
#: The shapes of a vector or tensor that belongs to a whole frame.
_FRAME_SHAPES: list[Shape] = [(3,), (6,), (9,), (3, 3)]
_RESULT_SHAPES: dict[str, list[Shape]] = {
    "energy": [()],
    "free_energy": [()],
    "magmom": [()],
    "stress": [(6,), (3, 3)],
    "dipole": [(3,)],
    "polarization": [(3,)],
    "dielectric_tensor": [(3, 3)],
}
#: For the results that have a row for each atom: the shapes of that row.
_RESULT_ROWS: dict[str, list[Shape]] = {
    "forces": [(3,)],
    "energies": [()],
    "charges": [()],
    "magmoms": [(), (3,)],
    "stresses": [(6,), (3, 3)],
    "born_effective_charges": [(3, 3)],
}
_QUANTITIES = COLUMN_QUANTITIES | KEY_QUANTITIES


class NewLabel(NamedTuple):
    """One frame's value, in ASE's units."""

    place: PlaceName
    value: object
    is_per_atom: bool


def checked_labels(
    name: str, values: Iterable[object], counts: Sequence[int], per_atom: bool | None
) -> list[NewLabel]:
    """Copies of the values, for frames that have these numbers of atoms."""
    if name in _STATE:
        raise InputError("that is no label; change it on an Atoms, and assign frames[i] = atoms")
    given = _one_for_each(values, len(counts))
    shapes = [_shape_of(value) for value in given]
    is_known_result = name in _RESULT_SHAPES or name in _RESULT_ROWS
    if is_known_result:
        _check_result(name, given, shapes, counts, per_atom)
        per_atom = name in _RESULT_ROWS
    elif per_atom is None:
        per_atom = _is_per_atom(shapes, counts)
    if per_atom:
        _check_rows(shapes, counts)
    place = place_of(name, per_atom)
    field = _field_of(place, name)
    if field is not None and field.holds in (Holds.ATOM_TEXT, Holds.ATOM_INTEGER):
        raise InputError("it says what the atoms are; assign frames[i] = atoms to change that")
    if is_known_result:
        # `[()]` makes a number of an array with no axes.
        return [NewLabel(place, np.array(value, np.float64)[()], per_atom) for value in given]
    return [NewLabel(place, _storable_copy(value, per_atom), per_atom) for value in given]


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


def _check_result(
    name: str,
    given: Sequence[object],
    shapes: Sequence[Shape],
    counts: Sequence[int],
    per_atom: bool | None,
) -> None:
    has_rows = name in _RESULT_ROWS
    if per_atom not in (None, has_rows):
        raise InputError(f"that result cannot have per_atom={per_atom}")
    for number, (value, shape, count) in enumerate(zip(given, shapes, counts, strict=True)):
        wanted = [(count, *row) for row in _RESULT_ROWS[name]] if has_rows else _RESULT_SHAPES[name]
        if shape not in wanted:
            needed = "one number" if wanted == [()] else " or ".join(map(str, wanted))
            raise InputError(f"frame {number} needs {needed}, and was given the shape {shape}")
        is_ragged = not shape and isinstance(value, list | tuple)
        if is_ragged or np.asarray(value).dtype.kind not in "iuf":
            raise InputError(f"frame {number} needs real numbers, and was given {value!r:.60}")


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


def _field_of(place: PlaceName, name: str) -> Field | None:
    tables = {"arrays": fields.ARRAYS, "info": fields.INFO, "results": fields.RESULTS}
    return tables[place].get(name)


def with_label(parts: Parts, name: str, label: NewLabel, to_ase: Rescaler) -> Parts:
    """A stored frame with the label in place of any that it had. All else keeps its bits."""
    place, value, is_per_atom = label
    frame, field = LabelledFrame(parts), _field_of(place, name)
    entries = placement_of(parts.joined()).entries[place]
    for entry in entries:
        if entry.key == name:
            frame.discard([entry.name], not entry.is_per_step)
    if field is not None:
        frame.discard(field.names, is_per_atom)
    # A temperature or a kinetic energy in `info` has a conventional name too, and so a unit.
    is_quantity = name in KEY_QUANTITIES and isinstance(value, float | np.floating)
    stored = field.names[0] if field is not None else name
    if stored in _QUANTITIES and (field is not None or is_quantity):
        scale = to_ase.factor(_QUANTITIES[stored], stored)
        value = value if scale == 1 else np.divide(value, scale)  # type: ignore[call-overload]
    if field is not None:
        frame.put_conventional(field.names, Label(value, is_per_atom, stored))
    else:
        frame.put(name, Label(value, is_per_atom, stored))
    return frame.parts()
