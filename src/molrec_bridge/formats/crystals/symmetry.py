"""The space group that a CIF file states, and the places to which it takes a site."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.model import Array

if TYPE_CHECKING:
    import gemmi
    from ase.cell import Cell
    from ase.spacegroup import Spacegroup

#: Gives the values of the first of the tags that a data block has.
Lookup = Callable[..., list[str]]
# In fractions of the cell: what three decimals can put between the images of a special position.
_ROUNDING = 2.1e-3
# In Å. Closer than this, two places cannot both be more than half full.
_OVERLAP = 0.4
# How the ICSD and others mark the origin and the axes.
_MARKS = {"s": "1", "z": "2", "hr": "H", "rs": "R"}
_MARKED = re.compile(
    r"(?i)(.*?\S)(?:\s*:\s*|\s*\(origin choice |\s*(?=[szhr]))\s*(hr|rs|[12szhr])\)?"
)


class Symmetry:
    def __init__(self, operations: list[gemmi.Op], number: int | None) -> None:
        self.number, self._triplets = number, tuple(each.triplet() for each in operations)
        matrices = np.array([each.float_seitz() for each in operations])
        self._rotations, self._shifts = matrices[:, :3, :3], matrices[:, :3, 3]

    def suits(self, cell: Cell) -> bool:
        """Whether each operation leaves the cell's lengths and angles as they are."""
        metric, lengths = cell.array @ cell.array.T, cell.lengths()
        turned = self._rotations.transpose(0, 2, 1) @ metric @ self._rotations
        return bool((abs(turned - metric) < 0.02 * np.outer(lengths, lengths)).all())

    def orbit(self, site: Array, occupancy: float, cell: Cell) -> Array:
        """Each place once. A site that was rounded off its special position is put back on it."""
        if len(self._shifts) == 1:
            return np.array([site % 1])
        is_coarse = np.allclose(site, site.round(2), rtol=0, atol=1e-9)
        for _ in range(3):  # near one element of symmetry, it may come near another
            offsets = _shortest(self._rotations @ site + self._shifts - site)
            is_same = (abs(offsets) < _ROUNDING).all(axis=1)
            if is_coarse and occupancy > 0.5:
                overlap = np.linalg.norm(offsets @ cell.array, axis=1) < _OVERLAP
                is_same |= overlap & (abs(offsets) < 10 * _ROUNDING).all(axis=1)
            if abs(shift := offsets[is_same].mean(axis=0)).max() < 1e-14:
                break
            site = site + shift
        images = self._rotations @ site + self._shifts
        is_near = (abs(_shortest(images[:, None] - images)) < 1e-4).all(axis=2)
        places = images[~np.tril(is_near, -1).any(axis=1)]
        wrapped: Array = np.where(abs(_shortest(places)) < 1e-12, 0, places % 1)
        return wrapped

    def in_ase(self) -> Spacegroup | None:
        return _in_ase(self.number, self._triplets) if self.number else None


def _shortest(offsets: Array) -> Array:
    return np.asarray(offsets - np.round(offsets))


@functools.lru_cache(maxsize=64)
def _in_table(number: int, triplets: tuple[str, ...]) -> tuple[Spacegroup, list[gemmi.Op]] | None:
    """ASE's setting with these operations, and the same in ASE's order."""
    import gemmi
    from ase.spacegroup.spacegroup import Spacegroup, SpacegroupNotFoundError

    for setting in (1, 2):
        try:
            group = Spacegroup(number, setting)
        except SpacegroupNotFoundError:
            break
        operations = []
        for rotation, shift in group.get_symop():
            operation = gemmi.Op()
            operation.rot = (rotation * operation.DEN).astype(int).tolist()
            operation.tran = np.rint(shift * operation.DEN).astype(int).tolist()
            operations.append(operation.wrap())
        if {each.triplet() for each in operations} == set(triplets):
            return group, operations
    return None


def _in_ase(number: int, triplets: tuple[str, ...]) -> Spacegroup:
    from ase.spacegroup.spacegroup import spacegroup_from_data

    if found := _in_table(number, triplets):
        return found[0]
    return spacegroup_from_data(
        number, setting=1, centrosymmetric=False, subtrans=[(0, 0, 0)], sitesym=list(triplets)
    )


def _of_group(operations: gemmi.GroupOps) -> Symmetry:
    """The atoms come in the order that `ase.io.read` gives them, where it knows the setting."""
    import gemmi

    listed = [each.wrap() for each in operations]
    if (group := gemmi.find_spacegroup_by_ops(operations)) is None:
        return Symmetry(listed, None)
    found = _in_table(group.number, tuple(each.triplet() for each in listed))
    return Symmetry(found[1] if found else listed, group.number)


def stated_symmetries(values: Lookup, cell: Cell) -> list[Symmetry]:
    """One, or else one for each origin where the file leaves the choice open.

    Listed operations come first, then the Hall symbol, the Hermann-Mauguin symbol and the number.
    """
    import gemmi

    def first(*tags: str) -> str:
        return "".join(values(*tags)[:1]).strip()

    written = first("space_group_it_number", "symmetry_int_tables_number")
    number = int(written) if written.isdecimal() and 0 < int(written) <= 230 else None
    tags = "space_group_symop_operation_xyz", "symmetry_equiv_pos_as_xyz"
    if triplets := list(filter(None, values(*tags))):
        # Without quotes, `x, y, z` is three values.
        triplets = re.split(r"(?<!,)\n", "\n".join(triplets))
        triplets = ["".join(triplet.split()) for triplet in triplets]
        # Two operations may differ only by a whole cell.
        listed = list(dict.fromkeys(gemmi.Op(triplet.lower()).wrap() for triplet in triplets))
        if gemmi.Op() not in listed:
            listed.insert(0, gemmi.Op())
        group = gemmi.find_spacegroup_by_ops(gemmi.GroupOps(listed))
        return [Symmetry(listed, group.number if group else number)]
    if values("space_group_symop_magn_operation_xyz", "space_group_symop_magn_ssg_operation"):
        raise NotImplementedError("has only magnetic symmetry operations, which are not read")
    if hall := first("space_group_name_hall", "symmetry_space_group_name_hall"):
        return [_of_group(gemmi.symops_from_hall(hall))]
    name = first("space_group_name_h-m_alt", "symmetry_space_group_name_h-m") or str(number or 1)
    code = first("space_group_it_coordinate_system_code", "symmetry_space_group_setting")
    groups = _named(name, code, cell)
    found = [_of_group(group.operations()) for group in groups]
    if not found or not found[0].suits(cell):
        problem = "does not suit its cell" if found else "is not known"
        raise NotImplementedError(
            f"names the space group {name[:40]!r}, which {problem}; give the full symbol of its "
            "setting, or list its operations under _space_group_symop_operation_xyz"
        )
    return found


def _named(name: str, code: str, cell: Cell) -> list[gemmi.SpaceGroup]:
    import gemmi

    mark = code[:1].upper() if code[:1].upper() in ("1", "2", "H", "R") else ""
    if marked := _MARKED.fullmatch(name):
        name, mark = marked[1], _MARKS.get(marked[2].lower(), marked[2].upper())
    alpha, _, gamma = cell.angles()
    group = gemmi.find_spacegroup_by_name(re.sub("[_()]", "", name), alpha, gamma)
    if group is None:
        return []
    settings = [other for other in gemmi.spacegroup_table_itb() if other.hm == group.hm] or [group]
    if group.ext in ("H", "R"):  # the cell shows which axes are meant
        mark = "H" if abs(gamma - alpha) > 10 else "R"
    return [other for other in settings if other.ext == mark] or settings
