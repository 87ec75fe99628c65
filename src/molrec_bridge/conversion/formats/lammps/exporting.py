"""A stream of frames as a LAMMPS file."""

from __future__ import annotations

from molrec_bridge.conversion.formats.lammps import common
from molrec_bridge.conversion.formats.lammps.writer import write_data
from molrec_bridge.conversion.formats.writers import in_units
from molrec_bridge.conversion.source import Job, Stream, only_one
from molrec_bridge.model.units import PRESETS, Units


def write_data_file(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    source, parts = only_one(stream, format_name)
    stated = "lj" if source.units.labels.get("length") == "lj" else None
    needed_for = ["velocities"] * (parts.column("vx") is not None)
    style = common.style_of(name, stated, needed_for, job)
    converted = next(in_units(iter([(source, parts)]), Units(PRESETS[style]), job))
    write_data(path, converted.joined(), style, job.notices)
