"""The `input.data` of n2p2. It states no units; by custom they are the bohr and the hartree."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format, OutputFile, Stream
from molrec_bridge.formats.quantum.steps import Step, StepSource, labelled_atoms, real, reals
from molrec_bridge.formats.trainers.structures import blocks, examples, species_of, spelled
from molrec_bridge.model.units import factor

_OUR_COMMENT = "in bohr and hartree"


class N2p2Source(StepSource):
    def _steps(self) -> Iterator[Step]:
        for block in blocks(self.path, "begin", "end"):
            lines: defaultdict[str, list[list[str]]] = defaultdict(list)
            for keyword, *words in block:
                lines[keyword.lower()].append(words)
            self.job.check_rows(len(lines["atom"]), self.name)
            comment = " ".join(word for words in lines["comment"] for word in words)
            step = _step(lines, *self._unit_sizes(is_ours=comment == _OUR_COMMENT))
            step.note(comment=None if comment in ("", _OUR_COMMENT) else comment)
            step.note(**dict(word.split("=", 1) for word in lines["begin"][0] if "set=" in word))
            yield step

    def _unit_sizes(self, is_ours: bool) -> tuple[float, float]:
        """Of the file's length and energy, in Å and eV."""
        from ase.units import Bohr, Hartree

        if is_ours:
            return Bohr, Hartree
        self.job.consulted.add("units")
        given = self.job.options.unit_labels()
        if not given:
            self.job.notices.assumed(
                f"{self.name} does not state its units, which are taken to be the bohr and the "
                "hartree; give others as in --units length=angstrom,energy=eV"
            )
        length = factor(given["length"], "angstrom") if "length" in given else Bohr
        return length, factor(given["energy"], "eV") if "energy" in given else Hartree


def _step(lines: defaultdict[str, list[list[str]]], length: float, energy: float) -> Step:
    rows = lines["atom"]
    if any(len(row) < 9 for row in rows):
        raise ValueError("an atom has fewer than nine columns")
    cell = reals(lines["lattice"]) * length if lines["lattice"] else None
    atoms = labelled_atoms([row[3] for row in rows], reals(row[:3] for row in rows) * length, cell)
    charges, energies = np.array([[real(row[4]), real(row[5])] for row in rows]).T
    # Columns that are not used must be filled all the same, and so are zero.
    results = {
        "energy": real(lines["energy"][0][0]) * energy if lines["energy"] else None,
        "forces": reals(row[6:9] for row in rows) * energy / length,
        "charges": charges if charges.any() else None,
        "energies": energies * energy if energies.any() else None,
    }
    step = Step(atoms, results)
    step.note(charge=real(lines["charge"][0][0]) or None if lines["charge"] else None)
    return step


def write_n2p2(file: OutputFile, stream: Stream) -> None:
    from ase.units import Bohr, Hartree

    with open(file.path, "w", encoding="ascii") as output:
        for number, example in enumerate(examples(file, stream)):
            atoms, energy, forces, _ = example
            if energy is None or forces is None:
                raise InputError(
                    f"frame {number} lacks its energy or its forces, which n2p2 would take for "
                    "zero; leave it out with --where, or name the labels with --rename"
                )
            results, zeros = atoms.calc.results, np.zeros(len(atoms))
            unused = results.get("charges", zeros), results.get("energies", zeros) / Hartree
            numbers = np.column_stack([*unused, forces * Bohr / Hartree])
            cell = () if example.cell is None else example.cell / Bohr
            columns = atoms.positions / Bohr, species_of(atoms, "n2p2"), numbers
            lines = [
                "begin",
                f"comment {_OUR_COMMENT}",
                *(f"lattice {spelled(vector)}" for vector in cell),
                *(
                    f"atom {spelled(position)} {element} {spelled(rest)}"
                    for position, element, rest in zip(*columns, strict=True)
                ),
                f"energy {float(energy / Hartree)!r}",
                f"charge {float(atoms.info.get('charge', 0))!r}",
                "end",
            ]
            print(*lines, sep="\n", file=output)


_START = r"(?i)\s*(#.*\s+)*begin( +set=\w+)? *\n\s*(comment|c|lattice|atom|energy|charge)\s"
N2P2 = Format(
    OWN,
    "n2p2",
    "n2p2's and RuNNer's input.data",
    recognises=lambda file: re.match(_START, file.text) is not None,
    reader=N2p2Source,
    writer=write_n2p2,
    checked_by="tests/formats/trainers/test_trainers.py::test_dpdata_agrees_in_both_directions",
    checked_against="dpdata",
    note="In bohrs and hartrees, without stress.",
)
