"""One state of a system, whole or in the parts that stay and that move."""

from __future__ import annotations

import copy
import math
from collections.abc import Container, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model.block import Array, Block, same_array
from molrec_bridge.model.box import Box
from molrec_bridge.model.quantities import (
    GUESSED_KEY,
    IDENTITY_COLUMNS,
    STEP_SCALARS,
    TOPOLOGY_BLOCKS,
)
from molrec_bridge.model.units import Units, check_units, expand


class Frame(MutableMapping[str, Block]):
    """Named blocks, with an optional box, step and time, and single values in `meta`.

    Parameters
    ----------
    blocks : mapping, optional
        Each block by name, as a `Block` or as a mapping of columns.
    box : Box, optional
    meta : mapping, optional
        Single values, such as the potential energy `pe`.
    step : int, optional
    time : float, optional
    units : mapping or str, optional
        The unit of each quantity, such as ``{"length": "nm"}``, or a LAMMPS unit style.
        A frame read from a record has the record's.
    """

    __slots__ = ("_units", "blocks", "box", "meta", "step", "time")

    def __init__(
        self,
        blocks: Mapping[str, Mapping[str, ArrayLike]] | None = None,
        *,
        box: Box | None = None,
        meta: Mapping[str, Any] | None = None,
        step: int | None = None,
        time: float | None = None,
        units: Mapping[str, str] | str | None = None,
    ) -> None:
        self.blocks: dict[str, Block] = {}
        self.box = box
        self.meta: dict[str, Any] = dict(meta or {})
        self.step = step
        self.time = time
        self.units = units
        for name, block in (blocks or {}).items():
            self[name] = block

    @classmethod
    def of(
        cls,
        blocks: dict[str, Block],
        meta: dict[str, Any],
        box: Box | None = None,
        step: int | None = None,
        time: float | None = None,
        units: Units | None = None,
    ) -> Frame:
        """A frame of finished parts, without checks or copies."""
        frame = cls.__new__(cls)
        frame.blocks, frame.meta, frame.box, frame.step, frame.time = blocks, meta, box, step, time
        frame._units = units
        return frame

    @property
    def units(self) -> Units | None:
        """The unit of each quantity, as a read-only mapping; None if the frame does not say."""
        return self._units

    @units.setter
    def units(self, units: Mapping[str, str] | str | None) -> None:
        if units is not None and type(units) is not Units:
            check_units(units, may_be_a_records=True)
            units = Units(expand(units))
        self._units = units

    def __getitem__(self, name: str) -> Block:
        return self.blocks[name]

    def __setitem__(self, name: str, block: Mapping[str, ArrayLike]) -> None:
        if not isinstance(block, Mapping):
            raise InputError(f"block {name!r} must map names to columns, not be {type(block)}")
        self.blocks[name] = block if isinstance(block, Block) else Block(block)

    def __delitem__(self, name: str) -> None:
        del self.blocks[name]

    def __contains__(self, name: object) -> bool:
        return name in self.blocks

    def __iter__(self) -> Iterator[str]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Frame):
            return NotImplemented
        # A frame that does not state its units equals itself as read from a record, which does.
        if self._units and other._units and self._units.contradicts(other._units):
            return False
        return (
            self.step == other.step
            and same_value(_as_float(self.time), _as_float(other.time))
            and self.box == other.box
            and same_value(_as_stored(self.meta), _as_stored(other.meta))
            and self.blocks == other.blocks
        )

    def __repr__(self) -> str:
        counts = {name: block.count for name, block in self.blocks.items()}
        return (
            f"Frame(blocks={counts}, box={self.box is not None}, meta={list(self.meta)}, "
            f"step={self.step}, time={self.time})"
        )

    def with_blocks(self, blocks: dict[str, Block]) -> Frame:
        return Frame.of(blocks, self.meta, self.box, self.step, self.time, self._units)

    def shallow_copy(self) -> Frame:
        """A frame that can gain and lose columns and keys, and shares only the arrays."""
        blocks = {n: Block.of(dict(b.columns), b.count, b) for n, b in self.blocks.items()}
        return self._copy_with(blocks)

    def copy(self) -> Frame:
        """A frame that shares nothing changeable with this one."""
        return self._copy_with({name: block.copy() for name, block in self.blocks.items()})

    def _copy_with(self, blocks: dict[str, Block]) -> Frame:
        meta = copy.deepcopy(self.meta) if self.meta else {}
        box = self.box and self.box.copy()
        return Frame.of(blocks, meta, box, self.step, self.time, self._units)


def _as_float(value: object) -> object:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return float(value)
    return value


def _as_stored(meta: dict[str, Any]) -> dict[str, Any]:
    """An energy or a temperature is a float, even when it is given as an integer."""
    return meta | {key: _as_float(meta[key]) for key in meta.keys() & STEP_SCALARS}


def same_value(a: object, b: object) -> bool:
    """Whether nothing would be lost in taking one for the other.

    NaN is the same as NaN. 0.0 differs from -0.0, and 1 from both 1.0 and True.
    """
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        first, second = np.asanyarray(a), np.asanyarray(b)
        if first.dtype == object and second.dtype == object:
            return first.shape == second.shape and same_value(first.tolist(), second.tolist())
        return same_array(first, second)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_value(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_value, a, b))
    return _same_scalar(a, b)


def _same_scalar(a: object, b: object) -> bool:
    if isinstance(a, np.number | np.bool_):
        a = a.item()
    if isinstance(b, np.number | np.bool_):
        b = b.item()
    if isinstance(a, complex) and isinstance(b, complex):
        return _same_scalar(a.real, b.real) and _same_scalar(a.imag, b.imag)
    if isinstance(a, float) and isinstance(b, float):
        if math.isnan(a):
            return math.isnan(b)
        return a == b and math.copysign(1, a) == math.copysign(1, b)
    if any(isinstance(a, kind) != isinstance(b, kind) for kind in (bool, float, complex)):
        return False
    return bool(a == b or (a != a and b != b))


def block_of(frame: Frame | None, name: str) -> Block | None:
    return None if frame is None else frame.blocks.get(name)


def columns_of(frame: Frame | None, name: str = "atoms") -> dict[str, Array]:
    """The columns of a block, or none if there is no such block or no frame."""
    block = block_of(frame, name)
    return {} if block is None else block.columns


def guessed_columns(frame: Frame) -> list[str]:
    """The conventional columns whose values the frame's source only guessed."""
    return str(frame.meta.get(GUESSED_KEY, "")).split(",")


def subset(block: Block, names: Container[str]) -> Block:
    """The block with only the columns in `names`."""
    part = Block.of({n: c for n, c in block.columns.items() if n in names}, block.count, block)
    part.targets = {n: target for n, target in block.targets.items() if n in names}
    part.units = {n: unit for n, unit in block.units.items() if n in names}
    return part


def merged(first: Block, second: Block) -> Block:
    """The columns of two blocks that describe the same rows."""
    block = Block.of(first.columns | second.columns, first.count, first)
    if second.targets:
        block.targets = {**first.targets, **second.targets}
    if second.units:
        block.units = {**first.units, **second.units}
    return block


class Parts(NamedTuple):
    """A frame in two parts. Frames that share one `system` object let work on it be done once."""

    system: Frame | None
    state: Frame

    @classmethod
    def split(cls, frame: Frame, template: Frame | None = None) -> Parts:
        """Divide a frame by the meaning of its names. What `template` has is system too."""
        topology, identity = TOPOLOGY_BLOCKS, IDENTITY_COLUMNS
        lasting = {} if template is None else template.meta
        if template is not None:
            topology = topology.union(template.blocks) - {"atoms"}
            identity = identity.union(columns_of(template))
        fixed = {n: b for n, b in frame.blocks.items() if n in topology}
        moving = {n: b for n, b in frame.blocks.items() if n not in topology}
        atoms = frame.blocks.get("atoms")
        if atoms is not None and (fixed or not identity.isdisjoint(atoms.columns)):
            fixed = {"atoms": subset(atoms, identity), **fixed}
            moving["atoms"] = subset(atoms, atoms.columns.keys() - identity)
        state = frame.with_blocks(moving)
        state.meta = {key: value for key, value in frame.meta.items() if key not in lasting}
        return cls(Frame.of(fixed, {k: v for k, v in frame.meta.items() if k in lasting}), state)

    def joined(self) -> Frame:
        system, state = self
        if system is None:
            return state
        blocks = system.blocks | state.blocks
        for name, block in state.blocks.items():
            if name in system.blocks:
                blocks[name] = merged(system.blocks[name], block)
        meta = system.meta | state.meta
        return Frame.of(blocks, meta, state.box or system.box, state.step, state.time, state.units)

    def column(self, name: str) -> Array | None:
        """An atom column from whichever part has it."""
        atoms = self.state.blocks.get("atoms")
        if atoms is not None and name in atoms.columns:
            return atoms.columns[name]
        return columns_of(self.system).get(name)

    def atom_count(self) -> int | None:
        for part in (self.state, self.system):
            if part is not None and "atoms" in part.blocks:
                return part.blocks["atoms"].count
        return None


BLOCK, DENSITY, SPIN_DENSITY = "grid", "density", "spin_density"


class GridField(NamedTuple):
    """A volumetric field. Sample (i, j, k) is at origin + vectors @ (i/nx, j/ny, k/nz)."""

    frame: Frame
    box: Box
    values: Array
    unit: str | None


def the_grid(frame: Frame | None, where: str, column: str | None = None) -> GridField:
    """The field asked for, or else the main one."""
    fields = {
        name: (values, block.units.get(name))
        for block in (frame or Frame()).values()
        for name, values in block.items()
        if block.shape is not None and values.ndim == len(block.shape) == 3
    }
    if frame is None or not fields or frame.box is None:
        raise InputError(f"{where} has no three-dimensional grid with a box")
    name = column or (DENSITY if DENSITY in fields else next(iter(fields)))
    if name not in fields:
        raise InputError(f"{where} has no field {name!r}; {suggestion(name, fields)}")
    return GridField(frame, frame.box, *fields[name])
