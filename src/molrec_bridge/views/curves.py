"""What there is to plot under a name: a stored value, an observable, or a derived one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import is_private
from molrec_bridge.ase.sets.chain import AtomsSource, Chain
from molrec_bridge.codec.read import bulk
from molrec_bridge.errors import InputError, printable, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.conventions import KEY_QUANTITIES
from molrec_bridge.model.units import ASE_UNITS, REDUCED, factor
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.views.compositions import residuals_of
from molrec_bridge.views.measures import MEASURES, ignoring_losses, measured

_COMPONENTS = {3: "x y z", 6: "xx yy zz yz xz xy", 9: "xx xy xz yx yy yz zx zy zz"}
_RESIDUAL = "energy_residual"


class Curve(NamedTuple):
    label: str
    values: Array
    x_label: str
    x: Array
    components: Sequence[str] = ()
    #: Whether it has a value for each frame.
    follows_frames: bool = False


def labelled(name: str, unit: object) -> str:
    pretty = str(unit).replace("angstrom", "Å").replace("^3", "³").replace("^2", "²")
    # Matplotlib would read text between dollars as mathematics.
    return printable(f"{name} ({pretty})" if unit else name).replace("$", r"\$")


class Curves:
    def __init__(self, location: Location, options: Options) -> None:
        self._opening = location, options
        contents = read_contents(location, options)
        self.name = contents.store.name
        self._reader, self._units = contents.sequence(), contents.units()
        self._frames = np.arange(self._reader.length if self._reader else 0)
        self._observables = contents.observables()

    @functools.cached_property
    def chain(self) -> Chain:
        """The frames as ASE sees them. Only a record with atoms has such."""
        return Chain([AtomsSource(*self._opening, None)])

    def _time_label(self) -> str:
        return labelled("time", self._units.stated("time", "time"))

    def _clock(self) -> tuple[str, Array]:
        assert self._reader is not None
        layout = self._reader.layout
        times = layout.times.at_all(self._frames) if layout.times else None
        if times is not None and (np.diff(times) > 0).all():
            return self._time_label(), times
        steps = layout.steps.at_all(self._frames) if layout.steps else self._frames
        return "frame" if np.array_equal(steps, self._frames) else "step", steps

    def curve(self, key: str) -> Curve:
        reader = self._reader
        stored = bulk.key_names(reader) if reader else []
        if key == "energy" and key not in stored and "pe" in stored:
            key = "pe"
        has_box = reader is not None and reader.layout.box is not None
        if reader is not None and key in stored:
            values = bulk.key_values(reader, self._frames, key)
        elif key in self._observables:
            return self._observable(key)
        elif reader is not None and key == "volume" and has_box:
            vectors, _, boundary = bulk.box_arrays(reader, self._frames)
            values = np.where(boundary.any(axis=1), np.abs(np.linalg.det(vectors)), np.nan)
        elif key in (*MEASURES, _RESIDUAL):
            return self._derived(key)
        else:
            known = [name for name in stored if not is_private(name)]
            known += [*self._observables, *MEASURES, _RESIDUAL]
            if has_box:
                known.append("volume")
            raise InputError(f"{self.name} has no {key!r} to plot; {suggestion(key, known)}")
        components = _COMPONENTS.get(values.shape[-1], "").split() if values.ndim > 1 else ()
        label = labelled(key, self._units.stated(KEY_QUANTITIES.get(key), key))
        return Curve(label, values, *self._clock(), components, follows_frames=True)

    def _derived(self, name: str) -> Curve:
        """In the record's units, like the stored values that may be in the next panel."""
        is_residual = name == _RESIDUAL
        with ignoring_losses():
            values = residuals_of(self.chain) if is_residual else measured(self.chain, name)
        quantity = "energy" if is_residual else MEASURES[name].quantity
        unit = None
        if quantity is not None and self._units.is_reduced:
            unit = REDUCED
        elif quantity is not None:
            unit = self._units.label(quantity)[0]
            values = values * factor(ASE_UNITS[quantity], unit)
        label = labelled(name, f"{unit} per atom" if is_residual else unit)
        if len(values) != len(self._frames):  # one structure
            return Curve(label, values, "frame", np.arange(len(values)), follows_frames=True)
        return Curve(label, values, *self._clock(), follows_frames=True)

    def _observable(self, name: str) -> Curve:
        found = self._observables[name]
        label, values = labelled(name, found.unit), np.atleast_1d(found.values)
        if found.times is not None:
            return Curve(label, values, self._time_label(), found.times)
        if found.steps is not None:
            return Curve(label, values, "step", found.steps)
        if found.time_dependent and self._reader is not None and len(values) == len(self._frames):
            return Curve(label, values, *self._clock(), follows_frames=True)
        # The names of the axes may leave out that of time.
        axis = found.axes[0] if found.axes and len(found.axes) == values.ndim else "index"
        if axis in self._observables:
            along = self._observables[axis]
            if along.values.shape == values.shape[:1]:
                return Curve(label, values, labelled(axis, along.unit), along.values)
        return Curve(label, values, labelled(str(axis), None), np.arange(len(values)))
