"""The sections of an Amber or chamber topology, and the energy function that they give."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from molrec_bridge.forcefields.potential import (
    Potential,
    Terms,
    UnfitError,
    distinct,
    epsilon_and_sigma,
    graph,
    groups,
)
from molrec_bridge.model import Array

#: A file's charges are multiplied by the roots of these.
AMBER_COULOMB, CHARMM_COULOMB = 18.2223**2, 332.0716
#: The column of generalised Born screening factors, which go with `radii`.
GB_SCREEN = "gb_screen"
# With mass taken over from its neighbour.
_HEAVIEST_HYDROGEN = 4.5
# In Å, beyond what rounding the parameters explains.
_SAME_LENGTH = 0.005
# The sections that mean a term which has no style, if they hold anything but zeros.
_UNFIT = {
    "HBOND_ACOEF": "10-12 hydrogen bonds",
    "HBOND_BCOEF": "10-12 hydrogen bonds",
    "LENNARD_JONES_CCOEF": "the 12-6-4 potential",
    "LENNARD_JONES_DCOEF": "the 12-6-4 potential",
    "IPOL": "polarizabilities",
    "POL_GAUSS_FORCEFIELD": "polarizable Gaussian multipoles",
    "AMOEBA_FORCEFIELD": "AMOEBA's terms",
    "PERT_CHARGE": "a perturbed state",
    "LES_NTYP": "locally enhanced sampling",
    "CAP_INFO": "a solvent cap",
    "VIRTUAL_SITE_FRAMES": "custom extra points",
}


class Prmtop:
    """The sections by flag. Each is parsed when it is asked for."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._formats: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {"": []}
        flag = ""
        for line in lines:
            if line.startswith("%FLAG"):
                flag = line[5:].strip()
                self._lines[flag] = []
            elif line.startswith("%FORMAT"):
                self._formats[flag] = line[7:].lower()
            elif not line.startswith(("%COMMENT", "%VERSION")):
                self._lines[flag].append(line.rstrip())
        self.is_chamber = "CTITLE" in self
        self.coulomb = CHARMM_COULOMB if self.is_chamber else AMBER_COULOMB

    def __contains__(self, flag: str) -> bool:
        return flag in self._lines

    def __getitem__(self, flag: str) -> Array:
        """The values, or none if there is no such section. Columns may touch."""
        layout = re.search(r"([aief])(\d+)", self._formats.get(flag, "i8"))
        if layout is None:
            raise ValueError(f"the format of {flag} is not known")
        width = int(layout[2])
        padded = (line + " " * (-len(line) % width) for line in self._lines.get(flag, []))
        cells = np.frombuffer("".join(padded).encode("ascii", "replace"), f"S{width}")
        if layout[1] == "a":
            return np.char.strip(cells.astype(str)).astype(object)
        return cells.astype(int if layout[1] == "i" else float)

    def terms(self, kind: str, arity: int) -> tuple[Array, Array]:
        """The signed atom indices of each bond, angle or dihedral, and the index of its type."""
        rows = np.concatenate([self[f"{kind}_{part}_HYDROGEN"] for part in ("WITHOUT", "INC")])
        rows = rows.reshape(-1, arity + 1)
        if arity == 4:  # in MDAnalysis's order, which sorts those that are proper
            is_proper = rows[:, 3] >= 0
            proper, improper = rows[is_proper], rows[~is_proper]
            order = np.lexsort(np.abs(proper.T[3::-1]))
            rows = np.vstack([proper[order], improper])
        return rows[:, :-1] // 3, rows[:, -1] - 1

    def table(self, *flags: str) -> Array:
        return np.column_stack([self[flag] for flag in flags]).astype(float)


def potential_of(file: Prmtop) -> Potential:
    """Raises `UnfitError` for the first thing that a force field cannot hold."""
    for flag, term in _UNFIT.items():
        if file[flag].any():
            raise UnfitError(term)
    potential, classes = _atoms(file)
    atoms, kinds = file.terms("BONDS", 2)
    potential.add(
        "bond.harmonic", atoms, file.table("BOND_FORCE_CONSTANT", "BOND_EQUIL_VALUE")[kinds]
    )
    atoms, kinds = file.terms("ANGLES", 3)
    angles = file.table("ANGLE_FORCE_CONSTANT", "ANGLE_EQUIL_VALUE") * (1, 180 / np.pi)
    potential.add("angle.harmonic", atoms, angles[kinds])
    _add_dihedrals(file, potential, classes)
    _add_charmm_terms(file, potential)
    _add_rigid_water(potential)
    _add_extra_points(potential)
    potential.check_planar_impropers()
    return potential


def _atoms(file: Prmtop) -> tuple[Potential, Array]:
    """The atoms, and each type's index into the tables of Lennard-Jones."""
    names, class_of = file["AMBER_ATOM_TYPE"], file["ATOM_TYPE_INDEX"] - 1
    name_of = np.unique(names.astype(str), return_inverse=True)[1]
    firsts, type_of = groups(np.column_stack([name_of, class_of]))
    charges, types = file["CHARGE"] / np.sqrt(file.coulomb), distinct(names[firsts])
    potential = Potential(types, type_of, charges, file["MASS"], np.empty(0), coulomb=file.coulomb)
    potential.one_four = (1.0, 1.0) if file.is_chamber else (1 / 2, 1 / 1.2)
    potential.set_lennard_jones(*_lj_tables(file, "LENNARD_JONES", class_of[firsts]))
    return potential, class_of[firsts]


def _lj_tables(file: Prmtop, prefix: str, classes: Array) -> tuple[Array, Array]:
    count = file["POINTERS"][1]
    # A negative index is into the 10-12 terms, which are all zero.
    at = file["NONBONDED_PARM_INDEX"].reshape(count, count)[np.ix_(classes, classes)].clip(0)
    return np.append(0, file[f"{prefix}_ACOEF"])[at], np.append(0, file[f"{prefix}_BCOEF"])[at]


def _snapped(radians: Array) -> Array:
    """In degrees. LEaP's π is 3.141594, and sander takes it for π."""
    degrees = np.degrees(radians)
    return np.where(np.abs(np.abs(degrees) - 180) < 0.01, degrees.round(), degrees)


def _add_dihedrals(file: Prmtop, potential: Potential, classes: Array) -> None:
    """A negative fourth atom marks an improper, and a negative third a 1-4 pair to pass over."""
    signed, kinds = file.terms("DIHEDRALS", 4)
    table = file.table("DIHEDRAL_FORCE_CONSTANT", "DIHEDRAL_PERIODICITY", "DIHEDRAL_PHASE")
    if ((table[kinds, 1] <= 0) & (table[kinds, 0] != 0)).any():
        raise UnfitError("a dihedral whose periodicity is not positive")
    table[:, 2] = _snapped(table[:, 2])
    terms, is_improper = Terms(np.abs(signed), table[kinds]), signed[:, 3] < 0
    potential.add("dihedral.periodic", *terms.where(~is_improper))
    potential.add("improper.periodic", *terms.where(is_improper))
    has_pair = (signed[:, 2:] >= 0).all(axis=1)
    ends, weights = signed[has_pair][:, [0, 3]], []
    for flag, usual in zip(("SCNB", "SCEE"), potential.one_four, strict=True):
        divisors = file[f"{flag}_SCALE_FACTOR"]
        if len(divisors) and not divisors[kinds[has_pair]].all():
            raise UnfitError(f"a 1-4 pair whose {flag} is zero")
        weights.append(1 / divisors[kinds[has_pair]] if len(divisors) else usual)
    values = potential.pair_values(ends, *weights)
    if "LENNARD_JONES_14_ACOEF" in file:
        own = epsilon_and_sigma(*_lj_tables(file, "LENNARD_JONES_14", classes))
        values[:, :2] = own[tuple(potential.type_of[ends].T)]
        values[:, 0] *= weights[0]
    owners = np.repeat(np.arange(potential.count), file["NUMBER_EXCLUDED_ATOMS"])
    excluded = np.column_stack([owners, file["EXCLUDED_ATOMS_LIST"] - 1])
    potential.set_pairs(excluded[excluded[:, 1] >= 0], Terms(ends, values))


def _add_charmm_terms(file: Prmtop, potential: Potential) -> None:
    rows = file["CHARMM_UREY_BRADLEY"].reshape(-1, 3) - 1
    table = file.table("CHARMM_UREY_BRADLEY_FORCE_CONSTANT", "CHARMM_UREY_BRADLEY_EQUIL_VALUE")
    potential.add_urey_bradley(Terms(rows[:, :2], table[rows[:, 2]]))
    rows = file["CHARMM_IMPROPERS"].reshape(-1, 5) - 1
    table = file.table("CHARMM_IMPROPER_FORCE_CONSTANT", "CHARMM_IMPROPER_PHASE")
    # The first converters wrote degrees.
    table[:, 1] = np.where(np.abs(table[:, 1]) > 2 * np.pi, table[:, 1], _snapped(table[:, 1]))
    potential.add("improper.harmonic", rows[:, :4], table[rows[:, 4]])
    prefix = "CHARMM_CMAP" if "CHARMM_CMAP_INDEX" in file else "CMAP"
    for number, size in enumerate(file[f"{prefix}_RESOLUTION"], 1):
        potential.grids.append(file[f"{prefix}_PARAMETER_{number:02}"].reshape(size, size))
    rows = file[f"{prefix}_INDEX"].reshape(-1, 6) - 1
    potential.add("cmap.charmm", rows[:, :5], rows[:, 5:])


def _add_rigid_water(potential: Potential) -> None:
    """A bond between the hydrogens of a triangle is how Amber says that SHAKE is to hold it."""
    bonds, links = potential["bond.harmonic"], graph(potential.bonds(), potential.count)
    is_light = (potential.masses > 0) & (potential.masses < _HEAVIEST_HYDROGEN)
    bases = bonds.where(is_light[bonds.atoms].all(axis=1))
    rows, apexes = links[bases.atoms[:, 0]].multiply(links[bases.atoms[:, 1]]).nonzero()
    hydrogens, (k, length) = bases.atoms[rows], bases.values[rows].T
    # Flexible water keeps that bond without force, and at a length that its angle does not give.
    side = potential.minima("bond.harmonic", np.column_stack([apexes, hydrogens[:, 0]]))
    span = 2 * side * np.sin(np.radians(potential.minima("angle.harmonic", hydrogens)) / 2)
    is_flexible = (k == 0) & (np.abs(span - length) > _SAME_LENGTH)
    hydrogens = hydrogens[~is_flexible]
    atoms, values = bonds.where(np.isin(bonds.atoms, hydrogens).any(axis=1))
    potential.add("constraint.fixed", atoms, values[:, 1:])


def _add_extra_points(potential: Potential) -> None:
    """Amber places a massless point from its bond. That of four-site water is on the bisector."""
    is_point = potential.masses == 0
    if not is_point.any():
        return
    sites = np.flatnonzero(is_point)[:, None] - (0, 3, 2, 1)  # the point, the oxygen, the hydrogens
    reach, side, other_side, base = (
        potential.minima("bond.harmonic", sites[:, ends])
        for ends in ([0, 1], [1, 2], [1, 3], [2, 3])
    )
    angle = np.radians(potential.minima("angle.harmonic", sites[:, 2:]))
    base = np.where(np.isnan(base), 2 * side * np.sin(angle / 2), base)
    weight = reach / np.sqrt(4 * side**2 - base**2)
    bonds, angles = potential["bond.harmonic"], potential.pop("angle.harmonic")
    has_three_bonds = np.bincount(bonds.atoms.ravel(), minlength=potential.count)[sites[:, 1]] == 3
    if not (has_three_bonds & np.isfinite(weight) & (side == other_side)).all():
        raise UnfitError("extra points other than that of four-site water")
    potential.add("virtual_site.average3", sites, np.column_stack([1 - 2 * weight, weight, weight]))
    # sander drops the terms of a point. Its bond stays, without force, to hold it in its molecule.
    bonds.values[is_point[bonds.atoms].any(axis=1), 0] = 0
    potential.add("angle.harmonic", *angles.where(~is_point[angles.atoms].any(axis=1)))
