"""MMTF and mmCIF files, model by model. MDAnalysis overlays the models, or takes the first."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import MDANALYSIS, Extra, Format, Omission, Sample, Source
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.molecules.models import ANISOTROPY, SYMMETRY, parsed, stream_of
from molrec_bridge.model import Frame, Parts

if TYPE_CHECKING:
    from MDAnalysis import AtomGroup

#: These columns number the atoms and the models through the whole file.
_RUNNING_NUMBERS = {"id", "models"}


class _EnsembleSource(MDAnalysisSource):
    """A file of one model is left to MDAnalysis."""

    def _set_up(self) -> None:
        self.file = self.file._replace(atoms=None, frames=True)
        super()._set_up()
        self.length = self._count_models()
        self.system = next(self.read(slice(1))).system

    def _count_models(self) -> int:
        raise NotImplementedError

    def _atoms_of(self, number: int) -> AtomGroup:
        """An AtomGroup at the coordinates of one model."""
        raise NotImplementedError

    def read(self, frames: slice) -> Iterator[Parts]:
        return Source.read(self, frames)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._parts, number) for number in range(self.length or 0))

    def _parts(self, number: int) -> Parts:
        atoms = self._atoms_of(number)
        ts = atoms.universe.trajectory.ts
        if self.length != 1:
            ts.frame = number
        # A cube of 1 Å is the archive's way to say that there is no cell.
        if ts.dimensions is not None and ts.dimensions[:3].tolist() == [1, 1, 1]:
            ts.dimensions = None
        system, state = self._encoder.encode(atoms)
        assert system is not None and self.system is not None
        is_same = _unnumbered(system) == _unnumbered(self.system)
        return Parts(self.system if is_same else system, state)


def _unnumbered(system: Frame) -> Frame:
    copy = system.shallow_copy()
    for block in copy.values():
        for name in list(block.columns):
            if name.removeprefix("mda_") in _RUNNING_NUMBERS:
                del block.columns[name]
    return copy


class MmtfSource(_EnsembleSource):
    def _count_models(self) -> int:
        self._add_chemistry()
        segments = self._universe.segments
        self._model_of_atom = segments.models[self._universe.atoms.segindices]
        return int(self._model_of_atom.max()) + 1

    def _atoms_of(self, number: int) -> AtomGroup:
        return self._universe.atoms[np.flatnonzero(self._model_of_atom == number)]

    def _add_chemistry(self) -> None:
        """MDAnalysis passes over the bond orders, and gives the elements only as types."""
        import mmtf
        from MDAnalysis.core.topologyattrs import Bonds

        universe = self._universe
        elements = [symbol.capitalize() for symbol in universe.atoms.types]
        universe.add_TopologyAttr("elements", elements)
        orders = dict(_bond_orders(mmtf.parse(self.path)))
        if any(orders.values()):
            universe.del_TopologyAttr("bonds")
            universe.add_TopologyAttr(Bonds(list(orders), order=list(orders.values())))


def _bond_orders(decoded: Any) -> Iterator[tuple[tuple[int, int], int | None]]:
    """The bonds within each residue, whose atoms count from its first, then those between."""
    tables, start = [], 0
    for kind in decoded.group_type_list:
        residue = decoded.group_list[kind]
        tables.append((start, residue["bondAtomList"], residue.get("bondOrderList")))
        start += len(residue["atomNameList"])
    if decoded.bond_atom_list is not None:
        tables.append((0, decoded.bond_atom_list, decoded.bond_order_list))
    for start, atoms, orders in tables:
        pairs = np.sort(np.array(atoms, np.int64).reshape(-1, 2)) + start
        stated = () if orders is None else orders
        for (first, second), order in itertools.zip_longest(pairs.tolist(), stated):
            # -1 stands for an unknown order.
            yield (first, second), int(order) if order and order > 0 else None


class MmcifSource(_EnsembleSource):
    def _set_up(self) -> None:
        import MDAnalysis

        from molrec_bridge.mdanalysis import internals

        if self.format_name not in internals.format_tables()[0]:
            raise InputError(
                f"{self.name} is an mmCIF file, which MDAnalysis {MDAnalysis.__version__} "
                "cannot read; get a newer one with: pip install --upgrade MDAnalysis"
            )
        super()._set_up()

    def _count_models(self) -> int:
        import gemmi

        self._structure = gemmi.make_structure_from_block(gemmi.cif.read_file(self.path)[0])
        return len(self._structure)

    def _atoms_of(self, number: int) -> AtomGroup:
        import gemmi

        from molrec_bridge.mdanalysis import internals

        if number == 0:
            return self._universe.atoms
        alone = gemmi.Structure()
        alone.cell = self._structure.cell
        alone.add_model(self._structure[number])
        text = [alone.make_mmcif_document().as_string()]
        readers, parsers, _, _ = internals.format_tables()
        universe = parsed(parsers[self.format_name], text)
        universe.trajectory = readers[self.format_name](stream_of(text))
        return universe.atoms


def _is_mmcif(file: Sample) -> bool:
    return file.suffix == "cif" and bool(re.search(r"(?m)^_(entry\.id|atom_site\.)", file.text))


MMCIF = Format(
    MDANALYSIS,
    "MMCIF",
    "PDBx/mmCIF",
    suffixes=("mmcif",),
    recognises=_is_mmcif,
    reader=MmcifSource,
    extra=Extra("mmcif", "gemmi"),
    omissions=(
        Omission(ANISOTROPY, rb"_atom_site_anisotrop\."),
        Omission(SYMMETRY, rb"[._]name_H-M(?:_alt)? +['\"]?(?!P ?1(?:['\"]|\s*$))[A-Z]"),
        Omission("bonds", rb"_struct_conn\.id|_chem_comp_bond\."),
    ),
    checked_by="tests/formats/molecules/test_molecules.py::test_mmcif_models_are_frames",
    note="A `.cif` file is told from a small-molecule CIF by its content. "
    "It needs MDAnalysis 2.11.",
)
MMTF = Format(
    MDANALYSIS,
    "MMTF",
    "MMTF",
    suffixes=("mmtf",),
    reader=MmtfSource,
    binary=True,
    # In MessagePack, a short string follows a byte that is 0xA0 plus its length.
    omissions=(Omission(SYMMETRY, rb"spaceGroup(?!\xa2P1|\xa3P 1)[\xa2-\xbf][ABCFHIPR]"),),
    checked_by="tests/formats/molecules/test_molecules.py::test_mmtf_models_are_frames",
)
