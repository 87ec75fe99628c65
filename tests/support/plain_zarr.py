"""Stores made and read with zarr-python alone, as another writer would."""

import json
import warnings

import numpy as np
import zarr

UNITS = {"length": "angstrom", "time": "ps", "energy": "eV", "mass": "amu", "charge": "e"}
#: Lattice vectors as rows. It is not symmetric, so a missed transpose shows.
CELL = np.array([(9.0, 0, 0), (1.5, 8, 0), (-2, 0.5, 7)])


def make_store(path, nodes, meta=None, **array_options):
    """`nodes` maps paths to attribute dicts (groups), arrays, or (array, attributes)."""
    root = zarr.open_group(path, mode="w")
    root.create_group(
        "meta", attributes={"molrec_version": 1, "units": UNITS} if meta is None else meta
    )
    for key, node in nodes.items():
        if isinstance(node, dict):
            root.require_group(key).attrs.update(node)
            continue
        values, attributes = node if isinstance(node, tuple) else (node, {})
        values = np.asarray(values)
        is_text = values.dtype.kind == "U"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            array = root.create_array(
                key,
                shape=values.shape,
                dtype=str if is_text else values.dtype,
                attributes=attributes,
                **({} if is_text else array_options),
            )
            array[...] = values
    return path


def read_plain(path, key):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return zarr.open_array(path, path=key, mode="r")[...]


def attributes(path, key):
    """Those of a node, without the checksum over them."""
    found = json.loads((path / key / "zarr.json").read_text(encoding="utf-8"))["attributes"]
    for holder in ("molrec_bridge", "_meta_types"):
        found.get(holder, {}).pop("mrec_checksum", None)
    return {name: value for name, value in found.items() if (name, value) != ("molrec_bridge", {})}


def edit_attributes(path, key, **changes):
    document = json.loads((path / key / "zarr.json").read_text(encoding="utf-8"))
    document.setdefault("attributes", {}).update(changes)
    (path / key / "zarr.json").write_text(json.dumps(document))


def files_in(path):
    return {str(f.relative_to(path)): f.read_bytes() for f in path.rglob("*") if f.is_file()}
