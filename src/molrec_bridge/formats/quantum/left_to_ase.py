"""Files that ASE reads, but that it cannot be left to recognise or to vouch for."""

from __future__ import annotations

import re

from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, Format, Omission, Sample


def _is_pw_input(file: Sample) -> bool:
    """It begins with a namelist. An output may quote its input, but begins otherwise."""
    comments = r"(?:[ \t]*(?:[!#].*)?\n)*"
    begins = re.match(r"(?i)" + comments + r"[ \t]*&(control|system)\b", file.text)
    return bool(begins and re.search(r"(?im)^[ \t]*ATOMIC_(SPECIES|POSITIONS)", file.text))


PW_INPUT = Format(
    ASE,
    "espresso-in",
    "Quantum ESPRESSO pw.x input",
    suffixes=("pwi",),
    recognises=_is_pw_input,
    precedence=-1,
    reader=AseSource,
    omissions=(Omission("velocities", rb"(?i)^\s*ATOMIC_VELOCITIES"),),
    checked_by="tests/formats/quantum/test_outputs.py::test_a_pw_input_is_told_by_its_content",
    note="It is told from FHI-aims's `geometry.in` by its content.",
)
RUNNER = Format(
    ASE,
    "runnerdata",
    "RuNNer 2's input.data, which names its columns",
    recognises=lambda file: file.suffix == "data" and file.text.lstrip().startswith("begin"),
    precedence=-1,
    reader=AseSource,
)
DMOL_ARCHIVE = Format(
    ASE,
    "dmol-arc",
    "DMol3 archive",
    recognises=lambda file: file.suffix == "arc" and file.text.startswith("!BIOSYM"),
    precedence=-1,
    reader=AseSource,
)
