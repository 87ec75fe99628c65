"""Which series are parts of one run, and which are of different runs and must stay apart."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from molrec_bridge.conversion.timeline import picoseconds
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import Source
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.series import unused_name
from molrec_bridge.model import Array
from molrec_bridge.model.series import RUN, STATE, Observable, continuing, is_numeric

# Replicas may start from one state, and have parted by then.
_FIRST_ROWS = 5
# Text has fewer digits than the same run's binary file.
_SAME_VALUE = 1e-5


class Piece(NamedTuple):
    """What one input has of an observable."""

    source: Source
    observable: Observable


@dataclass
class _Run:
    #: What tells its series from those of the first run, which has none.
    label: str
    #: By the name that the inputs have for a series: the name that it is stored under.
    names: dict[str, str] = field(default_factory=dict)
    pieces: list[tuple[str, Piece]] = field(default_factory=list)


class Runs:
    """Sorts the inputs into runs. The series of a later run get its file's name if they must.

    `is_restarted` says that frames were replaced, so that a new start replaces series too.
    """

    def __init__(self, sources: Sequence[Source], is_restarted: bool, notices: Notices) -> None:
        self._sources, self._is_restarted, self._notices = sources, is_restarted, notices
        self._runs = [_Run("")]

    def placed(
        self, source: Source, clocked: Mapping[str, Observable]
    ) -> dict[str, tuple[str, Observable]]:
        """For each series of an input: the name to store it under, and itself with its run."""
        # A record may hold several runs.
        by_label: dict[str, dict[str, str]] = {}
        for name, series in clocked.items():
            label = str(series.extra.get(RUN, ""))
            by_label.setdefault(label, {})[name.removesuffix(f" ({label})")] = name
        found = {}
        for label, names in sorted(by_label.items()):
            pieces = {own: Piece(source, clocked[name]) for own, name in names.items()}
            is_first = source is self._sources[0]
            run = self._new_run(label) if is_first and label else self._run_of(pieces, label)
            taken = {name for each in self._runs for name in each.names.values()}
            for own, piece in pieces.items():
                name = names[own] if is_first else own
                run.names.setdefault(own, f"{own} ({run.label})" if name in taken else name)
                run.pieces.append((own, piece))
                extra = piece.observable.extra | ({RUN: run.label} if run.label else {})
                found[names[own]] = run.names[own], replace(piece.observable, extra=extra)
        return found

    def _new_run(self, label: str) -> _Run:
        self._runs.append(_Run(unused_name(label, [run.label for run in self._runs])))
        return self._runs[-1]

    def _run_of(self, pieces: Mapping[str, Piece], label: str) -> _Run:
        source = next(iter(pieces.values())).source
        sharing = [
            (run, pairs)
            for run in self._runs
            if (pairs := [(old, pieces[name]) for name, old in run.pieces if name in pieces])
        ]
        if not sharing:
            return self._runs[0]
        possible = [(run, pairs) for run, pairs in sharing if not self._are_rivals(pairs)]
        for is_sign in (_takes_up, _is_in_same_folder):
            if len(possible) > 1:
                possible = [(run, pairs) for run, pairs in possible if is_sign(pairs)] or possible
        if len(possible) == 1:
            return possible[0][0]
        run = self._new_run(label or self._short_name(source))
        name = next(name for name in pieces if name in sharing[0][0].names)
        self._notices.assumed(
            f"{name!r} in {source.name} does not continue the observable of that name before it, "
            f"so it is stored as {f'{name} ({run.label})'!r}, and likewise any others"
        )
        return run

    def _short_name(self, source: Source) -> str:
        """The file's name, with as much of its folder as tells it from the other inputs."""
        path = os.path.abspath(source.name)
        base = os.path.basename(path)
        others = (os.path.abspath(other.name) for other in self._sources)
        alike = {other for other in others if os.path.basename(other) == base}
        return os.path.relpath(path, os.path.commonpath(alike)) if len(alike) > 1 else base

    def _are_rivals(self, pairs: Sequence[tuple[Piece, Piece]]) -> bool:
        """Whether a new input cannot be a part of the run that has the old pieces."""
        if not any(continuing(new.observable, old.observable) for old, new in pairs):
            return True
        ordered = (_in_order(old, new) for old, new in pairs)
        too_early = [pair for pair in ordered if _starts_too_early(*pair)]
        if too_early and not self._is_restarted and not _takes_up(too_early):
            return True
        for old, new in pairs:
            states = {piece.observable.extra.get(STATE) for piece in (old, new)} - {None}
            if len(states) > 1:
                return True
            if (clocks := _clocks(old, new)) is None:
                continue
            ours, theirs = clocks
            is_file = not any(isinstance(piece.source, RecordSource) for piece in (old, new))
            # Two kinds of file that cover one span, such as COLVAR and HILLS, are no restart.
            follows = ours[-1] <= theirs[0] and ours[-1] < theirs[-1]
            overlaps = not follows and ours[0] < theirs[-1]
            if is_file and old.source.format != new.source.format and overlaps:
                return True
            if _is_same_tick(ours[0], theirs[0]) and not self._is_restarted:
                rows = slice(min(len(ours), len(theirs), _FIRST_ROWS))
                if not _agree(old, rows, new, rows):
                    return True
        return False


def _clocks(old: Piece, new: Piece) -> tuple[Array, Array] | None:
    """The ticks of both on a clock that they share, if neither is empty."""
    ours, theirs = old.observable, new.observable
    if not len(ours.values) or not len(theirs.values):
        return None
    if ours.times is not None and theirs.times is not None:
        scale = picoseconds(new.source.units) / picoseconds(old.source.units)
        return ours.times, theirs.times * scale
    return None if ours.steps is None or theirs.steps is None else (ours.steps, theirs.steps)


def _is_same_tick(ticks: Array, tick: Array) -> Array:
    return np.asarray(np.isclose(ticks, tick, rtol=1e-9, atol=0))


def _agree(old: Piece, old_rows: slice | Array, new: Piece, new_rows: slice) -> bool:
    alike = continuing(new.observable, old.observable)
    if alike is None or not is_numeric(alike):
        return True  # they tell nothing
    ours, theirs = old.observable.values[old_rows], alike.values[new_rows]
    return np.allclose(ours, theirs, rtol=_SAME_VALUE, atol=0, equal_nan=True)


def _in_order(one: Piece, other: Piece) -> tuple[Piece, Piece]:
    """The one that starts earlier, and the other."""
    clocks = _clocks(one, other)
    return (other, one) if clocks and clocks[1][0] < clocks[0][0] else (one, other)


def _starts_too_early(earlier: Piece, later: Piece) -> bool:
    """Whether the later one starts inside the earlier, where no restart from a checkpoint would.

    Values cannot tell, since a restart with other random numbers has parted by its first sample.
    But checkpoints come at even intervals, so the last is in the second half of its part.
    """
    if (clocks := _clocks(earlier, later)) is None:
        return False
    first, last, start = clocks[0][0], clocks[0][-1], clocks[1][0]
    if _is_same_tick(np.array([first, last]), start).any() or start > last:
        return False
    steps = later.observable.steps
    is_new_run = steps is not None and steps[0] == 0
    return bool(is_new_run or start - first < last - start)


def _takes_up(pairs: Sequence[tuple[Piece, Piece]]) -> bool:
    """Whether the new input starts with a sample that the run has, as a restart does."""
    verdicts = []
    for old, new in pairs:
        if (clocks := _clocks(old, new)) and (rows := _is_same_tick(clocks[0], clocks[1][0])).any():
            verdicts.append(_agree(old, rows, new, slice(1)))
    # A restart does not repeat every term exactly, and some are the same in all runs.
    return sum(verdicts) > 0.75 * len(verdicts)


def _is_in_same_folder(pairs: Sequence[tuple[Piece, Piece]]) -> bool:
    folders = ([os.path.dirname(piece.source.name) for piece in pair] for pair in pairs)
    return any(old == new for old, new in folders)
