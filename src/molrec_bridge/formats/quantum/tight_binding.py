"""The XYZ files of xtb and of DFTB+, whose comments and further columns have a meaning."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.quantum.steps import (
    NUMBER,
    VECTOR,
    Step,
    StepSource,
    labelled_atoms,
    last_number,
    last_word,
    named_alike,
    vectors,
    xyz_columns,
    xyz_frames,
)
from molrec_bridge.formats.text import decoded, first_bytes, open_text, split_compression
from molrec_bridge.model import Array

_XTB = rf"\s*\d+ *\n *energy: *{NUMBER} +gnorm:"
_DFTB = r"\s*\d+ *\n *(MD iter|Geometry Step): *\d+"
_REPORT = r"\s*MD step: *\d+"


class XtbSource(StepSource):
    program = "xtb"

    def _steps(self) -> Iterator[Step]:
        from ase.units import AUT, Bohr, Hartree

        # If asked to, xtb puts a table of velocities after that of the atoms.
        has_velocities = self._has_velocities()
        for comment, rows in xyz_frames(self.path, self.name, self, 1 + has_velocities):
            count = len(rows) // (1 + has_velocities)
            labels, numbers = xyz_columns(rows[:count])
            atoms = labelled_atoms(labels, numbers[:, :3])
            if has_velocities:
                atoms.set_velocities(np.loadtxt(rows[count:], ndmin=2) * Bohr / AUT)
            self._version = last_word(r"xtb: *(\S+)", comment)
            step = Step(atoms, {"energy": last_number("energy:", comment, Hartree)})
            step.note(gradient_norm=last_number("gnorm:", comment, Hartree / Bohr))
            yield step

    def _has_velocities(self) -> bool:
        with open_text(self.path) as lines:
            filled = filter(str.strip, lines)
            count = int(next(filled))
            after = (line for number, line in enumerate(filled) if number > count)
            return re.match(VECTOR, next(after, "")) is not None


class DftbSource(StepSource):
    """geo_end.xyz, with the energies and the cells of md.out if that is given too."""

    program = "dftb"

    def _set_up(self) -> None:
        if _is_report(self.path):
            raise InputError(f"{self.name} has no atoms; give it together with its geo_end.xyz")

    def _steps(self) -> Iterator[Step]:
        from ase.units import fs

        reports = _md_reports(self.file.companions)
        report = next(reports, None)
        last_cell = self._last_cell()
        for comment, rows in xyz_frames(self.path, self.name, self):
            number = int(last_number("MD iter:|Geometry Step:", comment) or 0)
            labels, numbers = xyz_columns(rows)
            step = Step(labelled_atoms(labels, numbers[:, :3]), {})
            step.note(step=number)
            further = numbers[:, 3:]
            if "MD iter" in comment and further.shape[1] >= 3:
                step.atoms.set_velocities(further[:, -3:] / (1000 * fs))
                further = further[:, :-3]
            if further.size:
                # The electrons on each atom, and then those of its spin.
                step.atoms.new_array("populations", further[:, 0])
            if further.shape[1] > 1:
                step.results["magmoms"] = further[:, 1] if further.shape[1] == 2 else further[:, 1:]
            while report is not None and report[0] < number:
                report = next(reports, None)
            is_reported = report is not None and report[0] == number
            if report is not None and is_reported:
                _add_report(step, report[1])
            if last_cell is not None and not step.atoms.pbc.any():
                self._add_fixed_cell(step, last_cell, is_reported)
            yield step

    def _last_cell(self) -> Array | None:
        """That of the .gen file beside it, if the run is periodic."""
        path = os.path.splitext(split_compression(self.path)[0])[0] + ".gen"
        if not os.path.isfile(path):
            return None
        with open_text(path) as lines:
            rows = [line.split() for line in lines if line.strip()]
        is_periodic = len(rows) > 6 and rows[0][-1].upper() in ("S", "F")
        return np.array(rows[-3:], float) if is_periodic else None

    def _add_fixed_cell(self, step: Step, cell: Array, is_reported: bool) -> None:
        """Only a report without lattice vectors shows that the cell has not changed."""
        if is_reported:
            step.atoms.cell, step.atoms.pbc = cell, True
        else:
            self.job.notices.lost(
                f"{self.name} is of a periodic run, but has no cell; "
                "for dynamics, give its md.out too"
            )


def _md_reports(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The number and the text of each whole step in md.out."""
    for path in paths:
        with open_text(path) as lines:
            report = ""
            for line in lines:
                report = line if line.startswith("MD step:") else report + line
                if line.startswith("MD Temperature") and line.rstrip().endswith("K"):
                    yield int(report.split()[2]), report


def _add_report(step: Step, report: str) -> None:
    from ase.units import Hartree

    energy = last_number("Potential Energy:", report, Hartree)
    step.results |= {"energy": energy, "free_energy": energy}
    step.note(
        ke=last_number("MD Kinetic Energy:", report, Hartree),
        etotal=last_number("Total MD Energy:", report, Hartree),
        temp=last_number("MD Temperature:.*au", report),
    )
    if (cell := vectors(r"Lattice vectors \(A\)", VECTOR, report, 3, 1.0)) is not None:
        step.atoms.cell, step.atoms.pbc = cell, True


def _dftb_runs(paths: Sequence[str]) -> Iterator[list[str]]:
    """Each md.out belongs to the one trajectory of dynamics in its folder."""
    for report in paths:
        folder, name = os.path.split(split_compression(report)[0])
        if name.lower() == "md.out":
            beside = [path for path in paths if os.path.dirname(path) == folder]
            frames = [path for path in beside if ".xyz" in path.lower() and _is_dynamics(path)]
            if len(frames) == 1 and _is_report(report):
                yield [frames[0], report]


def _xtb_structures(path: str) -> list[str]:
    """An optimisation's log ends with the structure that xtb also writes in the input's format."""
    is_log = ".log" in os.path.basename(path).lower()
    last = named_alike(".xyz", ".sdf", ".mol", ".pdb", ".gen")(path) if is_log else []
    return [*last, "xtbtopo.mol", "g98.out"]


def _dftb_structures(path: str) -> list[str]:
    """The last geometry, the input, and the files that the input includes."""
    names = [*named_alike(".gen")(path), "dftb_in.hsd", "dftb_pin.hsd"]
    with contextlib.suppress(OSError, InputError):
        text = decoded(first_bytes(os.path.join(os.path.dirname(path), "dftb_in.hsd")))
        names += re.findall(r"""(?m)^[^#\n]*<<<\s*["']?(?:\./)?([^\s"'}]+)""", text)
    return names


def _is_report(path: str) -> bool:
    return re.match(_REPORT, decoded(first_bytes(path))) is not None


def _is_dynamics(path: str) -> bool:
    found = re.match(_DFTB, decoded(first_bytes(path)))
    return found is not None and found[1] == "MD iter"


_TESTS = "tests/engines/test_quantum_runs.py::"
XTB = Format(
    OWN,
    "xtb-trajectory",
    "xtb's xtbopt.log, xtbopt.xyz and xtb.trj",
    recognises=lambda file: re.match(_XTB, file.text) is not None,
    reader=XtbSource,
    covers=_xtb_structures,
    checked_by=_TESTS + "test_xtb_velocities_give_the_kinetic_energy_that_it_prints",
    checked_against="runs of xtb 6.7",
)
DFTB = Format(
    OWN,
    "dftb-trajectory",
    "DFTB+'s geo_end.xyz, with its md.out",
    recognises=lambda file: re.match(f"{_DFTB}|{_REPORT}", file.text) is not None,
    reader=DftbSource,
    runs=_dftb_runs,
    covers=_dftb_structures,
    checked_by=_TESTS + "test_dftb_velocities_give_the_kinetic_energy_that_it_prints",
    checked_against="runs of DFTB+",
)
