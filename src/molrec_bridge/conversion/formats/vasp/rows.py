"""The table's rows for VASP's files, and for cube files."""

from __future__ import annotations

from molrec_bridge.conversion.formats.row import ASE, ASE_READER, OWN, Format

CUBE = Format(
    OWN,
    "cube",
    "Gaussian cube",
    suffixes=("cube", "cub"),
    reader="volumetric:GridSource",
    writer="writers:as_grid",
)
CHGCAR = Format(
    OWN,
    "chgcar",
    "VASP charge density",
    suffixes=("chgcar", "chg"),
    patterns=("*CHGCAR*", "*PARCHG*", "*AECCAR*", "CHG", "CHG[._-]*"),
    reader="volumetric:GridSource",
    writer="writers:as_grid",
)

ROWS = (
    CUBE,
    CHGCAR,
    Format(
        ASE,
        "vasp-xml",
        "VASP vasprun.xml",
        recognises=lambda file: file.suffix == "xml" and b"<modeling>" in file.start,
        reader=ASE_READER,
    ),
)
