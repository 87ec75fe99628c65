"""`Atoms` made safe for ASE's writer of extended XYZ, which quotes too little."""

from __future__ import annotations

import json

import numpy as np
from ase import Atoms

from molrec_bridge.formats.xyz.pairs import value_of

_RESERVED = {"Lattice", "Properties", "pbc"}


def prepare(atoms: Atoms) -> None:
    """Whatever would break a line or a column is spelled as JSON, or else taken out."""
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
    return is_text and key not in _RESERVED and not {"=", "\\"} & set(str(key))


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
