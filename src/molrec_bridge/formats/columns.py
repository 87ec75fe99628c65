"""Observables side by side as the columns of one table, which is how they are exported."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.model.series import Observable

#: A key of `Observable.extra`: this array is what the others of its file are plotted along.
ABSCISSA = "is_abscissa"
_CELLS_AT_ONCE = 100_000


class Column(NamedTuple):
    name: str
    unit: str | None
    values: Array
    #: For each row of the table, its place in `values`, or -1 if it has none.
    places: Array

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


class Columns:
    """A row for each instant that any series has. An array gives a column for each component."""

    def __init__(self, observables: Mapping[str, Observable], time_unit: str) -> None:
        every = list(observables.values())
        clocks = {
            ("Time", time_unit): [_decimal(e.times) for e in every if e.times is not None],
            ("Step", None): [each.steps for each in every if each.steps is not None],
        }
        shared = {title: ticks for title, ticks in clocks.items() if len(ticks) == len(every)}
        if any(clocks.values()) and not shared:
            raise InputError(
                "these observables share neither times nor steps, so they cannot be one table; "
                "choose some with --observables, or make times of steps with --timestep"
            )
        numbers = [np.arange(len(np.atleast_1d(each.values))) for each in every]
        places = _places(next(iter(shared.values()), numbers))
        #: The times and the steps, as far as all the series have them and agree.
        self.clock: list[Column] = []
        for (name, unit), ticks in shared.items():
            merged = np.zeros(len(places[0]), np.result_type(*ticks))
            placed = [(at >= 0, own[at[at >= 0]]) for own, at in zip(ticks, places, strict=True)]
            for rows, values in placed:
                merged[rows] = values
            agree = (np.array_equal(merged[rows], values) for rows, values in placed)
            if not self.clock or all(agree):
                self.clock.append(Column(name, unit, merged, np.arange(len(merged))))
        self.columns: list[Column] = []
        for (name, each), at in zip(observables.items(), places, strict=True):
            values = np.atleast_1d(each.values)
            values = values.astype(np.int8) if values.dtype == bool else values
            for index in np.ndindex(values.shape[1:]):
                component = "".join(f"[{number}]" for number in index)
                self.columns.append(Column(name + component, each.unit, values[:, *index], at))

    @staticmethod
    def rows(columns: Sequence[Column], missing: str) -> Iterator[Sequence[str]]:
        """Each number in the shortest form that reads back as itself."""
        size = max(1, _CELLS_AT_ONCE // len(columns))
        for start in range(0, len(columns[0].places), size):
            texts = []
            for column in columns:
                at = column.places[start : start + size]
                texts.append(np.where(at < 0, missing, column.values[at].astype(str)).tolist())
            yield from zip(*texts, strict=True)


def _decimal(times: Array) -> Array:
    """Times that were stored in single precision, as in XTC, as the decimals they stand for."""
    with np.errstate(over="ignore"):
        single = times.astype(np.float32)
    return single.astype(str).astype(np.float64) if np.array_equal(single, times) else times


def _places(clocks: Sequence[Array]) -> list[Array]:
    """For each series, the `Column.places` on the union of the clocks."""
    if all(np.array_equal(clock, clocks[0]) for clock in clocks):
        return [np.arange(len(clocks[0]))] * len(clocks)
    keys = []
    for clock in clocks:
        # Programs differ in the last bits of a time. A tick that repeats gets a row each time.
        ticks = np.round(clock, 9)
        order = np.argsort(ticks, kind="stable")
        repeats = np.empty(len(ticks))
        repeats[order] = np.arange(len(ticks)) - np.searchsorted(ticks[order], ticks[order])
        keys.append(ticks + 1j * repeats)
    union = np.unique(np.concatenate(keys))
    places = [np.full(len(union), -1) for _ in keys]
    for at, own in zip(places, keys, strict=True):
        at[np.searchsorted(union, own)] = np.arange(len(own))
    return places
