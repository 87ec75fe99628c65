"""The .xvg tables that GROMACS's tools write."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterable, Mapping
from typing import IO

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.columns import ABSCISSA, Columns
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.gromacs import dhdl
from molrec_bridge.formats.series import EnergySource, series, unused_name
from molrec_bridge.formats.text import (
    READ_ERRORS,
    has_short_last_number,
    open_text,
    split_compression,
)
from molrec_bridge.model import Array
from molrec_bridge.model.series import STATE, Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units, factor, is_same_unit

#: More columns than this, such as a force on every atom, are kept as one array.
_MOST_SERIES = 200
_LABEL = re.compile(
    r'@\s*(title|subtitle|[xy]axis\s+label|s\d+\s+legend|legend\s+string\s+\d+)\s+"(.*)"',
    re.IGNORECASE,
)
_NAME_AND_UNIT = re.compile(r"(.*?)\s*(?:\(([^()]*)\)|\[([^][]*)\])")
# As in g(r), where the brackets hold no unit.
_FUNCTION = re.compile(r"\w+\([a-zα-ω]\)")
_UNITS_IN_LEGENDS = "kJ/mol kJ/mol/nm nm nm^2 nm^3 nm/ps ps K bar kg/m^3 g/l deg degrees rad"
_GREEK = str.maketrans("abcdefghklmnpqrstwxyzDFGLPQSWY", "αβχδεφγηκλμνπθρστωξψζΔΦΓΛΠΘΣΩΨ")
_LATIN = {greek: latin for latin, greek in _GREEK.items()}
# The time of these is a lag, and says nothing of when in the run a value belongs.
_LAG_TITLE = re.compile("correlation|mean square.* displacement", re.IGNORECASE)
# `gmx energy` lists each unit once, however many terms have it. Other terms are in kJ/mol.
_TERM_UNITS = {
    "Temperature|T-.*": "K",
    r"Pressure|Pres[-.].*": "bar",
    r"#Surf\*SurfTen": "bar nm",
    "Box-Vel-.*": "nm/ps",
    "Box-.*": "nm",
    "Volume": "nm^3",
    "Density": "kg/m^3",
    "Mu-.*": "D",
    r"Constr.* rmsd|Lamb-.*|Xi-.*": "",
    "vXi-.*": "1/ps",
}


class XvgSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def _set_up(self) -> None:
        try:
            with open_text(self.path) as stream:
                self._plot = _Plot(stream)
        except READ_ERRORS as error:
            raise InputError(f"{self.name} cannot be read as an .xvg table: {error}") from error
        if not self._plot.tables:
            raise InputError(f"{self.name} has no table of numbers")
        if self._plot.is_cut:
            self._announce_cut(f"{self._plot.tables[-1][-1, 0]:g}")
        labels = self._plot.labels
        titles = [labels[key] for key in ("title", "subtitle") if labels.get(key)]
        self._description = ": ".join(titles) or f"From {os.path.basename(self.name)}"

    def observables(self) -> dict[str, Observable]:
        found: dict[str, Observable] = {}
        to_picoseconds = self._time_factor()
        is_by_step = self._plot.labels.get("xaxis label") == "Step"
        first_set = 0
        for table in self._plot.tables:
            abscissa, columns = table[:, 0], table[:, 1:]
            times = None if to_picoseconds is None else abscissa * to_picoseconds
            if times is None:
                name, unit = _name_and_unit(self._plot.labels["xaxis label"])
                axis = series(abscissa, self._description, unit)
                axis.extra[ABSCISSA] = True
                if not is_by_step:
                    found[unused_name(name, found)] = axis
            legends = self._plot.legends(first_set, columns.shape[1])
            first_set += 1 if self._plot.has_error_bars else columns.shape[1]
            for name, observable in self._series(columns, legends, times):
                if is_by_step:
                    observable.steps, observable.time_dependent = abscissa.astype(np.int64), True
                found[unused_name(name, found)] = observable
        return found

    def _series(
        self, columns: Array, legends: list[str], times: Array | None
    ) -> Iterable[tuple[str, Observable]]:
        labels = self._plot.labels
        if times is not None and dhdl.is_dhdl(labels.get("title", ""), legends):
            yield from dhdl.window(labels.get("subtitle", ""), legends, columns.T, times)
            return
        units = self._units(legends)
        if labels.get("title", "").startswith("Pull"):
            # The files of positions and of forces both call their columns 1, 2 and so on.
            legends = [legend and f"{self._common_name()} {legend}" for legend in legends]
        if len(legends) == 1 or (any(legends) and len(legends) <= _MOST_SERIES):
            for legend, unit, values in zip(legends, units, columns.T, strict=True):
                observable = series(values, self._description, unit, times=times)
                yield legend or self._common_name(), observable
            return
        unit = units[0] if len(set(units)) == 1 else None
        observable = series(columns, self._description, unit, times=times)
        if any(legends):
            observable.extra["legends"] = legends
        yield self._common_name(), observable

    def _common_name(self) -> str:
        labels = self._plot.labels
        label = labels.get("yaxis label", "")
        quantity = label if _FUNCTION.fullmatch(label) else label.partition("(")[0].strip()
        stem = os.path.splitext(os.path.basename(split_compression(self.name)[0]))[0]
        return quantity or labels.get("title") or stem

    def _time_factor(self) -> float | None:
        """What turns the first column into ps, or None if it is not the run's time."""
        label = self._plot.labels.get("xaxis label", "")
        name, unit = _name_and_unit(label)
        if label and (name.lower() not in ("time", "t") or _LAG_TITLE.search(self._description)):
            return None
        if not unit:
            self.job.notices.assumed(f"{self.name}: the first column is taken to be time in ps")
            return 1.0
        try:
            return factor(unit.replace("μ", "u"), "ps")
        except InputError as error:
            raise InputError(f"{self.name}: its time axis is {label!r}, and {error}") from None

    def _units(self, legends: list[str]) -> list[str | None]:
        label = self._plot.labels.get("yaxis label", "")
        listed = re.findall(r"\(([^()]*)\)", label)
        if not label.startswith("("):
            listed = [_name_and_unit(label)[1] or ""]
        if len(listed) == 1 and ", " in listed[0]:  # pulling along distances and angles
            listed = []
        if len(listed) == 1:
            return [_legend_unit(legend) or listed[0] for legend in legends]
        if len(listed) == len(legends):
            return list(listed)
        by_name = [_term_unit(legend) for legend in legends]
        if list(dict.fromkeys(by_name)) == listed:
            return list(by_name)
        self.job.notices.lost(
            f"{self.name} does not say which of {label} belongs to which column, so none has a unit"
        )
        return [None] * len(legends)


class _Plot:
    """The labels of a file, and its tables, which `&` separates."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.labels: dict[str, str] = {}
        self.tables: list[Array] = []
        self.has_error_bars = self.is_cut = False
        self._values, self._width = array("d"), 0
        previous = ""
        for number, line in enumerate(lines, 1):
            text = line.strip()
            if text.startswith("@"):
                self._directive(text)
            elif text.startswith("&"):
                self._end_table()
            elif words := text.partition("#")[0].split():
                is_short = len(words) < self._width
                if not line.endswith("\n") and (is_short or _stops_early(previous, text)):
                    self.is_cut = True
                else:
                    self._add_row(words, number)
                previous = text
        self._end_table()

    def _directive(self, text: str) -> None:
        if match := _LABEL.match(text):
            key = " ".join(match[1].lower().split())
            self.labels[re.sub(r"legend string (\d+)", r"s\1 legend", key)] = _plain(match[2])
        elif re.match(r"@\s*type\s+xyd", text, re.IGNORECASE):
            self.has_error_bars = True

    def _add_row(self, words: list[str], number: int) -> None:
        self._width = self._width or max(2, len(words))
        if len(words) != self._width:
            raise ValueError(f"line {number} has {len(words)} columns, not {self._width}")
        try:
            self._values.extend(map(float, words))
        except ValueError:
            raise ValueError(f"line {number} is not a row of numbers") from None

    def _end_table(self) -> None:
        if self._values:
            self.tables.append(np.reshape(self._values, (-1, self._width)))
        self._values, self._width = array("d"), 0

    def legends(self, first_set: int, columns: int) -> list[str]:
        if self.has_error_bars:  # the further columns belong to the same set
            legend = self.labels.get(f"s{first_set} legend", "")
            return [legend] + [legend and f"{legend} error"] * (columns - 1)
        return [self.labels.get(f"s{first_set + at} legend", "") for at in range(columns)]


def _stops_early(previous: str, last: str) -> bool:
    return last[-1] in "+-eE" or has_short_last_number([previous, last])


def _plain(label: str) -> str:
    """A label without Grace's marks for Greek letters, superscripts and subscripts."""
    label = label.replace("\\\\", "\\")  # gmx msd doubles them
    label = re.sub(r"\\[x8]([^\\]*)\\(?:f\{\}|4)", lambda m: m[1].translate(_GREEK), label)
    return label.replace("\\S", "^").replace("\\s", "_").replace("\\N", "").strip()


def _name_and_unit(label: str) -> tuple[str, str | None]:
    match = None if _FUNCTION.fullmatch(label) else _NAME_AND_UNIT.fullmatch(label[:200])
    return (match[1] or label, match[2] or match[3]) if match else (label, None)


def _legend_unit(legend: str) -> str | None:
    """`pV (kJ/mol)` states a unit, and `LJ (SR)` does not."""
    unit = _name_and_unit(legend)[1]
    is_unit = unit and any(is_same_unit(unit, known) for known in _UNITS_IN_LEGENDS.split())
    return unit if is_unit else None


def _term_unit(term: str) -> str:
    units = (unit for pattern, unit in _TERM_UNITS.items() if re.fullmatch(pattern, term))
    return next(units, "kJ/mol")


def _quoted(label: str) -> str:
    """A label as Grace and GROMACS spell it. Nothing in it can end the text or start a command."""
    text = " ".join(label.split()).replace('"', "'").replace("\\", "/")
    spelt = (f"\\x{chr(_LATIN[ord(c)])}\\f{{}}" if ord(c) in _LATIN else c for c in text)
    return f'"{"".join(spelt)}"'


def _write(stream: IO[str], observables: Mapping[str, Observable], time_unit: str) -> None:
    table = Columns(observables, time_unit)
    abscissa, *others = table.clock[:1] + table.columns
    units = [(column.unit or "").translate(str.maketrans("()", "[]")) for column in others]
    listed = units if len(set(units)) > 1 else units[:1]
    labels = {
        "title": "Observables",
        "xaxis label": abscissa.title,
        "yaxis label": ", ".join(f"({unit})" for unit in listed),
    }
    legends = [column.name for column in others]
    state, *other_states = {each.extra.get(STATE) for each in observables.values()}
    if state is not None and not other_states:
        labels |= dhdl.LABELS | {"subtitle": state}
        legends = [each.extra[dhdl.LEGEND] for each in observables.values()]
    stream.writelines(f"@    {key} {_quoted(text)}\n" for key, text in labels.items())
    stream.write("@TYPE xy\n@ legend on\n")
    stream.writelines(f"@ s{at} legend {_quoted(text)}\n" for at, text in enumerate(legends))
    stream.writelines(" ".join(row) + "\n" for row in table.rows([abscissa, *others], "nan"))


XVG = Format(
    OWN,
    "xvg",
    "GROMACS .xvg table",
    suffixes=("xvg",),
    reader=XvgSource,
    series_writer=_write,
    checked_by="tests/formats/gromacs/test_energies.py::test_xvg_legends_units_and_nanoseconds",
    note="Observables only.",
)
