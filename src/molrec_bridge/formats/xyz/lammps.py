"""LAMMPS's `dump xyz` and `dump extxyz`, whose numbers are in the unit style of their run."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.log import DumpClock, history_of
from molrec_bridge.formats.text import READ_ERRORS
from molrec_bridge.formats.xyz.comments import Comment
from molrec_bridge.model import Array
from molrec_bridge.model.units import REDUCED, Units, factor

_PLAIN = re.compile(r"Atoms\. Timestep: *(\d+)(?: +Time: *([-+.\de]+))?$")
_EXTENDED = r'Timestep=(\d+)(?: Time=\S+)? pbc="[TF ]+" Lattice=".* Properties=species:S:1:pos:R:3'
LAMMPS_COMMENT = re.compile(f"{_PLAIN.pattern}|{_EXTENDED}")
#: For each key and column: the name that it gets, and what it measures.
_KEYS = {
    "Potential_energy": ("energy", "energy"),
    "Temperature": ("temp", "temperature"),
    "Stress": ("stress", "pressure"),
}
_COLUMNS = {
    "forces": ("forces", "force"),
    "vel": ("vel", "velocity"),
    "mass": ("masses", "mass"),
}
_DEPENDS_ON_STYLE = {"vel": "velocities", "forces": "forces", "Potential_energy": "energies"}
# Six decimals of a second say nothing.
_IN_SECONDS = ("si", "cgs")


def plain_header(line: str) -> Comment | None:
    """The comment of `dump xyz`, with the keys that `dump extxyz` has for the same."""
    if (found := _PLAIN.match(line)) is None:
        return None
    step, time = found.groups()
    return Comment({"Timestep": int(step)} | ({"Time": float(time)} if time else {}))


class LammpsDump:
    def __init__(self, source: Source, comments: Iterable[str]) -> None:
        self._name, self._job, self._comments = source.name, source.job, comments

    @functools.cached_property
    def _style(self) -> str | None:
        return lammps.known_style(self._name, None, self._job)

    def units(self) -> Units:
        return lammps.stored_units(self._style)

    @functools.cached_property
    def _clock(self) -> DumpClock | None:
        if not self._job.lammps_logs:
            return None
        return DumpClock.of(self._name, history_of(self._job), self._job.notices, self._steps())

    def _steps(self) -> Iterator[int]:
        with contextlib.suppress(InputError, *READ_ERRORS):  # reading the frames reports it
            for found in filter(None, map(LAMMPS_COMMENT.match, self._comments)):
                yield int(found[1] or found[3])

    def convert(self, header: Comment, arrays: dict[str, Array]) -> None:
        """Give a frame's values their usual names, in the units that `units` gives."""
        info = header.info
        info["step"] = int(info.pop("Timestep"))
        if self._style is None:
            self._do_without_style({*info, *arrays})
        else:
            self._set_time(header)
        header.scale = self._scale("length")
        if header.cell is not None:
            header.cell = header.cell * header.scale
        if "Stress" in info:  # it is the pressure
            info["Stress"] = 0 - info["Stress"].reshape(3, 3)
        for values, names in ((info, _KEYS), (arrays, _COLUMNS)):
            for given, (name, quantity) in names.items():
                if given in values:
                    values[name] = values.pop(given) * self._scale(quantity)
        header.velocities = arrays.pop("vel", None)

    def _do_without_style(self, names: set[str]) -> None:
        if needed_for := [label for name, label in _DEPENDS_ON_STYLE.items() if name in names]:
            lammps.assumed_style(self._name, needed_for, self._job)
        if "Time" in names:
            self._job.notices.assumed(
                f"{self._name} does not give the unit of its times, so they are kept as the key "
                "Time; name the unit style with --lammps-units"
            )

    def _set_time(self, header: Comment) -> None:
        time = header.info.pop("Time", None)
        if time is None or self._style in _IN_SECONDS:
            time = self._clock.time_at(header.info["step"]) if self._clock else None
        if time is not None:
            header.time = float(time) * self._scale("time")
            if self._style != REDUCED:
                header.info |= {"time": header.time, "time_unit": "ps"}

    def _scale(self, quantity: str) -> float:
        if self._style is None or self._style == REDUCED:
            return 1.0
        return factor(lammps.unit_of(quantity, self._style), self.units().label(quantity)[0])
