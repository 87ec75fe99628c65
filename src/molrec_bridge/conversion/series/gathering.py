"""Which observables the output gets, and from which inputs."""

from __future__ import annotations

import os
from dataclasses import replace
from enum import Enum

import numpy as np

from molrec_bridge.conversion.plan import Run
from molrec_bridge.conversion.series import outdated
from molrec_bridge.conversion.series.clocked import ClockedSeries, Piece
from molrec_bridge.conversion.series.following import aligned
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.source import Source
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import Units, factor


class Kind(Enum):
    CLOCKED = "has times or steps of its own"
    FOLLOWING = "has a row for each frame"
    UNALIGNED = "depends on time, but nothing says how"
    FIXED = "does not depend on time"


def kinds_in(source: Source) -> dict[str, Kind]:
    """The observables of an input. The values of a record's are not read for this."""
    if not isinstance(source, RecordSource):
        return {
            name: Kind.FIXED if each.times is None and each.steps is None else Kind.CLOCKED
            for name, each in source.observables().items()
        }
    section = source.observables()
    kinds = dict.fromkeys(section, Kind.FIXED)
    kinds |= dict.fromkeys(section.with_own_clock(), Kind.CLOCKED)
    for name, rows in section.without_clock().items():
        kinds[name] = Kind.FOLLOWING if rows == source.length else Kind.UNALIGNED
    return kinds


class Gathering:
    """The observables to write, once the frames of `run` have been.

    `base` is the record whose observables the output has already: the one that it continues, or
    is a copy of. `units` are the output's.
    """

    def __init__(self, run: Run, base: RecordSource | None, units: Units, notices: Notices) -> None:
        self._run, self._base, self._notices = run, base, notices
        self.clocked = ClockedSeries(run, units, notices)
        self._groups: dict[str, tuple[Kind, list[Piece]]] = {}
        self._staying: set[str] = set()
        others = [source for source in run.inputs.sources if source is not base]
        kinds = {source: kinds_in(source) for source in ([base] if base else []) + others}
        given = {name for source in others for name in kinds[source]}
        for source, own in kinds.items():
            found = source.observables()
            for name, kind in own.items():
                if source is base and name not in given and self._stays(source, name, kind):
                    self._staying.add(name)
                elif source is base or not self._is_about_another_record(source, name, kind):
                    self._add(name, kind, Piece(source, found[name]))

    def _stays(self, base: Source, name: str, kind: Kind) -> bool:
        """Whether an observable that only the base has is right as it is."""
        run = self._run
        if base is run.continued:
            return kind != Kind.FOLLOWING or run.continuation is None
        if kind == Kind.UNALIGNED and not run.keeps_every_frame:
            self._notices.lost(
                f"{base.name}: the observable {name!r} has no value for each frame, so it is kept "
                "whole, and does not follow the frames chosen"
            )
        if kind in (Kind.UNALIGNED, Kind.FIXED):
            return True
        return run.keeps_every_frame and len(run.inputs.with_frames) == 1

    def _is_about_another_record(self, source: Source, name: str, kind: Kind) -> bool:
        """A result of all the frames of one record is not true of a merged one."""
        if not isinstance(source, RecordSource) or kind in (Kind.CLOCKED, Kind.FOLLOWING):
            return False
        self._notices.lost(
            f"the observable {name!r} of {source.name} is left behind, as it does not follow the "
            "frames and has no clock of its own"
        )
        return True

    def _add(self, name: str, kind: Kind, piece: Piece) -> None:
        own_name = name
        while name in self._groups or name in self._staying:
            known_kind, pieces = self._groups.get(name, (None, []))
            if known_kind == kind and (alike := _made_like(piece, pieces[0], kind)):
                pieces.append(alike)
                return
            name = f"{name} ({os.path.basename(piece.source.name)})"
        if name != own_name:
            self._notices.assumed(
                f"{own_name!r} in {piece.source.name} does not continue the observable of that "
                f"name before it, so it is stored as {name!r}"
            )
        self._groups[name] = kind, [piece]

    def observables(self) -> dict[str, Observable]:
        found = {}
        for name, (kind, pieces) in self._groups.items():
            if kind == Kind.CLOCKED:
                found[name] = self.clocked.joined(name, pieces)
            elif kind == Kind.FOLLOWING:
                found[name] = aligned(name, pieces, self._run, self._notices)
            elif pieces[0].source is not self._base:
                found[name] = pieces[0].observable
        is_empty = not any(np.size(observable.values) for observable in found.values())
        if is_empty and "time" in self._run.steps and not self._run.inputs.with_frames:
            raise InputError("--time picks none of the samples")
        self._warn_of_outdated()
        return found

    def _warn_of_outdated(self) -> None:
        run = self._run
        if run.continued is not None:
            outdated.warn_of_replaced_frames(run, run.continued, self._staying, self._notices)
        for source in run.inputs.sources:
            outdated.warn_of_changed_atoms(run, source, self._notices)

    def count_from_inputs(self) -> int:
        if self._base is not self._run.continued:
            return len(self._groups) + len(self._staying)
        groups = (pieces for _, pieces in self._groups.values())
        return sum(pieces[-1].source is not self._base for pieces in groups)


def _made_like(piece: Piece, first: Piece, kind: Kind) -> Piece | None:
    """The piece in the unit of the first, or None if the two cannot be one series."""
    ours, theirs = piece.observable, first.observable
    values, model = np.asarray(ours.values), np.asarray(theirs.values)
    is_numeric = values.dtype.kind in "biufc"
    if kind not in (Kind.CLOCKED, Kind.FOLLOWING) or values.shape[1:] != model.shape[1:]:
        return None
    if is_numeric != (model.dtype.kind in "biufc"):
        return None
    if ours.unit == theirs.unit:
        return piece
    if not (ours.unit and theirs.unit and is_numeric):
        return None
    try:
        scale = factor(ours.unit, theirs.unit)
    except InputError:
        return None
    return Piece(piece.source, replace(ours, values=values * scale, unit=theirs.unit))
