"""Formats that a host reads, but that it cannot be left to recognise or to vouch for."""

from __future__ import annotations

from molrec_bridge.conversion.formats.row import (
    ASE,
    ASE_READER,
    MDANALYSIS,
    MDANALYSIS_READER,
    Format,
)

ROWS = (
    Format(
        ASE,
        "aims-output",
        "FHI-aims output",
        recognises=lambda file: file.suffix == "out" and b"FHI-aims" in file.start,
        reader=ASE_READER,
    ),
    Format(
        ASE,
        "runnerdata",
        "RuNNer input.data",
        recognises=lambda file: file.suffix == "data" and file.start.lstrip().startswith(b"begin"),
        reader=ASE_READER,
    ),
    Format(
        ASE,
        "dmol-arc",
        "DMol3 archive",
        recognises=lambda file: file.suffix == "arc" and file.start.startswith(b"!BIOSYM"),
        reader=ASE_READER,
    ),
    Format(
        MDANALYSIS,
        "ITP",
        "GROMACS topology",
        recognises=lambda file: file.suffix == "top" and not file.start.startswith(b"%VERSION"),
        reader=MDANALYSIS_READER,
    ),
    Format(
        MDANALYSIS,
        "XML",
        "HOOMD XML",
        recognises=lambda file: file.suffix == "xml" and b"<hoomd_xml" in file.start,
        reader=MDANALYSIS_READER,
    ),
)
