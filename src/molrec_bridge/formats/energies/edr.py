"""GROMACS energy files, through pyedr."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from array import array
from dataclasses import dataclass, field

import numpy as np

# pyedr's public functions give no steps, and pass over a cut end in silence.
from pyedr.pyedr import EDRFile

from molrec_bridge.errors import InputError
from molrec_bridge.formats.energies.series import EnergySource, series, unused_name
from molrec_bridge.formats.method_document import method_document
from molrec_bridge.formats.source import Job
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units

_PYEDR_ERRORS = (EOFError, ValueError, RuntimeError, AssertionError, ArithmeticError, IndexError)


class EdrSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        try:
            self._energies = energies = _read(plain_copy(path, job)[0])
        except _PYEDR_ERRORS as error:
            raise InputError(
                f"{name} does not begin with the list of terms that a GROMACS energy file has"
            ) from error
        if not energies.times:
            raise InputError(f"{name} has no whole frame of energies")
        end = f"{energies.times[-1]:g} ps"
        if energies.is_damaged:
            job.notices.lost(f"{name} is damaged after {end}; its series end there")
        elif energies.is_cut:
            self._announce_cut(end)
        if energies.has_blocks:
            job.notices.lost(
                f"{name}: its blocks of restraint or free-energy data are not read; "
                "gmx energy and gmx nmr write them as .xvg files, which are"
            )
        self.method = method_document("GROMACS")

    def observables(self) -> dict[str, Observable]:
        energies = self._energies
        times, steps = np.array(energies.times), np.array(energies.steps)
        columns = np.reshape(energies.values, (len(times), -1)).T
        found: dict[str, Observable] = {}
        for (term, unit), values in zip(energies.terms, columns, strict=True):
            found[unused_name(term, found)] = series(
                values, f"GROMACS energy term {term}", unit, times=times, steps=steps
            )
        return found


@dataclass
class _Energies:
    #: The name and unit of each.
    terms: list[tuple[str, str]]
    values: array[float] = field(default_factory=lambda: array("d"))
    times: list[float] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    has_blocks: bool = False
    is_cut: bool = False
    is_damaged: bool = False


def _read(path: str) -> _Energies:
    # pyedr prints when it meets damage, and warns of old versions that it reads well.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Note: enx file_version")
        file = EDRFile(path)
        energies = _Energies([(term.name, term.unit) for term in file.nms])
        end_of_whole_frames = file.data.get_position()
        try:
            for frame in file:
                if len(frame.ener) not in (0, len(energies.terms)):
                    raise ValueError("the frame has other terms than the file")
                if frame.ener:
                    energies.values.extend(term.e for term in frame.ener)
                    energies.times.append(frame.t)
                    energies.steps.append(frame.step)
                energies.has_blocks |= bool(frame.block)
                end_of_whole_frames = file.data.get_position()
        except _PYEDR_ERRORS:
            energies.is_damaged = True
    energies.is_cut = end_of_whole_frames < os.path.getsize(path)
    return energies
