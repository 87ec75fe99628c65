"""The main output of ABINIT, with every dataset and every step of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

import numpy as np

from molrec_bridge.formats.contract import ASE, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    last_number,
    last_word,
    named_alike,
    vectors,
    voigt,
)
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Settings

_BANNER = r"\.Version \S+ of ABINIT"
_ENERGY = r"Total energy \(etotal\) \[Ha\]=|^total_energy +:|>>>>>>>>> Etotal="
#: By `occopt`.
_SMEARINGS = {3: "fermi-dirac", 4: "cold", 5: "cold", 6: "methfessel-paxton", 7: "gaussian"}
#: By `ixc`. A negative one has the numbers of Libxc's exchange and correlation.
_FUNCTIONALS = {1: "PADE", 2: "PZ", 7: "PW", 11: "PBE", -101130: "PBE", -116133: "PBESOL"}
#: The values of `ionmov` that are molecular dynamics.
_DYNAMICS = (1, 6, 8, 9, 12, 13, 14, 23, 24)


class _Variables:
    """The input as ABINIT echoes it, without the variables that have their default."""

    def __init__(self, top: str) -> None:
        echo = top.partition("echo values of preprocessed input")[2].partition("=====")[0]
        entries = re.findall(r"(?m)^[-P]? +([a-z]\w*) +([-\d][-+\d.E\s]*)$", _without_units(echo))
        self._values = {name: words.split() for name, words in entries}
        self.dataset = ""

    def __call__(self, name: str, *default: float) -> Array:
        words = self._values.get(name + self.dataset) or self._values.get(name)
        return np.array(words or default, float)


def _without_units(echo: str) -> str:
    """They are always these. A mark in the first column would pass for a sign."""
    return re.sub(r"(?m)Bohr|Hartree|^-", " ", echo)


class AbinitSource(OutputSource):
    program = "abinit"
    banner = _BANNER
    begins = r"== DATASET|--- Iteration:"
    ends = r"END DATASET\(S\)"

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        variables, cell = _Variables(""), np.eye(3)
        files: dict[str, str] = {}
        for text in sections:
            dataset = re.match(r"== DATASET *(\d+)", text)
            if is_top := re.match(_BANNER, text):
                self._version = text.split()[1]
                variables, files = _Variables(text), {}
            elif dataset:
                variables.dataset = dataset[1]
            if is_top or dataset:
                cell = _first_cell(variables, text)
            files |= dict(re.findall(r"atom type +(\d+) +psp file is (\S+)", text))
            if step := _step(variables, cell, text):
                step.settings = _settings(variables, files)
                yield step


def _first_cell(variables: _Variables, text: str) -> Array:
    """In bohrs. A dataset may take its cell from an earlier one, which the echo does not show."""
    rows = variables("rprim", *np.eye(3).flat).reshape(3, 3) * variables("acell", 1, 1, 1)[:, None]
    printed = vectors(r"space primitive vectors", rf" *R\(\d\)={VECTOR}", text, 3, 1.0)
    return rows if printed is None or np.allclose(printed, rows, rtol=0, atol=1e-6) else printed


def _step(variables: _Variables, cell: Array, text: str) -> Step | None:
    from ase import Atoms
    from ase.units import Bohr, Hartree

    # A step of a relaxation or of dynamics has a summary. Any other has its results at the end.
    summary = text.partition("---OUTPUT")[2].partition("iterations are completed")[0]
    energy = last_number(_ENERGY, summary or text, Hartree)
    if energy is None:
        return None
    types = variables("typat", 1).astype(int)[: int(variables("natom", 1)[0])]
    count, numbered = len(types), rf" *\d+ {VECTOR}"
    if summary:
        positions = vectors(r"\(xcart\)", VECTOR, summary, count, Bohr)
        forces = vectors(r"\(fcart\)", VECTOR, summary, count, Hartree / Bohr)
        moved = vectors(r"\(rprimd\)", VECTOR, summary, 3, 1.0)
        cell = cell if moved is None else moved
    else:
        positions = vectors(r"coordinates \(angstrom\) at end", numbered, text, count, 1.0)
        forces = vectors(r"forces \(eV/Angstrom\) at end", numbered, text, count, 1.0)
    if positions is None:
        return None
    charges = variables("znucl")[types - 1]
    numbers = np.where(charges % 1, 0, charges).astype(int)
    results = {
        "energy": energy,
        "free_energy": energy,
        "forces": forces,
        "stress": _stress(text),
        "magmom": last_number(r"\(exact up - dn\):|^ Magnetization \(Bohr magneton\)=", text),
    }
    step = Step(Atoms(numbers, positions, cell=cell * Bohr, pbc=True), results)
    if "was not enough SCF cycles" in text:
        step.converged = False
    elif re.search(r"At SCF step.*converged", text):
        step.converged = True
    if summary and variables("ionmov", 0)[0] in _DYNAMICS:
        _note_dynamics(step, variables, text)
    return step


def _stress(text: str) -> Array | None:
    from ase.units import Bohr, Hartree

    block = last_word(r"stress tensor \(hartree/bohr\^3\)\n((?:.*\n){3})", text)
    if block is None:
        return None
    tensor = np.zeros((3, 3))
    for row, column, value in re.findall(rf"sigma\((\d) (\d)\)= *({NUMBER})", block):
        tensor[int(row) - 1, int(column) - 1] = tensor[int(column) - 1, int(row) - 1] = float(value)
    return voigt(tensor * Hartree / Bohr**3)


def _note_dynamics(step: Step, variables: _Variables, text: str) -> None:
    from ase.units import AUT, Bohr, Hartree, fs

    number = int(last_number(r"\A--- Iteration: \(", text) or 1) - 1
    time = number * float(variables("dtion", 100)[0]) * AUT / (1000 * fs)
    step.note(step=number, time=time, ke=last_number(r"\(ekin\) \[Ha\]=", text, Hartree))
    velocities = vectors(r"Cartesian velocities", VECTOR, text, len(step.atoms), Bohr / AUT)
    if velocities is not None:
        step.atoms.set_velocities(velocities)


def _settings(variables: _Variables, files: dict[str, str]) -> Settings:
    from ase.data import chemical_symbols
    from ase.units import Hartree

    ixc, smearing = int(variables("ixc", 1)[0]), _SMEARINGS.get(int(variables("occopt", 1)[0]))
    elements = [chemical_symbols[int(charge)] for charge in variables("znucl")]
    lattice = variables("kptrlatt", *np.zeros(9)).astype(int).reshape(3, 3)
    is_mesh = lattice.any() and np.array_equal(lattice, np.diag(lattice.diagonal()))
    points = f"{variables('nkpt', 1)[0]:.0f} points"
    return Settings(
        functional=_FUNCTIONALS.get(ixc, f"IXC {ixc}"),
        cutoff=float(variables("ecut", 0)[0] * Hartree),
        kpoints="x".join(map(str, lattice.diagonal())) if is_mesh else points,
        smearing=smearing or "none",
        smearing_width=float(variables("tsmear", 0.01)[0] * Hartree) if smearing else None,
        pseudopotentials={elements[int(n) - 1]: os.path.basename(f) for n, f in files.items()},
    )


ABINIT_OUTPUT = Format(
    ASE,
    "abinit-out",
    "ABINIT output",
    suffixes=("abo",),
    recognises=lambda file: re.search(f"(?m)^{_BANNER}", file.text) is not None,
    reader=AbinitSource,
    covers=named_alike(".abi", ".in"),
    checked_by="tests/formats/quantum/test_periodic_codes.py::test_abinit_scales_its_cell_by_acell",
    checked_against="the NetCDF files of ABINIT 10.0",
)
