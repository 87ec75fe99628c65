"""The `MREC` writers, which store a Universe's auxiliaries as observables too."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from MDAnalysis import Universe
from MDAnalysis.auxiliary.core import auxreader
from MDAnalysis.coordinates.base import ProtoReader, WriterBase
from MDAnalysis.core.groups import AtomGroup

from molrec_bridge.errors import AssumptionWarning, InputError, warn
from molrec_bridge.mdanalysis import internals
from molrec_bridge.mdanalysis.encoder import GroupEncoder
from molrec_bridge.mdanalysis.fields import host_for
from molrec_bridge.model import Array, Frame
from molrec_bridge.model.series import Observable, Ticks, end_to_end, rows_among, rows_of
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.options import Options
from molrec_bridge.record.host import MDANALYSIS, Host
from molrec_bridge.record.writer import LiveWriter, Writer
from molrec_bridge.storage.stores.locations import Location, PathLike, looks_like_record

# Frame times are mostly float32, and those of an auxiliary are not.
_TIME_TOLERANCE = 1e-6
# Generic code passes these to any writer. A record takes its times from the frames.
_FOR_OTHER_FORMATS = ("convert_units", "dt", "start", "step", "remarks", "multiframe", "format")


def atoms_of(thing: Universe | AtomGroup) -> AtomGroup:
    """The atoms of a Universe or a group. An updating group stays one."""
    if isinstance(thing, AtomGroup):
        return thing
    if not hasattr(thing, "atoms"):
        raise TypeError(f"expected a Universe or an AtomGroup, not {type(thing).__name__}")
    return thing.atoms


def reads_from(universe: Universe, location: Location) -> bool:
    reader = getattr(universe, "trajectory", None)
    paths = [getattr(each, "filename", None) for each in getattr(reader, "readers", [reader])]
    is_lazy = not hasattr(reader, "coordinate_array")
    return is_lazy and any(
        p and isinstance(p, str) and Location.of(p).address == location.address for p in paths
    )


def in_record_time(times: Array, writer: Writer) -> Array:
    """A Universe's times in the unit of the record."""
    units = writer.contents().units() if writer.continues else writer.units
    if not units or units.is_reduced:
        return times
    rescaler = Rescaler(MDANALYSIS.units, units, writer.location.name, writer.notices)
    return times * rescaler.factor("time", "time")


def _as_length(precision: object) -> object:
    """To MDAnalysis's XTC writer, an integer `precision` is a number of decimal places in nm."""
    if not isinstance(precision, Integral) or int(precision) < 2:
        return precision  # one decimal place is 1 Å, so there the two meanings agree
    length = 10.0 ** (1 - int(precision))
    warn(
        f"precision={precision} is taken as in an XTC file, to mean {length:g} Å; a record's "
        f"precision is a length, so write precision={length:g}",
        AssumptionWarning,
    )
    return length


class MRECWriter(WriterBase):  # type: ignore[misc]
    """Writes topology and frames, committing as it goes. Auxiliaries are added on closing.

    Parameters
    ----------
    filename : str or path
    n_atoms : int, optional
        Not needed, since the number of atoms may change.
    append : bool
        Add to the record, rather than replace it.
    **kwargs
        The write options. `precision` is a length in Å; an integer is taken as XTC's number
        of decimal places, with a warning.
    """

    format = "MREC"
    multiframe = True
    singleframe = False
    _is_live = True
    _writer: Writer | None = None

    def __init__(
        self, filename: PathLike, n_atoms: int | None = None, append: bool = False, **kwargs: Any
    ) -> None:
        path = os.fspath(filename)
        # This is what AtomGroup.write makes of a name that ends in a slash.
        if os.path.basename(path).lower() == ".mrec" and looks_like_record(os.path.dirname(path)):
            path = os.path.dirname(path)
        self.filename, self.n_atoms, self._appends = path, n_atoms, append
        given = {name: value for name, value in kwargs.items() if name not in _FOR_OTHER_FORMATS}
        self._options = Options.of(given | {"precision": _as_length(given.get("precision"))})
        self._is_live = self._is_live and not internals.called_by_group_write()
        self._universe: Universe | None = None
        self._auxiliaries: dict[Universe, Auxiliaries] = {}
        self._open(MDANALYSIS)

    def _open(self, host: Host) -> None:
        location, mode = Location.of(self.filename), "a" if self._appends else "w"
        # Only a first frame replaces a record: this may be a mistake, on the Universe's own file.
        self._writer = (LiveWriter if self._is_live else Writer)(
            location, mode, self._options, host, owner=self, spares_old_record=True
        )
        self._host, self._encoder = host, GroupEncoder(self._writer.notices)

    def _write_next_frame(self, obj: Universe | AtomGroup) -> None:
        group = atoms_of(obj)
        if group.universe is not self._universe:
            self._take_frames_from(group.universe)
        assert self._writer is not None
        with self._writer.frame_lock:
            parts = self._encoder.encode(group)
            self._writer.add(parts)
        if self._auxiliaries and self._universe in self._auxiliaries:
            self._auxiliaries[self._universe].note(parts.state)

    def _take_frames_from(self, universe: Universe) -> None:
        assert self._writer is not None
        self._writer.check_open()
        if not self._appends and reads_from(universe, self._writer.location):
            raise InputError(
                f"{self.filename} is what this Universe reads its frames from; "
                "write to another path, or use bridge.save, which can replace its source"
            )
        reader = universe.trajectory
        host = host_for(reader)
        if host is not self._host and self._universe is None:
            # A new record takes the units of its first frames, which only now are known.
            self._writer.close(failed=True)
            self._open(host)
        elif host is not self._host:
            self._writer.frames.switch_host(host)
            self._host = host
        if reader.aux_list:
            self._auxiliaries.setdefault(universe, Auxiliaries(reader))
        self._universe = universe

    def flush(self) -> None:
        """Make every frame so far durable."""
        if isinstance(self._writer, LiveWriter) and len(self._writer):
            self._writer.commit()

    def close(self) -> None:
        """Commit, and let go of the record."""
        if self._writer is None:
            return
        with self._writer as writer:
            if not writer.is_closed:
                for auxiliaries in self._auxiliaries.values():
                    auxiliaries.store(writer, appends=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        elif self._writer is not None:
            self._writer.close(failed=True)


class MRECFrameWriter(MRECWriter):
    """What `AtomGroup.write` uses for one frame, which it stores as a `frame` section.

    Parameters
    ----------
    filename : str or path
    n_atoms : int, optional
    append : bool
    **kwargs
        All as for `MRECWriter`.
    """

    format = "MREC"
    multiframe = False
    singleframe = True
    _is_live = False


class Auxiliaries:
    """Watches which of a reader's frames are written, to store the series that go with them."""

    def __init__(self, reader: ProtoReader) -> None:
        self._reader = reader
        self._count = 0
        self._start, self._end = math.inf, -math.inf

    def note(self, frame: Frame) -> None:
        self._count += 1
        if frame.time is not None:
            self._start, self._end = min(self._start, frame.time), max(self._end, frame.time)

    def store(self, writer: Writer, appends: bool) -> None:
        """Store each series, cut to the span of the frames unless all of those were written."""
        if not self._count:
            return
        found, span = {}, Ticks(None, None)
        if self._count < len(self._reader) and self._start <= self._end:
            slack = _TIME_TOLERANCE * max(abs(self._start), abs(self._end))
            span = Ticks(np.array([self._start - slack, self._end + slack]), None)
        for name, series in _all_series(self._reader):
            if (rows := rows_among(series, span)) is not None:
                series = rows_of(series, rows)
            assert series.times is not None
            if not len(series.times):
                continue
            series = replace(series, times=in_record_time(series.times, writer))
            stored: Mapping[str, Observable] = writer.sections.observables() if appends else {}
            # A series that cannot continue the one of its name goes beside it.
            names = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
            name = next(n for n in names if n not in stored or _can_continue(stored[n], series))
            found[name] = _continued(stored[name], series) if name in stored else series
        if found:
            writer.sections.put_observables(found)


def _all_series(reader: ProtoReader) -> Iterator[tuple[str, Observable]]:
    for description in reader.get_aux_descriptions():
        name = description["auxname"]
        if description["format"] == "EDR":
            yield from _energy_terms(reader, name, description)
            continue
        # A reader of its own, since stepping through the Universe's would move it.
        with auxreader(**description) as steps:
            times, values = zip(*((step.time, np.array(step.data)) for step in steps), strict=True)
        yield name, _series(name, np.array(values), np.array(times, float), None)


def _energy_terms(
    reader: ProtoReader, name: str, description: dict[str, Any]
) -> Iterator[tuple[str, Observable]]:
    """An EDR auxiliary is one term or all of them, and has its arrays and their units at hand."""
    arrays = reader.get_aux_attribute(name, "data_dict")
    units = reader.get_aux_attribute(name, "unit_dict")
    selected, clock = description["data_selector"], description["time_selector"]
    terms = {f"{name}.{term}": term for term in arrays} if selected is None else {name: selected}
    for label, term in terms.items():
        if term != clock:
            yield label, _series(term, arrays[term], arrays[clock], units.get(term) or None)


def _series(name: str, values: Array, times: Array, unit: str | None) -> Observable:
    description = f"{name}, from an MDAnalysis auxiliary"
    return Observable(values, description, unit, time_dependent=True, times=times)


def _can_continue(earlier: Observable, series: Observable) -> bool:
    has_only_times = earlier.times is not None and earlier.steps is None
    is_alike = earlier.unit == series.unit and earlier.values.shape[1:] == series.values.shape[1:]
    return has_only_times and is_alike


def _continued(earlier: Observable, series: Observable) -> Observable:
    """The earlier rows, and then those of the new ones that are not among them."""
    stored = set(_rows(earlier))
    is_new = np.array([row not in stored for row in _rows(series)])
    return end_to_end([earlier, rows_of(series, is_new)])


def _rows(series: Observable) -> Iterator[tuple[float, bytes]]:
    assert series.times is not None
    for time, value in zip(series.times.tolist(), series.values, strict=True):
        yield time, value.tobytes()
