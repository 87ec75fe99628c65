"""The simulation cell, its standard orientation, and its three lengths and three angles."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError
from molrec_bridge.model.block import Array

# LAMMPS gives each axis, or each of its two faces, a letter: periodic, fixed or shrink-wrapped.
_PERIODIC_WORDS = re.compile("pp?|periodic|t|true|1")
_OPEN_WORDS = re.compile("[fsm]{1,2}|false|0")

#: The lengths of a, b and c, and the angles alpha, beta and gamma in degrees.
Dimensions = tuple[float, ...]

_PERIODIC = b"\x01\x01\x01"
_ZERO, _EVERYWHERE = np.zeros(3), np.ones(3, bool)


class Box:
    """A simulation cell.

    Parameters
    ----------
    vectors : array_like, shape (3, 3)
        The lattice vectors, as columns.
    origin : array_like, shape (3,), optional
        The corner from which they start. Zero by default.
    boundary : array_like, shape (3,), optional
        True for each periodic axis, as all are by default. LAMMPS's letters will do too,
        such as ``["p", "p", "f"]``.
    """

    __slots__ = ("boundary", "origin", "vectors")

    def __init__(
        self, vectors: ArrayLike, origin: ArrayLike | None = None, boundary: ArrayLike | None = None
    ) -> None:
        try:
            self.vectors: Array = np.array(vectors, np.float64, order="C")
            self.origin: Array = np.array((0, 0, 0) if origin is None else origin, np.float64)
            flags = np.array((True, True, True) if boundary is None else boundary)
        except (TypeError, ValueError) as error:
            raise InputError(f"a box needs numbers: {error}") from None
        shapes = self.vectors.shape, self.origin.shape, flags.shape
        if shapes != ((3, 3), (3,), (3,)):
            raise InputError(
                f"a box needs 3x3 vectors, and 3 values each for origin and boundary, not {shapes}"
            )
        if flags.dtype.kind not in "biuf":
            flags = np.array([_is_periodic(flag) for flag in flags.tolist()])
        self.boundary: Array = flags.astype(bool, copy=False)

    @classmethod
    def of(cls, vectors: Array, origin: Array, boundary: Array) -> Box:
        """A box of arrays known to have the right shapes and dtypes, without copying them."""
        box = cls.__new__(cls)
        box.vectors, box.origin, box.boundary = vectors, origin, boundary
        return box

    @property
    def volume(self) -> float:
        """The volume that the vectors span, whatever their handedness."""
        (a, b, c), (d, e, f), (g, h, i) = self.vectors.tolist()
        return float(abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)))

    def bits(self) -> bytes:
        return self.vectors.tobytes() + self.origin.tobytes() + self.boundary.tobytes()

    def copy(self) -> Box:
        """A box with arrays of its own."""
        return Box(self.vectors, self.origin, self.boundary)

    def completed(self) -> Box:
        """This box with each zero vector replaced by an open unit vector normal to the rest.

        Where that gives no volume, the result is the identity, open on every axis.
        """
        missing = ~self.vectors.any(axis=0)
        if 0 < missing.sum() < 3 and np.isfinite(self.vectors).all():
            given = self.vectors[:, ~missing]
            vectors = self.vectors.copy()
            vectors[:, missing] = _normals(given)
            if np.linalg.det(vectors) < 0:
                vectors[:, np.flatnonzero(missing)[-1]] *= -1
            box = Box(vectors + 0.0, self.origin, self.boundary & ~missing)
            if 0 < box.volume < np.inf:
                return box
        return Box(np.eye(3), self.origin, (False, False, False))

    def __eq__(self, other: object) -> bool:
        return self.bits() == other.bits() if isinstance(other, Box) else NotImplemented

    def __repr__(self) -> str:
        return (
            f"Box(vectors={self.vectors.tolist()}, origin={self.origin.tolist()}, "
            f"boundary={self.boundary.tolist()})"
        )


def _is_periodic(flag: object) -> bool:
    """Any word is true to Python, so words are read for what they say."""
    if isinstance(flag, bytes):
        flag = flag.decode(errors="replace")
    if not isinstance(flag, str):
        return bool(flag)
    word = flag.strip().lower()
    if _PERIODIC_WORDS.fullmatch(word):
        return True
    if _OPEN_WORDS.fullmatch(word):
        return False
    raise InputError(f"a boundary is True, False or one of LAMMPS's p, f, s and m, not {flag!r}")


def standard_form(vectors: Array) -> tuple[Array, Array]:
    """The rotation that puts a along x and b in the xy plane, and the cell after it.

    The rotation is for rows: `positions @ rotation`. A left-handed cell has c reversed, which
    gives the same lattice; mirroring the atoms would change their chirality.
    """
    if np.linalg.det(vectors) < 0:
        vectors = vectors * (1, 1, -1)
    basis, upper = np.linalg.qr(vectors)
    signs = np.sign(np.diag(upper))
    return basis * signs, np.triu(upper * signs[:, None])


def _normals(given: Array) -> Array:
    """Unit columns at right angles to the one or two columns given, and to each other."""
    first = given[:, 0]
    if given.shape[1] == 2:
        normals = [np.cross(first, given[:, 1])]
    else:
        side = np.cross(first, np.eye(3)[np.argmin(np.abs(first))])
        normals = [np.cross(side, first), side]
    lengths = np.linalg.norm(normals, axis=1)
    return np.array(np.transpose(normals) / np.where(lengths > 0, lengths, 1))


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
