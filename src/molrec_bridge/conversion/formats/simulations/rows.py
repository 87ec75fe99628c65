"""The table's rows for the files of other simulation programs."""

from __future__ import annotations

from molrec_bridge.conversion.formats.row import MDANALYSIS, MDANALYSIS_READER, Format, Sample


def _is_lammps_dcd(file: Sample) -> bool:
    return file.start[4:8] == b"CORD" and b"Written by LAMMPS" in file.start[:300]


ROWS = (
    Format(
        MDANALYSIS,
        "LAMMPS",
        "DCD written by LAMMPS",
        recognises=_is_lammps_dcd,
        reader=MDANALYSIS_READER,
        bare=True,
    ),
)
