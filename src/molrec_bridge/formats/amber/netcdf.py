"""Amber's NetCDF convention. MDAnalysis reads the trajectories, and SciPy the rest."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.formats.contract import MDANALYSIS, Format, Sample
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import decoded
from molrec_bridge.model import Array
from molrec_bridge.model.units import factor

if TYPE_CHECKING:
    from scipy.io import netcdf_file, netcdf_variable

_ENGINES = ("sander", "pmemd")
_READ = {"time", "coordinates", "velocities", "forces", "cell_lengths", "cell_angles"}


def _text(holder: netcdf_file | netcdf_variable, attribute: str) -> str:
    return decoded(getattr(holder, attribute, b"")).strip()


def in_unit(variable: netcdf_variable, usual: str, unit: str) -> Array:
    """A variable's values, which are in the `usual` unit unless it states another."""
    scale = factor(_text(variable, "units") or usual, unit)
    values = np.array(variable.data, np.float64)
    return np.asarray(values * scale * getattr(variable, "scale_factor", 1))


def method_in(file: netcdf_file) -> dict[str, object] | None:
    """None for a file from a program that only analyses, such as cpptraj."""
    program = _text(file, "program")
    if not program.lower().startswith(_ENGINES):
        return None
    return method_document(f"Amber {program}", _text(file, "programVersion"))


class NetcdfSource(MDAnalysisSource):
    """MDAnalysis's reader, with the program that wrote the file and a word on what it skips."""

    def _set_up(self) -> None:
        from scipy.io import netcdf_file

        super()._set_up()
        with netcdf_file(self.path, mmap=True) as file:
            self.method = method_in(file)
            sampled = {key for key, each in file.variables.items() if "frame" in each.dimensions}
        if others := ", ".join(sorted(sampled - _READ)):
            self.job.notices.lost(f"{self.name} has the variables {others}, which are not read")


def is_netcdf(file: Sample) -> bool:
    return file.start.startswith((b"CDF\1", b"CDF\2"))


def _is_netcdf_trajectory(file: Sample) -> bool:
    return is_netcdf(file) and re.search(rb"(?s)Conventions.{9}AMBER", file.start) is not None


NETCDF = Format(
    MDANALYSIS,
    "NCDF",
    "Amber NetCDF trajectory",
    suffixes=("ncdf", "nc"),
    recognises=_is_netcdf_trajectory,
    reader=NetcdfSource,
    binary=True,
    bare=True,
    checked_against="SciPy's NetCDF reader",
    checked_by="tests/formats/amber/test_coordinates.py::"
    "test_a_netcdf_trajectory_named_like_a_text_one",
    note="Told by its content.",
)
