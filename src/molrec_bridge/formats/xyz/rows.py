"""The table's row for the XYZ family."""

from __future__ import annotations

from molrec_bridge.formats.row import ASE, ASE_WRITER, Format

ROWS = (
    Format(
        ASE,
        "extxyz",
        "XYZ and extended XYZ",
        suffixes=("xyz", "extxyz"),
        reader="xyz.source:XyzSource",
        writer=ASE_WRITER,
        checked_by="tests/formats/test_xyz.py::test_comment_lines",
        note="As ASE, MACE, GPUMD, QUIP, OVITO, i-PI, CP2K and LAMMPS write it, in stated units.",
    ),
)
