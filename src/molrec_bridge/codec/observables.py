"""Array sections: named arrays, each beside a document that says what it is.

The times and steps of a series are arrays in the group `_clocks`, named by a digest of their
values, so that series on one clock share them.
"""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from molrec_bridge.errors import InputError, damaged
from molrec_bridge.model import Array
from molrec_bridge.model.checks import conform_column, is_text
from molrec_bridge.model.series import Observable
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays.array import StoredArray, open_array
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import METADATA, Store, is_safe_name

_DOCUMENTED = ("description", "unit", "time_dependent", "axes", "target", "kind")
CLOCKS = "_clocks"
CLOCK_DTYPES = {"times": np.dtype(np.float64), "steps": np.dtype(np.int64)}


class Encoded(NamedTuple):
    """An observable that has been checked, in the form that is stored."""

    values: Array
    notes: Document
    document: Document
    clocks: dict[str, Array]


def encode(name: str, observable: Observable) -> Encoded:
    if not isinstance(name, str) or not name or not is_text(name):
        raise InputError(f"{name!r} cannot name an observable")
    if not isinstance(observable, Observable):
        raise InputError(f"{name!r} must be a molrec_bridge.Observable, not {type(observable)}")
    if np.ma.isMaskedArray(observable.values):
        raise InputError(f"observable {name!r} cannot be masked; fill it with NaN first")
    given = np.asarray(observable.values)
    values = conform_column("observable", np.atleast_1d(given)).reshape(given.shape)
    notes: Document = {}
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        notes["dtype"] = values.dtype.name
        values = values.astype(np.float64)

    clocks = {}
    for clock in CLOCK_DTYPES:
        if getattr(observable, clock) is not None:
            ticks = _checked_clock(name, clock, getattr(observable, clock), values)
            notes[clock] = f"{clock}_{hashlib.sha256(ticks.tobytes()).hexdigest()[:16]}"
            clocks[notes[clock]] = ticks

    facts = {k: getattr(observable, k) for k in _DOCUMENTED if getattr(observable, k) is not None}
    facts["time_dependent"] = is_series = bool(observable.time_dependent or clocks)
    if is_series and not values.ndim:
        raise InputError(f"observable {name!r} is time-dependent, but is a single value")
    facts.setdefault("kind", "scalar" if values.ndim <= int(is_series) else "vector")
    if is_series and len(facts.get("axes", ())) == values.ndim:
        # MolRec names only the axes after time, so a name for that one is a note of ours.
        notes["time_axis"], *facts["axes"] = facts["axes"]
    document = nodes.group_document(observable.extra | facts)
    nodes.serialize(document)
    return Encoded(values, notes, document, clocks)


def _checked_clock(name: str, clock: str, given: Array, values: Array) -> Array:
    ticks = np.asarray(given)
    if ticks.ndim != 1 or ticks.shape != values.shape[:1]:
        raise InputError(
            f"observable {name!r} has values of shape {values.shape} and {clock} of shape "
            f"{ticks.shape}; it needs one for each row"
        )
    if ticks.dtype.kind not in "iuf":
        raise InputError(f"the {clock} of observable {name!r} must be numbers, not {ticks.dtype}")
    with np.errstate(invalid="ignore"):
        stored = ticks.astype(CLOCK_DTYPES[clock])
    if clock == "steps" and (stored != ticks).any():
        raise InputError(f"the steps of observable {name!r} must be whole numbers")
    return stored


class _Stored(NamedTuple):
    folder: str
    #: The length of its first axis. None for a single value.
    rows: int | None
    clocks: tuple[str, ...]


def _clocks_in(notes: Document) -> tuple[str, ...]:
    names = tuple(notes[clock] for clock in CLOCK_DTYPES if clock in notes)
    if not all(map(is_safe_name, names)):
        raise ValueError("the name of a clock would reach outside the record")
    return names


class ObservableSection(Mapping[str, Observable]):
    """The observables of one section by name. Opening reads the list, and no values."""

    def __init__(self, store: Store, key: str = "observables") -> None:
        self.store, self._key = store, key
        self._stored: dict[str, _Stored] = {}
        for folder, document in store.children(key, "array").items():
            array = StoredArray(store, f"{key}/{folder}", document)
            with parsing(store, array.key):
                rows = array.shape[0] if array.shape else None
                name = str(array.notes.get("name", folder))
                self._stored[name] = _Stored(folder, rows, _clocks_in(array.notes))
        self._folders = Folder(["meta", CLOCKS, *store.listing(key)[0]])
        self._clock_users = Counter(c for each in self._stored.values() for c in each.clocks)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._stored))

    def __len__(self) -> int:
        return len(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __getitem__(self, name: str) -> Observable:
        array = self._array(self._stored[name].folder)
        values = array.read_whole()
        if array.notes.get("dtype") in ("float16", "float32"):
            values = values.astype(array.notes["dtype"])
        facts = self._facts(name)
        known: Document = {"description": ""} | {k: facts[k] for k in _DOCUMENTED if k in facts}
        extra = {key: value for key, value in facts.items() if key not in known}
        with parsing(self.store, array.key):
            if "time_axis" in array.notes:
                known["axes"] = [array.notes["time_axis"], *known.get("axes", ())]
            for clock in CLOCK_DTYPES.keys() & array.notes.keys():
                known[clock] = self._array(f"{CLOCKS}/{array.notes[clock]}").read_whole()
                if known[clock].shape != values.shape[:1]:
                    raise ValueError(f"its {clock} do not match its rows")
        return Observable(values, **known, extra=extra)

    def _array(self, path: str) -> StoredArray:
        key = f"{self._key}/{path}"
        array = open_array(self.store, key)
        if array is None:
            raise damaged(self.store.name, key, f"its {METADATA} is missing")
        return array

    def _facts(self, name: str) -> Document:
        return self.store.attributes(f"{self._key}/meta/{self._stored[name].folder}") or {}

    def key_of(self, name: str) -> str:
        """Where an observable's array is in the record."""
        return f"{self._key}/{self._stored[name].folder}"

    def with_own_clock(self) -> list[str]:
        """The names of the series that have times or steps."""
        return [name for name in self if self._stored[name].clocks]

    def without_clock(self) -> dict[str, int]:
        """The number of rows of each time-dependent observable that has no times or steps."""
        return {
            name: stored.rows
            for name, stored in sorted(self._stored.items())
            if stored.rows is not None
            and not stored.clocks
            and self._facts(name).get("time_dependent")
        }

    def write(self, root: str, name: str, encoded: Encoded) -> None:
        """Add or replace an observable in `root`, the folder of a staged copy of the section."""
        folder = self._stored[name].folder if name in self else self._folders.claim(name)
        self.remove(root, name)
        _ensure_group(root)
        _ensure_group(os.path.join(root, "meta"))
        for clock, ticks in encoded.clocks.items():
            path = os.path.join(root, CLOCKS, clock)
            if not os.path.exists(path):
                _ensure_group(os.path.dirname(path))
                nodes.write_array(path, ticks)
        notes = encoded.notes if folder == name else encoded.notes | {"name": name}
        nodes.write_array(os.path.join(root, folder), encoded.values, {OURS: notes})
        files.remove(os.path.join(root, "meta", folder))
        nodes.write_node(os.path.join(root, "meta", folder), encoded.document)
        rows = len(encoded.values) if encoded.values.ndim else None
        self._stored[name] = _Stored(folder, rows, tuple(encoded.clocks))
        self._clock_users.update(self._stored[name].clocks)

    def remove(self, root: str, name: str) -> None:
        """Remove an observable from `root`, with any clock that only it used."""
        stored = self._stored.pop(name, None)
        if stored is None:
            return
        files.remove(os.path.join(root, stored.folder))
        files.remove(os.path.join(root, "meta", stored.folder))
        self._clock_users.subtract(stored.clocks)
        for clock in stored.clocks:
            if not self._clock_users[clock]:
                files.remove(os.path.join(root, CLOCKS, clock))


def _ensure_group(folder: str) -> None:
    if not os.path.exists(os.path.join(folder, METADATA)):
        nodes.write_group(folder)
