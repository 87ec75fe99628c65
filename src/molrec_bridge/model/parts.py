"""A frame divided into what stays and what moves."""

from __future__ import annotations

from typing import NamedTuple

from molrec_bridge.model.block import Array
from molrec_bridge.model.conventions import IDENTITY_COLUMNS, TOPOLOGY_BLOCKS
from molrec_bridge.model.frame import Frame, columns_of, merged, subset


class Parts(NamedTuple):
    """A frame in two parts. Frames that share one `system` object let work on it be done once."""

    system: Frame | None
    state: Frame

    @classmethod
    def split(cls, frame: Frame, template: Frame | None = None) -> Parts:
        """Divide a frame by the meaning of its names. What `template` has is system too."""
        topology, identity = TOPOLOGY_BLOCKS, IDENTITY_COLUMNS
        lasting = {} if template is None else template.meta
        if template is not None:
            topology = topology.union(template.blocks) - {"atoms"}
            identity = identity.union(columns_of(template))
        fixed = {n: b for n, b in frame.blocks.items() if n in topology}
        moving = {n: b for n, b in frame.blocks.items() if n not in topology}
        atoms = frame.blocks.get("atoms")
        if atoms is not None and (fixed or not identity.isdisjoint(atoms.columns)):
            fixed = {"atoms": subset(atoms, identity), **fixed}
            moving["atoms"] = subset(atoms, atoms.columns.keys() - identity)
        state = frame.with_blocks(moving)
        state.meta = {key: value for key, value in frame.meta.items() if key not in lasting}
        return cls(Frame.of(fixed, {k: v for k, v in frame.meta.items() if k in lasting}), state)

    def joined(self) -> Frame:
        system, state = self
        if system is None:
            return state
        blocks = system.blocks | state.blocks
        for name, block in state.blocks.items():
            if name in system.blocks:
                blocks[name] = merged(system.blocks[name], block)
        meta = system.meta | state.meta
        return Frame.of(blocks, meta, state.box or system.box, state.step, state.time, state.units)

    def column(self, name: str) -> Array | None:
        """An atom column from whichever part has it."""
        for part in (self.state, self.system):
            if part is not None and "atoms" in part.blocks and name in part.blocks["atoms"].columns:
                return part.blocks["atoms"].columns[name]
        return None

    def atom_count(self) -> int | None:
        for part in (self.state, self.system):
            if part is not None and "atoms" in part.blocks:
                return part.blocks["atoms"].count
        return None
