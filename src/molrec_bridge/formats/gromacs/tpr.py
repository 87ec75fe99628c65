"""GROMACS run inputs. This is the one use of MDAnalysis's low-level TPR routines."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import MDANALYSIS, Format
from molrec_bridge.formats.gromacs.run_inputs import method_in_tpr
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.text import open_bytes

_FIRST_WITH_RESIDUE_NUMBERS, _FIRST_WITH_INTERMOLECULAR = 63, 103
_FIRST_GENERATION_WITH_SIZE = 27
#: The number and the insertion code of each residue.
Residues = list[tuple[int, str]]


class _Scan(NamedTuple):
    residues: Residues
    #: The file as it would be without its intermolecular interactions, if it has any.
    without_intermolecular: bytes | None


class TprSource(MDAnalysisSource):
    """MDAnalysis counts atoms from 0 and residues from 1, so they get their own numbers here.

    It does not pass over intermolecular interactions, and would read the positions from the
    wrong place, so it gets a copy without them. They are restraints, and never chemical bonds.
    """

    def _set_up(self) -> None:
        with open_bytes(self.path) as file:
            content = file.read()
        try:
            scan = _scanned(content)
        except NotImplementedError as error:
            raise InputError(
                f"{self.name} is a run input of a GROMACS that this MDAnalysis does not know "
                f"({str(error).strip()}); upgrade it, or use a .top, .gro or .pdb file"
            ) from error
        self.method = method_in_tpr(content)
        if scan.without_intermolecular is not None:
            self.path = os.path.join(self.job.scratch_folder(), "topol.tpr")
            with open(self.path, "wb") as copy:
                copy.write(scan.without_intermolecular)
        super()._set_up()
        if self.system is not None:
            universe, (numbers, codes) = self._universe, zip(*scan.residues, strict=True)
            universe.atoms.ids = np.arange(1, len(universe.atoms) + 1)
            universe.residues.resids = universe.residues.resnums = numbers
            if any(codes):
                universe.add_TopologyAttr("icodes", codes)
            self.system = self._encoder.system(universe.atoms)


def _scanned(content: bytes) -> _Scan:
    from MDAnalysis.topology.tpr import setting, utils

    data = utils.TPXUnpacker(content)
    header = utils.read_tpxheader(data)
    version = header.fver
    if version >= setting.tpxv_AddSizeField and header.fgen >= _FIRST_GENERATION_WITH_SIZE:
        if len(content) - data.get_position() == 4 * header.sizeOfTprBody:
            raise NotImplementedError("a beta of 2020")
        data = utils.TPXUnpacker2020.from_unpacker(data)
    if header.bBox:
        utils.extract_box_info(data, version)
    utils.ndo_real(data, header.ngtc * (2 if version < 69 else 1))  # the thermostats' state
    symbols = utils.do_symtab(data)
    utils.do_symstr(data, symbols)  # the name of the system
    utils.do_ffparams(data, version)
    kinds = [_molecule_type(data, symbols, version) for _ in range(data.unpack_int())]
    blocks = [utils.do_molblock(data) for _ in range(data.unpack_int())]
    molecules = [kinds[block.molb_type] for block in blocks for _ in range(block.molb_nmol)]
    residues = _numbered(molecules, kinds)
    data.unpack_int()  # the number of atoms
    flag = data.get_position()
    if version < _FIRST_WITH_INTERMOLECULAR or not data.unpack_uchar():
        return _Scan(residues, None)
    lists = data.get_position()
    utils.do_ilists(data, version)
    return _Scan(residues, content[:flag] + bytes(lists - flag) + content[data.get_position() :])


def _molecule_type(data: Any, symbols: list[bytes], version: int) -> Residues:
    from MDAnalysis.topology.tpr import utils

    start = data.get_position()
    _name, atoms, count = utils.ndo_int(data, 3)
    for _ in range(atoms):
        utils.do_atom(data, version)
    utils.ndo_int(data, 3 * atoms)  # their names, and their types in both states
    residues = [(number, "") for number in range(1, count + 1)]
    if version >= _FIRST_WITH_RESIDUE_NUMBERS:
        for row in range(count):
            _name, number = utils.ndo_int(data, 2)
            residues[row] = number, chr(data.unpack_uchar()).strip(" \0")
    data.set_position(start)
    utils.do_moltype(data, symbols, version)
    return residues


def _numbered(molecules: list[Residues], kinds: list[Residues]) -> Residues:
    """As GROMACS does it: molecules of one residue count on from the highest of the others."""
    if len(molecules) == 1:
        return molecules[0]
    last = max([0, *(number for kind in kinds if len(kind) > 1 for number, _ in kind)])
    residues: Residues = []
    for molecule in molecules:
        if len(molecule) == 1:
            last += 1
        residues += [(last, molecule[0][1])] if len(molecule) == 1 else molecule
    return residues


TPR = Format(
    MDANALYSIS,
    "TPR",
    "GROMACS run input",
    suffixes=("tpr",),
    reader=TprSource,
    binary=True,
    checked_against="`gmx dump` and `gmx editconf`",
    checked_by="tests/engines/test_tpr.py::test_a_tpr_has_the_state_that_gmx_dump_shows",
    note="Its coordinates need MDAnalysis 2.10.",
)
