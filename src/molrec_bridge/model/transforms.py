"""Changes that must reach every part of a frame: other units, a rigid motion, fewer atoms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from molrec_bridge.errors import FormatError, InputError, Notices
from molrec_bridge.model.block import Array, Block
from molrec_bridge.model.box import Box
from molrec_bridge.model.frame import Frame, Parts
from molrec_bridge.model.quantities import (
    COLUMN_QUANTITIES,
    KEY_QUANTITIES,
    ORIENTATION,
    POINT,
    RESIDUE_INDEX,
    SEGMENT_INDEX,
    TENSOR,
    UNKNOWN,
    VECTOR,
    Components,
    Nature,
    components_among,
    is_private,
    nature_of,
)
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.model.units import Units, factor


def units_of(frame: Frame, otherwise: Units, override: Mapping[str, str] | None = None) -> Units:
    """The units that a frame and its atom columns state; `otherwise` if the frame states none."""
    units = frame.units or otherwise
    own = dict(units.own)
    for name, block in frame.blocks.items():
        if "atoms" in (name, block.aligned_with):
            own |= block.units
    if not override and own == units.own:
        return units
    return Units(units.labels | dict(override or {}), own)


def rescaler_for_host(source: Units, host: Units, where: str, notices: Notices) -> Rescaler:
    """A rescaler to a host's units. Reduced units have no size, so their numbers stay."""
    if not source.is_reduced:
        return Rescaler(source, host, where, notices)
    notices.assumed(
        f"{where} is in reduced (lj) units, so its numbers are given unchanged; "
        "say what they stand for with units={...} to have them converted"
    )
    return Rescaler(host, host, where, notices)


class Rescaler:
    """Converts the conventional quantities of frames, in float64, and says what it assumed."""

    def __init__(self, source: Units, target: Units, where: str, notices: Notices) -> None:
        self._source, self._target = source, target
        self._where, self._notices = where, notices
        self._factors: dict[str, float] = {}
        self._assumed: dict[str, str] = {}
        self._unannounced = False
        self._system: tuple[Frame | None, Frame | None] = (None, None)
        #: True when no frame can need work, so that callers on a hot path may skip the call.
        self.idle = not (source.own or target.own) and all(
            self._is_stated_alike(quantity)
            for quantity in {"time", *COLUMN_QUANTITIES.values(), *KEY_QUANTITIES.values()}
        )

    def _is_stated_alike(self, quantity: str) -> bool:
        source = self._source.label(quantity)
        return not source[1] and source == self._target.label(quantity)

    def factor(self, quantity: str, name: str) -> float:
        if name not in self._factors:
            source, assumed = self._source.label(quantity, name)
            target, also_assumed = self._target.label(quantity, name)
            try:
                self._factors[name] = factor(source, target)
            except InputError as error:
                raise InputError(
                    f"{self._where}: {error} (it is the unit of {name}); "
                    f"say what it stands for with units={{{quantity!r}: ...}} or --units"
                ) from None
            news = {q: u for q, u in (assumed | also_assumed).items() if q not in self._assumed}
            self._assumed |= news
            self._unannounced |= bool(news)
        return self._factors[name]

    def __call__(self, parts: Parts) -> Parts:
        if self.idle:
            return parts
        if parts.system is not self._system[0]:
            self._system = parts.system, parts.system and self._frame(parts.system)
        converted = Parts(self._system[1], self._frame(parts.state))
        if self._unannounced:
            self._unannounced = False
            guesses = ", ".join(f"{quantity} in {unit}" for quantity, unit in self._assumed.items())
            self._notices.assumed(
                f"{self._where} leaves units unstated; assuming {guesses}. "
                "Give others with units={...} or --units"
            )
        return converted

    def _frame(self, frame: Frame) -> Frame:
        blocks = dict(frame.blocks)
        for name, block in frame.blocks.items():
            if "atoms" in (name, block.aligned_with):
                columns = self._scaled(block.columns, COLUMN_QUANTITIES)
                blocks[name] = Block.of(columns, block.count, block)
                if block.units or self._target.own:
                    units = self._target.own | {
                        n: unit for n, unit in block.units.items() if n not in COLUMN_QUANTITIES
                    }
                    blocks[name].units = {n: unit for n, unit in units.items() if n in columns}
        box, time = frame.box, frame.time
        if box is not None:
            scales = self.factor("length", "vectors"), self.factor("length", "origin")
            if scales != (1, 1):
                box = Box.of(box.vectors * scales[0], box.origin * scales[1], box.boundary)
        if time is not None:
            time *= self.factor("time", "time")
        meta = self._scaled(frame.meta, KEY_QUANTITIES)
        stated = None if frame.units is None else self._target
        return Frame.of(blocks, meta, box, frame.step, time, stated)

    def _scaled(self, values: dict[str, Any], quantities: Mapping[str, str]) -> dict[str, Any]:
        scaled = dict(values)
        for name in values.keys() & quantities.keys():
            if (numbers := _numbers_in(values[name])) is None:
                continue
            scale = self.factor(quantities[name], name)
            if scale != 1:
                scaled[name] = _like(values[name], np.multiply(numbers, scale, dtype=np.float64))
        return scaled


def _numbers_in(value: Any) -> Array | None:
    """A value as an array, if it is numbers. A host's list or tuple is kept as tagged JSON."""
    try:
        numbers = np.asanyarray(PLAIN.decode(value) if isinstance(value, dict | list) else value)
    except (FormatError, ValueError):
        return None
    return numbers if numbers.dtype.kind in "iuf" else None


def _like(value: Any, numbers: Array) -> Any:
    """Other numbers in the form of `value`."""
    if not isinstance(value, dict | list):
        return numbers if numbers.ndim else float(numbers)
    given = PLAIN.decode(value)
    is_sequence = isinstance(given, list | tuple)
    return PLAIN.encode(type(given)(numbers.tolist()) if is_sequence else numbers)


#: Where xx, yy, zz, yz, xz and xy are among the nine numbers.
VOIGT = np.array([0, 4, 8, 5, 2, 1])
#: Where each of the nine is among those six.
FROM_VOIGT = np.array([0, 5, 4, 5, 1, 3, 4, 3, 2])
_TRANSPOSED = (0, 3, 6, 1, 4, 7, 2, 5, 8)


class Motion:
    """A rotation and then a shift, applied to each value as its nature demands.

    `rotation` is for columns: a vector becomes `rotation @ vector`. Without one, only points move.
    """

    def __init__(self, rotation: Array | None, shift: Array | None = None) -> None:
        self.rotation = np.eye(3) if rotation is None else rotation
        self.shift = np.zeros(3) if shift is None else shift
        #: The natures of the values that it changes.
        self.natures = (POINT,) if rotation is None else (POINT, VECTOR, TENSOR, ORIENTATION)
        #: The names met so far that may have a direction, and were left as they are.
        self.unturned: list[str] = []

    def then(self, later: Motion) -> Motion:
        return Motion(later.rotation @ self.rotation, later.rotation @ self.shift + later.shift)

    def frame(self, frame: Frame) -> Frame:
        """The frame with its atoms, its keys and its box moved."""
        blocks = dict(frame.blocks)
        for name, block in frame.blocks.items():
            if "atoms" in (name, block.aligned_with):
                blocks[name] = Block.of(self.columns(block.columns), block.count, block)
        box = frame.box and self.box(frame.box)
        return Frame.of(blocks, self.keys(frame.meta), box, frame.step, frame.time, frame.units)

    def box(self, box: Box) -> Box:
        origin = self.rotation @ box.origin + self.shift
        return Box(self.rotation @ box.vectors, origin, box.boundary)

    def keys(self, meta: Mapping[str, Any]) -> dict[str, Any]:
        """Values of the whole frame, among them those that are one number each, such as `Pxx`."""
        moved = {name: self.value(name, value) for name, value in meta.items()}
        numbers = {name: np.array([v]) for name, v in meta.items() if isinstance(v, float)}
        for components in components_among(tuple(numbers), per_atom=False):
            moved |= {n: float(v[0]) for n, v in self.components(components, numbers).items()}
        return moved

    def columns(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """Atom columns, among them those that are one axis each, such as `vx`, `vy` and `vz`."""
        moved = {name: self.value(name, values, leading_axes=1) for name, values in columns.items()}
        single = tuple(name for name, c in columns.items() if c.dtype.kind == "f" and c.ndim == 1)
        for components in components_among(single, per_atom=True):
            moved |= self.components(components, columns)
        return moved

    def components(self, components: Components, columns: Mapping[str, Array]) -> dict[str, Array]:
        """The moved columns of one quantity, or none if too few are given to turn it."""
        names, nature = components
        if nature not in self.natures:
            return {}
        # Half of a symmetric tensor tells the other half.
        mirrored = [names[at] for at in _TRANSPOSED] if nature is TENSOR else names
        given = [columns.get(a, columns.get(b)) for a, b in zip(names, mirrored, strict=True)]
        known = [column for column in given if column is not None]
        # A two-dimensional run has no third column, until it is turned out of its plane.
        if len(known) < (2 if len(names) == 3 else len(names)):
            self._leave(names[0])
            return {}
        rows = self.moved(np.array(known).T, nature).T.astype(known[0].dtype, order="C")
        if any(map(np.ma.is_masked, known)):
            nulls = np.any([np.ma.getmaskarray(column) for column in known], axis=0)
            rows = np.ma.MaskedArray(rows, np.tile(nulls, (len(names), 1)))
        pairs = zip(names, rows, strict=True)
        return {n: row for n, row in pairs if n in columns or (len(names) == 3 and row.any())}

    def value(self, name: str, value: Any, leading_axes: int = 0) -> Any:
        """One value, or with `leading_axes` one for each atom. Integers become floats."""
        if not isinstance(value, np.ndarray | list | tuple | dict) or is_private(name):
            return value
        numbers = _numbers_in(value)
        if numbers is None:
            return value
        nature, is_float = nature_of(name, numbers.shape[leading_axes:]), numbers.dtype.kind == "f"
        if nature is UNKNOWN and is_float:
            self._leave(name)
        if nature not in self.natures:
            return value
        return _like(
            value, self.moved(numbers, nature).astype(numbers.dtype if is_float else float)
        )

    def _leave(self, name: str) -> None:
        if name not in self.unturned:
            self.unturned.append(name)

    def moved(self, values: Array, nature: Nature) -> Array:
        """The numbers of each value are along the last axis, or for a matrix the last two."""
        if nature is TENSOR:
            return self._tensor(values)
        if nature is ORIENTATION:
            return np.asanyarray(values.dot(_quaternion_product(self.rotation).T))
        turned: Array = values.dot(self.rotation.T[: values.shape[-1]])
        return turned + self.shift if nature is POINT else turned

    def _tensor(self, tensor: Array) -> Array:
        if tensor.shape[-1] == 6:
            return self._tensor(tensor[..., FROM_VOIGT])[..., VOIGT]
        turned = self.rotation @ np.asarray(tensor).reshape(-1, 3, 3) @ self.rotation.T
        turned = turned.reshape(tensor.shape)
        return np.ma.MaskedArray(turned, np.ma.getmask(tensor)) if np.ma.isMA(tensor) else turned


def _quaternion_product(rotation: Array) -> Array:
    """The matrix that multiplies (w, i, j, k) from the left by the rotation's own quaternion."""
    from scipy.spatial.transform import Rotation  # slow to import

    i, j, k, w = Rotation.from_matrix(rotation).as_quat()
    return np.array([[w, -i, -j, -k], [i, w, -k, j], [j, k, w, -i], [k, -j, i, w]])


def rows_with_ids(ids: Array, known: Array) -> Array | None:
    """Where each of `ids` is among the `known` ones, or None unless all are there."""
    if not np.isin(ids, known).all():
        return None
    order = np.argsort(known, kind="stable")
    return order[np.searchsorted(known, ids.astype(known.dtype), sorter=order)]


def select_atoms(parts: Parts, rows: Array, count: int | None = None) -> Parts:
    """Keep the atoms `rows`, in that order, with the relations, residues and segments they use.

    `count` is the number of atoms, for a part of a frame that has no atoms block of its own.
    """
    count = parts.atom_count() or count or 0
    frames = [part.with_blocks(dict(part.blocks)) for part in parts if part is not None]
    _keep(frames, "atoms", rows, count, ())
    for members, column, group in (
        ("atoms", RESIDUE_INDEX, "residues"),
        ("residues", SEGMENT_INDEX, "segments"),
    ):
        for frame in frames:
            if group in frame and members in frame and column in frame[members].targets:
                used = np.unique(frame[members][column]).astype(np.intp)
                _keep(frames, group, used, frame[group].count, ())
    return Parts(frames[0] if parts.system else None, frames[-1])


def _keep(frames: list[Frame], name: str, rows: Array, count: int, cut: tuple[str, ...]) -> None:
    """Cut the block `name` to `rows`, then the blocks that refer to rows now gone."""
    renumbered = np.full(count, -1)
    # Backwards, so that a row kept twice is known by its first place.
    renumbered[rows[::-1]] = np.arange(len(rows))[::-1]
    for frame in frames:
        for other, block in frame.blocks.items():
            if name in (other, block.aligned_with):
                if block.shape is not None:
                    raise InputError(f"cannot select rows of the grid {other!r}")
                columns = {column: values[rows] for column, values in block.columns.items()}
                frame.blocks[other] = Block.of(columns, len(rows), block)
    for frame in frames:
        for other in list(frame.blocks):
            whole = _renumber(frame, other, name, renumbered)
            if whole.all():
                continue
            if (frame[other].aligned_with or other) in (name, *cut):
                raise InputError(
                    f"cannot select these atoms: block {other!r} refers to rows of {name!r} "
                    "that the selection leaves out"
                )
            owner = frame[other].aligned_with or other
            _keep(frames, owner, np.flatnonzero(whole), len(whole), (*cut, name))


def _renumber(frame: Frame, name: str, target: str, renumbered: Array) -> Array:
    """Renumber the references of block `name` to `target`; return which rows are still whole."""
    block = frame[name]
    whole = np.ones(block.count, bool)
    columns = dict(block.columns)
    for column, path in block.references().items():
        if path not in (target, f"/system/{target}", f"/frame/{target}") or not block.count:
            continue
        old = block[column]
        nulls = np.ma.getmaskarray(old)
        new = renumbered[np.where(nulls, 0, np.ma.getdata(old)).astype(np.intp)]
        whole &= ((new >= 0) | nulls).reshape(block.count, -1).all(axis=1)
        new = np.maximum(new, 0).astype(old.dtype)
        columns[column] = np.ma.MaskedArray(new, nulls) if np.ma.isMaskedArray(old) else new
    frame.blocks[name] = Block.of(columns, block.count, block)
    return whole
