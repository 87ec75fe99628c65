"""A stream of frames as a LAMMPS file."""

from __future__ import annotations

from molrec_bridge.formats.lammps import common, dimensions
from molrec_bridge.formats.lammps.atom_styles import ATOM_STYLE
from molrec_bridge.formats.lammps.declared import COEFFICIENTS, declared_types
from molrec_bridge.formats.lammps.writer import DataWriter
from molrec_bridge.formats.source import Job, Source, Stream, only_one
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Frame
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

# These agree on lengths, masses and charges.
_ANGSTROM_STYLES = ("real", "metal")


def write_data_file(path: str, format_name: str, stream: Stream, name: str, job: Job) -> None:
    only = only_one(stream, format_name)
    source, given = only.source, only.parts.joined()
    kept = common.kept_style(given)
    style = _chosen_style(source, kept, name, job)
    units = style or common.assumed_style(name, common.velocities_in(given), job)
    converted = next(in_units(iter([only]), Units(PRESETS[units]), job))
    frame = converted.joined().shallow_copy()
    if ATOM_STYLE in frame.meta:  # elsewhere, a column such as `theta` may mean something else
        dimensions.to_style(frame["atoms"], source.units.own | frame["atoms"].units, units)
    declared = declared_types(frame)
    if REDUCED not in (kept, units):
        scale = factor(PRESETS[kept or "metal"]["mass"], PRESETS[units]["mass"])
        declared["atom"].masses = [mass * scale for mass in declared["atom"].masses]
    if COEFFICIENTS in frame.meta:
        _settle_coefficients(frame, kept, style, name, job)
    else:
        style = units
    writer = DataWriter(frame, declared, style, job.notices)
    with open(path, "w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        file.writelines(f"{line}\n" for line in writer.lines())


def _chosen_style(source: Source, kept: str | None, name: str, job: Job) -> str | None:
    """The unit style that was asked for, or else the one that the frames came from."""
    if source.units.is_reduced:
        return common.known_style(name, REDUCED, job)
    return common.known_style(name, None, job) or kept


def _settle_coefficients(
    frame: Frame, kept: str | None, style: str | None, name: str, job: Job
) -> None:
    """Coefficients cannot be converted, so no header may put them in other units than theirs."""
    if style == kept:
        return
    if kept is None and style in (*_ANGSTROM_STYLES, REDUCED):
        job.notices.assumed(
            f"{name}: the Coeffs sections, whose unit style was never stated, "
            f"are taken to be in {style} units"
        )
        return
    del frame.meta[COEFFICIENTS]
    job.notices.lost(
        f"{name}: the Coeffs sections are left out: they are in {kept or 'real or metal'} units, "
        f"and cannot be converted to {style}"
    )
