"""The list of a record's parts, kept in `meta`, without which a lost folder would go unseen.

The trajectory declares its own arrays, so only its name is listed.
"""

from __future__ import annotations

from collections.abc import Iterable

from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import METADATA, Store, is_safe_name, join

#: The names of the nodes in each group, by the group's key.
Inventory = dict[str, list[str]]

_NOTE = "parts"


def take_inventory(meta: Document) -> Inventory:
    """Remove the list from the attributes of `meta`, and return it."""
    notes = meta.get(OURS)
    if not (isinstance(notes, dict) and isinstance(notes.get(_NOTE), dict)):
        return {}
    listed = notes.pop(_NOTE)
    if not notes:
        del meta[OURS]
    return {key: list(map(str, names)) for key, names in listed.items() if isinstance(names, list)}


def with_inventory(meta: Document, inventory: Inventory) -> Document:
    notes = meta.get(OURS, {})
    if not inventory or not isinstance(notes, dict):
        return meta
    return meta | {OURS: notes | {_NOTE: inventory}}


def list_parts(store: Store, frame_sections: Iterable[str], known: Inventory) -> Inventory:
    """What a record holds now. What is `known` to be a node is not opened again."""
    inventory: Inventory = {}
    deep = tuple(f"{name}/" for name in frame_sections)
    groups = [""]
    for key in groups:
        old = set(known.get(key, ()))
        folders = store.listing(key)[0]
        names = [n for n in folders if n in old or METADATA in store.listing(join(key, n))[1]]
        if not key:
            names = [name for name in names if name != "meta"]
            groups += [name for name in names if name != "trajectory"]
        elif f"{key}/".startswith(deep):
            groups += [join(key, name) for name in names]
        if names:
            inventory[key] = names
    return inventory


def common(first: Inventory, second: Inventory) -> Inventory:
    return {key: sorted({*names} & {*second[key]}) for key, names in first.items() if key in second}


def missing(store: Store, inventory: Inventory, section: str | None = None) -> list[str]:
    """The listed parts that are gone, from one section or from all. `""` asks for the sections."""
    gone = {
        join(key, name)
        for key, names in inventory.items()
        if section in (None, key.partition("/")[0])
        for name in names
        if not has(store, key, name)
    }
    return sorted(path for path in gone if path.rpartition("/")[0] not in gone)


def has(store: Store, *key: str) -> bool:
    """Whether there is a node at `key`, which may come from the record and so be unsafe."""
    path = join(*key, METADATA)
    return all(map(is_safe_name, path.split("/"))) and store.open(path) is not None
