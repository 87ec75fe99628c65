"""Bonds, angles and dihedrals, for which `Atoms` has no field."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Block
from molrec_bridge.model.checks import conform_column
from molrec_bridge.model.conventions import ENDPOINTS, HOST_PREFIXES

#: ASE's LAMMPS reader keeps each relation in a string on one of its atoms: arity, and which atom.
LAMMPS_STRINGS = {"bonds": (2, 0), "angles": (3, 1), "dihedrals": (4, 0)}
_LAMMPS_ITEM = re.compile(r"(\d+(?:-\d+)*)\((\d+)\)")

#: What `atoms.info` holds: the columns of each block of relations.
RelationsInfo = dict[str, dict[str, Array]]


def block_from_strings(name: str, strings: Array) -> Block | None:
    """The relations in strings such as `1(1),2(1)`, or None if they are not such, or are stale."""
    arity, holder = LAMMPS_STRINGS[name]
    rows, types = [], []
    for atom, text in enumerate(strings.tolist()):
        for item in text.split(",") if text != "_" else ():
            match = _LAMMPS_ITEM.fullmatch(item)
            others = [int(index) for index in match[1].split("-")] if match else []
            if not match or len(others) != arity - 1 or max(others) >= len(strings):
                return None
            rows.append([*others[:holder], atom, *others[holder:]])
            types.append(match[2])
    ends = np.array(rows, np.uint64).reshape(-1, arity).T.copy()
    return Block(dict(zip(ENDPOINTS, ends, strict=False)) | {"type": np.array(types, object)})


def strings_from_block(name: str, block: Block, count: int) -> Array:
    arity, holder = LAMMPS_STRINGS[name]
    items: list[list[str]] = [[] for _ in range(count)]
    columns = [block[column].tolist() for column in (*ENDPOINTS[:arity], "type")]
    for *ends, kind in zip(*columns, strict=True):
        atom = ends.pop(holder)
        items[atom].append(f"{'-'.join(map(str, ends))}({kind})")
    return np.array([",".join(listed) or "_" for listed in items])


def relations_info(blocks: Mapping[str, Block]) -> RelationsInfo:
    """The relations as plain arrays whose endpoints are labels: the atoms' present indices."""
    entry = {}
    for name, block in blocks.items():
        if "atomi" in block and block.count:
            entry[name] = {
                column: _plain(values)
                for column, values in block.items()
                if not column.startswith(HOST_PREFIXES) and not np.ma.isMaskedArray(values)
            }
    return entry


def _plain(values: Array) -> Array:
    """In a type that ASE's own formats can write, and read-only because frames share it."""
    plain = values.astype({"O": str, "u": np.int64}.get(values.dtype.kind, values.dtype))
    plain.flags.writeable = False
    return plain


def blocks_from_info(entry: Any, labels: Array | None, notices: Notices) -> dict[str, Block]:
    """The relations of `relations_info`, renumbered by where the atoms with their labels are."""
    labels = np.empty(0, int) if labels is None else labels
    known, places, uses = np.unique(labels, return_index=True, return_counts=True)
    known, places = known[uses == 1], places[uses == 1]
    blocks = {}
    try:
        for name, columns in entry.items():
            block = Block({column: np.array(values) for column, values in columns.items()})
            ends = [column for column in ENDPOINTS if column in block]
            whole = np.logical_and.reduce([np.isin(block[end], known) for end in ends])
            if not whole.all():
                notices.lost(
                    f"{(~whole).sum()} of {block.count} {name} are dropped, because their atoms "
                    "are missing or repeated",
                    kind="relations",
                )
            kept = {column: values[whole] for column, values in block.items()}
            kept |= {end: places[np.searchsorted(known, kept[end])] for end in ends}
            blocks[name] = Block({column: conform_column(column, v) for column, v in kept.items()})
    except (AttributeError, TypeError, IndexError) as error:
        raise InputError(
            f"info['mrec_relations'] is not as this package made it: {error}"
        ) from None
    return blocks
