"""Salvaging a record: mending its metadata, and hiding what is lost so that the rest opens."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from molrec_bridge.checking import Walk
from molrec_bridge.checking.patched import PatchedStore, is_sound, mended
from molrec_bridge.checking.sequences import SalvagedSequence
from molrec_bridge.codec.inventory import missing, take_inventory
from molrec_bridge.errors import DamageError, FormatError
from molrec_bridge.model import Frame
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA, Store, is_chunk_name, join
from molrec_bridge.storage.stores.zips import ZipStore

# Groups that only hold other nodes, so that nothing goes with their metadata.
_BARE_GROUPS = ("", "meta", "_validity", "_clocks", "box", "observables", "attachments")


class Salvage(Walk):
    """`store` is what is intact. The damage within frames shows as `sequences` read them."""

    store: PatchedStore

    def __init__(self, damaged: Store) -> None:
        super().__init__(PatchedStore(damaged))
        self._damaged = damaged
        self.sequences: dict[str, SalvagedSequence] = {}
        #: The groups that lost their metadata, and the other nodes that are gone.
        self.rebuilt: set[str] = set()
        self.lost: set[str] = set()
        self.system: Frame | None = None

    @contextlib.contextmanager
    def trying(self, key: str) -> Iterator[None]:
        try:
            yield
        except FormatError:
            self._lose(key)

    def _lose(self, key: str) -> None:
        self.store.hide(key)
        self.lost.add(key)

    def check_array(self, array: StoredArray) -> None:
        for coordinates in array.stored_chunks():
            array.chunk(coordinates)

    def mend_node(self, key: str) -> Document | None:
        """Restore or rebuild the metadata of a folder, or else hide a node that has lost it."""
        store, file = self.store, join(key, METADATA)
        try:
            data = store.metadata_bytes(file)
            if data is not None and is_sound(data, store.limits):
                return store.node(key)
        except DamageError:
            data = self._spoilt_zip_entry(file)
        folders, names = store.listing(key)
        if data is not None and (document := mended(data, store.limits)):
            store.put(key, document)
            store.restored.append(file)
        elif any(METADATA in store.listing(join(key, name))[1] for name in folders):
            store.put_group(key)
            self.rebuilt.add(key)
        elif data is not None or all(map(is_chunk_name, folders + names)):
            self._lose(key)
        return store.node(key)

    def _spoilt_zip_entry(self, file: str) -> bytes:
        if isinstance(self._damaged, ZipStore):
            with contextlib.suppress(DamageError):
                stored = self._damaged.stored_bytes(file)
                return stored.read(0, self.store.limits.metadata_bytes)
        return b""

    def list_missing(self) -> None:
        """Count what `meta` lists and the record lacks as lost. The new record lists its own."""
        meta = self.store.attributes("meta")
        if meta is not None and (listed := take_inventory(meta)):
            self.lost.update(missing(self.store, listed))
            self.store.put_group("meta", meta)

    def describe_loss(self, words: str, *keys: str) -> None:
        """List a loss in these words, in place of the keys of the nodes that are gone."""
        self.store.left_out.append(words)
        self.lost -= set(keys)

    def list_other_losses(self) -> None:
        """After the sections: list the nodes that none of them has accounted for."""
        store = self.store
        for key in sorted(self.lost):
            units = ", with the units (--units states them)" if key == "meta" else ""
            store.left_out.append(key + units)
        for key in sorted(self.rebuilt):
            if key != "meta" and key.rpartition("/")[2] in _BARE_GROUPS:
                store.restored.append(join(key, METADATA))
            else:
                store.left_out.append(f"the attributes of {key}")
        if store.node("meta") is None:
            store.put_group("meta")
