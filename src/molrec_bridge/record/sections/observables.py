"""Sections of named arrays: `observables`, and any under a name of the user's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, MutableMapping

from molrec_bridge.checking.patched import PatchedStore
from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.validation import Validation
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.frames import arrays_in, given_name
from molrec_bridge.codec.inventory import has
from molrec_bridge.codec.observables import CLOCK_DTYPES, CLOCKS, ObservableSection
from molrec_bridge.errors import (
    suggestion,
)
from molrec_bridge.model.series import Observable
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections import Section, array_summary, as_dict
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.seals import OURS, Document


class ArraySection(Section):
    kind = "arrays"

    def read(self, access: Access, name: str) -> Observables:
        return Observables(access, name)

    def write(self, writer: Writer, name: str, value: object) -> None:
        writer.sections.put_observables(as_dict(name, value), name, replace=True)

    def summarize(self, contents: Contents, name: str) -> Document:
        contents.document(name)  # refuses a group that has lost its metadata
        arrays = {}
        for folder, array in arrays_in(contents.store, name).items():
            unit = (contents.store.attributes(f"{name}/meta/{folder}") or {}).get("unit")
            arrays[given_name(array)] = array_summary(array, 0) | {"unit": unit}
        return {"arrays": arrays}

    def check(self, validation: Validation, name: str) -> None:
        if not self.is_standard:
            return
        contents, store = validation.contents, validation.store
        observables = contents.observables(name)
        for folder, array in arrays_in(store, name).items():
            facts = store.attributes(f"{name}/meta/{folder}") or {}
            for key in sorted({"kind", "description", "time_dependent"} - facts.keys()):
                validation.fails(f"{name}/meta/{folder} has no {key}")
            _check_target(validation, array, facts)
            for clock in CLOCK_DTYPES.keys() & array.notes.keys():
                if not has(store, name, CLOCKS, str(array.notes[clock])):
                    validation.fails(f"{name}/{CLOCKS}/{array.notes[clock]} is missing")
        layout = contents.layout()
        for key in map(observables.key_of, observables.without_clock()):
            shape = tuple((store.node(key) or {})["shape"])
            if layout and shape[0] != layout.length:
                validation.departs(f"{key} is {shape}, for {layout.length} frames")

    def salvage(self, salvage: Salvage, name: str) -> None:
        super().salvage(salvage, name)
        store = salvage.store
        if not self.is_standard and not store.node(f"{name}/meta"):
            return
        hide_idle_documents(store, name)
        for folder, array in arrays_in(store, name).items():
            _salvage_observable(salvage, name, f"{name}/meta/{folder}", array)


def _check_target(validation: Validation, array: StoredArray, facts: Document) -> None:
    """An observable of a block has a value for each of its rows."""
    target = facts.get("target")
    if not isinstance(target, str) or not target.startswith("/"):
        return
    if validation.is_in_a_sequence(target):
        return
    block = validation.block_at(target)
    axes = array.shape[1:] if facts.get("time_dependent") else array.shape
    if block is None:
        validation.fails(f"{array.key} refers to {target}, which does not exist")
    elif axes and axes[0] != block.count:
        validation.fails(f"{array.key} has {axes[0]} rows, but {target} has {block.count}")


def _salvage_observable(salvage: Salvage, section: str, key: str, array: StoredArray) -> None:
    """Do without the clocks of an array, or its document at `key`, if they are gone."""
    store, notes = salvage.store, array.attributes.get(OURS, {})
    facts = store.attributes(key)
    clocks = {c: f"{section}/{CLOCKS}/{notes[c]}" for c in CLOCK_DTYPES if c in notes}
    gone = [clock for clock, path in clocks.items() if not store.node(path)]
    for clock in gone:
        del notes[clock]
        salvage.describe_loss(f"the {clock} of {array.key}", clocks[clock])
        store.put(array.key, array.document)
    has_clock = len(gone) < len(clocks)
    if facts is None:
        axes = array.shape[1:] if has_clock else array.shape
        facts = {"kind": "vector" if axes else "scalar", "description": ""}
        words = f"the description and unit of {array.key}"
        replace_document(salvage, key, facts | {"time_dependent": has_clock}, words)
    elif gone and not has_clock:
        # Time-dependent with no clock would mean that it has a row for each frame.
        store.put_group(key, facts | {"time_dependent": False})


def hide_idle_documents(store: PatchedStore, section: str) -> None:
    """Hide the documents whose arrays are lost."""
    for name in set(store.listing(f"{section}/meta")[0]) - set(store.listing(section)[0]):
        store.hide(f"{section}/meta/{name}")


def replace_document(salvage: Salvage, key: str, facts: Document, loss: str) -> None:
    """Stand in for the lost document of an array. `loss` says what went with it."""
    parent = key.rpartition("/")[0]
    salvage.describe_loss(loss, key, parent)
    salvage.store.put_group(parent, salvage.store.attributes(parent))
    salvage.store.put_group(key, facts)


class Observables(MutableMapping[str, Observable]):
    """The observables of a section by name, each read when asked for."""

    def __init__(self, access: Access, section: str) -> None:
        self._access, self._section = access, section

    def _stored(self) -> contextlib.AbstractContextManager[ObservableSection]:
        return self._access.observables(self._section)

    def __iter__(self) -> Iterator[str]:
        with self._stored() as stored:
            return iter(stored)

    def __len__(self) -> int:
        with self._stored() as stored:
            return len(stored)

    def __contains__(self, name: object) -> bool:
        with self._stored() as stored:
            return name in stored

    def __getitem__(self, name: str) -> Observable:
        self._check_present(name)
        with self._stored() as stored:
            observable = stored[name]
        if not self._access.writes:
            return observable
        # These two outlive the record, so they must not refer to it.
        writer, section = self._access.writer(), self._section

        def read() -> Observable | None:
            with writer.sections.reading(section):
                return writer.sections.observables(section).get(name)

        def write(changed: Observable) -> None:
            writer.sections.put_observables({name: changed}, section)

        return writer.edits.hand_out(f"{section}/{name}", observable, read, write)

    def __setitem__(self, name: str, observable: Observable) -> None:
        writer = self._access.writer()
        writer.sections.put_observables({name: observable}, self._section)
        writer.edits.assigned(observable, f"{self._section}/{name}")

    def __delitem__(self, name: str) -> None:
        self._check_present(name)
        writer = self._access.writer()
        writer.sections.remove_observable(name, self._section)
        writer.edits.assigned(None, f"{self._section}/{name}")

    def _check_present(self, name: str) -> None:
        if name not in self:
            path = self._access.location.name
            raise KeyError(f"{path} has no observable {name!r}; {suggestion(name, self)}")

    def __repr__(self) -> str:
        return f"<Observables {list(self)}>"
