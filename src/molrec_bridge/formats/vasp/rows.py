"""The table's rows for VASP's files, and for cube files."""

from __future__ import annotations

import re

from molrec_bridge.formats.row import ASE, OWN, Format, Sample

_TESTS = "tests/formats/test_vasp.py::"


def _is_outcar(file: Sample) -> bool:
    """VASP's standard output names the version too, but not on its first line."""
    return re.match(rb"\s*vasp\.\d", file.start) is not None and b"POTCAR:" in file.start


def _is_xdatcar(file: Sample) -> bool:
    return re.match(rb"(.*\n){6,9}Direct configuration=", file.start) is not None


CUBE = Format(
    OWN,
    "cube",
    "Gaussian cube",
    suffixes=("cube", "cub"),
    reader="volumetric:CubeSource",
    writer="volumetric:write_cube",
)
CHGCAR = Format(
    OWN,
    "chgcar",
    "VASP charge density",
    suffixes=("chgcar", "chg"),
    patterns=("*CHGCAR*", "*PARCHG*", "*AECCAR*", "CHG", "CHG[._-]*"),
    reader="vasp.chgcar:ChgcarSource",
    writer="vasp.chgcar:write_chgcar",
    checked_by=_TESTS + "test_a_non_collinear_density_keeps_each_grid_and_its_augmentation",
    note="With collinear or non-collinear magnetisation, and the augmentation of each grid.",
)

ROWS = (
    CUBE,
    CHGCAR,
    Format(
        ASE,
        "vasp-xml",
        "VASP vasprun.xml",
        recognises=lambda file: (
            re.search(rb"(?m)^\s*<modeling>", file.start[:200]) is not None
            or (file.suffix == "xml" and b"<modeling>" in file.start)
        ),
        reader="vasp.vasprun:VasprunSource",
        checked_by=_TESTS + "test_vasprun_has_its_machine_learned_steps",
        note="Steps of a machine-learned force field are marked `machine_learned`.",
    ),
    Format(
        ASE,
        "vasp-out",
        "VASP OUTCAR",
        patterns=("*OUTCAR*",),
        recognises=_is_outcar,
        reader="vasp.outcar:OutcarSource",
        checked_by=_TESTS + "test_a_calculated_step_replaces_its_prediction",
        note="Steps of a machine-learned force field are marked `machine_learned`. "
        "Constraints come from the CONTCAR or POSCAR beside it.",
    ),
    Format(
        ASE,
        "vasp-xdatcar",
        "VASP XDATCAR",
        patterns=("*XDATCAR*",),
        recognises=_is_xdatcar,
        reader="vasp.xdatcar:XdatcarSource",
        checked_by=_TESTS + "test_the_layouts_of_xdatcar",
        note="The configuration number is the step.",
    ),
    Format(
        ASE,
        "vasp",
        "VASP POSCAR and CONTCAR",
        suffixes=("poscar",),
        patterns=("*POSCAR*", "*CONTCAR*", "*CENTCAR*"),
        reader="vasp.structures:PoscarSource",
        checked_by=_TESTS + "test_a_vasp_4_poscar_takes_its_species_from_the_run",
        note="Without a line of species, they come from the POTCAR or OUTCAR beside it.",
    ),
)
