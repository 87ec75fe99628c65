"""Every use of MDAnalysis's private interface."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import MDAnalysis
import numpy as np
from MDAnalysis import Universe
from MDAnalysis.coordinates.base import ProtoReader
from MDAnalysis.coordinates.TXYZ import TXYZReader
from MDAnalysis.coordinates.XYZ import XYZReader
from MDAnalysis.core import topologyattrs
from MDAnalysis.core.groups import AtomGroup
from MDAnalysis.core.topologyattrs import TopologyAttr

from molrec_bridge.model import Array

_LEVELS = {
    "atoms": topologyattrs.AtomAttr,
    "residues": topologyattrs.ResidueAttr,
    "segments": topologyattrs.SegmentAttr,
}
_INDICES = (topologyattrs.Atomindices, topologyattrs.Resindices, topologyattrs.Segindices)


class Attribute(NamedTuple):
    name: str
    #: `atoms`, `residues` or `segments`; None for an attribute of no level
    level: str | None
    values: Any
    guessed: bool


class Relation(NamedTuple):
    """The raw rows. `u.bonds` would sort them and drop duplicates."""

    name: str
    arity: int
    rows: list[tuple[int, ...]]
    types: list[Any]
    order: list[Any]
    guessed: list[bool]


def attribute_class(name: str) -> Any:
    return MDAnalysis._TOPOLOGY_ATTRS.get(name)


def level_of(kind: type) -> str | None:
    """The level of an attribute class, or `relations`."""
    if issubclass(kind, topologyattrs._Connection):
        return "relations"
    return next((level for level, base in _LEVELS.items() if issubclass(kind, base)), None)


def topology_contents(universe: Universe) -> Iterator[Attribute | Relation]:
    for held in universe._topology.attrs:
        # Guessing adds an attribute again, and leaves the one that it supersedes in the list.
        if getattr(universe._topology, held.attrname) is not held:
            continue
        level = level_of(type(held))
        if level == "relations":
            parts = (list(part) for part in (held.values, held.types, held.order, held._guessed))
            yield Relation(held.attrname, held._n_atoms, *parts)
        elif not isinstance(held, _INDICES):
            guessed = bool(np.all(held.is_guessed))
            yield Attribute(held.attrname, level, getattr(held, "values", None), guessed)


def attribute(kind: Any, values: Array | list[object], guessed: bool) -> TopologyAttr:
    """As `kind(values, guessed=guessed)`, with strings numbered in bulk where 2.11 allows it."""
    is_plain_text = kind.__init__ is topologyattrs.AtomStringAttr.__init__
    if not is_plain_text or not hasattr(kind, "_from_lookup") or isinstance(values, list):
        return kind(values, guessed=guessed)
    if values.ndim != 1 or values.dtype.kind != "O":
        return kind(values, guessed=guessed)
    items = values.tolist()
    numbers = {item: number for number, item in enumerate(dict.fromkeys(items))}
    rows = np.fromiter(map(numbers.__getitem__, items), int, len(items))
    return kind._from_lookup(rows, np.fromiter(numbers, object, len(numbers)), guessed)


def relation_attribute(kind: type, ends: Array, extras: dict[str, list[Any]]) -> TopologyAttr:
    """As `kind(rows, **extras)`, without its check of every index: a third of the time to open."""
    held = kind([])
    if ends.shape[1] != held._n_atoms:
        raise ValueError(f"{held.attrname} need {held._n_atoms} atoms each")
    ends = np.where(ends[:, :1] > ends[:, -1:], ends[:, ::-1], ends)
    held.values = list(zip(*ends.T.tolist(), strict=True))
    held.types, held.order = (extras.get(name, [None] * len(ends)) for name in ("types", "order"))
    held._guessed = extras.get("guessed", [False] * len(ends))
    return held


def keep_groups(topology: Any, groups: dict[str, Array]) -> None:
    """A topology attribute will not do for index groups: `Merge` refuses one without a level."""
    topology.molrec_groups = groups


def groups_kept_by(universe: Universe) -> dict[str, Array]:
    return dict(getattr(universe._topology, "molrec_groups", {}))


def memberships(universe: Universe) -> tuple[Array, Array, int]:
    """Each atom's residue, each residue's segment, and the number of segments."""
    table = universe._topology.tt
    return table._AR, table._RS, int(table.n_segments)


class TopologyWatch:
    """Tells, cheaply enough to ask on every frame, whether a topology has been edited."""

    def __init__(self, universe: Universe) -> None:
        self._topology = universe._topology
        self._attributes = list(self._topology.attrs)
        table = self._topology.tt
        self._segments = table.n_segments
        # Setters rebind string values and shorten or extend relations, but change numbers in place.
        places = [
            (held, name)
            for held in self._attributes
            for name in ("values", "types", "order")
            if not isinstance(held, _INDICES) and hasattr(getattr(held, name, None), "__len__")
        ]
        self._holders, self._names = zip(*places, (table, "_AR"), (table, "_RS"), strict=True)
        self._values = list(map(getattr, self._holders, self._names))
        self._lengths = list(map(len, self._values))
        self._copies = [
            (values, bytearray(values.tobytes()))
            for held, values in zip(self._holders, self._values, strict=True)
            if isinstance(values, np.ndarray) and not hasattr(held, "nmidx")
        ]
        # Comparing the addresses in an object array is sound only while its objects live.
        self._objects = [values.copy() for values, _ in self._copies if values.dtype.hasobject]

    def covers(self, universe: Universe) -> bool:
        topology = universe._topology
        if topology is not self._topology or topology.tt.n_segments != self._segments:
            return False
        if topology.attrs != self._attributes or list(map(len, self._values)) != self._lengths:
            return False
        if any(map(operator.is_not, map(getattr, self._holders, self._names), self._values)):
            return False
        for values, copy in self._copies:
            if not copy.__eq__(values.data if values.flags.c_contiguous else values.tobytes()):
                return False
        return True


def called_by_group_write() -> bool:
    """Whether `AtomGroup.write` is on the stack: it is a whole write, which may fail as a whole."""
    frame: Any = sys._getframe()
    for _ in range(6):
        frame = frame and frame.f_back
        if frame is not None and frame.f_code is AtomGroup.write.__code__:
            return True
    return False


def has_unread_end(reader: ProtoReader) -> bool:
    """Whether anything follows the last frame that the reader counts: one that was cut."""
    if isinstance(reader, XYZReader | TXYZReader):
        reader[-1]
        return bool(reader.xyzfile.read().strip())
    return False


def format_tables() -> tuple[dict[str, type], dict[str, type], dict[str, type], dict[str, type]]:
    """Readers, parsers, single-frame writers and multi-frame writers, by format name."""
    return (
        MDAnalysis._READERS,
        MDAnalysis._PARSERS,
        MDAnalysis._SINGLEFRAME_WRITERS,
        MDAnalysis._MULTIFRAME_WRITERS,
    )
