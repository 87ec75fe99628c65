"""The section `metrics`: curves that are logged as lines of text, and then stored as arrays."""

from __future__ import annotations

import datetime
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from molrec_bridge.errors import MALFORMED, ChangeWarning, FormatError, InputError, damaged, warn
from molrec_bridge.model import Array
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays.array import open_array
from molrec_bridge.storage.arrays.metadata import parsing, whole_numbers
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA, Store

SECTION = "metrics"
TEXT = f"{SECTION}/metrics.jsonl"
LOST_TEXT = f"{TEXT} is cut short or missing; the arrays keep the points up to the last flush"
_GROUPS = ("series", "steps", "wall_time")
_SCALAR = "scalar"
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_PIECE_BYTES = 1 << 20
_LONGEST_FOLDER = 255


class Metric(NamedTuple):
    """One curve of a run, in the order in which it was logged.

    Attributes
    ----------
    values : ndarray of float
    steps : ndarray of int, or None
        None if it was logged without steps.
    wall_time : ndarray of str, or None
        When each point was logged, in RFC 3339.
    """

    values: Array
    steps: Array | None
    wall_time: Array | None


@dataclass
class _Points:
    values: list[float] = field(default_factory=list)
    steps: list[int] | None = None
    times: list[str] | None = None
    #: Where the point of each step is.
    places: dict[int, int] = field(default_factory=dict)

    def add(self, value: float, step: int | None, time: str) -> None:
        place = len(self.values)
        if step is not None:
            place = self.places.setdefault(step, place)
        self.values[place : place + 1] = [value]
        if self.steps is not None and step is not None:
            self.steps[place : place + 1] = [step]
        if self.times is not None:
            self.times[place : place + 1] = [time]


def folder_of(key: str) -> str:
    """MolRec's escape for the name of a series."""
    escaped = re.sub(rb"[^A-Za-z0-9._-]", lambda byte: b"%%%02X" % byte[0][0], key.encode())
    name = escaped.decode()
    is_reserved = name in (".", "..", METADATA) or name.startswith("__")
    return f"%{ord(name[0]):02X}{name[1:]}" if is_reserved else name


def holds_metrics(store: Store) -> bool:
    """Whether the section is MolRec's. A user may have a section of their own by this name."""
    folders, names = store.listing(SECTION)
    if os.path.basename(TEXT) in names:
        return True
    attributes = store.attributes(SECTION) or {}
    return bool(folders) and set(folders) <= set(_GROUPS) and "_meta_types" not in attributes


class MetricLog:
    """All points of a record's metrics: those in its arrays, and then the lines that follow."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._attributes = store.attributes(SECTION) or {}
        with parsing(store, SECTION):
            self._catalog: Document = dict(self._attributes.get("series") or {})
            self._keys = {unquote(name): name for name in store.listing(f"{SECTION}/series")[0]}
            for key, facts in self._catalog.items():
                if facts.get("type") == _SCALAR:
                    self._keys.setdefault(key, folder_of(key))
        self._loaded: dict[str, _Points] = {}
        self._by_case = {key.casefold(): key for key in self._keys}
        #: The series whose arrays lack some of their points.
        self.unsaved: set[str] = set()
        #: The extent of the text's whole lines.
        self.lines = self.bytes = 0
        #: Whether the text is shorter than when the arrays were written.
        self.has_lost_text = False
        self._read_text()

    def names(self) -> list[str]:
        return sorted(self._keys)

    def metric(self, key: str) -> Metric:
        points = self._points(key)
        steps = None if points.steps is None else np.array(points.steps, np.int64)
        times = None if points.times is None else np.array(points.times, object)
        return Metric(np.array(points.values, np.float64), steps, times)

    def count(self, key: str) -> int:
        """The number of points, from metadata where the arrays have them all."""
        if key in self._loaded:
            return len(self._loaded[key].values)
        array = open_array(self._store, f"{SECTION}/series/{self._keys[key]}")
        return math.prod(array.shape) if array else 0

    def _points(self, key: str) -> _Points:
        if key not in self._loaded:
            self._loaded[key] = self._read_arrays(key)
        return self._loaded[key]

    def _read_arrays(self, key: str) -> _Points:
        store, folder = self._store, self._keys[key]
        arrays = [open_array(store, f"{SECTION}/{group}/{folder}") for group in _GROUPS]
        has_steps = self._catalog.get(key, {}).get("latest_step") is not None
        if arrays[0] is None or (has_steps and arrays[1] is None):
            group = "series" if arrays[0] is None else "steps"
            raise damaged(store.name, f"{SECTION}/{group}/{folder}", "it is missing")
        if len({each.shape for each in arrays if each}) > 1 or len(arrays[0].shape) != 1:
            raise FormatError(f"{store.name}: the arrays of the metric {key!r} are not one length")
        steps, times = (each.read_whole().tolist() if each else None for each in arrays[1:])
        places = {step: place for place, step in enumerate(steps or ())}
        return _Points(arrays[0].read_whole().tolist(), steps, times, places)

    def _read_text(self) -> None:
        held = self._attributes.get("wal")
        if held is not None:
            with parsing(self._store, SECTION):
                self.lines, self.bytes = whole_numbers([held["lines"], held["bytes"]])
        self.has_lost_text = self._store.file_size(TEXT) < self.bytes
        if self.has_lost_text:
            self.lines = self.bytes = 0
            if self._store.changes.warns:
                warn(f"{self._store.name}: {LOST_TEXT}", ChangeWarning)
        arrays_hold_all = self.has_lost_text or (held is None and bool(self._keys))
        for line in self._whole_lines():
            self.lines += 1
            self.bytes += len(line) + 1
            if line.strip() and not arrays_hold_all:
                self._take(line)

    def _whole_lines(self) -> Iterator[bytes]:
        """From where the arrays end. A writer may be in the middle of the last line."""
        store, rest = self._store, b""
        with files.reporting(store.name, f"read {TEXT}"):
            text = store.open(TEXT)
            for offset in range(self.bytes, text.size() if text else 0, _PIECE_BYTES):
                assert text is not None
                *lines, rest = (rest + text.read(offset, _PIECE_BYTES)).split(b"\n")
                store.limits.check("metadata_bytes", len(rest), f"{store.name}: a line of {TEXT}")
                yield from lines

    def _take(self, line: bytes) -> None:
        try:
            event = json.loads(line)
            key, value, step = event["k"], event["v"], event.get("s")
            if datetime.datetime.fromisoformat(event["w"]).tzinfo is None:
                raise ValueError("its time has no offset")
            if event["t"] == _SCALAR:  # other types live in the text alone
                number = float(value) if value in _NOT_FINITE.values() else value
                self.check(key, number, step)
                self.add(key, float(number), step, event["w"])
        except (*MALFORMED, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise damaged(self._store.name, f"line {self.lines} of {TEXT}", str(cause)) from None

    def check(self, key: object, value: object, step: object) -> None:
        """Refuse a point that cannot be added."""
        if not (isinstance(key, str) and key.isprintable() and key):
            raise InputError(f"{key!r} cannot name a metric")
        if type(value) not in (int, float):
            raise InputError(f"the metric {key!r} takes one real number, not {value!r:.60}")
        if step is not None and not (type(step) is int and -(2**63) <= step < 2**63):
            raise InputError(f"the step of the metric {key!r} must be an integer, not {step!r:.60}")
        if key in self._keys:
            if (self._points(key).steps is None) != (step is None):
                raise InputError(f"the metric {key!r} needs a step on all its points or on none")
        elif twin := self._by_case.get(key.casefold()):
            raise InputError(f"the metrics {twin!r} and {key!r} would differ only in letter case")
        elif len(folder_of(key)) > _LONGEST_FOLDER:
            raise InputError(f"the name of the metric {key!r:.60} is too long for a folder")

    def add(self, key: str, value: float, step: int | None, time: str) -> None:
        if key not in self._keys:
            self._keys[key], self._by_case[key.casefold()] = folder_of(key), key
            self._loaded[key] = _Points(steps=None if step is None else [], times=[])
        self._points(key).add(value, step, time)
        self.unsaved.add(key)

    def write_arrays(self, folder: str) -> None:
        """Bring the arrays in a staged copy of the section up to date with the text."""
        for key in sorted(self.unsaved):
            metric = self.metric(key)
            for group, values in zip(_GROUPS, metric, strict=True):
                if values is not None:
                    if not os.path.exists(os.path.join(folder, group)):
                        nodes.write_group(os.path.join(folder, group))
                    files.remove(path := os.path.join(folder, group, self._keys[key]))
                    nodes.write_array(path, values)
            self._catalog[key] = self._catalog.get(key, {}) | {
                "type": _SCALAR,
                "count": len(metric.values),
                "latest_step": None if metric.steps is None else metric.steps[-1],
                "latest_timestamp": None if metric.wall_time is None else metric.wall_time[-1],
            }
        held = {"lines": self.lines, "bytes": self.bytes}
        files.remove(os.path.join(folder, METADATA))
        nodes.write_group(folder, self._attributes | {"series": self._catalog, "wal": held})
        self.unsaved.clear()


def event_line(key: str, value: float, step: int | None, time: str) -> bytes:
    steps = {} if step is None else {"s": step}
    event = {"t": _SCALAR, "k": key, **steps, "w": time, "v": _NOT_FINITE.get(str(value), value)}
    return json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
