"""Pictures of per-step values, derived ones and observables: along the run, or as histograms."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array
from molrec_bridge.options import Options
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location, PathLike
from molrec_bridge.views.curves import Curve, Curves, labelled
from molrec_bridge.views.grouping import groups_by, name_of
from molrec_bridge.views.histograms import COLORS, draw_histogram, fewer_groups

_MOST_LINES = 9
_LONGEST_GROUP_NAME = 32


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
    figure.suptitle(labelled(os.path.basename(source.name), None))
    return figure


def draw_histograms(source: Curves, keys: Sequence[str], by: str | None = None) -> Figure:
    """One panel for each key, with a colour for each value of `by`."""
    groups = []
    if by is not None:
        groups = fewer_groups([(name_of(v), f) for v, f in groups_by(source.chain, by).items()])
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
        draw_histogram(panel, [sample.ravel() for sample in samples])
        panel.set_xlabel(curve.label)
        panel.set_ylabel("frames" if curve.follows_frames and values.shape[1] == 1 else "values")
    if by is not None:
        figure.legend(
            [Patch(color=color) for color in COLORS[: len(groups)]],
            # Older Matplotlib would leave out a name that starts with an underscore.
            [" " + labelled(name, None) for name in names],
            title=labelled(by, None),
            loc="outside right center",
            frameon=False,
            fontsize="small",
        )
    figure.align_ylabels()
    figure.suptitle(labelled(os.path.basename(source.name), None))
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
    **options: Any,
) -> None:
    kind = os.path.splitext(output)[1][1:].lower()
    kinds = FigureCanvasBase.get_supported_filetypes()
    if kind not in kinds:
        raise InputError(
            f"{output}: the suffix names no kind of picture; {suggestion(kind, kinds)}"
        )
    picture = io.BytesIO()
    source = Curves(Location.of(path), Options.of(options))
    is_histogram = histogram or by is not None
    figure = draw_histograms(source, keys, by) if is_histogram else draw(source, keys)
    figure.savefig(picture, format=kind, dpi=150)
    with files.reporting(os.fspath(output), "write it"):
        files.replace(os.path.abspath(output), picture.getvalue())
