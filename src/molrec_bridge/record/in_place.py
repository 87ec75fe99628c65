"""Saving the changes made in place to what a writer hands out."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import same_value
from molrec_bridge.model.series import Observable

Editable = TypeVar("Editable", Frame, Observable)


class _Held(NamedTuple):
    given: Any
    #: What that was when it was handed out or last saved, and what the record then had.
    original: Any
    stored: Any
    read: Callable[[], Any]
    write: Callable[[Any], object]


class Edits:
    """The frame-shaped sections and observables that a writer has handed out.

    They go by paths such as `system` and `observables/rdf`.
    """

    def __init__(self, record_name: str) -> None:
        self._name = record_name
        self._held: dict[str, _Held] = {}

    def hand_out(
        self,
        path: str,
        fresh: Editable,
        read: Callable[[], Editable | None],
        write: Callable[[Editable], object],
    ) -> Editable:
        """`fresh`, or the object that was handed out before if the record still has the same."""
        if (held := self._held.get(path)) is not None:
            if _is_same(held.stored, read()):
                return cast(Editable, held.given)
            self._save(path)
            _lock_arrays(held.given)
        self._hold(path, _Held(fresh, None, None, read, write))
        return fresh

    def _hold(self, path: str, held: _Held) -> None:
        stored = held.read()
        original = stored if _is_same(held.given, stored) else copy.deepcopy(held.given)
        self._held[path] = held._replace(original=original, stored=stored)

    def assigned(self, value: object, path: str | None = None) -> None:
        """The user has stored `value`, whose changes were thus meant for that place.

        What was read from `path` before is no longer in the record.
        """
        for other, held in list(self._held.items()):
            if held.given is value and other == path:
                self._hold(path, held)
            elif held.given is value or path in (other, other.partition("/")[0]):
                del self._held[other]

    def save(self) -> None:
        """Save each that has changed. One that cannot be saved does not stop the others."""
        with contextlib.ExitStack() as stack:
            for path in list(self._held):
                stack.callback(self._save, path)

    def _save(self, path: str) -> None:
        held = self._held[path]
        if _is_same(held.given, held.original):
            return
        del self._held[path]
        if not _is_same(held.stored, held.read()):
            raise InputError(
                f"{self._name}: the changes to {path} are not saved, because appending or "
                "truncating has changed it since it was read"
            )
        held.write(held.given)
        self._hold(path, held)

    def end(self) -> None:
        """The writer is closed, so that a change would no longer be saved."""
        while self._held:
            _lock_arrays(self._held.popitem()[1].given)


def _is_same(a: Frame | Observable, b: Frame | Observable | None) -> bool:
    if isinstance(a, Frame) or b is None:
        return a == b
    return same_value(vars(a), vars(b))


def _lock_arrays(value: Frame | Observable) -> None:
    """Put read-only views in their place, since the user may have assigned arrays of their own."""
    holders: list[MutableMapping[str, Any]]
    if isinstance(value, Frame):
        holders = [block.columns for block in value.values()]
    else:
        holders = [vars(value)]
    for holder in holders:
        for name, array in holder.items():
            if isinstance(array, np.ndarray):
                holder[name] = array.view()
                holder[name].flags.writeable = False
