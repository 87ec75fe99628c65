"""What the readers of simulation programs' files share."""

from __future__ import annotations

from collections.abc import Mapping

from molrec_bridge.conversion.source import Job, mismatch
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.units import MDANALYSIS_UNITS, PRESETS


def unnamed_atoms(count: int, expected: int | None, name: str, job: Job) -> Frame:
    """The `system` of a file with `count` atoms that says nothing else about them."""
    if count < 0:
        raise ValueError(f"it gives {count} as its number of atoms")
    job.options.limits.check("rows", count, f"{name}: a frame")
    if expected not in (None, count):
        raise mismatch(name, count, expected or 0)
    return Frame({"atoms": Block(count=count)})


def method_of(
    engine: str, version: str | None = None, parameters: Mapping[str, object] | None = None
) -> dict[str, object]:
    """The `method` document of a run with a classical force field."""
    document: dict[str, object] = {
        "type": "classical",
        "description": f"Simulation with {engine}",
        "engine": {"name": engine} | ({"version": version} if version else {}),
    }
    return document | ({"parameters": dict(parameters)} if parameters else {})


def unstated_units(name: str, job: Job) -> dict[str, str]:
    """The labels for numbers that a file gives without units: the user's, or else a guess."""
    given = job.options.unit_labels() or PRESETS.get(job.lammps_units or "", {})
    if not given:
        job.notices.assumed(
            f"{name} states no units, so its numbers are taken to be in Å, ps, kJ/mol, amu and e; "
            "say otherwise with --units, such as --units lj for reduced units"
        )
    labels = MDANALYSIS_UNITS | given
    energy, length = labels["energy"], labels["length"]
    return labels | {"force": f"{energy}/{length}", "pressure": f"{energy}/{length}^3"} | given
