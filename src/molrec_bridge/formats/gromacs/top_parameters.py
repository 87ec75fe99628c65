"""The parameters that grompp gives to the terms of a topology."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.forcefields.potential import (
    FORMS,
    KJ_PER_KCAL,
    Potential,
    Terms,
    UnfitError,
    keys_of,
    separations,
)
from molrec_bridge.formats.gromacs.top_text import LEAP_ORDER, MoleculeType, TopText
from molrec_bridge.model import Array

ARITIES = {"bonds": 2, "constraints": 2, "angles": 3, "dihedrals": 4}
_SITE_ARITIES = {"virtual_sites2": 3, "virtual_sites3": 4}
_OTHER_DIRECTIVES = ("atoms", "pairs", "exclusions", "settles", "cmap")
#: For each directive and function, the form, and its parameters in the order of the file.
FUNCTIONS = {
    ("bonds", 1): ("bond.harmonic", "r0 k"),
    ("bonds", 3): ("bond.morse", "r0 d0 alpha"),
    ("bonds", 5): ("bond.harmonic", ""),
    ("bonds", 6): ("bond.harmonic", "r0 k"),
    ("constraints", 1): ("constraint.fixed", "r0"),
    ("constraints", 2): ("constraint.fixed", "r0"),
    ("angles", 1): ("angle.harmonic", "theta0 k"),
    ("angles", 5): ("angle.charmm", "theta0 k r_ub k_ub"),
    ("dihedrals", 9): ("dihedral.periodic", "phase k periodicity"),
    ("dihedrals", 1): ("dihedral.periodic", "phase k periodicity"),
    ("dihedrals", 2): ("improper.harmonic", "chi0 k"),
    ("dihedrals", 3): ("dihedral.rb", "c0 c1 c2 c3 c4 c5"),
    ("dihedrals", 4): ("improper.periodic", "phase k periodicity"),
    ("dihedrals", 5): ("dihedral.opls", "k1 k2 k3 k4"),
}
# What makes no chemical bond, and so no exclusions.
_UNBONDED = (("bonds", 6), ("constraints", 2))
_WILDCARD = "X"
Names = tuple[str, ...]


def has_half(form: str, parameter: str) -> bool:
    """Whether GROMACS has a ½ before this force constant."""
    return form.endswith(("harmonic", "charmm")) and parameter in ("k", "k_ub")


class AtomType(NamedTuple):
    #: The name that bonded parameters go by.
    bonded: str
    atomic_number: int
    mass: float
    charge: float
    is_shell: bool
    #: Sigma and epsilon, in the usual case.
    nonbonded: list[str]


def atom_types(text: TopText) -> dict[str, AtomType]:
    """A bonded name and an atomic number are optional; the particle's letter tells the layout."""
    types = {}
    for words in text.lines["atomtypes"]:
        at = next(n for n in (5, 3, 4) if re.fullmatch("[A-Za-z]", "".join(words[n : n + 1])))
        optional = words[1 : at - 2]
        has_number = len(optional) == 2 or (len(optional) == 1 and not optional[0][0].isalpha())
        number = int(optional.pop()) if has_number else 0
        mass, charge, particle = float(words[at - 2]), float(words[at - 1]), words[at].upper()
        bonded = optional[0] if optional else words[0]
        types[words[0]] = AtomType(bonded, number, mass, charge, particle == "S", words[at + 1 :])
    return types


def offsets_of(
    molecules: Sequence[tuple[MoleculeType, int]],
) -> Iterator[tuple[MoleculeType, Array]]:
    """Each type of molecule, with the index of the first atom of each of its copies."""
    start = 0
    for kind, count in molecules:
        size = len(kind.lines["atoms"])
        yield kind, start + size * np.arange(count)
        start += size * count


def copied(atoms: Sequence[Sequence[int]] | Array, offsets: Array) -> Array:
    """One molecule's rows of atoms, for each copy of it."""
    rows = np.asarray(atoms, int)
    return np.asarray((rows + offsets[:, None, None]).reshape(-1, rows.shape[1]))


def atoms_and_function(words: list[str], arity: int, size: int) -> tuple[list[int], int]:
    atoms = [int(word) - 1 for word in words[:arity]]
    if len(atoms) < arity or not all(0 <= atom < size for atom in atoms):
        raise ValueError(f"the line {' '.join(words)[:60]!r} names an atom that its molecule lacks")
    return atoms, int(words[arity]) if len(words) > arity else 1


class _Parameters:
    """The directives that give parameters by type."""

    def __init__(self, text: TopText) -> None:
        self._tables: dict[tuple[str, int], dict[Names, tuple[int, list[list[str]]]]]
        self._tables = defaultdict(dict)
        for directive, arity in (ARITIES | {"pairs": 2}).items():
            previous = None
            for order, words in enumerate(text.lines[f"{directive[:-1]}types"]):
                if directive == "dihedrals" and len(words[2]) == 1 and words[2].isdigit():
                    a, b, x = *words[:2], _WILDCARD
                    words = [*((a, x, x, b) if words[2] == "2" else (x, a, b, x)), *words[2:]]
                names, function, values = (
                    tuple(words[:arity]),
                    int(words[arity]),
                    words[arity + 1 :],
                )
                table = self._table(directive, function)
                known = table.get(names) or table.get(names[::-1])
                if known is None:
                    table[names] = order, [values]
                elif function != 9:
                    known[1][:] = [values]
                elif names == previous and values not in known[1]:
                    known[1].append(values)
                previous = names
        self._found: dict[tuple[str, int, Names], tuple[Names, list[list[str]]]] = {}

    def _table(self, directive: str, function: int) -> dict[Names, tuple[int, list[list[str]]]]:
        return self._tables[directive, 1 if (directive, function) == ("dihedrals", 9) else function]

    def find(self, directive: str, function: int, names: Names) -> tuple[Names, list[list[str]]]:
        """The first entry with the fewest wildcards, turned as `names` are, and its lines."""
        if (directive, function, names) not in self._found:
            table, wild = self._table(directive, function), directive == "dihedrals"
            matches = [
                (pattern.count(_WILDCARD), *table[key], pattern)
                for pattern in itertools.product(*((n, _WILDCARD)[: 1 + wild] for n in names))
                for key in (pattern, pattern[::-1])
                if key in table
            ]
            *_, lines, pattern = min(matches, key=lambda m: m[:2], default=(0, 0, [], names))
            self._found[directive, function, names] = pattern, lines
        return self._found[directive, function, names]


def potential_of(text: TopText, charges: Array, masses: Array) -> Potential:
    """Raises `UnfitError` for the first thing that a force field cannot hold."""
    return _Grompp(text, charges, masses).potential


class _Grompp:
    def __init__(self, text: TopText, charges: Array, masses: Array) -> None:
        self._text, self._types, self._parameters = text, atom_types(text), _Parameters(text)
        stated = text.lines["defaults"][0]
        function, rule, generates, *numbers = (
            stated + ["1", "1", "no", "1", "1", "12"][len(stated) :]
        )
        if function.lower() not in ("1", "lj") or float(numbers[2]) != 12:
            raise UnfitError("a repulsion other than Lennard-Jones's")
        if rule not in ("2", "3"):
            raise UnfitError("the combination rule for C6 and C12")
        if any(text.between.lines.values()):
            raise UnfitError("[ intermolecular_interactions ]")
        self._generates_pairs = generates.lower().startswith("y")
        molecules = text.molecules()
        self.potential = self._atoms(molecules, charges, masses)
        self.potential.mixing = "arithmetic" if rule == "2" else "geometric"
        self.potential.one_four = float(numbers[0]), float(numbers[1])
        self._map_numbers: dict[int, int] = {}
        self._leap_orders = _leap_orders(text, self._types, self._parameters)
        terms: dict[str, list[Terms]] = defaultdict(list)
        known: dict[str, dict[str, Terms]] = {}
        for kind, offsets in offsets_of(molecules):
            if kind.name not in known:
                known[kind.name] = self._molecule(kind, int(offsets[0]))
            for form, (atoms, values) in known[kind.name].items():
                terms[form].append(
                    Terms(copied(atoms, offsets), np.tile(values, (len(offsets), 1)))
                )
        joined = {form: Terms.joined(parts) for form, parts in terms.items()}
        none = self.potential.pairs
        self.potential.set_pairs(joined.pop("excluded", none).atoms, joined.pop("pairs", none))
        self.potential.terms = joined
        self.potential.check_planar_impropers()
        self.potential.rescale(1 / KJ_PER_KCAL, 10)

    def _atoms(
        self, molecules: list[tuple[MoleculeType, int]], charges: Array, masses: Array
    ) -> Potential:
        numbers: dict[str, int] = {}
        type_of = [
            np.tile(
                [numbers.setdefault(words[1], len(numbers)) for words in kind.lines["atoms"]], n
            )
            for kind, n in molecules
        ]
        for name in numbers:
            if name not in self._types:
                raise UnfitError(f"the atom type {name}, which has no parameters")
            if self._types[name].is_shell:
                raise UnfitError(f"the shell particle {name}")
        lj = np.array([_lennard_jones(self._types[name].nonbonded) for name in numbers])
        potential = Potential(
            list(numbers), np.concatenate(type_of).astype(int), charges, masses, lj
        )
        for first, second, _, *values in self._text.lines["nonbond_params"]:
            if first in numbers and second in numbers:
                low, high = sorted((numbers[first], numbers[second]))
                potential.cross[low, high] = _lennard_jones(values)
        # A type's row with itself changes that pair alone, so the others keep its old values.
        for own in [a for a, b in potential.cross if a == b]:
            others = np.arange(len(numbers))
            for other, values in enumerate(
                potential.lennard_jones(others * 0 + own, others).tolist()
            ):
                potential.cross[min(own, other), max(own, other)] = tuple(values)
            potential.lj[own] = potential.cross.pop((own, own))
        return potential

    def _molecule(self, kind: MoleculeType, first_atom: int) -> dict[str, Terms]:
        """The terms of one molecule by form, with its `pairs` and what is `excluded`."""
        unknown = kind.lines.keys() - {*ARITIES, *_SITE_ARITIES, *_OTHER_DIRECTIVES}
        if unknown:
            raise UnfitError(f"[ {min(unknown)} ] in {kind.name}")
        for words in kind.lines["atoms"]:
            if words[8:9] not in ([], words[1:2]):
                raise UnfitError(f"the B state of {kind.name}")
            _state_a(words[6:8] + words[9:], 2, kind)
        rows: dict[str, list[tuple[list[int], list[float]]]] = defaultdict(list)
        chemical_bonds: list[list[int]] = []
        for form, atoms, values in itertools.chain(
            self._bonded(kind, chemical_bonds), _settles(kind), _sites(kind), self._cmaps(kind)
        ):
            rows[form].append((atoms, values))
        size = len(kind.lines["atoms"])
        stated = [
            [atoms[0], other]
            for words in kind.lines["exclusions"]
            for atoms in [atoms_and_function(words, len(words), size)[0]]
            for other in atoms[1:]
        ]
        near = separations(chemical_bonds, size, kind.excluded_bonds).atoms
        excluded = np.vstack([near, np.array(stated, int).reshape(-1, 2)])
        terms = {
            form: Terms(*map(np.array, zip(*found, strict=True))) for form, found in rows.items()
        }
        terms["excluded"] = Terms(excluded, np.empty((len(excluded), 0)))
        terms["pairs"] = self._pairs(kind, first_atom)
        if not np.isin(keys_of(terms["pairs"].atoms, size), keys_of(excluded, size)).all():
            raise UnfitError(f"[ pairs ] of {kind.name} that are not excluded, and so count twice")
        return terms

    def _bonded(
        self, kind: MoleculeType, chemical_bonds: list[list[int]]
    ) -> Iterator[tuple[str, list[int], list[float]]]:
        bonded = [self._types[words[1]].bonded for words in kind.lines["atoms"]]
        sites = {int(words[0]) - 1 for name in _SITE_ARITIES for words in kind.lines[name]}
        for directive, arity in ARITIES.items():
            for words in kind.lines[directive]:
                atoms, function = atoms_and_function(words, arity, len(bonded))
                if (directive, function) not in FUNCTIONS:
                    raise UnfitError(f"[ {directive} ] of function {function} in {kind.name}")
                form, order = FUNCTIONS[directive, function]
                if order and not sites.isdisjoint(atoms):  # grompp drops some, by rules of its own
                    raise UnfitError(f"[ {directive} ] with virtual sites in {kind.name}")
                if arity == 2 and (directive, function) not in _UNBONDED:
                    chemical_bonds.append(atoms)
                lines = [words[arity + 1 :]]
                if order and not lines[0]:
                    names = tuple(bonded[atom] for atom in atoms)
                    lines = self._parameters.find(directive, function, names)[1]
                    if not lines:
                        raise UnfitError(f"[ {directive} ] of {'-'.join(names)} without parameters")
                    atoms = self._leap_orders.get(id(words), atoms)
                for line in lines:
                    numbers = _state_a(line, len(order.split()), kind)
                    if len(numbers) < len(order.split()):
                        raise UnfitError(f"[ {directive} ] with too few parameters in {kind.name}")
                    given = dict(zip(order.split(), numbers, strict=True))
                    yield (
                        form,
                        atoms,
                        [given.get(n, 0) / (1 + has_half(form, n)) for n in FORMS[form]],
                    )
                    if (directive, function) == ("constraints", 1):
                        yield "bond.harmonic", atoms, [0.0, given["r0"]]

    def _pairs(self, kind: MoleculeType, first_atom: int) -> Terms:
        lines, types = kind.lines["pairs"], [words[1] for words in kind.lines["atoms"]]
        parsed = [atoms_and_function(words, 2, len(types)) for words in lines]
        atoms = np.array([pair for pair, _ in parsed], int).reshape(-1, 2)
        values = self.potential.pair_values(atoms + first_atom, *self.potential.one_four)
        for row, words, ((i, j), function) in zip(values, lines, parsed, strict=True):
            if function == 2:
                weight, first, second = map(float, words[3:6])
                row[:] = *_lennard_jones(words[6:8]), weight * first * second
            elif function != 1:
                raise UnfitError(f"[ pairs ] of function {function} in {kind.name}")
            elif words[3:]:
                row[:2] = _lennard_jones(_state_a(words[3:], 2, kind))
            elif found := self._parameters.find("pairs", 1, (types[i], types[j]))[1]:
                row[:2] = _lennard_jones(found[0])
            elif not self._generates_pairs:
                raise UnfitError(f"[ pairs ] of {types[i]}-{types[j]} without parameters")
        return Terms(atoms, values)

    def _cmaps(self, kind: MoleculeType) -> Iterator[tuple[str, list[int], list[float]]]:
        listed, grids = kind.lines["atoms"], self.potential.grids
        for words in kind.lines["cmap"]:
            atoms, _ = atoms_and_function(words, 5, len(listed))
            # Since GROMACS 2026 an entry may name a residue too, as in XC-ALA.
            names = [(self._types[listed[atom][1]].bonded, listed[atom][3]) for atom in atoms]
            spellings = [(name, f"{name}-*", f"{name}-{residue}") for name, residue in names]
            for number, entry in enumerate(self._text.lines["cmaptypes"]):
                if all(word in allowed for word, allowed in zip(entry, spellings, strict=False)):
                    if number not in self._map_numbers:
                        self._map_numbers[number] = len(grids)
                        grids.append(np.array(entry[8:], float).reshape(int(entry[6]), -1))
                    yield "cmap.charmm", atoms, [self._map_numbers[number]]
                    break
            else:
                raise UnfitError(f"[ cmap ] of {'-'.join(n for n, _ in names)} without parameters")


def _leap_orders(
    text: TopText, types: dict[str, AtomType], parameters: _Parameters
) -> dict[int, list[int]]:
    """By the `id` of its line, the atoms of each improper that grompp puts in another order.

    Each is turned so that its entry's types ascend. Then the atoms around the third are sorted,
    unless it is the first to use that entry, over all molecule types whether used or not.
    """
    orders: dict[int, list[int]] = {}
    entries_seen, firsts = set(), set()
    for kind in text.molecule_types if LEAP_ORDER in text.defines else ():
        listed = kind.lines["atoms"]
        for words in kind.lines["dihedrals"]:
            atoms, function = atoms_and_function(words, 4, len(listed))
            if function not in (2, 4) or words[5:]:
                continue
            names = tuple(types[listed[atom][1]].bonded for atom in atoms)
            pattern = parameters.find("dihedrals", function, names)[0]
            entry = tuple(" " if name == _WILDCARD else name for name in pattern)
            if (entry[0], entry[1]) > (entry[3], entry[2]):
                entry, atoms = entry[::-1], atoms[::-1]
            if entry in entries_seen or tuple(atoms) in firsts:
                (_, i), (_, j), (_, last) = sorted((entry[n], atoms[n]) for n in (0, 1, 3))
                atoms = [i, j, atoms[2], last]
            else:
                entries_seen.add(entry)
                firsts.add(tuple(atoms))
            orders[id(words)] = atoms
    return orders


def _settles(kind: MoleculeType) -> Iterator[tuple[str, list[int], list[float]]]:
    for words in kind.lines["settles"]:
        (oxygen,), _ = atoms_and_function(words, 1, len(kind.lines["atoms"]) - 2)
        side, base = map(float, words[2:4])
        for hydrogen in (oxygen + 1, oxygen + 2):
            yield "bond.harmonic", [oxygen, hydrogen], [0.0, side]
            yield "constraint.fixed", [oxygen, hydrogen], [side]
        yield "constraint.fixed", [oxygen + 1, oxygen + 2], [base]


def _sites(kind: MoleculeType) -> Iterator[tuple[str, list[int], list[float]]]:
    for directive, arity in _SITE_ARITIES.items():
        for words in kind.lines[directive]:
            atoms, function = atoms_and_function(words, arity, len(kind.lines["atoms"]))
            weights = list(map(float, words[arity + 1 :]))
            if function == 1 and len(weights) == arity - 2:
                yield f"virtual_site.average{arity - 1}", atoms, [1 - sum(weights), *weights]
            elif (arity, function, len(weights)) == (4, 4, 3):
                yield "virtual_site.outofplane3", atoms, weights
            else:
                what = f"of function {function}" if weights else "without weights"
                raise UnfitError(f"[ {directive} ] {what} in {kind.name}")


def _state_a(words: Sequence[str], count: int, kind: MoleculeType) -> list[float]:
    """The first `count` numbers. Any more are the B state's, which must repeat them."""
    numbers = list(map(float, words))
    if any(a != b for a, b in zip(numbers, numbers[count:], strict=False)):
        raise UnfitError(f"the B state of {kind.name}")
    return numbers[:count]


def _lennard_jones(words: Sequence[str | float]) -> tuple[float, float]:
    sigma, epsilon = map(float, words[:2])
    if sigma < 0:
        raise UnfitError("a negative sigma, which leaves only the repulsion")
    return epsilon, sigma
