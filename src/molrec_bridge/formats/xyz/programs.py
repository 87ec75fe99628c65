"""The comment lines of i-PI, CP2K and LAMMPS, which are not `key=value` pairs."""

from __future__ import annotations

import os
import re

import numpy as np
from ase.geometry import cellpar_to_cell

from molrec_bridge.formats.lammps.common import known_style
from molrec_bridge.formats.source import Source
from molrec_bridge.formats.xyz.header import Header
from molrec_bridge.formats.xyz.units import to_standard
from molrec_bridge.model import Array
from molrec_bridge.model.units import PRESETS, REDUCED

_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_CP2K = re.compile(rf"i *= *(\d++),(?: *time *= *({_NUMBER}|\*++),)? *E *= *({_NUMBER}|\*++)")
_LAMMPS = re.compile(rf"Atoms\. Timestep: *(\d+)(?: +Time: *({_NUMBER}))?")
_IPI_CELL = re.compile(r"CELL[(\[{](abcABC|H|GENH)[)\]}]:([-+\d.eE\s]*)")
_IPI_UNIT = re.compile(r"(?<![\w=])(?!CELL)(\w++)(?:\([^()]*+\))?\{([\w/]*+)\}")
_IPI_COUNTER = re.compile(r"\b(Step|Bead):\s*(\d+)", re.IGNORECASE)
_IPI_VECTORS = {
    **dict.fromkeys(("positions", "x_centroid"), "positions"),
    **dict.fromkeys(("velocities", "v_centroid"), "velocities"),
    **dict.fromkeys(("forces", "f_centroid"), "forces"),
    **dict.fromkeys(("momenta", "p_centroid"), "momenta"),
}
_CP2K_VECTORS = {
    **dict.fromkeys(("pos", "positions"), "positions"),
    **dict.fromkeys(("vel", "velocity", "velocities"), "velocities"),
    **dict.fromkeys(("frc", "force", "forces"), "forces"),
}


def program_header(line: str, source: Source) -> Header | None:
    """None for a line that is in none of these programs' styles."""
    if "roperties=" in line:
        return None
    if found := _CP2K.fullmatch(line):
        return _cp2k(found, source)
    if found := _LAMMPS.fullmatch(line):
        return _lammps(found, source)
    units = dict(_IPI_UNIT.findall(line)) if "{" in line else {}
    cell = _IPI_CELL.search(line)
    if cell or units.keys() & _IPI_VECTORS.keys():
        return _ipi(line, cell, units, source)
    return None


def _cp2k(found: re.Match[str], source: Source) -> Header:
    """Positions, velocities and forces have the same comment. Only the file's name tells."""
    step, time, energy = found.groups()
    header = Header({"step": int(step)})
    # Fortran writes stars for a number that does not fit.
    if time and "*" not in time:
        header.info |= {"time": float(time) / 1000, "time_unit": "ps"}
    if "*" not in energy:
        header.info["energy"] = np.float64(energy) * to_standard("energy", "hartree")
    words = re.findall("[a-z]+", os.path.basename(source.name).lower())
    header.vector = next((_CP2K_VECTORS[w] for w in words[::-1] if w in _CP2K_VECTORS), "positions")
    if header.vector != "positions":
        header.scale = to_standard(header.vector, "atomic_unit")
        source.job.notices.assumed(
            f"{source.name} is taken, by its name, for CP2K's {header.vector} in atomic units"
        )
    return header


def _lammps(found: re.Match[str], source: Source) -> Header:
    step, time = found.groups()
    header, style = Header({"step": int(step)}), known_style(source.name, None, source.job)
    if style not in (None, REDUCED):
        header.scale = to_standard("positions", PRESETS[str(style)]["length"])
        if time:
            scale = to_standard("time", PRESETS[str(style)]["time"])
            header.info |= {"time": float(time) * scale, "time_unit": "ps"}
    elif time:
        header.info["Time"] = float(time)
        source.job.notices.assumed(
            f"{source.name} does not give the unit of its times, so they are kept as the key "
            "Time; name the unit style with --lammps-units"
        )
    return header


def _ipi(line: str, cell: re.Match[str] | None, units: dict[str, str], source: Source) -> Header:
    header = Header({name.lower(): int(number) for name, number in _IPI_COUNTER.findall(line)})
    cell_unit = units.pop("cell", None)
    if not units or (cell and cell_unit is None):
        source.job.notices.assumed(
            f"{source.name} does not give the unit of its {'cell' if units else 'numbers'}; "
            "it is taken to be the bohr, as i-PI does"
        )
    name, unit = next(iter(units.items()), ("positions", ""))
    header.vector = _IPI_VECTORS.get(name, name)
    if name in _IPI_VECTORS:
        header.scale = to_standard(header.vector, unit or "atomic_unit")
    else:
        header.info[f"{name}_unit"] = unit or "atomic_unit"
    if cell and (vectors := _ipi_cell(*cell.groups())) is not None:
        header.cell = vectors * to_standard("positions", cell_unit or "atomic_unit")
        header.pbc = True, True, True
    return header


def _ipi_cell(form: str, text: str) -> Array | None:
    wanted = 6 if form == "abcABC" else 9
    numbers = np.array([float(word) for word in text.split()[:wanted]])
    if len(numbers) < wanted:
        raise ValueError(f"its CELL({form}) has {len(numbers)} of its {wanted} numbers")
    if form != "abcABC":
        # H has the lattice vectors as columns, and GENH as rows.
        return numbers.reshape(3, 3).T if form == "H" else numbers.reshape(3, 3)
    if (numbers[:3] <= 0).all():
        return None
    try:
        return np.asarray(cellpar_to_cell(numbers))
    except (AssertionError, ZeroDivisionError):
        raise ValueError(f"the angles {numbers[3:].tolist()} of its CELL make no cell") from None
