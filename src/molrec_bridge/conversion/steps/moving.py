"""`--center` and `--fit`, which move each frame as a rigid body, by where some of its atoms are."""

from __future__ import annotations

import functools
import re

import numpy as np

from molrec_bridge.ase.fields import CONSTRAINTS, MANIFEST
from molrec_bridge.ase.moving import moved_constraints
from molrec_bridge.conversion.resuming import Earlier
from molrec_bridge.conversion.steps import geometry
from molrec_bridge.conversion.steps.geometry import Cell
from molrec_bridge.conversion.steps.images import Whole
from molrec_bridge.conversion.steps.selection import UsesSelection, selected_rows
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source, StreamFrame
from molrec_bridge.mdanalysis import fields as mda_fields
from molrec_bridge.model import Array, Block, Frame, Parts, same_array
from molrec_bridge.model.frame import columns_of, merged, subset
from molrec_bridge.model.quantities import FITTED_KEY
from molrec_bridge.model.tagged import dump_json
from molrec_bridge.model.transforms import Motion
from molrec_bridge.model.units import factor

#: Molecules are gathered if that takes their mean square distance below this share of what it was.
_CLOSER = 0.8
_REFERENCE = "reference"


class MovesByGroup(UsesSelection, geometry.MovesAtoms):
    """A group that a wall has cut has no middle and no shape, so its molecules are mended first."""

    #: The last rows, and the bonds of the molecules that those atoms are in.
    _bonds: tuple[Array, Array] | None = None
    #: The last system, what of it stays where it is, and its columns that move.
    _divided: tuple[Frame, Frame, Block] | None = None

    @functools.cached_property
    def _whole(self) -> Whole:
        """It knows the molecules."""
        step = self.setting.steps.get("whole")
        return step if isinstance(step, Whole) else Whole(self.request, self.job)

    def mended(self, source: Source, parts: Parts, positions: Array) -> Parts:
        """The frame with the group's molecules whole, as `positions` become too."""
        cell = geometry.cell_of(parts) if self._bonds_of_molecules(source, parts).size else None
        images = None if cell is None else self._mending(source, parts, positions, cell)
        if cell is None or images is None:
            return parts
        return geometry.in_other_images(parts, positions, images, cell)

    def _bonds_of_molecules(self, source: Source, parts: Parts) -> Array:
        rows = self.rows_in(source, parts)
        if self._bonds is None or self._bonds[0] is not rows:
            bonds = geometry.bonds_of(parts)
            if bonds.size:
                molecules = self._whole.tree(source, parts).molecules
                self._is_own = np.isin(molecules, molecules[rows])
                is_own_bond = self._is_own[bonds[0]]
                bonds = bonds[:, is_own_bond]
            self._bonds = rows, bonds
        return self._bonds[1]

    def _mending(self, source: Source, parts: Parts, positions: Array, cell: Cell) -> Array | None:
        """The whole cells to add to each atom. A sheet, which cannot be whole, gets none."""
        bonds = self._bonds_of_molecules(source, parts)
        if not cell.breaks(bonds, positions):
            return None
        images = self._whole.tree(source, parts).images(positions, cell)
        if images is None or cell.breaks(bonds, positions + cell.vectors @ images):
            return None
        return np.where(self._is_own, images, 0)

    def group(self, source: Source, positions: Array) -> Array:
        """The positions of the selected atoms."""
        if not len(self.rows):
            raise InputError(f"{self.flag}: the selection {self.text!r} matches no atoms")
        group = positions[:, self.rows].astype(np.float64)
        if not np.isfinite(group).all():
            raise InputError(f"{self.flag}: {source.name} has positions that are not numbers")
        return group

    def move(self, parts: Parts, motion: Motion) -> Parts:
        """The frame with everything moved that has a place or a direction."""
        self.motion = motion
        system, given = self._with_moving_columns_in_state(parts, motion)
        state = motion.frame(given)
        state.meta |= _manifests_with_floats(given, state)
        if state.meta.get(CONSTRAINTS):
            state.meta[CONSTRAINTS] = moved_constraints(parts, motion, self.job.notices)
        return Parts(system, state)

    def _with_moving_columns_in_state(self, parts: Parts, motion: Motion) -> Parts:
        """A vector that was the same in all frames no longer is."""
        system, state = parts
        if system is None or "atoms" not in system:
            return parts
        if self._divided is None or self._divided[0] is not system:
            atoms, moved = system["atoms"], motion.columns(system["atoms"].columns)
            fixed = {name for name, values in atoms.items() if moved[name] is values}
            rest = system.with_blocks(system.blocks | {"atoms": subset(atoms, fixed)})
            self._divided = system, rest, subset(atoms, atoms.keys() - fixed)
        _, rest, moving = self._divided
        if not moving:
            return parts
        atoms = merged(moving, state["atoms"])
        return Parts(rest, state.with_blocks(state.blocks | {"atoms": atoms}))


def _manifests_with_floats(given: Frame, moved: Frame) -> dict[str, str]:
    """A host's list of fields would make integers again of a vector such as `dipole="0 0 1"`."""
    manifests = {k: given.meta[k] for k in (MANIFEST, mda_fields.MANIFEST) if k in given.meta}
    for name, value in given.meta.items():
        if isinstance(value, np.ndarray) and value.dtype != moved.meta[name].dtype:
            packing = re.compile(rf'(?<={re.escape(dump_json(name))},").i\d(?=\[)')
            manifests = {key: packing.sub("<f8", text) for key, text in manifests.items()}
    return manifests


class Center(MovesByGroup):
    """The middle of a group is halfway between its extremes, as for `gmx trjconv -center`."""

    flag = "--center"

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        box = geometry.box_of(parts)
        if box is None or not box.vectors.any():
            raise InputError(f"--center needs a box, and {source.name} has none")
        parts = self.mended(source, parts, positions)
        if self.request.wrap:
            parts = self._gathered(source, parts, positions)
        group = self.group(source, positions)
        middle = (group.min(axis=1) + group.max(axis=1)) / 2
        shift = box.origin + box.vectors.sum(axis=1) / 2 - middle
        moved = self.move(parts, Motion(None, shift))
        moved.state.box = parts.state.box
        if any(names[0] in columns_of(moved.state) for names in geometry.SCALED):
            return geometry.with_positions(moved, positions + shift[:, None], {})
        return moved

    def _gathered(self, source: Source, parts: Parts, positions: Array) -> Parts:
        """A wall may part the chains of a complex. The middle of those would lie in the solvent."""
        tree, cell = self._whole.tree(source, parts), self.periodic_cell(source, parts)
        own = np.unique(tree.molecules[self.rows])
        if len(own) < 2:
            return parts
        centres, masses = tree.centres(positions, geometry.weights_of(parts, slice(None)))
        images = np.zeros(centres.shape)
        centres, masses = centres[:, own], masses[own]
        images[:, own] = cell.images_near(centres, centres[:, masses.argmax()])
        gathered = centres + cell.vectors @ images[:, own]
        # A group that fills the box, as a membrane does, would only follow one of its molecules.
        spreads = [np.cov(each, aweights=masses, bias=True).trace() for each in (gathered, centres)]
        if not spreads[0] < _CLOSER * spreads[1]:
            return parts
        return geometry.in_other_images(parts, positions, images.take(tree.molecules, axis=1), cell)


class Fit(MovesByGroup):
    """A least-squares fit, weighted by mass where the input has masses."""

    flag = "--fit"
    #: The places that the group is laid on, and their unit.
    _reference: tuple[Array, str] | None = None

    def applied(self, source: Source, parts: Parts) -> Parts:
        raise InputError(
            f"--fit cannot turn a frame without positions, and {source.name} has one; "
            "leave those out with --having positions"
        )

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        parts = self.mended(source, parts, positions)
        group, unit = self.group(source, positions), geometry.length_unit(source)
        self._reference = self._reference or self._first_reference(parts) or (group, unit)
        reference = self._reference[0] * factor(self._reference[1], unit)
        if group.shape != reference.shape:
            raise InputError(
                f"--fit: {self.text!r} is {reference.shape[1]} atoms in "
                f"{self.request.reference or 'the first frame'}, and {group.shape[1]} in a frame "
                f"of {source.name}"
            )
        for name, block in parts.state.blocks.items():
            if block.shape is not None:
                raise InputError(f"--fit cannot turn the grid {name!r}")
        motion = self._best_motion(group, reference, geometry.weights_of(parts, self.rows))
        system, state = self.move(parts, motion)
        box = geometry.box_of(parts)
        state.box = state.box or (box and motion.box(box))
        state.meta[FITTED_KEY] = True
        for name in motion.unturned:
            self.job.notices.lost(
                f"--fit does not turn {name!r}, as it is not known to be a vector or a tensor"
            )
        return Parts(system, state)

    def remember(self, memory: Frame) -> None:
        super().remember(memory)
        if self._reference is not None:
            places, unit = self._reference
            memory[_REFERENCE] = Block({"position": places.T}, units={"position": unit})
            memory.meta[_REFERENCE] = self.text

    def _first_reference(self, parts: Parts) -> tuple[Array, str] | None:
        """The group in `--reference`, or else as it was for the record that is continued."""
        given, earlier = self.setting.reference, self.setting.earlier
        stated = given and (self._group_in(given, parts), geometry.length_unit(given.source))
        if earlier is None or not (earlier.before or earlier.goes_on):
            return stated
        block = earlier.recalled(_REFERENCE, self.text)
        recalled = block and (block["position"].T, block.units["position"])
        if stated and recalled and not _is_same_place(stated, recalled):
            raise earlier.cannot_follow(self.flag, "it was fitted to another structure")
        if not stated and not (earlier.before or earlier.meets):
            raise earlier.cannot_follow(self.flag, "the new frames come before its first")
        return stated or recalled or self._group_in_record(earlier, parts)

    def _group_in_record(self, earlier: Earlier, parts: Parts) -> tuple[Array, str]:
        first = StreamFrame(earlier.record, earlier.record.frame(0))
        if first.parts.atom_count() != parts.atom_count():
            raise earlier.cannot_follow(
                self.flag, "it has other atoms, and no --reference says what it was fitted to"
            )
        return self._group_in(first, parts), geometry.length_unit(earlier.record)

    def _group_in(self, reference: StreamFrame, parts: Parts) -> Array:
        """The selected atoms in a structure. `parts` is the frame that `rows` are of."""
        source, given, _ = reference
        rows, positions = self.rows, geometry.positions_of(given)
        if positions is None:
            raise InputError(f"--fit: {source.name} has no positions to fit to")
        if given.atom_count() != parts.atom_count() or _mismatch(given, rows, parts, rows):
            rows = selected_rows(self.text, source, given, self.job)
            if len(rows) == len(self.rows) and (fault := _mismatch(given, rows, parts, self.rows)):
                raise InputError(f"--fit: {self.text!r} is other atoms in {source.name}: {fault}")
        elif geometry.bonds_of(parts).size and (cell := geometry.cell_of(given)):
            images = self._mending(source, parts, positions, cell)
            positions = positions if images is None else positions + cell.vectors @ images
        return positions[:, rows].astype(np.float64)

    def _best_motion(self, group: Array, reference: Array, weights: Array) -> Motion:
        """Kabsch's method."""
        weights = weights / weights.sum()
        ours, theirs = group @ weights, reference @ weights
        covariance = ((reference.T - theirs).T * weights) @ (group.T - ours)
        left, spread, right = np.linalg.svd(covariance)
        if not spread[1] > 1e-10 * spread[0]:
            raise InputError(
                f"--fit: {self.text!r} fixes no orientation; "
                "it needs three atoms that are not in a line"
            )
        if np.array_equal(group, reference):
            return Motion(np.eye(3))
        # The best match may be a mirror image, which no molecule can turn into.
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
        rotation = left @ right
        return Motion(rotation, theirs - rotation @ ours)


def _is_same_place(first: tuple[Array, str], second: tuple[Array, str]) -> bool:
    ours, theirs = first[0] * factor(first[1], second[1]), second[0]
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def _mismatch(first: Parts, first_rows: Array, second: Parts, second_rows: Array) -> str | None:
    """How two groups of one size differ in their atoms' names, or else in their elements."""
    for name in ("name", "element"):
        ours, theirs = first.column(name), second.column(name)
        if ours is None or theirs is None:
            continue
        ours, theirs = ours[first_rows], theirs[second_rows]
        if same_array(ours, theirs):
            return None
        at = int(np.argmax(ours != theirs))
        return f"its atom {at} is {ours[at]}, and not {theirs[at]}"
    return None
