"""Telling a run that went back to a checkpoint from one that merely counts from zero again."""

from __future__ import annotations

import numpy as np
from openmm import app

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import Notices
from molrec_bridge.model import Parts
from molrec_bridge.model.conventions import POSITION
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.openmm.encoder import numbers
from molrec_bridge.openmm.fields import OPENMM
from molrec_bridge.record.writer import Writer

# In nm. Well above what rounding to a `precision` moves an atom by.
_SAME_PLACE = 0.02


def frames_up_to(simulation: app.Simulation, writer: Writer) -> int | None:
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
        if stored == step and not _is_at(simulation, whole.read(number), writer):
            return None
        if stored <= step:
            return number + 1
        later = stored
    return None


def _is_at(simulation: app.Simulation, stored: Parts, writer: Writer) -> bool:
    """Whether most atoms are where the frame has them. A few may have been wrapped."""
    rescale = Rescaler(writer.units, OPENMM.units, writer.location.name, Notices(silent=True))
    then = vectors(columns_of(rescale(stored).joined()), POSITION)
    now = numbers(simulation.context.getState(getPositions=True).getPositions(asNumpy=True))
    return then.shape == now.shape and bool(np.median(np.abs(now - then)) < _SAME_PLACE)
