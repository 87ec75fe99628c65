"""MDAnalysis's units against a record's."""

from __future__ import annotations

from dataclasses import replace

from MDAnalysis.coordinates.base import ProtoReader

from molrec_bridge.model import Array
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import PRESETS, REDUCED, Units
from molrec_bridge.record.host import MDANALYSIS, Host
from molrec_bridge.record.writer import Writer

_IN_REDUCED_UNITS = replace(MDANALYSIS, units=Units(PRESETS[REDUCED]))


def host_for(reader: ProtoReader | None) -> Host:
    """A Universe that reads a record in reduced units holds its numbers, and not Å and ps."""
    return _IN_REDUCED_UNITS if getattr(reader, "_is_reduced", False) else MDANALYSIS


def in_record_time(times: Array, writer: Writer) -> Array:
    """A Universe's times in the unit of the record."""
    units = writer.contents().units() if writer.continues else writer.units
    if not units or units.is_reduced:
        return times
    rescaler = Rescaler(MDANALYSIS.units, units, writer.location.name, writer.notices)
    return times * rescaler.factor("time", "time")
