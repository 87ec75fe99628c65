"""Amber topologies, chamber's included: their atoms and bonds, and their force field."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from molrec_bridge.forcefields.potential import UnfitError, groups
from molrec_bridge.forcefields.storing import in_one_direction, relation_block, stored
from molrec_bridge.formats.amber.prmtop_parameters import GB_SCREEN, Prmtop, potential_of
from molrec_bridge.formats.amber.prmtop_writer import PrmtopWriter
from molrec_bridge.formats.contract import MDANALYSIS, Format, OutputFile, Stream
from molrec_bridge.formats.mdanalysis_files import TimestepSource
from molrec_bridge.formats.text import open_text
from molrec_bridge.formats.topologies import adopt, refusing_unfit, taken_potential, write_lines
from molrec_bridge.model import Array, Block, Frame, Parts

_FOR_EACH_ATOM = {
    "names": "ATOM_NAME",
    "types": "AMBER_ATOM_TYPE",
    "type_indices": "ATOM_TYPE_INDEX",
    "charges": "CHARGE",
    "masses": "MASS",
}


class PrmtopSource(TimestepSource):
    length = 0

    def _set_up(self) -> None:
        with open_text(self.path) as lines:
            file = Prmtop(lines)
        self.system = system = self._atoms(file)
        system.update(_relations(file, system["atoms"].count))
        try:
            name = "CHARMM" if file.is_chamber else "Amber"
            adopt(self, *stored(potential_of(file), system, name), "amber")
        except UnfitError as term:
            self.unfit_term = str(term)
        except (ValueError, IndexError) as error:  # a file cut down to its atoms is still of use
            self.unfit_term = f"parameters that are incomplete ({error})"

    def _atoms(self, file: Prmtop) -> Frame:
        """With the attributes that MDAnalysis gives to such a file."""
        from ase.data import chemical_symbols
        from MDAnalysis import Universe
        from MDAnalysis.topology import TOPParser  # noqa: F401  (it defines `type_indices`)

        if "POINTERS" not in file:
            raise ValueError("it has no %FLAG POINTERS")
        count, starts = int(file["POINTERS"][0]), file["RESIDUE_POINTER"] - 1
        self.job.check_rows(count, self.name)
        own = {name: file[flag] for name, flag in _FOR_EACH_ATOM.items()}
        for name, flag in _FOR_EACH_ATOM.items():
            if len(own[name]) != count:
                raise ValueError(f"it announces {count} atoms, and {flag} has {len(own[name])}")
        own["charges"] = own["charges"] / np.sqrt(file.coulomb)
        # ParmEd writes zeros where it knows none.
        if len(radii := file["RADII"]) == count and radii.any():
            own["radii"] = radii
        if "ATOMIC_NUMBER" in file:
            own["elements"] = np.array(["", *chemical_symbols[1:]], object)[
                file["ATOMIC_NUMBER"].clip(0)
            ]
        residue_of, numbers = (
            np.repeat(np.arange(len(starts)), np.diff([*starts, count])),
            np.arange(len(starts)) + 1,
        )
        own |= {
            "ids": np.arange(count) + 1,
            "resnames": file["RESIDUE_LABEL"],
            "resids": numbers,
            "resnums": numbers,
        }
        chains = file["RESIDUE_CHAINID"]
        if len(chains) == len(starts):
            own["chainIDs"] = chains[residue_of]
        else:
            chains = np.full(len(starts), "SYSTEM", object)
        is_first = np.append(True, chains[1:] != chains[:-1])
        universe = Universe.empty(
            count,
            len(starts),
            is_first.sum(),
            atom_resindex=residue_of,
            residue_segindex=is_first.cumsum() - 1,
        )
        for name, values in (own | {"segids": chains[is_first]}).items():
            universe.add_TopologyAttr(name, values)
        for name in ("bonds", "angles", "dihedrals", "impropers"):
            universe.add_TopologyAttr(name, [])
        system = self._encoder.system(universe.atoms)
        if "radii" in own and len(file["SCREEN"]) == count:
            system["atoms"][GB_SCREEN] = file["SCREEN"]
        return system

    def read(self, frames: slice) -> Iterator[Parts]:
        return iter(())


def _relations(file: Prmtop, count: int) -> dict[str, Block]:
    signed = file.terms("DIHEDRALS", 4)[0]
    harmonic = file["CHARMM_IMPROPERS"].reshape(-1, 5)[:, :4] - 1
    found: dict[str, Array] = {
        "bonds": file.terms("BONDS", 2)[0],
        "angles": file.terms("ANGLES", 3)[0],
        "dihedrals": np.abs(signed[signed[:, 3] >= 0]),
        "impropers": np.vstack([np.abs(signed[signed[:, 3] < 0]), harmonic]),
    }
    for name, ends in found.items():
        if ((ends < 0) | (ends >= count)).any():
            raise ValueError(f"its {name} name atoms that it lacks")
    return {name: relation_block(e[groups(in_one_direction(e))[0]]) for name, e in found.items()}


def write_prmtop(file: OutputFile, stream: Stream) -> None:
    from ase.geometry import cell_to_cellpar

    with refusing_unfit(file):
        potential, frame = taken_potential(file, stream)
        box, cell = frame.box, None
        if box is not None and box.boundary.all() and box.volume:
            cell = cell_to_cellpar(box.vectors.T).tolist()
        writer = PrmtopWriter(potential, frame["atoms"], cell, file.job.notices)
        write_lines(file.path, writer.lines(os.path.basename(file.input_name)))


PRMTOP = Format(
    MDANALYSIS,
    "PRMTOP",
    "Amber topology",
    suffixes=("prmtop", "parm7"),
    recognises=lambda file: file.text.startswith("%VERSION") and "%FLAG" in file.text,
    reader=PrmtopSource,
    writer=write_prmtop,
    topology_only=True,
    checked_against="sander's energies",
    checked_by="tests/engines/test_forcefields.py::test_a_prmtop_has_the_energies_that_sander_gives",
    note="Also as `.top`, and from chamber. With its [force field](../guides/forcefields.md).",
)
