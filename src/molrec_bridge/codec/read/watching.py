"""Noticing that a record was replaced or restructured between two reads, or during one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from molrec_bridge.errors import FormatError, StorageError
from molrec_bridge.storage.stores.store import METADATA, Stamp, Store

_ATTEMPTS = 5
_Result = TypeVar("_Result")


class ChangedError(StorageError):
    """What is at the path no longer goes with what was read from it."""

    @classmethod
    def of(cls, store: Store) -> ChangedError:
        return cls(
            f"{store.name} was replaced or restructured after it was opened; "
            "call refresh(), or open it again"
        )


def retrying(read: Callable[[], _Result]) -> _Result:
    """Open a record with `read`, and start again if it changes meanwhile."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(ChangedError):
            return read()
    return read()


class Watch:
    """The record at a path, as it was when this was made. Added frames are no change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._root = store.stamp(METADATA)
        self._system = store.stamp(f"system/{METADATA}")
        self._had_structure = store.stamp("frame") is not None

    def is_replaced(self) -> bool:
        return self._store.stamp(METADATA) != self._root

    def is_restructured(self) -> bool:
        """Whether the sections that make up frames together have changed their parts."""
        if self._had_structure and self._store.stamp("frame") is None:
            return True
        return self._store.stamp(f"system/{METADATA}") != self._system

    @contextlib.contextmanager
    def reading(self, section: str, holds_frames: bool) -> Iterator[None]:
        """Refuse what is read in here if it may be a mixture, and do not call that damage."""
        before = _inode(self._store.stamp(section))

        def check() -> None:
            is_swapped = _inode(self._store.stamp(section)) != before
            if is_swapped or self.is_replaced() or (holds_frames and self.is_restructured()):
                raise ChangedError.of(self._store) from None

        try:
            yield
        except (FormatError, StorageError):
            check()
            raise
        check()


def _inode(stamp: Stamp | None) -> int | None:
    """A folder keeps this while files in it change."""
    return None if stamp is None else stamp.inode
