"""Writing frames in a format that is not ours, all or nothing."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import warnings
from collections.abc import Iterator

from molrec_bridge.codec.keys import SOURCE_STEP
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.conversion.readback import OPEN_BOUNDARIES, Losses, verify_geometry
from molrec_bridge.conversion.resuming import MEMORY, memory_of
from molrec_bridge.conversion.turned_cells import point_alike, turned_to_suit, without_false_cells
from molrec_bridge.errors import InputError, MolRecError, Notices, RecordExistsError
from molrec_bridge.formats.ase_files import write_with_ase
from molrec_bridge.formats.contract import (
    ASE,
    MDANALYSIS,
    WHOLE,
    Format,
    Job,
    OutputFile,
    Source,
    Stream,
    StreamFrame,
)
from molrec_bridge.formats.crystals.cif import with_shared_sites_listed
from molrec_bridge.formats.lammps.data import LAMMPS_DATA
from molrec_bridge.formats.lammps.units import known_style
from molrec_bridge.formats.mdanalysis_files import write_with_mdanalysis
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.table import TABLE, open_source
from molrec_bridge.formats.text import open_bytes, split_compression
from molrec_bridge.formats.writers import in_units, on_single_lines, write_format
from molrec_bridge.model import Frame, Parts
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


class FileSink:
    """Writes the frames beside the output, reads them back, and only then moves them in."""

    observables = dropped_samples = 0

    def __init__(self, plan: Plan) -> None:
        self._plan, self._job, self._target = plan, plan.job, plan.request.target
        self._output, self.layout = plan.request.output.name, self._target.name
        self._losses = Losses()

    def write(self) -> None:
        output, target, job = self._output, self._target, self._job
        name, destination = self._plan.inputs.with_frames[0].name, os.path.realpath(output)
        if not target.topology_only:
            self._announce_left_behind()
        self._refuse_impossible(name, destination)
        stream = self._topology() if target.topology_only else self._noted_frames()
        if (
            target.writer in (write_with_ase, write_with_mdanalysis)
            and target.name not in _ANY_TEXT
        ):
            stream = on_single_lines(stream, job)
        # Some writers add files beside the one they are given, so they get a folder of their own.
        folder = beside(destination, "partial")
        stem, compression = split_compression(os.path.basename(output))
        if (
            target.engine == MDANALYSIS and not target.topology_only
        ):  # it changes a suffix that it does not expect
            stem = f"output.{target.name.lower()}"
        self._stem, path = stem, os.path.join(folder, stem)
        try:
            with files.reporting(output, "write it"):
                files.remove(folder)
                os.mkdir(folder)
                with _as_our_error(f"{output} cannot be written as {target.name}"):
                    write_format(OutputFile(path, target, name, job, self._plan.forcefield), stream)
                if not target.topology_only:
                    self._read_back(path)
                if compression:
                    with open(path, "rb") as plain, open_bytes(path + compression, "wb") as packed:
                        shutil.copyfileobj(plain, packed)
                    os.unlink(path)
                files.sync_tree(folder)
                _move_companions(folder, stem + compression, destination, job)
                os.replace(path + compression, destination)
        finally:
            with contextlib.suppress(OSError):
                files.remove(folder)

    def _announce_left_behind(self) -> None:
        for source in self._plan.inputs.sources:
            # No file of frames holds the rest of a record, and nobody expects it to.
            if source.has_frames and not self._job.options.strict:
                continue
            if isinstance(source, RecordSource):
                names = [name for name in source.other_content() if not _is_ledger(source, name)]
            else:
                names = ["observables"] if source.observables() else []
            if self._target == LAMMPS_DATA:
                names = [name for name in names if name != "forcefield"]
            if names:
                self._job.notices.lost(
                    f"{self._output} holds only frames, and not the {', '.join(names)} "
                    f"of {source.name}"
                )

    def _refuse_impossible(self, name: str, destination: str) -> None:
        output, target, style = self._output, self._target, _HOST_STYLES.get(self._target)
        if style and known_style(name, None, self._job) not in (None, style):
            raise InputError(f"{target.engine} writes {target.name} in {style} units only")
        if target.topology_only and self._plan.request.verify:
            raise InputError(f"--verify compares frames, and {target.name} holds none")
        if os.path.isdir(destination):
            raise RecordExistsError(f"{output} is a directory, and is never replaced by a file")
        if not os.path.isdir(os.path.dirname(destination)):
            raise InputError(f"{output}: the folder that should hold it does not exist")

    def _topology(self) -> Stream:
        """The frames, or the atoms alone of an input that has none."""
        source = self._plan.inputs.with_frames[0]
        if source.length == 0 and source.system is not None:
            yield StreamFrame(source, self._plan.change(source, Parts(source.system, Frame())))
        yield from self._plan.frames()

    def _frames(self) -> Stream:
        if self._target.name == "PDB":
            return with_shared_sites_listed(self._plan.frames(), self._job)
        return self._plan.frames()

    def _noted_frames(self) -> Stream:
        has_steps = functools.cache(_has_steps)
        frames = without_false_cells(
            self._frames(), self._holds_cell_of, self._output, self._job.notices
        )
        if self._target.writer is write_with_ase and self._target.name not in _ANY_TEXT:
            frames = turned_to_suit(frames, self._holds_cell_of)
        for frame in frames:
            self._losses.note(frame.parts, frame.source.units, has_steps(frame.source))
            yield frame

    def _holds_cell_of(self, frame: StreamFrame) -> bool:
        """Whether the format gives back the directions of this frame's cell vectors."""
        job, target, box = self._quiet_job(), self._target, frame.parts.state.box
        with job.cleanup, contextlib.suppress(InputError), _as_our_error("it"):
            path = os.path.join(job.scratch_folder(), self._stem)
            write_format(OutputFile(path, target, frame.source.name, job), iter([frame]))
            found = self._opened(path, job, frame).frame(0).joined().box
            return box is not None and found is not None and point_alike(box, found)
        return False

    def _quiet_job(self) -> Job:
        style = _HOST_STYLES.get(self._target, self._job.lammps_units)
        return Job(self._job.options, Notices(silent=True), style)

    def _opened(self, path: str, job: Job, frame: StreamFrame) -> Source:
        """A file that was just written, with frames like this one."""
        atoms = frame.parts.atom_count() if self._target.name == "TRZ" else None
        return open_source(path, self._output, _row_that_reads(self._target), job, atoms)

    def _read_back(self, path: str) -> None:
        """List what was lost and, if that is asked for, verify the rest."""
        output, target, job, plan = self._output, self._target, self._job, self._plan
        quiet = self._quiet_job()
        with quiet.cleanup, _as_our_error(f"{output} cannot be read back"):
            try:
                written = self._opened(path, quiet, plan.ends[-1])
                lost = self._losses.missing_from(written, job.options.strict)
            except InputError as error:
                if plan.request.verify:
                    raise InputError(
                        f"{output} was not written, because it cannot be verified: {error}"
                    ) from error
                job.notices.lost(
                    f"{target.name} cannot be read back, so what {output} leaves out is not known"
                )
                return
            if target == LAMMPS_DATA and plan.forcefield():  # the commands beside it have them
                lost = [name for name in lost if name != OPEN_BOUNDARIES]
            if lost:
                job.notices.lost(f"{output} ({target.name}) does not hold: {', '.join(lost)}")
            if self._losses.has_invented_times:
                job.notices.assumed(
                    f"{target.name} needs a time for each frame, and the input lacks some or all, "
                    f"so the times in {output} are made up"
                )
            if plan.request.verify:
                expected = map(Parts.joined, in_units(self._frames(), written.units, job))
                verify_geometry(expected, map(Parts.joined, written.read(WHOLE)), output)


def _row_that_reads(target: Format) -> Format:
    """The row that wrote a file may be a host's, where a row of ours reads it better."""
    if target.name in ("DATA", LAMMPS_DATA.name):
        return LAMMPS_DATA
    return next((row for row in TABLE if row == target and row.reader), target)


def _is_ledger(source: RecordSource, section: str) -> bool:
    """What `collect` and `--append` keep for themselves says nothing of the frames."""
    if section == MEMORY:
        return memory_of(source) is not None
    if section != "sources" or source.contents.kind(section) != "frame":
        return False
    return {"sha256", "source"} <= set(source.contents.store.listing("sources/files")[0])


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
