"""`convert`: inputs, through the steps, to one output."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from molrec_bridge.conversion.exporting import export
from molrec_bridge.conversion.formats.detection import output_format as find_output_format
from molrec_bridge.conversion.formats.lammps import common as lammps
from molrec_bridge.conversion.formats.row import ASE, ENGINES, Format
from molrec_bridge.conversion.formats.table import RECORD
from molrec_bridge.conversion.importing import RecordOutput
from molrec_bridge.conversion.inputs import Inputs
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.conversion.run import Run, parse_frames
from molrec_bridge.conversion.salvaging import SalvagedSource, WithoutDropped
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.conversion.steps.table import NOTED, STEPS, is_asked_for, steps_for
from molrec_bridge.errors import InputError, Notices, RecordExistsError, suggestion
from molrec_bridge.options import Options
from molrec_bridge.record.attachments import files_to_attach
from molrec_bridge.storage.locations import Location, PathLike
from molrec_bridge.storage.occupancy import is_occupied

ACCESS = ("frames", "series")
JOINS = ("time",)
RECORD_LAYOUTS = ("packed", "ragged", "frame", "system", "no frames")


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Attributes
    ----------
    output : str
        The file or record.
    frames : int
        The frames taken from the inputs.
    atoms : tuple of int
        The fewest and the most atoms in a frame.
    layout : str
        ``packed``, ``ragged``, ``frame`` or ``system`` for a record; otherwise the format's name.
    size_bytes : int
        The size of the output.
    dropped : int
        The frames that gave way to a later part under `join`, the record's own included.
    observables : int
        The observables taken from the inputs.
    dropped_samples : int
        The most samples that one observable lost to a later part under `join`.
    left_out : tuple of str
        What `salvage` could not save.
    """

    output: str
    frames: int
    atoms: tuple[int, int]
    layout: str
    size_bytes: int
    dropped: int = 0
    observables: int = 0
    dropped_samples: int = 0
    left_out: tuple[str, ...] = ()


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
    join: str | None = None,
    time: str | tuple[str | float | None, str | float | None] | None = None,
    having: str | Iterable[str] | None = None,
    timestep: str | float | None = None,
    unwrap: bool = False,
    whole: bool = False,
    center: str | None = None,
    fit: str | None = None,
    rename: Mapping[str, str] | str | None = None,
    attach: PathLike | Iterable[PathLike] = (),
    where: str | None = None,
    unique: bool = False,
    salvage: bool = False,
    **options: Any,
) -> Conversion:
    """Convert the inputs into one output, which changes all at once or not at all.

    Frames pass through `join`, `unwrap`, `frames`, `timestep`, `time`, `where`, `rename`,
    `having`, `unique`, `whole`, `center`, `fit` and `select`, in that order.

    Parameters
    ----------
    inputs : path or iterable of paths
        Structures, trajectories, energy files and records.
    output : path
        A record, or a file in any format that can be written.
    topology : path, optional
        The file that gives names, residues and bonds.
    frames : slice, int or str, optional
        The frames to take, such as ``"10:100:5"``, counted from 0 over all inputs once joined.
    select : str, optional
        Keep the atoms of this MDAnalysis selection.
    input_format, output_format : str, optional
        The formats, where the files' names and contents do not tell.
    engine : {"ase", "mdanalysis"}, optional
        The host to use for a format that both know.
    lammps_units : str, optional
        The unit style of LAMMPS files that do not state it.
    access : {"frames", "series"}
        With ``"series"``, a few atoms read quickly over all frames.
    append : bool
        Add to an existing record.
    force : bool
        Replace an existing output.
    verify : bool
        Read the result back, and compare it with the input.
    progress : bool
        Show a progress bar on a terminal.
    join : {"time"}, optional
        Order the inputs by time, or else by step. Where parts overlap the later one wins, and
        the streams of a run, such as XTC and TRR files, merge into one frame for each step.
    time : str or pair, optional
        Keep this span, both ends included: ``"2ns:10ns"``, or ``(2000, None)`` in ps.
    having : str or iterable of str, optional
        Keep the frames that have all these: ``positions``, ``velocities``, ``forces``.
    timestep : str or float, optional
        Set each time to the step times this, such as ``"2fs"``.
    unwrap : bool
        Make paths continuous, from image flags or else by removing jumps.
    whole : bool
        Mend molecules that are broken across the box. This needs bonds.
    center : str, optional
        Shift all atoms so that this selection is in the middle of the box.
    fit : str, optional
        Turn and shift each frame so that this selection lies on its place in the first.
    rename : mapping or str, optional
        New names for keys, arrays and results, by their old names.
    attach : path or iterable of paths
        Files to keep in the record as they are, such as the run's input files.
    where : str, optional
        Keep the frames that this `ase.db` selection matches, such as ``"Cu>0,fmax<10"``.
        It may use the old names or the new names of `rename`.
    unique : bool
        Drop each frame that has exactly the species, positions and cell of an earlier one.
    salvage : bool
        Take all that is intact from damaged records, with a warning for each thing left out.
    **options
        The options for reading and writing records, such as `compression` and `strict`.

    Returns
    -------
    Conversion
    """
    keywords = dict(locals())
    paths, originals = _paths(inputs), _paths(attach or ())
    location, chosen, settings = Location.of(output), parse_frames(frames), Options.of(options)
    for option, choices in {"engine": ENGINES, "access": ACCESS, "join": JOINS}.items():
        if (value := keywords[option]) is not None and value not in choices:
            raise InputError(f"{option} cannot be {value!r}; {suggestion(value, choices)}")
    if not paths:
        raise InputError("there is nothing to convert: no input was given")
    target = find_output_format(location.name, output_format, engine)
    _check_output(location, target, settings, access, append, force)
    if files_to_attach(originals) and target != RECORD:
        raise InputError("--attach can only be used when the output is a record")
    style = lammps_units and lammps.check_style(lammps_units)
    job = Job(settings, Notices(settings.strict), style, force)
    with job.cleanup:
        steps = steps_for(keywords, job, exporting=target != RECORD)
        continued = _record_to_continue(location, job) if append else None
        given = None if topology is None else os.fspath(topology)
        opened = Inputs(paths, given, input_format, engine, job, continued, salvage)
        salvaged = [source for source in opened.sources if isinstance(source, SalvagedSource)]
        left_out = tuple(what for source in salvaged for what in source.left_out)
        if any(source.drops_frames for source in salvaged):
            steps = {"salvage": WithoutDropped(), **steps}
        asked = [name for name in ("topology", "frames", *STEPS) if is_asked_for(keywords[name])]
        if not opened.with_frames:
            _check_without_frames(opened.sources, asked, target)
        if not append:
            _explain_missing_topology(opened.without_topology(), target, job)
        run = Run(
            opened, chosen, steps, job, join=bool(join), continued=continued, progress=progress
        )
        layout, series = target.name, (0, 0)
        if target == RECORD:
            noted = _processing(keywords) | ({"salvage": list(left_out)} if left_out else {})
            record = RecordOutput(run, noted, job)
            record.write(
                location, originals, append=append, tiled=access == "series", verify=verify
            )
            layout, series = record.layout, (record.observables, record.dropped_samples)
        else:
            _announce_left_behind(opened.sources, location, job)
            export(location.name, target, run.frames, opened.with_frames[0].name, verify, job)
    size = size_on_disk(location.address)
    atoms = run.atoms or (0, 0)
    return Conversion(location.name, run.count, atoms, layout, size, run.dropped, *series, left_out)


def _paths(given: PathLike | Iterable[PathLike]) -> list[str]:
    return [
        os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _record_to_continue(location: Location, job: Job) -> RecordSource | None:
    if not is_occupied(location.address):
        return None
    # These two describe the inputs.
    options = replace(job.options, section=None, units=None)
    return RecordSource(location.name, replace(job, options=options))


def _processing(keywords: Mapping[str, object]) -> dict[str, object]:
    """The keywords that make the frames differ from the engine's own."""
    return {
        name: value if isinstance(value, bool | str) else str(value)
        for name in NOTED
        if is_asked_for(value := keywords[name])
    }


def _check_output(
    location: Location,
    target: Format,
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
    if target != RECORD and (names := [f"--{name}" for name, value in asked.items() if value]):
        raise InputError(f"{' and '.join(names)} can only be used when the output is a record")
    if access == "series" and (append or options.layout == "ragged"):
        raise InputError(
            "--access series writes a new, packed record, "
            "so it excludes --append and --layout ragged"
        )


def _check_without_frames(sources: list[Source], asked: list[str], target: Format) -> None:
    problem = f"{sources[0].name} has observables and no frames"
    if target != RECORD:
        raise InputError(f"{problem}, and only a record can hold those")
    if idle := [f"--{name}" for name in asked if name not in ("time", "timestep")]:
        raise InputError(f"{problem}, so there is no use for {' or '.join(idle)}")


def _announce_left_behind(sources: list[Source], output: Location, job: Job) -> None:
    for source in sources:
        if isinstance(source, RecordSource):
            names = source.other_content()
        else:
            names = ["observables"] if source.observables() else []
        if names:
            job.notices.lost(
                f"{output.name} holds only frames, and not the {', '.join(names)} of {source.name}"
            )


def _explain_missing_topology(sources: list[Source], target: Format, job: Job) -> None:
    for source in sources:
        problem = f"{source.name} has coordinates but no topology"
        if target.engine == ASE:
            raise InputError(
                f"{problem}, and {target.name} needs elements; give one with -t/--topology"
            )
        job.notices.assumed(
            f"{problem}, so the atoms have no names or bonds; give one with -t/--topology",
            kind="topology",
        )


def size_on_disk(path: str) -> int:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(map(os.path.getsize, inside if os.path.isdir(path) else [path]))
