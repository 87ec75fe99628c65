"""Array sections: named arrays, each beside a document that says what it is."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.model import Array
from molrec_bridge.model.checks import conform_column
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.array import StoredArray
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.store import OURS, Store

_DOCUMENTED = ("description", "unit", "time_dependent", "axes", "target", "kind")


@dataclass(eq=False)
class Observable:
    """A result kept with the record. A time-dependent one has frames along its first axis."""

    values: Array
    description: str
    unit: str | None = None
    time_dependent: bool = False
    axes: list[str] | None = None
    target: str | None = None
    kind: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    times: Array | None = None
    steps: Array | None = None


def observable_names(store: Store, key: str) -> list[str]:
    return list(store.children(key, "array"))


def read_observable(store: Store, key: str, name: str) -> Observable:
    array = StoredArray(store, f"{key}/{name}", store.node(f"{key}/{name}") or {})
    facts = store.attributes(f"{key}/meta/{name}") or {}
    values = array.read_whole()
    if array.notes.get("dtype") in ("float16", "float32"):
        values = values.astype(array.notes["dtype"])
    known: dict[str, Any] = {"description": ""} | {k: facts[k] for k in _DOCUMENTED if k in facts}
    return Observable(values, **known, extra={k: v for k, v in facts.items() if k not in known})


def write_observable(folder: str, name: str, observable: Observable) -> None:
    """Add an observable to the section in `folder`, or replace the one of that name."""
    if not isinstance(observable, Observable):
        raise InputError(f"{name!r} must be a molrec_bridge.Observable, not {type(observable)}")
    present = os.listdir(folder) if os.path.isdir(folder) else []
    if not Folder(["meta", *(other for other in present if other != name)]).is_free(name):
        raise InputError(f"{name!r} cannot name an observable: it is taken or is no folder name")
    if np.ma.isMaskedArray(observable.values):
        raise InputError(f"observable {name!r} cannot be masked; fill it with NaN first")
    given = np.asarray(observable.values)
    values = conform_column("observable", np.atleast_1d(given)).reshape(given.shape)
    if observable.time_dependent and not values.ndim:
        raise InputError(f"observable {name!r} is time-dependent, but is a single value")
    notes = {}
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        notes, values = {"dtype": values.dtype.name}, values.astype(np.float64)
    facts = {k: getattr(observable, k) for k in _DOCUMENTED if getattr(observable, k) is not None}
    facts.setdefault("kind", "scalar" if values.ndim <= observable.time_dependent else "vector")
    if observable.time_dependent:
        facts.setdefault("axes", ["timestep", *(f"axis_{n}" for n in range(1, values.ndim))])
    document = nodes.group_document(observable.extra | facts)
    nodes.serialize(document)
    for group in (folder, os.path.join(folder, "meta")):
        if not os.path.exists(os.path.join(group, "zarr.json")):
            nodes.write_group(group)
    files.remove(os.path.join(folder, name))
    nodes.write_array(os.path.join(folder, name), values, {OURS: notes})
    nodes.write_node(os.path.join(folder, "meta", name), document)
