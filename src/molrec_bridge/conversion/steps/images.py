"""`--whole` and `--wrap`, which move the atoms of molecules into other periodic images."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array, csgraph

from molrec_bridge.conversion.steps.geometry import (
    Cell,
    MovesAtoms,
    bonds_of,
    cell_of,
    in_other_images,
    positions_of,
    weights_of,
)
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source, Stream
from molrec_bridge.model import Array, Block, Parts
from molrec_bridge.model.frame import block_of
from molrec_bridge.model.quantities import RESIDUE_INDEX

_STILL = np.zeros((3, 1))


class BondTree:
    """A path from each atom to the first atom of its molecule, which stays where it is.

    Only the bonds need to be shorter than half the box, and so a molecule may be of any length.
    The atoms are numbered depth first. Those beyond a bond are then one range of places, and
    mending the bond moves that range.
    """

    def __init__(self, bonds: Array, count: int) -> None:
        self.count = count
        #: The number of each atom's molecule.
        order, self._parents, self.molecules = _depth_first(bonds, count)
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

    def centres(self, positions: Array, weights: Array) -> tuple[Array, Array]:
        """The centre of mass of each molecule, and its mass."""
        is_weighed = np.bincount(self.molecules, weights) > 0
        weights = np.where(is_weighed[self.molecules], weights, 1)
        masses = np.bincount(self.molecules, weights)
        moments = [np.bincount(self.molecules, weights * axis) for axis in positions]
        return np.array(moments) / masses, masses


def _depth_first(bonds: Array, count: int) -> tuple[Array, Array, Array]:
    """The atoms in that order, the parent of each, and its molecule. A first atom is its own."""

    def graph(pairs: Array) -> coo_array:
        return coo_array((np.ones(pairs.shape[1], bool), pairs.astype(np.int32)), (count, count))

    molecules = csgraph.connected_components(graph(bonds), directed=False)[1]
    firsts = np.unique(molecules, return_index=True)[1]
    # With their first atoms tied together, one search covers all molecules.
    tied = graph(np.hstack([bonds, [firsts[:-1], firsts[1:]]]))
    order, parents = csgraph.depth_first_order(tied, firsts[0], directed=False)
    parents[firsts] = firsts
    return order, parents.astype(np.intp), molecules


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
    residue_of_site = residues[sites]
    ties = np.array([anchors[residue_of_site], sites])
    return ties[:, ties[0] >= 0]


class Whole(MovesAtoms):
    """Puts each atom in the image nearest to an atom that it is bonded to."""

    _known: tuple[Block | None, BondTree] | None = None

    @property
    def flag(self) -> str:  # type: ignore[override]
        return "--wrap" if self.request.wrap else "--whole"

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        tree, cell = self.tree(source, parts), self.periodic_cell(source, parts)
        if (images := tree.images(positions, cell)) is not None:
            parts = in_other_images(parts, positions, images, cell)
        if cell.breaks(tree.closures, positions):
            self.job.notices.assumed(
                f"{source.name} has a molecule that is bonded to its own image, such as a sheet or "
                "a crystal; it cannot be whole, so some of its bonds still cross the box",
                kind="endless molecule",
            )
        return parts

    def tree(self, source: Source, parts: Parts) -> BondTree:
        block = block_of(parts.state, "bonds") or block_of(parts.system, "bonds")
        count = parts.atom_count() or 0
        if self._known is not None:
            known, tree = self._known
            if tree.count == count and (known is block or known == block):
                self._known = block, tree
                return tree
        bonds = bonds_of(parts)
        # A metal or a noble gas has no bonds to give, and each of its atoms is wrapped by itself.
        if not bonds.size and not (self.request.wrap and _has_lone_atoms(source, parts)):
            raise InputError(
                f"{self.flag} needs bonds, and {source.name} has none; "
                "give a topology that has them with -t, such as a .tpr, .psf or LAMMPS data file"
            )
        tree = BondTree(np.hstack([bonds, _virtual_site_ties(parts, bonds)]), count)
        self._known = block, tree
        return tree


class WholeWherePossible(Whole):
    """For a program that does not follow a bond across the box. It asks for no bonds and no box."""

    def __call__(self, stream: Stream) -> Stream:
        for frame in stream:
            source, parts, _ = frame
            positions = positions_of(parts)
            if positions is not None and cell_of(parts) and bonds_of(parts).size:
                parts = self.moved(source, parts, positions)
            yield frame.with_parts(parts)


def _has_lone_atoms(source: Source, parts: Parts) -> bool:
    """Whether the atoms are known, and nothing says that some of them make up a molecule."""
    molecules = parts.column("mol_id")
    if molecules is not None and len(np.unique(molecules)) > 1:
        return len(np.unique(molecules)) == len(molecules)
    residues = parts.column("res_id") if parts.column("res_name") is not None else None
    if residues is not None:
        return bool((residues[1:] != residues[:-1]).all())
    return any(parts.column(name) is not None for name in ("element", "type", "type_id"))


class Wrap(MovesAtoms):
    """Each whole molecule goes where its centre of mass is nearest to the middle of the box."""

    flag = "--wrap"

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        whole, cell = self.setting.steps["whole"], self.periodic_cell(source, parts)
        assert isinstance(whole, Whole)
        tree = whole.tree(source, parts)
        centres, _ = tree.centres(positions, weights_of(parts, slice(None)))
        images = cell.images_near(centres, cell.middle)
        return in_other_images(parts, positions, images.take(tree.molecules, axis=1), cell)
