"""`--fit`: turn and shift each frame so that some atoms lie on their places in the first."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from molrec_bridge.adapter.packing import is_private
from molrec_bridge.conversion.steps import geometry
from molrec_bridge.conversion.steps.selection import MovesByGroup, rigidly_moved
from molrec_bridge.errors import InputError
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.quantities import FITTED_KEY, POSITION
from molrec_bridge.model.transforms import rotated_tensor
from molrec_bridge.model.units import factor

# Three numbers may as well be a colour, so only the name can say that they have a direction.
_VECTOR = re.compile(r"force|vel|moment|dipol|magmom|polari[sz]ation|spin|torque|field", re.I)
_TENSOR = re.compile(r"stress|virial|tensor|born_|polari[sz]ability", re.I)
_TENSOR_SHAPES = (6,), (9,), (3, 3)
#: Orientations, and the columns of a LAMMPS compute that gives three or more.
_MAY_HAVE_DIRECTION = re.compile(r"^quatw$|\[3\]$")
_POINTS = {*POSITION, "xyz", *geometry.UNWRAPPED}


class Fit(MovesByGroup):
    """A least-squares fit, weighted by mass where the input has masses."""

    flag = "--fit"
    follows_on = turns_atoms = True

    def __init__(self, text: str, job: Job) -> None:
        super().__init__(text, job)
        #: The group in the first frame, and its unit.
        self._reference: tuple[Array, str] | None = None

    def applied(self, source: Source, parts: Parts) -> Parts:
        raise InputError(
            f"--fit cannot turn a frame without positions, and {source.name} has one; "
            "leave those out with --having positions"
        )

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        group, unit = self.group(source, parts, positions), source.units.label("length")[0]
        self._reference = self._reference or (group, unit)
        reference = self._reference[0] * factor(self._reference[1], unit)
        if group.shape != reference.shape:
            raise InputError(
                f"--fit: {self._text!r} is {reference.shape[1]} atoms in the first frame, and "
                f"{group.shape[1]} in a later one of {source.name}"
            )
        rotation, shift = self._best_motion(group, reference, self._weights(parts))
        state = self._turned_frame(parts, rotation, shift)
        return rigidly_moved(Parts(parts.system, state), positions, rotation, shift)

    def _weights(self, parts: Parts) -> Array:
        masses = parts.column("mass")
        weights: Array = np.ones(len(self.rows))
        if masses is not None:
            given = np.ma.filled(masses[self.rows].astype(np.float64), np.nan)
            weights = given if given.sum() > 0 else weights
        return weights / float(weights.sum())

    def _best_motion(self, group: Array, reference: Array, weights: Array) -> tuple[Array, Array]:
        """Kabsch's method."""
        ours, theirs = group @ weights, reference @ weights
        covariance = ((reference.T - theirs).T * weights) @ (group.T - ours)
        left, spread, right = np.linalg.svd(covariance)
        if not spread[1] > 1e-10 * spread[0]:
            raise InputError(
                f"--fit: {self._text!r} fixes no orientation; "
                "it needs three atoms that are not in a line"
            )
        if np.array_equal(group, reference):
            return np.eye(3), np.zeros(3)
        # The best match may be a mirror image, which no molecule can turn into.
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
        rotation = left @ right
        return rotation, theirs - rotation @ ours

    def _turned_frame(self, parts: Parts, rotation: Array, shift: Array) -> Frame:
        """The frame with all that has a direction turned, but for the positions."""
        state, blocks = parts.state, dict(parts.state.blocks)
        for name, block in state.blocks.items():
            if block.shape is not None:
                raise InputError(f"--fit cannot turn the grid {name!r}")
            if "atoms" in (name, block.aligned_with):
                columns = self._turned(block.columns, rotation, leading_axes=1)
                columns |= _turned_triples(block.columns, rotation)
                blocks[name] = Block.of(columns, block.count, block)
        meta = self._turned(state.meta, rotation, leading_axes=0) | {FITTED_KEY: True}
        box = geometry.box_of(parts)
        if box is not None:
            box = Box(rotation @ box.vectors, rotation @ box.origin + shift, box.boundary)
        return Frame.of(blocks, meta, box, state.step, state.time)

    def _turned(
        self, values: Mapping[str, Any], rotation: Array, leading_axes: int
    ) -> dict[str, Any]:
        turned = dict(values)
        for name, value in values.items():
            is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            if not is_floats or name in _POINTS or is_private(name):
                continue
            shape = value.shape[leading_axes:]
            if shape in _TENSOR_SHAPES and _TENSOR.search(name):
                turned[name] = rotated_tensor(value, rotation).astype(value.dtype)
            elif shape == (3,) and _VECTOR.search(name):
                turned[name] = value.dot(rotation.T).astype(value.dtype)
            elif shape in ((3,), *_TENSOR_SHAPES) or _MAY_HAVE_DIRECTION.search(name):
                self._job.notices.lost(
                    f"--fit does not turn {name!r}, as it is not known to be a vector or a tensor"
                )
        return turned


def _turned_triples(columns: Mapping[str, Array], rotation: Array) -> dict[str, Array]:
    """Vectors that have a column for each axis, such as `vx vy vz` and `mux muy muz`."""
    turned: dict[str, Array] = {}
    for stem in [name[:-1] for name in columns if len(name) > 1 and name.endswith("x")]:
        names = [stem + axis for axis in POSITION]
        if columns[names[0]].dtype.kind == "f" and columns[names[0]].ndim == 1:
            vectors = geometry.stacked(columns, names)
            if vectors is not None:
                turned |= geometry.unstacked(rotation @ vectors, names, columns)
    return turned
