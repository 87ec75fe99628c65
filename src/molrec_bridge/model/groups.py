"""Index groups: named lists of atoms, as two blocks that any MolRec reader carries.

The members refer to atoms as bonds do, so whatever selects atoms renumbers them too.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model.block import Array, Block, object_array
from molrec_bridge.model.frame import Frame, columns_of
from molrec_bridge.model.quantities import GROUP_MEMBERS, GROUPS

#: The column of each member's row in the block of groups.
_GROUP = "group_index"


def groups_in(frame: Frame | None) -> dict[str, Array]:
    """The rows of each group's atoms, in the group's own order."""
    names, members = columns_of(frame, GROUPS).get("name"), columns_of(frame, GROUP_MEMBERS)
    if names is None or not {"atomi", _GROUP} <= members.keys():
        return {}
    order = np.argsort(members[_GROUP], kind="stable")
    starts = np.searchsorted(members[_GROUP][order], np.arange(1, len(names)))
    rows = np.split(members["atomi"][order].astype(np.intp), starts)
    return dict(zip(map(str, names), rows, strict=False))


def with_groups(frame: Frame, groups: Mapping[str, Array]) -> Frame:
    """The frame with these groups beside its own, and in place of any of the same names."""
    if not groups:
        return frame
    groups, count = groups_in(frame) | dict(groups), frame["atoms"].count
    for name, rows in groups.items():
        if rows.max(initial=-1) >= count:
            raise InputError(f"the group {name} has atom {rows.max() + 1}, and there are {count}")
    owners = np.arange(len(groups), dtype="u8").repeat([len(rows) for rows in groups.values()])
    members = {"atomi": np.concatenate(list(groups.values())).astype("u8"), _GROUP: owners}
    blocks = {
        GROUPS: Block({"name": object_array(list(groups))}),
        GROUP_MEMBERS: Block(members, targets={_GROUP: GROUPS}),
    }
    return frame.with_blocks(frame.blocks | blocks)
