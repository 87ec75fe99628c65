"""`--time`, which keeps a span of time, and `--timestep`, which gives times to steps."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Filter, Step
from molrec_bridge.conversion.timeline import picoseconds
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import ASE, Job, Source, Stream, StreamFrame
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.series import within
from molrec_bridge.model.units import REDUCED, Units, factor

_DURATION = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\W\d]*)\s*")


class Duration(NamedTuple):
    """Without a unit, it is in ps, or in the reduced time of an input that has that."""

    value: float
    unit: str = ""

    @classmethod
    def of(cls, given: object, flag: str) -> Duration:
        if isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given):
            return cls(float(given))
        match = _DURATION.fullmatch(given) if isinstance(given, str) else None
        if match is None:
            raise InputError(f"{flag} takes times such as 2fs, 500ps or 2.5ns, not {given!r}")
        unit = match[2].lower().replace("μ", "u")
        try:
            factor(unit or "ps", "ps")
        except InputError:
            raise InputError(f"{flag}: {match[2]!r} is not fs, ps, ns, us or s") from None
        return cls(float(match[1]), unit)

    def in_units(self, units: Units, name: str) -> float:
        label = units.label("time", "time")[0]
        if label != REDUCED:
            return self.value * factor(self.unit or "ps", label)
        if self.unit:
            raise InputError(f"{name} is in reduced units, so give its times without {self.unit}")
        return self.value


class TimeRange(Filter):
    def __init__(self, request: Request, job: Job) -> None:
        span = request.time
        self._earliest, self._latest = math.inf, -math.inf
        self.text = span if isinstance(span, str) else repr(span)
        ends: list[object] = [span]
        if isinstance(span, str):
            ends = [end.strip() or None for end in span.split(":")]
        elif isinstance(span, tuple | list):
            ends = list(span)
        if len(ends) not in (1, 2) or ends == [None]:
            raise InputError(f"--time takes a span such as 2ns:10ns or :500ps, not {self.text!r}")
        low, high = (None if e is None else Duration.of(e, "--time") for e in (ends[0], ends[-1]))
        if low and high:
            # In 2:10ns, both are in ns.
            low = Duration(low.value, low.unit or high.unit)
            high = Duration(high.value, high.unit or low.unit)
        self.low, self.high = low, high

    def bounds(self, units: Units, name: str) -> tuple[float, float]:
        low = self.low.in_units(units, name) if self.low else -math.inf
        high = self.high.in_units(units, name) if self.high else math.inf
        if low > high and not math.isclose(low, high):
            raise InputError(f"--time {self.text} ends before it starts")
        return low, high

    def around(self, clock_times: Array, source: Source) -> slice:
        """The least range of frames that holds the span, given the times of their `Clock`."""
        times = clock_times / picoseconds(source.units)
        inside = np.flatnonzero(within(times, *self.bounds(source.units, source.name))).tolist()
        if not inside:
            self._earliest, self._latest = times.min(), times.max()
            raise InputError(self.none_kept(source))
        # An end that is cut short has no time, and must not be passed over in silence.
        return slice(inside[0], inside[-1] + 1 if inside[-1] + 1 < len(times) else None)

    def keeps(self, frame: StreamFrame) -> bool:
        source, time = frame.source, frame.parts.state.time
        if time is None:
            raise InputError(
                f"--time needs times, and {source.name} has a frame without one; "
                "--timestep makes them from steps, and -n picks frames by number"
            )
        self._earliest, self._latest = min(self._earliest, time), max(self._latest, time)
        return bool(within(time, *self.bounds(source.units, source.name)))

    def none_kept(self, source: Source) -> str:
        return (
            f"--time {self.text} picks none of the frames, which go from {self._earliest:.7g} to "
            f"{self._latest:.7g} {source.units.label('time', 'time')[0]}"
        )


class Timestep(Step):
    picks_frames = True
    #: Whether any frame had another time before.
    changes_times = False

    def __init__(self, request: Request, job: Job) -> None:
        super().__init__(request, job)
        self.length = Duration.of(request.timestep, "--timestep")
        if self.length.value <= 0:
            raise InputError(f"--timestep must be more than zero, not {request.timestep!r}")
        self._step_at_zero = functools.cache(_step_at_zero)

    def time_at(self, step: int, source: Source) -> float:
        elapsed = step - self._step_at_zero(source)
        return elapsed * self.length.in_units(source.units, source.name)

    def __call__(self, stream: Stream) -> Stream:
        timed = super().__call__(stream)
        first = list(itertools.islice(timed, 2))
        states = [frame.parts.state for frame in first]
        interval = _interval(states[0], states[-1]) if first else None
        # A record numbers frames that come without steps, and so do MDAnalysis's writers.
        if self.changes_times and (states[-1].step or 0) - (states[0].step or 0) == 1:
            self.job.notices.assumed(
                f"--timestep replaces the times of {first[0].source.name}, whose steps go up by "
                "one and may only count its frames; if so, give the time between two frames"
            )
        for frame in itertools.chain(first, timed):
            if interval and "dt" in frame.parts.state.meta:
                frame.parts.state.meta = frame.parts.state.meta | {"dt": interval}
            yield frame

    def applied(self, source: Source, parts: Parts) -> Parts:
        state = parts.state
        if state.step is None:
            raise InputError(f"--timestep needs steps, and {source.name} has a frame without one")
        time = self.time_at(state.step, source)
        self.changes_times |= state.time is not None and not within(state.time, time, time)
        if source.host == ASE:
            return _with_time_in_info(parts, time, source)
        return Parts(parts.system, Frame.of(state.blocks, state.meta, state.box, state.step, time))


def _step_at_zero(source: Source) -> int:
    """VASP calls the structure that it starts from step 1, unless the frames are only counted."""
    engine = (source.method or {}).get("engine")
    is_vasp = isinstance(engine, Mapping) and engine.get("name") == "vasp"
    return int(is_vasp and bool(source.frame(0).state.step))


def _with_time_in_info(parts: Parts, time: float, source: Source) -> Parts:
    """A frame that was ASE's shows only the time that `atoms.info` had."""
    from molrec_bridge.ase.labelled import LabelledFrame

    labelled = LabelledFrame(parts)
    if labelled.has("time"):
        labelled.take("time")
    labelled.discard(["time_unit"], is_per_atom=False)
    labelled.set_clock("time", time, source.units.label("time", "time")[0])
    return labelled.parts()


def _interval(first: Frame, second: Frame) -> float | None:
    """MDAnalysis's `dt`, which is the time between two frames of the file that it first read."""
    if "dt" not in first.meta or first.time is None or second.time is None:
        return None
    from molrec_bridge.mdanalysis.fields import SOURCE_FRAME

    stride = second.meta.get(SOURCE_FRAME, 1) - first.meta.get(SOURCE_FRAME, 0)
    return abs((second.time - first.time) / (stride or 1))
