"""Opening the inputs, giving them their topology, and choosing frames across them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from molrec_bridge.conversion.formats import detection as formats
from molrec_bridge.conversion.formats.detection import Format
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.conversion.source import WHOLE, Job, Source, mismatch
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame, Parts, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.frame import columns_of, subset
from molrec_bridge.model.rescale import Rescaler


def open_source(
    path: str, name: str, found: Format, job: Job, atoms: int | None = None, frames: bool = True
) -> Source:
    """Each host takes a second to import, so only the one that is needed is."""
    if found == formats.RECORD:
        return RecordSource(path, job)
    if found.engine == formats.MDANALYSIS:
        from molrec_bridge.conversion.formats.gro import GroSource, is_one_whole_frame
        from molrec_bridge.conversion.formats.mdanalysis_files import MDAnalysisSource

        if found.name == "GRO" and not is_one_whole_frame(path):
            return GroSource(path, name, found.name, job)
        return MDAnalysisSource(path, name, found.name, job, atoms, frames)
    if found == formats.LAMMPS_DUMP:
        from molrec_bridge.conversion.formats.lammps.dump import DumpSource

        return DumpSource(path, name, found.name, job)
    if found == formats.LAMMPS_DATA:
        from molrec_bridge.conversion.formats.lammps.data import DataSource

        return DataSource(path, name, found.name, job, frames)
    if found in (formats.CUBE, formats.CHGCAR):
        from molrec_bridge.conversion.formats.volumetric import GridSource

        return GridSource(path, name, found.name, job)
    from molrec_bridge.conversion.formats.ase_files import AseSource

    return AseSource(path, name, found.name, job)


class Topology:
    """The `system` of one file, to go with the frames of others."""

    def __init__(self, source: Source, job: Job, last: bool = False) -> None:
        """Where the source has no `system`, its first frame speaks for it, or else its `last`."""
        self._job, self._source, system = job, source, source.system
        if system is None and source.names_atoms:
            number = max(0, source.count() - 1) if last else 0
            parts = next(source.read(slice(number, number + 1)), None)
            system = parts and (parts.system or Parts.split(parts.state).system)
        if system is None or "atoms" not in system:
            raise InputError(
                f"{source.name} does not say what its atoms are, so it cannot be the topology"
            )
        self._system, self.atoms = conform(system), system["atoms"].count
        self._has_lammps_ids = source.format_name == formats.LAMMPS_DATA.name
        self._last: tuple[Frame | None, Frame | None] = None, None

    def applied(self, source: Source, parts: Parts) -> Parts:
        system, state = parts if parts.system else Parts.split(parts.state)
        assert system is not None
        if parts.atom_count() != self.atoms:
            raise mismatch(source.name, parts.atom_count() or 0, self.atoms)
        if system is not self._last[0]:
            self._last = system, self._merged(source, conform(system))
        merged = self._last[1]
        assert merged is not None
        if "atoms" in state and state["atoms"].keys() & merged["atoms"].keys():
            state = state.with_blocks(
                state.blocks
                | {"atoms": subset(state["atoms"], state["atoms"].keys() - merged["atoms"].keys())}
            )
        return Parts(merged, state)

    def _merged(self, source: Source, own: Frame) -> Frame:
        rescale = Rescaler(self._source.units, source.units, self._source.name, self._job.notices)
        given = rescale(Parts(None, self._system)).state
        ours, theirs = columns_of(own), given["atoms"]
        if (at := different_element(ours, theirs)) is not None:
            raise InputError(
                f"atom {at} is {ours['element'][at]} in {source.name}, but "
                f"{theirs['element'][at]} in the topology {self._source.name}"
            )
        if (
            self._has_lammps_ids
            and source.format_name == formats.LAMMPS_DUMP.name
            and "id" in ours
            and not same_array(ours["id"], theirs["id"])
        ):
            raise InputError(
                f"{source.name} and the topology {self._source.name} have different atom ids"
            )
        # ASE's own columns stay, since its frames list them with their exact types.
        return (Parts(given, own) if source.host == formats.ASE else Parts(own, given)).joined()


def open_inputs(
    paths: list[str], topology: str | None, asked: str | None, engine: str | None, job: Job
) -> dict[Source, Topology | None]:
    """Each input with its topology: the one given, or for bare coordinates the input before."""
    given = None
    if topology is not None:
        found = formats.input_format(topology, None, None)
        given = Topology(open_source(topology, topology, found, job, frames=False), job)
    inputs: dict[Source, Topology | None] = {}
    named: Source | None = None
    inherited: Topology | None = None
    for path in paths:
        found = formats.input_format(path, asked, engine)
        if given or named is None or not formats.is_bare(found):
            inherited = None
        elif inherited is None:
            inherited = Topology(named, job, last=True)
        own = given or inherited
        source = open_source(path, path, found, job, own.atoms if own else None)
        inputs[source] = own
        named = source if source.names_atoms else named
    return inputs


def parse_frames(frames: Any) -> slice:
    """A slice, a frame number, or the text of either."""
    if isinstance(frames, str) and re.fullmatch(r"\s*-?\d+\s*", frames):
        frames = int(frames)
    elif isinstance(frames, str) and re.fullmatch(
        r"(-?\d+)?(:(-?\d+)?){1,2}", frames.replace(" ", "")
    ):
        frames = slice(*(int(part) if part.strip() else None for part in frames.split(":")))
    if isinstance(frames, int):
        return slice(frames, frames + 1 or None)
    if frames is None or (isinstance(frames, slice) and frames.step != 0):
        return frames or WHOLE
    raise InputError(f"frames must be a number or a range such as 10:100:5, not {frames!r}")


def chosen_frames(sources: list[Source], frames: slice) -> Iterator[tuple[Source, Parts]]:
    """The frames that a slice picks out of all the inputs, taken end to end."""
    is_forward = all(
        bound is None or bound >= 0 for bound in (frames.start, frames.stop, frames.step)
    )
    if frames == WHOLE or (is_forward and len(sources) == 1):
        for source in sources:
            is_empty = True
            for parts in source.read(frames):
                is_empty = False
                yield source, parts
            if is_empty and frames == WHOLE:
                raise source.no_frames()
        return
    counts = [source.count() for source in sources]
    for source in (source for source, count in zip(sources, counts, strict=True) if not count):
        raise source.no_frames()
    numbers, offset, pieces = range(sum(counts))[frames], 0, []
    rising = numbers if numbers.step > 0 else numbers[::-1]
    for source, count in zip(sources, counts, strict=True):
        before = [
            len(range(rising.start, min(end, rising.stop), rising.step))
            for end in (offset, offset + count)
        ]
        if own := rising[before[0] : before[1]]:
            pieces.append((source, slice(own[0] - offset, own[-1] - offset + 1, own.step)))
        offset += count
    if numbers.step > 0:
        yield from (
            (source, parts) for source, own_frames in pieces for parts in source.read(own_frames)
        )
        return
    for source, own_frames in reversed(pieces):
        if source.length is None:  # it can only be read forwards
            yield from ((source, parts) for parts in reversed(list(source.read(own_frames))))
        else:
            for number in range(source.length)[own_frames][::-1]:
                yield from ((source, parts) for parts in source.read(slice(number, number + 1)))
