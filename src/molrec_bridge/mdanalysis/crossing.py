"""Between the two hosts in memory, through the same frames that go into files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from MDAnalysis import AtomGroup, Universe
from MDAnalysis.converters.base import ConverterBase

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.mdanalysis.encoder import GroupEncoder
from molrec_bridge.mdanalysis.host import host_for
from molrec_bridge.mdanalysis.sources import MemorySource
from molrec_bridge.mdanalysis.writer import atoms_of
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.rescale import Rescaler, rescaler_for_host
from molrec_bridge.model.units import ASE_UNITS, MDANALYSIS_UNITS, Units

if TYPE_CHECKING:
    from ase import Atoms


def source_of_atoms(images: Iterable[Atoms], notices: Notices) -> MemorySource:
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
