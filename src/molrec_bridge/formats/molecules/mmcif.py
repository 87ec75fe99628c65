"""PDBx/mmCIF files. gemmi reads the table of atoms, whose rows keep the order that they have."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import MDANALYSIS, Format, Omission, Sample, may_end_early
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.molecules.atoms import (
    ANISOU,
    Attributes,
    NamedAtomsSource,
    crystal_box,
    displacement_tensors,
    elements_in,
    space_group_key,
    state_of,
)
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array, Box, Frame, Parts

if TYPE_CHECKING:
    from gemmi import cif

#: The items of `_atom_site` that give each attribute. The author's come first, as in a PDB file.
_TEXTS = {
    "record_types": ("group_PDB",),
    "names": ("auth_atom_id", "label_atom_id", "type_symbol"),
    "types": ("type_symbol",),
    "altLocs": ("label_alt_id",),
    "resnames": ("auth_comp_id", "label_comp_id"),
    "chainIDs": ("auth_asym_id", "label_asym_id"),
    "resids": ("auth_seq_id", "label_seq_id"),
    "icodes": ("pdbx_PDB_ins_code",),
    "breaks": ("label_asym_id",),
}
#: The item of each attribute that is a number, and what it is for an atom that has none.
_NUMBERS = {
    "occupancies": ("occupancy", 1.0),
    "tempfactors": ("B_iso_or_equiv", 0.0),
    "formalcharges": ("pdbx_formal_charge", 0),
}
_CELL = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
_SYMBOLS = ("_symmetry.space_group_name_H-M", "_space_group.name_H-M_alt")
#: The items of `_struct_conn` that name one end of a bond, whose number in it is 1 or 2.
_PARTNER = (
    "ptnr{}_label_asym_id ptnr{}_auth_seq_id ptnr{}_label_seq_id pdbx_ptnr{}_PDB_ins_code "
    "ptnr{}_label_atom_id pdbx_ptnr{}_label_alt_id ptnr{}_symmetry"
)


class MmcifSource(NamedAtomsSource, IndexedSource):
    widths = 18, 18  # no number outgrows a field that has no columns

    def _set_up(self) -> None:
        from gemmi import cif

        with open_text(self.path) as text:
            try:
                document = cif.read_string(text.read())
            except ValueError as error:
                raise (EOFError if may_end_early(self.file) else ValueError)(error) from error
        blocks = [block for block in document if block.find_values("_atom_site.Cartn_x")]
        if not blocks:
            raise InputError(
                f"{self.name} is an mmCIF file without a model (_atom_site.Cartn_x); structure "
                "factors and chemical components are not read"
            )
        self._models = [(each, rows) for each in map(_Structure, blocks) for rows in each.models]
        self.length, self.system = len(self._models), self._parts(0).system

    def _parts(self, number: int) -> Parts:
        structure, rows = self._models[number]
        columns = {name: values[rows] for name, values in structure.columns.items()}

        def parse() -> Attributes:
            # The archive numbers its atoms, but the dictionary lets any word name one.
            ids = [text if text.isdecimal() else "" for text in structure.ids[rows]]
            found = columns | elements_in(columns["types"]) | {"ids": ids}
            bonds = structure.bonds(rows)
            return found | {"bonds": bonds} if bonds else found

        columns["resids"] = np.where(columns["resids"] == "", "1", columns["resids"])
        labels = structure, [values.tolist() for values in columns.values()]
        state = structure.state(rows)
        state = as_timestep(state, number, {ANISOU: ANISOU} if ANISOU in state["atoms"] else {})
        return Parts(self._system_for(labels, len(rows), parse), state)


class _Structure:
    """One data block."""

    def __init__(self, block: cif.Block) -> None:
        self._block = block
        self._positions = np.array([self._numbers(f"Cartn_{a}", np.nan) for a in "xyz"], "f4").T
        self.columns = {name: self._texts(*items) for name, items in _TEXTS.items()}
        self.columns |= {
            name: self._numbers(item, blank)
            for name, (item, blank) in _NUMBERS.items()
            if self._texts(item).any()
        }
        self.ids, self._box = self._texts("id"), self._cell()
        models = self._texts("pdbx_PDB_model_num")
        #: The rows of each model.
        self.models = [np.flatnonzero(models == model) for model in dict.fromkeys(models)]
        items = "id U[1][1] U[2][2] U[3][3] U[1][2] U[1][3] U[2][3]"
        self._displacements = {
            atom: [float(text.partition("(")[0]) for text in six]
            for atom, *six in self._table("_atom_site_anisotrop", items)
            if all(six)
        }

    def _table(self, category: str, items: str) -> Iterator[tuple[str, ...]]:
        """Each row's values, with blanks for those that it lacks."""
        from gemmi import cif

        columns = (self._block.find_values(f"{category}.{item}") for item in items.split())
        return itertools.zip_longest(*(map(cif.as_string, c) for c in columns), fillvalue="")

    def _texts(self, *items: str) -> Array:
        """Each atom's value in the first of the items that has one for it, or else a blank."""
        from gemmi import cif

        found = np.full(len(self._block.find_values("_atom_site.Cartn_x")), "", object)
        for item in items:
            if not found.all() and (column := self._block.find_values(f"_atom_site.{item}")):
                found = np.where(found == "", np.array([*map(cif.as_string, column)], "O"), found)
        return found

    def _numbers(self, item: str, blank: float) -> Array:
        """A number may have its uncertainty after it, in brackets."""
        texts = (text.partition("(")[0] for text in self._texts(item))
        return np.array([float(text) if text else blank for text in texts], type(blank))

    def _cell(self) -> Box | None:
        from gemmi import cif

        def number(tag: str) -> float:
            return float(cif.as_number(self._block.find_value(tag) or "?"))

        prefix = "_atom_sites.fract_transf"
        scale = [
            [*(f"{prefix}_matrix[{row}][{axis}]" for axis in "123"), f"{prefix}_vector[{row}]"]
            for row in "123"
        ]
        cell = [number(f"_cell.{name}") for name in _CELL]
        return crystal_box(cell, np.nan_to_num([list(map(number, row)) for row in scale]))

    def state(self, rows: Array) -> Frame:
        from gemmi import cif

        state = state_of(self._positions[rows], self._box)
        for tag in _SYMBOLS:
            state.meta |= space_group_key(cif.as_string(self._block.find_value(tag) or "?"))
        known = self._displacements
        if tensors := {row: known[own] for row, own in enumerate(self.ids[rows]) if own in known}:
            state["atoms"][ANISOU] = displacement_tensors(len(rows), tensors)
        return state

    def bonds(self, rows: Array) -> list[tuple[int, int]]:
        """Those of a PDB file's CONECT records: links between residues, and bonds in ligands."""
        names = self._texts("label_atom_id", "auth_atom_id")[rows]
        chains, numbers, codes, alternates, kinds, records = (
            self.columns[name][rows]
            for name in ("breaks", "resids", "icodes", "altLocs", "resnames", "record_types")
        )
        residues = list(zip(chains, numbers, codes, strict=True))
        sites: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        for row, residue in enumerate(residues):
            sites[*residue, names[row]].append(row)

        def ends(partner: str) -> Iterator[tuple[list[int], str]]:
            for row in self._table("_struct_conn", _PARTNER.replace("{}", partner)):
                chain, number, label, code, name, alternate, symmetry = row
                found = sites[chain, number or label, code, name]
                yield [at for at in found if alternate in ("", alternates[at])], symmetry

        pairs: list[tuple[int, int]] = []
        links = zip(self._table("_struct_conn", "conn_type_id"), ends("1"), ends("2"), strict=False)
        for (kind,), (first, copy), (second, other_copy) in links:
            if kind.lower().startswith(("covale", "disulf", "metalc")) and copy == other_copy:
                pairs += itertools.product(first, second)
        within = defaultdict(list)
        for kind, name, other in self._table("_chem_comp_bond", "comp_id atom_id_1 atom_id_2"):
            within[kind, name].append(other)
        for row in np.flatnonzero(records == "HETATM").tolist():
            for other in within[kinds[row], names[row]]:
                pairs += itertools.product([row], sites[*residues[row], other])
        # Atoms of two conformations are never there together.
        bonds = (pair for pair in pairs if len({alternates[at] for at in pair} - {""}) < 2)
        return sorted({(min(pair), max(pair)) for pair in bonds})


def _is_mmcif(file: Sample) -> bool:
    sign = r"(?mi)^\s*_(entry\.id|atom_site\.Cartn|chem_comp\.id|cell\.entry_id|struct\.entry_id)"
    return file.suffix == "cif" and bool(re.search(sign, file.text))


MMCIF = Format(
    MDANALYSIS,
    "MMCIF",
    "PDBx/mmCIF",
    suffixes=("mmcif", "pdbx"),
    recognises=_is_mmcif,
    reader=MmcifSource,
    omissions=(Omission("anisotropic B-factors", rb"_atom_site_anisotrop\.B\["),),
    checked_against="gemmi's own model of the structure",
    checked_by="tests/formats/molecules/test_molecules.py::test_mmcif_models_are_frames",
    note="A `.cif` file is told from a small-molecule CIF by its content.",
)
