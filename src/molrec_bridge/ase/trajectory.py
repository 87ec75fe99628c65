"""A drop-in for `ase.io.Trajectory`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ase import Atoms

from molrec_bridge.ase.chain import Chain
from molrec_bridge.ase.reading import AtomsSource
from molrec_bridge.ase.trajectory_editor import TrajectoryEditor
from molrec_bridge.ase.trajectory_reader import TrajectoryReader
from molrec_bridge.ase.trajectory_writer import TrajectoryWriter
from molrec_bridge.errors import InputError
from molrec_bridge.options import Options
from molrec_bridge.record.record import check_mode
from molrec_bridge.storage.stores.locations import Location, PathLike

if TYPE_CHECKING:
    from ase.optimize.optimize import Dynamics


def Trajectory(
    path: PathLike | Sequence[PathLike],
    mode: str = "r",
    atoms: Atoms | None = None,
    *,
    dynamics: Dynamics | None = None,
    **options: Any,
) -> Any:
    """Open a record as ASE's `Trajectory` opens a `.traj` file.

    Parameters
    ----------
    path : str, path, or list of them
        Several records are read as one sequence.
    mode : {"r", "w", "x", "a", "r+"}
        Read, replace, create, add to, or edit as a list.
    atoms : ase.Atoms, optional
        What a writer stores when `write` is called without an argument.
    dynamics : optional
        An optimizer or integrator, whose step and time the frames get.
    **options
        The read or write options. A reader also takes `keys`, the only arrays, `info` entries
        and results to read. A writer also takes ASE's `properties`, `master` and `comm`.

    Returns
    -------
    TrajectoryReader, TrajectoryWriter or TrajectoryEditor
    """
    if mode != "r+":
        check_mode(mode)
    paths = list(path) if isinstance(path, list | tuple) else [path]
    if not paths:
        raise InputError("the list of records is empty")
    locations = [Location.of(one) for one in paths]  # type: ignore[arg-type]
    if mode == "r":
        keys = options.pop("keys", None)
        keys = keys if keys is None or isinstance(keys, str) else list(keys)
        sources = [AtomsSource(location, Options.of(options), keys) for location in locations]
        return TrajectoryReader(Chain(sources))
    if len(locations) > 1:
        raise InputError(f"several records can be read as one, but not opened with mode {mode!r}")
    (location,) = locations
    if mode == "r+":
        if atoms is not None or dynamics is not None:
            raise InputError("mode 'r+' edits frames, and takes neither atoms nor dynamics")
        return TrajectoryEditor(location, Options.of(options))
    own = {name: options.pop(name) for name in ("properties", "master", "comm") if name in options}
    return TrajectoryWriter(location, mode, atoms, dynamics, Options.of(options), **own)
