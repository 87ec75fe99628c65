"""What LAMMPS dumps and data files share: unit styles, cells and atom types."""

from __future__ import annotations

import numpy as np

from molrec_bridge.conversion.source import Job
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array, Box
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import ASE_UNITS, PRESETS, Units


def check_style(style: str) -> str:
    if style.lower() not in PRESETS:
        raise InputError(
            f"{style!r} is not a LAMMPS unit style; {suggestion(style.lower(), PRESETS)}"
        )
    return style.lower()


def style_of(name: str, stated: str | None, needed_for: list[str], job: Job) -> str:
    """The unit style. Without one, only what real and metal agree on may be present."""
    asked, stated = job.lammps_units, stated and check_style(stated)
    if stated and asked and stated != asked:
        raise InputError(
            f"{name} says that its units are {stated}, but --lammps-units says {asked}"
        )
    if stated or asked:
        return stated or asked or ""
    if needed_for:
        raise InputError(
            f"{name} has {' and '.join(needed_for)}, whose units depend on the LAMMPS unit style; "
            "give it with --lammps-units (real, metal, lj, ...)"
        )
    job.notices.assumed(
        f"{name}: lengths are taken to be in Å, as in real and metal units; "
        "use --lammps-units if not"
    )
    return "metal"


def units_and_rescaler(style: str, name: str, job: Job) -> tuple[Units, Rescaler]:
    """Reduced units stay as they are; all others become Å, ps and eV."""
    units = Units(PRESETS[style] if style == "lj" else ASE_UNITS)
    rescale = Rescaler(Units(PRESETS[style]), units, name, job.notices)
    rescale.idle |= style == "lj"
    return units, rescale


def tilted_box(low: Array, high: Array, tilts: Array, boundary: list[bool] | None = None) -> Box:
    (xy, xz, yz), (x, y, z) = tilts, high - low
    return Box([[x, xy, xz], [0, y, yz], [0, 0, z]], low, boundary)


def type_columns(words: Array, labels: dict[str, str] | None = None) -> dict[str, Array]:
    """A type is a number or a label. It never says which element an atom is."""
    numbers = {label: number for number, label in (labels or {}).items()}
    kinds, places = np.unique(words.astype(str), return_inverse=True)
    ids = [numbers.get(kind, kind) for kind in kinds.tolist()]
    columns = {"type": np.array([(labels or {}).get(i, i) for i in ids], object)[places]}
    if all(map(str.isdecimal, ids)):
        columns["type_id"] = np.array(list(map(int, ids)), np.uint64)[places]
    return columns
