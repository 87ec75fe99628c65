"""The table's rows for structure files."""

from __future__ import annotations

import re

from molrec_bridge.conversion.formats.row import MDANALYSIS, MDANALYSIS_READER, Format, Sample


def _is_mmcif(file: Sample) -> bool:
    return file.suffix == "cif" and bool(re.search(rb"(?m)^_(entry\.id|atom_site\.)", file.start))


ROWS = (
    Format(MDANALYSIS, "GRO", "GROMACS GRO", suffixes=("gro",), reader="gro:open_gro"),
    Format(MDANALYSIS, "MMCIF", "PDBx/mmCIF", recognises=_is_mmcif, reader=MDANALYSIS_READER),
)
