"""The elements of an H5MD file: values that are fixed, or sampled on a clock of their own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from molrec_bridge.model import Array
from molrec_bridge.model.units import factor

_SCALED = re.compile(r"\s*(\d[\d.]*(?:[eE][-+]?\d+)?)(?:\s+(.*))?")
_OTHER_UNITS = {"AKMA": (4.888821e-2, "ps"), "sec": (1, "s"), "fm": (1e-3, "pm")}


def text_of(value: object) -> str:
    """An attribute as text, whichever of HDF5's kinds of string holds it."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def unit_factor(unit: str, target: str) -> float:
    """As `factor`, for H5MD's way to write units: `10 nm+2 ps-1`."""
    scale = 1.0
    if scaled := _SCALED.fullmatch(unit):
        scale, unit = float(scaled[1]), scaled[2] or "1"
    for name, (size, known) in _OTHER_UNITS.items():
        if found := re.search(rf"(/?)\b{name}\b([-+]?\d)?", unit):
            scale *= size ** (int(found[2] or 1) * (-1 if found[1] else 1))
            unit = unit.replace(name, known)
    return scale * factor(unit.replace("+", ""), target)


def _unit_of(dataset: Any) -> str | None:
    return text_of(dataset.attrs["unit"]) if "unit" in dataset.attrs else None


def _clock(dataset: Any, samples: int) -> Array:
    """A single number is the interval between samples."""
    if dataset.shape:
        return np.asarray(dataset[:samples])
    return np.asarray(dataset.attrs.get("offset", 0) + dataset[()] * np.arange(samples))


class Element:
    """A dataset, or a group with `value`, `step` and perhaps `time`."""

    def __init__(self, node: Any, most_samples: int) -> None:
        self.is_fixed = isinstance(node, h5py.Dataset)
        self.dataset = node if self.is_fixed else node["value"]
        self.unit = _unit_of(self.dataset)
        #: The shape of one sample.
        self.shape: tuple[int, ...] = self.dataset.shape[0 if self.is_fixed else 1 :]
        self.steps: Array = np.zeros(0, np.int64)
        self.times: Array | None = None
        self.time_unit: str | None = None
        if self.is_fixed:
            return
        if len(self.dataset) > most_samples:
            raise ValueError(f"{node.name} claims {len(self.dataset):,} samples")
        # A killed job may have stored a value and not yet its step, or the reverse.
        self.steps = _clock(node["step"], len(self.dataset)).astype(np.int64)
        if "time" in node:
            self.times = _clock(node["time"], len(self.steps)).astype(np.float64)
            self.time_unit = _unit_of(node["time"])
            self.steps = self.steps[: len(self.times)]

    def sample(self, number: int) -> Array:
        return np.asarray(self.dataset[()] if self.is_fixed else self.dataset[number])

    def numbers_at(self, steps: Array) -> Array:
        """For each of these steps, the number of its sample, or -1."""
        shared = min(len(steps), len(self.steps))
        numbers = np.arange(len(steps))
        if self.is_fixed:
            return numbers
        # Steps that repeat, as after a restart, can only be matched by their places.
        if np.array_equal(steps[:shared], self.steps[:shared]):
            return np.where(numbers < shared, numbers, -1)
        places = {step: number for number, step in enumerate(self.steps.tolist())}
        return np.array([places.get(step, -1) for step in steps.tolist()], np.int64)


def is_element(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) or (node is not None and "value" in node)


def elements_under(group: Any, depth: int = 8) -> Iterator[tuple[str, Any]]:
    """Each element with its path in `group`. Links can form a loop, so the depth is bounded."""
    for name, node in group.items():
        if is_element(node):
            yield name, node
        elif node is not None and depth:
            yield from ((f"{name}/{path}", each) for path, each in elements_under(node, depth - 1))
