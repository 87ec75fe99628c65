"""ASE's `Atoms` as MolRec frames, and a drop-in for `ase.io.Trajectory`."""

from molrec_bridge.ase.decoder import to_atoms
from molrec_bridge.ase.encoder import to_frame
from molrec_bridge.ase.trajectory import Trajectory

__all__ = ["Trajectory", "to_atoms", "to_frame"]
