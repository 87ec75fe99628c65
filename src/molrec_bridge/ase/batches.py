"""`batch`, which takes the names that a record stores as well as ASE's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.chain import Chain
from molrec_bridge.ase.sets.labels import Group, Label, Wish
from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.read.bulk import Batch
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.block import repeated
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.reader import FrameSource


def batch(chain: Chain, frames: Array, columns: Sequence[str], keys: Sequence[str]) -> Batch:
    stored = _stored_names(chain)
    of_ase = [
        name for name in (*columns, *keys) if name not in stored and name in chain.known_names
    ]
    gathered = chain.gather(frames, of_ase) if of_ase else {}
    for name, label in gathered.items():
        if name in (keys if label.is_per_atom else columns):
            each, argument = ("atom", "columns") if label.is_per_atom else ("frame", "keys")
            raise InputError(f"{name!r} has a value for each {each}, so give it among {argument}")
    natoms = np.zeros(len(frames), np.int64)
    for source, slots, numbers in chain.split(frames):
        natoms[slots] = _counts(source.frames, numbers)

    def values(name: str, is_per_atom: bool) -> Array:
        if name in of_ase:
            return gathered[name].values
        return _stored(chain, frames, natoms, name, is_per_atom)

    return Batch(
        np.concatenate([[0], natoms.cumsum()]),
        {name: values(name, True) for name in columns},
        {name: values(name, False) for name in keys},
    )


def is_only_stored(chain: Chain, name: str) -> bool:
    return name not in chain.known_names and name in _stored_names(chain)


def _stored_names(chain: Chain) -> set[str]:
    sources = [source.frames for source in chain.sources]
    return {name for s in sources for per_atom in (True, False) for name in _names(s, per_atom)}


def _structure(source: FrameSource) -> Frame:
    """The only frame of a record that has no trajectory, as it is stored."""
    frame = source.contents.frame("frame") if source.section == "frame" else None
    return Parts(source.system, frame or Frame()).joined()


def _counts(source: FrameSource, frames: Array) -> Array | int:
    if source.reader is None:
        return Parts(None, _structure(source)).atom_count() or 0
    return bulk.row_counts(source.reader, frames, "atoms")


def _names(source: FrameSource, is_per_atom: bool) -> list[str]:
    if source.reader is None:
        return list(columns_of(_structure(source)) if is_per_atom else _structure(source).meta)
    if is_per_atom:
        return bulk.column_names(source.reader, "atoms")
    return bulk.key_names(source.reader)


def _stored(chain: Chain, frames: Array, natoms: Array, name: str, is_per_atom: bool) -> Array:
    sources = [source.frames for source in chain.sources]
    if len(sources) == 1:
        return _stored_in(sources[0], frames, name, is_per_atom)
    having = [source for source in sources if name in _names(source, is_per_atom)] or sources[:1]
    for other in having:
        if other.units.contradicts(having[0].units):
            raise InputError(
                f"{having[0].name} and {other.name} store their values in different units; "
                f"in place of {name!r}, use ASE's names, which give ASE's units"
            )

    def label(source: FrameSource, numbers: Array) -> Label:
        return Label(_stored_in(source, numbers, name, is_per_atom), is_per_atom)

    wish: Wish = name, None
    groups = [
        Group(slots, natoms[slots], {wish: label(source.frames, numbers)})
        for source, slots, numbers in chain.split(frames)
        if source.frames in having
    ]
    if len(groups) != 1 or len(groups[0].slots) < len(frames):
        groups.append(Group(frames[:0], frames[:0], {}))
    return labels.joined(groups, natoms, wish, lambda _: label(having[0], frames[:0])).values


def _stored_in(source: FrameSource, frames: Array, name: str, is_per_atom: bool) -> Array:
    if source.reader is not None:
        if is_per_atom:
            return bulk.joined_rows(source.reader, frames, "atoms", name)
        return bulk.key_values(source.reader, frames, name)
    known, structure = _names(source, is_per_atom), _structure(source)
    if name not in known:
        kind = "atoms column" if is_per_atom else "per-step key"
        raise InputError(f"{source.name} has no {kind} {name!r}; {suggestion(name, known)}")
    rows = columns_of(structure)[name] if is_per_atom else labels.as_row(structure.meta[name])
    return repeated(rows, len(frames))
