"""The option `keys`: which stored names to read for it, and which of its keys match nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from molrec_bridge.adapter.packing import is_private, unescaped
from molrec_bridge.ase import fields, places
from molrec_bridge.ase.placement import RENAMED
from molrec_bridge.codec.keys import SPILL
from molrec_bridge.codec.read import bulk
from molrec_bridge.codec.sections.frames import Wanted
from molrec_bridge.errors import likely_meant, suggestion, warn
from molrec_bridge.model.conventions import GUESSED_KEY, POSITION
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.reader import FrameSource

_FOR_ELEMENTS = {"element", "atomic_number", "mass", "name", "type", "res_name", "bead_type"}
_ALWAYS_READ = {*POSITION, "xyz", "free", *_FOR_ELEMENTS, GUESSED_KEY}
_ALWAYS_READ |= {fields.MANIFEST, fields.CONSTRAINTS, fields.PARAMETERS}
_ALWAYS_GIVEN = ("numbers", "positions")


def wanted_for(keys: Collection[str]) -> Wanted:
    """The stored names that the ASE keys may be under, and those that any `Atoms` needs."""
    names = {*_ALWAYS_READ, *keys}
    names |= {key.removeprefix(RENAMED) for key in keys if isinstance(key, str)}
    for place in (places.ARRAYS, places.INFO, places.RESULTS):
        names |= {place.escaped(key) for key in (*keys, *_ALWAYS_GIVEN)}
    names |= {name for field in fields.FIELDS if field.key in keys for name in field.names}
    if "momenta" in keys:
        names.add(fields.MOMENTA_CORRECTION)
    return lambda block, name: block not in (None, "atoms") or name in names


def warn_of_unknown_keys(keys: Collection[str], source: FrameSource) -> None:
    """This is no error, because one program may read many records, not all with the key."""
    if _stored_keys(source).issuperset(keys):
        return
    known = known_keys(source)
    for key in keys:
        name = key if isinstance(key, str) else repr(key)
        if name not in known and (not may_have_rare_keys(source) or likely_meant(name, known)):
            warn(f"{source.name} has nothing for {key!r} in keys; {suggestion(name, known)}")


def known_keys(source: FrameSource) -> set[str]:
    """The keys that the record's `Atoms` may have, by its arrays and by its first frame."""
    known = _stored_keys(source)
    if not source.length and source.system is None:
        return known
    first = source.first(range(source.length if source.section != "system" else 0)).joined()
    known |= _keys_for([*columns_of(first), *first.meta])
    if len(first.blocks) > 1:
        known |= {*first.blocks, fields.RELATIONS, fields.LABELS} - {"atoms"}
    if first.step is not None:
        known.add("step")
    if first.time is not None:
        known |= {"time", "time_unit"}
    return known


def may_have_rare_keys(source: FrameSource) -> bool:
    """These are spilled into one string for each frame, and only reading them all would tell."""
    return source.reader is not None and SPILL in source.reader.layout.keys


def _stored_keys(source: FrameSource) -> set[str]:
    known = {*_ALWAYS_GIVEN, "masses"}  # any atoms have masses, stored or not
    if (reader := source.reader) is not None:
        known |= _keys_for([*bulk.column_names(reader, "atoms"), *bulk.key_names(reader)])
    return known


def _keys_for(names: Iterable[str]) -> set[str]:
    """The ASE keys under which stored names are given."""
    key_of = {name: field.key for field in fields.FIELDS for name in field.names}
    keys = set()
    for name in names:
        if name in key_of:
            keys.add(key_of[name])
        elif not is_private(name):
            keys.add(unescaped(name))
            if name in fields.ARRAYS:
                keys.add(RENAMED + name)
    if "type_name" in keys:
        keys.add("type")  # an array `type` of strings is stored in the same column
    return keys
