"""Writing frames in a format that is not ours, all or nothing."""

from __future__ import annotations

import contextlib
import os
import shutil
import warnings
from collections.abc import Callable, Iterator

from molrec_bridge.conversion import comparing
from molrec_bridge.conversion.formats import detection as formats
from molrec_bridge.conversion.formats.detection import Format
from molrec_bridge.conversion.formats.lammps import common as lammps
from molrec_bridge.conversion.formats.text import open_bytes, split_compression
from molrec_bridge.conversion.inputs import open_source
from molrec_bridge.conversion.losses import Losses
from molrec_bridge.conversion.source import WHOLE, Job, Source, only_one
from molrec_bridge.errors import InputError, MolRecError, Notices, RecordExistsError
from molrec_bridge.model import Parts
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import ASE_UNITS, MDANALYSIS_UNITS, PRESETS, Units
from molrec_bridge.record.reader import with_aligned_joined
from molrec_bridge.storage import files
from molrec_bridge.storage.workspace import beside

Stream = Iterator[tuple[Source, Parts]]

# The LAMMPS unit style that each host's own writers use.
_HOST_STYLES = {
    Format(formats.ASE, "lammps-data"): "metal",
    Format(formats.MDANALYSIS, "DATA"): "real",
    Format(formats.MDANALYSIS, "LAMMPS"): "real",
}


def _in_units(stream: Stream, units: Units, job: Job) -> Iterator[Parts]:
    current = None
    for source, parts in stream:
        if source is not current:
            current, rescale = source, Rescaler(source.units, units, source.name, job.notices)
        if parts.atom_count() is None and not any(block.shape for block in parts.state.values()):
            raise InputError(
                f"{source.name} has no atoms; it holds the blocks {list(parts.joined())}"
            )
        yield rescale(
            Parts(
                parts.system and with_aligned_joined(parts.system), with_aligned_joined(parts.state)
            )
        )


def _write(path: str, target: Format, stream: Stream, name: str, job: Job) -> None:
    if target.engine == formats.MDANALYSIS:
        from molrec_bridge.conversion.formats.mdanalysis_writer import write_with_mdanalysis

        write_with_mdanalysis(
            path, target.name, _in_units(stream, Units(MDANALYSIS_UNITS), job), name, job
        )
    elif target.engine == formats.ASE:
        from molrec_bridge.conversion.formats.ase_writer import write_with_ase

        write_with_ase(path, target.name, _in_units(stream, Units(ASE_UNITS), job), name, job)
    elif target == formats.LAMMPS_DATA:
        from molrec_bridge.conversion.formats.lammps.writer import write_data

        source, parts = only_one(stream, target.name)
        stated = "lj" if source.units.labels.get("length") == "lj" else None
        needed_for = ["velocities"] * (parts.column("vx") is not None)
        style = lammps.style_of(name, stated, needed_for, job)
        converted = next(_in_units(iter([(source, parts)]), Units(PRESETS[style]), job))
        write_data(path, converted.joined(), style, job.notices)
    else:
        from molrec_bridge.conversion.formats.volumetric import write_grid

        parts = only_one(_in_units(stream, Units(ASE_UNITS), job), target.name)
        write_grid(path, target.name, parts, name, job)


def export(
    output: str, target: Format, frames: Callable[[], Stream], name: str, verify: bool, job: Job
) -> None:
    """`frames` gives the input afresh on each call; `name` is what messages call it."""
    if target == formats.LAMMPS_DUMP:
        raise InputError("neither host writes LAMMPS dumps; try .dcd, .xyz, or .data for one frame")
    if (style := _HOST_STYLES.get(target)) and job.lammps_units not in (None, style):
        raise InputError(f"{target.engine} writes {target.name} in {style} units only")
    destination = os.path.realpath(output)
    if os.path.isdir(destination):
        raise RecordExistsError(f"{output} is a directory, and is never replaced by a file")
    if not os.path.isdir(os.path.dirname(destination)):
        raise InputError(f"{output}: the folder that should hold it does not exist")
    losses, atoms = Losses(), None

    def noted() -> Stream:
        nonlocal atoms
        for source, parts in frames():
            losses.note(parts, source.units)
            atoms = parts.atom_count()
            yield source, parts

    # Some writers add files beside the one they are given, so they get a folder of their own.
    folder = beside(destination, "partial")
    stem, compression = split_compression(os.path.basename(output))
    # Some also change a suffix that they do not expect.
    path = os.path.join(
        folder, stem if target.engine != formats.MDANALYSIS else f"output.{target.name.lower()}"
    )
    try:
        with files.reporting(output, "write it"):
            files.remove(folder)
            os.mkdir(folder)
            with _as_our_error(f"{output} cannot be written as {target.name}"):
                _write(path, target, noted(), name, job)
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
    if target.name in ("DATA", formats.LAMMPS_DATA.name):
        target = formats.LAMMPS_DATA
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
        if frames is not None:
            expected = (parts.joined() for parts in _in_units(frames(), written.units, job))
            comparing.verify_geometry(
                expected, (parts.joined() for parts in written.read(WHOLE)), output
            )
