"""Frames as trajectory formats hold them: the same atoms throughout, and a cell of six numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OutputFile, Stream
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Parts
from molrec_bridge.record.host import MDANALYSIS

if TYPE_CHECKING:
    from MDAnalysis.coordinates.timestep import Timestep


def timesteps(file: OutputFile, stream: Stream) -> Iterator[tuple[Parts, Timestep]]:
    """Each frame in Å, ps and kJ/mol, and one Timestep that has it turned to the standard axes."""
    from MDAnalysis.coordinates.timestep import Timestep

    from molrec_bridge.mdanalysis.decoder import TimestepDecoder

    for number, parts in enumerate(in_units(stream, MDANALYSIS.units, file.job)):
        if number == 0:
            ts = Timestep(parts.atom_count())
            decoder = TimestepDecoder(parts, file.input_name, file.job.notices)
        require_same_atoms(parts, ts, number, file)
        decoder.fill(ts, parts, number, 1)
        yield parts, ts


def require_same_atoms(parts: Parts, ts: Timestep, number: int, file: OutputFile) -> None:
    if parts.atom_count() != ts.n_atoms:
        raise InputError(
            f"{file.format.name} needs one number of atoms, and it changes at frame {number}; "
            f"pick a range with -n, such as -n :{number}, or write extxyz"
        )


def arrays_in(ts: Timestep) -> list[str]:
    return [name for name in ("positions", "velocities", "forces") if getattr(ts, f"has_{name}")]


def require(arrays: Collection[str], ts: Timestep, file: OutputFile) -> None:
    if missing := [name for name in arrays if name not in arrays_in(ts)]:
        raise InputError(
            f"{file.format.name} needs {missing[0]} on every frame, and frame {ts.frame} has "
            f"none; pick frames with --having {missing[0]}, or write TRR"
        )
