"""Writing a GROMACS topology that stands alone, with each term's parameters on its line."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from molrec_bridge.forcefields.loading import atomic_numbers_of, labels_of
from molrec_bridge.forcefields.potential import (
    FORMS,
    KJ_PER_KCAL,
    Potential,
    SpecialPairs,
    UnfitError,
    distinct,
    keys_of,
    separations,
)
from molrec_bridge.formats.gromacs.top_parameters import FUNCTIONS, has_half
from molrec_bridge.model import Array, Block

_RULES = {"arithmetic": 2, "geometric": 3}
#: A directive, and for each of its lines the atoms and what follows them.
Section = tuple[str, Array, Array]


def top_lines(potential: Potential, atoms: Block, title: str) -> Iterator[str]:
    potential.check_physical()
    potential.check_planar_impropers()
    if potential.mixing not in _RULES:
        raise UnfitError(f"the mixing rule {potential.mixing}")
    numbers = atomic_numbers_of(atoms, potential.masses)
    # grompp finds a CMAP by atom types alone, so each map needs a type of its own in the middle.
    map_of = np.full(potential.count, -1)
    map_of[potential["cmap.charmm"].atoms[:, 2]] = potential["cmap.charmm"].values[:, 0]
    potential = potential.with_types_split(np.column_stack([map_of, numbers]))
    potential.types = distinct(_word(name, "T" * name.isdigit()) for name in potential.types)
    potential.rescale(KJ_PER_KCAL, 0.1)
    sections, one_four, excluded_bonds = _sections(potential)
    yield "[ defaults ]"
    yield _line([1, _RULES[potential.mixing], "yes", *one_four])
    yield from _type_lines(potential, numbers)
    listed = []
    names: dict[str, str] = {}
    for text, residue in _molecules(potential, atoms, numbers, sections):
        if text not in names:
            names[text] = distinct([*names.values(), residue])[-1]
            yield f"\n[ moleculetype ]\n{names[text]} {excluded_bonds}\n{text}"
        listed.append(names[text])
    yield f"\n[ system ]\n{_word(title)}\n\n[ molecules ]"
    for name, copies in itertools.groupby(listed):
        yield f"{name} {len(list(copies))}"


def _word(name: object, prefix: str = "") -> str:
    return prefix + (re.sub(r"[\s;#\[\]\\]", "_", str(name)) or "X")


def _line(cells: Iterable[object]) -> str:
    return " ".join(f"{cell:.10g}" if isinstance(cell, float) else str(cell) for cell in cells)


def _type_lines(potential: Potential, atomic_numbers: Array) -> Iterator[str]:
    types = potential.types
    yield "\n[ atomtypes ]"
    for number, atom in zip(*np.unique(potential.type_of, return_index=True), strict=True):
        mass, (epsilon, sigma) = potential.masses[atom], potential.lj[number]
        particle = "A" if mass else "V"
        # OpenMM takes a charge of one character for the particle's letter.
        yield _line([types[number], atomic_numbers[atom], mass, "0.0", particle, sigma, epsilon])
    if potential.cross:
        yield "\n[ nonbond_params ]"
        for (a, b), (epsilon, sigma) in potential.cross.items():
            yield _line([types[a], types[b], 1, sigma, epsilon])
    atoms, maps = potential["cmap.charmm"]
    entries = dict(
        zip(map(tuple, potential.type_of[atoms].tolist()), maps[:, 0].tolist(), strict=True)
    )
    if [entries[tuple(row)] for row in potential.type_of[atoms].tolist()] != maps[:, 0].tolist():
        raise UnfitError("two different CMAPs around one atom")
    if entries:
        yield "\n[ cmaptypes ]"
    for kinds, number in entries.items():
        grid = potential.grids[int(number)]
        yield "\\\n".join(
            [_line([*(types[kind] for kind in kinds), 1, *grid.shape])]
            + [_line(row) + " " for row in grid.tolist()]
        )


def _sections(potential: Potential) -> tuple[list[Section], list[float], int]:
    """All lines that follow the atoms; the weights of 1-4 pairs; and how far bonds exclude."""
    special = potential.special_pairs()
    sections = [*_rigid_sections(potential), *_bonded_sections(potential)]
    # A special pair is excluded, and then given back what it should have.
    is_ordinary = (special.scales == 1).all(axis=1) & (special.n_bonds != 3)
    sections += _pair_sections(special, ~is_ordinary & ~special.is_excluded)
    excluded_bonds = int(special.n_bonds[is_ordinary & (special.n_bonds > 0)].min(initial=4)) - 1
    held = [atoms for name, atoms, rest in sections if name == "constraints" and rest[0, 0] == 1]
    implied = separations(np.vstack([potential.bonds(), *held]), potential.count, excluded_bonds)
    is_implied = np.isin(
        keys_of(special.atoms, potential.count), keys_of(implied.atoms, potential.count)
    )
    others = special.atoms[~is_ordinary & ~is_implied]
    sections.append(("exclusions", others, np.empty((len(others), 0))))
    return sections, special.weights[3].tolist(), excluded_bonds


def _bonded_sections(potential: Potential) -> Iterator[Section]:
    functions = {form: (*key, order) for key, (form, order) in reversed(FUNCTIONS.items())}
    for form, (atoms, values) in potential.terms.items():
        if form.startswith("virtual_site.average"):  # the first weight follows from the others
            yield f"virtual_sites{form[-1]}", atoms, _after(1, values[:, 1:])
        elif form == "virtual_site.outofplane3":
            yield "virtual_sites3", atoms, _after(4, values)
        elif form == "cmap.charmm":
            yield "cmap", atoms, _after(1, values[:, :0])
        else:
            directive, function, order = functions[form]
            named = dict(zip(FORMS[form], values.T, strict=True))
            columns = [named[name] * (1 + has_half(form, name)) for name in order.split()]
            yield directive, atoms, _after(function, np.column_stack(columns))


def _pair_sections(special: SpecialPairs, counts: Array) -> Iterator[Section]:
    """A line states only what does not follow from the defaults."""
    usual_lj, usual_charges = (special.scales == special.weights[3]).T
    epsilon, sigma, product = special.values.T
    # Function 2 takes a weight and two charges.
    values = np.column_stack(np.broadcast_arrays(1, product, 1, sigma, epsilon))
    for function, rows, first_stated in (
        (1, counts & usual_charges & usual_lj, 5),
        (1, counts & usual_charges & ~usual_lj, 3),
        (2, counts & ~usual_charges, 0),
    ):
        yield "pairs", special.atoms[rows], _after(function, values[rows, first_stated:])


def _after(function: int, values: Array) -> Array:
    return np.column_stack([np.full(len(values), function), values])


def _rigid_sections(potential: Potential) -> Iterator[Section]:
    """Take the constraints out of the potential, and the bonds that stand for them or a site."""
    fixed, bonds = potential.pop("constraint.fixed"), potential.pop("bond.harmonic")
    count = potential.count
    keys, bond_keys = keys_of(fixed.atoms, count), keys_of(bonds.atoms, count)
    holds_a_site = (bonds.values[:, 0] == 0) & (potential.masses[bonds.atoms] == 0).any(axis=1)
    potential.add("bond.harmonic", *bonds.where(~np.isin(bond_keys, keys) & ~holds_a_site))
    lengths = dict(zip(keys.tolist(), fixed.values[:, 0].tolist(), strict=True))
    uses = np.bincount(fixed.atoms.ravel(), minlength=count + 2)
    settles = []
    for first in np.unique(fixed.atoms.min(axis=1, initial=count)).tolist():
        triangle = [
            first * count + first + 1,
            first * count + first + 2,
            (first + 1) * count + first + 2,
        ]
        sides = [lengths.get(key) for key in triangle]
        is_alone = None not in sides and (uses[first : first + 3] == 2).all()
        if (
            is_alone
            and sides[0] == sides[1]
            and np.ptp(potential.masses[first + 1 : first + 3]) == 0
        ):
            settles.append([first, 1, *sides[1:]])
    table = np.array(settles).reshape(-1, 4)
    oxygens = table[:, :1].astype(int)
    yield "settles", oxygens, table[:, 1:]
    is_left = ~np.isin(fixed.atoms[:, 0], oxygens + np.arange(3))
    for function, rows in enumerate((np.isin(keys, bond_keys), ~np.isin(keys, bond_keys)), 1):
        if (rows & is_left).any():
            atoms, values = fixed.where(rows & is_left)
            yield "constraints", atoms, _after(function, values)


def _molecules(
    potential: Potential, atoms: Block, atomic_numbers: Array, sections: list[Section]
) -> Iterator[tuple[str, str]]:
    """The text and a name for each run of atoms that nothing joins to the next."""
    types = np.array(potential.types, object)[potential.type_of]
    names, residue_of, residue_numbers, residue_names = labels_of(atoms, atomic_numbers)
    reach = np.arange(potential.count)
    for name, members, _ in sections:
        last = members.max(axis=1, initial=0) + 2 * (name == "settles")
        np.maximum.at(reach, members.min(axis=1, initial=potential.count), last)
    is_last = np.maximum.accumulate(reach) == np.arange(potential.count)
    starts = np.flatnonzero(np.append(True, is_last[:-1]))
    molecule_of = np.cumsum(is_last) - is_last
    lines: list[list[str]] = [["\n[ atoms ]"] for _ in starts]
    # grompp numbers molecules of one residue itself, which lets all waters be one type.
    is_single = (residue_of[starts] == residue_of[is_last])[molecule_of]
    inside = np.arange(potential.count) - starts[molecule_of] + 1
    numbers = np.where(is_single, 1, residue_numbers)
    labels = (inside, types, numbers, map(_word, residue_names), map(_word, names))
    columns = (*labels, inside, potential.charges, potential.masses)
    for molecule, *cells in zip(molecule_of, *columns, strict=True):
        lines[molecule].append(_line(cells))
    for name, members, rest in sections:
        owners, headed = molecule_of[members[:, 0]], set()
        numbered = (members - starts[owners, None] + 1).tolist()
        for molecule, ends, cells in zip(owners.tolist(), numbered, rest.tolist(), strict=True):
            if molecule not in headed:
                headed.add(molecule)
                lines[molecule].append(f"\n[ {name} ]")
            lines[molecule].append(_line(ends + cells))
    for start, text in zip(starts, lines, strict=True):
        yield "\n".join(text), _word(residue_names[start]) if is_single[start] else "Molecule"
