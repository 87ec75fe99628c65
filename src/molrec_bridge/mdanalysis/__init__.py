"""MDAnalysis and MolRec. Importing this registers the `MREC` format and the `ASE` converter."""

from molrec_bridge.mdanalysis.reader import MRECParser, MRECReader
from molrec_bridge.mdanalysis.results import load_density, save_results
from molrec_bridge.mdanalysis.universes import ASEConverter, groups, save, universe
from molrec_bridge.mdanalysis.writer import MRECFrameWriter, MRECWriter

__all__ = [
    "ASEConverter",
    "MRECFrameWriter",
    "MRECParser",
    "MRECReader",
    "MRECWriter",
    "groups",
    "load_density",
    "save",
    "save_results",
    "universe",
]
