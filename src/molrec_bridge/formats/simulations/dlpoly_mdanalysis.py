"""DL_POLY's files as MDAnalysis reads them, for `--engine mdanalysis`."""

from __future__ import annotations

from collections.abc import Iterator

from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.model import Parts
from molrec_bridge.model.quantities import FORCE


class DlPolyUniverseSource(MDAnalysisSource):
    """MDAnalysis takes forces in 10 J/mol/Å to be in kJ/mol/Å."""

    def read(self, frames: slice) -> Iterator[Parts]:
        for parts in super().read(frames):
            atoms = parts.state["atoms"]
            atoms.update({name: atoms[name] / 100 for name in FORCE if name in atoms})
            yield parts
