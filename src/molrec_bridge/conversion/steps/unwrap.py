"""`--unwrap`: paths that go on through the walls of the box."""

from __future__ import annotations

import numpy as np

from molrec_bridge.conversion.steps import geometry
from molrec_bridge.conversion.steps.geometry import Cell, MovesAtoms
from molrec_bridge.errors import InputError
from molrec_bridge.formats.source import Job, Source, Stream
from molrec_bridge.model import Array, Parts, same_array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import IMAGE
from molrec_bridge.model.units import factor

#: An atom that seems to move by this much of the box may as well have gone the other way round.
_AMBIGUOUS = 0.4


class Unwrap(MovesAtoms):
    """Takes each atom's image from the frame where it says, and otherwise counts its jumps.

    Atoms move by whole vectors of the frame's own cell, as they do with image flags, so that a
    changing cell does not deform a molecule.
    """

    flag = "--unwrap"

    def __init__(self, _: bool, job: Job) -> None:
        self._notices = job.notices
        self._before: tuple[Source, Parts, Cell, Array] | None = None

    def __call__(self, stream: Stream) -> Stream:
        self._before = None
        return super().__call__(stream)

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        cell = self.periodic_cell(source, parts)
        images = _stated_images(parts, positions, cell)
        if images is None:
            images = self._counted_images(source, parts, positions, cell)
        self._before = source, parts, cell, images
        return geometry.in_other_images(parts, positions, images.astype(np.float64), cell)

    def _counted_images(self, source: Source, parts: Parts, positions: Array, cell: Cell) -> Array:
        self.follows_on = True
        if self._before is None:
            return np.zeros(positions.shape)
        earlier_source, earlier, earlier_cell, earlier_images = self._before
        if not _same_atoms(earlier, parts):
            raise InputError(
                f"--unwrap follows each atom from frame to frame, and the atoms of {source.name} "
                "change; it needs image flags for that"
            )
        scale = factor(earlier_source.units.label("length")[0], source.units.label("length")[0])
        # An engine swaps a cell that has tilted too far for another one of the same lattice.
        images: Array = np.rint(cell.to_fractions @ earlier_cell.vectors * scale) @ earlier_images
        moves = positions - np.multiply(geometry.positions_of(earlier), scale)  # type: ignore[arg-type]
        rows, jumps = cell.nearest_images(moves)
        images[:, rows] += jumps
        moves[:, rows] += cell.vectors @ jumps
        if (np.abs(cell.to_fractions @ moves) > _AMBIGUOUS).any():
            self._notices.assumed(
                f"--unwrap: atoms of {source.name} move by nearly half the box between frames, so "
                "some jumps may be miscounted; each atom is taken to have gone the shortest way",
                kind="long moves",
            )
        return images


def _stated_images(parts: Parts, positions: Array, cell: Cell) -> Array | None:
    columns = columns_of(parts.state)
    unwrapped = geometry.stacked(columns, geometry.UNWRAPPED)
    if unwrapped is None:
        return geometry.stacked(columns, IMAGE)
    images: Array = np.rint(cell.to_fractions @ (unwrapped - positions))
    return images


def _same_atoms(first: Parts, second: Parts) -> bool:
    ours, theirs = first.column("id"), second.column("id")
    if ours is None or theirs is None:
        return first.atom_count() == second.atom_count()
    return same_array(ours, theirs)
