"""`convert`: inputs, through topology, frame range and selection, to one output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from molrec_bridge.conversion.exporting import Stream, export
from molrec_bridge.conversion.formats import detection as formats
from molrec_bridge.conversion.formats.lammps import common as lammps
from molrec_bridge.conversion.importing import RecordOutput
from molrec_bridge.conversion.inputs import Topology, chosen_frames, open_inputs, parse_frames
from molrec_bridge.conversion.source import WHOLE, Job, Source
from molrec_bridge.errors import InputError, Notices, RecordExistsError, suggestion
from molrec_bridge.model import Parts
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
        run = _Run(topologies, chosen, select, progress, job)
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


class _Run:
    """The stream of frames to write, which `--verify` goes through a second time."""

    def __init__(
        self,
        topologies: dict[Source, Topology | None],
        chosen: slice,
        select: str | None,
        progress: bool,
        job: Job,
    ) -> None:
        self._sources, self._topologies = list(topologies), topologies
        self._chosen, self._progress = chosen, progress
        self.count = 0
        self.atoms: tuple[int, int] | None = None
        self._selection = None
        if select is not None:
            from molrec_bridge.conversion.steps.select import Selection

            self._selection = Selection(select, job)

    def change(self, source: Source, parts: Parts) -> Parts:
        if topology := self._topologies[source]:
            parts = topology.applied(source, parts)
        if self._selection is not None:
            parts = self._selection.applied(source, parts)
        count = parts.atom_count() or 0
        fewest, most = self.atoms or (count, count)
        self.atoms = min(fewest, count), max(most, count)
        return parts

    def frames(self) -> Stream:
        lengths = [source.length for source in self._sources]
        total = None if None in lengths else len(range(sum(filter(None, lengths)))[self._chosen])
        label, self.count = "verifying" if self.count else "converting", 0
        with tqdm(
            total=total,
            desc=label,
            unit="frame",
            leave=False,
            disable=None if self._progress else True,
        ) as bar:
            for source, parts in chosen_frames(self._sources, self._chosen):
                yield source, self.change(source, parts)
                self.count += 1
                bar.update()
        if not self.count and self._chosen != WHOLE:
            available = sum(source.count() for source in self._sources)
            raise InputError(f"the frame range picks none of the {available} frames")
        if self._selection is not None and self.atoms == (0, 0):
            raise InputError(f"the selection {self._selection.text!r} matches no atoms")


def _size(path: str) -> int:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(map(os.path.getsize, inside if os.path.isdir(path) else [path]))
