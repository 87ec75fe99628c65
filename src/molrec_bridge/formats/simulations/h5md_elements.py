"""The elements of an H5MD file: values that are fixed, or sampled on a clock of their own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import h5py
import numpy as np

from molrec_bridge.model import Array

Node: TypeAlias = h5py.Group | h5py.Dataset


def text_of(value: object) -> str:
    """An attribute as text, whichever of HDF5's kinds of string holds it."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _unit_of(dataset: h5py.Dataset) -> str | None:
    return text_of(dataset.attrs["unit"]) if "unit" in dataset.attrs else None


def _clock(dataset: h5py.Dataset, samples: int) -> Array:
    """A single number is the interval between samples."""
    if dataset.shape:
        return np.asarray(dataset[:samples])
    return np.asarray(dataset.attrs.get("offset", 0) + dataset[()] * np.arange(samples))


class Element:
    """A dataset, or a group with `value`, `step` and perhaps `time`."""

    def __init__(self, node: Node, most_samples: int) -> None:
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


def is_element(node: Node | None) -> bool:
    return isinstance(node, h5py.Dataset) or (node is not None and "value" in node)


def elements_under(group: h5py.Group, depth: int = 8) -> Iterator[tuple[str, Node]]:
    """Each element with its path in `group`. Links can form a loop, so the depth is bounded."""
    for name, node in group.items():
        if is_element(node):
            yield name, node
        elif node is not None and depth:
            yield from ((f"{name}/{path}", each) for path, each in elements_under(node, depth - 1))
