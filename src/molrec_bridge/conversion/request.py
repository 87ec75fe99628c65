"""What a conversion is asked to do, and what can be refused before any input is opened."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError, Notices, RecordExistsError
from molrec_bridge.formats.contract import ENGINES, WHOLE, Format, Job
from molrec_bridge.formats.detection import output_format
from molrec_bridge.formats.lammps.units import check_style
from molrec_bridge.formats.mrec import RECORD
from molrec_bridge.options import Options, check_choice
from molrec_bridge.record.sections.attachments import files_to_attach
from molrec_bridge.storage.stores.locations import Location, PathLike, is_occupied

_RANGE = re.compile(r"(-?\d+)?(:(-?\d+)?){1,2}")
_CHOICES = {"engine": ENGINES, "access": ("frames", "series"), "join": ("time",)}


@dataclass(frozen=True)
class Request:
    """The arguments of `convert`, which describes them. Inputs, steps and sinks read them here."""

    inputs: list[str]
    output: Location
    options: Options
    topology: str | None = None
    frames: slice = field(default_factory=lambda: WHOLE)
    select: str | None = None
    input_format: str | None = None
    output_format: str | None = None
    engine: str | None = None
    lammps_units: str | None = None
    access: str = "frames"
    append: bool = False
    force: bool = False
    verify: bool = False
    progress: bool = False
    join: str | None = None
    time: str | tuple[str | float | None, str | float | None] | None = None
    having: str | Iterable[str] | None = None
    timestep: str | float | None = None
    unwrap: bool = False
    whole: bool = False
    center: str | None = None
    fit: str | None = None
    rename: Mapping[str, str] | None = None
    attach: list[str] = field(default_factory=list)
    where: str | None = None
    unique: bool = False
    salvage: bool = False
    wrap: bool = False
    reference: str | None = None
    index: str | None = None
    title: str | None = None
    author: str | None = None
    license: str | None = None
    observables: str | Iterable[str] | None = None
    #: From `collect`: which frames it takes, and what to call each input path.
    require: tuple[str, ...] = ()
    unconverged: bool = False
    names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Request:
        """The request for these arguments, parsed and checked."""
        given = {name: value for name, value in arguments.items() if value is not None}
        parsed = {name: parse(given[name]) for name, parse in _PARSERS.items() if name in given}
        if given.get("wrap"):  # it moves molecules as one, so it mends them first
            parsed["whole"] = True
        request = cls(**(given | parsed))
        request._check()
        return request

    @functools.cached_property
    def target(self) -> Format:
        return output_format(self.output.name, self.output_format, self.engine)

    @property
    def credits(self) -> dict[str, object]:
        """What an archive asks for, as the keys of `meta`."""
        given: dict[str, object] = {"title": self.title, "license": self.license}
        if self.author is not None:
            found = re.fullmatch(r"(?P<name>.+?) *<(?P<email>[^<>]+)>", self.author)
            given["author"] = found.groupdict() if found else {"name": self.author}
        return {key: value for key, value in given.items() if value is not None}

    def asks_for(self, keyword: str) -> bool:
        value = getattr(self, keyword)
        return value is not None and value is not False and value is not WHOLE

    def new_job(self) -> Job:
        return Job(self.options, Notices(self.options.strict), self.lammps_units, self.force)

    def _check(self) -> None:
        for keyword, choices in _CHOICES.items():
            check_choice(keyword, getattr(self, keyword), choices)
        if not self.inputs:
            raise InputError("there is nothing to convert: no input was given")
        if self.wrap and self.unwrap:
            raise InputError("--wrap would undo --unwrap; give one of them")
        if self.reference is not None and self.fit is None:
            raise InputError("--reference is the structure for --fit, which says what atoms to fit")
        is_export = self.target != RECORD
        is_table = self.target.series_writer is not None
        if self.observables is not None and not is_table:
            raise InputError("--observables chooses the columns of a .csv or .xvg file")
        if is_table and self.verify:
            raise InputError(f"--verify compares frames, and {self.target.name} holds none")
        if self.output.remote:
            raise InputError(
                f"{self.output.name}: remote records are read-only; write locally, then upload"
            )
        if not (self.force or self.append):
            refuse_existing(self.output)
        storing = ("layout", "coordinates", "compression", "precision")
        for_records = {name: getattr(self.options, name) for name in storing}
        if self.target.name == "XTC":
            del for_records["precision"]
        for_records |= {"append": self.append, "access": self.access != "frames"}
        for_records |= {"attach": files_to_attach(self.attach), **self.credits}
        if is_export and (flags := [f"--{name}" for name, value in for_records.items() if value]):
            raise InputError(f"{' and '.join(flags)} can only be used when the output is a record")
        if self.access == "series" and (self.append or self.options.layout == "ragged"):
            raise InputError(
                "--access series writes a new, packed record, "
                "so it excludes --append and --layout ragged"
            )


def refuse_existing(output: Location) -> None:
    if is_occupied(output.address):
        raise RecordExistsError(
            f"{output.name} exists; replace it with --force, or add to a record with --append"
        )


def parse_paths(given: PathLike | Iterable[PathLike]) -> list[str]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(path) for path in paths]


def _parse_frames(frames: object) -> slice:
    """A slice, a frame number, or the text of either."""
    if isinstance(frames, str) and re.fullmatch(r"\s*-?\d+\s*", frames):
        frames = int(frames)
    elif isinstance(frames, str) and _RANGE.fullmatch(frames.replace(" ", "")):
        frames = slice(*(int(part) if part.strip() else None for part in frames.split(":")))
    if isinstance(frames, int | np.integer):
        return slice(int(frames), int(frames) + 1 or None)
    if isinstance(frames, slice) and frames.step != 0:
        return WHOLE if frames == WHOLE else frames
    raise InputError(f"frames must be a number or a range such as 10:100:5, not {frames!r}")


def _parse_renames(renames: Mapping[str, str] | str) -> dict[str, str]:
    """New names by old name, from a mapping or from `OLD=NEW,OLD=NEW`."""
    if isinstance(renames, str):
        pairs = [[name.strip() for name in pair.split("=")] for pair in renames.split(",")]
    else:
        pairs = [list(pair) for pair in renames.items()] if isinstance(renames, Mapping) else [[]]
    parsed: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2 or not all(isinstance(name, str) and name for name in pair):
            raise InputError(
                f"rename takes pairs such as force=forces,Energy=energy, not {renames!r}"
            )
        old, new = pair
        if parsed.setdefault(old, new) != new:
            raise InputError(f"{old!r} cannot be renamed to both {parsed[old]!r} and {new!r}")
    return parsed


#: For the arguments that come in several forms. A step parses the value that only it reads.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "inputs": parse_paths,
    "output": Location.of,
    "options": Options.of,
    "topology": os.fspath,
    "reference": os.fspath,
    "index": os.fspath,
    "frames": _parse_frames,
    "lammps_units": lambda style: style and check_style(style),
    "rename": _parse_renames,
    "attach": lambda paths: parse_paths(paths or ()),
}
