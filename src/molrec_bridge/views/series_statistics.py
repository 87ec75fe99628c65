"""The mean, error, spread and drift of a series, as `gmx energy` defines them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from molrec_bridge.model import Array
from molrec_bridge.model.series import RUN, SUMS, Observable
from molrec_bridge.storage.seals import Document

_BLOCKS = 5
#: Of a fifth of the run. With a shorter block there is no estimate of the error.
_SHORTEST_BLOCK = 0.8


def series_statistics(observables: Mapping[str, Observable]) -> dict[str, Document]:
    """The figures of each series of single numbers. Values that are not finite take no part."""
    tables = [observables[name] for name in observables if name.startswith(SUMS)]
    found = {}
    for name in observables:
        series = observables[name]
        if series.time_dependent and series.values.ndim == 1 and series.values.dtype.kind in "biuf":
            found[name] = {"unit": series.unit} | _figures(series, _sums(name, series, tables))
    return found


def _sums(name: str, series: Observable, tables: list[Observable]) -> Array | None:
    """GROMACS's sums over the steps between the samples, if they cover just those steps."""
    run = series.extra.get(RUN)
    term = name.removesuffix(f" ({run})")
    for table in tables:
        terms = table.extra.get("terms", [])
        if term not in terms or table.extra.get(RUN) != run or series.steps is None:
            continue
        if table.steps is not None and np.array_equal(table.steps, series.steps):
            sums = np.array(table.values[:, terms.index(term)])
            # GROMACS leaves the sums of some terms at zero.
            if sums[sums[:, 0] > 1, 1].any():
                sums[0] = 1, series.values[0], 0  # what came before the first is outside the span
                return sums
    return None


def _figures(series: Observable, sums: Array | None) -> Document:
    values = series.values.astype(np.float64)
    rising = (c for c in (series.steps, series.times) if c is not None and (np.diff(c) > 0).all())
    clock = next(rising, np.arange(len(values)))
    ticks = middles = (clock - clock[:1]).astype(np.float64)
    if sums is None:
        sums = np.column_stack([np.ones(len(values)), values, np.zeros(len(values))])
    else:
        middles = ticks - (np.diff(ticks, prepend=-1) - 1) / 2
    kept = np.isfinite(sums).all(axis=1)
    (counts, totals, squares), ticks, middles = sums[kept].T, ticks[kept], middles[kept]
    figures: Document = {"samples": int(counts.sum())}
    figures |= dict.fromkeys(("mean", "error", "std", "drift"))
    if not kept.any():
        return figures
    mean = totals.sum() / counts.sum()
    deviations = totals / counts - mean
    variance = (squares.sum() + counts @ deviations**2) / counts.sum()
    figures |= {"mean": float(mean), "std": float(np.sqrt(variance))}
    if len(ticks) > 1:
        offsets = middles - np.average(middles, weights=counts)
        slope = (counts * offsets) @ deviations / (counts @ offsets**2)
        figures["drift"] = float(slope * (ticks[-1] - ticks[0]))
        # The first sample stands for one step, which counts for nothing on a clock of times.
        start = ticks[0] - (clock.dtype.kind != "f")
        figures["error"] = _block_error(ticks - start, counts, totals)
    return figures


def _block_error(ticks: Array, counts: Array, totals: Array) -> float | None:
    """The standard error of the means of five blocks, each ending at the sample nearest its end."""
    length = ticks[-1] / _BLOCKS
    bounds = ticks[-1] * np.arange(1, _BLOCKS + 1) / _BLOCKS
    ends = np.searchsorted((ticks[1:] + ticks[:-1]) / 2, bounds, side="right")
    if np.diff(ticks[ends], prepend=0).min() < _SHORTEST_BLOCK * length:
        return None
    starts = np.append(0, ends[:-1] + 1)
    means = np.add.reduceat(totals, starts) / np.add.reduceat(counts, starts)
    return float(means.std(ddof=1) / np.sqrt(_BLOCKS))
