"""The grids of `DensityAnalysis` as volumetric blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
from gridData import Grid

from molrec_bridge.adapter.grids import BLOCK, DENSITY, the_grid
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Block, Box, Frame
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units, factor
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.storage.stores.locations import Location, PathLike

_KEY = "mda_density"
_UNIT_LABELS = {
    "Angstrom^{-3}": "1/angstrom^3",
    "A^{-3}": "1/angstrom^3",
    "nm^{-3}": "1/nm^3",
    "Molar": "mol/L",
}


def frame_of_grid(grid: Grid) -> Frame:
    """The box starts at the first sample, which for a histogram is the centre of the first bin."""
    units = dict(getattr(grid, "units", {}))
    scale = factor(units.get("length") or "angstrom", "angstrom")
    values = np.array(grid.grid)
    if values.ndim != 3:
        raise InputError(
            f"only a three-dimensional grid can be saved, not one of shape {values.shape}"
        )
    unit = units.get("density")
    block = Block(
        {DENSITY: values},
        shape=values.shape,
        units={DENSITY: _UNIT_LABELS.get(unit, unit)} if unit else {},
    )
    lengths = np.asarray(grid.delta) * values.shape * scale
    box = Box(np.diag(lengths), grid.origin * scale, (False, False, False))
    facts = {
        "edges": list(grid.edges),
        "units": units,
        "parameters": dict(getattr(grid, "parameters", {})),
    }
    try:
        text = PLAIN.dumps(facts | {"metadata": dict(grid.metadata)})
    except InputError as error:
        Notices().lost(f"the grid's metadata is not stored: it holds {error}")
        text = PLAIN.dumps(facts)
    return Frame({BLOCK: block}, box=box, meta={_KEY: text})


def load_density(path: PathLike, column: str | None = None, **options: Any) -> Grid:
    """Read the grid in a record's `frame` section.

    Parameters
    ----------
    path : str or path
    column : str, optional
        Which of the grid's fields to read. By default `density`, or else the first.
    **options
        The read options.

    Returns
    -------
    MDAnalysis.analysis.density.Density
    """
    from MDAnalysis.analysis.density import Density

    location = Location.of(path)
    contents = read_contents(location, Options.of(options))
    frame, box, values, unit = the_grid(contents.frame("frame"), location.name, column)
    if _KEY in frame.meta:
        return Density(grid=values.copy(), **PLAIN.loads(frame.meta[_KEY]))
    rescaler = Rescaler(contents.units("frame"), Units(MDANALYSIS_UNITS), location.name, Notices())
    scale = rescaler.factor("length", "vectors")
    lengths = np.diag(box.vectors)
    if not np.array_equal(np.diag(lengths), box.vectors) or (lengths <= 0).any():
        raise InputError(
            f"{location.name}: MDAnalysis takes only grids along x, y and z, and this one is tilted"
        )
    return Density(
        grid=values.copy(),
        origin=box.origin * scale,
        delta=lengths * scale / values.shape,
        parameters={"isDensity": False},
        metadata={"unit": unit} if unit else {},
    )
