"""OUTCAR files, and what vasprun.xml shares with them: a run's settings, clock and learned steps.

A file is cut into ionic steps here, and ASE's parsers read each step.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import ASE, Format, Sample
from molrec_bridge.formats.text import has_short_last_number, open_text
from molrec_bridge.formats.vasp.poscar import VaspSource, neighbours, read_header
from molrec_bridge.formats.vasp.settings import Setting, calculation_settings, setting
from molrec_bridge.model import Parts
from molrec_bridge.model.settings import CONVERGED, calculation_method

if TYPE_CHECKING:
    from ase import Atoms
    from ase.constraints import FixConstraint

#: The key that is true in frames whose results are the force field's, and not first principles.
MACHINE_LEARNED = "machine_learned"


def dynamics_in(text: str, patterns: Mapping[str, str]) -> dict[str, float]:
    """The number that each pattern finds. One too wide for its field is printed as stars."""
    found = {key: re.search(pattern, text) for key, pattern in patterns.items()}
    words = {key: match[1] for key, match in found.items() if match}
    return {key: math.nan if "*" in word else float(word) for key, word in words.items()}


class RunSource(VaspSource):
    """A file with the results of each ionic step."""

    #: INCAR tags, in lower case.
    _settings: Mapping[str, Setting] = {}
    #: Everything before the first step.
    _top = ""
    _version: str | None = None

    def _skips_steps(self) -> bool:
        """Whether counting the steps in the file would miss some of those that were run."""
        strides = (self._settings.get(tag, 1) for tag in ("ml_outblock", "nblock"))
        return self._settings.get("ml_lmlff") is True and any(stride != 1 for stride in strides)

    def _converged(self, iterations: int, changes: Sequence[float] = ()) -> bool | None:
        """VASP goes on until `NELM` unless its last `changes` of energy are within `EDIFF`."""
        most, tolerance = self._settings.get("nelm"), self._settings.get("ediff")
        # There are more where those of a linear response follow.
        if not isinstance(most, int) or not 0 < iterations <= most:
            return None
        if iterations < most:
            return True
        return bool(changes) and max(map(abs, changes)) < float(tolerance or 0)

    def _parts(
        self, atoms: Atoms, step: int | None, is_learned: bool | None, converged: bool | None
    ) -> Parts:
        """`is_learned` is None in a run without a machine-learned force field."""
        if converged is not None:
            atoms.info[CONVERGED] = converged
        if is_learned is not None:
            atoms.info[MACHINE_LEARNED] = is_learned
        if is_learned:
            self.job.notices.assumed(
                f"{self.name} has steps whose energy, forces and stress come from VASP's "
                f"machine-learned force field; {MACHINE_LEARNED} is true in those frames"
            )
        if step is None and self._skips_steps():
            self.job.notices.assumed(
                f"{self.name} leaves out steps (NBLOCK or ML_OUTBLOCK) and does not number the "
                "others, so its frames are counted from 0 and have no times"
            )
        if self._settings.get("nsw") == 0:
            step = None
        femtoseconds = self._settings.get("potim")
        if step and self._settings.get("ibrion") == 0 and isinstance(femtoseconds, int | float):
            # The first step is the POSCAR's own structure.
            time = (step - 1) * femtoseconds / 1000
            atoms.info |= {"step": step, "time": time, "time_unit": "ps"}
        parts = self._encoder.encode(atoms)
        if step is not None:
            parts.state.step = step
        if self.method is None and self._encoder.method is not None:
            parameters = self._encoder.method.get("parameters") or dict(self._settings)
            settings = calculation_settings(self._top, atoms.get_chemical_symbols())
            self.method = calculation_method("vasp", self._version, settings)
            self.method["parameters"] = parameters
        return parts


_ENERGY = "FREE ENERGIE OF THE ION-ELECTRON SYSTEM"
_POSITIONS = " POSITION          "
_CELL = "direct lattice vectors"
_NUMBERED = re.compile(r"-+ *(Iteration|Ionic step) *(\d+|\*)")
_FIRST_RESULTS = ("ML FORCE on cell", _POSITIONS)
_STEP_ENDS = ("LOOP+", "ION-THERMOSTAT")
_DYNAMICS = {
    "ke": r"kinetic [eE]nergy EKIN *= *(\S+)\s",
    "temp": r"\(temperature *(\S+) K\)",
    "etotal": r"ETOTAL *= *(\S+) eV",
}
_JOB_END = "General timing and accounting"
_FOLLOWS_RESULTS = re.compile(rf"ETOTAL|{_NUMBERED.pattern}|{_POSITIONS}|{_ENERGY}")
_ITERATION = re.compile(r"Iteration *[\d*]+\( *(\d+)\)")
_CHANGES = re.compile(r"total energy-change \(2\. order\) *: *(\S+) *\( *(\S+)\)")
_MAIN_TAGS = (
    "ENCUT PREC GGA METAGGA LHFCALC AEXX HFSCREEN IVDW LDAU LASPH ISPIN LNONCOLLINEAR LSORBIT "
    "ISMEAR SIGMA NELM EDIFF EDIFFG NELECT IBRION ISIF NSW NBLOCK POTIM TEBEG TEEND SMASS MDALGO "
    "PSTRESS NKPTS NBANDS ML_LMLFF ML_MODE ML_ISTART ML_OUTBLOCK"
)
_TAG = re.compile(rf"\b({_MAIN_TAGS.replace(' ', '|')}) *= *([^\s;]+)")


@dataclass
class _Results:
    """The lines up to an energy of the whole system, and what they hold."""

    lines: list[str] = field(default_factory=list)
    number: int | None = None
    positions_at: int | None = None
    cell_at: int | None = None
    is_whole: bool = False
    is_learned: bool = False
    #: Whether electronic iterations begin before anything ends the step of the results above.
    goes_on: bool | None = None
    #: What an MD run prints after the energy: kinetic energy, temperature and total energy.
    dynamics: dict[str, float] = field(default_factory=dict)

    def positions(self, atoms: int) -> list[list[str]]:
        start = (self.positions_at or 0) + 2
        return [row.split()[:3] for row in self.lines[start : start + atoms]]

    def last_iteration(self) -> tuple[int, list[float]]:
        """Its number, and how much it changed the free energy and the band energy."""
        number = 0
        changes: list[float] = []
        for line in self.lines:
            if "Iteration" in line and (found := _ITERATION.search(line)):
                number, changes = int(found[1]), []
            elif "energy-change" in line and (found := _CHANGES.search(line)):
                # Fortran drops the E of an exponent of three digits.
                changes = [float(re.sub(r"(?<=\d)([-+])", r"E\1", word)) for word in found.groups()]
        return number, changes

    def replaces(self, prediction: _Results, atoms: int) -> bool:
        """While it learns, VASP prints its prediction for a step, and may then calculate it."""
        if self.is_whole and None not in (self.positions_at, prediction.positions_at):
            return not self.is_learned and self.positions(atoms) == prediction.positions(atoms)
        return bool(self.goes_on)


def _all_results(lines: Iterator[str]) -> Iterator[_Results]:
    """The last one is what follows the last energy, and is never whole."""
    results = _Results()
    finished = None  # held back until its step ends, for what an MD run prints after the energy
    for line in lines:
        results.lines.append(line)
        if finished is not None and _FOLLOWS_RESULTS.search(line):
            finished.dynamics = dynamics_in("".join(results.lines), _DYNAMICS)
            yield finished
            finished = None
        if line.startswith("--"):
            if found := _NUMBERED.match(line):
                results.number = int(found[2]) if found[2].isdecimal() else None
                if results.goes_on is None:
                    results.goes_on = found[1] == "Iteration"
        elif _POSITIONS in line:
            results.positions_at = len(results.lines) - 1
        elif _CELL in line:
            results.cell_at = len(results.lines) - 1
        elif _ENERGY in line:
            energies = list(itertools.islice(lines, 4))
            if len(energies) < 4 or _stops_early(energies[-1]):
                break
            results.is_whole, results.is_learned = True, "ML FREE" in line
            results.lines += (row.replace("ML ", "") for row in energies)
            finished, results = results, _Results()
        elif results.goes_on is None and any(end in line for end in _STEP_ENDS):
            results.goes_on = False
    if finished is not None:
        finished.dynamics = dynamics_in("".join(results.lines), _DYNAMICS)
        yield finished
    yield results


def _stops_early(energies: str) -> bool:
    """The line has two energies, with the same number of decimals."""
    numbers = re.findall(r"\d+\.\d*", energies)
    return not energies.endswith("\n") and (len(numbers) < 2 or has_short_last_number(numbers))


def _steps(lines: Iterator[str], atoms: int) -> Iterator[_Results]:
    """The final results of each ionic step."""
    prediction = None
    for results in _all_results(lines):
        if prediction is not None and results.replaces(prediction, atoms):
            results.number = results.number or prediction.number
        elif prediction is not None:
            yield prediction
        prediction = results if results.is_learned else None
        if results.is_whole and not results.is_learned:
            yield results
        elif not results.is_whole and results.positions_at is not None:
            if not any(_JOB_END in line for line in results.lines):
                raise EOFError("it ends between the positions of a step and its energy")
            yield results


def _main_settings(header: str) -> dict[str, Setting]:
    """A tag may come twice; the later line has the value that VASP used."""
    stated = _TAG.findall(re.sub("[#!].*", "", header))
    settings = {tag.lower(): setting(word) for tag, word in stated if word != "--"}
    potentials = re.findall(r"(?m)^ *POTCAR: *(.*\S)", header)
    return settings | {"potentials": ", ".join(dict.fromkeys(potentials))}


class OutcarSource(RunSource):
    """Constraints come from the CONTCAR or POSCAR beside it."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            top: list[str] = []
            for line in stream:
                if _NUMBERED.match(line) or any(sign in line for sign in _FIRST_RESULTS):
                    break
                top.append(line)
            else:
                raise EOFError("it ends before its first ionic step")
            header = self._header(top)
            yield from self._frames(top, itertools.chain([line], stream), header)

    def _header(self, top: list[str]) -> dict[str, Any]:
        from ase.io.vasp_parsers.vasp_outcar_parsers import OutcarHeaderParser

        text = "".join(top)
        counts = re.search(r"ions per type *=([ \d]*)", text)
        atoms = sum(map(int, counts[1].split())) if counts else 0
        self.job.check_rows(atoms, self.name)
        self._top, self._settings = text, _main_settings(text)
        if version := re.search(r"vasp\.(\d\S*)", text):
            self._version = version[1]
        # The copy of the INCAR may mention ISPIN in forms that ASE cannot read.
        known = [row for row in top if "ISPIN" not in row or re.match(r"\s*ISPIN +=\s+\d", row)]
        header: dict[str, Any] = OutcarHeaderParser().build(known)
        return header | {"constraint": self._constraints(header["symbols"])}

    def _frames(
        self, top: list[str], lines: Iterator[str], header: dict[str, Any]
    ) -> Iterator[Callable[[], Parts]]:
        from ase.io.vasp_parsers.vasp_outcar_parsers import OutcarChunkParser

        parser = OutcarChunkParser(header)
        cells = [top[at : at + 4] for at, line in enumerate(top) if _CELL in line]
        cell = cells[-1] if cells else []
        learns = self._settings.get("ml_lmlff") is True
        number = 0
        for step in _steps(lines, header["natoms"]):
            number = step.number or number + 1
            learns |= step.is_learned
            if step.cell_at is not None:
                cell = step.lines[step.cell_at : step.cell_at + 4]
            if not step.is_whole:
                self.job.notices.lost(f"{self.name}: forces after its last energy are not read")
                continue
            if step.positions_at is None:
                self.job.notices.lost(
                    f"{self.name} gives no positions for some ionic steps, as with NWRITE=0, so "
                    "their energies are left out; vasprun.xml has every step"
                )
                continue
            # A step need not print a cell that cannot change.
            is_fixed = self._settings.get("isif", 2) in (0, 1, 2)
            text = cell + step.lines if is_fixed else step.lines
            is_counted = step.number is not None or not self._skips_steps()
            yield functools.partial(
                self._decode,
                functools.partial(parser.build, text),
                step.dynamics,
                number if is_counted else None,
                step.is_learned if learns else None,
                None if step.is_learned else self._converged(*step.last_iteration()),
            )

    def _decode(
        self,
        build: Callable[[], Atoms],
        dynamics: dict[str, float],
        step: int | None,
        is_learned: bool | None,
        converged: bool | None,
    ) -> Parts:
        atoms = build()
        atoms.info |= dynamics
        return self._parts(atoms, step, is_learned, converged)

    def _constraints(self, symbols: list[str]) -> list[FixConstraint] | None:
        """A file that is cut short, or is of other atoms, is passed over."""
        unfit = []
        for path in filter(os.path.getsize, neighbours(self.path, "CONTCAR", "POSCAR")):
            with (
                contextlib.suppress(InputError, ValueError, IndexError, OSError, EOFError),
                open_text(path) as lines,
            ):
                header = read_header(lines)
                starts = [0, *itertools.accumulate(header.counts)]
                species = [symbols[start] for start in starts[:-1]]
                if starts[-1] == len(symbols) and header.species in ([], species):
                    atoms = self._structure(lines, header._replace(species=species))
                    return list(atoms.constraints)
            unfit.append(os.path.basename(path))
        if unfit:
            self.job.notices.assumed(
                f"{self.name} is taken to have no fixed atoms, since the {' and '.join(unfit)} "
                "beside it cannot be read or is of other atoms"
            )
        return None


def _is_outcar(file: Sample) -> bool:
    """VASP's standard output names the version too, but not on its first line."""
    return re.match(r"\s*vasp\.\d", file.text) is not None and "POTCAR:" in file.text


OUTCAR = Format(
    ASE,
    "vasp-out",
    "VASP OUTCAR",
    patterns=("*OUTCAR*",),
    recognises=_is_outcar,
    precedence=3,
    reader=OutcarSource,
    checked_against="VASP's own runs that ASE ships",
    checked_by="tests/formats/vasp/test_vasp.py::test_a_calculated_step_replaces_its_prediction",
    note="Steps of a machine-learned force field are marked `machine_learned`. "
    "Constraints come from the CONTCAR or POSCAR beside it.",
)
