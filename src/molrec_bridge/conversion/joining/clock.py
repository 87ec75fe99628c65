"""When the frames of an input are, found without decoding them where the format allows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from molrec_bridge.codec import keys
from molrec_bridge.codec.read import bulk
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.checks import checked_frames
from molrec_bridge.formats.gromacs import headers as xdr
from molrec_bridge.formats.source import WHOLE, Source
from molrec_bridge.model import Array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import IDENTITY_COLUMNS, POSITION
from molrec_bridge.model.units import REDUCED, Units, factor


def picoseconds(units: Units) -> float:
    """What turns times in `units` into ps. Reduced times stay as they are."""
    label = units.label("time", "time")[0]
    return 1.0 if label == REDUCED else factor(label, "ps")


@dataclass(frozen=True, eq=False)
class Clock:
    """The times and the steps of an input's rows; each is None unless every row has it."""

    name: str
    count: int
    #: In ps, unless `unit` is empty, as it is for reduced units.
    times: Array | None
    steps: Array | None
    unit: str = "ps"
    #: The format, and the atom columns that any frame has. These tell the streams of a run apart.
    format_name: str = ""
    columns: frozenset[str] = frozenset()
    #: The number of atoms, if that never changes.
    atoms: int | None = None
    #: Why no more rows could be read, if the input is cut short.
    failure: InputError | None = None

    @classmethod
    def of(
        cls, name: str, count: int, times: Array | None, steps: Array | None, units: Units
    ) -> Clock:
        if times is not None:
            times = np.multiply(times, picoseconds(units), dtype=np.float64)
            # Some programs write zero for the time of every frame.
            is_stopped = count > 1 and (times == times[0]).all()
            times = None if is_stopped or not np.isfinite(times).all() else times
        is_reduced = units.label("time", "time")[0] == REDUCED
        return cls(name, count, times, steps, "" if is_reduced else "ps")


def clock_of(source: Source) -> Clock:
    return quick_clock_of(source) or _clock_by_reading(source)


def quick_clock_of(source: Source) -> Clock | None:
    """The clock, if the format gives it without its frames being read."""
    if isinstance(source, RecordSource):
        return _record_clock(source) if source.is_intact else None
    if source.format_name not in xdr.FORMATS:
        return None
    headers = list(xdr.headers(source.path))
    if not headers or len(headers) not in (source.count(), source.count() - 1):
        return None
    is_cut = len(headers) < source.count()
    return _described(
        source,
        len(headers),
        np.array([header.time for header in headers]),
        np.array([header.step for header in headers]),
        {name for header in headers for name in header.columns},
        {header.atoms for header in headers},
        cut_short(source.name, len(headers), None) if is_cut else None,
    )


def _record_clock(source: RecordSource) -> Clock | None:
    reader = source.reader
    # Steps that do not rise are kept with the frames, and not in the array of steps.
    if reader is None or not reader.length or keys.SOURCE_STEP in reader.layout.keys:
        return None
    numbers, layout = np.arange(reader.length), reader.layout
    return _described(
        source,
        reader.length,
        layout.times.at_all(numbers) if layout.times else None,
        layout.steps.at_all(numbers) if layout.steps else None,
        set(bulk.column_names(reader, "atoms")) - columns_of(reader.system).keys(),
        set(bulk.row_counts(reader, numbers, "atoms").tolist()),
    )


def _clock_by_reading(source: Source) -> Clock:
    times, steps, failure = [], [], None
    columns: set[str] = set()
    atoms: set[int] = set()
    try:
        for parts in checked_frames(source, WHOLE):
            times.append(parts.state.time)
            steps.append(parts.state.step)
            columns.update(columns_of(parts.state))
            atoms.add(parts.atom_count() or 0)
    except InputError as error:
        if not times:
            raise
        failure = error
    if not times:
        raise source.no_frames()
    known = [None if None in values else np.array(values) for values in (times, steps)]
    return _described(source, len(times), known[0], known[1], columns, atoms, failure)


def _described(
    source: Source,
    count: int,
    times: Array | None,
    steps: Array | None,
    columns: Iterable[str],
    atoms: set[int],
    failure: InputError | None = None,
) -> Clock:
    names = {name for column in columns for name in (POSITION if column == "xyz" else [column])}
    return replace(
        Clock.of(source.name, count, times, steps, source.units),
        format_name=source.format_name,
        columns=frozenset(names - IDENTITY_COLUMNS),
        atoms=min(atoms) if len(atoms) == 1 else None,
        failure=failure,
    )
