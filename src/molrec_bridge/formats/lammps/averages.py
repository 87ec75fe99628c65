"""The files of LAMMPS's `fix ave/time` and `fix ave/chunk`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.log import DumpClock, history_of
from molrec_bridge.formats.lammps.script import commands_of
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.series import EnergySource, NamedRows, series
from molrec_bridge.model import Array
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

_TITLE = re.compile(r"\s*# (Time|Chunk)-averaged data for fix (\S+)")
#: For a column's name, or for the style of its compute with the index: the quantity, and its power.
_QUANTITIES = {
    r"temp(/[a-z/]+)?": ("temperature", 1),
    r"pe|ke|temp(/[a-z/]+)?\[\d\]": ("energy", 1),
    r"pressure(\[\d\])?": ("pressure", 1),
    r"gyration|com(\[\d\])?|com/chunk\[\d\]|rdf\[1\]": ("length", 1),
    r"msd(/chunk)?(\[\d\])?|gyration\[\d\]": ("length", 2),
    "density/number": ("length", -3),
    "density/mass": ("density", 1),
    "mass": ("mass", 1),
    "v[xyz]": ("velocity", 1),
    "f[xyz]": ("force", 1),
}
_BUILT_IN_COMPUTES = {"thermo_temp": "temp", "thermo_pe": "pe", "thermo_press": "pressure"}
# Padding to the longest table may not make a small file huge.
_MOST_PADDING = 100


class AveragesSource(EnergySource):
    def _set_up(self) -> None:
        self._steps: list[int] = []
        #: The rows of each step's table. Empty where a step has one line of single values.
        self._counts: list[int] = []
        with self._lines() as lines:
            header = []
            for line in lines:
                if not line.startswith("#"):
                    break
                header.append(line)
            else:
                raise InputError(f"{self.name} has no row of numbers")
            if not header:
                raise ValueError("no comment names its columns")
            self._rows = NamedRows(header[-1].lstrip("#").split())
            rest = (text for text in itertools.chain([line], lines) if not text.startswith("#"))
            self._read(map(str.split, rest), has_tables=len(header) > 2)
        if not self._steps:
            raise InputError(f"{self.name} has no whole sample")
        title = _TITLE.match(header[0])
        self._fix = title[2] if title else None
        self.method = method_document("LAMMPS")

    def _read(self, lines: Iterator[list[str]], has_tables: bool) -> None:
        for words in lines:
            rows = [words]
            if has_tables:
                count = int(words[1])
                rows = list(itertools.islice(lines, count))
                if len(rows) < count:
                    self._announce_cut(f"the step before {words[0]}")
                    return
                self._counts.append(count)
            for row in rows:
                self._rows.add(row)
            self._steps.append(int(words[0]))

    # An input that is opened later may state the unit style.
    @property
    def units(self) -> Units:  # type: ignore[override]
        return lammps.stored_units(self.job.lammps_units)

    def observables(self) -> dict[str, Observable]:
        style = lammps.known_style(self.name, None, self.job)
        if style is None:
            self.job.notices.lost(
                f"{self.name} does not state its unit style, so its series have no units or times; "
                "give the run's log too, or --lammps-units and --timestep"
            )
        _, commands = commands_of(self.job) or (None, [])
        times = self._times(style) if style else None
        _, *columns = self._rows.columns().items()  # the first is the step, or numbers the rows
        return {
            name: series(
                self._by_step(values),
                f"LAMMPS average {name}" + (f", of fix {self._fix}" if self._fix else ""),
                style and self._unit(name, style, commands),
                times=times,
                steps=self._steps,
            )
            for name, values in columns
        }

    def _by_step(self, values: Array) -> Array:
        """A row for each step. Where the number of chunks varies, NaN fills the shorter rows."""
        if not self._counts:
            return values
        shape = len(self._counts), max(self._counts)
        if shape[0] * shape[1] > _MOST_PADDING * (len(values) + shape[0]):
            raise InputError(f"{self.name}: its tables differ too much in length to be one array")
        table = np.full(shape, np.nan)
        table[np.arange(shape[1]) < np.reshape(self._counts, (-1, 1))] = values
        return table

    def _times(self, style: str) -> Array | None:
        history = history_of(self.job)
        if not history.logs:
            return None
        # Any run may have written it, whichever of them had dumps.
        logs = {name: [replace(t, dumps=()) for t in log] for name, log in history.logs.items()}
        clock = DumpClock.of(self.name, history._replace(logs=logs), self.job.notices, self._steps)
        if clock is None:
            return None
        scale = factor(lammps.unit_of("time", style), self.units.labels["time"])
        return np.array([clock.time_at(step) for step in self._steps]) * scale

    def _unit(self, name: str, style: str, commands: list[list[str]]) -> str | None:
        """Variables and fixes may be anything, and so have none."""
        computes = {
            words[1]: words[3:] for words in commands if words[0] == "compute" and words[3:]
        }
        if compute := re.fullmatch(r"c_(\w+)(.*)", name):
            known = computes.get(compute[1], [_BUILT_IN_COMPUTES.get(compute[1], "unknown")])
            name = known[0] + compute[2]
        if name.startswith("Coord"):
            fixes = [words for words in commands if words[:2] == ["fix", self._fix]]
            chunks = computes.get(fixes[-1][7], []) if fixes and fixes[-1][7:] else []
            return PRESETS[style]["length"] if chunks and "reduced" not in chunks else None
        for pattern, (quantity, power) in _QUANTITIES.items():
            if re.fullmatch(pattern, name):
                unit = lammps.unit_of(quantity, style)
                return unit if power == 1 or style == REDUCED else f"{unit}^{power}"
        return None


LAMMPS_AVERAGES = Format(
    OWN,
    "lammps-ave",
    "LAMMPS averages",
    recognises=lambda file: bool(_TITLE.match(file.text)),
    reader=AveragesSource,
    checked_against="the thermo output of the same run",
    checked_by="tests/engines/test_series.py::test_lammps_s_averages_agree_with_its_log",
    note="From `fix ave/time` and `ave/chunk`. Observables only.",
)
