"""PDBx/mmCIF files. gemmi reads the table of atoms, whose rows keep the order that they have."""

from __future__ import annotations

import re

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import MDANALYSIS, Format, Omission, Sample, may_end_early
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.molecules.atoms import (
    ANISOTROPY,
    SYMMETRY,
    Attributes,
    NamedAtomsSource,
    crystal_box,
    elements_in,
    state_of,
)
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array, Box, Parts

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
        if len(blocks) > 1:
            self.job.notices.lost(f"{self.name} has {len(blocks)} structures; the first is read")
        self._block = blocks[0]
        self._positions = np.array([self._numbers(f"Cartn_{a}", np.nan) for a in "xyz"], "f4").T
        self._columns = {name: self._texts(*items) for name, items in _TEXTS.items()}
        self._columns |= {
            name: self._numbers(item, blank)
            for name, (item, blank) in _NUMBERS.items()
            if self._texts(item).any()
        }
        self._ids, self._box = self._texts("id"), self._cell()
        models = self._texts("pdbx_PDB_model_num")
        self._models = [np.flatnonzero(models == model) for model in dict.fromkeys(models)]
        self.length, self.system = len(self._models), self._parts(0).system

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

    def _parts(self, number: int) -> Parts:
        rows = self._models[number]
        columns = {name: values[rows] for name, values in self._columns.items()}

        def parse() -> Attributes:
            # The archive numbers its atoms, but the dictionary lets any word name one.
            ids = [text if text.isdecimal() else "" for text in self._ids[rows]]
            return columns | elements_in(columns["types"]) | {"ids": ids}

        columns["resids"] = np.where(columns["resids"] == "", "1", columns["resids"])
        labels = [values.tolist() for values in columns.values()]
        state = state_of(self._positions[rows], self._box)
        return Parts(self._system_for(labels, len(rows), parse), as_timestep(state, number))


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
    omissions=(
        Omission(ANISOTROPY, rb"_atom_site_anisotrop\."),
        Omission(SYMMETRY, rb"[._]name_H-M(?:_alt)? +['\"]?(?!P ?1(?:['\"]|\s*$))[A-Z]"),
        Omission("bonds", rb"_struct_conn\.id|_chem_comp_bond\."),
    ),
    checked_against="gemmi's own model of the structure",
    checked_by="tests/formats/molecules/test_molecules.py::test_mmcif_models_are_frames",
    note="A `.cif` file is told from a small-molecule CIF by its content.",
)
