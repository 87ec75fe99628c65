"""The files of a CP2K run: positions, forces, velocities, cells, stresses and energies, by step."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format, InputFile, Source
from molrec_bridge.formats.cp2k.output import (
    BANNER,
    CHANGING_CELL,
    ENERGY,
    Top,
    has_converged,
    read_top,
)
from molrec_bridge.formats.quantum.steps import (
    VECTOR,
    Step,
    StepSource,
    labelled_atoms,
    last_number,
    last_word,
    vectors,
    voigt,
    xyz_columns,
    xyz_frames,
)
from molrec_bridge.formats.text import decoded, first_bytes, open_text, split_compression
from molrec_bridge.formats.xyz.extxyz import EXTXYZ, XyzSource
from molrec_bridge.model import Array

if TYPE_CHECKING:
    from ase import Atoms

#: How each kind of file begins. Only their names tell positions, velocities and forces apart.
_SIGNS = {
    "positions": r"\A\s*\d+ *\n *i *= *\d+,( *time *= *\S+,)? *E *= *\S+ *$"
    r"|\A\s*TITLE +PDB file created by CP2K",
    "cell": r"\A\s*# +Step +Time \[fs\] +Ax \[Angstrom\]",
    "stress": r"\A\s*# +Step +Time \[fs\] +xx \[bar\]",
    "energy": r"\A\s*# +Step Nr\. +Time\[fs\] +Kin\.",
    "restart": r"\A\s*# Version information for this restart file",
    "output": f"^{BANNER}",
}
_VECTORS = {
    **dict.fromkeys(("pos", "positions"), "positions"),
    **dict.fromkeys(("vel", "velocity", "velocities"), "velocities"),
    **dict.fromkeys(("frc", "force", "forces"), "forces"),
}
_NAME = re.compile(r"(.*?)(?:-(?:pos|vel|frc))?-1(?:_\d+)?\.(?:\w+|restart\.bak-\d+)")


def _kind(path: str, start: str) -> str | None:
    kind = next((kind for kind, sign in _SIGNS.items() if re.search(sign, start, re.M)), None)
    if kind != "positions":
        return kind
    words = re.findall("[a-z]+", os.path.basename(path).lower())
    return next((_VECTORS[word] for word in reversed(words) if word in _VECTORS), kind)


def _start_of(path: str) -> str:
    """Empty for a file that cannot be read, which reading it by itself then reports."""
    with contextlib.suppress(InputError):
        return decoded(first_bytes(path))
    return ""


def _project(path: str) -> str | None:
    """None for a file that does not have the name that CP2K gives it."""
    found = _NAME.fullmatch(os.path.basename(split_compression(path)[0]))
    return found[1] if found else None


def _runs(paths: Sequence[str]) -> Iterator[list[str]]:
    """Each file of positions, and the files of its project that are in the same folder."""
    folders: defaultdict[str, list[str]] = defaultdict(list)
    for path in paths:
        folders[os.path.dirname(os.path.abspath(path))].append(path)
    for files in folders.values():
        trajectories = [path for path in files if re.search(r"(?i)\.(xyz|pdb)\b", path)]
        leading = [path for path in trajectories if _kind(path, _start_of(path)) == "positions"]
        runs = {path: [path] for path in leading}
        for path in files if leading else ():
            start = _start_of(path)
            kind, project = _kind(path, start), _project(path)
            if kind in (None, "positions") or re.search("Run type +ENERGY", start):
                continue
            if kind == "output":
                project = last_word(r"Project name +(\S+)", start)
            # Renamed files belong together if nothing else is there.
            owners = [each for each in leading if project and _project(each) == project]
            owners = owners or [each for each in leading if None in (project, _project(each))]
            if len(owners) == 1:
                runs[owners[0]].append(path)
        yield from runs.values()


class _Entry(NamedTuple):
    """What one file has for one step."""

    step: int
    values: Array
    #: In hartrees and femtoseconds.
    energy: float | None = None
    time: float | None = None
    #: The positions as atoms, in the file that has them.
    atoms: Atoms | None = None


class _Follower:
    """Gives a file's entry for each step that is asked for, as long as those keep its order.

    A restart adds to the files, and may repeat steps. So steps are told apart by how often the
    count has gone back before them.
    """

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = _with_restarts(entries)
        self._place = -1, 0
        self._entry: _Entry | None = None

    def at(self, place: tuple[int, int]) -> _Entry | None:
        while self._place < place:
            self._place, self._entry = next(self._entries, ((2**62, 0), None))
        return self._entry if self._place == place else None


def _with_restarts(entries: Iterator[_Entry]) -> Iterator[tuple[tuple[int, int], _Entry]]:
    restarts, previous = 0, -1
    for entry in entries:
        restarts += entry.step <= previous
        previous = entry.step
        yield (restarts, entry.step), entry


def _rows(path: str) -> Iterator[_Entry]:
    """The rows of a table, without their steps and times."""
    width = 0
    with open_text(path) as lines:
        for line in lines:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            if not line.endswith("\n") and len(line.rstrip()) != width:
                raise EOFError(f"{os.path.basename(path)} stops within a line")
            width = len(line.rstrip())
            step, _, *values = line.split()
            yield _Entry(int(step), np.array(values, float))


def _entry(comment: str, values: Array, atoms: Atoms | None = None) -> _Entry:
    step = int(last_number(r"\bi *=|Step", comment) or 0)
    return _Entry(
        step, values, last_number("E *=", comment), last_number("time *=", comment), atoms
    )


def _up_to_each_end(lines: Iterator[str]) -> Iterator[list[str]]:
    frame: list[str] = []
    for line in filter(str.strip, lines):
        frame.append(line)
        if line.strip() == "END":
            yield frame
            frame = []
    if frame:
        raise EOFError("its last frame has no END")


def _pdb_entries(path: str) -> Iterator[_Entry]:
    from ase.geometry import cellpar_to_cell

    with open_text(path) as lines:
        for frame in _up_to_each_end(lines):
            rows = [line for line in frame if line.startswith(("ATOM", "HETATM"))]
            text = "".join(line for line in frame if line.startswith(("REMARK", "CRYST1")))
            positions = np.array([[row[at : at + 8] for at in (30, 38, 46)] for row in rows], float)
            sides = last_word("^CRYST1(.{48})", text)
            cell = cellpar_to_cell(np.array(sides.split(), float)) if sides else None
            atoms = labelled_atoms([row[76:78].strip() for row in rows], positions, cell)
            names = [row[12:16].strip() for row in rows]
            if names != atoms.get_chemical_symbols():
                atoms.set_array("atomtypes", np.array(names))
            if all(row[17:21].strip() and row[22:26].strip() for row in rows):
                atoms.new_array("residuenames", np.array([row[17:21].strip() for row in rows]))
                atoms.new_array("residuenumbers", np.array([int(row[22:26]) for row in rows]))
            yield _entry(text, positions, atoms)


class Cp2kRun(StepSource):
    program = "cp2k"

    def _set_up(self) -> None:
        self._paths: dict[str, str] = {}
        self._top, self._fixed_cell = Top(), None
        #: By energy, since an optimiser also tries geometries that never become a step.
        self._converged: dict[float, bool | None] = {}
        #: The right energy, by the step and the energy that the trajectory gives it.
        self._corrected: dict[tuple[int, float], float] = {}
        for path in self.file.companions:
            kind = _kind(path, _start_of(path)) or ""
            if kind == "output":
                self._read_output(path)
            elif self._paths.setdefault(kind, path) != path and kind != "restart":
                raise InputError(f"{self._paths[kind]} and {path} both have the {kind} of a run")
        # Positions mean little without their cell, so that file is read even if it is not given.
        beside = os.path.join(os.path.dirname(self.path), f"{_project(self.path)}-1.cell")
        if os.path.isfile(beside):
            self._paths.setdefault("cell", beside)
        if "cell" in self._paths:
            self._fixed_cell = _only_cell(self._paths["cell"])
        elif "restart" in self._paths:
            with open_text(self._paths["restart"]) as lines:
                text = lines.read()
            if not re.search(CHANGING_CELL, text):
                self._fixed_cell = vectors("&CELL *$", rf" *[ABC] {VECTOR}", text, 3, 1.0)

    def _read_output(self, path: str) -> None:
        """Conjugate gradients may write a step with the energy from before its line search."""
        top, converged, energy = [], None, None
        has_line_search = False
        stale: tuple[int, float] | None = None
        with open_text(path) as lines:
            for line in lines:
                if not self._converged:
                    top.append(line)
                if "SCF " in line and (verdict := has_converged(line)) is not None:
                    converged = verdict
                elif "CONJUGATE GRADIENTS" in line:
                    has_line_search = True
                elif "OPTIMIZATION STEP:" in line and has_line_search and energy is not None:
                    stale = int(line.split()[-1]), energy
                elif "ENERGY|" in line and (printed := last_number(ENERGY, line)) is not None:
                    energy = round(printed, 10)
                    self._converged[energy], converged = converged, None
                    if stale is not None:
                        self._corrected[stale], stale = energy, None
        if top:
            self._top = read_top("".join(top))
            self._version = self._top.version
            if not re.search(CHANGING_CELL, "".join(top)):
                self._fixed_cell = self._top.cell

    def _entries(self, kind: str, path: str) -> Iterator[_Entry]:
        if kind in ("cell", "stress", "energy"):
            yield from _rows(path)
        elif _start_of(path).lstrip().startswith("TITLE"):
            yield from _pdb_entries(path)
        else:
            for comment, rows in xyz_frames(path, os.path.basename(path), self):
                labels, numbers = xyz_columns(rows)
                atoms = labelled_atoms(labels, numbers[:, :3]) if kind == "positions" else None
                yield _entry(comment, numbers[:, :3], atoms)

    def _steps(self) -> Iterator[Step]:
        followers = {
            kind: _Follower(self._entries(kind, path))
            for kind, path in self._paths.items()
            if kind != "restart"
        }
        for place, entry in _with_restarts(self._entries("positions", self.path)):
            found = {kind: follower.at(place) for kind, follower in followers.items()}
            others = {kind: other for kind, other in found.items() if other is not None}
            self._check_same_run(entry, others)
            yield self._step(entry, {kind: other.values for kind, other in others.items()})

    def _check_same_run(self, entry: _Entry, others: dict[str, _Entry]) -> None:
        for kind, other in others.items():
            energy = other.values[2] if kind == "energy" else other.energy
            if (
                energy is not None
                and entry.energy is not None
                and abs(energy - entry.energy) > 1e-7
            ):
                raise InputError(
                    f"{self.name} and {self._paths[kind]} have different energies for step "
                    f"{entry.step}, so they are not of one run"
                )

    def _step(self, entry: _Entry, others: dict[str, Array]) -> Step:
        from ase.units import AUT, Bohr, Hartree

        atoms, top = entry.atoms, self._top
        assert atoms is not None
        step = Step(atoms, {}, top.settings)
        step.note(step=entry.step, time=entry.time and entry.time / 1000, **top.state)
        if entry.energy is not None:
            energy = self._corrected.get((entry.step, entry.energy), entry.energy)
            step.results["energy"] = energy * Hartree
            step.converged = self._converged.get(energy)
        self._add_cell(atoms, others["cell"][:9].reshape(3, 3) if "cell" in others else None)
        masses = np.array([row[4] for row in top.atoms], float)
        if len(masses) == len(atoms) and not np.allclose(masses, atoms.get_masses(), rtol=1e-3):
            atoms.set_masses(masses)
        if "forces" in others:
            step.results["forces"] = others["forces"] * Hartree / Bohr
        if "velocities" in others:
            atoms.set_velocities(others["velocities"] * Bohr / AUT)
        if "energy" in others:
            kinetic, temperature, _, conserved = others["energy"][:4].tolist()
            step.note(ke=kinetic * Hartree, temp=temperature, etotal=conserved * Hartree)
        if "stress" in others:
            self._add_stress(step, others["stress"].reshape(3, 3), entry.time is not None)
        return step

    def _add_cell(self, atoms: Atoms, own: Array | None) -> None:
        cell = self._fixed_cell if own is None else own
        if cell is not None:
            atoms.cell, atoms.pbc = cell, self._top.periodic
        elif not atoms.pbc.any():
            self.job.notices.assumed(
                f"{self.name} has steps without a cell; if the run is periodic, give its .cell "
                "file, its output or its restart file too"
            )

    def _add_stress(self, step: Step, in_bar: Array, is_dynamics: bool) -> None:
        """The file has the pressure, which in dynamics includes the atoms' motion."""
        from ase.units import bar

        atoms, pressure = step.atoms, in_bar * bar
        if not is_dynamics:
            step.results["stress"] = voigt(-pressure)
            return
        kinetic = atoms.get_kinetic_energy()
        has_motion = atoms.has("momenta") and atoms.cell.rank == 3
        if has_motion and math.isclose(atoms.info.get("ke", kinetic), kinetic, rel_tol=1e-3):
            step.results["stress"] = voigt(-pressure) - atoms.get_kinetic_stress()
            return
        step.note(pressure_tensor=pressure)
        self.job.notices.assumed(
            f"the stress of {self.name} includes the atoms' motion, so it is kept as "
            "pressure_tensor, and is no label; with the run's velocities, cell and masses "
            "(in its output), the rest becomes stress"
        )


def _only_cell(path: str) -> Array | None:
    """The cell of a run in which it never changes."""
    first = None
    with contextlib.suppress(EOFError):  # the step that it ends in reports that
        for row in _rows(path):
            first = row.values if first is None else first
            if not np.array_equal(row.values, first):
                return None
    return None if first is None else first[:9].reshape(3, 3)


def _source(file: InputFile) -> Source:
    kind = _kind(file.path, _start_of(file.path))
    if kind in ("velocities", "forces"):  # by themselves, they are frames without positions
        return XyzSource(file._replace(format=EXTXYZ))
    if kind != "positions":
        raise InputError(
            f"{file.name} is a part of a CP2K run that has no atoms; give it together with the "
            f"positions, such as {_project(file.path) or 'PROJECT'}-pos-1.xyz"
        )
    return Cp2kRun(file)


CP2K_RUN = Format(
    OWN,
    "cp2k-run",
    "CP2K's position, force, velocity, cell, stress and energy files",
    recognises=lambda file: _kind(file.path, file.text[:500]) not in (None, "output", "restart"),
    reader=_source,
    runs=_runs,
    checked_by="tests/formats/cp2k/test_cp2k.py::test_the_files_of_a_run_are_joined_by_step",
    checked_against="the output of CP2K 2024.2",
    note="Those given together are joined by step.",
)
