"""Selections in the syntax of `ase.db`, which give the rows that its SQLite database would."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
from ase.db.core import ops, parse_selection, reserved_keys

from molrec_bridge.ase.labels import Wish
from molrec_bridge.ase.rows import COLUMNS, HAVING, Column, Rows, element_column, info_column
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array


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
    """A parsed selection. `wishes` are the labels that `matches` needs."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"a selection is a string such as 'Cu>0,fmax<10', not {text!r:.60}")
        self._text = text
        self._tests: list[Callable[[Rows], Array | bool]] = []
        self.wishes: tuple[Wish, ...] = ()
        #: The `info` keys that it names, and that no frame so far has had.
        self._unseen: set[str] = set()
        try:
            keys, comparisons = parse_selection(text)
        except (ValueError, KeyError, IndexError, AssertionError) as error:
            raise self._mistake(f"ase.db cannot parse it ({error})") from None
        for key in keys:
            self._add_having(key)
        for key, op, value in comparisons:
            self._add_comparison(key, op, value)

    def _mistake(self, problem: str) -> InputError:
        return InputError(f"the selection {self._text!r} cannot be used: {problem}")

    def _add(self, column: Column, test: Callable[[Array | None], Array | bool]) -> None:
        self.wishes = tuple(dict.fromkeys([*self.wishes, *column.wishes]))
        self._tests.append(lambda rows: test(column.values(rows)))

    def _info_column(self, key: str) -> Column:
        # ase.db would take "Cu > 0" for a test of the key "Cu ", and match nothing.
        if not key or key != key.strip():
            raise self._mistake("each term needs a name, with no blanks around its operator")
        self._unseen.add(key)
        return info_column(key)

    def _add_having(self, key: str) -> None:
        if key in HAVING:
            self._add(HAVING[key], lambda values: values is not None and values == values)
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
        elif key in COLUMNS and key != "calculator" and isinstance(value, str):
            raise self._mistake(f"{key} is compared with a number, not with {value!r}")
        if isinstance(key, int):
            column = element_column(key)
        else:
            column = COLUMNS.get(key) or self._info_column(key)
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
                else suggestion(key, (known() - reserved_keys - {key}) | COLUMNS.keys())
            )
            for key in sorted(self._unseen)
        ]
