"""Changes in place to what a record hands out: a writer saves them, and otherwise they raise."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model import Block, Box, Frame
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.model.frame import same_value
from molrec_bridge.model.series import Observable

Value = TypeVar("Value")
Editable = TypeVar("Editable", Frame, Observable)

# A writer holds what it has handed out, with copies to compare it with. The oldest go first.
_MOST_HELD_BYTES = 2**27


def _refuse(*_: object, **__: object) -> NoReturn:
    raise InputError(
        "this change would not be saved; read it from a record that is open with mode 'a', "
        "or change a copy from copy.deepcopy()"
    )


class _ReadOnlyDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (list(self),)


def _fields(value: object) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return {name: getattr(value, name) for name in slots or vars(value)}


def _built(kind: type[Value], fields: dict[str, Any]) -> Value:
    value = object.__new__(kind)
    for name, field in fields.items():
        setattr(value, name, field)
    return value


def _read_only_class(kind: type) -> type:
    """Whatever is made from one, by copying, pickling or `dataclasses.replace`, is a plain one."""
    members = {
        "__module__": kind.__module__,
        "__slots__": (),
        "__setattr__": _refuse,
        "__new__": lambda _, *arguments, **keywords: kind(*arguments, **keywords),
        "__reduce_ex__": lambda self, _: (_built, (kind, _fields(self))),
    }
    return type(kind.__name__, (kind,), members)


_READ_ONLY = {kind: _read_only_class(kind) for kind in (Frame, ForceField, Block, Box, Observable)}
_PLAIN = {locked: kind for kind, locked in _READ_ONLY.items()}


def read_only(value: Any) -> Any:
    """The value, such that changing any part of it raises. A model's object is changed itself."""
    if type(value) is dict:
        return _ReadOnlyDict({key: read_only(item) for key, item in value.items()})
    if type(value) is list:
        return _ReadOnlyList(map(read_only, value))
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        if np.ma.isMaskedArray(view):
            return np.ma.MaskedArray(view, read_only(np.ma.getmaskarray(value)), keep_mask=False)
        return view
    if type(value) in _READ_ONLY:
        for name, field in _fields(value).items():
            setattr(value, name, read_only(field))
        value.__class__ = _READ_ONLY[type(value)]
    return value


def writable(value: Any) -> Any:
    """What a user assigns, without the read-only parts that it may have from another record."""
    kind = _PLAIN.get(type(value), type(value))
    if kind in (dict, _ReadOnlyDict):
        return {key: writable(item) for key, item in value.items()}
    if kind in (list, _ReadOnlyList):
        return list(map(writable, value))
    return _built(kind, writable(_fields(value))) if kind in _READ_ONLY else value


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
        self._bytes = 0

    def hand_out(
        self,
        path: str,
        fresh: Editable,
        read: Callable[[], Editable | None],
        write: Callable[[Editable], object],
    ) -> Editable:
        """`fresh`, or the object that was handed out before if the record still has the same."""
        held: _Held | None = self._held.get(path)
        if held is not None and _is_same(held.stored, read()):
            return cast(Editable, held.given)
        if held is not None:
            self._let_go(path)
        while self._bytes > _MOST_HELD_BYTES:
            self._let_go(next(iter(self._held)))
        self._hold(path, _Held(fresh, None, None, read, write))
        return fresh

    def _hold(self, path: str, held: _Held) -> None:
        self._held[path] = held._replace(original=copy.deepcopy(held.given), stored=held.read())
        self._bytes += _size(held.given)

    def _drop(self, path: str) -> _Held:
        held = self._held.pop(path)
        self._bytes -= _size(held.original)
        return held

    def assigned(self, value: object, path: str | None = None) -> None:
        """The user has stored `value`, whose changes were thus meant for that place.

        What was read from `path` before is no longer in the record.
        """
        for other, held in list(self._held.items()):
            if held.given is value or path in (other, other.partition("/")[0]):
                self._drop(other)
            if held.given is value and other == path:
                self._hold(path, held)

    def save(self) -> None:
        """Save each that has changed. One that cannot be saved does not stop the others."""
        with contextlib.ExitStack() as stack:
            for path in list(self._held):
                stack.callback(self._save, path)

    def _save(self, path: str) -> None:
        if _is_same(self._held[path].given, self._held[path].original):
            return
        held = self._drop(path)
        if not _is_same(held.stored, held.read()):
            raise InputError(
                f"{self._name}: the changes to {path} are not saved, because appending or "
                "truncating has changed it since it was read"
            )
        held.write(held.given)
        self._hold(path, held)

    def _let_go(self, path: str) -> None:
        self._save(path)
        read_only(self._drop(path).given)

    def end(self) -> None:
        """The writer is closed."""
        for path in list(self._held):
            read_only(self._drop(path).given)


def _is_same(a: Frame | Observable, b: Frame | Observable | None) -> bool:
    if isinstance(a, Frame) or b is None:
        return a == b
    return same_value(vars(a), vars(b))


def _size(value: Frame | Observable) -> int:
    if isinstance(value, Frame):
        return sum(column.nbytes for block in value.values() for column in block.values())
    return np.asarray(value.values).nbytes
