"""The units of files that simulation programs write."""

from __future__ import annotations

from molrec_bridge.formats.source import Job
from molrec_bridge.model.units import MDANALYSIS_UNITS, PRESETS

#: CHARMM's unit of time, in ps.
AKMA = 4.888821e-2


def unstated_units(name: str, job: Job) -> dict[str, str]:
    """The labels for numbers that a file gives without units: the user's, or else a guess."""
    job.consulted |= {"units", "lammps_units"}
    given = job.options.unit_labels() or PRESETS.get(job.lammps_units or "", {})
    if not given:
        job.notices.assumed(
            f"{name} has numbers without units, taken to be in Å, ps, kJ/mol, amu and e; "
            "say otherwise with --units, such as --units lj for reduced units"
        )
    labels = MDANALYSIS_UNITS | given
    energy, length = labels["energy"], labels["length"]
    return labels | {"force": f"{energy}/{length}", "pressure": f"{energy}/{length}^3"} | given
