"""The reporter that writes a record as a simulation runs."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Self, SupportsIndex, Unpack

import numpy as np
import openmm
from openmm import app

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.transforms import Rescaler, select_atoms
from molrec_bridge.openmm.states import FIELDS, OPENMM, StateEncoder, method_document, numbers
from molrec_bridge.openmm.topology import check_same_atoms, system_of, with_forcefield
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.writer import LiveWriter
from molrec_bridge.storage.stores.locations import Location, PathLike

# In nm. Well above what rounding to a `precision` moves an atom by.
_SAME_PLACE = 0.02


class Reporter:
    """Stores the topology and force field, then positions, box, clock and energies as a run goes.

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
    atomSubset : sequence of int, optional
        Store only these atoms. The energies stay those of the whole system.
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
        atomSubset: Iterable[int] | None = None,
        **options: Unpack[OptionArguments],
    ) -> None:
        if not isinstance(interval, SupportsIndex) or operator.index(interval) < 1:
            raise InputError(f"interval must be a whole number of steps above 0, not {interval!r}")
        if "units" in options:
            raise InputError("OpenMM's values are in nm, ps and kJ/mol; units cannot change that")
        self._rows = None if atomSubset is None else _checked_rows(atomSubset)
        self._interval = operator.index(interval)
        asked = {"positions": True, "velocities": velocities, "forces": forces}
        self._fields = [field for field in FIELDS if asked[field.name]]
        self._writer = LiveWriter(
            Location.of(path),
            "a" if append else "w",
            Options.of(options),
            OPENMM,
            owner=self,
            reports_status=True,
        )
        self._encoder: StateEncoder | None = None
        #: What goes with each frame; None where the record's own system holds.
        self._system: Frame | None = None
        #: To be stored with the first frame.
        self._forcefield: ForceField | None = None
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
        frame = self._follow(simulation).encode(state)
        with self._writer.frame_lock:
            if self._frames_to_keep is not None:
                self._writer.truncate(self._frames_to_keep)
                self._frames_to_keep = None
            if self._forcefield is not None:
                self._writer.sections.put_frame("forcefield", self._forcefield)
                self._forcefield = None
            self._writer.add(Parts(self._system, frame))
        self._last_step = frame.step

    def _follow(self, simulation: app.Simulation) -> StateEncoder:
        """The encoder for this simulation. A new simulation must have the record's atoms."""
        writer = self._writer
        writer.check_open()
        if self._encoder is None or self._encoder.simulation is not simulation:
            count, last = simulation.system.getNumParticles(), writer.frames.last()
            if self._rows is not None and self._rows.max() >= count:
                raise InputError(f"atomSubset has atom {self._rows.max()}, and there are {count}")
            if last is not None:
                check_same_atoms(simulation, last, writer.location.name, self._rows)
                self._last_step = last.step
            self._take_atoms(simulation, is_first=last is None)
            self._encoder = StateEncoder(simulation, self._fields, self._rows)
            writer.describe("method", method_document(simulation))
        return self._encoder

    def _take_atoms(self, simulation: app.Simulation, is_first: bool) -> None:
        """A record has one force field: that of the run which began it."""
        writer, rows = self._writer, self._rows
        system = system_of(simulation, writer.notices)
        if is_first:
            system, self._forcefield = with_forcefield(
                simulation.system, system, rows, writer.notices
            )
        self._system = system if rows is None else select_atoms(Parts(None, system), rows).state
        if is_first or "forcefield" not in writer.sections.names():
            return
        ours, theirs = self._system["atoms"], columns_of(writer.frames.system_to_inherit())
        shared = ours.keys() & theirs.keys() & {"mass", "charge"}
        if shared and all(np.allclose(ours[name], theirs[name], atol=1e-5) for name in shared):
            self._system = None
        else:
            writer.notices.lost(
                f"the simulation has other masses or charges than {writer.location.name}, whose "
                "force field stays that of its earlier frames"
            )

    def _go_back(self, simulation: app.Simulation) -> None:
        writer, kept = self._writer, _frames_up_to(simulation, self._writer, self._rows)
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


def _checked_rows(subset: Iterable[int]) -> Array:
    rows = np.array(list(subset))
    is_indices = rows.ndim == 1 and rows.dtype.kind in "iu" and rows.min() >= 0
    if not is_indices or len(np.unique(rows)) < len(rows):
        raise InputError("atomSubset must list the indices of one or more atoms, each once")
    return rows


def _frames_up_to(simulation: app.Simulation, writer: LiveWriter, rows: Array | None) -> int | None:
    """How many of the stored frames lead up to the simulation's present state.

    None if it does not lie on the stored run, which must then not be cut for it.
    """
    contents, step = writer.contents(), simulation.currentStep
    steps_only = contents.sequence(wanted=lambda block, name: False)
    whole = contents.sequence()
    if steps_only is None or whole is None:
        return None
    later = None
    for number in reversed(range(whole.length)):
        stored = steps_only.read(number).state.step
        if stored is None or (later is not None and stored >= later):
            return None  # an earlier stage, on a clock of its own
        if stored == step and not _is_at(simulation, whole.read(number), writer, rows):
            return None
        if stored <= step:
            return number + 1
        later = stored
    return None


def _is_at(
    simulation: app.Simulation, stored: Parts, writer: LiveWriter, rows: Array | None
) -> bool:
    """Whether most atoms are where the frame has them. A few may have been wrapped."""
    rescale = Rescaler(writer.units, OPENMM.units, writer.location.name, Notices(silent=True))
    then = vectors(columns_of(rescale(stored).joined()), POSITION)
    now = numbers(simulation.context.getState(getPositions=True).getPositions(asNumpy=True))
    now = now if rows is None else now[rows]
    return then.shape == now.shape and bool(np.median(np.abs(now - then)) < _SAME_PLACE)
