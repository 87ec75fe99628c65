"""The results of an analysis as observables, and the grid of a density as a volumetric block."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np
from gridData import Grid

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.mdanalysis.writer import in_record_time
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.frame import BLOCK, DENSITY, the_grid
from molrec_bridge.model.series import Observable
from molrec_bridge.model.tagged import PLAIN
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units, factor
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location, PathLike

if TYPE_CHECKING:
    from MDAnalysis.analysis.base import AnalysisBase

# Each array of a ragged list becomes an observable, and so a few files.
_MOST_PARTS = 100
# Their arrays run over lags, bins, atoms or events, even where those are as many as the frames.
_NOT_BY_FRAME = frozenset(
    {"AverageStructure", "DensityAnalysis", "DielectricConstant", "EinsteinMSD", "InterRDF"}
    | {"HydrogenBondAnalysis", "InterRDF_s", "LinearDensity", "PCA", "PersistenceLength", "RMSF"}
)
_DENSITY_KEY = "mda_density"
_UNIT_LABELS = {
    "Angstrom^{-3}": "1/angstrom^3",
    "A^{-3}": "1/angstrom^3",
    "nm^{-3}": "1/nm^3",
    "Molar": "mol/L",
}


def save_results(
    analysis: AnalysisBase,
    path: PathLike,
    *,
    name: str | None = None,
    **options: Unpack[OptionArguments],
) -> None:
    """Add the results of an analysis to a record, as observables.

    Each array in `analysis.results` becomes the observable ``<name>.<key>``, such as
    ``RMSD.rmsd``. One with a row for each analysed frame has their times, and
    ``<name>.frames`` holds the numbers of those frames. If no array has such rows, as for an
    RMSF, their times are in ``<name>.times``.

    Parameters
    ----------
    analysis : MDAnalysis.analysis.base.AnalysisBase
        An analysis that has been run.
    path : str or path
        A record, which is created if there is none. It changes all at once or not at all.
    name : str, optional
        By default, the name of the analysis's class. Earlier results of this name are replaced.
    **options
        The write options.
    """
    kind = type(analysis).__name__
    if not isinstance(getattr(analysis, "results", None), Mapping):
        raise InputError(f"expected an MDAnalysis analysis, not {kind}")
    if not hasattr(analysis, "frames"):
        raise InputError(f"the {kind} has no results yet; call its run() first")
    name = name or kind
    with Writer(Location.of(path), "a", Options.of(options)) as writer:
        if not writer.continues:
            writer.documents["meta"].setdefault("units", dict(MDANALYSIS_UNITS))
        found = _observables(analysis, name, writer)
        stored = writer.sections.observables()
        earlier = [label for label in stored if label.startswith(f"{name}.")]
        earlier = [label for label in earlier if stored[label].extra.get("analysis") == name]
        if earlier:
            writer.notices.lost(
                f"{writer.location.name} has earlier results named {name!r}, which are replaced; "
                "pass name=... to keep both"
            )
        for label in earlier:
            writer.sections.remove_observable(label)
        writer.sections.put_observables(found)


def _observables(analysis: AnalysisBase, name: str, writer: Writer) -> dict[str, Observable]:
    frames, kind = np.asarray(analysis.frames), type(analysis).__name__
    times = in_record_time(np.asarray(analysis.times), writer)
    may_be_series = _NOT_BY_FRAME.isdisjoint(base.__name__ for base in type(analysis).__mro__)
    found = {}
    for key, values in _arrays(analysis.results, "results", writer.notices):
        is_series = may_be_series and values.shape[:1] == frames.shape
        found[name + key.removeprefix("results")] = Observable(
            values,
            f"{key} of MDAnalysis's {kind}",
            time_dependent=is_series,
            times=times if is_series else None,
            extra={"analysis": name},
        )
    if not found:
        raise InputError(f"the results of the {kind} hold no arrays to store")
    # Results of all the frames together stay whole when a record is cut, so their list must too.
    has_series = any(observable.time_dependent for observable in found.values())
    lists = {"frames": frames} if has_series else {"frames": frames, "times": times}
    for key, values in lists.items():
        label = f"{name}.analysed_{key}" if f"{name}.{key}" in found else f"{name}.{key}"
        found[label] = Observable(
            values,
            f"the {key} that MDAnalysis's {kind} analysed",
            time_dependent=has_series,
            times=times if has_series else None,
            extra={"analysis": name},
        )
    return found


def _arrays(value: object, key: str, notices: Notices) -> Iterator[tuple[str, Array]]:
    """The arrays in a result, which may be a dict, a grid, or a list of unlike arrays."""
    if isinstance(value, Grid):
        value = {"grid": value.grid, "edges": dict(zip("xyz", value.edges, strict=False))}
    if isinstance(value, Mapping):
        for inner, item in value.items():
            if not str(inner).startswith("_"):  # an analysis's working copy
                yield from _arrays(item, f"{key}.{inner}", notices)
    elif (array := _as_array(value)) is not None:
        yield key, array
    elif isinstance(value, list | tuple) and _is_few_arrays(value):
        yield from _arrays(dict(enumerate(value)), key, notices)
    elif value is not None:
        notices.lost(f"{key} is not stored: it is a {type(value).__name__}, and no regular array")


def _is_few_arrays(items: Sequence[object]) -> bool:
    return len(items) <= _MOST_PARTS and all(isinstance(item, np.ndarray | list) for item in items)


def _as_array(value: object) -> Array | None:
    if not isinstance(value, np.ndarray | np.generic | list | tuple | int | float | complex | str):
        return None
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:  # its rows differ in length
        return None
    return array if array.dtype.kind in "biufcU" else None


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
    return Frame({BLOCK: block}, box=box, meta={_DENSITY_KEY: text})


def load_density(
    path: PathLike, column: str | None = None, **options: Unpack[OptionArguments]
) -> Grid:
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
    if _DENSITY_KEY in frame.meta:
        return Density(grid=values.copy(), **PLAIN.loads(frame.meta[_DENSITY_KEY]))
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
