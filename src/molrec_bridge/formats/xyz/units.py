"""Units that a comment line states, such as `energy-unit=hartree`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np
from ase import units as constants

from molrec_bridge.errors import InputError
from molrec_bridge.formats.labels import CUSTOMARY_UNITS, standard_name
from molrec_bridge.formats.source import Source
from molrec_bridge.formats.xyz.header import Header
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
_ATOMIC_TIME = constants.AUT / (1000 * constants.fs)
_ELECTRON_MASS = constants._me / constants._amu
_ATOMIC = {
    "positions": constants.Bohr,
    "energy": constants.Hartree,
    "virial": constants.Hartree,
    "forces": constants.Hartree / constants.Bohr,
    "stress": constants.Hartree / constants.Bohr**3,
    "velocities": constants.Bohr / _ATOMIC_TIME,
    "masses": _ELECTRON_MASS,
    "time": _ATOMIC_TIME,
    "momenta": _ELECTRON_MASS * constants.Bohr / constants.AUT,
}
_OF_ASE: dict[str, float] = {"velocities": 1000 * constants.fs, "time": 1e-3 / constants.fs}
_ATOMIC_NAMES = {"atomic_unit", "atomic_units", "atomic", "automatic", "au", "a.u."}
# Only these words may follow `unit_`, since `unit_cell` states no unit.
_UNIT_KEY = re.compile(r"(?i)(?:(.+)[-_])?units?|units?[-_](energy|forces?|stress|length|time)")
_LENGTHS = {"length", "distance", "pos", "position", "positions", "coord", "coords"}
_SUBJECTS = dict.fromkeys(_LENGTHS, "positions") | dict.fromkeys(("cell", "lattice"), "cell")
_SUBJECTS |= {"free_energy": "energy", "energies": "energy", "stresses": "stress"}


@lru_cache(maxsize=256)
def to_standard(quantity: str, unit: str) -> float:
    """The factor from `unit` to Å, eV and ps. Momenta go to ASE's own unit."""
    if unit.lower() in _ATOMIC_NAMES:
        return float(_ATOMIC[quantity])
    if unit.lower() == "ase":
        return _OF_ASE.get(quantity, 1.0)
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
    header: Header, arrays: dict[str, Array], keys: dict[str, str], source: Source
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


def _set_time(header: Header, value: Any, unit: str) -> None:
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
