"""Putting a simulation into the state of a stored frame."""

from __future__ import annotations

import operator
from typing import Any, SupportsIndex

import numpy as np
from openmm import app

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Box, Frame
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.frame import columns_of
from molrec_bridge.openmm.fields import FIELDS, POSITIONS, UNITS
from molrec_bridge.openmm.topology import check_same_atoms
from molrec_bridge.options import Options
from molrec_bridge.record.reader import FrameSource
from molrec_bridge.storage.stores.locations import Location, PathLike


def restore(
    simulation: app.Simulation, path: PathLike, frame: SupportsIndex = -1, **options: Any
) -> None:
    """Set a simulation's positions, velocities, box, step and time from a record.

    The record may come from any program. What the frame lacks stays as it is, with a warning
    for velocities and the box. Unlike a checkpoint, a record holds neither the state of the
    random number generator nor the Context's parameters.

    Parameters
    ----------
    simulation : openmm.app.Simulation
        With the record's atoms, in the same order.
    path : str or path
    frame : int
        Which frame. By default the last.
    **options
        The read options.
    """
    source = FrameSource(Location.of(path), Options.of(options), UNITS)
    try:
        stored = _read(source, operator.index(frame))
    finally:
        source.close()
    where, notices = f"frame {frame} of {source.name}", source.notices
    check_same_atoms(simulation, stored, where)
    arrays = _arrays(stored, where, notices)
    cell = None
    if simulation.system.usesPeriodicBoundaryConditions():
        cell, rotation = _cell(stored.box, where, notices)
        if rotation is not None:
            arrays = {setter: values @ rotation for setter, values in arrays.items()}

    # Nothing changes until everything has been read and checked.
    context = simulation.context
    if cell is not None:
        context.setPeriodicBoxVectors(*cell)
    for setter, values in arrays.items():
        getattr(context, setter)(values)
    if stored.step is not None:
        context.setStepCount(stored.step)
    if stored.time is not None:
        context.setTime(stored.time)


def _read(source: FrameSource, number: int) -> Frame:
    if not -source.length <= number < source.length:
        raise IndexError(f"{source.name} has {source.length} frames, and no frame {number}")
    return source.read(number % source.length).joined()


def _arrays(stored: Frame, where: str, notices: Notices) -> dict[str, Array]:
    """The frame's vectors, by the method of the Context that takes them."""
    columns, arrays = columns_of(stored), {}
    for field in FIELDS:
        if field.setter is None:
            continue
        if field.columns[0] in columns or (field is POSITIONS and "xyz" in columns):
            arrays[field.setter] = vectors(columns, field.columns)
        elif field is POSITIONS:
            raise InputError(f"{where} has no positions; pick a frame that has them")
        else:
            notices.assumed(
                f"{where} has no {field.name}, so the simulation keeps its own; "
                f"to continue a run, write it with {field.name}=True"
            )
    return arrays


def _cell(box: Box | None, where: str, notices: Notices) -> tuple[Array | None, Array | None]:
    """The lattice vectors as rows, in the form that OpenMM demands, and any rotation to it."""
    if box is None or not box.boundary.all() or not 0 < box.volume < np.inf:
        notices.assumed(f"{where} has no fully periodic box, so the simulation keeps its own")
        return None, None
    columns, rotation = box.vectors.copy(), None
    if np.linalg.det(columns) < 0:
        columns[:, 2] *= -1  # the same lattice; mirroring the atoms would change their chirality
    if np.tril(columns, -1).any() or (np.diag(columns) < 0).any():
        rotation, columns = standard_form(columns)
        notices.assumed(f"{where} is turned, so that a lies along x and b in the xy plane")
    a, b, c = columns.T
    # No vector may lean by more than half of an earlier one.
    c = c - b * round(c[1] / b[1])
    c = c - a * round(c[0] / a[0])
    b = b - a * round(b[0] / a[0])
    return np.array([a, b, c]), rotation
