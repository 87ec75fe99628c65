"""`--fit`: turn and shift each frame so that some atoms lie on their places in the first."""

from __future__ import annotations

import numpy as np

from molrec_bridge.conversion.steps import geometry
from molrec_bridge.conversion.steps.selection import MovesByGroup
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.quantities import FITTED_KEY
from molrec_bridge.model.transforms import Motion
from molrec_bridge.model.units import factor


class Fit(MovesByGroup):
    """A least-squares fit, weighted by mass where the input has masses."""

    flag = "--fit"
    follows_on = turns_atoms = True
    #: The group in the first frame, and its unit.
    _reference: tuple[Array, str] | None = None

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
                f"--fit: {self.text!r} is {reference.shape[1]} atoms in the first frame, and "
                f"{group.shape[1]} in a later one of {source.name}"
            )
        motion = Motion(*self._best_motion(group, reference, self._weights(parts)))
        return Parts(parts.system, self._turned(parts, motion))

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
                f"--fit: {self.text!r} fixes no orientation; "
                "it needs three atoms that are not in a line"
            )
        if np.array_equal(group, reference):
            return np.eye(3), np.zeros(3)
        # The best match may be a mirror image, which no molecule can turn into.
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
        rotation = left @ right
        return rotation, theirs - rotation @ ours

    def _turned(self, parts: Parts, motion: Motion) -> Frame:
        for name, block in parts.state.blocks.items():
            if block.shape is not None:
                raise InputError(f"--fit cannot turn the grid {name!r}")
        state, box = motion.frame(parts.state), geometry.box_of(parts)
        state.box = state.box or (box and motion.box(box))
        state.meta[FITTED_KEY] = True
        for name in motion.unturned:
            self.job.notices.lost(
                f"--fit does not turn {name!r}, as it is not known to be a vector or a tensor"
            )
        return state
