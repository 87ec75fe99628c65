"""Formats that a host reads, but that it cannot be left to recognise or to vouch for."""

from __future__ import annotations

import re

from molrec_bridge.formats.row import (
    ASE,
    ASE_READER,
    MDANALYSIS,
    MDANALYSIS_READER,
    Format,
    Omission,
    Sample,
)

_TESTS = "tests/formats/test_other_formats.py::"


def _is_aims_output(file: Sample) -> bool:
    signs = (b"FHI-aims", b"| Number of spin channels ")
    return file.suffix == "out" and any(sign in file.start for sign in signs)


def _is_pw_input(file: Sample) -> bool:
    """It begins with a namelist. An output may quote its input, but begins otherwise."""
    comments = rb"(?:[ \t\r]*(?:[!#].*)?\n)*"
    begins = re.match(rb"(?i)" + comments + rb"[ \t]*&(control|system)\b", file.start)
    return bool(begins and re.search(rb"(?im)^[ \t]*ATOMIC_(SPECIES|POSITIONS)", file.start))


ROWS = (
    Format(
        ASE,
        "aims-output",
        "FHI-aims output",
        recognises=_is_aims_output,
        reader="aims:AimsSource",
        checked_by=_TESTS + "test_aims_velocities_give_the_kinetic_energy_that_it_prints",
        note="A run that was killed gives its whole steps.",
    ),
    Format(
        ASE,
        "espresso-in",
        "Quantum ESPRESSO pw.x input",
        suffixes=("pwi",),
        recognises=_is_pw_input,
        reader=ASE_READER,
        omissions=(Omission("velocities", rb"(?i)^\s*ATOMIC_VELOCITIES"),),
        checked_by=_TESTS + "test_a_pw_input_is_told_by_its_content",
        note="It is told from FHI-aims's `geometry.in` by its content.",
    ),
    Format(
        ASE,
        "castep-md",
        "CASTEP molecular dynamics",
        reader=ASE_READER,
        frame_marker=rb"<-- E",
    ),
    Format(ASE, "castep-geom", "CASTEP optimisation", reader=ASE_READER, frame_marker=rb"<-- E"),
    Format(
        ASE,
        "proteindatabank",
        "PDB, with `--engine ase`",
        reader=ASE_READER,
        omissions=(Omission("bonds", rb"\nCONECT"),),
        frame_marker=rb"^MODEL ",
    ),
    Format(
        ASE,
        "gromacs",
        "GRO, with `--engine ase`",
        reader=ASE_READER,
        omissions=(Omission("a time", rb"\bt= *\d"),),
    ),
    Format(
        MDANALYSIS,
        "XYZ",
        "XYZ, with `--engine mdanalysis`",
        reader=MDANALYSIS_READER,
        omissions=(
            Omission("a cell", rb"(?i)Lattice *=|CELL[(\[{]"),
            Omission("i-PI's units", rb"(positions|velocities|forces|momenta|centroid)\{"),
            Omission("steps in its comments", rb"^ *i = +\d+,|Timestep: *\d|Step: *\d"),
            Omission("the keys and columns of extended XYZ", rb"(?i)Properties *="),
        ),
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
