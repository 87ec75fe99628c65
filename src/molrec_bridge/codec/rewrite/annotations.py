"""What a frame-shaped section says of its values that a `Frame` does not carry into a copy."""

from __future__ import annotations

from molrec_bridge.codec import keys
from molrec_bridge.codec.frames import META_TYPES, arrays_in
from molrec_bridge.codec.storable import quantize
from molrec_bridge.model import same_array
from molrec_bridge.options import is_precision
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.arrays.codecs import compression_of
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.stores.store import Store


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
