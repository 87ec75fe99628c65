"""Tripos MOL2 files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from molrec_bridge.formats.contract import MDANALYSIS, Format, Omission
from molrec_bridge.formats.molecules.models import SYMMETRY, Model, ModelSource, parsed, stream_of

if TYPE_CHECKING:
    from MDAnalysis import Universe
    from MDAnalysis.coordinates.base import ProtoReader

#: The words of each line of each section of one molecule.
Sections = dict[str, list[list[str]]]

_SECTION = "@<TRIPOS>"
#: MDAnalysis keeps the lines of these sections in `ts.data`, and its writer needs them.
_KEPT_AS_TEXT = ("MOLECULE", "SUBSTRUCTURE")
_ATOM_FIELDS, _BOND_FIELDS, _CHARGE = 6, 4, 8


class Mol2Source(ModelSource[Model]):
    _held: ProtoReader | None = None

    def _find_models(self, lines: Iterable[bytes]) -> list[Model]:
        models: list[Model] = []
        offset = 0
        for line in lines:
            if b"@<TRIPOS>MOLECULE" in line:
                models.append(Model(offset))
            offset += len(line)
            if models:
                models[-1].stop = offset
        return models

    def _reader_of(self, model: Model, lines: list[str]) -> ProtoReader:
        from MDAnalysis.coordinates.MOL2 import MOL2Reader

        texts = _section_lines(lines)
        sections = _words(texts)
        _check_counts(lines, sections, is_last=model is self._models[-1])
        atoms = sections["ATOM"]
        labels = tuple((*words[:2], *words[5:]) for words in atoms)
        model.identity = hash((labels, *map(tuple, sections.get("BOND", []))))
        # Making a reader costs more than reading a ligand, so one is filled again and again.
        if self._held is None or self._held.n_atoms != len(atoms):
            self._held = MOL2Reader(stream_of(line for line in lines if line.strip()))
        ts = self._held.ts
        ts.positions = [words[2:5] for words in atoms]
        cell = sections.get("CRYSIN")
        ts.dimensions = [float(word) for word in cell[0][:6]] if cell else None
        ts.data = {name.lower(): texts[name] for name in _KEPT_AS_TEXT if name in texts}
        return self._held

    def _universe_of(self, model: Model, lines: list[str]) -> Universe:
        """MDAnalysis gets a molecule whose header fits its atoms, with bonds that go by row."""
        from MDAnalysis.topology.MOL2Parser import MOL2Parser

        sections = _words(_section_lines(lines))
        atoms = sections["ATOM"]
        charges = [float(words[_CHARGE]) for words in atoms if len(words) > _CHARGE]
        has_charges = any(charges) or (charges and ["NO_CHARGES"] not in sections["MOLECULE"])
        rows = {int(words[0]): str(row) for row, words in enumerate(atoms, start=1)}
        bonds = []
        for number, first, second, kind, *_ in sections.get("BOND", []):
            if int(first) not in rows or int(second) not in rows:
                raise ValueError(f"bond {number} joins an atom that the molecule does not have")
            bonds.append([number, rows[int(first)], rows[int(second)], kind])
        table = [
            [f"{_SECTION}MOLECULE"],
            ["name"],
            [str(len(atoms))],
            ["SMALL"],
            ["USER_CHARGES" if has_charges else "NO_CHARGES"],
            [f"{_SECTION}ATOM"],
            *(words if has_charges else words[:_CHARGE] for words in atoms),
            [f"{_SECTION}BOND"],
            *bonds,
        ]
        return parsed(MOL2Parser, (" ".join(words) + "\n" for words in table))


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


def _words(sections: dict[str, list[str]]) -> Sections:
    return {name: [line.split() for line in lines] for name, lines in sections.items()}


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
    omissions=(
        Omission("formal charges", rb"@<TRIPOS>UNITY_ATOM_ATTR"),
        Omission("docking scores", rb"^#{10} .*Score"),
        Omission(SYMMETRY, rb"@<TRIPOS>CRYSIN\s+(?:\S+[ \t]+){6}(?![01]\b)\d"),
    ),
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_mol2_molecules_have_their_own_atoms_and_bonds",
)
