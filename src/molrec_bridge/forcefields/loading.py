"""The potential that a `forcefield` section and its `system` describe, whoever wrote them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.forcefields.potential import (
    COULOMB,
    FORMS,
    PAIR_COLUMNS,
    Cutoffs,
    Potential,
    Terms,
    UnfitError,
    arity_of,
    codes,
    groups,
    keys_of,
    pairs_of,
    positions,
    separations,
)
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.forcefield import LINKED_BLOCKS, ForceField, Style
from molrec_bridge.model.quantities import ENDPOINTS
from molrec_bridge.model.units import factor

Row = dict[str, Any]
# Carbon may be rounded to 12, but a united CH2, at 14.027, is no nitrogen.
_SAME_MASS = 0.012
_LJ_STYLES = ("lj/cut", "lj/charmm")
_COULOMB_STYLES = ("coul/cut", "coul/charmm", "coul/long/pme")


def loaded(forcefield: ForceField, system: Frame) -> Potential:
    """Raises `UnfitError` for a style that no translator knows, and `InputError` for a fault."""
    forcefield.check()
    units = forcefield.units
    if forcefield.meta["units"].get("angle", "degree") != "degree":
        raise UnfitError("the first draft's forms, in radians")
    if units is None or not {"energy", "length"} <= units.labels.keys():
        raise InputError("the force field does not state its units of energy and length")
    if "atoms" not in system:
        raise InputError("the force field has no atoms to apply to")
    energy = length = 1.0
    if not units.is_reduced:
        energy, length = factor(units["energy"], "kcal/mol"), factor(units["length"], "angstrom")
        if units.labels.get("charge", "e") != "e":
            raise UnfitError(f"charges in {units['charge']}")
    try:
        potential = _Loader(forcefield, system).potential
    except KeyError as error:
        raise InputError(f"the force field or its system lacks {error}") from None
    potential.rescale(energy, length)
    potential.is_reduced = units.is_reduced
    default = 1.0 if units.is_reduced else COULOMB
    potential.coulomb = potential.coulomb * energy * length or default
    return potential


def rows_of(table: Block, which: Array | None = None) -> list[Row]:
    """The rows as dicts, without their nulls."""
    chosen = {n: (c if which is None else c[which]).tolist() for n, c in table.columns.items()}
    return [
        {name: value for name, value in zip(chosen, cells, strict=True) if value is not None}
        for cells in zip(*chosen.values(), strict=True)
    ]


def ends_of(block: Block, count: int) -> Array:
    """The atoms of each relation, a row for each."""
    columns = [block[end] if block.count else np.empty(0) for end in ENDPOINTS[:count]]
    return np.column_stack([np.ma.filled(column, 0) for column in columns]).astype(int)


def _numbers(block: Block, name: str) -> Array:
    """A column that may be absent, with NaN for its nulls."""
    column = block.get(name, np.full(block.count, np.nan))
    return np.asarray(np.ma.filled(column.astype(float), np.nan))


class _Loader:
    def __init__(self, forcefield: ForceField, system: Frame) -> None:
        self._system, self._special_bonds = system, forcefield.special_bonds
        self._styles: dict[str, list[Style]] = {}
        for style in forcefield.styles:
            is_known = style.category in LINKED_BLOCKS or style.name in _LJ_STYLES + _COULOMB_STYLES
            if not is_known or (style.category == "pair" and _is_generalised(style)):
                raise UnfitError(f"the style {style.key}")
            self._styles.setdefault(style.category, []).append(style)
        self._lj = self._pair_style(_LJ_STYLES)
        #: The ends of CHARMM's dihedrals, each with the weight that it gives to their pair.
        self._weighted_ends: list[tuple[Array, float]] = []
        self.potential = self._atoms()
        self._fill_lennard_jones(self.potential, "")
        self._fill_coulomb()
        for category, name in LINKED_BLOCKS.items():
            if category != "atom" and name in system and system[name].count:
                self._add_relations(category, system[name])
        self._fill_pairs()

    def _pair_style(self, names: tuple[str, ...]) -> Style | None:
        found = [style for style in self._styles.get("pair", []) if style.name in names]
        if len(found) > 1:
            raise UnfitError(f"both {found[0].key} and {found[1].key}")
        return found[0] if found else None

    def _atoms(self) -> Potential:
        atoms, labels = self._system["atoms"], self._system["atoms"]["type"].tolist()
        rows = {r["name"]: r for s in self._styles.get("atom", []) for r in rows_of(s.table)}
        types, type_of = list(dict.fromkeys(labels)), codes(labels)
        self._type_rows = [rows.get(name, {}) for name in types]

        def per_atom(name: str) -> Array:
            own = _numbers(atoms, name)
            of_type = np.array([row.get(name, np.nan) for row in self._type_rows])[type_of]
            return np.where(np.isnan(own), of_type, own)

        if np.isnan(masses := per_atom("mass")).any():
            raise KeyError("mass")
        lj = np.zeros((len(types), 2))
        return Potential(types, type_of, per_atom("charge"), masses, lj, coulomb=0.0)

    def _fill_lennard_jones(self, potential: Potential, suffix: str) -> None:
        """With the suffix 14, the parameters that CHARMM has for 1-4 pairs."""
        if self._lj is None:
            return
        params = self._lj.params
        given: dict[tuple[str, str], tuple[Any, Any]] = {
            (row["itom"], row["jtom"]): (
                row.get(f"epsilon{suffix}", row["epsilon"]),
                row.get(f"sigma{suffix}", row["sigma"]),
            )
            for row in rows_of(self._lj.table)
        }
        # A pair row may be for a class of types.
        members: dict[str, list[int]] = {}
        for number, (name, row) in enumerate(zip(potential.types, self._type_rows, strict=True)):
            label = name if (name, name) in given else row.get("class", name)
            members.setdefault(label, []).append(number)
            potential.lj[number] = given[label, label]
        potential.cross = {
            (min(i, j), max(i, j)): values
            for (a, b), values in given.items()
            for i, j in itertools.product(members.get(a, []), members.get(b, []))
            if a != b
        }
        count = len(potential.types)
        is_mixed = len(potential.cross) < count * (count - 1) // 2
        if "mixing" in params or (is_mixed and self._lj.name != "lj/charmm"):
            potential.mixing = params["mixing"]
        potential.cutoffs = Cutoffs(
            _length(params, "cutoff"),
            _length(params, "inner"),
            is_shifted=bool(params.get("shift")),
            has_tail=bool(params.get("tail")),
        )

    def _fill_coulomb(self) -> None:
        potential, style = self.potential, self._pair_style(_COULOMB_STYLES)
        if style is None:
            potential.charges = np.zeros(potential.count)
            return
        if np.isnan(potential.charges).any():
            raise KeyError("charge")
        potential.coulomb = style.params.get("coulomb", 0.0)
        potential.dielectric = style.params.get("dielectric", 1.0)
        potential.cutoffs = potential.cutoffs._replace(
            coul=_length(style.params, "cutoff"),
            coul_inner=_length(style.params, "inner"),
            is_ewald=style.name == "coul/long/pme",
        )

    def _add_relations(self, category: str, block: Block) -> None:
        styles = [
            (style, {row["name"]: row for row in rows_of(style.table)})
            for style in self._styles.get(category, [])
        ]
        ends = ends_of(block, sum(end in block for end in ENDPOINTS))
        # Relations that agree in all but their atoms are looked up together.
        own = Block({n: c for n, c in block.items() if n not in ENDPOINTS and c.ndim == 1})
        firsts, group_of = groups(
            np.column_stack([ends[:, :0], *(codes(c.tolist()) for c in own.values())])
        )
        members = np.split(np.argsort(group_of, kind="stable"), np.bincount(group_of).cumsum()[:-1])
        found: dict[str, list[tuple[Array, Array, list[float]]]] = {}
        for relation, rows in zip(rows_of(own, firsts) or [{}], members, strict=True):
            linked = [
                (style, table.get(relation.get("type"), {}) | relation)
                for style, table in styles
                if relation.get("style", style.name) == style.name
                and (relation.get("type") in table or not table)
            ]
            if not linked:
                raise InputError(f"the force field has no {category} {relation.get('type')!r}")
            for style, row in linked:
                if style.key == "dihedral.charmm" and row.get("w"):
                    self._weighted_ends.append((ends[rows][:, [0, 3]], row["w"]))
                for form, values in self._plain_terms(style.key, row):
                    found.setdefault(form, []).append((rows, ends[rows, : arity_of(form)], values))
        for form, parts in found.items():
            order = np.argsort(np.concatenate([part[0] for part in parts]), kind="stable")
            atoms = np.vstack([part[1] for part in parts])
            table = np.repeat([part[2] for part in parts], [len(part[0]) for part in parts], axis=0)
            self.potential.add(form, atoms[order], table[order])

    def _plain_terms(self, key: str, row: Row) -> Iterator[tuple[str, list[float]]]:
        """The row as terms of the few forms that the translators know."""
        if key in ("dihedral.periodic", "dihedral.charmm", "improper.periodic"):
            form = key.replace("charmm", "periodic")
            for n in _numbered(row, "k") or [""]:
                yield form, [row[f"k{n}"], row[f"periodicity{n}"], row.get(f"phase{n}", 0.0)]
        elif key in ("dihedral.harmonic", "improper.cvff"):
            phase = 0.0 if row["sign"] > 0 else 180.0
            yield f"{key.partition('.')[0]}.periodic", [row["k"], row["periodicity"], phase]
        elif key in ("dihedral.multi/harmonic", "dihedral.nharmonic") and "a7" not in row:
            yield "dihedral.rb", [row.get(f"a{n + 1}", 0.0) * (-1) ** n for n in range(6)]
        elif key == "cmap.charmm":
            grids, grid = self.potential.grids, np.array(row["grid"])
            if not any(np.array_equal(grid, known) for known in grids):
                grids.append(grid)
            yield key, [[np.array_equal(grid, known) for known in grids].index(True)]
        elif key in FORMS:
            yield key, [row[name] for name in FORMS[key]]
        else:
            raise UnfitError(f"the style {key}")

    def _special_rows(self) -> tuple[Array, Array, Array]:
        """The special pairs, how many bonds apart each is, and its row in `pairs` or -1."""
        count, block = self.potential.count, self._system.get("pairs", Block())
        listed = keys_of(ends_of(block, 2), count)
        known, separation = listed, block.get("n_bonds")
        if separation is None:  # an earlier draft leaves them to be found from the bonds
            near, separation = separations(self.potential.bonds(), count)
            known = keys_of(near, count)
        extra = [keys_of(ends, count) for ends, _ in self._weighted_ends]
        keys = np.unique(np.concatenate([listed, known, self._exclusions(), *extra]))
        n_bonds = np.zeros(len(keys), int)
        n_bonds[np.searchsorted(keys, known)] = separation
        if "is_14" in block:
            n_bonds[np.searchsorted(keys, listed[block["is_14"].astype(bool)])] = 3
        return keys, np.where(n_bonds > 3, 0, n_bonds), positions(listed, keys)

    def _exclusions(self) -> Array:
        block = self._system.get("exclusions", Block())
        return keys_of(ends_of(block, 2), self.potential.count)

    def _fill_pairs(self) -> None:
        potential, block = self.potential, self._system.get("pairs", Block())
        keys, n_bonds, row_of = self._special_rows()
        if not len(keys):
            return
        if self._special_bonds is None:
            raise KeyError("special_bonds")
        weights = np.array([[1, *self._special_bonds[kind]] for kind in ("lj", "coul")], float).T
        potential.one_four = tuple(weights[3].tolist())
        atoms, scales = pairs_of(keys, potential.count), weights[n_bonds]
        scales[np.isin(keys, self._exclusions()) & (n_bonds != 3)] = 0
        by_dihedrals = np.zeros(len(keys))
        for ends, weight in self._weighted_ends:
            np.add.at(by_dihedrals, np.searchsorted(keys, keys_of(ends, potential.count)), weight)
        scales[by_dihedrals > 0] = by_dihedrals[by_dihedrals > 0, None]
        values = potential.pair_values(atoms)
        if self._lj is not None and "epsilon14" in self._lj.table:
            by_class = self._lj.params.get("one_four") == "epsilon14"
            is_one_four = (by_dihedrals > 0) | ((n_bonds == 3) & by_class)
            other = dataclasses.replace(potential, lj=potential.lj.copy())
            self._fill_lennard_jones(other, "14")
            values[is_one_four] = other.pair_values(atoms[is_one_four])
        table = np.hstack([values, scales])
        for at, name in enumerate(PAIR_COLUMNS):
            own = np.append(_numbers(block, name), np.nan)[row_of]
            table[:, at] = np.where(np.isnan(own), table[:, at], own)
        table[:, [0, 2]] *= table[:, 3:]
        is_special = (table[:, :3] != potential.pair_values(atoms)).any(axis=1) | (n_bonds > 0)
        potential.pairs = Terms(atoms, table[:, :3]).where(is_special)


def _is_generalised(style: Style) -> bool:
    """Whether it has other exponents than 12 and 6, a buffered distance, or cutoffs by type."""
    plain = {"n": 12, "m": 6, "delta": 0}
    return "cutoff" in style.table or any(style.params.get(k, v) != v for k, v in plain.items())


def _length(params: Row, name: str) -> float | None:
    return float(params[name]) if name in params else None


def _numbered(row: Row, stem: str) -> list[str]:
    return list(itertools.takewhile(lambda n: stem + n in row, map(str, itertools.count(1))))


def atomic_numbers_of(atoms: Block, masses: Array) -> Array:
    """From the elements, or else from masses that are an element's. 0 for sites and beads."""
    from ase.data import atomic_masses, atomic_numbers

    symbols = atoms["element"].tolist() if "element" in atoms else [""] * atoms.count
    stated = np.array([atomic_numbers.get(symbol, 0) for symbol in symbols], int)
    known, mass_of = np.unique(masses, return_inverse=True)
    distances = np.abs(known[:, None] - atomic_masses[1:])
    guessed = np.where(distances.min(axis=1) < _SAME_MASS, distances.argmin(axis=1) + 1, 0)
    return np.where(stated > 0, stated, guessed[mass_of]) * (masses > 0)


def labels_of(atoms: Block, atomic_numbers: Array) -> tuple[Array, Array, Array, Array]:
    """Each atom's name, and its residue's index, number and name, for engines that need them.

    An atom without a name gets its element's, as grompp knows a hydrogen by its name alone.
    """
    from ase.data import chemical_symbols

    symbols = np.array(chemical_symbols, object)[atomic_numbers]
    nothing = np.zeros(atoms.count, int)
    numbers = np.ma.filled(atoms.get("res_id", atoms.get("mol_id", nothing + 1)), 0).astype(int)
    residue_names = np.ma.filled(atoms.get("res_name", np.full(atoms.count, "MOL", object)), "MOL")
    starts = np.arange(atoms.count) == 0
    for column in (numbers, residue_names, atoms.get("res_index", nothing)):
        starts[1:] |= column[1:] != column[:-1]
    return (
        np.ma.filled(atoms.get("name", symbols), "X"),
        starts.cumsum() - 1,
        numbers,
        residue_names,
    )
