"""What `ase.io.write` does with a record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ase import Atoms

from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.options import Options
from molrec_bridge.record.host import ASE
from molrec_bridge.record.writer import writing
from molrec_bridge.storage.stores.locations import Location, PathLike


def write(path: PathLike, images: Atoms | Iterable[Atoms], append: bool, **options: Any) -> None:
    mode, settings = "a" if append else "w", Options.of(options)
    with writing(Location.of(path), mode, settings, ASE) as writer:
        encoder = AtomsEncoder(writer.notices)
        for atoms in [images] if isinstance(images, Atoms) else images:
            writer.add(encoder.encode(atoms))
        if encoder.method is not None:
            writer.describe("method", encoder.method)
