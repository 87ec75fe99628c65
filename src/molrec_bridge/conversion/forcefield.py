"""Which force field the output of a conversion gets. It is whole, or absent."""

from __future__ import annotations

import numpy as np

from molrec_bridge.errors import Notices
from molrec_bridge.forcefields.storing import cuts_a_molecule
from molrec_bridge.formats.contract import Source
from molrec_bridge.model import Array, Frame, Parts, same_array
from molrec_bridge.model.forcefield import LINKED_BLOCKS, ForceField
from molrec_bridge.model.frame import columns_of

_LINKS = (*LINKED_BLOCKS.values(), "pairs")


class OutputForceField:
    """Watches the atoms that go to the output, and knows whether an input's force field fits."""

    def __init__(self, sources: list[Source], notices: Notices) -> None:
        self._sources, self._notices = sources, notices
        self._givers = [source for source in sources if source.forcefield is not None]
        #: That of the first frame.
        self.system: Frame | None = None
        self._latest: Frame | None = None
        self._atoms_change = False

    def note(self, parts: Parts) -> None:
        if not self._givers or self._atoms_change:
            return
        system = parts.system or Parts.split(parts.state).system
        # Bare coordinates continue the atoms before them.
        if system is not None and system is not self._latest and columns_of(system):
            self._latest, self.system = system, self.system or system
            self._atoms_change = not same_links(system, self.system)

    def chosen(self, rows: Array | None) -> ForceField | None:
        """Says why if there is none. `rows` are the atoms that `--select` has kept."""
        if not self._givers:
            for source in self._sources:
                if term := source.unfit_term:
                    self._notices.lost(f"no force field is kept, as {source.name} has {term}")
            return None
        first = self._givers[0]
        # Types link each frame to the force field of its own input, whatever atoms it has.
        is_as_given = rows is None and self._givers == self._sources
        is_mixed = self._atoms_change or (rows is not None and _holds_several_systems(first))
        if is_mixed and not is_as_given:
            obstacle = "the atoms or their bonds change between frames"
        elif any(other.forcefield != first.forcefield for other in self._givers):
            obstacle = "another input has a different one"
        elif not is_as_given and self._has_part_of_a_molecule(first, rows):
            obstacle = "only a part of some molecule is selected"
        else:
            return first.forcefield
        self._notices.lost(f"the force field of {first.name} is not kept, as {obstacle}")
        return None

    def _has_part_of_a_molecule(self, source: Source, rows: Array | None) -> bool:
        if self.system is None:
            return False
        whole = source.system or source.frame(0).joined()
        given, kept = whole["atoms"], self.system["atoms"]
        if "id" in given and "id" in kept and len(np.unique(given["id"])) == given.count:
            rows = np.flatnonzero(np.isin(given["id"], kept["id"]))
        return given.count != kept.count and (rows is None or cuts_a_molecule(whole, rows))


def _holds_several_systems(source: Source) -> bool:
    """Then its first frame does not tell which molecules the chosen frames have."""
    if source.system is not None or (source.length or 0) < 2:
        return False
    first = source.frame(0).joined()
    return not all(same_links(first, other.joined()) for other in source.read(slice(1, None)))


def same_links(first: Frame, second: Frame) -> bool:
    """Whether one force field would give both systems the same terms."""
    types = (columns_of(system).get("type", np.empty(0)) for system in (first, second))
    return same_array(*types) and all(first.get(name) == second.get(name) for name in _LINKS[1:])
