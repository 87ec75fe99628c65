"""Pictures of per-step values, cell volume and observables."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from molrec_bridge.adapter.packing import is_private
from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.contents import Contents
from molrec_bridge.errors import InputError, printable, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.conventions import KEY_QUANTITIES
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.storage import files
from molrec_bridge.storage.locations import Location, PathLike

_MOST_LINES = 9
_COMPONENTS = {3: "x y z", 6: "xx yy zz yz xz xy", 9: "xx xy xz yx yy yz zx zy zz"}


class Curve(NamedTuple):
    label: str
    values: Array
    x_label: str
    x: Array
    components: Sequence[str] = ()


def _labelled(name: str, unit: object) -> str:
    pretty = str(unit).replace("angstrom", "Å").replace("^3", "³").replace("^2", "²")
    # Matplotlib would read text between dollars as mathematics.
    return printable(f"{name} ({pretty})" if unit else name).replace("$", r"\$")


class _Curves:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._reader, self._units = contents, contents.sequence(), contents.units()
        self._frames = np.arange(self._reader.length if self._reader else 0)
        self._observables = contents.observables()

    def _time_label(self) -> str:
        return _labelled("time", self._units.stated("time", "time"))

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
        else:
            known = [name for name in stored if not is_private(name)]
            known += [*self._observables, *["volume"] * has_box]
            raise InputError(
                f"{self._contents.store.name} has no {key!r} to plot; {suggestion(key, known)}"
            )
        components = _COMPONENTS.get(values.shape[-1], "").split() if values.ndim > 1 else ()
        label = _labelled(key, self._units.stated(KEY_QUANTITIES.get(key), key))
        return Curve(label, values, *self._clock(), components)

    def _observable(self, name: str) -> Curve:
        found = self._observables[name]
        label, values = _labelled(name, found.unit), np.atleast_1d(found.values)
        if found.times is not None:
            return Curve(label, values, self._time_label(), found.times)
        if found.steps is not None:
            return Curve(label, values, "step", found.steps)
        if found.time_dependent and self._reader is not None and len(values) == len(self._frames):
            return Curve(label, values, *self._clock())
        # The names of the axes may leave out that of time.
        axis = found.axes[0] if found.axes and len(found.axes) == values.ndim else "index"
        if axis in self._observables:
            along = self._observables[axis]
            if along.values.shape == values.shape[:1]:
                return Curve(label, values, _labelled(axis, along.unit), along.values)
        return Curve(label, values, _labelled(str(axis), None), np.arange(len(values)))


def draw(contents: Contents, keys: Sequence[str]) -> Figure:
    """One panel for each key."""
    source = _Curves(contents)
    curves = [source.curve(key) for key in keys]
    figure = Figure(figsize=(7, 0.9 + 2 * len(curves)), layout="constrained")
    x_labels = {curve.x_label for curve in curves}
    is_shared = len(x_labels) == 1 and "index" not in x_labels
    panels = figure.subplots(len(curves), squeeze=False, sharex=is_shared)[:, 0]
    for key, curve, panel in zip(keys, curves, panels, strict=True):
        if curve.values.dtype.kind not in "biuf" or not curve.values.size:
            raise InputError(f"{key!r} holds no numbers to plot")
        lines = np.ma.filled(curve.values.astype(float), np.nan).reshape(len(curve.x), -1)
        if lines.shape[1] > _MOST_LINES:
            raise InputError(
                f"{key!r} has {lines.shape[1]} values at each point, too many for a line plot"
            )
        # A value between two gaps has no line to it.
        is_sparse = len(lines) < 30 or np.isnan(lines).any()
        drawn = panel.plot(curve.x, lines, linewidth=1.2, marker="." if is_sparse else "")
        if len(drawn) > 1:
            names = curve.components or [str(number) for number in range(len(drawn))]
            panel.legend(
                drawn,
                names,
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                frameon=False,
                fontsize="small",
            )
        panel.set_ylabel(curve.label)
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.grid(alpha=0.3)
        if not is_shared or panel is panels[-1]:
            panel.set_xlabel(curve.x_label)
    figure.align_ylabels()
    figure.suptitle(_labelled(os.path.basename(contents.store.name), None))
    return figure


def plot(path: PathLike, keys: Sequence[str], output: PathLike, **options: Any) -> None:
    kind = os.path.splitext(output)[1][1:].lower()
    kinds = FigureCanvasBase.get_supported_filetypes()
    if kind not in kinds:
        raise InputError(
            f"{output}: the suffix names no kind of picture; {suggestion(kind, kinds)}"
        )
    picture = io.BytesIO()
    figure = draw(read_contents(Location.of(path), Options.of(options)), keys)
    figure.savefig(picture, format=kind, dpi=150)
    with files.reporting(os.fspath(output), "write it"):
        files.replace(os.path.abspath(output), picture.getvalue())
