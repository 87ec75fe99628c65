"""Copying what the codec does not understand into a new record, or into a rewritten section."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from molrec_bridge.codec import keys
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.frames import META_TYPES, arrays_in
from molrec_bridge.codec.keys import BOX_PARTS
from molrec_bridge.codec.read.consistency import frame_nodes, leftovers, sequence_nodes
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.storable import quantize
from molrec_bridge.errors import FormatError
from molrec_bridge.model import same_array
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.options import is_precision
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.arrays.codecs import compression_of
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import METADATA, Store, is_chunk_name, join

_LAYOUT_ATTRIBUTES = {
    *(OURS, "nstep", "sequence_schema", "packed_schema", "step_progression", "time_progression"),
    *("count", "structural_shape", "targets", "aligned_with", "uniform_rows", "dense_updates"),
    *("meta_dtype", "precision", "cell_defined", "_zarrs", *BOX_PARTS),
}
_DECLARED = {"blocks", "meta", "columns", "dtype", "trailing", "nullable", "precision", "targets"}
#: Where the attributes of a node go when the new layout has no such node.
ORPHANS = "carried_attributes"


def has_annotated_short_forms(layout: Layout) -> bool:
    """Whether `step`, `time` or the cell have attributes, which only arrays can keep."""
    return any(
        array.attributes.keys() - _LAYOUT_ATTRIBUTES
        for path, array in layout.arrays.items()
        if path in ("step", "time") or path.startswith("box/")
    )


def copy_from_section(
    source: Store, key: str, workspace: Workspace, targets: Sequence[str]
) -> None:
    """Copy what is unknown in a frame-shaped section into the staged ones among `targets`."""
    # The section's own attributes are its meta, which travels with the frame.
    _UnknownContent(source, key, workspace, targets, frame_nodes(source, key), {""}).run()


def copy_from_sequence(layout: Layout, workspace: Workspace, targets: Sequence[str]) -> None:
    """Copy what is unknown in a sequence into the staged sections among `targets`."""
    known = sequence_nodes(layout)
    # A frame of the layout before version 1 has its meta as attributes, like a section.
    frames = {path for path in known if path.startswith("frames/") and path.count("/") == 1}
    copy = _UnknownContent(layout.store, layout.key, workspace, targets, known, frames)
    if layout.notes:
        copy.skipped = set(leftovers(layout.store, layout.key, known))
    copy.run()
    document = workspace.view().node(copy.targets[0]) or {}
    attributes = document.get("attributes", {})
    declaration = attributes.get("packed_schema", attributes.get("sequence_schema"))
    if layout.declaration is not None and isinstance(declaration, dict):
        _copy_declaration(layout, declaration)
        copy.put(copy.targets[0], document)


class _UnknownContent:
    """Unknown files go to the first target, and unknown attributes to the first with the node.

    `known` are the paths that the codec has read, and `frames` those whose attributes it has too.
    """

    def __init__(
        self,
        source: Store,
        key: str,
        workspace: Workspace,
        targets: Sequence[str],
        known: set[str],
        frames: set[str],
    ) -> None:
        self._source, self._key, self._known, self._frames = source, key, known, frames
        self._workspace, self._view = workspace, workspace.view()
        self.targets = [t for t in targets if not workspace.is_public(t) and self._view.node(t)]
        self.skipped: set[str] = set()

    def run(self, path: str = "") -> None:
        here = join(self._key, path)
        document = self._source.node(here) if path in self._known else None
        is_array = document is not None and document["node_type"] == "array"
        if document is not None and path not in self._frames:
            self._copy_attributes(path, document["attributes"])
        folders, names = self._source.listing(here)
        for name in names:
            is_metadata = document is not None and name == METADATA
            is_chunk = is_array and is_chunk_name(name)
            if not is_metadata and not is_chunk:
                target = join(self.targets[0], path, name)
                self._workspace.copy_in(self._source, join(here, name), target)
        for name in folders:
            holds_chunks = is_array and (name == "c" or name.isdigit())
            if not holds_chunks and join(path, name) not in self.skipped:
                self.run(join(path, name))

    def _copy_attributes(self, path: str, attributes: Document) -> None:
        unknown = {k: v for k, v in attributes.items() if k not in _LAYOUT_ATTRIBUTES}
        if not unknown:
            return
        for target in self.targets:
            document = self._view.node(join(target, path))
            if document is not None:
                document["attributes"] = unknown | document["attributes"]
                self.put(join(target, path), document)
                return
        document = self._view.node(self.targets[0]) or nodes.group_document()
        document["attributes"].setdefault(ORPHANS, {})[path] = unknown
        self.put(self.targets[0], document)

    def put(self, key: str, document: Document) -> None:
        self._workspace.put(join(key, METADATA), nodes.serialize(document))


def _copy_declaration(layout: Layout, new: Document) -> None:
    """Keep unknown facts, other writers' fills, and blocks that are declared but not yet used."""

    def unknown(old: Document) -> Document:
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


def copy_annotations(source: Store, section: str, workspace: Workspace) -> None:
    """Give the staged copy of a section each annotation of the original that is still true."""
    view = workspace.view()
    new = view.attributes(section)
    if new is None:
        return
    old = source.attributes(section) or {}
    tags = {
        key: "json"
        for key, tag in old.get(META_TYPES, {}).items()
        if tag == "json" and key in new and new[key] == old.get(key)
    }
    if tags:
        workspace.put_group(section, new | {META_TYPES: new[META_TYPES] | tags})

    box = f"{section}/box"
    was_undefined = (source.attributes(box) or {}).get("cell_defined") is False
    if was_undefined and new.get(keys.RAW_CELL) == [0] * 9:
        workspace.put_group(box, (view.attributes(box) or {}) | {"cell_defined": False})

    for block in source.children(section, "group"):
        for array in arrays_in(source, f"{section}/{block}").values():
            if is_precision(array.attributes.get("precision")):
                _state_precision(workspace, array.key, array.attributes["precision"])


def _state_precision(workspace: Workspace, key: str, precision: float) -> None:
    array = open_array(workspace.view(), key)
    if array is None or array.dtype.kind != "f" or "precision" in array.attributes:
        return
    values = array.read_whole()
    array.close()
    if same_array(quantize(values, precision), values):
        # Written anew, because rounded values are stored compressed.
        files.remove(workspace.path(key))
        attributes = array.attributes | {"precision": precision}
        dimensions = array.document.get("dimension_names")
        compression = compression_of(array.codecs)
        nodes.write_array(workspace.path(key), values, attributes, dimensions, compression)


def copy_other_content(source: Contents, workspace: Workspace) -> None:
    """Copy, byte for byte, all of a record but its frames and the text of its documents."""
    store = source.store
    for name in set(DOCUMENT_SECTIONS) & set(source.sections):
        if name != "meta":
            workspace.stage(name)
        for key in store.walk(name):
            if key != join(name, METADATA):
                _copy_file(store, key, workspace)
    workspace.put_group("", store.attributes(""))
    folders = store.listing("")[0]
    for name in source.other_content():
        workspace.stage(name, is_folder=name in folders)
        for key in store.walk(name) if name in folders else [name]:
            _copy_file(store, key, workspace)


def _copy_file(store: Store, key: str, workspace: Workspace) -> None:
    """A copy accepts metadata that was edited, once reading it has given the warning."""
    document = None
    if key.endswith(f"/{METADATA}"):
        with contextlib.suppress(FormatError):  # unknown content need not be Zarr that we can read
            document = store.node(key.removesuffix(f"/{METADATA}"))
    if document is not None and key in store.changes.files:
        workspace.put(key, nodes.serialize(document))
    else:
        workspace.copy_in(store, key, key)


def copy_unknown_parts(source: Contents, layout: Layout | None, workspace: Workspace) -> None:
    """Copy what we do not understand inside the frame sections of a record into staged ones."""
    if layout is not None:
        copy_from_sequence(layout, workspace, ["trajectory", "system"])
    for name in {"system", "frame"} & set(source.sections):
        copy_from_section(source.store, name, workspace, [name, "trajectory", "system"])
        if not workspace.is_public(name):
            copy_annotations(source.store, name, workspace)
