"""GROMACS energy files, through the class behind pyedr's public functions.

Those give no steps, and pass over a cut end in silence.
"""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from array import array
from dataclasses import dataclass, field

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Extra, Format
from molrec_bridge.formats.gromacs.dhdl import EdrBlocks
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.series import EnergySource, series, unused_name
from molrec_bridge.formats.text import decompressed
from molrec_bridge.model.series import SUMS, Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units

_PYEDR_ERRORS = (EOFError, ValueError, RuntimeError, AssertionError, ArithmeticError, IndexError)
_EDR_MAGIC = (-55555).to_bytes(4, "big", signed=True)
_SUMS_ARE = (
    "For each GROMACS energy term, over the steps since the sample before: "
    "the number of values, their sum, and the sum of their squared deviations"
)


class EdrSource(EnergySource):
    units = Units(MDANALYSIS_UNITS)

    def _set_up(self) -> None:
        try:
            self._energies = energies = _read(decompressed(self.path, self.job))
        except _PYEDR_ERRORS as error:
            raise InputError(
                f"{self.name} does not begin with the list of terms that a GROMACS energy file has"
            ) from error
        if not energies.times:
            raise InputError(f"{self.name} has no whole frame of energies")
        end = f"{energies.times[-1]:g} ps"
        if energies.is_damaged:
            self.job.notices.lost(f"{self.name} is damaged after {end}; its series end there")
        elif energies.is_cut:
            self._announce_cut(end)
        if energies.blocks.has_others:
            self.job.notices.lost(
                f"{self.name}: its blocks of restraint data, ΔH histograms or AWH are not read; "
                "gmx nmr, gmx energy and gmx awh write them as .xvg files, which are"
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
        if max(energies.counts) > 1:
            sums = np.reshape(energies.sums, (len(times), -1, 2))
            counts = np.broadcast_to(np.reshape(energies.counts, (-1, 1, 1)), (*sums.shape[:2], 1))
            table = series(np.dstack([counts, sums]), _SUMS_ARE, None, times=times, steps=steps)
            table.extra["terms"] = list(found)
            found[SUMS] = table
        for name, observable in energies.blocks.observables():
            found[unused_name(name, found)] = observable
        return found


@dataclass
class _Energies:
    #: The name and unit of each.
    terms: list[tuple[str, str]]
    values: array[float] = field(default_factory=lambda: array("d"))
    times: list[float] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    #: How many values mdrun has summed for each frame, and each term's two sums.
    counts: list[int] = field(default_factory=list)
    sums: array[float] = field(default_factory=lambda: array("d"))
    blocks: EdrBlocks = field(default_factory=EdrBlocks)
    is_cut: bool = False
    is_damaged: bool = False


def _read(path: str) -> _Energies:
    from pyedr.pyedr import EDRFile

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
                    energies.counts.append(max(1, frame.nsum))
                    for term in frame.ener:
                        energies.sums.extend(
                            (term.esum, term.eav) if frame.nsum > 1 else (term.e, 0)
                        )
                energies.blocks.add((b.id, [sub.val for sub in b.sub]) for b in frame.block)
                end_of_whole_frames = file.data.get_position()
        except _PYEDR_ERRORS:
            energies.is_damaged = True
    energies.is_cut = end_of_whole_frames < os.path.getsize(path)
    return energies


EDR = Format(
    OWN,
    "edr",
    "GROMACS energy file",
    suffixes=("edr",),
    recognises=lambda file: file.start.startswith(_EDR_MAGIC),
    reader=EdrSource,
    binary=True,
    extra=Extra("edr", "pyedr"),
    checked_against="`gmx energy`",
    checked_by="tests/engines/test_gromacs_energies.py::test_edr_and_xvg_agree_with_gmx_energy",
    note="Observables only.",
)
