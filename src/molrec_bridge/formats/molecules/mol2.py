"""Tripos MOL2 files."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format
from molrec_bridge.formats.mdanalysis_files import as_timestep
from molrec_bridge.formats.molecules.atoms import (
    Attributes,
    NamedAtomsSource,
    by_column,
    crystal_box,
    elements_in,
    rows_of,
    space_group_key,
    state_of,
)
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Parts

#: The words of each line of each section of one molecule.
Sections = dict[str, list[list[str]]]

_SECTION = "@<TRIPOS>"
#: MDAnalysis's writer needs the lines of these sections in `ts.data`.
_KEPT_AS_TEXT = ("MOLECULE", "SUBSTRUCTURE")
_ATOM_FIELDS, _BOND_FIELDS = 6, 4
#: DOCK puts such comments before each molecule.
_DOCK_SCORE = re.compile(r"#{10} +([A-Za-z][\w +-]*): +(-?\d+(?:\.\d*)?)\s*")


class Mol2Source(NamedAtomsSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        molecule: list[str] = []
        scores: dict[str, float] = {}
        next_scores: dict[str, float] = {}
        number = 0
        with open_text(self.path) as lines:
            for line in lines:
                if f"{_SECTION}MOLECULE" in line:
                    if molecule:
                        yield functools.partial(self._parts, molecule, scores, number, False)
                        number += 1
                    molecule, scores, next_scores = [line], next_scores, {}
                elif score := _DOCK_SCORE.fullmatch(line):
                    next_scores["_".join(["dock", *score[1].split()])] = float(score[2])
                elif molecule:
                    molecule.append(line.rstrip() + "\n")
        if molecule:
            yield functools.partial(self._parts, molecule, scores, number, True)

    def _parts(
        self, lines: list[str], scores: dict[str, float], number: int, is_last: bool
    ) -> Parts:
        texts = _section_lines(lines)
        sections = {name: [line.split() for line in rows] for name, rows in texts.items()}
        _check_counts(lines, sections, is_last)
        atoms, cell = sections.get("ATOM", []), sections.get("CRYSIN")
        box = crystal_box([float(word) for word in cell[0][:6]]) if cell else None
        state = state_of(np.array([words[2:5] for words in atoms], np.float32), box)
        state.meta |= {name.lower(): texts[name] for name in _KEPT_AS_TEXT if name in texts}
        state.meta |= scores | space_group_key("".join(cell[0][6:7]) if cell else "")
        labels = [words[:2] + words[5:] for words in atoms]
        labels += sections.get("BOND", []) + sections.get("UNITY_ATOM_ATTR", [])
        system = self._system_for(labels, len(atoms), lambda: _attributes(sections))
        return Parts(system, as_timestep(state, number))


def _attributes(sections: Sections) -> Attributes:
    # The residue's number and name, and the charge, may each be left off.
    rows = ((words + ["1", "", ""][len(words) - _ATOM_FIELDS :])[:9] for words in sections["ATOM"])
    found = by_column("ids names x y z types resids resnames stated_charges", rows)
    # Only SYBYL's types name their elements: GAFF's `ca` is a carbon, and Amber's `NA` a nitrogen.
    stems = [kind.partition(".")[0] for kind in found["types"]]
    is_sybyl = stems != found["types"]
    found |= elements_in(stem if is_sybyl or stem.istitle() else "" for stem in stems)
    charges = np.array([text or "0" for text in found["stated_charges"]], np.float64)
    has_model = ["NO_CHARGES"] not in sections["MOLECULE"]
    if charges.any() or (has_model and any(found["stated_charges"])):
        found["charges"] = charges
    if not any(found["resnames"]):
        del found["resnames"]
    formal = np.zeros(len(charges), np.int64)
    for name, *values in sections.get("UNITY_ATOM_ATTR", []):
        if name.isdecimal():  # an atom, whose attributes follow
            serial = name
        elif name == "charge":
            formal[found["ids"].index(serial)] = int(values[0])
    if formal.any():
        found["formalcharges"] = formal
    if bonds := sections.get("BOND"):
        found["bonds"] = rows_of((words[1:3] for words in bonds), found["ids"])
        found["bond_orders"] = [words[3] for words in bonds]
    return found


def _section_lines(lines: list[str]) -> dict[str, list[str]]:
    """The lines of each section of one molecule, without comments and blank lines."""
    sections: dict[str, list[str]] = {}
    rows: list[str] = []
    for line in lines:
        if _SECTION in line:
            rows = sections[line.partition(_SECTION)[2].strip().upper()] = []
        elif line.strip() and not line.startswith("#"):
            rows.append(line)
    return sections


def _check_counts(lines: list[str], sections: Sections, is_last: bool) -> None:
    """Compare a molecule's atoms and bonds with the numbers in its header."""
    # The name, which may be a blank line, comes before the numbers.
    header = [line for line in lines[1:] if not line.startswith("#")]
    counts = header[1].split() if len(header) > 1 else []
    atoms = counts[0] if counts else "1"
    bonds = counts[1] if len(counts) > 1 else "0"
    for name, fields, stated in (("ATOM", _ATOM_FIELDS, atoms), ("BOND", _BOND_FIELDS, bonds)):
        whole = sum(len(words) >= fields for words in sections.get(name, []))
        if stated.isdecimal() and whole < int(stated):
            ends_there = is_last and (name not in sections or name == list(sections)[-1])
            fault = EOFError if ends_there else ValueError
            raise fault(f"the molecule has {whole} of its {stated} {name.lower()}s")


MOL2 = Format(
    MDANALYSIS,
    "MOL2",
    "Tripos MOL2",
    suffixes=("mol2",),
    reader=Mol2Source,
    checked_against="ParmEd",
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_mol2_molecules_have_their_own_atoms_and_bonds",
)
