"""Frames of our own readers that a Universe should show as MDAnalysis's readers would."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from molrec_bridge.mdanalysis import fields
from molrec_bridge.model import Frame
from molrec_bridge.model.tagged import PLAIN


def as_timestep(state: Frame, number: int, columns: Mapping[str, str] | None = None) -> Frame:
    """Mark frame `number` of a file as the MDAnalysis adapter would.

    A Universe then has its clock in `ts.data`, and `columns` there under the keys given.
    """
    clock = {"step": state.step, "dt": state.meta.get("dt"), "time": state.time}
    listed = [(key, key, "clock:") for key, value in clock.items() if value is not None]
    listed += [(key, column, "column:") for key, column in (columns or {}).items()]
    state.meta |= {fields.SOURCE_FRAME: number, fields.MANIFEST: _manifest(*listed)}
    return state


@functools.lru_cache
def _manifest(*listed: tuple[str, str, str]) -> str:
    return PLAIN.dumps([list(entry) for entry in listed])
