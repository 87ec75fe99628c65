"""Momenta as velocities, exactly.

Dividing by the mass and multiplying again moves a fifth of all values by an ulp or two. The
difference is stored in ulps, which stays harmless if another tool edits the velocities.
"""

from __future__ import annotations

import numpy as np

from molrec_bridge.ase.fields import VELOCITY_TO_ANGSTROM_PER_PS
from molrec_bridge.model import Array


def _away_from_zero(correction: Array, momenta: Array) -> Array:
    """The neighbours of zero are NaN and denormals, which no correction means."""
    return correction if np.count_nonzero(momenta) == momenta.size else correction * (momenta != 0)


class Masses:
    """The factors between momenta and velocities, worked out once for a set of atoms."""

    def __init__(self, masses: Array) -> None:
        masses = np.repeat(np.asarray(masses, np.float64)[:, None], 3, axis=1)
        self.all_positive = bool(((masses > 1e-100) & (masses < 1e100)).all())
        self._to_momenta = masses / VELOCITY_TO_ANGSTROM_PER_PS

    def momenta(self, velocities: Array, correction: Array | None = None) -> Array:
        momenta: Array = velocities * self._to_momenta
        if correction is not None:
            bits = momenta.view(np.int64)
            bits += _away_from_zero(correction, momenta).astype(np.int64)
        return momenta

    def velocities(self, momenta: Array) -> tuple[Array, Array | None]:
        """Velocities in Å/ps, and the correction; None where no small one is enough."""
        if not self.all_positive:
            with np.errstate(all="ignore"):
                return np.where(self._to_momenta > 0, momenta / self._to_momenta, 0.0), None
        velocities = momenta / self._to_momenta
        plain = velocities * self._to_momenta
        difference = momenta.view(np.int64) - plain.view(np.int64)
        correction = difference.astype(np.int8)
        restored = _away_from_zero(correction, plain).astype(np.int64)
        is_exact = restored.tobytes() == difference.tobytes()
        return velocities, correction if is_exact else None
