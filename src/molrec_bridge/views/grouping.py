"""`--by KEY`: the frames that share each value of a label."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from molrec_bridge.ase.sets.chain import Chain
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array
from molrec_bridge.views.compositions import compositions_of, formulas

#: None stands for the frames that lack the label.
Value = str | int | float | bool | None


def groups_by(chain: Chain, key: str) -> dict[Value, Array]:
    """The numbers of the frames that have each value: numbers first, then text, then None."""
    members: dict[Value, list[int]] = defaultdict(list)
    for number, value in enumerate(_values(chain, key)):
        members[value].append(number)
    if list(members) == [None]:
        known = {*chain.known_names, "formula"} - {key}
        raise InputError(f"no frame of {chain.name} has {key!r}; {suggestion(key, known)}")
    order = sorted(members, key=lambda value: (value is None, isinstance(value, str), value))
    return {value: np.array(members[value]) for value in order}


def _values(chain: Chain, key: str) -> list[Value]:
    if key == "formula" and key not in chain.known_names:
        return list(formulas(compositions_of(chain)))
    values: list[Value] = [None] * chain.length
    for group in chain.scan(range(chain.length), ((key, None),)):
        label = (group.counts, False) if key == "natoms" else group.labels.get((key, None))
        if label is None:
            continue
        found, is_per_atom = label
        if is_per_atom:
            raise InputError(f"frames cannot be grouped by {key!r}, which is a value of each atom")
        for number, value in zip(group.slots.tolist(), found.tolist(), strict=True):
            values[number] = _plain(value)
    return values


def _plain(value: object) -> Value:
    """Something that equals itself, sorts, and has a place in JSON."""
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def name_of(value: Value) -> str:
    return "(none)" if value is None else str(value)
