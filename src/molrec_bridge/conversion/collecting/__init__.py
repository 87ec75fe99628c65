"""`collect`: find calculations, read them side by side, and write them in order."""

from __future__ import annotations

import hashlib
import io
import operator
import os
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack, cast

import numpy as np
from tqdm import tqdm

from molrec_bridge.conversion.collecting.finding import (
    Calculation,
    Found,
    as_text,
    find_calculations,
)
from molrec_bridge.conversion.collecting.reading import (
    Reading,
    Skipped,
    digest_of,
    read_in_order,
    spooled_frames,
)
from molrec_bridge.conversion.request import Request, parse_paths, refuse_existing
from molrec_bridge.errors import InputError, LossWarning, warn
from molrec_bridge.formats.text import READ_ERRORS, open_bytes, split_compression
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.host import ASE
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location, PathLike, is_occupied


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
        The sources that are in the set already, and whose files have changed since.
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
    is read.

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
    jobs : int
        Read in this many processes. A script that uses more than one needs the usual
        ``if __name__ == "__main__":`` guard.
    executor : concurrent.futures.Executor, optional
        Read with this instead. Its workers must see the inputs and the output's folder.
    lammps_units : str, optional
        The unit style of LAMMPS files.
    append : bool
        Add the files that are not in `output` yet.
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
    # A set has structures of any size, and molrs reads it in this layout.
    if settings.layout is None and not (append and is_occupied(location.address)):
        settings = replace(settings, layout="ragged")
    with Writer(location, "a" if append else "w", settings, ASE) as writer:
        found = find_calculations(given, globs, Path(location.address), writer.notices)
        if not found:
            wanted = f"matches {' or '.join(globs)}" if globs else "has a known format"
            raise InputError(f"no file in {', '.join(map(str, given))} {wanted}")
        ledger = Ledger(writer)
        new, changed = _not_yet_collected(found, ledger)
        earlier_frames = len(writer)
        with read_in_order(new, request, jobs, executor) as readings:
            hidden = None if progress else True
            shown = tqdm(readings, "collecting", len(new), False, unit="file", disable=hidden)
            added_files, skipped = _write(shown, writer, ledger)
        if not len(writer):
            raise InputError(_nothing_usable(skipped))
        if added_files:
            ledger.save()
        added_frames = len(writer) - earlier_frames
    # Warnings, and not only the result, so that a script that ignores it still says so.
    for each in skipped:
        warn(f"skipped {each}", LossWarning)
    for source in changed:
        warn(f"{source} has changed since it was collected, and is not read again", LossWarning)
    return Collection(location.name, added_frames, added_files, skipped, changed)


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


def _not_yet_collected(
    found: list[Calculation], ledger: Ledger
) -> tuple[list[Calculation], list[str]]:
    """The new calculations, and the sources of the others that have changed."""
    new, changed = [], []
    for calculation in found:
        collected = ledger.collected_file(calculation)
        if collected is None:
            new.append(calculation)
        elif ledger.has_changed(collected):
            changed.append(collected.source)
    return new, changed


def _write(
    readings: Iterable[tuple[Reading, Path]], writer: Writer, ledger: Ledger
) -> tuple[int, list[Skipped]]:
    """Returns the number of files that gave frames, and what was skipped."""
    added_files = 0
    skipped: list[Skipped] = []
    warned: set[str] = set()
    for reading, spool in readings:
        skipped += reading.skipped
        if skipped and writer.options.strict:
            raise InputError(f"{skipped[0]} (nothing is skipped, because strict is set)")
        if reading.file is not None and reading.frames:
            for parts in spooled_frames(spool):
                writer.add(parts)
            ledger.add(reading.file.source, reading.digest)
            added_files += 1
            for message, category in reading.warnings:
                # A thousand files of one kind would give a thousand warnings of one kind.
                kind = message.replace(reading.file.source, "")
                if kind not in warned:
                    warned.add(kind)
                    warn(message, category)
        spool.unlink(missing_ok=True)
    return added_files, skipped


def _nothing_usable(skipped: list[Skipped]) -> str:
    if not skipped:
        return "nothing was collected, since no file that is new to the set has a frame"
    reasons = "; ".join(map(str, skipped[:3]))
    others = f"; and {len(skipped) - 3} more" if len(skipped) > 3 else ""
    return f"nothing was collected, since everything was skipped: {reasons}{others}"


SECTION, _BLOCK = "sources", "files"


class Ledger:
    """The SHA-256 of each collected file, by its source."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._digests: dict[str, str] = {}
        if writer.continues and SECTION in writer.contents().sections:
            contents = writer.contents()
            stored = contents.frame(SECTION) if contents.kind(SECTION) == "frame" else None
            columns = columns_of(stored, _BLOCK)
            if columns.keys() != {"source", "sha256"}:
                raise InputError(
                    f"{writer.location.name} has a section {SECTION!r} that collect did not write"
                )
            self._digests = dict(zip(columns["source"], columns["sha256"], strict=True))

    def collected_file(self, calculation: Calculation) -> Found | None:
        """The file of this calculation that is in the set already, if any."""
        for found in calculation:
            if found.source in self._digests or self._has_under_another_name(found.path):
                return found
        return None

    def _has_under_another_name(self, path: Path) -> bool:
        """It may have been collected from another of its folders, or before it was compressed."""
        plain, compression = split_compression(str(path))
        alike = self._digests_of_endings(path)
        alike_unpacked = self._digests_of_endings(Path(plain)) if compression else set()
        try:
            if alike and digest_of(path) in alike:
                return True
            return bool(alike_unpacked) and _unpacked_digest(path) in alike_unpacked
        except READ_ERRORS:  # reading it reports that
            return False

    def _digests_of_endings(self, path: Path) -> set[str]:
        """Those of the sources that `path` ends in."""
        endings = (as_text(Path(*path.parts[start:])) for start in range(len(path.parts)))
        return {self._digests[ending] for ending in endings if ending in self._digests}

    def has_changed(self, found: Found) -> bool:
        """For a file that `collected_file` gave. One of another name was told by its contents."""
        stored = self._digests.get(found.source)
        try:
            return stored is not None and digest_of(found.path) != stored
        except OSError:
            return True

    def add(self, source: str, digest: str) -> None:
        self._digests[source] = digest

    def save(self) -> None:
        columns = {"source": list(self._digests), "sha256": list(self._digests.values())}
        block = {name: np.array(texts, object) for name, texts in columns.items()}
        self._writer.sections.put_frame(SECTION, Frame({_BLOCK: block}))


def _unpacked_digest(path: Path) -> str:
    with open_bytes(str(path)) as stream:
        return hashlib.file_digest(cast(io.BufferedIOBase, stream), "sha256").hexdigest()
