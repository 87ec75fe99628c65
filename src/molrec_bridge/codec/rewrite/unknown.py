"""Carrying what the codec does not understand from an old section into its rewritten form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from molrec_bridge.codec.read.layouts import BOX_PARTS, LEGACY, Layout
from molrec_bridge.storage import nodes
from molrec_bridge.storage.store import METADATA, OURS, Document, Store, join
from molrec_bridge.storage.workspace import Workspace

_LAYOUT_ATTRIBUTES = {
    *(OURS, "nstep", "sequence_schema", "packed_schema", "step_progression", "time_progression"),
    *("count", "structural_shape", "targets", "aligned_with", "uniform_rows", "dense_updates"),
    *("meta_dtype", "precision", "cell_defined", "_zarrs", *BOX_PARTS),
}
_DECLARED = {"blocks", "meta", "columns", "dtype", "trailing", "nullable", "precision", "targets"}
#: Where the attributes of a node go when the new layout has no such node.
ORPHANS = "carried_attributes"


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
    paths |= {f"box/{name}" for name in BOX_PARTS if layout.box is None and not layout.notes}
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
        elif document is None and store.listing(join(key, child)) in ((["c"], []), ([], [])):
            yield child
        elif child.count("/") < 2:
            inner = list(leftovers(store, key, known, child))
            folders, names = store.listing(join(key, child))
            is_spent = {join(child, n) for n in folders} == set(inner) and set(names) <= {METADATA}
            yield from [child] if inner and is_spent and child not in known else inner


def has_annotated_short_forms(layout: Layout) -> bool:
    """Whether `step`, `time` or the cell have attributes, which only arrays can keep."""
    return any(
        array.attributes.keys() - _LAYOUT_ATTRIBUTES
        for path, array in layout.arrays.items()
        if path in ("step", "time") or path.startswith("box/")
    )


class Carrier:
    """Copies unknown files, and the unknown attributes of known nodes, into staged sections."""

    def __init__(self, source: Store, workspace: Workspace) -> None:
        self._source, self._workspace, self._view = source, workspace, workspace.view()
        self._targets: list[str] = []

    def _aim(self, targets: list[str]) -> None:
        """Files go to the first staged target; attributes to the first that has the node."""
        self._targets = [
            t for t in targets if not self._workspace.is_public(t) and self._view.node(t)
        ]

    def frame_section(self, key: str, targets: list[str]) -> None:
        self._aim(targets)
        # The section's own attributes are its meta, which travels with the frame.
        self._carry(key, frame_nodes(self._source, key), set(), "", skip_root=True)

    def sequence(self, layout: Layout, targets: list[str]) -> None:
        self._aim(targets)
        known = sequence_nodes(layout)
        junk = set(leftovers(self._source, layout.key, known)) if layout.notes else set()
        self._carry(layout.key, known, junk, "", skip_root=False)
        document = self._view.node(self._targets[0]) or {}
        attributes = document.get("attributes", {})
        declaration = attributes.get("packed_schema", attributes.get("sequence_schema"))
        if layout.declaration is not None and isinstance(declaration, dict):
            _carry_declaration(layout, declaration)
            self._put(self._targets[0], document)

    def _carry(self, key: str, known: set[str], junk: set[str], path: str, skip_root: bool) -> None:
        document = self._source.node(join(key, path)) if path in known else None
        is_array = document is not None and document["node_type"] == "array"
        # A frame of the layout before version 1 has its meta as attributes, like a section.
        is_frame = (skip_root and not path) or (path.startswith("frames/") and path.count("/") == 1)
        if document is not None and not is_frame:
            self._attributes(path, document["attributes"])
        folders, names = self._source.listing(join(key, path))
        for name in names:
            is_chunk = is_array and name.replace(".", "").lstrip("c").isdigit()
            if not (document is not None and name == METADATA) and not is_chunk:
                self._workspace.copy_in(
                    self._source, join(key, path, name), join(self._targets[0], path, name)
                )
        for name in folders:
            if join(path, name) not in junk and not (is_array and (name == "c" or name.isdigit())):
                self._carry(key, known, junk, join(path, name), skip_root)

    def _attributes(self, path: str, attributes: Document) -> None:
        unknown = {k: v for k, v in attributes.items() if k not in _LAYOUT_ATTRIBUTES}
        if not unknown:
            return
        for target in self._targets:
            document = self._view.node(join(target, path))
            if document is not None:
                document["attributes"] = unknown | document["attributes"]
                self._put(join(target, path), document)
                return
        document = self._view.node(self._targets[0]) or nodes.group_document()
        document["attributes"].setdefault(ORPHANS, {})[path] = unknown
        self._put(self._targets[0], document)

    def _put(self, key: str, document: Document) -> None:
        self._workspace.put(join(key, METADATA), nodes.serialize(document))


def _carry_declaration(layout: Layout, new: Document) -> None:
    """Keep unknown facts, other writers' fills, and blocks that are declared but not yet used."""

    def unknown(old: Document) -> dict[str, Any]:
        return {key: value for key, value in old.items() if key not in _DECLARED}

    old = layout.declaration or {}
    new.update(unknown(old))
    for name, block in old.get("blocks", {}).items():
        if name in new["blocks"]:
            new["blocks"][name].update(unknown(block))
            for column, facts in new["blocks"][name]["columns"].items():
                facts.update(unknown(block["columns"].get(column, {})))
        elif name not in layout.tracks:
            new["blocks"][name] = block
    for name, facts in new["meta"].items():
        if old.get("meta", {}).get(name, {}).get("dtype") == facts["dtype"]:
            facts.update(unknown(old["meta"][name]))
