"""The thermo output of LAMMPS, as series."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.energies.series import EnergySource, joined_clock, series, whole_lines
from molrec_bridge.formats.lammps import common as lammps
from molrec_bridge.formats.lammps.clock import History, Span, span_of_frames, spans_of
from molrec_bridge.formats.lammps.thermo import Log, Table
from molrec_bridge.formats.method_document import method_document
from molrec_bridge.formats.source import Job
from molrec_bridge.formats.text import READ_ERRORS
from molrec_bridge.model import Array
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import REDUCED, Units, factor

# By quantity, the keywords of `thermo_style` and the titles that LAMMPS prints for them.
_COLUMNS = {
    "energy": "pe ke etotal evdwl ecoul epair ebond eangle edihed eimp emol elong etail enthalpy "
    "ecouple econserve poteng kineng toteng e_vdwl e_coul e_pair e_bond e_angle e_dihed e_impro "
    "e_mol e_long e_tail",
    "temperature": "temp",
    "pressure": "press pxx pyy pzz pxy pxz pyz",
    "length": "lx ly lz xlo xhi ylo yhi zlo zhi xy xz yz xlat ylat zlat cella cellb cellc "
    "avecx avecy avecz bvecx bvecy bvecz cvecx cvecy cvecz",
    "volume": "vol volume",
    "density": "density",
    "force": "fmax fnorm",
    "time": "dt",
    "angle": "cellalpha cellbeta cellgamma",
    "processor time": "cpu cpuremain cpuleft",
}
_QUANTITIES = {word: quantity for quantity, words in _COLUMNS.items() for word in words.split()}
_FIXED_UNITS = {"angle": "degree", "processor time": "s"}


class _Piece(NamedTuple):
    """What one table adds to a series."""

    values: Array
    steps: Array | None
    times: Array | None
    keyword: str
    is_per_atom: bool


class LogSource(EnergySource):
    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        try:
            log = Log(whole_lines(path))
        except READ_ERRORS as error:
            raise InputError(f"{name} cannot be read as a LAMMPS log: {error}") from error
        if not log.tables:
            raise InputError(f"{name} has no thermo table: no run or minimization printed a row")
        if len(log.unit_styles) > 1:
            raise InputError(
                f"{name} has runs in {' and '.join(sorted(log.unit_styles))} units; "
                "split it, and convert each part by itself"
            )
        self.tables = log.tables
        steps = log.tables[-1].column("step")
        end = "its last whole row" if steps is None else f"step {steps[-1]:.0f}"
        if log.error:
            job.notices.lost(f"{name}: the run failed after {end} ({log.error[:200]})")
        elif log.is_cut:
            self._announce_cut(end)
        for style in log.unit_styles:
            lammps.share_style(name, style, job)
        job.lammps_logs.append(self)
        self.method = method_document("LAMMPS", log.settings.version, log.settings.parameters())

    # A restart's log seldom states its units, and an input that is opened later may.
    @functools.cached_property
    def units(self) -> Units:  # type: ignore[override]
        return lammps.stored_units(self.job.lammps_units)

    def observables(self) -> dict[str, Observable]:
        if lammps.known_style(self.name, None, self.job) is None:
            self.job.notices.lost(
                f"{self.name} does not state its unit style, so its series have no units or times; "
                "give it with --lammps-units (real, metal, lj, ...)"
            )
        spans = spans_of(history_of(self.job), self.job.notices)
        found = {}
        for suffix, tables in _stages(self.tables).items():
            for name, pieces in self._pieces(tables, spans).items():
                found[name + suffix] = self._series(name, pieces)
        return found

    def _pieces(self, tables: list[Table], spans: dict[Table, Span]) -> dict[str, list[_Piece]]:
        pieces: dict[str, list[_Piece]] = defaultdict(list)
        is_default_per_atom = self.job.lammps_units == REDUCED
        for table in tables:
            steps, times = table.column("step"), self._times(table, spans.get(table))
            is_per_atom = is_default_per_atom if table.is_per_atom is None else table.is_per_atom
            columns = zip(table.names, table.keywords, table.rows().T, strict=True)
            by_name = {
                name: _Piece(values, steps, times, keyword, is_per_atom)
                for name, keyword, values in columns
                if keyword not in ("step", "time")
            }
            for name, piece in by_name.items():
                pieces[name].append(piece)
        for name in list(pieces):
            self._part_by_norm(name, pieces)
        return pieces

    def _part_by_norm(self, name: str, pieces: dict[str, list[_Piece]]) -> None:
        """Totals and values per atom must not share a series."""
        per_atom = [piece for piece in pieces[name] if piece.is_per_atom]
        totals = [piece for piece in pieces[name] if not piece.is_per_atom]
        if not (per_atom and totals):
            return
        if _QUANTITIES.get(totals[0].keyword) == "energy":
            pieces[name], pieces[f"{name} (per atom)"] = totals, per_atom
        elif totals[0].keyword.startswith(("c_", "f_")):
            self.job.notices.assumed(
                f"{self.name}: thermo_modify norm changes between runs; {name} is kept as printed, "
                "so if it is extensive, some of it is per atom"
            )

    def _times(self, table: Table, span: Span | None) -> Array | None:
        style = self.job.lammps_units
        if style is None or table.is_minimization:
            return None
        times, steps = table.column("time"), table.column("step")
        if span is not None and steps is not None:
            times = span.first_time + (steps - span.first_step) * span.timestep
        scale = factor(lammps.unit_of("time", style), self.units.labels["time"])
        return None if times is None else times * scale

    def _series(self, name: str, pieces: list[_Piece]) -> Observable:
        style, first = self.job.lammps_units, pieces[0]
        quantity = _QUANTITIES.get(first.keyword, "")
        unit = _FIXED_UNITS.get(quantity)
        if quantity and style and not unit:
            unit = lammps.unit_of(quantity, style)
        description = f"LAMMPS thermo column {name}"
        if quantity == "energy" and first.is_per_atom:
            description, unit = f"{description}, per atom", unit and f"{unit}/atom"
        elif first.keyword.startswith(("c_", "f_")) and first.is_per_atom:
            description += ", per atom if it is extensive"
        kept = _without_closing_repeats(pieces)
        times = joined_clock([piece.times for piece in pieces])
        steps = joined_clock([piece.steps for piece in pieces])
        return series(
            np.concatenate([piece.values for piece in pieces])[kept],
            description,
            unit,
            times=None if times is None else times[kept],
            steps=None if steps is None else steps[kept],
        )


def history_of(job: Job) -> History:
    """The LAMMPS logs of the conversion, and the records that a dump has put among them."""
    history = History({}, [])
    for source in job.lammps_logs:
        if isinstance(source, LogSource):
            history.logs[source.name] = source.tables
        elif job.lammps_units and (span := span_of_frames(source, job.lammps_units)):
            history.recorded.append(span)
    return history


def _stages(tables: list[Table]) -> dict[str, list[Table]]:
    """The tables that share a clock, under the suffix for the names of their series.

    Minimizations are kept apart from dynamics, and so are runs between which the step was set
    back. The last dynamics, or else the last minimization, needs no suffix.
    """
    stages: dict[bool, list[list[Table]]] = {True: [], False: []}
    last_steps = {True: 0.0, False: 0.0}
    for table in tables:
        kind, steps = table.is_minimization, table.column("step")
        is_set_back = steps is not None and steps[0] < last_steps[kind] and not table.is_restart
        if is_set_back or not stages[kind]:
            stages[kind].append([])
        stages[kind][-1].append(table)
        last_steps[kind] = 0.0 if steps is None else steps[-1]
    named = {"": (stages[False] or stages[True]).pop()}
    for number, stage in enumerate(stages[False], 1):
        named[f" (stage {number})"] = stage
    for number, stage in enumerate(stages[True], 1):
        named[" (minimization)" if number == 1 else f" (minimization {number})"] = stage
    return named


def _without_closing_repeats(pieces: list[_Piece]) -> Array:
    """Which rows to keep. A run opens on the step that closed the one before, and wins it.

    A `run 0` replaces nothing, since a script may make many on one step, each in a new state.
    """
    masks = [np.ones(len(piece.values), bool) for piece in pieces]
    for mask, piece, following in zip(masks, pieces, pieces[1:], strict=False):
        if piece.steps is not None and following.steps is not None and len(following.steps) > 1:
            mask[-1] = piece.steps[-1] != following.steps[0]
    return np.concatenate(masks)
