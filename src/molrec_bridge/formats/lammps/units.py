"""What LAMMPS's files share: unit styles, the units of their columns, cells and atom types."""

from __future__ import annotations

import functools

import numpy as np

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.contract import Job
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import VELOCITY
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import ASE_UNITS, PRESETS, REDUCED, Units, factor

#: The key of `system.meta` that holds the unit style of the files that a record was made from.
UNIT_STYLE = "lammps_units"


def check_style(style: str) -> str:
    if style.lower() not in PRESETS:
        raise InputError(
            f"{style!r} is not a LAMMPS unit style; {suggestion(style.lower(), PRESETS)}"
        )
    return style.lower()


def style_of(name: str, stated: str | None, needed_for: list[str], job: Job) -> str:
    """The unit style. Without one, only what real and metal agree on may be present."""
    return known_style(name, stated, job) or assumed_style(name, needed_for, job)


def known_style(name: str, stated: str | None, job: Job) -> str | None:
    """The unit style that the file `name` states, or else the one that the conversion has."""
    job.consulted.add("lammps_units")
    shared, stated = job.lammps_units, stated and check_style(stated)
    if stated and shared and stated != shared:
        raise InputError(
            f"{name} says that its units are {stated}, but {job.lammps_units_origin} says {shared}"
        )
    return stated or shared


def assumed_style(name: str, needed_for: list[str], job: Job) -> str:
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


def velocities_in(frame: Frame) -> list[str]:
    """The `needed_for` of a data file, in which only velocities depend on the unit style."""
    atoms = columns_of(frame)
    return ["velocities"] if "vx" in atoms and vectors(atoms, VELOCITY).any() else []


def share_style(name: str, stated: str | None, job: Job) -> None:
    """Give the style that `name` states to the other files of its run, which seldom say it."""
    style = known_style(name, stated, job)
    if style != job.lammps_units:
        job.lammps_units, job.lammps_units_origin = style, name


def kept_style(frame: Frame | None) -> str | None:
    """The unit style of the LAMMPS file that a frame or a system came from."""
    style = frame.meta.get(UNIT_STYLE) if frame else None
    return style if isinstance(style, str) and style in PRESETS else None


def stored_units(style: str | None) -> Units:
    """Reduced units stay as they are; all others become Å, ps and eV."""
    return Units(PRESETS[REDUCED] if style == REDUCED else ASE_UNITS)


def rescaler(style: str, name: str, job: Job) -> Rescaler:
    """Takes the conventional quantities of a file in `style` to `stored_units`."""
    rescale = Rescaler(Units(PRESETS[style]), stored_units(style), name, job.notices)
    rescale.idle |= style == REDUCED
    return rescale


def unit_of(quantity: str, style: str) -> str:
    """The unit of a conventional quantity, or of the system's `density`, in a unit style."""
    labels = PRESETS[style]
    if style == REDUCED:
        return labels["length"]
    if quantity != "density":
        return Units(labels).label(quantity)[0]
    return "g/cm^3" if style in ("real", "metal") else f"{labels['mass']}/{labels['length']}^3"


def tilted_box(low: Array, high: Array, tilts: Array, boundary: list[bool] | None = None) -> Box:
    (xy, xz, yz), (x, y, z) = tilts, high - low
    return Box([[x, xy, xz], [0, y, yz], [0, 0, z]], low, boundary)


def type_columns(words: Array, labels: dict[str, str] | None = None) -> dict[str, Array]:
    """A type is a number or a label. It never says which element an atom is."""
    labels = labels or {}
    numbers = {label: number for number, label in labels.items()}
    kinds, places = np.unique(words.astype(str), return_inverse=True)
    ids = [numbers.get(kind, kind) for kind in kinds.tolist()]
    columns = {"type": np.array([labels.get(number, number) for number in ids], object)[places]}
    if all(map(str.isdecimal, ids)):
        columns["type_id"] = np.array(list(map(int, ids)), np.uint64)[places]
    return columns


# Beside those in the model's table of quantities, which a `Rescaler` converts.
_COLUMNS = {
    "{length}": "radius diameter eradius kradius cradius",
    "{length}^3": "volume",
    "{length}/{time}": "ervel",
    "1/{time}": "omegax omegay omegaz",
    "{charge}*{length}": "mu",
    "{mass}*{length}^2/{time}": "angmomx angmomy angmomz",
    "{mass}/{length}^3": "density rho",
    "{energy}": "tqx tqy tqz esph",
    "{energy}/{time}": "heatflow",
    "{force}": "erforce",
    "{temperature}": "temperature theta edpd_temp",
}
_TEMPLATES = {name: template for template, names in _COLUMNS.items() for name in names.split()}


@functools.cache
def _conversion(template: str, style: str) -> tuple[float, str]:
    """The factor from a unit style to the stored unit, and the label of that unit."""
    if style == REDUCED:
        return 1.0, PRESETS[style]["length"]
    stored = template.format(**stored_units(style).labels)
    own = {quantity: f"({label})" for quantity, label in PRESETS[style].items()}
    return factor(template.format(**own), stored), stored


def to_stored_units(atoms: Block, style: str) -> None:
    """Convert and label the columns of a file in `style`."""
    for name in atoms.keys() & _TEMPLATES.keys():
        scale, atoms.units[name] = _conversion(_TEMPLATES[name], style)
        if scale != 1:
            atoms[name] = atoms[name] * scale


def to_style(atoms: Block, labels: dict[str, str], style: str) -> None:
    """The way back. A column that has no label in `labels` is in the stored unit."""
    for name in atoms.keys() & _TEMPLATES.keys():
        scale, stored = _conversion(_TEMPLATES[name], style)
        atoms[name] = atoms[name] * factor(labels.get(name, stored), stored) / scale
