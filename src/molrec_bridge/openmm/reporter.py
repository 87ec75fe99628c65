"""The reporter that writes a record as a simulation runs."""

from __future__ import annotations

import operator
from typing import Any, Self, SupportsIndex

import openmm
from openmm import app

from molrec_bridge.errors import InputError
from molrec_bridge.openmm.encoder import StateEncoder, method_document
from molrec_bridge.openmm.fields import FIELDS, OPENMM
from molrec_bridge.openmm.overlap import frames_up_to
from molrec_bridge.openmm.topology import check_same_atoms
from molrec_bridge.options import Options
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location, PathLike


class Reporter:
    """Stores the topology, and then positions, box, step, time and energies as the run goes.

    Add it to `simulation.reporters`. It commits as it goes, so a killed job keeps its frames.
    Values are in nm, ps and kJ/mol, and positions are not wrapped into the box.

    Parameters
    ----------
    path : str or path
    interval : int
        The number of steps between frames.
    velocities, forces : bool
        Store these too. `restore` needs the velocities to continue a run.
    append : bool
        Add to the record. If the simulation has gone back to an earlier point of the stored
        run, such as a checkpoint, the frames after that point give way, with a warning.
    **options
        The write options. A `precision` is in nm.
    """

    def __init__(
        self,
        path: PathLike,
        interval: SupportsIndex,
        *,
        velocities: bool = False,
        forces: bool = False,
        append: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(interval, SupportsIndex) or operator.index(interval) < 1:
            raise InputError(f"interval must be a whole number of steps above 0, not {interval!r}")
        if "units" in options:
            raise InputError("OpenMM's values are in nm, ps and kJ/mol; units cannot change that")
        self._interval = operator.index(interval)
        asked = {"positions": True, "velocities": velocities, "forces": forces}
        self._fields = [field for field in FIELDS if asked[field.name]]
        self._writer = Writer(
            Location.of(path),
            "a" if append else "w",
            Options.of(options),
            OPENMM,
            live=True,
            owner=self,
            reports_status=True,
        )
        self._encoder: StateEncoder | None = None
        #: The step of the last frame, while the simulation is not known to have gone back.
        self._last_step: int | None = None
        #: How many frames to keep, once there is a new one to take the place of the rest.
        self._frames_to_keep: int | None = None

    def describeNextReport(self, simulation: app.Simulation) -> dict[str, object]:
        """Tell OpenMM when the next frame is due, and what it needs.

        Parameters
        ----------
        simulation : openmm.app.Simulation
        """
        self._follow(simulation)
        step = simulation.currentStep
        if self._last_step is not None and step < self._last_step:
            self._go_back(simulation)
        return {
            "steps": self._interval - step % self._interval,
            "periodic": False,
            "include": [*(field.name for field in self._fields), "energy"],
        }

    def report(self, simulation: app.Simulation, state: openmm.State) -> None:
        """Add a frame. OpenMM calls this.

        Parameters
        ----------
        simulation : openmm.app.Simulation
        state : openmm.State
            With what `describeNextReport` asked for.
        """
        parts = self._follow(simulation).encode(state)
        with self._writer.frame_lock:
            if self._frames_to_keep is not None:
                self._writer.truncate(self._frames_to_keep)
                self._frames_to_keep = None
            self._writer.add(parts)
        self._last_step = parts.state.step

    def _follow(self, simulation: app.Simulation) -> StateEncoder:
        """The encoder for this simulation. A new simulation must have the record's atoms."""
        writer = self._writer
        writer.check_open()
        if self._encoder is None or self._encoder.simulation is not simulation:
            last = writer.last_frame()
            if last is not None:
                check_same_atoms(simulation, last, writer.location.name)
                self._last_step = last.step
            self._encoder = StateEncoder(simulation, self._fields, writer.notices)
            writer.describe("method", method_document(simulation))
        return self._encoder

    def _go_back(self, simulation: app.Simulation) -> None:
        writer, kept = self._writer, frames_up_to(simulation, self._writer)
        situation = (
            f"{writer.location.name} ends at step {self._last_step}, "
            f"and the simulation is at step {simulation.currentStep}"
        )
        if kept is None:
            writer.notices.assumed(
                f"{situation}, which is no point of the stored run, so its frames go at the end "
                "and the clock runs backwards; to continue a run, call restore first"
            )
        else:
            writer.notices.lost(f"{situation}, so {len(writer) - kept} later frames are replaced")
        self._frames_to_keep, self._last_step = kept, None

    def flush(self) -> None:
        """Make every frame so far durable, and visible to readers."""
        self._writer.commit()

    def close(self) -> None:
        """Commit, mark the run as succeeded, and let go of the record."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._writer.close(failed=kind is not None)

    def __repr__(self) -> str:
        return f"<Reporter {self._writer.location.name!r} interval={self._interval}>"
