"""Going through a damaged record, and patching it until every section can be read."""

from __future__ import annotations

import contextlib

from molrec_bridge.checking import patched as mending
from molrec_bridge.checking import sections
from molrec_bridge.checking.patched import PatchedStore
from molrec_bridge.checking.sequences import SalvagedSequence, patch_sequence
from molrec_bridge.codec import attachments, keys
from molrec_bridge.codec.contents import SEQUENCE_MARK
from molrec_bridge.codec.frames import FRAME_SECTIONS, META_TYPES, read_frame
from molrec_bridge.codec.read.consistency import leftovers, sequence_nodes
from molrec_bridge.errors import DamageError, FormatError
from molrec_bridge.model import Frame
from molrec_bridge.model.quantities import CONTENT_SECTIONS
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.stores.store import METADATA, Store, is_chunk_name, join
from molrec_bridge.storage.stores.zips import ZipStore

# Groups that only hold other nodes, so that nothing goes with their metadata.
_BARE_GROUPS = ("", "meta", "_validity", "_clocks", "box", "observables", attachments.SECTION)


class Survey:
    """`store` is what is intact. The damage within frames shows as `sequences` read them."""

    def __init__(self, damaged: Store) -> None:
        self.store = store = PatchedStore(damaged)
        self._damaged = damaged
        self.sequences: dict[str, SalvagedSequence] = {}
        #: The groups that lost their metadata, and the other nodes that did.
        self._rebuilt: set[str] = set()
        self._lost: set[str] = set()
        self._system: Frame | None = None
        if not set(store.listing("")[0]) & {"meta", *CONTENT_SECTIONS}:
            raise FormatError(f"{store.name} is not a MolRec record: it has none of its sections")
        self._check_metadata("")
        # The system comes first, because the others are read with it.
        for name in sorted(store.listing("")[0], key=lambda name: name != "system"):
            listed = len(store.left_out)
            try:
                self._section(name)
            except FormatError:
                del store.left_out[listed:]
                store.leave_out(name)
        self._list_lost_nodes()
        if not set(store.listing("")[0]) & set(CONTENT_SECTIONS):
            raise FormatError(f"{store.name}: none of its frames or structures is intact")

    def _check_metadata(self, key: str) -> None:
        store, file = self.store, join(key, METADATA)
        try:
            data = store.metadata_bytes(file)
            is_sound = data is not None and mending.is_sound(data, store.limits)
        except DamageError:
            data, is_sound = self._spoilt_zip_entry(file), False
        if data is not None and not is_sound and (document := mending.mended(data, store.limits)):
            store.put(key, document)
            store.restored.append(file)
        elif not is_sound:
            folders, names = store.listing(key)
            if any(METADATA in store.listing(join(key, name))[1] for name in folders):
                store.put_group(key)
                self._rebuilt.add(key)
            elif data is not None or all(map(is_chunk_name, folders + names)):
                store.hide(key)
                self._lost.add(key)
        if (store.node(key) or {}).get("node_type") != "array":
            for name in store.listing(key)[0]:
                self._check_metadata(join(key, name))

    def _spoilt_zip_entry(self, file: str) -> bytes:
        if isinstance(self._damaged, ZipStore):
            with contextlib.suppress(DamageError):
                stored = self._damaged.stored_bytes(file)
                return stored.read(0, self.store.limits.metadata_bytes)
        return b""

    def _section(self, name: str) -> None:
        store = self.store
        attributes = store.attributes(name) or {}
        has_field_lists = store.open(f"{name}/meta/{keys.FIELDS}/{METADATA}") is not None
        if name == "trajectory" or SEQUENCE_MARK in attributes or has_field_lists:
            self._sequence(name)
            return
        self._check_chunks(name, set())
        lost = {key.removeprefix(f"{name}/") for key in self._lost if key.startswith(f"{name}/")}
        if name in FRAME_SECTIONS or META_TYPES in attributes:
            sections.patch_frame(store, name, lost, name in self._rebuilt)
            frame = read_frame(store, name, self._system if name == "frame" else None)
            self._system = frame if name == "system" else self._system
        elif name == attachments.SECTION and sections.looks_like_attachments(store):
            self._lost -= sections.patch_attachments(store)
        elif store.node(f"{name}/meta") or name == "observables":
            self._lost -= sections.patch_observables(store, name)

    def _sequence(self, name: str) -> None:
        store = self.store
        missing = patch_sequence(store, name, name in self._rebuilt)
        system = self._system if name == "trajectory" else None
        sequence = SalvagedSequence(store, name, system, missing)
        self.sequences[name] = sequence
        # Its frames tell what is lost of its own arrays, and anything else was never committed.
        self._lost -= {key for key in self._lost if sequence.accounts_for(key)}
        self._rebuilt -= {key for key in self._rebuilt if sequence.accounts_for(key)}
        layout = sequence.layout
        uncommitted = leftovers(store, name, sequence_nodes(layout)) if layout.notes else ()
        self._check_chunks(name, {join(name, path) for path in (*layout.arrays, *uncommitted)})

    def _check_chunks(self, key: str, skipped: set[str]) -> None:
        store = self.store
        if key in skipped:
            return
        document = store.node(key)
        if document is None or document["node_type"] != "array":
            for name in store.listing(key)[0]:
                self._check_chunks(join(key, name), skipped)
        else:
            try:
                array = StoredArray(store, key, document)
                for coordinates in array.stored_chunks():
                    array.chunk(coordinates)
            except FormatError:
                store.hide(key)
                self._lost.add(key)

    def _list_lost_nodes(self) -> None:
        store = self.store
        for key in sorted(self._lost):
            units = ", with the units (--units states them)" if key == "meta" else ""
            store.left_out.append(key + units)
        for key in sorted(self._rebuilt):
            if key != "meta" and key.rpartition("/")[2] in _BARE_GROUPS:
                store.restored.append(join(key, METADATA))
            else:
                store.left_out.append(f"the attributes of {key}")
        if store.node("meta") is None:
            store.put_group("meta")
