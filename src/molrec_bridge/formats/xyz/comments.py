"""The comment line of XYZ: its `key=value` pairs, with the types that ASE gives their values."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.formats.xyz.columns import FLAGS, with_plain_exponents
from molrec_bridge.model import Array

if TYPE_CHECKING:
    from ase import Atoms

# Every repetition is possessive, so that no line takes more than one pass.
# The first form of quoting is the second without escapes, which is matched several times faster.
_QUOTED = r""""[^"]*+(?<!\\)"|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_BRACKETED = r"\{[^{}]*+\}(?!\S)|\[(?:[^\[\]]++|\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\])*+\](?!\S)"
_KEY = rf"{_QUOTED}|(?:[^\s=\\]++|\\.?)++"
_VALUE = rf"{_QUOTED}|{_BRACKETED}|(?:[^\s\\]++|\\.?)++"
# After `key=` and a blank, another `key=` means that the value is empty.
_PAIR = re.compile(rf"({_KEY})(?:\s*+(=)(?:\s++(?=(?:{_KEY})\s*+=)|\s*+({_VALUE}))?)?")
# Any other backslash is the user's own, as in a path or in JSON.
_ESCAPE = re.compile(r"""\\(["'\\ =\[\]{}])""")
_WHOLE_NUMBERS = re.compile(r"[-+\d\s,]+")
_CLOSING = {'"': '"', "'": "'", "{": "}"}
_TRUTH = dict.fromkeys(("T", "true", "True", "TRUE"), True)
_TRUTH |= dict.fromkeys(("F", "false", "False", "FALSE"), False)


def split_pairs(line: str) -> list[tuple[str, str, str]]:
    """Each key, its equals sign and its value, as written. A lone word has only the first."""
    return _PAIR.findall(line)


class PairSplitter:
    """Splits many lines. One with the keys of the line before takes a single, simple match."""

    def __init__(self) -> None:
        self._keys: tuple[str, ...] = ()
        self._pattern: re.Pattern[str] | None = None

    def split(self, line: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The keys and their values, as written. A line with a lone word gives none."""
        if self._pattern and "\\" not in line and (found := self._pattern.fullmatch(line)):
            return self._keys, found.groups()
        keys, signs, values = zip(*split_pairs(line), strict=True)
        if "" in signs:
            return (), ()
        # Compiling costs as much as a hundred lines, so it waits for keys that come again.
        self._pattern = _pattern_for(keys) if keys == self._keys and len(keys) < 100 else None
        self._keys = keys
        return keys, values


@lru_cache(maxsize=64)
def _pattern_for(keys: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(" ".join(rf"""{re.escape(key)}=("[^"]*+"|[-+.\w:]++)""" for key in keys))


def unquoted(text: str) -> str:
    if len(text) > 1 and _CLOSING.get(text[0]) == text[-1]:
        text = text[1:-1]
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def value_of(written: str) -> Any:
    """A number, a truth value, an array or a list of those, JSON, or else text."""
    if written[:1] == "[" and written[-1] == "]":
        return _bracketed(written)
    text = unquoted(written)
    if text.startswith("_JSON "):
        return _array_if_regular(json.loads(text[6:]))
    return _items(text)


@lru_cache(maxsize=1024)
def word_of(written: str) -> str | None:
    """The value if it is plain text. Names such as a `config_type` come again and again."""
    value = value_of(written)
    return value if type(value) is str and "_JSON" not in written else None


def _items(text: str) -> Any:
    words = text.replace(",", " ").split()
    if not words or "_" in text:  # Python would read 1_2 as twelve
        return text
    if words[0] in _TRUTH and _TRUTH.keys() >= set(words):
        return _TRUTH[words[0]] if len(words) == 1 else [_TRUTH[word] for word in words]
    try:
        if "." not in text and _WHOLE_NUMBERS.fullmatch(text):
            whole = [int(word) for word in words]
            if min(whole) >= -(2**63) and max(whole) < 2**63:
                return np.int64(whole[0]) if len(whole) == 1 else np.array(whole, np.int64)
        return np.float64(words[0]) if len(words) == 1 else np.array(list(map(float, words)))
    except ValueError:
        plain = with_plain_exponents(text)
        value = text if plain == text else _items(plain)
        return text if type(value) is str else value


def _bracketed(written: str) -> Any:
    """`[1, 2]`, `[[1, 0], [0, 1]]` or `["a", "b"]`. A SMILES string such as `[OH-]` stays text."""
    inside = written[1:-1]
    if inside.lstrip().startswith("[") and (rows := re.findall(r"\[([^\[\]]*)\]", inside)):
        values = [_items(row) for row in rows]
        is_flat = not re.sub(r"\[[^\[\]]*\]|[\s,]", "", inside)
        if is_flat and not any(type(value) is str for value in values):
            return _array_if_regular([np.atleast_1d(value).tolist() for value in values])
    elif type(value := _items(inside)) is not str:
        return value
    try:
        return _array_if_regular(json.loads(written))
    except ValueError:
        return written


def _array_if_regular(value: Any) -> Any:
    try:
        array = np.array(value)
    except ValueError:
        return value
    return array if array.dtype.kind in "ifb" else value


_RESERVED = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc", "origin": "Origin"}
_ENERGY_UNITS = {"hartree", "ha", "eh", "au", "a.u.", "ry", "kcal/mol", "kj/mol", "ev"}
_PERIODIC, _OPEN = (True, True, True), (False, False, False)


@dataclass(slots=True)
class Comment:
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
    #: In Å/ps, where a column beside the positions is known to hold them.
    velocities: Array | None = None


def read_comment(line: str) -> Comment:
    pairs = split_pairs(line)
    written = {key: value for key, equals, value in pairs if equals}
    has_lone_words = len(written) < len(pairs)
    header = Comment({} if pairs or not line else {"comment": line})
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


def _add_lone_words(header: Comment, pairs: list[tuple[str, str, str]], line: str) -> None:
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


_WRITTEN_BY_ASE = {"Lattice", "Properties", "pbc"}


def make_writable(atoms: Atoms) -> None:
    """ASE quotes too little. What would break a line or a column becomes JSON, or is taken out."""
    results = getattr(atoms.calc, "results", {})
    for key, values in list(atoms.arrays.items()):
        words = values.ravel().tolist() if values.dtype.kind not in "biuf" else []
        is_tabular = values.ndim <= 2 and all(map(_is_word, words))
        if not (is_tabular and _is_word(key) and ":" not in key) or key in results:
            del atoms.arrays[key]
    atoms.info = {
        key: _readable(value)
        for key, value in atoms.info.items()
        if _is_key(key) and key not in results
    }
    if atoms.cell.any() and (origin := atoms.get_celldisp().ravel()).any():
        atoms.info["Origin"] = origin


def _is_word(value: object) -> bool:
    return isinstance(value, str) and value.split() == [value]


def _is_key(key: object) -> bool:
    is_text = isinstance(key, str) and key.isprintable() and bool(key.strip())
    return is_text and key not in _WRITTEN_BY_ASE and not {"=", "\\"} & set(str(key))


def _readable(value: object) -> object:
    """The value, or JSON for it where a reader would get something else back."""
    if isinstance(value, str):
        is_plain = (
            value.isprintable()
            and "\\" not in value
            and value != ""
            and value.strip(" ,=") == value
        )
        if is_plain and not value.startswith("_JSON ") and type(value_of(f'"{value}"')) is str:
            return value
    elif isinstance(value, np.ndarray):
        if value.dtype.kind in "bif" and value.size:
            return value
    elif not isinstance(value, dict | list | tuple):
        return value
    try:
        text = json.dumps(value, default=_as_list)
    except (TypeError, ValueError):
        return value  # ASE passes over it, and the list of losses names it
    # Readers take one backslash from each pair, and ASE's writer adds none.
    return "_JSON " + text.replace("\\", "\\\\")


def _as_list(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(type(value).__name__)
