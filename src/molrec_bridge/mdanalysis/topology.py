"""A Universe's topology as a `system`, and a `system` or a whole frame as a topology."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from MDAnalysis import Universe
from MDAnalysis.core.topology import Topology
from MDAnalysis.core.topologyattrs import TopologyAttr
from MDAnalysis.guesser.tables import SYMB2Z, Z2SYMB

from molrec_bridge.adapter.packing import is_free_column, pack_column, unpack_column, without_nulls
from molrec_bridge.errors import MALFORMED, FormatError, InputError, MolRecError, Notices
from molrec_bridge.mdanalysis import fields, internals
from molrec_bridge.mdanalysis.fields import TopologyField
from molrec_bridge.model import Array, Block, Frame, same_array
from molrec_bridge.model.block import object_array
from molrec_bridge.model.checks import check_references, is_text
from molrec_bridge.model.frame import guessed_columns
from molrec_bridge.model.groups import groups_in, with_groups
from molrec_bridge.model.quantities import (
    BOND_TYPES,
    ENDPOINTS,
    GUESSED_KEY,
    IDENTITY_COLUMNS,
    RESIDUE_INDEX,
    SEGMENT_INDEX,
    SEGMENT_NAME,
    TOPOLOGY_BLOCKS,
)
from molrec_bridge.model.tagged import dump_json, load_json

_NAMED_ORDERS = {"ar": 1.5, "am": 1.0}
_MEMBERSHIP = (RESIDUE_INDEX, SEGMENT_INDEX, SEGMENT_NAME)


def encode_topology(universe: Universe, notices: Notices) -> Frame:
    residue_of, segment_of, segments = internals.memberships(universe)
    system = Frame(
        {
            "atoms": Block(
                {RESIDUE_INDEX: residue_of.astype("u8")}, targets={RESIDUE_INDEX: "residues"}
            ),
            "residues": Block(
                {SEGMENT_INDEX: segment_of.astype("u8")}, targets={SEGMENT_INDEX: "segments"}
            ),
            "segments": Block(count=segments),
        }
    )
    for_atoms = {"residues": residue_of, "segments": segment_of[residue_of]}
    listed, guessed = [], []
    for held in internals.topology_contents(universe):
        try:
            if isinstance(held, internals.Relation):
                system[held.name], entry = _relation(held)
            else:
                entry = _attribute(held, system, for_atoms)
                if held.guessed and held.name in fields.BY_ATTRIBUTE:
                    guessed.append(fields.BY_ATTRIBUTE[held.name].column)
        except InputError as error:
            notices.lost(f"the topology attribute {held.name!r} is not stored: it holds {error}")
            continue
        listed.append(entry)
    system.meta[fields.TOPOLOGY_MANIFEST] = dump_json(listed)
    if guessed:
        system.meta[GUESSED_KEY] = ",".join(guessed)
    return with_groups(system, internals.groups_kept_by(universe))


def _attribute(
    held: internals.Attribute, system: Frame, for_atoms: dict[str, Array]
) -> dict[str, Any]:
    if held.level is None or not isinstance(held.values, np.ndarray | list):
        raise InputError("values that belong to no atom, residue or segment")
    block = system[held.level]
    values = held.values if isinstance(held.values, np.ndarray) else object_array(held.values)
    if values.shape[:1] != (block.count,):
        raise InputError(f"{values.shape} values for {block.count} {held.level}")
    field, column, form = fields.BY_ATTRIBUTE.get(held.name), None, ""
    conventional = (
        _conventional_column(field, values) if field and field.block == held.level else None
    )
    if field is not None and conventional is not None:
        block[field.column] = conventional
        if held.level != "atoms":
            system["atoms"][field.column] = conventional[for_atoms[held.level]]
        if _is_exact(conventional, values):
            column, form = field.column, "" if values.dtype.kind == "O" else values.dtype.str
    if column is None:
        column = _own_column(held.name)
        block[column], form = pack_column(values)
    entry = {
        "name": held.name,
        "block": held.level,
        "column": column,
        "form": form,
        "guessed": held.guessed,
    }
    return entry | {"list": True} if isinstance(held.values, list) else entry


def _own_column(attribute: str) -> str:
    """The name for an attribute's exact values."""
    if attribute in fields.BY_ATTRIBUTE:
        return f"mda_{attribute}"
    return attribute if is_free_column(attribute, _MEMBERSHIP) else f"mda_attr_{attribute}"


def _conventional_column(field: TopologyField, values: Array) -> Array | None:
    if values.ndim != 1:
        return None
    if field.dtype != "string":
        return values.astype(field.dtype) if values.dtype.kind in "iuf" else None
    items = values.tolist()
    if field.column == "element":
        # Capitals are not recased: CA is as likely an alpha carbon as calcium.
        symbols = [str(item) if isinstance(item, str) and item in SYMB2Z else "" for item in items]
        return object_array(symbols)
    return _texts(items)


def _texts(items: list[Any]) -> Array:
    if set(map(type, items)) <= {str} and is_text("".join(items)):
        return object_array(items)

    def text(item: object) -> str:
        joined = "-".join(map(str, item)) if isinstance(item, tuple) else str(item)
        return "" if item is None or not is_text(joined) else joined

    return object_array([text(item) for item in items])


def _is_exact(conventional: Array, values: Array) -> bool:
    if conventional.dtype.kind != "O":
        return values.dtype.kind != "O" and same_array(conventional.astype(values.dtype), values)
    items = values.tolist()
    return set(map(type, items)) <= {str} and items == conventional.tolist()


def _relation(held: internals.Relation) -> tuple[Block, dict[str, Any]]:
    if not 0 < held.arity <= len(ENDPOINTS):
        raise InputError(f"relations of {held.arity} atoms")
    ends = np.array(held.rows, np.int64).reshape(-1, held.arity).T.copy()
    block = Block(dict(zip(ENDPOINTS, ends, strict=False)))
    entry: dict[str, Any] = {"name": held.name, "block": held.name}
    if any(kind is not None for kind in held.types):
        block["type"], entry["types"] = _texts(held.types), ["type", ""]
        if not _is_exact(block["type"], object_array(held.types)):
            block["mda_type"], form = pack_column(object_array(held.types))
            entry["types"] = ["mda_type", form]
    if any(order is not None for order in held.order):
        block["order"], entry["order"] = np.array([_order(o) for o in held.order]), ["order", ""]
        if held.name == "bonds" and set(block["order"].tolist()) <= BOND_TYPES.keys():
            block["bond_type"] = [BOND_TYPES[order] for order in block["order"].tolist()]
        if set(map(type, held.order)) != {float}:
            block["mda_order"], form = pack_column(object_array(held.order))
            entry["order"] = ["mda_order", form]
    if any(held.guessed):
        block["mda_guessed"], entry["guessed"] = np.array(held.guessed, bool), ["mda_guessed", ""]
    return block, entry


def _order(order: str | float | None) -> float:
    if order is None:
        return np.nan
    try:
        return _NAMED_ORDERS.get(str(order)) or float(order)
    except (TypeError, ValueError):
        return np.nan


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
        topology = (
            _conventional_topology(frame)
            if listed is None
            else _exact_topology(frame, listed, where, notices)
        )
        internals.keep_groups(topology, groups_in(frame))
        return topology
    except InputError:
        raise
    except (MolRecError, *MALFORMED) as error:
        raise FormatError(f"{where}: the atoms do not make a topology ({error!r})") from error


def _exact_topology(
    frame: Frame, listed: list[dict[str, Any]], where: str, notices: Notices
) -> Topology:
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


def _conventional_topology(frame: Frame) -> Topology:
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
