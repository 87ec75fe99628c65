"""Writing an Amber topology, in chamber's form if there are terms that only CHARMM has."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import Notices
from molrec_bridge.forcefields.loading import atomic_numbers_of, labels_of
from molrec_bridge.forcefields.potential import (
    Potential,
    SpecialPairs,
    Terms,
    UnfitError,
    cosines,
    groups,
    keys_of,
    positions,
    repulsion_and_attraction,
)
from molrec_bridge.formats.amber.prmtop_parameters import AMBER_COULOMB, CHARMM_COULOMB, GB_SCREEN
from molrec_bridge.model import Array, Block

# Amber's own for the bonds of rigid water, in kcal/mol/Å².
_RIGID_BOND = 553.0
# cos^n, for n up to 5, as a sum of cosines of multiples.
_POWERS_AS_COSINES = np.array(
    [np.pad(np.polynomial.chebyshev.poly2cheb(row), (0, 5 - n)) for n, row in enumerate(np.eye(6))]
)
_CHARMM_FORMS = ("angle.charmm", "improper.harmonic")
_BOX_SHAPES = {(90.0,) * 3: 1, (109.47,) * 3: 2}
_LAYOUTS = {"i": "10I8", "f": "5E16.8", "O": "20a4"}


class PrmtopWriter:
    """`cell` is the three lengths and the three angles of a periodic box."""

    def __init__(
        self, potential: Potential, atoms: Block, cell: list[float] | None, notices: Notices
    ) -> None:
        potential.check_physical()
        potential.check_planar_impropers()
        if "bond.morse" in potential.terms:
            raise UnfitError("Morse bonds")
        self._potential, self._atoms, self._cell = potential, atoms, cell
        self._numbers = atomic_numbers_of(atoms, potential.masses)
        self._special = special = potential.special_pairs()
        self._one_four = Terms(special.atoms, special.scales).where(~special.is_excluded)
        _check_pairs(special)
        self._sections: dict[str, tuple[Array, str]] = {}
        has_charmm_forms = not potential.terms.keys().isdisjoint(_CHARMM_FORMS)
        self._is_chamber = has_charmm_forms or bool(np.isnan(self._one_four.values[:, 0]).any())
        if self._is_chamber:
            self._potential = potential = potential.with_types_for_pairs()
        self._add_atoms()
        self._add_lennard_jones()
        self._add_dihedrals()
        self._add_charmm_terms()
        self._add_terms("ANGLE", potential["angle.harmonic"], (1, np.pi / 180))
        self._add_terms("BOND", self._bonds(notices), (1, 1))
        self._add_molecules()
        for flag in ("ATOM_NAME", "RESIDUE_LABEL"):
            if long := next((name for name in self._sections[flag][0] if len(name) > 4), None):
                notices.lost(f"a prmtop has four characters for a name, so {long!r} is cut short")

    def lines(self, title: str) -> Iterator[str]:
        yield "%VERSION  VERSION_STAMP = V0001.000  DATE = 00/00/00  00:00:00"
        yield f"%FLAG {'CTITLE' if self._is_chamber else 'TITLE'}\n%FORMAT(20a4)"
        yield " ".join(title.lstrip("%").split())[:80]
        yield from _section("POINTERS", self._pointers(), _LAYOUTS["i"])
        if self._is_chamber:
            yield "%FLAG FORCE_FIELD_TYPE\n%FORMAT(i2,a78)\n 1 CHARMM's forms"
        for flag in sorted(self._sections, key=_place):
            yield from _section(flag, *self._sections[flag])

    def _put(self, flag: str, values: ArrayLike, layout: str | None = None) -> None:
        flat = np.ravel(values)
        self._sections[flag] = flat, layout or _LAYOUTS[flat.dtype.kind]

    def _pointers(self) -> Array:
        def size(flag: str) -> int:
            return len(self._sections[flag][0])

        kinds = {"BOND": 3, "ANGLE": 4, "DIHEDRAL": 5}
        light, heavy = (
            [size(f"{kind}S_{part}_HYDROGEN") // width for kind, width in kinds.items()]
            for part in ("INC", "WITHOUT")
        )
        count, starts = self._potential.count, self._sections["RESIDUE_POINTER"][0]
        pointers = np.zeros(31, int)
        pointers[:8] = count, len(self._potential.types), *np.ravel([light, heavy], "F")
        pointers[10:15] = size("EXCLUDED_ATOMS_LIST"), len(starts), *heavy
        pointers[15:19] = *(size(f"{kind}_FORCE_CONSTANT") for kind in kinds), 1
        if self._cell is not None:
            alpha, beta, gamma = np.round(self._cell[3:], 2).tolist()
            pointers[27] = _BOX_SHAPES.get((alpha, beta, gamma), 3)
        pointers[28] = np.diff([*starts, count + 1]).max()
        pointers[30] = (self._potential.masses == 0).sum()
        return pointers

    def _add_atoms(self) -> None:
        potential, count = self._potential, self._potential.count
        names, residue_of, _, residue_names = labels_of(self._atoms, self._numbers)
        starts = np.unique(residue_of, return_index=True)[1]
        coulomb = CHARMM_COULOMB if self._is_chamber else AMBER_COULOMB
        self._put("ATOM_NAME", names)
        self._put("CHARGE", potential.charges * np.sqrt(coulomb))
        self._put("ATOMIC_NUMBER", self._numbers)
        self._put("MASS", potential.masses)
        self._put("RESIDUE_LABEL", residue_names[starts])
        self._put("RESIDUE_POINTER", starts + 1)
        # Four characters must tell the types apart, and sander knows an extra point by its type.
        short = [name if len(name) <= 4 else f"t{n}" for n, name in enumerate(potential.types)]
        types = np.array(short, object)[potential.type_of]
        self._put("AMBER_ATOM_TYPE", np.where(potential.masses == 0, "EP", types))
        self._put("TREE_CHAIN_CLASSIFICATION", np.full(count, "BLA", object))
        if GB_SCREEN in self._atoms and "radii" in self._atoms:
            self._put("RADII", self._atoms["radii"])
            self._put("SCREEN", self._atoms[GB_SCREEN])
        for flag in ("JOIN_ARRAY", "IROTAT"):
            self._put(flag, np.zeros(count, int))
        for flag, size in {"SOLTY": 1, "HBOND_ACOEF": 0, "HBOND_BCOEF": 0, "HBCUT": 0}.items():
            self._put(flag, np.zeros(size))
        # An atom that excludes no later one lists a zero.
        first, second = self._special.atoms.T
        loners = np.setdiff1d(np.arange(count), first)
        owners, listed = np.append(first, loners), np.append(second + 1, 0 * loners)
        self._put("NUMBER_EXCLUDED_ATOMS", np.bincount(owners))
        self._put("EXCLUDED_ATOMS_LIST", listed[np.argsort(owners, kind="stable")])

    def _add_lennard_jones(self) -> None:
        potential, special = self._potential, self._special
        count, class_of = len(potential.types), potential.type_of
        rows, columns = np.tril_indices(count)
        index = np.zeros((count, count), int)
        index[rows, columns] = index[columns, rows] = np.arange(len(rows))
        self._put("ATOM_TYPE_INDEX", class_of + 1)
        self._put("NONBONDED_PARM_INDEX", index + 1)
        tables = {"LENNARD_JONES": potential.lennard_jones(rows, columns)}
        if self._is_chamber:
            # The 1-4 table takes the place of the weights.
            own, at = (
                special.values[~special.is_excluded, :2],
                index[tuple(class_of[self._one_four.atoms].T)],
            )
            table = tables["LENNARD_JONES_14"] = tables["LENNARD_JONES"].copy()
            table[at] = own
            self._one_four.values[:, 0] = 1
        for prefix, table in tables.items():
            for letter, values in zip("AB", repulsion_and_attraction(table), strict=True):
                self._put(f"{prefix}_{letter}COEF", values)

    def _add_terms(self, kind: str, terms: Terms, factors: tuple[float, ...], *flags: str) -> None:
        """The types, and the lists with and without hydrogen. Atoms may be negative, as flags."""
        firsts, type_of = groups(terms.values)
        names = flags or (f"{kind}_FORCE_CONSTANT", f"{kind}_EQUIL_VALUE")
        for flag, column in zip(names, (terms.values[firsts] * factors).T, strict=True):
            self._put(flag, column)
        rows = np.column_stack([3 * terms.atoms, type_of + 1])
        has_hydrogen = (self._numbers[np.abs(terms.atoms)] == 1).any(axis=1)
        self._put(f"{kind}S_INC_HYDROGEN", rows[has_hydrogen])
        self._put(f"{kind}S_WITHOUT_HYDROGEN", rows[~has_hydrogen])

    def _add_dihedrals(self) -> None:
        potential, one_four, count = self._potential, self._one_four, self._potential.count
        potential.fold_opls()
        _fold_polynomials(potential)
        # Each 1-4 pair is computed with one dihedral, which may have to be made for it.
        ends = keys_of(potential["dihedral.periodic"].atoms[:, ::3], count)
        orphans = one_four.atoms[~np.isin(keys_of(one_four.atoms, count), ends)]
        potential.add("dihedral.periodic", potential.paths(orphans), [0, 1, 0])
        propers, impropers = (
            _without_constants(potential[f"{kind}.periodic"]) for kind in ("dihedral", "improper")
        )
        atoms, values = Terms.joined([propers, impropers])
        carriers = positions(keys_of(propers.atoms[:, ::3], count), keys_of(one_four.atoms, count))
        divisors = np.tile(1 / np.maximum(self._special.weights[3], 1e-10), (len(atoms), 1))
        divisors[:, 0] = 1 if self._is_chamber else divisors[:, 0]
        divisors[carriers] = 1 / np.maximum(one_four.values, 1e-10)
        # The first atom, whose index is zero, cannot carry a sign.
        atoms = np.where((atoms[:, 2:] == 0).any(axis=1)[:, None], atoms[:, ::-1], atoms)
        atoms[len(propers.atoms) :, 3] *= -1
        atoms[:, 2] *= -1
        atoms[carriers, 2] *= -1
        flags = [f"DIHEDRAL_{name}" for name in ("FORCE_CONSTANT", "PERIODICITY", "PHASE")]
        flags += ["SCNB_SCALE_FACTOR", "SCEE_SCALE_FACTOR"]
        terms = Terms(atoms, np.hstack([values, divisors]))
        self._add_terms("DIHEDRAL", terms, (1, 1, np.pi / 180, 1, 1), *flags)

    def _add_charmm_terms(self) -> None:
        potential, prefix = self._potential, "CHARMM_" * self._is_chamber
        atoms, values = potential.pop("angle.charmm")
        potential.add("angle.harmonic", atoms, values[:, :2])
        if self._is_chamber:
            springs = Terms(atoms[:, ::2], values[:, 2:]).where(values[:, 2] != 0)
            firsts, type_of = groups(springs.values)
            self._put("CHARMM_UREY_BRADLEY_COUNT", [len(type_of), len(firsts)], "2I8")
            self._put("CHARMM_UREY_BRADLEY", np.column_stack([springs.atoms, type_of]) + 1)
            self._put("CHARMM_UREY_BRADLEY_FORCE_CONSTANT", springs.values[firsts, 0])
            self._put("CHARMM_UREY_BRADLEY_EQUIL_VALUE", springs.values[firsts, 1])
            atoms, values = potential["improper.harmonic"]
            firsts, type_of = groups(values)
            self._put("CHARMM_NUM_IMPROPERS", [len(atoms)])
            self._put("CHARMM_IMPROPERS", np.column_stack([atoms, type_of]) + 1)
            self._put("CHARMM_NUM_IMPR_TYPES", [len(firsts)])
            self._put("CHARMM_IMPROPER_FORCE_CONSTANT", values[firsts, 0])
            self._put("CHARMM_IMPROPER_PHASE", np.radians(values[firsts, 1]))
        atoms, maps = potential["cmap.charmm"]
        if len(atoms):
            self._put(f"{prefix}CMAP_COUNT", [len(atoms), len(potential.grids)], "2I8")
            self._put(f"{prefix}CMAP_RESOLUTION", [len(grid) for grid in potential.grids], "20I4")
            for number, grid in enumerate(potential.grids, 1):
                self._put(f"{prefix}CMAP_PARAMETER_{number:02}", grid, "8F9.5")
            self._put(f"{prefix}CMAP_INDEX", np.hstack([atoms, maps.astype(int)]) + 1, "6I8")

    def _bonds(self, notices: Notices) -> Terms:
        """Amber has constraints and virtual sites only as bonds."""
        potential, count = self._potential, self._potential.count
        fixed, bonds = potential["constraint.fixed"], potential.pop("bond.harmonic")
        if not (self._numbers[fixed.atoms] == 1).any(axis=1).all():
            raise UnfitError("constraints between heavy atoms")
        # A bond with a force constant of its own, and the right length, stands for its constraint.
        at = positions(keys_of(fixed.atoms, count), keys_of(bonds.atoms, count))
        lengths = np.append(fixed.values, np.nan)[at]
        will_do = (bonds.values[:, 0] != 0) & (bonds.values[:, 1] == lengths)
        has_mass = (potential.masses[bonds.atoms] > 0).all(axis=1)
        potential.add("bond.harmonic", *bonds.where(has_mass & (will_do | (at < 0))))
        others = fixed.where(np.setdiff1d(np.arange(len(fixed.atoms)), at[will_do]))
        if len(others.atoms):
            notices.assumed("a prmtop holds constraints as stiff bonds; run it with ntc=2, ntf=2")
        potential.add("bond.harmonic", others.atoms, np.insert(others.values, 0, _RIGID_BOND, 1))
        points = _extra_points(potential)
        potential.add("bond.harmonic", points.atoms, np.insert(points.values, 0, _RIGID_BOND, 1))
        return potential["bond.harmonic"]

    def _add_molecules(self) -> None:
        if self._cell is None:
            return
        molecule_of = self._potential.molecules()
        if (np.diff(molecule_of) < 0).any():
            raise UnfitError("a periodic system in which the atoms of a molecule are not together")
        sizes, starts = np.bincount(molecule_of), self._sections["RESIDUE_POINTER"][0] - 1
        has_water = np.bincount(molecule_of, self._numbers) == 10
        waters = np.flatnonzero(has_water & np.isin(sizes, (3, 4)))
        solutes = int(waters[0]) if len(waters) else len(sizes)
        last_residue = np.searchsorted(starts, sizes[:solutes].sum())
        self._put("SOLVENT_POINTERS", [int(last_residue), len(sizes), solutes + 1], "3I8")
        self._put("ATOMS_PER_MOLECULE", sizes)
        self._put("BOX_DIMENSIONS", [self._cell[4], *self._cell[:3]])


def _check_pairs(special: SpecialPairs) -> None:
    """Amber excludes a pair, or computes it with a dihedral."""
    if (~special.is_excluded & (special.n_bonds != 3)).any():
        raise UnfitError("pairs other than 1-4 that have weights or parameters of their own")
    if np.isnan(special.scales[:, 1]).any() or (special.scales < 0).any():
        raise UnfitError("1-4 pairs with charges of their own")


def _fold_polynomials(potential: Potential) -> None:
    """Turn Ryckaert-Bellemans dihedrals into cosines, and a constant."""
    atoms, values = potential.pop("dihedral.rb")
    amplitudes = (values * (-1) ** np.arange(6)) @ _POWERS_AS_COSINES
    amplitudes[:, 0] = (amplitudes[:, 0] - amplitudes[:, 1:].sum(axis=1)) / 2
    for n, k in enumerate(amplitudes.round(12).T):
        used = (k != 0) | (n == 1)
        potential.add("dihedral.periodic", atoms[used], cosines(k[used], n, 0))


def _without_constants(terms: Terms) -> Terms:
    """Amber has no periodicity of zero, but two opposite cosines add up to a constant."""
    atoms, values = terms.where(terms.values[:, 1] == 0)
    half = values[:, 0] * (1 + np.cos(np.radians(values[:, 2]))) / 2
    parts = [terms.where(terms.values[:, 1] != 0)]
    parts += [Terms(atoms, cosines(half, 1, phase)) for phase in (0, 180)]
    return Terms.joined(parts)


def _extra_points(potential: Potential) -> Terms:
    """The bond from which Amber places the fourth site of each water."""
    atoms, weights = potential["virtual_site.average3"]
    side, other_side, base = (
        potential.minima("bond.harmonic", atoms[:, ends]) for ends in ([1, 2], [1, 3], [2, 3])
    )
    lengths = weights[:, 1] * np.sqrt(4 * side**2 - base**2)
    is_water = (side == other_side) & (weights[:, 1] == weights[:, 2]) & (lengths > 0)
    if not is_water.all() or len(atoms) != (potential.masses == 0).sum():
        raise UnfitError("virtual sites other than that of rigid four-site water")
    return Terms(atoms[:, [1, 0]], lengths[:, None])


def _place(flag: str) -> int:
    """Some readers expect the sections that every file has in LEaP's order."""
    order = (
        "ATOM_NAME CHARGE ATOMIC MASS ATOM_TYPE NUMBER NONBONDED RESIDUE BOND_ ANGLE_ DIHEDRAL_ "
    )
    order += "SCEE SCNB SOLTY LENNARD BONDS ANGLES DIHEDRALS EXCLUDED HB AMBER TREE JOIN IROTAT"
    return [flag.startswith(start) for start in (*order.split(), "")].index(True)


def _section(flag: str, values: Array, layout: str) -> Iterator[str]:
    yield f"%FLAG {flag}\n%FORMAT({layout})"
    kind = next(letter for letter in layout if letter.isalpha())
    per_line, _, width = layout.partition(kind)
    style = {"a": "<4.4", "I": f"{width}d"}.get(kind, width + kind)
    cells = [format(value, style) for value in values.tolist()]
    if len("".join(cells)) != len(cells) * int(float(width)):
        raise UnfitError(f"a value too wide for the columns of {flag}")
    for start in range(0, len(cells) or 1, int(per_line)):
        yield "".join(cells[start : start + int(per_line)])
