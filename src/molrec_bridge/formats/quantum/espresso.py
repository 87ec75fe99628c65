"""The output of Quantum ESPRESSO's pw.x."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from molrec_bridge.formats.contract import ASE, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    bands,
    element_of,
    fix,
    labelled_atoms,
    last_match,
    last_number,
    last_word,
    named_alike,
    reals,
    table,
    vectors,
    voigt,
)
from molrec_bridge.formats.text import decoded, first_bytes
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Settings

# CODATA 2006, with which ASE reads and writes this program's files.
_BOHR, _RYDBERG, _DEBYE = 0.5291772085899999, 13.605691932782346, 0.20819435181122592
#: Rydberg's unit of time, in ps.
_TIME = 4.8377686531714e-5
_BANNER = r" *Program PWSCF"
#: For each smearing: its name, and the share of -TS that the free energy has beyond the energy at
#: zero width. That is 1/n where the error of the free energy grows as the width to the power n.
_SMEARINGS = {
    "gauss": ("gaussian", 1 / 2),
    "fermi": ("fermi-dirac", 1 / 2),
    "marza": ("cold", 1 / 3),
    "methf": ("methfessel-paxton", 1 / 4),
}
#: A pseudopotential may name its functional by the four parts.
_FUNCTIONALS = {
    **dict.fromkeys(("SLA PW PBX PBC", "SLA PW PBE PBE"), "PBE"),
    "SLA PW PSX PSC": "PBESOL",
    "SLA PZ NOGX NOGC": "PZ",
}
_DISPERSION = r"(DFT-D3|Grimme-D2|XDM|TS-vdW|MBD)\)?[\w -]*?(?:[Dd]ispersion|Correction|initiali)"
#: A restart reads its geometry after it has printed that of the input, and does not print it again.
_UNSHOWN_GEOMETRY = r"Atomic positions from file used|New effective cutoffs"


class _Run:
    """What the top of an output says, and the geometry that the run has come to."""

    def __init__(self, top: str) -> None:
        self.alat = last_number(r"celldm\(1\)=", top.partition("crystal axes")[0], _BOHR) or 0.0
        top = re.split("Self-consistent Calculation|Band Structure Calculation", top)[0]
        self.cell = reals(table("crystal axes", rf".*a\(\d\) = \({VECTOR}", top, 3)) * self.alat
        count = int(last_number("number of atoms/cell *=", top) or 0)
        site = rf" *\d+ +(\S+) +tau\( *\d+\) = \({VECTOR}"
        sites = table(r"positions \((?:alat|a_0) units\)", site, top, count)
        self.labels = [row[0] for row in sites]
        self.positions = reals(sites) * self.alat
        self.is_shown = not re.search(_UNSHOWN_GEOMETRY, top.partition("crystal axes")[2])
        self.is_fixed = np.zeros((count, 3), bool)
        self.threshold = last_number("convergence threshold *=", top)
        self.timestep: float | None = None
        smearing = last_match(rf"(\S+) (?:smearing|broad\.).*\(Ry\) *= *({NUMBER})", top)
        name, self.share = _SMEARINGS[smearing[1][:5].lower()] if smearing else ("none", 0.0)
        self.settings = _settings(top) | Settings(
            smearing="tetrahedron" if "tetrahedron" in top.lower() else name,
            smearing_width=float(smearing[2]) * _RYDBERG if smearing else None,
        )
        self.kpoints = self.weights = np.empty(0)

    def follow(self, text: str) -> None:
        """Take in the cell, the positions or the k-points that a section gives."""
        card = text.partition("\n")[0].lower()
        if card.startswith("cell_parameters"):
            alat = last_number("alat *=", card, _BOHR) or self.alat
            self.cell = reals(table(r"\ACELL", VECTOR, text, 3)) * _length(card, alat)
        elif card.startswith("atomic_positions"):
            rows = table(r"\AATOMIC", rf" *\S+ {VECTOR}(.*)", text, len(self.labels))
            numbers = reals(row[:3] for row in rows)
            scale = self.cell if "crystal" in card else np.eye(3) * _length(card, self.alat)
            self.positions, self.is_shown = numbers @ scale, True
            self.is_fixed = np.array([row[3].split() or ["1"] * 3 for row in rows]) == "0"
        point = rf" *k\( *\d+\) = \({VECTOR}\), wk = *({NUMBER})"
        if rows := table(r"cart\. coord\. in units 2pi/a", point, text):
            self.kpoints = reals(row[:3] for row in rows) @ self.cell.T / self.alat
            self.weights = np.array([float(row[3]) for row in rows])
        self.timestep = last_number("Time step *=", text, _TIME) or self.timestep


def _length(card: str, alat: float) -> float:
    return _BOHR if "bohr" in card else 1.0 if "angstrom" in card else alat


def _settings(top: str) -> Settings:
    files = re.findall(r"PseudoPot\. # *\d+ for (\S+) +read from file:?\s+(\S+)", top)
    hubbard = re.findall(rf"(?m)^ *U\((\w+)-\w+\) *= *({NUMBER})", top)
    functional = last_word(r"Exchange-correlation *= *([^(\n]*)", top) or ""
    parts = " ".join(re.findall(r"\w+", functional.upper()))
    name = _FUNCTIONALS.get(parts, functional.strip().upper())
    for what, value in re.findall(rf"EXX (fraction|Screening) .*?changed: *({NUMBER})", top):
        name += f" {what.upper()} {float(value):g}"
    points = last_word(r"number of k points= *(\d+)", top)
    return Settings(
        functional=name,
        dispersion=last_word(_DISPERSION, top),
        hubbard_u={element_of(label): float(value) for label, value in hubbard},
        cutoff=last_number("kinetic-energy cutoff *=", top, _RYDBERG),
        kpoints=points and f"{points} points",
        pseudopotentials={element_of(label): os.path.basename(path) for label, path in files},
    )


class EspressoSource(OutputSource):
    program = "espresso"
    banner = _BANNER
    begins = "CELL_PARAMETERS|ATOMIC_POSITIONS"
    ends = (
        r"JOB DONE|convergence NOT achieved|PWSCF +:.*CPU|End final coordinates\s*\Z"
        # A job may die while it saves its wave functions, when the last label is out.
        r"|total +stress.*\n(.*\n){3}|Total force.*\s+Writing"
    )

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        run, step = None, None
        for text in sections:
            if step is not None:
                if text.startswith("ATOMIC_POSITIONS") and "time" in step.atoms.info:
                    # With a fixed cell, these follow the positions that the step moves on to.
                    _note_motion(step, text.partition("Self-consistent Calculation")[0])
                yield step
                step = None
            if re.match(_BANNER, text):
                self._version = last_word(r"\A *Program PWSCF +v\.? *(\S+)", text)
                run = _Run(text) if "crystal axes" in text else None
            if run is None:
                continue
            run.follow(text)
            if run.is_shown:
                step = _step(run, text)
            else:
                self.job.notices.lost(
                    f"{self.name} restarts from a geometry that it does not print, "
                    "so its first step is left out"
                )
        if step is not None:
            yield step


def _step(run: _Run, text: str) -> Step:
    atoms = labelled_atoms(run.labels, run.positions, run.cell)
    fix(atoms, run.is_fixed)
    # A hybrid's earlier cycles have energies too, the first of them that of a semilocal functional.
    final = last_match(rf"^!+ +total energy *= *({NUMBER})", text)
    after = text[final.end() :] if final else ""
    is_unfinished = "go back to refine" in after
    if "convergence NOT achieved" in text or is_unfinished:
        return Step(atoms, {}, run.settings, converged=False)
    if final is None:
        return Step(atoms, {}, run.settings, electronic=_electronic(run, text, "band structure"))
    free_energy = float(final[1]) * _RYDBERG
    entropy_term = last_number(r"smearing contrib\. \(-TS\) *=", text, _RYDBERG) or 0.0
    force = rf" *atom +\d+ type +\d+ +force ={VECTOR}"
    stress = vectors(r"total +stress", VECTOR, after, 3, -_RYDBERG / _BOHR**3)
    results = {
        "energy": free_energy - run.share * entropy_term,
        "free_energy": free_energy,
        "forces": vectors("Forces acting on atoms", force, after, len(atoms), _RYDBERG / _BOHR),
        "stress": voigt(stress),
        "dipole": _dipole(text),
        **_moments(text, len(atoms)),
    }
    # With scf_must_converge=.false., pw.x says that it converged whether it did or not.
    accuracy = last_number("estimated scf accuracy *<", text)
    converged = None
    if accuracy is not None and run.threshold is not None:
        converged = accuracy <= 1.05 * run.threshold  # which is printed with two digits
    step = Step(atoms, results, run.settings, converged, _electronic(run, text, "self-consistent"))
    _note_dynamics(step, run, after)
    return step


def _dipole(text: str) -> Array | None:
    axis = last_word(r"Computed dipole along edir\((\d)", text)
    size = last_word(rf"^ *Dipole .*?({NUMBER}) Debye", text)
    return np.eye(3)[int(axis) - 1] * float(size) * _DEBYE if axis and size else None


def _moments(text: str, count: int) -> dict[str, Any]:
    """Each is one number, or three in a non-collinear run."""
    moments: dict[str, Any] = {}
    if total := last_word(r"total magnetization *=(.*)Bohr", text):
        values = np.array(re.findall(NUMBER, total), float)
        moments["magmom"] = values if len(values) == 3 else float(values[0])
    if rows := table("Magnetic moment per site", rf".*magn[:=] *({NUMBER})", text, count):
        moments["magmoms"] = np.array(rows, float).ravel()
    elif rows := re.findall(rf"atom number.*\n.*charge :.*\n *magnetization :{VECTOR}", text):
        moments["magmoms"] = reals(rows[-count:])
    return moments


def _electronic(run: _Run, text: str, calculation: str) -> dict[str, Any]:
    """The eigenvalues, which pw.x prints only for fewer than 100 k-points."""
    _, is_there, text = text.rpartition(f"End of {calculation} calculation")
    if not is_there:
        return {}
    level = last_number(r"Fermi energy is|highest occupied.*\(ev\):", text)
    electronic: dict[str, Any] = {} if level is None else {"efermi": level}
    blocks = re.findall(r"bands \(ev\):\s*\n((?:[-\d. ]+\n)+)", text)
    values = [np.array(re.findall(NUMBER, block), float) for block in blocks]
    points = len(values) // (2 if "SPIN DOWN" in text else 1)
    if 0 < points <= len(run.weights):
        by_spin = [values[start : start + points] for start in range(0, len(values), points)]
        electronic["ibzkpts"] = run.kpoints[:points]
        electronic["kpts"] = bands(run.weights[:points].tolist(), by_spin)
    return electronic


def _note_dynamics(step: Step, run: _Run, text: str) -> None:
    entry = last_match(rf"Entering Dynamics([:;]) +it\w* *= *(\d+)\s+time *= *({NUMBER})", text)
    if entry is None:
        return
    number, time = int(entry[2]) - 1, float(entry[3])
    if run.timestep is not None:
        time = number * run.timestep
    elif entry[1] == ":":  # with a fixed cell, it prints the time that the step moves on to
        time *= number / (number + 1)
    step.note(step=number, time=time)
    _note_motion(step, text)


def _note_motion(step: Step, text: str) -> None:
    step.note(
        ke=last_number(r"\(Ekin\) *=|Ekin =", text, _RYDBERG),
        temp=last_number(r"^ *temperature *=|Ry +T =", text),
        etotal=last_number(r"\(const\) *=|K +Etot =", text, _RYDBERG),
    )


def _input_names(path: str) -> list[str]:
    stated = re.findall(r"Reading input from (\S+)", decoded(first_bytes(path)))
    return stated + named_alike("", ".in", ".inp", ".pwi")(path)


PW_OUTPUT = Format(
    ASE,
    "espresso-out",
    "Quantum ESPRESSO pw.x output",
    suffixes=("pwo",),
    recognises=lambda file: re.search(f"(?m)^{_BANNER}", file.text) is not None,
    reader=EspressoSource,
    covers=_input_names,
    checked_by="tests/engines/test_quantum_runs.py::test_pw_x_agrees_with_its_own_xml",
    checked_against="the XML files of pw.x 7.5",
)
