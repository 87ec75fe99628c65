"""Writing frames in a format that is not ours, all or nothing."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import warnings
from collections.abc import Callable, Iterator

from molrec_bridge.codec.keys import SOURCE_STEP
from molrec_bridge.conversion import readback as comparing
from molrec_bridge.conversion.readback import Losses
from molrec_bridge.errors import InputError, MolRecError, Notices, RecordExistsError
from molrec_bridge.formats.lammps.common import known_style
from molrec_bridge.formats.lammps.rows import LAMMPS_DATA, LAMMPS_DUMP
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.row import (
    ASE,
    ASE_WRITER,
    MDANALYSIS,
    MDANALYSIS_WRITER,
    Format,
)
from molrec_bridge.formats.source import WHOLE, Job, Source, Stream, StreamFrame
from molrec_bridge.formats.table import TABLE, open_source, write_format
from molrec_bridge.formats.text import open_bytes, split_compression
from molrec_bridge.formats.writers import in_units, on_single_lines
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import beside

# The LAMMPS unit style that each host's own writers use.
_HOST_STYLES = {
    Format(ASE, "lammps-data"): "metal",
    Format(MDANALYSIS, "DATA"): "real",
    Format(MDANALYSIS, "LAMMPS"): "real",
}
# These, like our own writers, see to line breaks inside a string, or are not made of lines.
_ANY_TEXT = {"extxyz", "traj", "bundletrajectory"}
_WRITTEN_CIF = Format(ASE, "cif", reader="written_cif:WrittenCif")


def export(
    output: str, target: Format, frames: Callable[[], Stream], name: str, verify: bool, job: Job
) -> None:
    """`frames` gives the input afresh on each call; `name` is what messages call it."""
    if target == LAMMPS_DUMP:
        raise InputError("LAMMPS dumps cannot be written; try .dcd, .xyz, or .data for one frame")
    if (style := _HOST_STYLES.get(target)) and known_style(name, None, job) not in (None, style):
        raise InputError(f"{target.engine} writes {target.name} in {style} units only")
    destination = os.path.realpath(output)
    if os.path.isdir(destination):
        raise RecordExistsError(f"{output} is a directory, and is never replaced by a file")
    if not os.path.isdir(os.path.dirname(destination)):
        raise InputError(f"{output}: the folder that should hold it does not exist")
    losses, atoms = Losses(), None
    has_steps = functools.cache(_has_steps)

    def noted() -> Stream:
        nonlocal atoms
        for source, parts, _ in frames():
            losses.note(parts, source.units, has_steps(source))
            atoms = parts.atom_count()
            yield StreamFrame(source, parts)

    takes_any_text = (
        target.writer not in (ASE_WRITER, MDANALYSIS_WRITER) or target.name in _ANY_TEXT
    )
    stream = noted() if takes_any_text else on_single_lines(noted(), job)
    # Some writers add files beside the one they are given, so they get a folder of their own.
    folder = beside(destination, "partial")
    stem, compression = split_compression(os.path.basename(output))
    # Some also change a suffix that they do not expect.
    path = os.path.join(
        folder, stem if target.engine != MDANALYSIS else f"output.{target.name.lower()}"
    )
    try:
        with files.reporting(output, "write it"):
            files.remove(folder)
            os.mkdir(folder)
            with _as_our_error(f"{output} cannot be written as {target.name}"):
                write_format(path, target, stream, name, job)
            _check(path, output, target, losses, atoms, frames if verify else None, job)
            if compression:
                with open(path, "rb") as plain, open_bytes(path + compression, "wb") as packed:
                    shutil.copyfileobj(plain, packed)
                os.unlink(path)
            files.sync_tree(folder)
            _move_companions(folder, os.path.basename(path + compression), destination, job)
            os.replace(path + compression, destination)
    finally:
        with contextlib.suppress(OSError):
            files.remove(folder)


def _has_steps(source: Source) -> bool:
    """A record numbers the frames that came without a step, and those numbers are no loss."""
    reader = source.reader if isinstance(source, RecordSource) else None
    if reader is None or reader.layout.steps is None or SOURCE_STEP in reader.layout.keys:
        return True
    if reader.layout.times is not None:
        return True
    last = reader.length - 1
    # Stored steps rise strictly, so the ends tell.
    return bool(reader.layout.steps.at(0) != 0 or reader.layout.steps.at(last) != last)


def _move_companions(folder: str, main_name: str, destination: str, job: Job) -> None:
    """Put the other files that a writer made, such as a .pov file's .ini, beside the output."""
    names = [name for name in os.listdir(folder) if name != main_name and not name.startswith(".")]
    places = {name: os.path.join(os.path.dirname(destination), name) for name in names}
    for name, place in places.items():
        if os.path.lexists(place) and not job.force:
            raise RecordExistsError(f"this format also writes {name}, which exists; use --force")
    for name, place in places.items():
        os.replace(os.path.join(folder, name), place)


@contextlib.contextmanager
def _as_our_error(what: str) -> Iterator[None]:
    with warnings.catch_warnings():
        # The hosts' writers warn field by field; the list of losses says it once.
        warnings.filterwarnings("ignore", module="(MDAnalysis|ase)[.]")
        try:
            yield
        except (MolRecError, OSError):
            raise
        except Exception as error:  # each of the hosts' writers fails in a way of its own
            raise InputError(f"{what} ({type(error).__name__}: {error})") from error


def _reopened(path: str, output: str, target: Format, atoms: int | None, job: Job) -> Source:
    job.lammps_units = _HOST_STYLES.get(target, job.lammps_units)
    if target.name in ("DATA", LAMMPS_DATA.name):
        target = LAMMPS_DATA
    # The row that wrote the file may be a host's, where a row of ours reads it better.
    target = next((row for row in (_WRITTEN_CIF, *TABLE) if row == target and row.reader), target)
    return open_source(path, output, target, job, atoms if target.name == "TRZ" else None)


def _check(
    path: str,
    output: str,
    target: Format,
    losses: Losses,
    atoms: int | None,
    frames: Callable[[], Stream] | None,
    job: Job,
) -> None:
    """Read the file back, to list what was lost and, given the `frames`, to verify it."""
    quiet = Job(job.options, Notices(silent=True), job.lammps_units)
    with quiet.cleanup, _as_our_error(f"{output} cannot be read back"):
        try:
            written = _reopened(path, output, target, atoms, quiet)
            lost = losses.missing_from(written)
        except InputError as error:
            if frames is not None:
                raise InputError(
                    f"{output} was not written, because it cannot be verified: {error}"
                ) from error
            job.notices.lost(
                f"{target.name} cannot be read back, so what {output} leaves out is not known"
            )
            return
        if lost:
            job.notices.lost(f"{output} ({target.name}) does not hold: {', '.join(lost)}")
        if losses.has_invented_times:
            job.notices.assumed(
                f"{target.name} needs a time for each frame, and the input lacks some or all, so "
                f"the times in {output} are made up"
            )
        if frames is not None:
            expected = (parts.joined() for parts in in_units(frames(), written.units, job))
            comparing.verify_geometry(
                expected, (parts.joined() for parts in written.read(WHOLE)), output
            )
