"""Between a general cell and MDAnalysis's six numbers, which lack orientation and open axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Box
from molrec_bridge.model.box import standard_form

Dimensions = tuple[float, ...]

#: Å beyond what the minimum image needs, so that neighbour searches find no false neighbours.
_SLAB_MARGIN = 10.0
_PERIODIC = b"\x01\x01\x01"
_ZERO, _EVERYWHERE = np.zeros(3), np.ones(3, bool)


def box_of_dimensions(dimensions: Sequence[float]) -> Box | None:
    """The cell with a along x and b in the xy plane, or None if the numbers describe none."""
    a, b, c, *angles = dimensions
    if not all(map(math.isfinite, dimensions)) or min(a, b, c) < 0:
        return None
    # cos(90°) is not zero in floating point.
    alpha, beta, gamma = (0.0 if angle == 90 else math.cos(math.radians(angle)) for angle in angles)
    sine = math.sqrt(1 - gamma * gamma)
    if not sine:
        return None
    slant = (alpha - beta * gamma) / sine
    height = 1 - beta * beta - slant * slant
    if height <= 0:
        return None
    rows = (a, b * gamma, c * beta), (0, b * sine, c * slant), (0, 0, c * math.sqrt(height))
    return Box.of(np.array(rows), _ZERO, _EVERYWHERE if a and b and c else np.array([a, b, c]) > 0)


def standard_dimensions(box: Box) -> Dimensions | None:
    """The six numbers of a periodic cell that needs no rotation, or else None."""
    (ax, bx, cx), (ay, by, cy), (az, bz, cz) = box.vectors.tolist()
    if ay or az or bz or not (ax > 0 and by > 0 and cz > 0) or box.boundary.tobytes() != _PERIODIC:
        return None
    if not (bx or cx or cy):
        return ax, by, cz, 90.0, 90.0, 90.0
    b, c = math.hypot(bx, by), math.hypot(cx, cy, cz)
    alpha = math.atan2(math.hypot(by * cz, bx * cz, bx * cy - by * cx), bx * cx + by * cy)
    beta, gamma = math.atan2(math.hypot(cy, cz), cx), math.atan2(by, bx)
    return ax, b, c, math.degrees(alpha), math.degrees(beta), math.degrees(gamma)


def box_and_raw(dimensions: Array) -> tuple[Box | None, Array | None]:
    """The box of the six numbers, and the numbers too if the box would not give them back."""
    box = box_of_dimensions(dimensions.tolist())
    again = None if box is None else standard_dimensions(box)
    if again is not None and np.array(again, dimensions.dtype).tobytes() == dimensions.tobytes():
        return box, None
    return box, dimensions.astype(np.float64)


def orient(
    box: Box, positions: Callable[[], Array], where: str, notices: Notices
) -> tuple[Dimensions | None, Array | None]:
    """The six numbers for any cell, and the rotation that all vectors must undergo with it."""
    periodic = box.boundary & box.vectors.any(axis=0)
    if not periodic.any():
        return None, None
    vectors = box.vectors
    if not periodic.all():
        vectors = _padded(box, periodic, positions())
        notices.assumed(
            f"{where}: MDAnalysis has no open boundaries, so each open axis is treated as "
            "periodic, padded where needed so that no image is closer than the atom itself"
        )
    volume = np.linalg.det(vectors) if np.isfinite(vectors).all() else 0
    if not abs(volume) > 1e-12 * np.prod(np.linalg.norm(vectors, axis=0)):
        notices.lost(f"{where}: a cell without volume cannot be given to MDAnalysis")
        return None, None
    if volume < 0:
        # The lattice is the same with one vector reversed; mirroring atoms would change chirality.
        reversed_axis = 2 if periodic.all() else np.flatnonzero(~periodic)[-1]
        vectors = vectors * np.where(np.arange(3) == reversed_axis, -1, 1)
    basis, upper = standard_form(vectors)
    dimensions, rotation = standard_dimensions(Box(upper)), basis.T
    return dimensions, None if np.array_equal(rotation, np.eye(3)) else rotation


def _padded(box: Box, periodic: Array, positions: Array) -> Array:
    vectors = Box(box.vectors * periodic).completed().vectors
    positions = positions[np.isfinite(positions).all(axis=1)]
    reach = np.linalg.norm(box.vectors[:, periodic], axis=0).sum() / 2
    for axis in np.flatnonzero(~periodic):
        normal, given = vectors[:, axis].copy(), box.vectors[:, axis]
        extent = float(np.ptp(positions @ normal)) if len(positions) else 0.0
        height = float(given @ normal)
        if periodic.sum() == 2 and abs(height) - extent >= math.hypot(reach, extent):
            vectors[:, axis] = given
        else:
            vectors[:, axis] = normal * math.copysign(
                max(abs(height), 2 * extent + _SLAB_MARGIN), height or 1
            )
    return vectors
