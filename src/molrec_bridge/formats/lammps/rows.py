"""The table's rows for LAMMPS's files."""

from __future__ import annotations

import re

from molrec_bridge.formats.row import OWN, Format, Sample


def is_log(file: Sample) -> bool:
    """A log that the `log` command began has no banner, and is known by its first table."""
    banner = rb"\s*LAMMPS \(\d+ \w+ \d{4}[^)\n]*\)\s"
    table = rb"(?m)^(Per MPI rank memory allocation \(|Memory usage per processor =)"
    return bool(re.match(banner, file.start) or re.search(table, file.start))


def _is_data_file(file: Sample) -> bool:
    counts = (rb"(?m)^\s*\d+\s+atom types", rb"(?m)^\s*\d+\s+atoms")
    # A log reports the same counts as it reads a data or restart file.
    return not is_log(file) and all(re.search(count, file.start) for count in counts)


LAMMPS_DUMP = Format(
    OWN,
    "lammps-dump",
    "LAMMPS dump",
    aliases=("lammps-dump-text",),
    suffixes=("lammpstrj", "lammpsdump", "dump"),
    recognises=lambda file: file.start.lstrip().startswith(b"ITEM:"),
    reader="lammps.dump:DumpSource",
    checked_by="tests/engines/test_lammps_runs.py::"
    "test_a_joined_restart_has_lammps_own_thermo_and_displacements",
)
LAMMPS_DATA = Format(
    OWN,
    "lammps-data",
    "LAMMPS data file",
    suffixes=("data", "lmp"),
    recognises=_is_data_file,
    reader="lammps.data:DataSource",
    writer="lammps.exporting:write_data_file",
    checked_by="tests/engines/test_lammps_data_files.py::test_samples_have_the_same_energies",
)

ROWS = (LAMMPS_DUMP, LAMMPS_DATA)
