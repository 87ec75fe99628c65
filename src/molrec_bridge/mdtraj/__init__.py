"""MDTraj and MolRec: a record as an `mdtraj.Trajectory`, with its topology."""

from molrec_bridge.errors import how_to_install

try:
    import mdtraj as _mdtraj  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"molrec_bridge.mdtraj needs MDTraj; {how_to_install('mdtraj')}", name="mdtraj"
    ) from error

from molrec_bridge.mdtraj.loading import iterload, load

__all__ = ["iterload", "load"]
