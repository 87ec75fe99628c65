"""`convert`: inputs, through the steps, to one output."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from molrec_bridge.conversion import request as preflight
from molrec_bridge.conversion.file_sink import export
from molrec_bridge.conversion.inputs import Inputs
from molrec_bridge.conversion.plan import Run, parse_frames
from molrec_bridge.conversion.record_sink import RecordOutput
from molrec_bridge.conversion.salvaging import SalvagedSource, WithoutDropped
from molrec_bridge.conversion.steps import NOTED, is_asked_for, steps_for
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.detection import output_format as find_output_format
from molrec_bridge.formats.lammps import common as lammps
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.row import ENGINES
from molrec_bridge.formats.source import Job
from molrec_bridge.formats.table import RECORD
from molrec_bridge.options import Options, check_choice
from molrec_bridge.record.sections.attachments import files_to_attach
from molrec_bridge.storage.stores.locations import Location, PathLike, is_occupied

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
        The library to use for a format that both know.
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
    step_keywords: dict[str, object] = {
        "unwrap": unwrap,
        "timestep": timestep,
        "time": time,
        "where": where,
        "rename": rename,
        "having": having,
        "unique": unique,
        "whole": whole,
        "center": center,
        "fit": fit,
        "select": select,
    }
    paths, originals = _paths(inputs), _paths(attach or ())
    location, chosen, settings = Location.of(output), parse_frames(frames), Options.of(options)
    check_choice("engine", engine, ENGINES)
    check_choice("access", access, ACCESS)
    check_choice("join", join, JOINS)
    if not paths:
        raise InputError("there is nothing to convert: no input was given")
    target = find_output_format(location.name, output_format, engine)
    preflight.check_output(location, target, settings, access, append, force)
    if files_to_attach(originals) and target != RECORD:
        raise InputError("--attach can only be used when the output is a record")
    style = lammps_units and lammps.check_style(lammps_units)
    job = Job(settings, Notices(settings.strict), style, force)
    with job.cleanup:
        steps = steps_for(step_keywords, job, exporting=target != RECORD)
        continued = _record_to_continue(location, job) if append else None
        given = None if topology is None else os.fspath(topology)
        opened = Inputs(paths, given, input_format, engine, job, continued, salvage)
        salvaged = [source for source in opened.sources if isinstance(source, SalvagedSource)]
        left_out = tuple(what for source in salvaged for what in source.left_out)
        if any(source.drops_frames for source in salvaged):
            steps = {"salvage": WithoutDropped(), **steps}
        if not opened.with_frames:
            for_frames = {"topology": topology, "frames": frames, **step_keywords}
            asked = [name for name, value in for_frames.items() if is_asked_for(value)]
            preflight.check_without_frames(opened.sources, asked, target)
        if not append:
            preflight.explain_missing_topology(opened.without_topology(), target, job)
        run = Run(
            opened, chosen, steps, job, join=bool(join), continued=continued, progress=progress
        )
        layout, series = target.name, (0, 0)
        if target == RECORD:
            noted = _processing(step_keywords) | ({"salvage": list(left_out)} if left_out else {})
            record = RecordOutput(run, noted, job)
            record.write(
                location, originals, append=append, tiled=access == "series", verify=verify
            )
            layout, series = record.layout, (record.observables, record.dropped_samples)
        else:
            preflight.announce_left_behind(opened.sources, location, job)
            export(location.name, target, run.frames, opened.with_frames[0].name, verify, job)
    _announce_unused(job, lammps_units)
    size = size_on_disk(location.address)
    atoms = run.atoms or (0, 0)
    return Conversion(location.name, run.count, atoms, layout, size, run.dropped, *series, left_out)


def _paths(given: PathLike | Iterable[PathLike]) -> list[str]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(path) for path in paths]


def _record_to_continue(location: Location, job: Job) -> RecordSource | None:
    if not is_occupied(location.address):
        return None
    # These two describe the inputs.
    options = replace(job.options, section=None, units=None)
    return RecordSource(location.name, replace(job, options=options, consulted=set()))


def _announce_unused(job: Job, lammps_units: str | None) -> None:
    """Known only at the end, since a file may say in any frame which program wrote it."""
    flags = {
        "units": (job.options.units, "is a record or a file without units"),
        "section": (job.options.section, "is a record"),
        "lammps_units": (lammps_units, "or output is known to be in LAMMPS's units"),
    }
    for name, (value, use) in flags.items():
        if value and name not in job.consulted:
            job.notices.assumed(f"--{name.replace('_', '-')} had no effect, since no input {use}")


def _processing(keywords: Mapping[str, object]) -> dict[str, object]:
    """The keywords that make the frames differ from the engine's own."""
    return {
        name: value if isinstance(value, bool | str) else str(value)
        for name in NOTED
        if is_asked_for(value := keywords[name])
    }


def size_on_disk(path: str) -> int:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(map(os.path.getsize, inside if os.path.isdir(path) else [path]))
