"""What `--center` and `--fit` share: moving all atoms by where some of them are."""

from __future__ import annotations

import numpy as np

from molrec_bridge.ase.fields import CONSTRAINTS
from molrec_bridge.ase.internals import constraints_tied_to_space
from molrec_bridge.conversion.steps import geometry
from molrec_bridge.conversion.steps.geometry import MovesAtoms
from molrec_bridge.conversion.steps.select import selected_rows
from molrec_bridge.errors import InputError
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.frame import columns_of


class MovesByGroup(MovesAtoms):
    """The selection is evaluated on the first frame, and again wherever the atoms change."""

    turns_atoms = False

    def __init__(self, text: str, job: Job) -> None:
        self._text, self._job = text, job
        self._system: Frame | None = None
        self.rows = np.empty(0, np.intp)
        self._bonds = np.empty((2, 0), np.intp)

    def group(self, source: Source, parts: Parts, positions: Array) -> Array:
        """The positions of the selected atoms."""
        system = parts.system or Parts.split(parts.state).system
        if system is not self._system and system != self._system:
            self._select(source, parts)
        self._system = system
        group = positions[:, self.rows].astype(np.float64)
        if not np.isfinite(group).all():
            raise InputError(f"{self.flag}: {source.name} has positions that are not numbers")
        self._warn_if_broken(source, parts, positions)
        self._warn_of_constraints(parts)
        return group

    def _select(self, source: Source, parts: Parts) -> None:
        self.rows = selected_rows(self._text, source, parts, self._job)
        if not len(self.rows):
            raise InputError(f"{self.flag}: the selection {self._text!r} matches no atoms")
        bonds = geometry.bonds_of(parts)
        self._bonds = bonds[:, np.isin(bonds, self.rows).any(axis=0)]

    def _warn_if_broken(self, source: Source, parts: Parts, positions: Array) -> None:
        cell = geometry.cell_of(parts) if self._bonds.size else None
        if cell and cell.breaks(self._bonds, positions):
            self._job.notices.assumed(
                f"{self.flag}: {self._text!r} is broken across the box in {source.name}, and is "
                "taken as it lies; --whole mends it first",
                kind=f"broken for {self.flag}",
            )

    def _warn_of_constraints(self, parts: Parts) -> None:
        stored = parts.state.meta.get(CONSTRAINTS)
        for kind in constraints_tied_to_space(stored, self.turns_atoms) if stored else ():
            self._job.notices.lost(
                f"{self.flag} moves the atoms and not their {kind} constraint, "
                "which keeps the places and directions of the input"
            )


def rigidly_moved(parts: Parts, positions: Array, rotation: Array, shift: Array) -> Parts:
    """The frame with every set of coordinates that it has turned, and then shifted."""
    columns, others = columns_of(parts.state), {}
    if (unwrapped := geometry.stacked(columns, geometry.UNWRAPPED)) is not None:
        moved = rotation @ unwrapped + shift[:, None]
        others = geometry.unstacked(moved, geometry.UNWRAPPED, columns)
    return geometry.with_positions(parts, rotation @ positions + shift[:, None], others)
