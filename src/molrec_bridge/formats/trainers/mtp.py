"""The .cfg files of MLIP, which fits moment tensor potentials. They are in Å and eV.

`PlusStress` is the pressure tensor times the volume. Atoms have types and no elements, so those
are written as a feature.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator

import numpy as np

from molrec_bridge.formats.contract import OWN, Format, OutputFile, Stream
from molrec_bridge.formats.quantum.steps import Step, StepSource
from molrec_bridge.formats.trainers.structures import (
    Example,
    blocks,
    examples,
    species_of,
    spelled,
    stress_of,
    typed_atoms,
)
from molrec_bridge.model import Array

_ELEMENTS = "elements"
_COMPONENTS = ("xx", "yy", "zz", "yz", "xz", "xy")
_PLACES = {name: ("xyz".index(name[0]), "xyz".index(name[1])) for name in _COMPONENTS}


class MtpSource(StepSource):
    def _steps(self) -> Iterator[Step]:
        return map(self._step, blocks(self.path, "begin_cfg", "end_cfg"))

    def _step(self, block: list[list[str]]) -> Step:
        # The words after each keyword, wherever the lines break.
        fields: dict[str, list[str]] = {}
        features: dict[str, str] = {}
        for first, *rest in block:
            if first.lower() == "feature":
                features[rest[0]] = " ".join(rest[1:])
            elif first[0].isalpha() and first.lower() not in ("nan", "inf"):
                words = fields[first.lower().rstrip(":")] = rest
            else:
                words += [first, *rest]
        columns = _columns(fields["atomdata"], int(fields["size"][0]))
        cell = None
        if "supercell" in fields:
            cell = np.zeros((3, 3))
            cell.flat[: len(fields["supercell"])] = np.array(fields["supercell"], float)
        positions = _vectors(columns, "cartes_")
        if positions is None:
            fractions = _vectors(columns, "direct_")
            if fractions is None or cell is None:
                raise ValueError("it has neither Cartesian positions, nor direct ones and a cell")
            positions = fractions @ cell
        names = features.pop(_ELEMENTS, "").split()
        atoms = typed_atoms(columns["type"].astype(int), names, positions, cell, self)
        atoms.info |= {name: _value(text) for name, text in features.items()}
        results = {
            "energy": float(fields["energy"][0]) if "energy" in fields else None,
            "forces": _vectors(columns, "f"),
            "energies": columns.get("site_en"),
            "charges": columns.get("charge"),
        }
        if "plusstress" in fields:
            virial = np.zeros((3, 3))
            for name, [value] in _columns(fields["plusstress"], 1).items():
                virial[_PLACES[name]] = virial[_PLACES[name][::-1]] = value
            results["stress"] = stress_of(virial, atoms)
        if unread := fields.keys() & {"stress", "virial"}:
            self.job.notices.lost(
                f"{self.name} has {min(unread)}, whose sign is not certain, and not PlusStress; "
                "it is left out"
            )
        if "nbh_grades" in columns:
            atoms.new_array("nbh_grades", columns["nbh_grades"])
        return Step(atoms, results)


def _columns(words: list[str], rows: int) -> dict[str, Array]:
    """A table from its names and then its numbers."""
    width, extra = divmod(len(words), rows + 1)
    if extra or not words[width - 1][0].isalpha():
        raise ValueError(f"a table does not have {rows} whole rows")
    values = np.array(words[width:], float).reshape(rows, width)
    return dict(zip(map(str.lower, words[:width]), values.T, strict=True))


def _vectors(columns: dict[str, Array], prefix: str) -> Array | None:
    if f"{prefix}x" not in columns:
        return None
    return np.column_stack([columns[prefix + axis] for axis in "xyz"])


def _value(text: str) -> str | float:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def write_mtp(file: OutputFile, stream: Stream) -> None:
    """Types follow the atomic numbers of the whole set, which are known only at its end."""
    from ase.data import atomic_numbers

    elements: set[str] = set()
    with tempfile.TemporaryFile("w+", dir=file.job.scratch_folder()) as draft:
        for example in examples(file, stream):
            if example.atoms.has("type") and not example.atoms.numbers.any():
                types = [str(number) for number in example.atoms.arrays["type"]]
            else:
                species = species_of(example.atoms, "mtp")
                elements.update(species)
                types = [f"{{{element}}}" for element in species]
            print(*_lines(example, types), sep="\n", file=draft)
        ordered = sorted(elements, key=atomic_numbers.__getitem__)
        blanks = {element: str(number) for number, element in enumerate(ordered)}
        blanks[_ELEMENTS] = f" Feature {_ELEMENTS} {' '.join(ordered)}\n" if ordered else ""
        draft.seek(0)
        with open(file.path, "w", encoding="ascii") as output:
            output.writelines(line.format_map(blanks) for line in draft)


def _lines(example: Example, types: list[str]) -> Iterator[str]:
    atoms, energy, forces, virial = example
    yield from ("BEGIN_CFG", " Size", f"    {len(atoms)}")
    if example.cell is not None:
        yield " Supercell"
        yield from (f"    {spelled(vector)}" for vector in example.cell)
    yield " AtomData: id type cartes_x cartes_y cartes_z" + ("" if forces is None else " fx fy fz")
    numbers = atoms.positions if forces is None else np.hstack([atoms.positions, forces])
    for serial, (kind, row) in enumerate(zip(types, numbers, strict=True), 1):
        yield f"    {serial} {kind} {spelled(row)}"
    if energy is not None:
        yield from (" Energy", f"    {float(energy)!r}")
    if virial is not None:
        yield f" PlusStress: {' '.join(_COMPONENTS)}"
        yield f"    {spelled(np.array([virial[place] for place in _PLACES.values()]))}"
    yield f"{{{_ELEMENTS}}}END_CFG\n"


MTP = Format(
    OWN,
    "mtp",
    "MLIP's .cfg, for moment tensor potentials",
    recognises=lambda file: re.match(r"(?i)\s*BEGIN_CFG", file.text) is not None,
    reader=MtpSource,
    writer=write_mtp,
    checked_by="tests/formats/trainers/test_trainers.py::test_plus_stress_is_pressure_times_volume",
    checked_against="a published pressure of MLIP's LAMMPS interface",
)
