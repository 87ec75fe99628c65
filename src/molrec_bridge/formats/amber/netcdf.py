"""Amber's NetCDF convention. MDAnalysis reads the trajectories, and SciPy the rest."""

from __future__ import annotations

import numpy as np
from scipy.io import netcdf_file, netcdf_variable

from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.method_document import method_document
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.model import Array
from molrec_bridge.model.units import factor

_ENGINES = ("sander", "pmemd")
_READ = {"time", "coordinates", "velocities", "forces", "cell_lengths", "cell_angles"}


def _text(holder: netcdf_file | netcdf_variable, attribute: str) -> str:
    value: bytes = getattr(holder, attribute, b"")
    return value.decode(errors="replace").strip()


def in_unit(variable: netcdf_variable, usual: str, unit: str) -> Array:
    """A variable's values, which are in the `usual` unit unless it states another."""
    scale = factor(_text(variable, "units") or usual, unit)
    return np.array(variable.data, np.float64) * scale * getattr(variable, "scale_factor", 1)


def method_in(file: netcdf_file) -> dict[str, object] | None:
    """None for a file from a program that only analyses, such as cpptraj."""
    program = _text(file, "program")
    if not program.lower().startswith(_ENGINES):
        return None
    return method_document(f"Amber {program}", _text(file, "programVersion"))


def open_trajectory(
    path: str, name: str, format_name: str, job: Job, atoms: int | None, frames: bool
) -> Source:
    """MDAnalysis's reader, with the program that wrote the file and a word on what it skips."""
    source = MDAnalysisSource(path, name, format_name, job, atoms, frames)
    with netcdf_file(source.path, mmap=True) as file:
        source.method = method_in(file)
        sampled = {key for key, values in file.variables.items() if "frame" in values.dimensions}
    if others := sorted(sampled - _READ):
        job.notices.lost(f"{name} has the variables {', '.join(others)}, which are not read")
    return source
