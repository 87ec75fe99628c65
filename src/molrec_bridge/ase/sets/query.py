"""Selections in the syntax of `ase.db`, which give the rows that its SQLite database would.

The columns of that database are worked out from labels, for a group of frames at a time.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from ase import Atoms

from molrec_bridge.ase.internals import ops, parse_selection, reserved_keys
from molrec_bridge.ase.sets.labels import CALCULATOR, FlatLabel, Group, Lookup, as_row
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.settings import Keys

_NUMBERS: Lookup = ("numbers", None)
FORCES: Lookup = ("forces", None)
_STRESS: Lookup = ("stress", None)
_CELL: Lookup = ("cell", None)
_PBC: Lookup = ("pbc", None)
_MASSES: Lookup = ("masses", None)
_CHARGES: Lookup = ("initial_charges", "arrays")
_PROGRAM: Lookup = ("program", "info")
FREE: Lookup = ("free", "own")
OTHER_CONSTRAINTS: Lookup = ("other constraints", "own")


def with_record_settings(
    groups: Callable[[tuple[Lookup, ...]], Iterable[Group]],
    lookups: tuple[Lookup, ...],
    settings: Keys,
) -> Iterable[Group]:
    """The groups for these lookups, where frames without settings have those of their record."""
    asked = [(name, only) for name, only in lookups if name in settings and only in (None, "info")]

    def filled(group: Group) -> Group:
        found = {lookup: group.labels[lookup] for lookup in lookups if lookup in group.labels}
        for lookup in asked if _PROGRAM not in group.labels else ():
            values = as_row(settings[lookup[0]]).repeat(len(group.slots))
            found.setdefault(lookup, FlatLabel(values, False))
        return group._replace(labels=found)

    if not asked:
        return groups(lookups)
    return map(filled, groups(tuple(dict.fromkeys([*lookups, _PROGRAM]))))


class Rows(NamedTuple):
    """A group of frames as rows of a database."""

    group: Group
    #: Their places in the sequence, from 1.
    ids: Array
    #: Builds the `Atoms` of one of them, which only ASE's rarer constraints need.
    atoms: Callable[[int], Atoms]

    def get(self, lookup: Lookup) -> Array | None:
        label = self.group.labels.get(lookup)
        return None if label is None else label.values

    def reduced(self, how: np.ufunc, values: Array, empty: float) -> Array:
        """One number for each frame, from one for each atom."""
        counts = self.group.counts
        result = np.full(len(counts), empty, float)
        starts = (counts.cumsum() - counts)[counts > 0]
        result[counts > 0] = how.reduceat(values, starts, dtype=float)
        return result

    def numbers(self, lookup: Lookup, is_per_atom: bool) -> Array | None:
        """A label as floats, unless it is something else than its name promises."""
        label = self.group.labels.get(lookup)
        if label is None or label.is_per_atom != is_per_atom or label[0].dtype.kind not in "biuf":
            return None
        return np.asarray(np.ma.filled(label.values.astype(float, copy=False), np.nan))


def fmax(rows: Rows) -> Array | None:
    """The largest force on an atom once the constraints have acted."""
    forces = rows.numbers(FORCES, True)
    if forces is None or forces.shape[1:] != (3,):
        return None
    x, y, z = forces.T
    squares = x * x + y * y + z * z
    if (free := rows.get(FREE)) is not None:
        squares[~np.ma.filled(free, True).astype(bool)] = 0
    largest = rows.reduced(np.maximum, squares, np.nan)
    if OTHER_CONSTRAINTS in rows.group.labels:
        for row, stop in enumerate(rows.group.counts.cumsum().tolist()):
            atoms = rows.atoms(row)
            constrained = forces[stop - len(atoms) : stop].copy()
            for constraint in atoms.constraints:
                constraint.adjust_forces(atoms, constrained)
            largest[row] = (constrained**2).sum(1).max(initial=0)
    return np.asarray(np.sqrt(largest))


def _smax(rows: Rows) -> Array | None:
    stress = rows.numbers(_STRESS, False)
    return None if stress is None else np.abs(stress).reshape(len(stress), -1).max(axis=1)


def _volume(rows: Rows) -> Array:
    volume = np.abs(np.linalg.det(rows.group.labels[_CELL].values))
    return np.asarray(np.where(volume == 0, np.nan, volume))


def _total(rows: Rows, lookup: Lookup) -> Array:
    values = rows.numbers(lookup, True)
    return np.zeros(len(rows.ids)) if values is None else rows.reduced(np.add, values, 0)


def single(rows: Rows, name: str) -> Array | None:
    """A label that is one number for each frame."""
    values = rows.numbers((name, None), False)
    return None if values is None or values.size != len(values) else values.ravel()


def _has_constraints(rows: Rows) -> Array:
    free = rows.get(FREE)
    found = np.full(len(rows.ids), OTHER_CONSTRAINTS in rows.group.labels)
    if free is not None:
        found |= rows.reduced(np.maximum, ~np.ma.filled(free, True).astype(bool), 0) > 0
    return np.asarray(np.where(found, 1.0, np.nan))


def _calculator(rows: Rows) -> Array | None:
    names = rows.get(CALCULATOR)
    return None if names is None else np.array([name.lower() for name in names], object)


class _DbColumn(NamedTuple):
    """A column of the database. None, or NaN in a row, is its NULL, which matches nothing."""

    lookups: tuple[Lookup, ...]
    values: Callable[[Rows], Array | None]


_COLUMNS = {
    "id": _DbColumn((), lambda rows: rows.ids),
    "natoms": _DbColumn((), lambda rows: rows.group.counts),
    "energy": _DbColumn((("energy", None),), lambda rows: single(rows, "energy")),
    "magmom": _DbColumn((("magmom", None),), lambda rows: single(rows, "magmom")),
    "fmax": _DbColumn((FORCES, FREE, OTHER_CONSTRAINTS), fmax),
    "smax": _DbColumn((_STRESS,), _smax),
    "volume": _DbColumn((_CELL,), _volume),
    "mass": _DbColumn((_MASSES,), lambda rows: _total(rows, _MASSES)),
    "charge": _DbColumn((_CHARGES,), lambda rows: _total(rows, _CHARGES)),
    "pbc": _DbColumn((_PBC,), lambda rows: rows.group.labels[_PBC].values @ np.array([1, 2, 4])),
    "calculator": _DbColumn((CALCULATOR,), _calculator),
}
#: The words that ask whether a row has something other than an `info` key.
_HAVING = {name: _COLUMNS[name] for name in ("energy", "fmax", "smax", "calculator")} | {
    "forces": _COLUMNS["fmax"],
    "strain": _COLUMNS["smax"],
    "constraints": _DbColumn((FREE, OTHER_CONSTRAINTS), _has_constraints),
}


def _element_column(number: int) -> _DbColumn:
    def count(rows: Rows) -> Array:
        return rows.reduced(np.add, rows.group.labels[_NUMBERS].values == number, 0)

    return _DbColumn((_NUMBERS,), count)


def _compared(values: Array | None, op: str, value: str | float) -> Array | bool:
    """Text is compared with text and a number with a number. Anything else is no match."""
    if values is None or values.ndim != 1:
        return False
    if isinstance(value, str):
        is_match = [isinstance(v, str) and ops[op](v, value) for v in values.tolist()]
        return np.array(is_match, bool)
    if values.dtype.kind not in "biuf":
        values = np.array([v if isinstance(v, int | float) else np.nan for v in values], float)
    values = values.astype(float, copy=False)
    return np.asarray(ops[op](values, float(value)) & (values == values) & (value == value))


class Query:
    """A parsed selection. `lookups` are the labels that `matches` needs."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"a selection is a string such as 'Cu>0,fmax<10', not {text!r:.60}")
        self._text = text
        self._tests: list[Callable[[Rows], Array | bool]] = []
        self.lookups: tuple[Lookup, ...] = ()
        #: The `info` keys that it names, and that no frame so far has had.
        self._unseen: set[str] = set()
        try:
            keys, comparisons = parse_selection(text)
        except (ValueError, KeyError, IndexError, AssertionError) as error:
            raise self._mistake(f"ase.db cannot parse it ({error})") from None
        except RecursionError:
            raise self._mistake("its brackets are nested too deeply") from None
        for key in keys:
            self._add_having(key)
        for key, op, value in comparisons:
            self._add_comparison(key, op, value)

    def _mistake(self, problem: str) -> InputError:
        return InputError(f"the selection {self._text!r:.200} cannot be used: {problem}")

    def _add(self, column: _DbColumn, test: Callable[[Array | None], Array | bool]) -> None:
        self.lookups = tuple(dict.fromkeys([*self.lookups, *column.lookups]))
        self._tests.append(lambda rows: test(column.values(rows)))

    def _info_column(self, key: str) -> _DbColumn:
        # ase.db would take "Cu > 0" for a test of the key "Cu ", and match nothing.
        if not key or key != key.strip():
            raise self._mistake("each term needs a name, with no blanks around its operator")
        self._unseen.add(key)
        return _DbColumn(((key, "info"),), lambda rows: rows.get((key, "info")))

    def _add_having(self, key: str) -> None:
        if key in _HAVING:
            self._add(_HAVING[key], lambda values: values is not None and values == values)
        else:
            is_wanted = key == key.strip("-")
            self._add(self._info_column(key.strip("-")), lambda v: (v is not None) == is_wanted)

    def _add_comparison(self, key: str | int, op: str, value: str | float) -> None:
        if key == "ctime":
            raise self._mistake("a record does not know when each frame was written")
        if key == "pbc":
            if op not in ("=", "!=") or not re.fullmatch("[TF]{3}", str(value)):
                raise self._mistake("pbc is compared as in pbc=TTF or pbc!=FFF")
            value = sum(2**axis for axis, flag in enumerate(str(value)) if flag == "T")
        elif key in _COLUMNS and key != "calculator" and isinstance(value, str):
            raise self._mistake(f"{key} is compared with a number, not with {value!r}")
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise self._mistake("a number in it is too large")
        if isinstance(key, int):
            column = _element_column(key)
        else:
            column = _COLUMNS.get(key) or self._info_column(key)
        self._add(column, lambda values: _compared(values, op, value))

    def matches(self, rows: Rows) -> Array:
        self._unseen -= {key for key, place in rows.group.labels if place == "info"}
        chosen = np.ones(len(rows.ids), bool)
        with np.errstate(all="ignore"):
            for test in self._tests:
                chosen &= test(rows)
        return chosen

    def doubts(self, known: Callable[[], set[str]]) -> list[str]:
        """After all frames: a message for each word that stood for a key that none of them had."""
        start = f"in the selection {self._text!r},"
        return [
            f"{start} {key!r} stands for an info key, as it does to ase.db, and no frame has it; "
            + (
                "labels are tested with energy, forces, fmax, smax or strain"
                if key in reserved_keys
                else suggestion(key, (known() - reserved_keys - {key}) | _COLUMNS.keys())
            )
            for key in sorted(self._unseen)
        ]
