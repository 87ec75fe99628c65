"""The time and the step that GROMACS writes in the title of a GRO frame or a PDB model."""

from __future__ import annotations

import re


def clock_in(title: str) -> dict[str, float | int]:
    """What the title has of `time`, in ps, and `step`."""
    clock: dict[str, float | int] = {}
    if found := re.search(r"\bt=\s*(-?\d+\.?\d*(?:[eE][-+]?\d+)?)", title):
        clock["time"] = float(found[1])
    if found := re.search(r"\bstep=\s*(\d+)", title):
        clock["step"] = int(found[1])
    return clock
