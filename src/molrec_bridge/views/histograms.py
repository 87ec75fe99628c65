"""One panel that shows how a number is spread over the frames, or over each group of them."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

from molrec_bridge.model import Array

_MOST_BINS = 60
#: More shades than this, over one another, make mud.
_MOST_SHADED = 3
# Grey comes last, for the group that stands for all the smaller ones.
COLORS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "C7")
#: With this many frames in the fullest bar, a linear axis would hide a lone outlier.
_LOGARITHMIC_FROM = 200


def fewer_groups(groups: list[tuple[str, Array]]) -> list[tuple[str, Array]]:
    """Where the colours do not suffice: the largest groups, and then all the others as one."""
    if len(groups) <= len(COLORS):
        return groups
    by_size = sorted(groups, key=lambda group: -len(group[1]))
    others = [frames for _, frames in by_size[len(COLORS) - 1 :]]
    return [*by_size[: len(COLORS) - 1], (f"{len(others)} others", np.concatenate(others))]


def draw_histogram(panel: Axes, samples: list[Array]) -> None:
    """One colour for each sample. What is not finite is left out, and the panel says so."""
    finite = [sample[np.isfinite(sample)] for sample in samples]
    values = np.concatenate(finite)
    edges = _edges(values)
    counts = [np.histogram(sample, edges)[0] for sample in finite]
    # Stacked on a logarithmic axis, the upper groups would shrink to nothing.
    is_logarithmic = np.sum(counts, axis=0).max() >= _LOGARITHMIC_FROM
    below = np.zeros(len(edges) - 1)
    for heights, color in zip(counts, COLORS, strict=False):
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
