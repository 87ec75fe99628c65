"""The energies that Amber's sander and pmemd print."""

from __future__ import annotations

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.amber.mdin import parameters_of
from molrec_bridge.formats.contract import OWN, Format, Sample
from molrec_bridge.formats.methods import Parameters, method_document
from molrec_bridge.formats.series import EnergySource, series, whole_lines
from molrec_bridge.formats.text import READ_ERRORS
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units

_STEP, _TIME = "NSTEP", "TIME(PS)"
_BANNER = re.compile(r"\s*Amber\s+(\d+)\s+(SANDER|PMEMD)", re.IGNORECASE)
_SECTION = re.compile(r"\s*(\d)\.\s+[A-Z]{4}")
_VALUE = re.compile(r"\s*(\*+|[-+]?(?:NaN|Infinity|Inf|\d*\.?\d+(?:E[-+]?\d+)?))", re.IGNORECASE)
_STATISTICS = ("A V E R A G E S", "R M S  F L U C T U A T I O N S", "DV/DL, AVERAGES")
_NOT_READ = ("MBAR Energy analysis", "Softcore part of the system", "NMR restraints")
_UNITS = {
    r"TEMP\(K\)|TEMP0": "K",
    "PRESS": "bar",
    "VOLUME": "angstrom^3",
    "Density": "g/cm^3",
    "SURFTEN": "dyne/cm",
    "RMS|GMAX": "kcal/mol/angstrom",
    "Ewald error estimate|EXCHANGE#": None,
    "E.*|.*ESCF|1-4 .*|BOND|ANGLE|DIHED|UB|IMP|CMAP|VDWAALS|HBOND|(RE|CON)STRAINT|VIRIAL|DV/DL": (
        "kcal/mol"
    ),
}
# Amber prints a pressure of 0 in runs that do not compute the virial.
_REMARKS = {"PRESS": ", which is 0 where it was not computed"}


class MdoutSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def _set_up(self) -> None:
        output = _Output()
        # For each term, a row of step, time and value for every sample.
        self._rows: dict[str, array[float]] = defaultdict(lambda: array("d"))
        try:
            for sample in _without_repeats(output.samples(whole_lines(self.path))):
                step, time = sample.terms.pop(_STEP, math.nan), sample.terms.pop(_TIME, math.nan)
                for term, value in sample.terms.items():
                    self._rows[term + sample.suffix].extend((step, time, value))
        except READ_ERRORS as error:
            raise InputError(f"{self.name} cannot be read as Amber output: {error}") from error
        if not self._rows:
            raise InputError(f"{self.name} has no energies: no whole block that begins with NSTEP")
        if output.is_cut:
            self._announce_cut(f"step {step:.0f}")
        if output.has_overflow:
            self.job.notices.lost(
                f"{self.name} has numbers too wide to print (****); they are kept as NaN"
            )
        if output.not_read:
            self.job.notices.lost(f"{self.name}: not read: {', '.join(sorted(output.not_read))}")
        self.method = method_document("Amber", output.version, output.parameters())

    def observables(self) -> dict[str, Observable]:
        found = {}
        for name, rows in self._rows.items():
            steps, times, values = np.reshape(rows, (-1, 3)).T
            term = name.partition(" (TI region")[0]
            units = (unit for pattern, unit in _UNITS.items() if re.fullmatch(pattern, term))
            found[name] = series(
                values,
                f"Amber term {name}{_REMARKS.get(term, '')}",
                next(units, None),
                times=times if np.isfinite(times).all() else None,
                steps=steps if (abs(steps) < 2**53).all() else None,
            )
        return found


@dataclass
class _EnergyBlock:
    #: Tells apart the regions of a thermodynamic integration, which print the same terms.
    suffix: str
    #: The heading above it: of statistics, of a minimization's final results, or none.
    heading: str
    terms: dict[str, float] = field(default_factory=dict)


class _Output:
    """One pass through a file. What it says beside its samples is known once they are read."""

    def __init__(self) -> None:
        self.version: str | None = None
        self.not_read: set[str] = set()
        self.is_cut = self.has_overflow = False
        self._program = self._section = self._heading = self._suffix = ""
        self._controls: dict[str, float] = {}
        self._thermostat: str | None = None
        self._barostat = "Berendsen"  # unless a heading names another

    def samples(self, lines: Iterable[str]) -> Iterator[_EnergyBlock]:
        texts = (line.strip() for line in lines)
        for text in texts:
            words = text.replace("=", " = ").split()
            is_minimization = words[:2] == [_STEP, "ENERGY"]
            # The echo of the input, before the first section, is the user's own text.
            is_echo = self._program and not self._section
            if is_echo or not (is_minimization or words[:2] == [_STEP, "="]):
                self._note(text)
                continue
            sample = _EnergyBlock(self._suffix, self._heading)
            self._heading = ""
            read_block = self._minimization if is_minimization else self._dynamics
            is_whole = read_block(sample, text, texts)
            if is_whole and sample.heading not in _STATISTICS:
                yield sample
        self.is_cut |= self._section == "4"  # a finished run goes on to its timings

    def _dynamics(self, sample: _EnergyBlock, first: str, texts: Iterator[str]) -> bool:
        sample.terms |= self._terms(first)
        for text in texts:
            if text.startswith("---"):
                return True
            if text.startswith(_STEP):
                raise ValueError(f"the block that begins {first[:40]!r} has no end")
            sample.terms |= self._terms(text.replace("error estimate:", "error estimate ="))
        self.is_cut = True
        return False

    def _minimization(self, sample: _EnergyBlock, titles: str, texts: Iterator[str]) -> bool:
        # The further columns name the atom with the largest gradient.
        columns = zip(titles.split()[:4], next(filter(None, texts), "").split(), strict=False)
        sample.terms |= {title: self._number(word) for title, word in columns}
        sample.terms |= self._terms(next(filter(None, texts), ""))
        for text in texts:
            if "=" not in text or text.startswith("minimization completed"):
                return True
            sample.terms |= self._terms(text)
        self.is_cut = True
        return False

    def _terms(self, text: str) -> dict[str, float]:
        """The `name = value` pairs of a line. Names may have spaces, as in `1-4 EEL`."""
        terms = {}
        name, *pieces = text.split("=")
        for piece in pieces:
            value = _VALUE.match(piece[:100])
            if value is None:
                break
            terms[" ".join(name.strip(", ").split())] = self._number(value[1])
            name = piece[value.end() :]
        terms.pop("", None)
        return terms

    def _number(self, word: str) -> float:
        if word.startswith("*"):
            self.has_overflow |= self._section != "2"
            return math.nan
        return float(word)

    def _note(self, text: str) -> None:
        if banner := _BANNER.match(text):
            self.version, self._program, self._section = banner[1], banner[2].lower(), ""
        elif section := _SECTION.match(text):
            self._section = section[1]
        elif self._section == "2":
            self._note_control(text)
        elif text.startswith("| TI region"):
            region = text.split()[-1]
            self._suffix = "" if region == "1" else f" (TI region {region})"
        for heading in (*_STATISTICS, "FINAL RESULTS"):
            if self._section not in ("1", "2") and text.startswith(heading):
                self._heading = heading
        if self._section == "4":
            self.not_read.update(part for part in _NOT_READ if text.startswith(part))

    def _note_control(self, text: str) -> None:
        if text.endswith(" temperature regulation:"):
            self._thermostat = text.removesuffix(" temperature regulation:")
        elif text.endswith(" Barostat:"):
            self._barostat = text.removesuffix(" Barostat:")
        for name, value in self._terms(text).items():
            self._controls.setdefault(name.lower(), value)

    def parameters(self) -> Parameters:
        controls = {name: value for name, value in self._controls.items() if math.isfinite(value)}
        stated = parameters_of(controls, self._thermostat, self._barostat)
        return {"program": self._program or None, **stated}


def _without_repeats(samples: Iterator[_EnergyBlock]) -> Iterator[_EnergyBlock]:
    """A minimization's final results repeat its last step, if that step was printed."""
    held = None
    for sample in samples:
        is_repeat = (
            held is not None
            and sample.heading
            and not held.heading
            and held.terms.get(_STEP) == sample.terms.get(_STEP)
        )
        if held is not None and not is_repeat:
            yield held
        held = sample
    if held is not None:
        yield held


def _is_mdout(file: Sample) -> bool:
    return bool(re.search(r"(?mi)^[ \t]+Amber +\d+ +(SANDER|PMEMD)\b", file.text[:2000]))


MDOUT = Format(
    OWN,
    "mdout",
    "Amber output",
    suffixes=("mdout",),
    patterns=("MDOUT",),
    recognises=_is_mdout,
    reader=MdoutSource,
    checked_by="tests/formats/amber/test_mdout.py::"
    "test_mdout_averages_and_fluctuations_are_not_samples",
    note="Observables only.",
)
