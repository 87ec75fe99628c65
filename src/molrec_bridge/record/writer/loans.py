"""Noticing a change to a copy that the user read from a writer, and never gave back.

Such a change is not saved, because programs also use the copies as scratch.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from molrec_bridge.model import Frame
from molrec_bridge.model.frame import same_value
from molrec_bridge.model.series import Observable

# Watching a copy keeps it in memory, so only the latest are watched.
_MOST_LOANS, _MOST_BYTES = 100, 2**26


class _Loan(NamedTuple):
    path: str
    lent: Frame | Observable
    original: Frame | Observable
    size: int

    def is_changed(self) -> bool:
        if isinstance(self.lent, Frame):
            return self.lent != self.original
        return not same_value(vars(self.lent), vars(self.original))


class Loans:
    """Frame-shaped sections and observables, by paths such as `system` and `observables/rdf`."""

    def __init__(self) -> None:
        self._watched: list[_Loan] = []
        self._changed: set[str] = set()

    def watch(self, path: str, lent: Frame | Observable) -> None:
        while self._watched and self._is_full():
            oldest = self._watched.pop(0)
            if oldest.is_changed():
                self._changed.add(oldest.path)
        original = lent.copy() if isinstance(lent, Frame) else copy.deepcopy(lent)
        self._watched.append(_Loan(path, lent, original, _size(lent)))

    def _is_full(self) -> bool:
        size = sum(loan.size for loan in self._watched)
        return len(self._watched) >= _MOST_LOANS or size > _MOST_BYTES

    def given_back(self, value: object) -> None:
        """The user has stored this, if only under another name or as a frame."""
        self._watched = [loan for loan in self._watched if loan.lent is not value]

    def replaced(self, path: str) -> None:
        """What is at `path` was assigned or removed, so earlier copies of it no longer matter."""

        def remains(other: str) -> bool:
            return path not in (other, other.partition("/")[0])

        self._watched = [loan for loan in self._watched if remains(loan.path)]
        self._changed = set(filter(remains, self._changed))

    def end(self) -> list[str]:
        """Stop watching, and return the paths whose copies were changed."""
        changed = self._changed | {loan.path for loan in self._watched if loan.is_changed()}
        self._watched, self._changed = [], set()
        return sorted(changed)


def _size(lent: Frame | Observable) -> int:
    if isinstance(lent, Frame):
        return sum(column.nbytes for block in lent.values() for column in block.values())
    return np.asarray(lent.values).nbytes
