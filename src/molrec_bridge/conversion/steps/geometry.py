"""Positions and periodic images, for the steps that move atoms.

Vectors are arrays of shape (3, n) here, since that is how a frame's columns lie in memory.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from molrec_bridge.conversion.steps import Step
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source, Stream
from molrec_bridge.model import Array, Block, Box, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import IMAGE, POSITION

#: A LAMMPS dump may hold these beside `x`, `y` and `z`.
UNWRAPPED = ("xu", "yu", "zu")
SCALED = ("xs", "ys", "zs"), ("xsu", "ysu", "zsu")


def stacked(columns: Mapping[str, Array], names: Sequence[str]) -> Array | None:
    """Three columns as one array, or None. A two-dimensional run has no third."""
    if names[0] not in columns or names[1] not in columns:
        return None
    rows = [columns[name] for name in names if name in columns]
    if len(rows) == 2:
        rows.append(np.zeros_like(rows[0]))
    if any(type(row) is not np.ndarray and np.ma.is_masked(row) for row in rows):
        raise InputError(f"atoms cannot be moved when only some of them have {', '.join(names)}")
    return np.array(rows)


def unstacked(vectors: Array, names: Sequence[str], like: Mapping[str, Array]) -> dict[str, Array]:
    """The rows of `vectors` as columns, of the width that they have in `like`."""
    dtype = like[names[0]].dtype
    return {
        name: row.astype(dtype, copy=False)
        for name, row in zip(names, vectors, strict=True)
        if name in like or row.any()
    }


def length_unit(source: Source) -> str:
    return source.units.label("length")[0]


def positions_of(parts: Parts) -> Array | None:
    """A copy of the positions."""
    columns = columns_of(parts.state)
    return np.array(columns["xyz"].T) if "xyz" in columns else stacked(columns, POSITION)


def with_positions(parts: Parts, positions: Array, others: Mapping[str, Array]) -> Parts:
    """The frame with new positions and `others` among its atom columns."""
    atoms, box = parts.state["atoms"], parts.state.box
    columns = atoms.columns | dict(others)
    if "xyz" in atoms:
        columns["xyz"] = np.ascontiguousarray(positions.T, atoms["xyz"].dtype)
    else:
        columns |= unstacked(positions, POSITION, atoms.columns)
    for names, points in zip(SCALED, (positions, stacked(columns, UNWRAPPED)), strict=True):
        if names[0] in columns and box is not None and points is not None:
            fractions = np.linalg.solve(box.vectors, (points.T - box.origin).T)
            columns |= unstacked(fractions, names, atoms)
    changed = Block.of(columns, atoms.count, atoms)
    return Parts(parts.system, parts.state.with_blocks(parts.state.blocks | {"atoms": changed}))


def in_other_images(parts: Parts, positions: Array, images: Array, cell: Cell) -> Parts:
    """Move `positions` by whole cells, in place, and the image flags the other way."""
    positions += cell.vectors.astype(images.dtype) @ images
    columns, others = columns_of(parts.state), {}
    if (flags := stacked(columns, IMAGE)) is not None:
        others = unstacked(flags - images, IMAGE, columns)
    return with_positions(parts, positions, others)


def box_of(parts: Parts) -> Box | None:
    return parts.state.box or (None if parts.system is None else parts.system.box)


def cell_of(parts: Parts) -> Cell | None:
    """The frame's cell, if it is periodic along any axis."""
    box = box_of(parts)
    if box is not None and not 0 < box.volume < math.inf:
        box = box.completed()
    return Cell(box) if box is not None and any(box.boundary.tolist()) else None


class Cell:
    """A box that has a volume, with what it takes to find nearest images in it."""

    def __init__(self, box: Box) -> None:
        self.box, self.vectors = box, box.vectors
        # Plain numbers: NumPy is slower for so few, and a cell may change on every frame.
        a, b, c = box.vectors.T.tolist()
        normals = _cross(b, c), _cross(c, a), _cross(a, b)
        volume = sum(own * normal for own, normal in zip(a, normals[0], strict=True))
        rows = [
            [value / volume * is_periodic for value in normal]
            for normal, is_periodic in zip(normals, box.boundary.tolist(), strict=True)
        ]
        #: Gives fractions of the cell vectors, and zero along an open axis.
        self.to_fractions = np.array(rows)
        # A vector shorter than half the least height has no image that is shorter still.
        self._squared_reach = (0.5 / max(math.hypot(*row) for row in rows)) ** 2
        self._is_rectangular = not (a[1] or a[2] or b[0] or b[2] or c[0] or c[1])

    @property
    def middle(self) -> Array:
        middle: Array = self.box.origin + self.vectors.sum(axis=1) / 2
        return middle

    def nearest_images(self, vectors: Array) -> tuple[Array, Array]:
        """Which of the vectors have a shorter image, and the whole cells to add to those."""
        rows = np.flatnonzero(_squared_lengths(vectors) > self._squared_reach)
        long = vectors.take(rows, axis=1).astype(np.float64)
        if not len(rows):
            return rows, long
        images = -np.rint(self.to_fractions @ long)
        # In a tilted cell, rounding finds the nearest image only of a vector that ends up short.
        unsure = _squared_lengths(long + self.vectors @ images) > self._squared_reach
        if not self._is_rectangular and unsure.any():
            from ase.geometry import find_mic

            nearest = find_mic(long[:, unsure].T, self.vectors.T, self.box.boundary)[0].T
            images[:, unsure] = np.rint(self.to_fractions @ (nearest - long[:, unsure]))
        moves = images.any(axis=0)
        return rows[moves], images[:, moves]

    def images_near(self, points: Array, target: Array) -> Array:
        """The whole cells to add to each point, to bring it nearest to the `target`."""
        rows, own = self.nearest_images(points - target[:, None])
        images = np.zeros(points.shape)
        images[:, rows] = own
        return images

    def breaks(self, bonds: Array, positions: Array) -> bool:
        """Whether any of the bonds crosses a wall."""
        vectors = positions.take(bonds[0], axis=1) - positions.take(bonds[1], axis=1)
        return len(self.nearest_images(vectors)[0]) > 0


def _cross(u: list[float], v: list[float]) -> list[float]:
    return [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]]


def _squared_lengths(vectors: Array) -> Array:
    x, y, z = vectors * vectors
    squares: Array = x + y + z
    return squares


def bonds_of(parts: Parts) -> Array:
    """The rows of the two atoms of each bond, in shape (2, n)."""
    bonds = columns_of(parts.state, "bonds") or columns_of(parts.system, "bonds")
    return np.array([bonds.get("atomi", []), bonds.get("atomj", [])], np.intp)


def weights_of(parts: Parts, rows: Array | slice) -> Array:
    """The masses of these atoms, or ones if the frame does not give them all."""
    masses, ones = parts.column("mass"), np.ones(parts.atom_count() or 0)[rows]
    given = ones if masses is None else np.ma.filled(masses[rows].astype(np.float64), np.nan)
    return given if given.sum() > 0 else ones


class MovesAtoms(Step):
    """A step that works on positions. Subclasses give `flag` and `moved`."""

    flag: str

    def __call__(self, stream: Stream) -> Stream:
        source, has_moved = None, False
        for frame in stream:
            source, parts, _ = frame
            positions = positions_of(parts)
            has_moved |= positions is not None
            if positions is None:
                yield frame.with_parts(self.applied(source, parts))
            else:
                yield frame.with_parts(self.moved(source, parts, positions))
        if source is not None and not has_moved:
            raise InputError(f"{self.flag} needs positions, and {source.name} has none")

    def applied(self, source: Source, parts: Parts) -> Parts:
        """A frame without positions, such as one of a TRR file that has only forces."""
        return parts

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        raise NotImplementedError

    def periodic_cell(self, source: Source, parts: Parts) -> Cell:
        cell = cell_of(parts)
        if cell is None:
            raise InputError(f"{self.flag} needs a periodic box, and {source.name} has none")
        return cell
