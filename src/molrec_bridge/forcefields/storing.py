"""A potential as a `forcefield` section, and as the blocks of `system` that link to it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from molrec_bridge.forcefields.potential import (
    FORMS,
    PAIR_COLUMNS,
    Cutoffs,
    Potential,
    Terms,
    UnfitError,
    category_of,
    distinct,
    groups,
)
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.forcefield import (
    ENDPOINT_COUNTS,
    LINKED_BLOCKS,
    TYPE_ENDPOINTS,
    ForceField,
    Style,
)
from molrec_bridge.model.quantities import ENDPOINTS

_REVERSIBLE = ("bond", "angle", "dihedral", "constraint")


def stored(potential: Potential, system: Frame, name: str) -> tuple[Frame, ForceField]:
    """`system` with the potential's types, charges and relations for its own, and the section."""
    styles = [_atom_style(potential)]
    relations: dict[str, list[tuple[Array, Array]]] = {}
    names_used: dict[str, Counter[str]] = {}
    for form in filter(potential.terms.__contains__, FORMS):
        category = category_of(form)
        seen = names_used.setdefault(category, Counter())
        style, atoms, names = _bonded_style(potential, form, seen)
        styles.append(style)
        relations.setdefault(category, []).append((atoms, names))
    linked = system.shallow_copy()
    linked["atoms"]["type"] = np.array(potential.types, object)[potential.type_of]
    linked["atoms"]["charge"] = potential.charges
    for category, block in LINKED_BLOCKS.items():
        if category in relations:
            linked[block] = _typed_block(relations[category])
        elif category != "atom" and block in linked and linked[block].count:
            del linked[block]  # its rows would link to nothing
    pairs, weights = _pairs_block(potential)
    if pairs.count:
        linked["pairs"] = pairs
    styles.append(_lj_style(potential))
    styles.append(coulomb_style(potential.cutoffs, potential.coulomb, potential.dielectric))
    special_bonds = {"lj": weights[1:, 0].tolist(), "coul": weights[1:, 1].tolist()}
    return linked, ForceField(name, styles, special_bonds=special_bonds)


def _nullable(values: Array) -> Array:
    is_null = np.isnan(values)
    return np.ma.array(np.where(is_null, 0, values), mask=is_null) if is_null.any() else values


def table_of(category: str, rows: dict[str, dict[str, float]]) -> Block:
    """A style's table from the parameters of each name, for rows that any atom types may use."""
    table = Block({"name": np.array(list(rows), object)})
    for end in TYPE_ENDPOINTS[: ENDPOINT_COUNTS[category]]:
        table[end] = np.full(len(rows), "", object)
    for name in dict.fromkeys(name for row in rows.values() for name in row):
        table[name] = _nullable(np.array([row.get(name, np.nan) for row in rows.values()]))
    return table


def _atom_style(potential: Potential) -> Style:
    """A type has a mass only if all its atoms agree on it."""
    masses = np.full(len(potential.types), np.nan)
    masses[potential.type_of] = potential.masses
    disagrees = masses[potential.type_of] != potential.masses
    masses[potential.type_of[disagrees]] = np.nan
    table = Block({"name": np.array(potential.types, object), "mass": _nullable(masses)})
    return Style("atom", "full", table)


def _bonded_style(
    potential: Potential, form: str, seen: Counter[str]
) -> tuple[Style, Array, Array]:
    """The style, and the atoms and the row's name of each relation."""
    category, _, name = form.partition(".")
    (atoms, values), parameters = potential[form], list(FORMS[form])
    if not np.isfinite(values).all():
        raise UnfitError(f"a {category} whose parameters are not finite")
    if form == "dihedral.periodic":
        atoms, values = summed(potential[form])
        if (cosines := values.shape[1] // 3) > 1:
            parameters = [f"{stem}{n + 1}" for n in range(cosines) for stem in parameters]
    kinds = potential.type_of[atoms]
    if category in _REVERSIBLE:
        kinds = in_one_direction(kinds)
    firsts, row_of = groups(np.column_stack([kinds, values]))
    labels = np.array(potential.types, object)[kinds[firsts]]
    names = np.array(distinct(map("-".join, labels), seen), object)
    ends = TYPE_ENDPOINTS[: ENDPOINT_COUNTS[category]]
    table = Block({"name": names, **dict(zip(ends, labels.T, strict=False))})
    table.update(zip(parameters, map(_nullable, values[firsts].T), strict=True))
    if category == "cmap":
        grids = [potential.grids[int(number)] for number in table["grid"]]
        if len({grid.shape for grid in grids}) > 1:
            raise UnfitError("CMAP grids of different sizes")
        table["grid"] = np.array(grids)
    return Style(category, name, table), atoms, names[row_of]


def in_one_direction(rows: Array) -> Array:
    """Each row or its reverse, whichever sorts first."""
    difference = rows - rows[:, ::-1]
    first = difference[np.arange(len(rows)), (difference != 0).argmax(axis=1)]
    return np.where(first[:, None] > 0, rows[:, ::-1], rows)


def summed(cosines: Terms) -> Terms:
    """One row for each four atoms, with all their cosines side by side, padded with NaN."""
    firsts, row_of = groups(in_one_direction(cosines.atoms))
    order = np.argsort(row_of, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(row_of[order], row_of[order])
    values = np.full((len(firsts), place.max(initial=0) + 1, 3), np.nan)
    values[row_of[order], place] = cosines.values[order]
    return Terms(cosines.atoms[firsts], values.reshape(len(firsts), -1))


def relation_block(atoms: Array, **columns: Array) -> Block:
    """A block with a row for each row of `atoms`, in which -1 is a null."""
    block = Block()
    for name, column in zip(ENDPOINTS, atoms.T, strict=False):
        rows = column.clip(0).astype(np.uint64)
        block[name] = np.ma.array(rows, mask=column < 0) if (column < 0).any() else rows
    block.update(columns)
    return block


def _typed_block(parts: list[tuple[Array, Array]]) -> Block:
    width = max(atoms.shape[1] for atoms, _ in parts)
    # A site between two atoms has no fourth, where one among three has.
    padded = [np.pad(a, [(0, 0), (0, width - a.shape[1])], constant_values=-1) for a, _ in parts]
    return relation_block(np.vstack(padded), type=np.concatenate([names for _, names in parts]))


def pair_rows(atoms: Array, n_bonds: Array) -> Block:
    return relation_block(atoms, n_bonds=n_bonds.astype(np.uint64))


def cuts_a_molecule(system: Frame, rows: Array) -> bool:
    """Whether some bond, pair or other term has atoms both among `rows` and outside them."""
    is_kept = np.isin(np.arange(system["atoms"].count), rows)
    for block in system.values():
        ends = [block[end] for end in ENDPOINTS if end in block]
        for other in ends[1:]:
            differs = is_kept[ends[0]] != is_kept[np.ma.filled(other, 0)]
            if (differs & ~np.ma.getmaskarray(other)).any():
                return True
    return False


def _pairs_block(potential: Potential) -> tuple[Block, Array]:
    special = potential.special_pairs()
    has_own_values = np.isnan(special.scales)
    scales = np.where(special.is_usual, np.nan, np.where(has_own_values, 1, special.scales))
    values = np.where(has_own_values[:, [0, 0, 1]], special.values, np.nan)
    block = pair_rows(special.atoms, special.n_bonds)
    for name, column in zip(PAIR_COLUMNS, np.hstack([values, scales]).T, strict=True):
        if not np.isnan(column).all():
            block[name] = _nullable(column.copy())
    return block, special.weights


def _lj_style(potential: Potential) -> Style:
    rows = {(n, n): values for n, values in enumerate(potential.lj.tolist())} | potential.cross
    types = np.array(potential.types, object)[np.array(list(rows))]
    table = pair_table(types, np.array(list(rows.values())))
    return lj_style(table, potential.cutoffs, potential.mixing)


def pair_table(types: Array, values: Array) -> Block:
    """For pairs of type names: epsilon and sigma, and then perhaps those of CHARMM's 1-4 pairs."""
    first, second = types.T
    parameters = dict(zip(("epsilon", "sigma", "epsilon14", "sigma14"), values.T, strict=False))
    names = distinct(a if a == b else f"{a}-{b}" for a, b in zip(first, second, strict=True))
    return Block({"name": np.array(names, object), "itom": first, "jtom": second, **parameters})


def lj_style(table: Block, cutoffs: Cutoffs, mixing: str) -> Style:
    params = _stated(
        mixing=mixing,
        cutoff=cutoffs.lj,
        inner=cutoffs.lj_inner,
        shift=float(cutoffs.is_shifted),
        tail=float(cutoffs.has_tail),
    )
    return Style("pair", "lj/cut" if cutoffs.lj_inner is None else "lj/charmm", table, params)


def coulomb_style(cutoffs: Cutoffs, constant: float, dielectric: float = 1.0) -> Style:
    name = (
        "coul/long/pme" if cutoffs.is_ewald else "coul/charmm" if cutoffs.coul_inner else "coul/cut"
    )
    params = _stated(
        coulomb=constant, dielectric=dielectric, cutoff=cutoffs.coul, inner=cutoffs.coul_inner
    )
    return Style("pair", name, params=params)


def _stated(**params: object) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value}
