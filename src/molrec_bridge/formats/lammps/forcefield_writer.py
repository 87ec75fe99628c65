"""A force field as the numbered types and coefficients of a data file, and the commands for it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import Notices
from molrec_bridge.forcefields.loading import ends_of, loaded, rows_of
from molrec_bridge.forcefields.potential import (
    Potential,
    SpecialPairs,
    UnfitError,
    graph,
    keys_of,
)
from molrec_bridge.forcefields.storing import (
    coulomb_style,
    lj_style,
    pair_table,
    relation_block,
    stored,
    table_of,
)
from molrec_bridge.formats.lammps.forcefield import (
    CMAP_SIZE,
    COEFFICIENT_NAMES,
    COULOMB_CONSTANTS,
    MOST_CMAPS,
    coefficient_names,
)
from molrec_bridge.formats.lammps.styles import (
    COEFFICIENTS,
    KINDS,
    TYPES,
    Types,
    as_text,
    declared_types,
)
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.forcefield import ForceField, Style
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.units import PRESETS, REDUCED, factor

# In Å: the cutoff of a condensed system that states none, CHARMM's switch, and room in a vacuum.
_USUAL_CUTOFF, _SWITCH_WIDTH, _MARGIN = 12.0, 2.0, 20.0


class ForceFieldWriter:
    """Gives `frame` numbered types and `Coeffs` sections, and knows the commands that they need."""

    def __init__(self, forcefield: ForceField, frame: Frame, units: str, notices: Notices) -> None:
        if units not in COULOMB_CONSTANTS:
            raise UnfitError(f"a force field in units {units}")
        potential = loaded(forcefield, frame)
        if potential.is_reduced != (units == REDUCED):
            raise UnfitError(f"parameters that cannot be put in units {units}")
        self.frame, self.units = frame.shallow_copy(), units
        positions = vectors(frame["atoms"], POSITION)
        box = frame.box
        if box is None or not box.volume:
            low, high = positions.min(axis=0) - _MARGIN, positions.max(axis=0) + _MARGIN
            self.frame.box = box = Box(np.diag(high - low), low, [False] * 3)
        self._is_slab = box.boundary.tolist() == [True, True, False]
        if _is_lammps_own(forcefield, frame, units):
            self._declared = declared_types(frame)
        else:
            _choose_cutoffs(potential, box, positions, notices)
            self.frame, forcefield = _reformed(potential, self.frame, units, notices)
            self._declared = {kind: Types() for kind in KINDS}
        self._forcefield = forcefield
        self._numbers = {kind: self._numbered(kind) for kind in (*KINDS, "cmap")}
        self.frame.meta[TYPES] = as_text(self._declared)
        self._styles: list[str] = []
        self._after_reading: list[str] = []
        sections = [
            *self._pair_section(),
            *(line for kind in KINDS[1:] for line in self._bonded(kind)),
        ]
        self.frame.meta[COEFFICIENTS] = "\n".join(sections).strip()
        self._after_reading += self._shake()

    def _of(self, category: str) -> list[Style]:
        return [style for style in self._forcefield.styles if style.category == category]

    def _numbered(self, kind: str) -> dict[str, int]:
        """Each row's number, which LAMMPS's own types keep."""
        names = [name for style in self._of(kind) for name in style.table["name"].tolist()]
        types = self._declared.get(kind, Types())
        if types.count:
            names = types.labels or [str(number + 1) for number in range(types.count)]
        types.count, numbers = len(names), {name: n for n, name in enumerate(names, 1)}
        if (block := self.frame.get(f"{kind}s")) and block.count:
            block["type_id"] = np.array([numbers[name] for name in block["type"].tolist()])
            if not types.labels:
                block["type"] = block["type_id"].astype(str).astype(object)
        return numbers

    def _pair_section(self) -> Iterator[str]:
        lj, coulomb = (
            next((style for style in self._of("pair") if style.name.startswith(kind)), None)
            for kind in ("lj", "coul")
        )
        if lj is None:
            raise UnfitError("a force field without Lennard-Jones")
        name = "/".join(style.name for style in (lj, coulomb) if style).removesuffix("/pme")
        reaches = [
            s.params[k] for s in (lj, coulomb) if s for k in ("inner", "cutoff") if k in s.params
        ]
        switches = [f"{key} yes" for key in ("shift", "tail") if lj.params.get(key)]
        self._styles += [
            _line("pair_style", name, *reaches),
            _line("pair_modify mix", lj.params["mixing"], *switches),
        ]
        if coulomb and coulomb.params.get("dielectric", 1) != 1:
            self._styles.append(_line("dielectric", coulomb.params["dielectric"]))
        if name.endswith("long"):
            self._after_reading.append("kspace_style pppm 1e-5")
            self._after_reading += ["kspace_modify slab 3.0"] * self._is_slab
        yield f"Pair Coeffs # {name}\n"
        for row in rows_of(lj.table):
            first, second = sorted(self._numbers["atom"][row[end]] for end in ("itom", "jtom"))
            values = [
                row[name] for name in ("epsilon", "sigma", "epsilon14", "sigma14") if name in row
            ]
            if first == second:
                yield _line(first, *values)
            else:
                self._after_reading.append(_line("pair_coeff", first, second, *values))

    def _bonded(self, kind: str) -> Iterator[str]:
        styles = {style.name.replace("periodic", "fourier"): style for style in self._of(kind)}
        if not styles:
            return
        is_hybrid = len(styles) > 1
        self._styles.append(_line(f"{kind}_style", *["hybrid"] * is_hybrid, *styles))
        yield f"\n{kind.title()} Coeffs # {'hybrid' if is_hybrid else min(styles)}\n"
        lines = {}
        for name, style in styles.items():
            for row in rows_of(style.table):
                row |= {
                    f"{stem}1": row[stem] for stem in ("k", "periodicity", "phase") if stem in row
                }
                names = [n for n in coefficient_names(f"{kind}.{name}", len(row)) if n in row]
                stems = COEFFICIENT_NAMES[f"{kind}.{name}"]
                count = [len(names) // stems.count("#")] if "#" in stems else []
                number = self._numbers[kind][row["name"]]
                lines[number] = _line(number, *[name] * is_hybrid, *count, *map(row.get, names))
        yield from (lines[number] for number in sorted(lines))

    def _shake(self) -> list[str]:
        """`fix shake` goes by the types of bonds and angles."""
        count, held = self.frame["atoms"].count, self.frame.get("constraints", Block())
        if not held.count:
            return []
        keys, words = keys_of(ends_of(held, 2), count), []
        for letter, name, arity in (("b", "bonds", 2), ("a", "angles", 3)):
            if block := self.frame.get(name):
                is_held = np.isin(keys_of(ends_of(block, arity)[:, [0, -1]], count), keys)
                types = np.unique(block["type_id"][is_held])
                if np.isin(block["type_id"][~is_held], types).any():
                    raise UnfitError(f"constraints on only some {name} of a type")
                words += [letter, *types] if len(types) else []
        return [_line("fix constraints all shake 1e-6 100 0", *words)]

    def cmap_lines(self) -> Iterator[str]:
        """The file for `fix cmap`, which expects six maps; nothing if there are none."""
        for style in self._of("cmap"):
            grids = style.table["grid"]
            if len(grids) > MOST_CMAPS or grids.shape[1] != CMAP_SIZE:
                raise UnfitError(
                    f"more than {MOST_CMAPS} CMAPs, or others than of {CMAP_SIZE} points"
                )
            padded = np.pad(grids, [(0, MOST_CMAPS - len(grids)), (0, 0), (0, 0)])
            yield from (_line(*row) for row in padded.reshape(-1, 6).tolist())

    def commands(self, data: str, atom_style: str, cmap: str) -> Iterator[str]:
        """`data` and `cmap` are the names of the files."""
        assert self.frame.box is not None
        yield from (f"units {self.units}", f"atom_style {atom_style}")
        wall = "f" if self._is_slab else "m"  # PPPM needs a slab's walls to stay
        yield _line("boundary", *np.where(self.frame.box.boundary, "p", wall))
        yield from self._styles
        if weights := self._forcefield.special_bonds:
            yield _line("special_bonds lj", *weights["lj"], "coul", *weights["coul"])
        if self._of("cmap"):
            yield f"fix cmap all cmap {_quoted(cmap)}\nfix_modify cmap energy yes"
        yield f"read_data {_quoted(data)}" + " fix cmap crossterm CMAP" * bool(self._of("cmap"))
        yield from self._after_reading


def _line(*cells: object) -> str:
    return " ".join(f"{cell:.12g}" if isinstance(cell, float) else str(cell) for cell in cells)


def _quoted(name: str) -> str:
    return name if name.replace(".", "").replace("-", "_").isidentifier() else f'"""{name}"""'


def _is_lammps_own(forcefield: ForceField, frame: Frame, units: str) -> bool:
    """Whether it was read from LAMMPS in these units, and has gained nothing that LAMMPS lacks."""
    declared = declared_types(frame)
    counts = {
        kind: sum(s.table.count for s in forcefield.styles if s.category == kind) for kind in KINDS
    }
    return (
        forcefield.meta.get("source", {}).get("format") == "lammps"
        and forcefield.meta["units"].get("preset") == units
        and all(counts[kind] == declared[kind].count for kind in KINDS)
        and len(frame.get("pairs", {})) <= 3
    )


def _choose_cutoffs(potential: Potential, box: Box, positions: Array, notices: Notices) -> None:
    """LAMMPS must have cutoffs. In a vacuum they can be such that every pair counts, once."""
    if potential.cutoffs.lj is not None:
        potential.cutoffs = potential.cutoffs._replace(
            coul=potential.cutoffs.coul or potential.cutoffs.lj
        )
        return
    span = float(np.linalg.norm(np.ptp(positions, axis=0)))
    widths = 1 / np.linalg.norm(np.linalg.inv(box.vectors), axis=1)
    reach = min(math.ceil(span) + _MARGIN, widths[box.boundary].min(initial=np.inf) / 2)
    if reach >= span + _SWITCH_WIDTH or not box.boundary.any():
        potential.cutoffs = potential.cutoffs._replace(lj=float(reach), coul=float(reach))
        return
    potential.cutoffs = potential.cutoffs._replace(
        lj=_USUAL_CUTOFF, coul=_USUAL_CUTOFF, is_ewald=bool(potential.charges.any())
    )
    notices.assumed(
        f"the force field states no cutoff, so the LAMMPS commands say {_USUAL_CUTOFF:g} Å, "
        "without a tail correction"
    )


def _reformed(
    potential: Potential, frame: Frame, units: str, notices: Notices
) -> tuple[Frame, ForceField]:
    """The same energy in styles that LAMMPS has, with one mass for each type."""
    if any(form.startswith("virtual_site") for form in potential.terms):
        raise UnfitError("virtual sites")
    potential = potential.with_types_split(potential.masses)
    _as_shake_clusters(potential)
    # What `cvff` cannot hold has the same energy as a dihedral.
    impropers = potential.pop("improper.periodic")
    is_cvff = (impropers.values[:, 2].round(3) % 180 == 0) & (impropers.values[:, 1] <= 6)
    potential.add("improper.periodic", *impropers.where(is_cvff))
    potential.add("dihedral.periodic", *impropers.where(~is_cvff))
    if units != REDUCED:
        potential.rescale(factor("kcal/mol", PRESETS[units]["energy"]), 1)
    special = potential.special_pairs()
    if not special.is_usual[special.n_bonds != 3].all():
        raise UnfitError("exclusions or weights of pairs that do not follow from the bonds")
    if not special.is_usual.all():
        potential = potential.with_types_for_pairs()
    frame, section = stored(potential, frame, "")
    frame["atoms"]["mass"] = potential.masses
    styles = list(map(_in_lammps_terms, section.styles))
    weights = section.special_bonds or {}
    if not special.is_usual.all() or potential.cutoffs.lj_inner is not None:
        styles = [style for style in styles if style.category != "pair"]
        styles += _charmm_styles(potential, special, frame)
        if potential.cutoffs.is_ewald and potential.cutoffs.lj_inner is None:
            notices.assumed(
                "LAMMPS has 1-4 parameters only in lj/charmm, so Lennard-Jones is switched off "
                f"over the last {_SWITCH_WIDTH:g} Å, and has no tail correction"
            )
        weights = {kind: [*row[:2], 0] for kind, row in weights.items()}
    return frame, ForceField("", styles, units=units, special_bonds=weights)


def _in_lammps_terms(style: Style) -> Style:
    table = style.table
    if style.key == "improper.periodic":
        table["sign"] = np.cos(np.radians(table.pop("phase"))).round()
        return Style("improper", "cvff", table)
    if style.key == "dihedral.rb":
        table.update({f"a{n + 1}": table.pop(f"c{n}") * (-1) ** n + 0.0 for n in range(6)})
        return Style("dihedral", "nharmonic", table)
    return style


def _charmm_styles(potential: Potential, special: SpecialPairs, frame: Frame) -> Iterable[Style]:
    """Only CHARMM's dihedrals give 1-4 pairs values of their own, so each pair gets one."""
    rows = (special.n_bonds == 3) & ~special.is_excluded
    atoms, weights = special.atoms[rows], special.scales[rows, 1]
    if len(set(weights.tolist())) > 1 or not ((weights > 0) & (weights <= 1)).all():
        raise UnfitError("1-4 pairs whose charges have different weights")
    own = special.values[rows, :2] / np.column_stack([weights, np.ones(len(weights))])
    kinds = list(map(tuple, np.sort(potential.type_of[atoms]).tolist()))
    by_kind = dict(zip(kinds, own.tolist(), strict=True))
    listed = list(
        dict.fromkeys([*((n, n) for n in range(len(potential.types))), *potential.cross, *by_kind])
    )
    usual = potential.lennard_jones(*np.array(listed).T)
    values = np.hstack(
        [usual, [by_kind.get(pair, row) for pair, row in zip(listed, usual, strict=True)]]
    )
    cutoffs = potential.cutoffs
    assert cutoffs.lj is not None and cutoffs.coul is not None
    cutoffs = cutoffs._replace(
        lj_inner=cutoffs.lj_inner or cutoffs.lj - _SWITCH_WIDTH,
        coul_inner=None if cutoffs.is_ewald else cutoffs.coul_inner or cutoffs.coul - _SWITCH_WIDTH,
        is_shifted=False,
        has_tail=False,
    )
    table = pair_table(np.array(potential.types, object)[np.array(listed)], values)
    yield lj_style(table, cutoffs, potential.mixing)
    yield coulomb_style(cutoffs, potential.coulomb, potential.dielectric)
    if len(atoms):
        carrier = {"k": 0.0, "periodicity": 1.0, "phase": 0.0, "w": weights[0]}
        yield Style("dihedral", "charmm", table_of("dihedral", {"1-4": carrier}))
        names = np.full(len(atoms), "1-4", object)
        old = frame.get("dihedrals", Block())
        ends = np.vstack([ends_of(old, 4), potential.paths(atoms)])
        frame["dihedrals"] = relation_block(ends, type=np.append(old.get("type", names[:0]), names))


def _as_shake_clusters(potential: Potential) -> None:
    """`fix shake` holds up to three bonds around one atom, and the angle between two of them."""
    fixed, count = potential["constraint.fixed"], potential.count
    if not len(fixed.atoms):
        return
    keys, links = keys_of(fixed.atoms, count), graph(fixed.atoms, count)
    uses = np.bincount(fixed.atoms.ravel(), minlength=count)
    # The base of a rigid triangle is the side opposite its heaviest atom.
    rows, apexes = links[fixed.atoms[:, 0]].multiply(links[fixed.atoms[:, 1]]).nonzero()
    is_base = potential.masses[apexes] > potential.masses[fixed.atoms[rows]].max(axis=1)
    rows, apexes = rows[is_base], apexes[is_base]
    triples = np.insert(fixed.atoms[rows], 1, apexes, axis=1)
    sides = fixed.where(~np.isin(np.arange(len(keys)), rows))
    degrees = np.bincount(sides.atoms.ravel(), minlength=count)[sides.atoms]
    if (degrees.min(axis=1) > 1).any() or (degrees > 3).any() or (uses[triples] != 2).any():
        raise UnfitError("constraints that are joined to each other, which fix shake cannot hold")
    a, b = (potential.minima("constraint.fixed", triples[:, n : n + 2]) for n in (0, 1))
    theta = np.degrees(np.arccos((a * a + b * b - fixed.values[rows, 0] ** 2) / (2 * a * b)))
    for form in ("bond.harmonic", "bond.morse", "angle.harmonic", "angle.charmm"):
        terms = potential.pop(form)
        potential.add(form, *terms.where(~np.isin(keys_of(terms.atoms[:, [0, -1]], count), keys)))
    potential.add("bond.harmonic", sides.atoms, np.insert(sides.values, 0, 0, axis=1))
    potential.add("angle.harmonic", triples, np.column_stack([0 * theta, theta]))
