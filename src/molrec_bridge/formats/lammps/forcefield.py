"""The force field that a script's commands and a data file's coefficients make together.

MolRec's forms are LAMMPS's own, so each type becomes a row under its number or label.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from operator import eq, ge, gt, le, lt, ne

import numpy as np

from molrec_bridge.forcefields.loading import ends_of
from molrec_bridge.forcefields.potential import (
    MOST_TYPES,
    Cutoffs,
    UnfitError,
    keys_of,
    positions,
    separations,
)
from molrec_bridge.forcefields.storing import (
    coulomb_style,
    lj_style,
    pair_rows,
    pair_table,
    relation_block,
    table_of,
)
from molrec_bridge.formats.lammps.styles import COEFFICIENTS, RELATIONS, declared_types
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.forcefield import ForceField, Style

#: The coefficients of each bonded style, in LAMMPS's order. Those with a # repeat, after a count.
COEFFICIENT_NAMES = {
    "bond.harmonic": "k r0",
    "bond.morse": "d0 alpha r0",
    "angle.harmonic": "k theta0",
    "angle.charmm": "k theta0 k_ub r_ub",
    "dihedral.opls": "k1 k2 k3 k4",
    "dihedral.harmonic": "k sign periodicity",
    "dihedral.charmm": "k periodicity phase w",
    "dihedral.multi/harmonic": "a1 a2 a3 a4 a5",
    "dihedral.nharmonic": "a#",
    "dihedral.fourier": "k# periodicity# phase#",
    "improper.harmonic": "k chi0",
    "improper.cvff": "k sign periodicity",
}
COULOMB_CONSTANTS = {"real": 332.06371, "metal": 14.399645, "lj": 1.0}
CMAP_SIZE, MOST_CMAPS = 24, 6
_PAIR_STYLE = re.compile(r"lj/cut(/coul/(cut|long))?|lj/charmm/coul/(charmm|long)")
_ACCELERATOR = re.compile(r"/(omp|opt|gpu|intel|kk(/host|/device)?)$")
_NAMED_WEIGHTS: dict[str, tuple[list[float], list[float]]] = {
    "amber": ([0, 0, 1 / 2], [0, 0, 5 / 6]),
    "charmm": ([0, 0, 0], [0, 0, 0]),
    "dreiding": ([0, 0, 1], [0, 0, 1]),
    "fene": ([0, 1, 1], [0, 1, 1]),
}
_DEFINING = re.compile(
    r"(pair|bond|angle|dihedral|improper)_(style|coeff|modify)|special_bonds|dielectric"
)
# Fixes that add to the energy function, or hold atoms together where it does not.
_FORCE_FIXES = re.compile(
    r"(wall|spring|efield|restrain|rigid|qeq|drude|adapt|electrode|polarize)\b.*"
)
_CHOOSING = (["pair_style"], ["include"])
_CHANGING_BONDS = ("create_bonds", "delete_bonds")
_GROUP_COLUMNS = {"id": "id", "molecule": "mol_id", "type": "type_id"}
_COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "==": eq, "!=": ne}
Rows = dict[str, dict[str, float]]


def read_forcefield(
    commands: list[list[str]],
    system: Frame,
    units: str | None,
    read_file: Callable[[str], Iterable[str]],
) -> tuple[Frame, ForceField] | None:
    """The system with its pairs, and the section. None if the commands choose no pair style.

    Raises `UnfitError` for the first thing that a force field cannot hold.
    """
    if not any(words[:1] in _CHOOSING for words in commands):
        return None
    if units is None:
        raise UnfitError("no units command")
    last_style = max(n for n, words in enumerate(commands) if words[:1] in _CHOOSING)
    clears = [n for n, words in enumerate(commands[:last_style]) if words == ["clear"]]
    script = _Script(system, units)
    script.run(commands[max(clears, default=0) :])
    linked = script.system
    styles = [script.atom_style(), *script.bonded_styles(), *script.pair_styles()]
    styles += [*_cmap_style(script.fixes(), linked, read_file), *script.constraints(styles)]
    bonds = linked.get("bonds", Block())
    near = separations(ends_of(bonds, 2), linked["atoms"].count)
    if len(near.atoms):
        linked["pairs"] = pair_rows(*near)
    return linked, ForceField("LAMMPS", styles, units=script.units, special_bonds=script.weights)


def _is_charge_or_type(words: list[str]) -> bool:
    return words[0] == "set" and bool(
        {"charge", "type", "bond", "angle", "dihedral"} & {*words[3:]}
    )


class _Script:
    """What the commands leave in force. Where they are silent, LAMMPS's defaults hold."""

    def __init__(self, system: Frame, units: str) -> None:
        self.system, self._declared = system.shallow_copy(), declared_types(system)
        self.units = units
        self._labels = {
            kind: types.labels or [str(number + 1) for number in range(types.count)]
            for kind, types in self._declared.items()
        }
        for kind in self._labels:
            if (block := system.get(f"{kind}s")) and block.count and "type_id" not in block:
                raise UnfitError(f"{kind} type labels, and no section that numbers them")
        self._atom_order = {name: number for number, name in enumerate(self._labels["atom"])}
        self.weights: dict[str, list[float]] = {"lj": [0, 0, 0], "coul": [0, 0, 0]}
        self._styles: dict[str, list[str]] = {}
        #: By kind, the words that follow each type, or each pair of atom types.
        self._coefficients: dict[str, dict[tuple[str, ...], list[str]]] = {}
        self._modified: dict[str, str] = {}
        self._dielectric = 1.0
        self._masses = dict(zip(self._labels["atom"], self._declared["atom"].masses, strict=False))
        #: Which atoms are in each group, or None if only LAMMPS could tell.
        self._groups: dict[str, Array | None] = {"all": np.ones(system["atoms"].count, bool)}
        #: The number that `labelmap` gives to a label of some kind.
        self._aliases: dict[tuple[str, str], str] = {}
        self._fixes: dict[str, list[str]] = {}
        self._fixes_of_last_run: list[list[str]] | None = None

    def _matching(self, kind: str, word: str) -> list[str]:
        """The types that a label, a number or a range such as 2*5 stands for."""
        names, word = self._labels[kind], self._aliases.get((kind, word), word)
        if not word.isdecimal() and word in names:
            return [word]
        low, star, high = word.replace(":", "*").partition("*")
        return names[int(low or 1) - 1 : int((high or len(names)) if star else low)]

    def run(self, commands: list[list[str]]) -> None:
        reads_data = any(words[:1] == ["read_data"] for words in commands)
        for words in filter(None, commands):
            text = " ".join(words)
            if words[0] in ("read_restart", "include") or re.match(
                r"neigh_modify.* exclude (?!none)", text
            ):
                raise UnfitError(f"what '{text[:60]}' brings")
            if reads_data and words[0] in _CHANGING_BONDS:
                raise UnfitError(f"what '{text[:60]}' changes")
            if words[0] == "if" and _DEFINING.search(text):
                raise UnfitError("commands under an 'if', which only the log would settle")
            is_defining = _DEFINING.fullmatch(words[0]) or words[0] == "mass"
            if "$" in text and (is_defining or _is_charge_or_type(words)):
                raise UnfitError(f"a variable in '{text[:60]}', which only the log would settle")
            # Without `read_data`, the data file is what the script wrote at its end.
            if reads_data or words[0] != "set":
                self._obey(*words)
        if not reads_data:
            for kind, rows in self._data_coefficients().items():
                self._coefficients[kind] = rows | self._coefficients.get(kind, {})
        if self.units not in COULOMB_CONSTANTS:
            raise UnfitError(f"units {self.units}")

    def _obey(self, command: str, *arguments: str) -> None:
        kind, _, verb = command.partition("_")
        if not arguments:
            return
        if _DEFINING.fullmatch(command) and verb == "style":
            style = [_ACCELERATOR.sub("", word) for word in arguments]
            if self._styles.get(kind, [""])[0] != style[0] or style[0].startswith("hybrid"):
                self._coefficients[kind] = {}
                self._modified = {} if kind == "pair" else self._modified
            self._styles[kind] = style
        elif _DEFINING.fullmatch(command) and verb == "coeff":
            self._coefficients.setdefault(kind, {}).update(self._assigned(kind, list(arguments)))
        elif command == "read_data":
            if {"add", "offset", "nocoeff"} & {*arguments[1:]}:
                raise UnfitError(f"what 'read_data {' '.join(arguments)}' brings")
            for kind, rows in self._data_coefficients().items():
                self._coefficients.setdefault(kind, {}).update(rows)
        elif command == "pair_modify":
            self._modified |= zip(arguments[::2], arguments[1::2], strict=False)
        elif command == "special_bonds":
            self.weights = _weights(list(arguments))
        elif command == "dielectric":
            self._dielectric = float(arguments[0])
        elif command == "mass":
            self._masses |= dict.fromkeys(self._matching("atom", arguments[0]), float(arguments[1]))
        elif _is_charge_or_type([command, *arguments]):
            self._set(*arguments)
        elif command == "labelmap":
            pairs = zip(arguments[1::2], arguments[2::2], strict=False)
            self._aliases |= {(arguments[0], label): number for number, label in pairs}
        elif command == "group":
            old, new = self._groups.get(arguments[0], False), self._members(*arguments[1:])
            self._groups[arguments[0]] = None if old is None or new is None else old | new
        elif command == "fix":
            self._fixes[arguments[0]] = [
                arguments[1],
                _ACCELERATOR.sub("", arguments[2]),
                *arguments[3:],
            ]
        elif command == "unfix":
            self._fixes.pop(arguments[0], None)
        elif command in ("run", "minimize"):
            self._fixes_of_last_run = list(self._fixes.values())

    def _members(self, style: str, *words: str) -> Array | None:
        """The atoms that the arguments of `group` name, if the data file tells."""
        if style in ("union", "intersect", "subtract"):
            known = [group for group in map(self._groups.get, words) if group is not None]
            if len(known) < len(words):
                return None
            signed = [known[0], *(~group if style == "subtract" else group for group in known[1:])]
            return np.asarray(np.any(signed, 0) if style == "union" else np.all(signed, 0))
        atoms = self.system["atoms"]
        numbers = atoms.get(_GROUP_COLUMNS.get(style, ""))
        if numbers is None or "$" in "".join(words):
            return None
        if words[0] in _COMPARISONS:
            return np.asarray(_COMPARISONS[words[0]](numbers, int(words[1])))
        words = (":".join(words[1:]),) if words[0] == "<>" else words
        if any(word.count(":") > 1 for word in words):  # a range with a stride
            return None
        if style == "type":
            return np.isin(atoms["type"], [n for w in words for n in self._matching("atom", w)])
        members = np.zeros(atoms.count, bool)
        for limits in (word.split(":") for word in words):
            members |= (numbers >= int(limits[0])) & (numbers <= int(limits[-1]))
        return members

    def _set(self, style: str, which: str, *changes: str) -> None:
        atoms = self.system["atoms"]
        is_chosen = self._groups.get(which) if style == "group" else self._members(style, which)
        if (
            is_chosen is None
            or changes[0] != "charge"
            or len(changes) != 2
            or "charge" not in atoms
        ):
            raise UnfitError(f"what 'set {style} {which} {' '.join(changes)}' changes")
        atoms["charge"] = np.where(is_chosen, float(changes[1]), atoms["charge"])

    def _assigned(self, kind: str, words: list[str]) -> dict[tuple[str, ...], list[str]]:
        if kind != "pair":
            return {(name,): words[1:] for name in self._matching(kind, words[0])}
        order = self._atom_order
        first, second = (self._matching("atom", word) for word in words[:2])
        if len(first) * len(second) > MOST_TYPES**2:
            raise UnfitError(f"coefficients for all pairs of more than {MOST_TYPES} atom types")
        if len(first) == len(second) == 1:
            first, second = sorted((first, second), key=lambda names: order[names[0]])
        return {(a, b): words[2:] for a in first for b in second if order[a] <= order[b]}

    def _data_coefficients(self) -> dict[str, dict[tuple[str, ...], list[str]]]:
        found: dict[str, dict[tuple[str, ...], list[str]]] = {}
        title = ""
        for line in str(self.system.meta.get(COEFFICIENTS, "")).splitlines():
            words = line.partition("#")[0].split()
            if words[-1:] and words[-1].lower() == "coeffs":
                title = words[0].lower()
            elif words and (kind := title.removesuffix("ij")) in ("pair", *self._declared):
                rows = self._assigned(kind, words[:1] * (title == "pair") + words)
                found.setdefault(kind, {}).update(rows)
        return found

    def fixes(self) -> list[list[str]]:
        """The group, style and arguments of each fix of the last run."""
        fixes = self._fixes_of_last_run
        fixes = list(self._fixes.values()) if fixes is None else fixes
        for _, style, *_ in fixes:
            if _FORCE_FIXES.fullmatch(style):
                raise UnfitError(f"fix {style}")
        return fixes

    def atom_style(self) -> Style:
        atoms, names = self.system["atoms"], self._labels["atom"]
        if self._masses.keys() >= set(names):
            atoms["mass"] = [self._masses[name] for name in atoms["type"].tolist()]
        rows = {
            name: {"mass": self._masses[name]} if name in self._masses else {} for name in names
        }
        return Style("atom", "full", table_of("atom", rows))

    def bonded_styles(self) -> Iterator[Style]:
        for block in RELATIONS:
            kind, tables = block[:-1], dict[str, Rows]()
            if block not in self.system and kind not in self._styles:
                continue
            for name in self._labels[kind]:
                chosen = self._styles.get(kind, ["none"])[0]
                words = self._coefficients.get(kind, {}).get((name,))
                if chosen == "hybrid" and words:
                    chosen, *words = _ACCELERATOR.sub("", words[0]), *words[1:]
                if f"{kind}.{chosen}" not in COEFFICIENT_NAMES:
                    raise UnfitError(f"{kind}_style {chosen}")
                if not words:
                    raise UnfitError(f"the {kind} type {name}, which has no coefficients")
                tables.setdefault(chosen, {})[name] = _named(f"{kind}.{chosen}", words)
            for chosen, rows in tables.items():
                yield Style(kind, chosen.replace("fourier", "periodic"), table_of(kind, rows))

    def pair_styles(self) -> Iterator[Style]:
        name, *words = self._styles["pair"]
        is_hybrid = name.startswith("hybrid") and sum(word[0].isalpha() for word in words) == 1
        name, *words = words if is_hybrid else [name, *words]
        if not _PAIR_STYLE.fullmatch(name):
            raise UnfitError(f"pair_style {name}")
        if others := self._modified.keys() - {"mix", "shift", "tail", "table", "tabinner"}:
            raise UnfitError(f"pair_modify {min(others)}")
        reaches, is_charmm = list(map(float, words)), "charmm" in name
        cutoffs = Cutoffs(
            lj=reaches[is_charmm],
            lj_inner=reaches[0] if is_charmm else None,
            coul=reaches[-1],
            coul_inner=reaches[-2] if name.endswith("coul/charmm") else None,
            is_ewald=name.endswith("long"),
            is_shifted=self._modified.get("shift") == "yes" and not is_charmm,
            has_tail=self._modified.get("tail") == "yes" and not is_charmm,
        )
        rows = {
            pair: list(map(float, words[is_hybrid:]))
            for pair, words in self._coefficients.get("pair", {}).items()
        }
        for label in self._labels["atom"]:
            if (label, label) not in rows:
                raise UnfitError(f"the atom type {label}, which has no coefficients")
        usual = [cutoffs.lj, cutoffs.coul]
        if not is_charmm and any(row[2:] != usual[: len(row) - 2] for row in rows.values()):
            raise UnfitError("cutoffs that differ by pair of types")
        # CHARMM's 1-4 values are the ordinary ones, where a row does not give them.
        values = [(row * 2)[:4] if is_charmm else row[:2] for row in rows.values()]
        table = pair_table(np.array(list(rows), object), np.array(values))
        yield lj_style(
            table, cutoffs, self._modified.get("mix", "arithmetic" if is_charmm else "geometric")
        )
        if "coul" in name:
            yield coulomb_style(cutoffs, COULOMB_CONSTANTS[self.units], self._dielectric)

    def constraints(self, styles: list[Style]) -> Iterator[Style]:
        """What `fix shake` holds rigid. The system gets a row for each."""
        fixes = [fix for fix in self.fixes() if fix[1] in ("shake", "rattle")]
        if not fixes or "bonds" not in self.system:
            return
        (group, style, *words), *others = fixes
        members = self._groups.get(group)
        if others or members is None or "$" in "".join(words):
            raise UnfitError(f"fix {style} on the group {group}")
        chosen: dict[str, list[str]] = {letter: [] for letter in "batm"}
        words = list(itertools.takewhile(lambda word: word not in ("mol", "kbond"), words[3:]))
        for word in words:
            if word in chosen:
                letter = word
            else:
                kind = {"b": "bond", "a": "angle", "t": "atom"}.get(letter)
                chosen[letter] += self._matching(kind, word) if kind else [word]
        atoms, bonds, angles = (
            self.system.get(name, Block()) for name in ("atoms", "bonds", "angles")
        )
        is_named = np.isin(atoms["type"], chosen["t"])
        for mass in map(float, chosen["m"]):
            is_named |= np.abs(atoms["mass"] - mass) <= 0.1
        ends = ends_of(bonds, 2)
        is_held = np.isin(bonds["type"], chosen["b"]) | is_named[ends].any(axis=1)
        is_held &= members[ends].all(axis=1)
        ends, names = ends[is_held], bonds["type"][is_held].tolist()
        r0, theta0 = _minima(styles, "bond", "r0"), _minima(styles, "angle", "theta0")
        rows = {name: {"r0": r0[name]} for name in names}
        # Only an angle whose two bonds are the whole of their cluster is held.
        triples, uses = ends_of(angles, 3), np.bincount(ends.ravel(), minlength=atoms.count)
        keys = keys_of(ends, atoms.count)
        sides = np.column_stack(
            [positions(keys, keys_of(triples[:, n : n + 2], atoms.count)) for n in (0, 1)]
        )
        kinds = angles.get("type", np.empty(0, object))
        is_held = (
            np.isin(kinds, chosen["a"]) & (sides >= 0).all(axis=1) & (uses[triples[:, 1]] == 2)
        )
        for kind, (first, second) in zip(kinds[is_held], sides[is_held].tolist(), strict=True):
            a, b, cosine = r0[names[first]], r0[names[second]], np.cos(np.radians(theta0[kind]))
            names.append(f"angle-{kind}-{names[first]}-{names[second]}")
            rows[names[-1]] = {"r0": np.sqrt(a * a + b * b - 2 * a * b * cosine)}
        if names:
            pairs = np.vstack([ends, triples[is_held][:, ::2]])
            self.system["constraints"] = relation_block(pairs, type=np.array(names, object))
            yield Style("constraint", "fixed", table_of("constraint", rows))


def _minima(styles: list[Style], category: str, column: str) -> dict[str, float]:
    tables = [style.table for style in styles if style.category == category]
    return {
        name: at for table in tables for name, at in zip(table["name"], table[column], strict=True)
    }


def coefficient_names(style: str, repeats: int) -> list[str]:
    stems = COEFFICIENT_NAMES[style]
    return [
        name
        for n in range(repeats if "#" in stems else 1)
        for name in stems.replace("#", str(n + 1)).split()
    ]


def _named(style: str, words: list[str]) -> dict[str, float]:
    has_count = "#" in COEFFICIENT_NAMES[style]
    names = coefficient_names(style, min(int(words[0]), len(words)) if has_count else 1)
    if len(names) != len(words) - has_count:
        raise UnfitError(f"'{' '.join(words)}', which are not the coefficients of {style}")
    return dict(zip(names, map(float, words[has_count:]), strict=True))


def _weights(words: list[str]) -> dict[str, list[float]]:
    """Each `special_bonds` starts again from zeros."""
    weights: dict[str, list[float]] = {"lj": [0, 0, 0], "coul": [0, 0, 0]}
    while words:
        word = words.pop(0)
        if word in _NAMED_WEIGHTS:
            weights = dict(zip(weights, _NAMED_WEIGHTS[word], strict=True))
        elif word in ("lj", "coul", "lj/coul"):
            given = [float(words.pop(0)) for _ in range(3)]
            weights |= dict.fromkeys(word.split("/"), given)
        elif (value := words.pop(0)) != "no" and word != "extra":
            raise UnfitError(f"special_bonds {word} {value}")
    return weights


def _cmap_style(
    fixes: list[list[str]], system: Frame, read_file: Callable[[str], Iterable[str]]
) -> Iterator[Style]:
    files = [fix[2] for fix in fixes if fix[1] == "cmap"]
    if bool(files) != ("cmaps" in system):
        raise UnfitError("fix cmap without its CMAP section, or the section without the fix")
    for name in files:
        values = [word for line in read_file(name) for word in line.partition("#")[0].split()]
        grids = np.array(values, float).reshape(-1, CMAP_SIZE, CMAP_SIZE)
        table = table_of("cmap", {str(number + 1): {} for number in range(len(grids))})
        table["grid"] = grids
        yield Style("cmap", "charmm", table)
