"""The output of NWChem's molecular modules. That of its plane-wave modules is left to ASE."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, Format, InputFile, Source
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    bands,
    labelled_atoms,
    last_match,
    last_number,
    last_word,
    named_alike,
    real,
    reals,
    table,
)
from molrec_bridge.formats.text import first_bytes
from molrec_bridge.model.settings import Settings

if TYPE_CHECKING:
    from ase import Atoms

_BANNER = r" *Northwest Computational Chemistry Package"
_GEOMETRY = r" *Output coordinates in"
_ENERGY = (
    r"^ *(?:Total (DFT|SCF|MP2|CCSD|CCSD\(T\)) energy *[=:]?"
    rf"|(\S+) total energy / hartree *=|(Excited state) energy =) *({NUMBER})"
)
_FAILURE = "Calculation failed to converge"


class NwchemSource(OutputSource):
    program = "nwchem"
    banner = _BANNER
    begins = rf"{_GEOMETRY}| *NWChem Input Module"
    ends = rf"Total times +cpu|{_FAILURE}"

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        from ase.units import Bohr

        atoms, settings = None, Settings()
        state: dict[str, int] = {}
        for text in sections:
            self._version = last_word(r"\(NWChem\) (\S+)", text) or self._version
            if re.match(_GEOMETRY, text):
                scale = last_number(r"\A.*scale by", text) or 1.0
                rows = table(rf"\A{_GEOMETRY}", rf" *\d+ (\S+) +{NUMBER} {VECTOR}", text)
                unit = 1.0 if "angstroms" in text.partition("\n")[0] else scale * Bohr
                atoms = labelled_atoms([row[0] for row in rows], reals(rows) * unit)
            settings = settings | _settings(text)
            state |= _charge_and_multiplicity(text)
            for step in _steps(atoms, text, settings) if atoms else ():
                step.note(**state)
                yield step


def _settings(text: str) -> Settings:
    settings = Settings()
    if parts := last_word(r"XC Information\n *-+\n((?:.*\S.*\n)+)", text):
        name = last_word(r"(\S+) Method XC", parts)
        settings["functional"] = (name or " ".join(parts.split())).upper()
        settings["dispersion"] = last_word(r"(DFT-D\w+) Model", text)
    if rows := table(r'Summary of "ao basis"', r" (\*|[A-Za-z]+\d*) {4,}(\S+)(?! *Shells) ", text):
        names = {row[0]: row[1] for row in rows}
        settings["basis"] = names if len(set(names.values())) > 1 else rows[0][1]
    return settings


def _charge_and_multiplicity(text: str) -> dict[str, int]:
    alpha, beta = (last_number(rf"{spin} +electrons *=", text) for spin in ("alpha", "beta"))
    unpaired = alpha - (beta or 0) if alpha else last_number("open shells *=", text)
    multiplicity = last_number("Spin multiplicity:", text)
    state = {
        "charge": last_number(r"^ *Charge +:|^ *charge +=", text),
        "multiplicity": multiplicity or (None if unpaired is None else unpaired + 1),
    }
    return {key: round(value) for key, value in state.items() if value is not None}


def _steps(atoms: Atoms, text: str, settings: Settings) -> Iterator[Step]:
    """An energy after the last gradient is of a line search, whose geometry is not printed."""
    from ase.units import Bohr, Hartree

    # A Hessian by finite differences goes on to displace each atom.
    text = re.split(r"atom: +\d+ xyz:", text, maxsplit=1)[0]
    pieces = text.split("ENERGY GRADIENTS")
    if len(pieces) == 1:
        yield _step(atoms.copy(), text, settings)
    for before, gradient in itertools.pairwise(pieces):
        rows = table(r"\A", rf" *\d+ \S+ {VECTOR}{VECTOR}", gradient, len(atoms))
        moved, positions = atoms.copy(), reals(row[:3] for row in rows) * Bohr
        if not np.allclose(positions, atoms.positions, rtol=0, atol=1e-5):
            moved.positions = positions
        # Numerical gradients come after the energies of displaced atoms.
        step = _step(moved, before.partition("Numerical Gradients")[0], settings, has_forces=True)
        step.results["forces"] = reals(rows) * -Hartree / Bohr
        yield step


def _step(atoms: Atoms, text: str, settings: Settings, has_forces: bool = False) -> Step:
    from ase.units import Bohr, Hartree

    found = last_match(_ENERGY if has_forces else _ENERGY.replace("Excited", "(?!)"), text)
    if found is None:
        return Step(atoms, {}, settings, False if _FAILURE in text else None)
    method = found[1] or found[2]
    if method not in ("DFT", None):
        settings = settings | Settings(functional="HF" if method == "SCF" else method)
    results: dict[str, Any] = {"energy": float(found[4]) * Hartree}
    moments = re.findall(rf"(?m)^ +1 +(?:1 0 0|0 1 0|0 0 1) +({NUMBER})", text)
    if moments and method in ("DFT", "SCF"):
        results["dipole"] = reals([moments])[0] * Bohr
    return Step(atoms, results, settings, _FAILURE not in text, _orbitals(text))


def _orbitals(text: str) -> dict[str, Any]:
    from ase.units import Hartree

    _, *analyses = re.split(r"Final (?:Alpha |Beta )?Molecular Orbital Analysis", text)
    by_spin = [
        [np.array([real(word) for word in re.findall(rf"Occ=\S+ +E= *({NUMBER})", each)]) * Hartree]
        for each in analyses[-2 if "Final Beta" in text else -1 :]
    ]
    return {"kpts": bands([1.0], by_spin)} if by_spin else {}


def _source(file: InputFile) -> Source:
    return AseSource(file) if b"NWPW" in first_bytes(file.path) else NwchemSource(file)


NWCHEM_OUTPUT = Format(
    ASE,
    "nwchem-out",
    "NWChem output",
    suffixes=("nwo",),
    recognises=lambda file: re.search(f"(?m)^{_BANNER}", file.text) is not None,
    reader=_source,
    covers=named_alike(".nw", ".nwi"),
    checked_by="tests/engines/test_quantum_runs.py::test_nwchem_steps_are_those_of_its_summary",
    checked_against="runs of NWChem 7.3",
)
