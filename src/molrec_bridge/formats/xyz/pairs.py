"""The `key=value` pairs of a comment line, with the types that ASE gives their values."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any

import numpy as np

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
_FORTRAN_EXPONENT = re.compile(r"(\.\d*)[dD](?=[-+]?\d)")
_WHOLE_NUMBERS = re.compile(r"[-+\d\s,]+")
_CLOSING = {'"': '"', "'": "'", "{": "}"}
_TRUTH = dict.fromkeys(("T", "true", "True", "TRUE"), True)
_TRUTH |= dict.fromkeys(("F", "false", "False", "FALSE"), False)


def split_pairs(line: str) -> list[tuple[str, str, str]]:
    """Each key, its equals sign and its value, as written. A lone word has only the first."""
    return _PAIR.findall(line)


def unquoted(text: str) -> str:
    if len(text) > 1 and _CLOSING.get(text[0]) == text[-1]:
        text = text[1:-1]
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def with_plain_exponents(text: str) -> str:
    """Fortran's 1.5D-3 as 1.5e-3."""
    return _FORTRAN_EXPONENT.sub(r"\1e", text)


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
