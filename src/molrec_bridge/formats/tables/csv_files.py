"""CSV tables of series: the log of OpenMM's `StateDataReporter`, and our own export."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.columns import Columns
from molrec_bridge.formats.contract import OWN, Format, Sample
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.series import EnergySource, NamedRows, series, unused_name
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, PRESETS, REDUCED, Units, factor

_OPENMM_HEADER = re.compile(
    r'\s*#"(Progress \(%\)|Step|Time \(ps\)|\w+ Energy \(kJ/mole\)|Temperature \(K\))"'
)
_NAME_AND_UNIT = re.compile(r"(.+) \(([^()]+)\)")
_OPENMM_UNITS = {"kJ/mole": "kJ/mol", "g/mL": "g/cm^3"}
_SEPARATORS = ",;\t"
# A forecast, in days and hours.
_NOT_A_SERIES = "Time Remaining"
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[\s=+\-@'].*|([\W\d_]|e|[ap]m|true|false|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|y|ust|t|tember|ober|ember)?)+",
    re.IGNORECASE | re.DOTALL,
)


class CsvSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def _set_up(self) -> None:
        with self._lines() as lines:
            header = next(lines, "")
            self._is_openmm = self.ends_every_line = bool(_OPENMM_HEADER.match(header))
            if self._is_openmm:  # with any separator that the user likes
                self.method = method_document("OpenMM")
                titles = re.findall(r'"([^"]*)"', header)
                separator = header.split('"')[2].strip() or None
                # A restart may write the header again.
                rows: Iterator[list[str]] = (x.split(separator) for x in lines if x != header)
            else:
                cells = {mark: next(_cells([header.lstrip("# ")], mark)) for mark in _SEPARATORS}
                delimiter = max(cells, key=lambda mark: len(cells[mark]))
                # A spreadsheet keeps the marks around OpenMM's first title as a part of it.
                titles = [re.sub(r'^#"(.*)"$', r"\1", title.strip()) for title in cells[delimiter]]
                rows = _cells((line for line in lines if line != header), delimiter)
            self._rows = NamedRows([title for title in titles if title != _NOT_A_SERIES])
            skipped = titles.index(_NOT_A_SERIES) if _NOT_A_SERIES in titles else None
            for row in rows:
                words = [word.strip(" %") for at, word in enumerate(row) if at != skipped]
                if any(words):
                    self._rows.add(["nan" if word in ("", "--") else word for word in words])
        if not self._rows:
            raise InputError(f"{self.name} has no row of numbers")
        if f"Time ({REDUCED})" in titles:
            self.units = Units(PRESETS[REDUCED])

    def observables(self) -> dict[str, Observable]:
        times = steps = None
        columns = []
        for title, values in self._rows.columns().items():
            title = title.removeprefix("'")
            match = _NAME_AND_UNIT.fullmatch(title)
            name, unit = (match[1], _OPENMM_UNITS.get(match[2], match[2])) if match else (title, "")
            if name.lower() == "step" and steps is None:
                steps = values
            elif name.lower() == "time" and unit and times is None:
                times = values * factor(unit.lower(), self.units.labels["time"])
            elif title or not np.isnan(values).all():  # or else each line ends in a separator
                columns.append((name, unit, values))
        for clock, ticks in (("step", steps), ("time", times)):
            if ticks is not None and not np.isfinite(ticks).all():
                raise InputError(f"{self.name} has a row without a {clock}")
        found: dict[str, Observable] = {}
        for name, unit, values in columns:
            description = f"{'OpenMM' if self._is_openmm else 'CSV'} column {name}"
            observable = series(values, description, unit, times=times, steps=steps)
            found[unused_name(name, found)] = observable
        if not found:
            raise InputError(f"{self.name} has no column beside its clock")
        return found


def _cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(error) from None


def _as_text(title: str) -> str:
    """A spreadsheet takes what follows an apostrophe for text."""
    is_at_risk = _NOT_TEXT.fullmatch(title[:200]) and not title.isalpha()
    return f"'{title}" if is_at_risk or title.lower() in ("true", "false") else title


def _write(stream: IO[str], observables: Mapping[str, Observable], time_unit: str) -> None:
    table = Columns(observables, time_unit)
    columns = table.clock + table.columns
    titles = [_as_text(column.title.replace("\n", " ").replace("\r", " ")) for column in columns]
    if not all(map(str.isascii, titles)):
        stream.write("\ufeff")  # without which Excel does not take it for UTF-8
    # Some spreadsheets also split at these, which would start a cell inside a name.
    has_separator = any(mark in title for title in titles for mark in ";\t")
    csv.writer(
        stream, quoting=csv.QUOTE_ALL if has_separator else csv.QUOTE_MINIMAL, lineterminator="\n"
    ).writerow(titles)
    csv.writer(stream, lineterminator="\n").writerows(table.rows(columns, ""))


def _is_openmm_log(file: Sample) -> bool:
    return bool(_OPENMM_HEADER.match(file.text))


CSV = Format(
    OWN,
    "csv",
    "CSV table",
    suffixes=("csv",),
    recognises=_is_openmm_log,
    reader=CsvSource,
    series_writer=_write,
    checked_against="OpenMM's own states",
    checked_by="tests/formats/test_series_files.py::test_openmm_s_log_has_the_energies_of_its_states",
    note="Observables only. Reads the log of OpenMM's `StateDataReporter`.",
)
