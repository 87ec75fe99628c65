"""The elements of an H5MD file, fixed or on a clock of their own, and MolRec's names for them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from molrec_bridge.formats.contract import Job
from molrec_bridge.formats.text import decoded
from molrec_bridge.model import Array, Block, Box
from molrec_bridge.model.quantities import ENDPOINTS, FORCE, IMAGE, POSITION, VELOCITY

if TYPE_CHECKING:
    import h5py

Node: TypeAlias = "h5py.Group | h5py.Dataset"


def text_of(value: object) -> str:
    """An attribute as text, whichever of HDF5's kinds of string holds it."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return decoded(value) if isinstance(value, bytes) else str(value)


def _unit_of(dataset: h5py.Dataset) -> str | None:
    return text_of(dataset.attrs["unit"]) if "unit" in dataset.attrs else None


def _clock(dataset: h5py.Dataset, samples: int) -> Array:
    """A single number is the interval between samples."""
    if dataset.shape:
        return np.asarray(dataset[:samples])
    return np.asarray(dataset.attrs.get("offset", 0) + dataset[()] * np.arange(samples))


class Element:
    """A dataset, or a group with `value`, `step` and perhaps `time`."""

    def __init__(self, node: Node, job: Job) -> None:
        import h5py

        self.node, self.is_fixed = node, isinstance(node, h5py.Dataset)
        self.dataset = node if self.is_fixed else node["value"]
        self.unit = _unit_of(self.dataset)
        #: The shape of one sample.
        self.shape: tuple[int, ...] = self.dataset.shape[0 if self.is_fixed else 1 :]
        size = math.prod(self.shape) * self.dataset.dtype.itemsize
        job.options.limits.check("frame_bytes", size, f"the H5MD element {node.name}")
        self.steps: Array = np.zeros(0, np.int64)
        self.times: Array | None = None
        self.time_unit: str | None = None
        if self.is_fixed:
            return
        if len(self.dataset) > job.options.limits.rows:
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
    import h5py

    return isinstance(node, h5py.Dataset) or (node is not None and "value" in node)


def elements_under(group: h5py.Group, depth: int = 8) -> Iterator[tuple[str, Node]]:
    """Each element with its path in `group`. Links can form a loop, so the depth is bounded."""
    for name, node in group.items():
        if is_element(node):
            yield name, node
        elif node is not None and depth:
            yield from ((f"{name}/{path}", each) for path, each in elements_under(node, depth - 1))


VECTORS = {"position": POSITION, "velocity": VELOCITY, "force": FORCE}
_RELATIONS = {2: "bonds", 3: "angles", 4: "dihedrals"}


def box_of_edges(edges: Array | None, node: h5py.Group) -> Box | None:
    """`edges` is the lengths, or the vectors as rows, in up to three dimensions."""
    if edges is None or not edges.any():
        return None
    rows = np.diag(edges) if edges.ndim == 1 else edges
    vectors = np.zeros((3, 3))
    vectors[: len(rows), : len(rows)] = rows.T
    stated = node.attrs.get("boundary", ["periodic"] * len(rows))
    periodic = [text_of(word).lower() in ("periodic", "true") for word in stated]
    return Box(vectors, None, (periodic + [False] * 3)[:3])


def present_rows(samples: dict[str, Array], ids: h5py.Dataset | None) -> Array | slice:
    """The rows that hold a particle, in the order of their ids. `ids` is that dataset."""
    if ids is not None and "id" in samples:
        order = np.argsort(samples["id"], kind="stable")
        # Without a fill value of its own a dataset reports 0, which is a usual id.
        if ids.id.get_create_plist().fill_value_defined() == 2:
            order = order[samples["id"][order] != ids.fillvalue]
        return order
    return slice(None)


def particle_columns(samples: dict[str, Array]) -> dict[str, Array]:
    """Take the elements that have conventional names out of `samples`."""
    columns: dict[str, Array] = {}
    for element, names in (VECTORS | {"image": IMAGE}).items():
        if element in samples:
            values = samples.pop(element)
            kind = np.int32 if names is IMAGE else np.result_type(values, np.float32)
            rows = np.zeros((3, len(values)), kind)
            rows[: values.shape[1]] = values.T
            columns |= zip(names, rows, strict=True)
    for name, dtype in (("id", np.int64), ("mass", np.float64), ("charge", np.float64)):
        if name in samples:
            columns[name] = samples.pop(name).reshape(-1).astype(dtype)
    if "species" in samples:
        species = samples.pop("species").reshape(-1).astype(np.int64)
        columns["type_id"] = species
        columns["type"] = species.astype(str).astype(object)
    return columns


def relation_blocks(connectivity: dict[str, Array], atoms: Block) -> dict[str, Block]:
    """Lists of particles go by id where there are ids. Each list's name becomes a type."""
    ids = atoms.get("id", np.arange(atoms.count))
    grouped: dict[str, dict[str, Array]] = {}
    for name, members in connectivity.items():
        # Rows of fill values, and rows of particles that have left, are no relations.
        ends = np.searchsorted(ids, members[np.isin(members, ids).all(axis=1)])
        is_improper = members.shape[1] == 4 and "improper" in name.lower()
        block = "impropers" if is_improper else _RELATIONS[members.shape[1]]
        grouped.setdefault(block, {})[name] = ends
    blocks = {}
    for block, lists in grouped.items():
        ends = np.concatenate(list(lists.values())).T.copy()
        blocks[block] = Block(dict(zip(ENDPOINTS, ends, strict=False)))
        if list(lists) != [block]:
            counts = [len(rows) for rows in lists.values()]
            blocks[block]["type"] = np.repeat(np.array(list(lists), object), counts)
    return blocks
