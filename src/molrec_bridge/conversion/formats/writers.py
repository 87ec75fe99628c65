"""What writers share, and the writers of the hosts' formats."""

from __future__ import annotations

from collections.abc import Iterator

from molrec_bridge.conversion.source import Job, Stream, only_one
from molrec_bridge.errors import InputError
from molrec_bridge.model import Parts
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import ASE_UNITS, MDANALYSIS_UNITS, Units
from molrec_bridge.record.reader import with_aligned_joined


def in_units(stream: Stream, units: Units, job: Job) -> Iterator[Parts]:
    """The frames of a stream, converted from the units of their sources."""
    current = None
    for source, parts in stream:
        if source is not current:
            current, rescale = source, Rescaler(source.units, units, source.name, job.notices)
        if parts.atom_count() is None and not any(block.shape for block in parts.state.values()):
            raise InputError(
                f"{source.name} has no atoms; it holds the blocks {list(parts.joined())}"
            )
        system = parts.system and with_aligned_joined(parts.system)
        yield rescale(Parts(system, with_aligned_joined(parts.state)))


def with_ase(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    from molrec_bridge.conversion.formats.ase_writer import write_with_ase

    write_with_ase(path, format_name, in_units(stream, Units(ASE_UNITS), job), name, job)


def with_mdanalysis(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    from molrec_bridge.conversion.formats.mdanalysis_writer import write_with_mdanalysis

    frames = in_units(stream, Units(MDANALYSIS_UNITS), job)
    write_with_mdanalysis(path, format_name, frames, name, job)


def as_grid(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    from molrec_bridge.conversion.formats.volumetric import write_grid

    parts = only_one(in_units(stream, Units(ASE_UNITS), job), format_name)
    write_grid(path, format_name, parts, name, job)
