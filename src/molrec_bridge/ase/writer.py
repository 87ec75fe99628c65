"""The observer that `Trajectory` gives for writing, and what `ase.io.write` does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self, Unpack
from weakref import WeakKeyDictionary

import numpy as np
from ase import Atoms
from ase.parallel import world

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.ase.encoder import AtomsEncoder, host_for, plain_json
from molrec_bridge.ase.fields import (
    MANIFEST,
    PARAMETERS,
    VELOCITY_TO_ANGSTROM_PER_PS,
    parse_manifest,
)
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Frame, Parts, same_array
from molrec_bridge.model.checks import different_element
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import POSITION, VELOCITY
from molrec_bridge.model.units import REDUCED
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.host import ASE, Host
from molrec_bridge.record.writer import LiveWriter, Writer, appending
from molrec_bridge.storage.stores.locations import Location, PathLike

if TYPE_CHECKING:
    from ase.optimize.optimize import Dynamics

_CLOCK_KEYS = ("step", "time", "time_unit")
# A loop of appends keeps its writer, and so need not work out again what the atoms are.
_encoders: WeakKeyDictionary[Writer, AtomsEncoder] = WeakKeyDictionary()


class TrajectoryWriter:
    """A written frame survives the process, closed or not. Only the master rank writes."""

    def __init__(
        self,
        location: Location,
        mode: str,
        atoms: Atoms | None,
        dynamics: Dynamics | None,
        options: Options,
        properties: Iterable[str] | None = None,
        master: bool | None = None,
        comm: Any = world,
    ) -> None:
        self.filename, self.mode, self.atoms, self.comm = location.name, mode, atoms, comm
        self.properties = None if properties is None else list(properties)
        self.master = comm.rank == 0 if master is None else master
        self.description: dict[str, Any] = {}
        self._writer: LiveWriter | None = None
        self._last: Frame | None = None
        self._is_described = False
        self._dynamics: Any = None
        self._offsets = 0, 0.0
        self._location, self._options = location, options
        self._host = host_for(atoms if atoms is not None else getattr(dynamics, "atoms", None))
        if self.master:
            self._open(mode, self._host)
        self.dynamics = dynamics

    def _open(self, mode: str, host: Host) -> None:
        self._writer = LiveWriter(
            self._location, mode, self._options, host, owner=self, reports_status=True
        )
        self._host = host
        self._encoder = AtomsEncoder(self._writer.notices, host.units.is_reduced)

    @property
    def _time_unit(self) -> tuple[str, float]:
        """That of the frames, and its size in ASE's."""
        return (REDUCED, 1) if self._host.units.is_reduced else ("ps", VELOCITY_TO_ANGSTROM_PER_PS)

    @property
    def dynamics(self) -> Dynamics | None:
        """Assign this when the dynamics is made after its trajectory."""
        return self._dynamics

    @dynamics.setter
    def dynamics(self, dynamics: Dynamics | None) -> None:
        if dynamics is self._dynamics:
            return
        reached = (0, None) if self._dynamics is None else self._clock()
        self._dynamics, self._offsets = dynamics, (0, 0.0)
        writer = self._writer
        self._last = None if dynamics is None or writer is None else writer.frames.last()
        if self._last is not None:
            # A restarted run, or the next stage of one, counts from zero again.
            step, time = self._clock()
            last_step = max(self._last.step or 0, reached[0])
            last_time = max(self._last.time or 0.0, reached[1] or 0.0)
            self._offsets = max(0, last_step - step), max(0.0, last_time - (time or 0.0))

    def _clock(self) -> tuple[int, float | None]:
        step = self._dynamics.nsteps + self._offsets[0]
        if not hasattr(self._dynamics, "get_time"):
            return step, None
        return step, self._dynamics.get_time() / self._time_unit[1] + self._offsets[1]

    def set_description(self, description: Mapping[str, Any]) -> None:
        """Say what the dynamics is. It is stored in `method` with the first frame.

        Parameters
        ----------
        description : mapping
        """
        self.description.update(description)

    def write(self, atoms: Atoms | None = None, **results: object) -> None:
        """Add a frame, or one for each image of a band.

        Parameters
        ----------
        atoms : ase.Atoms, optional
            By default, those of the trajectory or of its dynamics.
        **results
            Stored as the calculator's, such as ``energy=-1.5``.
        """
        if atoms is None:
            atoms = self.atoms if self.atoms is not None else getattr(self._dynamics, "atoms", None)
        if atoms is None or not hasattr(atoms, "iterimages"):
            raise InputError(f"{self.filename}: write() needs Atoms, and was given {atoms!r:.60}")
        for image in atoms.iterimages():
            # Every rank takes part in a calculation, so this comes before the test for the master.
            given = results
            if self.properties:
                given = {name: image.calc.get_property(name, image) for name in self.properties}
                given |= results
            if self._writer is not None and not self._is_described:
                self._take_units_of(image, self._writer)
            if self._writer is not None:
                with self._writer.frame_lock:
                    self._add(self._writer, image, given)

    def _take_units_of(self, first: Atoms, writer: LiveWriter) -> None:
        """Only the first atoms may show that they are in reduced units."""
        if (host := host_for(first)) is not self._host:
            writer.check_open()
            self._open("a" if writer.continues else "w", host)

    def _add(self, writer: LiveWriter, image: Atoms, results: dict[str, object]) -> None:
        parts = self._encode(image, results)
        if self._last is not None and self._last.step == parts.state.step:
            frame = writer.frames.fitted(parts).joined()
            if not _is_same_state(frame, self._last):
                self._move_clock_on()
                parts = self._encode(image, results)
            elif _is_same_calculation(frame, self._last):
                return  # a restart's first frame, which the record already ends on
        self._last = None
        if not self._is_described:
            self._describe(writer)
        writer.add(parts)

    def _encode(self, image: Atoms, results: dict[str, object]) -> Parts:
        if self._dynamics is None:
            return self._encoder.encode(image, results, self.properties is None)
        (step, time), info = self._clock(), image.info
        unit = self._time_unit[0]
        if isinstance(info.get("time_unit"), str) and info["time_unit"] == unit and "step" in info:
            # The clock of the record that the atoms were read from, which this run has left behind.
            info = {key: value for key, value in info.items() if key not in _CLOCK_KEYS}
            info |= {"step": step} | ({} if time is None else {"time": time, "time_unit": unit})
        parts = self._encoder.encode(image, results, self.properties is None, info)
        parts.state.step, parts.state.time = step, time
        return parts

    def _move_clock_on(self) -> None:
        interval = getattr(self._dynamics, "dt", 0.0) / self._time_unit[1]
        self._offsets = self._offsets[0] + 1, self._offsets[1] + float(np.real(interval))

    def _describe(self, writer: LiveWriter) -> None:
        method = self._encoder.method
        description = self.description or getattr(self._dynamics, "todict", dict)()
        if description:
            method = method or {
                "type": ASE.module,
                "description": "ASE dynamics",
                "engine": {"name": "ase"},
            }
            method = method | {"dynamics": plain_json(description)}
        if method is not None:
            writer.describe("method", method)
        self._is_described = True

    def __len__(self) -> int:
        return int(self.comm.sum_scalar(0 if self._writer is None else len(self._writer)))

    def flush(self) -> None:
        """Make every frame so far durable."""
        if self._writer is not None:
            self._writer.commit()

    def close(self) -> None:
        """Commit, mark the run as succeeded, and let go of the record."""
        if self._writer is not None:
            self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._writer is not None:
            self._writer.close(failed=kind is not None)

    def __repr__(self) -> str:
        return f"<Trajectory {self.filename!r} mode={self.mode!r}>"


def _is_same_state(frame: Frame, last: Frame) -> bool:
    now, then = columns_of(frame), columns_of(last)
    # Another program's numbers have been through ASE's units and dtypes.
    same = same_array if MANIFEST in last.meta else _is_close
    if frame.box is None or last.box is None or MANIFEST in last.meta:
        is_same_box = frame.box == last.box
    else:
        is_same_box = same(frame.box.vectors, last.box.vectors)
    return (
        is_same_box
        and same(vectors(now, POSITION), vectors(then, POSITION))
        and ("vx" in now) == ("vx" in then)
        and ("vx" not in now or same(vectors(now, VELOCITY), vectors(then, VELOCITY)))
        and different_element(now, then) is None
    )


def _is_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-12, atol=0)


def _is_same_calculation(frame: Frame, last: Frame) -> bool:
    """Another program's record has no calculator to compare, and so the energy must do."""
    if MANIFEST in last.meta:
        return _calculator_of(frame) == _calculator_of(last)
    now, then = frame.meta.get("pe"), last.meta.get("pe")
    return now is None or (then is not None and bool(np.allclose(now, then, rtol=1e-6)))


def _calculator_of(frame: Frame) -> tuple[str | None, str | None]:
    """Its name and parameters. Results would not do: a restarted SCF ends on other digits."""
    listed, _ = parse_manifest(frame.meta.get(MANIFEST))
    return listed.get("calculator"), frame.meta.get(PARAMETERS)


def write(
    path: PathLike,
    images: Atoms | Iterable[Atoms],
    append: bool,
    **options: Unpack[OptionArguments],
) -> None:
    location, settings = Location.of(path), Options.of(options)
    given = iter([images] if isinstance(images, Atoms) else images)
    first = list(islice(given, 1))
    host = host_for(first[0]) if first else ASE
    opened = (
        appending(location, settings, host) if append else Writer(location, "w", settings, host)
    )
    with opened as writer:
        encoder = _encoders.get(writer)
        if encoder is None:
            encoder = _encoders[writer] = AtomsEncoder(writer.notices, host.units.is_reduced)
        for atoms in chain(first, given):
            writer.add(encoder.encode(atoms))
        if encoder.method is not None:
            writer.describe("method", encoder.method)
