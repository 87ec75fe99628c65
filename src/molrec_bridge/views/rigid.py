"""How much freedom rigid bonds take from a run, which its files seldom say and its motion shows.

Two atoms that are held at one distance do not move along the line between them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from ase import Atoms
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from molrec_bridge.errors import InputError
from molrec_bridge.model import Array

#: The bonds of a carbon, or the other two atoms of a water, are among this many nearest atoms.
_NEIGHBOURS = 4
#: The share of a rigid pair's squared relative velocity that may be along it. It is not zero,
#: since leap-frog velocities are half a step away from the positions. A free pair has a third.
_MOST_ALONG = 0.01
#: How much a rigid distance may seem to vary in a file with rounded positions.
_MOST_STRETCH = 0.05
#: How far beyond the cell, in fractions of it, periodic images are looked at.
_MARGIN = 0.25


def rigid_distances(images: Sequence[Atoms], moves: Array) -> int:
    """The independent distances that are held fixed in these frames, among the atoms that move."""
    count = int(moves.sum())
    if count < 2:
        return 0
    pairs = _neighbours(images[0], moves)
    along, across, total = np.zeros((3, len(pairs)))
    lengths = []
    for atoms in images:
        lines = np.subtract(*atoms.positions[moves][pairs.T])
        cell = atoms.cell.array
        lines -= (np.rint(lines @ np.linalg.pinv(cell)) * atoms.pbc) @ cell
        velocities = atoms.get_momenta()[moves] / atoms.get_masses()[moves, None]
        relative = np.subtract(*velocities[pairs.T])
        lengths.append(np.linalg.norm(lines, axis=1))
        along += _squared_part(relative, lines)
        across += _squared_part(relative, np.cross(lines, [0.3, 0.5, 0.8]))
        total += (relative**2).sum(axis=1)
    is_steady = np.ptp(lengths, axis=0) < _MOST_STRETCH * lengths[0]
    is_rigid = is_steady & (along < _MOST_ALONG * total)

    # A free pair passes by chance as often across its line as along it, and at least as often
    # as it would in frames that have nothing to do with each other.
    chance = special.betainc(len(images) / 2, len(images), _MOST_ALONG)
    lucky = (is_steady & ~is_rigid & (across < _MOST_ALONG * total)).sum()
    expected = max(lucky, chance * is_steady.sum())
    # The function gives the probability of so many by chance.
    if not is_rigid.any() or special.gammainc(is_rigid.sum(), expected) > 1e-4:
        return 0
    if lucky > 0.03 * count:
        raise InputError(
            "some bonds are rigid, and the frames with velocities are too few or too alike to "
            "tell how many; plot the engine's own temperature"
        )
    return _independent(pairs[is_rigid], count)


def _squared_part(vectors: Array, directions: Array) -> Array:
    sizes = np.maximum((directions**2).sum(axis=1), np.finfo(float).tiny)
    return np.asarray((vectors * directions).sum(axis=1) ** 2 / sizes)


def _neighbours(atoms: Atoms, moves: Array) -> Array:
    """Each pair in which one atom is among the nearest to the other, across the walls too."""
    cell, is_periodic = atoms.cell.complete().array, atoms.pbc & atoms.cell.mask()
    fractions = np.linalg.solve(cell.T, atoms.positions[moves].T).T
    fractions[:, is_periodic] %= 1
    places, owners = [], []
    for shift in itertools.product(*((-1, 0, 1) if axis else (0,) for axis in is_periodic)):
        shifted = fractions + shift
        (near,) = (np.abs(shifted[:, is_periodic] - 0.5) < 0.5 + _MARGIN).all(axis=1).nonzero()
        places.append(shifted[near] @ cell)
        owners.append(near)
    owner = np.concatenate(owners)
    wanted = min(_NEIGHBOURS + 1, len(owner))
    nearest = owner[KDTree(np.concatenate(places)).query(fractions @ cell, wanted)[1]]
    pairs: Array = np.column_stack([np.arange(len(nearest)).repeat(wanted), nearest.ravel()])
    is_pair: Array = pairs[:, 0] != pairs[:, 1]
    ordered: Array = np.sort(pairs[is_pair], axis=1)
    return np.unique(ordered, axis=0)


def _independent(pairs: Array, count: int) -> int:
    """However many distances hold a group together, it can still move and turn as a whole."""
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    groups, group_of = connected_components(graph, directed=False)
    held = np.bincount(group_of[pairs[:, 0]], minlength=groups)
    internal_freedoms = np.maximum(3 * np.bincount(group_of) - 6, 1)
    return int(np.minimum(held, internal_freedoms).sum())
