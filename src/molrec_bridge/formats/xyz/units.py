"""The units of an XYZ frame: stated in keys, or in the comments of i-PI, CP2K and GPUMD."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source
from molrec_bridge.formats.labels import CUSTOMARY_UNITS, standard_name
from molrec_bridge.formats.xyz.comments import Comment, read_comment
from molrec_bridge.model import Array
from molrec_bridge.model.units import factor

_STANDARD = {
    "positions": "angstrom",
    "energy": "eV",
    "virial": "eV",
    "forces": "eV/angstrom",
    "stress": "eV/angstrom^3",
    "velocities": "angstrom/ps",
    "masses": "amu",
    "time": "ps",
}
_ATOMIC_NAMES = {"atomic_unit", "atomic_units", "atomic", "automatic", "au", "a.u."}
# Only these words may follow `unit_`, since `unit_cell` states no unit.
_UNIT_KEY = re.compile(r"(?i)(?:(.+)[-_])?units?|units?[-_](energy|forces?|stress|length|time)")
_LENGTHS = {"length", "distance", "pos", "position", "positions", "coord", "coords"}
_SUBJECTS = dict.fromkeys(_LENGTHS, "positions") | dict.fromkeys(("cell", "lattice"), "cell")
_SUBJECTS |= {"free_energy": "energy", "energies": "energy", "stresses": "stress"}


def _atomic_unit(quantity: str) -> float:
    from ase import units

    time, mass = units.AUT / (1000 * units.fs), units._me / units._amu
    sizes = {
        "positions": units.Bohr,
        "energy": units.Hartree,
        "virial": units.Hartree,
        "forces": units.Hartree / units.Bohr,
        "stress": units.Hartree / units.Bohr**3,
        "velocities": units.Bohr / time,
        "masses": mass,
        "time": time,
        "momenta": mass * units.Bohr / units.AUT,
    }
    return float(sizes[quantity])


@lru_cache(maxsize=256)
def to_standard(quantity: str, unit: str) -> float:
    """The factor from `unit` to Å, eV and ps. Momenta go to ASE's own unit."""
    from ase.units import fs

    if unit.lower() in _ATOMIC_NAMES:
        return _atomic_unit(quantity)
    if unit.lower() == "ase":
        return float({"velocities": 1000 * fs, "time": 1e-3 / fs}.get(quantity, 1))
    try:
        return factor(unit.replace("³", "^3").replace("electronvolt", "eV"), _STANDARD[quantity])
    except (InputError, KeyError):
        raise ValueError(f"{unit[:40]!r} is not a known unit of {quantity}") from None


def _quantity(name: str) -> str | None:
    return _SUBJECTS.get(name.lower()) or standard_name(name)


@lru_cache(maxsize=256)
def unit_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """The keys that state a unit, each with the word that it is about. A bare `units` has none."""
    found = ((key, _UNIT_KEY.fullmatch(key)) for key in keys)
    subjects = {key: match[1] or match[2] or "" for key, match in found if match}
    return {key: subject for key, subject in subjects.items() if not subject or _quantity(subject)}


def convert_stated(
    header: Comment, arrays: dict[str, Array], keys: dict[str, str], source: Source
) -> None:
    """Bring values to Å and eV. A key that would then lie becomes `original_` and its name."""
    info = header.info
    stated = _stated(info, keys)
    used = set()

    def scale_of(quantity: str, key: str, name: str = "") -> float:
        scale = to_standard(quantity, info[key])
        if quantity == "velocities":  # `vel` stays in the unit that renaming expects of it
            scale /= to_standard(quantity, CUSTOMARY_UNITS.get(name.lower(), "angstrom/ps"))
        if scale != 1:
            used.add(key)
        return scale

    for values in (info, arrays):
        for name, value in values.items():
            is_length = _SUBJECTS.get(name.lower()) in ("positions", "cell")
            quantity = None if is_length and name != "positions" else _quantity(name)
            if quantity is None or np.asarray(value).dtype.kind not in "if":
                continue
            key = stated.get(name.lower()) or stated.get(quantity)
            key = key or (stated.get("energy") if quantity == "virial" else None)
            if key and quantity == "time":
                _set_time(header, value, info[key])
            elif key and (scale := scale_of(quantity, key, name)) != 1:
                values[name] = value * scale
    key = stated.get("cell") or stated.get("positions")
    if key and header.cell is not None:
        scale = scale_of("positions", key)
        header.cell = header.cell * scale
        if header.origin is not None:
            header.origin = header.origin * scale
    if used & {stated.get("energy"), stated.get("positions")}:
        _announce_unstated([*info, *arrays], stated, source)
    for key in sorted(used):
        info[f"original_{key}"] = info.pop(key)


def _stated(info: dict[str, Any], keys: dict[str, str]) -> dict[str, str]:
    """The key that gives the unit of each quantity, or of one label such as `REF_energy`."""
    stated: dict[str, str] = {}
    for key, subject in keys.items():
        if type(info[key]) is not str or not info[key]:
            continue
        if not subject:
            # This may as well name a LAMMPS unit style, which says nothing of this file.
            for quantity in ("positions", "energy", "forces", "stress"):
                if _is_unit_of(quantity, info[key]):
                    stated.setdefault(quantity, key)
        elif re.search("[-_]", subject):
            stated[subject.lower()] = key
        else:
            stated[str(_quantity(subject))] = key
    return stated


def _is_unit_of(quantity: str, unit: str) -> bool:
    try:
        return bool(to_standard(quantity, unit))
    except ValueError:
        return False


def _set_time(header: Comment, value: Any, unit: str) -> None:
    if not np.ndim(value) and _is_unit_of("time", unit):
        header.time = float(value) * to_standard("time", unit)


def _announce_unstated(names: list[str], stated: dict[str, str], source: Source) -> None:
    for name in names:
        quantity = standard_name(name)
        if quantity in ("forces", "stress") and not stated.keys() & {quantity, name.lower()}:
            source.job.notices.assumed(
                f"{source.name} states other units, but none for {name}, "
                f"which is taken to be in {_STANDARD[quantity]}"
            )


_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_CP2K = re.compile(rf"i *= *(\d++),(?: *time *= *({_NUMBER}|\*++),)? *E *= *({_NUMBER}|\*++)")
GPUMD_DUMP = re.compile(rf'Time={_NUMBER} pbc="[TF ]+" Lattice="[^"]+" energy=\S+ virial="')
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


def program_header(line: str, source: Source) -> Comment | None:
    """None for a line that is in none of these programs' styles."""
    if GPUMD_DUMP.match(line):
        return _gpumd(read_comment(line))
    if "roperties=" in line:
        return None
    if found := _CP2K.fullmatch(line):
        return _cp2k(found, source)
    units = dict(_IPI_UNIT.findall(line)) if "{" in line else {}
    cell = _IPI_CELL.search(line)
    if cell or units.keys() & _IPI_VECTORS.keys():
        return _ipi(line, cell, units, source)
    return None


def _cp2k(found: re.Match[str], source: Source) -> Comment:
    """Positions, velocities and forces have the same comment. Only the file's name tells."""
    step, time, energy = found.groups()
    header = Comment({"step": int(step)})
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


def _gpumd(header: Comment) -> Comment:
    """It counts in femtoseconds, and its stress is the pressure."""
    header.time = float(header.info["Time"]) / 1000
    if isinstance(header.info.get("stress"), np.ndarray):
        header.info["stress"] = 0 - header.info["stress"]
    return header


def _ipi(line: str, cell: re.Match[str] | None, units: dict[str, str], source: Source) -> Comment:
    header = Comment({name.lower(): int(number) for name, number in _IPI_COUNTER.findall(line)})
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
    from ase.geometry import cellpar_to_cell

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
