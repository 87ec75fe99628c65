"""The per-atom columns of LAMMPS that have a unit, beyond those that MolRec names."""

from __future__ import annotations

import functools

from molrec_bridge.formats.lammps.common import stored_units
from molrec_bridge.model import Block
from molrec_bridge.model.units import PRESETS, REDUCED, factor

_COLUMNS = {
    "{length}": "xu yu zu radius diameter shapex shapey shapez eradius kradius cradius x0 y0 z0",
    "{length}^3": "volume",
    "{length}/{time}": "ervel",
    "1/{time}": "omegax omegay omegaz",
    "{charge}*{length}": "mux muy muz mu",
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
