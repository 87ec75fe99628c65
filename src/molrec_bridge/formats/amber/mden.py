"""Amber's mden files, which have the energies every `ntwe` steps."""

from __future__ import annotations

import re

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.series import EnergySource, NamedRows, series
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units

_STEP, _TIME = "Nsteps", "time(ps)"
_UNITS = {
    "Temp|T_sol.*": "K",
    "Box[XYZ]": "angstrom",
    "volume": "angstrom^3",
    "pres_[XYZ]|Pressure": "bar",
    "Density": "g/cm^3",
    "AV_.*Moment": "D",
    "E.*|VIRIAL.*|dV/dlambda": "kcal/mol",
}


class MdenSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def _set_up(self) -> None:
        # The header and each sample take several lines, which are labelled L0, L1 and so on.
        names: dict[str, list[str]] = {}
        sample: list[str] = []
        rows = None
        with self._lines() as lines:
            for label, *words in map(str.split, lines):
                if words and words[0][0].isalpha() and words[0] not in ("NaN", "Infinity"):
                    names.setdefault(label, words)
                    continue
                if rows is None:
                    rows = NamedRows([name for line in names.values() for name in line])
                sample += words
                if label == next(reversed(names), label):
                    rows.add(sample)
                    sample = []
        if not rows or not {_STEP, _TIME} <= set(rows.names):
            raise InputError(f"{self.name} has no whole sample under a header of {_STEP}, {_TIME}")
        self._columns = rows.columns()
        if sample:
            self._announce_cut(f"step {self._columns[_STEP][-1]:.0f}")
        self.method = method_document("Amber")

    def observables(self) -> dict[str, Observable]:
        columns = dict(self._columns)
        steps, times = columns.pop(_STEP), columns.pop(_TIME)
        found = {}
        for name, values in columns.items():
            units = (unit for pattern, unit in _UNITS.items() if re.fullmatch(pattern, name))
            description = f"Amber mden term {name}"
            found[name] = series(values, description, next(units, None), times=times, steps=steps)
        return found


MDEN = Format(
    OWN,
    "mden",
    "Amber energy file",
    suffixes=("mden",),
    recognises=lambda file: file.text[:100].split()[:2] == ["L0", _STEP],
    reader=MdenSource,
    checked_against="the output of the same `sander` run",
    checked_by="tests/engines/test_series.py::test_mden_agrees_with_the_output_of_its_run",
    note="Observables only.",
)
