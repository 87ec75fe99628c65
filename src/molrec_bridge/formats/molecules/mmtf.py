"""MMTF files, model by model. MDAnalysis overlays the models."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.molecules.atoms import space_group_key
from molrec_bridge.model import Frame, Parts

#: These columns number the atoms and the models through the whole file.
_RUNNING_NUMBERS = {"id", "models"}


class MmtfSource(MDAnalysisSource):
    def _set_up(self) -> None:
        self.file = self.file._replace(atoms=None, frames=True)
        super()._set_up()
        self._add_chemistry()
        self._model_of_atom = self._universe.segments.models[self._universe.atoms.segindices]
        self.length = int(self._model_of_atom.max()) + 1
        self.system = self._parts(0).system

    def read(self, frames: slice) -> Iterator[Parts]:
        return map(self._parts, range(self.count())[frames])

    def _parts(self, number: int) -> Parts:
        atoms = self._universe.atoms[np.flatnonzero(self._model_of_atom == number)]
        ts = atoms.universe.trajectory.ts
        if self.length != 1:
            ts.frame = number
        # A cube of 1 Å is the archive's way to say that there is no cell.
        if ts.dimensions is not None and ts.dimensions[:3].tolist() == [1, 1, 1]:
            ts.dimensions = None
        system, state = self._encoder.encode(atoms)
        state.meta |= self._symmetry
        assert system is not None and self.system is not None
        is_same = _unnumbered(system) == _unnumbered(self.system)
        return Parts(self.system if is_same else system, state)

    def _add_chemistry(self) -> None:
        """MDAnalysis passes over the bond orders, and gives the elements only as types."""
        import mmtf
        from MDAnalysis.core.topologyattrs import Bonds

        universe = self._universe
        elements = [symbol.capitalize() for symbol in universe.atoms.types]
        universe.add_TopologyAttr("elements", elements)
        decoded = mmtf.parse(self.path)
        self._symmetry = space_group_key(decoded.space_group or "")
        orders = dict(_bond_orders(decoded))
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


def _unnumbered(system: Frame) -> Frame:
    copy = system.shallow_copy()
    for block in copy.values():
        for name in list(block.columns):
            if name.removeprefix("mda_") in _RUNNING_NUMBERS:
                del block.columns[name]
    return copy


MMTF = Format(
    MDANALYSIS,
    "MMTF",
    "MMTF",
    suffixes=("mmtf",),
    reader=MmtfSource,
    binary=True,
    checked_against="mmtf-python",
    checked_by="tests/formats/molecules/test_molecules.py::test_mmtf_models_are_frames",
)
