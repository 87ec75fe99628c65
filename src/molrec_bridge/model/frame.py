"""One state of a system, and its division into what stays and what moves."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError
from molrec_bridge.model.block import Array, Block, same_array
from molrec_bridge.model.box import Box
from molrec_bridge.model.conventions import GUESSED_KEY, IDENTITY_COLUMNS, TOPOLOGY_BLOCKS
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
            check_units(units)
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
        return (
            (self.step, self.time, self.box) == (other.step, other.time, other.box)
            and self.meta.keys() == other.meta.keys()
            and all(same_value(value, other.meta[key]) for key, value in self.meta.items())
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
        return self._copy_with({name: block.copy() for name, block in self.blocks.items()})

    def _copy_with(self, blocks: dict[str, Block]) -> Frame:
        meta = copy.deepcopy(self.meta) if self.meta else {}
        box = self.box and self.box.copy()
        return Frame.of(blocks, meta, box, self.step, self.time, self._units)


def same_value(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return same_array(np.asarray(a), np.asarray(b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_value(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_value, a, b))
    return bool(a == b or (a != a and b != b))


class Parts(NamedTuple):
    """A frame in two parts. Frames that share one `system` object let work on it be done once."""

    system: Frame | None
    state: Frame

    @classmethod
    def split(cls, frame: Frame, like: Frame | None = None) -> Parts:
        """Divide a frame by the conventional meaning of its names, and as the system `like` is."""
        topology, identity = TOPOLOGY_BLOCKS, IDENTITY_COLUMNS
        lasting = {} if like is None else like.meta
        if like is not None:
            topology = topology.union(like.blocks) - {"atoms"}
            identity = identity.union(columns_of(like))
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
        for part in (self.state, self.system):
            if part is not None and "atoms" in part.blocks and name in part.blocks["atoms"].columns:
                return part.blocks["atoms"].columns[name]
        return None

    def atom_count(self) -> int | None:
        for part in (self.state, self.system):
            if part is not None and "atoms" in part.blocks:
                return part.blocks["atoms"].count
        return None


def block_of(frame: Frame | None, name: str) -> Block | None:
    return None if frame is None else frame.blocks.get(name)


def columns_of(frame: Frame | None, name: str = "atoms") -> dict[str, Array]:
    """The columns of a block, or none if there is no such block or no frame."""
    block = block_of(frame, name)
    return {} if block is None else block.columns


def guessed_columns(frame: Frame) -> list[str]:
    """The conventional columns whose values the frame's source only guessed."""
    return str(frame.meta.get(GUESSED_KEY, "")).split(",")


def subset(block: Block, names: Any) -> Block:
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
