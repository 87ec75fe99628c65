"""The section `metrics`, as a record hands it out."""

from __future__ import annotations

import datetime
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.validation import Validation
from molrec_bridge.codec.contents import Contents, retrying
from molrec_bridge.codec.metrics import (
    LOST_TEXT,
    SECTION,
    TEXT,
    Metric,
    MetricLog,
    event_line,
    folder_of,
    holds_metrics,
)
from molrec_bridge.errors import FormatError, InputError, suggestion
from molrec_bridge.model.series import Observable
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections import Section
from molrec_bridge.record.writer import LiveWriter
from molrec_bridge.storage import files
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import Store


class MetricsSection(Section):
    kind = "metrics"

    def recognizes(self, store: Store, name: str) -> bool:
        return holds_metrics(store)

    def read(self, access: Access, name: str) -> Metrics:
        return Metrics(access)

    def summarize(self, contents: Contents, name: str) -> Document:
        log = MetricLog(contents.store)
        return {"points": {key: log.count(key) for key in log.names()}}

    def check(self, validation: Validation, name: str) -> None:
        log = MetricLog(validation.store)
        if log.has_lost_text:
            validation.fails(LOST_TEXT)
        for key in log.names():
            with validation.trying():
                log.metric(key)

    def salvage(self, salvage: Salvage, name: str) -> None:
        """Keep the series that are whole. Of a text with a bad line, keep what the arrays hold."""
        super().salvage(salvage, name)
        store = salvage.store
        attributes = store.attributes(name) or {}
        try:
            is_whole = not MetricLog(store).has_lost_text
        except FormatError:
            is_whole = False
        if not is_whole:
            store.leave_out(TEXT)
            attributes.pop("wal", None)
            store.put_group(name, attributes)
        log = MetricLog(store)
        for key in log.names():
            try:
                log.metric(key)
            except FormatError:
                salvage.describe_loss(f"the metric {key}")
                attributes.get("series", {}).pop(key, None)
                for group in store.listing(name)[0]:
                    store.hide(f"{name}/{group}/{folder_of(key)}")
        store.put_group(name, attributes)


def as_observables(contents: Contents) -> dict[str, Observable]:
    """A record's metrics as series along their steps, for drawing and exporting."""
    if SECTION not in contents.sections or not holds_metrics(contents.store):
        return {}
    log = MetricLog(contents.store)
    metrics = {key: log.metric(key) for key in log.names()}
    return {key: Observable(each.values, key, steps=each.steps) for key, each in metrics.items()}


class _Logger:
    """Appends to the text of one writer's record, and renews the arrays when that commits."""

    def __init__(self, writer: LiveWriter) -> None:
        store = writer.contents().store
        if SECTION in writer.sections.names() and not holds_metrics(store):
            raise InputError(f"{store.name} has a section {SECTION!r} that holds something else")
        self._sections = writer.sections
        self.log = log = MetricLog(store)
        writer.report_status()
        with writer.sections.editing(SECTION) as folder:
            # The text is written anew: that cuts off an unfinished line, and spares hard links.
            text = store.open(TEXT)
            whole_lines = text.read(0, log.bytes) if text else b""
            files.remove(path := os.path.join(folder, os.path.basename(TEXT)))
            files.write(path, whole_lines)
            log.write_arrays(folder)

    def add(self, key: str, value: float, step: int | None) -> None:
        time = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        line = event_line(key, value, step, time)
        self._sections.extend_file(TEXT, line)
        self.log.add(key, value, step, time)
        self.log.lines += 1
        self.log.bytes += len(line)

    def save(self) -> None:
        if self.log.unsaved:
            with self._sections.editing(SECTION) as folder:
                self.log.write_arrays(folder)


class Metrics(Mapping[str, Metric]):
    """The curves of a run by name, such as a training's losses. A reader sees them as they grow."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._read: tuple[object, MetricLog] | None = None

    def _logger(self) -> _Logger | None:
        logger = self._access.writer().logs.get(SECTION) if self._access.writes else None
        return logger if isinstance(logger, _Logger) else None

    def _log(self) -> MetricLog:
        if logger := self._logger():
            return logger.log
        store = self._access.contents().store
        version = store.stamp(SECTION), store.file_size(TEXT)
        if self._read is None or self._read[0] != version:
            self._read = version, MetricLog(store)
        return self._read[1]

    def _names(self) -> list[str]:
        def read() -> list[str]:
            with self._access.contents().reading(SECTION):
                return self._log().names()

        return self._log().names() if self._logger() else retrying(read)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __getitem__(self, key: str) -> Metric:
        def read() -> Metric:
            with self._access.contents().reading(SECTION):
                return self._log().metric(key)

        if key not in (names := self._names()):
            path = self._access.location.name
            raise KeyError(f"{path} has no metric {key!r}; {suggestion(key, names)}")
        return self._log().metric(key) if self._logger() else retrying(read)

    def __repr__(self) -> str:
        return f"<Metrics {list(self)}>"

    def log(self, key: str, value: float, step: int | None = None) -> None:
        """Add a point, which survives a kill once this returns.

        Parameters
        ----------
        key : str
            The curve, such as ``"train/loss"``.
        value : float
            Also a NumPy scalar, or a tensor of one item.
        step : int, optional
            Give it for all points of a curve or for none. A repeated step replaces its point.
        """
        writer = self._access.writer()
        value, step = _number(value), _number(step)
        with writer.frame_lock:
            logger = self._logger() or _Logger(writer)
            writer.logs[SECTION] = logger
            logger.log.check(key, value, step)
            logger.add(key, float(value), step)


def _number(given: Any) -> Any:
    """Python's number for NumPy's or PyTorch's. Anything else is left to be refused."""
    is_single = hasattr(given, "item") and math.prod(given.shape) == 1
    return given.item() if is_single else given
