"""Sources whose frames a Universe should show as MDAnalysis's own readers would."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from molrec_bridge.formats.source import Job, Source, mismatch
from molrec_bridge.mdanalysis import fields
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.record.host import MDANALYSIS


class TimestepSource(Source):
    """An input whose frames have the fields and the units of MDAnalysis."""

    host = MDANALYSIS.module
    units = MDANALYSIS.units


def unnamed_atoms(count: int, expected: int | None, name: str, job: Job) -> Frame:
    """The `system` of a file with `count` atoms that says nothing else about them."""
    if count < 0:
        raise ValueError(f"it gives {count} as its number of atoms")
    job.check_rows(count, name)
    if expected not in (None, count):
        raise mismatch(name, count, expected or 0)
    return Frame({"atoms": Block(count=count)})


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
