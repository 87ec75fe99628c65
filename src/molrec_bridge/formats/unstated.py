"""What a trajectory does not say is left unsaid, unless the user or a log says it."""

from __future__ import annotations

import numpy as np

from molrec_bridge.formats.contract import Job, Source
from molrec_bridge.formats.lammps.log import DumpClock, history_of
from molrec_bridge.model import Array
from molrec_bridge.model.units import PRESETS, factor


def running(clock: Array) -> Array | None:
    """Steps or times, unless they are all zero, as programs write them that know none."""
    return clock if len(clock) < 2 or clock.any() else None


def lammps_times(source: Source, steps: Array, stated: Array | None) -> Array | None:
    """The times of a binary dump, in its source's units: those of its log, if that is given.

    What LAMMPS has `stated` is each step times one timestep, even if the run had others before.
    """
    job = source.job
    if not (job.lammps_logs and job.lammps_units):
        return stated
    if (clock := DumpClock.of(source.name, history_of(job), job.notices, steps)) is None:
        return None
    scale = factor(PRESETS[job.lammps_units]["time"], source.units["time"])
    return np.array([clock.time_at(step) for step in steps.tolist()]) * scale


def given_units(name: str, job: Job) -> dict[str, str]:
    """The labels that the user has given for the numbers of a file that states none."""
    job.consulted |= {"units", "lammps_units"}
    given = job.options.unit_labels() or PRESETS.get(job.lammps_units or "", {})
    if not given:
        job.notices.assumed(
            f"{name} has numbers without units, and none are stated for them; "
            "give them with --units, such as --units lj or --units length=nm,time=ps"
        )
    return given
