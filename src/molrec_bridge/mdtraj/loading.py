"""Trajectories by way of a Universe, which also has residues, and six numbers for a cell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import mdtraj
import numpy as np
from MDAnalysis import AtomGroup
from mdtraj.core.element import Element, virtual
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError
from molrec_bridge.mdanalysis.fields import host_for
from molrec_bridge.mdanalysis.universes import universe
from molrec_bridge.options import OptionArguments
from molrec_bridge.storage.stores.locations import PathLike

_BOND_TYPES = {1: mdtraj.Single, 2: mdtraj.Double, 3: mdtraj.Triple, 1.5: mdtraj.Aromatic}


def load(
    path: PathLike,
    stride: int | None = None,
    atom_indices: ArrayLike | None = None,
    frame: int | None = None,
    **options: Unpack[OptionArguments],
) -> mdtraj.Trajectory:
    """A record's frames and topology, in nm and ps.

    Parameters
    ----------
    path : str or path
    stride : int, optional
        Read only every `stride`-th frame.
    atom_indices : array_like of int, optional
        Keep only these atoms, in the record's order.
    frame : int, optional
        Read only this frame.
    **options
        The read options.

    Returns
    -------
    mdtraj.Trajectory
    """
    atoms = _atoms(path, atom_indices, options)
    with atoms.universe.trajectory as reader:
        numbers = _numbers(len(reader), stride, 0)
        if frame is not None:
            if not -len(reader) <= frame < len(reader):
                raise InputError(
                    f"{reader.filename} has {len(reader)} frames, and no frame {frame}"
                )
            numbers = range(len(reader))[frame:][:1]
        return _trajectory(atoms, _topology(atoms), numbers)


def iterload(
    path: PathLike,
    chunk: int = 100,
    stride: int | None = None,
    atom_indices: ArrayLike | None = None,
    skip: int = 0,
    **options: Unpack[OptionArguments],
) -> Iterator[mdtraj.Trajectory]:
    """As `load`, a few frames at a time.

    Parameters
    ----------
    path : str or path
    chunk : int, default 100
        The number of frames in each trajectory, counted after `stride`. 0 gives all in one.
    stride : int, optional
    atom_indices : array_like of int, optional
    skip : int, default 0
        Leave out this many frames at the start.
    **options
        The read options.

    Yields
    ------
    mdtraj.Trajectory
    """
    if chunk < 0:
        raise InputError(f"chunk must be 0 or more, not {chunk}")
    atoms = _atoms(path, atom_indices, options)
    with atoms.universe.trajectory as reader:
        numbers, topology = _numbers(len(reader), stride, skip), _topology(atoms)
        size = chunk or len(reader) or 1
        for start in range(0, len(numbers), size):
            yield _trajectory(atoms, topology, numbers[start : start + size])


def _numbers(length: int, stride: int | None, skip: int) -> range:
    if (stride is not None and stride < 1) or skip < 0:
        raise InputError(f"stride must be 1 or more and skip 0 or more, not {stride} and {skip}")
    return range(skip, length, stride or 1)


def _atoms(path: PathLike, indices: ArrayLike | None, options: OptionArguments) -> AtomGroup:
    atoms = universe(path, **options).atoms
    if indices is None:
        return atoms
    rows = np.unique(indices)
    if rows.dtype.kind not in "iu" or not len(rows) or rows[0] < 0 or rows[-1] >= len(atoms):
        raise InputError(f"atom_indices must be integers from 0 to {len(atoms) - 1}")
    return atoms[rows]


def _trajectory(atoms: AtomGroup, topology: mdtraj.Topology, numbers: range) -> mdtraj.Trajectory:
    reader = atoms.universe.trajectory
    # Reduced units have no size, so their numbers stay.
    per_nm = 1 if host_for(reader).units.is_reduced else 10
    positions = np.empty((len(numbers), len(atoms), 3), np.float32)
    cells, times = np.full((len(numbers), 6), np.nan, np.float32), np.empty(len(numbers))
    for row, number in enumerate(numbers):
        ts = reader[number]
        if not ts.has_positions:
            raise InputError(
                f"{reader.filename}: frame {number} has no positions, and MDTraj needs them; "
                "mrec convert --having positions keeps the frames that do"
            )
        np.divide(atoms.positions, per_nm, out=positions[row])
        # MDTraj too numbers frames that have no time.
        times[row] = ts.data.get("time", number)
        if ts.dimensions is not None:
            cells[row] = ts.dimensions
    if np.isnan(cells).all():
        return mdtraj.Trajectory(positions, topology, times)
    return mdtraj.Trajectory(positions, topology, times, cells[:, :3] / per_nm, cells[:, 3:])


def _topology(atoms: AtomGroup) -> mdtraj.Topology:
    """MDTraj keeps atoms in the order of their residues, so each run of atoms is a residue."""

    def column(name: str, default: object) -> list[object]:
        return getattr(atoms, name).tolist() if hasattr(atoms, name) else [default] * len(atoms)

    topology, last_chain, last_residue = mdtraj.Topology(), None, None
    chains = zip(column("chainIDs", None), column("segids", ""), strict=True)
    residues = zip(atoms.resindices, column("resnames", "UNK"), column("resids", 1), strict=True)
    names = column("names" if hasattr(atoms, "names") else "types", "X")
    rows = zip(chains, residues, names, _elements(atoms), column("ids", None), strict=True)
    for in_chain, in_residue, name, element, serial in rows:
        (chain_id, segment), (_, residue_name, residue_id) = in_chain, in_residue
        if in_chain != last_chain:
            chain, last_residue = topology.add_chain(chain_id or None), None
        if in_residue != last_residue:
            residue = topology.add_residue(str(residue_name), chain, residue_id, segment)
        topology.add_atom(name, element, residue, serial)
        last_chain, last_residue = in_chain, in_residue
    made = dict(zip(atoms.ix.tolist(), topology.atoms, strict=True))
    for bond in atoms.intra_bonds if hasattr(atoms, "bonds") else ():
        order = int(bond.order) if bond.order in (1, 2, 3) else None
        topology.add_bond(*map(made.get, bond.indices), _BOND_TYPES.get(bond.order), order)
    return topology


def _elements(atoms: AtomGroup) -> list[Element]:
    """MDTraj takes what has no element for a virtual site, and so gives it no mass."""
    symbols = atoms.elements.tolist() if hasattr(atoms, "elements") else [""] * len(atoms)
    known = {symbol: Element.getBySymbol(symbol) for symbol in set(symbols) - {""}}
    return [known.get(symbol, virtual) for symbol in symbols]
