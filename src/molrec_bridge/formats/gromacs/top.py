"""GROMACS topologies, .top and .itp: their atoms and bonds, and their force field."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from molrec_bridge.forcefields.potential import UnfitError, codes, groups
from molrec_bridge.forcefields.storing import in_one_direction, relation_block, stored
from molrec_bridge.formats.contract import MDANALYSIS, Format, OutputFile, Stream
from molrec_bridge.formats.gromacs.top_parameters import (
    ARITIES,
    AtomType,
    atom_types,
    atoms_and_function,
    copied,
    offsets_of,
    potential_of,
)
from molrec_bridge.formats.gromacs.top_text import MoleculeType, TopText
from molrec_bridge.formats.gromacs.top_writer import top_lines
from molrec_bridge.formats.mdanalysis_files import TimestepSource
from molrec_bridge.formats.topologies import adopt, refusing_unfit, taken_potential, write_lines
from molrec_bridge.model import Array, Block, Frame, Parts

Molecules = list[tuple[MoleculeType, int]]
_PER_ATOM = ("names", "types", "chargegroups", "charges", "masses", "numbers")
_PER_RESIDUE = ("resids", "icodes", "resnames")
_RESIDUE_NUMBER = re.compile(r"(-?\d+)(\D?)")


class TopSource(TimestepSource):
    length = 0

    def _set_up(self) -> None:
        text = TopText(self.path)
        molecules = [(kind, count) for kind, count in text.molecules() if kind.lines["atoms"]]
        if not molecules:
            raise ValueError("it has no atoms")
        self.job.check_rows(sum(len(kind.lines["atoms"]) * n for kind, n in molecules), self.name)
        self.system = system = self._atoms(molecules, atom_types(text))
        system.update(_relations(molecules))
        # A molecule's .itp file has no parameters to lose.
        if not text.lines["defaults"] and not text.missing:
            return
        try:
            if text.missing:
                raise UnfitError(f"an #include of {text.missing_advice()}")
            atoms = system["atoms"]
            potential = potential_of(
                text, atoms.get("charge", np.empty(0)), atoms.get("mass", np.empty(0))
            )
            folders = (path.parent.stem for path in text.included if path.parent.suffix == ".ff")
            adopt(self, *stored(potential, system, next(folders, "GROMACS")), "gromacs")
        except UnfitError as term:
            self.unfit_term = str(term)

    def _atoms(self, molecules: Molecules, types: dict[str, AtomType]) -> Frame:
        """With the attributes that MDAnalysis gives, and a segment for each molecule."""
        from ase.data import chemical_symbols
        from MDAnalysis import Universe

        atoms, residues = (defaultdict[str, list[Array]](list) for _ in range(2))
        for kind, count in molecules:
            for table, columns in zip((atoms, residues), _columns(kind, types), strict=True):
                for name, values in columns.items():
                    table[name].append(np.tile(values, count))
        own = {name: np.concatenate(parts) for name, parts in (atoms | residues).items()}
        residue_of, segment_of = (own.pop(name).cumsum() - 1 for name in ("residue", "molecule"))
        # As grompp does, molecules of one residue count on from the highest number of the others.
        is_single = np.bincount(segment_of)[segment_of] == 1
        highest = own["resids"][~is_single].max(initial=0)
        own["resids"][is_single] = highest + 1 + np.arange(is_single.sum())
        own |= {
            "ids": np.arange(len(residue_of)) + 1,
            "molnums": segment_of + 1,
            "resnums": own["resids"],
        }
        own["segids"] = own["moltypes"][np.unique(segment_of, return_index=True)[1]]
        # No element is guessed from a type's name, in which a calcium and a carbon look alike.
        symbols = np.array(["", *chemical_symbols[1:]], object)
        own["elements"] = symbols[own.pop("numbers").clip(0)]
        counts = len(residue_of), len(segment_of), len(own["segids"])
        universe = Universe.empty(*counts, atom_resindex=residue_of, residue_segindex=segment_of)
        for name, values in own.items():
            is_stated = np.isfinite(values).all() if values.dtype.kind == "f" else True
            if is_stated and (name not in ("icodes", "elements") or values.any()):
                universe.add_TopologyAttr(name, values)
        for name in ("bonds", "angles", "dihedrals", "impropers"):
            universe.add_TopologyAttr(name, [])
        return self._encoder.system(universe.atoms)

    def read(self, frames: slice) -> Iterator[Parts]:
        return iter(())


def _columns(
    kind: MoleculeType, types: dict[str, AtomType]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """One molecule's values for each atom and each residue, with flags for where those start."""
    unknown = AtomType("", 0, np.nan, np.nan, False, [])
    rows = []
    for number, (serial, name, residue, residue_name, atom, *rest) in enumerate(
        kind.lines["atoms"], 1
    ):
        numbering, of_type = _RESIDUE_NUMBER.fullmatch(residue), types.get(name, unknown)
        if numbering is None or int(serial) != number:
            raise ValueError(
                f"atom {number} of {kind.name} is numbered {serial}, in residue {residue}"
            )
        group, charge, mass = (*rest, *(number, of_type.charge, of_type.mass)[len(rest) :])[:3]
        labels = int(numbering[1]), numbering[2], residue_name
        rows.append(
            (atom, name, int(group), float(charge), float(mass), of_type.atomic_number, *labels)
        )
    columns = {
        name: np.array(values, object if isinstance(values[0], str) else None)
        for name, values in zip(_PER_ATOM + _PER_RESIDUE, zip(*rows, strict=True), strict=True)
    }
    starts = np.diff(codes(row[len(_PER_ATOM) :] for row in rows), prepend=-1) != 0
    residues = {name: columns.pop(name)[starts] for name in _PER_RESIDUE}
    residues["moltypes"] = np.full(starts.sum(), kind.name, object)
    return columns | {"residue": starts}, residues | {"molecule": np.arange(starts.sum()) == 0}


def _relations(molecules: Molecules) -> dict[str, Block]:
    """The bonds, angles and dihedrals, whatever their functions."""
    found: dict[str, list[Array]] = defaultdict(list)
    for kind, offsets in offsets_of(molecules):
        rows, size = defaultdict(list), len(kind.lines["atoms"])
        for directive, arity in ARITIES.items():
            for words in kind.lines[directive]:
                atoms, function = atoms_and_function(words, arity, size)
                is_improper = arity == 4 and function in (2, 4)
                rows[
                    "impropers" if is_improper else directive.replace("constraints", "bonds")
                ].append(atoms)
        for words in kind.lines["settles"]:
            (oxygen,), _ = atoms_and_function(words, 1, size - 2)
            rows["bonds"] += [[oxygen, oxygen + 1], [oxygen, oxygen + 2]]
        for name, listed in rows.items():
            ends = np.array(listed)
            found[name].append(copied(ends[groups(in_one_direction(ends))[0]], offsets))
    return {name: relation_block(np.vstack(parts)) for name, parts in found.items()}


def write_top(file: OutputFile, stream: Stream) -> None:
    with refusing_unfit(file):
        potential, frame = taken_potential(file, stream)
        write_lines(
            file.path, top_lines(potential, frame["atoms"], os.path.basename(file.input_name))
        )


TOP = Format(
    MDANALYSIS,
    "ITP",
    "GROMACS topology",
    suffixes=("top", "itp"),
    reader=TopSource,
    writer=write_top,
    topology_only=True,
    checked_against="gmx mdrun's energies",
    checked_by="tests/engines/test_forcefields.py::test_a_top_has_the_energies_that_gromacs_gives",
    note="With its [force field](../guides/forcefields.md).",
)
