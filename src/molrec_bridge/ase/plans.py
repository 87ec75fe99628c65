"""Where each of a frame's columns and keys goes in an `Atoms`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import (
    is_private,
)
from molrec_bridge.ase import fields, relations
from molrec_bridge.ase.fields import Entry
from molrec_bridge.ase.objects import TAGGED
from molrec_bridge.codec.sections.frames import Wanted
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.conventions import FORCE, GUESSED_KEY, POSITION, VELOCITY
from molrec_bridge.model.frame import guessed_columns

_FIELD_OF_NAME = {field.names[0]: field for field in fields.FIELDS}
_NOT_FOR_ARRAYS = {*POSITION, *VELOCITY, *FORCE, "xyz", "element", "free"}
_FOR_ELEMENTS = {"element", "atomic_number", "mass", "name", "type", "res_name", "bead_type"}
_ALWAYS_READ = {*POSITION, "xyz", "free", *_FOR_ELEMENTS, GUESSED_KEY}
_ALWAYS_READ |= {fields.MANIFEST, fields.CONSTRAINTS, fields.PARAMETERS}
_PLACES = ("arrays", "info", "results")


def wanted_for(keys: Collection[str]) -> Wanted:
    """The stored names that the ASE keys may be under, and those that any `Atoms` needs."""
    names = {*_ALWAYS_READ, *keys}
    names |= {fields.escaped(p, key) for p in _PLACES for key in [*keys, "numbers", "positions"]}
    names |= {name for field in fields.FIELDS if field.key in keys for name in field.names}
    names |= {fields.MOMENTA_CORRECTION} if "momenta" in keys else set()
    return lambda block, name: block not in (None, "atoms") or name in names


class Plan(NamedTuple):
    arrays: list[Entry]
    info: list[Entry]
    results: list[Entry]
    calculator: str | None
    celldisp: tuple[list[int], str] | None
    is_listed: bool
    #: Relation blocks that the atoms' own arrays stand for, and that so need not ride.
    in_arrays: frozenset[str]


def plan_for(frame: Frame, is_wanted: Callable[[object], bool]) -> Plan:
    """The frame's manifest, checked against what it has, and then whatever else it has."""
    block, manifest = frame.blocks["atoms"], frame.meta.get(fields.MANIFEST)
    listed = TAGGED.loads(manifest) if manifest else {}
    places: dict[str, list[Entry]] = {place: [] for place in _PLACES}
    used, in_arrays = set(), set()
    for place, entries in places.items():
        for key, name, form in listed.get(place, ()):
            is_column = place == "arrays" or form.startswith(("column:", "vectors"))
            holder = frame if form == "lammps" else block if is_column else frame.meta
            used.add((is_column, name))
            in_arrays |= {key} & relations.LAMMPS_STRINGS.keys() if place == "arrays" else set()
            if name in holder or (name == "x" and "xyz" in block):
                entries.append((key, name, form))
    taken = {(place, key) for place, entries in places.items() for key, _, _ in entries}
    for place, key, name, form in _unlisted(frame, used, bool(listed)):
        if (place, key) not in taken:
            places[place].append((key, name, form))
    arrays, info, results = ([e for e in found if is_wanted(e[0])] for found in places.values())
    shape, dtype = listed.get("celldisp", ([3, 1], "<f8"))
    celldisp = None if (shape, dtype) == ([3, 1], "<f8") else (shape, np.dtype(dtype).str)
    calculator = listed.get("calculator")
    return Plan(arrays, info, results, calculator, celldisp, bool(listed), frozenset(in_arrays))


def _unlisted(
    frame: Frame, used: set[tuple[bool, str]], is_listed: bool
) -> list[tuple[str, str, str, str]]:
    """Where ASE puts what no manifest speaks for: place, key, stored name and form."""
    block: Block = frame.blocks["atoms"]
    found = [("arrays", "numbers", "element", "foreign"), ("arrays", "positions", "x", "vectors")]
    if "vx" in block and "vy" in block:
        found.append(("arrays", "momenta", "vx", "velocities"))
    if "fx" in block and "fy" in block:
        found.append(("results", "forces", "fx", "vectors"))
    skipped = _NOT_FOR_ARRAYS | {"mass", "type"} & set(guessed_columns(frame))
    # An integer `type` array fills this column too.
    skipped |= {"type"} if is_listed and "type_id" in block else set()
    for name in block:
        if name not in skipped and (True, name) not in used and not is_private(name):
            field = _FIELD_OF_NAME.get(name)
            if field and (field.place == "arrays" or name in ("energies", "stresses")):
                found.append((field.place, field.key, name, "foreign"))
            else:
                found.append(
                    ("arrays", f"mrec_{name}" if name in fields.ARRAYS else name, name, "foreign")
                )
    for name, value in frame.meta.items():
        if (False, name) not in used and name != GUESSED_KEY and not is_private(name):
            sizes = {"pe": (1,), "free_energy": (1,), "stress": (6, 9)}.get(name, ())
            is_number = isinstance(value, float | int | np.ndarray | np.number)
            if is_number and np.size(value) in sizes:
                found.append(("results", _FIELD_OF_NAME[name].key, name, "foreign"))
            else:
                found.append(("info", name, name, "foreign"))
    return found
