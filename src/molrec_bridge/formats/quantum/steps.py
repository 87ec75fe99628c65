"""What the readers of calculations share: a step, the tables in its text, and when it is whole.

A step that was cut short is never a frame. `OutputSource` sees to that for every program's
output: a reader is given the text of a step only once the next has begun or the run has ended.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.text import open_text, split_compression, take_rows
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.settings import CONVERGED, Settings, calculation_method, settings_keys

if TYPE_CHECKING:
    from ase import Atoms
    from ase.calculators.singlepoint import SinglePointKPoint

NUMBER = r"[-+]?\d*\.\d+(?:[EeDd][-+]?\d+)?"
#: Three numbers, which in Fortran's columns may touch.
VECTOR = rf" *({NUMBER}) *({NUMBER}) *({NUMBER})"
#: The most lines between a table's heading and its first row.
_HEADING_LINES = 8


@dataclass
class Step:
    """One geometry and what was calculated for it, in ASE's names and units."""

    atoms: Atoms
    #: None stands for a result that the step does not have.
    results: dict[str, Any]
    settings: Settings = field(default_factory=lambda: Settings())
    converged: bool | None = None
    #: The Fermi level and the eigenvalues, as `SinglePointDFTCalculator` takes them.
    electronic: dict[str, Any] = field(default_factory=dict)

    def note(self, **info: object) -> None:
        """Give the frame keys, unless they are None. A `time` is in ps."""
        self.atoms.info |= {key: value for key, value in info.items() if value is not None}
        if info.get("time") is not None:
            self.atoms.info["time_unit"] = "ps"


class StepSource(EncodedAtoms):
    """An input whose frames are `Step`s."""

    #: As ASE names its calculator. None for a file that does not say what made its labels.
    program: ClassVar[str | None] = None
    _version: str | None = None

    def _steps(self) -> Iterator[Step]:
        raise NotImplementedError

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        for step in self._steps():
            if self.program is not None:
                method = calculation_method(self.program, self._version, step.settings)
                self.method = self.method or method
                if method != self.method:
                    # What only the first step has must not pass for this one's.
                    first = settings_keys(self.method).items()
                    lacking = {name: "none" if type(v) is str else 0.0 for name, v in first}
                    step.note(**lacking | settings_keys(method))
            yield functools.partial(self._parts, step)

    def _parts(self, step: Step) -> Parts:
        from ase.calculators.singlepoint import SinglePointCalculator, SinglePointDFTCalculator

        atoms = step.atoms
        step.note(**{CONVERGED: step.converged})
        results = {name: value for name, value in step.results.items() if value is not None}
        if step.electronic:
            atoms.calc = SinglePointDFTCalculator(atoms, **step.electronic)
        elif results:
            atoms.calc = SinglePointCalculator(atoms)
        if results:
            atoms.calc.results = results
        return self._encoder.encode(atoms)


class OutputSource(StepSource):
    """What a program prints while it runs. Subclasses read the `_sections` of it."""

    #: Matches one line at the start of a run. A file may have several runs.
    banner: ClassVar[str]
    #: Matches each line that begins a section. No step has results in two sections.
    begins: ClassVar[str]
    #: Matches in the last section of a run if that is whole.
    ends: str

    def _read(self, sections: Iterator[str]) -> Iterator[Step]:
        raise NotImplementedError

    def _steps(self) -> Iterator[Step]:
        self._is_cut = False
        step = None
        for step in _without_repeats(self._read(self._sections())):
            self.job.check_rows(len(step.atoms), self.name)
            yield step
        if self._is_cut and step is None:
            raise EOFError("the run stopped before it finished a step")
        if step is None and self._version:  # without one, it may be another program's file
            raise InputError(f"{self.name} has no step with both a geometry and results")
        if self._is_cut:
            self.job.notices.lost(
                f"{self.name} has a run that was cut short; only its whole steps are read"
            )

    def _sections(self) -> Iterator[str]:
        banner, boundary = re.compile(self.banner), re.compile(f"{self.banner}|{self.begins}")
        section: list[str] = []
        has_begun = False
        with open_text(self.path) as lines:
            for line in lines:
                if boundary.match(line):
                    if not banner.match(line):
                        yield "".join(section)
                    elif has_begun:
                        yield from self._if_whole("".join(section))
                    section, has_begun = [], True
                section.append(line.rstrip() + "\n" if line.endswith("\n") else line)
        if has_begun:
            yield from self._if_whole("".join(section))

    def _if_whole(self, last_section: str) -> Iterator[str]:
        if re.search(self.ends, last_section):
            yield last_section
        else:
            self._is_cut = True


def _without_repeats(steps: Iterator[Step]) -> Iterator[Step]:
    """Programs print a final geometry again, and may only then give its forces or charges."""
    held = None
    for step in steps:
        if held is not None and _repeats(step, held):
            found = {name: value for name, value in held.results.items() if value is not None}
            held.results = step.results | found
        elif step.converged is False or step.electronic or _has_labels(step):
            if held is not None:
                yield held
            held = step
    if held is not None:
        yield held


def _has_labels(step: Step) -> bool:
    return any(step.results.get(name) is not None for name in ("energy", "forces"))


def _repeats(step: Step, earlier: Step) -> bool:
    ours, theirs = step.atoms, earlier.atoms
    if len(ours) != len(theirs) or "time" in ours.info or step.converged is False:
        return False
    energy, earlier_energy = step.results.get("energy"), earlier.results.get("energy")
    if energy is None:
        is_same_result = not step.electronic
    else:
        is_same_result = earlier_energy is not None and abs(energy - earlier_energy) < 1e-5
    return (
        is_same_result
        and np.allclose(ours.positions, theirs.positions, rtol=0, atol=2e-6)
        and np.allclose(ours.cell, theirs.cell, rtol=0, atol=2e-6)
    )


def last_match(pattern: str, text: str) -> re.Match[str] | None:
    return next(reversed(list(re.finditer(pattern, text, re.MULTILINE))), None)


def last_word(pattern: str, text: str) -> str | None:
    """The first group of the last match."""
    found = last_match(pattern, text)
    return found[1] if found else None


def last_number(label: str, text: str, unit: float = 1.0) -> float | None:
    """The number after the last match of `label`, times `unit`."""
    word = last_word(rf"(?:{label}) *([-+]?\d*\.?\d+(?:[EeDd][-+]?\d+)?)", text)
    return None if word is None else real(word) * unit


def real(word: str) -> float:
    return float(word.upper().replace("D", "E"))


def reals(rows: Iterable[Sequence[str]]) -> Array:
    """The last three words of each row."""
    return np.array([[real(word) for word in row[-3:]] for row in rows])


def table(heading: str, row: str, text: str, count: int | None = None) -> list[tuple[str, ...]]:
    """The groups of each `row` under the last `heading`. Empty if there is no such heading."""
    found = last_match(heading, text)
    if found is None:
        return []
    rows: list[tuple[str, ...]] = []
    pattern = re.compile(row)
    lines = re.compile(r"\n(.*)").finditer(text, found.end())
    for number, line in enumerate(lines):
        if match := pattern.match(line[1]):
            rows.append(match.groups())
        elif rows or number > _HEADING_LINES:
            break
        if len(rows) == count:
            break
    if len(rows) < (count or 1):
        raise ValueError(f"only {len(rows)} rows can be read under {found[0].strip()!r}")
    return rows


def vectors(heading: str, row: str, text: str, count: int, unit: float) -> Array | None:
    """The numbers that end each row of a `table`, times `unit`."""
    rows = table(heading, row, text, count)
    return reals(rows) * unit if rows else None


def voigt(tensor: Array | None) -> Array | None:
    from ase.stress import full_3x3_to_voigt_6_stress

    return None if tensor is None else np.asarray(full_3x3_to_voigt_6_stress(tensor))


@functools.lru_cache(maxsize=256)
def element_of(label: str) -> str:
    """The element that a label such as `Fe1`, `FE` or `C_sp2` begins with."""
    from ase.data import atomic_names, atomic_numbers, chemical_symbols

    letters = re.split("[^A-Za-z]", label)[0].capitalize()
    if letters.startswith("Bq") or letters == "Da":  # ghost and dummy atoms
        return "X"
    if letters in atomic_names[1:]:  # which NWChem allows
        return str(chemical_symbols[atomic_names.index(letters)])
    for symbol in (letters, label[:2], letters[:1]):
        if symbol in atomic_numbers:
            return symbol
    raise ValueError(f"{label[:20]!r} names no element")


def labelled_atoms(labels: Sequence[str], positions: Array, cell: Array | None = None) -> Atoms:
    """Labels that say more than the element are kept as the atoms' names."""
    from ase import Atoms

    symbols = [element_of(label) for label in labels]
    atoms = Atoms(symbols, positions, cell=cell, pbc=cell is not None)
    if symbols != [label.capitalize() for label in labels]:
        atoms.new_array("atomtypes", np.array(labels))
    return atoms


def fix(atoms: Atoms, is_fixed: Array) -> None:
    """Constrain the atoms along the axes at which `is_fixed` is true."""
    from ase.constraints import FixAtoms, FixCartesian

    for mask in np.unique(is_fixed[is_fixed.any(axis=1)], axis=0):
        indices = np.flatnonzero((is_fixed == mask).all(axis=1))
        atoms.constraints.append(FixAtoms(indices) if mask.all() else FixCartesian(indices, mask))


def bands(weights: Sequence[float], by_spin: Sequence[Sequence[Array]]) -> list[SinglePointKPoint]:
    """ASE's k-points, from the eigenvalues of each spin at each k-point."""
    from ase.calculators.singlepoint import SinglePointKPoint

    return [
        SinglePointKPoint(weight, spin, point, eps_n=values)
        for spin, points in enumerate(by_spin)
        for point, (weight, values) in enumerate(zip(weights, points, strict=True))
    ]


def rotation(source: Array, target: Array) -> Array:
    """The matrix by which the rows of `source` come closest to those of `target`."""
    left, _, right = np.linalg.svd(source.T @ target)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    return np.asarray(left @ right)


def xyz_frames(
    path: str, name: str, source: StepSource, lines_per_atom: int = 1
) -> Iterator[tuple[str, list[str]]]:
    """The comment and the rows of each frame of a plain XYZ file."""
    with open_text(path) as lines:
        for line in filter(str.strip, lines):
            comment = next(lines, "")
            if not comment.endswith("\n"):
                raise EOFError(f"{name} ends before the atoms of a frame")
            yield comment, take_rows(lines, int(line) * lines_per_atom, source.job, name)


def xyz_columns(rows: list[str]) -> tuple[list[str], Array]:
    """The labels, and the numbers after them."""
    labels, numbers = zip(*(row.split(None, 1) for row in rows), strict=True)
    return list(labels), np.loadtxt(numbers, comments=None, ndmin=2)


def named_alike(*endings: str) -> Callable[[str], list[str]]:
    """A `Format.covers` for the files that have another ending in place of the output's suffix."""

    def names(path: str) -> list[str]:
        stem = os.path.splitext(os.path.basename(split_compression(path)[0]))[0]
        return [stem + ending for ending in endings]

    return names
