"""HOOMD-blue's GSD files, through the gsd package."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import MDANALYSIS, Extra, Format
from molrec_bridge.formats.hoomd.gsd_writer import APPLICATION, QUATERNION, RELATIONS, write_gsd
from molrec_bridge.formats.mdanalysis_files import (
    IndexedSource,
    MDAnalysisSource,
    as_timestep,
)
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.unstated import given_units
from molrec_bridge.model import Array, Block, Box, Frame, Parts, same_array
from molrec_bridge.model.quantities import IMAGE, POSITION, VELOCITY
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import PRESETS, Units

if TYPE_CHECKING:
    import gsd.hoomd
    import MDAnalysis

_SPLIT = {"velocity": VELOCITY, "image": IMAGE, "orientation": QUATERNION}
_KEPT_WHOLE = ("angmom", "moment_inertia")
_LEFT_OUT = {"constraints/N": "constraints", "pairs/N": "special pairs", "state/": "state"}
_LEFT_OUT |= {"particles/type_shapes": "shapes"}
_PER_PARTICLE = "particles/"
_GSD_MAGIC = (0x65DF65DF65DF65DF).to_bytes(8, "little")


def _box(configuration: gsd.hoomd.ConfigurationData) -> Box:
    """The box is centred on the origin, and its tilts are factors of the edges."""
    x, y, z, xy, xz, yz = configuration.box.tolist()
    is_flat = configuration.dimensions == 2 or not z
    if is_flat:
        z = xz = yz = 0
    vectors = np.array([[x, xy * y, xz * z], [0, y, yz * z], [0, 0, z]])
    return Box(vectors, 0 - vectors.sum(axis=1) / 2, (True, True, not is_flat))


def _type_names(items: gsd.hoomd.ParticleData | gsd.hoomd.BondData) -> Array:
    if len(items.types) == 0:
        return np.full(items.N, None)
    names: Array = np.array(items.types, object)[items.typeid]
    return names


def _identity(snapshot: gsd.hoomd.Frame) -> list[Array]:
    """Everything that goes into the `system`, to see whether it has changed."""
    particles = snapshot.particles
    arrays = [particles.mass, particles.charge, particles.diameter, particles.body]
    for items in (particles, *(getattr(snapshot, name) for name in RELATIONS)):
        arrays += [np.array(items.types, object), items.typeid]
    return arrays + [getattr(snapshot, name).group for name in RELATIONS]


def _universe(snapshot: gsd.hoomd.Frame) -> MDAnalysis.Universe:
    """The attributes that MDAnalysis gives these files. Each rigid body is a residue."""
    import MDAnalysis
    from MDAnalysis.core import topologyattrs

    particles = snapshot.particles
    bodies, body_of = np.unique(particles.body.astype(np.int64), return_inverse=True)
    bodies -= bodies.min(initial=0)
    universe = MDAnalysis.Universe.empty(
        int(particles.N), len(bodies), atom_resindex=body_of, residue_segindex=bodies * 0
    )
    attributes = {
        "types": _type_names(particles),
        "radii": particles.diameter / 2,
        "masses": particles.mass,
        "charges": particles.charge,
        "names": _type_names(particles),
        "ids": np.arange(1, particles.N + 1),
        **dict.fromkeys(("resids", "resnums"), bodies.astype(np.int32)),
        "segids": ["SYSTEM"],
    }
    for name, values in attributes.items():
        universe.add_TopologyAttr(name, values)
    universe.add_TopologyAttr(topologyattrs.Resnames(bodies.astype(np.int32)))
    for name in RELATIONS:
        items = getattr(snapshot, name)
        if items.N and items.group.max() >= particles.N:
            raise ValueError(f"its {name} name particles that it does not have")
        rows = list(map(tuple, items.group.tolist()))
        kind = getattr(topologyattrs, name.capitalize())
        universe.add_TopologyAttr(kind(rows, types=_type_names(items).tolist()))
    return universe


class GsdSource(IndexedSource):
    """Any of a frame's values may change, the number of particles included."""

    def _set_up(self) -> None:
        import gsd.fl
        import gsd.hoomd

        self.path, _ = plain_copy(self.file)
        self._known: tuple[list[Array], Frame] | None = None
        self._gsd = self.job.cleanup.enter_context(gsd.fl.open(self.path, "r"))
        if self._gsd.schema != "hoomd":
            raise InputError(f"{self.name} has the schema {self._gsd.schema!r}, and no particles")
        self._trajectory = gsd.hoomd.HOOMDTrajectory(self._gsd)
        style = self._gsd.application.removeprefix(APPLICATION)
        self.units = Units(PRESETS.get(style) or given_units(self.name, self.job))
        self._chunks = self._gsd.find_matching_chunk_names("")
        self.length = len(self._trajectory)
        if self.length:
            self.system = self._system(self._snapshot(0))
        if not self.file.frames:
            self.length = 0
        engine, _, version = self._gsd.application.partition(" ")
        if engine == "HOOMD-blue":
            self.method = method_document(engine, version)
        left_out = [
            what
            for start, what in _LEFT_OUT.items()
            if any(chunk.startswith(start) for chunk in self._chunks)
        ]
        if left_out:
            self.job.notices.lost(f"{self.name} has {' and '.join(left_out)}, which are not read")

    def _snapshot(self, number: int) -> gsd.hoomd.Frame:
        """gsd makes default values for as many rows as a frame claims to have."""
        for group in ("particles", *RELATIONS, "constraints", "pairs"):
            if self._gsd.chunk_exists(number, f"{group}/N"):
                count = int(self._gsd.read_chunk(number, f"{group}/N")[0])
                self.job.check_rows(count, self.name)
        return self._trajectory[number]

    def _system(self, snapshot: gsd.hoomd.Frame) -> Frame:
        from molrec_bridge.mdanalysis.topology import encode_topology

        identity = _identity(snapshot)
        if self._known is None or not all(map(same_array, identity, self._known[0])):
            system = encode_topology(_universe(snapshot), self.job.notices)
            self._known = identity, system
        return self._known[1]

    def _parts(self, number: int) -> Parts:
        snapshot = self._snapshot(number)
        return Parts(self._system(snapshot), as_timestep(self._state(snapshot), number))

    def _state(self, snapshot: gsd.hoomd.Frame) -> Frame:
        particles = snapshot.particles
        atoms = Block(vector_columns(POSITION, particles.position), count=particles.N)
        # For what no frame of the file has, gsd gives defaults that are not data.
        for chunk, names in _SPLIT.items():
            if _PER_PARTICLE + chunk in self._chunks:
                atoms.update(zip(names, getattr(particles, chunk).T.copy(), strict=True))
        for chunk in _KEPT_WHOLE:
            if _PER_PARTICLE + chunk in self._chunks:
                atoms[chunk] = getattr(particles, chunk).copy()
        for key, values in snapshot.log.items():
            if key.startswith(_PER_PARTICLE) and len(values) == particles.N:
                atoms["log_" + _flat(key.removeprefix(_PER_PARTICLE))] = values.copy()
        configuration = snapshot.configuration
        return Frame({"atoms": atoms}, box=_box(configuration), step=int(configuration.step))

    def observables(self) -> dict[str, Observable]:
        """What HOOMD-blue's logger wrote, other than values for each particle."""
        chunks = [chunk for chunk in self._chunks if chunk.startswith("log/")]
        found = {}
        for chunk in (chunk for chunk in chunks if not chunk.startswith("log/" + _PER_PARTICLE)):
            numbers = [n for n in range(self.length or 0) if self._gsd.chunk_exists(n, chunk)]
            samples = [np.asarray(self._gsd.read_chunk(n, chunk)) for n in numbers]
            if len({sample.shape for sample in samples}) > 1:
                self.job.notices.lost(f"{self.name}: {chunk} changes its shape, and is not read")
            elif samples:
                values = np.array(samples)
                found[_flat(chunk.removeprefix("log/"))] = Observable(
                    values[:, 0] if values.shape[1:] == (1,) else values,
                    f"{chunk} of the GSD file",
                    time_dependent=True,
                    steps=np.array([self._step(number) for number in numbers]),
                )
        return found

    def _step(self, number: int) -> int:
        """A frame that lacks a value has that of the first frame."""
        for frame in (number, 0):
            if self._gsd.chunk_exists(frame, "configuration/step"):
                return int(self._gsd.read_chunk(frame, "configuration/step")[0])
        return 0


def _flat(path: str) -> str:
    return path.replace("/", "_")


GSD = Format(
    MDANALYSIS,
    "GSD",
    "HOOMD-blue GSD",
    suffixes=("gsd",),
    recognises=lambda file: file.start.startswith(_GSD_MAGIC),
    reader=GsdSource,
    writer=write_gsd,
    binary=True,
    extra=Extra("gsd", "gsd"),
    checked_by="tests/formats/hoomd/test_gsd.py::test_everything_may_change_between_frames",
    checked_against="gsd, OVITO",
    note="It states no units: give them with `--units`. Logged values become observables.",
)
HOOMD_XML = Format(
    MDANALYSIS,
    "XML",
    "HOOMD XML",
    recognises=lambda file: file.suffix == "xml" and "<hoomd_xml" in file.text,
    precedence=-1,
    reader=MDAnalysisSource,
)
