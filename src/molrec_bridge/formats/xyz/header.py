"""What the comment line of extended or plain XYZ says about its frame."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from molrec_bridge.formats.xyz.pairs import split_pairs, unquoted, value_of
from molrec_bridge.formats.xyz.table import FLAGS
from molrec_bridge.model import Array

_RESERVED = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc", "origin": "Origin"}
_ENERGY_UNITS = {"hartree", "ha", "eh", "au", "a.u.", "ry", "kcal/mol", "kj/mol", "ev"}
_PERIODIC, _OPEN = (True, True, True), (False, False, False)


@dataclass(slots=True)
class Header:
    info: dict[str, Any] = field(default_factory=dict)
    properties: str | None = None
    #: Rows are lattice vectors.
    cell: Array | None = None
    pbc: tuple[bool, ...] = _OPEN
    origin: Array | None = None
    #: In ps, where the time is known and `info` does not give it in ps.
    time: float | None = None
    #: What the three numbers after each atom's label are, and their factor to Å, eV and ps.
    vector: str = "positions"
    scale: float = 1.0


def read_header(line: str) -> Header:
    pairs = split_pairs(line)
    written = {key: value for key, equals, value in pairs if equals}
    has_lone_words = len(written) < len(pairs)
    header = Header({} if pairs or not line else {"comment": line})
    reserved = reserved_keys(tuple(written))
    spelled = reserved.get("Properties")
    # Spelled otherwise, and without a colon in its value, it is a key of the user's own.
    if spelled is not None and (spelled == "Properties" or ":" in written[spelled]):
        header.properties = unquoted(written.pop(spelled))
    if "Lattice" in reserved:
        header.cell = _cell(written[reserved["Lattice"]], reserved["Lattice"])
    if header.cell is not None:
        header.pbc = _PERIODIC
        del written[reserved["Lattice"]]
    if "pbc" in reserved:
        header.pbc = periodicity(written.pop(reserved["pbc"]))
    info = header.info
    for key, value in written.items():
        info[unquoted(key)] = unquoted(value) if key.lower() == "uid" else value_of(value)
    for key in ("virial", "stress"):
        if _is_numbers(info.get(key), (9,)):
            info[key] = info[key].reshape((3, 3), order="F")
    if header.cell is not None and _is_numbers(info.get(reserved.get("Origin", "")), (3,)):
        header.origin = info[reserved["Origin"]].astype(np.float64)
    if has_lone_words:
        _add_lone_words(header, pairs, line)
    return header


@lru_cache(maxsize=256)
def reserved_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """How each reserved key is spelled. Beside the usual spelling, any other is a plain key."""
    found = {_RESERVED[key.lower()]: key for key in keys if key.lower() in _RESERVED}
    return found | {key: key for key in keys if key in _RESERVED.values()}


def _is_numbers(value: object, shape: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.kind in "if"


def _cell(written: str, key: str) -> Array | None:
    value = value_of(written)
    if _is_numbers(value, (9,)) or _is_numbers(value, (3, 3)):
        cell: Array = value.reshape(3, 3).astype(np.float64, copy=False)
        return cell
    is_unclosed = written.count('"') == 1
    if key != "Lattice" and np.size(value) <= 3 and not is_unclosed:
        return None  # such as lattice=fcc or lattice=4.05
    if _is_numbers(value, (3,)):
        return np.diag(value.astype(np.float64))
    raise ValueError(f"{key}={written[:80]} is not three vectors of three numbers")


@lru_cache(maxsize=64)
def periodicity(written: str) -> tuple[bool, ...]:
    words = unquoted(written).strip("[]()").replace(",", " ").lower().split()
    if len(words) == 1 and set(words[0]) <= {"t", "f"}:
        words = list(words[0])
    if len(words) not in (1, 3) or not FLAGS.keys() >= set(words):
        raise ValueError(f"pbc={written[:80]} is not T or F for each of three axes")
    return tuple(FLAGS[word] for word in words) * (3 // len(words))


def _add_lone_words(header: Header, pairs: list[tuple[str, str, str]], line: str) -> None:
    """Among pairs, a word without a value is a flag. Otherwise the line is someone's prose."""
    words, before = [], ""
    for key, equals, _ in pairs:
        if not equals and before.lower() == "energy" and key.lower() in _ENERGY_UNITS:
            header.info["energy-unit"] = key
        elif not equals:
            words.append(unquoted(key))
        before = key if equals else ""
    is_extended = header.properties is not None or header.cell is not None
    is_mostly_pairs = bool(pairs[0][1]) and 2 * len(words) <= len(pairs)
    are_names = all(word.replace("-", "_").isidentifier() for word in words)
    if are_names and (is_extended or is_mostly_pairs):
        flagged = dict.fromkeys(words, True) | header.info
        in_order = (unquoted(key) for key, _, _ in pairs)
        header.info = {key: flagged[key] for key in in_order if key in flagged} | flagged
    else:
        header.info.setdefault("comment", " ".join(words) if is_extended else line)
