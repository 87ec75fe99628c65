"""`--whole`: put each atom in the image nearest to an atom that it is bonded to."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array, csgraph

from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.conversion.steps.geometry import Cell, MovesAtoms, bonds_of, in_other_images
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Block, Parts
from molrec_bridge.model.conventions import RESIDUE_INDEX
from molrec_bridge.model.frame import block_of


class BondTree:
    """A path from each atom to the first atom of its molecule, which stays where it is.

    Only the bonds need to be shorter than half the box, and so a molecule may be of any length.
    """

    def __init__(self, bonds: Array, count: int) -> None:
        self.count = count
        self._parents = _parents(bonds, count)
        first, second = bonds
        #: The bonds that close rings, which the tree does not follow.
        self.closures = bonds[
            :, (self._parents[first] != second) & (self._parents[second] != first)
        ]
        # Each round doubles the length of path that an atom has summed, so a chain of a
        # thousand atoms takes ten rounds.
        self._rounds: list[tuple[Array, Array]] = []
        ancestors = self._parents
        is_first = ancestors == np.arange(count)
        while len(atoms := np.flatnonzero(~is_first[ancestors])):
            self._rounds.append((atoms, ancestors[atoms]))
            ancestors = ancestors[ancestors]

    def images(self, positions: Array, cell: Cell) -> tuple[Array, Array]:
        """The atoms that must move, and by how many whole cells."""
        broken, own = cell.nearest_images(positions - positions.take(self._parents, axis=1))
        if not len(broken):
            return broken, own
        images = np.zeros((3, self.count), np.int32)
        images[:, broken] = own
        for along_axis in images:
            for atoms, ancestors in self._rounds:
                along_axis[atoms] += along_axis[ancestors]
        rows = np.flatnonzero(images[0] | images[1] | images[2])
        return rows, images[:, rows]


def _graph(pairs: Array, count: int) -> coo_array:
    return coo_array((np.ones(pairs.shape[1], bool), pairs.astype(np.int32)), shape=(count, count))


def _parents(bonds: Array, count: int) -> Array:
    """For each atom the next one on its path; the first atom of a molecule is its own."""
    molecules = csgraph.connected_components(_graph(bonds, count), directed=False)[1]
    firsts = np.unique(molecules, return_index=True)[1]
    # One search covers all molecules, from an extra node that is tied to each.
    ties = np.array([np.full_like(firsts, count), firsts])
    graph = _graph(np.hstack([bonds, ties]), count + 1)
    parents: Array = csgraph.breadth_first_order(graph, count, directed=False)[1][:count]
    parents[firsts] = firsts
    return parents.astype(np.intp)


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
    flag = "--whole"

    def __init__(self, _: bool, job: Job) -> None:
        self._notices = job.notices
        self._known: tuple[Block, BondTree] | None = None

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        tree, cell = self._tree(source, parts), self.periodic_cell(source, parts)
        whole = in_other_images(parts, positions, *tree.images(positions, cell), cell)
        first, second = tree.closures
        if len(first) and len(cell.nearest_images(positions[:, first] - positions[:, second])[0]):
            self._notices.assumed(
                f"{source.name} has a molecule that is bonded to its own image, such as a sheet or "
                "a crystal; it cannot be whole, so some of its bonds still cross the box",
                kind="endless molecule",
            )
        return whole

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
