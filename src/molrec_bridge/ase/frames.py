"""One `Atoms` to one `Frame` and back, in memory."""

from __future__ import annotations

from collections.abc import Mapping

from ase import Atoms

from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.encoder import AtomsEncoder
from molrec_bridge.errors import Notices
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.checks import check_labels
from molrec_bridge.model.rescale import rescaler_for_host, units_of
from molrec_bridge.model.units import ASE_UNITS, Units, check_units, expand
from molrec_bridge.record.reader import with_aligned_joined

_ASE = Units(ASE_UNITS)


def to_frame(atoms: Atoms, *, strict: bool = False) -> Frame:
    """The atoms as a frame, from which `to_atoms` gets them back exactly.

    Parameters
    ----------
    atoms : ase.Atoms
        With its calculator's results, its constraints and its `info`.
    strict : bool
        Raise an error, rather than warn, if something cannot be stored.

    Returns
    -------
    Frame
        In Å, ps and eV, as its `units` say.
    """
    frame = AtomsEncoder(Notices(strict)).encode(atoms).joined()
    frame.units = _ASE
    return frame


def to_atoms(frame: Frame, *, units: Mapping[str, str] | str | None = None) -> Atoms:
    """A frame as atoms, converted to ASE's units.

    Parameters
    ----------
    frame : Frame
        One read from a record knows its units. One that states none is taken to be in ASE's.
    units : mapping or str, optional
        The frame's units, such as ``{"length": "nm"}`` or a LAMMPS style, overriding
        `frame.units`. A column that states a unit of its own keeps it.

    Returns
    -------
    ase.Atoms
        Numbers in reduced units are left as they are, with a warning.
    """
    check_labels(frame)
    check_units(units or {}, may_be_a_records=True)
    given, where, notices = expand(units or {}), "the frame", Notices()
    stated = units_of(frame, otherwise=Units({}) if given else _ASE, override=given)
    rescale = rescaler_for_host(stated, _ASE, where, notices)
    decoder = AtomsDecoder(where, notices, is_reduced=stated.is_reduced)
    return decoder.decode(rescale(Parts(None, with_aligned_joined(frame))))
