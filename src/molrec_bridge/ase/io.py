"""What `ase.io.read` and `ase.io.write` do with a record, and the in-memory conversions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ase import Atoms
from ase.io.formats import string2index

from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.ase.plans import wanted_for
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.checks import check_labels
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import ASE_UNITS, Units, expand
from molrec_bridge.options import Options
from molrec_bridge.record.host import ASE
from molrec_bridge.record.reader import FrameSource, with_aligned_joined
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.locations import Location, PathLike

HOST = "ase"


def to_frame(atoms: Atoms, *, strict: bool = False) -> Frame:
    """The atoms as a frame in Å, ps and eV, from which `to_atoms` gets them back exactly."""
    return AtomsEncoder(Notices(strict)).encode(atoms).joined()


def to_atoms(frame: Frame, *, units: Mapping[str, str] | str | None = None) -> Atoms:
    """A frame as atoms. `units` are its own, as in `record.meta["units"]`; by default ASE's."""
    check_labels(frame)
    notices = Notices()
    rescale = Rescaler(Units(expand(units or ASE_UNITS)), Units(ASE_UNITS), "the frame", notices)
    return AtomsDecoder("the frame", notices).decode(
        rescale(Parts(None, with_aligned_joined(frame)))
    )


class AtomsSource:
    """The frames of a record as `Atoms`, by number."""

    def __init__(self, location: Location, options: Options, keys: Collection[str] | None) -> None:
        self._arguments = location, options, keys
        keys = [keys] if isinstance(keys, str) else keys
        if keys is not None and "momenta" in keys:
            keys = [*keys, "masses"]  # without which they would mean other velocities
        self.frames = FrameSource(
            location, options, ASE_UNITS, None if keys is None else wanted_for(keys)
        )
        self._decoder = AtomsDecoder(location.name, self.frames.notices, keys)
        if self.frames.section == "system":
            self._decoder.decode(self.frames.first(range(0)))
            self.frames.length = 1

    def read(self, number: int) -> Atoms:
        parts = self.frames.read(number)
        if parts.atom_count() is None:
            raise self.frames.no_atoms(parts)
        return self._decoder.decode(parts)

    def reopened(self) -> AtomsSource:
        return AtomsSource(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return AtomsSource, self._arguments


def read(
    path: PathLike, index: Any, keys: Collection[str] | None = None, **options: Any
) -> Iterator[Atoms]:
    source = AtomsSource(Location.of(path), Options.of(options), keys)
    try:
        if isinstance(index, str):
            index = string2index(index)
        if not isinstance(index, slice):
            if isinstance(index, str):
                raise InputError(f"{path}: {index!r} is not a frame number or a range a:b:c")
            index = slice(index, index + 1 or None)
        numbers = range(source.frames.length)[index]
        # This is how ase.io.read asks for one frame, and it would turn nothing into StopIteration.
        if (
            not numbers
            and index.step is None
            and index.start is not None
            and index.stop == (index.start + 1 or None)
        ):
            raise IndexError(
                f"{path} has {source.frames.length} frames, and no frame {index.start}"
            )
        for number in numbers:
            yield source.read(number)
    finally:
        source.frames.close()


def write(path: PathLike, images: Atoms | Iterable[Atoms], append: bool, **options: Any) -> None:
    mode, settings = "a" if append else "w", Options.of(options)
    with Writer(Location.of(path), mode, settings, ASE) as writer:
        encoder = AtomsEncoder(writer.notices)
        for atoms in [images] if isinstance(images, Atoms) else images:
            writer.add(encoder.encode(atoms))
        if encoder.method is not None:
            writer.describe("method", encoder.method)
