"""The output of Gaussian.

It calculates on axes of its own, the standard orientation, and prints forces on those of the input.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.formats.contract import ASE, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    OutputSource,
    Step,
    last_match,
    last_word,
    named_alike,
    real,
    reals,
    rotation,
    table,
    vectors,
)
from molrec_bridge.formats.text import decoded, first_bytes
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Settings

if TYPE_CHECKING:
    from ase import Atoms

_BANNER = r" *Entering Gaussian System"
_ORIENTATION = r" *(Input|Z-Matrix|Standard) orientation:"
_ROUTE = r"^ -+\n (#(?s:.*?))\n -+$"
#: Each line that gives an energy, and its method. The last in a step is the final one.
_ENERGIES = {
    r"SCF Done: +E\((?:RO|R|U)?(?P<method>\S+)\) *=": None,
    r"^ *Energy=(?=.*NIter)|Recovered energy=": None,
    r"E2\((?P<method>\S+)\) *=.*=": None,
    r"EU(?P<method>MP[23]) *=": None,
    r"U(?P<method>MP4\(\w+\)) *=": None,
    r"DEMP5 *=.*=": "MP5",
    r"amplitudes converged\. E\((?:Corr|CI)\)=": "correlated",
    r"^ *(?P<method>(?:CCSD|QCISD)\(T\))=": None,
    r"ONIOM: extrapolated energy =": "ONIOM",
    r"Counterpoise.? corrected energy =": None,
}
# It is printed for any calculation of excited states, but is the step's only if forces follow.
_EXCITED_ENERGY = {r"Total Energy, E\((?P<method>[^/]+)/\S+\) *=": None}
_CHARGES = (
    r"^ *(Mulliken (atomic )?charges( and spin densities)?:|Lowdin Atomic C|Hirshfeld charges,)"
)
_FORCE = rf" *\d+ +\d+ {VECTOR}"
_CELL_VECTOR, _DUMMY = -2, -1


class GaussianSource(OutputSource):
    program = "gaussian"
    banner = _BANNER
    begins = rf"{_ORIENTATION}| *Link1: +Proceeding| *Initial command:"
    ends = r"(Normal|Error) termination|Convergence failure|Cartesian Forces:"

    def _set_up(self) -> None:
        # An excerpt has no route to promise more than the energy that it shows.
        if not last_match(_ROUTE, decoded(first_bytes(self.path))):
            self.ends += r"|(SCF Done|Energy=).*\n"

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        settings = Settings()
        state: dict[str, int] = {}
        given = None  # the positions on the input's axes, as last printed
        for text in sections:
            self._version = last_word(r"^ Gaussian \w+: +\S*?(G\d+Rev\S+)", text) or self._version
            if found := re.search(r"Charge *= *(-?\d+) +Multiplicity *= *(\d+)", text):
                state = {"charge": int(found[1]), "multiplicity": int(found[2])}
            settings = settings | _settings(text)
            orientation = re.match(_ORIENTATION, text)
            if orientation is None:
                given = _echoed_positions(text)
                continue
            atoms = _geometry(text)
            if orientation[1] != "Standard":
                given = atoms.positions
            step = self._step(atoms, given, text, settings)
            step.note(**state)
            yield step

    def _step(self, atoms: Atoms, given: Array | None, text: str, settings: Settings) -> Step:
        from ase.units import Bohr, Hartree

        printed, unit = atoms.positions.copy(), Hartree / Bohr
        forces = vectors(r"^ *Center +Atomic +Forces", _FORCE, text, len(atoms), unit)
        candidates = given, _archived_positions(text)
        original = next((each for each in candidates if _is_congruent(each, printed)), None)
        if original is not None:
            atoms.cell = atoms.cell @ _turn(printed, original)
            atoms.positions = original
        elif turned := last_match(r"Forces in standard orientation", text):
            before = text[turned.start() :].partition("Axes restored")[0]
            forces = vectors(r"^ *Center +Atomic +Forces", _FORCE, before, len(atoms), unit)
        elif forces is not None:
            self.job.notices.lost(
                f"{self.name} gives forces on the input's axes, but positions only in the standard "
                "orientation, so those forces are left out; run it with NoSymm or "
                "Geom=PrintInputOrient"
            )
            forces = None
        energy, method = _final_energy(text)
        results: dict[str, Any] = {"energy": energy and energy * Hartree, "forces": forces}
        results |= _populations(text, len(atoms))
        if energy is not None:
            results["dipole"] = _dipole(text, printed, atoms.positions, results.get("charges"))
        return Step(atoms, results, settings | Settings(functional=method), _converged(text))


def _settings(text: str) -> Settings:
    settings = Settings()
    route = (last_word(_ROUTE, text) or "").replace("\n ", "")
    if route and "GenChk" not in route:  # which marks a job's own second part
        settings["dispersion"] = last_word(r"\bEM\w*[=(]+(GD\d(?:BJ)?|PFD)", route.upper())
    if basis := last_word(r"Standard basis: (\S+)", text):
        settings["basis"] = basis
    elif "General basis read" in text:
        settings["basis"] = "general"
    return settings


def _geometry(text: str) -> Atoms:
    from ase import Atoms

    rows = table(rf"\A{_ORIENTATION}", rf" *\d+ +(-?\d+) +(?:-?\d+ )?{VECTOR}", text)
    numbers, positions = np.array([int(row[0]) for row in rows]), reals(rows)
    cell = np.zeros((3, 3))
    cell[: np.sum(numbers == _CELL_VECTOR)] = positions[numbers == _CELL_VECTOR]
    is_atom = numbers > _DUMMY
    return Atoms(numbers[is_atom], positions[is_atom], cell=cell, pbc=cell.any(axis=1))


def _echoed_positions(text: str) -> Array | None:
    """The input's own, if it is Cartesian."""
    echo = text.partition("Multiplicity")[2]
    number = r"[ ,]+(-?\d+\.\d*)"
    rows = re.findall(rf"(?m)^ *\w\S*?(?:[ ,]+-?\d)?{number * 3} *[HML]? *$", echo)
    return reals(rows) if rows else None


def _archived_positions(text: str) -> Array | None:
    """A job ends with a summary that has its last geometry on the input's axes."""
    archive = last_word(r"^ 1[\\|]1[\\|]((?s:.*?))@", text) or ""
    number = r",(-?\d+\.\d*)"
    rows = re.findall(rf"[\\|][A-Z][a-z]?(?:,0)?{number * 3}", archive.replace("\n ", ""))
    return reals(rows) if rows else None


def _turn(source: Array, target: Array) -> Array:
    """The rotation between two sets of positions. It is none at all if they are the same."""
    if np.array_equal(source, target):
        return np.eye(3)
    return rotation(source - source.mean(axis=0), target - target.mean(axis=0))


def _is_congruent(given: Array | None, printed: Array) -> bool:
    if given is None or given.shape != printed.shape:
        return False
    turned = (printed - printed.mean(axis=0)) @ _turn(printed, given)
    return np.allclose(turned, given - given.mean(axis=0), rtol=0, atol=3e-5)


def _final_energy(text: str) -> tuple[float | None, str | None]:
    """In hartrees, with the method that gave it."""
    lines = _ENERGIES | (_EXCITED_ENERGY if "Forces (Hartrees" in text else {})
    found = [
        (match.start(), real(match["energy"]), match.groupdict().get("method") or method)
        for line, method in lines.items()
        if (match := last_match(rf"(?:{line}) *(?P<energy>{NUMBER})", text))
    ]
    if not found:
        return None, None
    _, energy, method = max(found)
    return energy, method and method.upper()


def _converged(text: str) -> bool | None:
    """A first attempt may fail, and the quadratic one that follows succeed."""
    if "Convergence failure" in text:
        return False
    last = last_match(r"(criterion not met.*\s+)?SCF Done", text)
    return None if last is None else last[1] is None


def _populations(text: str, count: int) -> dict[str, Any]:
    rows = table(_CHARGES, rf" *\d+ +[A-Za-z]+ +({NUMBER}) *({NUMBER})?", text, count)
    if not rows:
        return {}
    charges, spins = zip(*rows, strict=True)
    magmoms = np.array(spins, float) if spins[0] else None
    return {"charges": np.array(charges, float), "magmoms": magmoms}


def _dipole(text: str, printed: Array, positions: Array, charges: Array | None) -> Array | None:
    """On the axes, and about the origin, of `positions`."""
    from ase.units import Bohr, Debye

    analysed = last_match(rf"Debye\):\n *X= *({NUMBER}) +Y= *({NUMBER}) +Z= *({NUMBER})", text)
    precise = last_match(rf"(?:^ *Dipole +=|Recovered energy.*dipole=){VECTOR}", text)
    if precise and "Rotating derivatives" not in text and np.array_equal(printed, positions):
        return np.asarray(reals([precise.groups()])[0] * Bohr)
    if analysed is None:
        return None
    turn = _turn(printed, positions)
    shift = positions.mean(axis=0) - printed.mean(axis=0) @ turn
    charge = 0 if charges is None else round(charges.sum())
    return np.asarray(reals([analysed.groups()])[0] * Debye @ turn + charge * shift)


GAUSSIAN_OUTPUT = Format(
    ASE,
    "gaussian-out",
    "Gaussian output",
    recognises=lambda file: re.search(f"(?m)^{_BANNER}", file.text) is not None,
    reader=GaussianSource,
    covers=named_alike(".com", ".gjf"),
    checked_by="tests/formats/quantum/test_molecular_codes.py::"
    "test_gaussian_forces_share_their_axes_with_the_positions",
    checked_against="cclib's energies, and by forces that exert no torque",
)
