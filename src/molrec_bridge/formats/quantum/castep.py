"""CASTEP's main output, and its .md and .geom trajectories."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from molrec_bridge.formats.contract import ASE, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    StepSource,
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
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Settings
from molrec_bridge.model.units import factor

_BANNER = r" *\|.*(?:Welcome to|Materials Studio).*CASTEP"
_FORCES = r"^ *\*+ [\w ]*Forces \*+"
_FAILURE = r"has not reached the ground ?state|Reached maximum number of SCF"
_FUNCTIONALS = {
    "Local Density Approximation": "LDA",
    "Perdew Wang (1991)": "PW91",
    "Perdew Burke Ernzerhof": "PBE",
    "revised Perdew Burke Ernzerhof": "RPBE",
    "PBE for solids (2008)": "PBESOL",
}


def _unit(pattern: str, text: str, wanted: str) -> float:
    """The factor from the unit that `pattern` finds, since a run may choose its own."""
    unit = last_word(pattern, text) or wanted
    return factor(re.sub(r"\bA\b", "angstrom", unit), wanted)


def _energy(label: str, text: str) -> float | None:
    found = last_match(rf"(?:{label})[^=\n]*= *({NUMBER}) +(\S+)", text)
    return float(found[1]) * factor(found[2], "eV") if found else None


class CastepSource(OutputSource):
    program = "castep"
    banner = _BANNER
    begins = r" *(?:Unit Cell|Cell Contents) *$| *(?:Starting MD|\w*BFGS: starting) iteration"
    ends = rf"(Finalisation|Total) time +=|finished MD iteration|{_FAILURE}"

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        cell, settings, basis_correction = np.zeros((3, 3)), Settings(), 0.0
        sites: list[tuple[str, ...]] = []
        for text in sections:
            if re.match(_BANNER, text):
                self._version = last_word(r"CASTEP version (\S+)", text)
                settings, sites, basis_correction = Settings(), [], 0.0
            settings = settings | _settings(text)
            lattice = r"Real Lattice\((\w+)\)"
            moved = vectors(lattice, VECTOR, text, 3, _unit(lattice, text, "angstrom"))
            cell = cell if moved is None else moved
            site = rf" *x +(\S+) +\d+ {VECTOR}"
            sites = table("Fractional coordinates of atoms", site, text) or sites
            if not sites:
                continue
            # An SCF after the forces is of displaced atoms, as for phonons.
            if later := re.search(rf"(?m){_FORCES}(?s:.*?)^Final energy", text):
                text = text[: later.end()].removesuffix("Final energy")
            atoms = labelled_atoms([row[0] for row in sites], reals(sites) @ cell, cell)
            energies, basis_correction = _energies(text, basis_correction)
            step = Step(atoms, energies | _populations(text, len(atoms)), settings)
            step.converged = False if re.search(_FAILURE, text) else bool(energies) or None
            _add_forces_and_stress(step, text)
            if "MD Data:" in text:
                _note_dynamics(step, text)
            yield step


def _settings(text: str) -> Settings:
    functional = last_word(r"using functional *: *(.*\S)", text)
    files = last_word(r"Files used for pseudopotentials:\n((?:.*\S.*\n)+)", text) or ""
    mesh = last_word(r"MP grid size for SCF calculation is(.*)", text)
    points = last_word(r"Number of kpoints used = *(\d+)", text)
    scheme = last_word(r"^ *smearing scheme *: *(\S+)", text)
    is_insulator = "Treating system as non-metallic" in text
    stated = Settings(
        functional=functional and _FUNCTIONALS.get(functional, functional.upper()),
        dispersion=last_word(r"SEDC with *: *(.*?) (?:correction|method)", text),
        cutoff=last_number(r"basis set cut-off *:(?=.*eV)|total energy with cut-off of", text),
        kpoints="x".join(mesh.split()) if mesh else points and f"{points} points",
        smearing="none" if is_insulator else scheme and scheme.lower(),
        smearing_width=last_number(r"^ *smearing width *:(?=.*eV)", text),
        pseudopotentials={
            element_of(label): name for label, name in re.findall(r"(?m)^ *(\S+) (\S+) *$", files)
        },
    )
    return cast(Settings, {name: value for name, value in stated.items() if value})


def _energies(text: str, basis_correction: float) -> tuple[dict[str, Any], float]:
    """With the correction for dispersion, which the forces have too.

    An insulator's `energy` also has that for the finite basis, which holds until another is given.
    """
    plain = _energy("^Final energy|^Current total energy", text)
    if plain is None:
        return {}, basis_correction
    corrected = _energy("Dispersion corrected final energy", text)
    dispersion = 0.0 if corrected is None else corrected - plain
    free = _energy("^(?:Final|Current) free energy", text)
    if free is not None:
        at_zero = _energy(r"^NB est\. 0K energy", text) or (plain + free) / 2
        return {"energy": at_zero + dispersion, "free_energy": free + dispersion}, 0.0
    free = plain + dispersion
    if (with_basis := _energy("corrected for finite basis set ", text)) is not None:
        basis_correction = with_basis - free
    return {"energy": free + basis_correction, "free_energy": free}, basis_correction


def _add_forces_and_stress(step: Step, text: str) -> None:
    from ase.units import GPa

    component = rf" *({NUMBER}) *(\(cons'd\))?"
    if rows := table(_FORCES, rf" *\* \S+ +\d+ {component * 3}", text, len(step.atoms)):
        unit = _unit(r"Forces \*.*\n.*\n.*components \((\S+)\)", text, "eV/angstrom")
        step.results["forces"] = reals(row[::2] for row in rows) * unit
        fix(step.atoms, np.array([[bool(mark) for mark in row[1::2]] for row in rows]))
    unit = _unit(r"Stress Tensor \*.*\n.*\n.*components \((\S+)\)", text, "GPa") * GPa
    stress = vectors(r"Stress Tensor \*", rf" *\* +[xyz] {VECTOR}", text, 3, unit)
    step.results["stress"] = voigt(stress)


def _populations(text: str, count: int) -> dict[str, Any]:
    results: dict[str, Any] = {"magmom": last_number(r"Integrated Spin Density *=", text)}
    for heading, prefix in ((r"Atomic Populations", ""), (r"Hirshfeld Analysis", "hirshfeld_")):
        found = last_match(rf"{heading}.*\n.*\n(.*)\n=+\n((?s:.*?))\n=+", text)
        rows = [row.split() for row in found[2].splitlines() if "dn:" not in row] if found else []
        if found and len(rows) == count:
            names = ("charges", "magmoms") if "Spin" in found[1] else ("charges",)
            columns = np.array([row[-len(names) :] for row in rows], float).T
            results |= {prefix + name: column for name, column in zip(names, columns, strict=True)}
    return results


def _note_dynamics(step: Step, text: str) -> None:
    data = text.rpartition("MD Data:")[2]
    step.note(
        time=last_number("time :", data, _unit(rf"time : *{NUMBER} +(\S+)", data, "ps")),
        ke=_energy("Kinetic", data.replace("Energy:", "=")),
        etotal=_energy("Hamilt", data.replace("Energy:", "=")),
        temp=last_number("Temperature:", data),
    )


class CastepTrajectory(StepSource):
    """Frames of tagged lines in atomic units, each after a line with its time or its number."""

    program = "castep"

    def _steps(self) -> Iterator[Step]:
        with open_text(self.path) as lines:
            if not any("END header" in line for line in lines):
                raise ValueError("it has no 'END header'")
            for is_frame, block in itertools.groupby(lines, key=lambda line: bool(line.strip())):
                if is_frame:
                    yield _tagged_step(*block)


def _tagged_step(first: str, *lines: str) -> Step:
    from ase.units import AUT, Bohr, Hartree, fs, kB

    tagged: defaultdict[str, list[list[str]]] = defaultdict(list)
    for line in lines:
        numbers, _, tag = line.partition("<--")
        tagged[tag.strip()].append(numbers.split())
    if not tagged["R"] or len(tagged["F"]) < len(tagged["R"]):
        raise EOFError("it ends before the last of its forces")
    labels = [row[0] for row in tagged["R"]]
    atoms = labelled_atoms(labels, reals(tagged["R"]) * Bohr, reals(tagged["h"]) * Bohr)
    energies: Array = np.array(tagged["E"][0], float) * Hartree
    energy = float(energies[0])
    forces = reals(tagged["F"]) * Hartree / Bohr
    step = Step(atoms, {"energy": energy, "free_energy": energy, "forces": forces})
    if tagged["V"]:
        atoms.set_velocities(reals(tagged["V"]) * Bohr / AUT)
        step.note(
            time=float(first.split()[0]) * AUT / (1000 * fs),
            etotal=float(energies[1]),
            ke=float(energies[2]),
            temp=float(tagged["T"][0][0]) * Hartree / kB if tagged["T"] else None,
        )
    if tagged["S"]:
        # In dynamics it includes the atoms' motion, which is no part of the label.
        total = voigt(reals(tagged["S"]) * Hartree / Bohr**3)
        step.results["stress"] = total - atoms.get_kinetic_stress()
    return step


_TESTS = "tests/formats/quantum/test_periodic_codes.py::"
CASTEP_OUTPUT = Format(
    ASE,
    "castep-castep",
    "CASTEP output",
    suffixes=("castep",),
    recognises=lambda file: re.search(f"(?m)^{_BANNER}", file.text) is not None,
    reader=CastepSource,
    covers=named_alike(".cell", "-out.cell"),
    checked_by=_TESTS + "test_castep_energies_have_their_dispersion_correction",
    checked_against="the CASTEP 23.1 run that ASE ships",
)
CASTEP_MD = Format(
    ASE,
    "castep-md",
    "CASTEP molecular dynamics",
    reader=CastepTrajectory,
    checked_by=_TESTS + "test_a_castep_md_file_has_times_and_energies",
    checked_against="the kinetic energy that it states, and ASE's reader",
)
CASTEP_GEOM = Format(ASE, "castep-geom", "CASTEP optimisation", reader=CastepTrajectory)
