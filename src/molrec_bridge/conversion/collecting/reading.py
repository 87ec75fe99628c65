"""Reading calculations side by side, each into a file of frames that waits its turn."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import multiprocessing
import os
import pickle
import re
import threading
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
from molrec_bridge.conversion.collecting.ledger import Entry, digest_of
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.settings import Method
from molrec_bridge.conversion.steps.filters import is_label
from molrec_bridge.errors import InputError, MolRecError, Notices, likely_meant
from molrec_bridge.formats.contract import Job, Source
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Parts
from molrec_bridge.model.settings import CONVERGED, SETTING_KEYS, Keys, settings_keys
from molrec_bridge.record.host import ASE
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import beside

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


class Task(NamedTuple):
    """A calculation to read."""

    files: Calculation
    #: What the set has of its file, which had other bytes then.
    earlier: Entry | None = None


@dataclass
class Reading:
    """What came of a calculation."""

    #: The file that was read to its end, if any, and what the ledger is to say of it.
    file: Found | None = None
    entry: Entry | None = None
    frames: int = 0
    #: The source under which the set has the same structures of this file, with other labels.
    relabels: str | None = None
    method: Method = None
    #: Each combination of settings that its frames have.
    settings: list[Keys] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)


class _Digests:
    """Of the structures of a file so far."""

    def __init__(self) -> None:
        self._count, self._first = 0, ""
        self._geometry, self._labels = (hashlib.blake2b(digest_size=8) for _ in range(2))

    def add(self, atoms: Atoms) -> None:
        for values in atoms.numbers, atoms.positions, atoms.cell.array:
            self._geometry.update(values.tobytes())
        labels = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
        for name in sorted(filter(is_label, map(str, labels))):
            if (values := np.asarray(labels[name])).dtype.kind in "iuf":
                self._labels.update(values.tobytes())
        self._count, self._first = self._count + 1, self._first or self._geometry.hexdigest()

    def entry(self, source: str, sha256: str) -> Entry:
        digests = self._first, self._geometry.hexdigest(), self._labels.hexdigest()
        return Entry(source, sha256, "", self._count, *digests)


class _KeptNotices(Notices):
    """A worker's warnings would not reach the user, so they go back with its result."""

    def __init__(self, strict: bool) -> None:
        super().__init__(strict)
        self.kept: dict[str, tuple[str, type[Warning]]] = {}

    def _warn_once(self, message: str, kind: str | None, category: type[Warning]) -> None:
        self.kept.setdefault(kind or message, (message, category))


def read_calculation(task: Task, request: Request, spool: Path) -> Reading:
    """Write the frames of the first readable file to `spool`, which `spooled_frames` reads."""
    unreadable: list[Skipped] = []
    for found in task.files:
        try:
            reading = _read_file(found, task.earlier, request, spool)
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


def _read_file(found: Found, earlier: Entry | None, request: Request, spool: Path) -> Reading:
    # Taken first, so that a file that grows meanwhile counts as changed next time.
    sha256, known, relabels = digest_of(found), 0, None
    if earlier is not None:
        now = _start_of(found, earlier.structures, request)
        # The same calculation may have gone on. Otherwise another has taken its place.
        if (now.geometry, now.labels) == (earlier.geometry, earlier.labels):
            found, known = replace(found, source=earlier.source), earlier.structures
        elif now.geometry in (earlier.geometry, earlier.first):
            relabels = earlier.source
    reading, digests = Reading(found, relabels=relabels), _Digests()
    notices = _KeptNotices(request.options.strict)
    job = Job(request.options, notices, request.lammps_units)
    encoder = AtomsEncoder(notices)
    refused: dict[str, list[int]] = {}
    batch: list[Parts] = []
    atoms_in_batch = 0
    spool.write_bytes(b"")
    with job.cleanup:
        source, structures = _structures(found, request, job)
        for number, atoms in enumerate(structures):
            digests.add(atoms)
            if number < known:
                continue
            if problem := _problem(atoms, request):
                refused.setdefault(problem, []).append(number)
                continue
            _set_source(atoms, found.source, number, notices)
            if (settings := _set_settings(atoms, source.method)) not in reading.settings:
                reading.settings.append(settings)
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
    if not request.unconverged:
        notices.kept.pop(f"{CONVERGED} in {found.source}", None)  # which says that they are kept
    reading.warnings, reading.method = list(notices.kept.values()), source.method
    if reading.frames or known:
        reading.entry = digests.entry(found.source, sha256)
    return reading


def _start_of(found: Found, count: int, request: Request) -> Entry:
    """What the ledger would say of a file's first structures."""
    job, digests = Job(request.options, Notices(silent=True), request.lammps_units), _Digests()
    with job.cleanup:
        for atoms in itertools.islice(_structures(found, request, job)[1], count):
            digests.add(atoms)
    return digests.entry(found.source, "")


def _structures(found: Found, request: Request, job: Job) -> tuple[Source, Iterator[Atoms]]:
    """Through `Atoms`, so that files of any program end up with ASE's names and units."""
    path = str(found.path)
    plan = Plan(replace(request, inputs=[path, *found.companions], names={path: found.source}), job)
    [source] = plan.inputs.sources
    if not source.has_frames:
        raise InputError(f"{found.source} holds series of values, and no structures")
    if not source.names_atoms:
        raise InputError(f"{found.source} has coordinates, but does not say what the atoms are")
    decoder = AtomsDecoder(found.source, job.notices)
    return source, map(decoder.decode, in_units(plan.frames(), ASE.units, job))


def _problem(atoms: Atoms, request: Request) -> str | None:
    """Why a frame is left out, if it is."""
    is_converged = atoms.info.get(CONVERGED)
    if isinstance(is_converged, bool | np.bool_) and not (is_converged or request.unconverged):
        return "not converged (--unconverged takes such frames)"
    results = getattr(atoms.calc, "results", {})
    labels = {**atoms.info, **atoms.arrays, **results}
    if "forces" in results and np.size(results["forces"]) != 3 * len(atoms):
        return f"it has forces for {np.size(results['forces']) // 3} of its {len(atoms)} atoms"
    for name in request.require:
        if labels.get(name) is None:
            similar = likely_meant(name, map(str, labels))
            return f"no {name}" + (f" (there is {similar})" if similar else "")
        values = np.asarray(labels[name])
        if values.dtype.kind in "fc" and not np.isfinite(values).all():
            return f"{name} is not finite"
    return None


def _set_settings(atoms: Atoms, method: Method) -> Keys:
    """Every frame has them, since a later file, or a later round, may have others."""
    if "program" not in atoms.info:
        atoms.info |= {key: v for key, v in settings_keys(method).items() if key not in atoms.info}
    if "program" not in atoms.info:
        return {}
    found = {key: atoms.info.get(key) for key in SETTING_KEYS}
    return {key: value for key, value in found.items() if isinstance(value, str | float)}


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
    calculations: list[Task], request: Request, jobs: int, executor: Executor | None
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
            context = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(int(jobs), context, initializer=_end_with_parent)
            executor, ahead = stack.enter_context(pool), _AHEAD_FOR_EACH_JOB * jobs
        if executor is None:
            yield ((read_calculation(each, request, spool), spool) for each, spool in tasks)
        else:
            yield stack.enter_context(
                contextlib.closing(_submitted(tasks, request, executor, ahead))
            )


def _end_with_parent() -> None:
    """A worker whose parent was killed would wait for ever for its next task."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _submitted(
    tasks: Iterable[tuple[Task, Path]], request: Request, executor: Executor, most_ahead: int
) -> Generator[tuple[Reading, Path], None, None]:
    waiting: deque[tuple[Future[Reading], Task, Path]] = deque()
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


def _result(future: Future[Reading], task: Task, spool: Path) -> tuple[Reading, Path]:
    try:
        return future.result(), spool
    except BrokenExecutor as error:
        raise MolRecError(
            f"a worker died while {task.files[0].source} or a file soon after it was read. It may "
            'have run out of memory, or the script may lack `if __name__ == "__main__":`'
        ) from error
