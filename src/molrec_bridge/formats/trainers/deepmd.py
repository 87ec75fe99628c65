"""The folders of DeePMD-kit, in Å and eV: one system, or a tree of them.

All frames of a system have the same atoms in the same order, and the same labels.
"""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from molrec_bridge.formats.contract import OWN, Format, OutputFile, Stream
from molrec_bridge.formats.quantum.steps import Step, StepSource
from molrec_bridge.formats.text import open_text
from molrec_bridge.formats.trainers.structures import (
    Example,
    examples,
    species_of,
    stress_of,
    typed_atoms,
)
from molrec_bridge.model import Array

#: Ours. For each frame: its number in the input, and the number that each atom had there.
_ORDER = "input_order"
_TYPES = "real_atom_types"
_READ = {"coord", "box", "energy", "force", "virial", "atom_ener", _TYPES, _ORDER}
#: The writer holds about this many atoms before it writes their frames as sets.
_ATOMS_HELD = 2_000_000


def is_system(folder: str | Path) -> bool:
    return os.path.isfile(os.path.join(folder, "type.raw"))


def _systems(top: str) -> list[Path]:
    return sorted(path.parent for path in Path(top).rglob("type.raw"))


def _words(path: Path) -> list[str]:
    with open_text(str(path)) as text:
        return text.read().split()


class _Set:
    """A `set.*` folder of NumPy files, or else the text files of a system."""

    def __init__(self, folder: Path) -> None:
        system = folder if is_system(folder) else folder.parent
        self.types = np.array(_words(system / "type.raw"), int)
        names = system / "type_map.raw"
        self.names = _words(names) if names.exists() else []
        self.arrays: dict[str, Array]
        if folder == system:
            files = [path for path in folder.glob("*.raw") if not path.stem.startswith("type")]
            self.arrays = {path.stem: np.loadtxt(path, ndmin=2) for path in files}
        else:
            self.arrays = {path.stem: np.load(path, "r") for path in folder.glob("*.npy")}
        if (system / "nopbc").exists():
            self.arrays.pop("box", None)
        elif "box" not in self.arrays:
            raise ValueError(f"{folder.name} has no box, and its system no file nopbc")
        self.length = self.arrays["coord"].size // (3 * len(self.types))
        for name in _READ & self.arrays.keys():
            if len(self.arrays[name]) != self.length:
                raise ValueError(f"{folder.name} has {self.length} frames, but not of {name}")


class DeepmdSource(StepSource):
    def _steps(self) -> Iterator[Step]:
        opened = functools.lru_cache(maxsize=32)(_Set)
        places: list[tuple[Path, int]] = []
        numbers: list[int] = []
        for system in _systems(self.path):
            for folder in sorted(system.glob("set.*")) or [system]:
                frames = opened(folder)
                places += ((folder, row) for row in range(frames.length))
                if _ORDER in frames.arrays:
                    numbers += frames.arrays[_ORDER][:, 0].tolist()
        if len(set(numbers)) == len(places):
            places = [places[place] for place in np.argsort(numbers)]
        for folder, row in places:
            yield self._step(opened(folder), row)

    def _step(self, frames: _Set, row: int) -> Step:
        values = {name: np.array(array[row], float) for name, array in frames.arrays.items()}
        types = values.get(_TYPES, frames.types).astype(int)
        # Systems of mixed types are padded with atoms of a negative type.
        taken = np.argsort(values[_ORDER][1:]) if _ORDER in values else np.flatnonzero(types >= 0)
        positions = values["coord"].reshape(len(types), 3)[taken]
        cell = values["box"].reshape(3, 3) if "box" in values else None
        atoms = typed_atoms(types[taken], frames.names, positions, cell, self)
        step = Step(atoms, {})
        if "energy" in values:
            step.results["energy"] = values["energy"].item()
        if "force" in values:
            step.results["forces"] = values["force"].reshape(len(types), 3)[taken]
        if "atom_ener" in values:
            step.results["energies"] = values["atom_ener"].reshape(len(types))[taken]
        if "virial" in values:
            step.results["stress"] = stress_of(values["virial"].reshape(3, 3), atoms)
        for name in sorted(values.keys() - _READ):
            if name in ("aparam", "spin", "force_mag") or name.startswith("atom"):
                atoms.new_array(name, values[name].reshape(len(types), -1)[taken])
            else:
                atoms.info[name] = values[name]
        return step


@dataclass
class _System:
    """One that is being written."""

    folder: Path
    species: list[str]
    held: list[dict[str, Array]] = field(default_factory=list)
    sets: int = 0

    def add(self, example: Example, number: int) -> None:
        """Each atom takes the place of one of its element in the system's first frame."""
        atoms, energy, forces, virial = example
        order = np.empty(len(atoms), int)
        places = np.argsort(self.species, kind="stable")
        order[places] = np.argsort(atoms.get_chemical_symbols(), kind="stable")
        values = {
            "coord": atoms.positions[order],
            "box": example.cell,
            "energy": energy,
            "force": None if forces is None else forces[order],
            "virial": virial,
            _ORDER: np.append(number, order),
        }
        self.held.append({name: np.ravel(v) for name, v in values.items() if v is not None})

    def flush(self) -> None:
        if not self.held:
            return
        folder = self.folder / f"set.{self.sets:03d}"
        folder.mkdir(parents=True)
        for name in self.held[0]:
            rows = np.array([frame[name] for frame in self.held])
            np.save(folder / name, rows.ravel() if name == "energy" else rows)
        if "box" not in self.held[0]:
            (self.folder / "nopbc").touch()
        self.held, self.sets = [], self.sets + 1


def write_deepmd(file: OutputFile, stream: Stream) -> None:
    from ase.data import atomic_numbers

    top = Path(file.path)
    systems: dict[tuple[object, ...], _System] = {}
    uses: Counter[str] = Counter()
    atoms_held = 0
    for number, example in enumerate(examples(file, stream)):
        species = species_of(example.atoms, "deepmd")
        formula = "".join(f"{name}{count}" for name, count in sorted(Counter(species).items()))
        kind = formula, *(value is None for value in (example.cell, *example[1:]))
        if kind not in systems:
            uses[formula] += 1
            name = formula if uses[formula] == 1 else f"{formula}.{uses[formula]}"
            systems[kind] = _System(top / name, species)
        systems[kind].add(example, number)
        if (atoms_held := atoms_held + len(species)) > _ATOMS_HELD:
            atoms_held = 0
            for system in systems.values():
                system.flush()
    elements = {name for system in systems.values() for name in system.species}
    names = sorted(elements, key=atomic_numbers.__getitem__)
    for system in systems.values():
        system.flush()
        np.savetxt(system.folder / "type.raw", [names.index(n) for n in system.species], "%d")
        np.savetxt(system.folder / "type_map.raw", names, "%s")
    if len(systems) == 1:  # the output is then the system itself
        for path in list(system.folder.iterdir()):
            path.rename(top / path.name)
        system.folder.rmdir()


DEEPMD = Format(
    OWN,
    "deepmd",
    "DeePMD-kit's folders",
    recognises_folder=is_system,
    reader=DeepmdSource,
    writer=write_deepmd,
    binary=True,
    checked_by="tests/formats/trainers/test_trainers.py::test_dpdata_agrees_in_both_directions",
    checked_against="dpdata",
    note="NumPy or text files; a tree of systems too.",
)
