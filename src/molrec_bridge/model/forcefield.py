"""The `forcefield` section: styles, their tables of parameters, and MolRec's rules for both."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model.block import Block
from molrec_bridge.model.frame import Frame
from molrec_bridge.model.quantities import COLUMN_DTYPES
from molrec_bridge.model.units import PRESETS, QUANTITIES, REDUCED, Units, factor

#: The columns of a table that hold the atom types which a row is for.
TYPE_ENDPOINTS = ("itom", "jtom", "ktom", "ltom", "mtom")
_LINKED = ("atom", "bond", "angle", "dihedral", "improper", "cmap", "constraint", "virtual_site")
#: For each category, the block of `system` whose `type` names its rows.
LINKED_BLOCKS = {category: f"{category}s" for category in _LINKED}
ENDPOINT_COUNTS = {
    **dict.fromkeys(("atom", "virtual_site"), 0),
    **dict.fromkeys(("bond", "pair", "constraint", "drude"), 2),
    "angle": 3,
    "dihedral": 4,
    "improper": 4,
    "cmap": 5,
}
_PRESETS = {**PRESETS, "openmm": {**PRESETS["real"], "length": "nm", "energy": "kJ/mol"}}


@dataclass
class Style:
    """One functional form of a force field, with its parameters.

    Parameters
    ----------
    category : str
        Such as ``"bond"``, ``"dihedral"`` or ``"pair"``.
    name : str
        LAMMPS's name for the form, such as ``"harmonic"``.
    table : Block, optional
        A row for each type: its `name`, its atom types in `itom`, `jtom`..., and its parameters.
    params : dict, optional
        What holds for all rows, such as `cutoff` and `mixing`.
    expression : str, optional
        The energy of a form that MolRec does not define.
    """

    category: str
    name: str
    table: Block = field(default_factory=Block)
    params: dict[str, Any] = field(default_factory=dict)
    expression: str | None = None

    @property
    def key(self) -> str:
        """The category and the name, as in ``"pair.lj/cut"``."""
        return f"{self.category}.{self.name}"


class ForceField(Frame):
    """An energy function. The `type` of each atom, bond and so on in `system` names a row.

    Forms are LAMMPS's: harmonic terms have no ½, and angles are in degrees. As a `Frame`, it
    has each style's table as a block, and the rest in `meta`.

    Parameters
    ----------
    name : str
    styles : iterable of Style
    units : str or mapping
        A LAMMPS unit style or ``"openmm"``, or the unit of each quantity.
    special_bonds : mapping, optional
        The weights of 1-2, 1-3 and 1-4 pairs, under ``"lj"`` and ``"coul"``.
    """

    __slots__ = ()

    def __init__(
        self,
        name: str,
        styles: Iterable[Style],
        *,
        units: Mapping[str, str] | str = "real",
        special_bonds: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        stated = {"preset": units} if isinstance(units, str) else dict(units)
        # The first draft had radians and ½k. Its readers refuse degrees, and would misread silence.
        document: dict[str, Any] = {"name": name, "units": {"angle": "degree"} | stated}
        super().__init__(meta=document | {"styles": []})
        for style in styles:
            self._add(style)
        if special_bonds is not None:
            weights = {kind: [float(w) for w in row] for kind, row in special_bonds.items()}
            self.meta["special_bonds"] = weights
        self.check()

    def _add(self, style: Style) -> None:
        entry: dict[str, Any] = {"category": style.category, "style": style.name}
        if style.params:
            entry["params"] = style.params
        if style.expression is not None:
            entry["expression"] = style.expression
        self.meta["styles"].append(entry)
        labels = ("name", *TYPE_ENDPOINTS[: ENDPOINT_COUNTS.get(style.category, 0)])
        self[_table_name(entry)] = style.table or {name: np.empty(0, object) for name in labels}

    @staticmethod
    def from_frame(section: Frame) -> ForceField:
        """A view of a section as it is stored, whether or not it keeps the rules.

        Parameters
        ----------
        section : Frame
        """
        forcefield = object.__new__(ForceField)
        Frame.__init__(forcefield, section.blocks, meta=section.meta)
        return forcefield

    def copy(self) -> ForceField:
        """A force field that shares nothing changeable with this one."""
        return self.from_frame(super().copy())

    @property
    def name(self) -> str:
        """What the force field is called."""
        return str(self.meta.get("name", ""))

    @property
    def units(self) -> Units | None:
        """The units of the parameters. They never apply to coordinates."""
        stated = self.meta.get("units")
        if _units_problem(stated):
            return None
        assert isinstance(stated, dict)
        own = {quantity: stated[quantity] for quantity in QUANTITIES if quantity in stated}
        return Units({**_PRESETS.get(stated.get("preset", ""), {}), **own})

    @units.setter
    def units(self, units: object) -> None:
        if units is not None:
            raise InputError("a force field's units are given when it is made")
        self._units = None

    @property
    def special_bonds(self) -> dict[str, list[float]] | None:
        """The weights of 1-2, 1-3 and 1-4 pairs, under ``"lj"`` and ``"coul"``."""
        return self.meta.get("special_bonds")

    @property
    def styles(self) -> list[Style]:
        """Each style. Its `table` and `params` are this force field's own, and not copies."""
        if problem := next(self._style_problems(), None):
            raise InputError(f"the force field {problem}")
        return [
            Style(
                entry["category"],
                entry["style"],
                self[_table_name(entry)],
                entry.get("params", {}),
                entry.get("expression"),
            )
            for entry in self.meta["styles"]
        ]

    def style(self, key: str) -> Style:
        """One style.

        Parameters
        ----------
        key : str
            Its category and name, as in ``"bond.harmonic"``.
        """
        styles = {style.key: style for style in self.styles}
        if key not in styles:
            raise KeyError(f"the force field has no style {key!r}; {suggestion(key, styles)}")
        return styles[key]

    def check(self) -> None:
        """Raise `InputError` if the force field breaks one of MolRec's rules."""
        if problem := next(self.broken_rules(), None):
            raise InputError(f"the force field {problem}")

    def broken_rules(self) -> Iterator[str]:
        """What readers must refuse, each as the end of a sentence about the force field."""
        if not isinstance(self.meta.get("name"), str):
            yield "has no name"
        if problem := _units_problem(self.meta.get("units")):
            yield problem
        if self.special_bonds is not None and not _are_weights(self.special_bonds):
            yield "has special_bonds that are not three weights each for lj and coul"
        yield from self._style_problems()

    def _style_problems(self) -> Iterator[str]:
        entries = self.meta.get("styles")
        if not isinstance(entries, list) or not all(map(_is_style, entries)):
            yield "has styles that are not a list of categories and styles"
            return
        uses = Counter(map(_table_name, entries))
        for entry in entries:
            name = _table_name(entry)
            if uses[name] > 1:
                yield f"lists {name} twice"
            elif name not in self:
                yield f"has no table {name}"
            elif problem := _table_problem(entry["category"], self[name]):
                yield f"table {name} {problem}"

    def broken_links(self, system: Frame) -> Iterator[str]:
        """The types that name no row, each as a sentence.

        Parameters
        ----------
        system : Frame
            The atoms and their relations.
        """
        for category, name in LINKED_BLOCKS.items():
            tables = [style.table for style in self.styles if style.category == category]
            known = {row for table in tables for row in table["name"].tolist()}
            # A style without rows takes its parameters from the relations themselves.
            if not known or name not in system or not system[name].count:
                continue
            if "type" not in system[name]:
                yield f"system/{name} has no type, so nothing links it to the force field"
            elif unknown := set(system[name]["type"].tolist()) - known:
                examples = ", ".join(sorted(map(repr, unknown))[:3])
                yield f"system/{name}/type names no row of the force field: {examples}"

    def __repr__(self) -> str:
        counts = {name: table.count for name, table in self.blocks.items()}
        return f"ForceField({self.name!r}, tables={counts})"


def _table_name(entry: Mapping[str, Any]) -> str:
    def percent(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace"))

    return f"{entry['category']}.{re.sub(r'[^A-Za-z0-9_-]', percent, entry['style'])}"


def _is_style(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and all(isinstance(entry.get(name), str) for name in ("category", "style"))
        and isinstance(entry.get("params", {}), dict)
    )


def _are_weights(special_bonds: object) -> bool:
    return isinstance(special_bonds, dict) and all(
        isinstance(row, list) and len(row) == 3 and all(isinstance(w, int | float) for w in row)
        for row in map(special_bonds.get, ("lj", "coul"))
    )


def _units_problem(units: object) -> str | None:
    if not isinstance(units, dict) or not units.keys() & {"preset", "angle", *QUANTITIES}:
        return "states no units"
    if not all(isinstance(label, str) for label in units.values()):
        return "has units that are not labels"
    if "preset" in units and units["preset"] not in _PRESETS:
        return "has an unknown preset of units"
    preset = _PRESETS.get(units.get("preset", ""), {})
    for quantity in units.keys() & QUANTITIES:
        label = units[quantity]
        expected = preset.get(quantity, PRESETS["real"][quantity])
        try:
            ratio = 1.0 if REDUCED in (label, units.get("preset")) else factor(label, expected)
        except InputError:
            return f"has {label!r} as its unit of {quantity}"
        if preset and abs(ratio - 1) > 1e-6:
            return f"has {quantity} in {label}, against its preset {units['preset']}"
    return None


def _table_problem(category: str, table: Block) -> str | None:
    if "name" not in table or len(set(np.ma.compressed(table["name"]).tolist())) != table.count:
        return "does not give each row a name of its own"
    found = tuple(name for name in TYPE_ENDPOINTS if name in table)
    if found != TYPE_ENDPOINTS[: ENDPOINT_COUNTS.get(category, len(found))]:
        return "has the wrong endpoint columns"
    for name, values in table.rows().items():
        if values.dtype.kind not in "fOUT" and name not in COLUMN_DTYPES:
            return f"has a parameter {name} that is neither floats nor strings"
    return None
