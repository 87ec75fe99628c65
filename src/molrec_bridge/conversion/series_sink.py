"""Writing observables as a table, all or nothing."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from molrec_bridge.conversion.observables import OutputObservables
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.errors import InputError, RecordExistsError, suggestion
from molrec_bridge.formats.columns import ABSCISSA
from molrec_bridge.formats.contract import WHOLE
from molrec_bridge.formats.gromacs.dhdl import windows_in
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.text import open_bytes, split_compression
from molrec_bridge.model.quantities import KEY_QUANTITIES, is_private, unescaped
from molrec_bridge.model.series import SUMS, Observable, Ticks
from molrec_bridge.model.units import REDUCED, factor
from molrec_bridge.record.sections.metrics import as_observables
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import beside

# Not one in brackets, as in `ΔH λ to (0.5, 1.0)`.
_COMMA = re.compile(r",(?![^()]*\))")


class SeriesSink:
    """Frames are read only if the table depends on them."""

    observables = dropped_samples = 0

    def __init__(self, plan: Plan) -> None:
        self._plan, self._request, self._notices = plan, plan.request, plan.job.notices
        self._output, self.layout = plan.request.output.name, plan.request.target.name
        self._records = [s for s in plan.inputs.sources if isinstance(s, RecordSource)]
        self._units = (self._records or plan.inputs.sources)[0].units
        asked = plan.request.observables
        names = _COMMA.split(asked) if isinstance(asked, str) else asked or ()
        self._asked = [name.strip() for name in names]

    def write(self) -> None:
        output, writer = self._output, self._request.target.series_writer
        assert writer is not None
        destination = os.path.realpath(output)
        if os.path.isdir(destination):
            raise RecordExistsError(f"{output} is a directory, and is never replaced by a file")
        chosen = self._chosen(self._available())
        if not any(np.size(each.values) for each in chosen.values()):
            raise InputError(f"no sample is left for {output} in the span that was asked for")
        chosen = {name: each for name, each in chosen.items() if np.size(each.values)}
        unit = self._units.label("time", "time")[0]
        if unit != REDUCED:
            scale, unit = factor(unit, "ps"), "ps"
            for name, each in chosen.items():
                chosen[name] = replace(
                    each, times=None if each.times is None else each.times * scale
                )
        partial = beside(destination, "partial") + split_compression(output)[1]
        try:
            with files.reporting(output, "write it"):
                with io.TextIOWrapper(open_bytes(partial, "wb"), "utf-8", newline="") as stream:
                    writer(stream, chosen, unit)
                with open(partial, "rb") as written:
                    os.fsync(written.fileno())
                os.replace(partial, destination)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial)
        self.observables = len(chosen)

    def _available(self) -> dict[str, Observable]:
        """The observables and metrics, and the frames' own single values if those are wanted."""
        plan = self._plan
        base = self._records[0] if self._records else None
        metrics = as_observables(base.contents) if base else {}
        ticks, of_frames = self._read_frames() if self._needs_frames(metrics) else (None, {})
        output = OutputObservables(plan, base, self._units, self._notices)
        found = output.staying() | output.observables()
        for name, each in found.items():
            has_clock = each.times is not None or each.steps is not None
            if ticks and each.time_dependent and not has_clock and len(each.values) == plan.count:
                found[name] = replace(each, times=ticks.times, steps=ticks.steps)
        self.dropped_samples = output.clocked.dropped
        for name, metric in metrics.items():
            assert base is not None
            found.setdefault(name, output.clocked.cut(name, base, metric))
        has_series = any(map(_is_series, found.values()))
        return of_frames | found if self._asked or not has_series else found

    def _needs_frames(self, metrics: dict[str, Observable]) -> bool:
        plan = self._plan
        if not any(source.length != 0 for source in plan.inputs.with_frames):
            return False
        if plan.request.frames != WHOLE or plan.steps.keys() - {"time", "timestep"}:
            return True
        given = {n: o for source in plan.inputs.sources for n, o in source.observables().items()}
        known = given.keys() | metrics.keys() | windows_in(given).keys()
        series = [each for each in (metrics | given).values() if _is_series(each)]
        return not series or not known >= set(self._asked) or any(s.times is None for s in series)

    def _read_frames(self) -> tuple[Ticks, dict[str, Observable]]:
        times, steps = [], []
        rows: dict[str, dict[int, float]] = defaultdict(dict)
        units: dict[str, str | None] = {}
        for number, (source, (_, state), _) in enumerate(self._plan.frames()):
            scale = factor(*(u.label("time", "time")[0] for u in (source.units, self._units)))
            times.append(state.time and state.time * scale)
            steps.append(state.step)
            for key, value in state.meta.items():
                if unescaped(key) == "time" and state.time is not None:
                    continue  # ASE's own copy of the clock
                if isinstance(value, float | np.floating) and not is_private(key):
                    unit = source.units.stated(KEY_QUANTITIES.get(key), key)
                    first = units.setdefault(key, unit)
                    rows[key][number] = float(value) * (
                        factor(unit, first) if unit and first else 1
                    )
        ticks = Ticks.of(times, steps)
        found = {}
        for key, values in rows.items():
            at = np.array(list(values))
            own_times, own_steps = (None if clock is None else clock[at] for clock in ticks)
            found[key] = Observable(
                np.array(list(values.values())),
                key,
                units[key],
                True,
                times=own_times,
                steps=own_steps,
            )
        return ticks, found

    def _chosen(self, found: dict[str, Observable]) -> dict[str, Observable]:
        windows, source = windows_in(found), self._plan.inputs.sources[0].name
        numeric = [name for name in found if np.asarray(found[name].values).dtype.kind in "biuf"]
        names: list[str] = []
        for name in self._asked:
            if name not in found and name not in windows:
                known = [*found, *windows]
                raise InputError(f"{source} has no observable {name!r}; {suggestion(name, known)}")
            if name in found and name not in numeric:
                raise InputError(f"the observable {name!r} does not hold real numbers")
            names += [name] if name in found else windows[name]
        if not numeric:
            raise InputError(f"{source} has no observables to write to {self._output}")
        return {name: found[name] for name in names or self._by_default(found, numeric, windows)}

    def _by_default(
        self, found: dict[str, Observable], numeric: list[str], windows: dict[str, list[str]]
    ) -> list[str]:
        """All series, or else all plain arrays. A λ window needs an .xvg file to itself."""
        names = [name for name in numeric if _is_series(found[name])] or numeric
        names = [name for name in names if not name.startswith(SUMS)]
        names.sort(key=lambda name: ABSCISSA not in found[name].extra)
        remedy = "--observables chooses them"
        if windows and self.layout == "xvg":
            in_windows = {name for columns in windows.values() for name in columns}
            names = [name for name in names if name not in in_windows]
            remedy = f"--observables chooses them, and takes {' or '.join(windows)} for a λ window"
            if not names or "dhdl" in os.path.basename(self._output).lower():
                if len(windows) > 1:
                    raise InputError(f"a dhdl file holds one λ window of the several; {remedy}")
                return windows["dhdl"]
        if left := [name for name in found if name not in names and not name.startswith(SUMS)]:
            listed = ", ".join(map(repr, left[:3])) + ", ..." * (len(left) > 3)
            self._notices.lost(f"{self._output} does not hold {listed}; {remedy}")
        return names


def _is_series(observable: Observable) -> bool:
    return observable.time_dependent or observable.steps is not None
