"""What a set of structures is made of, and how its labels are spread."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import replace
from typing import Unpack

import numpy as np
from ase.data import chemical_symbols

from molrec_bridge.ase import fields
from molrec_bridge.ase.sets.chain import AtomsSource, Chain
from molrec_bridge.ase.sets.labels import GEOMETRY, FlatLabel, Lookup, digests_of
from molrec_bridge.ase.sets.query import Rows, single
from molrec_bridge.codec.contents import Contents
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import KEY_QUANTITIES, STEP_SCALARS
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import ASE_UNITS, REDUCED
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.sections.metrics import as_observables
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location, PathLike
from molrec_bridge.views.measures import (
    Compositions,
    fit_references,
    formulas,
    groups_by,
    ignoring_losses,
    squared_forces,
)
from molrec_bridge.views.series_statistics import series_statistics

_NOT_LABELS = {*GEOMETRY, "pbc", "natoms", "time_unit", fields.RELATIONS, fields.LABELS}
_NOT_LABELS |= {field.key for field in fields.FIELDS if field.is_identity}


def statistics(
    path: PathLike, by: str | None = None, **options: Unpack[OptionArguments]
) -> Document:
    """The figures of a record's frames, observables and metrics. With `by`, of each group too."""
    location, chosen = Location.of(path), Options.of(options)
    with contextlib.closing(read_contents(location, chosen)) as contents:
        metrics = {
            name: replace(metric, time_dependent=True)
            for name, metric in as_observables(contents).items()
        }
        observables = series_statistics(metrics | _keys_in_time(contents))
        observables |= series_statistics(contents.observables())
        has_series = "observables" in contents.sections or metrics
        if has_series and contents.frames_section() is None and not by:
            return {"path": location.name, "frames": 0, "observables": observables}
    source = AtomsSource(location, chosen, None)
    try:
        chain = Chain([source])
        groups = None if by is None else groups_by(chain, by)
        with ignoring_losses():
            survey = _Survey(chain)
    finally:
        source.frames.close()
    is_reduced = source.frames.units.is_reduced
    units = {name: REDUCED if is_reduced else ASE_UNITS[name] for name in ("energy", "force")}
    found = {"path": chain.name, "units": units} | survey.summary(np.arange(chain.length))
    found["observables"] = observables
    if groups is not None:
        found["by"] = by
        found["groups"] = [{"value": v} | survey.summary(frames) for v, frames in groups.items()]
    return found


def _keys_in_time(contents: Contents) -> dict[str, Observable]:
    """The energies, temperature and such that the frames of a run have with them."""
    reader = contents.sequence() if contents.frames_section() == "trajectory" else None
    if reader is None or reader.layout.times is None:
        return {}
    frames, units, found = np.arange(reader.length), contents.units(), {}
    times = reader.layout.times.at_all(frames)
    for key in sorted(STEP_SCALARS.intersection(reader.key_names())):
        values = np.ma.filled(reader.values(frames, key), np.nan)
        unit = units.stated(KEY_QUANTITIES.get(key), key)
        found[key] = Observable(values, key, unit, True, times=times)
    return found


def _label_names(chain: Chain) -> list[str]:
    """What says what the atoms are is no label. Energy and forces are counted even if absent."""
    system = chain.sources[0].frames.system
    lasting = {*columns_of(system), *(system or ())}
    others = chain.known_names - _NOT_LABELS - lasting - {"energy", "forces"}
    return ["energy", "forces", *sorted(others)]


class _Survey:
    """A few numbers for each frame, from one pass over the record."""

    def __init__(self, chain: Chain) -> None:
        self._length = length = chain.length
        self._natoms = np.zeros(length, np.int64)
        self._energies, self._force_squares, self._largest_forces = np.full((3, length), np.nan)
        self._has = {name: np.zeros(length, bool) for name in _label_names(chain)}
        self._is_not_finite: dict[str, Array] = {}
        self._is_repeat = np.zeros(length, bool)
        compositions, digests = Compositions(length), np.zeros(length, "V16")
        lookups: tuple[Lookup, ...] = tuple((name, None) for name in (*self._has, *GEOMETRY))
        for rows in chain.rows(range(length), lookups):
            self._note_labels(rows)
            self._note_values(rows)
            compositions.add(rows)
            if ("positions", None) in rows.group.labels:
                digests[rows.group.slots] = digests_of(rows.group)
                self._is_repeat[rows.group.slots] = True
        self._compositions = compositions.table()
        self._formulas = np.array(formulas(self._compositions), object)
        # Of the frames that have positions, all but the first with each digest.
        self._is_repeat[np.unique(digests, return_index=True)[1]] = False

    def _note_labels(self, rows: Rows) -> None:
        slots = rows.group.slots
        for (name, _), label in rows.group.labels.items():
            if name in self._has:
                self._has[name][slots] = True
            if (is_bad := _not_finite(rows, label)) is not None:
                if name not in self._is_not_finite:
                    self._is_not_finite[name] = np.zeros(self._length, bool)
                self._is_not_finite[name][slots] = is_bad

    def _note_values(self, rows: Rows) -> None:
        slots = rows.group.slots
        self._natoms[slots] = rows.group.counts
        if (energies := single(rows, "energy")) is not None:
            self._energies[slots] = energies
        if (squares := squared_forces(rows)) is not None:
            self._force_squares[slots] = rows.reduced(np.add, squares, np.nan)
            self._largest_forces[slots] = np.sqrt(rows.reduced(np.maximum, squares, np.nan))

    def summary(self, frames: Array) -> Document:
        """Frames whose energy or forces are not finite take no part in the figures for those."""
        natoms, energies = self._natoms[frames], self._energies[frames]
        has = {name: int(flags[frames].sum()) for name, flags in self._has.items()}
        bad = {name: int(flags[frames].sum()) for name, flags in self._is_not_finite.items()}
        return {
            "frames": len(frames),
            "atoms": int(natoms.sum()),
            "natoms": _spread(natoms),
            "elements": self._elements(frames),
            "formulas": dict(Counter(self._formulas[frames].tolist()).most_common()),
            "labels": {name: n for name, n in has.items() if n or name in ("energy", "forces")},
            "energy_per_atom": _spread(energies / np.where(natoms, natoms, np.nan)),
            "forces": self._forces(frames),
            "reference_energies": self._references(frames),
            "repeats": int(self._is_repeat[frames].sum()),
            "not_finite": {name: count for name, count in sorted(bad.items()) if count},
        }

    def _elements(self, frames: Array) -> Document:
        table = self._compositions[frames]
        having, atoms = np.bincount(table.indices), np.bincount(table.indices, table.data)
        return {
            chemical_symbols[number]: {"frames": int(having[number]), "atoms": int(atoms[number])}
            for number in np.flatnonzero(having)
        }

    def _forces(self, frames: Array) -> Document | None:
        frames = frames[np.isfinite(self._force_squares[frames])]
        if not len(frames):
            return None
        components = 3 * self._natoms[frames].sum()
        worst = int(frames[self._largest_forces[frames].argmax()])
        return {
            "rms": float(np.sqrt((self._force_squares[frames] / components).sum())),
            "max": float(self._largest_forces[worst]),
            "max_frame": worst,
        }

    def _references(self, frames: Array) -> Document | None:
        fit = fit_references(self._compositions[frames], self._energies[frames])
        if fit is None:
            return None
        return {
            "energies": fit.energies,
            "determined": None not in fit.energies.values(),
            "residual_rms": float(np.sqrt(np.nanmean(fit.residuals**2))),
        }


def _not_finite(rows: Rows, label: FlatLabel) -> Array | None:
    """Which frames have a NaN or an infinity in the label. None if none has."""
    values, is_per_atom = label
    if values.dtype.kind not in "fc":
        return None
    is_bad = ~np.ma.filled(np.isfinite(values), False)
    if not is_bad.any():
        return None
    bad_rows = np.asarray(is_bad.reshape(len(values), -1).any(axis=1))
    return rows.reduced(np.maximum, bad_rows, 0) > 0 if is_per_atom else bad_rows


def _spread(values: Array) -> Document | None:
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    return {
        "min": values.min().item(),
        "mean": float(values.mean()),
        "max": values.max().item(),
        "std": float(values.std()),
    }
