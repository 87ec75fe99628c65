"""`convert`: inputs, through the steps, to one output."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack

from molrec_bridge.conversion.file_sink import FileSink
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.conversion.record_sink import RecordSink
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.series_sink import SeriesSink
from molrec_bridge.conversion.steps import STEPS
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import ASE, Job
from molrec_bridge.formats.mrec import RECORD
from molrec_bridge.options import OptionArguments
from molrec_bridge.storage.stores.locations import PathLike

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
    wrap: bool = False,
    reference: PathLike | None = None,
    index: PathLike | None = None,
    title: str | None = None,
    author: str | None = None,
    license: str | None = None,
    observables: str | Iterable[str] | None = None,
    **options: Unpack[OptionArguments],
) -> Conversion:
    """Convert the inputs into one output, which changes all at once or not at all.

    Frames pass through `join`, `unwrap`, `frames`, `timestep`, `time`, `where`, `rename`,
    `having`, `unique`, `whole`, `center`, `wrap`, `fit` and `select`, in that order.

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
        Keep the atoms of this MDAnalysis selection. A trajectory may hold just these already.
    input_format, output_format : str, optional
        The formats, where the files' names and contents do not tell.
    engine : {"ase", "mdanalysis"}, optional
        The library to use for a format that both know.
    lammps_units : str, optional
        The unit style of LAMMPS files that do not state it.
    access : {"frames", "series"}
        With ``"series"``, a few atoms read quickly over all frames.
    append : bool
        Add to an existing record. The steps go on from where they stopped.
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
        Negative `frames` then count back from the last of those.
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
        Files or folders to keep in the record as they are, such as the run's input files.
    where : str, optional
        Keep the frames that this `ase.db` selection matches, such as ``"Cu>0,fmax<10"``.
        It may use the old names or the new names of `rename`.
    unique : bool
        Drop each frame that has exactly the species, positions and cell of an earlier one.
    salvage : bool
        Take all that is intact from damaged records, with a warning for each thing left out.
    wrap : bool
        Mend molecules, and put each in its image that is nearest to the middle of the box.
    reference : path, optional
        The structure that `fit` lays the frames on, in place of the first of them.
    index : path, optional
        A GROMACS index file. Its groups are stored, and any selection can say ``group NAME``.
    title, author, license : str, optional
        For the record's `meta`. An author may be ``"Name <address>"``.
    observables : str or iterable of str, optional
        The columns of a ``.csv`` or ``.xvg`` file. ``"dhdl"`` stands for those of a λ window.
    **options
        The options for reading and writing records, such as `compression` and `strict`.

    Returns
    -------
    Conversion
    """
    request = Request.of(locals())
    job = request.new_job()
    with job.cleanup:
        plan = Plan(request, job)
        _check_inputs(plan)
        export = SeriesSink if request.target.series_writer else FileSink
        sink = RecordSink(plan) if request.target == RECORD else export(plan)
        sink.write()
    _announce_unused(request, job)
    return Conversion(
        output=request.output.name,
        frames=plan.count,
        atoms=plan.atoms or (0, 0),
        layout=sink.layout,
        size_bytes=size_on_disk(request.output.address),
        dropped=plan.dropped,
        observables=sink.observables,
        dropped_samples=sink.dropped_samples,
        left_out=plan.left_out,
    )


def _check_inputs(plan: Plan) -> None:
    """Refuse, or warn of, inputs that lack frames or a topology."""
    request, inputs, target = plan.request, plan.inputs, plan.request.target
    if inputs.sources == plan.job.lammps_scripts:
        raise InputError(f"{inputs.sources[0].name} is a LAMMPS script; give its data file too")
    if not inputs.with_frames:
        problem = f"{inputs.sources[0].name} has observables and no frames"
        if target != RECORD and not target.series_writer:
            raise InputError(f"{problem}, and only a record can hold those, or a .csv or .xvg file")
        keywords = ("topology", "index", *STEPS)
        for_frames = [keyword for keyword in keywords if keyword not in ("time", "timestep")]
        if idle := [f"--{keyword}" for keyword in for_frames if request.asks_for(keyword)]:
            raise InputError(f"{problem}, so there is no use for {' or '.join(idle)}")
    for source in () if request.append or target.series_writer else inputs.without_topology():
        problem = f"{source.name} has coordinates but no topology"
        remedy = "give one with -t/--topology"
        if target.engine == ASE:
            raise InputError(f"{problem}, and {target.name} needs elements; {remedy}")
        plan.job.notices.assumed(
            f"{problem}, so the atoms have no names or bonds; {remedy}", kind="topology"
        )


def _announce_unused(request: Request, job: Job) -> None:
    """Known only at the end, since a file may say in any frame which program wrote it."""
    flags = {
        "units": (request.options.units, "is a record or a file without units"),
        "section": (request.options.section, "is a record"),
        "lammps_units": (request.lammps_units, "or output is known to be in LAMMPS's units"),
    }
    for name, (value, use) in flags.items():
        if value and name not in job.consulted:
            job.notices.assumed(f"--{name.replace('_', '-')} had no effect, since no input {use}")


def size_on_disk(path: str) -> int:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(map(os.path.getsize, inside if os.path.isdir(path) else [path]))
