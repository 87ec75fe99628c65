"""Amber's NetCDF files in any variant of NetCDF: positions, velocities, forces and restarts."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge._version import __version__
from molrec_bridge.formats.amber.convention import TO_PER_PICOSECOND, ConventionSource, Variable
from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, MDANALYSIS, Format, OutputFile, Sample, Stream
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import decompressed, first_bytes
from molrec_bridge.formats.timesteps import arrays_in, require, timesteps
from molrec_bridge.model import Parts
from molrec_bridge.model.box import standard_dimensions
from molrec_bridge.model.units import factor

if TYPE_CHECKING:
    import netCDF4
    from MDAnalysis.coordinates.timestep import Timestep

_ENGINES = ("sander", "pmemd")
#: Each variable's dimensions, its unit in the convention, and ours.
_VARIABLES = {
    "time": ((), "picosecond", "ps"),
    "coordinates": (("atom", "spatial"), "angstrom", "angstrom"),
    "velocities": (("atom", "spatial"), "angstrom/picosecond", "angstrom/ps"),
    "forces": (("atom", "spatial"), "kilocalorie/mole/angstrom", "kJ/mol/angstrom"),
    "cell_lengths": (("cell_spatial",), "angstrom", "angstrom"),
    "cell_angles": (("cell_angular",), "degree", "degree"),
    "temp0": ((), "kelvin", "K"),
}
_ARRAYS = {"positions": "coordinates", "velocities": "velocities", "forces": "forces"}


class NetcdfSource(ConventionSource):
    def _set_up(self) -> None:
        import netCDF4

        # The library would take a relative path that looks like a URL for one.
        self.path = os.path.abspath(decompressed(self.path, self.job))
        self._dataset = file = self.job.cleanup.enter_context(netCDF4.Dataset(self.path))
        file.set_auto_maskandscale(False)
        variables = {
            name: Variable(
                each, self._scale(each), "frame" in each.dimensions, "atom" in each.dimensions
            )
            for name, each in file.variables.items()
            if np.dtype(each.dtype).kind in "iuf" and each.size
        }
        announced = len(file.dimensions["frame"]) if "frame" in file.dimensions else 1
        if not announced:
            raise self.no_frames()
        self._adopt(variables, _whole_frames(file, self.path, announced), announced)
        program = str(getattr(file, "program", "")).strip()
        if program.lower().startswith(_ENGINES):
            version = str(getattr(file, "programVersion", "")).strip()
            self.method = method_document(f"Amber {program}", version)

    def _scale(self, variable: netCDF4.Variable[np.generic]) -> float:
        scale = float(getattr(variable, "scale_factor", 1))
        if variable.name not in _VARIABLES or variable.name == "cell_angles":
            return scale
        _, usual, ours = _VARIABLES[variable.name]
        return scale * factor(getattr(variable, "units", "").strip() or usual, ours)


def _whole_frames(file: netCDF4.Dataset, path: str, announced: int) -> int:
    """Past the end of a classic file the library reads zeros, and does not say where that is."""
    if not file.file_format.startswith("NETCDF3"):
        return announced
    unlimited = {name for name, each in file.dimensions.items() if each.isunlimited()}
    # Fixed variables come first, and then a record of the others for each frame.
    last = [each for each in file.variables.values() if unlimited <= set(each.dimensions)]
    shapes = [each.shape[len(unlimited) :] for each in last]
    sizes = [math.prod(s) * each.dtype.itemsize for s, each in zip(shapes, last, strict=True)]
    sizes = [size + -size % 4 for size in sizes]
    largest = int(np.argmax(sizes))
    # In the header, a variable's name is followed at last by its type, size and place.
    size_bytes, place_bytes = {1: (4, 4), 2: (4, 8), 5: (8, 8)}[(start := first_bytes(path))[3]]
    name, size = last[largest].name.encode(), sizes[largest].to_bytes(size_bytes)
    entry = re.escape(len(name).to_bytes(4) + name), re.escape(size), place_bytes
    found = re.search(rb"(?s)%b.*?\0\0\0[\4-\6]%b(.{%d})" % entry, start)
    if found is None:
        return announced
    held = os.path.getsize(path) - int.from_bytes(found[1]) + sum(sizes[:largest])
    whole = max(0, held // sum(sizes))
    return min(whole, announced) if unlimited or not whole else announced


def variables_of(parts: Parts, ts: Timestep) -> dict[str, ArrayLike]:
    """What a frame has of the convention's variables, in our units."""
    box = parts.joined().box
    # A Timestep has the cell in single precision only.
    cell = (box and standard_dimensions(box)) or ts.dimensions
    found = {"time": parts.state.time, "temp0": parts.state.meta.get("temp0")}
    found |= {_ARRAYS[name]: getattr(ts, name) for name in arrays_in(ts)}
    found |= {} if cell is None else {"cell_lengths": cell[:3], "cell_angles": cell[3:]}
    return {name: values for name, values in found.items() if values is not None}


def write_variables(
    path: str, atoms: int, frames: Iterator[Mapping[str, ArrayLike]], is_restart: bool
) -> None:
    """The first frame says which variables there are. A restart is in double precision."""
    import netCDF4

    first = next(frames)
    with netCDF4.Dataset(os.path.abspath(path), "w", format="NETCDF3_64BIT_OFFSET") as file:
        _declare(file, atoms, is_restart)
        scales = {}
        for name in [name for name in _VARIABLES if name in first]:
            dimensions, unit, ours = _VARIABLES[name]
            is_double = is_restart or name.startswith(("cell", "temp"))
            dimensions = dimensions if is_restart else ("frame", *dimensions)
            variable = file.createVariable(name, "f8" if is_double else "f4", dimensions)
            variable.units, scales[name] = unit, factor(unit, ours)
            if name == "velocities":
                # Amber's programs take the stored numbers to be in their unit, whatever this says.
                variable.scale_factor = scales[name] = TO_PER_PICOSECOND
        file.set_auto_maskandscale(False)
        for number, frame in enumerate(itertools.chain([first], frames)):
            for name in scales.keys() & frame.keys():
                values = np.asarray(frame[name], np.float64) / scales[name]
                file[name][... if is_restart else number] = values


def _declare(file: netCDF4.Dataset, atoms: int, is_restart: bool) -> None:
    file.setncatts(
        {
            "Conventions": "AMBERRESTART" if is_restart else "AMBER",
            "ConventionVersion": "1.0",
            "title": "Written by molrec-bridge",
            "program": "molrec-bridge",
            "programVersion": __version__,
        }
    )
    sizes = {"atom": atoms, "spatial": 3, "cell_spatial": 3, "cell_angular": 3, "label": 5}
    for name, size in (sizes if is_restart else {"frame": None, **sizes}).items():
        file.createDimension(name, size)
    file.createVariable("spatial", "S1", ["spatial"])[:] = list("xyz")
    file.createVariable("cell_spatial", "S1", ["cell_spatial"])[:] = list("abc")
    angles = file.createVariable("cell_angular", "S1", ["cell_angular", "label"])
    angles[:] = [list(name) for name in ("alpha", "beta ", "gamma")]


def write_netcdf(file: OutputFile, stream: Stream) -> None:
    frames = timesteps(file, stream)
    first = next(frames)
    needed = arrays_in(first[1]) or ["positions"]

    def checked() -> Iterator[dict[str, ArrayLike]]:
        for parts, ts in itertools.chain([first], frames):
            require(needed, ts, file)
            for name in set(arrays_in(ts)) - set(needed):
                file.job.notices.lost(
                    f"NetCDF has {name} on all frames or on none, so those of later frames are "
                    f"left out; --having {name} picks the frames that have them"
                )
            yield variables_of(parts, ts)

    write_variables(file.path, first[1].n_atoms, checked(), is_restart=False)


def has_attribute(file: Sample, name: bytes, value: bytes) -> bool:
    """Whether a NetCDF file has a text attribute that starts with `value`."""
    is_netcdf = file.start.startswith((b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF"))
    return is_netcdf and re.search(rb"(?s)%b\0.{8,40}?%b" % (name, value), file.start) is not None


NETCDF = Format(
    MDANALYSIS,
    "NCDF",
    "Amber NetCDF trajectory",
    suffixes=("ncdf", "nc"),
    recognises=lambda file: has_attribute(file, b"Conventions", b"AMBER"),
    reader=NetcdfSource,
    writer=write_netcdf,
    binary=True,
    bare=True,
    checked_by="tests/engines/test_trajectories.py::test_cpptraj_finds_the_temperature_in_our_netcdf",
    checked_against="cpptraj, ParmEd, MDTraj",
    note="Told by its content. Also files of velocities or forces alone.",
)
# ASE stores its elements under names of its own, and calls its own unit of velocity Å/fs.
ASE_NETCDF = Format(
    ASE,
    "netcdftrajectory",
    "NetCDF trajectory written by ASE",
    recognises=lambda file: has_attribute(file, b"program", b"ASE"),
    precedence=1,
    reader=AseSource,
    binary=True,
)
