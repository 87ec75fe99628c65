"""A `system`, or a whole frame, as a topology."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from MDAnalysis.core.topology import Topology
from MDAnalysis.core.topologyattrs import TopologyAttr
from MDAnalysis.guesser.tables import Z2SYMB

from molrec_bridge.adapter.packing import unpack_column, without_nulls
from molrec_bridge.errors import MALFORMED, FormatError, InputError, MolRecError, Notices
from molrec_bridge.mdanalysis import fields, internals
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.checks import check_references
from molrec_bridge.model.conventions import (
    BOND_TYPES,
    ENDPOINTS,
    IDENTITY_COLUMNS,
    RESIDUE_INDEX,
    SEGMENT_INDEX,
    TOPOLOGY_BLOCKS,
)
from molrec_bridge.model.frame import guessed_columns
from molrec_bridge.model.tagged import load_json

# Identity for which MDAnalysis has no attribute, and which so goes to `ts.data`.
_NO_ATTRIBUTE = {"free", "type_id", "bead_type"}
_ATTRIBUTE_COLUMNS = (IDENTITY_COLUMNS - _NO_ATTRIBUTE) | {f.column for f in fields.TOPOLOGY}


def _manifest(frame: Frame) -> list[dict[str, Any]] | None:
    text = frame.meta.get(fields.TOPOLOGY_MANIFEST)
    if not text or not {"residues", "segments"} <= frame.keys():
        return None
    return list(load_json(text, fields.TOPOLOGY_MANIFEST))


def is_for_frames(block: str | None, column: str) -> bool:
    """Whether a reader of frames needs this column of `system`, or only the parser does."""
    return block not in TOPOLOGY_BLOCKS and (block != "atoms" or column not in _ATTRIBUTE_COLUMNS)


def topology_columns(frame: Frame) -> set[str]:
    """The atom columns that the topology takes. The rest belong in `ts.data`."""
    taken = set(_ATTRIBUTE_COLUMNS)
    for entry in _manifest(frame) or ():
        if (
            isinstance(entry, dict)
            and entry.get("block") == "atoms"
            and internals.attribute_class(str(entry.get("name")))
        ):
            taken.add(str(entry.get("column")))
    return taken


def decode_topology(frame: Frame, where: str, notices: Notices) -> Topology:
    try:
        check_references(frame)
        listed = _manifest(frame)
        return _conventional(frame) if listed is None else _exact(frame, listed, where, notices)
    except InputError:
        raise
    except (MolRecError, *MALFORMED) as error:
        raise FormatError(f"{where}: the atoms do not make a topology ({error!r})") from error


def _exact(frame: Frame, listed: list[dict[str, Any]], where: str, notices: Notices) -> Topology:
    attributes = []
    for entry in listed:
        kind, block = internals.attribute_class(entry["name"]), frame[entry["block"]]
        level = entry["block"] if "column" in entry else "relations"
        if kind is None or internals.level_of(kind) != level:
            notices.lost(
                f"{where}: the topology attribute {entry['name']!r} has no class in this process; "
                "import the module that defines it before opening the record"
            )
        elif level == "relations":
            extras = {
                name: unpack_column(block[entry[name][0]], entry[name][1]).tolist()
                for name in entry.keys() & {"types", "order", "guessed"}
            }
            attributes.append(internals.relation_attribute(kind, _ends(block), extras))
        else:
            values = unpack_column(block[entry["column"]], entry["form"])
            given = values.tolist() if entry.get("list") else values
            attributes.append(internals.attribute(kind, given, entry["guessed"] is True))
    counts = (frame[level].count for level in ("atoms", "residues", "segments"))
    return Topology(
        *counts, attributes, frame["atoms"][RESIDUE_INDEX], frame["residues"][SEGMENT_INDEX]
    )


def _ends(block: Block) -> Array:
    return np.stack([block[end] for end in ENDPOINTS if end in block], axis=1).astype(np.int64)


def _typed(values: Array, dtype: str) -> Array:
    if dtype != "string":
        return np.array(np.ma.filled(values.astype(dtype), np.nan if dtype == "float64" else 0))
    values = without_nulls(values)
    if values.dtype.kind == "O":
        return values
    return np.ma.filled(values.astype(str), "").astype(object)


def _conventional(frame: Frame) -> Topology:
    """For records of other writers: residues and segments come from the atoms' own columns."""
    atoms, guessed = frame["atoms"], guessed_columns(frame)
    found = _per_atom_values(atoms)
    residue_of, first_atoms = _residues(atoms, found)
    if "resids" not in found:
        found["resids"] = found.get("molnums", np.ones(atoms.count, int))
    found["resnums"] = found["resids"]
    segment_names = found.pop("segids")[first_atoms].tolist()
    segments = {name: index for index, name in enumerate(dict.fromkeys(segment_names))}
    segment_of = [segments[name] for name in segment_names]
    attributes = [internals.attribute_class("segids")(np.array(list(segments), object))]
    for name, values in found.items():
        kind, field = internals.attribute_class(name), fields.BY_ATTRIBUTE.get(name)
        values = values[first_atoms] if internals.level_of(kind) == "residues" else values
        is_guessed = field is not None and field.column in guessed
        attributes.append(internals.attribute(kind, values, is_guessed))
    for name, arity in fields.RELATIONS.items():
        if name in frame and frame[name].keys() & set(ENDPOINTS) == set(ENDPOINTS[:arity]):
            attributes.append(_conventional_relation(name, frame[name]))
    return Topology(
        atoms.count, len(first_atoms), len(segments), attributes, residue_of, segment_of
    )


def _per_atom_values(atoms: Block) -> dict[str, Array]:
    """The values of each attribute, one for each atom whatever the attribute's level."""
    found = {
        field.attribute: _typed(atoms[field.column], field.dtype)
        for field in fields.TOPOLOGY
        if field.column in atoms
    }
    if "elements" not in found and "atomic_number" in atoms:
        symbols = [Z2SYMB.get(number, "") for number in atoms["atomic_number"].tolist()]
        found["elements"] = np.array(symbols, object)
    # Selections go by name and type, so these fall back on whatever label the atoms have.
    label = found.get("elements")
    if label is None and "bead_type" in atoms:
        label = _typed(atoms["bead_type"], "string")
    if label is not None:
        found.setdefault("types", label)
        found.setdefault("names", label)
    elif "type_id" in atoms:
        found.setdefault("types", _typed(atoms["type_id"], "string"))
    if "elements" in found:
        # X is ASE's dummy atom. MDAnalysis leaves such an element blank.
        found["elements"] = np.where(found["elements"] == "X", "", found["elements"])
    found.setdefault("ids", np.arange(1, atoms.count + 1))
    found.setdefault("segids", found.get("chainIDs", np.full(atoms.count, "SYSTEM", object)))
    return found


def _residues(atoms: Block, found: dict[str, Array]) -> tuple[Array, Array]:
    """Each atom's residue, and each residue's first atom."""
    names = ("segids", "chainIDs", "resids", "icodes", "resnames", "molnums")
    labels = [found[name] for name in names if name in found]
    groupings = [atoms[RESIDUE_INDEX]] if RESIDUE_INDEX in atoms else []
    if "resids" not in found and "molnums" in found:
        groupings.append(found["molnums"])
    for grouping in groupings:
        _, first, residue_of = np.unique(grouping, return_index=True, return_inverse=True)
        if all((values[first][residue_of] == values).all() for values in labels):
            return residue_of, first
    # A number that comes round again, as in a GRO file, starts a new residue.
    starts = np.arange(atoms.count) == 0
    for values in labels:
        starts[1:] |= values[1:] != values[:-1]
    return np.cumsum(starts) - 1, np.flatnonzero(starts)


def _conventional_relation(name: str, block: Block) -> TopologyAttr:
    extras: dict[str, Any] = {}
    if "type" in block:
        extras["types"] = [kind or None for kind in _typed(block["type"], "string").tolist()]
    if "order" in block:
        stated = _typed(block["order"], "float64").tolist()
        extras["order"] = [None if math.isnan(order) else order for order in stated]
    elif "bond_type" in block:
        orders = {kind: order for order, kind in BOND_TYPES.items()}
        extras["order"] = [orders.get(kind) for kind in block["bond_type"].tolist()]
    return internals.relation_attribute(internals.attribute_class(name), _ends(block), extras)
