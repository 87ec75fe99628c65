"""`--having`: keep the frames that hold certain things."""

from __future__ import annotations

from collections.abc import Iterable

from molrec_bridge.conversion.steps.step import Step
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.source import Job, Stream
from molrec_bridge.model import Parts

_COLUMNS = {"positions": ("x", "xyz"), "velocities": ("vx",), "forces": ("fx",)}


def _held_by(parts: Parts) -> set[str]:
    """Which of positions, velocities and forces a frame has."""
    return {
        quantity
        for quantity, names in _COLUMNS.items()
        if any(parts.column(name) is not None for name in names)
    }


class Having(Step):
    picks_frames = True

    def __init__(self, wanted: str | Iterable[str], job: Job) -> None:
        names = wanted.split(",") if isinstance(wanted, str) else wanted
        self._wanted = {name.strip().lower() for name in names}
        if unknown := self._wanted - _COLUMNS.keys():
            name = min(unknown)
            raise InputError(f"--having cannot be {name!r}; {suggestion(name, _COLUMNS)}")

    def __call__(self, stream: Stream) -> Stream:
        seen = kept = 0
        for source, parts in stream:
            seen += 1
            if self._wanted <= _held_by(parts):
                kept += 1
                yield source, parts
        if seen and not kept:
            wanted = " and ".join(sorted(self._wanted))
            raise InputError(f"--having: none of the {seen} frames has {wanted}")
