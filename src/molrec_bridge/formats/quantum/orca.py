"""The output of ORCA."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from molrec_bridge.formats.contract import ASE, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    labelled_atoms,
    last_match,
    last_number,
    last_word,
    named_alike,
    reals,
    table,
    vectors,
)
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Settings

_BANNER = r" *\* O   R   C   A \*"
_GEOMETRY = r"CARTESIAN COORDINATES \(ANGSTROEM\)"
_ENERGY = r"FINAL SINGLE POINT ENERGY(?= +-?\d)"
_GRADIENT = r"^(CARTESIAN GRADIENT( \(NUMERICAL\))?|The final MP2 gradient) *$"
_FAILURE = r"SCF NOT CONVERGED|not fully converged|wavefunction IS NOT FULLY CONVERGED"
# The output names a functional only by its parts, so its name is picked from the input's keywords.
_METHOD = (
    r"(?<!\S)([RU]?HF(?:-3C)?|BP|[^\s/]*"
    r"(?:LYP|PBE|TPSS|SCAN|B97|M06|P86|PW91|B95|MP2|CCSD|XTB|LDA)[^\s/]*)(?!\S)"
)


class OrcaSource(OutputSource):
    program = "orca"
    banner = _BANNER
    begins = rf"{_GEOMETRY}|.*\$ +JOB NUMBER"
    ends = rf"ORCA TERMINATED NORMALLY|ORCA GEOMETRY RELAXATION STEP|{_FAILURE}"

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        jobs, settings = [Settings()], Settings()
        state: dict[str, int] = {}
        for text in sections:
            if re.match(_BANNER, text):
                self._version = last_word(r"Program Version (\S+)", text)
                jobs = _jobs(text)
                settings = jobs[0]
            elif job := re.match(r".*JOB NUMBER +(\d+)", text):
                settings = jobs[min(int(job[1]), len(jobs)) - 1]
            for key, label in (("charge", "Total Charge +Charge"), ("multiplicity", " Mult")):
                if (value := last_number(rf"{label} +\.+", text)) is not None:
                    state[key] = int(value)
            if re.match(_GEOMETRY, text):
                if later := list(re.finditer(_ENERGY, text))[1:]:
                    self.job.notices.lost(
                        f"{self.name} has energies without a geometry of their own"
                    )
                    text = text[: later[0].start()]
                step = _step(text, settings, state.get("charge", 0))
                step.note(**state)
                yield step


def _jobs(top: str) -> list[Settings]:
    """The settings of each job in the copy of the input."""
    inputs = re.split(r"(?i)\$new_job", top)
    basis = last_word(r"utilizes the basis: (\S+)", top) if len(inputs) == 1 else None
    lines = (re.findall(r"(?m)^\| *\d+> *!([^#\n]*)", text) for text in inputs)
    return [
        Settings(
            functional=last_word(_METHOD, keywords),
            dispersion=last_word(r"(?<!\S)(D[234]\w*)", keywords),
            basis=basis,
        )
        for keywords in (" ".join(each).upper() for each in lines)
    ]


def _step(text: str, settings: Settings, charge: int) -> Step:
    from ase.units import Bohr, Hartree

    rows = table(rf"\A{_GEOMETRY}", rf" *(\S+) {VECTOR}", text)
    # A colon marks an atom that has only its basis functions.
    atoms = labelled_atoms(["X" if ":" in row[0] else row[0] for row in rows], reals(rows))
    energy = last_number(_ENERGY, text, Hartree)
    # The gradient of the state that is followed comes before those of other states.
    first = re.search(_GRADIENT, text, re.MULTILINE)
    following = "" if first is None else "gradient" + text[first.end() :]
    row = rf" *\d+[ A-Za-z>]*:{VECTOR}"
    results = {
        "energy": energy,
        "free_energy": energy,
        "forces": vectors(r"\Agradient", row, following, len(atoms), -Hartree / Bohr),
        "dipole": _dipole(text, charge),
    }
    converged = False if re.search(_FAILURE, text) else "SCF CONVERGED" in text or None
    return Step(atoms, results, settings, converged)


def _dipole(text: str, charge: int) -> Array | None:
    """About the origin, where ORCA gives it about the centre of mass."""
    from ase.units import Bohr

    found = last_match(rf"Total Dipole Moment *:{VECTOR}", text)
    if found is None:
        return None
    dipole: Array = reals([found.groups()])[0]
    if centre := last_word(r"origin for moment calculation.*= *\((.*)\)", text):
        dipole += charge * reals([re.findall(NUMBER, centre)])[0]
    return np.asarray(dipole * Bohr)


ORCA_OUTPUT = Format(
    ASE,
    "orca-output",
    "ORCA output",
    recognises=lambda file: re.search(f"(?m)^{_BANNER}", file.text) is not None,
    reader=OrcaSource,
    covers=named_alike(".xyz", "_trj.xyz"),
    checked_by="tests/formats/quantum/test_molecular_codes.py::test_an_orca_scan_gives_each_point",
    checked_against="cclib's geometries and gradients",
)
