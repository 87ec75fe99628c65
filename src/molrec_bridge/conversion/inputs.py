"""Opening the inputs, and giving them their topology."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from molrec_bridge.errors import InputError
from molrec_bridge.formats.checks import checked_frames
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.lammps.rows import LAMMPS_DATA, LAMMPS_DUMP
from molrec_bridge.formats.row import ASE
from molrec_bridge.formats.source import Job, Source, mismatch
from molrec_bridge.formats.table import RECORD, open_source
from molrec_bridge.model import Frame, Parts, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.frame import columns_of, subset
from molrec_bridge.model.transforms import Rescaler

# Its unit style and its clock hold for the other LAMMPS files of the conversion.
_OPENED_FIRST = "lammps-log"
_SALVAGED = replace(RECORD, reader=".salvaging:SalvagedSource")


class Topology:
    """The `system` of one file, to go with the frames of others."""

    def __init__(self, source: Source, job: Job, last: bool = False) -> None:
        """Where the source has no `system`, its first frame speaks for it, or else its `last`."""
        self._job, self.source, system = job, source, source.system
        if system is None and source.names_atoms:
            number = max(0, source.count() - 1) if last else 0
            parts = next(source.read(slice(number, number + 1)), None)
            system = parts and (parts.system or Parts.split(parts.state).system)
        if system is None or "atoms" not in system:
            raise InputError(
                f"{source.name} does not say what its atoms are, so it cannot be the topology"
            )
        self._system, self.atoms = conform(system), system["atoms"].count
        self._has_lammps_ids = source.format_name == LAMMPS_DATA.name
        #: For each input, the last system of its own, and that with this one merged in.
        self._last: dict[Source, tuple[Frame, Frame]] = {}

    def applied(self, source: Source, parts: Parts) -> Parts:
        system, state = parts if parts.system else Parts.split(parts.state)
        assert system is not None
        if parts.atom_count() != self.atoms:
            raise mismatch(source.name, parts.atom_count() or 0, self.atoms)
        if source not in self._last or system is not self._last[source][0]:
            self._last[source] = system, self._merged(source, conform(system))
        merged = self._last[source][1]
        moving, fixed = columns_of(state).keys(), columns_of(merged).keys()
        if not moving.isdisjoint(fixed):
            state = state.with_blocks(
                state.blocks | {"atoms": subset(state["atoms"], moving - fixed)}
            )
        return Parts(merged, state)

    def _merged(self, source: Source, own: Frame) -> Frame:
        rescale = Rescaler(self.source.units, source.units, self.source.name, self._job.notices)
        given = rescale(Parts(None, self._system)).state
        ours, theirs = columns_of(own), given["atoms"]
        if (at := different_element(ours, theirs)) is not None:
            raise InputError(
                f"atom {at} is {ours['element'][at]} in {source.name}, but "
                f"{theirs['element'][at]} in the topology {self.source.name}"
            )
        if (
            self._has_lammps_ids
            and source.format_name == LAMMPS_DUMP.name
            and "id" in ours
            and not same_array(ours["id"], theirs["id"])
        ):
            raise InputError(
                f"{source.name} and the topology {self.source.name} have different atom ids"
            )
        # ASE's own columns stay, since its frames list them with their exact types. So do a
        # dump's, whose charges and types may have changed since the data file was written.
        own_wins = source.host == ASE or (source.format == LAMMPS_DUMP and "type_id" in theirs)
        return (Parts(given, own) if own_wins else Parts(own, given)).joined()


class Inputs:
    """Each input with its topology: the one given, or for bare coordinates the input before."""

    def __init__(
        self,
        paths: list[str],
        topology: str | None,
        asked: str | None,
        engine: str | None,
        job: Job,
        continued: Source | None,
        salvage: bool = False,
    ) -> None:
        rows = [input_format(path, asked, engine) for path in paths]
        if salvage and RECORD not in rows:
            raise InputError("--salvage is for damaged records, and no input is a record")
        logs = {
            place: open_source(path, path, row, job)
            for place, (path, row) in enumerate(zip(paths, rows, strict=True))
            if row.name == _OPENED_FIRST
        }
        self.topology = None
        if topology is not None:
            row = input_format(topology, None, None)
            self.topology = Topology(open_source(topology, topology, row, job, frames=False), job)
        self._topologies: dict[Source, Topology | None] = {}
        named: Source | None = None
        inherited: Topology | None = None
        earlier = continued
        for place, (path, row) in enumerate(zip(paths, rows, strict=True)):
            if not self.topology and not inherited and named is not None and row.bare:
                inherited = Topology(named, job, last=True)
            own = self.topology or (inherited if row.bare else None)
            # A restart's dump takes its bonds, masses and unit style from what came before.
            atoms_from = own.source if own else earlier if row == LAMMPS_DUMP else None
            opened_as = _SALVAGED if salvage and row == RECORD else row
            source = logs.get(place) or open_source(
                path, path, opened_as, job, own.atoms if own else None, topology=atoms_from
            )
            if row in (RECORD, LAMMPS_DATA) or (row == LAMMPS_DUMP and earlier is None):
                earlier = source
            self._topologies[source] = own
            if source.has_frames and source.names_atoms:
                named, inherited = source, None
        #: All inputs in the order given, and those of them that are not files of series.
        self.sources = list(self._topologies)
        self.with_frames = [source for source in self.sources if source.has_frames]

    def without_topology(self) -> list[Source]:
        return [s for s in self.with_frames if not s.names_atoms and not self._topologies[s]]

    def with_topology(self, source: Source, parts: Parts) -> Parts:
        topology = self._topologies[source]
        return topology.applied(source, parts) if topology else parts

    def read(self, source: Source, frames: slice) -> Iterator[Parts]:
        return (self.with_topology(source, parts) for parts in checked_frames(source, frames))
