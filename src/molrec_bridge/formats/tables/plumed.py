"""The tables that PLUMED writes, such as COLVAR and HILLS."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.columns import ABSCISSA
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.series import EnergySource, NamedRows, series, unused_name
from molrec_bridge.formats.text import open_text, split_compression
from molrec_bridge.model.series import Observable, end_to_end, rows_of
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units, factor

_INPUT = "plumed.dat"
_DEFAULT_UNITS = {"LENGTH": "nm", "ENERGY": "kJ/mol", "TIME": "ps"}
_SPELLINGS = {"a": "angstrom", "kj/mol": "kJ/mol", "j/mol": "J/mol", "ev": "eV", "ha": "hartree"}
_ENERGIES = re.compile(r"height|file\.free|.*[._](bias|rbias|rct|work)")
_ACTION_UNITS = {
    **dict.fromkeys(("DISTANCE", "POSITION", "GYRATION", "RMSD", "DRMSD", "CELL"), "{LENGTH}"),
    **dict.fromkeys(("TORSION", "ANGLE"), "rad"),
    "ENERGY": "{ENERGY}",
    "VOLUME": "{LENGTH}^3",
}
# With these, an action gives something else than its usual quantity.
_CHANGES_QUANTITY = re.compile(r"SQUARED|COSINE|SCALED_COMPONENTS|TYPE=(?!OPTIMAL|SIMPLE|RADIUS)")


class PlumedSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def _set_up(self) -> None:
        #: One for each header, since a restart adds to the file.
        self._parts: list[NamedRows] = []
        self._constants: dict[str, str] = {}
        with self._lines() as lines:
            for words in map(str.split, lines):
                if words[:2] == ["#!", "FIELDS"]:
                    self._parts.append(NamedRows(words[2:]))
                elif words[:2] == ["#!", "SET"] and len(words) == 4:
                    self._constants[words[2]] = words[3]
                elif not words[0].startswith("#"):
                    if not self._parts:
                        raise ValueError("no '#! FIELDS' line names its columns")
                    self._parts[-1].add(words)
        self._parts = list(filter(None, self._parts))
        if not self._parts:
            raise InputError(f"{self.name} has no row of numbers")
        self._units, self._actions = dict(_DEFAULT_UNITS), dict[str, str]()
        if not self._read_input():
            self.job.notices.assumed(
                f"{self.name} does not state its units, and no {_INPUT} beside it writes it; "
                "times are taken to be in ps and biases in kJ/mol, as PLUMED has them by default",
                kind="PLUMED's units",
            )

    def _read_input(self) -> bool:
        """Take the units, and the action behind each label, from the input that wrote the file."""
        folder, base = os.path.split(split_compression(self.path)[0])
        if not os.path.isfile(path := os.path.join(folder, _INPUT)):
            return False
        with open_text(path) as stream:
            text = re.sub(r"#.*", "", stream.read())
        written = re.findall(r"FILE=(\S+)", text) + ["HILLS"] * ("METAD" in text)
        # Each replica adds its number to the name.
        if {base, re.sub(r"\.\d+", "", base)}.isdisjoint(map(os.path.basename, written)):
            return False
        text = re.sub(
            r"(?s)\.\.\.(.*?)\.\.\.", lambda match: " ".join(["", *match[1].split(), ""]), text
        )
        for line in filter(str.strip, text.splitlines()):
            first, *words = line.split()
            keywords = dict(word.partition("=")[::2] for word in words)
            has_label = first.endswith(":") and words
            label, action = (first[:-1], words[0]) if has_label else (keywords.get("LABEL"), first)
            if action == "UNITS":
                self._set_units(keywords)
            elif label and action in _ACTION_UNITS and not _CHANGES_QUANTITY.search(line):
                self._actions[label] = action
        return True

    def _set_units(self, keywords: dict[str, str]) -> None:
        if "NATURAL" in keywords:  # whatever the engine has
            self._units = {}
        for quantity in self._units.keys() & keywords.keys():
            word = keywords[quantity].lower()
            is_number = not word[:1].isalpha()
            unit = f"{word} {_DEFAULT_UNITS[quantity]}" if is_number else word
            self._units[quantity] = _SPELLINGS.get(unit, unit)

    def _unit(self, name: str) -> str | None:
        variable = name.removeprefix("sigma_")
        template = _ACTION_UNITS.get(self._actions.get(variable.partition(".")[0], ""), "")
        if self._constants.get(f"max_{variable}") == "pi":
            template = "rad"
        if _ENERGIES.fullmatch(name):
            template = "{ENERGY}"
        if name == "time":
            template = "{TIME}"
        return template.format(**self._units) if self._units or template == "rad" else None

    def observables(self) -> dict[str, Observable]:
        is_hills = self.format == HILLS
        runs: dict[str, list[Observable]] = defaultdict(list)
        for part in self._parts:
            for name, later in self._series(part).items():
                # PLUMED goes on using every hill, even of steps that a restart has repeated.
                _continue(runs[name], later, keeps_all=is_hills)
        found: dict[str, Observable] = {}
        for name, pieces in runs.items():
            for piece in pieces:
                found[unused_name(name, found)] = piece
        return found

    def _series(self, part: NamedRows) -> dict[str, Observable]:
        columns, times = part.columns(), None
        if "time" in columns and self._units:
            number, _, unit = self._units["TIME"].rpartition(" ")
            times = columns.pop("time") * float(number or 1) * factor(unit, "ps")
        found = {
            name: series(values, f"PLUMED field {name}", self._unit(name), times=times)
            for name, values in columns.items()
        }
        if times is None:
            found[part.names[0]].extra[ABSCISSA] = True
        for name, observable in found.items():
            if f"min_{name}" in self._constants:
                bounds = (self._constants.get(f"{end}_{name}") for end in ("min", "max"))
                observable.extra["bounds"] = list(bounds)
        return found


def _continue(runs: list[Observable], later: Observable, keeps_all: bool) -> None:
    """A restart replaces the rows that it repeats. One from the very start is another run."""
    earlier = runs[-1] if runs else None
    if earlier is None or earlier.times is None or later.times is None:
        runs.append(later)
    elif keeps_all:
        runs[-1] = end_to_end([earlier, later])
    elif later.times[0] <= earlier.times[0]:
        runs.append(later)
    else:
        runs[-1] = end_to_end([rows_of(earlier, np.less(earlier.times, later.times[0])), later])


PLUMED = Format(
    OWN,
    "plumed",
    "PLUMED table",
    aliases=("colvar",),
    recognises=lambda file: file.text.lstrip().startswith("#! FIELDS "),
    reader=PlumedSource,
    checked_against="`plumed driver` on known geometries",
    checked_by="tests/engines/test_series.py::test_plumed_s_tables_in_the_units_of_its_input",
    note="COLVAR, and any other file of `PRINT`. Observables only.",
)
HILLS = replace(
    PLUMED,
    name="plumed-hills",
    title="PLUMED hills",
    aliases=("hills",),
    recognises=lambda file: bool(re.match(r"\s*#! FIELDS .* sigma_.* height\b", file.text[:5000])),
    precedence=1,
    note="Observables only.",
)
