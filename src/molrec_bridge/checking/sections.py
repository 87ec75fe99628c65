"""Patching a section that lost a node, so that no default stands in for what is gone."""

from __future__ import annotations

import hashlib

import numpy as np

from molrec_bridge.checking.patched import PatchedStore
from molrec_bridge.codec import attachments, keys
from molrec_bridge.codec.frames import META_TYPES, arrays_in
from molrec_bridge.codec.read.layouts import BOX_PARTS
from molrec_bridge.model import Array
from molrec_bridge.storage.seals import OURS, Document

#: The keys that hold the intact parts of a box that is not whole. Vectors are row-major.
BOX_KEYS = {part: f"box_{part}" for part in BOX_PARTS}


def patch_frame(store: PatchedStore, section: str, lost: set[str], has_lost_keys: bool) -> None:
    """`lost` are paths within the section."""
    for path in sorted(lost):
        block, is_mask, column = path.partition("/_validity/")
        if is_mask and store.node(f"{section}/{block}/{column}"):
            store.leave_out(f"{section}/{block}/{column}")
    parts = {name: array.read_whole() for name, array in arrays_in(store, f"{section}/box").items()}
    if has_lost_keys and _may_be_completed(parts):
        store.leave_out(f"{section}/box")
    elif any(path.startswith("box/") for path in lost):
        _keep_as_keys(store, section, parts)


def _may_be_completed(parts: dict[str, Array]) -> bool:
    """Whether a vector may stand in for one of length zero, as only the frame's keys would say."""
    if not parts.keys() >= {"vectors", "boundary"}:
        return False
    is_unit = np.isclose(np.linalg.norm(parts["vectors"], axis=0), 1)
    return bool((is_unit & ~parts["boundary"].astype(bool)).any())


def _keep_as_keys(store: PatchedStore, section: str, parts: dict[str, Array]) -> None:
    store.hide(f"{section}/box")
    attributes = store.attributes(section) or {}
    tags = attributes.setdefault(META_TYPES, {})
    for part, raw in (("vectors", keys.RAW_CELL), ("boundary", keys.RAW_BOUNDARY)):
        if raw in attributes:
            parts[part] = keys.from_json(tags.pop(raw), attributes.pop(raw))
    for part in parts.keys() & BOX_KEYS.keys():
        key, values = BOX_KEYS[part], parts[part].ravel()
        if key not in attributes and (tag := keys.tag_of(key, values)):
            attributes[key], tags[key] = keys.to_json(tag, values), tag
    store.put_group(section, attributes)
    store.left_out.append(f"{section}/box as a whole ({_listed_keys(list(parts))})")


def _listed_keys(parts: list[str]) -> str:
    names = [key for part, key in BOX_KEYS.items() if part in parts]
    return f"what is intact of it is kept as the keys {', '.join(names)}" if names else "all of it"


def _drop_idle_documents(store: PatchedStore, section: str) -> None:
    for name in set(store.listing(f"{section}/meta")[0]) - set(store.listing(section)[0]):
        store.hide(f"{section}/meta/{name}")


def patch_observables(store: PatchedStore, section: str) -> set[str]:
    """Returns the lost nodes that it has listed."""
    listed = set()
    _drop_idle_documents(store, section)
    for name, array in arrays_in(store, section).items():
        key, notes = f"{section}/meta/{name}", array.attributes.get(OURS, {})
        facts = store.attributes(key)
        clocks = [clock for clock in ("times", "steps") if clock in notes]
        gone = [clock for clock in clocks if not store.node(f"{section}/_clocks/{notes[clock]}")]
        for clock in gone:
            listed.add(f"{section}/_clocks/{notes.pop(clock)}")
            store.left_out.append(f"the {clock} of {array.key}")
            store.put(array.key, array.document)
        has_clock = len(gone) < len(clocks)
        if facts is None:
            listed |= {key, f"{section}/meta"}
            store.left_out.append(f"the description and unit of {array.key}")
            axes = array.shape[1:] if has_clock else array.shape
            kind = "vector" if axes else "scalar"
            _describe(store, key, {"kind": kind, "description": "", "time_dependent": has_clock})
        elif gone and not has_clock:
            # Time-dependent with no clock would mean that it has a row for each frame.
            store.put_group(key, facts | {"time_dependent": False})
    return listed


def _describe(store: PatchedStore, key: str, facts: Document) -> None:
    parent = key.rpartition("/")[0]
    store.put_group(parent, store.attributes(parent))
    store.put_group(key, facts)


def looks_like_attachments(store: PatchedStore) -> bool:
    documents = store.children(f"{attachments.SECTION}/meta", "group").values()
    has_digests = any("sha256" in document["attributes"] for document in documents)
    return attachments.holds_attachments(store) or has_digests


def patch_attachments(store: PatchedStore) -> set[str]:
    """Returns the lost nodes that it has listed."""
    section, listed = attachments.SECTION, set()
    store.put_group(section, (store.attributes(section) or {}) | {"holds": "files"})
    _drop_idle_documents(store, section)
    for name, array in arrays_in(store, section).items():
        key = f"{section}/meta/{name}"
        if store.node(key) is None:
            listed |= {key, f"{section}/meta"}
            store.left_out.append(f"the original name of {array.key}, if it had another")
            digest = hashlib.sha256(array.read().data).hexdigest()
            _describe(store, key, attachments.description(name, digest))
    return listed
