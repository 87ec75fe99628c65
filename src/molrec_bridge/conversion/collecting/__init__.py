"""`collect`: find calculations, read them side by side, and write them in order."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from tqdm import tqdm

from molrec_bridge.conversion.collecting.finding import (
    Calculation,
    find_calculations,
    numbered,
    with_distinct_sources,
)
from molrec_bridge.conversion.collecting.ledger import Ledger
from molrec_bridge.conversion.collecting.reading import (
    Reading,
    Skipped,
    Task,
    read_in_order,
    spooled_frames,
)
from molrec_bridge.conversion.request import Request, parse_paths, refuse_existing
from molrec_bridge.conversion.settings import (
    NO_SETTINGS,
    Method,
    say_if_mixed,
    shared_method,
    with_settings,
)
from molrec_bridge.errors import InputError, LossWarning, warn
from molrec_bridge.model.settings import SETTING_KEYS, Keys, settings_keys
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.host import ASE
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location, PathLike, is_occupied

_MIXED_METHOD = {
    "type": "electronic_structure",
    "description": "calculations of several programs",
    "engine": {"name": "several"},
}


@dataclass(frozen=True)
class Collection:
    """What `collect` did.

    Attributes
    ----------
    output : str
    frames, files : int
        How many were added.
    skipped : list of (source, frames, reason)
        What was left out. `frames` is None for a whole file.
    changed : list of str
        The sources that are in the set already, and whose files now have other labels for the
        same structures. Those were added under new sources.
    """

    output: str
    frames: int
    files: int
    skipped: list[Skipped]
    changed: list[str]


def collect(
    paths: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    glob: str | Iterable[str] | None = None,
    require: str | Iterable[str] | None = None,
    unconverged: bool = False,
    jobs: int = 1,
    executor: Executor | None = None,
    lammps_units: str | None = None,
    append: bool = False,
    force: bool = False,
    progress: bool = False,
    **options: Unpack[OptionArguments],
) -> Collection:
    """Gather calculations into one record, which changes all at once or not at all.

    Each frame gets ``info["source"]``, the path of its file from the given folder, and
    ``info["source_frame"]``, its number in that file. Of one VASP run only the fullest output
    is read. Where an output states its settings, such as ``functional`` and ``cutoff``, they are
    in `info` too, and those that all frames share are in the record's `method`.

    Parameters
    ----------
    paths : path or list of paths
        Folders, which are walked in sorted order, and files.
    output : path
    glob : str or list of str, optional
        Take the files that match, such as ``"*.out"``. By default, all of a known format.
    require : str or list of str, optional
        Labels, such as ``"energy,forces"``. A frame that lacks one, or has one that is not
        finite, is skipped.
    unconverged : bool
        Take the frames that did not converge too.
    jobs : int
        Read in this many processes. A script that uses more than one needs the usual
        ``if __name__ == "__main__":`` guard.
    executor : concurrent.futures.Executor, optional
        Read with this instead. Its workers must see the inputs and the output's folder.
    lammps_units : str, optional
        The unit style of LAMMPS files.
    append : bool
        Add the files that are not in `output` yet, and the new frames of those that have grown.
    force : bool
        Replace an existing `output`.
    progress : bool
        Show a progress bar on a terminal.
    **options
        As for `open`. With ``strict=True``, whatever would be skipped is an error.

    Returns
    -------
    Collection
    """
    given = [Path(path) for path in parse_paths(paths)]
    location, settings = Location.of(output), Options.of(options)
    _check_request(location, jobs, executor, may_change=append or force)
    globs = [glob] if isinstance(glob, str) else list(glob or ())
    # Each calculation is read by this request, with its own file as the input.
    request = Request([], location, settings, lammps_units=lammps_units, require=_labels(require))
    request = replace(request, unconverged=unconverged)
    # A set has structures of any size, and molrs reads it in this layout.
    if settings.layout is None and not (append and is_occupied(location.address)):
        settings = replace(settings, layout="ragged")
    with Writer(location, "a" if append else "w", settings, ASE) as writer:
        found = find_calculations(given, globs, Path(location.address))
        if not found:
            wanted = f"matches {' or '.join(globs)}" if globs else "has a known format"
            raise InputError(f"no file in {', '.join(map(str, given))} {wanted}")
        growing = _GrowingSet(writer)
        tasks = growing.tasks_for(found)
        with read_in_order(tasks, request, jobs, executor) as readings:
            hidden = None if progress else True
            shown = tqdm(readings, "collecting", len(tasks), False, unit="file", disable=hidden)
            for reading, spool in shown:
                growing.take(reading, spool)
        done = growing.finish()
    # Warnings, and not only the result, so that a script that ignores it still says so.
    for each in done.skipped:
        warn(f"skipped {each}", LossWarning)
    return done


def _check_request(
    location: Location, jobs: int, executor: Executor | None, may_change: bool
) -> None:
    if not location.is_branded and not os.path.isdir(location.address):
        raise InputError(f"the output {location.name} must end in .mrec or .mrec.zip")
    if not may_change:
        refuse_existing(location)
    if operator.index(jobs) < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}")
    if executor is not None and jobs != 1:
        raise InputError("give jobs or an executor, not both")


def _labels(require: str | Iterable[str] | None) -> tuple[str, ...]:
    texts = [require] if isinstance(require, str) else require or ()
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


class _GrowingSet:
    """The record, as the readings of calculations are added to it in turn."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._ledger = writer, Ledger(writer)
        self._earlier_frames, self._files = len(writer), 0
        self._skipped: list[Skipped] = []
        self._changed: list[str] = []
        self._warned: set[str] = set()
        self._method: Method = writer.documents.get("method")
        self._settings = _stored_settings(writer) if len(writer) else []
        #: Whether earlier frames have their settings in `method` alone, which so must stay.
        self._keeps_method = bool(self._method) and (
            {} in self._settings or not settings_keys(self._method)
        )

    def tasks_for(self, found: list[Calculation]) -> list[Task]:
        """What there is to read, under sources that the set does not have yet."""
        pending = self._ledger.to_read(found)
        taken = self._ledger.entries
        new = [file for files, earlier in pending if earlier is None for file in files]
        named = {file.path: file for file in with_distinct_sources(new, taken)}
        for (file, *_), earlier in pending:
            if earlier is not None:  # in case that it turns out to be another calculation
                source = numbered(re.sub(r" \(\d+\)$", "", earlier.source), taken)
                named[file.path] = replace(file, source=source)
        return [Task([named[file.path] for file in files], earlier) for files, earlier in pending]

    def take(self, reading: Reading, spool: Path) -> None:
        self._skipped += reading.skipped
        if self._writer.options.strict and self._skipped:
            raise InputError(f"{self._skipped[0]} (nothing is skipped, because strict is set)")
        if reading.file is not None and reading.entry is not None:
            self._ledger.put(reading.entry, reading.file.path)
            if reading.frames:
                self._add(reading, reading.file.source, spool)
        spool.unlink(missing_ok=True)

    def _add(self, reading: Reading, source: str, spool: Path) -> None:
        if not self._keeps_method:
            earlier = [self._method] if len(self._writer) else []
            self._method = shared_method([*earlier, reading.method])
        self._settings += [keys for keys in reading.settings if keys not in self._settings]
        is_misleading = self._keeps_method and settings_keys(self._method)
        for parts in spooled_frames(spool):
            self._writer.add(with_settings(parts, NO_SETTINGS) if is_misleading else parts)
        self._files += 1
        if reading.relabels is not None:
            self._changed.append(reading.relabels)
            self._writer.notices.assumed(
                f"{reading.relabels} has changed since it was collected: it has other labels for "
                f"the same structures, so the set now has both, the new ones as {source}"
            )
        for message, category in reading.warnings:
            # A thousand files of one kind would give a thousand warnings of one kind.
            kind = message.replace(source, "")
            if kind not in self._warned:
                self._warned.add(kind)
                warn(message, category)

    def finish(self) -> Collection:
        writer, name = self._writer, self._writer.location.name
        if not len(writer):
            raise InputError(_nothing_usable(self._skipped))
        self._ledger.save()
        if self._files:
            of_method = settings_keys(self._method) if self._keeps_method else {}
            say_if_mixed([*self._settings, of_method], name, writer.notices)
            # The document cannot be taken away, but it can say that nothing is shared.
            if self._method or "method" in writer.documents:
                writer.sections.put_document("method", dict(self._method or _MIXED_METHOD))
        added = len(writer) - self._earlier_frames
        return Collection(name, added, self._files, self._skipped, self._changed)


def _stored_settings(writer: Writer) -> list[Keys]:
    """Each combination of settings among the record's frames."""
    reader = writer.contents().sequence()
    stored = [key for key in SETTING_KEYS if reader and key in reader.key_names()]
    if reader is None or "program" not in stored:
        return [{}]
    columns = [reader.values(np.arange(reader.length), key).tolist() for key in stored]
    rows = {tuple(map(_plain, row)) for row in zip(*columns, strict=True)}
    return [
        {key: value for key, value in zip(stored, row, strict=True) if None not in (value, row[0])}
        for row in rows
    ]


def _plain(value: object) -> Any:
    return value if isinstance(value, str | float) else None


def _nothing_usable(skipped: list[Skipped]) -> str:
    if not skipped:
        return "nothing was collected, since no file that is new to the set has a frame"
    reasons = "; ".join(map(str, skipped[:3]))
    others = f"; and {len(skipped) - 3} more" if len(skipped) > 3 else ""
    return f"nothing was collected, since everything was skipped: {reasons}{others}"
