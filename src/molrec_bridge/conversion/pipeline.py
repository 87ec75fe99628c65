"""`convert`: inputs, through the steps, to one output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from molrec_bridge.conversion.exporting import export
from molrec_bridge.conversion.formats import detection as formats
from molrec_bridge.conversion.formats.lammps import common as lammps
from molrec_bridge.conversion.importing import RecordOutput
from molrec_bridge.conversion.inputs import open_inputs, parse_frames
from molrec_bridge.conversion.run import Run
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.conversion.steps.table import steps_for
from molrec_bridge.errors import InputError, Notices, RecordExistsError, suggestion
from molrec_bridge.options import Options
from molrec_bridge.storage.locations import Location, PathLike
from molrec_bridge.storage.workspace import is_occupied

ACCESS = ("frames", "series")


@dataclass(frozen=True)
class Conversion:
    """What was written. `atoms` is the fewest and the most in a frame."""

    output: str
    frames: int
    atoms: tuple[int, int]
    #: `packed`, `ragged`, `frame` or `system` for a record; otherwise the format's name.
    layout: str
    size_bytes: int


def convert(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    topology: PathLike | None = None,
    frames: slice | int | str | None = None,
    select: str | None = None,
    input_format: str | None = None,
    output_format: str | None = None,
    engine: str | None = None,
    lammps_units: str | None = None,
    access: str = "frames",
    append: bool = False,
    force: bool = False,
    verify: bool = False,
    progress: bool = False,
    **options: Any,
) -> Conversion:
    """Convert the inputs, in order, into one output, which changes all at once or not at all."""
    keywords = dict(locals())
    paths = [
        os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    ]
    location, chosen, settings = Location.of(output), parse_frames(frames), Options.of(options)
    for option, value, choices in (
        ("engine", engine or "ase", formats.ENGINES),
        ("access", access, ACCESS),
    ):
        if value not in choices:
            raise InputError(f"{option} cannot be {value!r}; {suggestion(value, choices)}")
    if not paths:
        raise InputError("there is nothing to convert: no input was given")
    target = formats.output_format(location.name, output_format, engine)
    _check_output(location, target, settings, access, append, force)
    style = lammps_units and lammps.check_style(lammps_units)
    job = Job(settings, Notices(settings.strict), style, force)
    with job.cleanup:
        given = None if topology is None else os.fspath(topology)
        topologies = open_inputs(paths, given, input_format, engine, job)
        sources = list(topologies)
        if not append:
            _explain_missing_topology([s for s in sources if not topologies[s]], target, job)
        run = Run(topologies, chosen, steps_for(keywords, job), progress)
        if target == formats.RECORD:
            layout = RecordOutput(sources, run.change, job).write(
                location,
                run.frames,
                chosen,
                append=append,
                tiled=access == "series",
                verify=verify,
                selects=select is not None,
            )
        else:
            layout = target.name
            export(location.name, target, run.frames, sources[0].name, verify, job)
    return Conversion(
        location.name, run.count, run.atoms or (0, 0), layout, _size(location.address)
    )


def _check_output(
    location: Location,
    target: formats.Format,
    options: Options,
    access: str,
    append: bool,
    force: bool,
) -> None:
    if location.remote:
        raise InputError(
            f"{location.name}: remote records are read-only; write locally, then upload"
        )
    if is_occupied(location.address) and not (force or append):
        raise RecordExistsError(
            f"{location.name} exists; replace it with --force, or add to a record with --append"
        )
    asked = {
        name: getattr(options, name)
        for name in ("layout", "coordinates", "compression", "precision")
    }
    asked |= {"append": append, "access": access != "frames"}
    if target != formats.RECORD and (
        names := [f"--{name}" for name, value in asked.items() if value]
    ):
        raise InputError(f"{' and '.join(names)} can only be used when the output is a record")
    if access == "series" and (append or options.layout == "ragged"):
        raise InputError(
            "--access series writes a new, packed record, "
            "so it excludes --append and --layout ragged"
        )


def _explain_missing_topology(sources: list[Source], target: formats.Format, job: Job) -> None:
    for source in (source for source in sources if not source.names_atoms):
        problem = f"{source.name} has coordinates but no topology"
        if target.engine == formats.ASE:
            raise InputError(
                f"{problem}, and {target.name} needs elements; give one with -t/--topology"
            )
        job.notices.assumed(
            f"{problem}, so the atoms have no names or bonds; give one with -t/--topology",
            kind="topology",
        )


def _size(path: str) -> int:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(map(os.path.getsize, inside if os.path.isdir(path) else [path]))
