"""Writing GSD files, with types and bonds, as HOOMD-blue and OVITO read them."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.adapter.packing import vectors, without_nulls
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OutputFile, Stream
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.quantities import ENDPOINTS, FITTED_KEY, IMAGE, POSITION, VELOCITY
from molrec_bridge.model.units import PRESETS, REDUCED, Units

if TYPE_CHECKING:
    import gsd.hoomd

#: GSD has no place for units, so their LAMMPS style follows this, in the name of the program.
APPLICATION = "molrec-bridge, units "
RELATIONS = {"bonds": 2, "angles": 3, "dihedrals": 4, "impropers": 4}
QUATERNION = ("quatw", "quati", "quatj", "quatk")
#: GSD always has a periodic box. Along an open axis it is this much longer than the atoms reach.
_MARGIN = 10.0


def write_gsd(file: OutputFile, stream: Stream) -> None:
    import gsd.fl
    import gsd.hoomd

    first = next(stream)
    units = first.source.units
    style = REDUCED if units.is_reduced else "metal" if "length" in units else "unknown"
    units = Units(PRESETS[style]) if style in PRESETS else units
    frames = itertools.chain([first], stream)
    # Readers of the first version of the schema refuse the second, which adds only doubles.
    with gsd.fl.open(file.path, "w", APPLICATION + style, "hoomd", [1, 4]) as output:
        trajectory = gsd.hoomd.HOOMDTrajectory(output)
        for number, parts in enumerate(in_units(frames, units, file.job)):
            trajectory.append(_snapshot(parts.joined(), number))


def _snapshot(frame: Frame, number: int) -> gsd.hoomd.Frame:
    import gsd.hoomd

    atoms, snapshot = frame["atoms"], gsd.hoomd.Frame()
    if not atoms.keys() & {"x", "xyz"}:
        raise InputError(
            f"GSD needs positions, and frame {number} has none; use --having positions"
        )
    snapshot.configuration.step = number if frame.step is None else frame.step
    particles = snapshot.particles
    _set_types(particles, atoms, ("type", "element", "name", "type_id"))
    rotation = _set_box_and_positions(snapshot, frame)
    if "vx" in atoms:
        particles.velocity = vectors(atoms, VELOCITY) @ rotation
    particles.mass, particles.charge = atoms.get("mass"), atoms.get("charge")
    particles.diameter = 2 * atoms["radii"] if "radii" in atoms else atoms.get("diameter")
    if QUATERNION[0] in atoms and np.array_equal(rotation, np.eye(3)):
        particles.orientation = np.column_stack([atoms[name] for name in QUATERNION])
        particles.angmom = atoms.get("angmom")
        particles.moment_inertia = atoms.get("moment_inertia")
    for name, arity in RELATIONS.items():
        if name in frame and frame[name].count:
            relations = getattr(snapshot, name)
            _set_types(relations, frame[name], ("type", "type_id"))
            relations.group = np.column_stack([frame[name][end] for end in ENDPOINTS[:arity]])
    return snapshot


def _set_types(
    items: gsd.hoomd.ParticleData | gsd.hoomd.BondData, block: Block, columns: tuple[str, ...]
) -> None:
    """From the first of `columns` that the block has. Rows without a type get HOOMD's default."""
    column = next((block[name] for name in columns if name in block), np.full(block.count, ""))
    labels = without_nulls(column).astype(str)
    names, items.typeid = np.unique(np.where(labels == "", "A", labels), return_inverse=True)
    items.N, items.types = block.count, names.tolist()


def _set_box_and_positions(snapshot: gsd.hoomd.Frame, frame: Frame) -> Array:
    """The box is centred on the origin, with all atoms inside. Returns the rotation, for rows."""
    atoms, box = frame["atoms"], frame.box
    # To turn a fitted frame's cell to GSD's axes would undo the fit.
    if box is None or frame.meta.get(FITTED_KEY):
        box = Box(np.eye(3), None, [False] * 3)
    positions = vectors(atoms, POSITION) - box.origin
    if IMAGE[0] in atoms and frame.box:
        positions += vectors(atoms, IMAGE) @ frame.box.vectors.T
    is_flat = not (box.vectors[:, 2].any() or positions[:, 2].any())
    completed = box if box.boundary.all() else Box(box.vectors * box.boundary).completed()
    rotation, cell = standard_form(completed.vectors)
    fractions = np.linalg.solve(cell, (positions @ rotation).T).T
    for axis in np.flatnonzero(~completed.boundary):
        heights = fractions[:, axis]
        length = 2 * np.abs(heights).max(initial=0) + _MARGIN
        fractions[:, axis], cell[:, axis] = heights / length + 0.5, cell[:, axis] * length
    images = np.floor(fractions)
    (x, xy, xz), (_, y, yz), (_, _, z) = cell.tolist()
    snapshot.configuration.box = [x, y, 0 if is_flat else z, xy / y, xz / z, yz / z]
    snapshot.particles.position = (fractions - images - 0.5) @ cell.T
    snapshot.particles.image = images
    return rotation
