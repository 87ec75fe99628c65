"""`--having`: keep the frames that hold certain things. It needs neither host."""

from __future__ import annotations

from collections.abc import Callable

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Filter
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.contract import Job, Source, Stream, StreamFrame

_COLUMNS = {"positions": ("x", "xyz"), "velocities": ("vx",), "forces": ("fx",)}


class Having(Filter):
    def __init__(self, request: Request, job: Job) -> None:
        super().__init__(request, job)
        given = "" if request.having is None else request.having
        names = given.split(",") if isinstance(given, str) else given
        self._wanted = sorted({name.strip().lower() for name in names})
        for name in self._wanted:
            if name not in _COLUMNS:
                raise InputError(f"--having cannot be {name!r}; {suggestion(name, _COLUMNS)}")

    def keeps(self, frame: StreamFrame) -> bool:
        return all(
            any(frame.parts.column(name) is not None for name in _COLUMNS[quantity])
            for quantity in self._wanted
        )

    def from_the_end(self, read: Callable[[slice], Stream], count: int, chosen: slice) -> slice:
        """The range that negative numbers pick, if they count only the frames that are kept.

        `read` gives frames by their numbers, of which there are `count`.
        """
        is_for_restart = "velocities" in self._wanted
        # A run cannot go on from velocities alone, so such frames count only if all are so.
        for wanted in [{*self._wanted, "positions"}] * is_for_restart + [set(self._wanted)]:
            self._wanted = sorted(wanted)
            if found := self._last_kept(read, count, -chosen.start)[chosen]:
                return slice(found[0], found[-1] + 1)
        raise InputError(f"--having: none of the {count} frames has {' and '.join(self._wanted)}")

    def _last_kept(self, read: Callable[[slice], Stream], count: int, enough: int) -> list[int]:
        """Goes back in ever longer stretches, since some inputs can only be read forwards."""
        found: list[int] = []
        end, length, is_cut = count, 1, False
        while end and len(found) < enough:
            start = max(0, end - length)
            try:
                numbered = enumerate(read(slice(start, end)), start)
                found[:0] = [number for number, frame in numbered if self._counts(frame)]
            except InputError:
                if end < count or not start:
                    raise
                is_cut = True
            end, length = start, 16 * length
        if is_cut:
            self.job.notices.assumed(
                f"the last frame, {count - 1}, is cut short and is passed over"
            )
        return found

    def _counts(self, frame: StreamFrame) -> bool:
        span = self.setting.steps.get("time")
        if isinstance(span, Filter) and "timestep" not in self.setting.steps:
            return self.keeps(frame) and span.keeps(frame)
        return self.keeps(frame)

    def none_kept(self, source: Source) -> str:
        return f"--having: none of the {self.seen} frames has {' and '.join(self._wanted)}"
