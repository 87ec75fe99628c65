"""ASE's constraints, for atoms that have all been turned and shifted."""

from __future__ import annotations

import numpy as np
from ase import constraints as kinds
from ase.constraints import FixConstraint

from molrec_bridge.ase.fields import CONSTRAINTS
from molrec_bridge.ase.internals import pack_constraints, unpack_constraints
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Parts
from molrec_bridge.model.transforms import Motion


def moved_constraints(parts: Parts, motion: Motion, notices: Notices) -> str:
    """The frame's stored constraints, with the places and directions that they name moved."""
    given = unpack_constraints(parts.column("free"), parts.state.meta[CONSTRAINTS], True)
    moved = [_moved(constraint, motion) for constraint in given]
    if all(new is old for new, old in zip(moved, given, strict=True)):
        return str(parts.state.meta[CONSTRAINTS])
    return pack_constraints(moved, parts.atom_count() or 0, notices)[1]


def _moved(constraint: FixConstraint, motion: Motion) -> FixConstraint:
    rotation, is_turned = motion.rotation, not np.array_equal(motion.rotation, np.eye(3))
    if not is_turned and not motion.shift.any():
        return constraint
    if isinstance(constraint, kinds.FixParametricRelations):
        raise InputError(
            f"the atoms cannot be moved, since their {type(constraint).__name__} "
            "constraint gives their places as formulas"
        )
    if isinstance(constraint, kinds.Hookean):
        return _moved_spring(constraint, motion)
    if not is_turned:
        return constraint
    if isinstance(constraint, kinds.FixedLine | kinds.FixedPlane):
        return type(constraint)(constraint.index, rotation @ constraint.dir)
    if isinstance(constraint, kinds.FixedMode):
        return kinds.FixedMode(constraint.mode.reshape(-1, 3) @ rotation.T)
    # Once they are turned, the fixed axes are no longer x, y or z.
    if isinstance(constraint, kinds.FixCartesian) and constraint.mask.sum() == 1:
        return kinds.FixedPlane(constraint.index, rotation @ constraint.mask)
    if isinstance(constraint, kinds.FixCartesian) and constraint.mask.sum() == 2:
        return kinds.FixedLine(constraint.index, rotation @ ~constraint.mask)
    return constraint


def _moved_spring(spring: kinds.Hookean, motion: Motion) -> FixConstraint:
    """Its other end is an atom, a point, or the plane Ax + By + Cz + D = 0."""
    arguments = spring.todict()["kwargs"]
    end = arguments["a2"]
    if not np.ndim(end):
        return spring
    turned = motion.rotation @ end[:3]
    moved = turned + motion.shift if len(end) == 3 else [*turned, end[3] - turned @ motion.shift]
    return kinds.Hookean(**arguments | {"a2": tuple(map(float, moved))})
