"""The units of an H5MD file, in which each element may state its own or none."""

from __future__ import annotations

import functools
import re

from molrec_bridge.errors import InputError
from molrec_bridge.formats.lammps import common as lammps
from molrec_bridge.formats.simulations.h5md_elements import Element
from molrec_bridge.formats.simulations.units import AKMA, unstated_units
from molrec_bridge.formats.source import Job
from molrec_bridge.model import Array
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

_SCALED = re.compile(r"\s*(\d[\d.]*(?:[eE][-+]?\d+)?)(?:\s+(.*))?")
_OTHER_UNITS = {"AKMA": (AKMA, "ps"), "sec": (1, "s"), "fm": (1e-3, "pm")}


class FileUnits:
    """Takes the numbers of a file to `target`: the `usual` units, or else reduced ones.

    `first` is the element that tells which.
    """

    def __init__(self, first: Element, usual: Units, creator: str, name: str, job: Job) -> None:
        self._creator, self._name, self._job = creator, name, job
        is_reduced = first.unit is None and self._unstated.is_reduced
        self.target = Units(PRESETS[REDUCED]) if is_reduced else usual

    @functools.cached_property
    def _unstated(self) -> Units:
        """The units of what has no `unit` attribute."""
        if self._creator.lower().startswith("lammps"):
            return Units(PRESETS[lammps.style_of(self._name, None, ["times"], self._job)])
        return Units(unstated_units(self._name, self._job))

    def factor(self, unit: str | None, quantity: str, what: str) -> float:
        try:
            given = unit or self._unstated.label(quantity)[0]
            return _unit_factor(given, self.target.label(quantity)[0])
        except InputError as error:
            raise InputError(f"{self._name}: {error} (it is the unit of {what})") from None

    def times_of(self, element: Element) -> Array | None:
        if element.times is None:
            return None
        return element.times * self.factor(element.time_unit, "time", "the time")


def _unit_factor(unit: str, target: str) -> float:
    """As `factor`, for H5MD's way to write units: `10 nm+2 ps-1`."""
    scale = 1.0
    if scaled := _SCALED.fullmatch(unit):
        scale, unit = float(scaled[1]), scaled[2] or "1"
    for name, (size, known) in _OTHER_UNITS.items():
        if found := re.search(rf"(/?)\b{name}\b([-+]?\d)?", unit):
            scale *= size ** (int(found[2] or 1) * (-1 if found[1] else 1))
            unit = unit.replace(name, known)
    return scale * factor(unit.replace("+", ""), target)
