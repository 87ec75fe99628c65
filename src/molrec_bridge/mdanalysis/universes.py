"""Whole Universes: to and from records, and to and from ASE through the same frames."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np
from gridData import Grid
from MDAnalysis import AtomGroup, Universe
from MDAnalysis.converters.base import ConverterBase

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.mdanalysis.encoder import GroupEncoder, each_frame
from molrec_bridge.mdanalysis.fields import host_for
from molrec_bridge.mdanalysis.internals import groups_kept_by
from molrec_bridge.mdanalysis.reader import MemorySource, MRECParser, MRECReader, reads_whole_record
from molrec_bridge.mdanalysis.results import frame_of_grid
from molrec_bridge.mdanalysis.writer import Auxiliaries, atoms_of, reads_from
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.transforms import Rescaler, rescaler_for_host
from molrec_bridge.model.units import ASE_UNITS, MDANALYSIS_UNITS, Units
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.writer import Writer, appending
from molrec_bridge.storage.stores.locations import Location, PathLike, open_store
from molrec_bridge.storage.stores.store import METADATA

if TYPE_CHECKING:
    from ase import Atoms

# The sections that hold for any atoms and frames of a run, and those that have no results in them.
_ABOUT_THE_RUN = ("method", "status", "attachments", "metrics")
_REPLACEABLE = ("method", "status", "forcefield", "resume")


class UniverseArguments(OptionArguments, total=False):
    """The keywords of `universe`: the read options, the reader's, and those of a Universe."""

    frames: slice | None
    unwrap_images: bool
    dt: float | None
    time_offset: float | None
    transformations: Callable[..., object] | Sequence[Callable[..., object]] | None
    in_memory: bool
    in_memory_step: int
    to_guess: Sequence[str]
    force_guess: Sequence[str]
    context: object


_FOR_UNIVERSE = UniverseArguments.__optional_keys__ - OptionArguments.__optional_keys__


def universe(
    source: PathLike | Atoms | Iterable[Atoms], **options: Unpack[UniverseArguments]
) -> Universe:
    """A Universe from a record, an `ase.Atoms` or several. Nothing is guessed.

    Parameters
    ----------
    source : str, path, ase.Atoms or iterable of ase.Atoms
    **options
        The read options; `frames`, a slice of the frames to read; `unwrap_images`, to move
        atoms by their image flags; and Universe keywords such as `in_memory`.

    Returns
    -------
    MDAnalysis.Universe
    """
    settings = Options.of({n: value for n, value in options.items() if n not in _FOR_UNIVERSE})
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable) and not hasattr(source, "get_positions"):
            raise InputError(
                f"expected a path, an Atoms or a list of Atoms, not {type(source).__name__}"
            )
        images = [source] if hasattr(source, "get_positions") else source
        source = _source_of_atoms(images, Notices(settings.strict))
    # Parsed here, because a Universe would replace our errors with its own.
    topology = MRECParser(source).parse(**options)
    made = Universe(topology, source, format=MRECReader, **{"to_guess": (), **options})
    made.filename = made.trajectory.filename
    return made


def groups(universe: Universe) -> dict[str, AtomGroup]:
    """The index groups of the record that a Universe took its topology from.

    Parameters
    ----------
    universe : MDAnalysis.Universe

    Returns
    -------
    dict of AtomGroup
        By name, each with its atoms in the order of the index file.
    """
    return {name: universe.atoms[rows] for name, rows in groups_kept_by(universe).items()}


def save(
    source: Universe | AtomGroup | Grid,
    path: PathLike,
    *,
    frames: slice | Iterable[int] | None = None,
    append: bool = False,
    **options: Unpack[OptionArguments],
) -> None:
    """Write a Universe or a group, with its topology and all frames, or a density grid.

    The path changes all at once when everything is written, or not at all. A Universe's
    auxiliaries become observables with their own times.

    Parameters
    ----------
    source : Universe, AtomGroup or gridData.Grid
    path : str or path
    frames : slice or iterable of int, optional
        Write only these frames, and the part of each auxiliary that they span.
    append : bool
        Add the frames to the record, rather than replace it.
    **options
        The write options.
    """
    location, settings = Location.of(path), Options.of(options)
    group = None if isinstance(source, Grid) else atoms_of(source)
    reader = None if group is None else getattr(group.universe, "trajectory", None)
    has_frames = reader is not None and len(reader) > 0
    if append and not has_frames:
        raise InputError(f"{location.name}: there are no frames to append")
    is_own_source = group is not None and reads_from(group.universe, location)
    is_same_run = is_own_source and frames is None and _is_whole_record(group)
    host = host_for(reader)
    opened = (
        appending(location, settings, host) if append else Writer(location, "w", settings, host)
    )
    with opened as writer:
        if is_own_source and not append:
            _keep_other_sections(writer, is_same_run)
        if group is None:
            writer.sections.put_frame("frame", frame_of_grid(source))
        elif reader is None or not has_frames:
            writer.sections.put_frame("system", GroupEncoder(writer.notices).system(group))
        else:
            _write_frames(group, frames, writer, append)
    is_longer = append and is_own_source and len(source.atoms) == len(source.universe.atoms)
    # Any other frames would not be the ones that this Universe's atoms stand for.
    if isinstance(reader, MRECReader) and (is_same_run or is_longer):
        reader.refresh()


def _write_frames(
    group: AtomGroup, frames: slice | Iterable[int] | None, writer: Writer, append: bool
) -> None:
    reader = group.universe.trajectory
    encoder, auxiliaries = GroupEncoder(writer.notices), Auxiliaries(reader)
    current = reader.ts.frame
    chosen = slice(None) if frames is None else frames
    try:
        for _ in each_frame(reader, chosen, str(reader.filename)):
            parts = encoder.encode(group)
            writer.add(parts)
            auxiliaries.note(parts.state)
    finally:
        if len(reader) > 1:
            reader[current]
    if not len(writer):
        raise InputError(f"the Universe has {len(reader)} frames, and none in {frames}")
    auxiliaries.store(writer, append)


def _is_whole_record(group: AtomGroup) -> bool:
    """Whether the group has all atoms in order, and its reader all frames as they are stored."""
    reader = group.universe.trajectory
    return reads_whole_record(reader) and np.array_equal(group.ix, np.arange(reader.n_atoms))


def _keep_other_sections(writer: Writer, is_same_run: bool) -> None:
    """Saving an edited Universe over its record should not cost the results kept beside it."""
    store = open_store(writer.location, writer.options)
    folders, names = store.listing("")
    others = sorted({*folders, *names} - {METADATA, "meta", "system", "frame", "trajectory"})
    kept = [name for name in others if is_same_run or name in _ABOUT_THE_RUN]
    kept = [] if writer.location.is_zip else kept
    lost = [name for name in others if name not in kept]
    if precious := [name for name in lost if name not in _REPLACEABLE]:
        cause = "it is a zip" if writer.location.is_zip else "other atoms or frames are saved"
        raise InputError(
            f"{store.name} would lose its {', '.join(precious)}, since {cause}; "
            "save to another path"
        )
    if lost:
        writer.notices.lost(f"{store.name} is replaced, and loses its {', '.join(lost)}")
    writer.sections.keep(kept)


def _source_of_atoms(images: Iterable[Atoms], notices: Notices) -> MemorySource:
    from molrec_bridge.ase.encoder import AtomsEncoder

    encoder, frames = AtomsEncoder(notices), []
    rescale = Rescaler(Units(ASE_UNITS), Units(MDANALYSIS_UNITS), "the Atoms", notices)
    given: Frame | None = None
    for atoms in images:
        system, state = encoder.encode(atoms)
        assert system is not None
        if system is not given:
            # ASE's standard masses are what its velocities mean, so the Universe gets them.
            given, weighed = system, system.shallow_copy()
            weighed["atoms"].setdefault("mass", atoms.get_masses())
        frames.append(rescale(Parts(weighed, state)))
    if not frames:
        raise InputError("a Universe needs at least one Atoms")
    return MemorySource(frames, "ASE Atoms", notices)


class ASEConverter(ConverterBase):  # type: ignore[misc]
    """`group.convert_to("ASE")`: the group, at the current frame, as `ase.Atoms`."""

    lib = "ASE"

    def convert(self, obj: Universe | AtomGroup, strict: bool = False) -> Atoms:
        """Convert to ASE's units and conventions.

        Parameters
        ----------
        obj : Universe or AtomGroup
        strict : bool
            Raise an error, rather than warn, if ASE cannot hold something.
        """
        from molrec_bridge.ase.decoder import AtomsDecoder

        group, notices, where = atoms_of(obj), Notices(strict), "the Universe"
        if not hasattr(group.universe, "trajectory"):
            raise InputError(f"{where} has no coordinates, and ASE needs them")
        units = host_for(group.universe.trajectory).units
        rescale = rescaler_for_host(units, Units(ASE_UNITS), where, notices)
        decoder = AtomsDecoder(where, notices, is_reduced=units.is_reduced)
        return decoder.decode(rescale(GroupEncoder(notices).encode(group)))
