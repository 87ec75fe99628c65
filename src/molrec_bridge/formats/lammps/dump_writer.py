"""Writing LAMMPS text dumps, with the ids and types that a data file of the same atoms gets."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from molrec_bridge.adapter.packing import vector_columns, vectors, without_nulls
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import OutputFile, Stream
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.data_writer import numbered, split_by_element
from molrec_bridge.formats.lammps.styles import declared_types
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Array, Box, Frame
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.quantities import FORCE, IMAGE, POSITION, VELOCITY, is_private
from molrec_bridge.model.transforms import Motion
from molrec_bridge.model.units import PRESETS, REDUCED, Units

_TITLES = {"mol_id": "mol", "charge": "q"}
_KNOWN = ("mol_id", "charge", "mass", *POSITION, *IMAGE, *VELOCITY, *FORCE)
#: A dump always has a box. Where the frame has no vector, it reaches this far past the atoms.
_MARGIN = 1.0


def write_dump(file: OutputFile, stream: Stream) -> None:
    first, job = next(stream), file.job
    kept = lammps.kept_style(first.parts.joined())
    stated = REDUCED if first.source.units.is_reduced else None
    style = lammps.known_style(file.input_name, stated, job) or kept or "metal"
    frames = in_units(itertools.chain([first], stream), Units(PRESETS[style]), job)
    labels: list[str] = []
    with open(file.path, "w", encoding="utf-8") as text:
        text.write(f"ITEM: UNITS\n{style}\n")
        for number, parts in enumerate(frames):
            frame = parts.joined().shallow_copy()
            atoms = frame["atoms"]
            if not atoms.keys() & {"x", "xyz"}:
                raise InputError(
                    f"a dump needs positions, and frame {number} has none; use --having positions"
                )
            if kept:  # elsewhere, a column such as `theta` may mean something else
                lammps.to_style(atoms, first.source.units.own | atoms.units, style)
            box, values = _upright(frame)
            columns = _identities(frame, labels, job.notices)
            others = [name for name in values if kept and _is_extra(name, values[name])]
            for name in dict.fromkeys([*_KNOWN, *others]):
                if name in values:
                    columns.setdefault(_TITLES.get(name, name), values[name])
            text.writelines(f"{line}\n" for line in _snapshot(frame, number, box, columns))


def _is_extra(name: str, column: Array) -> bool:
    is_word = name.split() == [name] and not is_private(name) and name != "type_id"
    return is_word and column.ndim == 1 and column.dtype.kind in "iuf"


def _identities(frame: Frame, labels: list[str], notices: Notices) -> dict[str, Array]:
    """`labels` gathers the names that were given numbers, so that all frames agree on those."""
    atoms, declared = frame["atoms"], declared_types(frame)["atom"]
    declared.labels = declared.labels or labels
    types = numbered(atoms, declared, "element", "name")
    if not all(map(str.isdecimal, types.names)):
        labels[:] = types.names
    if "element" in atoms:
        split_by_element(types, atoms["element"], notices)
    ids = atoms.get("id")
    if ids is None or (ids < 1).any() or len(np.unique(ids)) < atoms.count:
        ids = np.arange(1, atoms.count + 1)
    columns = {"id": ids, "type": types.numbers}
    for title, name in (("typelabel", "type"), ("element", "element")):
        words = set(without_nulls(atoms[name]).tolist()) if name in atoms else set()
        if words and all(str(w).split() == [w] and not w.isdecimal() for w in words):
            columns[title] = atoms[name]
    return columns


def _upright(frame: Frame) -> tuple[Box, dict[str, Array]]:
    """The box and the columns, turned so that a is along x, as LAMMPS wants it."""
    atoms, box = frame["atoms"], frame.box or Box(np.zeros((3, 3)), None, [False] * 3)
    positions = vectors(atoms, POSITION)
    origin, is_given = box.origin, box.vectors.any(axis=0)
    cell = (box if is_given.all() else box.completed()).vectors.copy()
    for axis in np.flatnonzero(~is_given):
        normal = cell[:, axis] / np.linalg.norm(cell[:, axis])
        heights = (positions - origin) @ normal if atoms.count else np.zeros(1)
        origin = origin + normal * (heights.min() - _MARGIN)
        cell[:, axis] = normal * (np.ptp(heights) + 2 * _MARGIN)
    columns = dict(atoms) | vector_columns(POSITION, positions)
    columns.pop("xyz", None)
    rotation, upper = standard_form(cell)
    if not np.array_equal(rotation, np.eye(3)):
        columns = Motion(rotation.T).columns(columns)
    if np.linalg.det(cell) < 0 and "iz" in columns:  # c has been reversed
        columns["iz"] = -columns["iz"]
    return Box(upper + 0.0, origin @ rotation, box.boundary & is_given), columns


def _snapshot(frame: Frame, number: int, box: Box, columns: dict[str, Array]) -> Iterator[str]:
    if frame.time is not None:
        yield f"ITEM: TIME\n{frame.time}"
    yield f"ITEM: TIMESTEP\n{number if frame.step is None else frame.step}"
    yield f"ITEM: NUMBER OF ATOMS\n{frame['atoms'].count}"
    (_, xy, xz), (_, _, yz), _ = box.vectors.tolist()
    # The bounds are those of the box that encloses the tilted cell.
    low = box.origin + np.array([min(0, xy, xz, xy + xz), min(0, yz), 0])
    high = box.origin + box.vectors.diagonal() + (max(0, xy, xz, xy + xz), max(0, yz), 0)
    is_tilted = bool(xy or xz or yz)
    flags = " ".join("pp" if is_periodic else "ff" for is_periodic in box.boundary)
    yield f"ITEM: BOX BOUNDS {'xy xz yz ' if is_tilted else ''}{flags}"
    for bounds in np.column_stack([low, high, (xy, xz, yz)] if is_tilted else [low, high]):
        yield " ".join(map(str, bounds))
    yield f"ITEM: ATOMS {' '.join(columns)}"
    # NumPy gives each number the fewest digits that read back as it.
    words = (np.asarray(column).astype(str).tolist() for column in columns.values())
    yield from map(" ".join, zip(*words, strict=True))
