"""A topology as a `system`."""

from __future__ import annotations

from typing import Any

import numpy as np
from MDAnalysis import Universe
from MDAnalysis.guesser.tables import SYMB2Z

from molrec_bridge.adapter.packing import is_free_column, pack_column
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.mdanalysis import fields, internals
from molrec_bridge.mdanalysis.fields import Field
from molrec_bridge.model import Array, Block, Frame, same_array
from molrec_bridge.model.block import object_array
from molrec_bridge.model.checks import is_text
from molrec_bridge.model.conventions import (
    BOND_TYPES,
    ENDPOINTS,
    GUESSED_KEY,
    RESIDUE_INDEX,
    SEGMENT_INDEX,
    SEGMENT_NAME,
)
from molrec_bridge.model.tagged import dump_json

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
    return system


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
    conventional = _conventional(field, values) if field and field.block == held.level else None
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


def _conventional(field: Field, values: Array) -> Array | None:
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
