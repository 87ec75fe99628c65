"""One step of an H5MD particle group, under MolRec's names."""

from __future__ import annotations

import h5py
import numpy as np
from ase.data import chemical_symbols

from molrec_bridge.formats.simulations.h5md_elements import text_of
from molrec_bridge.model import Array, Block, Box
from molrec_bridge.model.quantities import ENDPOINTS, FORCE, IMAGE, POSITION, VELOCITY

VECTORS = {"position": POSITION, "velocity": VELOCITY, "force": FORCE}
_RELATIONS = {2: "bonds", 3: "angles", 4: "dihedrals"}


def box_of_edges(edges: Array | None, node: h5py.Group) -> Box | None:
    """`edges` is the lengths, or the vectors as rows, in up to three dimensions."""
    if edges is None or not edges.any():
        return None
    rows = np.diag(edges) if edges.ndim == 1 else edges
    vectors = np.zeros((3, 3))
    vectors[: len(rows), : len(rows)] = rows.T
    stated = node.attrs.get("boundary", ["periodic"] * len(rows))
    periodic = [text_of(word).lower() in ("periodic", "true") for word in stated]
    return Box(vectors, None, (periodic + [False] * 3)[:3])


def present_rows(
    samples: dict[str, Array], ids: h5py.Dataset | None, pads_with_nan: bool
) -> Array | slice:
    """The rows that hold a particle, in the order of their ids. `ids` is that dataset."""
    if ids is not None and "id" in samples:
        order = np.argsort(samples["id"], kind="stable")
        # Without a fill value of its own a dataset reports 0, which is a usual id.
        if ids.id.get_create_plist().fill_value_defined() == 2:
            order = order[samples["id"][order] != ids.fillvalue]
        return order
    if pads_with_nan and "species" in samples:
        return np.flatnonzero(~np.isnan(samples["species"]))
    return slice(None)


def particle_columns(samples: dict[str, Array], are_atomic_numbers: bool) -> dict[str, Array]:
    """Take the elements that have conventional names out of `samples`."""
    columns: dict[str, Array] = {}
    for element, names in (VECTORS | {"image": IMAGE}).items():
        if element in samples:
            values = samples.pop(element)
            kind = np.int32 if names is IMAGE else np.result_type(values, np.float32)
            rows = np.zeros((3, len(values)), kind)
            rows[: values.shape[1]] = values.T
            columns |= zip(names, rows, strict=True)
    for name, dtype in (("id", np.int64), ("mass", np.float64), ("charge", np.float64)):
        if name in samples:
            columns[name] = samples.pop(name).reshape(-1).astype(dtype)
    if "species" in samples:
        species = samples.pop("species").reshape(-1).astype(np.int64)
        if are_atomic_numbers:
            columns["element"] = np.array(chemical_symbols, object)[species]
        else:
            columns["type_id"] = species
            columns["type"] = species.astype(str).astype(object)
    return columns


def relation_blocks(connectivity: dict[str, Array], atoms: Block) -> dict[str, Block]:
    """Lists of particles go by id where there are ids. Each list's name becomes a type."""
    ids = atoms.get("id", np.arange(atoms.count))
    grouped: dict[str, dict[str, Array]] = {}
    for name, members in connectivity.items():
        # Rows of fill values, and rows of particles that have left, are no relations.
        ends = np.searchsorted(ids, members[np.isin(members, ids).all(axis=1)])
        is_improper = members.shape[1] == 4 and "improper" in name.lower()
        block = "impropers" if is_improper else _RELATIONS[members.shape[1]]
        grouped.setdefault(block, {})[name] = ends
    blocks = {}
    for block, lists in grouped.items():
        ends = np.concatenate(list(lists.values())).T.copy()
        blocks[block] = Block(dict(zip(ENDPOINTS, ends, strict=False)))
        if list(lists) != [block]:
            counts = [len(rows) for rows in lists.values()]
            blocks[block]["type"] = np.repeat(np.array(list(lists), object), counts)
    return blocks
