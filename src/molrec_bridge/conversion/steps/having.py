"""`--having`: keep the frames that hold certain things. It needs neither host."""

from __future__ import annotations

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Filter
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.contract import Job, Source, StreamFrame

_COLUMNS = {"positions": ("x", "xyz"), "velocities": ("vx",), "forces": ("fx",)}


class Having(Filter):
    def __init__(self, request: Request, job: Job) -> None:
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

    def none_kept(self, source: Source) -> str:
        return f"--having: none of the {self.seen} frames has {' and '.join(self._wanted)}"
