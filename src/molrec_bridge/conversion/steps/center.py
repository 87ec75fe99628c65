"""`--center`: shift all atoms so that some of them are in the middle of the box."""

from __future__ import annotations

import numpy as np

from molrec_bridge.conversion.steps.geometry import box_of
from molrec_bridge.conversion.steps.group import MovesByGroup, rigidly_moved
from molrec_bridge.errors import InputError
from molrec_bridge.formats.source import Source
from molrec_bridge.model import Array, Parts


class Center(MovesByGroup):
    """The middle of a group is halfway between its extremes, as for `gmx trjconv -center`."""

    flag = "--center"

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        box = box_of(parts)
        if box is None or not box.vectors.any():
            raise InputError(f"--center needs a box, and {source.name} has none")
        group = self.group(source, parts, positions)
        middle = (group.min(axis=1) + group.max(axis=1)) / 2
        shift = box.origin + box.vectors.sum(axis=1) / 2 - middle
        return rigidly_moved(parts, positions, np.eye(3), shift)
