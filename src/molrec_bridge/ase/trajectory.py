"""A drop-in for `ase.io.Trajectory`."""

from __future__ import annotations

from typing import Any

from molrec_bridge.ase.io import AtomsSource
from molrec_bridge.ase.trajectory_reader import TrajectoryReader
from molrec_bridge.ase.trajectory_writer import TrajectoryWriter
from molrec_bridge.options import Options
from molrec_bridge.record.session import check_mode
from molrec_bridge.storage.locations import Location, PathLike


def Trajectory(
    path: PathLike, mode: str = "r", atoms: Any = None, *, dynamics: Any = None, **options: Any
) -> Any:
    """Open a record as ASE's `Trajectory` opens a `.traj` file.

    With `dynamics`, frames get its step and time. Besides the read and write options, a reader
    takes `keys`, and a writer takes ASE's `properties`, `master` and `comm`.
    """
    check_mode(mode)
    location = Location.of(path)
    if mode == "r":
        keys = options.pop("keys", None)
        return TrajectoryReader(AtomsSource(location, Options.of(options), keys))
    own = {name: options.pop(name) for name in ("properties", "master", "comm") if name in options}
    return TrajectoryWriter(location, mode, atoms, dynamics, Options.of(options), **own)
