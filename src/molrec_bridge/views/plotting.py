"""Pictures of per-step values, derived ones and observables: along the run, or as histograms."""

from __future__ import annotations

import functools
import io
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from molrec_bridge.ase.sets.chain import AtomsSource, Chain
from molrec_bridge.errors import InputError, printable, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.quantities import KEY_QUANTITIES, is_private
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import ASE_UNITS, REDUCED, factor
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.sections.metrics import as_observables
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location, PathLike
from molrec_bridge.views.comparison import Comparison, shown_unit
from molrec_bridge.views.measures import (
    MEASURES,
    groups_by,
    ignoring_losses,
    measured,
    name_of,
    pretty_unit,
    residuals_of,
)

_COMPONENTS = {3: "x y z", 6: "xx yy zz yz xz xy", 9: "xx xy xz yx yy yz zx zy zz"}
_RESIDUAL = "energy_residual"
_MOST_LINES = 9
_LONGEST_GROUP_NAME = 32
_MOST_BINS = 60
#: More shades than this, over one another, make mud.
_MOST_SHADED = 3
# Grey comes last, for the group that stands for all the smaller ones.
_COLORS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "C7")
#: With this many frames in the fullest bar, a linear axis would hide a lone outlier.
_LOGARITHMIC_FROM = 200


class Curve(NamedTuple):
    label: str
    values: Array
    x_label: str
    x: Array
    components: Sequence[str] = ()
    #: Whether it has a value for each frame.
    follows_frames: bool = False


def _label(name: str, unit: object) -> str:
    # Matplotlib would read text between dollars as mathematics.
    return printable(f"{name} ({pretty_unit(unit)})" if unit else name).replace("$", r"\$")


class Curves:
    def __init__(self, location: Location, options: Options) -> None:
        self._opening = location, options
        contents = read_contents(location, options)
        self.name = contents.store.name
        self._reader, self._units = contents.sequence(), contents.units()
        self._frames = np.arange(self._reader.length if self._reader else 0)
        metrics: dict[str, Any] = as_observables(contents)
        stored: Any = contents.observables()
        self._observables: Mapping[str, Observable] = ChainMap(stored, metrics)

    @functools.cached_property
    def chain(self) -> Chain:
        """The frames as ASE sees them. Only a record with atoms has such."""
        return Chain([AtomsSource(*self._opening, None)])

    def _time_label(self) -> str:
        return _label("time", self._units.stated("time", "time"))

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
        stored = reader.key_names() if reader else []
        if key == "energy" and key not in stored and "pe" in stored:
            key = "pe"
        has_box = reader is not None and reader.layout.box is not None
        if reader is not None and key in stored:
            values = reader.values(self._frames, key)
        elif key in self._observables:
            return self._observable(key)
        elif reader is not None and key == "volume" and has_box:
            vectors, _, boundary = reader.boxes(self._frames)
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
        label = _label(key, self._units.stated(KEY_QUANTITIES.get(key), key))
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
        label = _label(name, f"{unit} per atom" if is_residual else unit)
        if len(values) != len(self._frames):  # one structure
            return Curve(label, values, "frame", np.arange(len(values)), follows_frames=True)
        return Curve(label, values, *self._clock(), follows_frames=True)

    def _observable(self, name: str) -> Curve:
        found = self._observables[name]
        label, values = _label(name, found.unit), np.atleast_1d(found.values)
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
                return Curve(label, values, _label(axis, along.unit), along.values)
        return Curve(label, values, _label(str(axis), None), np.arange(len(values)))


def _fewer_groups(groups: list[tuple[str, Array]]) -> list[tuple[str, Array]]:
    """Where the colours do not suffice: the largest groups, and then all the others as one."""
    if len(groups) <= len(_COLORS):
        return groups
    by_size = sorted(groups, key=lambda group: -len(group[1]))
    others = [frames for _, frames in by_size[len(_COLORS) - 1 :]]
    return [*by_size[: len(_COLORS) - 1], (f"{len(others)} others", np.concatenate(others))]


def _draw_bars(panel: Axes, samples: list[Array]) -> None:
    """One colour for each sample. What is not finite is left out, and the panel says so."""
    finite = [sample[np.isfinite(sample)] for sample in samples]
    values = np.concatenate(finite)
    edges = _edges(values)
    counts = [np.histogram(sample, edges)[0] for sample in finite]
    # Stacked on a logarithmic axis, the upper groups would shrink to nothing.
    is_logarithmic = np.sum(counts, axis=0).max() >= _LOGARITHMIC_FROM
    below = np.zeros(len(edges) - 1)
    for heights, color in zip(counts, _COLORS, strict=False):
        if is_logarithmic and len(counts) > 1:
            shade = to_rgba(color, 0.15 if len(counts) <= _MOST_SHADED else 0)
            panel.stairs(heights, edges, fill=True, facecolor=shade, edgecolor=color, linewidth=1.2)
        else:
            panel.stairs(below + heights, edges, baseline=below, fill=True, color=color)
            below = below + heights
    if is_logarithmic:
        panel.set_yscale("log")
        panel.set_ylim(bottom=0.5)
    else:
        panel.set_ylim(0, 1.05 * below.max())
        panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    if _are_whole(values):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.ticklabel_format(axis="x", useOffset=False)
    panel.set_axisbelow(True)
    panel.grid(axis="y", alpha=0.3)
    if missing := sum(map(len, samples)) - len(values):
        panel.set_title(f"{missing} without a finite value", loc="right", fontsize="small")


def _are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all() and np.abs(values).max() < 2**40)


def _edges(values: Array) -> Array:
    low, high = values.min(), values.max()
    if _are_whole(values):
        # Each bar must cover as many whole numbers as the next.
        width = np.ceil((high - low + 1) / _MOST_BINS)
        return np.asarray(np.arange(low - 0.5 - width, high + 2 * width, width))
    bins = int(np.clip(2 * np.sqrt(len(values)), 30, _MOST_BINS))
    if high - low <= 1e-12 * abs(high):
        low, high = low - 0.01 * abs(low), high + 0.01 * abs(high)
    return np.linspace(low, high, bins + 1)


def _numbers(key: str, curve: Curve) -> Array:
    """A row for each point, with NaN where a frame has no value."""
    if curve.values.dtype.kind not in "biuf" or not curve.values.size:
        raise InputError(f"{key!r} holds no numbers to plot")
    return np.asarray(np.ma.filled(curve.values.astype(float), np.nan).reshape(len(curve.x), -1))


def draw(source: Curves, keys: Sequence[str]) -> Figure:
    """One panel for each key."""
    curves = [source.curve(key) for key in keys]
    figure = Figure(figsize=(7, 0.9 + 2 * len(curves)), layout="constrained")
    x_labels = {curve.x_label for curve in curves}
    is_shared = len(x_labels) == 1 and "index" not in x_labels
    panels = figure.subplots(len(curves), squeeze=False, sharex=is_shared)[:, 0]
    for key, curve, panel in zip(keys, curves, panels, strict=True):
        lines = _numbers(key, curve)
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
        if curve.x.dtype.kind in "iu":
            panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.grid(alpha=0.3)
        if not is_shared or panel is panels[-1]:
            panel.set_xlabel(curve.x_label)
    figure.align_ylabels()
    figure.suptitle(_label(os.path.basename(source.name), None))
    return figure


def draw_histograms(source: Curves, keys: Sequence[str], by: str | None = None) -> Figure:
    """One panel for each key, with a colour for each value of `by`."""
    groups = []
    if by is not None:
        groups = _fewer_groups([(name_of(v), f) for v, f in groups_by(source.chain, by).items()])
    columns = 1 if len(keys) < 4 else 2
    rows = -(-len(keys) // columns)
    names = [_shortened(name) for name, _ in groups]
    legend_width = 0.6 + 0.07 * max(map(len, names)) if names else 0
    width = (6 if columns == 1 else 8) + legend_width
    figure = Figure(figsize=(width, 0.6 + 2.3 * rows), layout="constrained")
    for place, key in enumerate(keys, 1):
        curve = source.curve(key)
        values = _numbers(key, curve)
        if not np.isfinite(values).any():
            raise InputError(f"{key!r} holds no finite numbers to plot")
        if groups and not curve.follows_frames:
            raise InputError(f"{key!r} has no value for each frame, so it cannot go by {by!r}")
        panel = figure.add_subplot(rows, columns, place)
        samples = [values[frames] for _, frames in groups] or [values]
        _draw_bars(panel, [sample.ravel() for sample in samples])
        panel.set_xlabel(curve.label)
        panel.set_ylabel("frames" if curve.follows_frames and values.shape[1] == 1 else "values")
    if by is not None:
        _add_legend(figure, by, names)
    figure.align_ylabels()
    figure.suptitle(_label(os.path.basename(source.name), None))
    return figure


def _add_legend(figure: Figure, by: str, names: Sequence[str]) -> None:
    figure.legend(
        [Patch(color=color) for color in _COLORS[: len(names)]],
        # Older Matplotlib would leave out a name that starts with an underscore.
        [" " + _label(name, None) for name in names],
        title=_label(by, None),
        loc="outside right center",
        frameon=False,
        fontsize="small",
    )


def draw_parity(comparison: Comparison) -> Figure:
    """One panel for each label, of the predicted values against the set's own."""
    summary = comparison.summary
    groups = _fewer_groups([(name_of(v), frames) for v, frames in comparison.groups.items()])
    names = [_shortened(name) for name, _ in groups]
    legend_width = 0.8 + 0.07 * max(map(len, names)) if names else 0
    width = 4 * len(comparison.errors) + legend_width
    figure = Figure(figsize=(width, 4.3), layout="constrained")
    panels = figure.subplots(1, len(comparison.errors), squeeze=False)[0]
    for (name, errors), panel in zip(comparison.errors.items(), panels, strict=True):
        frames, reference, predicted = errors.points()
        size = 4 if len(frames) < 2000 else 1.5
        members = [np.isin(frames, group) for _, group in groups] or [np.full(len(frames), True)]
        # The smaller groups go on top.
        for is_member, color in sorted(
            zip(members, _COLORS, strict=False), key=lambda pair: -pair[0].sum()
        ):
            x, y = reference[is_member], predicted[is_member]
            panel.plot(x, y, "o", color=color, ms=size, mew=0, alpha=0.7, rasterized=True)
        ends = *panel.get_xlim(), *panel.get_ylim()
        span = min(ends), max(ends)
        panel.plot(span, span, color="black", linewidth=0.7, zorder=1)
        panel.set(xlim=span, ylim=span, aspect="equal")
        figures = summary[name]
        panel.set_xlabel(_label(name, figures["unit"]))
        panel.set_ylabel(_label(f"predicted {name}", figures["unit"]))
        panel.locator_params(nbins=5)
        panel.ticklabel_format(useOffset=False)
        panel.grid(alpha=0.3)
        if figures["frames"]:
            unit, scale = shown_unit(figures["unit"])
            mae, rmse = scale * figures["mae"], scale * figures["rmse"]
            panel.set_title(f"MAE {mae:.4g}, RMSE {rmse:.4g} {unit}", fontsize="medium")
    if groups:
        _add_legend(figure, summary["by"], names)
    ours, theirs = (os.path.basename(summary[key]) for key in ("path", "against"))
    figure.suptitle(_label(f"{ours} against {theirs}", None))
    return figure


def _shortened(name: str) -> str:
    """Paths, the usual long names, differ most at their ends."""
    return name if len(name) <= _LONGEST_GROUP_NAME else "…" + name[-_LONGEST_GROUP_NAME:]


def plot(
    path: PathLike,
    keys: Sequence[str],
    output: PathLike,
    histogram: bool = False,
    by: str | None = None,
    **options: Unpack[OptionArguments],
) -> None:
    source = Curves(Location.of(path), Options.of(options))
    is_histogram = histogram or by is not None
    save(draw_histograms(source, keys, by) if is_histogram else draw(source, keys), output)


def save(figure: Figure, output: PathLike) -> None:
    kind = os.path.splitext(output)[1][1:].lower()
    kinds = FigureCanvasBase.get_supported_filetypes()
    if kind not in kinds:
        raise InputError(
            f"{output}: the suffix names no kind of picture; {suggestion(kind, kinds)}"
        )
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=150)
    with files.reporting(os.fspath(output), "write it"):
        files.replace(os.path.abspath(output), picture.getvalue())
