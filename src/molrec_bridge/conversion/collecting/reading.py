"""Reading calculations side by side, each into a file of frames that waits its turn."""

from __future__ import annotations

import contextlib
import hashlib
import multiprocessing
import os
import pickle
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms

from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.conversion.collecting.finding import Calculation, Found
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.conversion.request import Request
from molrec_bridge.errors import InputError, MolRecError, Notices, likely_meant
from molrec_bridge.formats.contract import Job
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Parts
from molrec_bridge.record.host import ASE
from molrec_bridge.record.writer import recover
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location, beside, is_record_directory

# Frames are pickled together, so that those which share their atoms still do.
_ATOMS_PER_BATCH = 20_000
_FRAMES_NAMED = 5
#: The readers' advice names flags that `collect` does not have.
_CONVERT_FLAG = re.compile(r" (-n|-t|--input-format|--units) ")


class Skipped(NamedTuple):
    """A file that was left out, or those of its `frames` that were."""

    source: str
    frames: tuple[int, ...] | None
    reason: str

    def __str__(self) -> str:
        if self.frames is None:
            is_named = self.reason.startswith(self.source)
            return self.reason if is_named else f"{self.source}: {self.reason}"
        numbers = ", ".join(map(str, self.frames[:_FRAMES_NAMED]))
        if len(self.frames) > _FRAMES_NAMED:
            numbers += f" and {len(self.frames) - _FRAMES_NAMED} more"
        noun = "frame" if len(self.frames) == 1 else "frames"
        return f"{self.source}, {noun} {numbers}: {self.reason}"


@dataclass
class Reading:
    """What came of a calculation."""

    #: The file that was read to its end, if any, and the digest of its bytes.
    file: Found | None = None
    digest: str = ""
    frames: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)


class _KeptNotices(Notices):
    """A worker's warnings would not reach the user, so they go back with its result."""

    def __init__(self, strict: bool) -> None:
        super().__init__(strict)
        self.kept: dict[str, tuple[str, type[Warning]]] = {}

    def _warn_once(self, message: str, kind: str | None, category: type[Warning]) -> None:
        self.kept.setdefault(kind or message, (message, category))


def digest_of(path: Path) -> str:
    """The SHA-256 of a file, or of the files of a record."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if not file.is_dir():
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def read_calculation(calculation: Calculation, request: Request, spool: Path) -> Reading:
    """Write the frames of the first readable file to `spool`, which `spooled_frames` reads."""
    unreadable: list[Skipped] = []
    for found in calculation:
        try:
            reading = _read_file(found, request, spool)
        except Exception as error:  # whatever one file does to a parser, the others go on
            if isinstance(error, OSError) and error.filename == str(spool):
                raise
            reason = _reason(error).replace(str(found.path), found.source)
            unreadable.append(Skipped(found.source, None, reason))
        else:
            reading.skipped[:0] = unreadable
            return reading
    return Reading(skipped=unreadable)


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if not isinstance(error, MolRecError):
        return repr(error)
    return f"{error} (in mrec convert)" if _CONVERT_FLAG.search(str(error)) else str(error)


def _read_file(found: Found, request: Request, spool: Path) -> Reading:
    if is_record_directory(str(found.path)):
        # Taking in a killed writer's last frames changes the files of a record.
        recover(Location.of(found.path), request.options)
    # Taken first, so that a file that grows meanwhile counts as changed next time.
    reading = Reading(found, digest_of(found.path))
    notices = _KeptNotices(request.options.strict)
    job = Job(request.options, notices, request.lammps_units)
    encoder = AtomsEncoder(notices)
    refused: dict[str, list[int]] = {}
    batch: list[Parts] = []
    atoms_in_batch = 0
    spool.write_bytes(b"")
    with job.cleanup:
        for number, atoms in enumerate(_structures(found, request, job)):
            if problem := _label_problem(atoms, request.require):
                refused.setdefault(problem, []).append(number)
                continue
            _set_source(atoms, found.source, number, notices)
            batch.append(encoder.encode(atoms))
            reading.frames += 1
            atoms_in_batch += len(atoms) + 1
            if atoms_in_batch > _ATOMS_PER_BATCH:
                _add_to_spool(spool, batch)
                batch, atoms_in_batch = [], 0
    _add_to_spool(spool, batch)
    reading.skipped = [
        Skipped(found.source, tuple(numbers), why) for why, numbers in refused.items()
    ]
    reading.warnings = list(notices.kept.values())
    return reading


def _structures(found: Found, request: Request, job: Job) -> Iterator[Atoms]:
    """Through `Atoms`, so that files of any program end up with ASE's names and units."""
    path = str(found.path)
    plan = Plan(replace(request, inputs=[path, *found.companions], names={path: found.source}), job)
    [source] = plan.inputs.sources
    if not source.has_frames:
        raise InputError(f"{found.source} holds series of values, and no structures")
    if not source.names_atoms:
        raise InputError(f"{found.source} has coordinates, but does not say what the atoms are")
    decoder = AtomsDecoder(found.source, job.notices)
    yield from map(decoder.decode, in_units(plan.frames(), ASE.units, job))


def _label_problem(atoms: Atoms, required: tuple[str, ...]) -> str | None:
    labels = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
    for name in required:
        if labels.get(name) is None:
            similar = likely_meant(name, map(str, labels))
            return f"no {name}" + (f" (there is {similar})" if similar else "")
        values = np.asarray(labels[name])
        if values.dtype.kind in "fc" and not np.isfinite(values).all():
            return f"{name} is not finite"
    return None


def _set_source(atoms: Atoms, source: str, number: int, notices: Notices) -> None:
    for key, value in (("source", source), ("source_frame", number)):
        if key in atoms.info:
            kept_as = f"earlier_{key}"
            while kept_as in atoms.info:
                kept_as = f"earlier_{kept_as}"
            atoms.info[kept_as] = atoms.info[key]
            notices.assumed(f"{source} has a key {key} of its own, which is kept as {kept_as}")
        atoms.info[key] = value


def _add_to_spool(spool: Path, batch: list[Parts]) -> None:
    try:
        with spool.open("ab") as stream:
            pickle.dump(batch, stream, pickle.HIGHEST_PROTOCOL)
    except OSError as error:  # named, so that a full disk is not taken for a bad input
        raise OSError(error.errno, error.strerror, str(spool)) from None


def spooled_frames(spool: Path) -> Iterator[Parts]:
    """Only our own workers write a spool, in a folder that no other user can enter."""
    with spool.open("rb") as stream:
        while stream.peek(1):
            yield from pickle.load(stream)


# How many files may be read before their turn. Their frames wait on disk.
_AHEAD_FOR_EACH_JOB, _AHEAD_FOR_AN_EXECUTOR = 4, 512

#: What came of each calculation, and the file that holds its frames.
Readings = Iterator[tuple[Reading, Path]]


@contextlib.contextmanager
def read_in_order(
    calculations: list[Calculation], request: Request, jobs: int, executor: Executor | None
) -> Iterator[Readings]:
    """The caller holds the output's lock, which also covers the folder of waiting frames."""
    output = request.output
    folder = beside(output.address, "collecting")
    tasks = ((each, Path(folder, str(number))) for number, each in enumerate(calculations))
    with contextlib.ExitStack() as stack, files.reporting(output.name, "write it"):
        files.remove(folder)
        os.mkdir(folder, 0o700)
        stack.callback(files.remove, folder)
        ahead = _AHEAD_FOR_AN_EXECUTOR
        if jobs > 1:
            # A forked worker would inherit the output's lock.
            pool = ProcessPoolExecutor(int(jobs), multiprocessing.get_context("spawn"))
            executor, ahead = stack.enter_context(pool), _AHEAD_FOR_EACH_JOB * jobs
        if executor is None:
            yield ((read_calculation(each, request, spool), spool) for each, spool in tasks)
        else:
            yield stack.enter_context(
                contextlib.closing(_submitted(tasks, request, executor, ahead))
            )


def _submitted(
    tasks: Iterable[tuple[Calculation, Path]], request: Request, executor: Executor, most_ahead: int
) -> Generator[tuple[Reading, Path], None, None]:
    waiting: deque[tuple[Future[Reading], Calculation, Path]] = deque()
    try:
        for calculation, spool in tasks:
            future = executor.submit(read_calculation, calculation, request, spool)
            waiting.append((future, calculation, spool))
            if len(waiting) >= most_ahead:
                yield _result(*waiting.popleft())
        while waiting:
            yield _result(*waiting.popleft())
    finally:
        for future, _, _ in waiting:
            future.cancel()


def _result(future: Future[Reading], calculation: Calculation, spool: Path) -> tuple[Reading, Path]:
    try:
        return future.result(), spool
    except BrokenExecutor as error:
        raise MolRecError(
            f"a worker died while {calculation[0].source} or a file soon after it was read. It may "
            'have run out of memory, or the script may lack `if __name__ == "__main__":`'
        ) from error
