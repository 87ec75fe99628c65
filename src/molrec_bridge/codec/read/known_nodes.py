"""Which nodes of a section the codec reads, and which a killed writer left."""

from __future__ import annotations

from collections.abc import Iterator

from molrec_bridge.codec.read.layouts import BOX_PARTS, LEGACY, Layout
from molrec_bridge.storage.seals import OURS
from molrec_bridge.storage.stores.store import METADATA, Store, is_chunk_name, join


def _with_parents(paths: set[str]) -> set[str]:
    return {"/".join(p.split("/")[:n]) for p in paths for n in range(p.count("/") + 2)} | {""}


def frame_nodes(store: Store, key: str) -> set[str]:
    """The nodes that reading a frame-shaped section takes in."""
    paths = set()
    for block in store.children(key, "group"):
        for group in (block, f"{block}/_validity"):
            if store.node(join(key, group)) is not None:
                paths |= {
                    group,
                    *(f"{group}/{n}" for n in store.children(join(key, group), "array")),
                }
    return _with_parents(paths)


def sequence_nodes(layout: Layout) -> set[str]:
    paths = {*layout.arrays, *(layout.declaration or {}).get("blocks", ()), "box", "meta"}
    paths |= {f"box/{name}" for name in BOX_PARTS if not layout.notes}
    for number in range(layout.length if layout.kind == LEGACY else 0):
        inner = frame_nodes(layout.store, f"{layout.key}/frames/{number}")
        paths |= {join(f"frames/{number}", path) for path in inner}
    return _with_parents(paths)


def leftovers(store: Store, key: str, known: set[str], path: str = "") -> Iterator[str]:
    """Arrays of ours that a killed writer began and never declared."""
    for name in store.listing(join(key, path))[0]:
        child = join(path, name)
        document = store.node(join(key, child))
        if document is not None and document["node_type"] == "array":
            if child not in known and OURS in document["attributes"]:
                yield child
        elif document is None and _holds_only_chunks(store, join(key, child)):
            yield child
        elif child.count("/") < 2:
            inner = list(leftovers(store, key, known, child))
            folders, names = store.listing(join(key, child))
            is_spent = {join(child, n) for n in folders} == set(inner) and set(names) <= {METADATA}
            yield from [child] if inner and is_spent and child not in known else inner


def _holds_only_chunks(store: Store, key: str) -> bool:
    folders, names = store.listing(key)
    return folders in ([], ["c"]) and all(map(is_chunk_name, names))
