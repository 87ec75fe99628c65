"""The main output of CP2K. It prints the atoms once, so the frames of a run are in other files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    element_of,
    labelled_atoms,
    last_match,
    last_number,
    last_word,
    reals,
    rotation,
    table,
    vectors,
    voigt,
)
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Settings
from molrec_bridge.model.units import factor

BANNER = r" *CP2K\| version string"
ENERGY = r"ENERGY\| Total FORCE_EVAL.*[\])]:?"
#: In an output, or in a restart file.
CHANGING_CELL = r"(?i)(Ensemble type|ENSEMBLE) +(NP|MSST)|(Run type|RUN_TYPE) +CELL_OPT"


@dataclass
class Top:
    """What an output says before its first result."""

    version: str | None = None
    settings: Settings = field(default_factory=lambda: Settings())
    #: The charge and the multiplicity.
    state: dict[str, int] = field(default_factory=dict)
    cell: Array | None = None
    periodic: tuple[bool, ...] = (True, True, True)
    #: The element, position and mass of each atom, unless the print level is low.
    atoms: list[tuple[str, ...]] = field(default_factory=list)


def read_top(text: str) -> Top:
    state = {
        name.lower(): int(value)
        for name, value in re.findall(r"DFT\| (Charge|Multiplicity) +(-?\d+)", text)
    }
    axes = last_word(r"CELL\| Periodicity +(\w+)", text) or "XYZ"
    atom = rf" *\d+ +\d+ +(\S+) +\d+ {VECTOR} +{NUMBER} +({NUMBER})"
    return Top(
        last_word(r"version string: +CP2K version (\S+)", text),
        _settings(text),
        state,
        _cell(text),
        tuple(axis in axes for axis in "XYZ"),
        table(r"(?i)ATOMIC COORDINATES IN angstrom", atom, text),
    )


def _cell(text: str) -> Array | None:
    """The vectors have three decimals, and so give only the axes. Lengths and angles have six."""
    from ase.geometry import cellpar_to_cell

    rows = re.findall(rf"CELL\| Vector \w \[angstrom\]:{VECTOR}.*= *({NUMBER})", text)[:3]
    angles = re.findall(rf"CELL\| Angle.*: *({NUMBER})", text)[:3]
    if len(rows) < 3 or len(angles) < 3:
        return None
    coarse = reals(row[:3] for row in rows)
    cell: Array = cellpar_to_cell([float(word) for word in (*(row[3] for row in rows), *angles)])
    cell[2] *= [1, 1, np.sign(np.linalg.det(coarse))]
    return cell if np.allclose(cell, coarse, rtol=0, atol=6e-4) else cell @ rotation(cell, coarse)


def _settings(text: str) -> Settings:
    from ase.units import Hartree, kB

    kinds = re.split(r"\d+\. Atomic kind: +", text)[1:]

    def by_element(pattern: str) -> dict[str, str]:
        named = ((kind.split()[0], last_word(pattern, kind)) for kind in kinds)
        return {_element(kind): name for kind, name in named if name}

    # Of the variants of PBE, only the reference on the next line tells.
    named = re.findall(r"(?i)FUNCTIONAL\| (\S+): *\n(?: *FUNCTIONAL\| (revPBE|PBEsol))?", text)
    parts = dict.fromkeys(variant or name for name, variant in named)
    dispersion = last_word(r"vdW POTENTIAL\| +(DFT-D\S+)", text)
    hubbard = by_element(r"U\(eff\) = .*\[eV\]: +(\S+)")
    exact = last_number(r"HFX_INFO\| Fraction.*:", text)
    mesh = last_word(r"BRILLOUIN\| K-Point grid +(.*)", text)
    temperature = last_number(r"Electronic temperature \[K\]:", text)
    is_dft = "DFT|" in text
    return Settings(
        functional="+".join([*parts, *([f"{exact:g}HF"] if exact else [])]).upper(),
        dispersion=f"{dispersion}BJ" if "BJ Damping" in text else dispersion,
        hubbard_u={element: float(value) for element, value in hubbard.items()},
        basis=by_element(r"^ +Orbital Basis Set +(\S+)"),
        cutoff=last_number(r"QS\| Density cutoff \[a\.u\.\]:", text, Hartree),
        kpoints="x".join(mesh.split()) if mesh else "1x1x1" if is_dft else None,
        smearing="fermi-dirac" if temperature else "none" if is_dft else None,
        smearing_width=temperature and temperature * kB,
        pseudopotentials=by_element(r"Potential information for +(\S+)"),
    )


def _element(kind: str) -> str:
    """A kind may have any name."""
    try:
        return element_of(kind)
    except ValueError:
        return kind


def has_converged(text: str) -> bool | None:
    """Of the last SCF in the text. An outer loop has the last word."""
    found = last_match(r"SCF (?:run|loop) (converged|NOT converged|FAILED)|Leaving inner SCF", text)
    return None if found is None else found[1] == "converged"


class Cp2kOutput(OutputSource):
    program = "cp2k"
    banner = BANNER
    # Forces and stress come between an energy and whatever begins the next.
    begins = r" *MD_INI\| MD init| *MD\| Step number| *OPTIMIZATION STEP:"
    ends = r"PROGRAM ENDED AT|T I M I N G|SCF run NOT converged"

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        first: str | None = None
        for text in sections:
            if re.match(BANNER, text):
                first = text
            elif first is not None:
                first += text
            if first is not None and (re.search(ENERGY, first) or has_converged(first) is False):
                yield self._step(first)
                first = None

    def _step(self, text: str) -> Step:
        top = read_top(text)
        self._version = top.version
        project = last_word(r"Project name +(\S+)", text)
        advice = f"give it together with its trajectory, such as {project}-pos-1.xyz"
        if not top.atoms:
            raise InputError(
                f"{self.name} has no positions; {advice}, or run it with PRINT_LEVEL MEDIUM"
            )
        if not re.search(r"Run type +(ENERGY|WAVEFUNCTION_OPT|WFN_OPT)", text):
            self.job.notices.lost(f"{self.name} has the positions of its first step only; {advice}")
        positions = reals(row[1:4] for row in top.atoms)
        atoms = labelled_atoms([row[0] for row in top.atoms], positions, top.cell)
        atoms.pbc &= top.periodic
        if energy := re.search(ENERGY, text):
            following = re.split("SCF WAVEFUNCTION OPT|ENERGY\\| Total", text[energy.end() :])[0]
            text = text[: energy.end()] + following
        step = Step(atoms, _results(text, len(atoms)), top.settings, has_converged(text))
        step.note(**top.state)
        return step


def _results(text: str, count: int) -> dict[str, Any]:
    from ase.units import Bohr, GPa, Hartree

    energy = last_number(ENERGY, text, Hartree)
    heading = r"ATOMIC FORCES in \[a\.u\.\]|FORCES\| Atomic forces \[hartree/bohr\]"
    force = rf" *(?:FORCES\| +\d+|\d+ +\d+ +\S+) {VECTOR}"
    stress = r"(?:STRESS\| \w+ stress tensor|^ *(?:NUMERICAL )?STRESS TENSOR) \[(\w+)\]"
    # What it calls stress has the sign of a pressure.
    unit = -factor(last_word(stress, text) or "GPa", "GPa") * GPa
    return {
        "energy": energy,
        "free_energy": energy,
        "forces": vectors(heading, force, text, count, Hartree / Bohr),
        "stress": voigt(vectors(stress, rf" *(?:STRESS\|)? +[xyzXYZ] {VECTOR}", text, 3, unit)),
    }


CP2K_OUTPUT = Format(
    OWN,
    "cp2k-out",
    "CP2K output",
    recognises=lambda file: re.search(f"(?m)^{BANNER}", file.text) is not None,
    reader=Cp2kOutput,
    checked_by="tests/formats/cp2k/test_cp2k.py::test_an_output_has_the_labels_of_the_run_files",
    checked_against="the trajectory files of CP2K 2024.2",
)
