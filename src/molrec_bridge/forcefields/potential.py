"""A system's energy function as flat arrays. Each engine's translator makes or takes this form."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError
from molrec_bridge.model import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

KJ_PER_KCAL = 4.184
#: The Coulomb constant of GROMACS and OpenMM, in kcal/mol Å/e².
COULOMB = 332.0637133
#: A table for every pair of atom types must stay small beside the frames.
MOST_TYPES = 2000

# The dimension of a parameter, as its powers of energy and of length.
_PLAIN, _ENERGY, _LENGTH, _SPRING, _PER_LENGTH = (0, 0), (1, 0), (0, 1), (1, -2), (0, -1)
_COSINE = {"k": _ENERGY, "periodicity": _PLAIN, "phase": _PLAIN}
#: The parameters of each form, in the order of the columns of `Terms.values`.
FORMS: dict[str, dict[str, tuple[int, int]]] = {
    "bond.harmonic": {"k": _SPRING, "r0": _LENGTH},
    "bond.morse": {"d0": _ENERGY, "alpha": _PER_LENGTH, "r0": _LENGTH},
    "angle.harmonic": {"k": _ENERGY, "theta0": _PLAIN},
    "angle.charmm": {"k": _ENERGY, "theta0": _PLAIN, "k_ub": _SPRING, "r_ub": _LENGTH},
    "dihedral.periodic": _COSINE,
    "dihedral.opls": {f"k{n}": _ENERGY for n in range(1, 5)},
    "dihedral.rb": {f"c{n}": _ENERGY for n in range(6)},
    "improper.periodic": _COSINE,
    "improper.harmonic": {"k": _ENERGY, "chi0": _PLAIN},
    "cmap.charmm": {"grid": _PLAIN},  # an index into `Potential.grids`
    "constraint.fixed": {"r0": _LENGTH},
    "virtual_site.average2": {"w1": _PLAIN, "w2": _PLAIN},
    "virtual_site.average3": {"w1": _PLAIN, "w2": _PLAIN, "w3": _PLAIN},
    "virtual_site.outofplane3": {"w12": _PLAIN, "w13": _PLAIN, "wcross": _PER_LENGTH},
}
#: What a row of the block `pairs` may state: the values of `SpecialPairs`, then its scales.
PAIR_COLUMNS = ("epsilon", "sigma", "charge_product", "lj_scale", "coul_scale")
_MOST_SPLITS = 4
_ARITIES = {"bond": 2, "constraint": 2, "angle": 3, "cmap": 5, "virtual_site.average2": 3}


class UnfitError(InputError):
    """A term has no place where it is to go. The message is its name, as a noun phrase."""


def cosines(k: ArrayLike, periodicity: float, phase: float) -> Array:
    """The values of periodic terms that differ only in their `k`."""
    return np.column_stack(np.broadcast_arrays(k, periodicity, phase))


def category_of(form: str) -> str:
    return form.partition(".")[0]


def arity_of(form: str) -> int:
    return _ARITIES.get(form) or _ARITIES.get(category_of(form), 4)


class Terms(NamedTuple):
    """Terms of one form: a row of atom indices and a row of parameters for each."""

    atoms: Array
    values: Array

    def where(self, rows: Array) -> Terms:
        return Terms(self.atoms[rows], self.values[rows])

    @classmethod
    def joined(cls, parts: Iterable[Terms]) -> Terms:
        atoms, values = zip(*parts, strict=True)
        return cls(np.vstack(atoms), np.vstack(values))


class Cutoffs(NamedTuple):
    """How far pairs reach, where the source says so. CHARMM's switch starts at an `inner`."""

    lj: float | None = None
    lj_inner: float | None = None
    coul: float | None = None
    coul_inner: float | None = None
    is_ewald: bool = False
    is_shifted: bool = False
    has_tail: bool = False


class SpecialPairs(NamedTuple):
    """Each pair that is within three bonds, or does not count as others do."""

    atoms: Array
    #: 0 for those that are further apart.
    n_bonds: Array
    #: Epsilon, sigma and the product of the charges, with any weight included.
    values: Array
    #: For each pair, the weights of Lennard-Jones and Coulomb; NaN where no weight will do.
    scales: Array
    #: The usual weights for each value of `n_bonds`.
    weights: Array

    @property
    def is_usual(self) -> Array:
        """For each pair, whether each of its two weights is the usual one."""
        return np.asarray(self.scales == self.weights[self.n_bonds])

    @property
    def is_excluded(self) -> Array:
        return np.asarray(~self.values[:, [0, 2]].any(axis=1))


@dataclass
class Potential:
    """In Å, kcal/mol, e and degrees, once its translator has called `rescale`."""

    #: The names of the atom types, and each atom's index into them.
    types: list[str]
    type_of: Array
    charges: Array
    masses: Array
    #: Epsilon and sigma of each atom type.
    lj: Array
    mixing: str = "arithmetic"
    #: Epsilon and sigma of the pairs of types that do not mix, lower index first.
    cross: dict[tuple[int, int], tuple[float, float]] = field(default_factory=dict)
    coulomb: float = COULOMB
    dielectric: float = 1.0
    cutoffs: Cutoffs = field(default_factory=Cutoffs)
    #: By form. A dihedral that is a sum of cosines is one term for each.
    terms: dict[str, Terms] = field(default_factory=dict)
    grids: list[Array] = field(default_factory=list)
    #: The pairs that do not count as others do, with values as in `SpecialPairs`.
    pairs: Terms = field(default_factory=lambda: Terms(np.empty((0, 2), int), np.empty((0, 3))))
    #: The weights of Lennard-Jones and Coulomb in 1-4 pairs, as far as the source states them.
    one_four: tuple[float, float] = (1.0, 1.0)
    is_reduced: bool = False

    @property
    def count(self) -> int:
        return len(self.type_of)

    def __getitem__(self, form: str) -> Terms:
        empty = Terms(np.empty((0, arity_of(form)), int), np.empty((0, len(FORMS[form]))))
        return self.terms.get(form, empty)

    def add(self, form: str, atoms: ArrayLike, values: ArrayLike) -> None:
        """Add terms. One row of `values` will do for all of them."""
        old, rows = self[form], np.asarray(atoms, int).reshape(-1, arity_of(form))
        if len(rows):
            if rows.min() < 0 or rows.max() >= self.count:
                raise UnfitError(f"a {category_of(form)} of atoms that do not exist")
            full = np.broadcast_to(values, (len(rows), len(FORMS[form])))
            self.terms[form] = Terms.joined([old, Terms(rows, full)])

    def pop(self, form: str) -> Terms:
        terms = self[form]
        self.terms.pop(form, None)
        return terms

    def minima(self, form: str, ends: Array) -> Array:
        """The length or angle of the term that has each of these pairs as its ends, or NaN."""
        atoms, values = self[form]
        at = positions(keys_of(atoms[:, [0, -1]], self.count), keys_of(ends, self.count))
        column = list(FORMS[form]).index("theta0" if category_of(form) == "angle" else "r0")
        return np.asarray(np.append(values[:, column], np.nan)[at])

    def add_urey_bradley(self, springs: Terms) -> None:
        """Make CHARMM's angles of the harmonic ones between whose ends these springs are."""
        if not len(springs.atoms):
            return
        angles = self.pop("angle.harmonic")
        at = positions(
            keys_of(angles.atoms[:, ::2], self.count), keys_of(springs.atoms, self.count)
        )
        if (at < 0).any():
            raise UnfitError("a spring between atoms that neither a bond nor an angle joins")
        # Across a ring of four, two springs join the same atoms, and the angle must count once.
        values = np.hstack([angles.values[at], springs.values])
        values[np.setdiff1d(np.arange(len(at)), np.unique(at, return_index=True)[1]), 0] = 0
        self.add("angle.charmm", angles.atoms[at], values)
        self.add("angle.harmonic", *angles.where(np.setdiff1d(np.arange(len(angles.atoms)), at)))

    def rescale(self, energy: float, length: float) -> None:
        """Multiply every parameter but the Coulomb constant by these, as its dimension asks."""
        for form, terms in self.terms.items():
            factors = [energy**e * length**n for e, n in FORMS[form].values()]
            self.terms[form] = Terms(terms.atoms, terms.values * factors)
        self.lj = self.lj * (energy, length)
        self.cross = {key: (e * energy, s * length) for key, (e, s) in self.cross.items()}
        self.grids = [grid * energy for grid in self.grids]
        self.pairs = Terms(self.pairs.atoms, self.pairs.values * (energy, length, 1))
        reaches = {n: r * length for n, r in self.cutoffs._asdict().items() if type(r) is float}
        self.cutoffs = self.cutoffs._replace(**reaches)  # type: ignore[arg-type]

    # ------------------------------------------------------------ atom types

    def lennard_jones(self, first: Array, second: Array) -> Array:
        """Epsilon and sigma for these pairs of atom types, along the last axis."""
        first, second = np.minimum(first, second), np.maximum(first, second)
        values = mixed(self.mixing, self.lj[first], self.lj[second])
        if self.cross:
            count = len(self.types)
            at = positions(keys_of(np.array(list(self.cross)), count), first * count + second)
            is_given = at >= 0
            given, rows = np.array(list(self.cross.values())), at[is_given]
            values[is_given] = given[rows]
        return values

    def set_lennard_jones(self, repulsion: Array, attraction: Array) -> None:
        """Take A and B of A/r¹² - B/r⁶ for all pairs of types, and find their mixing rule."""
        table = epsilon_and_sigma(repulsion, attraction)
        self.lj = table.diagonal().T.copy()
        misfits = {
            rule: np.triu(~same_lj(table, mixed(rule, self.lj[:, None], self.lj[None])), 1)
            for rule in ("arithmetic", "geometric")
        }
        self.mixing = min(misfits, key=lambda rule: misfits[rule].sum())
        self.cross = {
            (a, b): tuple(table[a, b].tolist())
            for a, b in np.argwhere(misfits[self.mixing]).tolist()
        }

    def with_types_split(self, by: Array) -> Potential:
        """The same energy, with further atom types, so that atoms of one type agree in `by`."""
        firsts, group_of = groups(np.column_stack([self.type_of, by]))
        parents, numbers, used = list(range(len(self.types))), [], set()
        for parent in self.type_of[firsts].tolist():
            if parent in used:
                parents.append(parent)
            numbers.append(len(parents) - 1 if parent in used else parent)
            used.add(parent)
        children: dict[int, list[int]] = {}
        for child, parent in enumerate(parents):
            children.setdefault(parent, []).append(child)
        cross = {
            (min(i, j), max(i, j)): values
            for (a, b), values in self.cross.items()
            for i in children[a]
            for j in children[b]
        }
        return dataclasses.replace(
            self,
            types=distinct(self.types[parent] for parent in parents),
            type_of=np.array(numbers, int)[group_of],
            lj=self.lj[parents],
            cross=cross,
            terms=dict(self.terms),
        )

    def with_types_for_pairs(self) -> Potential:
        """The same energy, with atom types that decide the Lennard-Jones of every special pair."""
        potential = self
        atoms, values = self.pairs.where(self.pairs.values[:, [0, 2]].any(axis=1))
        values = values[:, :2] * (values[:, :1] != 0)
        value_of = groups(values.astype(np.float32))[1]
        for _ in range(_MOST_SPLITS):
            kinds = keys_of(potential.type_of[atoms], len(potential.types))
            firsts, kind_of = groups(kinds[:, None])
            is_unsettled = np.isin(kinds, kinds[~same_lj(values, values[firsts[kind_of]])])
            if not is_unsettled.any():
                return potential
            # Atoms stay of one type if they have the same values with the same kinds of partner.
            seen: list[set[tuple[int, int]]] = [set() for _ in range(self.count)]
            for i, j, *facts in np.column_stack([atoms, kinds, value_of])[is_unsettled].tolist():
                seen[i].add(tuple(facts))
                seen[j].add(tuple(facts))
            potential = potential.with_types_split(codes(map(frozenset, seen)))
        raise UnfitError("1-4 Lennard-Jones parameters that do not follow from atom types")

    # ------------------------------------------------------------ pairs

    def bonds(self) -> Array:
        return np.vstack([self["bond.harmonic"].atoms, self["bond.morse"].atoms])

    def molecules(self) -> Array:
        """A label for each atom, the same for atoms that any term or special pair joins."""
        from scipy.sparse.csgraph import connected_components

        links = [
            terms.atoms[:, [0, end]]
            for terms in (self.pairs, *self.terms.values())
            for end in range(1, terms.atoms.shape[1])
        ]
        return np.asarray(connected_components(graph(np.vstack(links), self.count))[1])

    def pair_values(self, atoms: Array, lj: ArrayLike = 1.0, coul: ArrayLike = 1.0) -> Array:
        """Epsilon, sigma and the product of the charges of these pairs, at these weights."""
        epsilon, sigma = self.lennard_jones(*self.type_of[atoms].T).T
        return np.column_stack([epsilon * lj, sigma, self.charges[atoms].prod(axis=1) * coul])

    def set_pairs(self, excluded: Array, listed: Terms) -> None:
        """Pairs count for nothing if `excluded`, unless they are `listed` with values."""
        keys = keys_of(listed.atoms, self.count)
        if len(np.unique(keys)) < len(keys):
            raise UnfitError("a 1-4 pair that counts twice")
        excluded = excluded[excluded[:, 0] != excluded[:, 1]]
        others = pairs_of(np.setdiff1d(keys_of(excluded, self.count), keys), self.count)
        values = np.vstack([listed.values, np.zeros((len(others), 3))])
        self.pairs = Terms(np.vstack([listed.atoms, others]), values)

    def special_pairs(self) -> SpecialPairs:
        near, separation = separations(self.bonds(), self.count)
        near, listed = keys_of(near, self.count), keys_of(self.pairs.atoms, self.count)
        keys = np.union1d(near, listed)
        atoms, n_bonds = pairs_of(keys, self.count), np.zeros(len(keys), int)
        n_bonds[np.searchsorted(keys, near)] = separation
        full = self.pair_values(atoms)
        values = full.copy()
        values[np.searchsorted(keys, listed)] = self.pairs.values
        given, whole = values[:, [0, 2]], full[:, [0, 2]]
        # Where the pair would give nothing in any case, every weight is as good as another.
        is_moot = (whole == 0) & (given == 0)
        scales = np.divide(given, whole, out=np.full(given.shape, np.nan), where=whole != 0)
        scales[(given[:, 0] != 0) & ~_close(values[:, 1], full[:, 1]), 0] = np.nan
        weights = np.array([(1, 1), (0, 0), (0, 0), self.one_four], float)
        for n, kind in np.ndindex(3, 2):
            weights[n + 1, kind] = _commonest(scales[n_bonds == n + 1, kind], weights[n + 1, kind])
        usual = weights[n_bonds]
        scales = np.where(is_moot | _close(scales, usual), usual, scales)
        scales[(n_bonds == 0) & ~given.any(axis=1)] = 0
        return SpecialPairs(atoms, n_bonds, values, scales, weights)

    def paths(self, pairs: Array) -> Array:
        """For each 1-4 pair, four atoms along the bonds from one to the other."""
        bonded = graph(self.bonds(), self.count).tolil().rows
        rows = [
            next((i, j, k, last) for j in bonded[i] for k in bonded[j] if last in bonded[k])
            for i, last in pairs.tolist()
        ]
        return np.array(rows, int).reshape(-1, 4)

    # ------------------------------------------------------------ for engines with fewer forms

    def check_physical(self) -> None:
        """Only LAMMPS has reduced units and a dielectric. Constants differ a little by engine."""
        if self.is_reduced:
            raise UnfitError("parameters in reduced units")
        if self.charges.any() and abs(self.coulomb / self.dielectric / COULOMB - 1) > 1e-4:
            raise UnfitError(f"a dielectric of {self.dielectric * COULOMB / self.coulomb:.4g}")

    def fold_opls(self) -> None:
        """Turn OPLS dihedrals into the cosines that they are."""
        atoms, values = self.pop("dihedral.opls")
        for n, k in enumerate(values.T, 1):
            used = (k != 0) | (n == 1)
            self.add("dihedral.periodic", atoms[used], cosines(k[used] / 2, n, 0 if n % 2 else 180))

    def check_planar_impropers(self) -> None:
        """Other engines' harmonic impropers have a sign, which is immaterial only in the plane."""
        if (self["improper.harmonic"].values[:, 1] % 180).any():
            raise UnfitError("a harmonic improper whose minimum is not at 0° or 180°")


def mixed(rule: str, first: Array, second: Array) -> Array:
    """Epsilon and sigma, along the last axis, of unlike atoms."""
    epsilon, a, b = np.sqrt(first[..., 0] * second[..., 0]), first[..., 1], second[..., 1]
    if rule == "arithmetic":
        sigma = (a + b) / 2
    elif rule == "geometric":
        sigma = np.sqrt(a * b)
    elif rule == "sixthpower":
        mean = (a**6 + b**6) / 2
        epsilon, sigma = epsilon * (a * b) ** 3 / np.where(mean, mean, 1), mean ** (1 / 6)
    else:
        raise UnfitError(f"the mixing rule {rule!r}")
    return np.stack([epsilon, sigma], axis=-1)


def epsilon_and_sigma(repulsion: Array, attraction: Array) -> Array:
    """From A and B of A/r¹² - B/r⁶, along a new last axis."""
    is_set = (repulsion > 0) & (attraction > 0)
    if (repulsion[~is_set] != 0).any() or (attraction[~is_set] != 0).any():
        raise UnfitError("a Lennard-Jones term that has no minimum")
    a, b = np.where(is_set, repulsion, 1), np.where(is_set, attraction, 1)
    epsilon, sigma = b * b / (4 * a), (a / b) ** (1 / 6)
    values: Array = np.stack([epsilon, sigma], -1)
    values[~is_set] = 0
    return values


def repulsion_and_attraction(values: Array) -> tuple[Array, Array]:
    epsilon, sigma = values[..., 0], values[..., 1]
    return 4 * epsilon * sigma**12, 4 * epsilon * sigma**6


def same_lj(first: Array, second: Array) -> Array:
    same_sigma = (first[..., 0] == 0) | _close(first[..., 1], second[..., 1])
    return np.asarray(_close(first[..., 0], second[..., 0]) & same_sigma)


def _close(first: ArrayLike, second: ArrayLike) -> Array:
    """To the nine digits that Amber prints, less what a few operations cost."""
    return np.asarray(np.isclose(first, second, rtol=1e-7, atol=0))


def _commonest(scales: Array, stated: float) -> float:
    values, counts = np.unique(scales[np.isfinite(scales)].round(12), return_counts=True)
    if not len(values) or _close(values[counts.argmax()], stated):
        return stated
    return float(values[counts.argmax()])


def distinct(names: Iterable[str], seen: Counter[str] | None = None) -> list[str]:
    """The names, with a number after any that came before."""
    seen, result = Counter() if seen is None else seen, []
    for name in names:
        unique = name
        while seen[unique]:
            seen[name] += 1
            unique = f"{name}_{seen[name]}"
        seen[unique] += 1
        result.append(unique)
    return result


def groups(rows: Array) -> tuple[Array, Array]:
    """The first of each set of equal rows, in order of appearance, and each row's set."""
    labels = np.zeros(len(rows), int)
    for column in rows.T:  # many times faster than `np.unique` along an axis
        values, ranks = np.unique(column, return_inverse=True)
        labels = np.unique(labels * len(values) + ranks, return_inverse=True)[1]
    firsts = np.unique(labels, return_index=True)[1]
    return np.sort(firsts), np.argsort(np.argsort(firsts))[labels]


def codes(items: Iterable[Hashable]) -> Array:
    """A number for each item, the same for equal ones, counted in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items], int)


def keys_of(pairs: Array, count: int) -> Array:
    """One number for each pair of indices below `count`, whichever comes first."""
    return np.asarray(pairs.min(axis=1).astype(np.int64) * count + pairs.max(axis=1))


def pairs_of(keys: Array, count: int) -> Array:
    return np.column_stack(np.divmod(keys, count))


def positions(known: Array, wanted: Array) -> Array:
    """Where each of `wanted` is in `known`, or -1."""
    if not len(known):
        return np.full(np.shape(wanted), -1)
    order = np.argsort(known, kind="stable")
    at = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[at] == wanted, at, -1)


def graph(links: Array, count: int) -> csr_matrix:
    from scipy.sparse import csr_matrix

    both = np.vstack([links, links[:, ::-1]])
    return csr_matrix((np.ones(len(both), bool), tuple(both.T)), shape=(count, count))


def separations(bonds: Array | Sequence[Sequence[int]], count: int, most: int = 3) -> Terms:
    """The pairs that are at `most` so many bonds apart, and how many."""
    from scipy import sparse

    step = graph(np.asarray(bonds, int).reshape(-1, 2), count)
    reached = shell = sparse.identity(count, bool, "csr")
    atoms, n_bonds = [np.empty((0, 2), int)], [np.empty(0, int)]
    for n in range(1, min(most, count) + 1):
        shell = (shell @ step) > reached
        reached = reached + shell
        atoms.append(np.column_stack(sparse.triu(shell).nonzero()))
        n_bonds.append(np.full(len(atoms[-1]), n))
    return Terms(np.vstack(atoms), np.concatenate(n_bonds))
