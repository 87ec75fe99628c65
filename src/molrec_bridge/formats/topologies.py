"""What the files that hold a force field share."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator

from molrec_bridge.errors import InputError
from molrec_bridge.forcefields.loading import loaded
from molrec_bridge.forcefields.potential import Potential, UnfitError
from molrec_bridge.formats.contract import OutputFile, Source, Stream
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Frame
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.model.units import PRESETS, Units


def adopt(source: Source, linked: Frame, forcefield: ForceField, program: str) -> None:
    """Give a source its force field, and the system that links to it."""
    forcefield.meta["source"] = {"format": program, "uri": os.path.basename(source.name)}
    source.system, source.forcefield = linked, forcefield


def taken_potential(file: OutputFile, stream: Stream) -> tuple[Potential, Frame]:
    """The output's energy function, and its first frame in Å."""
    first = next(stream)
    if (forcefield := file.forcefield()) is None:
        raise InputError(
            f"{file.input_name} gives no force field, which every {file.format.title} needs; "
            "convert the run with its .prmtop, its .top or its LAMMPS script"
        )
    units = first.source.units if first.source.units.is_reduced else Units(PRESETS["real"])
    frame = next(in_units(iter([first]), units, file.job)).joined()
    return loaded(forcefield, frame), frame


@contextlib.contextmanager
def refusing_unfit(file: OutputFile) -> Iterator[None]:
    try:
        yield
    except UnfitError as term:
        raise InputError(
            f"{file.input_name} has {term}, which no {file.format.title} can hold"
        ) from None


def write_lines(path: str, lines: Iterable[str]) -> None:
    with open(path, "w", encoding="utf-8", newline="\n") as text:
        text.writelines(f"{line}\n" for line in lines)
