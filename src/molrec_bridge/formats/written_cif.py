"""Reading back a CIF file that was just written, to see what it holds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from ase.io.cif import CIFBlock, parse_cif

from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.model import Parts


class WrittenCif(EncodedAtoms):
    """It is in P1, so ASE's search for equivalent sites, which takes seconds a frame, is spared."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open(self.path, "rb") as file:
            for block in parse_cif(file):
                yield functools.partial(self._frame, block)

    def _frame(self, block: CIFBlock) -> Parts:
        atoms = block.get_unsymmetrized_structure()
        atoms.pbc = atoms.cell.rank == 3
        if "_atom_site_occupancy" in block:
            sites = zip(atoms.symbols, block["_atom_site_occupancy"], strict=True)
            atoms.info["occupancy"] = {str(n): dict([site]) for n, site in enumerate(sites)}
        return self._encoder.encode(atoms)
