"""`--unwrap` and `--whole`, which move atoms into other periodic images."""

from __future__ import annotations

import numpy as np

from molrec_bridge.conversion.steps.geometry import (
    UNWRAPPED,
    Cell,
    MovesAtoms,
    bonds_of,
    in_other_images,
    positions_of,
    stacked,
)
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source, Stream
from molrec_bridge.model import Array, Block, Parts, same_array
from molrec_bridge.model.frame import block_of, columns_of
from molrec_bridge.model.quantities import IMAGE, RESIDUE_INDEX
from molrec_bridge.model.units import factor

#: An atom that seems to move by this much of the box may as well have gone the other way round.
_AMBIGUOUS = 0.4


class Unwrap(MovesAtoms):
    """Takes each atom's image from the frame where it says, and otherwise counts its jumps.

    Atoms move by whole vectors of the frame's own cell, as they do with image flags, so that a
    changing cell does not deform a molecule.
    """

    flag = "--unwrap"
    _before: tuple[Source, Parts, Cell, Array] | None = None

    def __call__(self, stream: Stream) -> Stream:
        self._before = None
        return super().__call__(stream)

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        cell = self.periodic_cell(source, parts)
        images = _stated_images(parts, positions, cell)
        if images is None:
            images = self._counted_images(source, parts, positions, cell)
        self._before = source, parts, cell, images
        return in_other_images(parts, positions, images.astype(np.float64), cell)

    def _counted_images(self, source: Source, parts: Parts, positions: Array, cell: Cell) -> Array:
        self.follows_on = True
        if self._before is None:
            return np.zeros(positions.shape)
        earlier_source, earlier, earlier_cell, earlier_images = self._before
        if not _same_atoms(earlier, parts):
            raise InputError(
                f"--unwrap follows each atom from frame to frame, and the atoms of {source.name} "
                "change; it needs image flags for that"
            )
        scale = factor(earlier_source.units.label("length")[0], source.units.label("length")[0])
        # An engine swaps a cell that has tilted too far for another one of the same lattice.
        images: Array = np.rint(cell.to_fractions @ earlier_cell.vectors * scale) @ earlier_images
        moves = positions - np.multiply(positions_of(earlier), scale)  # type: ignore[arg-type]
        rows, jumps = cell.nearest_images(moves)
        images[:, rows] += jumps
        moves[:, rows] += cell.vectors @ jumps
        if (np.abs(cell.to_fractions @ moves) > _AMBIGUOUS).any():
            self.job.notices.assumed(
                f"--unwrap: atoms of {source.name} move by nearly half the box between frames, so "
                "some jumps may be miscounted; each atom is taken to have gone the shortest way",
                kind="long moves",
            )
        return images


def _stated_images(parts: Parts, positions: Array, cell: Cell) -> Array | None:
    columns = columns_of(parts.state)
    unwrapped = stacked(columns, UNWRAPPED)
    if unwrapped is None:
        return stacked(columns, IMAGE)
    images: Array = np.rint(cell.to_fractions @ (unwrapped - positions))
    return images


def _same_atoms(first: Parts, second: Parts) -> bool:
    ours, theirs = first.column("id"), second.column("id")
    if ours is None or theirs is None:
        return first.atom_count() == second.atom_count()
    return same_array(ours, theirs)


_STILL = np.zeros((3, 1))


class BondTree:
    """A path from each atom to the first atom of its molecule, which stays where it is.

    Only the bonds need to be shorter than half the box, and so a molecule may be of any length.
    The atoms are numbered depth first. Those beyond a bond are then one range of places, and
    mending the bond moves that range.
    """

    def __init__(self, bonds: Array, count: int) -> None:
        self.count = count
        order, self._parents = _depth_first(bonds, count)
        self._places = np.argsort(order)
        self._ends = self._places + _branch_sizes(order, self._parents)
        first, second = bonds
        is_closure = (self._parents[first] != second) & (self._parents[second] != first)
        #: The bonds that close rings, which the tree does not follow.
        self.closures = bonds[:, is_closure]

    def images(self, positions: Array, cell: Cell) -> Array | None:
        """The whole cells to add to each atom, or None if no bond is broken."""
        broken, own = cell.nearest_images(positions - positions.take(self._parents, axis=1))
        if not len(broken):
            return None
        edges = np.concatenate([[0], self._places[broken], self._ends[broken]])
        order = edges.argsort()
        changes = np.concatenate([_STILL, own, -own], axis=1, dtype=positions.dtype)[:, order]
        # From each edge to the next, all atoms move alike.
        starts = edges[order]
        lengths = np.concatenate([starts[1:], [self.count]]) - starts
        stretch_of_atom = np.arange(len(starts)).repeat(lengths).take(self._places)
        images: Array = changes.cumsum(axis=1).take(stretch_of_atom, axis=1)
        return images


def _depth_first(bonds: Array, count: int) -> tuple[Array, Array]:
    """The atoms in that order, and the parent of each. A molecule's first atom is its own."""
    # SciPy is slow to import, and --unwrap has no need of it.
    from scipy.sparse import coo_array, csgraph

    def graph(pairs: Array) -> coo_array:
        return coo_array((np.ones(pairs.shape[1], bool), pairs.astype(np.int32)), (count, count))

    molecules = csgraph.connected_components(graph(bonds), directed=False)[1]
    firsts = np.unique(molecules, return_index=True)[1]
    # With their first atoms tied together, one search covers all molecules.
    tied = graph(np.hstack([bonds, [firsts[:-1], firsts[1:]]]))
    order, parents = csgraph.depth_first_order(tied, firsts[0], directed=False)
    parents[firsts] = firsts
    return order, parents.astype(np.intp)


def _branch_sizes(order: Array, parents: Array) -> Array:
    """For each atom, the number of atoms whose path goes through it."""
    sizes, parent_of = [1] * len(order), parents.tolist()
    for atom in order[::-1].tolist():
        if parent_of[atom] != atom:
            sizes[parent_of[atom]] += sizes[atom]
    return np.array(sizes)


def _virtual_site_ties(parts: Parts, bonds: Array) -> Array:
    """Pairs that keep a massless atom without bonds, as in TIP4P water, with its residue."""
    masses, residues = parts.column("mass"), parts.column(RESIDUE_INDEX)
    if masses is None or residues is None:
        return np.empty((2, 0), np.intp)
    bonded = np.unique(bonds)
    sites = np.setdiff1d(np.flatnonzero(masses == 0), bonded)
    anchors = np.full(int(residues.max()) + 1, -1)
    anchors[residues[bonded]] = bonded
    ties = np.array([anchors[residues[sites]], sites])
    return ties[:, ties[0] >= 0]


class Whole(MovesAtoms):
    """Puts each atom in the image nearest to an atom that it is bonded to."""

    flag = "--whole"
    _known: tuple[Block, BondTree] | None = None

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        tree, cell = self._tree(source, parts), self.periodic_cell(source, parts)
        if (images := tree.images(positions, cell)) is not None:
            parts = in_other_images(parts, positions, images, cell)
        if cell.breaks(tree.closures, positions):
            self.job.notices.assumed(
                f"{source.name} has a molecule that is bonded to its own image, such as a sheet or "
                "a crystal; it cannot be whole, so some of its bonds still cross the box",
                kind="endless molecule",
            )
        return parts

    def _tree(self, source: Source, parts: Parts) -> BondTree:
        block = block_of(parts.state, "bonds") or block_of(parts.system, "bonds")
        if block is None or not block.count:
            raise InputError(
                f"--whole needs bonds, and {source.name} has none; "
                "give a topology that has them with -t, such as a .tpr, .psf or LAMMPS data file"
            )
        count = parts.atom_count() or 0
        if self._known is not None:
            known, tree = self._known
            if tree.count == count and (known is block or known == block):
                self._known = block, tree
                return tree
        bonds = bonds_of(parts)
        tree = BondTree(np.hstack([bonds, _virtual_site_ties(parts, bonds)]), count)
        self._known = block, tree
        return tree
