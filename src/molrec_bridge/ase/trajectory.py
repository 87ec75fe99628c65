"""A drop-in for `ase.io.Trajectory`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.parallel import world

from molrec_bridge.ase.calculators import plain_json
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.ase.fields import VELOCITY_TO_ANGSTROM_PER_PS
from molrec_bridge.ase.io import HOST, AtomsSource
from molrec_bridge.codec import bulk
from molrec_bridge.conventions import POSITION, VELOCITY
from molrec_bridge.errors import InputError
from molrec_bridge.hosts.packing import vectors
from molrec_bridge.hosts.sink import FrameSink
from molrec_bridge.model import Array, Frame, same_array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.options import Options
from molrec_bridge.session import check_mode
from molrec_bridge.storage.locations import Location, PathLike
from molrec_bridge.units import ASE_UNITS, Units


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


class TrajectoryReader:
    """A lazy sequence of `Atoms`. It pickles as its path, for workers of a data loader."""

    def __init__(self, source: AtomsSource, frames: range | Array | None = None) -> None:
        self._source, self._view = source, frames

    @property
    def _frames(self) -> range | Array:
        return range(self._source.frames.length) if self._view is None else self._view

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any = -1) -> Any:
        picked = bulk.pick(self._frames, index)
        return (
            self._source.read(picked)
            if isinstance(picked, int)
            else type(self)(self._source, picked)
        )

    def __iter__(self) -> Iterator[Atoms]:
        return map(self._source.read, map(int, self._frames))

    @property
    def description(self) -> dict[str, Any] | None:
        """What the dynamics said of itself, such as its type and time step."""
        return (self._source.frames.contents.document("method") or {}).get("dynamics")

    def batch(self, columns: Iterable[str] = (), keys: Iterable[str] = ()) -> bulk.Batch:
        """Stored columns and per-step keys of these frames, without building any `Atoms`."""
        reader = self._source.frames.reader
        if reader is None:
            raise InputError(f"{self._source.frames.name} is one structure, and has no trajectory")
        return bulk.batch(reader, bulk.numbers(self._frames), columns, keys, "atoms")

    def refresh(self) -> None:
        """See the frames that have been committed since opening."""
        self.close()
        self._source = self._source.reopened()

    def close(self) -> None:
        self._source.frames.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Trajectory {self._source.frames.name!r} of {len(self)} frames>"


class TrajectoryWriter:
    """Commits as it goes, so it is safe never to close it. Only the master rank writes."""

    def __init__(
        self,
        location: Location,
        mode: str,
        atoms: Any,
        dynamics: Any,
        options: Options,
        properties: Iterable[str] | None = None,
        master: bool | None = None,
        comm: Any = world,
    ) -> None:
        self.filename, self.mode, self.atoms, self.comm = location.name, mode, atoms, comm
        self.properties = None if properties is None else list(properties)
        self.master = comm.rank == 0 if master is None else master
        self.description: dict[str, Any] = {}
        self._sink: FrameSink | None = None
        self._last: Frame | None = None
        self._is_described = False
        if self.master:
            self._sink = sink = FrameSink(
                location, mode, options, HOST, Units(ASE_UNITS), live=True
            )
            self._encoder = AtomsEncoder(sink.notices)
            self._last = sink.last_frame()
            sink.session.report_status()
        self.dynamics = dynamics

    @property
    def dynamics(self) -> Any:
        """Assign this when the dynamics is made after its trajectory."""
        return self._dynamics

    @dynamics.setter
    def dynamics(self, dynamics: Any) -> None:
        self._dynamics, self._offsets = dynamics, (0, 0.0)
        if dynamics is not None and self._last is not None:
            # A restarted run counts from zero again.
            step, time = self._clock()
            last_step, last_time = self._last.step or 0, self._last.time or 0.0
            self._offsets = max(0, last_step - step), max(0.0, last_time - (time or 0.0))

    def _clock(self) -> tuple[int, float | None]:
        step = self._dynamics.nsteps + self._offsets[0]
        if not hasattr(self._dynamics, "get_time"):
            return step, None
        return step, self._dynamics.get_time() / VELOCITY_TO_ANGSTROM_PER_PS + self._offsets[1]

    def set_description(self, description: Mapping[str, Any]) -> None:
        self.description.update(description)

    def write(self, atoms: Any = None, **results: Any) -> None:
        """Add the atoms, or each image of a band. `results` are stored as the calculator's."""
        if atoms is None:
            atoms = self.atoms if self.atoms is not None else getattr(self._dynamics, "atoms", None)
        if not hasattr(atoms, "iterimages"):
            raise InputError(f"{self.filename}: write() needs Atoms, and was given {atoms!r:.60}")
        for image in atoms.iterimages():
            # Every rank takes part in a calculation, so this comes before the test for the master.
            asked = {name: image.calc.get_property(name, image) for name in self.properties or ()}
            if self._sink is None:
                continue
            parts = self._encoder.encode(
                image, asked | results, own_results=self.properties is None
            )
            if self._dynamics is not None:
                parts.state.step, parts.state.time = self._clock()
                if self._last is not None and self._repeats_last(parts.state):
                    continue
            self._last = None
            if not self._is_described:
                self._describe(self._sink)
            self._sink.add(parts)

    def _repeats_last(self, state: Frame) -> bool:
        """Whether this is a restart's first frame, the very state that the record ends on.

        If it has that step but is another state, the clock moves on by one step instead.
        """
        last = self._last
        if last is None or last.step is None or state.step != last.step:
            return False
        now, then = state["atoms"], columns_of(last)
        if all(
            (names[0] in now) == (names[0] in then or (names is POSITION and "xyz" in then))
            and (names[0] not in now or same_array(vectors(now, names), vectors(then, names)))
            for names in (POSITION, VELOCITY)
        ):
            return True
        interval = getattr(self._dynamics, "dt", 0.0) / VELOCITY_TO_ANGSTROM_PER_PS
        self._offsets = self._offsets[0] + 1, self._offsets[1] + float(np.real(interval))
        state.step, state.time = self._clock()
        return False

    def _describe(self, sink: FrameSink) -> None:
        method = self._encoder.method
        description = self.description or getattr(self._dynamics, "todict", dict)()
        if description:
            method = method or {
                "type": HOST,
                "description": "ASE dynamics",
                "engine": {"name": "ase"},
            }
            method = method | {"dynamics": plain_json(description)}
        if method is not None:
            sink.describe("method", method)
        self._is_described = True

    def __len__(self) -> int:
        return int(self.comm.sum_scalar(0 if self._sink is None else len(self._sink)))

    def flush(self) -> None:
        """Make every frame so far durable."""
        if self._sink is not None:
            self._sink.session.commit()

    def close(self) -> None:
        if self._sink is not None:
            self._sink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._sink is not None:
            self._sink.close(failed=kind is not None)

    def __repr__(self) -> str:
        return f"<Trajectory {self.filename!r} mode={self.mode!r}>"
