"""`--unwrap`, which makes the atoms' paths continuous."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from molrec_bridge.conversion.resuming import Earlier, flags_of
from molrec_bridge.conversion.steps.geometry import (
    UNWRAPPED,
    Cell,
    MovesAtoms,
    cell_of,
    in_other_images,
    length_unit,
    positions_of,
    stacked,
)
from molrec_bridge.conversion.timeline import picoseconds
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import WHOLE, Source, Stream
from molrec_bridge.model import Array, Block, Box, Frame, Parts, same_array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import FITTED_KEY, IMAGE
from molrec_bridge.model.series import within
from molrec_bridge.model.units import factor

#: An atom that seems to move by this much of the box may as well have gone the other way round.
_AMBIGUOUS = 0.4
_LAST, _LAST_CELL = "unwrapped", "unwrapped_cell"


class _Place(NamedTuple):
    """Where the atoms are in one frame: at `positions`, and so many `images` away from there."""

    positions: Array
    images: Array
    vectors: Array
    unit: str
    ids: Array | None = None

    @classmethod
    def of_paths(cls, unwrapped: Array, cell: Cell, unit: str) -> _Place:
        images: Array = np.floor(cell.to_fractions @ (unwrapped - cell.box.origin[:, None]))
        wrapped: Array = unwrapped - cell.vectors @ images
        return cls(wrapped, images, cell.vectors, unit)

    def has_atoms_of(self, parts: Parts) -> bool:
        ids = parts.column("id")
        if ids is None or self.ids is None:
            return len(self.positions.T) == parts.atom_count()
        return same_array(ids, self.ids)


class Unwrap(MovesAtoms):
    """Takes each atom's image from the frame where it says, and otherwise counts its jumps.

    Atoms move by whole vectors of the frame's own cell, as they do with image flags, so that a
    changing cell does not deform a molecule.
    """

    flag = "--unwrap"
    _before: _Place | None = None
    #: The last frame, if its jumps had to be counted.
    _last: tuple[Source, Frame] | None = None

    def __call__(self, stream: Stream) -> Stream:
        self._before = None
        return super().__call__(stream)

    @property
    def _is_alone(self) -> bool:
        """Whether the record gets every frame just as it leaves this step."""
        others = self.setting.steps.keys() - {"unwrap", "timestep", "rename"}
        return not others and self.request.frames == WHOLE

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        cell = self.periodic_cell(source, parts)
        now = _Place(
            positions.copy(), np.empty(0), cell.vectors, length_unit(source), parts.column("id")
        )
        images, self._last = _stated_images(parts, positions, cell), None
        if images is None:
            images = self._counted_images(source, parts, now, cell)
            self._last = source, parts.state
        self._before = now._replace(images=images)
        return in_other_images(parts, positions, images.astype(np.float64), cell)

    def _counted_images(self, source: Source, parts: Parts, now: _Place, cell: Cell) -> Array:
        before, earlier, has_gap = self._before, self.setting.earlier, False
        if before is None and earlier is not None:
            earlier.refuse_later_frames(self.flag)
            before = self._recalled(earlier, source, parts.state)
            has_gap = before is None and not self._is_alone
            before = before or self._in_record(earlier, source, parts, now, cell)
        if before is None:
            return np.zeros(now.positions.shape)
        if not before.has_atoms_of(parts):
            raise InputError(
                f"--unwrap follows each atom from frame to frame, and the atoms of {source.name} "
                "change; it needs image flags for that"
            )
        scale = factor(before.unit, now.unit)
        # An engine swaps a cell that has tilted too far for another one of the same lattice.
        images: Array = np.rint(cell.to_fractions @ before.vectors * scale) @ before.images
        moves = now.positions - before.positions * scale
        rows, jumps = cell.nearest_images(moves)
        images[:, rows] += jumps
        moves[:, rows] += cell.vectors @ jumps
        if (np.abs(cell.to_fractions @ moves) > _AMBIGUOUS).any():
            if earlier is not None and has_gap:
                raise earlier.cannot_follow(self.flag, "it has no frame near the first new one")
            self.job.notices.assumed(
                f"--unwrap: atoms of {source.name} move by nearly half the box between frames, so "
                "some jumps may be miscounted; each atom is taken to have gone the shortest way",
                kind="long moves",
            )
        return images

    def remember(self, memory: Frame) -> None:
        if self._before is None or self._last is None or self._is_alone:
            return
        (source, state), (positions, images, vectors, unit, _) = self._last, self._before
        memory[_LAST] = Block(
            {"position": (positions + vectors @ images).T}, units={"position": unit}
        )
        memory[_LAST_CELL] = Block({"vector": vectors.T})
        if state.time is not None:
            memory.meta["unwrapped_ps"] = state.time * picoseconds(source.units)
        if state.step is not None:
            memory.meta["unwrapped_step"] = state.step

    def _recalled(self, earlier: Earlier, source: Source, first: Frame) -> _Place | None:
        """The last frame that was read for the record, unless the new ones go back before it."""
        last, meta = earlier.recalled(_LAST), earlier.memory.meta
        if last is None or not earlier.is_as_left:
            return None
        if self.request.join and first.time is not None and "unwrapped_ps" in meta:
            if not within(first.time * picoseconds(source.units), meta["unwrapped_ps"], np.inf):
                return None
        elif self.request.join and (first.step or 0) < meta.get("unwrapped_step", np.inf):
            return None
        cell = Cell(Box(earlier.memory[_LAST_CELL]["vector"].T))
        return _Place.of_paths(last["position"].T, cell, last.units["position"])

    def _in_record(
        self, earlier: Earlier, source: Source, parts: Parts, now: _Place, cell: Cell
    ) -> _Place | None:
        """The record's frame that leads up to the new ones, as it was on leaving this step."""
        record = earlier.record
        numbers = range(earlier.before + earlier.meets if earlier.before else 0)[::-1]
        kept = next((k for k in map(record.frame, numbers) if positions_of(k) is not None), None)
        if kept is None:
            return None
        paths, own = positions_of(kept), cell_of(kept)
        if paths is None or own is None:
            raise earlier.cannot_follow(self.flag, "its frames have no periodic box")
        scale = factor(length_unit(record), now.unit)
        paths, vectors = paths.astype(np.float64) * scale, own.vectors * scale
        if kept.state.meta.get(FITTED_KEY):
            # The cell went with the atoms, and so shows what to undo.
            left, _, right = np.linalg.svd(cell.vectors @ np.linalg.inv(vectors))
            paths = left @ right @ (paths - own.box.origin[:, None] * scale)
            paths, vectors = paths + cell.box.origin[:, None], left @ right @ vectors
        rows = self._selected_rows(source, parts)
        if len(rows) != paths.shape[1]:
            raise earlier.cannot_follow(self.flag, "it has other atoms")
        if "center" in flags_of(record):
            # The shift is what the atoms' moves have in common, whichever image each is in.
            phases = np.exp(2j * np.pi * cell.to_fractions @ (now.positions[:, rows] - paths))
            paths += (cell.vectors @ np.angle(phases.sum(axis=1)) / (2 * np.pi))[:, None]
        # The paths of the atoms that it left out are not known, and will be left out again.
        known = np.full(now.positions.shape, np.nan)
        known[:, rows] = paths
        return _Place.of_paths(
            known, Cell(Box(vectors, cell.box.origin, cell.box.boundary)), now.unit
        )

    def _selected_rows(self, source: Source, parts: Parts) -> Array:
        """The atoms that the record keeps. They must include all that a later step goes by."""
        steps, earlier = self.setting.steps, self.setting.earlier
        if "select" not in steps or earlier is None or self.setting.selected_rows is not None:
            return np.arange(parts.atom_count() or 0)
        from molrec_bridge.conversion.steps.selection import UsesSelection

        rows = {
            keyword: step.rows_in(source, parts)
            for keyword, step in steps.items()
            if isinstance(step, UsesSelection)
        }
        for keyword, own in rows.items():
            if not np.isin(own, rows["select"]).all():
                raise earlier.cannot_follow(self.flag, f"it lacks atoms of --{keyword}")
        return rows["select"]


def _stated_images(parts: Parts, positions: Array, cell: Cell) -> Array | None:
    columns = columns_of(parts.state)
    unwrapped = stacked(columns, UNWRAPPED)
    if unwrapped is None:
        return stacked(columns, IMAGE)
    images: Array = np.rint(cell.to_fractions @ (unwrapped - positions))
    return images
