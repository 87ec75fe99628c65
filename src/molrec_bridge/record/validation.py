"""Checking a whole record: structure, conventions, references and every checksum."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from molrec_bridge.codec.read.contents import Contents
from molrec_bridge.codec.read.known_nodes import leftovers, sequence_nodes
from molrec_bridge.codec.read.layouts import PACKED, Layout
from molrec_bridge.codec.sections import attachments, documents
from molrec_bridge.errors import InputError, MolRecError, RecordNotFoundError
from molrec_bridge.model import Frame
from molrec_bridge.model.checks import check_references, conform_column
from molrec_bridge.model.conventions import COLUMN_DTYPES, COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.units import ASE_UNITS, Units, factor
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.storage.array import StoredArray
from molrec_bridge.storage.locations import Location, PathLike, open_store
from molrec_bridge.storage.pipeline import data_type
from molrec_bridge.storage.store import Store, join

_MOST_PROBLEMS_PER_ARRAY = 100


@dataclass
class Report:
    """`errors` make data unreadable or wrong; `departures` only stray from the conventions."""

    errors: list[str] = field(default_factory=list)
    departures: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.errors


def validate(path: PathLike, **options: Any) -> Report:
    """Read all of a record, and list every problem found."""
    location, settings = Location.of(path), Options.of(options)
    check = _Validation()
    contents = None
    with check.noting():
        contents = read_contents(location, settings)
    with check.noting():
        check.store = (
            contents.store
            if contents
            else open_store(location, settings.limits, settings.storage_options)
        )
        if contents is not None:
            check.sections(contents)
        check.chunks("")
    return Report(list(check.errors), list(check.departures))


class _Validation:
    store: Store

    def __init__(self) -> None:
        # Dicts keep order, and drop what is found twice.
        self.errors: dict[str, None] = {}
        self.departures: dict[str, None] = {}
        self._arrays: dict[str, StoredArray] = {}
        self._uncommitted: set[str] = set()
        self._quantities: dict[str, str] = {}

    @contextlib.contextmanager
    def noting(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except RecordNotFoundError:
            raise
        except MolRecError as error:
            self.errors[prefix + str(error)] = None

    def _departs(self, text: str) -> None:
        self.departures[f"{self.store.name}: {text}"] = None

    def _fails(self, text: str) -> None:
        self.errors[f"{self.store.name}: {text}"] = None

    def sections(self, contents: Contents) -> None:
        for name in contents.sections:
            with self.noting():
                kind = contents.kind(name)
                if kind == "document":
                    for key in documents.missing_keys(name, contents.document(name) or {}):
                        self._fails(f"{name} has no {key}")
                elif kind == "frame" and name in ("frame", "system", "forcefield"):
                    self._frame(name, contents.frame(name) or Frame())
                elif kind == "sequence":
                    self._sequence(contents, name)
                elif name == "observables":
                    self._observables(contents)
                elif name == attachments.SECTION:
                    self._attachments()
        with self.noting():
            self._meta(contents.meta, contents.units())

    def _attachments(self) -> None:
        for attachment in attachments.read_attachments(self.store).values():
            with self.noting():
                for _ in attachment.pieces():
                    pass

    def _meta(self, meta: dict[str, Any], units: Units) -> None:
        if "molrec_version" not in meta:
            self._departs("meta has no molrec_version")
        if "created_at" in meta and not _has_offset(meta["created_at"]):
            self._departs("meta.created_at is not an RFC 3339 time with an offset")
        for name, quantity in self._quantities.items():
            label, assumed = units.label(quantity, name)
            for unstated in assumed:
                self._departs(f"meta.units does not state {unstated}")
            try:
                factor(label, Units(ASE_UNITS).label(quantity)[0])
            except InputError as error:
                self._departs(f"{quantity}: {error}")

    def _frame(self, where: str, frame: Frame) -> None:
        for name, block in frame.blocks.items():
            for column, values in block.rows().items():
                try:
                    conform_column(column, values)
                except InputError as error:
                    self._departs(f"{where}/{name}: {error}")
                if name == "atoms" and column in COLUMN_QUANTITIES:
                    self._quantities[column] = COLUMN_QUANTITIES[column]
        self._quantities |= {
            key: KEY_QUANTITIES[key] for key in frame.meta if key in KEY_QUANTITIES
        }
        if frame.time is not None:
            self._quantities["time"] = "time"

    def _sequence(self, contents: Contents, name: str) -> None:
        layout = contents.layout(name)
        assert layout is not None
        self._arrays |= {array.key: array for array in layout.arrays.values()}
        if layout.notes:
            junk = leftovers(self.store, name, sequence_nodes(layout))
            self._uncommitted |= {join(name, path) for path in junk}
        for group in {path.rpartition("/")[0] for path in layout.arrays}:
            if self.store.node(join(name, group)) is None:
                self._fails(f"{join(name, group)} is damaged (its zarr.json is missing)")
        with self.noting():
            self._indexes(layout)
        reader = contents.sequence(name)
        assert reader is not None
        for block, track in layout.tracks.items():
            shared = {c.name for c in track.columns.values()} & set(
                columns_of(reader.system, block)
            )
            if shared - {"id"}:
                self._departs(f"{name}/{block} repeats {sorted(shared - {'id'})} from system")
        seen, failures = set(), 0
        for number in range(layout.length):
            known = len(self.errors)
            with self.noting():
                system, state = reader.read(number)
                with self.noting(f"{self.store.name}: {name} at frame {number}: "):
                    check_references(state, system)
                names = tuple(tuple(block) for block in state.blocks.values()), tuple(state.meta)
                if names not in seen:
                    seen.add(names)
                    self._frame(name, state)
            failures += len(self.errors) - known
            if failures >= _MOST_PROBLEMS_PER_ARRAY:
                self._fails(f"{name} has too many problems to list those after frame {number}")
                break

    def _indexes(self, layout: Layout) -> None:
        columns = [
            layout.steps.column if layout.steps else None,
            layout.box.updates.index if layout.box else None,
        ]
        columns += [track.updates.index for track in layout.tracks.values()]
        for column in filter(None, columns):
            length = min(column.length, layout.length)
            for start in range(0, length, 1 << 16):
                values = column.rows(max(0, start - 1), min(start + (1 << 16), length))
                if (values[1:] <= values[:-1]).any():
                    self._fails(f"{column.array.key} is not strictly increasing")
        progression = layout.steps and layout.steps.progression
        if progression and layout.length > 1 and progression["stride"] < 1:
            self._fails(f"{layout.key}/step is not strictly increasing")
        for track in layout.tracks.values():
            if track.offset is not None and track.offset.item(0):
                self._fails(f"{track.offset.array.key} does not start at 0")
        frames = [*(key.column for key in layout.keys.values())]
        if layout.kind == PACKED:
            frames += [
                column for track in layout.tracks.values() for column in track.columns.values()
            ]
        for column in frames:
            if column.array.shape[0] < layout.length:
                self._fails(
                    f"{column.array.key} has {column.array.shape[0]} of {layout.length} frames"
                )

    def _observables(self, contents: Contents) -> None:
        for name in self.store.children("observables", "array"):
            facts = self.store.attributes(f"observables/meta/{name}") or {}
            for key in sorted({"kind", "description", "time_dependent"} - facts.keys()):
                self._fails(f"observables/meta/{name} has no {key}")
        layout = contents.layout()
        for name, rows in contents.observables().without_clock().items():
            if layout and rows != layout.length:
                self._departs(f"observables/{name} has {rows} rows, for {layout.length} frames")

    def chunks(self, key: str) -> None:
        """Decode every chunk of every array under `key`, known to the codec or not."""
        with self.noting():
            document = self.store.node(key)
            if document is not None and document["node_type"] == "array":
                self._array(self._arrays.get(key) or StoredArray(self.store, key, document))
                return
        for name in self.store.listing(key)[0]:
            if (name != "c" and join(key, name) not in self._uncommitted) or self.store.open(
                join(key, name, "zarr.json")
            ):
                self.chunks(join(key, name))

    def _array(self, array: StoredArray) -> None:
        section, *_, name = (*array.key.split("/")[:1], *array.key.split("/"))
        if section in ("frame", "system", "trajectory") and "/meta/" not in array.key:
            stored = data_type(array.dtype)
            is_packed_float = (
                array.key in self._arrays and len(array.shape) > 1 and stored == "float32"
            )
            if (
                COLUMN_DTYPES.get(name, stored) != stored
                and not is_packed_float
                and "/_validity/" not in array.key
            ):
                self._departs(f"{array.key} is {stored}, not {COLUMN_DTYPES[name]}")
        if not array.has_checksums and np.prod(array.shape, dtype=float):
            self._departs(f"{section} has arrays without checksums, whose damage cannot be seen")
        known = len(self.errors)
        for coordinates in array.stored_chunks():
            with self.noting():
                array.chunk(coordinates)
            if len(self.errors) - known >= _MOST_PROBLEMS_PER_ARRAY:
                self._fails(f"{array.key} has more damaged chunks than are listed")
                break


def _has_offset(time: Any) -> bool:
    try:
        return datetime.datetime.fromisoformat(time).tzinfo is not None
    except (TypeError, ValueError):
        return False
