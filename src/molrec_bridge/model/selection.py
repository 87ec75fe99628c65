"""Cutting rows out of a frame while keeping every reference to them right."""

from __future__ import annotations

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model.block import Array, Block
from molrec_bridge.model.conventions import RESIDUE_INDEX, SEGMENT_INDEX
from molrec_bridge.model.frame import Frame
from molrec_bridge.model.parts import Parts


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
