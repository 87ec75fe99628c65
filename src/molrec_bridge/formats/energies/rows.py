"""The table's rows for energy files."""

from __future__ import annotations

import re

from molrec_bridge.formats.lammps.rows import is_log
from molrec_bridge.formats.row import OWN, Extra, Format, Sample

_EDR_MAGIC = (-55555).to_bytes(4, "big", signed=True)
_TESTS = "tests/formats/test_energy_files.py"


def _is_mdout(file: Sample) -> bool:
    return bool(re.search(rb"(?mi)^[ \t]+Amber +\d+ +(SANDER|PMEMD)\b", file.start[:2000]))


LAMMPS_LOG = Format(
    OWN,
    "lammps-log",
    "LAMMPS log",
    patterns=("LOG.LAMMPS*",),
    recognises=is_log,
    reader="energies.lammps_log:LogSource",
    checked_by="tests/engines/test_lammps_runs.py::test_each_thermo_style_gives_what_lammps_computed",
    note="Thermo output as observables. Gives its unit style and times to dumps beside it.",
)

ROWS = (
    Format(
        OWN,
        "edr",
        "GROMACS energy file",
        suffixes=("edr",),
        recognises=lambda file: file.start.startswith(_EDR_MAGIC),
        reader="energies.edr:EdrSource",
        extra=Extra("edr", "pyedr"),
        checked_by="tests/engines/test_gromacs_energies.py::test_edr_and_xvg_agree_with_gmx_energy",
        note="Observables only.",
    ),
    Format(
        OWN,
        "xvg",
        "GROMACS .xvg table",
        suffixes=("xvg",),
        reader="energies.xvg:XvgSource",
        checked_by=f"{_TESTS}::test_xvg_legends_units_and_nanoseconds",
        note="Observables only.",
    ),
    LAMMPS_LOG,
    Format(
        OWN,
        "mdout",
        "Amber output",
        suffixes=("mdout",),
        patterns=("MDOUT",),
        recognises=_is_mdout,
        reader="energies.mdout:MdoutSource",
        checked_by=f"{_TESTS}::test_mdout_averages_and_fluctuations_are_not_samples",
        note="Observables only.",
    ),
)
