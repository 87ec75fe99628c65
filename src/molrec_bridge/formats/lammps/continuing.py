"""A dump that goes on with the atoms of a data file, a record or an earlier dump."""

from __future__ import annotations

import numpy as np

from molrec_bridge.formats.lammps.atom_styles import ATOM_STYLE
from molrec_bridge.formats.lammps.common import UNIT_STYLE, kept_style, share_style
from molrec_bridge.formats.lammps.data import DataSource
from molrec_bridge.formats.lammps.declared import COEFFICIENTS, TYPES, declared_types
from molrec_bridge.formats.lammps.rows import LAMMPS_DATA, LAMMPS_DUMP
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.table import RECORD
from molrec_bridge.model import Block, Frame, Parts
from molrec_bridge.model.checks import different_element
from molrec_bridge.model.frame import columns_of

_LASTING = Frame(meta=dict.fromkeys((UNIT_STYLE, ATOM_STYLE, TYPES, COEFFICIENTS)))
# A dump prints six digits unless it is told otherwise.
_PRINTED = 1e-5


def known_system(own: Frame, source: Source) -> Frame | None:
    """The system of `source`, if it came from LAMMPS and has the atoms of a dump's `own`."""
    if source.format_name not in (RECORD.name, LAMMPS_DATA.name, LAMMPS_DUMP.name):
        return None
    known = _last_system(source)
    if "type_id" not in columns_of(known) or not has_same_atoms(own, known):
        return None
    # Ids run from 1 in most systems, so the types must agree too, unless the user vouches for it.
    return known if is_given_data_file(source) or _has_same_types(own, known) else None


def is_given_data_file(source: Source) -> bool:
    """Whether `source` is a data file that was named as the topology."""
    return isinstance(source, DataSource) and source.is_topology


def offer_record_to_logs(record: Source, job: Job) -> None:
    """Logs that come without dumps go on with the unit style and the clock of their record."""
    style = kept_style(_last_system(record)) if record.length else None
    if style and job.lammps_units in (None, style):
        share_style(record.name, style, job)
        job.lammps_logs.append(record)


def _last_system(source: Source) -> Frame:
    """A source that cannot seek is judged by its first frame."""
    number = max(0, (source.length or 0) - 1)
    parts = next(source.read(slice(number, number + 1)), Parts(source.system, Frame()))
    if parts.system is None:
        parts = Parts.split(parts.state, _LASTING)
    assert parts.system is not None
    system = parts.system.shallow_copy()
    system.meta |= {key: value for key, value in parts.state.meta.items() if key in _LASTING.meta}
    return system


def has_same_atoms(own: Frame, known: Frame) -> bool:
    ours, theirs = columns_of(own), known["atoms"]
    key = "id" if "id" in ours else "type_id"
    if key not in ours or key not in theirs or not np.array_equal(ours[key], theirs[key]):
        return False
    return different_element(ours, theirs) is None


def _has_same_types(own: Frame, known: Frame) -> bool:
    ours = columns_of(own)
    key = "type_id" if "type_id" in ours else "type"
    return key not in ours or np.array_equal(ours[key], known["atoms"].get(key, ()))


def continued(own: Frame, known: Frame) -> Frame:
    """The `known` system, changed where the dump's `own` differs, as its charges or types may."""
    ours, atoms = own["atoms"], Block.of(dict(known["atoms"]), own["atoms"].count, known["atoms"])
    if "type_id" in ours and not np.array_equal(ours["type_id"], atoms["type_id"]):
        _change_types(atoms, ours, known)
    for name, values in ours.items():
        if name not in atoms:
            atoms[name] = values
        elif name == "type" and "type_id" in ours:
            continue  # the dump has the number, and the known system may have its label
        elif values.dtype.kind == "f":
            if not np.allclose(values, atoms[name], rtol=_PRINTED, atol=0):
                atoms[name] = values
        elif not np.array_equal(values, atoms[name]):
            atoms[name] = values
    return known.with_blocks(known.blocks | {"atoms": atoms})


def _change_types(atoms: Block, ours: Block, known: Frame) -> None:
    """Give each atom the label, mass and element of the type that it has in the dump."""
    before, after = atoms["type_id"].astype(int), ours["type_id"].astype(int)
    declared = declared_types(known)["atom"]
    atoms["type_id"], atoms["type"] = ours["type_id"], ours["type"]
    if declared.labels:
        atoms["type"] = np.array(declared.labels, object)[after - 1]
    # In a hybrid style, atoms may have masses of their own beside those of the types.
    if declared.masses and "mass" in atoms and "hybrid" not in str(known.meta.get(ATOM_STYLE)):
        masses = np.array(declared.masses)
        to_stored_unit = atoms["mass"][0] / masses[before[0] - 1]
        atoms["mass"] = masses[after - 1] * to_stored_unit
    for name in atoms.keys() & {"element", "atomic_number"}:
        by_type = dict(zip(before.tolist(), atoms[name].tolist(), strict=True))
        if by_type.keys() >= set(after.tolist()):
            values = [by_type[number] for number in after.tolist()]
            atoms[name] = np.array(values, atoms[name].dtype)
        else:
            del atoms[name]
